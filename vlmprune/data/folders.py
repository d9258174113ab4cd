"""Items in a folder: images, Parquet files or WebDataset shards."""

import re
import tarfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_lines
from vlmprune.data.items import Item, Source, number_labels
from vlmprune.data.tabular import READERS, gather, read_parquet, read_table

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
IMAGE_SUFFIXES |= {".heic", ".heif"}  # Pillow cannot read these, but they must be named, not skipped
SPLIT_NAME = re.compile(r"(train(ing)?|val(id(ation)?)?|dev|test|calib)(20\d\d)?")


def read_folder(folder: Path) -> Source:
    """An image folder in the `datasets` convention (a metadata file, or class subfolders), or a folder of shards."""
    files = _visible_files(folder)
    metadata = [path for path in files if path.stem.lower() == "metadata" and path.suffix.lower() in READERS]
    if any(path.parent != folder for path in metadata) or len(metadata) > 1:
        listed = ", ".join(str(path.relative_to(folder)) for path in metadata)
        raise UserError(f"{folder} holds {listed}. Name the one file, or its own folder, that you mean.")
    if metadata:
        return replace(read_table(metadata[0]), name=folder.resolve().name)
    images = [path.relative_to(folder) for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        shards = [path for path in files if path.parent == folder and path.suffix in (".tar", ".parquet")]
        if not shards:
            raise UserError(f"{folder} holds no images, Parquet files or .tar shards.")
        if len(splits := {*filter(SPLIT_NAME.fullmatch, (path.stem.partition("-")[0] for path in shards))}) > 1:
            raise UserError(f"{folder} holds splits ({', '.join(sorted(splits))}). Name the file of one split.")
        return replace(read_shards(shards), name=folder.resolve().name)
    subfolders = [path.parts[0] if len(path.parts) > 1 else None for path in images]
    if (names := {name.lower() for name in subfolders if name}) and all(map(SPLIT_NAME.fullmatch, names)):
        raise UserError(f"{folder} holds splits ({', '.join(sorted(names))}). Name the folder of one split.")
    labels, classes = number_labels(subfolders, folder)
    if classes is not None and len(classes) < 2:
        labels, classes = [None] * len(images), None  # a lone subfolder, such as images/, is not a class
    items = [
        Item(path.as_posix(), (folder / path).read_bytes, label) for path, label in zip(images, labels, strict=True)
    ]
    return Source(folder.resolve().name, items, classes)


def read_shards(paths: list[Path]) -> Source:
    """One split, in Parquet files or in WebDataset's .tar files."""
    if paths[0].suffix == ".parquet":
        return read_parquet(*paths)
    rows: dict[tuple[str, Path], dict[str, Any]] = defaultdict(dict)
    for path in paths:
        try:
            with tarfile.open(path, "r:") as shard:
                for member in filter(tarfile.TarInfo.isfile, shard):
                    key, _, kind = member.name.rpartition(".")
                    read = partial(_read_range, path, member.offset_data, member.size)
                    if f".{kind.lower()}" in IMAGE_SUFFIXES:
                        rows[key, path].update(id=key, image=read)
                    elif kind == "cls":
                        rows[key, path]["label"] = read().decode()
                    elif kind == "txt":
                        rows[key, path]["caption"] = read().decode().splitlines()
        except tarfile.TarError as error:
            raise UserError(f"{path} is not a whole .tar file ({error}). Download it again.") from error
    source = gather(paths[0], [{"image": None} | rows[key] for key in sorted(rows)])
    for names in (folder / "classnames.txt" for folder in paths[0].absolute().parents[:2]):
        if source.labelled and names.exists():
            return source.with_classes(read_lines(names), names)
    return source


def _read_range(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """Files in sorted order, through symbolic links, without what systems and editors hide there."""
    if (real := folder.resolve()) in above:
        return []
    paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__MACOSX"))]
    return [file for path in paths for file in (_visible_files(path, above | {real}) if path.is_dir() else [path])]
