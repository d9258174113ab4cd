"""Boards as text, Markdown, LaTeX and one HTML page."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from vlmprune.core.files import read_text
from vlmprune.report.board import Board, Place
from vlmprune.report.render import escape_markdown, latex_table, markdown_table
from vlmprune.report.standing import Entrant

Table = tuple[list[str], list[list[str]]]
LEGEND = (
    "Intervals are 95%, over the test items and any seeds. A method is tied with those from which its paired "
    "difference is within noise. Retention is the share of the dense model's score, and fidelity the cosine to its "
    "outputs. Time and peak memory are those of pruning. A method that misses its budget is not ranked."
)


def ranking(board: Board) -> Table:
    """Without the columns in which no row has anything."""
    devices = {place.timing.device for place in board.places.values() if place.timing}
    rows = [_cells(board, place, len(devices) > 1) for place in board.places.values()]
    header = [title for title in rows[0] if any(row[title] for row in rows)]
    return header, [[row[title] for title in header] for row in rows]


def leads(board: Board, entrant: Entrant) -> Table:
    rows = [
        [
            place.label,
            *gap.signed.split(", "),
            ("within noise", "better", "worse")[gap.sign] + ", unpaired" * (not gap.paired),
        ]
        for place, gap in board.differences(entrant)
    ]
    return [f"{board.places[entrant].label} minus", "Points", "95% interval", "Verdict"], rows


def caption(board: Board) -> str:
    places = board.places.values()
    devices = {place.timing.device for place in places if place.timing}
    missed = [f" {place.label} is not ranked: {place.missed}." for place in places if place.missed]
    return board.caption + (f" Timed on {min(devices)}." if len(devices) == 1 else "") + "".join(missed)


def _cells(board: Board, place: Place, name_device: bool) -> dict[str, str]:
    score, timing, dense = place.score, place.timing, place.method == "dense"
    where = [f"at {timing.budget}"] * (timing.budget not in (str(board.budget), "0%")) if timing else []
    where += [timing.device] if timing and name_device else []
    return {
        "Rank": str(place.rank or ("missed" if place.missed else "")),
        "Method": place.label,
        "Class": "" if dense else place.method_class or "unknown",
        "Score": f"{score.value:.1f} ({score.low:.1f}–{score.high:.1f})",
        "Tied with": ", ".join(map(str, place.ties)),
        "Retention": "" if place.retention is None else f"{place.retention:.1f}%",
        "Fidelity": "" if place.fidelity is None else f"{place.fidelity:.3f}",
        "Removed": f"{place.achieved:.1%}",
        "On test items": "" if place.saved is None else f"{place.saved:z.1%}",
        "GMACs": "" if place.gmacs is None else f"{place.gmacs:.3g}",
        "Seeds": str(place.seeds) * (place.seeds > 1),
        "Seconds": f"{timing.seconds:,.0f}" + f" ({'; '.join(where)})" * bool(where)
        if timing
        else "not timed" * (not dense),
        "Peak GB": f"{timing.gigabytes:.1f}" if timing else "",
    }


def as_markdown(table: Table) -> str:
    header, *rows = ([escape_markdown(cell) for cell in row] for row in [table[0], *table[1]])
    return markdown_table(header, rows)


def as_latex(board: Board, challengers: Sequence[Entrant]) -> str:
    tables = [latex_table(f"{board.title}. {caption(board)} {LEGEND}", *ranking(board))]
    lead = f"{board.title}: differences in score, with 95% intervals."
    return "\n".join(tables + [latex_table(lead, *leads(board, each)) for each in challengers])


def as_data(board: Board) -> dict[str, Any]:
    about = {
        name: getattr(board, name) for name in ("table", "profile", "model", "protocol", "family", "title", "heading")
    }
    about |= {"part": board.grid.part, "budget": str(board.budget), "caption": caption(board)}
    return about | {"rows": [asdict(place) for place in board.places.values()]}


def markdown_page(boards: Sequence[Board]) -> str:
    page = ["# Leaderboard", f"Measured by vlmprune. {LEGEND}"]
    page.append("`leaderboard.html`, beside this file, also sorts, filters, plots, and gives the command for each row.")
    for heading, own in groupby(boards, key=lambda board: board.heading):
        page.append(f"## {escape_markdown(heading)}")
        for board in own:
            page += [
                f"### {escape_markdown(board.title)}",
                escape_markdown(caption(board)),
                as_markdown(ranking(board)),
            ]
    return "\n\n".join(page) + "\n"


def headline(boards: Sequence[Board]) -> str:
    """For the README: the middle budget of Table 1's largest committed run."""
    own = [b for b in boards if b.table == 1 and b.protocol == "standard" and not b.budget.pattern]
    own = [board for board in own if board.family == own[0].family]
    board = own[len(own) // 2]
    return f"{escape_markdown(f'{board.title}. {caption(board)}')}\n\n{as_markdown(ranking(board))}"


def html_page(boards: Sequence[Board]) -> str:
    """The data is JSON in which no tag can start, and the page only ever sets it as text."""
    data = {"legend": LEGEND, "boards": [_rounded(as_data(board)) for board in boards]}
    text = json.dumps(data, separators=(",", ":")).replace("<", r"\u003c").replace('{"method":', '\n{"method":')
    return read_text(Path(__file__).with_name("leaderboard.html")).replace('"DATA"', text)


def _rounded(value: Any) -> Any:
    """So that the page is the same wherever it is built."""
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
