"""Seeing what goes into a block's matrices and what comes out, whatever module holds them."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vlmprune.extend import Block, Feed, Layer

Group = tuple[Layer, ...]  # layers that read the same input


def groups_of(block: Block) -> list[Group]:
    return [tuple(layers) for _, layers in groupby(block.layers, lambda layer: layer.reader)]


def places_of(feed: Feed, layer: Layer, x: Tensor) -> Tensor:
    """The position in its sample of each token of the layer's input that counts."""
    places = torch.arange(x.shape[-2], device=x.device).expand(x.shape[:-1])
    return feed.counted(layer, places[..., None])[:, 0]


class Products(TorchFunctionMode):
    """Keeps each layer's output as the whole product that it is part of, and its columns there."""

    def __init__(self, layers: Sequence[Layer], tracked: bool = False) -> None:
        """If `tracked`, autograd can be asked about every product, even of another tower's output."""
        super().__init__()
        self.layers, self.tracked = layers, tracked
        self.inputs: dict[Layer, Tensor] = {}
        self.products: dict[Layer, tuple[Tensor, slice]] = {}

    def output(self, layer: Layer) -> Tensor:
        product, columns = self.products[layer]
        return product[..., columns]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is functional.linear:
            x, weight = args[:2]
            for layer in self.layers:
                if 0 <= (offset := layer.weight.data_ptr() - weight.data_ptr()) < weight.nbytes:
                    if self.tracked and not result.requires_grad:
                        result = result.detach().requires_grad_()
                    first = offset // weight[0].nbytes
                    self.inputs[layer], self.products[layer] = x, (result, slice(first, first + len(layer.weight)))
        return result
