"""Tether under a MAC budget: whole heads and MLP channels go, as columns of each sublayer's output matrix."""

from functools import partial

import torch
from torch import Tensor

from vlmprune.extend import Layer, Masks, Meter, Spectrum, Tower, Units, UserError, linear
from vlmprune.methods.tether.sensitivity import Sensitivity
from vlmprune.methods.tether.solver import Solver

LEAST_KEPT = 0.2  # of any sublayer
ROUNDS = 12  # in which a sublayer's units are removed, the others being scored anew after each


class Cut:
    """Every tower loses the same share of the MACs that it can lose."""

    def __init__(self, meter: Meter, flops: float) -> None:
        self.model, self.units = meter.model, meter.model.units()
        total, macs = meter.by_sublayer(self.units)
        self.prices = {each: own / _count(each) for each, own in zip(self.units, macs, strict=True)}
        most = sum(self.prices[each] * _spare(each) for each in self.units)
        if flops * total > most:
            raise UserError(f"tether can remove {most / total:.0%} of this model's MACs at most. Lower --flops.")
        self.share = flops * total / most

    def solvers(self, tower: Tower, sensitivity: Sensitivity) -> dict[Layer, Solver]:
        """Units go in the order of their saliency for a MAC. That sets how many; the solver chooses which."""
        layers = {layer.name: layer for layer in tower.layers}
        own, offers = [each for each in self.units if each.tower == tower.name and self.prices[each]], []
        for index, each in enumerate(own):
            saliencies = sensitivity.saliency(layers[each.name]).sum(0).view(_count(each), -1).sum(1)
            offers += [(cost / self.prices[each], index) for cost in sorted(saliencies.tolist())[: _spare(each)]]
        owed, gone = self.share * sum(self.prices[each] * _spare(each) for each in own), [0] * len(own)
        for _, index in sorted(offers):
            if self.prices[own[index]] <= owed:
                owed -= self.prices[own[index]]
                gone[index] += 1
        return {
            layers[each.name]: partial(without_columns, units=_count(each), gone=count)
            for each, count in zip(own, gone, strict=True)
        }

    def slice(self) -> None:
        masks = Masks(self.units)
        for each, heads, dimensions in zip(self.units, masks.heads, masks.dimensions, strict=True):
            is_read = each.output.weight.any(0).view(_count(each), -1).any(1)
            (dimensions if each.kind == "mlp" else heads).copy_(is_read if is_read.any() else ~is_read)
        self.model.slice(masks)


def without_columns(target: Tensor, g: Spectrum | Tensor, h: Spectrum, *, units: int, gone: int) -> Tensor:
    """The Z nearest to the target in which `gone` of these equal runs of columns are zero.

    Optimal brain surgeon, by runs: removing u costs tr(G Z_u ([H⁻¹]_uu)⁻¹ Z_uᵀ), and the others make up for it.
    """
    root = g.vectors.T * g.eigenvalues[:, None].sqrt() * g.scale if isinstance(g, Spectrum) else g.diag()
    z, inverse = target * h.scale, linear(h.vectors / h.eigenvalues, h.vectors)
    kept = torch.arange(target.shape[1], device=target.device).view(units, -1)
    for step in range(ROUNDS):
        if count := gone * (step + 1) // ROUNDS - gone * step // ROUNDS:
            runs = torch.arange(kept.numel(), device=kept.device).view_as(kept)
            seen = linear(z.T, root).unflatten(0, runs.shape)
            costs = (seen * torch.linalg.solve(inverse[runs[:, :, None], runs[:, None]], seen)).sum((1, 2))
            order = costs.argsort(stable=True)
            stay = order[count:].sort().values
            out, rest = runs[order[:count]].flatten(), runs[stay].flatten()
            shares = torch.linalg.solve(inverse[out][:, out], inverse[out][:, rest]).T
            z = z[:, rest] - linear(z[:, out], shares)
            inverse, kept = inverse[rest][:, rest] - linear(inverse[rest][:, out], shares), kept[stay]
    return torch.zeros_like(target).index_copy_(1, kept.flatten(), z) / h.scale


def _count(units: Units) -> int:
    return units.shape[units.kind == "mlp"]


def _spare(units: Units) -> int:
    return int(_count(units) * (1 - LEAST_KEPT))
