"""Measured results: one typed row per metric, kept in sorted CSV files."""

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from vlmprune.core.records import read_rows, write_rows
from vlmprune.core.schema import Strict, check

SCHEMA = "v1"
WEIGHTS = "weights"  # the task of the rows that count a tower's zeros
SEARCH = "search"  # and of those that say what a staged search took
OPTIONAL = ("part", "device")


class Result(Strict):
    table: int
    part: str = ""  # empty for a table's first; a file has the column only if it needs it
    profile: str
    protocol: str
    model: str
    model_digest: str
    dtype: str
    device: str = ""  # of timings alone, and only their files have the column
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

    @property
    def board(self) -> tuple[object, ...]:
        """The part that rows must share to be compared."""
        return self.key[: KEY.index("budget_kind")]


COLUMNS = [column for column in Result.model_fields if column != "outcomes"]
KEY = COLUMNS[: COLUMNS.index("metric") + 1]


def results_file(root: Path, profile: str, table: int) -> Path:
    return root / "results" / SCHEMA / profile / f"table{table}.csv"


def read_results(path: Path) -> list[Result]:
    """The rows of a results file, with their outcomes. A file that does not exist has none."""
    itemised = read_rows(path.with_suffix(".outcomes.csv"))
    outcomes = {tuple(map(row.get, KEY)): row.get("outcomes", "") for row in itemised}
    return [
        check(Result, row | {"outcomes": outcomes.get(tuple(map(row.get, KEY)), "")}, f"{path}, row {number}")
        for number, row in enumerate(read_rows(path), start=1)
    ]


def merge_results(path: Path, rows: Iterable[Result]) -> None:
    """Add rows to a results file, replacing only earlier measurements of the same thing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        merged = {row.key: row for row in [*read_results(path), *rows]}
        ordered = [merged[key] for key in sorted(merged)]
        columns = [column for column in COLUMNS if column not in OPTIONAL or any(getattr(r, column) for r in ordered)]
        if itemised := [row for row in ordered if row.outcomes]:
            write_rows(path.with_suffix(".outcomes.csv"), [*(c for c in columns if c in KEY), "outcomes"], itemised)
        write_rows(path, columns, ordered)
