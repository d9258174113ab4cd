"""Running the cells of a table on one model in memory."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache, cached_property

import numpy as np

from vlmprune.core import __version__
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.progress import say
from vlmprune.core.results import WEIGHTS, Result
from vlmprune.eval.metrics import Metric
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
        subject = Subject(state, build, plan.scoring, self.cache, keep_pixels=True)
        metrics = {}
        for name, task in self.tasks.items():
            outputs = task.run(subject)
            if not job.method.steps:
                self.dense[name] = outputs
            metrics[name] = task.measure(outputs, self.dense[name])
            if examples := task.unparsed_examples(outputs):
                say(f"Unparsed replies, such as: {', '.join(map(repr, examples[:3]))}")
        fingerprints = {name: task.fingerprint for name, task in self.tasks.items()}
        return cell_rows(plan, cell, Pruned(**json.loads(stored.tobytes())), metrics, fingerprints)


def exactly(value: float, n: int = 1) -> Metric:
    """A count or a single reading, which has no interval."""
    return Metric(value, value, value, n)


def cell_rows(
    plan: Plan,
    cell: Cell,
    pruned: Pruned,
    metrics: Mapping[str, Mapping[str, Metric]],
    fingerprints: Mapping[str, str],
    device: str = "",
) -> list[Result]:
    """A row for each task's metrics, and one for the share of zeros in each tower."""
    job, pairs = cell.job, cell.job.calibration
    code = digest(job.method.code, digest_source("models", "data", "eval"))
    zeros = {f"zeros_{tower}": exactly(100 * pruned.zeros[tower] / n, n) for tower, n in pruned.sizes.items()}
    return [
        Result(
            table=plan.table,
            profile=plan.options.profile,
            protocol=plan.protocol.name,
            model=plan.checkpoint.name,
            model_digest=plan.checkpoint.digest[:12],
            dtype=(plan.scoring if fingerprints else plan.pruning).dtype,
            device=device,
            suite_fingerprint=digest(list(fingerprints.values()))[:12],
            budget_kind=job.budget.kind,
            ratio=job.budget.ratio,
            method=job.method.name,
            variant=cell.variant,
            seed=pairs.seed if pairs else 0,
            calib_source=pairs.name if pairs else "",
            calib_n=len(pairs or ()),
            calib_fingerprint=pairs.fingerprint[:12] if pairs else "",
            task=task,
            data_fingerprint=fingerprints.get(task, "")[:12],
            metric=name,
            value=round(metric.value, 4),
            ci_low=round(metric.low, 4),
            ci_high=round(metric.high, 4),
            n=metric.n,
            achieved=round(pruned.achieved, 6),
            eval_batch=plan.scoring.batch_size,
            code_version=f"{__version__}+{code[:8]}",
            notes="; ".join(pruned.notes),
            outcomes=metric.outcomes,
        )
        for task, found in {**metrics, WEIGHTS: zeros}.items()
        for name, metric in found.items()
    ]
