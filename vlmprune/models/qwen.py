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
USUAL_SIDE = 560  # a square with the area of a COCO photograph


class Qwen2VL(Chat):
    """An image keeps its shape and size, up to an area of `resolution` squared."""

    architecture = "Qwen2VLForConditionalGeneration"
    vision_inputs = ("pixel_values", "image_grid_thw")
    vision_mlp = MLP
    resizable = True

    def _vision_tower(self) -> Tower:
        self.image_size = self.checkpoint.resolution or USUAL_SIDE
        patches = (self.image_size // self.config.vision_config.patch_size) ** 2
        self.image_tokens = patches // self.config.vision_config.spatial_merge_size**2
        return Tower("vision", find_blocks(self.model, "model.visual.blocks", ATTENTION + self.vision_mlp), patches)

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        if side := self.checkpoint.resolution:
            least = self.processor.image_processor.size["shortest_edge"]  # despite their names, both are areas
            options["size"] = {"shortest_edge": min(least, side**2), "longest_edge": side**2}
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
