"""What the rest of the package may ask of a model. No code outside an adapter knows the family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args

import torch
from PIL import Image
from torch import Tensor, nn

from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.kernels import computing

Kind = Literal["attention", "cross-attention", "mlp"]
KINDS: tuple[str, ...] = get_args(Kind)


@dataclass(frozen=True, eq=False)
class Layer:
    """One prunable matrix."""

    name: str
    weight: Tensor  # (outputs, inputs); a view, so writing to it changes the model
    reader: nn.Module  # the module whose first argument is this matrix's input; q, k and v share one
    kind: Kind = "mlp"
    reads_context: bool = False  # its input is another tower's output, as for cross-attention's keys and values
    bias: Tensor | None = None  # a view too


def matrices(names: Sequence[str], weight: Tensor, bias: Tensor | None) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """Each name's equal share of a module's rows: a fused q, k and v count as three matrices."""
    biases = [None] * len(names) if bias is None else bias.data.chunk(len(names))
    return zip(names, weight.data.chunk(len(names)), biases, strict=True)


@dataclass(frozen=True, eq=False)
class Block:
    module: nn.Module
    layers: Sequence[Layer]


@dataclass(frozen=True, eq=False)
class Tower:
    """A stack of blocks, each of which takes the hidden states first and returns them."""

    name: str
    blocks: Sequence[Block]
    tokens: int  # per sample: at most, but for a chat model's text
    after: tuple[str, ...] = ()  # the towers that its feeds run first, each just as that tower's first feed does

    @property
    def layers(self) -> list[Layer]:
        return [layer for block in self.blocks for layer in block.layers]

    def only(self, kinds: Collection[str]) -> "Tower":
        """The same tower, with only these kinds of layer to prune."""
        blocks = [Block(b.module, [layer for layer in b.layers if layer.kind in kinds]) for b in self.blocks]
        return replace(self, blocks=blocks)


@dataclass(frozen=True)
class Batch:
    """Calibration pairs. Unlabelled images come without texts."""

    images: Sequence[Image.Image]
    texts: list[str] | None
    padded: bool = False  # text is padded as PORTA's release pads it, and the padding counts
    apart: bool = False  # a chat model's language tower reads bare texts, as in PORTA's release


@dataclass(frozen=True)
class Feed:
    """A forward pass that goes through one tower exactly once, without a key-value cache."""

    run: Callable[[], Tensor]
    samples: int
    real: Tensor | None = None  # (samples, tokens), false at padding; None if every token counts
    real_context: Tensor | None = None  # the same for the tokens that cross-attention reads
    visual: Tensor | None = None  # where a chat model's language tower reads an image, and predicts nothing

    def counted(self, layer: Layer, x: Tensor) -> Tensor:
        """Of a layer's input or output, a row for each token that counts."""
        real = self.real_context if layer.reads_context else self.real
        return x.flatten(0, -2) if real is None else x[real]


class Adapter(ABC):
    """A model with its preprocessing. Weights are held in float32; `dtype` is the precision of forward passes."""

    model: nn.Module
    towers: dict[str, Tower]  # in the order in which they run
    image_size: int
    resizable = False  # whether it honours `checkpoint.resolution`
    has_loss = True

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        """On the meta device, only the shapes are built and no weights are read."""
        self.checkpoint = checkpoint
        self.device = device
        self.dtype = torch.float32
        self.notes: list[str] = []  # what is left dense against expectation, and the like

    @property
    def layers(self) -> list[Layer]:
        return [layer for tower in self.towers.values() for layer in tower.layers]

    @property
    def dense_parameters(self) -> int:
        """How many its configuration gives it, before any slicing."""
        return sum(parameter.numel() for parameter in self.model.parameters())

    @property
    def policy_code(self) -> str:
        """A digest of the source of the token policy that it follows, or "" if it reads every token."""
        return ""

    @property
    def depends_on_batch(self) -> bool:
        """Whether an item's outputs depend on the others read with it. If so, all its batches are of one size."""
        return False

    def all_tokens(self) -> AbstractContextManager[object]:
        """Set its token policy aside for a while."""
        return nullcontext()

    def batch_size(self, wanted: int, padded: bool = False) -> int:
        """How many pairs to calibrate on at once, where `wanted` plain images would fit."""
        return wanted

    def vocabulary(self) -> Collection[str]:
        """Its tokenizer's tokens, as that spells them."""
        return ()

    def precision(self) -> AbstractContextManager[object]:
        return computing(self.device, self.dtype, self._largest)

    @cached_property
    def _largest(self) -> int:
        return max(layer.weight.numel() for layer in self.layers)

    @abstractmethod
    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        """By tower, a feed for each way in which the model uses it. Without texts, for the vision tower alone."""

    @abstractmethod
    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The terms of the training loss that depend on `tower`. What does not depend on it is computed only once."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model and its processor as its own library loads them, in the dtype it came in."""
