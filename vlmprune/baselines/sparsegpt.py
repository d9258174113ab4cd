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
        for first in range(start, end, run):
            part = slice(first, first + run)
            w[part].addmm_(u[start:first, part].T, errors[: first - start], alpha=-1)
            gone = removed(score(w[part].T, statistics.columns(part)), budget, "layer+1").T.contiguous()
            _remove(w[part], gone, u[part, part], errors[first - start :][:run])
        w[end:].addmm_(u[start:end, end:].T, errors, alpha=-1)
    return w.T.contiguous() if update else weight.masked_fill(w.T == 0, 0)


def _remove(w: Tensor, gone: Tensor, u: Tensor, errors: Tensor) -> None:
    """In place, for a run of columns: w_j −= Σ_{i<j} U_ij e_i, and then e_j = w_j / U_jj where a weight goes."""
    shares = gone / u.diagonal()[:, None]
    for j, (column, share, error) in enumerate(zip(w, shares, errors, strict=True)):
        column.addmv_(errors[:j].T, u[:j, j], alpha=-1)
        torch.mul(column, share, out=error)
    w.masked_fill_(gone, 0)
