"""Magnitude pruning (Han et al., NeurIPS 2015)."""

from torch import Tensor

from vlmprune.pruning.parts import needs
from vlmprune.pruning.statistics import Statistics


@needs("weights")
def score(weight: Tensor, statistics: Statistics) -> Tensor:
    return weight.abs()
