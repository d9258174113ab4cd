"""An image between a chat model's two towers, where a token policy may reduce it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vlmprune.models.decoding import Span
from vlmprune.models.tokens import Tile, TokenPolicy


@dataclass(frozen=True)
class Pictures:
    """Images as the processor prepares them."""

    inputs: dict[str, Tensor]  # of the vision tower
    tokens: list[list[int]]  # for each, what the prompt's one image token becomes
    seeds: list[int]
    options: dict[str, Any] = field(default_factory=dict)  # of the vision tower


@dataclass(frozen=True)
class Sight:
    """An encoded image."""

    frame: Span  # its place in the prompt, with the text between its tiles; its own tokens are yet to be filled in
    tiles: Sequence[Tile]
    project: Callable[[Tensor], Tensor] = lambda states: states  # from a tile's states to embeddings

    def span(self, policy: TokenPolicy) -> Span:
        """What the language tower reads. Time, height and width stay with their token; plain positions close up."""
        frame = self.frame
        embeddings, positions, kept = frame.embeddings.clone(), frame.positions.clone(), ~frame.visual
        places = frame.visual.nonzero()[:, 0].split([tile.size for tile in self.tiles])
        for tile, own in zip(self.tiles, places, strict=True):
            states, sources = policy.reduce(tile)
            filled = own[: len(states)]
            embeddings[filled], kept[filled] = self.project(states).to(embeddings.dtype), True
            if positions.ndim == 2:
                positions[filled] = frame.positions[own[sources]]
        if positions.ndim == 2:
            return Span(embeddings[kept], positions[kept], frame.visual[kept], frame.extent)
        count = int(kept.sum())
        return Span(embeddings[kept], positions[:count], frame.visual[kept], count)


Look = tuple[Tensor, Tensor]  # of one sequence: the attention to each token, and its key averaged over the heads


class _Watcher(TorchFunctionMode):
    """Fused attention returns no probabilities, so they are computed again from its arguments."""

    def __init__(self, from_first: bool) -> None:
        super().__init__()
        self.asking = slice(1 if from_first else None)
        self.looks: list[Look] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.scaled_dot_product_attention:
            with torch.autocast(args[0].device.type, enabled=False):
                self.looks += map(self._look, args[0].float(), args[1].float())
        return func(*args, **(kwargs or {}))

    def _look(self, queries: Tensor, keys: Tensor) -> Look:
        """One head at a time, as a large image's probabilities would take gigabytes."""
        scaled = queries[:, self.asking] * queries.shape[-1] ** -0.5
        heads = [(q @ k.T).softmax(-1).mean(0) for q, k in zip(scaled, keys, strict=True)]
        return torch.stack(heads).sum(0), keys.mean(0)


@contextmanager
def watching(block: nn.Module, from_first: bool) -> Iterator[list[Look]]:
    """Collects a look for each sequence that passes a vision block: from its first token, or else from all."""
    watcher = _Watcher(from_first)
    with ExitStack() as inside:

        def enter(*_: object) -> None:
            inside.enter_context(watcher)

        with block.register_forward_pre_hook(enter), block.register_forward_hook(lambda *_: inside.close()):
            yield watcher.looks
