"""The options that the commands on tables share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.grid import DEV, find_grid, find_parts

SPLITS, EXECUTORS = ("test", "dev"), ("local", "slurm")


@dataclass(frozen=True)
class TableOptions:
    """What may be changed in a table. None keeps the profile's own."""

    profile: str = "demo"
    part: str | None = None
    protocol: str | None = None
    data: str | Path | None = None
    model: str | Path | None = None
    methods: Sequence[str | Path] | None = None
    ratios: Sequence[float | str] | None = None
    seeds: int | None = None
    settings: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # each key with the values to sweep
    limit: int | None = None
    device: str | None = None  # or several, with commas between them
    dtype: str | None = None
    split: str = "test"
    challengers: Sequence[str | Path] = ()  # methods to run beside `methods`. The settings are then theirs alone
    executor: str = "local"
    slurm: Mapping[str, str] = field(default_factory=dict)  # options of sbatch

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise unknown("executor", self.executor, EXECUTORS)
        if self.slurm and not self.remote:
            raise UserError("--slurm goes with --executor slurm. Add that, or leave it out.")
        if self.remote and self.device not in (None, "cpu", "cuda"):
            raise UserError("Slurm chooses each job's GPU. Give --device cuda, or cpu.")

    @property
    def remote(self) -> bool:
        return self.executor == "slurm"

    @property
    def label(self) -> str:
        """The profile, as its rows and their folder name it."""
        if self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)
        return self.profile + DEV * (self.split == "dev")

    def by_part(self, table: int | str) -> list["TableOptions"]:
        """For each part that has the profile. A model or methods are meant for one part: the first, if unnamed."""
        grid = find_grid(table, self.part)
        grid.profile(self.profile)
        if self.part or self.model or self.challengers or self.methods is not None:
            return [replace(self, part=grid.name)]
        return [replace(self, part=name) for name, each in find_parts(table).items() if self.profile in each.profiles]
