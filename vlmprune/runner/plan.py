"""A table's cells and their inputs, all checked before any weights load."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vlmprune.core.budget import DENSE, parse_budget
from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError, at_least
from vlmprune.core.grid import Grid, Profile, find_grid
from vlmprune.core.protocol import Protocol, find_protocol
from vlmprune.core.recipe import find_recipe
from vlmprune.data.calibration import draw
from vlmprune.data.items import Source
from vlmprune.data.sources import Dataset, data_root, task_datasets
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import Checkpoint, locate
from vlmprune.models.loading import Runtime, skeleton
from vlmprune.pruning.method import Job, Method
from vlmprune.runner.options import TableOptions


@dataclass(frozen=True)
class Cell:
    job: Job
    variant: str = ""
    seed: int = 0

    def __str__(self) -> str:
        if not self.job.method.steps:
            return self.job.method.name
        details = [self.variant] * bool(self.variant) + [f"seed {self.seed}"] * bool(self.seed)
        return ", ".join([f"{self.job.method.name} at {self.job.budget}", *details])


class Plan:
    """The cells of a table, dense first. Datasets are named here, and read only by `load`."""

    def __init__(self, table: int | str, options: TableOptions) -> None:
        at_least(1, seeds=options.seeds, limit=options.limit)
        self.options = options
        self.grid: Grid = find_grid(table)
        self.table = int(table)
        self.profile: Profile = self.grid.profile(options.profile)
        self.protocol: Protocol = find_protocol(options.protocol or self.profile.protocol)
        self.root = data_root(options.data)
        budgets = dict.fromkeys(map(parse_budget, options.ratios or self.profile.ratios))
        methods = list(self._methods())
        self.pruning = Runtime.choose(options.device, options.dtype or "float32")
        self.scoring = replace(self.pruning, dtype=options.dtype or self.protocol.evaluation_dtype)
        self.datasets = task_datasets(self.profile)
        self.calibration = Dataset.named(self.profile.calibration, "calib")
        self.checkpoint: Checkpoint = locate(options.model or self.profile.model)
        self.shapes: Adapter = skeleton(self.checkpoint)
        dense = Job(self.checkpoint, self.pruning, Method("dense", []), DENSE, tuple(self.shapes.towers), None)
        self.cells = [Cell(dense)] + [
            Cell(replace(dense, method=method, budget=budget), variant, seed)
            for budget in budgets
            for method, variant in methods
            for seed in range(options.seeds if method.reads_data(budget) else 1)
        ]
        for cell in self.cells:
            for step in cell.job.method.steps:
                step.check(self.shapes.layers, cell.job.budget)

    @property
    def needed(self) -> list[Dataset]:
        calibrates = any(cell.job.method.reads_data(cell.job.budget) for cell in self.cells)
        return [*self.datasets.values(), *[self.calibration] * calibrates]

    def load(self) -> tuple[list[Cell], dict[str, Task]]:
        """Read and check the data: the cells with their calibration pairs, and the tasks."""
        sources = {str(dataset): dataset.load(self.root, self.profile.whole_datasets) for dataset in self.needed}
        tasks = {name: self.task(name, sources[str(dataset)]) for name, dataset in self.datasets.items()}
        pool = sources.get(str(self.calibration))
        draws = [draw(pool, self.profile.samples, seed, self.protocol) for seed in range(self.options.seeds) if pool]
        cells = [
            replace(cell, job=replace(cell.job, calibration=draws[cell.seed]))
            if cell.job.method.reads_data(cell.job.budget)
            else cell
            for cell in self.cells
        ]
        for cell in cells:
            cell.job.check(self.shapes)
        return cells, tasks

    def items(self, name: str) -> int | None:
        """How many items of a task are scored. None: all."""
        return min(filter(None, [self.profile.tasks[name], self.options.limit]), default=None)

    def task(self, name: str, source: Source) -> Task:
        profile = self.profile
        options = TaskOptions(
            self.items(name), one_template=profile.one_template, present_classes=profile.present_classes
        )
        return Task.build(find_task(name), source, self.protocol, options)

    def _methods(self) -> Iterator[tuple[Method, str]]:
        """Each method under each combination of the swept settings that it has."""
        sweep = self.options.settings
        refusals: dict[str, list[str]] = {key: [] for key in sweep}
        taken, names = set(), set()
        for method in dict.fromkeys(self.options.methods or self.grid.methods):
            name, recipe = find_recipe(method)
            if name in names:
                raise UserError(f"Two methods are named '{name}'. Rename a recipe file.")
            names.add(name)
            if not recipe.steps:
                continue
            base = self.profile.settings.get(name, {})
            Method.read(method, self.protocol.name, base)
            keys = []
            for key, values in sweep.items():
                try:
                    Method.read(method, self.protocol.name, base | {key: values[0]})
                    keys.append(key)
                except UserError as error:
                    refusals[key].append(str(error))
            taken.update(keys)
            for values in itertools.product(*(sweep[key] for key in keys)):
                settings = dict(zip(keys, values, strict=True))
                variant = " ".join(f"{key}={value}" for key, value in settings.items())
                yield Method.read(method, self.protocol.name, base | settings), variant
        for key in sweep.keys() - taken:
            raise UserError("\n".join([f"--set {key} fits none of the methods.", *refusals[key]]))
