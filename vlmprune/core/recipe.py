"""A method is a recipe: a list of steps with their settings."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import resource
from vlmprune.core.schema import Strict, read_yaml


class Recipe(Strict):
    steps: list[dict[str, Any]]
    title: str = ""
    summary: str = ""
    citation: str = ""
    reported_as: str = ""  # the name of its rows in the papers' tables
    samples: PositiveInt | None = (
        None  # to count an encoder's MACs on, if they vary so much that the usual number is too few
    )
    published: dict[str, Any] = {}  # settings that differ under the `published` protocol

    @property
    def removes(self) -> bool:
        """False for the dense model, fine-tuned or not. It takes no budget."""
        return any(step.get("kind") != "train" for step in self.steps)

    def settled(self, protocol: str, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The steps under a protocol, after `settings` such as {"allocation.alpha": 5} or {"upop.train.rate": 1e-5}."""
        steps = deepcopy(self.steps)
        for key, value in [*(self.published.items() if protocol == "published" else ()), *settings.items()]:
            kind, _, rest = key.partition(".")
            named = [step for step in steps if step.get("kind") == kind and rest and kind != "train"]
            part, _, option = (rest if named else key).partition(".")
            kinds = {step.get("kind") for step in steps if part in step}  # steps of another kind would refuse it
            for step in named or [step for step in steps if step.get("kind") in kinds] or steps:
                if option:
                    step[part] = spell_out(step.get(part)) | {option: value}
                else:
                    step[part] = value
        return steps


def spell_out(part: object) -> dict[str, Any]:
    """A recipe may write `score: wanda` for `score: {name: wanda}`."""
    if part is None:
        return {}
    return dict(part) if isinstance(part, dict) else {"name": part}


def builtin_recipes() -> dict[str, Path]:
    return {path.stem: path for folder in ("baselines", "methods") for path in sorted(resource(folder).glob("*.yaml"))}


def find_recipe(method: str | Path) -> tuple[str, Recipe]:
    """The name and recipe of a built-in method or a recipe file."""
    builtin, path = builtin_recipes(), Path(method)
    if str(method).lower() in builtin:
        path = builtin[str(method).lower()]
    elif path.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"{unknown('method', method, builtin)} Or give the path of a .yaml recipe.")
    elif path.stem.lower() in builtin and path.resolve() != builtin[path.stem.lower()]:
        raise UserError(f"{path} has a built-in method's name, so its results would pass for that one's. Rename it.")
    return path.stem, read_yaml(Recipe, path)
