"""Tasks in which a model replies in words."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from vlmprune.core.digest import digest
from vlmprune.data.images import check_images
from vlmprune.data.items import Item, Source
from vlmprune.eval.metrics import Array, Metric, mean_cosine, percent
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Outputs, Task
from vlmprune.models.abilities import Decoding


class Replying(Task):
    """Its outputs are each `reply`, and the `state` that the reply began from."""

    items: Sequence[Item]  # this and the next have an entry for each of `texts`
    digests: Sequence[str]
    decoding = Decoding()

    def ask(self, source: Source, texts: list[str], decoding: Decoding, *expected: object) -> None:
        """Set the prompts, one for each of the source's questions. `expected` is all else that scores depend on."""
        self.source, self.texts, self.decoding = source, texts, decoding
        self.items, self.digests = self._shown(source)
        self.images = [image for image in dict.fromkeys(self.digests) if image]
        self.fingerprint = digest(self.digests, texts, decoding.instruction, *expected)

    def _shown(self, source: Source) -> tuple[list[Item], list[str]]:
        """Each question's item, and the digest of its checked image: "" where it has none."""
        checked = iter(check_images(source.with_images()))
        digests = [next(checked) if item.has_image else "" for item in source.items]
        pairs = [(item, image) for item, image in zip(source.items, digests, strict=True) for _ in item.questions]
        return [item for item, _ in pairs], [image for _, image in pairs]

    def run(self, subject: Subject) -> Outputs:
        return subject.answer(self.items, self.digests, self.texts, self.decoding, self.title)

    @abstractmethod
    def parse(self, outputs: Outputs) -> Sequence[object]:
        """What each reply is taken for, or None if it cannot be read."""

    def unparsed_examples(self, outputs: Outputs) -> list[str]:
        parsed = zip(outputs["reply"], self.parse(outputs), strict=True)
        return commonest(reply for reply, each in parsed if each is None)

    def against(self, outputs: Outputs, dense: Outputs) -> dict[str, Metric]:
        def products(first: Outputs, second: Outputs) -> Array:
            return np.einsum("ij,ij->i", first["state"], second["state"], dtype=float)

        cosines = products(outputs, dense) / np.sqrt(products(outputs, outputs) * products(dense, dense)).clip(1e-12)
        same = [ours == theirs for ours, theirs in zip(self.parse(outputs), self.parse(dense), strict=True)]
        return {"fidelity": mean_cosine(cosines), "agreement": percent(np.array(same))}


def image_numbers(digests: Sequence[str]) -> Array:
    """Questions about one image succeed or fail together. One without an image stands alone."""
    return np.unique([image or str(at) for at, image in enumerate(digests)], return_inverse=True)[1]


def commonest(replies: Iterable[str]) -> list[str]:
    return [reply for reply, _ in Counter(replies).most_common(5)]
