"""CoMP's figures, and their page."""

import math
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from vlmprune.core.points import PHOTOGRAPH, Point
from vlmprune.report.plot import draw, drawing
from vlmprune.report.render import escape_markdown

Figures = dict[str, dict[str, dict[int, float]]]  # by figure, series and place
BLUE, ORANGE = "#0072B2", "#D55E00"
STYLES = {
    "tokens": (BLUE, "o"),
    "heads": (ORANGE, "s"),
    "channels": ("#009E73", "^"),
    "cross-attention heads": ("#CC79A7", "d"),
}
INTERFERENCE = {
    "overlap": ("Top quarter of tokens shared by\nthe token score and Wanda's score (%)", 25),
    "sway": ("Least important third of heads with\nabove-median sway on token scores (%)", 50),
}


def section(points: Sequence[Point], suffix: str, folder: Path) -> list[str]:
    """Draws the figures into the folder, and returns the paragraphs that show them."""
    figures: Figures = defaultdict(lambda: defaultdict(dict))
    for point in points:
        figures[point.figure][point.series][point.at] = point.value
    run = points[0]
    pruned = f"{run.model} without {run.ratio:.0%} of its MACs, after {run.steps} steps of CoMP"
    parts = {
        "interference": (_interference, f"Dense {run.model}, on {run.images} images", "The dashed lines are chance."),
        "schedule": (_schedule, pruned, "Stage 0 is the warm-up. A hollow mark is a mode drawn at random."),
        "layers": (_layers, pruned, "Tokens are those that enter a layer."),
        "patches": (_patches, pruned, "Faded patches are merged or gone. Photograph: Stefan van der Walt, CC0."),
    }
    page = []
    for name, (plot, title, remark) in parts.items():
        draw(plot, figures, folder / f"comp-{name}-{suffix}.png", title)
        page += [f"![CoMP's {name}](comp-{name}-{suffix}.png)\n", f"{escape_markdown(title)}. {remark}\n"]
    return page


def _interference(figures: Figures, path: Path, title: str) -> None:
    with drawing(path, title, 9, 3.4) as figure:
        for axes, (name, (label, chance)) in zip(figure.subplots(1, 2), INTERFERENCE.items(), strict=True):
            values = figures["interference"][name]
            axes.bar(list(values), list(values.values()), color=BLUE)
            axes.axhline(chance, color="black", linestyle="--", linewidth=1)
            axes.set(xlabel="Vision layer", ylabel=label, ylim=(0, 100), xticks=list(values))


def _schedule(figures: Figures, path: Path, title: str) -> None:
    with drawing(path, title, 8, 5.2) as figure:
        modes, *curves = figure.subplots(3, sharex=True, height_ratios=[3, 2, 2])
        for row, stages in enumerate(figures["modes"].values()):
            for value, fill in (1, BLUE), (2, "white"):
                own = [stage for stage in stages if stages[stage] == value]
                modes.scatter(own, [row] * len(own), color=fill, edgecolors=BLUE, s=60)
        modes.set_yticks(range(len(figures["modes"])), figures["modes"])
        modes.set_ylim(len(figures["modes"]) - 0.5, -0.5)
        for axes, (name, label) in zip(curves, {"gmacs": "GMACs", "validation": "Validation"}.items(), strict=True):
            axes.plot(*zip(*figures["search"][name].items(), strict=True), color=BLUE, marker="o", markersize=4)
            axes.set_ylabel(label)
        curves[-1].set_xlabel("Stage")
        curves[-1].locator_params(axis="x", integer=True)


def _layers(figures: Figures, path: Path, title: str) -> None:
    towers = {name: series for name, series in figures.items() if name.endswith(" layers")}
    with drawing(path, title, 2 + 3 * len(towers), 3.2) as figure:
        panels, curves = figure.subplots(1, len(towers), sharey=True, squeeze=False)[0], {}
        for axes, (tower, series) in zip(panels, towers.items(), strict=True):
            for name, values in series.items():
                colour, marker = STYLES[name]
                (curves[name],) = axes.plot(list(values), list(values.values()), color=colour, marker=marker, ms=4)
            axes.set(xlabel=tower.capitalize(), ylim=(0, 105))
            axes.locator_params(axis="x", integer=True)
        panels[0].set_ylabel("Left (%)")
        figure.legend(curves.values(), curves, loc="outside right center", frameon=False)


def _patches(figures: Figures, path: Path, title: str) -> None:
    from matplotlib.image import imread

    photograph = imread(str(distribution("scikit-image").locate_file(f"skimage/data/{PHOTOGRAPH}")))
    lasted, depth = np.array([*figures["patches"]["layers"].values()]), len(figures["vision layers"]["tokens"])
    with drawing(path, title, 9, 2.8) as figure:
        for quarter, axes in enumerate(figure.subplots(1, 4), start=1):
            layers = math.ceil(quarter * depth / 4)
            gone = (lasted < layers).reshape(math.isqrt(len(lasted)), -1)
            axes.imshow(photograph, extent=(0, 1, 0, 1))
            axes.imshow(np.dstack([*np.ones((3, *gone.shape)), 0.85 * gone]), extent=(0, 1, 0, 1), interpolation="none")
            axes.set_title(f"After {layers} layers: {(~gone).sum()} of {gone.size}", fontsize=9)
            axes.set_axis_off()
