"""What all models from transformers have in common: loading, naming their matrices, and saving."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.core.progress import without_warnings
from vlmprune.models.base import Adapter, Block, Kind, Layer, matrices
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.structure import Sublayer
from vlmprune.models.weights import restore_dtypes, stored_dtypes


@dataclass(frozen=True)
class Linears:
    """The linear modules of a block that read the same input. The first of them runs first."""

    kind: Kind
    names: Sequence[str]
    fused: bool = False  # one module holds q, k and v, which count as three matrices
    reads_context: bool = False


ATTENTION = [
    Linears("attention", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    Linears("attention", ["self_attn.out_proj"]),
]
MLP = [Linears("mlp", ["mlp.fc1"]), Linears("mlp", ["mlp.fc2"])]


def sublayers(groups: Sequence[Linears], rotary: bool = False) -> list[Sublayer]:
    """A block's groups in their order: a run of one kind holds a sublayer's inputs, and last its output."""
    runs = [(kind, [name for g in run for name in g.names]) for kind, run in groupby(groups, lambda g: g.kind)]
    return [Sublayer(kind, names[:-1], names[-1], rotary and kind != "mlp") for kind, names in runs]


def find_blocks(model: nn.Module, prefix: str, groups: Sequence[Linears]) -> list[Block]:
    blocks = []
    for index, block in enumerate(model.get_submodule(prefix).children()):
        layers = []
        for group in groups:
            reader = block.get_submodule(group.names[0])
            for name in group.names:
                module: Any = block.get_submodule(name)
                names = [name.removesuffix("qkv") + x for x in "qkv"] if group.fused else [name]
                layers += [
                    Layer(f"{prefix}.{index}.{own}", weight, reader, group.kind, group.reads_context, bias)
                    for own, weight, bias in matrices(names, module.weight, module.bias)
                ]
        blocks.append(Block(block, layers))
    return blocks


class Pretrained(Adapter):
    """Builds `config` and `model` and, off the meta device, `processor`."""

    architecture: str  # the name of its class in transformers
    model: Any

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        transformers.logging.disable_progress_bar()
        # Many configurations draw warnings about token ids that the model never uses.
        with without_warnings("transformers.configuration_utils"):
            self.config = transformers.AutoConfig.for_model(**checkpoint.config)
            self.model_class = self._shaped(self._model_class())
            if device.type == "meta":
                with device:
                    self.model = self.model_class(self.config)
            else:
                self.processor = self._read_processor()
                self._check_processor()
                self._load()

    def save(self, folder: Path) -> None:
        restore_dtypes(self.model, self.stored)
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def vocabulary(self) -> Collection[str]:
        return self.processor.tokenizer.get_vocab()

    def _model_class(self) -> Any:
        return getattr(transformers, self.architecture)

    def _shaped(self, model_class: Any) -> Any:
        return model_class

    def _read_processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(self.checkpoint.folder, trust_remote_code=False)

    def _check_processor(self) -> None:
        tokenizer = self.processor.tokenizer
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes when the files are missing
            raise UserError(f"{self.checkpoint.name} has no tokenizer files. Save the processor into its folder.")

    def _normalisation(self, size: tuple[int, ...]) -> tuple[Sequence[float], Sequence[float]]:
        """The processor's mean and deviation, provided that the `size` of its images is the vision tower's."""
        images, side = self.processor.image_processor, self.config.vision_config.image_size
        if size != (side, side):
            name = self.checkpoint.name
            raise UserError(f"{name} takes {side} px, but its processor gives {size}. Save its own with it.")
        return (images.image_mean, images.image_std) if images.do_normalize else ([0] * 3, [1] * 3)

    def _read_state(self) -> dict[str, Tensor] | None:
        """The weights under transformers' names, if the checkpoint is in a format that transformers cannot read."""
        return None

    def _load(self) -> None:
        name, state = self.checkpoint.name, self._read_state()
        if state is None:
            self.stored = stored_dtypes(self.checkpoint.weights)
        else:
            self.stored = {key: value.dtype for key, value in state.items() if value.is_floating_point()}
        self.model, report = self.model_class.from_pretrained(
            self.checkpoint.folder if state is None else None,
            config=self.config,
            state_dict=state,
            dtype=torch.float32,
            weights_only=True,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Give a whole checkpoint.")
        in_blocks = (".layers.", ".layer.", ".blocks.")
        if extra := sorted(key for key in report["unexpected_keys"] if any(part in key for part in in_blocks)):
            raise UserError(f"{name} has weights that its config.json has no place for, such as {extra[0]}.")
        self.model.to(self.device).eval().requires_grad_(False)
