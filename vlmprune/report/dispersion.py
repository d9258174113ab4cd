"""The figure of activation dispersion by modality, and the table under it."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from vlmprune.core.dispersion import Dispersion
from vlmprune.report.plot import TOWER_STYLES, drawing
from vlmprune.report.render import markdown_table

STATISTICS = {"rms": "root mean square", "std": "standard deviation"}


def caption(rows: Sequence[Dispersion]) -> str:
    first = rows[0]
    return (
        f"Measured by vlmprune on the dense {first.model}, {first.protocol} protocol, with {first.calib_n} pairs from "
        f"{first.calib_source}. A layer's range is its largest input channel over its median one."
    )


def summary(rows: Sequence[Dispersion]) -> str:
    table = []
    for name, title in STATISTICS.items():
        for tower in dict.fromkeys(row.tower for row in rows):
            own = [row for row in rows if (row.statistic, row.tower) == (name, tower)]
            ranges = [channel_range(row) for row in own]
            numbers = [median(row.median for row in own), median(ranges), max(ranges)]
            table.append([title, tower, *(f"{number:.3g}" if number < 100 else f"{number:,.0f}" for number in numbers)])
    return markdown_table(["A channel's size", "Tower", "Typical channel", "Median range", "Largest range"], table)


def plot(rows: Sequence[Dispersion], path: Path) -> None:
    """For each tower, how the input channels of each layer are spread; then the towers' ranges together."""
    towers = list(dict.fromkeys(row.tower for row in rows))
    with drawing(path, f"Activation dispersion ({rows[0].model})", 3.8 * (len(towers) + 1), 3.8) as figure:
        *panels, together = figure.subplots(1, len(towers) + 1)
        for axes in panels[1:]:
            axes.sharey(panels[0])
        for tower, axes, (colour, marker) in zip(towers, panels, TOWER_STYLES, strict=False):
            own = [row for row in rows if (row.statistic, row.tower) == ("rms", tower)]
            blocks = own[-1].block + 1
            x = [blocks * index / len(own) for index in range(len(own))]
            axes.vlines(x, [r.least for r in own], [r.most for r in own], colour, linewidth=0.6, label="all channels")
            axes.vlines(x, [r.p5 for r in own], [r.p95 for r in own], colour, linewidth=2.5, label="5th to 95th")
            axes.plot(x, [row.median for row in own], "_", color="black", markersize=4, label="median")
            axes.set(yscale="log", xlabel=f"Block of the {tower} tower")
            together.plot(
                [each / blocks for each in x], list(map(channel_range, own)), marker, color=colour, ms=3, label=tower
            )
        panels[0].set_ylabel("Root mean square of an input channel")
        panels[-1].legend(frameon=False, fontsize=8, loc="lower right")
        together.set(yscale="log", xlabel="Depth", ylabel="Largest channel / median channel")
        together.legend(frameon=False, fontsize=8)


def channel_range(row: Dispersion) -> float:
    return row.most / row.median if row.median else float("inf")
