"""Image-text retrieval over the whole gallery, with every caption."""

import numpy as np

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.images import check_images
from vlmprune.data.items import Source
from vlmprune.data.text import clean_caption
from vlmprune.eval.metrics import Metric, found_within, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task, TaskOptions

DEPTHS = (1, 5, 10)


class Retrieval(Task):
    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        super().__init__(definition, source, protocol, options)
        if options.classnames is not None or options.templates is not None:
            raise UserError("Retrieval has no classes. Leave out --classnames and --templates.")
        self.source = source.with_captions_joined().sample(options.limit)
        captions = self.source.captions()
        self.texts = [clean_caption(text, protocol.retrieval_words) for texts in captions for text in texts]
        self.owners = np.repeat(np.arange(len(captions)), [len(texts) for texts in captions])
        self.images = check_images(self.source)
        self.fingerprint = digest(self.images, self.owners.tolist(), self.texts)

    def run(self, subject: Subject) -> Outputs:
        images = subject.embed_images(self.source.items, self.images, self.protocol.retrieval_view, self.title)
        return {"image": images, "text": subject.embed_texts(self.texts, self.title)}

    def score(self, outputs: Outputs) -> dict[str, Metric]:
        """TR@k: images with one of their captions in the top k. IR@k: captions with their image in the top k."""
        images, texts, numbers = outputs["image"], outputs["text"], np.arange(len(self.images))
        tr = found_within(images, texts, numbers, self.owners, DEPTHS)
        ir = found_within(texts, images, self.owners, numbers, DEPTHS)
        return {f"tr@{k}": percent(hits) for k, hits in zip(DEPTHS, tr, strict=True)} | {
            f"ir@{k}": percent(hits, clusters=self.owners) for k, hits in zip(DEPTHS, ir, strict=True)
        }
