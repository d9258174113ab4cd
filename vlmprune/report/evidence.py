"""The measurements that bear on a paper's claim: at its own scale, or on our stand-in."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from vlmprune.core.claims import Claims, Paper, Series, Spot, Statement
from vlmprune.core.dispersion import Dispersion, dispersion_file
from vlmprune.core.files import resource
from vlmprune.core.grid import Column, Grid, Variant, describe
from vlmprune.core.points import Point, points_file
from vlmprune.core.results import Result
from vlmprune.report.board import known_rows
from vlmprune.report.compare import is_as_published
from vlmprune.report.dispersion import channel_range
from vlmprune.report.measured import item_counts
from vlmprune.report.sheet import MEAN
from vlmprune.report.standing import Entrant, Estimate, Terms, difference, entrants, scored_columns


@dataclass
class Evidence:
    """Of one profile, for one paper."""

    claims: Claims
    paper: Paper
    root: Path
    profile: str
    _found: dict[tuple[int, str], dict[tuple[str, str], list[Entrant]]] = field(default_factory=dict)
    _variants: dict[str, list[Variant]] = field(default_factory=dict)

    def measure(self, statement: Statement, grid: Grid | None, reading: str) -> Estimate | None:
        """The statement's quantity, if it has been measured. It has no interval if `low` is `high`."""
        if statement.figure:
            return self._figure(statement.figure)
        if grid is None or statement.arithmetic:
            return None
        spots = statement.spots
        found = self._at_one_ratio([self._entrants(spot, grid, reading) for spot in spots], spots)
        if not all(found) or not (terms := self._terms(found[0][0], grid, spots[0])):
            return None
        if statement.measure == "spread":
            return _spread(found[0], terms)
        one, other = found[0][0], found[-1][0]
        if statement.measure == "value":
            return one.score(terms)
        gap, base = difference(one, other, terms), other.score(terms).value
        if statement.measure == "difference":
            return gap
        scale, shift = (100, 0) if statement.measure == "percent" else (1, 1)
        if not base:
            return None
        value, low, high = (shift + scale * each / base for each in (gap.value, gap.low, gap.high))
        return Estimate(value, low, high)

    def _entrants(self, spot: Spot, grid: Grid, reading: str) -> list[Entrant]:
        """Ours for the paper's row, at any budget."""
        if (key := (spot.table, grid.part)) not in self._found:
            self._found[key] = defaultdict(list)
            for each in entrants(self._rows(spot.table, grid)):
                self._found[key][each.first.method, each.first.variant].append(each)
        variant = self.variant(spot.row, grid, reading)
        return self._found[key][variant.method, describe(variant.settings)] if variant else []

    def variant(self, row: str, grid: Grid, reading: str) -> Variant | None:
        """The row of ours that stands for the paper's."""
        if grid.title not in self._variants:
            self._variants[grid.title] = [Variant.plain("dense"), *grid.variants()]
        row = self.claims.same_rows.get(row, row)
        for variant in self._variants[grid.title]:
            theirs = ", ".join(filter(None, variant.reported or ())).replace(" (released)", "")
            if theirs == row and not re.search(self.paper.readings[reading], variant.label):
                return variant
        return None

    def _rows(self, table: int, grid: Grid) -> list[Result]:
        """Of the largest run that is this profile's own."""
        boards = defaultdict(list)
        for row in known_rows(self.root, self.profile, table):
            if row.part == grid.part:
                boards[row.board].append(row)
        own = [rows for rows in boards.values() if self._counts(grid, rows)]
        return max(own, key=lambda rows: (sum(item_counts(rows).values()), len(rows)), default=[])

    def _counts(self, grid: Grid, rows: list[Result]) -> bool:
        first, profile = rows[0], grid.profile(self.profile)
        if self.profile != "paper":
            return (first.model, first.protocol) == (profile.model, "standard")
        if grid.kind == "timing":
            same = profile.is_papers_model(first.model) and first.protocol == "published"
            return same and self.paper.timed_on in first.device
        return is_as_published(grid, rows)

    def _at_one_ratio(self, found: list[list[Entrant]], spots: Sequence[Spot]) -> list[list[Entrant]]:
        """The paper's own or, on the stand-in, the nearest that all the rows have. A dense row has but one."""
        pruned = [(own, spot) for own, spot in zip(found, spots, strict=True) if spot.ratio != 0]
        if not pruned:
            return found
        shared = set.intersection(*({e.budget.ratio for e in own if not e.budget.pattern} for own, _ in pruned))
        ratio = pruned[0][1].ratio
        if ratio is None or self.profile != "paper":
            wanted = self.paper.stand_in_ratios.get(ratio or 0, ratio or 0)
            ratio = min(sorted(shared), key=lambda each: abs(each - wanted), default=None)
        return [[e for e in own if e.budget.ratio in (0, ratio) and not e.budget.pattern] for own in found]

    def _terms(self, entrant: Entrant, grid: Grid, spot: Spot) -> Terms:
        title = self.claims.measured_as.get(str(spot.column), spot.column)
        if title == MEAN:
            return entrant.terms(scored_columns(grid))
        return entrant.terms([c for c in grid.columns if c.title == title] or [Column(title="", metric=str(title))])

    def _figure(self, figure: str | Series) -> Estimate | None:
        if isinstance(figure, Series):
            points = [p for root in (resource(), self.root) for p in Point.read(points_file(root, self.profile))]
            values = [p.value for p in points if (p.series, p.at) == (figure.series, figure.layer)]
        else:
            rows = Dispersion.read(dispersion_file(resource(), self.profile))
            rows = Dispersion.read(dispersion_file(self.root, self.profile)) or rows
            rows = [row for row in rows if row.run == rows[-1].run and row.statistic == "rms"]
            text, vision = ([channel_range(r) for r in rows if r.tower == tower] for tower in ("text", "vision"))
            values = [median(text) / median(vision)] if text and vision else []
        return Estimate(values[-1], values[-1], values[-1]) if values else None


def _spread(found: Sequence[Entrant], terms: Terms) -> Estimate | None:
    """Between the best and the worst calibration source, at the size that has several."""
    sizes = defaultdict(list)
    for each in found:
        sizes[each.first.calib_n].append(each)
    sources = max(sizes.values(), key=len)
    worst, *others = sorted(sources, key=lambda each: each.score(terms).value)
    return difference(others[-1], worst, terms) if others else None
