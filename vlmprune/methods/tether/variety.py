"""More varied images and texts, made from the calibration pairs and the model's own vocabulary alone."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product
from random import Random

from PIL import Image, ImageEnhance, ImageOps

from vlmprune.extend import Batch, Context, Feeds


def varied_feeds(context: Context, copies: int, images: bool) -> list[Feeds]:
    """Of the calibration pairs, and then of their varied copies. Without `images`, only the texts are read."""
    model, pairs, dice = context.model, context.pairs, Random(context.seed)
    size = model.batch_size(context.batch_size) * (1 if images else 4)
    size = min(size, math.ceil(len(pairs) / 2))  # two halves are compared
    side = 4 * model.image_size  # of an image whose closest zoom still has every pixel that the model sees
    shown = pairs[: None if images and copies else 1].images(model.image_size)
    pictures = [ImageOps.cover(image, (side, side)) if min(image.size) > side > 0 else image for image in shown]
    words = [] if pairs.texts is None else words_of(model.vocabulary(), pairs.texts)
    feeds: list[Feeds] = []
    for copy, start in product(range(1 + copies), range(0, len(pairs), size)):
        own = pairs[start : start + size]
        batch = context.batch(own) if images and not copy else Batch(pictures[:1], own.texts, apart=pairs.apart)
        if images and copy:
            batch = replace(batch, images=[varied_image(pictures, start + i, dice) for i in range(len(own))])
        if copy and batch.texts:
            batch = replace(batch, texts=[varied_text(text, words, dice) for text in batch.texts])
        feeds.append(model.feeds(batch))
    return feeds


def varied_image(images: Sequence[Image.Image], index: int, dice: Random) -> Image.Image:
    """A view of one image, or a mosaic of it and three others. It has that image's size."""
    width, height = size = images[index].size
    if dice.random() < 0.25:
        mosaic, half = Image.new("RGB", size), (math.ceil(width / 2), math.ceil(height / 2))
        for corner, image in enumerate([images[index], *dice.choices(images, k=3)]):
            mosaic.paste(_view(image, half, dice), (corner % 2 * half[0], corner // 2 * half[1]))
        return mosaic
    view = _view(images[index], size, dice)
    if dice.random() < 0.35:  # as if it had been stored small
        shrink = min(_log_uniform(24, 96, dice) / min(size), 1)
        small = view.resize((math.ceil(width * shrink), math.ceil(height * shrink)), Image.Resampling.BICUBIC)
        view = small.resize(size, Image.Resampling.BICUBIC)
    return view


def _view(image: Image.Image, size: tuple[int, int], dice: Random) -> Image.Image:
    """Zoomed in, and half of the time in other colours."""
    side = _log_uniform(0.25, 0.9, dice)
    left, top = (dice.uniform(0, 1 - side) * length for length in image.size)
    box = (left, top, left + side * image.width, top + side * image.height)
    view = image.resize(size, Image.Resampling.BICUBIC, box)
    view = ImageOps.mirror(view) if dice.random() < 0.5 else view
    if dice.random() < 0.5:
        view = Image.merge("RGB", dice.sample(view.split(), 3))
        view = ImageEnhance.Color(view).enhance(_log_uniform(0.5, 2.5, dice))
    return view


def words_of(vocabulary: Collection[str], texts: Sequence[str]) -> list[str]:
    """The tokens that are letters alone, without the marks for a word's start or end; or else the texts' words."""
    bare = {token.lstrip("▁Ġ#").removesuffix("</w>") for token in vocabulary}
    return sorted(word for word in bare if word.isalpha() and len(word) > 1) or " ".join(texts).split() or ["a"]


def varied_text(text: str, words: Sequence[str], dice: Random) -> str:
    """The start of a text with random words after it, or a text with some of its words replaced."""

    def word() -> str:
        return "".join(dice.choices(words, k=2 if dice.random() < 0.2 else 1))

    own = text.split()
    if dice.random() < 0.7:
        start = own[: dice.randint(0, 5)]
        return " ".join([*start, *(word() for _ in range(int(_log_uniform(1, 12, dice))))])
    return " ".join(word() if dice.random() < 0.4 else each for each in own) or word()


def _log_uniform(low: float, high: float, dice: Random) -> float:
    return low * (high / low) ** dice.random()
