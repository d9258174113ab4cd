"""A token policy: which tokens a model reads, and up to which layer."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from vlmprune.core.digest import digest, digest_files, digest_source
from vlmprune.core.errors import UserError
from vlmprune.core.plugins import foreign_source, installed, is_foreign
from vlmprune.core.recipe import spell_out
from vlmprune.core.registry import names, resolve
from vlmprune.core.schema import Strict, check
from vlmprune.models.checkpoint import read_versioned
from vlmprune.models.encoding import Attended, Flow

if TYPE_CHECKING:
    from vlmprune.models.learner import Example, Learner
    from vlmprune.models.prompt import Prompt

POLICY_FILE = "token_policy.json"
FORMAT = 1
_FOREIGN: dict[str, type] = {}  # the latest policy of each name that was defined outside the package


@dataclass(frozen=True)
class Tile:
    """The tokens of an image, or of one of the pieces that it is cut into, as the vision tower leaves them."""

    states: Tensor  # (tokens, width)
    seed: int  # follows from the image and the tile's place in it
    has_class_token: bool = False  # it comes first, and the dense model does not read it
    attention: Tensor | None = None  # (tokens,): from the class token or, without one, the mean received
    keys: Tensor | None = None  # (tokens, head width), averaged over the heads
    start: int = 0  # how many tokens the image's earlier tiles have

    @property
    def size(self) -> int:
        """How many tokens the dense model reads."""
        return len(self.states) - self.has_class_token


class TokenPolicy(Strict):
    """Its fields are a recipe's settings. A subclass overrides `area`, `reduce`, `thin`, or `drops` and `select`."""

    name: str
    keep: float = Field(default=1.0, ge=0, le=1)  # what a budget sets: the larger, the more tokens stay

    role: ClassVar[str] = "token policy"
    for_chat: ClassVar[bool] = True
    for_encoders: ClassVar[bool] = False
    trainable: ClassVar[bool] = True  # false if `select` reads the attention of the layer before
    thins: ClassVar[bool] = False  # `thin` is asked in every layer of an encoder
    looks: ClassVar[bool] = False  # `reduce` reads a tile's attention and keys
    renumbers: ClassVar[bool] = False  # after `select`, positions count from 0 again

    @staticmethod
    def read(entry: object, where: object) -> "TokenPolicy":
        given = spell_out(entry)
        kind = resolve("token policy", name := given.get("name"))
        if callable(name) and (name := kind.__name__) in names("token policy"):
            raise UserError(f"{where}: a saved model would take {name} for the built-in policy. Rename the class.")
        return check(kind, given | {"name": name}, where)

    @staticmethod
    def saved_in(folder: Path) -> "TokenPolicy | None":
        """A model never brings code. A policy from outside must be installed, or have been imported by the user."""
        if (stored := read_versioned(folder / POLICY_FILE, FORMAT)) is None:
            return None
        if (name := stored.get("name")) not in names("token policy"):
            for point in installed("methods").values():
                point.load()
            if str(name) not in _FOREIGN:
                raise UserError(
                    f"{folder / POLICY_FILE} names the token policy '{name}', which is not built in. Install its "
                    "package, give its file as --plugin, or import it before loading the model."
                )
            stored["name"] = _FOREIGN[str(name)]
        return TokenPolicy.read(stored, folder / POLICY_FILE)

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if is_foreign(cls):
            _FOREIGN[cls.__name__] = cls

    def save(self, folder: Path) -> None:
        (folder / POLICY_FILE).write_text(json.dumps({"format": FORMAT} | self.model_dump(), indent=2), "utf-8")

    @property
    def code(self) -> str:
        if foreign := foreign_source(type(self)):
            return digest(foreign, digest_source("baselines", "methods"))
        return digest_files([Path(inspect.getfile(type(self)))])

    def count(self, tokens: int, start: int = 0) -> int:
        """The share `keep` of so many, and at least one. The rounding of `start` earlier tokens is made up for."""
        return max(round((start + tokens) * self.keep) - round(start * self.keep), 1)

    @property
    def area(self) -> float:
        """The share of its usual pixels at which an image is shown."""
        return 1.0

    def reduce(self, tile: Tile) -> tuple[Tensor, Tensor]:
        """What the language tower is to read of a tile, and the index of the token that each one stands for."""
        sources = torch.arange(tile.has_class_token, len(tile.states), device=tile.states.device)
        return tile.states[sources], sources

    def drops(self, layers: int) -> list[int]:
        """The layers before which `select` is asked, in rising order from 1 on."""
        return []

    def select(self, prompt: "Prompt") -> Tensor:
        """Those of `prompt.image` that go on."""
        return prompt.image

    def discard(self, prompt: "Prompt") -> Tensor:
        """Those of `prompt.text` that stop here."""
        return prompt.text[:0]

    def scaled(self, factor: float) -> "TokenPolicy":
        """One that presses so many times as hard."""
        return self.model_copy(update={"keep": max(1 - factor * (1 - self.keep), 0)})

    def loss(self, model: "Learner", examples: Sequence["Example"]) -> Tensor:
        """What a model under it is trained on."""
        return model.loss(examples)

    def weights(self, model: Any) -> nn.Module:
        """What it learns, freshly drawn. The model holds and saves it."""
        return nn.Module()

    def thin(self, attended: Attended) -> Flow:
        """What goes on from an encoder's self-attention."""
        return attended.flow


class _AllTokens(TokenPolicy):
    for_encoders = True


ALL_TOKENS: TokenPolicy = _AllTokens(name="dense")
