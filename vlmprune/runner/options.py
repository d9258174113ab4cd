"""The options that the commands on tables share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TableOptions:
    """What may be changed in a table. None keeps the profile's own."""

    profile: str = "demo"
    protocol: str | None = None
    data: str | Path | None = None
    model: str | Path | None = None
    methods: Sequence[str | Path] | None = None
    ratios: Sequence[float | str] | None = None
    seeds: int | None = None
    settings: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # each key with the values to sweep
    limit: int | None = None
    device: str | None = None
    dtype: str | None = None
