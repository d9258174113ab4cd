"""A model under test. It is brought into being only when the cache cannot answer for it."""

import json
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from vlmprune.core.cache import Arrays, Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError
from vlmprune.core.progress import say, track
from vlmprune.core.protocol import View
from vlmprune.data.images import decode, frame
from vlmprune.data.items import Item
from vlmprune.eval.metrics import Array
from vlmprune.models.abilities import Answerer, Assistant, Captioner, Decoding, Judge, Matcher, Reply, Request
from vlmprune.models.base import Adapter
from vlmprune.models.dual import DualEncoder
from vlmprune.models.loading import DTYPES, Runtime
from vlmprune.models.processes import from_each, processes

BATCHES_PER_CHUNK = 8  # a chunk is the unit that is cached
ABILITIES: dict[type, str] = {
    DualEncoder: "make embeddings",
    Matcher: "match an image with a text",
    Answerer: "answer questions",
    Assistant: "answer questions that have choices or no image",
    Captioner: "write captions",
    Judge: "judge statements about two images",
}
Group = tuple[str, list[str]]  # an image's digest, with texts to read beside it


@dataclass
class Subject:
    state: str  # a digest of its weights
    build: Callable[[], Adapter]
    runtime: Runtime
    cache: Cache
    keep_pixels: bool = False  # worth it when other subjects will see the same images
    shared: bool = False  # a launcher's processes all ask the same of it, and each computes a part

    @classmethod
    def as_it_is(cls, model: Adapter, runtime: Runtime) -> "Subject":
        """A model in memory, of which nothing is cached."""
        return cls("", lambda: model, runtime, Cache(None))

    @cached_property
    def model(self) -> Adapter:
        model = self.build()
        model.dtype = DTYPES[self.runtime.dtype]
        return model

    @property
    def matches(self) -> bool:
        """Whether it can re-rank."""
        key = self._key("matches", None)
        return bool(self.cache.remember("outputs", key, lambda: np.array([isinstance(self.model, Matcher)]))[0])

    def embed_images(self, items: Sequence[Item], digests: Sequence[str], view: View, title: str) -> Array:
        def pixels(part: slice) -> torch.Tensor:
            return self._pixels(items[part], digests[part], view)

        def embed(chunk: torch.Tensor) -> Arrays:
            model = self._able(DualEncoder)
            return {"value": _joined([model.embed_pixels(batch) for batch in chunk.split(self.runtime.batch_size)])}

        return _values(self._in_chunks(embed, digests, self._parts(len(items)), view, f"{title}: images", pixels))

    def embed_texts(self, texts: Sequence[str], title: str) -> Array:
        """Each distinct text is embedded once, among others of its length."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        size = 4 * self.runtime.batch_size

        def embed(part: slice) -> Arrays:
            chunk, model = distinct[part], self._able(DualEncoder)
            step = self._texts_at_once
            return {"value": _joined([model.embed_texts(chunk[at : at + step]) for at in range(0, len(chunk), step)])}

        row = {text: index for index, text in enumerate(distinct)}
        chunks = self._in_chunks(embed, distinct, self._parts(len(distinct), size), "text", f"{title}: texts")
        return _values(chunks)[[row[text] for text in texts]]

    def match(
        self, items: Sequence[Item], digests: Sequence[str], texts: Sequence[list[str]], view: View, title: str
    ) -> Array:
        """The logit of each image with each of its `texts`, image after image."""

        def match(part: slice) -> Arrays:
            model, size = self._able(Matcher), self.runtime.batch_size
            pixels, own = self._pixels(items[part], digests[part], view), texts[part]
            batches = (slice(start, start + size) for start in range(0, len(own), size))
            return {"value": _joined([model.match_each(pixels[b], own[b], self._texts_at_once) for b in batches])}

        groups = list(zip(digests, texts, strict=True))
        return _values(self._in_chunks(match, groups, self._parts(len(items)), ["match", view], f"{title}: pairs"))

    def answer(
        self, items: Sequence[Item], digests: Sequence[str], questions: Sequence[str], decoding: Decoding, title: str
    ) -> Arrays:
        """The `reply` and `state` for each question. Each comes with an item and its image's digest, or "" for none.

        Questions about equal images are asked together, and equal ones once.
        """
        shown = dict(zip(digests, items, strict=True))
        size = BATCHES_PER_CHUNK * self.runtime.batch_size
        groups = _grouped(digests, questions, size)

        def answer(part: slice) -> Arrays:
            model = self._able(Assistant if "" in shown else Answerer)
            if part.start == 0 and decoding.candidates and not model.ranks:
                say(f"Note: {model.checkpoint.name} writes its own answers, so the answer list is not used.")
            requests = [Request(decode(shown[image]) if image else None, asked) for image, asked in groups[part]]
            return _packed(model.answer(requests, decoding, self.runtime.batch_size))

        stop = decoding.decided and decoding.decided.__qualname__  # its source is in the key too
        how = digest("answer", decoding.instruction, decoding.max_tokens, stop, decoding.candidates)
        replies = _unpacked(self._in_chunks(answer, groups, list(_filled(groups, size)), how, f"{title}: questions"))
        row = {pair: at for at, pair in enumerate((image, text) for image, asked in groups for text in asked)}
        order = [row[pair] for pair in zip(digests, questions, strict=True)]
        return {name: values[order] for name, values in replies.items()}

    def caption(self, items: Sequence[Item], digests: Sequence[str], title: str) -> Arrays:
        """The `reply` and `state` for each image."""

        def caption(part: slice) -> Arrays:
            images = [decode(item) for item in items[part]]
            return _packed(self._able(Captioner).caption(images, self.runtime.batch_size))

        return _unpacked(self._in_chunks(caption, digests, self._parts(len(items)), "caption", f"{title}: images"))

    def judge(self, items: Sequence[Item], digests: Sequence[str], statements: Sequence[str], title: str) -> Arrays:
        """The `reply` and `state` for each statement about its pair."""

        def judge(part: slice) -> Arrays:
            pairs, texts = [[decode(side) for side in item.sides] for item in items[part]], statements[part]
            model, size = self._able(Judge), self.runtime.batch_size
            batches = (slice(start, start + size) for start in range(0, len(pairs), size))
            return _packed([reply for batch in batches for reply in model.judge(pairs[batch], texts[batch])])

        names = list(zip(digests, statements, strict=True))
        return _unpacked(self._in_chunks(judge, names, self._parts(len(items)), "judge", f"{title}: pairs"))

    @property
    def _texts_at_once(self) -> int:
        return self.runtime.batch_size * (1 if self.model.depends_on_batch else 4)

    def _able(self, kind: type) -> Any:
        if not isinstance(self.model, kind):
            raise UserError(f"{self.model.checkpoint.name} cannot {ABILITIES[kind]}, which this task needs.")
        return self.model

    def _pixels(self, items: Sequence[Item], digests: Sequence[str], view: View) -> torch.Tensor:
        model: DualEncoder = self._able(DualEncoder)

        def resize() -> Array:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                images = pool.map(lambda item: model.resize(frame(decode(item), view, model.image_size)), items)
                return torch.stack(list(images)).numpy()

        key = digest(model.checkpoint.digest, self.runtime.digest, view, digests)
        return torch.from_numpy(self.cache.remember("pixels", key, resize) if self.keep_pixels else resize())

    def _parts(self, count: int, batch_size: int | None = None) -> list[slice]:
        size = BATCHES_PER_CHUNK * (batch_size or self.runtime.batch_size)
        return [slice(start, start + size) for start in range(0, count, size)]

    def _key(self, kind: object, names: object) -> str:
        return digest(self.state, self.runtime.digest, digest_source("eval"), kind, names)

    def _in_chunks(
        self,
        compute: Callable[[Any], Arrays],
        names: Sequence[object],
        parts: list[slice],
        kind: object,
        title: str,
        prepare: Callable[[slice], Any] = lambda part: part,
    ) -> list[Arrays]:
        """`compute(prepare(part))` for each part that is not cached."""
        keyed = [(self._key(kind, names[part]), part) for part in parts]
        missing = [index for index, (key, _) in enumerate(keyed) if not self.cache.has("outputs", key)]
        if not self.shared or processes() == 1:
            if missing:
                self.model  # noqa: B018 (built before the bar starts, so that its estimate is right)
            return self._chunks(keyed, compute, prepare, title)
        # Whole chunks are dealt out, so every batch is what it would be in one process.
        asked, absent = zip(*from_each(lambda _: (digest([key for key, _ in keyed]), missing)), strict=True)
        if len(set(asked)) > 1:
            raise UserError("The launcher's processes differ in their model or items. Give all the same command.")
        lacking = set().union(*absent)
        order = sorted(range(len(parts)), key=lambda index: index not in lacking)

        def share(rank: int) -> dict[int, Arrays]:
            if lacking:
                self.model  # noqa: B018 (it may take them all to train it)
            own = order[rank :: processes()]
            return dict(zip(own, self._chunks([keyed[index] for index in own], compute, prepare, title), strict=True))

        chunks = ChainMap(*from_each(share))
        return [chunks[index] for index in range(len(parts))]

    def _chunks(
        self,
        keyed: Sequence[tuple[str, slice]],
        compute: Callable[[Any], Arrays],
        prepare: Callable[[slice], Any],
        title: str,
    ) -> list[Arrays]:
        """While one is computed, the next is prepared."""
        chunks = []
        following = dict(pairwise(index for index, (key, _) in enumerate(keyed) if not self.cache.has("outputs", key)))
        with ThreadPoolExecutor(1) as pool:
            coming: dict[int, Future[Any]] = {}
            for index, (key, part) in track(enumerate(keyed), title, len(keyed)):
                ready = coming.pop(index, None)
                if (chunk := self.cache.get("outputs", key)) is None:
                    prepared = ready.result() if ready else prepare(part)
                    if index in following:
                        coming[following[index]] = pool.submit(prepare, keyed[following[index]][1])
                    chunk = compute(prepared)
                    self.cache.put("outputs", key, chunk)
                chunks.append(chunk)
        return chunks


def _grouped(digests: Sequence[str], questions: Sequence[str], size: int) -> list[Group]:
    """Each image with at most `size` of its distinct questions, shortest first.

    Lengths within a fifth count as equal, and leave images in their source's order, in which files read fastest.
    """
    asked: dict[str, set[str]] = {}
    for image, question in zip(digests, questions, strict=True):
        asked.setdefault(image, set()).add(question)
    ordered = {image: sorted(texts, key=lambda text: (len(text), text)) for image, texts in asked.items()}
    groups = [(image, texts[at : at + size]) for image, texts in ordered.items() for at in range(0, len(texts), size)]
    return sorted(groups, key=lambda group: (bool(group[0]), int(math.log(1 + len(group[1][-1]), 1.2))))


def _filled(groups: Sequence[Group], size: int) -> Iterator[slice]:
    """Runs of groups with at most `size` texts in all."""
    start = count = 0
    for index, (_, texts) in enumerate(groups):
        if count + len(texts) > size:
            yield slice(start, index)
            start, count = index, 0
        count += len(texts)
    yield slice(start, len(groups))


def _packed(replies: Sequence[Reply]) -> Arrays:
    """As the cache holds them. Only a state's direction is compared, and half precision is plenty for that."""
    states = _joined([functional.normalize(reply.state.float(), dim=-1)[None] for reply in replies])
    texts = json.dumps([reply.text for reply in replies]).encode()
    return {"reply": np.frombuffer(texts, np.uint8), "state": states.astype(np.float16)}


def _unpacked(chunks: Sequence[Arrays]) -> Arrays:
    texts = [text for chunk in chunks for text in json.loads(chunk["reply"].tobytes())]
    return {"reply": np.array(texts, dtype=object), "state": _values(chunks, "state")}


def _values(chunks: Sequence[Arrays], name: str = "value") -> Array:
    return np.concatenate([chunk[name] for chunk in chunks])


def _joined(batches: list[torch.Tensor]) -> Array:
    outputs = torch.cat(batches)
    if not outputs.isfinite().all():
        raise UserError("The model's outputs are not finite. Check its weights, or use --dtype float32.")
    return outputs.cpu().numpy()
