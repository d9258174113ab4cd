"""Typed rows in CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from vlmprune.core.files import read_text, write_text
from vlmprune.core.schema import Strict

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
