"""The step that only trains, and the base of those that also prune."""

from typing import ClassVar

from pydantic import Field

from vlmprune.core.budget import Budget
from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.encoders import Encoders
from vlmprune.models.learner import Learner
from vlmprune.pruning.context import Context
from vlmprune.pruning.parts import Need
from vlmprune.pruning.step import Custom
from vlmprune.pruning.training.course import Course, Schedule
from vlmprune.pruning.training.loop import train


class Trained(Custom):
    """Fine-tunes the model as the steps before left it. A subclass's fields are its further settings."""

    train: Schedule = Schedule()

    kind: ClassVar[str] = "train"
    encoders_only: ClassVar[bool] = False

    def needs(self, budget: Budget) -> set[Need]:
        return {"prompts", "training"}

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        self.train.check(shapes)
        if budget.ratio and not budget.flops:
            raise UserError("A trained method's budget is --flops, as training would fill zeros in again.")
        assert isinstance(shapes, Learner)
        shapes.check_training()
        if self.encoders_only and not isinstance(shapes, Encoders):
            raise UserError(f"{self.kind} prunes BLIP, CLIP and SigLIP, but {shapes.checkpoint.name} is a chat model.")

    def apply(self, context: Context, budget: Budget) -> None:
        assert isinstance(context.model, Learner)
        train(context, Course(context.model, context.meter), self.train, "Training", self.steps(context))

    def steps(self, context: Context) -> int:
        return self.train.steps(context.lessons, len(context.log))


class Pruning(Trained):
    """One that removes MACs."""

    reach: float = Field(default=1, gt=0, le=1)  # it leaves (1 − F) ^ reach of them; a later step takes the rest

    def ratio(self, budget: Budget) -> float:
        return budget.ratio if self.reach == 1 else 1 - (1 - budget.ratio) ** self.reach
