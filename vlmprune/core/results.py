"""Measured results: one typed row per metric, kept in sorted CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from vlmprune.core.files import read_text, write_text
from vlmprune.core.schema import Strict, check

SCHEMA = "v1"


class Result(Strict):
    table: int
    profile: str
    protocol: str
    model: str
    model_digest: str
    dtype: str
    suite_fingerprint: str  # of all the tasks that were run together
    budget_kind: str
    ratio: float
    method: str
    variant: str
    seed: int
    calib_source: str
    calib_n: int
    calib_fingerprint: str
    train_steps: int = 0
    task: str
    data_fingerprint: str
    metric: str
    value: float
    ci_low: float
    ci_high: float
    n: int
    achieved: float
    eval_batch: int
    code_version: str
    notes: str = ""
    outcomes: str = ""  # one bit per item, in base64; stored in a file of its own

    @property
    def key(self) -> tuple[object, ...]:
        """What was measured. A new row replaces an old one only if all of this agrees."""
        return tuple(getattr(self, column) for column in KEY)

    @property
    def cell(self) -> tuple[object, ...]:
        """The part of the key that all scores of one pruned model share."""
        return self.key[: KEY.index("task")]


COLUMNS = [column for column in Result.model_fields if column != "outcomes"]
KEY = COLUMNS[: COLUMNS.index("metric") + 1]
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run text that starts so; ' is the guard


def results_file(root: Path, profile: str, table: int) -> Path:
    return root / "results" / SCHEMA / profile / f"table{table}.csv"


def read_results(path: Path) -> list[Result]:
    """The rows of a results file, with their outcomes. A file that does not exist has none."""
    outcomes = {tuple(map(row.get, KEY)): row.get("outcomes", "") for row in _read(path.with_suffix(".outcomes.csv"))}
    return [
        check(Result, row | {"outcomes": outcomes.get(tuple(map(row.get, KEY)), "")}, f"{path}, row {number}")
        for number, row in enumerate(_read(path), start=1)
    ]


def merge_results(path: Path, rows: Iterable[Result]) -> None:
    """Add rows to a results file, replacing only earlier measurements of the same thing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        merged = {row.key: row for row in [*read_results(path), *rows]}
        ordered = [merged[key] for key in sorted(merged)]
        _write(path.with_suffix(".outcomes.csv"), [*KEY, "outcomes"], [row for row in ordered if row.outcomes])
        _write(path, COLUMNS, ordered)


def _read(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    header, *rows = [row for row in csv.reader(io.StringIO(read_text(path))) if any(row)] or [[]]
    return [{column: text.removeprefix("'") for column, text in zip(header, row, strict=False)} for row in rows]


def _write(path: Path, columns: Sequence[str], rows: Iterable[Result]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        values = (getattr(row, column) for column in columns)
        writer.writerow(f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA) else v for v in values)
    write_text(path, text.getvalue())
