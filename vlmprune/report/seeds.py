"""One line for the seeds of a cell."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from vlmprune.core.grid import Grid
from vlmprune.report.measured import INTERVALS
from vlmprune.report.sheet import Entry, Line, Sheet
from vlmprune.report.standing import student_radius

SEEDS, SPREAD, DIFFERENCE = "Seeds", "Spread over sources", "Difference"


def over_seeds(grid: Grid, sheet: Sheet) -> Sheet:
    """Their mean and standard deviation, and how that varies with the calibration source or differs from a row's."""
    groups = defaultdict(list)
    for line in sheet.lines:
        groups[line.title, line.budget, line.pairs, line.steps].append(line)
    if any(len({line.seed for line in seeds}) < len(seeds) for seeds in groups.values()):
        return sheet  # runs on different data, which their own lines tell apart
    lengths = {line.steps for line in sheet.lines} - {0}
    lines, by_source = [], grid.kind == "calibration"
    for (title, budget, (source, samples), steps), seeds in groups.items():
        entries = {SEEDS: Entry(len(seeds), digits=0)} if seeds[0].entries and samples else {}
        for column, entry in seeds[0].entries.items():
            values = [line.entries[column].value for line in seeds]
            varies = len(values) > 1 and not entry.unit and (by_source or column in sheet.columns)
            deviation = stdev(values) if varies else None
            entries[column] = Entry(fmean(values), deviation=deviation, digits=entry.digits, unit=entry.unit)
        others = groups.get((grid.against.get(title, ""), budget, (source, samples), steps), [])
        entries |= _difference(seeds, others, sheet.headline)
        label = f"{title}, {samples} of {source}" if samples and by_source else title
        label += f", {steps} steps" * (steps > 0 and len(lengths) > 1)
        lines.append(replace(seeds[0], label=label, entries=entries))
    if by_source:
        _add_spread(lines, sheet.headline)
    more = "The spread over sources is in points" if by_source else _explained(grid.against)
    caption = sheet.caption.replace(
        INTERVALS, f"Scores are percentages; ± is the standard deviation over seeds. {more}"
    )
    details = [*sheet.details, SEEDS, SPREAD] if by_source else [DIFFERENCE, SEEDS, *sheet.details]
    return replace(sheet, caption=caption, details=details, lines=lines)


def _add_spread(lines: Sequence[Line], column: str) -> None:
    sources = defaultdict(list)
    for line in (line for line in lines if line.entries):
        sources[line.title, line.budget, line.pairs[1]].append(line)
    for alike in (alike for alike in sources.values() if len(alike) > 1):
        scores = [line.entries[column].value for line in alike]
        for line in alike:
            line.entries[SPREAD] = Entry(max(scores) - min(scores))


def _difference(lines: Sequence[Line], others: Sequence[Line], column: str) -> dict[str, Entry]:
    """With Student's 95% interval over the seeds that both have."""
    own, theirs = ({line.seed: line.entries[column].value for line in each if line.entries} for each in (lines, others))
    gaps = [own[seed] - theirs[seed] for seed in own if seed in theirs]
    if len(gaps) < 2:
        return {}
    mean, half = fmean(gaps), student_radius(gaps)
    return {DIFFERENCE: Entry(mean, mean - half, mean + half, signed=True)}


def _explained(against: Mapping[str, str]) -> str:
    rows = defaultdict(list)
    for label, other in against.items():
        rows[other].append(label)
    pairs = [f"{other} for {' and '.join(own)}" for other, own in rows.items()] if len(rows) > 1 else list(rows)
    return f"A difference is in points, with Student's 95% interval over paired seeds, and is from {'; '.join(pairs)}"
