"""Running the cells of a table on one model in memory."""

import gc
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np

from vlmprune.api.calibrating import EXAMPLES, counted
from vlmprune.core import __version__
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.progress import say
from vlmprune.core.results import SEARCH, WEIGHTS, Result
from vlmprune.eval.metrics import Metric
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task
from vlmprune.models.base import Adapter
from vlmprune.models.chat import Chat
from vlmprune.models.loading import DTYPES, load_model
from vlmprune.models.processes import from_each
from vlmprune.pruning.cost import Account, Meter, budgeted
from vlmprune.pruning.method import Pruned, Pruner
from vlmprune.runner.plan import Cell, Plan


class Bench:
    """Measures cells, the dense one first. What the cache holds is not computed again, nor a model built for it."""

    def __init__(self, plan: Plan, tasks: dict[str, Task], cache: Cache) -> None:
        self.plan, self.tasks, self.cache = plan, tasks, cache
        self.fingerprints = {name: task.fingerprint for name, task in tasks.items()}
        self.dense: dict[str, Outputs] = {}
        self._pruner: Pruner | None = None
        self._meters: dict[str, Meter] = {}  # by task, on the pruner's model

    def pruner(self) -> Pruner:
        if self._pruner and self._pruner.spent:
            self._pruner, self._meters = None, {}
            gc.collect()  # before a second model is loaded
        if self._pruner is None:
            self._pruner = Pruner(load_model(self.plan.checkpoint, self.plan.pruning), self.cache, sweep=True)
        return self._pruner

    def prune(self, cell: Cell) -> tuple[Adapter, Pruned]:
        pruner, plan = self.pruner(), self.plan
        model = pruner.model
        model.dtype = DTYPES[plan.pruning.dtype]
        if isinstance(model, Chat):  # a whole benchmark's images would crowd all else out of the cache
            job = cell.job
            fixed = (plan.grid.flops or "vision" not in job.towers) and not any(
                s.projector for s in job.method.schedules
            )
            model.encoded = self.cache if fixed and not plan.profile.whole_datasets else None
        return model, pruner.run(cell.job)

    def measure(self, cell: Cell, made: tuple[Adapter, Pruned] | None = None) -> list[Result]:
        """`made` is what `prune` has just given for this cell."""
        plan, job = self.plan, cell.job
        state, prune = job.states()[-1], cache(lambda: made or self.prune(cell))
        pruned = Pruned(**from_each(lambda _: self._remember(state, lambda: asdict(prune()[1])))[0])
        subject = Subject(state, lambda: prune()[0], plan.scoring, self.cache, keep_pixels=True, shared=True)
        metrics = {}
        for name, task in self.tasks.items():
            outputs = task.run(subject)
            if not job.method.steps:
                self.dense[name] = outputs
            metrics[name] = task.measure(outputs, self.dense[name])
            if examples := task.unparsed_examples(outputs):
                say(f"Unparsed replies, such as: {', '.join(map(repr, examples[:3]))}")
            if plan.grid.flops:
                key = digest(state, task.fingerprint, plan.scoring.digest, plan.profile.samples)
                metrics[name] |= self._costs(self._remember(key, partial(self._account, subject, name)))
        return cell_rows(plan, cell, pruned, metrics, self.fingerprints)

    def _remember(self, key: str, compute: Callable[[], Any]) -> Any:
        stored = self.cache.remember("outputs", key, lambda: np.frombuffer(json.dumps(compute()).encode(), np.uint8))
        return json.loads(stored.tobytes())

    def _account(self, subject: Subject, name: str) -> Account:
        """The costs on some of the task's own items, which no method has seen."""
        model, source = subject.model, self.tasks[name].source.with_images()
        if name not in self._meters:
            samples = min(self.plan.profile.samples or EXAMPLES, len(source.items))
            self._meters[name] = Meter.of(model, counted(model, source, name, samples, 0), subject.runtime.batch_size)
        return self._meters[name].account() | {"examples": self._meters[name].count}

    @staticmethod
    def _costs(account: Account) -> dict[str, Metric]:
        amounts = {"gmacs": budgeted(account) / 1e9, "parameters": account["parameters"]}
        if "prefill_macs" in account:
            amounts["gmacs_model"] = account["model_macs"] / 1e9
        else:
            amounts["gmacs_paper"] = account["paper_macs"] / 1e9
        return {name: exactly(amount, account["examples"]) for name, amount in amounts.items()}


def exactly(value: float, n: int = 1) -> Metric:
    """A count or a single reading, which has no interval."""
    return Metric(value, value, value, n)


def cell_columns(plan: Plan, cell: Cell, fingerprints: Mapping[str, str], device: str = "") -> dict[str, Any]:
    """What all the rows of a cell share, as far as is known before it runs."""
    job, pairs = cell.job, cell.job.calibration
    code = digest(job.method.code, digest_source("models", "data", "eval"))
    drawn = pairs.fingerprint if pairs else ""
    return {
        "table": plan.table,
        "part": plan.grid.part,
        "profile": plan.options.label,
        "protocol": plan.protocol.name,
        "model": plan.checkpoint.name,
        "model_digest": plan.checkpoint.digest[:12],
        "dtype": (plan.scoring if fingerprints else plan.pruning).dtype,
        "device": device,
        "suite_fingerprint": digest(list(fingerprints.values()))[:12],
        "budget_kind": job.budget.kind,
        "ratio": job.budget.ratio,
        "method": job.method.name,
        "variant": cell.variant,
        "seed": pairs.seed if pairs else 0,
        "calib_source": pairs.name if pairs else "",
        "calib_n": len(pairs or ()),
        "calib_fingerprint": (digest(drawn, job.training.fingerprint) if job.training else drawn)[:12],
        "eval_batch": plan.scoring.batch_size,
        "code_version": f"{__version__}+{code[:8]}",
        "source": job.method.source,
        "limit": str(plan.options.limit or ""),
    }


def cell_rows(
    plan: Plan,
    cell: Cell,
    pruned: Pruned,
    metrics: Mapping[str, Mapping[str, Metric]],
    fingerprints: Mapping[str, str],
    device: str = "",
) -> list[Result]:
    """A row for each task's metrics and, unless the table counts MACs, one for the share of zeros in each tower."""
    zeros = {f"zeros_{tower}": exactly(100 * pruned.zeros[tower] / n, n) for tower, n in pruned.sizes.items()}
    search = {name: exactly(amount) for name, amount in pruned.search.items()}
    shared = cell_columns(plan, cell, fingerprints, device)
    return [
        Result(
            **shared,
            train_steps=len(pruned.log),
            task=task,
            data_fingerprint=fingerprints.get(task, "")[:12],
            metric=name,
            value=round(metric.value, digits := 7 if name.startswith("gmacs") else 4),
            ci_low=round(metric.low, digits),
            ci_high=round(metric.high, digits),
            n=metric.n,
            achieved=round(pruned.achieved, 6),
            notes="; ".join(pruned.notes),
            method_class=pruned.method_class,
            outcomes=metric.outcomes,
            credits=metric.credits,
        )
        for task, found in {**metrics, WEIGHTS: {} if plan.grid.flops else zeros, SEARCH: search}.items()
        for name, metric in found.items()
    ]
