"""One cell, run in a process of its own. The order and its answer are files, so that can be on another machine."""

import json
import sys
import traceback
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vlmprune.core.cache import Cache
from vlmprune.core.errors import FAULTS, UserError
from vlmprune.core.files import read_text, write_text
from vlmprune.core.results import Result
from vlmprune.runner.cells import Bench
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Cell, Plan
from vlmprune.runner.timing import time_cell

Answer = list[Result] | str  # a cell's rows, or why it failed


def reason(error: Exception, traced: bool) -> str:
    if traced and not isinstance(error, UserError):
        traceback.print_exception(error)
    return str(error) or type(error).__name__


@dataclass(frozen=True)
class Order:
    file: Path

    @classmethod
    def write(cls, file: Path, plan: Plan, cell: Cell, cache: Path | None) -> "Order":
        """Without a cache, the cell's pruning is timed in place of being scored."""
        options = asdict(replace(plan.options, executor="local", slurm={}))
        write_text(file, json.dumps([plan.table, options, cell.name, cache], default=str))
        return cls(file)

    def __call__(self, device: str) -> None:
        table, options, name, cache = json.loads(read_text(self.file))
        answer: Any
        try:
            plan = Plan(table, TableOptions(**options | {"device": device}))
            cells, tasks = plan.load()
            (cell,) = (each for each in cells if each.name == name)
            if cache is None:
                rows = time_cell(plan, cell)
            else:
                bench = Bench(plan, tasks, Cache(Path(cache)))
                rows = bench.measure(cells[0])  # the dense outputs are what fidelity is measured against
                rows = rows if cell is cells[0] else bench.measure(cell)
            answer = [row.model_dump() for row in rows]
        except FAULTS as error:
            answer = reason(error, traced=True)
        write_text(self.file.with_suffix(".answer"), json.dumps(answer))

    def checkpoint(self, device: str) -> object:
        """What submitit requeues when a job is preempted or out of time: the same order, which the cache resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, device)

    @property
    def answer(self) -> Answer | None:
        if not (path := self.file.with_suffix(".answer")).exists():
            return None
        found = json.loads(read_text(path))
        return found if isinstance(found, str) else [Result(**row) for row in found]


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        Order(Path(sys.argv[1]))(sys.argv[2])
