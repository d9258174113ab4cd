"""BLIP's cross-attention, in place of transformers' own.

That one drops the mask of what it reads, so padding changes its output, and it needs a copy of the image for each text.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from vlmprune.models.structure import join_heads, split_heads


@dataclass(frozen=True, eq=False)
class Memory:
    """What cross-attention reads. With k times as many texts as rows, each run of k texts reads one row."""

    states: Tensor  # (rows, tokens, width)
    real: Tensor | None = None  # (rows, tokens), false at padding
    reused: bool = False  # keys and values are projected only once, so the weights must not change in the meantime
    _projected: dict[nn.Module, Tensor] = field(default_factory=dict)

    def through(self, projection: nn.Module) -> Tensor:
        if not self.reused:
            return projection(self.states)
        if projection not in self._projected:
            self._projected[projection] = projection(self.states)
        return self._projected[projection]


def accept_memory(model: nn.Module) -> None:
    """Let the model take a `Memory` as `encoder_hidden_states`. Given a tensor, it still does what it did."""
    for name, module in model.named_modules():
        if name.endswith(".crossattention") and hasattr(module, "self"):
            module.forward = partial(_attend, module)


def _attend(module: Any, hidden: Tensor, *, encoder_hidden_states: Memory | Tensor, **others: Any) -> Any:
    memory = encoder_hidden_states
    if not isinstance(memory, Memory):
        return type(module).forward(module, hidden, encoder_hidden_states=memory, **others)
    return module.output(read_memory(module.self, hidden, memory), hidden), None


def read_memory(parts: Any, hidden: Tensor, memory: Memory) -> Tensor:
    """The heads' outputs, joined. No query depends on another, so the texts that read one row attend as one text."""
    query, key, value = (
        split_heads(x.reshape(len(memory.states), -1, x.shape[-1]), parts.attention_head_size)
        for x in (parts.query(hidden), memory.through(parts.key), memory.through(parts.value))
    )
    mask = None if memory.real is None else memory.real[:, None, None]
    return join_heads(functional.scaled_dot_product_attention(query, key, value, mask)).reshape(*hidden.shape[:2], -1)
