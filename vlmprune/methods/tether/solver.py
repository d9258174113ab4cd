"""The sparse Z nearest to a target T, in the metric tr(G (Z − T) H (Z − T)ᵀ)."""

from collections.abc import Callable

import torch
from torch import Tensor

from vlmprune.extend import Budget, Spectrum, conjugate_gradient, largest, linear

Solver = Callable[[Tensor, Spectrum | Tensor, Spectrum], Tensor]  # from T, G and H
FIRST_RHO, LAST_RHO = 0.1, 0.7


def nearest_sparse(target: Tensor, g: Spectrum | Tensor, h: Spectrum, budget: Budget, iterations: int) -> Tensor:
    """By ADMM, with both metrics scaled to a unit diagonal. A `g` that is a vector is the root of a diagonal G.

    The penalty rho rises geometrically, so the mask moves freely at first and then settles.
    """
    full = g if isinstance(g, Spectrum) else None
    scale = (g.scale if isinstance(g, Spectrum) else g)[:, None] * h.scale
    left = full and (full.vectors.T.contiguous(), full.vectors)
    right = h.vectors.T.contiguous(), h.vectors
    curvatures = full.eigenvalues[:, None] * h.eigenvalues if full else h.eigenvalues

    def turned(x: Tensor, back: bool = False) -> Tensor:
        """Into the eigenvectors' basis, where the metric is diagonal."""
        return _product(left and left[back], x, right[back])

    t = target * scale
    pull, x, u = curvatures * turned(t), t, torch.zeros_like(t)
    growth = (LAST_RHO / FIRST_RHO) ** (1 / max(iterations - 1, 1))
    for step in range(iterations):
        rho = FIRST_RHO * growth**step
        z = largest(x + u, budget)
        u = (u + x - z) / growth
        x = turned((pull + rho * turned(z - u)) / (curvatures + rho), back=True)
    z = largest(x + u, budget)
    metric = full and full.matrix
    return conjugate_gradient(lambda x: _product(metric, x, h.matrix), t, z, iterations // 2, not full) / scale


def shrinkage(z: Tensor, target: Tensor, h: Spectrum) -> Tensor:
    """For each row, tᵀH t / zᵀH t, kept within 1 and 2: the factor by which its output lags the target's.

    Least squares draws every output towards its mean. What is rare in the calibration data then fades layer by layer.
    """
    pull = linear(target * h.scale, h.matrix) * h.scale
    return ((pull * target).sum(1) / (pull * z).sum(1).clamp_min(1e-30)).clamp(1, 2)[:, None]


def _product(left: Tensor | None, x: Tensor, right: Tensor) -> Tensor:
    """left · x · rightᵀ."""
    return linear(x, right) if left is None else linear(left, linear(right, x))
