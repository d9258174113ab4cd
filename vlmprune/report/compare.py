"""A fresh run beside its reference, with the difference and a verdict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from vlmprune.core.definitions import find_dataset, find_task
from vlmprune.core.grid import DEV, Grid, Variant, describe
from vlmprune.core.results import Result
from vlmprune.report.measured import item_counts, measured_sheets
from vlmprune.report.reported import reported_sheet
from vlmprune.report.sheet import FIDELITY, REMOVED, UNPARSED, Entry, Line

POINT = 1.0
ITEMS = 2  # near-ties can fall the other way on another processor
COSINE = 0.01


@dataclass(frozen=True)
class Comparison:
    text: str
    compared: int  # cells that have a reference
    differing: int


def compare_parts(grids: Iterable[Grid], rows: Sequence[Result], committed: Sequence[Result]) -> Comparison:
    parts = [compare(grid, own, committed) for grid in grids if (own := [r for r in rows if r.part == grid.part])]
    text = "\n\n".join(part.text for part in parts) or "No cell finished."
    return Comparison(text, sum(part.compared for part in parts), sum(part.differing for part in parts))


def compare(grid: Grid, rows: Sequence[Result], committed: Sequence[Result], with_paper: bool = True) -> Comparison:
    """The paper's own setting is compared with its numbers; any other with committed rows on the same items."""
    (sheet,) = measured_sheets(grid, rows, show_missing=False)
    as_published = with_paper and is_as_published(grid, rows)
    references: list[Line | None] = [None] * len(sheet.lines)
    if as_published:
        names = {(v.method, describe(v.settings)): v.reported for v in [Variant.plain("dense"), *grid.variants()]}
        paper = {((line.method, line.variant), line.budget): line for line in reported_sheet(grid).lines}
        keys = [(names.get((line.method, line.variant)) or ("", ""), line.budget) for line in sheet.lines]
        references = [paper.get(key) for key in keys]
    elif grid.kind != "timing":  # no two runs take the same time
        cells = {row.key for row in rows}
        sheets = measured_sheets(grid, [row for row in committed if row.key in cells], show_missing=False)
        known = {_identity(line): line for each in sheets for line in each.lines}
        references = [known.get(_identity(line)) for line in sheet.lines]
    columns = [*sheet.columns, *(title for title in (UNPARSED, FIDELITY, REMOVED) if title in sheet.details)]
    table, verdicts = [], []
    for line, reference in zip(sheet.lines, references, strict=True):
        values = [_number(column, line.entries[column].value) for column in columns]
        if reference is None or reference.entries.keys().isdisjoint(sheet.columns):
            table.append([line.budget, line.label, "measured", *values, "no reference"])
            continue
        verdicts.append(_verdict(line, reference, [c for c in columns if c not in (UNPARSED, REMOVED)], as_published))
        theirs = {column: entry.value for column, entry in reference.entries.items()}
        quoted = [_number(column, theirs[column]) if column in theirs else "" for column in columns]
        gaps = [_number(c, line.entries[c].value - theirs[c], "+") if c in theirs else "" for c in columns]
        table.append([line.budget, line.label, "measured", *values, verdicts[-1]])
        table.append(["", "", "reported" if as_published else "committed", *quoted, ""])
        table.append(["", "", "difference", *gaps, ""])
    align = ["left"] * 3 + ["right"] * len(columns) + ["left"]
    text = tabulate(table, [sheet.budget, "Method", "", *columns, "Verdict"], disable_numparse=True, colalign=align)
    return Comparison(f"{text}\n\n{sheet.caption}", len(verdicts), sum(verdict != "agrees" for verdict in verdicts))


def _identity(line: Line) -> tuple[object, ...]:
    return line.title, line.budget, line.pairs, line.seed


def is_as_published(grid: Grid, rows: Sequence[Result]) -> bool:
    """The paper's model and protocol, on every test item."""
    if rows[0].profile.endswith(DEV):
        return False
    profile = grid.profile(rows[0].profile)
    if not profile.is_papers_model(rows[0].model) or rows[0].protocol != "published" or not profile.tasks:
        return False
    sizes = item_counts(rows)
    return all(n == find_dataset(str(find_task(t).dataset)).splits[profile.split].rows for t, n in sizes.items())


def _verdict(line: Line, reference: Line, columns: list[str], as_published: bool) -> str:
    off = [
        column
        for column, entry in reference.entries.items()
        if column in columns
        and abs(line.entries[column].value - entry.value) > _tolerance(line.entries[column], as_published) + 1e-9
    ]
    return f"differs: {', '.join(off)}" if off else "agrees"


def _tolerance(entry: Entry, as_published: bool) -> float:
    if entry.n is None or entry.low is None or entry.high is None:
        return COSINE
    if as_published:  # a point for the unknown calibration draw, on top of the sampling error
        return POINT + (entry.high - entry.low) / 2
    return max(POINT, 100 * ITEMS / entry.n)


def _number(column: str, value: float, sign: str = "") -> str:
    digits = {FIDELITY: 3, UNPARSED: 0}.get(column, 1)
    return f"{value:{sign}z.{digits}f}"
