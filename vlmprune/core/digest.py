"""Digests that name a piece of work by everything that determines it."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from vlmprune.core.files import PACKAGE


def digest(*parts: object) -> str:
    """A digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def seed_of(*parts: object) -> int:
    """For a random generator."""
    return int(digest(*parts)[:15], 16)


def digest_files(paths: Iterable[Path]) -> str:
    """A digest of the files' contents, in the order given."""
    hashes = []
    for path in paths:
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


@cache
def digest_source(*subpackages: str) -> str:
    """A digest of our own source, so that an edit is never answered from the cache."""
    return digest_files(path for name in subpackages for path in sorted((PACKAGE / name).rglob("*.py")))
