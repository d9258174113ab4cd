"""One entry of a recipe."""

from typing import Any, ClassVar, Protocol, Self

from vlmprune.core.budget import Budget
from vlmprune.core.digest import digest_source
from vlmprune.core.plugins import foreign_source, is_foreign
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Adapter, Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import Need


class Step(Protocol):
    """It is built from its entry, which it checks, and changes the model in place."""

    @property
    def code(self) -> str: ...
    @property
    def foreign(self) -> bool: ...
    def describe(self) -> dict[str, Any]: ...
    def needs(self, budget: Budget) -> set[Need]: ...
    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None: ...
    def apply(self, context: Context, budget: Budget) -> None: ...


class Custom(Strict):
    """A step whose fields are its settings. A subclass supplies `needs`, `check` and `apply`."""

    kind: ClassVar[str]  # its name in a recipe, if it is built in
    role: ClassVar[str] = "step"

    @classmethod
    def read(cls, entry: dict[str, Any], where: str) -> Self:
        return check(cls, entry, where)

    def describe(self) -> dict[str, Any]:
        return {"kind": type(self).__name__ if self.foreign else self.kind} | self.model_dump()

    @property
    def code(self) -> str:
        """Methods build on one another."""
        return digest_source("baselines", "methods") + foreign_source(type(self))

    @property
    def foreign(self) -> bool:
        return is_foreign(type(self))
