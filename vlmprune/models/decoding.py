"""Greedy decoding of many prompts that share their beginnings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache


@dataclass(frozen=True)
class Span:
    """A run of input tokens."""

    embeddings: Tensor  # (tokens, width)
    positions: Tensor  # (tokens,) from 0, or (tokens, 3) where they count time, height and width


def run_decoder(decoder: nn.Module, embeddings: Tensor, positions: Tensor, real: Tensor, **options: object) -> Tensor:
    """The last hidden states of a padded batch."""
    positions = positions.permute(2, 0, 1) if positions.ndim == 3 else positions
    return decoder(inputs_embeds=embeddings, position_ids=positions, attention_mask=real, **options).last_hidden_state


@dataclass
class Rows:
    """Sequences as far as a decoder has read them. Padding may lie anywhere: it is masked, and takes no position."""

    decoder: nn.Module
    cache: DynamicCache
    real: Tensor  # (rows, tokens)
    ends: Tensor  # (rows,): the next token's position

    @classmethod
    def empty(cls, decoder: nn.Module, device: torch.device) -> "Rows":
        real = torch.ones(1, 0, dtype=torch.bool, device=device)
        return cls(decoder, DynamicCache(), real, torch.zeros(1, dtype=torch.long, device=device))

    def pick(self, indices: Sequence[int]) -> "Rows":
        """A copy of these rows. One may be picked several times, to go on in several ways."""
        index = torch.tensor(indices, device=self.real.device)
        cache = DynamicCache((keys[index], values[index]) for keys, values, *_ in self.cache)
        return replace(self, cache=cache, real=self.real[index], ends=self.ends[index])

    def read(self, spans: Sequence[Span]) -> Tensor:
        """Go on with one span for each row, and return each one's last hidden state."""
        embeddings = pad_sequence([span.embeddings for span in spans], batch_first=True)
        positions = pad_sequence([s.positions + end for s, end in zip(spans, self.ends, strict=True)], batch_first=True)
        lengths = torch.tensor([len(span.embeddings) for span in spans], device=self.real.device)
        real = torch.arange(embeddings.shape[1], device=self.real.device) < lengths[:, None]
        self.real, self.ends = torch.cat([self.real, real], 1), positions.flatten(1).amax(1) + 1
        hidden = run_decoder(self.decoder, embeddings, positions, self.real, cache=self.cache, use_cache=True)
        return hidden[torch.arange(len(spans)), lengths - 1]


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
