"""The checked form of the YAML file that defines a table."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt

from vlmprune.core.budget import Budget, parse_budget, parse_flops
from vlmprune.core.definitions import defined, find_file, find_task
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.protocol import PUBLISHED, PUBLISHED_FOR_MACS, Protocol, find_protocol
from vlmprune.core.recipe import find_recipe
from vlmprune.core.schema import Strict, check, read_yaml

Settings = dict[str, Any]  # changes to a recipe, as `--set` writes them
DEV = "-dev"


class Column(Strict):
    title: str
    metric: str = ""
    task: str | None = None  # None: the profile's only task
    reported: tuple[str, str] | None = None  # dataset and metric, as `results/reported/` names them
    out_of: PositiveFloat = 100  # a mean over columns takes each as a percentage of this


class Reported(Strict):
    """The paper's table that one of ours rebuilds."""

    file: str
    paper: str
    table: str  # or several, joined by " and "
    model: str
    sources: list[str]  # a cell comes from the first of these that has it
    variants: list[str] | None = None  # None: all
    columns: list[Column] | None = None  # if they are not ours
    note: str = ""


class Ablation(Strict):
    """A recipe under every combination of named changes, one from each of `choices`."""

    method: str
    choices: list[dict[str, Settings]]
    label: str  # with {} for the name of each change
    reported: dict[str, tuple[str, str]] | tuple[str, str] = {}  # its method and variant there: by label, or with {}


@dataclass(frozen=True)
class Variant:
    """A recipe as a table runs it."""

    method: str
    label: str
    reported: tuple[str, str] | None = None
    settings: Settings = field(default_factory=dict)
    changes: tuple[str, ...] = ()  # their names

    @classmethod
    def plain(cls, method: str) -> "Variant":
        name, recipe = find_recipe(method)
        theirs, _, variant = recipe.reported_as.partition(", ")
        return cls(method, recipe.title or name, (theirs, variant))


def describe(settings: Mapping[str, Any]) -> str:
    """The `variant` of a result."""
    return " ".join(f"{key}={value}" for key, value in settings.items())


class Draws(Strict):
    """Further calibration sets. Each differs from the profile's in one way."""

    sources: list[str] = []
    samples: list[PositiveInt] = []


class Dev(Strict):
    """The items to tune on. Unless it says otherwise, they are those of the same splits that a profile leaves out."""

    split: str | None = None
    tasks: list[str] | None = None
    metric: str | None = None  # of tasks that the table has no columns for


class Setup(Strict):
    """What a profile, or the `published` protocol, sets for all its cells."""

    resolution: PositiveInt | None = None
    layers: list[str] | None = None
    settings: dict[str, Settings] = {}  # by method, or by an ablation's change


class Profile(Setup):
    model: str
    arch: str | None = None  # if `model` is a file, which lies in the data folder
    address: str = ""  # and where to get it
    billions: PositiveFloat | None = None  # of parameters, to refuse a cell before the model is downloaded
    stand_in: bool = True
    towers: list[str] | None = None  # to prune, if not all
    protocol: str = "standard"
    ratios: list[float | str]
    at_ratio: dict[float, dict[str, Settings]] = {}  # further `settings`
    at_most: dict[str, float] = {}  # by method: the last of the ratios that it can reach on this model
    leave_out: list[str] = []  # methods, or an ablation's changes
    calibration: str
    samples: PositiveInt | None = None
    more_draws: Draws = Draws()
    seeds: PositiveInt = 1
    split: str = "test"
    tasks: dict[str, PositiveInt | None] = {}  # and how many items of each
    dev: Dev = Dev()
    whole_datasets: bool = False
    one_template: bool = False
    present_classes: bool = False
    batch_size: PositiveInt | None = None
    train: str | None = None  # what the trained methods learn from
    val: str | None = None  # and select on, by the first task's score. None: a part of `train`
    val_items: PositiveInt | None = None
    steps: PositiveInt | None = None  # None: each recipe's epochs

    @property
    def lessons(self) -> dict[str, str]:
        """The datasets for training, by the split that they stand for."""
        return {split: name for split, name in {"train": self.train, "val": self.val}.items() if name}

    def reaches(self, method: str, budget: Budget) -> bool:
        return budget.ratio <= self.at_most.get(method, 1)

    def is_papers_model(self, name: str) -> bool:
        """By its hub id, or as a folder or file named after it."""
        return not self.stand_in and name in (self.model, self.model.rpartition("/")[2])

    def draws(self, usual: int) -> list[tuple[str, int]]:
        """The source and size of each calibration set."""
        size, more = self.samples or usual, self.more_draws
        sizes = [(self.calibration, samples) for samples in sorted({size, *more.samples})]
        return sizes + [(source, size) for source in more.sources]


class Grid(Strict):
    title: str
    kind: Literal["sweep", "comparison", "calibration", "timing"] = "comparison"
    flops: bool = False  # its ratios are shares of the MACs
    reported: Reported | None = None  # None: it is in neither paper
    methods: list[str | Ablation]
    columns: list[Column]  # unless there is a mean, the last is the headline
    mean: bool = True
    note: str = ""
    against: dict[str, str] = {}  # by label: the row with which a row is compared, seed by seed
    published: Setup = Setup()
    profiles: dict[str, Profile]
    name: str = ""  # of this part, in a table with several models or tasks
    part: str = ""  # as its rows name it: the first part's is empty
    parts: dict[str, dict[str, Any]] = {}  # the others, each by how it differs from the first

    def protocol(self, name: str) -> Protocol:
        found = find_protocol(name)
        return PUBLISHED_FOR_MACS if self.flops and found is PUBLISHED else found

    def profile(self, name: str) -> Profile:
        if name not in self.profiles:
            raise unknown("profile", name, self.profiles)
        return self.profiles[name]

    def under(self, name: str) -> "Grid":
        """With the profile of this name. `NAME-dev` is NAME on its dev split."""
        if name in self.profiles or not name.endswith(DEV):
            return self
        profile = self.profile(name.removesuffix(DEV))
        dev, update = profile.dev, dict[str, Any]()
        tasks = {task: profile.tasks.get(task) for task in dev.tasks or profile.tasks}
        if dev.metric:
            columns = [Column(title=find_task(task).title, task=task, metric=dev.metric) for task in tasks]
            update = {"columns": columns, "mean": True}
        profile = profile.model_copy(update={"split": dev.split or profile.split, "tasks": tasks})
        return self.model_copy(update=update | {"profiles": self.profiles | {name: profile}})

    @property
    def ranks(self) -> bool:
        """Whether it has a leaderboard, as the ablations and timings do not."""
        return self.kind in ("sweep", "comparison") and all(isinstance(entry, str) for entry in self.methods)

    def stands_in_for(self, profile: Profile, model: str) -> str:
        """The paper's model, if there is one and this is another."""
        return self.reported.model if self.reported and not profile.is_papers_model(model) else ""

    def budget(self, ratio: float | str) -> Budget:
        return parse_flops(ratio) if self.flops else parse_budget(ratio)

    def setup(self, profile: Profile, protocol: str, ratio: float = 0) -> Setup:
        """The profile's own, where the paper's protocol has nothing else."""
        paper = self.published if protocol == "published" else Setup()
        layers = paper.settings, profile.settings, profile.at_ratio.get(ratio, {})
        names = {name for each in layers for name in each}
        return Setup(
            resolution=paper.resolution or profile.resolution,
            layers=paper.layers or profile.layers,
            settings={name: {k: v for each in layers for k, v in each.get(name, {}).items()} for name in names},
        )

    def variants(self, profile: Profile | None = None) -> list[Variant]:
        """The table's rows at one budget or, given a profile, those that it runs."""
        found = [each for entry in self.methods for each in _variants(entry)]
        left_out = set(profile.leave_out if profile else ())
        return [variant for variant in found if left_out.isdisjoint([variant.method, *variant.changes])]


def _variants(entry: str | Ablation) -> list[Variant]:
    if isinstance(entry, str):
        return [Variant.plain(entry)]
    variants = []
    for names in itertools.product(*entry.choices):
        changes = (choice[name] for choice, name in zip(entry.choices, names, strict=True))
        settings = {key: value for change in changes for key, value in change.items()}
        label = entry.label.format(*names)
        if isinstance(entry.reported, dict):
            reported = entry.reported.get(label)
        else:
            reported = entry.reported[0].format(*names), entry.reported[1].format(*names)
        variants.append(Variant(entry.method, label, reported, settings, names))
    return variants


def find_parts(table: int | str) -> dict[str, Grid]:
    """By name. A part has the profiles that it lists, and takes from the first part what it does not set."""
    first = read_yaml(Grid, path := find_file("table", str(table)))
    parts, shared = {first.name: first}, first.model_dump(exclude={"parts"})
    for name, own in first.parts.items():
        profiles = {key: shared["profiles"][key] | changes for key, changes in own["profiles"].items()}
        reported = shared["reported"] and shared["reported"] | own["reported"]
        merged = {"name": name, "part": name, "reported": reported, "profiles": profiles}
        parts[name] = check(Grid, shared | own | merged, f"{path}, {name}")
    return parts


def all_parts() -> list[tuple[int, Grid]]:
    return [(table, grid) for table in sorted(map(int, defined("table"))) for grid in find_parts(table).values()]


def find_grid(table: int | str, part: str | None = None) -> Grid:
    parts = find_parts(table)
    if part and part not in parts:
        raise unknown("part", part, parts) if len(parts) > 1 else UserError(f"Table {table} has no parts.")
    return parts[part] if part else next(iter(parts.values()))
