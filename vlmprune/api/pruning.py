"""Prune one checkpoint and save it."""

import math
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlmprune.api.calibrating import calibration, counted, counted_source
from vlmprune.api.record import describe, earlier_record, save
from vlmprune.api.searching import Limit
from vlmprune.api.summary import summarise
from vlmprune.api.training import training, training_sources
from vlmprune.core.budget import DENSE, Budget, parse_flops, parse_pattern, parse_sparsity
from vlmprune.core.cache import Cache
from vlmprune.core.definitions import find_task
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError, at_least
from vlmprune.core.files import make_folder, swap_folder
from vlmprune.core.progress import say
from vlmprune.core.protocol import find_protocol
from vlmprune.eval.task import Task
from vlmprune.models.base import KINDS, Adapter
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime, load_model, skeleton
from vlmprune.models.processes import leads, processes
from vlmprune.pruning.method import Job, Method, Pruned, Pruner

MOST = 0.9  # the sparsity up to which --max-drop searches, unless another is given


def prune(
    model: str | Path,
    method: str | Path,
    out: str | Path,
    *,
    sparsity: float | str | None = None,
    pattern: str | None = None,
    flops: float | str | None = None,
    max_drop: float | None = None,
    calib: str | Path | None = None,
    task: str | None = None,
    train: str | Path | None = None,
    val: str | Path | None = None,
    steps: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    towers: Sequence[str] | None = None,
    layers: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    protocol: str = "standard",
    arch: str | None = None,
    resolution: int | None = None,
    device: str | None = None,
    dtype: str = "float32",
    batch_size: int | None = None,
    overwrite: bool = False,
    summary: bool = False,
) -> dict[str, Any]:
    """Prune `model` into the folder `out`, and return the record of how, which is saved there as vlmprune.json.

    Unfinished work is kept in `<out>.partial`, so the same call resumes after a kill. `out` changes only on success.
    With `summary`, the result also has the saved model's size, speed and fidelity beside the dense one's.
    """
    rules = find_protocol(protocol)
    recipe = Method.read(method, protocol, settings)
    if max_drop is not None:
        _check_search(max_drop, pattern, recipe)
        sparsity = sparsity if sparsity is not None or flops is not None else MOST
    budget = _budget(sparsity, pattern, flops, recipe)
    if (budget.flops or recipe.trains) and (towers or layers):
        raise UserError("--towers and --layers choose weights to zero, which this method does not. Leave them out.")
    if task and not (budget.flops or recipe.trains or max_drop is not None):
        raise UserError("--task gives the prompts on which --flops is counted. Weights are calibrated on --calib.")
    if not recipe.trains and (train or val or steps is not None):
        raise UserError(f"{recipe.name} does not train. Leave out --train, --val and --steps.")
    if not recipe.trains and processes() > 1:
        raise UserError(f"{recipe.name} does not train, so it runs in one process. Start it without a launcher.")
    at_least(1, samples=samples, batch_size=batch_size, steps=steps)
    runtime = Runtime.choose(device, dtype, batch_size)
    checkpoint = locate(model, arch, resolution)
    out = Path(out).expanduser().resolve()
    earlier = earlier_record(out, checkpoint.file or checkpoint.folder)
    make_folder(out.parent)
    shapes = skeleton(checkpoint)
    job = Job(checkpoint, runtime, recipe, budget, _names(towers or shapes.towers), None, _names(layers or KINDS))
    job.check(shapes)
    notes = list(shapes.notes)
    if task:
        Task.check(find_task(task), shapes)
    source, limit = None, None
    if recipe.trains:
        sources = training_sources(train, val, task)
        job = replace(job, training=training(shapes, sources, task, runtime, steps))
        source = counted_source(calib, task, "calib") if calib else sources[0]
    elif recipe.reads_data(budget) or max_drop is not None:
        source = counted_source(calib, task, "test" if max_drop is None else "calib")
    unseen = sources[1] if recipe.trains else source
    if source and max_drop is not None:
        source, limit = Limit.held_out_of(source, max_drop, shapes, runtime, task, notes)
        unseen = limit.trial.task.source
    if source and job.counts_macs:
        job = replace(job, calibration=counted(shapes, source, task, samples, seed, recipe.samples))
    elif recipe.reads_data(budget):
        pairs = calibration(rules, source, samples, seed, notes)
        job = replace(job, calibration=pairs)
        if pairs.texts is None and towers is None and "vision" in shapes.towers:
            job = replace(job, towers=("vision",))
            notes.append(f"only the vision tower is pruned, as {pairs.name} has neither captions nor named classes")
    job.check(shapes)
    for note in notes:
        say(f"Note: {note}.")
    if earlier is not None and not overwrite:
        if earlier.get("digest") != _digest(job, limit):
            raise UserError(f"{out} holds another pruned model. Choose a new --out, or add --overwrite.")
        locate(out)
        say(f"{out} already holds this result.")
        record = earlier
    else:
        record = _make(job, limit, out, protocol, notes)
    if summary and leads(runtime.device):
        return record | {"summary": summarise(job, shapes, unseen, out)}
    return record


def _make(job: Job, limit: Limit | None, out: Path, protocol: str, notes: list[str]) -> dict[str, Any]:
    work, checkpoint = out.with_name(f"{out.name}.partial"), job.checkpoint
    identity = {"digest": _digest(job, limit), "max_drop": None}
    if not leads(job.runtime.device):
        return describe(job, *_run(job, work), protocol, notes) | identity
    try:
        with FileLock(make_folder(work) / "vlmprune.lock", timeout=0):
            try:
                chosen, search = limit.largest(job, Cache(work / "vlmprune-cache")) if limit else (job, None)
                adapter, pruned = _run(chosen, work)
                record = describe(chosen, adapter, pruned, protocol, notes) | identity | {"max_drop": search}
                save(record, adapter, pruned, work / "vlmprune-model")
                earlier_record(out, checkpoint.file or checkpoint.folder)  # files may have arrived in the meantime
                swap_folder(work / "vlmprune-model", out)
                shutil.rmtree(work / "vlmprune-cache")
            finally:
                (work / "vlmprune.lock").unlink()
                for empty in (work / "vlmprune-cache", work):
                    with suppress(OSError):
                        empty.rmdir()
    except Timeout as error:
        raise UserError(f"Another run is writing {out}. Wait for it, or choose a new --out.") from error
    return record


def _digest(job: Job, limit: Limit | None) -> str:
    return digest(job.states()[-1], limit.points, limit.trial.task.fingerprint) if limit else job.states()[-1]


def _check_search(points: float, pattern: str | None, method: Method) -> None:
    if not 0 <= points < math.inf:
        raise UserError(f"--max-drop is the score that may be lost, in points, such as 2, not {points:g}.")
    if pattern is not None:
        raise UserError("--max-drop searches for a ratio, which --pattern fixes. Leave one of them out.")
    if method.trains or not method.removes:
        raise UserError(f"--max-drop needs a method that prunes without training, which {method.name} is not.")


def _budget(sparsity: float | str | None, pattern: str | None, flops: float | str | None, method: Method) -> Budget:
    options = (parse_sparsity, sparsity), (parse_pattern, pattern), (parse_flops, flops)
    given = [(parse, str(value)) for parse, value in options if value is not None]
    if not given and method.trains and not method.removes:
        return DENSE
    if len(given) != 1:
        raise UserError("Give exactly one of --sparsity (such as 0.5), --pattern (such as 2:4) and --flops.")
    return given[0][0](given[0][1])


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _run(job: Job, work: Path) -> tuple[Adapter, Pruned]:
    adapter = load_model(job.checkpoint, job.runtime)
    return adapter, Pruner(adapter, Cache(work / "vlmprune-cache")).run(job)
