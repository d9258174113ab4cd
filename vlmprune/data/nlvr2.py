"""NLVR2's annotation files, its makers' or BLIP's, and the images that lie near them."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text
from vlmprune.data.annotations import annotations, pick_split
from vlmprune.data.items import Source
from vlmprune.data.tabular import Row, gather

FILES = {  # for each split, the official file, also as in the makers' repository, and then BLIP's
    "train": ("train.json", "data/train.json", "nlvr_train.json"),
    "val": ("dev.json", "data/dev.json", "nlvr_dev.json"),
    "test": ("test1.json", "data/test1.json", "nlvr_test.json"),
}
DEPTHS = range(4)  # of the folders that hold images, down to images/train/60/
_MARK = re.compile(rb'"identifier": *"(train|dev|test\d)-\d|(train|dev|test\d)-\d+-\d-img0\.png"')


def nlvr2(folder: Path, split: str) -> Source | None:
    present = {name: folder / file for name, files in FILES.items() for file in files[::-1] if is_nlvr2(folder / file)}
    path = pick_split(folder, split, present)
    return read_nlvr2(path, folder) if path else None


def is_nlvr2(path: Path) -> bool:
    """A name such as train.json says too little, so the file's start is looked at."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(8192)
    return bool(_MARK.search(start)) and b'"sentence"' in start


def read_nlvr2(path: Path, folder: Path) -> Source:
    """Images are found by name, since downloads are unpacked into subfolders in several ways."""
    blips = read_text(path).lstrip().startswith("[")
    with annotations(path, lines=not blips) as entries:
        rows = _blip_rows(entries) if blips else list(map(_official_row, entries))
    files = {file.name: file.read_bytes for depth in DEPTHS for file in folder.glob("*/" * depth + "*-img[01].png")}
    if missing := sorted({row[side] for row in rows for side in ("left", "right")} - files.keys()):
        raise UserError(
            f"{folder} lacks {len(missing):,} of the images that {path.name} lists, such as {missing[0]}. Unpack "
            "NLVR2's images there, as images/train/, dev/ and test1/. Its makers send them on request."
        )
    return gather(path, [row | {"left": files[row["left"]], "right": files[row["right"]]} for row in rows])


def _official_row(entry: dict[str, Any]) -> Row:
    pair = entry["identifier"].rpartition("-")[0]
    sides = {"left": f"{pair}-img0.png", "right": f"{pair}-img1.png"}
    return sides | {"id": entry["identifier"], "statement": entry["sentence"], "label": entry["label"]}


def _blip_rows(entries: list[dict[str, Any]]) -> list[Row]:
    """These lack the identifier, so the sentences about each set of images are numbered as they come."""
    rows = []
    sentences: dict[str, dict[str, int]] = {}
    for entry in entries:
        left, right = (PurePosixPath(entry["images"][side]).name for side in (0, 1))
        pair = left.rpartition("-")[0]
        known = sentences.setdefault(pair.rpartition("-")[0], {})
        number = known.setdefault(entry["sentence"], len(known))
        rows.append(_official_row(entry | {"identifier": f"{pair}-{number}"}) | {"left": left, "right": right})
    return rows
