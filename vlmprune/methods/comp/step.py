"""CoMP as a step of a recipe: warm up, search, slice, and fine-tune."""

import math
from functools import partial
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from vlmprune.baselines.madtp import DynamicTokens
from vlmprune.core.budget import MAC_TOLERANCE, Budget
from vlmprune.core.errors import UserError
from vlmprune.methods.comp.modes import LANGUAGE_TOKENS, VISION_TOKENS, JointDrop, at_levels
from vlmprune.methods.comp.scheduler import Scheduler
from vlmprune.methods.comp.search import Search, Timetable
from vlmprune.methods.comp.thresholds import Thresholds
from vlmprune.models.base import Adapter, Layer
from vlmprune.models.encoders import Encoders
from vlmprune.models.learner import Learner
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.tokens import check_untouched
from vlmprune.pruning.training.course import Schedule
from vlmprune.pruning.training.loop import train
from vlmprune.pruning.training.steering import Steered, begin
from vlmprune.pruning.training.step import Pruning

PUBLISHED_STAGE = 300  # steps
LATEST = 0.8  # the share of the steps by which a search has ended


class FineTuning(Steered):
    """It goes on along the search's cosine."""

    def __init__(self, model: Learner, meter: Meter, ratio: float, done: int) -> None:
        super().__init__(model, meter, ratio)
        self.done = done

    def factor(self, schedule: Schedule, step: int, steps: int) -> float:
        return schedule.factor(self.done + step, self.done + steps)


class Comp(Pruning):
    cip: bool = True
    cit: bool = True
    cas: bool = True  # false: every stage advances all modes, which leaves RE and HI nothing to do
    re: bool = True
    hi: bool = True
    rho: float = Field(default=0.2, ge=0, le=1)
    tau: PositiveFloat = 5
    lambda_0: float = Field(default=0.4, ge=0, le=1)
    i_max: PositiveInt = 5
    pace: Literal["solve", "published"] = "solve"
    stages: PositiveInt = 20
    warm_up: float = Field(default=2 / 30, ge=0, lt=LATEST)  # shares of the steps
    search: float = Field(default=0.5, gt=0, le=LATEST)  # with the warm-up
    codes: PositiveInt = 100
    alignment: NonNegativeFloat = 0.1

    kind: ClassVar[str] = "comp"

    def check(self, shapes: Adapter, layers: list[Layer], budget: Budget) -> None:
        super().check(shapes, layers, budget)
        check_untouched(shapes)
        assert isinstance(shapes, Learner)
        shapes.check_policy(self._policy(shapes))

    def apply(self, context: Context, budget: Budget) -> None:
        model, meter, ratio, table = context.model, context.meter, self.ratio(budget), self._timetable(context)
        assert isinstance(model, Learner)
        begin(model, self._policy(model), context.seed)
        thresholds, target = Thresholds(model, meter), (1 - ratio) * meter.dense
        if (fewest := thresholds.fewest_macs()) > (1 + MAC_TOLERANCE) * target:
            raise UserError(
                f"comp can remove at most {1 - fewest / meter.dense:.1%} of {meter.counted}, not {ratio:.1%}: it "
                "leaves a fifth of every sublayer, and the tokens that it must. Ask for less."
            )
        if thresholds.measure(at_levels(model.policy, thresholds.levels))[0] < (1 - MAC_TOLERANCE) * target:
            thresholds.values.zero_()  # even the warm-up's temperature removes too much
        opening = LANGUAGE_TOKENS if LANGUAGE_TOKENS in thresholds.modes else VISION_TOKENS
        rho, lambda_0 = self.rho * self.re, self.lambda_0 * self.hi
        scheduler = partial(Scheduler, opening=opening, rho=rho, tau=self.tau, lambda_0=lambda_0, i_max=self.i_max)
        search = Search(context, thresholds, table, target, scheduler if self.cas else None, self.cip)
        search.codebook.requires_grad_()
        with thresholds.masks.applied(after_softmax=self.cit):
            train(context, search, self.train, "Search", table.warm_up + table.most * table.length)
        search.codebook.requires_grad_(False)
        if self.cas and (last := search.log[-1])["stage"] == table.most:
            context.notes.append(f"the search ran out of steps, so its last stage ({last['stage']}) advanced all modes")
        thresholds.follow()
        model.slice(thresholds.masks)
        done = len(search.log)
        FineTuning(model, meter, ratio, done).run(context, self.train, "Fine-tuning", table.steps - done)

    def _policy(self, model: Learner) -> TokenPolicy:
        if isinstance(model, Encoders):
            return DynamicTokens(name="madtp", codes=self.codes, alignment=self.alignment)
        return JointDrop(name="comp", stages=min(4, max(len(model.towers["language"].blocks), 2)))

    def _timetable(self, context: Context) -> Timetable:
        """A run that is too short for its stages has fewer."""
        steps = self.steps(context)
        if steps < 2:
            raise UserError("comp needs a step to warm up and a step to search. Raise --steps, to hundreds or more.")
        warm_up = max(math.floor(self.warm_up * steps), 1)
        searched = max(math.floor(self.search * steps) - warm_up, 1)
        length, planned = max(searched // self.stages, 1), min(self.stages, searched)
        if self.pace == "published":
            length = min(length, PUBLISHED_STAGE)
        most = max((math.floor(LATEST * steps) - warm_up) // length, planned)
        return Timetable(steps, warm_up, length, planned if self.pace == "solve" else None, most)
