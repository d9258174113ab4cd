"""A recipe made ready to run, and the pruner that runs it from dense weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from vlmprune.core.budget import Budget
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.recipe import find_recipe
from vlmprune.core.registry import resolve
from vlmprune.data.calibration import Calibration
from vlmprune.models.base import KINDS, Adapter, Layer, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.loading import Runtime
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import Need


class Step(Protocol):
    """One entry of a recipe. It is built from that entry, which it checks, and changes the model in place."""

    @property
    def code(self) -> str: ...
    def describe(self) -> dict[str, Any]: ...
    def needs(self, budget: Budget) -> set[Need]: ...
    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None: ...
    def apply(self, context: Context, budget: Budget) -> None: ...


@dataclass(frozen=True)
class Method:
    name: str
    steps: Sequence[Step]

    @classmethod
    def read(cls, method: str | Path, protocol: str, settings: Mapping[str, Any] | None = None) -> "Method":
        name, recipe = find_recipe(method)
        entries = recipe.settled(protocol, settings or {})
        return cls(name, [resolve("step", entry.pop("kind", "one-shot"))(entry, str(method)) for entry in entries])

    def needs(self, budget: Budget) -> set[Need]:
        return {need for step in self.steps for need in step.needs(budget)}

    def reads_data(self, budget: Budget) -> bool:
        return bool(self.needs(budget) - {"weights"})

    def describe(self) -> list[dict[str, Any]]:
        return [step.describe() for step in self.steps]

    @property
    def code(self) -> str:
        return digest(digest_source("pruning"), [step.code for step in self.steps])


@dataclass(frozen=True)
class Job:
    """Everything that determines a pruned model."""

    checkpoint: Checkpoint
    runtime: Runtime
    method: Method
    budget: Budget
    towers: tuple[str, ...]
    calibration: Calibration | None
    kinds: tuple[str, ...] = KINDS

    def select(self, model: Adapter) -> list[Tower]:
        """The towers to prune, in the order in which they run, each with only the layers to prune."""
        towers = [tower.only(self.kinds) for name, tower in model.towers.items() if name in self.towers]
        return [tower for tower in towers if tower.layers]

    def check(self, shapes: Adapter) -> None:
        """Refuse what cannot work, from the model's shapes alone."""
        for name in self.towers:
            if name not in shapes.towers:
                raise unknown("tower", name, shapes.towers)
        for kind in self.kinds:
            if kind not in KINDS:
                raise unknown("kind of layer", kind, KINDS)
        layers = [layer for tower in self.select(shapes) for layer in tower.layers]
        if not layers:
            raise UserError(f"There is no {' or '.join(self.kinds)} layer in {', '.join(self.towers)} to prune.")
        if self.budget.flops and not self.method.steps:
            raise UserError(f"{self.method.name} removes nothing, so it cannot meet --flops. Choose a token pruner.")
        for step in self.method.steps:
            step.check(shapes, layers, self.budget)
        if "loss" in self.method.needs(self.budget) and not shapes.has_loss:
            raise UserError(f"{self.method.name} probes a loss, but {self.checkpoint.name} has none. Choose another.")
        if self.calibration is not None and self.calibration.texts is None:
            lack = f"{self.calibration.name} has neither captions nor named classes"
            if "loss" in self.method.needs(self.budget):
                raise UserError(f"{self.method.name} probes the image-text loss, but {lack}. Give captions.")
            if self.budget.flops:
                raise UserError(f"MACs are counted on prompts, but {lack}. Give captions, questions or --task.")
            if "vision" not in shapes.towers:
                raise UserError(f"{self.checkpoint.name} is calibrated on text, but {lack}. Give captions.")
            if set(self.towers) != {"vision"}:
                raise UserError(f"Only the vision tower can be pruned: {lack}. Give captions, or --towers vision.")
        if "loss" in self.method.needs(self.budget) and self.calibration is not None and len(self.calibration) < 2:
            raise UserError(f"{self.method.name} probes the loss on batches, which needs at least 2 calibration pairs.")

    def states(self) -> list[str]:
        """A digest of what each step starts from, and last of the result."""
        pairs = self.calibration and (self.calibration.fingerprint, self.calibration.apart)
        scope = sorted(self.towers), sorted(self.kinds)
        states = [digest(self.checkpoint.digest, self.runtime.digest, digest_source("pruning"), pairs, scope)]
        for step in self.method.steps:
            budget = (self.budget.kind, self.budget.ratio)
            states.append(digest(states[-1], step.describe(), step.code, budget))
        return states


@dataclass(frozen=True)
class Pruned:
    """What a job achieved."""

    zeros: dict[str, int]  # by tower, over its prunable weights
    sizes: dict[str, int]
    notes: list[str]
    costs: dict[str, dict[str, Any]]  # `dense` and `pruned`, under a FLOPs budget

    @property
    def achieved(self) -> float:
        """In the budget's own terms."""
        if self.costs:
            return 1 - self.costs["pruned"]["prefill_macs"] / self.costs["dense"]["prefill_macs"]
        return self.sparsity

    @property
    def sparsity(self) -> float:
        return sum(self.zeros.values()) / sum(self.sizes.values())


class Pruner:
    """Runs jobs on one model in memory. With `sweep`, it keeps the dense weights and starts every job from them."""

    def __init__(self, model: Adapter, cache: Cache, sweep: bool = False) -> None:
        self.model, self.cache = model, cache
        self._dense = {layer: layer.weight.to("cpu", copy=True) for layer in model.layers} if sweep else {}
        self._shared: Context | None = None  # what the last job prepared from its calibration pairs

    @torch.no_grad()
    def run(self, job: Job) -> Pruned:
        for layer, weight in self._dense.items():
            layer.weight.copy_(weight)
        towers = job.select(self.model)
        if self._shared is None or self._shared.calibration is not job.calibration:
            self._shared = Context(self.model, towers, job.calibration, job.runtime.batch_size, self.cache, "")
        context = replace(self._shared, towers=towers, notes=[], costs={})
        for step, state in zip(job.method.steps, job.states(), strict=False):
            step.apply(replace(context, state=state), job.budget)
        sizes = {tower.name: sum(layer.weight.numel() for layer in tower.layers) for tower in towers}
        kept = {tower.name: sum(int(layer.weight.count_nonzero()) for layer in tower.layers) for tower in towers}
        pruned = Pruned({name: sizes[name] - kept[name] for name in sizes}, sizes, context.notes, context.costs)
        if job.method.steps and not job.budget.flops and abs(pruned.sparsity - job.budget.ratio) > 0.01:
            asked = job.budget.ratio
            pruned.notes.append(f"{pruned.sparsity:.1%} of the weights are zero, not the {asked:.1%} asked for")
        return pruned
