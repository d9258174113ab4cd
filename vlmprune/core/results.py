"""Measured results: one typed row per metric, kept in sorted CSV files."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from filelock import FileLock

from vlmprune.core.records import read_rows, write_rows
from vlmprune.core.schema import Strict, check

SCHEMA = "v1"
WEIGHTS = "weights"  # the task of the rows that count a tower's zeros
SEARCH = "search"  # and of those that say what a staged search took
PRUNING = "pruning"  # and of those with time and memory
OPTIONAL = ("part", "device", "limit")  # a file has these only if it needs them
ITEMISED = ("outcomes", "credits")  # each is stored in a file of its own
MethodClass = Literal["", "mask only", "weight update", "local gradients", "fine-tuned"]


class Result(Strict):
    table: int
    part: str = ""  # empty for a table's first
    profile: str
    protocol: str
    model: str
    model_digest: str
    dtype: str
    device: str = ""  # of timings alone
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
    method_class: MethodClass = ""
    source: str = ""  # how to name a method that is not built in
    limit: str = ""  # as --limit gave it
    outcomes: str = ""  # one bit per item
    credits: str = ""  # or a number per item

    @property
    def key(self) -> tuple[object, ...]:
        """What was measured. A new row replaces an old one only if all of this agrees."""
        return tuple(getattr(self, column) for column in KEY)

    @property
    def cell(self) -> tuple[object, ...]:
        """The part of the key that all scores of one pruned model share."""
        return self.key[: KEY.index("task")]

    @property
    def board(self) -> tuple[object, ...]:
        """The part that rows must share to be compared."""
        return self.key[: KEY.index("budget_kind")]


COLUMNS = [column for column in Result.model_fields if column not in ITEMISED]
KEY = COLUMNS[: COLUMNS.index("metric") + 1]


def results_file(root: Path, profile: str, table: int) -> Path:
    return root / "results" / SCHEMA / profile / f"table{table}.csv"


def timings_file(root: Path, profile: str, table: int) -> Path:
    return results_file(root, profile, table).with_suffix(".timings.csv")


def read_results(path: Path) -> list[Result]:
    """The rows of a results file, with their outcomes. A file that does not exist has none."""
    itemised: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for column in ITEMISED:
        for row in read_rows(path.with_suffix(f".{column}.csv")):
            itemised[_key(row)][column] = row.get(column, "")
    return [
        check(Result, row | itemised.get(_key(row), {}), f"{path}, row {number}")
        for number, row in enumerate(read_rows(path), start=1)
    ]


def _key(row: dict[str, str]) -> tuple[str, ...]:
    return tuple(row.get(column, "") for column in KEY)


def latest(rows: Iterable[Result]) -> list[Result]:
    """The last measurement of each thing, sorted."""
    merged = {row.key: row for row in rows}
    return [merged[key] for key in sorted(merged)]


def merge_results(path: Path, rows: Iterable[Result]) -> None:
    """Add rows to a results file, replacing only earlier measurements of the same thing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        ordered = latest([*read_results(path), *rows])
        columns = [column for column in COLUMNS if column not in OPTIONAL or any(getattr(r, column) for r in ordered)]
        for name in ITEMISED:
            if itemised := [row for row in ordered if getattr(row, name)]:
                write_rows(path.with_suffix(f".{name}.csv"), [*(c for c in columns if c in KEY), name], itemised)
        write_rows(path, columns, ordered)
