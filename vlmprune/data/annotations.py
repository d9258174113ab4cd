"""A benchmark's annotation files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vlmprune.core.errors import UserError
from vlmprune.core.files import read_text


@contextmanager
def annotations(path: Path, keep: str | None = None, lines: bool = False) -> Iterator[Any]:
    """A JSON file, which is blamed if the block finds another structure. Records shrink to their `keep`, if any."""
    try:
        text, parse = read_text(path), partial(json.loads, object_hook=lambda record: record.get(keep, record))
        yield [parse(line) for line in text.split("\n") if line.strip()] if lines else parse(text)
    except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not the official annotation file ({error!r}). Download it again.") from error
