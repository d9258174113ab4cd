"""The one-shot step: score × allocation × solver, block by block."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.core.cache import Arrays
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.progress import track
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Adapter, Block, Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import Need, Part
from vlmprune.pruning.statistics import MAX_DAMPING, Statistics
from vlmprune.pruning.stored import packed, restore
from vlmprune.pruning.walk import BlockStatistics


class Settings(Strict):
    score: Any
    allocation: Any = None
    solver: Any = None
    sample: Any = None  # which calibration tokens count; all, if none is given
    tower_solvers: dict[str, Any] = {}  # by FAMILY/TOWER, where a method's authors treat one differently
    inputs: Literal["sequential", "dense"] = "sequential"
    padding: Literal["left out", "counted"] = "left out"
    damping: float = Field(0.01, gt=0, le=MAX_DAMPING)


class OneShot:
    def __init__(self, entry: dict[str, Any], where: str) -> None:
        self.settings = check(Settings, entry, where)
        self.parts = {k: Part.read(k, getattr(self.settings, k), where) for k in ("score", "allocation", "solver")}
        self.score, self.allocation, self.solver = self.parts.values()
        if self.settings.sample is not None:
            if self.settings.inputs == "dense":
                raise UserError(f"{where}: 'sample' needs sequential inputs.")
            self.parts["sample"] = Part.read("sample", self.settings.sample, where)
        self.tower_solvers = {k: Part.read("solver", entry, where) for k, entry in self.settings.tower_solvers.items()}

    def describe(self) -> dict[str, Any]:
        """Every setting, defaults included."""
        parts, by_tower = (
            {key: {"name": part.name} | part.settings for key, part in each.items()}
            for each in (self.parts, self.tower_solvers)
        )
        return self.settings.model_dump() | parts | {"tower_solvers": by_tower}

    @property
    def code(self) -> str:
        return digest([part.code for part in [*self.parts.values(), *self.tower_solvers.values()]])

    @property
    def foreign(self) -> bool:
        return any(part.foreign for part in [*self.parts.values(), *self.tower_solvers.values()])

    def needs(self, budget: Budget) -> set[Need]:
        return self._block_needs | {"weights" if budget.pattern else self.allocation.need}

    @property
    def _block_needs(self) -> set[Need]:
        return {part.need for part in (self.score, self.solver, *self.tower_solvers.values())}

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        check_zeroing(layers, budget)

    def apply(self, context: Context, budget: Budget) -> None:
        with context.model.all_tokens():
            self._allocate_and_prune(context, budget)

    def _allocate_and_prune(self, context: Context, budget: Budget) -> None:
        if budget.pattern:
            ratios = dict.fromkeys(context.layers, budget.ratio)
            if self.allocation.name != "uniform":
                context.notes.append(f"a pattern fixes every layer's ratio, so {self.allocation.name} sets none")
        else:
            ratios = self._allocated(context, budget.ratio)
        key = digest(context.state, self.describe(), self.code, budget.kind, budget.ratio, [*ratios.values()])
        self._prune(context, {layer: replace(budget, ratio=ratios[layer]) for layer in ratios}, key)

    def _allocated(self, context: Context, sparsity: float) -> dict[Layer, float]:
        given, name = self.allocation(context, sparsity), self.allocation.name
        if not isinstance(given, Mapping) or given.keys() != set(context.layers):
            raise UserError(f"The allocation {name} must return a dict with a share for each of context.layers.")
        for layer, ratio in given.items():
            if not 0 <= ratio <= 1:
                raise UserError(f"The allocation {name} gives {layer.name} the share {ratio:g}. Keep it from 0 to 1.")
        return {layer: float(given[layer]) for layer in context.layers}

    def _scores(self, weight: Tensor, statistics: Statistics) -> Tensor:
        scores = _shaped_like(weight, self.score(weight, statistics), f"score {self.score.name}")
        if scores.isnan().any():
            raise UserError(f"The score {self.score.name} is NaN for some weights. Check it, and the checkpoint.")
        return scores

    def _prune(self, context: Context, budgets: dict[Layer, Budget], key: str) -> None:
        keys = [digest(key, index) for index in range(len(context.blocks))]
        # Dense inputs cannot be had behind a pruned block, so there the blocks are restored all or not at all.
        if self.settings.inputs == "sequential":
            outcomes: Iterable[Any] = takewhile(bool, (context.cache.get("weights", each) for each in keys))
        elif all(context.cache.has("weights", each) for each in keys):
            outcomes = (context.cache.held("weights", each) for each in keys)
        else:
            outcomes = ()
        done = 0
        for block, stored in zip(context.blocks, outcomes, strict=False):
            restore(block, stored)
            context.notes += _notes(block, stored)
            done += 1
        solvers = [
            self.tower_solvers.get(f"{context.model.checkpoint.family}/{tower.name}", self.solver)
            for tower in context.towers
            for _ in tower.blocks
        ]
        blocks = self._statistics(context, done)
        for index in track(range(done, len(keys)), "Pruning"):
            outcome: Arrays = {}
            for layer, statistics in next(blocks).items():
                weight = self._solve(solvers[index], layer, statistics, budgets[layer])
                if statistics.damping != self.settings.damping:
                    outcome[f"{layer.name}/damping"] = np.array([statistics.damping])
                if context.cache.folder:
                    outcome |= packed(layer, weight)
                layer.weight.copy_(weight).masked_fill_(weight == 0, 0)  # no negative zeros, as from the cache
            context.cache.put("weights", keys[index], outcome)
            context.notes += _notes(context.blocks[index], outcome)

    def _statistics(self, context: Context, start: int) -> Iterator[BlockStatistics]:
        gram, padded = "gram" in self._block_needs, self.settings.padding == "counted"
        if self._block_needs == {"weights"}:
            blocks: Iterator[BlockStatistics] = (
                {layer: Statistics.empty(layer.weight) for layer in block.layers} for block in context.blocks[start:]
            )
        elif self.settings.inputs == "dense":
            blocks = context.dense(gram=gram, padded=padded)
        else:
            blocks = context.walk(
                sequential=True, gram=gram, padded=padded, start=start, choose=self.parts.get("sample")
            )
        for block in blocks:
            for statistics in block.values():
                statistics.damping = self.settings.damping
            yield block

    def _solve(self, solver: Part, layer: Layer, statistics: Statistics, budget: Budget) -> Tensor:
        lent = layer.weight.clone() if solver.foreign else layer.weight  # it may work in place
        weight = _shaped_like(lent, solver(lent, statistics, self._scores, budget), f"solver {solver.name}")
        if not weight.isfinite().all():
            raise UserError(f"Pruning {layer.name} gave weights that are not finite. Check the checkpoint.")
        return weight


def check_zeroing(layers: list[Layer], budget: Budget) -> None:
    """Refuse a budget that zeros in these layers cannot meet."""
    if budget.flops:
        raise UserError("This method zeroes weights, which removes no FLOPs. Give --sparsity or --pattern.")
    for layer in layers:
        if budget.pattern and layer.weight.shape[1] % budget.pattern[1]:
            raise UserError(
                f"The pattern {budget} does not fit {layer.name}: its {layer.weight.shape[1]} inputs are not a "
                f"multiple of {budget.pattern[1]}. Choose another pattern, or --sparsity."
            )


def _notes(block: Block, outcome: Arrays) -> list[str]:
    raised = {layer.name: outcome.get(f"{layer.name}/damping") for layer in block.layers}
    return [f"damping raised to {damping[0]:g} at {name}" for name, damping in raised.items() if damping is not None]


def _shaped_like(weight: Tensor, result: object, maker: str) -> Tensor:
    if not isinstance(result, Tensor) or result.shape != weight.shape:
        found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise UserError(f"The {maker} must return a tensor of the weight's shape, {tuple(weight.shape)}, not {found}.")
    return result
