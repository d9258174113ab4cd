"""How a chat model answers: what precedes the images is read once, each image once, and then each question."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import torch

from vlmprune.models.abilities import Assistant, Decoding, Reply, Request
from vlmprune.models.chat_calibration import CalibratedChat
from vlmprune.models.chat_training import TrainedChat
from vlmprune.models.decoding import Rows, Span, greedy
from vlmprune.models.sight import Sight
from vlmprune.models.thinning import ThinnedRows

CACHE_BYTES = 4e9  # a batch is cut short of this many bytes of keys and values


class Chat(CalibratedChat, TrainedChat, Assistant):
    """What a family subclasses."""

    @torch.no_grad()
    def answer(self, requests: Sequence[Request], decoding: Decoding, batch_size: int = 8) -> list[Reply]:
        prompts = [
            [self._tokens(question + decoding.instruction, request.image is not None) for question in request.questions]
            for request in requests
        ]
        replies: dict[tuple[int, int], Reply] = {}
        with self.precision():
            for rows, members, start in self._beginnings(requests, prompts, batch_size):
                questions = [(row, i, j) for row, i in enumerate(members) for j in range(len(prompts[i]))]
                questions.sort(key=lambda question: len(prompts[question[1]][question[2]]))
                longest = rows.real.shape[1] + max(len(prompt) for i in members for prompt in prompts[i])
                size = self._fitting(batch_size, longest + decoding.max_tokens)
                for part in (questions[first : first + size] for first in range(0, len(questions), size)):
                    branches = rows.pick([row for row, _, _ in part])
                    found = self._reply(branches, [prompts[i][j][start:] for _, i, j in part], decoding)
                    replies |= {(i, j): reply for (_, i, j), reply in zip(part, found, strict=True)}
        return [replies[key] for key in sorted(replies)]

    def _beginnings(
        self, requests: Sequence[Request], prompts: list[list[list[int]]], batch_size: int
    ) -> Iterator[tuple[Rows, list[int], int]]:
        """Batches of requests, read as far as their questions agree: the rows, their requests, and the tokens used."""
        asked = [i for i, request in enumerate(requests) if request.questions]
        if plain := [i for i in asked if requests[i].image is None]:
            columns = zip(*(prompt[:-1] for i in plain for prompt in prompts[i]), strict=False)
            shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
            yield self._begin(Rows.empty(self.decoder, self.device), shared).pick([0] * len(plain)), plain, len(shared)
        images = {i: image for i in asked if (image := requests[i].image) is not None}
        order = sorted(images, key=lambda i: max(map(len, prompts[i])))
        if order:
            at = prompts[order[0]][0].index(self.config.image_token_id)
            head = self._begin(self.image_rows(), prompts[order[0]][0][:at])
            size = self._fitting(self.batch_size(batch_size), at + self.image_tokens)
            for members in (order[first : first + size] for first in range(0, len(order), size)):
                sights, rows = self._recall([images[i] for i in members]), head.pick([0] * len(members))
                rows.extend([sight.span(self.policy) for sight in sights])
                yield rows, members, at + 1

    def image_rows(self) -> Rows:
        """One empty row, for a prompt with an image."""
        if self.policy.drops(len(self.decoder.layers)):
            return ThinnedRows.empty(self.decoder, self.device, policy=self.policy)
        return Rows.empty(self.decoder, self.device)

    def prompt(self, sight: Sight, question: str) -> Span:
        """The whole of one, with no part shared: what a prefill's cost is measured on."""
        return self._around(sight, self._tokens(question, True))

    def _begin(self, rows: Rows, tokens: list[int]) -> Rows:
        if tokens:
            rows.extend([self.span(tokens)])
        return rows

    def _fitting(self, batch_size: int, tokens: int) -> int:
        keys = sum(len(layer.weight) for layer in self.towers["language"].layers if layer.name.endswith("k_proj"))
        return max(min(batch_size, int(CACHE_BYTES / (2 * 4 * keys * tokens))), 1)

    def _reply(self, rows: Rows, questions: list[list[int]], decoding: Decoding) -> list[Reply]:
        tokenizer, ends = self.processor.tokenizer, self.model.generation_config.eos_token_id
        stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

        def text(tokens: list[int]) -> str:
            return tokenizer.decode(tokens[: -1 if tokens[-1] in stops else None], skip_special_tokens=True)

        def done(tokens: list[int]) -> bool:
            ended = tokens[-1] in stops or len(tokens) >= decoding.max_tokens
            return ended or (decoding.decided is not None and decoding.decided(text(tokens).lstrip()))

        states = rows.read([self.span(question) for question in questions])
        replies = greedy(rows, states, self.model.get_output_embeddings(), self.span, done)
        return [Reply(text(reply).strip(), state.float()) for reply, state in zip(replies, states, strict=True)]
