"""A method is a recipe: a list of steps with their settings."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import resource
from vlmprune.core.plugins import REFERENCE, installed, load_reference
from vlmprune.core.schema import Strict, read_yaml

CONTRIBUTED = "contributed"  # the folder of the methods that were submitted to the leaderboard


class Recipe(Strict):
    steps: list[dict[str, Any]]
    title: str = ""
    summary: str = ""
    citation: str = ""
    reported_as: str = ""  # the name of its rows in the papers' tables
    samples: PositiveInt | None = None  # to count an encoder's MACs on, where the usual number is too few
    published: dict[str, Any] = {}  # settings that differ under the `published` protocol

    @property
    def removes(self) -> bool:
        """False for the dense model, fine-tuned or not. It takes no budget."""
        return any(step.get("kind") != "train" for step in self.steps)

    def settled(self, protocol: str, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The steps under a protocol, after `settings` such as {"allocation.alpha": 5} or {"upop.train.rate": 1e-5}."""
        steps, settings = deepcopy(self.steps), _with_code(dict(settings), Path())
        for key, value in [*(self.published.items() if protocol == "published" else ()), *settings.items()]:
            kind, _, rest = key.partition(".")
            named = [step for step in steps if step.get("kind") == kind and rest and kind != "train"]
            part, _, option = (rest if named else key).partition(".")
            kinds = {step.get("kind") for step in steps if part in step or (part == "train" and _trains(step))}
            for step in named or [step for step in steps if step.get("kind") in kinds] or steps:
                if option:
                    step[part] = spell_out(step.get(part)) | {option: value}
                else:
                    step[part] = value
        return steps


def _trains(step: Mapping[str, Any]) -> bool:
    """A built-in kind is not imported to ask it, as that would take torch."""
    kind = step.get("kind", "one-shot")
    if callable(kind):
        return "train" in getattr(kind, "model_fields", ())
    return kind not in ("one-shot", "varied", "tokens", "tether")


def spell_out(part: object) -> dict[str, Any]:
    """A recipe may write `score: wanda` for `score: {name: wanda}`."""
    if part is None:
        return {}
    return dict(part) if isinstance(part, dict) else {"name": part}


@cache
def builtin_recipes() -> dict[str, Path]:
    return {path.stem: path for folder in ("baselines", "methods") for path in sorted(resource(folder).glob("*.yaml"))}


def find_recipe(method: str | Path) -> tuple[str, Recipe]:
    """The name and recipe of a built-in or installed method, of a recipe file, or of `file.py:Name`."""
    builtin, text, path = builtin_recipes(), str(method), Path(method).expanduser()
    if text.lower() in builtin:
        return text.lower(), read_yaml(Recipe, builtin[text.lower()])
    reference, is_file = REFERENCE.fullmatch(text), path.suffix.lower() in (".yaml", ".yml")
    name = (reference["name"] or "") if reference else path.stem if is_file else text
    if name.lower() in builtin and path.resolve() != builtin[name.lower()]:
        raise UserError(f"{method} has a built-in method's name, so its results would pass for that one's. Rename it.")
    if reference:
        thing = load_reference(text, Path())
    elif is_file:
        written = read_yaml(Recipe, path)
        thing = written.model_copy(update={"steps": _with_code(written.steps, path.parent)})
    elif text in installed("methods"):
        thing = installed("methods")[text].load()
    else:
        known = unknown("method", method, [*builtin, *installed("methods")])
        raise UserError(f"{known} Or give a .yaml recipe, or file.py:Name.")
    return name, thing if isinstance(thing, Recipe) else _around(thing, text)


def source_of(method: str | Path) -> str:
    """How a row names a method that is not built in: never by a local path."""
    text, path = str(method), Path(method).expanduser().resolve()
    if text.lower() in builtin_recipes() or path in builtin_recipes().values():
        return ""
    return f"{CONTRIBUTED}/{path.name}" if path.parent == resource(CONTRIBUTED) else path.name


def _around(thing: Any, where: str) -> Recipe:
    """A part of a one-shot method takes its place in Wanda."""
    match getattr(thing, "role", None):
        case "score" | "allocation" | "solver":
            step = {"score": "wanda"} | {thing.role: thing}
        case "token policy":
            step = {"kind": "tokens", "policy": thing}
        case "step":
            step = {"kind": thing}
        case _:
            raise UserError(
                f"{where} is not a method. Mark a function with @score, @allocation or @solver, or give a Recipe or a "
                "subclass of TokenPolicy, Custom or Trained. All come from vlmprune.extend."
            )
    return Recipe(steps=[step], summary=(thing.__doc__ or "").strip().partition("\n")[0])


def _with_code(value: Any, folder: Path) -> Any:
    """With each `file.py:Name` replaced by that object."""
    if isinstance(value, dict):
        return {key: _with_code(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_code(each, folder) for each in value]
    return load_reference(value, folder) if isinstance(value, str) and REFERENCE.fullmatch(value) else value
