"""A verdict on every claim: from the paper's own tables, at the paper's scale, and on the stand-in."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from statistics import fmean

from vlmprune.core.claims import Claims, Paper, Spot, Statement, read_claims
from vlmprune.core.files import read_text
from vlmprune.core.grid import Grid, all_parts, find_grid
from vlmprune.report.compare import POINT
from vlmprune.report.evidence import Evidence
from vlmprune.report.leaderboard import as_markdown
from vlmprune.report.render import escape_markdown
from vlmprune.report.reported import reported_rows, reported_sheet
from vlmprune.report.standing import Estimate

COSTS = ("GFLOPs", "TFLOPs", "Seconds")
CUT_OFF = 0.01  # many of the papers' cells are cut off, not rounded
NOT_RUN, UNDECIDED, NOTHING = "not run", "cannot be decided", "–"
INTRODUCTION = Path(__file__).with_suffix(".md")


@dataclass(frozen=True)
class Finding:
    word: str
    detail: str = ""

    def __str__(self) -> str:
        return self.word + f" ({self.detail})" * bool(self.detail)


Findings = dict[str, Finding]  # by reading


@dataclass(frozen=True)
class Verdict:
    claim: list[str]
    own: Finding
    at_scale: Findings
    stand_in: Findings

    def cells(self) -> list[str]:
        return [*self.claim, str(self.own), _joined(self.at_scale), _joined(self.stand_in)]


class Judge:
    """Of one paper."""

    def __init__(self, claims: Claims, paper: Paper, root: Path) -> None:
        self.paper, self.tolerances = paper, claims.tolerances
        self.at_scale, self.stand_in = (Evidence(claims, paper, root, profile) for profile in ("paper", "small"))
        self.grid, self.sheet = cache(find_grid), cache(lambda table, part: reported_sheet(self.grid(table, part)))

    def statement(self, statement: Statement) -> Verdict:
        claim = [f"{statement.says} {statement.note}".strip()]
        closest = min(self._forms(statement), key=lambda form: self._value(form) or 0)
        return Verdict(claim, self._own(closest), self._scale(statement), self._direction(statement))

    def cells(self, table: int, grid: Grid) -> Iterator[Verdict]:
        """Bounds that a figure gives are statements."""
        printed = defaultdict(list)
        for key, row in reported_rows(grid):
            printed[key].append(row["value"])
        lines = self.sheet(table, grid.name).lines if grid.kind != "calibration" else []
        for line in lines:
            for title in (title for title in line.entries if (line.label, line.ratio, title) in printed):
                values = printed[line.label, line.ratio, title]
                spot = Spot(table=table, part=grid.name, row=line.label, ratio=line.ratio, column=title)
                own = Finding("sources agree") if len(set(values)) == 1 else Finding("sources differ", values[-1])
                at_scale = self._scale(Statement(says="", of=spot, measure="value", stated=Decimal(values[0])))
                gaps = [(line.entries[title].value - value, over) for over, value in self._rivals(spot)]
                gap, over = min(gaps, key=lambda each: each[0], default=(0, None))
                direction, against = {"": Finding(NOTHING)}, ""
                if over and gap and title not in COSTS:
                    direction = self._direction(Statement(says="", of=spot, over=over, stated=Decimal(gap)))
                    against = f"{'above' if gap > 0 else 'below'} {over.row}"
                claim = [line.budget, line.label, title, values[0], against]
                yield Verdict(claim, own if len(values) > 1 else Finding("one source"), at_scale, direction)

    def _rivals(self, spot: Spot) -> Iterator[tuple[Spot, float]]:
        """The other pruned rows that one reading has beside it, with their values. For the dense row, the sparsest."""
        lines = self.sheet(spot.table, spot.part).lines
        ratio = spot.ratio or max(line.ratio or 0 for line in lines)
        for over in (Spot(row=line.label, ratio=ratio) for line in lines if line.ratio == ratio):
            value = self._printed(rival := spot.beside(over))
            if value is not None and rival != spot and self._readings([spot, rival]):
                yield over, value

    def _readings(self, spots: Sequence[Spot]) -> list[str]:
        """Those that have all these rows. A row that none of them has is left to count as not run."""
        found = list(self.paper.readings)
        for spot in spots:
            grid = self.grid(spot.table, spot.part)
            own = [each for each in self.paper.readings if self.stand_in.variant(spot.row, grid, each)]
            found = [each for each in found if each in own or not own]
        return found

    def _forms(self, statement: Statement) -> list[Statement]:
        if not (statement.best and statement.of):
            return [statement]
        return [statement.model_copy(update={"over": over}) for over, _ in self._rivals(statement.of)]

    def _value(self, statement: Statement) -> float | None:
        values = [value for spot in statement.spots if (value := self._printed(spot)) is not None]
        if not values or len(values) < len(statement.spots):
            return None
        one, other = values[0], values[-1]
        measures = {
            "value": one,
            "difference": one - other,
            "percent": 100 * (one / other - 1),
            "quotient": one / other,
        }
        return measures[statement.measure]

    def _own(self, statement: Statement) -> Finding:
        if (value := self._value(statement)) is None:
            return Finding("cannot be checked")
        rounding = 0.5 * 10 ** int(statement.stated.as_tuple().exponent) if statement.stated else 0
        slack = rounding + CUT_OFF * (statement.measure in ("value", "difference") and statement.bound == "exactly")
        return Finding("follows" if _is_met(statement, value, slack) else "does not follow", f"{value:.2f}")

    def _printed(self, spot: Spot) -> float | None:
        weights = {spot.column: 1} if isinstance(spot.column, str) else spot.column
        for line in self.sheet(spot.table, spot.part).lines:
            if (line.label, line.ratio) == (spot.row, spot.ratio) and weights.keys() <= line.entries.keys():
                return fmean([line.entries[title].value for title in weights], list(weights.values()))
        return None

    def _scale(self, statement: Statement) -> Findings:
        if statement.arithmetic:
            return {"": Finding(NOTHING)}
        reason, findings = self._why_open(statement), {}
        for reading, found in self._measured(self.at_scale, statement).items():
            measured = f"{found.value:.2f}" if found else ""
            if reason:
                findings[reading] = Finding(UNDECIDED, ", and we measure ".join(filter(None, [reason, measured])))
            elif found is None:
                findings[reading] = Finding(NOT_RUN)
            else:
                met = _is_met(statement, found.value, self._tolerance(statement, found))
                findings[reading] = Finding("reproduced" if met else "differs", measured)
        return self._filled(findings)

    def _tolerance(self, statement: Statement, found: Estimate) -> float:
        column, size = statement.spots[0].column, abs(float(statement.stated))
        if statement.bound != "exactly":
            return 0
        if column in COSTS:
            return size * (self.tolerances.speed if column == "Seconds" else self.tolerances.cost)
        return POINT + (found.high - found.low) / 2 if statement.measure == "value" else size * self.tolerances.gain

    def _why_open(self, statement: Statement) -> str:
        reasons = [
            each.because
            for spot in statement.spots
            for each in self.paper.open
            if each.table == spot.table
            and each.part in (None, self.grid(spot.table, spot.part).name)
            and each.column in (None, spot.column)
        ]
        return statement.open or next(iter(reasons), "")

    def _direction(self, statement: Statement) -> Findings:
        exact = statement.bound == "exactly"
        if statement.arithmetic or (exact and statement.measure == "value") or not (statement.of or statement.figure):
            return {"": Finding(NOTHING)}
        stated, findings = float(statement.stated), {}
        line = (statement.measure == "quotient") if exact else stated  # the claim lies on one side of this
        side = 1 if statement.bound == "at least" or (exact and stated > line) else -1
        for reading, found in self._measured(self.stand_in, statement).items():
            if found is None:
                findings[reading] = Finding(NOT_RUN)
                continue
            single = statement.measure == "quotient" or found.low == found.high
            radius = self.tolerances.noise * abs(found.value)
            low, high = (found.value - radius, found.value + radius) if single else (found.low, found.high)
            word = ("within noise", "holds", "reversed")[side * Estimate(0, low - line, high - line).sign]
            findings[reading] = Finding(word, f"{found.value:.2f}" if single else found.signed)
        return self._filled(findings)

    def _measured(self, evidence: Evidence, statement: Statement) -> dict[str, Estimate | None]:
        grid = self.grid(statement.of.table, statement.of.part) if statement.of else None
        found: dict[str, Estimate | None] = {}
        for reading in self._readings(statement.spots):
            measured = (evidence.measure(form, grid, reading) for form in self._forms(statement))
            found[reading] = min(filter(None, measured), key=lambda each: each.value, default=None)
        return found

    def _filled(self, findings: Findings) -> Findings:
        return {reading: findings.get(reading, Finding(NOTHING)) for reading in self.paper.readings}


def _is_met(statement: Statement, value: float, slack: float) -> bool:
    excess = value - float(statement.stated)
    return {"exactly": abs(excess), "at most": excess, "at least": -excess}[statement.bound] <= slack + 1e-9


def _joined(findings: Findings) -> str:
    if len(set(findings.values())) == 1:
        return str(next(iter(findings.values())))
    return "; ".join(f"{reading}: {finding}" for reading, finding in findings.items())


def verdicts_page(root: Path) -> str:
    """From the committed results, and over them those in `root`."""
    claims, questions = read_claims(), ["Own tables", "Paper's scale", "Stand-in"]
    summary, pages = [], []
    for file, paper in claims.papers.items():
        judge = Judge(claims, paper, root)
        said = [judge.statement(statement) for statement in paper.statements]
        pages.append(f"## {paper.title}: statements")
        if swaps := ", ".join(f"{theirs:.0%} at {ours:.0%}" for theirs, ours in paper.stand_in_ratios.items()):
            pages.append(f"The stand-ins have less slack, so the paper's sparsities are judged at lower ones: {swaps}.")
        pages.append(as_markdown((["Claim", *questions], [v.cells() for v in said])))
        pages.append(f"## {paper.title}: cells")
        cells = []
        for table, grid in all_parts():
            if grid.reported and grid.reported.file == file and (own := list(judge.cells(table, grid))):
                header = ["Budget", "Row", "Column", "Reported", "Direction", *questions]
                pages.append(f"### Table {table}: {escape_markdown(grid.title)}")
                pages.append(as_markdown((header, [verdict.cells() for verdict in own])))
                cells += own
        for kind, verdicts in (("statements", said), ("cells", cells)):
            for reading in paper.readings:
                name = f"{paper.title}{f', {reading}' * bool(reading)}: {len(verdicts)} {kind}"
                summary.append([name, *_counted(verdicts, reading)])
    introduction = read_text(INTRODUCTION).format(point=POINT, **claims.tolerances.model_dump())
    return (
        "\n\n".join([introduction.strip(), "## Summary", as_markdown((["Claims", *questions], summary)), *pages]) + "\n"
    )


def _counted(verdicts: list[Verdict], reading: str) -> Iterator[str]:
    words = (
        [v.own.word, *((each.get(reading) or each[""]).word for each in (v.at_scale, v.stand_in))] for v in verdicts
    )
    for column in zip(*words, strict=True):
        yield ", ".join(f"{word} {count}" for word, count in Counter(column).most_common() if word != NOTHING)
