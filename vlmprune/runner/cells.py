"""Running the cells of a table on one model in memory."""

import json
from dataclasses import asdict
from functools import cache, cached_property

import numpy as np

from vlmprune.core import __version__
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.results import Result
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task
from vlmprune.models.base import Adapter
from vlmprune.models.loading import DTYPES, load_model
from vlmprune.pruning.method import Pruned, Pruner
from vlmprune.runner.plan import Cell, Plan


class Bench:
    """Measures cells, the dense one first. What the cache holds is not computed again, nor a model built for it."""

    def __init__(self, plan: Plan, tasks: dict[str, Task], cache: Cache) -> None:
        self.plan, self.tasks, self.cache = plan, tasks, cache
        self.dense: dict[str, Outputs] = {}

    @cached_property
    def pruner(self) -> Pruner:
        return Pruner(load_model(self.plan.checkpoint, self.plan.pruning), self.cache, sweep=True)

    def measure(self, cell: Cell) -> list[Result]:
        plan, job = self.plan, cell.job
        state = job.states()[-1]

        @cache
        def prune() -> Pruned:
            self.pruner.model.dtype = DTYPES[plan.pruning.dtype]
            return self.pruner.run(job)

        def build() -> Adapter:
            prune()
            return self.pruner.model

        stored = self.cache.remember(
            "outputs", state, lambda: np.frombuffer(json.dumps(asdict(prune())).encode(), np.uint8)
        )
        pruned = Pruned(**json.loads(stored.tobytes()))
        subject = Subject(state, build, plan.scoring, self.cache, keep_pixels=True)
        code = digest(job.method.code, digest_source("models", "data", "eval"))
        rows = []
        for name, task in self.tasks.items():
            outputs = task.run(subject)
            if not job.method.steps:
                self.dense[name] = outputs
            rows += [
                Result(
                    table=plan.table,
                    profile=plan.options.profile,
                    protocol=plan.protocol.name,
                    model=plan.checkpoint.name,
                    model_digest=plan.checkpoint.digest[:12],
                    dtype=plan.scoring.dtype,
                    suite_fingerprint=digest([each.fingerprint for each in self.tasks.values()])[:12],
                    budget_kind=job.budget.kind,
                    ratio=job.budget.ratio,
                    method=job.method.name,
                    variant=cell.variant,
                    seed=cell.seed,
                    calib_source=job.calibration.name if job.calibration else "",
                    calib_n=len(job.calibration or ()),
                    calib_fingerprint=job.calibration.fingerprint[:12] if job.calibration else "",
                    task=name,
                    data_fingerprint=task.fingerprint[:12],
                    metric=metric_name,
                    value=round(metric.value, 4),
                    ci_low=round(metric.low, 4),
                    ci_high=round(metric.high, 4),
                    n=metric.n,
                    achieved=round(pruned.sparsity, 6),
                    eval_batch=plan.scoring.batch_size,
                    code_version=f"{__version__}+{code[:8]}",
                    notes="; ".join(pruned.notes),
                    outcomes=metric.outcomes,
                )
                for metric_name, metric in task.measure(outputs, self.dense[name]).items()
            ]
        return rows
