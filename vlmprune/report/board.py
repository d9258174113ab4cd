"""A leaderboard: the methods that ran on one model, protocol, set of items and budget, in order."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vlmprune.core.budget import Budget
from vlmprune.core.digest import digest
from vlmprune.core.files import resource
from vlmprune.core.grid import DEV, Grid, Variant, all_parts
from vlmprune.core.recipe import builtin_recipes
from vlmprune.core.results import PRUNING, Result, latest, read_results, results_file, timings_file
from vlmprune.report.measured import item_counts
from vlmprune.report.standing import Entrant, Estimate, Terms, difference, entrants, scored_columns

TIMING_TABLE = 10
PROFILES = ("paper", "small", "demo")


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    device: str
    budget: str  # at which it was taken, which may be another than the board's


@dataclass(frozen=True)
class Place:
    method: str
    variant: str
    label: str
    method_class: str
    rank: int | None  # None for the dense model, and for a method that missed the budget
    ties: list[int]  # the ranks from which its difference is within noise
    score: Estimate
    retention: float | None  # in percent of the dense model's score
    fidelity: float | None
    achieved: float
    gmacs: float | None  # on test items, where `achieved` is on the examples that the budget is met on
    saved: float | None  # as a share of the dense model's
    seeds: int
    timing: Timing | None
    missed: str  # how it missed the budget
    command: str


@dataclass(frozen=True)
class Board:
    table: int
    grid: Grid
    profile: str
    model: str
    protocol: str
    family: str  # the same for the boards that differ only in their budget
    budget: Budget
    caption: str
    terms: Terms
    places: dict[Entrant, Place]

    @property
    def title(self) -> str:
        removed = "" if self.budget.pattern else " of the MACs removed" if self.budget.flops else " sparsity"
        return f"{self.model} at {self.budget}{removed}"

    @property
    def heading(self) -> str:
        return f"Table {self.table}, {self.profile} profile: {self.grid.title}"

    def differences(self, entrant: Entrant) -> list[tuple[Place, Estimate]]:
        """Its lead over each of the others."""
        others = ((other, place) for other, place in self.places.items() if other is not entrant)
        return [(place, difference(entrant, other, self.terms)) for other, place in others]


def known_rows(root: Path, profile: str, table: int) -> list[Result]:
    """The committed rows, and over them those in `root`."""
    return latest(
        row for each in dict.fromkeys([resource(), root]) for row in read_results(results_file(each, profile, table))
    )


def known_timings(root: Path, profile: str, table: int) -> list[Result]:
    """The table's own come last."""
    own = [row for each in (resource(), root) for row in read_results(timings_file(each, profile, table))]
    return [row for row in known_rows(root, profile, TIMING_TABLE) + own if row.task == PRUNING]


def all_boards(root: Path) -> list[Board]:
    return [
        board
        for profile in PROFILES
        for table, grid in all_parts()
        if grid.ranks and (rows := [row for row in known_rows(root, profile, table) if row.part == grid.part])
        for board in boards(grid, rows, known_timings(root, profile, table))
    ]


def boards(grid: Grid, rows: Iterable[Result], timings: Sequence[Result]) -> list[Board]:
    alike = defaultdict(list)
    for row in rows:
        alike[row.board].append(row)
    found = []
    for own in sorted(alike.values(), key=lambda own: -sum(item_counts(own).values())):
        every = entrants(own)
        dense = [each for each in every if not each.budget.ratio]
        for budget in sorted({each.budget for each in every} - {each.budget for each in dense}, key=_in_order):
            at_budget = [each for each in every if each.budget == budget]
            found.append(_board(grid.under(own[0].profile), dense, at_budget, timings))
    return found


def _in_order(budget: Budget) -> tuple[object, ...]:
    return budget.pattern or (), budget.ratio


def _board(grid: Grid, dense: list[Entrant], pruned: list[Entrant], timings: Sequence[Result]) -> Board:
    first, budget, terms = pruned[0].first, pruned[0].budget, pruned[0].terms(scored_columns(grid))
    for each in dense + pruned:
        each.require(terms)
    scores = {each: each.score(terms) for each in dense + pruned}
    pruned = sorted(pruned, key=lambda each: (-round(scores[each].value, 9), -(each.mean("fidelity") or 0)))
    ranks = {each: rank for rank, each in enumerate((e for e in pruned if budget.is_met(e.achieved)), start=1)}
    plain = next((each for each in dense if each.first.method == "dense"), None)
    whole, cost = (scores[plain].value, plain.mean("gmacs")) if plain else (None, None)
    labels, places = _labels(dense + pruned), {}
    for each in [*dense, *ranks, *(each for each in pruned if each not in ranks)]:
        rivals = [other for other in ranks if other is not each and each in ranks]
        places[each] = Place(
            method=each.first.method,
            variant=each.first.variant,
            label=labels[each],
            method_class=each.first.method_class,
            rank=ranks.get(each),
            ties=[ranks[other] for other in rivals if not difference(each, other, terms).sign],
            score=scores[each],
            retention=100 * scores[each].value / whole if whole else None,
            fidelity=each.mean("fidelity"),
            achieved=each.achieved,
            gmacs=(gmacs := each.mean("gmacs")),
            saved=1 - gmacs / cost if gmacs and cost else None,
            seeds=len(each.seeds),
            timing=_timing(each.first, timings),
            missed="" if each in ranks or each in dense else budget.shortfall(each.achieved),
            command=_command(grid, each),
        )
    caption = _caption(grid, pruned, terms)
    family = digest(first.board, budget.kind)[:12]
    return Board(first.table, grid, first.profile, first.model, first.protocol, family, budget, caption, terms, places)


def _labels(every: Sequence[Entrant]) -> dict[Entrant, str]:
    def plain(row: Result) -> str:
        title = Variant.plain(row.method).label if row.method in builtin else row.method
        return ", ".join(filter(None, [title, row.variant]))

    builtin = builtin_recipes()
    labels = {each: plain(each.first) for each in every}
    counts = Counter(labels.values())
    return {
        each: label + f", {each.first.train_steps} steps, data {each.first.calib_fingerprint}" * (counts[label] > 1)
        for each, label in labels.items()
    }


def _timing(row: Result, timings: Sequence[Result]) -> Timing | None:
    same: tuple[str, ...] = ("model_digest", "protocol", "method", "variant", "calib_n", "train_steps")
    same += ("code_version",) * bool(row.source)  # a newcomer is edited between runs
    own = [each for each in timings if all(getattr(each, column) == getattr(row, column) for column in same)]
    own = [each for each in own if each.dtype == row.dtype or row.protocol == "published"]  # which scores in another
    own = [each for each in own if (each.budget_kind, each.ratio) == (row.budget_kind, row.ratio)] or own
    if not own:
        return None
    readings = {each.metric: each.value for each in own if each.cell == own[-1].cell}
    budget = Budget.of(own[-1].budget_kind, own[-1].ratio)
    return Timing(readings["seconds"], readings["gigabytes"], own[-1].device, str(budget))


def _command(grid: Grid, entrant: Entrant) -> str:
    """For a POSIX shell."""
    row, profile = entrant.first, grid.profile(entrant.first.profile)
    source = f"./{row.source}" if row.source.startswith("-") else row.source
    words = ["compare", source, "--table"] if source else ["table"]
    words += [str(row.table), "--profile", row.profile.removesuffix(DEV)] + ["--methods", row.method] * (not source)
    options = {
        "part": row.part,
        "split": row.profile.endswith(DEV) and "dev",
        "protocol": row.protocol != ("standard" if source else profile.protocol) and row.protocol,
        "model": row.model != profile.model and row.model,
        "dtype": row.dtype != grid.protocol(row.protocol).evaluation_dtype and row.dtype,
        "ratios": row.ratio and (row.budget_kind if entrant.budget.pattern else row.ratio),
        "seeds": row.calib_n and max(entrant.seeds) + 1 != profile.seeds and max(entrant.seeds) + 1,
        "limit": row.limit,
    }
    words += [word for name, value in options.items() if value for word in (f"--{name}", str(value))]
    words += [word for change in re.split(r" (?=[\w.]+=)", row.variant) if change for word in ("--set", change)]
    return shlex.join(["vlmprune", *words])


def _caption(grid: Grid, pruned: Sequence[Entrant], terms: Terms) -> str:
    first, sizes = pruned[0].first, item_counts(pruned[0].rows)
    profile = grid.profile(first.profile)
    titles = [column.title for column in scored_columns(grid) if pruned[0].terms([column])]
    pairs = sorted({f"{e.first.calib_n} of {e.first.calib_source}" for e in pruned if e.first.calib_n})
    steps = sorted({each.first.train_steps for each in pruned} - {0})
    sentences = [
        f"{first.protocol.capitalize()} protocol, {first.dtype}",
        (paper := grid.stands_in_for(profile, first.model)) and f"The model stands in for the paper's {paper}",
        profile.towers and f"Only the {' and '.join(profile.towers)} tower is pruned",
        "The score is " + ("the mean of " * (len(terms) > 1)) + ", ".join(titles),
        f"{'Dev' if first.profile.endswith(DEV) else 'Test'} items: "
        + ", ".join(f"{t} {n:,}" for t, n in sizes.items()),
        f"{'Budgets are met on' if grid.flops else 'Calibration:'} {', '.join(pairs)}" * bool(pairs),
        f"Training: {' or '.join(map(str, steps))} steps" * bool(steps),
    ]
    return " ".join(f"{sentence}." for sentence in sentences if sentence)
