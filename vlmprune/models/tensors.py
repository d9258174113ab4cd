"""Reading weight files that transformers cannot be left to read."""

from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor


def read_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
    """All shards as one state dict. A pickle may hold nothing but tensors."""
    state: dict[str, Tensor] = {}
    for path in files:
        if path.suffix == ".safetensors":
            state |= load_file(path)
        else:
            state |= torch.load(path, map_location="cpu", weights_only=True)
    return state
