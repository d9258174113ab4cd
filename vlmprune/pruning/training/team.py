"""The processes that train one model together, as `accelerate launch` or `torchrun` starts them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

if TYPE_CHECKING:
    from accelerate import Accelerator


def processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def join(device: torch.device) -> "Accelerator":
    """On GPUs, `cuda` means this process's own from now on. Precision is left to the adapter."""
    from accelerate import Accelerator, DistributedDataParallelKwargs

    return Accelerator(
        cpu=device.type == "cpu" and processes() > 1,
        device_placement=False,
        mixed_precision="no",
        gradient_accumulation_steps=1,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )


class Harness(nn.Module):
    """DDP and FSDP act around a module's forward pass, so whatever uses the model runs as this one's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[[], Any]) -> Any:
        return work()


@contextmanager
def sharded(harness: Harness, blocks: Sequence[nn.Module], device: torch.device) -> Iterator[None]:
    """Each process holds only its part of the blocks, with FSDP. Afterwards the model is whole and plain again."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    plain = {
        m: (type(m), {name: copy(x) if isinstance(x, dict) else x for name, x in vars(m).items()})
        for m in harness.modules()
    }
    inside = {parameter for block in blocks for parameter in block.parameters()}
    originals = {name: parameter for name, parameter in harness.named_parameters() if parameter in inside}
    mesh, outside = init_device_mesh(device.type, (processes(),)), set(harness.parameters()) - inside
    for block in blocks:
        fully_shard(block, mesh=mesh)
    fully_shard(harness, mesh=mesh, ignored_params=outside)
    # The adapter holds views of the originals, so their memory is freed in place.
    freed = [
        (s, s.size()) for p in originals.values() if (s := p.untyped_storage()).resizable() and s.size() == p.nbytes
    ]
    for storage, _ in freed:
        storage.resize_(0)
    yield
    for storage, size in freed:
        storage.resize_(size)
    for name, original in originals.items():
        original.data.copy_(whole(harness.get_parameter(name)))
    for module, (kind, attributes) in plain.items():
        module.__class__, module.__dict__ = kind, attributes


def whole(tensor: Tensor) -> Tensor:
    """Gathered, if it is sharded. Every process must ask."""
    return getattr(tensor, "full_tensor", lambda: tensor)().detach()


def like(tensor: Tensor, pattern: Any) -> Tensor:
    """A whole tensor, on the pattern's device and sharded as that is."""
    if not hasattr(pattern, "device_mesh"):
        return tensor.to(pattern.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(pattern.device), pattern.device_mesh, pattern.placements)


@contextmanager
def recomputing(blocks: Sequence[nn.Module], precision: Callable[[], Any]) -> Iterator[None]:
    """Keep only each block's input for the backward pass, and run the block again there."""

    def again(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def run(*args: Any) -> Any:
            with precision():
                return forward(*args, **kwargs)

        return checkpoint(run, *args, use_reentrant=False) if torch.is_grad_enabled() else forward(*args, **kwargs)

    forwards = {block: block.forward for block in blocks}
    for block, forward in forwards.items():
        block.forward = partial(again, forward)
    try:
        yield
    finally:
        for block, forward in forwards.items():
            block.forward = forward
