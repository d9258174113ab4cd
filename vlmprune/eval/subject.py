"""A model under test. It is brought into being only when the cache cannot answer for it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError
from vlmprune.core.progress import track
from vlmprune.core.protocol import View
from vlmprune.data.images import decode, frame
from vlmprune.data.items import Item
from vlmprune.eval.metrics import Array
from vlmprune.models.base import Adapter
from vlmprune.models.dual import DualEncoder
from vlmprune.models.loading import DTYPES, Runtime

BATCHES_PER_CHUNK = 8  # a chunk is the unit that is cached


@dataclass
class Subject:
    state: str  # a digest of its weights
    build: Callable[[], Adapter]
    runtime: Runtime
    cache: Cache
    keep_pixels: bool = False  # worth it when other subjects will see the same images

    @cached_property
    def model(self) -> DualEncoder:
        model = self.build()
        if not isinstance(model, DualEncoder):
            raise UserError(f"{model.checkpoint.name} makes no embeddings, which this task needs.")
        model.dtype = DTYPES[self.runtime.dtype]
        return model

    def embed_images(self, items: Sequence[Item], digests: Sequence[str], view: View, title: str) -> Array:
        def embed(part: slice) -> Array:
            key = digest(self.model.checkpoint.digest, self.runtime.digest, view, digests[part])
            resize = partial(self._resize, items[part], view)
            pixels = self.cache.remember("pixels", key, resize) if self.keep_pixels else resize()
            return _joined(
                [self.model.embed_pixels(b) for b in torch.from_numpy(pixels).split(self.runtime.batch_size)]
            )

        return self._in_chunks(embed, digests, self.runtime.batch_size, view, f"{title}: images")

    def embed_texts(self, texts: Sequence[str], title: str) -> Array:
        """Each distinct text is embedded once, among others of its length."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        size = 4 * self.runtime.batch_size

        def embed(part: slice) -> Array:
            chunk = distinct[part]
            return _joined(
                [self.model.embed_texts(chunk[start : start + size]) for start in range(0, len(chunk), size)]
            )

        row = {text: index for index, text in enumerate(distinct)}
        return self._in_chunks(embed, distinct, size, "text", f"{title}: texts")[[row[text] for text in texts]]

    def _resize(self, items: Sequence[Item], view: View) -> Array:
        model = self.model
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            images = pool.map(lambda item: model.resize(frame(decode(item), view, model.image_size)), items)
            return torch.stack(list(images)).numpy()

    def _in_chunks(
        self, embed: Callable[[slice], Array], names: Sequence[str], batch_size: int, kind: str, title: str
    ) -> Array:
        size = BATCHES_PER_CHUNK * batch_size
        parts = [slice(start, start + size) for start in range(0, len(names), size)]
        keys = [digest(self.state, self.runtime.digest, digest_source("eval"), kind, names[part]) for part in parts]
        if not all(self.cache.has("outputs", key) for key in keys):
            self.model  # noqa: B018 (built before the bar starts, so that its estimate is right)
        work = track(zip(keys, parts, strict=True), title, len(parts))
        return np.concatenate([self.cache.remember("outputs", key, partial(embed, part)) for key, part in work])


def _joined(batches: list[torch.Tensor]) -> Array:
    embeddings = torch.cat(batches)
    if not embeddings.isfinite().all():
        raise UserError("The model's embeddings are not finite. Check its weights, or use --dtype float32.")
    return embeddings.cpu().numpy()
