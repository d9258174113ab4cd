"""The measurements behind the figure of activation dispersion."""

from pathlib import Path

from vlmprune.core.records import Measurement
from vlmprune.core.results import SCHEMA


class Dispersion(Measurement):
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
