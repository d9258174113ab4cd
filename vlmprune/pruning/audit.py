"""What a method did to a model, as the harness finds it. A method is never asked."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from vlmprune.core.results import MethodClass
from vlmprune.models.base import Adapter, Layer


def zeros_within(layers: Sequence[Layer], pattern: tuple[int, int]) -> int:
    """Only N zeros of each run of M count, so a mask that ignores the pattern falls short."""
    count, run = pattern
    return sum(int((layer.weight.reshape(-1, run) == 0).sum(1).clamp_max(count).sum()) for layer in layers)


class Witness:
    """Made before a method that does not train runs. `dense` has a copy of the weights that it may zero."""

    def __init__(self, model: Adapter, dense: Mapping[Layer, Tensor]) -> None:
        self.model, self.dense = model, dense
        self.others, self.nodes = self._others(), _graph_nodes()

    def method_class(self) -> MethodClass:
        if _graph_nodes() > self.nodes:
            return "local gradients"
        moved = (
            layer.weight.ne(old.to(layer.weight.device)).logical_and_(layer.weight) for layer, old in self.dense.items()
        )
        return "weight update" if self._others() != self.others or any(each.any() for each in moved) else "mask only"

    def _others(self) -> list[int]:
        """A checksum of the bits of each other parameter."""
        copied = {layer.weight.data_ptr() for layer in self.dense}
        others = (each.data for each in self.model.model.parameters() if each.data_ptr() not in copied)
        return [int(each.float().view(torch.int32).sum()) for each in others]


def _graph_nodes() -> int:
    """How many operations autograd has recorded in this thread."""
    return torch._C._autograd._get_sequence_nr()
