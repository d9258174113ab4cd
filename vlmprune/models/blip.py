"""BLIP (Li et al., ICML 2022) for retrieval, captions and questions, run as its authors run it."""

import math
from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlmprune.core.errors import UserError
from vlmprune.core.text import clean_caption, clean_question
from vlmprune.models.abilities import Answerer, Captioner, Decoding, Matcher, Reply, Request
from vlmprune.models.base import Adapter, Batch, Feed
from vlmprune.models.blip_attention import Memory
from vlmprune.models.blip_base import CAPTION_WORDS, Blip, by_length
from vlmprune.models.blip_decoding import beam_search, decode, rank, text_losses
from vlmprune.models.checkpoint import Checkpoint


def _once_if(fixed: bool, run: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`run` itself or, if its result is fixed, a function that returns the result computed now."""
    if not fixed:
        return run
    result = run()
    return lambda: result


class BlipRetrieval(Blip, Matcher):
    architecture = "BlipForImageTextRetrieval"
    text_towers = ("text",)
    pooled = {"vision": 0}

    @torch.no_grad()
    def match(self, pixels: Tensor, texts: list[str], batch_size: int = 32) -> Tensor:
        if not texts:
            return torch.empty(0, device=self.device)
        with self.precision():
            states = self._read_with(
                self._see(pixels[None])[0], [clean_caption(text, CAPTION_WORDS) for text in texts], batch_size
            )
            return self.model.itm_head(torch.stack([state[0] for state in states]))[:, 1].float()

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        pixels = self._pixels(batch.images)
        feeds = {"vision": [Feed(lambda: self._see(pixels), len(pixels))]}
        if batch.texts is None:
            return feeds
        ids, real = self._tokenize(self._captions(batch), self.enc_token, batch.padded)
        alone = self._feed_texts(batch.texts, batch.padded)
        grounded = Feed(lambda: self._read(ids, real, Memory(self._see(pixels))), len(ids), alone.real)
        return feeds | {"text": [grounded, alone]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The contrastive loss, and the matching loss of each image with its own caption and the nearest other one."""
        pixels, captions, count = self._pixels(batch.images), self._captions(batch), len(batch.images)
        alone = self._feed_texts(captions, batch.padded)
        images, texts = self._see(pixels), alone.run()

        def cosines(images: Tensor, texts: Tensor) -> Tensor:
            pooled = self.model.vision_proj(images[:, 0])
            return functional.normalize(pooled.double(), dim=-1) @ functional.normalize(texts.double(), dim=-1).T

        same = torch.tensor([[one == other for other in captions] for one in captions], device=self.device)
        nearest = cosines(images, texts).masked_fill(same, -math.inf).argmax(1)
        pairs = torch.stack([torch.arange(count, device=self.device), nearest], 1)
        labels = same.gather(1, pairs).flatten().long()
        ids, real = (x[pairs.flatten()] for x in self._tokenize(captions, self.enc_token, batch.padded))

        def matching(images: Tensor) -> Tensor:
            logits = self.model.itm_head(self._read(ids, real, Memory(images))[:, 0])
            return functional.cross_entropy(logits.double(), labels)

        def contrastive(images: Tensor, texts: Tensor) -> Tensor:
            logits = cosines(images, texts) * math.exp(self.config.logit_scale_init_value)
            return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2

        def both(images: Tensor) -> Tensor:
            return matching(images) + contrastive(images, texts)

        if tower == "vision":
            return [Feed(lambda: both(self._see(pixels)), count)]
        return [Feed(lambda: matching(images), count), Feed(lambda: contrastive(images, alone.run()), count)]

    def _encode_images(self, pixels: Tensor) -> Tensor:
        return self.model.vision_proj(self._see_normalised(pixels)[:, 0])

    def _feed_texts(self, texts: list[str], padded: bool) -> Feed:
        ids, real = self._tokenize([clean_caption(text, CAPTION_WORDS) for text in texts], None, padded)
        return Feed(lambda: self.model.text_proj(self._read(ids, real)[:, 0]), len(ids), None if padded else real)


class BlipCaptioning(Blip, Captioner):
    architecture = "BlipForConditionalGeneration"
    text_towers = ("decoder",)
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

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        pixels = self._pixels(batch.images)
        feeds = {"vision": [Feed(lambda: self._see(pixels), len(pixels))]}
        if batch.texts is None:
            return feeds
        (ids, real), decoder = self._prompted(batch), self.model.text_decoder
        counted = None if batch.padded else real
        return feeds | {
            "decoder": [Feed(lambda: decode(decoder, ids, Memory(self._see(pixels)), real), len(ids), counted)]
        }

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean loss of a token after the prompt."""
        pixels, (ids, real), given = self._pixels(batch.images), self._prompted(batch), len(self._opening)
        images, tokens = _once_if(tower != "vision", lambda: self._see(pixels)), real[:, given:].sum()
        decoder = self.model.text_decoder
        return [Feed(lambda: text_losses(decoder, ids, real, Memory(images()), given).sum() / tokens, len(ids))]

    @property
    def _opening(self) -> list[int]:
        return self._ids([self.prompt], self.dec_token)[0][:-1]

    def _prompted(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self._tokenize([self.prompt + text for text in self._captions(batch)], self.dec_token, batch.padded)


class BlipVqa(Blip, Answerer):
    architecture = "BlipForQuestionAnswering"
    text_towers = ("text", "decoder")
    ranks = True
    beams = 3
    lengths = (1, 10)  # in tokens, with [DEC]

    @torch.no_grad()
    def answer(self, requests: Sequence[Request], decoding: Decoding, batch_size: int = 8) -> list[Reply]:
        asked, replies = [request for request in requests if request.questions], []
        if decoding.candidates is not None and not decoding.candidates:
            raise UserError("The list of answers to choose from is empty. Give at least one, or no list.")
        options = self._ids(decoding.candidates, self.dec_token) if decoding.candidates else []
        for start in range(0, len(asked), batch_size):
            with self.precision():
                questions = self._read_questions(asked[start : start + batch_size], batch_size)
                found: dict[int, Reply] = {}
                for batch in by_length(questions, batch_size):
                    found |= zip(batch, self._reply([questions[i] for i in batch], decoding, options), strict=True)
            replies += [found[index] for index in range(len(questions))]
        return replies

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        """The decoder reads the one-word answers, and also the whole captions, as those alone are too few tokens."""
        pixels = self._pixels(batch.images)
        feeds = {"vision": [Feed(lambda: self._see(pixels), len(pixels))]}
        if batch.texts is None:
            return feeds
        questions, answers = self._quiz(batch)
        ids, real = self._tokenize(questions, self.enc_token, batch.padded)
        text = Feed(lambda: self._read(ids, real, Memory(self._see(pixels))), len(ids), None if batch.padded else real)

        def reply(texts: list[str]) -> Feed:
            said, mask = self._tokenize(texts, self.dec_token, batch.padded)
            decoder, counted = self.model.text_decoder, None if batch.padded else mask
            return Feed(lambda: decode(decoder, said, Memory(text.run(), real), mask), len(ids), counted, text.real)

        return feeds | {"text": [text], "decoder": [reply(answers), reply(self._captions(batch))]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean loss of a one-word answer."""
        pixels, (questions, answers) = self._pixels(batch.images), self._quiz(batch)
        ids, real = self._tokenize(questions, self.enc_token, batch.padded)
        said = self._tokenize(answers, self.dec_token, batch.padded)
        images = _once_if(tower != "vision", lambda: self._see(pixels))
        read = _once_if(tower == "decoder", lambda: self._read(ids, real, Memory(images())))
        return [Feed(lambda: text_losses(self.model.text_decoder, *said, Memory(read(), real)).mean(), len(ids))]

    def _quiz(self, batch: Batch) -> tuple[list[str], list[str]]:
        """Questions and answers made of captions: "a man rides a horse" gives "a man rides a what?" and "horse"."""
        parts = [caption.rpartition(" ") for caption in self._captions(batch)]
        return [f"{start} what?" for start, _, _ in parts], [last for _, _, last in parts]

    def _read_questions(self, requests: Sequence[Request], batch_size: int) -> list[Tensor]:
        images = [request.image for request in requests if request.image is not None]
        if len(images) < len(requests):
            raise UserError(f"{self.checkpoint.name} answers only questions about an image. Use a chat model.")
        return [
            state
            for request, image in zip(requests, self._see(self._pixels(images)), strict=True)
            for state in self._read_with(image, [clean_question(text) for text in request.questions], batch_size)
        ]

    def _reply(self, questions: list[Tensor], decoding: Decoding, options: list[list[int]]) -> list[Reply]:
        real = pad_sequence([state.new_ones(len(state), dtype=torch.bool) for state in questions], batch_first=True)
        memory = Memory(pad_sequence(questions, batch_first=True), real, reused=True)
        if decoding.candidates:
            winners, states = rank(self.model.text_decoder, options, memory)
            texts = [decoding.candidates[index] for index in winners]
        else:
            rows, states = beam_search(self.model.text_decoder, [self.dec_token], memory, self.beams, *self.lengths)
            texts = [self._spell(row) for row in rows]
        return list(map(Reply, texts, states.float()))


def build(checkpoint: Checkpoint, device: torch.device) -> Adapter:
    adapters = {adapter.architecture: adapter for adapter in (BlipRetrieval, BlipCaptioning, BlipVqa)}
    named = (checkpoint.config.get("architectures") or [None])[0]
    if named not in adapters:
        raise UserError(
            f"The config.json of {checkpoint.name} gives the architecture {named}. "
            f"Save the model as one of: {', '.join(adapters)}."
        )
    return adapters[named](checkpoint, device)
