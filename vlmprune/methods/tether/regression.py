"""The dense weights that a layer should have, given that its input has been changed by the pruning before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from vlmprune.extend import Layer, Spectrum, add_upper_gram, linear, mirrored


@dataclass
class Moments:
    """Weighted sums of a group's pruned input x, and of what the dense model has in its place, y.

    y is the dense input or, if `are_outputs`, the output that would give the dense residual stream.
    Sums are of differences from the first batch's means, as those of large activations would cancel.
    """

    are_outputs: bool
    origins: tuple[Tensor, Tensor]
    total: Tensor
    x: Tensor
    y: Tensor
    xx: Tensor
    yx: Tensor

    @classmethod
    def around(cls, x: Tensor, y: Tensor, are_outputs: bool) -> "Moments":
        n, m, zeros = x.shape[1], y.shape[1], x.new_zeros
        return cls(are_outputs, (x.mean(0), y.mean(0)), zeros(()), zeros(n), zeros(m), zeros(n, n), zeros(m, n))

    def add(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        roots = weights.sqrt()
        x, y = ((each - origin).mul_(roots[:, None]) for each, origin in zip((x, y), self.origins, strict=True))
        self.total += weights.sum()
        self.x += roots @ x
        self.y += roots @ y
        x = x.T.contiguous()
        add_upper_gram(self.xx, x.T)
        self.yx += linear(y.T, x)

    def means(self, layer: Layer) -> tuple[Tensor, Tensor]:
        """Of x, and of the layer's wanted output without its bias."""
        x, y = self.origins[0] + self.x / self.total, self.origins[1] + self.y / self.total
        return x, y if self.are_outputs else layer.weight @ y

    def second(self, layer: Layer) -> Tensor:
        """H = E[x xᵀ], about the mean if a bias can take that up."""
        h, mean = mirrored(self.xx) / self.total - self.x.outer(self.x) / self.total**2, self.means(layer)[0]
        return h if layer.bias is not None else h + mean.outer(mean)

    def cross(self, layer: Layer) -> Tensor:
        """C = E[wanted output · xᵀ], likewise."""
        c, (x, y) = self.yx / self.total - self.y.outer(self.x) / self.total**2, self.means(layer)
        c = c if self.are_outputs else linear(layer.weight, c.T)
        return c if layer.bias is not None else c + y.outer(x)


class Regression:
    """For the layers of a group that all have a bias, or all lack one, from the moments of two halves of the data."""

    def __init__(self, halves: Sequence[Moments], layer: Layer, damping: float) -> None:
        """Half of the damping is by each input's variance, and half by the median's, which outliers cannot inflate."""
        self.halves, self.seconds = halves, [half.second(layer) for half in halves]
        self.shares = [float(half.total / sum(each.total for each in halves)) for half in halves]
        h = self._pooled(self.seconds)
        own = h.diagonal().clamp_min(0)
        typical = float(own.median()) or float(own.mean()) or 1
        self.h = Spectrum.of(h.diagonal_scatter(own + damping * (own + typical) / 2))

    def step(self, layer: Layer) -> Tensor:
        """From the layer's weights W towards the ridge regression, W + (C − WH) H⁻¹.

        Along each eigenvector of H, the step shrinks to the share of it on which the two halves agree.
        """
        h = self.h
        errors = [
            half.cross(layer) - linear(layer.weight, s) for half, s in zip(self.halves, self.seconds, strict=True)
        ]
        turned = [linear(error / h.scale, h.vectors.T) for error in errors]
        both = self._pooled(turned)
        rows = 1 / both.square().sum(1).clamp_min(1e-30)  # so that every output has an equal say
        agreed = (rows @ (turned[0] * turned[-1]) / (rows @ both.square()).clamp_min(1e-30)).clamp(0, 1)
        return linear(both * agreed / h.eigenvalues, h.vectors) / h.scale

    def shift(self, layer: Layer, weight: Tensor) -> Tensor:
        """What the bias must gain for the mean output under `weight` to be the wanted one."""
        return self._pooled([y - weight @ x for x, y in (half.means(layer) for half in self.halves)])

    def _pooled(self, parts: Sequence[Tensor]) -> Tensor:
        return sum((share * part for share, part in zip(self.shares, parts, strict=True)), parts[0].new_zeros(()))
