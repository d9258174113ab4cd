"""The checked form of the YAML files that define datasets, tasks and tables."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from vlmprune.core.errors import unknown
from vlmprune.core.files import resource
from vlmprune.core.schema import Strict, read_yaml


class Split(Strict):
    """One split of a dataset: its copy on the hub, or the pictures that a package ships."""

    hub: str | None = None
    revision: str | None = None
    files: str = ""
    rows: PositiveInt | None = None
    gigabytes: float = 0
    package: str | None = None
    captions: dict[str, str] = {}  # by file name, for a package's pictures


class DatasetDefinition(Strict):
    splits: dict[str, Split]
    classes: list[str] | Literal["open_clip"] | None = None
    layout: str = ""  # what its official download looks like
    address: str = ""  # and where to get it


class TaskDefinition(Strict):
    title: str
    kind: str
    dataset: str | None = None
    template: str = "a photo of a {}."  # where one prompt per class is asked for
    templates: list[str] | Literal["open_clip"] | None = None  # the benchmark's own ensemble


class Column(Strict):
    task: str
    metric: str
    title: str
    reported: tuple[str, str]  # dataset and metric, as `results/reported/` names them


class Reported(Strict):
    """The paper's table that one of ours rebuilds."""

    file: str
    paper: str
    table: str
    model: str
    sources: list[str]  # a cell comes from the first of these that has it


class Profile(Strict):
    model: str
    stand_in: bool = True
    protocol: str = "standard"
    ratios: list[float | str]
    calibration: str
    samples: PositiveInt | None = None
    split: str = "test"
    tasks: dict[str, PositiveInt | None]  # and how many items of each
    whole_datasets: bool = False
    one_template: bool = False
    present_classes: bool = False
    settings: dict[str, dict[str, Any]] = {}  # by method

    def is_papers_model(self, name: str) -> bool:
        """By its hub id, or as a folder named after it."""
        return not self.stand_in and name in (self.model, self.model.rpartition("/")[2])


class Grid(Strict):
    title: str
    reported: Reported
    methods: list[str]
    columns: list[Column]
    profiles: dict[str, Profile]

    def profile(self, name: str) -> Profile:
        if name not in self.profiles:
            raise unknown("profile", name, self.profiles)
        return self.profiles[name]


_FILES = {"dataset": ("eval/datasets", ""), "task": ("eval", ""), "table": ("reproduce", "table")}


def defined(kind: str) -> dict[str, Path]:
    """The datasets, tasks or tables that exist, by name."""
    folder, prefix = _FILES[kind]
    return {path.stem.removeprefix(prefix): path for path in sorted(resource(folder).glob(f"{prefix}*.yaml"))}


def _find(kind: str, name: str) -> Path:
    paths = defined(kind)
    if name not in paths:
        raise unknown(kind, name, paths)
    return paths[name]


def find_dataset(name: str) -> DatasetDefinition:
    return read_yaml(DatasetDefinition, _find("dataset", name))


def find_task(name: str) -> TaskDefinition:
    return read_yaml(TaskDefinition, _find("task", name))


def find_grid(table: int | str) -> Grid:
    return read_yaml(Grid, _find("table", str(table)))
