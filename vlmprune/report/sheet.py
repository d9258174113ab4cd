"""A table ready to be set. It holds measured rows or a paper's, but never both."""

from dataclasses import dataclass, field
from statistics import fmean

FIDELITY, MEAN, ZEROS, UNPARSED = "Fidelity", "Mean", "Zeros", "Unparsed"
REMOVED = "MACs removed"


@dataclass(frozen=True)
class Entry:
    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None
    deviation: float | None = None  # over calibration seeds
    digits: int = 1
    unit: str = ""
    signed: bool = False  # a difference


@dataclass
class Line:
    """One cell of the grid. Without entries, it was not run."""

    method: str
    label: str
    kind: str
    ratio: float | None  # a paper may not say
    entries: dict[str, Entry] = field(default_factory=dict)  # by column title
    notes: str = ""
    variant: str = ""
    title: str = ""  # the label, without what tells its calibration set from others
    pairs: tuple[str, int] = ("", 0)  # their source and number
    seed: int = 0
    steps: int = 0  # of training

    @property
    def budget(self) -> str:
        if self.ratio is None:
            return "–"
        return f"{100 * self.ratio:g}%" if self.kind in ("sparsity", "flops") else self.kind

    def add_mean(self, columns: list[str], digits: int) -> None:
        if self.entries and set(columns) <= self.entries.keys():
            self.entries[MEAN] = Entry(fmean(self.entries[column].value for column in columns), digits=digits)


@dataclass(frozen=True)
class Sheet:
    heading: str
    model: str
    caption: str
    columns: list[str]  # the table's own
    details: list[str]  # and what follows them: the mean, fidelity, zeros
    lines: list[Line]

    @property
    def budget(self) -> str:
        """The title of the first column."""
        return "Ratio" if any(line.kind == "flops" for line in self.lines) else "Sparsity"

    @property
    def headline(self) -> str:
        return MEAN if MEAN in self.details else self.columns[-1]
