"""The figure that goes with each kind of table."""

import inspect
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from vlmprune.core.digest import digest, digest_files
from vlmprune.core.files import replacing, resource
from vlmprune.report.sheet import FIDELITY, MEAN, ZEROS, Line, Sheet

STYLES = {  # Okabe and Ito's colours, which colour-blind readers can tell apart
    "Magnitude": ("#777777", "x"),
    "Wanda": ("#0072B2", "o"),
    "SparseGPT": ("#009E73", "s"),
    "ECoFLaP": ("#E69F00", "^"),
    "Multiflow": ("#56B4E9", "v"),
    "PORTA": ("#D55E00", "D"),
    "PORTA (released)": ("#CC79A7", "d"),
    "ALPS": ("#882255", "P"),  # these are Tol's
    "OWL": ("#999933", "X"),
    "Tether": ("#332288", "*"),
}
TOWER_STYLES = [("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^")]


_DRAWS = ContextVar("draws", default=True)
_STAMP = ContextVar("stamp", default="")


@contextmanager
def without_drawing() -> Iterator[None]:
    """Figures become empty files, for a caller that needs only their names."""
    token = _DRAWS.set(False)
    try:
        yield
    finally:
        _DRAWS.reset(token)


def draw(plot: Callable[..., None], data: Any, path: Path, *more: Any) -> None:
    """Drawing is most of a report's time, so a figure that the same code drew from the same data is kept, or copied."""
    if not _DRAWS.get():
        return path.touch()
    code = digest_files([Path(__file__), Path(inspect.getfile(plot))])
    stamp = digest(code, plot.__name__, to_json([data, *more]).decode())[:16]
    if stamp.encode() in _head(path):
        return
    with replacing(path) as draft:
        if stamp.encode() in _head(committed := resource("tables", path.name)):
            shutil.copyfile(committed, draft)
        else:
            _STAMP.set(stamp)
            plot(data, draft, *more)


def _head(path: Path) -> bytes:
    """A PNG's metadata comes before its pixels."""
    return path.read_bytes()[:256] if path.exists() else b""


@contextmanager
def drawing(path: Path, title: str, width: float, height: float) -> Iterator[Any]:
    """A figure that is saved afterwards, with all its labels as plain text."""
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, fontsize=10)
    yield figure
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for text in figure.findobj(Text):
        if "$" in text.get_text():
            text.set_parse_math(False)
    figure.savefig(path, format="png", dpi=130, metadata={"Software": None, "Source": _STAMP.get()})


def against_sparsity(sheet: Sheet, path: Path) -> None:
    """The headline score and, for measured rows, fidelity."""
    lines = [line for line in sheet.lines if line.entries and line.kind == "sparsity" and line.ratio]
    with _curves(sheet, path, 1) as (panels,):
        for column, axes in panels.items():
            _draw_curves(axes, lines, column, lambda line: line.label, lambda line: 100 * (line.ratio or 0))
            axes.set(xlabel="Sparsity (%)", xticks=sorted({100 * (line.ratio or 0) for line in lines}))


def against_calibration(sheet: Sheet, path: Path) -> None:
    """Above, against the number of pairs; below, against their source. Bars are standard deviations over seeds."""
    lines = [line for line in sheet.lines if line.entries and line.pairs[1]]
    if not lines:
        return side_by_side(sheet, path)
    draws = {line.pairs for line in lines}
    source, size = max(sorted(draws), key=lambda draw: sum(draw[0] == s or draw[1] == n for s, n in draws))
    sizes, sources = sorted(n for s, n in draws if s == source), sorted(s for s, n in draws if n == size)
    budgets = {line.budget for line in lines}

    def name(line: Line) -> str:
        return line.title if len(budgets) == 1 else f"{line.title} at {line.budget}"

    with _curves(sheet, path, 2) as (above, below):
        for column, axes in above.items():
            _draw_curves(axes, [x for x in lines if x.pairs[0] == source], column, name, lambda x: x.pairs[1])
            axes.set_xscale("log", base=2)
            axes.set_xticks(sizes, map(str, sizes))
            axes.set_xlabel(f"Pairs from {source}")
        for column, axes in below.items():
            own = [line for line in lines if line.pairs[1] == size]
            _draw_curves(axes, own, column, name, lambda line: sources.index(line.pairs[0]))
            axes.set_xticks(range(len(sources)), sources)
            axes.set(xlabel=f"Source of {size} pairs", xlim=(-0.3, len(sources) - 0.7))


def side_by_side(sheet: Sheet, path: Path, columns: list[str] | None = None) -> None:
    """A row for each cell: its headline with the interval, its fidelity, and the sparsity of each tower.

    Or else these `columns`, which are amounts and start from zero.
    """
    lines = [line for line in sheet.lines if line.entries]
    from_zero = columns is not None
    towers = [] if columns else [title for title in sheet.details if title.startswith(f"{ZEROS}: ")]
    columns = columns or _columns(sheet)
    count = len(columns) + bool(towers)
    with drawing(path, f"{sheet.heading} ({sheet.model})", 3.4 + 2.8 * count, 1.3 + 0.27 * len(lines)) as figure:
        panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
        for column, axes in zip(columns, panels, strict=False):
            for row, line in enumerate(lines):
                if entry := line.entries.get(column):
                    axes.plot([entry.low, entry.high], [row, row], color="#0072B2", linewidth=1)
                    if entry.deviation:
                        axes.errorbar(entry.value, row, xerr=entry.deviation, color="#0072B2", linewidth=1)
                    axes.plot(entry.value, row, "o", color="black" if line.ratio == 0 else "#0072B2", markersize=5)
            axes.set_xlabel(_axis(column))
            if from_zero:
                axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        for tower, (colour, marker) in zip(towers, TOWER_STYLES, strict=False):
            own = {
                row: line.entries[tower].value for row, line in enumerate(lines) if line.ratio and tower in line.entries
            }
            panels[-1].scatter(
                [*own.values()], [*own], color=colour, marker=marker, s=22, alpha=0.7, label=tower.split()[-1]
            )
        if towers:
            low, high = panels[-1].get_xlim()
            panels[-1].set(xlabel="Zeros (%)", xlim=(low - 1, high + 1))
            figure.legend(loc="outside right center", frameon=False)
        several = len({line.budget for line in lines if line.ratio}) > 1
        panels[0].set_yticks(range(len(lines)), [x.label + f" at {x.budget}" * several for x in lines], fontsize=9)
        panels[0].set_ylim(len(lines) - 0.5, -0.5)


def timings(sheet: Sheet, path: Path) -> None:
    side_by_side(sheet, path, sheet.columns)


PLOTS: dict[str, Callable[[Sheet, Path], None]] = {
    "sweep": against_sparsity,
    "comparison": side_by_side,
    "calibration": against_calibration,
    "timing": timings,
}


def _columns(sheet: Sheet) -> list[str]:
    return [sheet.headline, *[FIDELITY] * (FIDELITY in sheet.details)]


def _axis(column: str) -> str:
    return "Mean score (%)" if column == MEAN else column


@contextmanager
def _curves(sheet: Sheet, path: Path, rows: int) -> Iterator[list[dict[str, Any]]]:
    """Rows of panels, by column, in which the dense model is a dashed line."""
    columns = _columns(sheet)
    with drawing(path, f"{sheet.heading} ({sheet.model})", 2.2 + 4 * len(columns), 0.6 + 3.2 * rows) as figure:
        panels = [dict(zip(columns, row, strict=True)) for row in figure.subplots(rows, len(columns), squeeze=False)]
        for column, axes in (panel for row in panels for panel in row.items()):
            axes.set_ylabel(_axis(column))
            for line in (line for line in sheet.lines if line.ratio == 0):
                axes.axhline(line.entries[column].value, color="black", linestyle="--", linewidth=1, label=line.label)
        yield panels
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)


def _draw_curves(
    axes: Any, lines: list[Line], column: str, name: Callable[[Line], str], place: Callable[[Line], float]
) -> None:
    for label in dict.fromkeys(map(name, lines)):
        own = sorted((line for line in lines if name(line) == label), key=place)
        x, entries = [place(line) for line in own], [line.entries[column] for line in own]
        colour, marker = STYLES.get(label, (None, "*"))
        y, spread = [entry.value for entry in entries], [entry.deviation or 0 for entry in entries]
        (curve,) = axes.plot(x, y, color=colour, marker=marker, markersize=5, label=label)
        if any(spread):
            axes.errorbar(x, y, spread, fmt="none", ecolor=curve.get_color(), capsize=3, linewidth=1)
