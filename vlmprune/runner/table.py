"""Run a table: measure its cells, store the rows, and write its LaTeX."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError
from vlmprune.core.files import checkout, make_folder
from vlmprune.core.progress import say
from vlmprune.core.results import Result, merge_results, read_results, results_file
from vlmprune.pruning.training.team import leads
from vlmprune.report.build import write_table
from vlmprune.runner.cells import Bench
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Cell, Plan
from vlmprune.runner.timing import time_cell


@dataclass
class TableRun:
    rows: list[Result] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the cells that failed, and why
    files: list[Path] = field(default_factory=list)


def run_table(table: int | str, *, out: str | Path = "runs", update: bool = False, **options: Any) -> TableRun:
    """Run a table into the folder `out`; `options` are the fields of `TableOptions`.

    Rows are stored after every cell, and the same call resumes. `update` also writes them to the checkout's results.
    """
    roots = [Path(out), checkout()] if update else [Path(out)]
    plans = [Plan(table, each) for each in TableOptions(**options).by_part(table)]
    roots = roots if leads(plans[0].pruning.device) else []
    files = [results_file(root, plans[0].options.profile, int(table)) for root in roots]
    for path in files:
        make_folder(path.parent)
        read_results(path)  # a damaged file is reported now, not after the first cell
    run, cache = TableRun(files=files[:]), Cache(Path(out) / "cache")
    for plan, (cells, tasks) in [(plan, plan.load()) for plan in plans]:
        if len(plans) > 1:
            say(f"Part {plan.grid.name}")
        _run_cells(Bench(plan, tasks, cache), cells, run, files)
    for root in roots:
        run.files += write_table(int(table), root, root / "tables")
    return run


def _run_cells(bench: Bench, cells: list[Cell], run: TableRun, files: list[Path]) -> None:
    plan, start = bench.plan, time.monotonic()
    for number, cell in enumerate(cells):
        left = (time.monotonic() - start) / max(number, 1) * (len(cells) - number)
        say(f"[{number + 1}/{len(cells)}] {cell}" + (f" (about {left / 60:.0f} min left)" if left > 60 else ""))
        try:
            rows = time_cell(plan, cell) if plan.grid.kind == "timing" else bench.measure(cell)
        except (UserError, RuntimeError, MemoryError) as error:
            if not cell.job.method.steps:
                raise  # the other cells are compared with the dense one
            run.failures[", ".join(filter(None, [plan.grid.part, str(cell)]))] = str(error)
            say(f"{cell} failed: {error}")
            continue
        run.rows += rows
        for path in files:
            merge_results(path, rows)
