"""Benchmarks in the layouts that their makers distribute. Each reader returns None if its layout is not there."""

import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text
from vlmprune.data.folders import read_folder
from vlmprune.data.items import Item, Source
from vlmprune.data.tabular import gather


def _cifar(loader: str, subfolder: str, folder: Path, split: str) -> Source | None:
    """These files are pickles. torchvision opens them only if their checksums are the official ones."""
    if not (folder / subfolder).is_dir():
        return None
    from torchvision import datasets

    try:
        data = getattr(datasets, loader)(folder, train=False)
    except RuntimeError as error:
        raise UserError(f"{folder / subfolder} is not the whole, unchanged official download.") from error

    def read(index: int) -> bytes:
        encoded = io.BytesIO()
        Image.fromarray(data.data[index]).save(encoded, "BMP")
        return encoded.getvalue()

    return Source(loader, [Item(str(i), partial(read, i), label) for i, label in enumerate(data.targets)], data.classes)


def _imagenet(folder: Path, split: str) -> Source | None:
    return read_folder(folder / "val") if (folder / "val").is_dir() else None


def _flowers(folder: Path, split: str) -> Source | None:
    if not (folder / "setid.mat").exists():
        return None
    from scipy.io import loadmat

    labels = loadmat(str(folder / "imagelabels.mat"))["labels"].ravel()
    numbers = sorted(loadmat(str(folder / "setid.mat"))["tstid"].ravel().tolist())
    rows = [{"image": f"jpg/image_{number:05}.jpg", "label": labels[number - 1] - 1} for number in numbers]
    return gather(folder / "setid.mat", rows)


def _captions(blip: str, karpathy: str, images: str, folder: Path, split: str) -> Source | None:
    """The Karpathy splits, from BLIP's annotation files or from Karpathy's own."""
    official = "train" if split == "calib" else split
    path = next((path for path in (folder / blip.format(official), folder / karpathy) if path.exists()), None)
    if path is None:
        return None
    try:
        content: Any = json.loads(read_text(path))
        if path.name != karpathy:
            rows = [{"image": entry["image"], "caption": entry["caption"]} for entry in content]
        else:
            rows = [
                {
                    "image": f"{entry.get('filepath', images)}/{entry['filename']}",
                    "caption": [sentence["raw"] for sentence in entry["sentences"]],
                }
                for entry in content["images"]
                if entry["split"].replace("restval", "train") == official
            ]
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not the official annotation file ({error!r}). Download it again.") from error
    return gather(path, rows)


LAYOUTS: dict[str, Callable[[Path, str], Source | None]] = {
    "cifar10": partial(_cifar, "CIFAR10", "cifar-10-batches-py"),
    "cifar100": partial(_cifar, "CIFAR100", "cifar-100-python"),
    "imagenet1k": _imagenet,
    "flowers102": _flowers,
    "coco": partial(_captions, "coco_karpathy_{}.json", "dataset_coco.json", "."),
    "flickr30k": partial(_captions, "flickr30k_{}.json", "dataset_flickr30k.json", "flickr30k-images"),
}
