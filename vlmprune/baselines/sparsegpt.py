"""SparseGPT (Frantar and Alistarh, ICML 2023). U is the upper Cholesky factor of the inverse Hessian."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.pruning.masks import removed
from vlmprune.pruning.parts import Score, needs
from vlmprune.pruning.statistics import Statistics


@needs("gram")
def score(weight: Tensor, statistics: Statistics) -> Tensor:
    """(W_ij / U_jj)²: the error that removing a weight leaves once the later columns have made up for it."""
    return (weight / statistics.factor.diagonal()).square()


@needs("gram")
def solve(
    weight: Tensor,
    statistics: Statistics,
    score: Score,
    budget: Budget,
    *,
    block_size: PositiveInt = 128,
    update: bool = True,
) -> Tensor:
    """Remove weights from left to right, passing each one's error on to the columns after it.

    Without `update`, the mask is kept and the new values are thrown away.
    """
    u = statistics.factor
    w = weight.masked_fill(statistics.squares == 0, 0).T.contiguous()  # w[j] is column j
    run = budget.pattern[1] if budget.pattern else block_size  # this many columns are ranked together
    block_size = max(block_size // run, 1) * run
    for start in range(0, len(w), block_size):
        end = min(start + block_size, len(w))
        errors = torch.empty_like(w[start:end])
        for j in range(start, end):
            if j % run == 0:
                part = slice(j, j + run)
                gone = removed(score(w[part].T, statistics.columns(part)), budget, "layer+1").T.contiguous()
            errors[j - start] = w[j] * gone[j % run] / u[j, j]
            w[j].masked_fill_(gone[j % run], 0)
            w[j + 1 : end].addmm_(u[j, j + 1 : end, None], errors[j - start, None], alpha=-1)
        w[end:].addmm_(u[start:end, end:].T, errors, alpha=-1)
    return w.T.contiguous() if update else weight.masked_fill(w.T == 0, 0)
