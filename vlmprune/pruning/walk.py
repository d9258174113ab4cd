"""Running a tower one block at a time, with the arguments that the model itself passes to each block."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.models.base import Block, Feed, Layer, Tower
from vlmprune.pruning.statistics import Statistics

BlockStatistics = dict[Layer, Statistics]


class _Enough(Exception):
    """Ends a forward pass that has gone as far as it is needed."""


@contextmanager
def standing_in(blocks: Iterable[Block], forward: Callable[..., Tensor]) -> Iterator[None]:
    """Answer calls to these blocks with `forward`."""
    with ExitStack() as undo:
        for block in blocks:
            block.module.forward = forward
            undo.callback(delattr, block.module, "forward")
        yield


class Stream:
    """One batch on its way through a tower. `hidden` is the input of block `position`."""

    hidden: Tensor

    def __init__(self, tower: Tower, feed: Feed) -> None:
        self.tower, self.feed, self.position = tower, feed, 0
        self.arguments: list[tuple[tuple[Any, ...], dict[str, Any]]] = []
        with standing_in(tower.blocks, self._record), suppress(_Enough):
            feed.run()

    def advance(self) -> None:
        args, kwargs = self.arguments[self.position]
        self.hidden = self.tower.blocks[self.position].module(self.hidden, *args, **kwargs)
        self.position += 1

    def finish(self) -> Tensor:
        """The feed's output, computing only the blocks from `position` on."""
        with standing_in(self.tower.blocks[: self.position], lambda *_, **__: self.hidden):
            return self.feed.run()

    def _record(self, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        self.hidden = hidden
        self.arguments.append((args, kwargs))
        if len(self.arguments) == len(self.tower.blocks):
            raise _Enough
        return hidden


def walk(
    tower: Tower, feeds: Sequence[Feed], *, sequential: bool, gram: bool, start: int = 0
) -> Iterator[BlockStatistics]:
    """Yield the input statistics of each block from `start` on. The caller may prune a block before going on.

    If `sequential`, later blocks see that pruning, at the cost of a second pass. Otherwise all inputs are dense.
    """
    streams = [Stream(tower, feed) for feed in feeds]
    for index, block in enumerate(tower.blocks):
        last = block is tower.blocks[-1]
        if index >= start:
            yield _observe(block, streams, gram, advance=not sequential and not last)
        if (sequential or index < start) and not last:
            for stream in streams:
                stream.advance()


def _observe(block: Block, streams: Sequence[Stream], gram: bool, advance: bool) -> BlockStatistics:
    """One pass over the block. Unless its output is wanted, the pass ends at the last matrix's input."""
    inputs = {layer.reader: layer.weight for layer in block.layers}
    shared = {reader: Statistics.empty(weight, gram) for reader, weight in inputs.items()}

    def take(feed: Feed, waiting: set[nn.Module], reader: nn.Module, args: tuple[Tensor, ...]) -> None:
        x = args[0].flatten(0, -2) if feed.real is None else args[0][feed.real]
        with torch.autocast(x.device.type, enabled=False):
            shared[reader].add(x, feed.samples)
        waiting.discard(reader)
        if not waiting and not advance:
            raise _Enough

    for stream in streams:
        hook = partial(take, stream.feed, set(shared))
        with ExitStack() as hooks, suppress(_Enough):
            for reader in shared:
                hooks.enter_context(reader.register_forward_pre_hook(hook))
            stream.advance()
    for layer in block.layers:
        if not shared[layer.reader].squares.isfinite().all():
            raise UserError(f"The input of {layer.name} is not finite. Check the weights, or use --dtype float32.")
    return {layer: shared[layer.reader] for layer in block.layers}
