"""Chat models: a vision tower whose output a language model reads in place of an image token."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlmprune.core.errors import UserError
from vlmprune.models.abilities import CAPTION_REQUEST, Assistant, Decoding, Reply, Request
from vlmprune.models.base import Batch, Feed, Tower
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.decoding import Rows, Span, greedy, run_decoder
from vlmprune.models.pretrained import Linears, Pretrained, find_blocks

GATED_MLP = [Linears("mlp", ["mlp.gate_proj", "mlp.up_proj"]), Linears("mlp", ["mlp.down_proj"])]
DECODER = [
    Linears("attention", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    Linears("attention", ["self_attn.o_proj"]),
    *GATED_MLP,
]
TEXT_TOKENS = 64  # a usual prompt's, for plans
KEPT_BYTES = 8e6  # calibration prepares an image again for each pass, rather than keep more than this of it
LOSS_IMAGES = 8
CACHE_BYTES = 4e9  # a batch is cut short of this many bytes of keys and values


@dataclass(frozen=True)
class Pictures:
    """Images as the processor prepares them."""

    inputs: dict[str, Tensor]  # of the vision tower
    tokens: list[list[int]]  # for each, what the prompt's one image token becomes


class Chat(Pretrained, Assistant):
    """Towers `vision` and `language`. A family names them, and says how it departs from the processor's defaults."""

    decoder_path = "model.language_model"
    vision_inputs: tuple[str, ...] = ("pixel_values",)
    tiles = 1  # the most pieces that an image is cut into
    image_tokens: int  # in the prompt, at most

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        super().__init__(checkpoint, device)
        self.decoder = self.model.get_submodule(self.decoder_path)
        if "sliding_attention" in (getattr(self.config.text_config, "layer_types", None) or ()):
            raise UserError(f"{checkpoint.name} attends within a sliding window, which has no adapter.")
        vision, blocks = self._vision_tower(), find_blocks(self.model, f"{self.decoder_path}.layers", DECODER)
        language = Tower("language", blocks, self.image_tokens + TEXT_TOKENS, after=("vision",))
        self.towers = {"vision": vision, "language": language}

    @abstractmethod
    def _vision_tower(self) -> Tower:
        """Also sets `image_size`, `image_tokens` and `tiles`."""

    def _process(self, prompts: list[str], images: Sequence[Image.Image], **options: Any) -> Any:
        nested = [[image] for image in images]
        return self.processor(text=prompts, images=nested, padding=True, return_tensors="pt", **options)

    def _template(self, question: str, image: bool, reply: str | None) -> str:
        content = [{"type": "image"}] * image + [{"type": "text", "text": question}]
        turns = [{"role": "user", "content": content}]
        turns += [] if reply is None else [{"role": "assistant", "content": [{"type": "text", "text": reply}]}]
        return self.processor.apply_chat_template(turns, add_generation_prompt=reply is None, tokenize=False)

    def _positions(self, ids: Tensor, inputs: dict[str, Tensor] | None = None, index: int = 0) -> Tensor:
        """Of a run of tokens, which may hold the `index`-th image of `inputs`."""
        return torch.arange(len(ids), device=self.device)

    # Prompts

    def _tokens(self, question: str, image: bool, reply: str | None = None) -> list[int]:
        """A conversation, with one token for the image."""
        prompt = self._template(self._as_text(question), image, reply and self._as_text(reply))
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

    def _prepare(self, images: Sequence[Image.Image]) -> Pictures:
        ids = self._tokens("", True)
        before = ids.index(self.config.image_token_id)
        batch = self._process([self._template("", True, None)] * len(images), images)
        rows = [
            row[real.bool()].tolist() for row, real in zip(batch["input_ids"], batch["attention_mask"], strict=True)
        ]
        tokens = [row[before : before + len(row) - len(ids) + 1] for row in rows]
        return Pictures({name: batch[name] for name in self.vision_inputs if name in batch}, tokens)

    def _encode(self, pictures: Pictures) -> Sequence[Tensor]:
        """For each image, the embeddings of its image tokens."""
        inputs = {name: value.to(self.device) for name, value in pictures.inputs.items()}
        return self.model.get_image_features(**inputs, return_dict=True).pooler_output

    def _span(self, tokens: Sequence[int]) -> Span:
        ids = torch.tensor(tokens, device=self.device)
        return Span(self.model.get_input_embeddings()(ids), self._positions(ids))

    def _image_span(self, tokens: Sequence[int], features: Tensor, pictures: Pictures, index: int) -> Span:
        ids = torch.tensor(tokens, device=self.device)
        embeddings = self.model.get_input_embeddings()(ids)
        embeddings[ids == self.config.image_token_id] = features.to(embeddings.dtype)
        return Span(embeddings, self._positions(ids, pictures.inputs, index))

    # Calibration: the model is asked for a caption, and the pair's text is its reply.

    def batch_size(self, wanted: int, padded: bool = False) -> int:
        """Where padding counts, texts are padded in twos on every device, as in PORTA's release."""
        return 2 if padded else max(wanted // self.tiles, 1)

    def feeds(self, batch: Batch) -> dict[str, list[Feed]]:
        pictures = self._prepare(batch.images)
        kept = pictures if sum(x.nbytes for x in pictures.inputs.values()) <= KEPT_BYTES * len(batch.images) else None

        def prepare() -> Pictures:
            return kept or self._prepare(batch.images)

        feeds = {"vision": [Feed(lambda: torch.cat(list(self._encode(prepare()))), len(batch.images))]}
        if batch.texts is not None:
            ids, _ = self._conversations(batch, pictures)

            def read() -> Tensor:
                if batch.apart:
                    return self._read(ids)
                again = prepare()
                return self._read(ids, again, self._encode(again))

            feeds["language"] = [Feed(read, len(ids), None if batch.padded else self._real(ids))]
        return feeds

    def losses(self, tower: str, batch: Batch) -> list[Feed]:
        """The mean cross-entropy of the replies' tokens, in terms small enough to run."""
        if tower == "vision" and batch.apart:
            return []
        assert batch.texts is not None
        size, lengths = self.batch_size(LOSS_IMAGES), []

        def term(part: Batch) -> Feed:
            pictures = self._prepare(part.images)
            ids, starts = self._conversations(part, pictures)
            real = self._real(ids)
            replied = real & (torch.arange(real.shape[1]) >= torch.tensor(starts)[:, None]).to(self.device)
            targets = pad_sequence([torch.tensor(row) for row in ids], batch_first=True).to(self.device)[replied]
            lengths.append(len(targets))
            fixed = None if tower == "vision" or batch.apart else self._encode(pictures)

            def loss() -> Tensor:
                hidden = self._read(ids) if batch.apart else self._read(ids, pictures, fixed or self._encode(pictures))
                logits = self.model.get_output_embeddings()(hidden[:, :-1][replied[:, 1:]])
                return functional.cross_entropy(logits.double(), targets, reduction="sum") / sum(lengths)

            return Feed(loss, len(ids))

        parts = (slice(start, start + size) for start in range(0, len(batch.images), size))
        return [term(replace(batch, images=batch.images[part], texts=batch.texts[part])) for part in parts]

    def _conversations(self, batch: Batch, pictures: Pictures) -> tuple[list[list[int]], list[int]]:
        """Each one's tokens, and where its reply starts."""
        assert batch.texts is not None
        if batch.apart:
            bare = self.processor.tokenizer([self._as_text(text) for text in batch.texts]).input_ids
            return bare, [1] * len(bare)
        prompt = self._tokens(CAPTION_REQUEST, True)
        at = prompt.index(self.config.image_token_id)
        rows = [self._tokens(CAPTION_REQUEST, True, text) for text in batch.texts]
        rows = [row[:at] + image + row[at + 1 :] for row, image in zip(rows, pictures.tokens, strict=True)]
        return rows, [len(prompt) + len(image) - 1 for image in pictures.tokens]

    def _real(self, ids: list[list[int]]) -> Tensor:
        return pad_sequence([torch.ones(len(row), dtype=torch.bool) for row in ids], batch_first=True).to(self.device)

    def _read(self, ids: list[list[int]], pictures: Pictures | None = None, features: Sequence[Tensor] = ()) -> Tensor:
        """The last hidden states of whole conversations."""
        pad = self.processor.tokenizer.pad_token_id or 0
        rows = [row + [pad] * (max(map(len, ids)) - len(row)) for row in ids]
        spans = [
            self._image_span(row, features[i], pictures, i) if pictures else self._span(row)
            for i, row in enumerate(rows)
        ]
        embeddings = torch.stack([span.embeddings for span in spans])
        positions = torch.stack([span.positions for span in spans])
        return run_decoder(self.decoder, embeddings, positions, self._real(ids), use_cache=False)

    # Answering: what precedes the images is read once, each image once, and then each question.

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
            yield self._begin(shared).pick([0] * len(plain)), plain, len(shared)
        images = {i: image for i in asked if (image := requests[i].image) is not None}
        order = sorted(images, key=lambda i: max(map(len, prompts[i])))
        if order:
            at = prompts[order[0]][0].index(self.config.image_token_id)
            head = self._begin(prompts[order[0]][0][:at])
            size = self._fitting(self.batch_size(batch_size), at + self.image_tokens)
            for members in (order[first : first + size] for first in range(0, len(order), size)):
                pictures, rows = (
                    self._prepare([images[i].convert("RGB") for i in members]),
                    head.pick([0] * len(members)),
                )
                encoded = enumerate(self._encode(pictures))
                rows.read([self._image_span(pictures.tokens[i], features, pictures, i) for i, features in encoded])
                yield rows, members, at + 1

    def _begin(self, tokens: list[int]) -> Rows:
        rows = Rows.empty(self.decoder, self.device)
        if tokens:
            rows.read([self._span(tokens)])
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

        states = rows.read([self._span(question) for question in questions])
        replies = greedy(rows, states, self.model.get_output_embeddings(), self._span, done)
        return [Reply(text(reply).strip(), state.float()) for reply, state in zip(replies, states, strict=True)]
