"""Run a table: measure its cells, store the rows, and write its LaTeX."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError
from vlmprune.core.files import checkout, make_folder
from vlmprune.core.progress import say
from vlmprune.core.results import PRUNING, Result, merge_results, read_results, results_file, timings_file
from vlmprune.models.processes import leads, processes
from vlmprune.report.build import write_overview, write_table
from vlmprune.runner.cells import Bench
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Cell, Plan
from vlmprune.runner.timing import time_cell


@dataclass
class TableRun:
    rows: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the cells that failed, and why
    files: list[Path] = field(default_factory=list)


def run_table(
    table: int | str, *, out: str | Path = "runs", update: bool = False, timed: bool = False, **options: Any
) -> TableRun:
    """Run a table into the folder `out`; `options` are the fields of `TableOptions`.

    Rows are stored after every cell, and the same call resumes. `update` also writes them to the checkout's results.
    `timed` prunes each method once more, in a process of its own, for the leaderboard's time and memory.
    """
    given = TableOptions(**options)
    plans = [Plan(table, each) for each in given.by_part(table)]
    work = Work(plans[0], Path(out), update, timed)
    for plan, (cells, tasks) in [(plan, plan.load()) for plan in plans]:
        if len(plans) > 1:
            say(f"Part {plan.grid.name}")
        work.measure(Bench(plan, tasks, work.cache), cells)
        work.time(plan, cells if timed else [])
    for root in work.roots:
        work.run.files += write_table(int(table), root, root / "tables")
        if given.label == "paper" or root != Path(out):
            work.run.files += write_overview(root, root / "tables")
    return work.run


class Work:
    """Runs cells, and stores the rows of each as it ends."""

    def __init__(self, plan: Plan, out: Path, update: bool, timed: bool) -> None:
        if update and plan.options.split == "dev":
            raise UserError("Rows on the dev split are for tuning, and are never committed. Leave out --update.")
        if timed and processes() > 1:
            raise UserError("A timing is of one process. Leave out --timed, or the launcher.")
        self.roots = ([out, checkout()] if update else [out]) if leads(plan.pruning.device) else []
        self.results = [results_file(root, plan.options.label, plan.table) for root in self.roots]
        self.timings = [timings_file(root, plan.options.label, plan.table) for root in self.roots]
        for path in self.results + self.timings:
            make_folder(path.parent)
            read_results(path)  # a damaged file is reported now, not after the first cell
        self.run, self.cache = TableRun(files=self.results[:]), Cache(out / "cache")

    def measure(self, bench: Bench, cells: Sequence[Cell], commit: bool = True) -> None:
        measure = partial(time_cell, bench.plan) if bench.plan.grid.kind == "timing" else bench.measure
        for rows in self._each(bench.plan, cells, measure):
            self.run.rows += rows
            for path in self.results[: None if commit else 1]:
                merge_results(path, rows)

    def time(self, plan: Plan, cells: Sequence[Cell]) -> None:
        """Seeds take alike, so only the first is timed."""
        cells = [cell for cell in cells if cell.job.method.steps and not (cell.draw and cell.draw.seed)]
        cells = [cell for cell in cells if _name(plan, cell) not in self.run.failures and plan.grid.kind != "timing"]
        for rows in self._each(plan, cells, partial(time_cell, plan), "Timing "):
            for path in self.timings:
                merge_results(path, [row for row in rows if row.task == PRUNING])

    def _each(
        self, plan: Plan, cells: Sequence[Cell], measure: Callable[[Cell], list[Result]], verb: str = ""
    ) -> Iterator[list[Result]]:
        start = time.monotonic()
        for number, cell in enumerate(cells):
            left = (time.monotonic() - start) / max(number, 1) * (len(cells) - number)
            say(f"[{number + 1}/{len(cells)}] {verb}{cell}" + f" (about {left / 60:.0f} min left)" * (left > 60))
            try:
                rows = measure(cell)
            except (UserError, RuntimeError, MemoryError) as error:
                if not cell.job.method.steps:
                    raise  # the other cells are compared with the dense one
                self.run.failures[verb + _name(plan, cell)] = str(error)
                traced = cell.job.method.foreign and not isinstance(error, UserError)
                say(f"{cell} failed: {traceback.format_exc() if traced else error}")
            else:
                yield rows


def _name(plan: Plan, cell: Cell) -> str:
    return ", ".join(filter(None, [plan.grid.part, str(cell)]))
