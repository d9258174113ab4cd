"""From the options of `prune` to what a method is calibrated on, or counts its MACs on."""

from dataclasses import replace
from pathlib import Path

from vlmprune.core.definitions import find_task
from vlmprune.core.errors import UserError
from vlmprune.core.protocol import STANDARD, Protocol
from vlmprune.data.calibration import Calibration, draw
from vlmprune.data.items import Source
from vlmprune.data.sources import open_source
from vlmprune.eval.replies import Replying
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.abilities import Assistant
from vlmprune.models.base import Adapter

USUAL_SOURCE = "coco/calib"
PROMPTS, EXAMPLES = 8, 64  # to count MACs on: a chat model's follow from lengths alone, an encoder's may not
POOL = 500  # of a task's items, from which they are drawn


def calibration(
    rules: Protocol, calib: Source | str | Path | None, samples: int | None, seed: int, notes: list[str]
) -> Calibration:
    """Adds to `notes` what is unusual about the pairs."""
    source = calib if isinstance(calib, Source) else open_source(calib or USUAL_SOURCE, "calib")
    pairs = draw(source, samples, seed, rules)
    if pairs.texts and not source.captioned and not source.questioned:
        notes.append(f"{pairs.name} has no captions, so text is calibrated on {len(set(pairs.texts))} class prompts")
    if samples is None and len(pairs) < rules.calibration_samples:
        notes.append(f"{pairs.name} has only {len(pairs)} images; {rules.calibration_samples} are usual")
    return pairs


def counted_source(calib: str | Path | None, task: str | None, split: str) -> Source:
    """Where MACs are counted, unless the method has training data and no --calib."""
    if task is None:
        return open_source(calib or USUAL_SOURCE, "calib")
    definition = find_task(task)
    if (where := calib or definition.dataset) is None:
        raise UserError(f"The task '{task}' has no data of its own. Give --calib: a folder, a table or a dataset.")
    return open_source(where, split, definition.dataset)


def counted(
    shapes: Adapter, source: Source, task: str | None, samples: int | None, seed: int, usual: int | None = None
) -> Calibration:
    """The examples on which MACs are counted. A chat model gets the prompts that the task would show it."""
    chats = isinstance(shapes, Assistant)
    if task and chats:
        built = Task.build(find_task(task), source.with_images(), STANDARD, TaskOptions(limit=POOL))
        assert isinstance(built, Replying)
        asked = zip(built.items, built.texts, strict=True)
        source = Source(source.name, [replace(i, captions=(text + built.decoding.instruction,)) for i, text in asked])
    return draw(source, samples, seed, replace(STANDARD, calibration_samples=PROMPTS if chats else usual or EXAMPLES))
