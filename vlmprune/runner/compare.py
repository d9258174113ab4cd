"""Rank new methods on a table's leaderboard, running only what the committed results lack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder, resource, write_text
from vlmprune.core.grid import all_parts, find_grid
from vlmprune.core.progress import say
from vlmprune.core.recipe import CONTRIBUTED, source_of
from vlmprune.core.results import KEY, Result, latest, merge_results, read_results, results_file
from vlmprune.report import leaderboard
from vlmprune.report.board import Board, all_boards, boards, known_timings
from vlmprune.report.build import write_overview, write_table
from vlmprune.report.compare import compare as compare_rows
from vlmprune.report.measured import measured_sheets
from vlmprune.report.render import LATEX_DOCUMENT, latex
from vlmprune.report.standing import Entrant
from vlmprune.runner.cells import Bench, cell_columns
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Cell, Plan
from vlmprune.runner.table import Work


@dataclass(frozen=True)
class Comparison:
    boards: list[Board]  # one for each budget
    newcomers: set[tuple[str, str]]  # by method and variant
    ran: list[str]  # the cells that the committed results did not answer for
    failures: dict[str, str]
    files: list[Path]

    def challengers(self, board: Board) -> list[Entrant]:
        return [each for each, place in board.places.items() if (place.method, place.variant) in self.newcomers]


def compare(
    challengers: str | Path | Sequence[str | Path],
    table: int | str,
    *,
    out: str | Path = "runs",
    update: bool = False,
    timed: bool | None = None,
    **options: Any,
) -> Comparison:
    """`options` are the fields of `TableOptions`: `methods` narrows the baselines, and `settings` are the challengers'.

    Unless `timed` is given, a challenger that does not train is pruned once more to time it, except on the dev split.
    """
    plan = plan_comparison(challengers, table, update, options)
    work, (cells, tasks) = Work(plan, Path(out), update, bool(timed)), plan.load()
    bench = Bench(plan, tasks, work.cache)
    ours = [cell for cell in cells if cell.challenges]
    work.measure(bench, cells[:1], commit=False)  # the dense outputs are what fidelity is measured against
    committed = _committed(plan, work.run.rows, update)
    for path in [] if committed else work.results[1:]:
        merge_results(path, work.run.rows)
    work.measure(bench, ours)
    known = {cell.name: _rows_of(cell, bench, committed) for cell in cells[1:] if not cell.challenges}
    missing = [cell for cell in cells if known.get(cell.name) == []]
    if missing:
        say(f"No committed row has this model, data and budget for {len(missing)} baseline cells, so they run once.")
        work.measure(bench, missing)
    if timed or (timed is None and plan.options.split == "test"):
        work.time(
            plan, [cell for cell in ours if timed or _wants_timing(cell, plan, resource() if update else Path(out))]
        )
    rows = latest(
        [*_submitted(plan, committed, cells), *(row for own in known.values() for row in own), *work.run.rows]
    )
    found = boards(plan.grid, rows, known_timings(Path(out), plan.options.label, plan.table))
    newcomers = {(cell.job.method.name, cell.variant) for cell in ours}
    ran = [cell.name for cell in [cells[0], *ours, *missing]]
    result = Comparison(found, newcomers, ran, work.run.failures, work.run.files)
    for root in work.roots[:1]:
        result.files.extend(_write(result, plan, rows, root))
    for root in work.roots[1:]:
        result.files.extend([*write_table(plan.table, root, root / "tables"), *write_overview(root, root / "tables")])
    return result


def plan_comparison(
    challengers: str | Path | Sequence[str | Path],
    table: int | str,
    update: bool,
    options: dict[str, Any],
    dry: bool = False,
) -> Plan:
    named = [challengers] if isinstance(challengers, str | Path) else list(challengers)
    if not find_grid(table, options.get("part")).ranks:
        ranking = dict.fromkeys(str(number) for number, grid in all_parts() if grid.ranks)
        raise UserError(f"Table {table} has no leaderboard. Choose from: {', '.join(ranking)}.")
    for each in named if update else ():
        if source_of(each) and not source_of(each).startswith(f"{CONTRIBUTED}/"):
            raise UserError(f"A committed row needs its code. Move {source_of(each)} into {resource(CONTRIBUTED)}.")
    given = TableOptions(**options, challengers=named)
    plan = Plan(table, replace(given, protocol=given.protocol or "standard"), dry=dry)
    if not any(cell.challenges for cell in plan.cells):
        raise UserError("Name a method to compare, other than dense, that can reach the table's ratios.")
    return plan


def _committed(plan: Plan, dense: Sequence[Result], update: bool) -> list[Result]:
    """Those on this board, provided that the dense model scores here as it did there."""
    rows = read_results(results_file(resource(), plan.options.label, plan.table))
    rows = [row for row in rows if row.board == dense[0].board]
    if not compare_rows(plan.grid, dense, [row for row in rows if row.method == "dense"], with_paper=False).differing:
        return rows
    fault = "dense model scores otherwise here than in the committed rows"
    if update:
        raise UserError(f"The {fault}, so no row from here can join them. `vlmprune check` may show why.")
    say(f"Note: the {fault}, so those are not used.")
    return []


def _rows_of(cell: Cell, bench: Bench, rows: Sequence[Result]) -> list[Result]:
    wanted = cell_columns(bench.plan, cell, bench.fingerprints)
    if cell.job.method.trains and bench.plan.profile.steps:
        wanted["train_steps"] = bench.plan.profile.steps
    columns = [column for column in KEY if column in wanted] + ["eval_batch"] * cell.job.method.trains
    return [row for row in rows if all(getattr(row, column) == wanted[column] for column in columns)]


def _submitted(plan: Plan, committed: Sequence[Result], cells: Sequence[Cell]) -> list[Result]:
    """Other people's rows at these budgets and seeds. They are never run here."""
    settings = {(c.job.budget.kind, c.job.budget.ratio, c.draw.seed if c.draw else 0) for c in cells}
    names = {cell.job.method.name for cell in cells}
    rows = [row for row in committed if row.source and row.method not in names and plan.options.methods is None]
    return [row for row in rows if (row.budget_kind, row.ratio, row.seed) in settings]


def _wants_timing(cell: Cell, plan: Plan, out: Path) -> bool:
    """Not if this very code has been timed."""
    wanted = cell_columns(plan, cell, {})
    del wanted["device"]
    timings = known_timings(out, plan.options.label, plan.table)
    return not cell.job.method.trains and not any(wanted.items() <= dict(row).items() for row in timings)


def _write(result: Comparison, plan: Plan, rows: Sequence[Result], root: Path) -> list[Path]:
    """A fragment with the table's own columns, a document with the ranks and differences too, and the page."""
    folder = make_folder(root / "tables")
    stem = "-".join(filter(None, [f"compare{plan.table}", plan.grid.part, plan.options.label]))
    table = "\n".join(map(latex, measured_sheets(plan.grid, rows, show_missing=False)))
    ranks = [leaderboard.as_latex(board, result.challengers(board)) for board in result.boards]
    others = [board for board in all_boards(root) if board.family not in {each.family for each in result.boards}]
    texts = {
        f"{stem}.tex": table,
        f"{stem}-document.tex": LATEX_DOCUMENT % "\\clearpage\n".join([table, *ranks]),
        f"{stem}.html": leaderboard.html_page([*result.boards, *others]),
    }
    for name, text in texts.items():
        write_text(folder / name, text)
    return [folder / name for name in texts]
