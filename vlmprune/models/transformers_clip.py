"""CLIP and SigLIP from transformers."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from vlmprune.core.errors import UserError
from vlmprune.core.progress import without_warnings
from vlmprune.models.base import Block, Feed, Layer, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.dual import DualEncoder
from vlmprune.models.weights import restore_dtypes, stored_dtypes

READERS = {  # each matrix, and the module that is handed its input
    "self_attn.q_proj": "self_attn.q_proj",
    "self_attn.k_proj": "self_attn.q_proj",
    "self_attn.v_proj": "self_attn.q_proj",
    "self_attn.out_proj": "self_attn.out_proj",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


class _Transformers(DualEncoder):
    model: Any

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        transformers.logging.disable_progress_bar()
        # SigLIP's configuration draws warnings about token ids that the model never uses.
        with without_warnings("transformers.configuration_utils"):
            config = transformers.AutoConfig.for_model(**checkpoint.config)
            self.image_size = config.vision_config.image_size
            if device.type == "meta":
                with device:
                    self.model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            else:
                self._load()
        self.towers = {
            "vision": self._tower("vision", self.model.vision_model.embeddings.num_positions),
            "text": self._tower("text", config.text_config.max_position_embeddings),
        }

    def _load(self) -> None:
        folder, name = self.checkpoint.folder, self.checkpoint.name
        self.processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        tokenizer, images = self.processor.tokenizer, self.processor.image_processor
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes when the files are missing
            raise UserError(f"{name} has no tokenizer files. Save the processor into the model's folder.")
        self.mean, self.std = (images.image_mean, images.image_std) if images.do_normalize else ([0] * 3, [1] * 3)
        size = tuple(self.resize(Image.new("RGB", (64, 48))).shape[1:])
        if size != (self.image_size, self.image_size):
            raise UserError(f"{name} takes {self.image_size} px, but its processor gives {size}. Save its own with it.")
        self.stored = stored_dtypes(self.checkpoint.weights)
        self.model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Give a whole checkpoint.")
        if extra := sorted(key for key in report["unexpected_keys"] if ".encoder.layers." in key):
            raise UserError(f"{name} has weights that its config.json has no place for, such as {extra[0]}.")
        self.model.to(self.device).eval().requires_grad_(False)

    def _tower(self, name: str, tokens: int) -> Tower:
        prefix = f"{name}_model.encoder.layers"
        blocks = []
        for index, block in enumerate(self.model.get_submodule(prefix)):
            part = block.get_submodule
            layers = [
                Layer(f"{prefix}.{index}.{matrix}", part(matrix).weight.data, part(reader))
                for matrix, reader in READERS.items()
            ]
            blocks.append(Block(block, layers))
        return Tower(name, blocks, tokens)

    def resize(self, image: Image.Image) -> Tensor:
        batch = self.processor.image_processor([image], do_rescale=False, do_normalize=False, return_tensors="pt")
        return batch["pixel_values"][0].to(torch.uint8)

    def save(self, folder: Path) -> None:
        restore_dtypes(self.model, self.stored)
        self.model.save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def _encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.get_image_features(pixel_values=pixels).pooler_output

    def _encode_texts(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model.get_text_features(input_ids=ids, attention_mask=mask).pooler_output

    def _tokenize(self, texts: list[str], padding: str) -> Any:
        length = self.towers["text"].tokens
        return self.processor.tokenizer(
            texts, padding=padding, padding_side="right", truncation=True, max_length=length, return_tensors="pt"
        ).to(self.device)


class Clip(_Transformers):
    pooled = {"vision": 0}

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """Attention is causal, so nothing after the end token matters and a batch is cut at its longest text."""
        tokens = self._tokenize(texts, "max_length" if padded else "longest")
        if padded:
            return Feed(partial(self._encode_texts, tokens.input_ids, tokens.attention_mask), len(texts))
        return Feed(partial(self._encode_texts, tokens.input_ids), len(texts), tokens.attention_mask.bool())


class Siglip(_Transformers):
    pooled = {"text": -1}

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """SigLIP was trained on lower case; it attends to its padding and pools from it, so that always counts."""
        tokens = self._tokenize([text.lower() for text in texts], "max_length")
        return Feed(partial(self._encode_texts, tokens.input_ids), len(texts))
