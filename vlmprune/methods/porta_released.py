"""PORTA as its authors' code computes it, which is not what the paper prints: the mean is never subtracted."""

import math

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor

from vlmprune.methods.porta import variance
from vlmprune.models.base import Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.statistics import Statistics


def second_moment(statistics: Statistics, centred: bool = False) -> Tensor:
    """v_j, in place of the variance. `centred` is the paper's ablation, which the release lacks."""
    return variance(statistics, centred) + 1e-5


def score(weight: Tensor, statistics: Statistics, *, centred: bool = False) -> Tensor:
    """|W_ij| · √v_j: Wanda's score, up to a constant per layer."""
    return weight.abs() * second_moment(statistics, centred).sqrt()


def layer_score(weight: Tensor, statistics: Statistics, centred: bool = False) -> float:
    """s = Σ_j v_j ‖W_:j‖ / (√R · Σ_j v_j): the norms are not squared."""
    v = second_moment(statistics, centred).double()
    return float(v @ weight.square().sum(0).sqrt().double() / (math.sqrt(len(weight)) * v.sum()))


def allocate(
    context: Context, sparsity: float, *, alpha: NonNegativeFloat = 1.0, centred: bool = False
) -> dict[Layer, float]:
    """r_l = S · u_l / ū, clipped at 1. What is clipped is lost, so the total can fall far short of S."""
    moments = context.dense_moments()
    s = np.array([layer_score(layer.weight, statistics, centred) for layer, statistics in moments.items()])
    base = 1 - s / s.sum() + 1e-8
    u = (base / base.max()) ** alpha  # the scale cancels below; without it a large α underflows
    ratios = sparsity * u / np.average(u, weights=[layer.weight.numel() for layer in moments])
    return dict(zip(moments, ratios.clip(0, 1).tolist(), strict=True))
