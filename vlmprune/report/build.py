"""Write every table's LaTeX, Markdown and figures from result files."""

from pathlib import Path

from vlmprune.core.definitions import defined
from vlmprune.core.errors import UserError
from vlmprune.core.files import checkout, make_folder, resource, write_text
from vlmprune.core.grid import find_grid
from vlmprune.core.progress import say
from vlmprune.core.results import read_results, results_file
from vlmprune.report.plot import plot
from vlmprune.report.render import LATEX_DOCUMENT, latex, markdown
from vlmprune.report.sheet import FIDELITY, Sheet, measured_sheets, reported_sheet


def write_report(out: str | Path = "runs", update: bool = False) -> list[Path]:
    """Rebuild `out`/tables from the results in `out` or, if it has none, from the committed ones.

    With `update`, rebuild the checkout's committed tables from its committed results.
    """
    target = checkout() if update else Path(out)
    source = target if (target / "results").is_dir() else resource()
    say(f"Reading {source / 'results'}")
    return [path for table in defined("table") for path in write_table(int(table), source, target / "tables")]


def write_table(table: int, root: Path, folder: Path) -> list[Path]:
    """One fragment and figure for the paper's numbers and for each profile, and one page with them all."""
    grid, stem = find_grid(table), f"table{table}"
    groups = {"reported": [reported_sheet(grid)]}
    for profile in reversed(grid.profiles):
        path = results_file(root, profile, table)
        if rows := read_results(path):
            groups[profile] = [_complete(sheet, path) for sheet in measured_sheets(grid, rows)]
    make_folder(folder)
    document, page = [], [f"# Table {table}: {grid.title}\n"]
    for name, sheets in groups.items():
        document.append("\n".join(map(latex, sheets)))
        write_text(folder / f"{stem}-{name}.tex", document[-1])
        plot(sheets[0], folder / f"{stem}-{name}.png")
        page += [markdown(sheets[0]), f"![Score against sparsity]({stem}-{name}.png)\n", *map(markdown, sheets[1:])]
    write_text(folder / f"{stem}.tex", LATEX_DOCUMENT % "\n".join(document))
    write_text(folder / f"{stem}.md", "\n".join(page))
    return [folder / f"{stem}.tex", folder / f"{stem}.md"]


def _complete(sheet: Sheet, path: Path) -> Sheet:
    for line in sheet.lines:
        if line.entries and (lacking := {*sheet.columns, FIDELITY} - line.entries.keys()):
            raise UserError(f"{path} lacks {min(lacking)} for {line.label} at {line.budget}. Run that cell again.")
    return sheet
