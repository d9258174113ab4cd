"""Qwen2-VL and Qwen2.5-VL."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers.vision_utils import get_vision_window_index

from vlmprune.models.base import Tower
from vlmprune.models.chat import Chat
from vlmprune.models.chat_base import GATED_MLP
from vlmprune.models.pretrained import MLP, Linears, find_blocks
from vlmprune.models.sight import Look, Pictures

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
        self.token_size = self.config.vision_config.patch_size * self.config.vision_config.spatial_merge_size
        self.image_tokens = patches // self.config.vision_config.spatial_merge_size**2
        return Tower("vision", find_blocks(self.model, "model.visual.blocks", ATTENTION + self.vision_mlp), patches)

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        own = self.processor.image_processor.size  # despite their names, its limits are areas
        most = self.area if self.checkpoint.resolution else min(self.area, own["longest_edge"])
        options["size"] = {"shortest_edge": min(own["shortest_edge"], most), "longest_edge": most}
        return super()._process(prompts, images, **options)

    def _shrink(self, images: Sequence[Image.Image], area: float) -> Pictures:
        grids = self._prepare(images).inputs["image_grid_thw"][:, [2, 1]] / self.config.vision_config.spatial_merge_size
        sizes = (grids * area**0.5).round().clamp(min=1).int() * self.token_size
        return self._prepare([image.resize(size) for image, size in zip(images, sizes.tolist(), strict=True)])

    def _by_token(self, look: Look, pictures: Pictures, index: int) -> Look:
        """A token's patches follow one another."""
        attention, keys = (x.unflatten(0, (-1, self.config.vision_config.spatial_merge_size**2)).mean(1) for x in look)
        return attention, keys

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

    def _by_token(self, look: Look, pictures: Pictures, index: int) -> Look:
        """Its tower holds the tokens window by window."""
        vision, grid = self.config.vision_config, pictures.inputs["image_grid_thw"][index, None]
        order, _ = get_vision_window_index(grid, vision.spatial_merge_size, vision.window_size, vision.patch_size)
        attention, keys = (x[order.argsort()] for x in super()._by_token(look, pictures, index))
        return attention, keys
