"""An encoder block that lets a token policy act between its attention and its MLP, where no hook can reach."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vlmprune.models.structure import Units, head_mask, join_heads

CPU_PROBABILITIES = 2**21  # at once, so that they stay in the processor's cache


class Flow(NamedTuple):
    """A batch on its way through a tower. A token that is pooled, such as the class token, comes first."""

    hidden: Tensor
    real: Tensor | None = None  # (rows, tokens), false at padding
    places: Tensor | None = None  # (rows, tokens), under causal attention: each token's place in the text
    summary: Tensor | None = None  # whatever the policy adds up over the layers
    scores: Tensor | None = None  # (rows, tokens that are not pooled): what the last block made of them


class Scored(NamedTuple):
    """How much the tokens matter that the layers have read since the last such report."""

    scores: Tensor  # (rows, tokens that are not pooled)
    real: Tensor  # likewise, false at padding
    first: int = 0  # 1 if a pooled token comes before them


Onlooker = Callable[[Scored], None]


@dataclass(frozen=True)
class Place:
    tower: str
    layer: int
    first: int  # 1 if the first token is pooled, and so must stay; else 0
    weights: Any  # the policy's own
    onlooker: Onlooker | None = None  # is to be told the tokens' scores


class Attention(NamedTuple):
    """What a policy may read of a block's self-attention, whose probabilities, once masked, are A[head, query, key]."""

    outputs: Tensor  # (rows, heads, tokens, head width), before the heads' mask and the output projection
    received: Tensor  # (rows, tokens): Σⱼ maxₕ A[h, j, i], over the real tokens j that are not pooled
    from_first: Tensor  # (rows, heads, tokens): A[h, 0, i]
    mask: Tensor | None = None  # (heads,)


@dataclass(frozen=True)
class Attended:
    """A batch just after a block's self-attention and its residual."""

    flow: Flow
    entering: Tensor  # the block's input
    attention: Attention
    place: Place


Thin = Callable[[Attended], Flow]


def run_block(block: Any, units: Units, hidden: Any, *args: Any, **kwargs: Any) -> Any:
    """A block's forward pass. Given a tensor and not a `Flow`, it does what it did."""
    if not isinstance(hidden, Flow):
        return type(block).forward(block, hidden, *args, **kwargs)
    return (_pre_norm if hasattr(block, "layer_norm1") else _post_norm)(block, units, hidden, **kwargs)


def _pre_norm(block: Any, units: Units, flow: Flow, place: Place, thin: Thin, memory: None) -> Flow:
    attention = attend(*units.heads_of(block.layer_norm1(flow.hidden)), flow, place.first, head_mask(units.output))
    hidden = flow.hidden + units.output(join_heads(attention.outputs))
    flow = thin(Attended(flow._replace(hidden=hidden), flow.hidden, attention, place))
    return flow._replace(hidden=flow.hidden + block.mlp(block.layer_norm2(flow.hidden)))


def _post_norm(block: Any, units: Units, flow: Flow, place: Place, thin: Thin, memory: object) -> Flow:
    attention = attend(*units.heads_of(flow.hidden), flow, place.first, head_mask(units.output))
    hidden = block.attention.output(join_heads(attention.outputs), flow.hidden)
    flow = thin(Attended(flow._replace(hidden=hidden), flow.hidden, attention, place))
    hidden = flow.hidden if memory is None else block.crossattention(flow.hidden, encoder_hidden_states=memory)[0]
    return flow._replace(hidden=block.feed_forward_chunk(hidden))


def attend(query: Tensor, key: Tensor, value: Tensor, flow: Flow, first: int, mask: Tensor | None = None) -> Attention:
    rows, heads, tokens, width = query.shape
    query = query * width**-0.5
    asking = torch.ones(rows, tokens, dtype=torch.bool, device=query.device) if flow.real is None else flow.real
    hidden = None if flow.real is None else ~flow.real[:, None, None]
    if flow.places is not None:
        hidden = ~asking[:, None, None] | (flow.places[:, None, None] > flow.places[:, None, :, None])
    size = max(CPU_PROBABILITIES // (heads * tokens**2), 1) if query.is_cpu else rows
    parts = []
    for part in (slice(start, start + size) for start in range(0, rows, size)):
        logits = query[part] @ key[part].mT
        if hidden is not None:
            logits = logits.masked_fill(hidden[part], torch.finfo(logits.dtype).min)
        probabilities = logits.softmax(-1)
        masked = probabilities if mask is None else probabilities * mask[:, None, None]
        received = (masked[:, :, first:].amax(1) * asking[part, first:, None]).sum(1, dtype=torch.float32)
        parts.append((probabilities @ value[part], received, masked[:, :, 0].float().clone()))
    outputs, received, from_first = map(torch.cat, zip(*parts, strict=True))
    return Attention(outputs, received, from_first, mask)


def fused_attention(units: Units, hidden_states: Tensor, **_: object) -> tuple[Tensor, None]:
    """For BLIP's vision tower, whose own attention is slower, and fails once it is sliced."""
    return units.output(join_heads(functional.scaled_dot_product_attention(*units.heads_of(hidden_states)))), None
