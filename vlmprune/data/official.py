"""Benchmarks in the layouts that their makers distribute. Each reader returns None if its layout is not there."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from vlmprune.core.errors import UserError
from vlmprune.data import official_questions
from vlmprune.data.annotations import annotations
from vlmprune.data.folders import read_folder
from vlmprune.data.items import Item, Source
from vlmprune.data.tabular import gather

VISUAL_GENOME_IMAGES = 108_077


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
                if entry["split"].replace("restval", "train") == official
            ]
    return gather(path, rows)


def _visual_genome(folder: Path, split: str) -> Source | None:
    """Images with their regions' phrases. All that are also COCO's are left out, as benchmarks draw on those."""
    path = folder / "region_descriptions.json"
    if not path.exists():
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
}
# Their files' names give them away.
ANNOTATED = ("coco", "flickr30k", "scienceqa", "vqav2", "pope", "gqa", "mme", "textvqa", "mmbench", "visual-genome")
