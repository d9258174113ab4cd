"""One prompt between two layers of a decoder, as a token policy sees it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vlmprune.models.decoding import rotation
from vlmprune.models.structure import head_mask


@dataclass(frozen=True)
class Prompt:
    decoder: Any  # a Llama or a Qwen2
    layer: int  # the next to run
    hidden: Tensor  # (tokens, width): its input
    positions: Tensor
    image: Tensor  # the indices of the image tokens that are left
    image_size: int  # how many there were at first
    text: Tensor  # the indices of the text that may go: not the first token, one that asks, or a reply
    text_size: int
    drop: int  # counts from 1
    keys: Tensor  # (key heads, tokens, head width): the previous layer's, after RoPE
    last_input: Tensor  # (width,): the last token as it entered the previous layer
    asking: list[int]  # the last token or, in training, the one before each reply

    def attention_before(self) -> Tensor:
        """What the last token gave each token in the previous layer, averaged over the heads."""
        return self._attention(self.decoder.layers[self.layer - 1], self.last_input[None], self.keys)

    def attention_next(self) -> Tensor:
        """What the asking tokens would give them in the next layer, on average."""
        return self._next

    @cached_property
    def _next(self) -> Tensor:
        layer = self.decoder.layers[self.layer]
        keys = self._heads(layer, layer.self_attn.k_proj, self.hidden, self.positions)
        return self._attention(layer, self.hidden[self.asking], keys)

    def _attention(self, layer: Any, askers: Tensor, keys: Tensor) -> Tensor:
        queries = self._heads(layer, layer.self_attn.q_proj, askers, self.positions[self.asking])
        grouped = queries.unflatten(0, (len(keys), -1))  # by the key head that they share
        places = torch.arange(keys.shape[1], device=keys.device)
        with torch.autocast(keys.device.type, enabled=False):
            logits = grouped.float() @ keys[:, None].float().mT * layer.self_attn.scaling
            groups = logits.masked_fill(places > places[self.asking, None], -torch.inf).softmax(-1).mean((1, 2))
        mask = head_mask(layer.self_attn.o_proj)
        return (groups if mask is None else groups * mask[:, None]).mean(0)

    def _heads(self, layer: Any, projection: Any, hidden: Tensor, positions: Tensor) -> Tensor:
        """(heads, tokens, head width), after RoPE."""
        return turned(self.decoder, projection(layer.input_layernorm(hidden)), positions, layer.self_attn.head_dim)


def turned(decoder: Any, projected: Tensor, positions: Tensor, width: int) -> Tensor:
    """Queries or keys as (heads, tokens, head width), after RoPE."""
    x = projected.unflatten(-1, (-1, width)).transpose(0, 1)
    cos, sin = rotation(decoder, projected[None], positions[None])
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin
