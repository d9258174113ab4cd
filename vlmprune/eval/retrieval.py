"""Image-text retrieval over the whole gallery, with every caption."""

from dataclasses import replace

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.digest import digest
from vlmprune.core.protocol import Protocol
from vlmprune.core.text import clean_caption
from vlmprune.data.images import check_images
from vlmprune.data.items import Source
from vlmprune.eval.metrics import Array, Metric, found_within, nearest, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task, TaskOptions

DEPTHS = (1, 5, 10)


class Retrieval(Task):
    chief_metric = "mean_recall"

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        self.depth = protocol.rerank or definition.rerank
        self.source = source.without_questions().with_captions_joined().sample(options.limit)
        captions = self.source.captions()
        self.texts = [clean_caption(text, protocol.retrieval_words) for texts in captions for text in texts]
        self.owners = np.repeat(np.arange(len(captions)), [len(texts) for texts in captions])
        self.images = check_images(self.source)
        self.fingerprint = digest(self.images, self.owners.tolist(), self.texts)

    def run(self, subject: Subject) -> Outputs:
        images = subject.embed_images(self.source.items, self.images, self.protocol.retrieval_view, self.title)
        texts = subject.embed_texts(self.texts, self.title)
        return {"image": images, "text": texts} | (self._rerank(subject, images, texts) if subject.matches else {})

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        """TR@k: images with one of their captions in the top k. IR@k: captions with their image in the top k."""
        images, texts, numbers = outputs["image"], outputs["text"], np.arange(len(self.images))
        if "best_texts" in outputs:
            tr = [(self.owners[outputs["best_texts"][:, :k]] == numbers[:, None]).any(1) for k in DEPTHS]
            ir = [(outputs["best_images"][:, :k] == self.owners[:, None]).any(1) for k in DEPTHS]
        else:
            tr = found_within(images, texts, numbers, self.owners, DEPTHS)
            ir = found_within(texts, images, self.owners, numbers, DEPTHS)
        weights = np.concatenate([np.full(len(hits), 1 / len(hits)) for hits in tr + ir])
        clusters = np.concatenate([numbers] * len(tr) + [self.owners] * len(ir))
        mean_recall = replace(percent(np.concatenate(tr + ir), weights, clusters), n=len(numbers), outcomes="")
        return (
            {f"tr@{k}": percent(hits) for k, hits in zip(DEPTHS, tr, strict=True)}
            | {f"ir@{k}": percent(hits, clusters=self.owners) for k, hits in zip(DEPTHS, ir, strict=True)}
            | {"mean_recall": mean_recall}
        )

    def _rerank(self, subject: Subject, images: Array, texts: Array) -> Outputs:
        """Each query's nearest entries, in order of match logit plus cosine. Each distinct pair is read once."""
        near_texts, text_cosines = nearest(images, texts, self.depth)
        near_images, image_cosines = nearest(texts, images, self.depth)
        wordings, wording = np.unique(np.array(self.texts, dtype=object), return_inverse=True)
        # A pair's number orders it by image, then by wording.
        forward = np.arange(len(images))[:, None] * len(wordings) + wording[near_texts]
        backward = near_images * len(wordings) + wording[:, None]
        pairs = np.union1d(forward, backward)
        by_image = np.split(pairs % len(wordings), np.searchsorted(pairs, np.arange(1, len(images)) * len(wordings)))
        asked = [wordings[own].tolist() for own in by_image]
        logits = subject.match(self.source.items, self.images, asked, self.protocol.retrieval_view, self.title)

        def best(entries: Array, cosines: Array, numbers: Array) -> Array:
            order = np.argsort(-(logits[np.searchsorted(pairs, numbers)] + cosines), axis=1, kind="stable")
            return np.take_along_axis(entries, order[:, : max(DEPTHS)], 1)

        return {
            "best_texts": best(near_texts, text_cosines, forward),
            "best_images": best(near_images, image_cosines, backward),
        }
