"""Benchmarks in the layouts that their makers distribute.

Each reader returns None if its layout is not there, and raises MissingSplit if it is there without the split.
"""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from vlmprune.core.errors import UserError
from vlmprune.data import official_questions
from vlmprune.data.annotations import annotations, official_name, pick_split, split_file
from vlmprune.data.conversations import llava_instruct
from vlmprune.data.folders import read_folder
from vlmprune.data.items import Item, Source
from vlmprune.data.nlvr2 import nlvr2
from vlmprune.data.tabular import gather

VISUAL_GENOME_IMAGES = 108_077


def _cifar(loader: str, subfolder: str, folder: Path, split: str) -> Source | None:
    """These files are pickles. torchvision opens them only if their checksums are the official ones."""
    if not split_file(folder, split, test=subfolder):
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
    path = split_file(folder, split, test="val")
    return read_folder(path) if path else None


def _flowers(folder: Path, split: str) -> Source | None:
    if not split_file(folder, split, test="setid.mat"):
        return None
    from scipy.io import loadmat

    labels = loadmat(str(folder / "imagelabels.mat"))["labels"].ravel()
    numbers = sorted(loadmat(str(folder / "setid.mat"))["tstid"].ravel().tolist())
    rows = [{"image": f"jpg/image_{number:05}.jpg", "label": labels[number - 1] - 1} for number in numbers]
    return gather(folder / "setid.mat", rows)


def _captions(blip: str, karpathy: str, images: str, folder: Path, split: str) -> Source | None:
    """The Karpathy splits, from BLIP's annotation files or from Karpathy's own."""
    files = [(name, folder / file.format(name)) for file in (karpathy, blip) for name in ("train", "val", "test")]
    if not (path := pick_split(folder, split, {name: file for name, file in files if file.exists()})):
        return None
    with annotations(path) as content:
        if path.name != karpathy:
            rows = [{"image": entry["image"], "caption": entry["caption"]} for entry in content]
        else:
            rows = [
                {
                    "image": f"{entry.get('filepath', images)}/{entry['filename']}",
                    "caption": [sentence["raw"] for sentence in entry["sentences"]],
                }
                for entry in content["images"]
                if entry["split"].replace("restval", "train") == official_name(split)
            ]
    return gather(path, rows)


def _visual_genome(folder: Path, split: str) -> Source | None:
    """Images with their regions' phrases. All that are also COCO's are left out, as benchmarks draw on those."""
    if not (path := split_file(folder, split, train="region_descriptions.json")):
        return None
    with annotations(folder / "image_data.json") as images:
        files = {image["image_id"]: "/".join(image["url"].split("/")[-2:]) for image in images if not image["coco_id"]}
    if len(images) != VISUAL_GENOME_IMAGES:
        raise UserError(
            f"{folder / 'image_data.json'} lists {len(images):,} images, but Visual Genome has "
            f"{VISUAL_GENOME_IMAGES:,}: it is older than version 1.2, or an incomplete copy."
        )
    with annotations(path, keep="phrase") as content:
        rows = [
            {"image": files[entry["id"]], "caption": entry["regions"]}
            for entry in content
            if entry["id"] in files and any(phrase.strip() for phrase in entry["regions"])
        ]
    return gather(path, rows)


LAYOUTS: dict[str, Callable[[Path, str], Source | None]] = {
    "cifar10": partial(_cifar, "CIFAR10", "cifar-10-batches-py"),
    "cifar100": partial(_cifar, "CIFAR100", "cifar-100-python"),
    "imagenet1k": _imagenet,
    "flowers102": _flowers,
    "coco": partial(_captions, "coco_karpathy_{}.json", "dataset_coco.json", "."),
    "flickr30k": partial(_captions, "flickr30k_{}.json", "dataset_flickr30k.json", "flickr30k-images"),
    "scienceqa": official_questions.scienceqa,
    "vqav2": official_questions.vqa,
    "pope": official_questions.pope,
    "gqa": official_questions.gqa,
    "mme": official_questions.mme,
    "textvqa": official_questions.textvqa,
    "mmbench": official_questions.mmbench,
    "visual-genome": _visual_genome,
    "nlvr2": nlvr2,
    "llava-instruct": llava_instruct,
}
# These are known by their files alone. The others are read only where a task says that a folder holds them.
ANNOTATED = [name for name in LAYOUTS if name not in ("cifar10", "cifar100", "imagenet1k", "flowers102")]
