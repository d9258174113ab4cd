"""UPop (Shi et al., ICML 2023): search for head dimensions and channels by their masks' gradients, slice, retrain."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.encoders import Encoders
from vlmprune.models.structure import Masks
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import TOLERANCE, EncoderMeter
from vlmprune.pruning.training.course import Course
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.step import Trained


def progress(step: int, steps: int) -> float:
    """pₛ / p."""
    return math.sqrt((1 - math.cos(math.pi * (step + 1) / steps)) / 2)


def standardise(gradient: Tensor, attention: Tensor) -> Tensor:
    """Z-scores, taken once over all attention entries and once over all MLP entries."""
    z = torch.empty_like(gradient)
    for group in (attention, ~attention):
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

    searching = True
    summed: Tensor

    def __init__(self, model: Encoders, meter: EncoderMeter, amount: float, interval: int) -> None:
        super().__init__(model, meter)
        self.masks, self.amount, self.interval = Masks(model.units()), amount, interval
        self.masks.heads.requires_grad_(False)
        self.sizes = [len(mask) for mask in self.masks.dimensions]
        counts = torch.tensor(self.sizes, device=model.device)
        self.attention = counts.new_tensor([u.kind != "mlp" for u in self.masks.units]).bool().repeat_interleave(counts)
        by_module = torch.tensor(meter.by_sublayer(self.masks.units), dtype=torch.float64, device=model.device)
        self.weights = (by_module / counts).repeat_interleave(counts)
        self.most = float((by_module - by_module / counts).sum())
        self.register_buffer("summed", torch.zeros_like(self.weights))

    def after(self, step: int, steps: int) -> None:
        masks = self.masks.dimensions
        gradient = torch.cat([torch.zeros_like(mask) if mask.grad is None else mask.grad for mask in masks])
        if gradient.isfinite().all():  # in float16, a step may overflow and be skipped
            self.summed += gradient
        if step % self.interval == 0 or step == steps - 1:
            share = progress(step, steps)
            values = 1 - share * self._losers(share * self.amount)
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
        return self.meter.dense - float(self.weights[torch.cat([*self.masks.dimensions]) < 1].sum())


class UPop(Trained):
    """The first half of the steps search, and the second retrain."""

    interval: PositiveInt | None = None  # steps between mask updates. None: a hundredth of the search

    kind: ClassVar[str] = "upop"
    encoders_only: ClassVar[bool] = True

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        super().check(shapes, layers, budget)
        if shapes.depends_on_batch:
            raise UserError(f"upop needs fixed token counts, but {shapes.checkpoint.name} varies them. Run upop first.")

    def apply(self, context: Context, budget: Budget) -> None:
        model, meter, steps = context.model, context.meter, self.train.steps(context.lessons)
        assert isinstance(model, Encoders) and isinstance(meter, EncoderMeter)
        half, target = math.ceil(steps / 2), (1 - budget.ratio) * meter.dense
        search = Search(model, meter, meter.macs() - target, self.interval or max(half // 100, 1))
        if search.amount - search.most > TOLERANCE * target:
            raise UserError(
                f"upop can remove at most {search.most / meter.dense:.1%} of the MACs, not {budget.ratio:.1%}: the "
                "rest goes to embeddings, heads, and one dimension of each sublayer. Ask for less."
            )
        with search.masks.applied():
            train(context, search, self.train, "Search", half)
        model.slice(search.masks)
        if steps > half:
            train(context, Course(model, meter), self.train, "Retraining", steps - half, start=half)
