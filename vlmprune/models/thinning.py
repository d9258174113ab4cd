"""Decoding while a token policy drops image tokens between the layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import pairwise
from operator import call

import torch
from torch import Tensor

from vlmprune.models.decoding import Rows, Span, pad, rotation
from vlmprune.models.prompt import Prompt
from vlmprune.models.tokens import TokenPolicy

NO_TARGET = -1


@dataclass(frozen=True)
class Tokens:
    """A padded batch: each field has a row for each sequence, and a column for each token."""

    hidden: Tensor
    positions: Tensor
    real: Tensor
    visual: Tensor
    targets: Tensor  # in training, the token that is to be predicted from each; else NO_TARGET

    def each(self, change: Callable[..., Tensor], *others: "Tokens") -> "Tokens":
        return Tokens(*(change(*(getattr(x, part.name) for x in (self, *others))) for part in fields(self)))

    def only(self, kept: Tensor) -> "Tokens":
        """These tokens in their order, padded on the right."""
        order = kept.int().argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
        rows = torch.arange(len(order), device=order.device)[:, None]
        return replace(self, real=kept).each(lambda x: x[rows, order])

    def last(self, values: Tensor) -> Tensor:
        """Of each row's last token, provided that the padding is on the right."""
        return values[torch.arange(len(values)), self.real.sum(1) - 1]


@dataclass(frozen=True)
class Stage:
    """What the layers from one drop to the next have read."""

    real: Tensor
    ends: Tensor


@dataclass(kw_only=True)
class ThinnedRows(Rows):
    """The layers below the first drop read a prompt piece by piece, so that questions share their work on an image.

    The others wait for the whole prompt. Each row's tokens are chosen as if it were alone.
    """

    policy: TokenPolicy
    waiting: Tokens | None = None
    stages: list[Stage] = field(default_factory=list)  # empty until the prompt has ended

    def pick(self, indices: Sequence[int]) -> "ThinnedRows":
        index = torch.tensor(indices, device=self.real.device)
        waiting = self.waiting and self.waiting.each(lambda x: x[index])
        stages = [Stage(stage.real[index], stage.ends[index]) for stage in self.stages]
        return replace(super().pick(indices), waiting=waiting, stages=stages)

    def extend(self, spans: Sequence[Span]) -> None:
        self._wait(self._below(spans)[0])

    def read(self, spans: Sequence[Span]) -> Tensor:
        """The first call ends the prompt. Later ones read the reply."""
        starts = self.ends
        tokens, last_input = self._below(spans)
        if self.stages:
            tokens = self._go_on(tokens, starts)
        else:
            tokens = self._thin(self._wait(tokens), last_input)
            self.waiting = None
        return self.decoder.norm(tokens.last(tokens.hidden))

    def study(self, spans: Sequence[Span], targets: Tensor) -> tuple[Tensor, Tensor]:
        """Read whole conversations, without a cache. Returns the last hidden states that have targets, and those."""
        self.cache = None
        tokens, last_input = self._below(spans)
        tokens = self._thin(replace(tokens, targets=targets), last_input)
        scored = tokens.real & (tokens.targets != NO_TARGET)
        return self.decoder.norm(tokens.hidden[scored]), tokens.targets[scored]

    @property
    def _bounds(self) -> list[int]:
        return [*self.policy.drops(len(self.decoder.layers)), len(self.decoder.layers)]

    def _below(self, spans: Sequence[Span]) -> tuple[Tokens, Tensor]:
        visual = pad([span.visual for span in spans])
        tokens = Tokens(*self._take(spans), visual, torch.full_like(visual, NO_TARGET, dtype=torch.long))
        return self._run(tokens, self.real, 0, self._bounds[0])

    def _wait(self, tokens: Tokens) -> Tokens:
        self.waiting = self.waiting.each(lambda *both: torch.cat(both, 1), tokens) if self.waiting else tokens
        return self.waiting

    def _thin(self, tokens: Tokens, last_input: Tensor) -> Tokens:
        sizes = tokens.visual.sum(1).tolist()
        for drop, (start, end) in enumerate(pairwise(self._bounds), start=1):
            gathered = getattr(self.decoder.layers[start], "gathered", call)  # a sharded layer's weights may be read
            with torch.no_grad():
                kept = gathered(partial(self._kept, tokens, last_input, sizes, drop, start))
            tokens = tokens.only(kept)
            if self.policy.renumbers and tokens.positions.ndim == 2:  # time, height and width cannot be renumbered
                tokens = replace(tokens, positions=tokens.real.cumsum(1) - 1)
            self.stages.append(Stage(tokens.real, tokens.last(tokens.positions).view(len(kept), -1).amax(1) + 1))
            tokens, last_input = self._run(tokens, tokens.real, start, end)
        return tokens

    def _kept(self, tokens: Tokens, last_input: Tensor, sizes: list[int], drop: int, layer: int) -> Tensor:
        kept = tokens.real & ~tokens.visual
        for row, real in enumerate(tokens.real):
            at = real.nonzero()[:, 0]
            scored = tokens.targets[row, at] != NO_TARGET
            prompt = Prompt(
                decoder=self.decoder,
                layer=layer,
                hidden=tokens.hidden[row, at],
                positions=tokens.positions[row, at],
                image=tokens.visual[row, at].nonzero()[:, 0],
                image_size=sizes[row],
                drop=drop,
                keys=torch.empty(0) if self.cache is None else self.cache.layers[layer - 1].keys[row][:, at],
                last_input=last_input[row],
                asking=(scored & ~scored.roll(1)).nonzero()[:, 0].tolist() or [len(at) - 1],
            )
            kept[row, at[self.policy.select(prompt)]] = True
        return kept

    def _go_on(self, tokens: Tokens, starts: Tensor) -> Tokens:
        """Each stage numbers the new tokens from its own end on."""
        positions = tokens.positions
        for index, (start, end) in enumerate(pairwise(self._bounds)):
            shift = self.stages[index].ends - starts
            self.stages[index] = stage = Stage(torch.cat([self.stages[index].real, tokens.real], 1), self.ends + shift)
            tokens = replace(tokens, positions=positions + shift.view(-1, *[1] * (positions.ndim - 1)))
            tokens, _ = self._run(tokens, stage.real, start, end)
        return tokens

    def _run(self, tokens: Tokens, seen: Tensor, start: int, end: int) -> tuple[Tokens, Tensor]:
        """Also returns each row's last token as it entered the last layer. `seen` ends with these tokens."""
        new, mask = tokens.real.shape[1], None  # with no past, causal attention alone hides padding on the right
        if past := seen.shape[1] - new:
            mask = seen[:, None, None] & seen.new_ones(new, past + new).tril(past)
        turns = rotation(self.decoder, tokens.hidden, tokens.positions)
        hidden = before = tokens.hidden
        for layer in self.decoder.layers[start:end]:
            before, hidden = hidden, layer(hidden, attention_mask=mask, position_embeddings=turns, cache=self.cache)
        return replace(tokens, hidden=hidden), tokens.last(before)
