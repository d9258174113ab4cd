"""Decoding while a token policy drops tokens between the layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import pairwise
from operator import call

import torch
from torch import Tensor

from vlmprune.models.decoding import Rows, Span, pad, rotation
from vlmprune.models.encoding import Onlooker, Scored
from vlmprune.models.prompt import Prompt, turned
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
    scores: Tensor  # for an onlooker: the attention that each drew at the last drop

    def each(self, change: Callable[..., Tensor], *others: "Tokens") -> "Tokens":
        return Tokens(*(change(*(getattr(x, part.name) for x in (self, *others))) for part in fields(self)))

    def only(self, kept: Tensor) -> "Tokens":
        """These tokens in their order, padded on the right."""
        order = kept.int().argsort(dim=1, descending=True, stable=True)[:, : int(kept.sum(1).max())]
        rows = torch.arange(len(order), device=order.device)[:, None]
        return replace(self, real=kept).each(lambda x: x[rows, order])

    @property
    def optional(self) -> Tensor:
        """The text that may go: between the first token and the last that asks, unless it asks or is a reply's."""
        scored, counts = self.real & (self.targets != NO_TARGET), self.real.cumsum(1)
        asks = scored.where(scored.any(1, keepdim=True), self.real & (counts == counts[:, -1:]))
        before_last = asks.flip(1).cumsum(1).flip(1) > 0
        return self.real & ~self.visual & (counts > 1) & before_last & ~asks & ~scored.roll(1, 1)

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
    onlooker: Onlooker | None = None
    waiting: Tokens | None = None
    stages: list[Stage] = field(default_factory=list)  # empty until the prompt has ended
    keys: Tensor | None = None  # without a cache: of the last layer that ran, before RoPE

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
        self._tell(tokens)
        scored = tokens.real & (tokens.targets != NO_TARGET)
        return self.decoder.norm(tokens.hidden[scored]), tokens.targets[scored]

    @property
    def _bounds(self) -> list[int]:
        return [*self.policy.drops(len(self.decoder.layers)), len(self.decoder.layers)]

    def _below(self, spans: Sequence[Span]) -> tuple[Tokens, Tensor]:
        visual = pad([span.visual for span in spans])
        targets = torch.full_like(visual, NO_TARGET, dtype=torch.long)
        tokens = Tokens(*self._take(spans), visual, targets, torch.ones_like(visual, dtype=torch.float32))
        return self._run(tokens, self.real, 0, self._bounds[0])

    def _wait(self, tokens: Tokens) -> Tokens:
        self.waiting = self.waiting.each(lambda *both: torch.cat(both, 1), tokens) if self.waiting else tokens
        return self.waiting

    def _thin(self, tokens: Tokens, last_input: Tensor) -> Tokens:
        sizes = torch.stack([tokens.visual.sum(1), tokens.optional.sum(1)], 1).tolist()
        for drop, (start, end) in enumerate(pairwise(self._bounds), start=1):
            gathered = getattr(self.decoder.layers[start], "gathered", call)  # a sharded layer's weights may be read
            with torch.no_grad():
                kept = gathered(partial(self._kept, tokens, last_input, sizes, drop, start))
            self._tell(tokens)
            tokens = tokens.only(kept)
            if self.policy.renumbers and tokens.positions.ndim == 2:  # time, height and width cannot be renumbered
                tokens = replace(tokens, positions=tokens.real.cumsum(1) - 1)
            self.stages.append(Stage(tokens.real, tokens.last(tokens.positions).view(len(kept), -1).amax(1) + 1))
            tokens, last_input = self._run(tokens, tokens.real, start, end)
        return tokens

    def _kept(self, tokens: Tokens, last_input: Tensor, sizes: list[list[int]], drop: int, layer: int) -> Tensor:
        """A conversation without an image keeps all its text, as it does when it is answered."""
        kept, optional = tokens.real & ~tokens.visual, tokens.optional
        for row, (real, (image_size, text_size)) in enumerate(zip(tokens.real, sizes, strict=True)):
            at = real.nonzero()[:, 0]
            scored = tokens.targets[row, at] != NO_TARGET
            prompt = Prompt(
                decoder=self.decoder,
                layer=layer,
                hidden=tokens.hidden[row, at],
                positions=tokens.positions[row, at],
                image=tokens.visual[row, at].nonzero()[:, 0],
                image_size=image_size,
                text=optional[row, at].nonzero()[:, 0],
                text_size=text_size,
                drop=drop,
                keys=self._keys(layer - 1, tokens.positions[row, at], row, at),
                last_input=last_input[row],
                asking=(scored & ~scored.roll(1)).nonzero()[:, 0].tolist() or [len(at) - 1],
            )
            if image_size:
                kept[row, at[self.policy.select(prompt)]] = True
                kept[row, at[self.policy.discard(prompt)]] = False
            if self.onlooker:
                tokens.scores[row, at] = prompt.attention_next()
        return kept

    def _keys(self, layer: int, positions: Tensor, row: int, at: Tensor) -> Tensor:
        if self.keys is None:
            return self.cache.layers[layer].keys[row][:, at]
        return turned(self.decoder, self.keys[row, at], positions, self.decoder.layers[layer].self_attn.head_dim)

    def _tell(self, tokens: Tokens) -> None:
        if self.onlooker:
            self.onlooker(Scored(tokens.scores, tokens.real))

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
        with self.decoder.layers[end - 1].self_attn.k_proj.register_forward_hook(self._note_keys):
            for layer in self.decoder.layers[start:end]:
                before = hidden
                hidden = layer(hidden, attention_mask=mask, position_embeddings=turns, cache=self.cache)
        return replace(tokens, hidden=hidden), tokens.last(before)

    def _note_keys(self, _: object, __: object, keys: Tensor) -> None:
        self.keys = keys.detach() if self.cache is None else None
