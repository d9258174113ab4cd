"""A task: items, what the model is asked about them, and how its answers are scored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vlmprune.core.definitions import TaskDefinition
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.core.registry import resolve
from vlmprune.data.items import Source
from vlmprune.eval.metrics import Array, Metric, fidelity
from vlmprune.eval.subject import ABILITIES, Subject
from vlmprune.models.base import Adapter
from vlmprune.models.dual import DualEncoder

Outputs = dict[str, Array]


@dataclass(frozen=True)
class TaskOptions:
    limit: int | None = None
    classnames: list[str] | None = None
    templates: list[str] | None = None
    one_template: bool = False
    present_classes: bool = False
    answers: list[str] | None = None  # for a model that ranks


class Task(ABC):
    """Building one reads and checks all its data, so that a fault shows before any model runs."""

    needs: type[Adapter] | tuple[type[Adapter], ...] = DualEncoder
    ability = ABILITIES[DualEncoder]  # the same in words
    takes: tuple[str, ...] = ()  # which of the options that are lists
    chief_metric = "accuracy"
    source: Source
    images: list[str]  # a digest of each
    texts: list[str]
    fingerprint: str  # of the items and prompts

    def __init__(self, definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> None:
        for name in ("classnames", "templates", "answers"):
            if getattr(options, name) is not None and name not in self.takes:
                raise UserError(f"A task of the kind '{definition.kind}' has no use for --{name}. Leave it out.")
        self.title = definition.title
        self.protocol = protocol

    @staticmethod
    def build(definition: TaskDefinition, source: Source, protocol: Protocol, options: TaskOptions) -> "Task":
        return resolve("task kind", definition.kind)(definition, source, protocol, options)

    @staticmethod
    def check(definition: TaskDefinition, shapes: Adapter) -> None:
        """Refuse a model that cannot do the task, before any data or weights are read."""
        kind = resolve("task kind", definition.kind)
        if not isinstance(shapes, kind.needs):
            raise UserError(f"{shapes.checkpoint.name} cannot {kind.ability}, which {definition.title} needs.")

    @abstractmethod
    def run(self, subject: Subject) -> Outputs: ...

    @abstractmethod
    def score(self, outputs: Outputs) -> dict[str, Metric]: ...

    def headline(self, outputs: Outputs) -> float:
        """The one score by which training chooses among its checkpoints."""
        return self.score(outputs)[self.chief_metric].value

    def measure(self, outputs: Outputs, dense: Outputs | None) -> dict[str, Metric]:
        """The scores and, given the dense model's outputs, fidelity to them."""
        return self.score(outputs) | (self.against(outputs, dense) if dense else {})

    def against(self, outputs: Outputs, dense: Outputs) -> dict[str, Metric]:
        return fidelity(outputs, dense)

    def unparsed_examples(self, outputs: Outputs) -> list[str]:
        """A few of the commonest replies that could not be taken for an answer."""
        return []
