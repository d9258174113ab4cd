"""The checked form of the YAML files that define datasets and tasks."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from vlmprune.core.errors import unknown
from vlmprune.core.files import resource
from vlmprune.core.plugins import installed
from vlmprune.core.schema import Strict, read_yaml


class Split(Strict):
    """One split of a dataset: its copy on the hub, the pictures that a package ships, or another split."""

    hub: str | None = None
    revision: str | None = None
    files: str = ""
    rows: PositiveInt | None = None  # questions where there are any, and otherwise images
    llava_rows: PositiveInt | None = None  # of the other version that LLaVA's published scores use
    gigabytes: float = 0
    package: str | None = None
    drawn: bool = False  # `rows` pairs of scenes, drawn by seed
    captions: dict[str, str] = {}  # by file name, for a package's pictures
    same_as: str | None = None  # NAME/SPLIT, whose items it takes
    question: str | None = None  # asked of each of those, with class names for choices
    choices: bool = True  # false: the question is open, and the class name is its answer
    note: str = ""  # a sentence for a table's caption, without its full stop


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
    rerank: PositiveInt = 128  # how many of the nearest a model with a matching head scores again


_FILES = {"dataset": ("eval/datasets", ""), "task": ("eval", ""), "table": ("reproduce", "table")}


def defined(kind: str) -> dict[str, Path]:
    """The datasets, tasks or tables that exist, by name."""
    folder, prefix = _FILES[kind]
    return {path.stem.removeprefix(prefix): path for path in sorted(resource(folder).glob(f"{prefix}*.yaml"))}


def find_file(kind: str, name: str) -> Path:
    paths = defined(kind)
    if name not in paths:
        raise unknown(kind, name, paths)
    return paths[name]


def find_dataset(name: str) -> DatasetDefinition:
    return read_yaml(DatasetDefinition, find_file("dataset", name))


def find_task(name: str) -> TaskDefinition:
    """An installed task is a kind of its own, to be used with the user's data."""
    if name not in defined("task") and name in installed("tasks"):
        return TaskDefinition(title=name, kind=name)
    return read_yaml(TaskDefinition, find_file("task", name))
