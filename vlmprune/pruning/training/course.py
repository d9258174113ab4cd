"""What a recipe sets for training, and what a method adds to it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from vlmprune.core.errors import UserError
from vlmprune.core.schema import Strict
from vlmprune.models.base import Adapter
from vlmprune.models.learner import Example, Learner
from vlmprune.models.processes import processes
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.training.data import Training


class Schedule(Strict):
    """A step's `train` settings. None stands for what is usual for the model."""

    epochs: PositiveFloat = 3  # unless --steps is given
    share: float = Field(default=1, gt=0, le=1)  # of those steps, which this step of the recipe takes
    batch: PositiveInt = 32  # examples in an optimiser step, over all processes
    rate: PositiveFloat | None = None
    decay: NonNegativeFloat | None = None
    warmup: float = Field(default=0, ge=0, lt=1)  # the share of the steps in which the rate rises
    checks: PositiveInt | None = None  # how often the validation score is taken. None: once an epoch
    augment: bool | None = None
    projector: bool = True  # whether a chat model's is trained with its language tower
    checkpointing: bool = False
    shard: bool = False

    def steps(self, training: Training, done: int) -> int:
        """Shares that add up to 1 take all the steps, and each at least one."""
        whole = training.steps or math.ceil(self.epochs * len(training.items) / self.batch)
        return whole if self.share == 1 else max(min(math.ceil(self.share * whole), whole - done), 1)

    def at_once(self, most: int) -> int:
        """How many examples a process reads together: an equal part of its share."""
        share = self.batch // processes()
        return max(size for size in range(1, min(share, most) + 1) if share % size == 0)

    def factor(self, step: int, steps: int) -> float:
        """Of the rate: it rises in a line, and falls as a cosine."""
        rising = math.ceil(self.warmup * steps)
        return (
            (step + 1) / rising if step < rising else (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
        )

    def check(self, shapes: Adapter) -> None:
        if not isinstance(shapes, Learner):
            name = shapes.checkpoint.name
            raise UserError(f"{name} cannot be trained. Give a CLIP, SigLIP, BLIP or chat model of transformers.")
        if self.batch % processes():
            raise UserError(f"{processes()} processes cannot share a batch of {self.batch}. Change train.batch.")


class Course(nn.Module):
    """Plain fine-tuning, which a method extends. Its parameters and buffers are saved with the model's."""

    searching = False  # if so, the loop validates nothing and selects nothing
    learns = True  # false: its own parameters only collect gradient
    finished = False  # ends the phase early

    def __init__(self, learner: Learner, meter: Meter) -> None:
        super().__init__()
        self.learner, self.meter = learner, meter
        self.log: list[dict[str, Any]] = []  # an entry for each step done, which `after` may add to. It is saved

    def factor(self, schedule: Schedule, step: int, steps: int) -> float:
        """Of the rate."""
        return schedule.factor(step, steps)

    def before(self, step: int, steps: int) -> None:
        pass

    def loss(self, examples: Sequence[Example]) -> Tensor:
        return self.learner.policy.loss(self.learner, examples)

    def after(self, step: int, steps: int) -> None:
        """The gradients are those of the whole batch, and the optimiser has stepped."""

    def settle(self) -> None:
        """Make the model what would be handed over now, to be validated. `before` undoes it."""

    def macs(self) -> float:
        """For the log."""
        return self._fixed_macs

    def fits(self, macs: float) -> bool:
        """Whether a model of this cost may be selected."""
        return True

    @cached_property
    def _fixed_macs(self) -> float:
        return self.meter.macs()


def spaced(count: int, steps: int) -> set[int]:
    """The last step of each of `count` equal parts."""
    return {math.ceil(part * steps / count) - 1 for part in range(1, count + 1)}
