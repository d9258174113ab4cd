"""The one-shot step: score × allocation × solver, block by block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.core.cache import Arrays
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.progress import track
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Block, Layer, Tower
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import Need, Part
from vlmprune.pruning.statistics import MAX_DAMPING, Statistics
from vlmprune.pruning.walk import BlockStatistics


class Settings(Strict):
    score: Any
    allocation: Any = None
    solver: Any = None
    inputs: Literal["sequential", "dense"] = "sequential"
    padding: Literal["left out", "counted"] = "left out"
    damping: float = Field(0.01, gt=0, le=MAX_DAMPING)


class OneShot:
    def __init__(self, entry: dict[str, Any], where: str) -> None:
        self.settings = check(Settings, entry, where)
        self.parts = {k: Part.read(k, getattr(self.settings, k), where) for k in ("score", "allocation", "solver")}
        self.score, self.allocation, self.solver = self.parts.values()

    def describe(self) -> dict[str, Any]:
        """Every setting, defaults included."""
        return self.settings.model_dump() | {k: {"name": p.name} | p.settings for k, p in self.parts.items()}

    @property
    def code(self) -> str:
        return digest([part.code for part in self.parts.values()])

    def needs(self, budget: Budget) -> set[Need]:
        return {self.score.need, self.solver.need, "weights" if budget.pattern else self.allocation.need}

    def check(self, layers: list[Layer], budget: Budget) -> None:
        """Refuse a budget that these shapes cannot take."""
        for layer in layers:
            if budget.pattern and layer.weight.shape[1] % budget.pattern[1]:
                raise UserError(
                    f"The pattern {budget} does not fit {layer.name}: its {layer.weight.shape[1]} inputs are not a "
                    f"multiple of {budget.pattern[1]}. Choose another pattern, or --sparsity."
                )

    def apply(self, context: Context, budget: Budget) -> None:
        if budget.pattern:
            ratios = dict.fromkeys(context.layers, budget.ratio)
            if self.allocation.name != "uniform":
                context.notes.append(f"a pattern fixes every layer's ratio, so {self.allocation.name} sets none")
        else:
            ratios = self.allocation(context, budget.ratio)
        key = digest(context.state, self.describe(), self.code, budget.kind, budget.ratio, [*ratios.values()])
        for tower in context.towers:
            self._prune_tower(context, tower, {layer: replace(budget, ratio=ratios[layer]) for layer in ratios}, key)

    def _prune_tower(self, context: Context, tower: Tower, budgets: dict[Layer, Budget], key: str) -> None:
        keys = [digest(key, tower.name, index) for index in range(len(tower.blocks))]
        done = 0
        # Dense inputs cannot be had behind a pruned block, so there a tower is restored whole or not at all.
        if self.settings.inputs == "sequential" or all(context.cache.has("weights", each) for each in keys):
            while done < len(keys) and (stored := context.cache.get("weights", keys[done])):
                self._install(context, tower.blocks[done], stored)
                done += 1
        if done and done < len(keys) and self.settings.inputs == "dense":
            raise OSError("Weights left the cache while in use. Run again, or raise VLMPRUNE_CACHE_GB.")
        blocks = self._statistics(context, tower, done)
        for index in track(range(done, len(keys)), f"Pruning {tower.name}"):
            pruned: Arrays = {}
            for layer, statistics in next(blocks).items():
                pruned |= self._solve(layer, statistics, budgets[layer])
            context.cache.put("weights", keys[index], pruned)
            self._install(context, tower.blocks[index], pruned)

    def _statistics(self, context: Context, tower: Tower, start: int) -> Iterator[BlockStatistics]:
        needs = {self.score.need, self.solver.need}
        gram, padded = "gram" in needs, self.settings.padding == "counted"
        if needs == {"weights"}:
            blocks: Iterator[BlockStatistics] = (
                {layer: Statistics.empty(layer.weight) for layer in block.layers} for block in tower.blocks[start:]
            )
        elif self.settings.inputs == "dense":
            blocks = context.dense(tower, gram=gram, padded=padded)
        else:
            blocks = context.walk(tower, sequential=True, gram=gram, padded=padded, start=start)
        for block in blocks:
            for statistics in block.values():
                statistics.damping = self.settings.damping
            yield block

    def _solve(self, layer: Layer, statistics: Statistics, budget: Budget) -> Arrays:
        """The layer's outcome: a bit per weight, the surviving values if they changed, and any raised damping."""
        weight: Tensor = self.solver(layer.weight, statistics, self.score, budget)
        if not weight.isfinite().all():
            raise UserError(f"Pruning {layer.name} gave weights that are not finite. Check the checkpoint.")
        zeros = weight == 0
        outcome = {f"{layer.name}/zeros": np.packbits(zeros.cpu().numpy())}
        if not ((weight == layer.weight) | zeros).all():
            outcome[f"{layer.name}/values"] = weight.cpu().numpy()
        if statistics.damping != self.settings.damping:
            outcome[f"{layer.name}/damping"] = np.array([statistics.damping])
        return outcome

    def _install(self, context: Context, block: Block, outcome: Arrays) -> None:
        for layer in block.layers:
            if (values := outcome.get(f"{layer.name}/values")) is not None:
                layer.weight.copy_(torch.from_numpy(values))
            zeros = torch.from_numpy(np.unpackbits(outcome[f"{layer.name}/zeros"], count=layer.weight.numel()))
            layer.weight.masked_fill_(zeros.view(torch.bool).view(layer.weight.shape).to(layer.weight.device), 0)
            if (damping := outcome.get(f"{layer.name}/damping")) is not None:
                context.notes.append(f"damping raised to {damping[0]:g} at {layer.name}")
