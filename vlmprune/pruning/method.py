"""A recipe made ready to run, and the pruner that runs it from dense weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from vlmprune.core.budget import DENSE, Budget
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.recipe import find_recipe, source_of
from vlmprune.core.registry import resolve
from vlmprune.core.results import MethodClass
from vlmprune.data.calibration import Calibration
from vlmprune.models.base import KINDS, Adapter, Layer, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.learner import Learner
from vlmprune.models.loading import Runtime
from vlmprune.models.tokens import ALL_TOKENS
from vlmprune.pruning.audit import Witness, zeros_within
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Account, Meter, budgeted
from vlmprune.pruning.parts import Need
from vlmprune.pruning.step import Step
from vlmprune.pruning.training.course import Schedule
from vlmprune.pruning.training.data import Training
from vlmprune.pruning.training.step import Trained


@dataclass(frozen=True)
class Method:
    name: str
    steps: Sequence[Step]
    removes: bool = False  # whether it takes a budget
    samples: int | None = None  # as in its recipe
    source: str = ""  # if it is not built in

    @classmethod
    def read(cls, method: str | Path, protocol: str, settings: Mapping[str, Any] | None = None) -> "Method":
        name, recipe = find_recipe(method)
        entries = recipe.settled(protocol, settings or {})
        kinds = [resolve("step", entry.pop("kind", "one-shot")) for entry in entries]
        steps = [getattr(kind, "read", kind)(entry, str(method)) for kind, entry in zip(kinds, entries, strict=True)]
        return cls(name, steps, recipe.removes, recipe.samples, source_of(method))

    def needs(self, budget: Budget) -> set[Need]:
        return {need for step in self.steps for need in step.needs(budget)}

    def reads_data(self, budget: Budget) -> bool:
        return bool(self.needs(budget) - {"weights"})

    @property
    def trains(self) -> bool:
        return "training" in self.needs(DENSE)

    @property
    def foreign(self) -> bool:
        """Whether any of its code is from outside the package."""
        return any(step.foreign for step in self.steps)

    @property
    def schedules(self) -> list[Schedule]:
        return [step.train for step in self.steps if isinstance(step, Trained)]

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
    training: Training | None = None

    @property
    def counts_macs(self) -> bool:
        """If so, `calibration` holds the examples on which they are counted."""
        return "prompts" in self.method.needs(self.budget)

    @property
    def takes_gradients(self) -> bool:
        return "gradients" in self.method.needs(self.budget)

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
        if self.budget.flops and not self.method.removes:
            raise UserError(f"{self.method.name} removes nothing, so it cannot meet --flops. Choose another method.")
        for step in self.method.steps:
            step.check(shapes, layers, self.budget)
        if "loss" in self.method.needs(self.budget) and not shapes.has_loss:
            raise UserError(f"{self.method.name} probes a loss, but {self.checkpoint.name} has none. Choose another.")
        if self.calibration is not None and self.calibration.texts is None:
            lack = f"{self.calibration.name} has neither captions nor named classes"
            if "loss" in self.method.needs(self.budget):
                raise UserError(f"{self.method.name} probes the image-text loss, but {lack}. Give captions.")
            if self.counts_macs:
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
        if self.training:  # the validation score comes from a task's code
            states = [digest(states[0], self.training.fingerprint, self.training.steps, digest_source("eval", "api"))]
        for step in self.method.steps:
            budget = (self.budget.kind, self.budget.ratio)
            named = [self.method.source] * step.foreign  # a recipe may hold functions that have no name of their own
            states.append(digest(states[-1], step.describe(), step.code, budget, *named))
        return states


@dataclass(frozen=True)
class Pruned:
    """What a job achieved."""

    zeros: dict[str, int]  # by tower, over its prunable weights
    sizes: dict[str, int]
    notes: list[str]
    costs: dict[str, Account]  # `dense` and `pruned`, if MACs were counted
    log: list[dict[str, Any]]  # an entry for each training step
    patterned: int | None = None  # how many of the zeros fit the budget's pattern
    method_class: MethodClass = ""  # found in a sweep, which has the dense weights to compare with

    @property
    def achieved(self) -> float:
        """In the budget's own terms."""
        if self.costs:
            return 1 - budgeted(self.costs["pruned"]) / budgeted(self.costs["dense"])
        return self.sparsity if self.patterned is None else self.patterned / sum(self.sizes.values())

    @property
    def search(self) -> dict[str, int]:
        """What a staged search took: `reads` counts the examples that it ran only to validate or to count MACs."""
        ends = [entry for entry in self.log if "stage" in entry]
        return {"stages": ends[-1]["stage"], "steps": ends[-1]["step"], "reads": ends[-1]["reads"]} if ends else {}

    @property
    def sparsity(self) -> float:
        return sum(self.zeros.values()) / sum(self.sizes.values())


class Pruner:
    """Runs jobs on one model in memory. With `sweep`, it starts every job from the dense weights, until it is spent."""

    def __init__(self, model: Adapter, cache: Cache, sweep: bool = False) -> None:
        self.model, self.cache, self.sweep = model, cache, sweep
        self.spent = False  # by training, slicing or code from outside: the model cannot be made dense again
        self._dense: dict[Layer, torch.Tensor] = {}
        self._biases: list[tuple[torch.Tensor, torch.Tensor]] = []  # each with a copy of its dense values
        self._shared: Context | None = None  # what the last job prepared from its calibration pairs

    @torch.no_grad()
    def run(self, job: Job) -> Pruned:
        if self.sweep:
            self._start_afresh(job)
        towers = job.select(self.model)
        if self._shared is None or self._shared.calibration is not job.calibration:
            self._shared = Context(self.model, towers, job.calibration, job.runtime.batch_size, self.cache, "")
        context = replace(self._shared, towers=towers, notes=[], log=[], training=job.training)
        if job.method.trains and (share := self._outcome(job, context, {}).sparsity) > 0.01:
            context.notes.append(f"{share:.0%} of the weights were zero, and training fills them in again")
        costs = {}
        if job.counts_macs:
            context.measure = Meter.of(self.model, context.pairs, job.runtime.batch_size)
            costs["dense"] = context.meter.start()
        witness = (
            Witness(self.model, self._dense) if self.sweep and job.method.steps and not job.method.trains else None
        )
        for step, (state, result) in zip(job.method.steps, pairwise(job.states()), strict=True):
            step.apply(replace(context, towers=job.select(self.model), state=state, result=result), job.budget)
        pruned = self._outcome(job, context, costs and costs | {"pruned": context.meter.account()})
        if job.method.removes and not job.budget.is_met(pruned.achieved):  # steps refuse what they can foresee
            pruned.notes.append(job.budget.shortfall(pruned.achieved))
        found = "fine-tuned" if job.method.trains else witness.method_class() if witness else ""
        if witness and job.takes_gradients:  # none is seen where the cache answers
            found = "local gradients"
        return replace(pruned, method_class=found)

    def _start_afresh(self, job: Job) -> None:
        assert not self.spent
        self.spent = job.method.trains or job.method.foreign or (job.counts_macs and job.takes_gradients)
        for layer, weight in self._dense.items():
            layer.weight.copy_(weight)
        for bias, values in self._biases:
            bias.copy_(values)
        if job.method.steps and not job.counts_macs and not self._dense:
            self._dense = {layer: layer.weight.to("cpu", copy=True) for layer in self.model.layers}
            self._biases = [(layer.bias, layer.bias.clone()) for layer in self.model.layers if layer.bias is not None]
        if isinstance(self.model, Learner):
            self.model.follow(ALL_TOKENS)

    def _outcome(self, job: Job, context: Context, costs: dict[str, Account]) -> Pruned:
        towers = job.select(self.model)
        sizes = {tower.name: sum(layer.weight.numel() for layer in tower.layers) for tower in towers}
        kept = {tower.name: sum(int(layer.weight.count_nonzero()) for layer in tower.layers) for tower in towers}
        zeros, pattern = {name: sizes[name] - kept[name] for name in sizes}, job.budget.pattern
        patterned = pattern and zeros_within([layer for tower in towers for layer in tower.layers], pattern)
        return Pruned(zeros, sizes, context.notes, costs, context.log, patterned)
