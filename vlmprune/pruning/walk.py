"""Running towers one block at a time, with the arguments that the model itself passes to each block."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.models.base import Block, Feed, Layer, Tower
from vlmprune.pruning.statistics import Statistics

BlockStatistics = dict[Layer, Statistics]
Feeds = Mapping[str, Sequence[Feed]]  # of one batch, by tower


class Enough(Exception):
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
        with standing_in(tower.blocks, self._record), suppress(Enough):
            feed.run()

    def peek(self) -> Tensor:
        """The output of block `position`."""
        args, kwargs = self.arguments[self.position]
        return self.tower.blocks[self.position].module(self.hidden, *args, **kwargs)

    def advance(self) -> None:
        self.hidden = self.peek()
        self.position += 1

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """The blocks that it has passed are not computed again."""
        with standing_in(self.tower.blocks[: self.position], lambda *_, **__: self.hidden):
            yield

    def finish(self) -> Tensor:
        """The feed's output, computing only the blocks from `position` on."""
        with self.replayed():
            return self.feed.run()

    def _record(self, hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        self.hidden = hidden
        self.arguments.append((args, kwargs))
        if len(self.arguments) == len(self.tower.blocks):
            raise Enough
        return hidden


Choose = Callable[[Sequence[Stream]], list[Feed]]  # their feeds, with only the tokens to count at this block as real


def walk(
    towers: Sequence[Tower],
    batches: Sequence[Feeds],
    *,
    sequential: bool,
    gram: bool,
    start: int = 0,
    choose: Choose | None = None,
) -> Iterator[BlockStatistics]:
    """Yield the input statistics of each block from the `start`-th on. The caller may prune a block before going on.

    If `sequential`, later blocks and towers see that pruning, at the cost of a second pass. Otherwise all inputs are
    dense. A tower that reads another's output gets it from that tower's walk.
    """
    finished: dict[str, list[Stream]] = {}  # one for each batch
    for tower in towers:
        if start < len(tower.blocks):
            upstream = [finished[name] for name in tower.after if name in finished]
            started = [
                start_streams(tower, own[tower.name], earlier) for own, *earlier in zip(batches, *upstream, strict=True)
            ]
            streams = [stream for each in started for stream in each]
            is_read = any(tower.name in other.after for other in towers)
            for index, block in enumerate(tower.blocks):
                goes_on = is_read or block is not tower.blocks[-1]
                if index >= start:
                    feeds = choose(streams) if choose else [stream.feed for stream in streams]
                    yield _observe(block, streams, feeds, gram, advance=goes_on and not sequential)
                if goes_on and (sequential or index < start):
                    for stream in streams:
                        stream.advance()
            if is_read:
                finished[tower.name] = [each[0] for each in started]
        start -= len(tower.blocks)


def start_streams(tower: Tower, feeds: Sequence[Feed], earlier: Iterable[Stream]) -> list[Stream]:
    with replaying(earlier):
        return [Stream(tower, feed) for feed in feeds]


@contextmanager
def replaying(streams: Iterable[Stream]) -> Iterator[None]:
    with ExitStack() as stack:
        for stream in streams:
            stack.enter_context(stream.replayed())
        yield


def _observe(
    block: Block, streams: Sequence[Stream], feeds: Sequence[Feed], gram: bool, advance: bool
) -> BlockStatistics:
    """One pass over the block. Unless its output is wanted, the pass ends at the last matrix's input."""
    readers = {layer.reader: layer for layer in block.layers}
    shared = {reader: Statistics.empty(layer.weight, gram) for reader, layer in readers.items()}

    def take(feed: Feed, waiting: set[nn.Module], reader: nn.Module, args: tuple[Tensor, ...]) -> None:
        x = feed.counted(readers[reader], args[0])
        with torch.autocast(x.device.type, enabled=False):
            shared[reader].add(x, feed.samples)
        waiting.discard(reader)
        if not waiting and not advance:
            raise Enough

    for stream, feed in zip(streams, feeds, strict=True):
        hook = partial(take, feed, set(shared))
        with ExitStack() as hooks, suppress(Enough):
            for reader in shared:
                hooks.enter_context(reader.register_forward_pre_hook(hook))
            if advance:
                stream.advance()
            else:
                stream.peek()
    for layer in block.layers:
        if not shared[layer.reader].squares.isfinite().all():
            raise UserError(f"The input of {layer.name} is not finite. Check the weights, or use --dtype float32.")
    return {layer: shared[layer.reader] for layer in block.layers}
