"""Rows that break the schema, and generated files that the results no longer give."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from vlmprune.core.dispersion import Dispersion
from vlmprune.core.errors import UserError
from vlmprune.core.files import read_lines, read_text
from vlmprune.core.points import Point
from vlmprune.core.recipe import CONTRIBUTED, builtin_recipes
from vlmprune.core.records import read_rows
from vlmprune.core.results import SCHEMA, Result, read_results
from vlmprune.core.schema import Strict, check
from vlmprune.report.board import all_boards
from vlmprune.report.build import README, with_headline, write_all
from vlmprune.report.plot import without_drawing
from vlmprune.report.standing import Cell, recomputed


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
    measured = measured_files(root)
    for path in sorted(root.glob("results/**/*.csv")):
        name = path.relative_to(root).as_posix()
        try:
            header, *rows = [*csv.reader(read_lines(path))] or [[]]
            if uneven := [number for number, row in enumerate(rows, start=1) if len(row) != len(header)]:
                yield f"{name}: row {uneven[0]} does not have the header's {len(header)} columns"
            elif path in measured:
                yield from (f"{name}: {fault}" for fault in _broken_results(path, root))
            elif path.parent.name == "reported":
                for number, entry in enumerate(read_rows(path), start=1):
                    check(ReportedRow, entry, f"{name}, row {number}")
            elif reader := {"dispersion.csv": Dispersion.read, "comp-figures.csv": Point.read}.get(path.name):
                reader(path)
        except UserError as error:
            yield str(error)


def _broken_results(path: Path, root: Path) -> Iterator[str]:
    rows, builtin = read_results(path), builtin_recipes()
    repeats, cells = Counter(row.key for row in rows), defaultdict[object, Cell](dict)
    itemised = {(row.task, row.metric) for row in rows if row.outcomes or row.credits}
    for row in rows:
        cells[row.cell][row.task, row.metric] = row
    for number, row in enumerate(rows, start=1):
        file, due = row.source.rpartition(":")[0] or row.source, recomputed(cells[row.cell], row.task, row.metric)
        contributed = file.startswith(f"{CONTRIBUTED}/") and (root / file).is_file()
        lacks_items = (row.task, row.metric) in itemised and not (row.outcomes or row.credits)
        faults = {
            "it is repeated": repeats[row.key] > 1,
            f"it belongs to Table {row.table}'s {row.profile} profile": not _belongs(row, path),
            "its ratio, achieved share, count or interval is impossible": not _is_possible(row),
            f"its method is neither built in nor in {CONTRIBUTED}/": not contributed and row.method not in builtin,
            "it lacks its items' outcomes": contributed and lacks_items,
        }
        if due is not None:  # credits are stored to three digits
            slack = 1e-4 + 1e-3 * row.value * bool(row.credits)
            faults[f"its value is {row.value}, but its items give {due:.4f}"] = abs(due - row.value) > slack
        yield from (f"row {number} ({row.method}, {row.task}, {row.metric}): {f}" for f in faults if faults[f])


def _belongs(row: Result, path: Path) -> bool:
    return (row.profile, f"table{row.table}") == (path.parent.name, path.name.partition(".")[0])


def _is_possible(row: Result) -> bool:
    return 0 <= row.ratio < 1 and -1 < row.achieved <= 1 and row.n >= 1 and row.ci_low <= row.ci_high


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
