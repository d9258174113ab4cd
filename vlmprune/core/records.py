"""Typed rows in CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from filelock import FileLock

from vlmprune.core.files import read_text, write_text
from vlmprune.core.schema import Strict, check

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run text that starts so; ' is the guard


def read_rows(path: Path) -> list[dict[str, str]]:
    """A file that does not exist has none."""
    if not path.exists():
        return []
    header, *rows = [row for row in csv.reader(io.StringIO(read_text(path))) if any(row)] or [[]]
    return [{column: text.removeprefix("'") for column, text in zip(header, row, strict=False)} for row in rows]


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Strict]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        values = (getattr(row, column) for column in columns)
        writer.writerow(f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA) else v for v in values)
    write_text(path, text.getvalue())


class Measurement(Strict):
    """A row behind a figure. It is stored and replaced with the other rows of its run."""

    @property
    def run(self) -> tuple[str, ...]:
        raise NotImplementedError

    @classmethod
    def read(cls, path: Path) -> list[Self]:
        return [check(cls, row, f"{path}, row {number}") for number, row in enumerate(read_rows(path), start=1)]

    @classmethod
    def merge(cls, path: Path, rows: Sequence[Self]) -> None:
        with FileLock(path.with_suffix(".lock")):
            others = [row for row in cls.read(path) if row.run != rows[0].run]
            write_rows(path, list(cls.model_fields), [*others, *rows])
