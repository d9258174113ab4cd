"""From the options of `prune` to what a method is calibrated on."""

from dataclasses import replace
from pathlib import Path

from vlmprune.core.budget import Budget
from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.calibration import Calibration, draw
from vlmprune.data.items import Source
from vlmprune.data.sources import open_source
from vlmprune.eval.replies import Replying
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.base import Adapter

USUAL_SOURCE = "coco/calib"
PROMPTS = 8  # are enough to count MACs on, as only their lengths matter
POOL = 500  # of a task's questions, from which they are drawn


def calibration(
    shapes: Adapter,
    budget: Budget,
    rules: Protocol,
    calib: str | Path | None,
    task: str | None,
    samples: int | None,
    seed: int,
    notes: list[str],
) -> Calibration:
    """Adds to `notes` what is unusual about the pairs."""
    if budget.flops:
        rules = replace(rules, calibration_samples=PROMPTS, calibration_view="model", calibration_words=None)
    if task:
        return _prompts(shapes, rules, calib, task, samples, seed)
    source = open_source(calib or USUAL_SOURCE, "calib")
    pairs = draw(source, samples, seed, rules)
    if pairs.texts and not source.captioned and not source.questioned:
        notes.append(f"{pairs.name} has no captions, so text is calibrated on {len(set(pairs.texts))} class prompts")
    if samples is None and len(pairs) < rules.calibration_samples:
        notes.append(f"{pairs.name} has only {len(pairs)} images; {rules.calibration_samples} are usual")
    return pairs


def _prompts(
    shapes: Adapter, rules: Protocol, calib: str | Path | None, name: str, samples: int | None, seed: int
) -> Calibration:
    """Prompts that the task shows, each with its image."""
    definition = find_task(name)
    Task.check(definition, shapes)
    if (where := calib or definition.dataset) is None:
        raise UserError(f"The task '{name}' has no data of its own. Give --calib: a folder, a table or a dataset.")
    source = open_source(where, dataset=definition.dataset).with_images()
    task = Task.build(definition, source, rules, TaskOptions(limit=POOL))
    assert isinstance(task, Replying)
    prompts = [
        replace(item, captions=(text + task.decoding.instruction,))
        for item, text in zip(task.items, task.texts, strict=True)
    ]
    return draw(Source(source.name, prompts), samples, seed, rules)
