"""The staged search: raise a mode's threshold, train, validate, and note what that cost."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from torch import Tensor

from vlmprune.core.budget import MAC_TOLERANCE
from vlmprune.core.progress import say
from vlmprune.methods.comp.importance import Inputs, Ranking
from vlmprune.methods.comp.modes import HOTTEST, VISION_TOKENS, Mode, at_levels
from vlmprune.methods.comp.scheduler import Scheduler
from vlmprune.methods.comp.thresholds import Levels, Rankings, Thresholds
from vlmprune.models.learner import Example
from vlmprune.models.processes import agreed
from vlmprune.pruning.context import Context
from vlmprune.pruning.tokens import CLOSE_ENOUGH, home_in
from vlmprune.pruning.training.course import Course, Schedule

FADES = 5  # at each sixth of a stage but the last, the losers' masks fall by a fifth
MOST_OF_A_MODE = 0.25  # of what a mode has left, in one stage
BEHIND = 1.5  # once a stage must save so many times the first one's share, the small modes sit out
RESERVE = 0.05  # of the MACs: what a higher temperature must still be able to save, for the fine-tuning to steer by
SLACK = 0.15  # of what a stage is to save


@dataclass(frozen=True)
class Timetable:
    steps: int  # of the search and the fine-tuning, which share one cosine
    warm_up: int
    length: int  # of a stage
    planned: int | None  # the stages over which the saving is spread. None: each takes the published step
    most: int  # if the budget is not met before this stage, it advances every mode as far as is needed


@dataclass(frozen=True)
class Stage:
    modes: Sequence[Mode]
    explored: bool
    levels: Levels  # before it
    macs: float
    goal: float
    room: float  # the share of the way to its top that a level may go
    strides: float  # and how many of its published steps


class Search(Course):
    """All that it has learnt stands in the log and in buffers, so it resumes with the same schedule."""

    searching = True
    stuck: Tensor  # whether the stage's step saved nothing

    def __init__(
        self,
        context: Context,
        thresholds: Thresholds,
        timetable: Timetable,
        target: float,
        scheduler: Callable[[list[str]], Scheduler] | None,  # None: every stage advances all modes
        cip: bool,
    ) -> None:
        super().__init__(thresholds.learner, context.meter)
        self.lessons, self.seed, self.scheduler = context.lessons, context.seed, scheduler
        self.thresholds, self.timetable, self.target = thresholds, timetable, target
        self.codebook = self.learner.policy_weights
        self.inputs = Inputs(self.learner, thresholds.masks.units, cip)
        self.register_buffer("stuck", thresholds.values.new_zeros(()))
        self.stage: Stage | None = None

    def factor(self, schedule: Schedule, step: int, steps: int) -> float:
        return schedule.factor(step, self.timetable.steps)

    def before(self, step: int, steps: int) -> None:
        if self.stage is None and step >= self.timetable.warm_up:
            self.stage = self._next_stage()
        self.thresholds.follow()

    def loss(self, examples: Sequence[Example]) -> Tensor:
        with self.inputs.watching([each for mode in self._of_parameters() for each in mode.units]):
            return super().loss(examples)

    def after(self, step: int, steps: int) -> None:
        self.inputs.end_step()
        if self.stage is None:
            if step + 1 == self.timetable.warm_up:
                self._close_stage()
            return
        length = self.timetable.length
        done = (step - self.timetable.warm_up) % length + 1
        fades = {math.ceil(k * length / (FADES + 1)): 1 - k / FADES for k in range(1, FADES + 1)}
        if (ranked := self._of_parameters()) and done in fades:
            rankings = {m.name: Ranking(m.units, [self.inputs.scores(each) for each in m.units]) for m in ranked}
            if done == min(fades):
                self._advance(self.stage, self.stage.modes, rankings)
            if done > min(fades) or len(fades) == 1:  # parameters close what the tokens' coarser steps have left
                self._advance(self.stage, ranked, rankings)
            self.thresholds.fade(rankings, fades[done])
            self.inputs.clear()
        elif not ranked and done == 1:
            self._advance(self.stage, self.stage.modes, {})
        if done == length:
            self._close_stage()

    def macs(self) -> float:
        return self.thresholds.macs(self.thresholds.counted, {}, {})

    def _of_parameters(self) -> list[Mode]:
        return [mode for mode in (self.stage.modes if self.stage else ()) if not mode.of_tokens]

    @property
    def _ends(self) -> list[dict[str, Any]]:
        """The log's entries at the end of the warm-up and of each stage."""
        return [entry for entry in self.log if "stage" in entry]

    def _next_stage(self) -> Stage:
        table, start, last = self.timetable, self._ends[0], self._ends[-1]
        modes, number, macs = list(self.thresholds.modes.values()), last["stage"] + 1, 1e9 * last["gmacs"]
        levels = {mode.name: last[mode.name] for mode in modes}
        if number == table.most:
            return Stage(modes, False, levels, macs, self.target, 1, math.inf)
        if table.planned is None:
            return Stage(*self._choose(modes), levels, macs, self.target, 1, 1)
        held = {mode.name: 1e9 * last[f"gmacs of {mode.name}"] for mode in modes}
        share = 1 - (self.target / macs) ** (1 / max(table.planned - number + 1, 1))
        planned = 1 - (self.target / (1e9 * start["gmacs"])) ** (1 / table.planned)
        if share > BEHIND * planned or number >= table.planned:
            room, eligible = MOST_OF_A_MODE, [mode for mode in modes if 2 * held[mode.name] >= max(held.values())]
        else:  # a small mode is not asked for as many MACs as a large one
            room, eligible = min(2 * share, MOST_OF_A_MODE), modes
        chosen, explored = self._choose(eligible)
        goal = macs - min(share * macs, room * sum(held[mode.name] for mode in chosen))
        return Stage(chosen, explored, levels, macs, goal, room, math.inf)

    def _choose(self, eligible: Sequence[Mode]) -> tuple[list[Mode], bool]:
        """Without a scheduler, or once it has retired all of these, every mode goes."""
        if self.scheduler:
            scheduler = self.scheduler([mode.name for mode in eligible])
            for old, new in pairwise(self._ends):
                lost, saved = old["validation"] - new["validation"], old["gmacs"] - new["gmacs"]
                scheduler.record(new["modes"], lost, saved, bool(new["stuck"]))
            if scheduler.live:
                name, explored = scheduler.choose(random.Random(f"{self.seed}:stage:{len(self._ends)}"))
                return [self.thresholds.modes[name]], explored
        return list(self.thresholds.modes.values()), False

    def _advance(self, stage: Stage, modes: Sequence[Mode], rankings: Rankings) -> None:
        """Raise these modes' levels by one multiple of their published steps: that which meets the stage's goal."""
        thresholds, policy, present = self.thresholds, self.learner.policy, self.thresholds.counted.clone()
        counted = cache(lambda tried: present if tried == policy else thresholds.measure(tried))
        left: dict[float, float] = {}
        goal = stage.goal
        if [(mode.name, mode.top) for mode in modes] == [(VISION_TOKENS, HOTTEST)]:
            hottest = counted(at_levels(policy, stage.levels | {VISION_TOKENS: HOTTEST}))
            goal = max(goal, (1 + RESERVE) * thresholds.macs(hottest, {}, {}))
        if goal >= stage.macs:
            self.stuck.fill_(True)
            return thresholds.follow()
        slack = min(SLACK * (stage.macs - goal), max(goal - self.target, CLOSE_ENOUGH * self.target))

        def raised(multiple: float) -> Levels:
            old, multiple = stage.levels, min(multiple, stage.strides)
            steps = {m.name: min(multiple * m.step, stage.room * (m.top - old[m.name])) for m in modes}
            return thresholds.levels | {name: old[name] + step for name, step in steps.items()}

        def excess(multiple: float) -> float:
            levels = raised(multiple)
            left[multiple] = thresholds.macs(counted(at_levels(policy, levels)), levels, rankings)
            return (left[multiple] - goal) * (abs(left[multiple] - goal) > slack)

        home_in(excess, self._last_multiple(modes[0]))
        gaps = {each: abs(macs - goal) for each, macs in left.items() if macs >= (1 - MAC_TOLERANCE) * self.target}
        least = min((each for each, gap in gaps.items() if gap <= min(gaps.values()) + slack / 2), default=0)
        self.stuck.fill_(left.get(least, math.inf) >= stage.macs)
        levels = raised(least)
        thresholds.settle_on(levels, counted(at_levels(policy, levels)))

    def _last_multiple(self, mode: Mode) -> float:
        rises = [new[mode.name] - old[mode.name] for old, new in pairwise(self._ends)]
        return next((rise / mode.step for rise in reversed(rises) if rise > 0), 1)

    def _close_stage(self) -> None:
        thresholds, stage, entry = self.thresholds, self.stage, self.log[-1]
        thresholds.counted.copy_(thresholds.measure(self.learner.policy))
        thresholds.reads += self.lessons.validated
        self.inputs.clear()
        entry |= {
            "gmacs": self.macs() / 1e9,
            "validation": float(agreed(thresholds.values.new_tensor(self.lessons.validate(self.learner)))),
            "stage": len(self._ends),
            "modes": " + ".join(mode.name for mode in stage.modes) if stage else "",
            "explored": int(bool(stage and stage.explored)),
            "stuck": int(self.stuck),
            "reads": int(thresholds.reads),
        }
        entry |= thresholds.levels | {f"gmacs of {n}": thresholds.macs_of(m) / 1e9 for n, m in thresholds.modes.items()}
        what = (
            f"Stage {entry['stage']}, {entry['modes'] if len(stage.modes) == 1 else 'all modes'}" if stage else "Start"
        )
        say(f"{what}: validation {entry['validation']:.4g}, {entry['gmacs']:.4g} GMACs")
        self.stage, self.finished = None, self.macs() <= (1 + MAC_TOLERANCE / 2) * self.target
