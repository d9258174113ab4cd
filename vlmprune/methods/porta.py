"""PORTA (Kang et al., ECCV 2026), as the paper's formulas have it. v_j is the variance of input channel j."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from torch import Tensor

from vlmprune.core.progress import track
from vlmprune.models.base import Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import needs
from vlmprune.pruning.statistics import Statistics


def score(weight: Tensor, statistics: Statistics, *, centred: bool = True) -> Tensor:
    """|W_ij| · v_j."""
    return weight.abs() * variance(statistics, centred)


def variance(statistics: Statistics, centred: bool) -> Tensor:
    """Unless `centred`, the mean is assumed to be zero, as in the paper's derivation, and is not subtracted."""
    return statistics.variance if centred else statistics.squares / statistics.tokens


def layer_score(weight: Tensor, v: Tensor) -> float:
    """s = Σ_j v_j ‖W_:j‖² / (R · Σ_j v_j), for R outputs. A layer whose input never varies scores 0."""
    return float(v @ weight.square().sum(0).double() / (len(weight) * v.sum())) if v.any() else 0.0


def layer_score_in_full(weight: Tensor, statistics: Statistics) -> float:
    """s = tr(W C Wᵀ) / (R · tr C), for the covariance C. With C's diagonal alone, this is `layer_score`."""
    w, c = weight.double(), statistics.covariance
    return float(((w @ c) * w).sum() / (len(w) * c.trace())) if c.trace() > 0 else 0.0


def allocate(
    context: Context, sparsity: float, *, alpha: NonNegativeFloat = 1.0, centred: bool = True
) -> dict[Layer, float]:
    moments = context.dense_moments().items()
    scores = {layer: layer_score(layer.weight, variance(inputs, centred).double()) for layer, inputs in moments}
    return ratios_from(scores, sparsity, alpha)


@needs("gram")
def allocate_in_full(context: Context, sparsity: float, *, alpha: NonNegativeFloat = 1.0) -> dict[Layer, float]:
    """The same without the paper's assumption that channels are uncorrelated."""
    blocks = track(context.dense(gram=True), "Calibrating", len(context.blocks))
    scores = {layer: layer_score_in_full(layer.weight, inputs) for block in blocks for layer, inputs in block.items()}
    return ratios_from(scores, sparsity, alpha)


def ratios_from(scores: dict[Layer, float], sparsity: float, alpha: float) -> dict[Layer, float]:
    """Layer l loses a share in proportion to u_l = (1 − s_l / Σs)^α."""
    s = np.array(list(scores.values()))
    sizes = np.array([layer.weight.numel() for layer in scores])
    base = 1 - s / s.sum()
    counts = removals((base / base.max()) ** alpha, sizes, sparsity)  # scaled, or a large α would underflow
    return dict(zip(scores, (counts / sizes).tolist(), strict=True))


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
