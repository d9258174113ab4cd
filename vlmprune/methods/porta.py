"""PORTA (Kang et al., ECCV 2026), as the paper's formulas have it. v_j is the variance of input channel j."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from torch import Tensor

from vlmprune.models.base import Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.statistics import Statistics


def score(weight: Tensor, statistics: Statistics) -> Tensor:
    """|W_ij| · v_j."""
    return weight.abs() * statistics.variance


def layer_score(weight: Tensor, statistics: Statistics) -> float:
    """s = Σ_j v_j ‖W_:j‖² / (R · Σ_j v_j), for R outputs. A layer whose input never varies scores 0."""
    v = statistics.variance.double()
    return float(v @ weight.square().sum(0).double() / (len(weight) * v.sum())) if v.any() else 0.0


def allocate(context: Context, sparsity: float, *, alpha: NonNegativeFloat = 1.0) -> dict[Layer, float]:
    """Layer l loses a share in proportion to u_l = (1 − s_l / Σs)^α."""
    moments = context.dense_moments()
    s = np.array([layer_score(layer.weight, statistics) for layer, statistics in moments.items()])
    sizes = np.array([layer.weight.numel() for layer in moments])
    base = 1 - s / s.sum()
    counts = removals((base / base.max()) ** alpha, sizes, sparsity)  # scaled, or a large α would underflow
    return dict(zip(moments, (counts / sizes).tolist(), strict=True))


def removals(u: NDArray[Any], sizes: NDArray[Any], sparsity: float) -> NDArray[Any]:
    """Whole numbers of weights to remove, r_l = S · u_l / ū, that sum to the target exactly.

    The paper is silent on ratios above 1. Such a layer is emptied, and the others share the excess by the same rule.
    """
    total = round(sparsity * sizes.sum())
    u = np.maximum(u, 1e-200)  # a huge α underflows
    full = np.zeros(len(sizes), dtype=bool)
    while True:
        rest = total - sizes[full].sum()
        ratios = np.where(full, 1, rest * u / max((sizes * u)[~full].sum(), 1e-200))
        if not (ratios > 1).any():
            break
        full |= ratios > 1
    counts = np.floor(ratios * sizes).astype(np.int64)
    largest_remainders = np.argsort(counts - ratios * sizes, kind="stable")
    counts[largest_remainders[: total - counts.sum()]] += 1
    return counts
