"""Drawing the image-text pairs that a method calibrates on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import mode

from PIL import Image

from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol, View
from vlmprune.core.text import clean_caption, prompt
from vlmprune.data.images import check_images, decode, frame
from vlmprune.data.items import Item, Question, Source, shuffled


@dataclass(frozen=True)
class Calibration:
    """Pairs in random order, so that any prefix is a fair sample. Unlabelled images come without texts."""

    name: str
    items: list[Item]
    texts: list[str] | None
    view: View
    seed: int
    fingerprint: str
    apart: bool = False

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, part: slice) -> "Calibration":
        texts = None if self.texts is None else self.texts[part]
        fingerprint = digest(self.fingerprint, part.indices(len(self)))
        return replace(self, items=self.items[part], texts=texts, fingerprint=fingerprint)

    def batches(self, size: int) -> list["Calibration"]:
        return [self[start : start + size] for start in range(0, len(self), size)]

    def images(self, size: int) -> Iterator[Image.Image]:
        for item in self.items:
            yield frame(decode(item), self.view, size, seed=int(digest(self.seed, item.id)[:8], 16))


def draw(source: Source, samples: int | None, seed: int, protocol: Protocol) -> Calibration:
    """Draw pairs by seed: an image with one of its captions, its class prompt, or a question and its answer."""
    source = source.with_images()
    if not source.items:
        raise UserError(f"{source.name} has no images to calibrate on. Choose a source with images.")
    if samples is not None and samples > len(source.items):
        raise UserError(f"{source.name} has {len(source.items)} images, fewer than the {samples} samples asked for.")
    order = shuffled(len(source.items), seed)[: samples or protocol.calibration_samples]
    drawn = replace(source, items=[source.items[index] for index in order])
    texts = None
    if source.captioned:
        texts = [
            clean_caption(captions[index % len(captions)], protocol.calibration_words)
            for index, captions in zip(order, drawn.captions(), strict=True)
        ]
    elif source.classes and source.classes_are_named:
        texts = [prompt("a photo of a {}.", source.classes[label]) for label in drawn.labels()]
    elif source.questioned:
        texts = [
            clean_caption(_with_answer(questions[index % len(questions)]), protocol.calibration_words)
            for index, questions in zip(order, drawn.questions(), strict=True)
        ]
    fingerprint = digest(check_images(drawn), texts, protocol.calibration_view, seed)
    view, apart = protocol.calibration_view, protocol.towers_apart
    return Calibration(source.name, list(drawn.items), texts, view, seed, fingerprint, apart)


def _with_answer(question: Question) -> str:
    return f"{question.text} {mode(question.answers)}" if question.answers else question.text
