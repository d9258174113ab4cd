"""The best values for the weights that a mask leaves."""

from collections.abc import Callable

import torch
from torch import Tensor


def conjugate_gradient(
    curvature: Callable[[Tensor], Tensor], target: Tensor, start: Tensor, steps: int, rows_apart: bool = True
) -> Tensor:
    """Minimise ⟨W − target, curvature(W − target)⟩ over the W that are zero where `start` is.

    If `rows_apart`, the curvature must not couple the rows, and each takes steps of its own.
    """

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(1 if rows_apart else (0, 1), keepdim=True).clamp_min(torch.finfo(a.dtype).tiny)

    w, free = start.clone(), start != 0
    direction = residual = curvature(target - w) * free
    size = dot(residual, residual)
    for _ in range(steps):
        bent = curvature(direction) * free
        step = size / dot(direction, bent)
        w.addcmul_(step, direction)
        residual = residual - step * bent
        size, before = dot(residual, residual), size
        direction = residual + size / before * direction
    return w
