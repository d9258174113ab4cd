"""CLIP and SigLIP from transformers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from vlmprune.models.base import Feed, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.dual import DualEncoder
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Flow
from vlmprune.models.learner import Example, Habits
from vlmprune.models.pretrained import ATTENTION, MLP, find_blocks, sublayers
from vlmprune.models.structure import Sublayer
from vlmprune.models.tokens import ALL_TOKENS

BLOCKS = {name: f"{name}_model.encoder.layers" for name in ("vision", "text")}


class _Transformers(Encoders, DualEncoder):
    habits = Habits(data="captions", rate=1e-5, decay=0.2, contrastive=True)

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        self.image_size = self.config.vision_config.image_size
        self._finish()

    def loss(self, examples: Sequence[Example]) -> Tensor:
        images = self._encode_images(self.normalised(examples))
        texts = self._feed_texts([example.text for example in examples], padded=False).run()
        return self._pair_loss(functional.normalize(images.double()) @ functional.normalize(texts.double()).T)

    def infer(self, examples: Sequence[Example]) -> object:
        """Both embeddings."""
        return self.embed_images(e.images[0] for e in examples), self.embed_texts([e.text for e in examples])

    def traced_pass(self, pixels: Tensor) -> object:
        """A training pass: both towers and their momentum copies, on text of full length, against the queue."""
        ids = self._dummy(len(pixels), self.towers["text"].tokens)
        return [self._against_queue(self._encode_images(pixels), self._encode_texts(ids)) for _ in range(2)]

    def _find_towers(self) -> dict[str, Tower]:
        tokens = {
            "vision": self.model.vision_model.embeddings.num_positions,
            "text": self.config.text_config.max_position_embeddings,
        }
        return {n: Tower(n, find_blocks(self.model, BLOCKS[n], ATTENTION + MLP), count) for n, count in tokens.items()}

    def _sublayers(self) -> Mapping[str, tuple[str, Sequence[Sublayer]]]:
        return {name: (path, sublayers(ATTENTION + MLP)) for name, path in BLOCKS.items()}

    def _check_processor(self) -> None:
        super()._check_processor()
        self.mean, self.std = self._normalisation(tuple(self.resize(Image.new("RGB", (64, 48))).shape[1:]))

    def resize(self, image: Image.Image) -> Tensor:
        batch = self.processor.image_processor([image], do_rescale=False, do_normalize=False, return_tensors="pt")
        return batch["pixel_values"][0].to(torch.uint8)

    def _encode_images(self, pixels: Tensor) -> Tensor:
        if self.policy is ALL_TOKENS:
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        hidden = self.model.vision_model.embeddings(self._shown(pixels), interpolate_pos_encoding=self.policy.area < 1)
        return self._encode_patches(hidden, pixels)

    def token_ids(self, texts: list[str]) -> Tensor:
        return self._tokenize(texts, "max_length").input_ids

    def encode_ids(self, ids: Tensor) -> Tensor:
        return self._encode_texts(ids)

    def _encode_texts(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.policy.thins:
            return self._thin_texts(self.model.text_model.embeddings(ids), ids)
        return self.model.get_text_features(input_ids=ids, attention_mask=mask).pooler_output

    @abstractmethod
    def _encode_patches(self, hidden: Tensor, pixels: Tensor) -> Tensor:
        """From the embeddings on, under the token policy."""

    @abstractmethod
    def _thin_texts(self, hidden: Tensor, ids: Tensor) -> Tensor:
        """The same for texts. The pooled token goes to the front, which changes nothing, as positions are added."""

    def _pooled_token(self, tower: str) -> int:
        return 0 if self.policy.thins else self.pooled[tower]

    def _tokenize(self, texts: list[str], padding: str) -> Any:
        length = self.towers["text"].tokens
        return self.processor.tokenizer(
            texts, padding=padding, padding_side="right", truncation=True, max_length=length, return_tensors="pt"
        ).to(self.device)


class Clip(_Transformers):
    architecture = "CLIPModel"
    pooled = {"vision": 0}

    def _encode_patches(self, hidden: Tensor, pixels: Tensor) -> Tensor:
        vision = self.model.vision_model
        hidden = self._through_vision(vision.pre_layrnorm(hidden), pixels)
        return self.model.visual_projection(vision.post_layernorm(hidden[:, 0]))

    def _thin_texts(self, hidden: Tensor, ids: Tensor) -> Tensor:
        text, places = self.model.text_model, torch.arange(ids.shape[1], device=self.device)
        # Old configurations give the end token's id as 2; it is then the highest one.
        ends = (ids if text.eos_token_id == 2 else (ids == text.eos_token_id).int()).argmax(1, keepdim=True)
        places = (places != ends).int().argsort(stable=True)
        flow = self._thin("text", Flow(hidden.take_along_dim(places[..., None], 1), places <= ends, places))
        return self.model.text_projection(text.final_layer_norm(flow.hidden[:, 0]))

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """Attention is causal, so nothing after the end token matters and a batch is cut at its longest text."""
        tokens = self._tokenize(texts, "max_length" if padded else "longest")
        if padded:
            return Feed(partial(self._encode_texts, tokens.input_ids, tokens.attention_mask), len(texts))
        return Feed(partial(self._encode_texts, tokens.input_ids), len(texts), tokens.attention_mask.bool())


class Siglip(_Transformers):
    architecture = "SiglipModel"
    pooled = {"text": -1}
    has_class_token = False

    def _encode_patches(self, hidden: Tensor, pixels: Tensor) -> Tensor:
        vision = self.model.vision_model
        return vision.head(vision.post_layernorm(self._through_vision(hidden, pixels)))

    def _thin_texts(self, hidden: Tensor, ids: Tensor) -> Tensor:
        text = self.model.text_model
        return text.head(text.final_layer_norm(self._thin("text", Flow(hidden.roll(1, 1))).hidden[:, 0]))

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        """SigLIP attends to its padding and pools from it, so that always counts."""
        return Feed(partial(self._encode_texts, self.token_ids(texts)), len(texts))

    def token_ids(self, texts: list[str]) -> Tensor:
        """It was trained on lower case."""
        return super().token_ids([text.lower() for text in texts])
