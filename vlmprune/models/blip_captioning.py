"""BLIP for captions."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from vlmprune.models.abilities import Captioner, Reply
from vlmprune.models.base import Batch, Feed
from vlmprune.models.blip_attention import Memory
from vlmprune.models.blip_base import Blip, once_if
from vlmprune.models.blip_decoding import beam_search, decode, text_losses
from vlmprune.models.learner import Example, Habits


class BlipCaptioning(Blip, Captioner):
    architecture = "BlipForConditionalGeneration"
    text_towers = ("decoder",)
    habits = Habits(data="captions", rate=1e-5)
    prompt = "a picture of "
    beams = 3
    lengths = (5, 20)  # in tokens, with [DEC] and the prompt

    @torch.no_grad()
    def caption(self, images: Sequence[Image.Image], batch_size: int = 8) -> list[Reply]:
        replies: list[Reply] = []
        for start in range(0, len(images), batch_size):
            with self.precision():
                memory = Memory(self._see(self._pixels(images[start : start + batch_size])), reused=True)
                rows, states = beam_search(self.model.text_decoder, self._opening, memory, self.beams, *self.lengths)
            texts = [self._spell(row)[len(self.prompt) :].strip() for row in rows]
            replies += map(Reply, texts, states.float())
        return replies

    def _text_feeds(self, batch: Batch, pixels: Tensor) -> dict[str, list[Feed]]:
        (ids, real), decoder = self._prompted(batch), self.model.text_decoder
        counted = None if batch.padded else real
        return {"decoder": [Feed(lambda: decode(decoder, ids, Memory(self._see(pixels)), real), len(ids), counted)]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean loss of a token after the prompt."""
        pixels, (ids, real), given = self._pixels(batch.images), self._prompted(batch), len(self._opening)
        images, tokens = once_if(tower != "vision", lambda: self._see(pixels)), real[:, given:].sum()
        decoder = self.model.text_decoder
        return [Feed(lambda: text_losses(decoder, ids, real, Memory(images()), given).sum() / tokens, len(ids))]

    def loss(self, examples: Sequence[Example]) -> Tensor:
        ids, real = self._tokenize([self.prompt + text for text in self._cleaned(examples)], self.dec_token, False)
        memory, given = Memory(self._see_normalised(self.normalised(examples))), len(self._opening)
        return (self._decoder_losses(ids, real, memory, given) / real[:, given:].sum(1)).mean()

    def infer(self, examples: Sequence[Example]) -> object:
        """The decoder reads the given caption once, so that the count does not depend on what the model writes."""
        return self.loss(examples)

    def traced_pass(self, pixels: Tensor) -> object:
        """The decoder reads 15 tokens."""
        decoder = self.model.text_decoder
        return decoder.cls(decode(decoder, self._dummy(len(pixels), 15), Memory(self._see_normalised(pixels))))

    @property
    def _opening(self) -> list[int]:
        return self._ids([self.prompt], self.dec_token)[0][:-1]

    def _prompted(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._tokenize([self.prompt + text for text in self._captions(batch)], self.dec_token, batch.padded)
