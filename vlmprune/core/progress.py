"""Progress and notices. Both go to standard error, so standard output holds results alone."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
    """Iterate under a bar that shows the time left. A log file gets an update every half minute."""
    pause = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, desc=title, total=total, leave=False, mininterval=pause, delay=pause, smoothing=0)


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def without_warnings(logger_name: str) -> Iterator[None]:
    """Hold back a library's warnings where they are known to mislead."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
