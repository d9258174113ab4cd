"""Qwen2-VL and Qwen2.5-VL."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from vlmprune.models.base import Tower
from vlmprune.models.chat import GATED_MLP, Chat
from vlmprune.models.pretrained import MLP, Linears, find_blocks

ATTENTION = [Linears("attention", ["attn.qkv"], fused=True), Linears("attention", ["attn.proj"])]
MAX_PIXELS = 602_112  # as in lmms-eval; the processors' own limit lets a photograph become 16,000 tokens
RELEASE_SIDE = 336  # to which PORTA's release crops calibration images


class Qwen2VL(Chat):
    """An image keeps its shape and size, up to an area of `resolution` squared, or else `MAX_PIXELS`."""

    architecture = "Qwen2VLForConditionalGeneration"
    vision_inputs = ("pixel_values", "image_grid_thw")
    vision_mlp = MLP
    resizable = True

    def _vision_tower(self) -> Tower:
        side = self.checkpoint.resolution
        self.image_size, self.area = (side, side**2) if side else (RELEASE_SIDE, MAX_PIXELS)
        patches = self.area // self.config.vision_config.patch_size**2
        self.image_tokens = patches // self.config.vision_config.spatial_merge_size**2
        return Tower("vision", find_blocks(self.model, "model.visual.blocks", ATTENTION + self.vision_mlp), patches)

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        own = self.processor.image_processor.size  # despite their names, its limits are areas
        most = self.area if self.checkpoint.resolution else min(self.area, own["longest_edge"])
        options["size"] = {"shortest_edge": min(own["shortest_edge"], most), "longest_edge": most}
        return super()._process(prompts, images, **options)

    def _positions(self, ids: Tensor, inputs: dict[str, Tensor] | None = None, index: int = 0) -> Tensor:
        if inputs is None:
            return torch.arange(len(ids), device=self.device)[:, None].expand(-1, 3)
        types = (ids == self.config.image_token_id).int()
        grid = inputs["image_grid_thw"][index, None]
        positions, _ = self.model.model.get_rope_index(ids[None], mm_token_type_ids=types[None], image_grid_thw=grid)
        return positions[:, 0].T


class Qwen25VL(Qwen2VL):
    architecture = "Qwen2_5_VLForConditionalGeneration"
    vision_mlp = GATED_MLP
