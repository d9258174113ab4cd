"""ECoFLaP's coarse stage (Sung et al., ICLR 2024): blocks that move the loss more keep more. Wanda then prunes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from vlmprune.models.base import Block, Layer, Tower
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import needs
from vlmprune.pruning.probes import loss_slopes

Pairs = Annotated[int, Field(ge=2)]  # a contrastive loss needs two


@needs("loss")
def allocate(
    context: Context,
    sparsity: float,
    *,
    samples: Pairs = 32,
    batch_size: Pairs = 16,
    epsilon: PositiveFloat = 1e-3,
    headroom: Annotated[float, Field(ge=0, le=1)] = 0.1,
    fixed_cap: Annotated[float, Field(gt=0, le=1)] | None = None,
    porta_release: bool = False,
    one_group: tuple[str, ...] = (),
) -> dict[Layer, float]:
    """No block loses more than `sparsity + headroom`.

    PORTA's release has a `fixed_cap` instead, even below the target; it nudges whole blocks and scores them g² · ΣW².
    In BLIP and Qwen2-VL it also makes `one_group` of the vision tower's blocks.
    """
    batches = [batch for batch in context.pairs[:samples].batches(batch_size) if len(batch) > 1]
    joined = [replace(tower, blocks=_joined(tower)) if tower.name in one_group else tower for tower in context.towers]
    slopes = loss_slopes(replace(context, towers=joined), batches, epsilon, whole_blocks=porta_release)
    scores = {block: g for block, g in slopes.items() if block.layers}
    if porta_release:
        scores = {b: g**2 * sum(float(layer.weight.square().sum()) for layer in b.layers) for b, g in scores.items()}
    sizes = [sum(layer.weight.numel() for layer in block.layers) for block in scores]
    ratios = share_out(list(scores.values()), sizes, sparsity, fixed_cap or min(sparsity + headroom, 1))
    return {layer: ratio for block, ratio in zip(scores, ratios, strict=True) for layer in block.layers}


def _joined(tower: Tower) -> list[Block]:
    """The first block holds all the layers, so that a probe moves them together and runs the whole tower."""
    return [Block(block.module, [] if index else tower.layers) for index, block in enumerate(tower.blocks)]


def share_out(scores: Sequence[float], sizes: Sequence[int], sparsity: float, cap: float) -> list[float]:
    """Start every group at the cap, then hand out the rest of the budget in proportion to the scores."""
    c, m = np.array(scores, dtype=float), np.array(sizes)
    budget = math.floor((1 - sparsity) * m.sum())
    kept = np.ceil(m * (1 - cap))
    while (shortfall := budget - kept.sum()) > 0:
        c[kept == m] = 0
        if not c.any():  # the probes tell the open groups apart no further
            c = m - kept
        kept = np.minimum(kept + np.ceil(shortfall * c / c.sum()), m)
        # Rounding up overshoots by a few weights. The authors' code adds the excess where it should subtract.
        kept[kept.argmax()] -= max(kept.sum() - budget, 0)
    return (1 - kept / m).tolist()
