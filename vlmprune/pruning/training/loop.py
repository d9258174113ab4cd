"""AdamW over batches that are cut into equal pieces, which the processes share out whole."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from vlmprune.core.digest import digest, seed_of
from vlmprune.core.errors import UserError
from vlmprune.core.progress import say, track
from vlmprune.models.learner import Example
from vlmprune.models.processes import agreed, join, processes
from vlmprune.pruning.context import Context
from vlmprune.pruning.training.course import Course, Schedule, spaced
from vlmprune.pruning.training.sharding import Harness, recomputing, sharded
from vlmprune.pruning.training.state import State


def train(context: Context, course: Course, schedule: Schedule, phase: str, steps: int) -> None:
    """Leave the model and the course as at their best validation score."""
    key, start = digest(context.result, phase, schedule.at_once(context.batch_size)), len(context.log)
    with ExitStack() as stack:
        folder = context.cache.folder or Path(stack.enter_context(TemporaryDirectory()))
        unfinished, finished = folder / "training" / key / "state.safetensors", folder / f"weights/{key}.safetensors"
        run = stack.enter_context(_running(context, course, schedule))
        if not finished.exists():
            if unfinished.exists():
                run.state.load(unfinished)
                say(f"{phase} resumes at step {len(run.state.log) + 1} of {steps}.")
            run.through(phase, steps, start, unfinished)
            run.state.finish(finished)
            run.state.best.clear()
        run.team.wait_for_everyone()
        run.state.load(finished)
        run.team.wait_for_everyone()
        shutil.rmtree(unfinished.parent, ignore_errors=True)
        context.log += run.state.log
    context.cache.recount()


class _Run:
    def __init__(self, context: Context, course: Course, schedule: Schedule, stack: ExitStack) -> None:
        self.context, self.course, self.schedule = context, course, schedule
        self.model = model = course.learner
        self.team, self.harness = join(model.device), Harness(model.model)
        blocks = [
            b.module for t in model.towers.values() for b in t.blocks if next(b.module.parameters()).requires_grad
        ]
        self.shards = schedule.shard and processes() > 1
        self.together: Any = self.harness
        if schedule.checkpointing:
            stack.enter_context(recomputing(blocks, model.precision))
        if self.shards:
            self.together = self.harness = stack.enter_context(sharded(blocks, model.device))
        elif processes() > 1:
            self.together = self.team.prepare_model(self.harness, device_placement=False)
        weights = model.trained_parameters(schedule.projector)
        own = [each for each in course.parameters() if each.requires_grad]
        parts = [each for each in weights.values() if hasattr(each, "device_mesh")]
        wholes = [each for each in weights.values() if not hasattr(each, "device_mesh")]
        self.unshared = own + wholes * self.shards  # whose gradients neither DDP nor FSDP averages
        groups: list[dict[str, Any]] = [
            {"params": parts},
            {"params": wholes},
            {"params": own, "moves": course.learns},
        ]
        decay = model.habits.decay if schedule.decay is None else schedule.decay
        self.optimiser = torch.optim.AdamW([g for g in groups if g["params"]], weight_decay=decay, fused=True)
        self.scaler = torch.amp.GradScaler(model.device.type, enabled=model.dtype == torch.float16)
        tensors = weights | {f"course.{name}": x for name, x in course.state_dict(keep_vars=True).items()}
        self.state = State(tensors, self.optimiser, self.scaler, self.team.is_main_process, course.log)

    def through(self, phase: str, steps: int, start: int, path: Path) -> None:
        log, saved = self.state.log, time.monotonic()
        count = self.schedule.checks or round(steps * self.schedule.batch / len(self.context.lessons.items))
        checks = spaced(max(count, 1), steps)
        left, pause = range(len(log), steps), _seconds_between_saves()
        for step, pieces in track(zip(left, self._batches(start, left), strict=True), phase, len(left)):
            self._aside(partial(self.course.before, step, steps))
            rate = self.course.factor(self.schedule, step, steps) * (self.schedule.rate or self.model.habits.rate)
            loss = self._step(pieces, rate, start + step)
            log.append({"phase": phase, "step": start + step + 1, "rate": rate, "loss": loss})
            self._aside(partial(self.course.after, step, steps))
            self.optimiser.zero_grad()
            if self.course.finished:
                break
            if step in checks:
                self._check()
            if step + 1 < steps and self._mean(time.monotonic() - saved >= pause):
                self.state.save(path)
                saved = time.monotonic()

    def _batches(self, start: int, steps: range) -> Iterator[list[list[Example]]]:
        """This process's pieces of each batch. The next batch is prepared meanwhile."""
        batch, size, habits = self.schedule.batch, self.schedule.at_once(self.context.batch_size), self.model.habits
        share, augmented = (
            batch // processes(),
            habits.augment if self.schedule.augment is None else self.schedule.augment,
        )
        example = partial(self.context.lessons.example, self.model, seed=self.context.seed, augmented=augmented)
        with ThreadPoolExecutor(1 if self.model.device.type == "cpu" else None) as pool:

            def order(step: int) -> Iterator[Example]:
                first = (start + step) * batch + self.team.process_index * share
                return pool.map(example, range(first, first + share) if step in steps else ())

            coming = order(steps.start)
            for step in steps:
                examples, coming = list(coming), order(step + 1)
                yield [examples[at : at + size] for at in range(0, share, size)]

    def _step(self, pieces: list[list[Example]], rate: float, number: int) -> float:
        total = torch.zeros((), dtype=torch.float64, device=self.model.device)
        for index, examples in enumerate(pieces):
            torch.manual_seed(seed_of(self.context.seed, number, self.team.process_index * len(pieces) + index))
            waits = index + 1 < len(pieces) and not self.shards
            with torch.enable_grad(), self.team.no_sync(self.together) if waits else nullcontext():
                with self.model.precision():
                    loss = self.together(partial(self.course.loss, examples)) / len(pieces)
                self.team.backward(self.scaler.scale(loss))
            total += loss.detach()
        if not math.isfinite(mean := self._mean(float(total))):
            raise UserError(f"The loss is not finite at step {number + 1}. Lower train.rate, or use --dtype float32.")
        for each in self.unshared if processes() > 1 else ():
            each.grad = self.team.reduce(torch.zeros_like(each) if each.grad is None else each.grad, "mean")
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group.get("moves", True)
        self.scaler.unscale_(self.optimiser)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return mean

    def _check(self) -> None:
        """Every process validates on all items, as sharded blocks need them all to run alike."""
        entry = self.state.log[-1]
        self._aside(self.course.settle)
        entry["gmacs"] = self._aside(self.course.macs) / 1e9
        if self.course.searching:
            return
        entry["validation"] = self._mean(self._aside(partial(self.context.lessons.validate, self.model)))
        say("{phase}, step {step}: loss {loss:.4g}, validation {validation:.4g}, {gmacs:.4g} GMACs".format(**entry))
        if entry["validation"] >= self.state.best_score and self._mean(self.course.fits(1e9 * entry["gmacs"])) == 1:
            self.state.remember_as_best(entry["validation"])

    @torch.no_grad()
    def _aside(self, work: Callable[[], Any]) -> Any:
        return self.harness(work)

    def _mean(self, value: float) -> float:
        return float(agreed(torch.tensor(float(value), dtype=torch.float64, device=self.model.device)))


@contextmanager
def _running(context: Context, course: Course, schedule: Schedule) -> Iterator[_Run]:
    model = course.learner
    model.check_training()
    if model.habits.contrastive and schedule.at_once(context.batch_size) < 2:
        raise UserError("A contrastive loss needs at least 2 pairs at once. Raise train.batch or --batch-size.")
    if schedule.shard and model.dtype == torch.float16:
        raise UserError("Sharded training cannot scale its gradients, as float16 needs. Use --dtype bfloat16.")
    model.keep_float32()
    for parameter in model.trained_parameters(schedule.projector).values():
        parameter.requires_grad_()
    try:
        with torch.random.fork_rng([model.device] * (model.device.type == "cuda")), ExitStack() as stack:
            yield _Run(context, course, schedule, stack)
    finally:
        model.model.requires_grad_(False).zero_grad()
        course.zero_grad()


def _seconds_between_saves() -> float:
    try:
        return float(os.environ.get("VLMPRUNE_SAVE_SECONDS", "300"))
    except ValueError as error:
        raise UserError("VLMPRUNE_SAVE_SECONDS must be a number, such as 300.") from error
