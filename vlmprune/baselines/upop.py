"""UPop (Shi et al., ICML 2023): search for head dimensions and channels by their masks' gradients, slice, retrain."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from vlmprune.core.budget import MAC_TOLERANCE, Budget
from vlmprune.core.errors import UserError
from vlmprune.models.encoders import Encoders
from vlmprune.models.processes import agreed
from vlmprune.models.structure import Masks
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.training.course import Course, Schedule
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.steering import Steered
from vlmprune.pruning.training.step import Pruning


def progress(step: int, steps: int) -> float:
    """pₛ / p."""
    return math.sqrt((1 - math.cos(math.pi * (step + 1) / steps)) / 2)


def standardise(gradient: Tensor, attention: Tensor) -> Tensor:
    """Z-scores, taken once over all attention entries and once over all MLP entries."""
    z = torch.zeros_like(gradient)
    for group in (group for group in (attention, ~attention) if group.sum() > 1):
        z[group] = (gradient[group] - gradient[group].mean()) / gradient[group].std().clamp_min(1e-30)
    return z


def lowest_of_each(z: Tensor, sizes: Sequence[int]) -> Tensor:
    """The entry of each module that always stays."""
    return torch.cat([torch.arange(len(own), device=z.device) == own.argmin() for own in z.split(list(sizes))])


def losers(z: Tensor, weights: Tensor, amount: float) -> Tensor:
    """The entries above the threshold: the z at which the weight, summed from the largest z, is nearest to `amount`."""
    order = z.argsort(descending=True, stable=True)
    place = (weights[order].cumsum(0) - amount).abs().argmin()
    return order.argsort() < place


class Search(Course):
    """An entry weighs its MACs, where the authors weigh 36 and 1. That moves the threshold, and not the order."""

    searching, learns = True, False
    summed: Tensor

    def __init__(self, model: Encoders, meter: Meter, target: float, interval: int) -> None:
        super().__init__(model, meter)
        self.masks, self.target, self.interval = Masks(model.units()), target, interval
        self.masks.heads.requires_grad_(False)
        self.sizes = [len(mask) for mask in self.masks.dimensions]
        self.counts = counts = torch.tensor(self.sizes, device=model.device)
        self.attention = counts.new_tensor([u.kind != "mlp" for u in self.masks.units]).bool().repeat_interleave(counts)
        self._count()
        self.register_buffer("summed", torch.zeros_like(self.weights))

    def _count(self) -> None:
        whole, spent = self.meter.by_sublayer(self.masks.units)
        counted = agreed(self.counts.new_tensor([whole, *spent], dtype=torch.float64))
        self.whole, each = float(counted[0]), counted[1:] / self.counts
        self.weights = each.repeat_interleave(self.counts)
        self.fewest = self.whole - float((counted[1:] - each).sum())

    def factor(self, schedule: Schedule, step: int, steps: int) -> float:
        return 1

    def after(self, step: int, steps: int) -> None:
        masks = self.masks.dimensions
        gradient = torch.cat([torch.zeros_like(mask) if mask.grad is None else mask.grad for mask in masks])
        if gradient.isfinite().all():  # in float16, a step may overflow and be skipped
            self.summed += gradient
        if step == steps - 1 and self.learner.depends_on_batch:  # the token counts have moved with the weights
            self._count()
        if step % self.interval == 0 or step == steps - 1:
            share = progress(step, steps)
            values = 1 - share * self._losers(share * (self.whole - self.target))
            for mask, own in zip(masks, values.split(self.sizes), strict=True):
                mask.copy_(own)

    def _losers(self, amount: float) -> Tensor:
        """An attention entry is a large step, so the channels' threshold is set once more to close the gap."""
        z, channels = standardise(self.summed, self.attention), ~self.attention
        free = ~lowest_of_each(z, self.sizes)
        weights = self.weights * free
        lost = losers(z, weights, amount)
        lost[channels] = losers(z[channels], weights[channels], amount - float(weights[lost & self.attention].sum()))
        return lost & free

    def macs(self) -> float:
        """Once the fading entries are gone."""
        return self.whole - float(self.weights[torch.cat([*self.masks.dimensions]) < 1].sum())


class UPop(Pruning):
    """The first half of the steps search, and the second retrain."""

    interval: PositiveInt | None = None  # steps between mask updates. None: a hundredth of the search

    kind: ClassVar[str] = "upop"
    encoders_only: ClassVar[bool] = True

    def apply(self, context: Context, budget: Budget) -> None:
        model, meter, steps, ratio = context.model, context.meter, self.steps(context), self.ratio(budget)
        assert isinstance(model, Encoders)
        half, target = math.ceil(steps / 2), (1 - ratio) * meter.dense
        search = Search(model, meter, target, self.interval or max(half // 100, 1))
        if search.fewest > (1 + MAC_TOLERANCE) * target:
            most = 1 - search.fewest / meter.dense
            raise UserError(
                f"upop can remove at most {most:.1%} of the MACs, not {ratio:.1%}: the rest goes to embeddings, "
                "heads, and one dimension of each sublayer. Ask for less."
            )
        with search.masks.applied():
            train(context, search, self.train, "Search", half)
        model.slice(search.masks)
        if model.depends_on_batch:  # its token counts move with its weights
            Steered(model, meter, ratio).run(context, self.train, "Retraining", steps - half)
        elif steps > half:
            train(context, Course(model, meter), self.train, "Retraining", steps - half)
