"""Tasks in which a model replies in words."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from vlmprune.data.images import check_images
from vlmprune.data.items import Item, Source
from vlmprune.eval.metrics import Array, Metric, mean_cosine, percent
from vlmprune.eval.task import Outputs, Task


class Replying(Task):
    """Its outputs are each `reply`, and the `state` that the reply began from."""

    @abstractmethod
    def parse(self, outputs: Outputs) -> Sequence[object]:
        """What each reply is taken for."""

    def against(self, outputs: Outputs, dense: Outputs) -> dict[str, Metric]:
        def products(first: Outputs, second: Outputs) -> Array:
            return np.einsum("ij,ij->i", first["state"], second["state"], dtype=float)

        cosines = products(outputs, dense) / np.sqrt(products(outputs, outputs) * products(dense, dense)).clip(1e-12)
        same = [ours == theirs for ours, theirs in zip(self.parse(outputs), self.parse(dense), strict=True)]
        return {"fidelity": mean_cosine(cosines), "agreement": percent(np.array(same))}


def images_by_question(source: Source) -> tuple[list[Item], list[str]]:
    """Each question's item, and the digest of its checked image: "" where it has none."""
    checked = iter(check_images(source.with_images()))
    digests = [next(checked) if item.has_image else "" for item in source.items]
    pairs = [(item, image) for item, image in zip(source.items, digests, strict=True) for _ in item.questions]
    return [item for item, _ in pairs], [image for _, image in pairs]


def distinct_images(digests: Sequence[str]) -> list[str]:
    return [image for image in dict.fromkeys(digests) if image]
