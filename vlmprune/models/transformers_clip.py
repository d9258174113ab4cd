"""CLIP and SigLIP from transformers."""

from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from vlmprune.models.base import Feed, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.dual import DualEncoder
from vlmprune.models.pretrained import ATTENTION, MLP, Pretrained, find_blocks


class _Transformers(Pretrained, DualEncoder):
    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        self.image_size = self.config.vision_config.image_size
        tokens = {
            "vision": self.model.vision_model.embeddings.num_positions,
            "text": self.config.text_config.max_position_embeddings,
        }
        self.towers = {
            name: Tower(name, find_blocks(self.model, f"{name}_model.encoder.layers", ATTENTION + MLP), count)
            for name, count in tokens.items()
        }

    def _check_processor(self) -> None:
        super()._check_processor()
        self.mean, self.std = self._normalisation(tuple(self.resize(Image.new("RGB", (64, 48))).shape[1:]))

    def resize(self, image: Image.Image) -> Tensor:
        batch = self.processor.image_processor([image], do_rescale=False, do_normalize=False, return_tensors="pt")
        return batch["pixel_values"][0].to(torch.uint8)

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
    architecture = "CLIPModel"
    pooled = {"vision": 0}

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """Attention is causal, so nothing after the end token matters and a batch is cut at its longest text."""
        tokens = self._tokenize(texts, "max_length" if padded else "longest")
        if padded:
            return Feed(partial(self._encode_texts, tokens.input_ids, tokens.attention_mask), len(texts))
        return Feed(partial(self._encode_texts, tokens.input_ids), len(texts), tokens.attention_mask.bool())


class Siglip(_Transformers):
    architecture = "SiglipModel"
    pooled = {"text": -1}

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """SigLIP was trained on lower case; it attends to its padding and pools from it, so that always counts."""
        tokens = self._tokenize([text.lower() for text in texts], "max_length")
        return Feed(partial(self._encode_texts, tokens.input_ids), len(texts))
