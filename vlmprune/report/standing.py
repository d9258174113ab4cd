"""A method's score over its seeds, and how far it lies from another's on the same items."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlmprune.core.budget import Budget
from vlmprune.core.errors import UserError
from vlmprune.core.grid import Column, Grid
from vlmprune.core.outcomes import Z, item_scores
from vlmprune.core.results import Result

# A metric that is the mean of others, which have items.
MEANS = {"mean_recall": [f"{way}@{depth}" for way in ("tr", "ir") for depth in (1, 5, 10)]}
BY_GROUP = ("mean_per_class", "f1")  # means over classes or categories, which the outcomes do not name
Cell = dict[tuple[str, str], Result]  # by task and metric
Terms = dict[tuple[str, str], float]  # a score, as the weight of each task's metrics


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval."""

    value: float
    low: float
    high: float
    paired: bool = True  # false if some rows lack their items' outcomes, which makes the interval wider

    @property
    def signed(self) -> str:
        return f"{self.value:+z.1f}, {self.low:+z.1f} to {self.high:+z.1f}"

    @property
    def sign(self) -> int:
        """0 if the interval holds zero."""
        return (self.low > 0) - (self.high < 0)


@dataclass(frozen=True, eq=False)
class Entrant:
    """One method at one budget, with a cell for each seed."""

    seeds: dict[int, Cell]

    @property
    def rows(self) -> list[Result]:
        return [row for cell in self.seeds.values() for row in cell.values()]

    @property
    def first(self) -> Result:
        return self.rows[0]

    @property
    def budget(self) -> Budget:
        return Budget.of(self.first.budget_kind, self.first.ratio)

    @property
    def achieved(self) -> float:
        return fmean(next(iter(cell.values())).achieved for cell in self.seeds.values())

    def mean(self, metric: str) -> float | None:
        """Over seeds and tasks."""
        values = [row.value for row in self.rows if row.metric == metric]
        return fmean(values) if values else None

    def terms(self, columns: Sequence[Column]) -> Terms:
        """The mean of those columns that it has."""
        keys = list(next(iter(self.seeds.values())))
        found = {key: c for c in columns for key in keys if c.metric == key[1] and c.task in (None, key[0])}
        return {key: 100 / column.out_of / len(found) for key, column in found.items()}

    def require(self, terms: Terms) -> None:
        for task, metric in (key for cell in self.seeds.values() for key in terms if key not in cell):
            raise UserError(f"The results lack {metric} on {task} for {self.first.method}. Run that cell again.")

    def by_seed(self, terms: Terms) -> dict[int, float]:
        return {seed: sum(w * cell[key].value for key, w in terms.items()) for seed, cell in self.seeds.items()}

    def score(self, terms: Terms) -> Estimate:
        """Tasks have items of their own, so their errors are independent. Those within a task are taken to add up."""
        below, above = defaultdict[str, float](float), defaultdict[str, float](float)
        for key, weight in terms.items():
            rows = [cell[key] for cell in self.seeds.values()]
            below[key[0]] += weight * fmean(row.value - row.ci_low for row in rows)
            above[key[0]] += weight * fmean(row.ci_high - row.value for row in rows)
        scores = list(self.by_seed(terms).values())
        value, seeds = fmean(scores), student_radius(scores)
        return Estimate(
            value, max(value - math.hypot(*below.values(), seeds), 0), value + math.hypot(*above.values(), seeds)
        )


def entrants(rows: Iterable[Result]) -> list[Entrant]:
    """Rows of one board. Where a seed was run on two sets of data, the second is an entrant of its own."""
    cells: dict[object, Cell] = defaultdict(dict)
    for row in rows:
        cells[row.cell][row.task, row.metric] = row
    groups: dict[object, list[dict[int, Cell]]] = defaultdict(list)
    for cell in cells.values():
        r = next(iter(cell.values()))
        alike = groups[r.budget_kind, r.ratio, r.method, r.variant, r.calib_source, r.calib_n, r.train_steps]
        if all(r.seed in seeds for seeds in alike):
            alike.append({})
        next(seeds for seeds in alike if r.seed not in seeds)[r.seed] = cell
    return [Entrant(seeds) for alike in groups.values() for seeds in alike]


def scored_columns(grid: Grid) -> list[Column]:
    """Those whose mean ranks the methods: all, where the table has a mean or a column for each task."""
    return grid.columns if grid.mean or grid.columns[-1].task else grid.columns[-1:]


def difference(one: Entrant, other: Entrant, terms: Terms) -> Estimate:
    """The errors from the choice of items and from the seeds are independent."""
    ours, theirs = one.by_seed(terms), other.by_seed(terms)
    if ours.keys() == theirs.keys():
        seeds = student_radius([ours[seed] - theirs[seed] for seed in ours])
    else:
        seeds = math.hypot(student_radius(list(ours.values())), student_radius(list(theirs.values())))
    parts = {
        (task, part): weight / len(MEANS.get(metric, [metric]))
        for (task, metric), weight in terms.items()
        for part in MEANS.get(metric, [metric])
    }
    radii, paired = zip(*(_radius(one, other, parts, task) for task in {task for task, _ in parts}), strict=True)
    value, radius = fmean(ours.values()) - fmean(theirs.values()), math.hypot(*sorted(radii), seeds)
    return Estimate(value, value - radius, value + radius, all(paired))


def _radius(one: Entrant, other: Entrant, terms: Terms, task: str) -> tuple[float, bool]:
    """Over one task's items, and whether they were all paired. Metrics of the same items are summed item by item."""
    gaps: dict[int, Any] = defaultdict(float)  # by the number of items, as retrieval has images and captions
    weights, inflation, unpaired = defaultdict[int, float](float), defaultdict[int, float](float), []
    for key, weight in ((key, weight) for key, weight in terms.items() if key[0] == task):
        ours, theirs = _items(one, key), _items(other, key)
        if ours is None or theirs is None:
            both = (each.score({key: weight}) for each in (one, other))
            unpaired.append(math.hypot(*((each.high - each.low) / 2 for each in both)))
            continue
        gaps[len(ours)] += weight * (ours - theirs)
        weights[len(ours)] += weight
        inflation[len(ours)] = max(inflation[len(ours)], _design_effect(one, key), _design_effect(other, key))
    # As in Agresti and Min's interval, half an item is added either way, so that equal outcomes prove no equality.
    squares = {n: n * np.var(gap) + (100 * weights[n]) ** 2 for n, gap in gaps.items()}
    return sum(unpaired) + sum(Z * math.sqrt(inflation[n] * squares[n]) / n for n in gaps), not unpaired


def _items(entrant: Entrant, key: tuple[str, str]) -> NDArray[Any] | None:
    """What each item adds to the score, as a mean over the seeds."""
    own = [_own_items(cell, *key) for cell in entrant.seeds.values()]
    found = [each for each in own if each is not None]
    return np.mean(found, 0) if len(found) == len(own) else None


def recomputed(cell: Cell, task: str, metric: str) -> float | None:
    """A row's value as its items give it, or those of the metrics that it is made of."""
    parts = [_own_items(cell, task, part) for part in MEANS.get(metric, [metric])]
    means = [float(part.mean()) for part in parts if part is not None]
    return fmean(means) if len(means) == len(parts) and metric not in BY_GROUP else None


def _own_items(cell: Cell, task: str, metric: str) -> NDArray[Any] | None:
    """F1 is a ratio of sums, linearised here over all categories at once."""
    if metric != "f1":
        return item_scores(cell[task, metric]) if (task, metric) in cell else None
    said, right = _own_items(cell, task, "yes"), _own_items(cell, task, "accuracy")
    if said is None or right is None:
        return None
    said, true = said / 100, said == right
    twice_hits, total = 2 * said * true, said + true
    f1 = twice_hits.sum() / max(total.sum(), 1)
    return 100 * (twice_hits - f1 * total) / max(total.mean(), 1e-9)


def _design_effect(entrant: Entrant, key: tuple[str, str]) -> float:
    """How far items that fail together, as an image's captions do, widened the row's own Wilson interval."""
    row = next(iter(entrant.seeds.values()))[key[0], "accuracy" if key[1] == "f1" else key[1]]
    p, low, high = row.value / 100, row.ci_low / 100, row.ci_high / 100
    if row.metric == "cider" or p in (0, 1):  # CIDEr's items are whole images; a perfect score shows no clusters
        return 1
    if p < 0.5:
        p, low, high = 1 - p, 1 - high, 1 - low
    return max(row.n * (p * p / (low * high) - 1) / Z**2, 1)


def student_radius(values: Sequence[float]) -> float:
    """The radius of their mean's interval."""
    if len(values) < 2:
        return 0
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
