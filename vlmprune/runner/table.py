"""Run a table: measure its cells, store the rows, and write its LaTeX."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from vlmprune.core.cache import Cache
from vlmprune.core.errors import FAULTS, UserError
from vlmprune.core.files import checkout, make_folder
from vlmprune.core.progress import say
from vlmprune.core.results import PRUNING, Result, merge_results, read_results, results_file, timings_file
from vlmprune.models.processes import leads, processes
from vlmprune.report.build import write_overview, write_table
from vlmprune.runner.cells import Bench
from vlmprune.runner.executors import check_slurm, exiting_on_signals, on_devices, on_slurm
from vlmprune.runner.options import TableOptions
from vlmprune.runner.orders import Answer, Order, reason
from vlmprune.runner.plan import Cell, Plan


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
        if processes() > 1 and (plan.options.remote or len(plan.devices) > 1):
            raise UserError(
                "A launcher's processes share each cell. Leave it out to spread cells over devices or jobs."
            )
        if plan.options.remote:
            check_slurm(plan.options.slurm)
        self.roots = ([out, checkout()] if update else [out]) if leads(plan.pruning.device) else []
        self.results = [results_file(root, plan.options.label, plan.table) for root in self.roots]
        self.timings = [timings_file(root, plan.options.label, plan.table) for root in self.roots]
        for path in self.results + self.timings:
            make_folder(path.parent)
            read_results(path)  # a damaged file is reported now, not after the first cell
        self.run, self.cache = TableRun(files=self.results[:]), Cache(out / "cache")
        self.jobs = out.absolute() / "jobs"

    def measure(self, bench: Bench, cells: Sequence[Cell], commit: bool = True) -> None:
        plan = bench.plan
        if plan.grid.kind == "timing":
            answers = self._apart(plan, cells, None)
        elif plan.options.remote or len(plan.devices) > 1:
            stages = groupby(cells, lambda cell: bool(cell.job.method.steps))  # the others wait for the dense one
            answers = chain.from_iterable(self._apart(plan, list(own), self.cache.folder) for _, own in stages)
        else:
            answers = _here(bench, cells)
        for rows in self._successes(plan, answers):
            self.run.rows += rows
            for path in self.results[: None if commit else 1]:
                merge_results(path, rows)

    def time(self, plan: Plan, cells: Sequence[Cell]) -> None:
        """Seeds take alike, so only the first is timed."""
        cells = [cell for cell in cells if cell.job.method.steps and not (cell.draw and cell.draw.seed)]
        cells = [cell for cell in cells if _name(plan, cell) not in self.run.failures and plan.grid.kind != "timing"]
        for rows in self._successes(plan, self._apart(plan, cells, None), "Timing "):
            for path in self.timings:
                merge_results(path, [row for row in rows if row.task == PRUNING])

    def _apart(self, plan: Plan, cells: Sequence[Cell], cache: Path | None) -> Iterator[tuple[Cell, Answer]]:
        """Each in a process of its own. Without a cache they are timed, and so one at a time on this machine."""
        if not cells:
            return
        say(f"{'Running' if cache else 'Timing'} {cells[0] if len(cells) == 1 else f'{len(cells)} cells'}")
        with TemporaryDirectory(dir=make_folder(self.jobs)) as folder:
            orders = [Order.write(Path(folder, f"{n}.json"), plan, cell, cache) for n, cell in enumerate(cells)]
            if plan.options.remote:
                answers = on_slurm(orders, plan.devices[0], plan.options.slurm, self.jobs)
            else:
                answers = on_devices(orders, plan.devices[: None if cache else 1])
            with exiting_on_signals(), closing(answers):
                for number, (index, answer) in enumerate(answers, start=1):
                    say(f"[{number}/{len(cells)}] {cells[index]} has ended")
                    yield cells[index], answer

    def _successes(self, plan: Plan, answers: Iterable[tuple[Cell, Answer]], verb: str = "") -> Iterator[list[Result]]:
        for cell, answer in answers:
            if not isinstance(answer, str):
                yield answer
            elif cell.job.method.steps:
                self.run.failures[verb + _name(plan, cell)] = answer
                say(f"{cell} failed: {answer}")
            else:
                raise UserError(f"The dense model, with which the others are compared, failed: {answer}")


def _here(bench: Bench, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Answer]]:
    start = time.monotonic()
    for number, cell in enumerate(cells):
        left = (time.monotonic() - start) / max(number, 1) * (len(cells) - number)
        say(f"[{number + 1}/{len(cells)}] {cell}" + f" (about {left / 60:.0f} min left)" * (left > 60))
        answer: Answer
        try:
            answer = bench.measure(cell)
        except FAULTS as error:
            if not cell.job.method.steps:
                raise
            answer = reason(error, traced=cell.job.method.foreign)
        yield cell, answer


def _name(plan: Plan, cell: Cell) -> str:
    return ", ".join(filter(None, [plan.grid.part, str(cell)]))
