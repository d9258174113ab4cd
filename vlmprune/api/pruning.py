"""Prune one checkpoint and save it."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlmprune.api.calibrating import calibration
from vlmprune.core import __version__
from vlmprune.core.budget import Budget, parse_flops, parse_pattern, parse_sparsity
from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError, at_least
from vlmprune.core.files import make_folder, read_text, swap_folder
from vlmprune.core.progress import say
from vlmprune.core.protocol import find_protocol
from vlmprune.models.base import KINDS
from vlmprune.models.checkpoint import RECORD, locate
from vlmprune.models.loading import Runtime, library_versions, load_model, skeleton
from vlmprune.pruning.method import Job, Method, Pruner


def prune(
    model: str | Path,
    method: str | Path,
    out: str | Path,
    *,
    sparsity: float | str | None = None,
    pattern: str | None = None,
    flops: float | str | None = None,
    calib: str | Path | None = None,
    task: str | None = None,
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
) -> dict[str, Any]:
    """Prune `model` into the folder `out`, and return the record of how, which is saved there as vlmprune.json.

    Unfinished work is kept in `<out>.partial`, so the same call resumes after a kill. `out` changes only on success.
    """
    budget = _budget(sparsity, pattern, flops)
    if budget.flops and (towers or layers):
        raise UserError("--towers and --layers choose weights, but --flops removes tokens. Leave them out.")
    if task and not budget.flops:
        raise UserError("--task gives the prompts on which --flops is counted. Weights are calibrated on --calib.")
    at_least(1, samples=samples, batch_size=batch_size)
    rules = find_protocol(protocol)
    recipe = Method.read(method, protocol, settings)
    runtime = Runtime.choose(device, dtype, batch_size)
    checkpoint = locate(model, arch, resolution)
    out = Path(out).expanduser().resolve()
    earlier = _earlier_record(out, checkpoint.file or checkpoint.folder)
    make_folder(out.parent)
    shapes = skeleton(checkpoint)
    job = Job(checkpoint, runtime, recipe, budget, _names(towers or shapes.towers), None, _names(layers or KINDS))
    job.check(shapes)
    notes = list(shapes.notes)
    if recipe.reads_data(budget):
        pairs = calibration(shapes, budget, rules, calib, task, samples, seed, notes)
        job = replace(job, calibration=pairs)
        if pairs.texts is None and towers is None and "vision" in shapes.towers:
            job = replace(job, towers=("vision",))
            notes.append(f"only the vision tower is pruned, as {pairs.name} has neither captions nor named classes")
    job.check(shapes)
    for note in notes:
        say(f"Note: {note}.")
    if earlier is not None and not overwrite:
        if earlier.get("digest") != job.states()[-1]:
            raise UserError(f"{out} holds another pruned model. Choose a new --out, or add --overwrite.")
        locate(out)
        say(f"{out} already holds this result.")
        return earlier
    work = make_folder(out.with_name(f"{out.name}.partial"))
    try:
        with FileLock(work / "vlmprune.lock", timeout=0):
            record = _run(job, work, protocol, notes)
            _earlier_record(out, checkpoint.file or checkpoint.folder)  # files may have arrived in the meantime
            swap_folder(work / "vlmprune-model", out)
            shutil.rmtree(work / "vlmprune-cache")
            (work / "vlmprune.lock").unlink()
    except Timeout as error:
        raise UserError(f"Another run is writing {out}. Wait for it, or choose a new --out.") from error
    if not any(work.iterdir()):
        work.rmdir()
    return record


def _budget(sparsity: float | str | None, pattern: str | None, flops: float | str | None) -> Budget:
    options = (parse_sparsity, sparsity), (parse_pattern, pattern), (parse_flops, flops)
    if len(given := [(parse, str(value)) for parse, value in options if value is not None]) != 1:
        raise UserError("Give exactly one of --sparsity (such as 0.5), --pattern (such as 2:4) and --flops.")
    return given[0][0](given[0][1])


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _run(job: Job, work: Path, protocol: str, notes: list[str]) -> dict[str, Any]:
    adapter = load_model(job.checkpoint, job.runtime)
    pruned = Pruner(adapter, Cache(work / "vlmprune-cache")).run(job)
    pairs = job.calibration
    record = {
        "format": 1,
        "digest": job.states()[-1],
        "versions": {"vlmprune": __version__} | library_versions(),
        "model": job.checkpoint.name,
        "model_digest": job.checkpoint.digest,
        "method": job.method.name,
        "protocol": protocol,
        "steps": job.method.describe(),
        "budget_kind": job.budget.kind,
        "ratio": job.budget.ratio,
        "achieved": pruned.achieved,
        "cost": pruned.costs or None,
        "towers": {name: {"weights": size, "zeros": pruned.zeros[name]} for name, size in pruned.sizes.items()},
        "layers": sorted({layer.kind for tower in job.select(adapter) for layer in tower.layers}),
        "resolution": job.checkpoint.resolution,
        "calibration": pairs
        and {"source": pairs.name, "seed": pairs.seed, "fingerprint": pairs.fingerprint, "samples": len(pairs)}
        | {"ids": [Path(item.id).name if Path(item.id).is_absolute() else item.id for item in pairs.items]},
        "device": job.runtime.device.type,
        "dtype": job.runtime.dtype,
        "notes": notes + pruned.notes,
    }
    draft = work / "vlmprune-model"
    shutil.rmtree(draft, ignore_errors=True)
    adapter.save(make_folder(draft))
    record["files"] = sorted([RECORD, *_contents(draft)])
    (draft / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
    return record


def _contents(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def _earlier_record(out: Path, source: Path) -> dict[str, Any] | None:
    """The record of the model in `out`, if any. Refuses an `out` where anything else would be lost."""
    if source.resolve().is_relative_to(out):
        raise UserError(f"--out {out} holds the model that is to be pruned. Choose another folder.")
    if out.is_file():
        raise UserError(f"--out {out} is a file. Choose a new folder.")
    present = _contents(out)
    try:
        record = dict(json.loads(read_text(out / RECORD))) if RECORD in present else None
    except (ValueError, TypeError):
        record = None
    if foreign := [name for name in present if name not in (record or {}).get("files", ())]:
        raise UserError(f"{out} holds files that vlmprune did not write, such as {foreign[0]}. Choose a new --out.")
    return record
