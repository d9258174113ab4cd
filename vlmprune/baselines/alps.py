"""ALPS (Meng et al., NeurIPS 2024): ADMM chooses the mask and the weights together, and conjugate gradient ends."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.models.kernels import linear
from vlmprune.pruning.masks import largest
from vlmprune.pruning.parts import Score, needs
from vlmprune.pruning.refit import conjugate_gradient
from vlmprune.pruning.statistics import Statistics

PERIOD, SETTLING, MAX_RHO = 3, 30, 1e6


@needs("gram")
def solve(
    weight: Tensor,
    statistics: Statistics,
    score: Score,
    budget: Budget,
    *,
    rho: PositiveFloat = 0.1,
    iterations: PositiveInt = 300,
    refinements: PositiveInt = 10,
) -> Tensor:
    """Minimise tr((B − W) H (B − W)ᵀ) over sparse B, with the inputs scaled so that H's diagonal is 1.

    D is B's sparse copy and V their multiplier. The penalty rho grows with the share of D's support that has changed.
    No score is read: at this scale, a weight's magnitude is one.
    """
    scale, h, eigenvalues, q = statistics.spectrum
    w = weight * scale
    pull, kept = linear(w, h), max(round((1 - budget.ratio) * w.numel()), 1)
    b, d, v = w, largest(w, budget), torch.zeros_like(w)
    support, has_moved = d != 0, False
    for first in range(0, iterations, PERIOD):
        inverse = linear(q / (eigenvalues + rho), q)
        for _ in range(PERIOD):
            b = linear(pull - v + rho * d, inverse)
            d = largest(b + v / rho, budget)
            v += rho * (b - d)
        changed, support = int((support != (d != 0)).sum()) / kept, d != 0
        if changed > 0.005 or (changed and has_moved):
            rho, has_moved = min(rho * (1.3 if changed > 0.1 else 1.2 if changed > 0.005 else 1.1), MAX_RHO), True
        elif has_moved:
            break
        else:  # rho began too high for the support to move
            rho /= 5
            if changed:
                b, d, v = w, largest(w, budget), torch.zeros_like(w)
        if first >= SETTLING and changed < 0.0003:
            break
    return conjugate_gradient(lambda x: linear(x, h), w, largest(b, budget), refinements) / scale
