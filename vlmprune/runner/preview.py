"""What a table needs, without running it."""

import time

import torch

from vlmprune.data.calibration import draw
from vlmprune.eval.task import Task
from vlmprune.pruning.memory import plan_memory
from vlmprune.pruning.method import Job
from vlmprune.runner.plan import Plan

EFFICIENCY = 0.75  # the share of a forward pass that its matrix products take


def dry_run(plan: Plan) -> str:
    """Check the inputs that are on disk, and describe the cells, downloads, memory and time."""
    shapes, whole = plan.shapes, plan.profile.whole_datasets
    parameters = sum(parameter.numel() for parameter in shapes.model.parameters())
    lines = [
        f"Table {plan.table}, {plan.options.profile} profile, {plan.protocol.name} protocol, on {plan.pruning.device}",
        f"Model: {plan.checkpoint.name}, {4 * parameters / 1e9:.1f} GB in float32; "
        f"{len(shapes.layers)} matrices with {sum(layer.weight.numel() for layer in shapes.layers):,} prunable weights",
        f"Cells ({len(plan.cells)}):",
        *(f"  {cell}" for cell in plan.cells),
        "Data:",
    ]
    tasks: dict[str, Task] = {}
    names = {str(dataset): name for name, dataset in plan.datasets.items()}
    for dataset in plan.needed:
        if (source := dataset.on_disk(plan.root, whole)) is None:
            lines.append(f"  {dataset}: from {dataset.split.hub}, about {dataset.split.gigabytes:g} GB unless fetched")
            continue
        if name := names.get(str(dataset)):
            tasks[name] = plan.task(name, source)
        else:
            draw(source, plan.profile.samples, 0, plan.protocol)
        lines.append(f"  {dataset}: {len(source.items):,} images on disk")
    samples = plan.profile.samples or plan.protocol.calibration_samples
    memory = max(plan_memory(cell.job, shapes, samples) for cell in plan.cells)
    copy = 4 * sum(layer.weight.numel() for layer in shapes.layers)
    lines.append(f"Memory: {memory / 1e9:.1f} GB on the device, and {copy / 1e9:.1f} GB on the host for dense weights")
    lines.append(f"Time: roughly {_seconds(plan, tasks, samples) / 60:,.0f} min from an empty cache")
    return "\n".join(lines)


def _seconds(plan: Plan, tasks: dict[str, Task], samples: int) -> float:
    """Operations in the blocks' matrices, over this device's measured rate. Text counts at full length."""
    vision, text = (2 * t.tokens * sum(layer.weight.numel() for layer in t.layers) for t in plan.shapes.towers.values())
    scoring = 0.0
    for name, dataset in plan.datasets.items():
        images = len(tasks[name].images) if name in tasks else plan.items(name) or dataset.split.rows or 0
        classes = dataset.definition.classes
        guess = 5 * images if classes is None else 1000 if isinstance(classes, str) else len(classes)
        scoring += vision * images + text * (len(tasks[name].texts) if name in tasks else guess)
    passes = sum(_passes(cell.job, samples) for cell in plan.cells)
    probes = {
        (cell.job.method.name, cell.variant, cell.seed): _probe_passes(plan, cell.job, samples) for cell in plan.cells
    }
    pruning = (passes + sum(probes.values())) * (vision + text)
    return (len(plan.cells) * scoring / _rate(plan, plan.scoring.dtype) + pruning / _rate(plan, "float32")) / EFFICIENCY


def _passes(job: Job, samples: int) -> float:
    needs = job.method.needs(job.budget)
    return samples * (3 if "gram" in needs else 1.5 if "moments" in needs else 0)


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
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
