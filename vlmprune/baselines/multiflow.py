"""Multiflow (Farina et al., CVPR 2024), without the fine-tuning that follows it there."""

import math

from torch import Tensor

from vlmprune.models.base import Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.masks import kth_magnitude
from vlmprune.pruning.parts import needs
from vlmprune.pruning.statistics import Statistics


def score(weight: Tensor, statistics: Statistics) -> Tensor:
    """A weight's magnitude, times the mean flow into its output and out of its input."""
    flow = weight.abs() * (statistics.squares / statistics.samples).sqrt()
    return flow.mean(1, keepdim=True) * weight.abs() * flow.mean(0, keepdim=True)


@needs("weights")
def allocate(context: Context, sparsity: float) -> dict[Layer, float]:
    """Each layer loses what one magnitude threshold over its whole modality would take from it."""
    ratios = dict.fromkeys(context.layers, 0.0)
    for tower in context.towers:
        weights = [layer.weight for layer in tower.layers]
        if count := math.floor(sparsity * sum(weight.numel() for weight in weights)):
            threshold = kth_magnitude(weights, count)
            for layer in tower.layers:
                ratios[layer] = 1 - int((layer.weight.abs() > threshold).count_nonzero()) / layer.weight.numel()
    return ratios
