"""Rows that break the schema, and generated files that the results no longer give."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from vlmprune.core.dispersion import read_dispersion
from vlmprune.core.errors import UserError
from vlmprune.core.files import read_lines, read_text
from vlmprune.core.outcomes import item_scores
from vlmprune.core.points import read_points
from vlmprune.core.recipe import CONTRIBUTED, builtin_recipes
from vlmprune.core.records import read_rows
from vlmprune.core.results import SCHEMA, Result, read_results
from vlmprune.core.schema import Strict, check
from vlmprune.report.board import all_boards
from vlmprune.report.build import README, with_headline, write_all
from vlmprune.report.plot import without_drawing


class ReportedRow(Strict):
    paper_table: str
    model: str
    dataset: str
    metric: str
    method: str
    variant: str
    ratio: str = ""
    sparsity: str = ""
    value: float
    source: str


def measured_files(root: Path) -> list[Path]:
    paths = sorted(root.glob(f"results/{SCHEMA}/*/table*.csv"))
    return [path for path in paths if path.suffixes in ([".csv"], [".timings", ".csv"])]


def broken_rows(root: Path) -> Iterator[str]:
    measured, builtin = measured_files(root), builtin_recipes()
    for path in sorted(root.glob("results/**/*.csv")):
        name = path.relative_to(root).as_posix()
        try:
            header, *rows = [*csv.reader(read_lines(path))] or [[]]
            if uneven := [number for number, row in enumerate(rows, start=1) if len(row) != len(header)]:
                yield f"{name}: row {uneven[0]} does not have the header's {len(header)} columns"
            elif path in measured:
                results = read_results(path)
                repeats = Counter(row.key for row in results)
                for number, row in enumerate(results, start=1):
                    faults = [
                        *_faults(row, path, root, row.method in builtin),
                        *["it is repeated"] * (repeats[row.key] > 1),
                    ]
                    yield from (f"{name}: row {number} ({row.method}, {row.task}, {row.metric}): {f}" for f in faults)
            elif path.parent.name == "reported":
                for number, entry in enumerate(read_rows(path), start=1):
                    check(ReportedRow, entry, f"{name}, row {number}")
            elif reader := {"dispersion.csv": read_dispersion, "comp-figures.csv": read_points}.get(path.name):
                reader(path)
        except UserError as error:
            yield str(error)


def _faults(row: Result, path: Path, root: Path, builtin: bool) -> Iterator[str]:
    if (row.profile, f"table{row.table}") != (path.parent.name, path.name.partition(".")[0]):
        yield f"it belongs to Table {row.table}'s {row.profile} profile"
    if not 0 <= row.ratio < 1 or not -1 < row.achieved <= 1 or row.n < 1 or row.ci_low > row.ci_high:
        yield "its ratio, achieved share, count or interval is impossible"
    file = row.source.rpartition(":")[0] or row.source
    if not builtin and not (file.startswith(f"{CONTRIBUTED}/") and (root / file).is_file()):
        yield f"its method is neither built in nor in {CONTRIBUTED}/"
    items = item_scores(row)
    if (
        items is not None
        and row.metric != "mean_per_class"
        and abs(items.mean() - row.value) > 1e-4 + 1e-3 * row.value * bool(row.credits)
    ):
        yield f"its value is {row.value}, but its items give {items.mean():.4f}"


def stale_files(root: Path) -> Iterator[str]:
    """Figures differ between releases of matplotlib, so they are in the ledger, and only their names are checked."""
    with TemporaryDirectory() as scratch, without_drawing():
        write_all(root, Path(scratch))
        fresh, present = (
            {path.name: path for path in Path(folder).glob("*.*")} for folder in (scratch, root / "tables")
        )
        yield from (f"tables/{name} is missing" for name in sorted(fresh.keys() - present.keys()))
        yield from (
            f"tables/{name} is not generated" for name in sorted(present.keys() - fresh.keys()) if name[0] != "."
        )
        for name in sorted(fresh.keys() & present.keys()):
            if not name.endswith(".png"):
                yield from _first_difference(f"tables/{name}", read_text(present[name]), read_text(fresh[name]))
    if (root / README).exists():
        text = read_text(root / README)
        yield from _first_difference(README, text, with_headline(text, all_boards(root)))


def _first_difference(name: str, found: str, due: str) -> Iterator[str]:
    lines = enumerate(zip_longest(found.splitlines(), due.splitlines(), fillvalue=""), start=1)
    for number, (ours, theirs) in lines:
        if ours != theirs:
            start = max(next(at for at, (a, b) in enumerate(zip_longest(ours, theirs)) if a != b) - 100, 0)
            has, gives = (line[start : start + 160] for line in (ours, theirs))
            yield f"{name} is stale. Line {number} has\n      {has}\n    but the results give\n      {gives}"
            return
