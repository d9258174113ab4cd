"""SmolVLM. Its first releases are Idefics3 models."""

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

from vlmprune.models.base import Tower
from vlmprune.models.chat import Chat
from vlmprune.models.pretrained import ATTENTION, MLP, find_blocks

TILES_PER_SIDE = 4  # what the released processors cut an image's longer side into


class Idefics3(Chat):
    """An image is scaled until its longer side is `resolution`, and cut into tiles if that exceeds the tower's size."""

    architecture = "Idefics3ForConditionalGeneration"
    decoder_path = "model.text_model"
    vision_inputs = ("pixel_values", "pixel_attention_mask")
    resizable = True

    def _vision_tower(self) -> Tower:
        self.image_size, resolution = self.config.vision_config.image_size, self.checkpoint.resolution
        side = math.ceil(resolution / self.image_size) if resolution else TILES_PER_SIDE
        self.tiles = side**2 + (side > 1)
        patches = self.tiles * (self.image_size // self.config.vision_config.patch_size) ** 2
        self.token_size = self.config.vision_config.patch_size * self.config.scale_factor
        self.image_tokens = patches // self.config.scale_factor**2
        return Tower("vision", find_blocks(self.model, "model.vision_model.encoder.layers", ATTENTION + MLP), patches)

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        if self.checkpoint.resolution:
            options["size"] = {"longest_edge": self.checkpoint.resolution}
        return super()._process(prompts, images, **options)


class SmolVLM(Idefics3):
    architecture = "SmolVLMForConditionalGeneration"
