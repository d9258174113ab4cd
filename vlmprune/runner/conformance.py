"""Try a method on tiny random models, for the faults that would spoil a long run."""

import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from vlmprune.api.calibrating import counted
from vlmprune.api.training import training
from vlmprune.core.budget import DENSE, Budget
from vlmprune.core.cache import Cache
from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder
from vlmprune.core.protocol import STANDARD
from vlmprune.data.examples import hold_out
from vlmprune.data.sources import open_source
from vlmprune.eval.metrics import Array
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models import tiny
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime, load_model, skeleton
from vlmprune.pruning.method import Job, Method, Pruner

MODELS = {  # each with its task, and with enough image tokens to meet a budget closely
    "CLIP": (lambda folder: tiny.clip(folder, side=80), "photos"),
    "LLaVA": (lambda folder: tiny.llava(folder, side=80, num_hidden_layers=8), "vqav2"),
}
BUDGETS = [Budget(0.5), Budget(0.5, (2, 4)), Budget(0.3, flops=True)]
SAMPLES, ITEMS, STEPS, BATCH = 4, 3, 16, 2


@dataclass(frozen=True)
class Trial:
    model: str
    budget: str
    verdict: str  # passed, failed, or refused if the method says that it does not apply
    detail: str  # its class, or why


def check_method(
    method: str | Path, *, settings: Mapping[str, Any] | None = None, device: str | None = None
) -> list[Trial]:
    """A trial for each model and each kind of budget that it takes. A method conforms if one passes and none fails."""
    recipe, runtime = Method.read(method, "standard", settings), Runtime.choose(device, batch_size=BATCH)
    if not recipe.steps:
        raise UserError(f"{recipe.name} has no steps, so there is nothing to check.")
    if recipe.trains:
        recipe = Method.read(method, "standard", {"train.batch": BATCH, "train.checks": 1, **(settings or {})})
    counts_macs = "prompts" in recipe.needs(DENSE)
    budgets = [budget for budget in BUDGETS if budget.flops == counts_macs] if recipe.removes else [DENSE]
    with TemporaryDirectory() as scratch, torch.random.fork_rng([]):
        return [trial for name in MODELS for trial in _trials(name, recipe, budgets, runtime, Path(scratch))]


def _trials(name: str, method: Method, budgets: list[Budget], runtime: Runtime, scratch: Path) -> Iterator[Trial]:
    build, task_name = MODELS[name]
    checkpoint, photos = locate(build(scratch / name)), open_source("photos", "calib")
    shapes, definition = skeleton(checkpoint), find_task(task_name)
    items = open_source(f"{definition.dataset}/demo")
    task = Task.build(definition, items, STANDARD, TaskOptions(ITEMS))
    pairs = counted(shapes, photos, None, SAMPLES, 0)
    lessons = training(shapes, hold_out(photos), None, runtime, STEPS) if method.trains else None
    for number, budget in enumerate(budgets):
        job = Job(checkpoint, runtime, method, budget, tuple(shapes.towers), pairs, training=lessons)
        try:
            job.check(shapes)
        except UserError as error:
            yield Trial(name, str(budget), "refused", str(error))
            continue
        try:
            verdict, detail = "passed", _try(job, task, scratch / f"{name}-{number}")
        except UserError as error:
            verdict, detail = "failed", str(error)
        except Exception:  # the method's own, which its author wants to see whole
            verdict, detail = "failed", traceback.format_exc()
        yield Trial(name, str(budget), verdict, detail)


def _try(job: Job, task: Task, folder: Path) -> str:
    """The method's class, or else an error."""
    job = job if job.method.reads_data(job.budget) else replace(job, calibration=None)

    def outputs(model: Adapter, batch_size: int = BATCH) -> dict[str, Array]:
        found = task.run(Subject.as_it_is(model, replace(job.runtime, batch_size=batch_size)))
        return {name: values for name, values in found.items() if values.dtype != object}

    def require(others: dict[str, Array], tolerance: float, fault: str) -> None:
        if not all(np.allclose(first[name], others[name], rtol=0, atol=tolerance) for name in first):
            raise UserError(fault)

    model, again = (load_model(job.checkpoint, job.runtime) for _ in range(2))
    pruned = Pruner(model, Cache(None), sweep=True).run(job)
    rounding = 0.0  # a row's count may be rounded down, which shows in rows as short as these
    if job.budget.kind == "sparsity":
        rounding = sum(len(layer.weight) for layer in model.layers) / sum(pruned.sizes.values())
    met = job.budget.is_met(pruned.achieved) or 0 < job.budget.ratio - pruned.achieved <= rounding
    if job.method.removes and not met:
        raise UserError(f"It misses its budget: {job.budget.shortfall(pruned.achieved)}.")
    first = outputs(model)
    Pruner(again, Cache(None)).run(job)
    require(outputs(again), 1e-5, "A second run gives another model. Seed what is random, as from context.seed.")
    if not model.depends_on_batch:
        require(outputs(model, 1), 1e-2, "An item's outputs depend on the others in its batch.")
    model.save(make_folder(folder))
    require(outputs(load_model(locate(folder), job.runtime)), 1e-5, "Saved and loaded again, it gives other outputs.")
    return pruned.method_class
