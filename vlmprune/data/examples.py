"""What a model trains on: each caption, question or conversation of a source, and how its images are varied."""

import random
from collections.abc import Callable
from dataclasses import replace

from PIL import Image, ImageOps

from vlmprune.core.errors import UserError
from vlmprune.data.items import Item, Source, shuffled

HELD_OUT, MOST_HELD_OUT = 0.25, 1000  # a share of the images, and their number
GREY = (128, 128, 128)


def separate(source: Source, data: str) -> list[Item]:
    """An item for each example, for a model that learns from this kind of `data`."""
    if data == "statements":
        source = with_verdicts(source)
    elif any(item.read_right for item in source.items):
        raise UserError(f"{source.name} has pairs of images, but this model learns from {data} about one.")
    if data == "captions" or (data == "conversations" and not source.questioned):
        pairs = zip(source.items, source.captions(), strict=True)
        return [replace(item, captions=(text,), questions=()) for item, texts in pairs for text in texts]
    if any(question.choices for question in source.answered()):
        raise UserError(f"{source.name} has multiple-choice questions. To train, write the choices into each question.")
    if data == "conversations":
        return list(source.items)
    if lacking := [item for item in source.items if not item.has_image]:
        raise UserError(f"{source.name}: {len(lacking)} questions have no image, such as {lacking[0].id}. Add theirs.")
    return [replace(item, questions=(question,)) for item in source.items for question in item.questions]


def with_verdicts(source: Source) -> Source:
    """The source itself, provided that it holds pairs of images with statements that are true or false."""
    if not all(item.read_right for item in source.items):
        raise UserError(f"{source.name} does not list pairs of images. Give the columns left, right, sentence, label.")
    source.answered()
    return source


def hold_out(source: Source) -> tuple[Source, Source]:
    """The items to train on, and those to select on. No item is divided."""
    source = source.with_captions_joined() if source.captioned and not source.questioned else source
    if len(source.items) < 2:
        raise UserError(f"{source.name} is too small to hold some of it out. Give more, or --val.")
    held = set(shuffled(len(source.items), 0)[: min(max(int(HELD_OUT * len(source.items)), 1), MOST_HELD_OUT)])
    rest, out = ([item for at, item in enumerate(source.items) if (at in held) == side] for side in (False, True))
    return replace(source, items=rest), replace(source, items=out)


def augment(image: Image.Image, size: int, dice: random.Random) -> Image.Image:
    """As BLIP trains: a crop of half the image or more, a flip, and two of its RandAugment's changes at level 5."""
    area, aspect = dice.uniform(0.5, 1) * image.width * image.height, (4 / 3) ** dice.uniform(-1, 1)
    width, height = min((area * aspect) ** 0.5, image.width), min((area / aspect) ** 0.5, image.height)
    left, top = dice.uniform(0, image.width - width), dice.uniform(0, image.height - height)
    box = left, top, min(left + width, image.width), min(top + height, image.height)
    image = image.resize((size, size), Image.Resampling.BICUBIC, box)
    image = ImageOps.mirror(image) if dice.random() < 0.5 else image
    for change in dice.choices(_CHANGES, k=2):
        image = change(image, dice.choice((-1, 1))) if dice.random() < 0.5 else image
    return image


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=GREY)


_CHANGES: list[Callable[[Image.Image, int], Image.Image]] = [
    *[lambda image, _: image] * 3,  # at this level, brightness and sharpness change nothing either
    lambda image, _: ImageOps.autocontrast(image),
    lambda image, _: ImageOps.equalize(image),
    lambda image, sign: _affine(image, 1, 0.15 * sign, 0, 0, 1, 0),
    lambda image, sign: _affine(image, 1, 0, 0, 0.15 * sign, 1, 0),
    lambda image, sign: _affine(image, 1, 0, 5 * sign, 0, 1, 0),
    lambda image, sign: _affine(image, 1, 0, 0, 0, 1, 5 * sign),
    lambda image, sign: image.rotate(15 * sign, Image.Resampling.BILINEAR, fillcolor=GREY),
]
