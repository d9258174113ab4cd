"""The processes that work on one model together, as `accelerate launch` or `torchrun` starts them."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from vlmprune.core.errors import FAULTS

if TYPE_CHECKING:
    from accelerate import Accelerator

PATIENCE = timedelta(hours=6)  # the others wait while one process writes a large state
T = TypeVar("T")


def processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def join(device: torch.device) -> "Accelerator":
    """On GPUs, `cuda` means this process's own from now on. Precision is left to the adapter."""
    from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

    return Accelerator(
        cpu=device.type == "cpu" and processes() > 1,
        device_placement=False,
        mixed_precision="no",
        gradient_accumulation_steps=1,
        kwargs_handlers=[
            DistributedDataParallelKwargs(find_unused_parameters=True),
            InitProcessGroupKwargs(timeout=PATIENCE),
        ],
    )


def leads(device: torch.device) -> bool:
    """Whether this is the one process that writes results. Ask before a model is put on the device."""
    return processes() == 1 or bool(join(device).is_main_process)


def agreed(values: Tensor) -> Tensor:
    """Their mean over the processes, so that all decide alike."""
    if processes() > 1:
        values = values / processes()
        torch.distributed.all_reduce(values)
    return values


def from_each(work: Callable[[int], T]) -> list[T]:
    """What `work` gives in each process, for that one's number. If it fails in one, it fails in all."""
    if processes() == 1:
        return [work(0)]
    outcome: T | Exception
    try:
        outcome = work(torch.distributed.get_rank())
    except FAULTS as error:
        outcome = error
    outcomes: list[Any] = [None] * processes()
    torch.distributed.all_gather_object(outcomes, outcome)
    for each in [outcome, *outcomes]:
        if isinstance(each, Exception):
            raise each
    return outcomes
