"""What a table needs, without running it."""

import time

import torch

from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.eval.task import Task
from vlmprune.models.abilities import Matcher
from vlmprune.models.kernels import linear
from vlmprune.pruning.memory import check_room, plan_memory
from vlmprune.pruning.method import Job
from vlmprune.runner.plan import Plan

EFFICIENCY = 0.75  # the share of a forward pass that its matrix products take
UNKNOWN_EXAMPLES = 600_000  # in a training set of no fixed size: about as many as COCO's captions or LLaVA's mixture


def dry_run(plan: Plan) -> str:
    """Check the inputs that are on disk, and describe the cells, downloads, memory and time."""
    if plan.options.remote:
        raise UserError("--dry-run measures the device that it runs on. Start it with srun, without --executor.")
    shapes, whole = plan.shapes, plan.profile.whole_datasets
    parameters = sum(parameter.numel() for parameter in shapes.model.parameters())
    layers = [layer for tower in plan.cells[0].job.select(shapes) for layer in tower.layers]
    name = ", ".join(filter(None, [f"Table {plan.table}", plan.grid.name]))
    lines = [
        f"{name}, {plan.options.label} profile, {plan.protocol.name} protocol, on {plan.pruning.device}",
        f"Model: {plan.checkpoint.name}, {4 * parameters / 1e9:.1f} GB in float32; "
        f"{len(layers)} matrices with {sum(layer.weight.numel() for layer in layers):,} prunable weights",
        f"Cells ({len(plan.cells)}):",
        *(f"  {cell}" for cell in plan.cells),
        "Data:",
    ]
    tasks: dict[str, Task] = {}
    for name, dataset in [*plan.datasets.items(), *plan.pools.items(), *plan.lessons.items()]:
        if (source := dataset.on_disk(plan.root, whole)) is None:
            origin = f"from {dataset.split.hub}"
            origin += f", about {dataset.split.gigabytes:g} GB unless fetched" * bool(dataset.split.gigabytes)
            lines.append(
                f"  {dataset}: {origin if dataset.split.hub else 'missing; `vlmprune fetch` says how to get it'}"
            )
            continue
        if plan.datasets.get(name) is dataset:
            tasks[name] = plan.task(name, source)
        elif plan.pools.get(name) is dataset:
            plan.draw(source, max((each for each in plan.draws if each.source == name), key=lambda each: each.samples))
        lines.append(f"  {dataset}: {source.size:,} items on disk")
    memory = max(plan_memory(cell.job, shapes, cell.draw.samples if cell.draw else 0) for cell in plan.cells)
    copy = 4 * sum(layer.weight.numel() for layer in shapes.layers)
    lines.append(f"Memory: {memory / 1e9:.1f} GB on the device, and {copy / 1e9:.1f} GB on the host for a copy")
    try:
        check_room([cell.job.method for cell in plan.cells], parameters, plan.pruning.device)
    except UserError as error:
        lines.append(f"Too large to run here: {error}")
    lines.append(f"Time: roughly {_seconds(plan, tasks) / 60:,.0f} min from an empty cache")
    return "\n".join(lines)


def _seconds(plan: Plan, tasks: dict[str, Task]) -> float:
    """Operations in the blocks' matrices, over this device's measured rate. Text counts at full length."""
    vision, *others = (
        2 * t.tokens * sum(layer.weight.numel() for layer in t.layers) for t in plan.shapes.towers.values()
    )
    text = sum(others)
    scoring = 0.0
    for name, dataset in plan.datasets.items():
        images = len(tasks[name].images) if name in tasks else plan.items(name) or dataset.split.rows or 0
        classes = dataset.definition.classes
        guess = 5 * images if classes is None else 1000 if isinstance(classes, str) else len(classes)
        texts = len(tasks[name].texts) if name in tasks else guess
        scoring += vision * images + text * texts
        if isinstance(plan.shapes, Matcher) and find_task(name).kind == "retrieval":
            pairs = min((plan.protocol.rerank or find_task(name).rerank) * (images + texts), images * texts)
            scoring += vision * images + text * pairs
    calibrated = [(cell.job, cell.draw) for cell in plan.cells if cell.draw]
    passes = sum(_passes(job, drawn.samples) + _training_passes(plan, job) for job, drawn in calibrated)
    probes = {
        (str(job.method.describe()[0].get("allocation")), drawn): _probe_passes(plan, job, drawn.samples)
        for job, drawn in calibrated
    }
    pruning = (passes + sum(probes.values())) * (vision + text)
    seconds = len(plan.cells) * scoring / _rate(plan, plan.scoring.dtype) + pruning / _rate(plan, plan.pruning.dtype)
    return seconds / EFFICIENCY


def _passes(job: Job, samples: int) -> float:
    needs = job.method.needs(job.budget)
    return samples * (35 if "gradients" in needs else 3 if "gram" in needs else 1.5 if "moments" in needs else 0)


def _training_passes(plan: Plan, job: Job) -> float:
    """A backward pass costs two forward ones."""
    schedules = job.method.schedules
    examples = (plan.lessons["train"].split.rows or UNKNOWN_EXAMPLES) if schedules else 0
    return 3 * sum(
        each.share * ((plan.profile.steps or 0) * each.batch or each.epochs * examples) for each in schedules
    )


def _probe_passes(plan: Plan, job: Job, samples: int) -> float:
    """Each probe makes two passes over half a tower, on average. A sweep shares them."""
    if "loss" not in job.method.needs(job.budget):
        return 0
    allocation = job.method.describe()[0]["allocation"]
    tower = plan.shapes.towers["vision"]
    probes = len(tower.blocks if allocation.get("porta_release") else tower.layers)
    return min(allocation.get("samples", samples), samples) * probes


def _rate(plan: Plan, dtype: str) -> float:
    """Floating-point operations a second, in a matrix product."""
    size = 1024 if plan.pruning.device.type == "cpu" else 8192
    matrix = torch.ones(size, size, device=plan.pruning.device, dtype=getattr(torch, dtype))
    times: list[float] = []
    while len(times) < 4 and sum(times) < 1:
        start = time.perf_counter()
        linear(matrix, matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
