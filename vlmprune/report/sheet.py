"""A table ready to be set, made from measured rows or from a paper's, but never from both."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from vlmprune.core.budget import parse_budget
from vlmprune.core.files import read_text, resource
from vlmprune.core.grid import Grid
from vlmprune.core.recipe import builtin_recipes, find_recipe
from vlmprune.core.results import Result

FIDELITY = "Fidelity"


@dataclass(frozen=True)
class Entry:
    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None


@dataclass
class Line:
    """One cell of the grid. Without entries, it was not run."""

    method: str
    label: str
    kind: str
    ratio: float
    entries: dict[str, Entry] = field(default_factory=dict)  # by column title
    achieved: float | None = None
    notes: str = ""
    variant: str = ""

    @property
    def budget(self) -> str:
        return f"{100 * self.ratio:g}%" if self.kind == "sparsity" else self.kind


@dataclass(frozen=True)
class Sheet:
    heading: str
    model: str
    caption: str
    columns: list[str]
    lines: list[Line]
    measured: bool

    def mean(self, line: Line) -> float:
        return fmean(line.entries[column].value for column in self.columns)


def reported_sheet(grid: Grid) -> Sheet:
    """The paper's own table. Where our sources disagree on a cell, the caption says so."""
    paper = grid.reported
    titles = {column.reported: column.title for column in grid.columns}
    rows = [
        row
        for row in csv.DictReader(io.StringIO(read_text(resource("results", "reported", paper.file))))
        if (row["paper_table"], row["model"], row["variant"]) == (paper.table, paper.model, "")
        and (row["dataset"], row["metric"]) in titles
    ]
    lines: dict[tuple[float, str], Line] = {}
    conflicts = []
    for row in sorted(rows, key=lambda row: paper.sources.index(row["source"])):
        method, ratio, title = row["method"], float(row["sparsity"]), titles[row["dataset"], row["metric"]]
        line = lines.setdefault((ratio, method), Line(method, method, "sparsity", ratio))
        if line.entries.setdefault(title, Entry(float(row["value"]))).value != float(row["value"]):
            conflicts.append(f" The {row['source']} has {row['value']} for {method}'s {title} at {line.budget}.")
    order = [find_recipe(name)[1].reported_as for name in ["dense", *grid.methods]]
    caption = (
        f"Reported, not measured here: {paper.table} of {paper.paper}, on {paper.model}, under the published protocol. "
        f"Copied from the {' and the '.join(paper.sources)}.{''.join(conflicts)}"
    )
    ordered = sorted(lines.values(), key=lambda line: (line.ratio, order.index(line.method)))
    return Sheet("Reported by the paper", paper.model, caption, list(titles.values()), ordered, measured=False)


def measured_sheets(grid: Grid, rows: Sequence[Result], show_missing: bool = True) -> list[Sheet]:
    """One sheet for each set of rows that may be compared: the same model, protocol, precision and items."""
    boards = defaultdict(list)
    for row in rows:
        boards[row.profile, row.protocol, row.model, row.model_digest, row.dtype, row.suite_fingerprint].append(row)
    ordered = sorted(boards.values(), key=lambda board: -max(row.n for row in board))
    return [_sheet(grid, board, show_missing) for board in ordered]


def image_counts(rows: Sequence[Result]) -> dict[str, int]:
    """How many images each task scored."""
    return {row.task: row.n for row in rows if row.metric == "fidelity_image"}


def _sheet(grid: Grid, rows: list[Result], show_missing: bool) -> Sheet:
    first = rows[0]
    profile = grid.profile(first.profile)
    titles = {name: find_recipe(name)[1].title for name in builtin_recipes()}
    cells = defaultdict(list)
    for row in rows:
        cells[row.cell].append(row)
    draws = {(row.seed, row.calib_fingerprint) for row in rows if row.calib_n}
    mixed = len(draws) > len({seed for seed, _ in draws})
    lines = [_line(grid, cell, titles, mixed) for cell in cells.values()]
    if show_missing:
        present = {(line.method, line.kind, line.ratio) for line in lines}
        lines += [
            Line(method, titles[method], budget.kind, budget.ratio)
            for budget in map(parse_budget, profile.ratios)
            for method in grid.methods
            if (method, budget.kind, budget.ratio) not in present
        ]
    order = {method: index for index, method in enumerate(grid.methods)}
    lines.sort(key=lambda line: (line.kind != "sparsity", line.kind, line.ratio, order.get(line.method, len(order))))
    sizes = image_counts(rows)
    columns = [column.title for column in grid.columns if column.task in sizes]
    absent = [column.title for column in grid.columns if column.task not in sizes]
    pairs = sorted({f"{row.calib_n} pairs from {row.calib_source}" for row in rows if row.calib_n})
    stand_in = not profile.is_papers_model(first.model)
    sentences = [
        f"Measured by vlmprune: {first.profile} profile, {first.protocol} protocol, {first.dtype}, on {first.model}"
        + (f", a stand-in for the paper's {grid.reported.model}" if stand_in else ""),
        "Images: " + ", ".join(f"{task} {n:,}" for task, n in sorted(sizes.items())),
        "One prompt per class" if profile.one_template else "",
        "Each image is classified among only the classes present" if profile.present_classes else "",
        f"Calibration: {', '.join(pairs)}" if pairs else "",
        f"Not run: {', '.join(absent)}" if absent else "",
        "Scores are percentages with 95% intervals over the test items",
        "Fidelity is the cosine to the dense model's embeddings, averaged over images, texts and tasks",
        *(f"{line.label} at {line.budget}: {line.notes}" for line in lines if line.notes),
    ]
    caption = " ".join(f"{sentence}." for sentence in sentences if sentence)
    return Sheet(f"Measured: {first.profile} profile", first.model, caption, columns, lines, measured=True)


def _line(grid: Grid, rows: list[Result], titles: dict[str, str], name_calibration: bool) -> Line:
    first = rows[0]
    details = [first.variant, f"seed {first.seed}" if first.seed else ""]
    details.append(f"calibration {first.calib_fingerprint}" if name_calibration and first.calib_n else "")
    label = ", ".join([titles.get(first.method, first.method), *filter(None, details)])
    found = {(row.task, row.metric): Entry(row.value, row.ci_low, row.ci_high, row.n) for row in rows}
    entries = {c.title: found[c.task, c.metric] for c in grid.columns if (c.task, c.metric) in found}
    if fidelities := [row.value for row in rows if row.metric == "fidelity"]:
        entries[FIDELITY] = Entry(fmean(fidelities))
    return Line(
        first.method, label, first.budget_kind, first.ratio, entries, first.achieved, first.notes, first.variant
    )
