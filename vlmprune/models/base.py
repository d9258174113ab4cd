"""What the rest of the package may ask of a model. No code outside an adapter knows the family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from vlmprune.models.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Layer:
    """One prunable matrix."""

    name: str
    weight: Tensor  # (outputs, inputs); a view, so writing to it changes the model
    reader: nn.Module  # the module whose first argument is this matrix's input; q, k and v share one


@dataclass(frozen=True, eq=False)
class Block:
    module: nn.Module
    layers: Sequence[Layer]


@dataclass(frozen=True, eq=False)
class Tower:
    """A stack of blocks, each of which takes the hidden states first and returns them."""

    name: str
    blocks: Sequence[Block]
    tokens: int  # per sample, at most

    @property
    def layers(self) -> list[Layer]:
        return [layer for block in self.blocks for layer in block.layers]


@dataclass(frozen=True)
class Feed:
    """One batch, ready to go through a tower."""

    run: Callable[[], Tensor]
    samples: int
    real: Tensor | None = None  # (samples, tokens), false at padding; None if every token counts


class Adapter(ABC):
    """A model with its preprocessing. Weights are held in float32; `dtype` is the precision of forward passes."""

    model: nn.Module
    towers: dict[str, Tower]
    image_size: int

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        """On the meta device, only the shapes are built and no weights are read."""
        self.checkpoint = checkpoint
        self.device = device
        self.dtype = torch.float32

    @property
    def layers(self) -> list[Layer]:
        return [layer for tower in self.towers.values() for layer in tower.layers]

    def precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @abstractmethod
    def feed(self, tower: str, images: Iterable[Image.Image], texts: list[str] | None, padded: bool = False) -> Feed:
        """A batch for one tower. `padded` pads text to full length and counts the padding."""

    @abstractmethod
    def loss(self, tower: str, images: Iterable[Image.Image], texts: list[str]) -> Feed:
        """A batch whose `run` gives the training loss, recomputing only what depends on `tower`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model and its processor as its own library loads them, in the dtype it came in."""
