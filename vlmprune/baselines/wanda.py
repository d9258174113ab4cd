"""Wanda (Sun et al., ICLR 2024)."""

from torch import Tensor

from vlmprune.pruning.statistics import Statistics


def score(weight: Tensor, statistics: Statistics) -> Tensor:
    """|W_ij| · ‖x_j‖₂, with the norm taken per sample."""
    return weight.abs() * (statistics.squares / statistics.samples).sqrt()
