"""A saved model beside the dense one: size, latency and fidelity, from a few items."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from vlmprune.api.trial import Trial, fitting_task
from vlmprune.core.errors import UserError
from vlmprune.core.progress import say
from vlmprune.data.images import check_images, without
from vlmprune.data.items import Question, Source
from vlmprune.data.sources import open_source
from vlmprune.eval.replies import Replying
from vlmprune.eval.task import Outputs, TaskOptions
from vlmprune.models.abilities import CAPTION_REQUEST, Assistant
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import Checkpoint, locate
from vlmprune.models.loading import clock, load_model
from vlmprune.pruning.method import Job

ITEMS, FEWEST = 16, 4  # a chat model gets the fewest
EMBEDDED = ("photos/calib", "cifar100/demo", "vqav2/demo", "scenes/val")  # for want of the user's own


def summarise(job: Job, shapes: Adapter, own: Source | None, out: Path) -> dict[str, Any]:
    """The model is saved already, so what keeps it from being tried is told, and not raised."""
    dense, pruned = job.checkpoint, locate(out, resolution=job.checkpoint.resolution)
    sizes = [sum(path.stat().st_size for path in each.weights) for each in (dense, pruned)]
    found = {"bytes": [None if dense.file else sizes[0], sizes[1]]}  # a lone file may hold an optimiser too
    try:
        if (source := next(_unseen(job, shapes, own), None)) is None:
            return found
        say(f"{out} is saved. Trying it beside the dense model; --no-summary skips this.")
        warm, trial = (_trial(job, shapes, source, n) for n in (1, FEWEST if isinstance(shapes, Assistant) else ITEMS))
        before, after = (_timed(each, warm, trial) for each in (dense, pruned))
    except (UserError, torch.OutOfMemoryError) as error:
        return found | {"failed": str(error).splitlines()[0]}
    return found | {
        "source": source.name,
        "items": (count := trial.task.source.size),
        "milliseconds": [1e3 * seconds / count for _, seconds in (before, after)],
        "fidelity": trial.task.against(after[0], before[0])["fidelity"].value,
    }


def _unseen(job: Job, shapes: Adapter, own: Source | None) -> Iterator[Source]:
    """The sources that the model can be tried on, without the images that it was calibrated on."""
    seen = Source("the calibration items", job.calibration.items if job.calibration else [])
    ids, digests = {item.id for item in seen.items}, set(check_images(seen))
    for each in [own, *EMBEDDED] if own else EMBEDDED:
        source = (each if isinstance(each, Source) else open_source(str(each))).with_images()
        source = replace(source, items=[item for item in source.items if item.id not in ids]).sample(4 * ITEMS)
        if isinstance(shapes, Assistant):
            asked = (Question(CAPTION_REQUEST, answers=("any",)),)
            source = replace(source, items=[replace(item, questions=asked) for item in source.items])
        if len((source := without(source, digests)).items) >= FEWEST and fitting_task(source, shapes):
            yield source


def _trial(job: Job, shapes: Adapter, source: Source, count: int) -> Trial:
    options = TaskOptions(limit=count, one_template=True, present_classes=True)
    trial = Trial.on(source, shapes, job.runtime, options, None)
    if isinstance(trial.task, Replying):  # or the time would be that of however much each model has to say
        trial.task.decoding = replace(trial.task.decoding, max_tokens=1)
    return trial


def _timed(checkpoint: Checkpoint, warm: Trial, trial: Trial) -> tuple[Outputs, float]:
    model = load_model(checkpoint, trial.runtime)
    warm.run(model)
    start = clock(model.device)
    return trial.run(model), clock(model.device) - start
