"""BLIP for questions."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vlmprune.core.errors import UserError
from vlmprune.core.text import clean_question
from vlmprune.models.abilities import Answerer, Decoding, Reply, Request
from vlmprune.models.base import Batch, Feed
from vlmprune.models.blip_attention import Memory
from vlmprune.models.blip_base import Blip, by_length, once_if
from vlmprune.models.blip_decoding import beam_search, decode, rank, text_losses
from vlmprune.models.learner import Example, Habits


class BlipVqa(Blip, Answerer):
    architecture = "BlipForQuestionAnswering"
    text_towers = ("text", "decoder")
    habits = Habits(data="questions", rate=2e-5)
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

    def _text_feeds(self, batch: Batch, pixels: Tensor) -> dict[str, list[Feed]]:
        """The decoder reads the one-word answers, and also the whole captions, as those alone are too few tokens."""
        questions, answers = self._quiz(batch)
        ids, real = self._tokenize(questions, self.enc_token, batch.padded)
        counted = None if batch.padded else real
        text = Feed(lambda: self._read(ids, real, Memory(self._see(pixels))).states, len(ids), counted)

        def reply(texts: list[str]) -> Feed:
            said, mask = self._tokenize(texts, self.dec_token, batch.padded)
            decoder, counted = self.model.text_decoder, None if batch.padded else mask
            return Feed(lambda: decode(decoder, said, Memory(text.run(), real), mask), len(ids), counted, text.real)

        return {"text": [text], "decoder": [reply(answers), reply(self._captions(batch))]}

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean loss of a one-word answer."""
        pixels, (questions, answers) = self._pixels(batch.images), self._quiz(batch)
        ids, real = self._tokenize(questions, self.enc_token, batch.padded)
        said = self._tokenize(answers, self.dec_token, batch.padded)
        images = once_if(tower != "vision", lambda: self._see(pixels))
        read = once_if(tower == "decoder", lambda: self._read(ids, real, Memory(images())).states)
        return [Feed(lambda: text_losses(self.model.text_decoder, *said, Memory(read(), real)).mean(), len(ids))]

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Each distinct answer counts by the share of people who gave it."""
        votes = [(row, *vote) for row, each in enumerate(examples) for vote in Counter(each.answers).items()]
        shares = torch.tensor([count / len(examples[row].answers) for row, _, count in votes], device=self.device)
        losses = self._answer_losses(examples, [row for row, _, _ in votes], [answer for _, answer, _ in votes])
        return (shares * losses).sum() / len(examples)

    def infer(self, examples: Sequence[Example]) -> object:
        """The decoder reads one given answer, so that the count does not depend on what the model writes."""
        return self._answer_losses(examples, [*range(len(examples))], [(*e.answers, "yes")[0] for e in examples])

    def traced_pass(self, pixels: Tensor) -> object:
        """A training pass: for each image, 32 questions of 14 tokens and 47 answers of 5."""
        count, decoder = len(pixels), self.model.text_decoder
        questions = self._read(self._dummy(32 * count, 14), None, Memory(self._see_normalised(pixels))).states
        return decoder.cls(decode(decoder, self._dummy(47 * count, 5), Memory(questions[::32])))

    def _answer_losses(self, examples: Sequence[Example], rows: list[int], answers: list[str]) -> Tensor:
        ids, real = self._tokenize([clean_question(example.text) for example in examples], self.enc_token, False)
        read = self._read(ids, real, Memory(self._see_normalised(self.normalised(examples))))
        assert read.real is not None
        memory = Memory(read.states[rows], read.real[rows])
        return self._decoder_losses(*self._tokenize(answers, self.dec_token, False), memory)

    def _quiz(self, batch: Batch) -> tuple[list[str], list[str]]:
        """Questions and answers made of captions: "a man rides a horse" gives "a man rides a what?" and "horse"."""
        parts = [caption.rpartition(" ") for caption in self._captions(batch)]
        return [f"{start} what?" for start, _, _ in parts], [last for _, _, last in parts]

    def _read_questions(self, requests: Sequence[Request], batch_size: int) -> list[Tensor]:
        images = [request.image for request in requests if request.image is not None]
        if len(images) < len(requests):
            raise UserError(f"{self.checkpoint.name} answers only questions about an image. Use a chat model.")
        questions = [[clean_question(text) for text in request.questions] for request in requests]
        return self._read_with(self._see(self._pixels(images)), questions, batch_size)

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
