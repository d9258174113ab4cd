"""Chat models: a vision tower whose output a language model reads in place of an image token."""

import hashlib
import re
import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError
from vlmprune.models.base import Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.decoding import Span
from vlmprune.models.learner import Habits, Learner
from vlmprune.models.loading import library_versions
from vlmprune.models.pretrained import Linears, find_blocks, sublayers
from vlmprune.models.sight import Look, Pictures, Sight, watching
from vlmprune.models.structure import Sublayer
from vlmprune.models.tokens import Tile, TokenPolicy

GATED_MLP = [Linears("mlp", ["mlp.gate_proj", "mlp.up_proj"]), Linears("mlp", ["mlp.down_proj"])]
DECODER = [
    Linears("attention", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    Linears("attention", ["self_attn.o_proj"]),
    *GATED_MLP,
]
TEXT_TOKENS = 64  # a usual prompt's, for plans
THINNED_DECODERS = ("llama", "qwen2_vl_text", "qwen2_5_vl_text")  # whose layers `ThinnedRows` is tested to run


class ChatBase(Learner):
    """Towers `vision` and `language`. A family names them, and says how it departs from the processor's defaults."""

    habits = Habits(data="conversations", rate=2e-5, decay=0, augment=False)
    decoder_path = "model.language_model"
    vision_inputs: tuple[str, ...] = ("pixel_values",)
    tiles = 1  # the most pieces that an image is cut into
    image_tokens: int  # in the prompt, at most
    token_size: int  # the side in pixels of what one of them covers
    encoded: Cache | None = None  # if set, it keeps the images' embeddings: what makes them must be the checkpoint's

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        self.decoder = self.model.get_submodule(self.decoder_path)
        if "sliding_attention" in (getattr(self.config.text_config, "layer_types", None) or ()):
            raise UserError(f"{checkpoint.name} attends within a sliding window, which has no adapter.")
        self._finish()

    def _find_towers(self) -> dict[str, Tower]:
        vision, blocks = self._vision_tower(), find_blocks(self.model, f"{self.decoder_path}.layers", DECODER)
        return {"vision": vision, "language": Tower("language", blocks, self.image_tokens + TEXT_TOKENS, ("vision",))}

    def _sublayers(self) -> Mapping[str, tuple[str, Sequence[Sublayer]]]:
        return {"language": (f"{self.decoder_path}.layers", sublayers(DECODER, rotary=True))}

    def follow(self, policy: TokenPolicy) -> None:
        super().follow(policy)
        if policy.looks or policy.drops(len(self.decoder.layers)):
            self.model.set_attn_implementation("sdpa")

    def check_policy(self, policy: TokenPolicy) -> None:
        if not policy.for_chat:
            raise UserError(f"{policy.name} is for encoders, but {self.checkpoint.name} is a chat model. Try pdrop.")
        layers, kind = len(self.decoder.layers), self.config.text_config.model_type
        drops = policy.drops(layers)
        if drops and kind not in THINNED_DECODERS:
            raise UserError(f"{policy.name} drops tokens inside a Llama or a Qwen2, not a '{kind}'. Try visionzip.")
        if drops != sorted(set(drops) & set(range(1, layers))):
            raise UserError(
                f"{policy.name} would drop tokens before the layers {drops}, but {self.checkpoint.name} can do so "
                f"once before each of 1 to {layers - 1}. Change the recipe's settings."
            )

    @abstractmethod
    def _vision_tower(self) -> Tower:
        """Also sets `image_size`, `image_tokens`, `token_size` and `tiles`."""

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        nested = [[image] for image in images]
        return self.processor(text=prompts, images=nested, padding=True, return_tensors="pt", **options)

    def _template(self, question: str, image: bool, *later: str) -> str:
        """`later` holds the reply, if any, and then further questions and replies in turn."""
        texts = [question, *later]
        contents = [[{"type": "text", "text": text}] for text in texts]
        contents[0][:0] = [{"type": "image"}] * image
        turns = [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]
        return self.processor.apply_chat_template(turns, add_generation_prompt=len(turns) % 2 == 1, tokenize=False)

    def _positions(self, ids: Tensor, inputs: dict[str, Tensor] | None = None, index: int = 0) -> Tensor:
        """Of a run of tokens, which may hold the `index`-th image of `inputs`."""
        return torch.arange(len(ids), device=self.device)

    # Prompts

    def _tokens(self, question: str, image: bool, reply: str | None = None) -> list[int]:
        """A conversation, with one token for the image."""
        prompt = self._template(self._as_text(question), image, *([] if reply is None else [self._as_text(reply)]))
        ids = self.processor.tokenizer(prompt).input_ids
        if len(ids) + image * self.image_tokens > (limit := self.config.text_config.max_position_embeddings):
            raise UserError(f"'{(reply or question)[:40]}...' is longer than the model's {limit:,} tokens. Shorten it.")
        return ids

    def _as_text(self, text: str) -> str:
        """A space keeps a user's `<image>` from being taken for the token."""
        return self._special.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        tokens = self.processor.tokenizer.added_tokens_decoder.items()
        special = [token.content for key, token in tokens if token.special or key == self.config.image_token_id]
        return re.compile("|".join(map(re.escape, special)))

    # Images

    def _prepare(self, images: Sequence[Image.Image]) -> Pictures:
        ids = self._tokens("", True)
        before = ids.index(self.config.image_token_id)
        batch = self._process([self._template("", True)] * len(images), images)
        rows = [
            row[real.bool()].tolist() for row, real in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]
        tokens = [row[before : before + len(row) - len(ids) + 1] for row in rows]
        inputs = {name: batch[name] for name in self.vision_inputs if name in batch}
        return Pictures(inputs, tokens, [zlib.crc32(image.tobytes()) for image in images])

    def pictures(self, images: Sequence[Image.Image]) -> Pictures:
        """Prepared at the size that the token policy asks for."""
        images = [image.convert("RGB") for image in images]
        return self._prepare(images) if self.policy.area == 1 else self._shrink(images, self.policy.area)

    def _shrink(self, images: Sequence[Image.Image], area: float) -> Pictures:
        """Each tile is scaled down to a whole number of tokens a side."""
        pictures, usual = self._prepare(images), self.image_size // self.token_size
        pixels, side = pictures.inputs["pixel_values"], max(round(usual * area**0.5), 1)
        small = functional.interpolate(pixels.flatten(0, -4), side * self.token_size, mode="bicubic", antialias=True)
        seen, placeholder = count(), self.config.image_token_id
        tokens = [[t for t in row if t != placeholder or next(seen) % usual**2 < side**2] for row in pictures.tokens]
        return replace(pictures, inputs={"pixel_values": small.unflatten(0, pixels.shape[:-3])}, tokens=tokens)

    def _encode(self, pictures: Pictures) -> Sequence[Tensor]:
        """For each image, the embeddings of its image tokens."""
        inputs = {name: value.to(self.device) for name, value in pictures.inputs.items()}
        return self.model.get_image_features(**inputs, **pictures.options, return_dict=True).pooler_output

    def see(self, pictures: Pictures) -> list[Sight]:
        """Run the vision tower. If the token policy looks at its attention, each tile is kept apart, with that."""
        if self.policy.looks:
            return self._look(pictures)
        encoded = enumerate(self._encode(pictures))
        return [Sight(self._frame(pictures, i), [Tile(states, pictures.seeds[i])]) for i, states in encoded]

    def _recall(self, images: Sequence[Image.Image]) -> list[Sight]:
        if self.encoded is None or self.policy.looks:
            return self.see(self.pictures(images))
        prepared = (self.pictures([image]) for image in images)
        return [Sight(self._frame(each, 0), [Tile(self._kept(each), each.seeds[0])]) for each in prepared]

    def _kept(self, picture: Pictures) -> Tensor:
        """One image's embeddings, through `encoded`."""
        assert self.encoded is not None
        how = self.checkpoint.digest, library_versions(), digest_source("models"), str(self.dtype), self.device.type
        inputs = [(x.shape, hashlib.sha256(x.contiguous().numpy().data).hexdigest()) for x in picture.inputs.values()]
        key = digest(how, inputs)
        states = self.encoded.remember("pixels", key, lambda: self._encode(picture)[0].float().numpy(force=True))
        return torch.tensor(states, device=self.device)

    def _look(self, pictures: Pictures) -> list[Sight]:
        with watching(self.towers["vision"].blocks[-1].module, from_first=False) as looks:
            encoded = self._encode(pictures)
        sights = []
        for index, states in enumerate(encoded):
            tiles, start = [], 0
            while start < len(states):
                attention, keys = self._by_token(looks.pop(0), pictures, index)
                own = states[start : start + len(keys)]
                tiles.append(Tile(own, pictures.seeds[index] + start, attention=attention, keys=keys, start=start))
                start += len(keys)
            sights.append(Sight(self._frame(pictures, index), tiles))
        return sights

    def _by_token(self, look: Look, pictures: Pictures, index: int) -> Look:
        """A tile's look, averaged over the patches that make each token: here a square of them."""
        side, joined = self.image_size // self.token_size, self.token_size // self.config.vision_config.patch_size
        attention, keys = (x.unflatten(0, (side, joined, side, joined)).mean((1, 3)).flatten(0, 1) for x in look)
        return attention, keys

    def _around(self, sight: Sight, tokens: list[int]) -> Span:
        """The tokens, with what the policy leaves of the image in place of its one token."""
        at = tokens.index(self.config.image_token_id)
        head = [self.span(tokens[:at])] if at else []
        return Span.joined([*head, sight.span(self.policy), self.span(tokens[at + 1 :])])

    def _frame(self, pictures: Pictures, index: int) -> Span:
        return self.span(pictures.tokens[index], pictures.inputs, index)

    def span(self, tokens: Sequence[int], inputs: dict[str, Tensor] | None = None, index: int = 0) -> Span:
        """A run of tokens, which may hold the `index`-th image of `inputs`."""
        ids = torch.tensor(tokens, device=self.device)
        positions, visual = self._positions(ids, inputs, index), ids == self.config.image_token_id
        extent = len(ids) if inputs is None else int(positions.max()) + 1
        return Span(self.model.get_input_embeddings()(ids), positions, visual, extent)
