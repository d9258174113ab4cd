"""The measurements behind CoMP's figures."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from vlmprune.core.records import read_rows, write_rows
from vlmprune.core.results import SCHEMA
from vlmprune.core.schema import Strict, check

PHOTOGRAPH = "chelsea.png"  # of `photos`: the kept patches are shown over it


class Point(Strict):
    """One value of a figure's series. `at` counts layers, stages or patches from 0."""

    model: str
    images: int  # on which the interference was measured, and the budget met
    steps: int  # of CoMP's run
    ratio: float
    figure: str
    series: str
    at: int
    value: float


def points_file(root: Path, profile: str) -> Path:
    return root / "results" / SCHEMA / profile / "comp-figures.csv"


def read_points(path: Path) -> list[Point]:
    return [check(Point, row, f"{path}, row {number}") for number, row in enumerate(read_rows(path), start=1)]


def merge_points(path: Path, points: Sequence[Point]) -> None:
    """Add one model's, in place of its earlier ones."""
    with FileLock(path.with_suffix(".lock")):
        others = [point for point in read_points(path) if point.model != points[0].model]
        write_rows(path, list(Point.model_fields), [*others, *points])
