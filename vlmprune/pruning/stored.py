"""A pruned block's weights in the cache."""

import numpy as np
import torch
from torch import Tensor

from vlmprune.core.cache import Arrays
from vlmprune.models.base import Block, Layer


def packed(layer: Layer, weight: Tensor, bias: Tensor | None = None) -> Arrays:
    """What is to replace the layer's own: a bit per weight, and the surviving values if they changed."""
    zeros = weight == 0
    outcome = {f"{layer.name}/zeros": np.packbits(zeros.cpu().numpy())}
    if not ((weight == layer.weight) | zeros).all():
        outcome[f"{layer.name}/values"] = weight.cpu().numpy()
    return outcome if bias is None else outcome | {f"{layer.name}/bias": bias.cpu().numpy()}


def restore(block: Block, outcome: Arrays) -> None:
    for layer in block.layers:
        for name, own in (("values", layer.weight), ("bias", layer.bias)):
            if own is not None and (values := outcome.get(f"{layer.name}/{name}")) is not None:
                own.copy_(torch.from_numpy(values))
        zeros = torch.from_numpy(np.unpackbits(outcome[f"{layer.name}/zeros"], count=layer.weight.numel()))
        layer.weight.masked_fill_(zeros.view(torch.bool).view(layer.weight.shape).to(layer.weight.device), 0)
