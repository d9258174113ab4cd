"""The three parts of a one-shot method, and the plainest allocation and solver.

    score(weight, statistics) -> one number per weight; the lowest go first
    allocation(context, sparsity) -> the share to remove from each layer
    solver(weight, statistics, score, budget) -> the pruned weight

A part is a function. Its keyword-only parameters are the settings that a recipe may give it.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import create_model
from torch import Tensor

from vlmprune.core.budget import Budget
from vlmprune.core.digest import digest, digest_files, digest_source
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.plugins import foreign_source, is_foreign
from vlmprune.core.recipe import spell_out
from vlmprune.core.registry import resolve
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Layer
from vlmprune.pruning.context import Context
from vlmprune.pruning.masks import Ranking, removed
from vlmprune.pruning.statistics import Statistics

Score = Callable[[Tensor, Statistics], Tensor]
Need = Literal["weights", "moments", "gram", "loss", "gradients", "prompts", "training"]
DEFAULTS = {"allocation": "uniform", "solver": "mask"}
ARGUMENTS = {
    "score": ("weight", "statistics"),
    "allocation": ("context", "sparsity"),
    "solver": ("weight", "statistics", "score", "budget"),
    "sample": ("streams",),
}
F = TypeVar("F", bound=Callable[..., Any])


def needs(need: Need) -> Callable[[F], F]:
    """Declare what a part reads, so that nothing more is computed. Unmarked, it gets means and variances."""

    if need not in get_args(Need):
        raise unknown("need", need, get_args(Need)[:4])
    return partial(_marked, need=need)


def score(function: F) -> F:
    """With this or one of the next two marks, a user's function is a method by itself."""
    return _marked(function, role="score")


def allocation(function: F) -> F:
    return _marked(function, role="allocation")


def solver(function: F) -> F:
    return _marked(function, role="solver")


def _marked(function: F, **marks: str) -> F:
    function.__dict__.update(marks)
    return function


@dataclass(frozen=True)
class Part:
    """A part's function with its checked settings."""

    name: str
    function: Callable[..., Any]
    settings: dict[str, Any]

    @classmethod
    def read(cls, kind: str, entry: object, where: str) -> "Part":
        given = spell_out(entry)
        name = given.pop("name", DEFAULTS.get(kind))
        function = resolve(kind, name)
        name, signature = getattr(name, "__name__", name), inspect.signature(function, eval_str=True)
        fields: dict[str, Any] = {
            p.name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
            for p in signature.parameters.values()
            if p.kind is p.KEYWORD_ONLY
        }
        try:
            signature.bind(*ARGUMENTS[kind], **fields)
        except TypeError as error:
            raise UserError(f"{where}: {name} must take ({', '.join(ARGUMENTS[kind])}, *, its settings).") from error
        settings = check(create_model(kind, __base__=Strict, **fields), given, f"{where}, {kind} '{name}'")
        return cls(name, function, settings.model_dump())

    def __call__(self, *args: Any) -> Any:
        return self.function(*args, **self.settings)

    @property
    def need(self) -> Need:
        return getattr(self.function, "need", "moments")

    @property
    def foreign(self) -> bool:
        return is_foreign(self.function)

    @property
    def code(self) -> str:
        """Covers its own file and those of the functions that it imports."""
        if foreign := foreign_source(self.function):
            return digest(foreign, digest_source("baselines", "methods"))
        used = [self.function, *self.function.__globals__.values()]
        paths = {Path(each.__code__.co_filename) for each in used if inspect.isfunction(each)}
        return digest_files(path for path in sorted(paths) if path.is_file())


@needs("weights")
def uniform(context: Context, sparsity: float) -> dict[Layer, float]:
    return dict.fromkeys(context.layers, sparsity)


@needs("weights")
def mask(weight: Tensor, statistics: Statistics, score: Score, budget: Budget, *, ranking: Ranking = "row") -> Tensor:
    """Zero the lowest scores, and leave the other weights as they are."""
    return weight.masked_fill(removed(score(weight, statistics), budget, ranking), 0)
