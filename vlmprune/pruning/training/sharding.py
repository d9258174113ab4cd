"""Fitting training into memory: blocks that are sharded over the processes, or computed again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vlmprune.models.processes import processes


class Harness(nn.Module):
    """DDP and FSDP act around a module's forward pass, so whatever uses the model runs as this one's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return work(*args, **kwargs)


@contextmanager
def sharded(blocks: Sequence[nn.Module], device: torch.device) -> Iterator[Harness]:
    """Each process holds only its part of the blocks, with FSDP. Afterwards they are whole and plain again.

    FSDP cannot be taken off a module, so it is put on a harness around each block. A block offers that as `gathered`,
    for other work that reads its weights.
    """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    modules = [module for block in blocks for module in block.modules()]
    originals = [(module, *named) for module in modules for named in module.named_parameters(recurse=False)]
    harnesses = [Harness(block) for block in blocks]
    root, mesh = Harness(nn.ModuleList(harnesses)), init_device_mesh(device.type, (processes(),))
    for harness in (*harnesses, root):
        fully_shard(harness, mesh=mesh)
    # The adapter holds views of the originals, so their memory is freed in place.
    storages = [(original.untyped_storage(), original.nbytes) for _, _, original in originals]
    freed = [(storage, size) for storage, size in storages if storage.resizable() and storage.size() == size]
    for storage, _ in freed:
        storage.resize_(0)
    for block, harness in zip(blocks, harnesses, strict=True):
        vars(block)["gathered"] = harness
    with _routed(blocks, harnesses):
        yield root
    for block in blocks:
        del vars(block)["gathered"]
    for storage, size in freed:
        storage.resize_(size)
    for module, name, original in originals:
        original.data.copy_(whole(module.get_parameter(name)))
        setattr(module, name, original)


def whole(tensor: Tensor) -> Tensor:
    """Gathered, if it is sharded. Every process must ask."""
    return getattr(tensor, "full_tensor", lambda: tensor)().detach()


def like(tensor: Tensor, pattern: Any) -> Tensor:
    """A whole tensor, on the pattern's device and sharded as that is."""
    if not hasattr(pattern, "device_mesh"):
        return tensor.to(pattern.device, copy=True)
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor.to(pattern.device), pattern.device_mesh, pattern.placements)


def recomputing(blocks: Sequence[nn.Module], precision: Callable[[], Any]) -> AbstractContextManager[None]:
    """Keep only each block's input for the backward pass, and run the block again there."""

    def again(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def run(*args: Any) -> Any:
            with precision():
                return forward(*args, **kwargs)

        return checkpoint(run, *args, use_reentrant=False) if torch.is_grad_enabled() else forward(*args, **kwargs)

    return _routed(blocks, [again] * len(blocks))


@contextmanager
def _routed(blocks: Sequence[nn.Module], routes: Sequence[Callable[..., Any]]) -> Iterator[None]:
    """Each block calls its route with its own forward pass and the arguments."""
    forwards = [block.forward for block in blocks]
    for block, route, forward in zip(blocks, routes, forwards, strict=True):
        block.forward = partial(route, forward)
    try:
        yield
    finally:
        for block, forward in zip(blocks, forwards, strict=True):
            block.forward = forward
