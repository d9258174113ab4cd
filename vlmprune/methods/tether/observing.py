"""What a layer reads in the pruned model, beside what the dense model has in its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from vlmprune.extend import Block, Enough, Stream, UserError
from vlmprune.methods.tether.regression import Moments
from vlmprune.methods.tether.watching import Group, Products, groups_of, places_of

Precision = Callable[[], AbstractContextManager[object]]
Weights = Callable[[int, Tensor], Tensor]  # from a stream's number and its tokens' positions


@dataclass(frozen=True)
class Trace:
    """What a dense block did with one batch."""

    kept: dict[Group, Tensor]  # the residual stream after each of the `writers`, and every other group's input
    writers: list[Group]  # those whose output is added to the residual stream as it is

    @classmethod
    def advancing(cls, block: Block, stream: Stream) -> "Trace":
        residual = stream.hidden.float()
        with Products(block.layers) as seen:
            stream.advance()
        groups = [group for group in groups_of(block) if group[0] in seen.inputs]
        kept = {group: seen.inputs[group[0]] for group in groups}
        lasts = [a for a, b in pairwise([*groups, None]) if a and (b is None or b[0].kind != a[0].kind)]
        after = {group: (residual := residual + seen.output(group[0])) for group in lasts}
        # Not so in a block that scales its sublayers' outputs, or normalises after them.
        adds = torch.dist(residual, stream.hidden) <= 8 * torch.finfo(stream.hidden.dtype).eps * residual.norm()
        return cls(kept | after, lasts) if adds else cls(kept, [])


def observe(
    group: Group, streams: Sequence[Stream], traces: Sequence[Trace], weights: Weights, passes: Precision
) -> list[Moments]:
    """Run the block, as far as it is pruned, up to this group's input. The batches go to two halves in turn."""
    halves: list[Moments] = []
    for index, (number, x, y, places) in enumerate(_pairs(group, streams, traces, passes)):
        if index < 2:
            halves.append(Moments.around(x, y, group in traces[number].writers))
        halves[index % 2].add(x, y, weights(number, places))
    if not all(half.xx.diagonal().isfinite().all() for half in halves):
        raise UserError(f"The input of {group[0].name} is not finite. Check the weights, or use --dtype float32.")
    return halves


def _pairs(
    group: Group, streams: Sequence[Stream], traces: Sequence[Trace], passes: Precision
) -> Iterator[tuple[int, Tensor, Tensor, Tensor]]:
    layer, inputs = group[0], list[Tensor]()

    def stop(_: object, args: tuple[Tensor, ...]) -> None:
        inputs.append(args[0])
        raise Enough

    for number, (stream, trace) in enumerate(zip(streams, traces, strict=True)):
        if group not in trace.kept:  # cross-attention, in a pass without images
            continue
        earlier = [each[0] for each in trace.writers[: trace.writers.index(group)]] if group in trace.writers else []
        with passes(), layer.reader.register_forward_pre_hook(stop), Products(earlier) as seen, suppress(Enough):
            stream.peek()
        y = trace.kept[group].float()
        if group in trace.writers:
            y = y - sum(map(seen.output, earlier), stream.hidden.float()) - (0 if layer.bias is None else layer.bias)
        feed, x = stream.feed, inputs.pop()
        yield number, feed.counted(layer, x).float(), feed.counted(layer, y), places_of(feed, layer, x)
