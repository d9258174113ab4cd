"""The measurements behind CoMP's figures."""

from pathlib import Path

from vlmprune.core.records import Measurement
from vlmprune.core.results import SCHEMA

PHOTOGRAPH = "chelsea.png"  # of `photos`: the kept patches are shown over it


class Point(Measurement):
    """One value of a figure's series. `at` counts layers, stages or patches from 0."""

    model: str
    images: int  # on which the interference was measured, and the budget met
    steps: int  # of CoMP's run
    ratio: float
    figure: str
    series: str
    at: int
    value: float

    @property
    def run(self) -> tuple[str, ...]:
        return (self.model,)


def points_file(root: Path, profile: str) -> Path:
    return root / "results" / SCHEMA / profile / "comp-figures.csv"
