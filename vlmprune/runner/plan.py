"""A table's cells and their inputs, all checked before any weights load."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlmprune.api.calibrating import counted
from vlmprune.api.training import training
from vlmprune.core.budget import DENSE
from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError, at_least
from vlmprune.core.grid import Dev, Grid, Profile, find_grid
from vlmprune.core.progress import say
from vlmprune.core.protocol import Protocol
from vlmprune.data.calibration import Calibration, draw
from vlmprune.data.examples import hold_out
from vlmprune.data.images import without
from vlmprune.data.items import Source
from vlmprune.data.sources import Dataset, data_root, task_datasets
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.abilities import Assistant
from vlmprune.models.base import KINDS, Adapter
from vlmprune.models.checkpoint import Checkpoint, locate
from vlmprune.models.loading import Runtime, gpus, skeleton
from vlmprune.models.processes import processes
from vlmprune.pruning.memory import check_room
from vlmprune.pruning.method import Job, Method
from vlmprune.runner.methods import table_methods
from vlmprune.runner.options import TableOptions


@dataclass(frozen=True)
class Draw:
    """A calibration set, not yet read."""

    source: str
    samples: int
    seed: int


@dataclass(frozen=True)
class Cell:
    job: Job
    variant: str = ""
    draw: Draw | None = None  # None if the method reads no data
    name: str = "dense"
    challenges: bool = False

    def __str__(self) -> str:
        return self.name


class Plan:
    """The cells of a table, dense first. Datasets are named here, and read only by `load`."""

    def __init__(
        self,
        table: int | str,
        options: TableOptions,
        scored: bool = True,
        changes: Mapping[str, Any] = {},
        dry: bool = False,
    ) -> None:
        """`changes` are to the profile. A `dry` plan may be too large for the device."""
        at_least(1, seeds=options.seeds, limit=options.limit)
        self.options = options
        self.grid: Grid = find_grid(table, options.part).under(options.label)
        self.table = int(table)
        self.profile: Profile = self.grid.profile(options.label).model_copy(update=changes)
        self.grid = self.grid.model_copy(update={"profiles": self.grid.profiles | {options.label: self.profile}})
        self.protocol: Protocol = self.grid.protocol(options.protocol or self.profile.protocol)
        self.root = data_root(options.data)
        setup = self.grid.setup(self.profile, self.protocol.name)
        budgets = map(self.grid.budget, options.ratios or self.profile.ratios)
        methods = {each: table_methods(self.grid, options, self.protocol.name, each.ratio) for each in budgets}
        self.devices, choose = _devices(options), Runtime.anywhere if options.remote else Runtime.choose
        self.pruning, *_ = [choose(each, options.dtype or "float32", self.profile.batch_size) for each in self.devices]
        dry = dry or options.remote
        self.scoring = replace(self.pruning, dtype=options.dtype or self.protocol.evaluation_dtype)
        self.datasets = task_datasets(self.profile) if scored else {}
        every = [entry.method for own in methods.values() for entry in own]
        if self.profile.billions and options.model is None and not dry:
            check_room(every, 1e9 * self.profile.billions, self.pruning.device)
        self.checkpoint: Checkpoint = find_model(self.grid, self.profile, options.model, self.root)
        self.shapes: Adapter = skeleton(self.checkpoint)
        if not dry:
            check_room(every, sum(each.numel() for each in self.shapes.model.parameters()), self.pruning.device)
        if self.shapes.policy_code:
            raise UserError(f"{self.checkpoint.name} drops tokens, but a table starts from a dense model. Use eval.")
        if setup.resolution and self.shapes.resizable:
            self.checkpoint = replace(self.checkpoint, resolution=setup.resolution)
            self.shapes = skeleton(self.checkpoint)
        for name in self.datasets:
            Task.check(find_task(name), self.shapes)
        towers, kinds = tuple(self.profile.towers or self.shapes.towers), tuple(setup.layers or KINDS)
        dense = Job(self.checkpoint, self.pruning, Method("dense", []), DENSE, towers, None, kinds)
        sets = self.profile.draws(self.protocol.calibration_samples)
        draws = [Draw(*each, seed) for each in sets for seed in range(options.seeds or self.profile.seeds)]
        self.cells = [] if self.grid.kind == "timing" else [Cell(dense)]
        asked = options.model or options.ratios
        for each in draws:  # outermost, as cells share what is prepared from a draw
            for budget, own in methods.items():
                for method, variant, challenges in own:
                    if not (asked or self.profile.reaches(method.name, budget)):
                        continue
                    reads = method.reads_data(budget)
                    if (reads or each is draws[0]) and (method.removes or budget is next(iter(methods))):
                        details = [f"{method.name} at {budget}" if method.removes else method.name, variant]
                        details += [f"{each.samples} of {each.source}"] * (reads and len(sets) > 1)
                        name = ", ".join(filter(None, [*details, f"seed {each.seed}" if each.seed else ""]))
                        job = replace(dense, method=method, budget=budget if method.removes else DENSE)
                        self.cells.append(Cell(job, variant, each if reads else None, name, challenges))
        if not self.cells:
            raise UserError("The dense model takes no time to prune. Name another method.")
        for cell in self.cells:
            cell.job.check(self.shapes)
        self.draws = list(dict.fromkeys(cell.draw for cell in self.cells if cell.draw))
        self.pools = {each.source: Dataset.named(each.source, "calib") for each in self.draws}
        self.lessons: dict[str, Dataset] = {}
        if any(cell.job.method.trains for cell in self.cells):
            if self.profile.train is None:
                raise UserError(
                    f"This profile of Table {self.table} has no training data. Choose methods that do not train."
                )
            self.lessons = {split: Dataset.named(name, split) for split, name in self.profile.lessons.items()}

    def load(self, reported: bool = True) -> tuple[list[Cell], dict[str, Task]]:
        """Read and check the data: the cells with their calibration pairs, and the tasks.

        If their scores are `reported`, no cell gets any of the tasks' images.
        """
        whole = self.profile.whole_datasets
        if self.options.remote:
            self.checkpoint.weights  # noqa: B018 (downloaded now, as a compute node may have no network)
        tasks = {name: self.task(name, dataset.load(self.root, whole)) for name, dataset in self.datasets.items()}
        secret = {
            image for task in tasks.values() for image in task.images if reported and self.options.split == "test"
        }
        pools = {name: dataset.load(self.root, whole) for name, dataset in self.pools.items()}
        pairs = {each: self.draw(pools[each.source], each) for each in self.draws}
        for each, drawn in pairs.items():  # a pool may be large, so it is searched only if a draw shows the need
            if len(without(Source(drawn.name, drawn.items), secret).items) < len(drawn):
                pairs[each] = self.draw(_unseen(pools[each.source], secret), each)
        cells = [replace(c, job=replace(c.job, calibration=pairs[c.draw])) if c.draw else c for c in self.cells]
        if self.lessons:
            source, *held = (_unseen(dataset.load(self.root, whole), secret) for dataset in self.lessons.values())
            sources = (source, held[0]) if held else hold_out(source)
            chats = isinstance(self.shapes, Assistant)  # it learns for all tasks at once, and is chosen by its loss
            task = None if chats else next(iter(tasks))
            data = training(self.shapes, sources, task, self.pruning, self.profile.steps, self.profile.val_items)
            cells = [replace(c, job=replace(c.job, training=data)) if c.job.method.trains else c for c in cells]
        for cell in cells:
            cell.job.check(self.shapes)
        return cells, tasks

    def draw(self, pool: Source, each: Draw) -> Calibration:
        if self.grid.flops:
            return counted(self.shapes, pool, None, each.samples, each.seed)
        return draw(pool, each.samples, each.seed, self.protocol)

    def items(self, name: str) -> int | None:
        """How many items of a task are scored. None: all."""
        return min(filter(None, [self.profile.tasks[name], self.options.limit]), default=None)

    def task(self, name: str, source: Source) -> Task:
        profile = self.profile

        def build(source: Source, limit: int | None) -> Task:
            options = TaskOptions(limit, one_template=profile.one_template, present_classes=profile.present_classes)
            return Task.build(find_task(name), source, self.protocol, options)

        if self.options.split == "dev" and profile.dev == Dev():
            if profile.tasks[name]:
                test = build(source, profile.tasks[name])
                scored = {item.id for item in test.source.items}
                source = without(replace(source, items=[i for i in source.items if i.id not in scored]), {*test.images})
            if not profile.tasks[name] or not source.items:
                raise UserError(f"This profile scores all of {source.name}, so it has no dev split. Tune on another.")
        return build(source, self.items(name))


def _devices(options: TableOptions) -> list[str]:
    """Those over which the cells are spread. Under a launcher, each process has one of its own."""
    if options.remote:
        return [options.device or "cuda"]
    if options.device in (None, "cuda") and len(gpus()) > 1 and processes() == 1:
        return gpus()
    devices = [name.strip() for name in (options.device or str(Runtime.choose().device)).split(",")]
    if len({name == "cpu" for name in devices}) > 1:
        raise UserError("A table's cells run either on CPUs or on GPUs, so that they can be compared. Choose one kind.")
    return devices


def _unseen(source: Source, secret: set[str]) -> Source:
    """No method is handed a test item."""
    rest = without(source, secret) if secret else source
    if count := len(source.items) - len(rest.items):
        say(f"Note: {count:,} items of {source.name} are among the test items, so no method is given them.")
    return rest


def find_model(grid: Grid, profile: Profile, model: str | Path | None, root: Path | None) -> Checkpoint:
    """The user's model, or else the profile's. A weights file is taken to be of the paper's architecture."""
    if model is None and profile.arch:
        model = Path(root or "DATA", profile.model)
        if not model.is_file():
            raise UserError(f"Get {profile.address} into {model.parent}, for --data DATA; or give its path as --model.")
    if not Path(model or "").is_file():
        return locate(model or profile.model)
    if (arch := grid.profile("paper").arch) is None:
        raise UserError(f"{model} is a file. This table's --model is a folder, a hub id or open_clip:NAME/TAG.")
    return locate(model or "", arch)
