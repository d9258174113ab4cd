"""The measurements behind the figure of activation dispersion."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from vlmprune.core.records import read_rows, write_rows
from vlmprune.core.results import SCHEMA
from vlmprune.core.schema import Strict, check


class Dispersion(Strict):
    """Quantiles, over the channels of one layer's input, of their `rms` or `std` over the calibration tokens."""

    model: str
    protocol: str
    calib_source: str
    calib_n: int
    calib_fingerprint: str
    statistic: str
    tower: str
    block: int
    layer: str
    least: float
    p5: float
    median: float
    p95: float
    most: float

    @property
    def run(self) -> tuple[str, ...]:
        return self.model, self.protocol, self.calib_fingerprint


def dispersion_file(root: Path, profile: str) -> Path:
    return root / "results" / SCHEMA / profile / "dispersion.csv"


def read_dispersion(path: Path) -> list[Dispersion]:
    return [check(Dispersion, row, f"{path}, row {number}") for number, row in enumerate(read_rows(path), start=1)]


def merge_dispersion(path: Path, rows: Sequence[Dispersion]) -> None:
    """Add one run's rows, in place of any from the same model and calibration."""
    with FileLock(path.with_suffix(".lock")):
        others = [row for row in read_dispersion(path) if row.run != rows[0].run]
        write_rows(path, list(Dispersion.model_fields), [*others, *rows])
