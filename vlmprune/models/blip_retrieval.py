"""BLIP for retrieval: embeddings, and a matching head that re-ranks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vlmprune.core.text import clean_caption
from vlmprune.models.abilities import Matcher
from vlmprune.models.base import Batch, Feed
from vlmprune.models.blip_attention import Memory
from vlmprune.models.blip_base import CAPTION_WORDS, TOKENS, Blip
from vlmprune.models.learner import Example, Habits


class BlipRetrieval(Blip, Matcher):
    architecture = "BlipForImageTextRetrieval"
    text_towers = ("text",)
    pooled = {"vision": 0}
    habits = Habits(data="captions", rate=1e-5, contrastive=True)

    @torch.no_grad()
    def match_each(self, pixels: Tensor, texts: Sequence[list[str]], batch_size: int = 32) -> Tensor:
        if not any(texts):
            return torch.empty(0, device=self.device)
        with self.precision():
            cleaned = [[clean_caption(text, CAPTION_WORDS) for text in own] for own in texts]
            states = self._read_with(self._see(pixels), cleaned, batch_size)
            return self.model.itm_head(torch.stack([state[0] for state in states]))[:, 1].float()

    def _text_feeds(self, batch: Batch, pixels: Tensor) -> dict[str, list[Feed]]:
        captions = self._captions(batch)
        ids, real = self._tokenize(captions, self.enc_token, batch.padded)
        alone = self._feed_texts(captions, batch.padded)
        grounded = Feed(lambda: self._read(ids, real, Memory(self._see(pixels))).states, len(ids), alone.real)
        return {"text": [grounded, alone]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The contrastive loss, and the matching loss of each image with its own caption and the nearest other one."""
        pixels, captions, count = self._pixels(batch.images), self._captions(batch), len(batch.images)
        alone = self._feed_texts(captions, batch.padded)
        images, texts = self._see(pixels), alone.run()

        same = torch.tensor([[one == other for other in captions] for one in captions], device=self.device)
        nearest = self._cosines(images, texts).masked_fill(same, -math.inf).argmax(1)
        pairs = torch.stack([torch.arange(count, device=self.device), nearest], 1)
        labels = same.gather(1, pairs).flatten().long()
        ids, real = (x[pairs.flatten()] for x in self._tokenize(captions, self.enc_token, batch.padded))

        def matching(images: Tensor) -> Tensor:
            logits = self._matching(ids, real, images)
            return functional.cross_entropy(logits.double(), labels)

        def contrastive(images: Tensor, texts: Tensor) -> Tensor:
            return self._pair_loss(self._cosines(images, texts))

        def both(images: Tensor) -> Tensor:
            return matching(images) + contrastive(images, texts)

        if tower == "vision":
            return [Feed(lambda: both(self._see(pixels)), count)]
        return [Feed(lambda: matching(images), count), Feed(lambda: contrastive(images, alone.run()), count)]

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """The contrastive loss, and the matching loss with a wrong text and a wrong image drawn by their nearness."""
        captions, own = self._cleaned(examples), torch.arange(len(examples), device=self.device)
        images = self._see_normalised(self.normalised(examples))
        cosines = self._cosines(images, self._feed_texts(captions, padded=False).run())
        logits = (cosines.detach().cpu() * self._logit_scale).fill_diagonal_(-math.inf)
        texts, others = (each.softmax(1).multinomial(1)[:, 0].to(self.device) for each in (logits, logits.T))
        ids, real = (x[torch.cat([own, texts, own])] for x in self._tokenize(captions, self.enc_token, False))
        matching = self._matching(ids, real, images[torch.cat([own, own, others])])
        labels = (torch.arange(len(ids), device=self.device) < len(own)).long()
        return self._pair_loss(cosines) + functional.cross_entropy(matching.double(), labels)

    def infer(self, examples: Sequence[Example]) -> object:
        """Both embeddings, and one pair re-ranked."""
        captions, images = self._cleaned(examples), self._see_normalised(self.normalised(examples))
        embeddings = self.model.vision_proj(images[:, 0]), self._feed_texts(captions, padded=False).run()
        return embeddings, self._matching(*self._tokenize(captions, self.enc_token, False), images)

    def traced_pass(self, pixels: Tensor) -> object:
        """A training pass: both encoders and their momentum copies against the queue, and three pairs matched."""
        ids = self._dummy(len(pixels), TOKENS)
        for _ in range(2):
            images, texts = self._see_normalised(pixels), self._read(ids, None).states
            self._against_queue(self.model.vision_proj(images[:, 0]), self.model.text_proj(texts[:, 0]))
        return [self._matching(ids, None, images) for _ in range(3)]

    @property
    def _logit_scale(self) -> float:
        return math.exp(self.config.logit_scale_init_value)

    def _cosines(self, images: Tensor, texts: Tensor) -> Tensor:
        pooled = self.model.vision_proj(images[:, 0])
        return functional.normalize(pooled.double(), dim=-1) @ functional.normalize(texts.double(), dim=-1).T

    def _matching(self, ids: Tensor, real: Tensor | None, images: Tensor) -> Tensor:
        return self.model.itm_head(self._read(ids, real, Memory(images)).states[:, 0])

    def _encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.vision_proj(self._see_normalised(pixels)[:, 0])

    def token_ids(self, texts: list[str]) -> Tensor:
        return self._pad(self._ids([clean_caption(text, CAPTION_WORDS) for text in texts], None), TOKENS)[0]

    def encode_ids(self, ids: Tensor) -> Tensor:
        return self.model.text_proj(self._read(ids, ids != self.config.text_config.pad_token_id).states[:, 0])

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        ids, real = self._tokenize([clean_caption(text, CAPTION_WORDS) for text in texts], None, padded)
        return Feed(
            lambda: self.model.text_proj(self._read(ids, real).states[:, 0]), len(ids), None if padded else real
        )
