"""The largest budget that loses no more than a given score."""

import math
from dataclasses import dataclass, replace
from typing import Any

from vlmprune.api.trial import Trial
from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError
from vlmprune.core.progress import say
from vlmprune.data.examples import hold_out
from vlmprune.data.images import check_images, without
from vlmprune.data.items import Source
from vlmprune.eval.task import TaskOptions
from vlmprune.models.base import Adapter
from vlmprune.models.loading import Runtime, load_model
from vlmprune.pruning.method import Job, Pruner

GRID = 20  # ratios are tried in steps of one in this many


@dataclass(frozen=True)
class Limit:
    points: float
    trial: Trial

    @classmethod
    def held_out_of(
        cls, source: Source, points: float, shapes: Adapter, runtime: Runtime, task: str | None, notes: list[str]
    ) -> tuple[Source, "Limit"]:
        """With what is left to calibrate on, which has none of the held-out images."""
        rest = held = source.with_images()
        if len(rest.items) > 1:
            rest, held = hold_out(rest)
        rest = without(rest, set(check_images(held)))
        if not rest.items:
            raise UserError(f"{source.name} has too few different images for --max-drop to hold some out. Give more.")
        trial = Trial.on(held, shapes, runtime, TaskOptions(), task)
        if points * held.size < 100:
            notes.append(f"one of the {held.size} held-out {held.unit} is worth more than --max-drop; give more")
        return replace(rest, name=f"{source.name} (not held out)"), cls(points, trial)

    def largest(self, job: Job, cache: Cache) -> tuple[Job, dict[str, Any]]:
        """By bisection, up to the job's own ratio. The ratio that is returned has itself been scored."""
        ratios = [step / GRID for step in range(1, math.ceil(job.budget.ratio * GRID - 1e-9))] + [job.budget.ratio]
        jobs = [replace(job, budget=replace(job.budget, ratio=ratio)) for ratio in ratios]
        task, scores = self.trial.task, dict[float, float | None]()
        dense = task.headline(self.trial.run(load_model(job.checkpoint, job.runtime)))
        say(f"The dense model scores {dense:.2f} on {task.source.size} held-out {task.source.unit}.")
        good, bad = -1, len(jobs)
        while bad - good > 1:
            middle = (good + bad) // 2
            scores[ratios[middle]] = score = self._score(jobs[middle], cache)
            good, bad = (middle, bad) if score is not None and dense - score <= self.points + 1e-9 else (good, middle)
        if good < 0:
            raise UserError(
                f"Even at {jobs[0].budget}, {job.method.name} does not stay within {self.points:g} points of "
                f"{dense:.2f}. Allow more, or try another method."
            )
        found = {"points": self.points, "task": self.trial.name, "items": task.source.size, "dense": dense}
        return jobs[good], found | {"score": scores[ratios[good]], "tried": sorted(map(list, scores.items()))}

    def _score(self, job: Job, cache: Cache) -> float | None:
        """None where the method cannot meet a MAC budget."""
        model = load_model(job.checkpoint, job.runtime)
        try:
            Pruner(model, cache).run(job)
        except UserError as error:
            if not job.budget.flops:
                raise
            say(f"At {job.budget}: {error}")
            return None
        score = self.trial.task.headline(self.trial.run(model))
        say(f"At {job.budget} it scores {score:.2f}.")
        return score
