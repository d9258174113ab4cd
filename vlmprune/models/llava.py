"""LLaVA-1.5 in transformers' format, prompted and shown images as its authors do it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import transformers
from PIL import Image

from vlmprune.core.errors import UserError
from vlmprune.models.base import Tower
from vlmprune.models.chat import Chat
from vlmprune.models.pretrained import ATTENTION, MLP, find_blocks
from vlmprune.models.sight import Pictures, Sight, watching
from vlmprune.models.tokens import Tile, TokenPolicy

SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)


class Llava(Chat):
    architecture = "LlavaForConditionalGeneration"

    def _vision_tower(self) -> Tower:
        """Blocks after the one whose output the language model reads are never used, so they are not pruned."""
        vision, read = self.config.vision_config, self.config.vision_feature_layer
        parts = vision.model_type, self.config.text_config.model_type
        if parts != ("clip_vision_model", "llama") or not isinstance(read, int):
            raise UserError(
                f"{self.checkpoint.name} is a LLaVA of {' and '.join(parts)}, which has no adapter. "
                "Supported: LLaVA-1.5's, where a Llama reads one layer of CLIP."
            )
        self.image_size, self.token_size = vision.image_size, vision.patch_size
        self.image_tokens = (vision.image_size // vision.patch_size) ** 2
        blocks = find_blocks(self.model, "model.vision_tower.encoder.layers", ATTENTION + MLP)
        return Tower("vision", blocks[: read % (len(blocks) + 1)], self.image_tokens + 1)

    def _read_processor(self) -> Any:
        """Pillow resizes, as in LLaVA. torchvision's results differ enough to change answers."""
        return transformers.AutoProcessor.from_pretrained(
            self.checkpoint.folder, backend="pil", trust_remote_code=False
        )

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        return super()._process(prompts, [self._squared(image) for image in images], **options)

    def _squared(self, image: Image.Image) -> Image.Image:
        """Padded in the mean colour, where transformers' processor would crop."""
        if hasattr(self.config, "image_aspect_ratio"):  # from LLaVA's own format: its processor pads or crops as told
            return image
        side, colour = max(image.size), tuple(int(255 * mean) for mean in self.processor.image_processor.image_mean)
        square = Image.new("RGB", (side, side), colour)
        square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
        return square

    def check_policy(self, policy: TokenPolicy) -> None:
        if self.config.vision_feature_select_strategy != "default":
            raise UserError(f"{self.checkpoint.name} reads CLIP's class token, so its tokens cannot be pruned.")
        super().check_policy(policy)

    def _shrink(self, images: Sequence[Image.Image], area: float) -> Pictures:
        return replace(super()._shrink(images, area), options={"interpolate_pos_encoding": True})

    def _look(self, pictures: Pictures) -> list[Sight]:
        """Tokens are chosen before the projector, by the class token, which may be chosen itself."""
        pixels, parts = pictures.inputs["pixel_values"].to(self.device), self.model.model
        with watching(self.towers["vision"].blocks[-1].module, from_first=True) as looks:
            output = parts.vision_tower(pixels, output_hidden_states=True, **pictures.options)
        states = output.hidden_states[self.config.vision_feature_layer]
        tiles = (Tile(own, seed, True, *look) for own, seed, look in zip(states, pictures.seeds, looks, strict=True))
        return [Sight(self._frame(pictures, i), [tile], parts.multi_modal_projector) for i, tile in enumerate(tiles)]

    @cached_property
    def _placeholder(self) -> str:
        """LLaVA tokenizes what follows an image apart, so sentencepiece starts it with a space. Not all copies do."""
        tokenizer, token = self.processor.tokenizer, self.processor.image_token
        drops_space = "▁" in tokenizer.get_vocab() and "▁" not in tokenizer.tokenize(f"{token}\n")[1]
        return f"{token} \n" if drops_space else f"{token}\n"

    def _template(self, question: str, image: bool, *later: str) -> str:
        """Vicuna's, with the system line that the hub's template leaves out. Another template is followed as it is."""
        if self.processor.chat_template and "USER:" not in super()._template("", False):
            return super()._template(question, image, *later)
        texts = [self._placeholder * image + question, *later]
        end = self.processor.tokenizer.eos_token
        turns = [f" {text}{end}" if at % 2 else f"USER: {text} ASSISTANT:" for at, text in enumerate(texts)]
        return f"{SYSTEM} {''.join(turns)}"
