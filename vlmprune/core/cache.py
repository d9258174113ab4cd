"""Finished work on disk, so that a sweep shares it and a killed run resumes."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder, replacing

Arrays = dict[str, NDArray[Any]]
Shelf = Literal["weights", "pixels", "statistics", "outputs"]  # emptied in this order: bulkiest for its worth first


class Cache:
    """Named arrays under a digest. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        try:
            self.limit = float(os.environ.get("VLMPRUNE_CACHE_GB", "40")) * 1e9
        except ValueError as error:
            raise UserError("VLMPRUNE_CACHE_GB must be a number of gigabytes, such as 40.") from error
        self.folder = folder and make_folder(folder)
        self.size = self._counted = sum(stat.st_size for _, stat in self._entries())

    def has(self, shelf: Shelf, key: str) -> bool:
        return self.folder is not None and (self.folder / shelf / f"{key}.safetensors").exists()

    def get(self, shelf: Shelf, key: str) -> Arrays | None:
        if self.folder is None:
            return None
        path = self.folder / shelf / f"{key}.safetensors"
        try:
            os.utime(path)
            return load_file(path)
        except FileNotFoundError:
            return None
        except SafetensorError:
            path.unlink(missing_ok=True)  # or `has` would go on finding it
            return None

    def held(self, shelf: Shelf, key: str) -> Arrays:
        """An entry that `has` has found, and that can no longer be computed in its place."""
        if (arrays := self.get(shelf, key)) is None:
            raise OSError(f"Some {shelf} left the cache while in use. Run again, or raise VLMPRUNE_CACHE_GB.")
        return arrays

    def put(self, shelf: Shelf, key: str, arrays: Arrays) -> None:
        if self.folder is None:
            return
        content = save({name: array.copy(order="C") for name, array in arrays.items()})
        with replacing(self.folder / shelf / f"{key}.safetensors") as draft:
            draft.write_bytes(content)
        self.size += len(content)
        if self.size > min(self.limit, self._counted + self.limit / 20):  # other processes may be filling it too
            self.recount()

    def remember(self, shelf: Shelf, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """One array: from the cache, or else computed and stored."""
        arrays = self.get(shelf, key)
        if arrays is None:
            arrays = {"value": compute()}
            self.put(shelf, key, arrays)
        return arrays["value"]

    def _entries(self) -> list[tuple[Path, os.stat_result]]:
        """Every entry, the first to be dropped first."""
        entries = []
        for shelf in get_args(Shelf) if self.folder else ():
            found = []
            for path in Path(self.folder or "", shelf).glob("[0-9a-f]" * 64 + ".safetensors"):  # ours alone
                with suppress(FileNotFoundError):  # another run may be shrinking the cache too
                    found.append((path, path.stat()))
            entries += sorted(found, key=lambda entry: entry[1].st_mtime)
        return entries

    def recount(self) -> None:
        """Take stock, and drop entries until the limit holds."""
        entries = self._entries()
        self.size = sum(stat.st_size for _, stat in entries)
        for path, stat in entries:
            if self.size <= self.limit:
                break
            path.unlink(missing_ok=True)
            self.size -= stat.st_size
        self._counted = self.size
