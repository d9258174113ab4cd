"""What each test item scored, as short text: a bit for right or wrong, or 16 for partial credit."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vlmprune.core.errors import UserError
from vlmprune.core.results import Result

Z = 1.959964  # for 95% intervals


def pack_hits(hits: NDArray[Any]) -> str:
    return base64.b64encode(np.packbits(hits).tobytes()).decode()


def pack_credits(credits: NDArray[Any]) -> str:
    return base64.b64encode(zlib.compress(credits.astype("<f2").tobytes(), 9)).decode()


def item_scores(row: Result) -> NDArray[Any] | None:
    """On the scale of the row's value. None if it has none."""
    try:
        if row.outcomes:
            packed = np.frombuffer(base64.b64decode(row.outcomes), np.uint8).reshape(-(-row.n // 8))
            return 100.0 * np.unpackbits(packed, count=row.n)
        if row.credits:
            return np.frombuffer(zlib.decompress(base64.b64decode(row.credits)), "<f2").reshape(row.n).astype(float)
    except (ValueError, zlib.error) as error:
        raise UserError(f"The outcomes of {row.method} on {row.task} are damaged. Run that cell again.") from error
    return None
