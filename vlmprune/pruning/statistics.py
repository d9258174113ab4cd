"""What calibration learns about the input of a layer, always in float32."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from vlmprune.core.errors import UserError
from vlmprune.models.kernels import linear

GRAM_TILE = 256
MAX_DAMPING = 10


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
            channels = x.T.contiguous()
            for start in range(0, len(channels), GRAM_TILE):
                rows = slice(start, start + GRAM_TILE)
                self.upper_gram[rows, start:] += linear(channels[rows], channels[start:])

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
        return (self.upper_gram.triu() + self.upper_gram.triu(1).T).mul_(2 / self.samples)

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

    def columns(self, part: slice) -> "Statistics":
        """The statistics of a run of channels."""
        gram, factor = (None if matrix is None else matrix[part, part] for matrix in (self.upper_gram, self._factor))
        return replace(self, mean=self.mean[part], spread=self.spread[part], upper_gram=gram, _factor=factor)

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
