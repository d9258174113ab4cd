"""Greedy decoding of many prompts that share their beginnings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache


@dataclass(frozen=True)
class Span:
    """A run of input tokens."""

    embeddings: Tensor  # (tokens, width)
    positions: Tensor  # (tokens,) from 0, or (tokens, 3) where they count time, height and width
    visual: Tensor  # (tokens,): true for an image's own
    extent: int  # where the next span's positions start

    @staticmethod
    def joined(spans: Sequence["Span"]) -> "Span":
        starts = [0, *accumulate(span.extent for span in spans)]
        positions = torch.cat([span.positions + start for span, start in zip(spans, starts, strict=False)])
        embeddings, visual = torch.cat([s.embeddings for s in spans]), torch.cat([s.visual for s in spans])
        return Span(embeddings, positions, visual, starts[-1])


def pad(rows: list[Tensor]) -> Tensor:
    return pad_sequence(rows, batch_first=True)


def _position_ids(positions: Tensor) -> Tensor:
    return positions.permute(2, 0, 1) if positions.ndim == 3 else positions


def rotation(decoder: Any, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """RoPE's cosines and sines, each (rows, tokens, head width)."""
    return decoder.rotary_emb(hidden, _position_ids(positions))


def run_decoder(decoder: nn.Module, embeddings: Tensor, positions: Tensor, real: Tensor, **options: object) -> Tensor:
    """The last hidden states of a padded batch."""
    ids = _position_ids(positions)
    return decoder(inputs_embeds=embeddings, position_ids=ids, attention_mask=real, **options).last_hidden_state


@dataclass
class Rows:
    """Sequences as far as a decoder has read them. Padding may lie anywhere: it is masked, and takes no position."""

    decoder: Any
    cache: Any  # a DynamicCache
    real: Tensor  # (rows, tokens)
    ends: Tensor  # (rows,): the next token's position

    @classmethod
    def empty(cls, decoder: nn.Module, device: torch.device, **more: Any) -> Self:
        real = torch.ones(1, 0, dtype=torch.bool, device=device)
        return cls(decoder, DynamicCache(), real, torch.zeros(1, dtype=torch.long, device=device), **more)

    def pick(self, indices: Sequence[int]) -> Self:
        """A copy of these rows. One may be picked several times, to go on in several ways."""
        index = torch.tensor(indices, device=self.real.device)
        cache = DynamicCache()  # filled layer by layer, as one built from tensors could take no further layers
        for layer, (keys, values, *_) in enumerate(self.cache):
            cache.update(keys[index], values[index], layer)
        return replace(self, cache=cache, real=self.real[index], ends=self.ends[index])

    def extend(self, spans: Sequence[Span]) -> None:
        """Go on with one span for each row, which does not end its prompt."""
        self.read(spans)

    def read(self, spans: Sequence[Span]) -> Tensor:
        """Go on with one span for each row, and return each one's last hidden state."""
        embeddings, positions, real = self._take(spans)
        hidden = run_decoder(self.decoder, embeddings, positions, self.real, cache=self.cache, use_cache=True)
        return hidden[torch.arange(len(spans)), real.sum(1) - 1]

    def _take(self, spans: Sequence[Span]) -> tuple[Tensor, Tensor, Tensor]:
        """Count the spans as read, and pad their embeddings and positions. The third tensor is false at the padding."""
        positions = pad([span.positions + end for span, end in zip(spans, self.ends, strict=True)])
        real = pad([torch.ones_like(span.visual) for span in spans])
        self.real = torch.cat([self.real, real], 1)
        self.ends = self.ends + self.ends.new_tensor([span.extent for span in spans])
        return pad([span.embeddings for span in spans]), positions, real


def greedy(
    rows: Rows, states: Tensor, head: nn.Module, embed: Callable[[list[int]], Span], done: Callable[[list[int]], bool]
) -> list[list[int]]:
    """Each row's likeliest tokens from `states` on. A row leaves the batch as soon as it is `done`."""
    replies: list[list[int]] = [[] for _ in states]
    running = replies
    while True:
        for reply, token in zip(running, head(states).argmax(1).tolist(), strict=True):
            reply.append(token)
        going_on = [index for index, reply in enumerate(running) if not done(reply)]
        if not going_on:
            return replies
        if len(going_on) < len(running):
            rows, running = rows.pick(going_on), [running[index] for index in going_on]
        states = rows.read([embed(reply[-1:]) for reply in running])
