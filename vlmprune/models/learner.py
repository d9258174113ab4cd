"""Models that can be trained, sliced and made to drop tokens, and that reload so."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from pydantic import PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.core.hub import POLICY_WEIGHTS
from vlmprune.core.schema import Strict, check
from vlmprune.models.base import Tower
from vlmprune.models.checkpoint import Checkpoint, read_versioned
from vlmprune.models.encoding import Onlooker
from vlmprune.models.pretrained import Pretrained
from vlmprune.models.structure import Masks, Sublayer, Units, find_units
from vlmprune.models.tokens import ALL_TOKENS, TokenPolicy

SHAPES_FILE, FORMAT = "shapes.json", 1


@dataclass(frozen=True)
class Example:
    """A caption, or a question or statement with its answers, or a conversation."""

    images: Sequence[Image.Image]  # one; or a pair; or, in a conversation, none
    text: str
    answers: Sequence[str] = ()
    later: Sequence[tuple[str, str]] = ()  # a conversation's further questions and replies


class Habits(Strict):
    """How a model is usually fine-tuned."""

    data: Literal["captions", "questions", "statements", "conversations"]
    rate: float
    decay: float = 0.05
    augment: bool = True
    contrastive: bool = False  # the loss compares the examples of a batch


class Shapes(Strict):
    sublayers: dict[str, tuple[PositiveInt, PositiveInt]] = {}  # heads and width, by the name of the output module


class Learner(Pretrained):
    """A subclass ends its construction with `_finish`."""

    habits: Habits
    policy: TokenPolicy = ALL_TOKENS
    onlooker: Onlooker | None = None  # if set, `loss` tells it of every token that a layer which can be sliced reads

    def __init__(self, checkpoint: Checkpoint, device: torch.device) -> None:
        path = checkpoint.folder / SHAPES_FILE
        stored = None if checkpoint.file else read_versioned(path, FORMAT)
        self._shapes, self._sliced_away = check(Shapes, stored or {}, path), 0
        self.policy_weights = nn.Module()
        super().__init__(checkpoint, device)

    @abstractmethod
    def loss(self, examples: Sequence[Example]) -> Tensor:
        """The training loss, as a mean over the examples, under the token policy."""

    @abstractmethod
    def check_policy(self, policy: TokenPolicy) -> None:
        """Refuse one that it cannot follow."""

    @abstractmethod
    def _find_towers(self) -> dict[str, Tower]: ...

    @abstractmethod
    def _sublayers(self) -> Mapping[str, tuple[str, Sequence[Sublayer]]]:
        """For each tower that can be sliced, the path of its blocks and what each holds."""

    def check_training(self) -> None:
        if not self.policy.trainable:
            raise UserError(f"A model cannot be trained under {self.policy.name}. Use pdrop, dart or visionzip.")

    def trained_parameters(self, projector: bool = True) -> dict[str, nn.Parameter]:
        return dict(self.model.named_parameters())

    def units(self, model: nn.Module | None = None) -> list[Units]:
        sublayers = self._sublayers().items()
        return [each for tower, parts in sublayers for each in find_units(model or self.model, tower, *parts)]

    def keep_float32(self) -> None:
        """Save it so from now on: a checkpoint's 16 bits would round most of a fine-tuning away."""
        self.stored = dict.fromkeys(self.stored, torch.float32)

    def slice(self, masks: Masks) -> None:
        before = self.parameter_count
        masks.slice()
        self.keep_float32()
        self._sliced_away += before - self.parameter_count
        self.towers = self._find_towers()

    @property
    def parameter_count(self) -> int:
        return sum(each.numel() for module in (self.model, self.policy_weights) for each in module.parameters())

    @property
    def dense_parameters(self) -> int:
        return super().dense_parameters + self._sliced_away

    def follow(self, policy: TokenPolicy) -> None:
        """Run under this token policy from now on. One of another name starts with fresh weights."""
        self.check_policy(policy)
        if policy.name != self.policy.name:
            self.policy_weights = policy.weights(self).to(self.device).requires_grad_(False)
        self.policy = policy

    @contextmanager
    def all_tokens(self) -> Iterator[None]:
        policy, self.policy = self.policy, ALL_TOKENS
        try:
            yield
        finally:
            self.policy = policy

    @property
    def policy_code(self) -> str:
        return "" if self.policy is ALL_TOKENS else self.policy.code

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self._sliced_away:
            lines = ",\n".join(f"    {json.dumps(each.name)}: {list(each.shape)}" for each in self.units())
            (folder / SHAPES_FILE).write_text(f'{{"format": {FORMAT}, "sublayers": {{\n{lines}\n}}}}\n', "utf-8")
        if self.policy is not ALL_TOKENS:
            self.policy.save(folder)
        if state := self.policy_weights.state_dict():
            save_file(state, folder / POLICY_WEIGHTS)

    def _finish(self) -> None:
        self.towers = self._find_towers()
        if not self.checkpoint.file and (saved := TokenPolicy.saved_in(self.checkpoint.folder)):
            self.follow(saved)
            if self.policy_weights.state_dict() and self.device.type != "meta":
                self.policy_weights.load_state_dict(load_file(self.checkpoint.folder / POLICY_WEIGHTS))
            self.notes.append(f"it drops tokens by {saved.name} in vlmprune, but not in plain transformers")

    def _shaped(self, model_class: Any) -> Any:
        """A configuration holds one width for all layers, so a subclass narrows them before the weights are read."""

        def build(model: nn.Module, *args: Any, **kwargs: Any) -> None:
            model_class.__init__(model, *args, **kwargs)
            before = sum(parameter.numel() for parameter in model.parameters())
            units = {each.name: each for each in self.units(model)}
            for name, shape in self._shapes.sublayers.items():
                if name not in units or any(new > old for new, old in zip(shape, units[name].shape, strict=True)):
                    raise UserError(f"The {SHAPES_FILE} of {self.checkpoint.name} does not fit its model at {name}.")
                units[name].keep(*(torch.arange(size, device="cpu") for size in shape))
            self._sliced_away = before - sum(parameter.numel() for parameter in model.parameters())

        if not self._shapes.sublayers:
            return model_class
        return type(model_class.__name__, (model_class,), {"__init__": build, "__module__": model_class.__module__})
