"""Weight files without their zeros: a bit for each number, and then the numbers that are not zero.

NAME.safetensors becomes NAME.packed, itself a safetensors file, whose tensors hold bytes:
`header` is all that precedes the first weight. For each tensor KEY, `KEY/kept` has the bits and `KEY/values` the rest.
A tensor that this would not shrink has no `KEY/kept`. So the original file is restored byte for byte.
"""

import json
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from vlmprune.core.errors import UserError

PLAIN, PACKED, FORMAT = ".safetensors", ".packed", "1"
WORDS = {"F32": np.uint32, "F16": np.uint16, "BF16": np.uint16}  # as integers, so that −0 is not taken for 0


def pack(source: Path, target: Path) -> None:
    content = np.memmap(source, np.uint8, "r")
    header = content[: 8 + int.from_bytes(content[:8].tobytes(), "little")]
    tensors: dict[str, Any] = {"header": header}
    for key, entry in _entries(header.tobytes()):
        values = content[len(header) :][slice(*entry["data_offsets"])]
        if entry["dtype"] in WORDS:
            kept = (words := values.view(WORDS[entry["dtype"]])) != 0
            if (len(kept) - np.count_nonzero(kept)) * words.itemsize > len(kept) / 8 + 128:
                tensors[f"{key}/kept"], values = np.packbits(kept), words[kept].view(np.uint8)
        tensors[f"{key}/values"] = values
    save_file(tensors, target, {"vlmprune_packed": FORMAT})


def unpack(source: Path, target: Path) -> None:
    try:
        with safe_open(source, "np") as file, target.open("wb") as out:
            if (file.metadata() or {}).get("vlmprune_packed") != FORMAT:
                raise UserError(f"{source} is not in format {FORMAT}. If a later release wrote it, upgrade vlmprune.")
            out.write(header := file.get_tensor("header").tobytes())
            names = set(file.keys())
            for key, entry in _entries(header):
                values = file.get_tensor(f"{key}/values")
                if f"{key}/kept" in names:
                    kept = np.unpackbits(file.get_tensor(f"{key}/kept"), count=int(np.prod(entry["shape"])))
                    words = np.zeros(len(kept), WORDS[entry["dtype"]])
                    words[kept.view(bool)] = values.view(words.dtype)
                    values = words
                out.write(values.data)
    except (SafetensorError, ValueError, KeyError) as error:
        raise UserError(f"{source} is damaged: {error}. Copy it again.") from error


def _entries(header: bytes) -> list[tuple[str, dict[str, Any]]]:
    """In the order of their bytes."""
    entries = [(key, entry) for key, entry in json.loads(header[8:]).items() if key != "__metadata__"]
    return sorted(entries, key=lambda each: each[1]["data_offsets"])


def copy_folder(source: Path, target: Path, suffixes: tuple[str, str], convert: Callable[[Path, Path], None]) -> None:
    """Files with the first suffix are converted, and get the second."""

    def copy(old: str, new: str) -> None:
        if old.endswith(suffixes[0]):
            convert(Path(old), Path(new).with_suffix(suffixes[1]))
        else:
            shutil.copyfile(old, new)

    shutil.copytree(source, target, copy_function=copy, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


def unpacked(folder: Path) -> Path:
    """The folder itself or, if it is packed, a plain copy that lasts as long as this process."""
    files = sorted([*folder.glob(f"*{PACKED}"), *folder.glob(f"text_encoder*/*{PACKED}")])
    if not files or any(file.with_suffix(PLAIN).exists() for file in files):
        return folder
    stamps = tuple((path.name, path.stat().st_mtime_ns) for path in sorted({*files, *folder.iterdir()}))
    return Path(_copy(folder.resolve(), stamps).name)


@cache
def _copy(folder: Path, stamps: object) -> TemporaryDirectory[str]:
    copy = TemporaryDirectory(prefix="vlmprune-")
    copy_folder(folder, Path(copy.name), (PACKED, PLAIN), unpack)
    return copy
