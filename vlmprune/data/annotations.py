"""A benchmark's annotation files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text

Found = TypeVar("Found")


class MissingSplit(UserError):
    """A benchmark's layout is there, but without the split that was asked for."""


def official_name(split: str) -> str:
    """Calibration draws on training items."""
    return "train" if split == "calib" else split


def split_file(folder: Path, split: str, **files: str) -> Path | None:
    """Of a layout's files, by split, the one for `split`; None if the folder has none of them."""
    return pick_split(folder, split, {name: folder / file for name, file in files.items() if (folder / file).exists()})


def pick_split(folder: Path, split: str, present: Mapping[str, Found]) -> Found | None:
    """No other split ever stands in for one that a layout lacks."""
    if present and official_name(split) not in present:
        raise MissingSplit(
            f"{folder} has only {' and '.join(present)} items, and no {official_name(split)} split. Add that split's "
            "files if the benchmark has one, or name another source: a table, or a dataset as NAME/SPLIT."
        )
    return present.get(official_name(split))


@contextmanager
def annotations(path: Path, keep: str | None = None, lines: bool = False) -> Iterator[Any]:
    """A JSON file, which is blamed if the block finds another structure. Records shrink to their `keep`, if any."""
    try:
        text, parse = read_text(path), partial(json.loads, object_hook=lambda record: record.get(keep, record))
        yield [parse(line) for line in text.split("\n") if line.strip()] if lines else parse(text)
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not the official annotation file ({error!r}). Download it again.") from error
