"""The checked form of what the papers claim."""

from decimal import Decimal
from typing import Literal

from vlmprune.core.files import resource
from vlmprune.core.schema import Strict, read_yaml


class Spot(Strict):
    """A cell of a paper's table. In `over`, what is left out is as in `of`."""

    table: int = 0
    part: str | None = None
    row: str
    ratio: float | None = None
    column: str | dict[str, int] = ""  # or several, with their weights in a mean

    def beside(self, other: "Spot") -> "Spot":
        return self.model_copy(update=other.model_dump(exclude_unset=True))


class Series(Strict):
    series: str
    layer: int


class Statement(Strict):
    says: str
    of: Spot | None = None
    over: Spot | None = None
    best: bool = False  # in place of `over`: the best other pruned row, in the paper or as measured
    figure: Literal["dispersion"] | Series | None = None  # in place of those two
    measure: Literal["difference", "percent", "quotient", "value", "spread"] = "difference"
    bound: Literal["exactly", "at least", "at most"] = "exactly"
    stated: Decimal = Decimal(0)  # its digits tell how it was rounded
    arithmetic: bool = False  # it is about the paper's tables alone, so no run bears on it
    open: str = ""  # why no run can decide it
    note: str = ""

    @property
    def spots(self) -> list[Spot]:
        if self.of is None or self.over is None:
            return [self.of] if self.of else []
        return [self.of, self.of.beside(self.over)]


class Open(Strict):
    """Cells that no run can decide."""

    table: int
    part: str | None = None
    column: str | None = None
    because: str


class Paper(Strict):
    title: str
    timed_on: str = ""
    readings: dict[str, str] = {"": "(?!)"}  # where two of our methods stand for one of the paper's
    stand_in_ratios: dict[float, float] = {}  # otherwise the nearest is taken
    open: list[Open]
    statements: list[Statement]


class Tolerances(Strict):
    """Each is a share of the paper's number."""

    cost: float
    gain: float
    speed: float
    noise: float  # of a reading that has no interval


class Claims(Strict):
    tolerances: Tolerances
    measured_as: dict[str, str]  # by the title of a reported column: our metric
    same_rows: dict[str, str]
    papers: dict[str, Paper]  # by the file of their numbers


def read_claims() -> Claims:
    return read_yaml(Claims, resource("results", "reported", "claims.yaml"))
