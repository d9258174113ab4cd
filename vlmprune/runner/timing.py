"""Pruning time and memory. Each cell runs in a process of its own with no cache, so that none gains from another."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from vlmprune.core.cache import Cache
from vlmprune.core.results import PRUNING, Result
from vlmprune.models.loading import clock, load_model
from vlmprune.pruning.method import Pruner
from vlmprune.runner.cells import cell_rows, exactly
from vlmprune.runner.plan import Cell, Plan


@contextmanager
def watching(device: torch.device) -> Iterator[dict[str, float]]:
    """Seconds, and peak gigabytes: of tensors on a GPU, or of the whole process on a CPU."""
    readings, process, finished = {"gigabytes": 0.0}, psutil.Process(), threading.Event()

    def sample() -> None:
        while True:
            readings["gigabytes"] = max(readings["gigabytes"], process.memory_info().rss / 1e9)
            if finished.wait(0.02):
                return

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        start = clock(device)
        yield readings
        readings["seconds"] = clock(device) - start
    finally:
        finished.set()
        sampler.join()
    if device.type == "cuda":
        readings["gigabytes"] = torch.cuda.max_memory_allocated(device) / 1e9


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name') or 'CPU'}, {torch.get_num_threads()} threads"


def time_cell(plan: Plan, cell: Cell) -> list[Result]:
    """Decoding the calibration images, the passes, scoring and masking count. Loading and saving do not."""
    pruner = Pruner(load_model(plan.checkpoint, plan.pruning), Cache(None))
    for parameter in pruner.model.model.parameters():
        parameter.sum()  # weights are mapped from their file, and read when first used
    with watching(plan.pruning.device) as readings:
        pruned = pruner.run(cell.job)
    metrics = {PRUNING: {metric: exactly(value) for metric, value in readings.items()}}
    return cell_rows(plan, cell, pruned, metrics, {}, device_name(plan.pruning.device))
