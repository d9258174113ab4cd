"""Checking, decoding and framing images."""

import hashlib
import io
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from vlmprune.core.progress import track
from vlmprune.core.protocol import View
from vlmprune.data.items import Item, Source, naming

MAX_PIXELS = 150_000_000


def check_images(source: Source) -> list[str]:
    """A digest of each item's image, or pair of images. Names the first that is missing, too large or no image."""
    return ["".join(map(_check, item.sides or [item])) for item in track(source.items, f"Checking {source.name}")]


def without(source: Source, digests: Collection[str]) -> Source:
    """Without the items that show one of these images, or pairs of images, in the same bytes."""

    def shown(item: Item) -> str:
        with naming(item):
            return "".join(hashlib.sha256(side.read()).hexdigest() for side in item.sides)

    items = track(source.items, f"Comparing {source.name} with the test items")
    return replace(source, items=[item for item in items if shown(item) not in digests])


def _check(item: Item) -> str:
    with naming(item):
        content = item.read()
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
        image.draft(None, (1, 1))  # a JPEG is decoded at an eighth of its size, which still finds a cut-off file
        image.load()
    return hashlib.sha256(content).hexdigest()


def decode(item: Item) -> Image.Image:
    """The image, upright and in 8-bit RGB."""
    with naming(item):
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(item.read())))
        if image.mode.startswith("I;16"):  # Pillow would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGB")


def frame(image: Image.Image, view: View, size: int, seed: int = 0) -> Image.Image:
    """Frame an image as PORTA's release does, at the model's size; `model` leaves it all to the model."""
    if view == "model":
        return image
    import torch
    from torchvision import transforms

    bicubic = transforms.InterpolationMode.BICUBIC
    steps = {
        "crop": [transforms.Resize(round(size * 256 / 224), bicubic), transforms.CenterCrop(size)],
        "squash": [transforms.Resize((size, size), bicubic)],
        "augment": [
            transforms.RandomResizedCrop(size, scale=(0.2, 1.0), interpolation=bicubic),
            transforms.RandomHorizontalFlip(),
            transforms.RandAugment(),
        ],
    }[view]
    if view != "augment":
        return transforms.Compose(steps)(image)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return transforms.Compose(steps)(image)
