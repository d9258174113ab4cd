"""From the options of `prune` to what a method trains on, and how it chooses among its checkpoints."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import torch

from vlmprune.core.definitions import find_task
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import STANDARD
from vlmprune.data.examples import hold_out, separate
from vlmprune.data.images import check_images
from vlmprune.data.items import Item, Source
from vlmprune.data.sources import open_source
from vlmprune.eval.replies import Replying
from vlmprune.eval.subject import Subject
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.base import Adapter
from vlmprune.models.learner import Learner
from vlmprune.models.loading import Runtime
from vlmprune.pruning.training.data import Training, as_example

VALIDATED = 2000  # items at most, drawn by a fixed seed


def training_sources(train: str | Path | None, val: str | Path | None, task: str | None) -> tuple[Source, Source]:
    """Without `val`, a part of the training images is held out."""
    dataset = find_task(task).dataset if task else None
    if (where := train or dataset) is None:
        raise UserError("This method trains. Give --train: a folder, a table or a dataset.")
    source = open_source(where, "train", dataset)
    return (source, open_source(val, "val", dataset)) if val else hold_out(source)


def training(
    shapes: Adapter,
    sources: tuple[Source, Source],
    task: str | None,
    runtime: Runtime,
    steps: int | None,
    most: int | None = None,
) -> Training:
    """Checkpoints are compared by the task's headline score or, without a task, by their loss."""
    assert isinstance(shapes, Learner)
    (source, held), data, instruction = sources, shapes.habits.data, ""
    items = separate(source, data)
    if task:
        try:
            built = Task.build(find_task(task), held, STANDARD, TaskOptions(limit=most or VALIDATED))
        except UserError as error:
            raise UserError(
                f"{error}\nCheckpoints are compared by {task} on {held.name}; --val gives other items."
            ) from error
        validate, checked, held = _by_score(built, runtime), built.fingerprint, built.source
        instruction = built.decoding.instruction if isinstance(built, Replying) and data == "conversations" else ""
    else:
        held = held.sample(most or VALIDATED)
        validate, checked = _by_loss(separate(held, data), runtime.batch_size), _fingerprint(held)
    fingerprint = digest(_fingerprint(source), checked, instruction)
    return Training(source.name, items, sources[1].name, validate, fingerprint, steps, instruction, held.size)


def _fingerprint(source: Source) -> str:
    texts = [(item.has_image, item.captions, [(q.text, q.answers) for q in item.questions]) for item in source.items]
    return digest(check_images(source.with_images()), texts)


def _by_score(task: Task, runtime: Runtime) -> Callable[[Learner], float]:
    return lambda model: task.headline(task.run(Subject.as_it_is(model, runtime)))


def _by_loss(items: list[Item], size: int) -> Callable[[Learner], float]:
    def validate(model: Learner) -> float:
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        if model.habits.contrastive and len(batches[-1]) == 1:
            batches[-1] += items[:1]
        torch.manual_seed(0)  # BLIP draws its wrong pairs
        with model.precision():
            losses = [float(model.loss([as_example(item, model) for item in batch])) for batch in batches]
        return -fmean(losses, list(map(len, batches)))

    return validate
