"""The checked form of the YAML file that defines a table."""

from typing import Any

from pydantic import PositiveInt

from vlmprune.core.definitions import find_file
from vlmprune.core.errors import unknown
from vlmprune.core.schema import Strict, read_yaml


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


def find_grid(table: int | str) -> Grid:
    return read_yaml(Grid, find_file("table", str(table)))
