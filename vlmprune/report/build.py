"""Write every table's LaTeX, Markdown and figures from result files."""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

from vlmprune.core.definitions import defined
from vlmprune.core.dispersion import Dispersion, dispersion_file
from vlmprune.core.errors import UserError
from vlmprune.core.files import checkout, make_folder, read_text, resource, write_text
from vlmprune.core.grid import DEV, Grid, find_grid, find_parts
from vlmprune.core.points import Point, points_file
from vlmprune.core.progress import say
from vlmprune.core.results import read_results, results_file
from vlmprune.report import comp_figures, dispersion, leaderboard
from vlmprune.report.board import Board, all_boards
from vlmprune.report.measured import measured_sheets
from vlmprune.report.plot import PLOTS, draw
from vlmprune.report.render import LATEX_DOCUMENT, escape_markdown, latex, markdown
from vlmprune.report.reported import reported_sheet
from vlmprune.report.seeds import over_seeds
from vlmprune.report.sheet import FIDELITY, Sheet
from vlmprune.report.verdicts import verdicts_page

README = "README.md"
MARKS = "<!-- leaderboard -->", "<!-- /leaderboard -->"


def write_report(out: str | Path = "runs", update: bool = False) -> list[Path]:
    """Rebuild `out`/tables from the results in `out` or, if it has none, from the committed ones.

    With `update`, rebuild the checkout's committed tables from its committed results.
    """
    target = checkout() if update else Path(out)
    source = target if (target / "results").is_dir() else resource()
    say(f"Reading {source / 'results'}")
    return write_all(source, target / "tables")


def write_all(root: Path, folder: Path) -> list[Path]:
    files = [path for table in sorted(map(int, defined("table"))) for path in write_table(table, root, folder)]
    return files + write_figures(root, folder) + write_overview(root, folder)


def write_overview(root: Path, folder: Path) -> list[Path]:
    """The leaderboard and the verdicts, of the committed results with those in `root`."""
    boards = all_boards(root)
    pages = {
        folder / "leaderboard.md": leaderboard.markdown_page(boards),
        folder / "leaderboard.html": leaderboard.html_page(boards),
        folder / "verdicts.md": verdicts_page(root),
    }
    if folder.resolve() == resource("tables") and (readme := resource(README)).exists():
        pages[readme] = with_headline(read_text(readme), boards)
    for path, text in pages.items():
        write_text(path, text)
    return list(pages)


def with_headline(readme: str, boards: list[Board]) -> str:
    before, _, rest = readme.partition(MARKS[0])
    _, found, after = rest.partition(MARKS[1])
    if not found:
        raise UserError(f"{README} has lost the lines {' and '.join(MARKS)}, between which its headline is written.")
    return f"{before}{MARKS[0]}\n{leaderboard.headline(boards)}\n{MARKS[1]}{after}"


def write_table(table: int, root: Path, folder: Path) -> list[Path]:
    """One fragment and figure for the paper's numbers and for each profile, and one page with them all."""
    parts, stem = find_parts(table).values(), f"table{table}"
    make_folder(folder)
    fragments: dict[str, list[str]] = defaultdict(list)
    page = []
    for grid in parts:
        page.append(f"# Table {table}: {grid.title}\n")
        for name, sheets in _sheets(grid, table, root).items():
            fragments[name] += map(latex, sheets)
            page.append(markdown(sheets[0]))
            if name != "reported" or grid.kind == "sweep":
                figure = "-".join(filter(None, [stem, grid.part, name])) + ".png"
                draw(PLOTS[grid.kind], sheets[0], folder / figure)
                page.append(f"![The table above as a figure]({figure})\n")
            page += map(markdown, sheets[1:])
    document = ["\n".join(own) for own in fragments.values()]
    for name, text in zip(fragments, document, strict=True):
        write_text(folder / f"{stem}-{name}.tex", text)
    write_text(folder / f"{stem}.tex", LATEX_DOCUMENT % "\n".join(document))
    write_text(folder / f"{stem}.md", "\n".join(page))
    return [folder / f"{stem}.tex", folder / f"{stem}.md"]


def _sheets(grid: Grid, table: int, root: Path) -> dict[str, list[Sheet]]:
    """The paper's, if our sources have any of its cells, and each profile's."""
    groups = {"reported": [reported]} if (reported := reported_sheet(grid)).lines else {}
    for profile in (name + split for name in reversed(grid.profiles) for split in ("", DEV)):
        path = results_file(root, profile, table)
        if rows := [row for row in read_results(path) if row.part == grid.part]:
            sheets = [_complete(sheet, path) for sheet in measured_sheets(grid, rows)]
            joined = grid.kind == "calibration" or (grid.against and any(row.seed for row in rows))
            groups[profile] = [over_seeds(grid, sheet) for sheet in sheets] if joined else sheets
    return groups


def write_figures(root: Path, folder: Path) -> list[Path]:
    """A page for each paper's figures, if they have been measured."""
    pages: dict[tuple[str, str], list[str]] = defaultdict(list)
    for profile in reversed(find_grid(1).profiles):
        runs = groupby(Dispersion.read(dispersion_file(root, profile)), key=lambda row: row.run)
        for number, rows in enumerate((list(rows) for _, rows in runs), start=1):
            name = f"dispersion-{profile}{f'-{number}' * (number > 1)}.png"
            draw(dispersion.plot, rows, make_folder(folder) / name)
            page = pages["dispersion.md", "Activation dispersion by modality"]
            page += [f"## Measured: {profile} profile\n", f"{escape_markdown(dispersion.caption(rows))}\n"]
            page += [f"![Activation dispersion]({name})\n", f"{dispersion.summary(rows)}\n"]
        for number, (_, points) in enumerate(groupby(Point.read(points_file(root, profile)), lambda p: p.model), 1):
            page = pages["comp-figures.md", "CoMP's figures"]
            page.append(f"## Measured: {profile} profile\n")
            page += comp_figures.section(list(points), profile + f"-{number}" * (number > 1), make_folder(folder))
    for (name, title), page in pages.items():
        write_text(folder / name, "\n".join([f"# {title}\n", *page]))
    return [folder / name for name, _ in pages]


def _complete(sheet: Sheet, path: Path) -> Sheet:
    for line in sheet.lines:
        if line.entries and (lacking := {*sheet.columns, *{FIDELITY} & {*sheet.details}} - line.entries.keys()):
            raise UserError(f"{path} lacks {min(lacking)} for {line.label} at {line.budget}. Run that cell again.")
    return sheet
