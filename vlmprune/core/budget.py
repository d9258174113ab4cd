"""How much to remove."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from vlmprune.core.errors import UserError

MAC_TOLERANCE = 0.02  # of the MACs that are to be left
SPARSITY_TOLERANCE = 0.005  # of the weights. Rounding down in rows of 200 or more stays within it


@dataclass(frozen=True)
class Budget:
    """A share of weights to remove, anywhere or as `pattern[0]` in each run of `pattern[1]`; or one of MACs."""

    ratio: float
    pattern: tuple[int, int] | None = None
    flops: bool = False

    @property
    def kind(self) -> str:
        return "{}:{}".format(*self.pattern) if self.pattern else "flops" if self.flops else "sparsity"

    @classmethod
    def of(cls, kind: str, ratio: float) -> "Budget":
        return parse_pattern(kind) if ":" in kind else cls(ratio, flops=kind == "flops")

    def is_met(self, achieved: float) -> bool:
        tolerance = 1e-6 if self.pattern else MAC_TOLERANCE * (1 - self.ratio) if self.flops else SPARSITY_TOLERANCE
        return abs(achieved - self.ratio) <= tolerance

    def shortfall(self, achieved: float) -> str:
        if self.flops:
            return f"{achieved:.1%} of the MACs are removed, not {self.ratio:.1%}"
        if self.pattern:
            return f"{1 - achieved / self.ratio:.2%} of the zeros that {self} needs are missing"
        return f"{achieved:.1%} of the weights are zero, not the {self.ratio:.1%} asked for"

    def __str__(self) -> str:
        return self.kind if self.pattern else f"{100 * self.ratio:g}%"


DENSE = Budget(0.0)


def parse_sparsity(value: float | str) -> Budget:
    return Budget(_share(value, "sparsity", "weights"))


def parse_flops(value: float | str) -> Budget:
    return Budget(_share(value, "FLOPs budget", "multiply-accumulates"), flops=True)


def _share(value: float | str, name: str, things: str) -> float:
    """Read `0.6` or `60%`."""
    text = str(value).strip()
    try:
        ratio = float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except InvalidOperation as error:
        raise UserError(f"'{text}' is not a {name}. Write it as 0.6 or 60%.") from error
    if not 0 < ratio < 1:
        guess = f" For {ratio:g} percent, write {ratio / 100:g} or {ratio:g}%." if 1 < ratio < 100 else ""
        raise UserError(f"A {name} is the share of {things} removed, above 0 and below 1, not {text}.{guess}")
    return ratio


def parse_pattern(text: str) -> Budget:
    """Read `2:4`."""
    match = re.fullmatch(r"\s*(\d{1,4})\s*:\s*(\d{1,4})\s*", text)
    if not match or not 0 < int(match[1]) < int(match[2]):
        raise UserError(f"'{text}' is not a pattern. Write N:M to remove N of every M weights, such as 2:4.")
    return Budget(int(match[1]) / int(match[2]), (int(match[1]), int(match[2])))


def parse_budget(value: float | str) -> Budget:
    """Read either form."""
    return parse_pattern(str(value)) if ":" in str(value) else parse_sparsity(value)
