"""From the options of `prune` to what a method is calibrated on."""

from dataclasses import replace
from pathlib import Path

from vlmprune.core.budget import Budget
from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import Protocol
from vlmprune.data.calibration import Calibration, draw, draw_images
from vlmprune.data.sources import open_source
from vlmprune.eval.replies import Replying
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.base import Adapter

USUAL_SOURCE = "coco/calib"
PROMPTS = 8  # are enough to count MACs on, as only their lengths matter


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
    """Images, each with the first prompt that the task would show beside it."""
    definition = find_task(name)
    Task.check(definition, shapes)
    if (where := calib or definition.dataset) is None:
        raise UserError(f"The task '{name}' has no data of its own. Give --calib: a folder, a table or a dataset.")
    drawn, _ = draw_images(open_source(where, dataset=definition.dataset), samples, seed, rules)
    items = [replace(item, questions=item.questions[:1]) for item in drawn.items]
    task = Task.build(definition, replace(drawn, items=items), rules, TaskOptions())
    assert isinstance(task, Replying)
    texts = [text + task.decoding.instruction for text in task.texts]
    return Calibration(drawn.name, list(task.items), texts, "model", seed, task.fingerprint)
