"""OWL (Yin et al., ICML 2024): blocks with more outliers among their Wanda scores keep more."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from vlmprune.baselines import wanda
from vlmprune.models.base import Block, Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.walk import BlockStatistics


def allocate(
    context: Context, sparsity: float, *, m: PositiveFloat = 5, spread: Annotated[float, Field(ge=0, le=0.5)] = 0.08
) -> dict[Layer, float]:
    """Within a tower, the blocks' ratios span 2 · `spread` (the paper's λ), or less if one would leave 0 to 1."""
    statistics, ratios = context.dense_moments(), dict[Layer, float]()
    for tower in context.towers:
        blocks = [block for block in tower.blocks if block.layers]
        shares = np.array([outlier_share(block, statistics, m) for block in blocks])
        sizes = [sum(layer.weight.numel() for layer in block.layers) for block in blocks]
        shifts = (np.average(shares, weights=sizes) - shares) * 2 * spread / (np.ptp(shares) or 1)
        shifts /= max(1, shifts.max() / (1 - sparsity), -shifts.min() / sparsity)
        own = (sparsity + shifts).clip(0, 1).tolist()
        ratios |= {layer: ratio for block, ratio in zip(blocks, own, strict=True) for layer in block.layers}
    return ratios


def outlier_share(block: Block, statistics: BlockStatistics, m: float) -> float:
    """Of all the block's scores, those above m times their mean."""
    scores = [wanda.score(layer.weight, statistics[layer]) for layer in block.layers]
    size = sum(each.numel() for each in scores)
    mean = sum(float(each.sum()) for each in scores) / size
    return sum(int((each > m * mean).sum()) for each in scores) / size
