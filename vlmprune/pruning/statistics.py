"""What calibration learns about the input of a layer, always in float32."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from vlmprune.core.errors import UserError
from vlmprune.models.kernels import linear

GRAM_TILE = 256
MAX_DAMPING = 10


def add_upper_gram(total: Tensor, x: Tensor) -> None:
    """Add xᵀx on and above the diagonal, which is half of the work."""
    channels = x.T.contiguous()
    for start in range(0, len(channels), GRAM_TILE):
        rows = slice(start, start + GRAM_TILE)
        total[rows, start:] += linear(channels[rows], channels[start:])


def mirrored(upper: Tensor) -> Tensor:
    return upper.triu() + upper.triu(1).T


class Spectrum(NamedTuple):
    """A positive definite matrix as S M S, where S is diagonal and M = Q Λ Qᵀ has ones on its diagonal."""

    scale: Tensor
    matrix: Tensor
    eigenvalues: Tensor
    vectors: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "Spectrum":
        from scipy.linalg import eigh

        scale = matrix.diagonal().sqrt()
        unit = matrix / scale / scale[:, None]
        if unit.is_cpu:  # PyTorch's MKL is slower at this on AMD's processors
            eigenvalues, vectors = map(torch.from_numpy, eigh(unit.numpy(), driver="evd", check_finite=False))
        else:
            eigenvalues, vectors = torch.linalg.eigh(unit)
        return cls(scale, unit, eigenvalues.clamp_min(1e-6), vectors.contiguous())


@dataclass
class Statistics:
    """Sums over the calibration tokens x_t, for each input channel j."""

    samples: int
    tokens: int
    mean: Tensor
    spread: Tensor  # Σ_t (x_tj − mean_j)²
    upper_gram: Tensor | None = None  # Σ_t x_t x_tᵀ, right only on and above the diagonal
    damping: float = 0.01  # rises if the Hessian cannot be factorised
    _factor: Tensor | None = field(default=None, repr=False)
    _spectrum: "Spectrum | None" = field(default=None, repr=False)

    @classmethod
    def empty(cls, weight: Tensor, gram: bool = False) -> "Statistics":
        """Nothing seen yet, for the inputs of `weight`."""
        channels = weight.shape[1]
        upper_gram = weight.new_zeros(channels, channels) if gram else None
        return cls(0, 0, weight.new_zeros(channels), weight.new_zeros(channels), upper_gram)

    def add(self, x: Tensor, samples: int) -> None:
        """Take in (tokens, channels). Centred sums are merged (Chan et al.), as E[x²] − E[x]² would cancel."""
        x = x.float()
        mean = x.mean(0)
        shift, share = mean - self.mean, len(x) / (self.tokens + len(x))
        self.spread += (x - mean).square_().sum(0) + shift.square() * (self.tokens * share)
        self.mean += shift * share
        self.samples += samples
        self.tokens += len(x)
        if self.upper_gram is not None:
            add_upper_gram(self.upper_gram, x)

    @property
    def variance(self) -> Tensor:
        return self.spread / self.tokens

    @property
    def squares(self) -> Tensor:
        """Σ_t x_tj²."""
        return self.spread + self.tokens * self.mean.square()

    @property
    def hessian(self) -> Tensor:
        """H = (2/n) Σ_t x_t x_tᵀ."""
        assert self.upper_gram is not None, "mark the score or solver with @needs('gram')"
        return mirrored(self.upper_gram).mul_(2 / self.samples)

    @property
    def covariance(self) -> Tensor:
        """In float64."""
        mean = self.mean.double()
        return self.hessian.double() * (self.samples / 2 / self.tokens) - mean.outer(mean)

    @property
    def factor(self) -> Tensor:
        """Upper-triangular U with UᵀU = (H + damping)⁻¹. Layers that share an input share this too."""
        if self._factor is None:
            self._factor = self._factorise()
        return self._factor

    @property
    def spectrum(self) -> "Spectrum":
        """Of H + damping, and shared likewise."""
        if self._spectrum is None:
            hessian = self.hessian
            hessian.diagonal().add_(self.damping * (float(hessian.diagonal().mean()) or 1))
            self._spectrum = Spectrum.of(hessian)
        return self._spectrum

    def columns(self, part: slice) -> "Statistics":
        """The statistics of a run of channels."""
        gram, factor = (None if matrix is None else matrix[part, part] for matrix in (self.upper_gram, self._factor))
        mean, spread = self.mean[part], self.spread[part]
        return replace(self, mean=mean, spread=spread, upper_gram=gram, _factor=factor, _spectrum=None)

    def _factorise(self) -> Tensor:
        """Cholesky in reverse channel order gives H = RRᵀ with R upper, so U = R⁻¹ and H⁻¹ is never formed."""
        hessian = self.hessian.flip(0, 1)
        diagonal = hessian.diagonal()
        undamped = diagonal.masked_fill(diagonal == 0, 1)
        while self.damping <= MAX_DAMPING:
            diagonal.copy_(undamped + self.damping * undamped.mean())
            lower, failed = torch.linalg.cholesky_ex(hessian)
            if not failed:
                identity = torch.eye(len(lower), device=lower.device)
                return torch.linalg.solve_triangular(lower, identity, upper=False).flip(0, 1).contiguous()
            self.damping *= 10
        raise UserError(f"A Hessian cannot be factorised with damping up to {MAX_DAMPING}. Check the calibration data.")
