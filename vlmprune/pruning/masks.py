"""The rules that turn scores into masks. Low scores go; a mask is true where a weight is removed."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vlmprune.core.budget import Budget

Ranking = Literal["row", "layer", "layer+1", "row-exact", "layer-exact"]
"""`row`: the ⌊r·C⌋ lowest of each row. `layer`: all up to the ⌊r·N⌋-th lowest, ties included. `layer+1`: one more,
as in Wanda's and SparseGPT's code. `-exact`: round(r·N) weights, no more and no fewer."""


def removed(scores: Tensor, budget: Budget, ranking: Ranking) -> Tensor:
    if budget.pattern:
        count, run = budget.pattern
        runs = scores.reshape(-1, run)
        order = runs.argsort(dim=1, stable=True)
        return torch.zeros_like(runs, dtype=torch.bool).scatter_(1, order[:, :count], True).view(scores.shape)
    (rows, columns), size, ratio = scores.shape, scores.numel(), budget.ratio
    match ranking:
        case "row":
            return _lowest(scores, math.floor(ratio * columns))
        case "layer" | "layer+1":
            count = min(math.floor(ratio * size) + (ranking == "layer+1"), size)
            return scores <= _kth_lowest(scores.reshape(1, -1), count) if count else _lowest(scores, 0)
        case "layer-exact":
            return _lowest(scores.reshape(1, -1), round(ratio * size)).view(scores.shape)
        case "row-exact":
            count, extra = divmod(round(ratio * size), rows)
            mask = _lowest(scores, count)
            cheapest, column = scores.masked_fill(mask, math.inf).min(1)
            row = cheapest.argsort(stable=True)[:extra]  # these rows lose one more
            mask[row, column[row]] = True
            return mask


def largest(x: Tensor, budget: Budget) -> Tensor:
    """The nearest matrix that has the budget's zeros."""
    return x.masked_fill(removed(x.abs(), budget, "layer-exact"), 0)


def _lowest(scores: Tensor, count: int) -> Tensor:
    """The `count` lowest of each row; among equals, the lower column first. A selection, not a sort."""
    if count == 0:
        return torch.zeros_like(scores, dtype=torch.bool)
    threshold = _kth_lowest(scores, count)
    below, equal = scores < threshold, scores == threshold
    return below | (equal & (equal.cumsum(1, dtype=torch.int32) <= count - below.sum(1, keepdim=True)))


def _kth_lowest(scores: Tensor, k: int) -> Tensor:
    """Of each row, as a column. `torch.kthvalue` gives the same, but on a GPU it spreads no row over the chip."""
    if scores.is_cpu and scores.dtype == torch.float32:  # NumPy selects with vector instructions, and PyTorch does not
        return torch.from_numpy(np.partition(scores.numpy(force=True), k - 1)[:, k - 1 : k])
    return scores.topk(k, largest=False, sorted=False).values.amax(1, keepdim=True)


def kth_magnitude(weights: Sequence[Tensor], k: int) -> Tensor:
    """The k-th smallest |w| over float32 matrices, which are never joined: bigG's vision tower would take 7 GB.

    Non-negative floats sort as their bits do, so two histograms of 16 bits each find it exactly.
    """

    def select(rank: int, high: int | None) -> tuple[int, int]:
        counts = torch.zeros(1 << 16, dtype=torch.int64, device=weights[0].device)
        for weight in weights:
            bits = weight.abs().flatten().view(torch.int32)
            counts += (bits >> 16 if high is None else bits[bits >> 16 == high] & 0xFFFF).bincount(minlength=1 << 16)
        bucket = int((counts.cumsum(0) < rank).sum())
        return bucket, rank - int(counts[:bucket].sum())

    high, rank = select(k, None)
    low, _ = select(rank, high)
    return torch.tensor(high << 16 | low, dtype=torch.int32, device=weights[0].device).view(torch.float32)
