"""A paper's own table."""

from vlmprune.core.files import resource
from vlmprune.core.grid import Grid, Reported, Variant
from vlmprune.core.records import read_rows
from vlmprune.report.sheet import MEAN, Entry, Line, Sheet

Place = tuple[str, float | None, str]  # a line's label and ratio, and a column's title


def reported_rows(grid: Grid) -> list[tuple[Place, dict[str, str]]]:
    """Those of the paper's table, the most trusted source first."""
    if (paper := grid.reported) is None:
        return []
    titles, found = _titles(grid, paper), []
    for row in read_rows(resource("results", "reported", paper.file)):
        if (
            row["paper_table"] in (paper.table, *paper.table.split(" and "))
            and row["model"] in (paper.model, "")
            and (paper.variants is None or row["variant"] in paper.variants)
            and (title := titles.get((row["dataset"], row["metric"])))
        ):
            label, share = (
                ", ".join(filter(None, [row["method"], row["variant"]])),
                row["ratio" if grid.flops else "sparsity"],
            )
            found.append(((label, float(share) if share else None, title), row))
    return sorted(found, key=lambda each: paper.sources.index(each[1]["source"]))


def _titles(grid: Grid, paper: Reported) -> dict[tuple[str, str], str]:
    return {column.reported: column.title for column in paper.columns or grid.columns if column.reported}


def reported_sheet(grid: Grid) -> Sheet:
    """Where our sources disagree on a cell, the caption says so."""
    if (paper := grid.reported) is None:
        return Sheet("", "", "", [], [], [])
    titles = _titles(grid, paper)
    ours = list(dict.fromkeys(variant.reported for variant in [Variant.plain("dense"), *grid.variants()]))
    lines: dict[tuple[str, float | None], Line] = {}
    conflicts = []
    for (label, ratio, title), row in reported_rows(grid):
        method, variant = row["method"], row["variant"]
        blank = Line(method, label, "flops" if grid.flops else "sparsity", ratio, variant=variant, title=label)
        line = lines.setdefault((label, ratio), blank)
        entry = Entry(float(row["value"]), digits=len(row["value"].partition(".")[2]) and 2)
        if line.entries.setdefault(title, entry).value != entry.value:
            conflicts.append(f" The {row['source']} has {row['value']} for {method}'s {title} at {line.budget}.")
    columns = list(titles.values())
    details = [MEAN] * (grid.mean and len(columns) > 1)
    for line in lines.values() if details else ():
        line.add_mean(columns, digits=2)
    kind, _, subject = paper.table.partition(": ")
    name = f"the {subject} {kind}" if subject else kind
    caption = (
        f"Reported, not measured here: {name} of {paper.paper}, on {paper.model}, under the published protocol. "
        f"Copied from the {' and the '.join(paper.sources)}.{''.join(conflicts)} {paper.note}"
    )
    rank = {key: index for index, key in enumerate(ours)}
    ordered = sorted(
        lines.values(), key=lambda line: (line.ratio or 0, rank.get((line.method, line.variant), len(rank)))
    )
    return Sheet("Reported by the paper", paper.model, caption.strip(), columns, details, ordered)
