"""The CLIP text encoders of a diffusers pipeline. Its other components are copied, and diffusers is never imported."""

import shutil
from collections.abc import Collection
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter, Batch, Feed, Tower
from vlmprune.models.checkpoint import Checkpoint, read_json
from vlmprune.models.pipeline_folder import Pipeline
from vlmprune.models.pretrained import ATTENTION, MLP, Pretrained, find_blocks
from vlmprune.models.weights import read_tensors, restore_dtypes

ENCODERS = {  # by library and class, where the blocks are
    ("transformers", "CLIPTextModel"): "encoder.layers",
    ("transformers", "CLIPTextModelWithProjection"): "text_model.encoder.layers",
}
POOLED_ONLY = ("Flux", "HiDream", "HunyuanVideo")  # these pipelines read nothing from CLIP but its end token


class _WithoutLoss(Adapter):
    has_loss = False

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        raise UserError(f"{self.checkpoint.name} has no loss to probe. Choose a method that needs none.")


class _Encoder(Pretrained, _WithoutLoss):
    """One text encoder, with its tokenizer."""

    def __init__(self, pipeline: Pipeline, name: str, device: torch.device) -> None:
        self.pipeline, self.name, self.architecture = pipeline, name, pipeline.classes[name][1]
        config = read_json(pipeline.folder / name / "config.json")
        if not config:
            raise UserError(f"{pipeline.name} lacks {name}/config.json. Give a whole pipeline.")
        config = config.get("text_config", config) | {"model_type": "clip_text_model"}
        super().__init__(Checkpoint(f"{pipeline.name}/{name}", "diffusers", config, pipeline.folder / name), device)

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        """Prompts are padded to full length and seldom masked. The denoiser reads the padding, so it counts."""
        if batch.texts is None:
            return {}
        tokenizer = self.processor.tokenizer
        length = min(tokenizer.model_max_length, self.config.max_position_embeddings)
        tokens = tokenizer(batch.texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        ids, mask = tokens.input_ids.to(self.device), tokens.attention_mask.to(self.device)
        run = partial(self._encode, ids, mask if getattr(self.config, "use_attention_mask", False) else None)
        unread = _is_a(self.pipeline, *POOLED_ONLY) and not batch.padded
        return {self.name: [Feed(run, len(ids), mask.bool() if unread else None)]}

    def save(self, folder: Path) -> None:
        restore_dtypes(self.model, self.stored)
        self.model.save_pretrained(folder, variant=self.pipeline.components[self.name].variant)

    def _encode(self, ids: Tensor, mask: Tensor | None) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state

    def _read_processor(self) -> Any:
        name = self.name.replace("text_encoder", "tokenizer")
        if name == self.name or name not in self.pipeline.components:
            raise UserError(f"{self.checkpoint.name} has no tokenizer. text_encoder_2 needs tokenizer_2, and so on.")
        return SimpleNamespace(tokenizer=transformers.CLIPTokenizer.from_pretrained(self.pipeline.folder / name))

    def _read_state(self) -> dict[str, Tensor]:
        return read_tensors(path for path in self.pipeline.components[self.name].weights if path.suffix != ".json")


class TextEncoders(_WithoutLoss):
    """A tower for each CLIP text encoder, named as its subfolder."""

    image_size = 32  # the calibration pairs' images are never looked at

    def __init__(self, checkpoint: Pipeline, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        self.pipeline = checkpoint
        classes = checkpoint.classes
        others = [f"{name} ({kind[1]})" for name, kind in classes.items() if "text_encoder" in name]
        self.encoders = {name: _Encoder(checkpoint, name, device) for name in classes if classes[name] in ENCODERS}
        if not self.encoders:
            raise UserError(
                f"{checkpoint.name} has no CLIP text encoder, and only those can be pruned in a pipeline. "
                f"Its text encoders: {', '.join(others) or 'none'}."
            )
        self.model = nn.ModuleDict({name: encoder.model for name, encoder in self.encoders.items()})
        self.notes = [
            f"{name} is a {classes[name][1]}, not one of transformers' CLIP text encoders, so it stays dense"
            for name in classes
            if "text_encoder" in name and name not in self.encoders
        ]
        if checkpoint.custom:
            self.notes.append("the pipeline's own code is copied, not run; prompts are read as in Stable Diffusion")
        self.towers = {name: self._tower(name) for name in self.encoders}

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        return {name: feeds for encoder in self.encoders.values() for name, feeds in encoder.feeds(batch).items()}

    def vocabulary(self) -> Collection[str]:
        return {token for encoder in self.encoders.values() for token in encoder.vocabulary()}

    def save(self, folder: Path) -> None:
        """The encoders' weights are new. Every other file, their configurations included, is the original's."""
        for name, encoder in self.encoders.items():
            encoder.save(folder / name)
        copied = [path for path in self.pipeline.weights if path.parent.name not in self.encoders]
        for path in copied + self.pipeline.settings:
            copy = folder / path.relative_to(self.pipeline.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)

    def _tower(self, name: str) -> Tower:
        kind = self.pipeline.classes[name]
        blocks = find_blocks(self.model, f"{name}.{ENCODERS[kind]}", ATTENTION + MLP)
        # SDXL reads the states that enter the last block, and what leaves it only through a projection.
        if _is_a(self.pipeline, "StableDiffusionXL") and kind[1] == "CLIPTextModel":
            blocks.pop()
            self.notes.append(f"SDXL never reads the last block of {name}, so it stays dense and is not counted")
        return Tower(name, blocks, self.encoders[name].config.max_position_embeddings)


def _is_a(pipeline: Pipeline, *families: str) -> bool:
    return str(pipeline.config.get("_class_name")).startswith(families)
