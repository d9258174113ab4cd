"""A pruned model's folder, and its record of how it was made."""

import csv
import json
import shutil
from itertools import chain
from pathlib import Path
from typing import Any

from vlmprune.core import __version__
from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder, read_text
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import RECORD
from vlmprune.models.loading import library_versions
from vlmprune.models.processes import processes
from vlmprune.pruning.method import Job, Pruned

LOG, LOG_COLUMNS = "training.csv", ("phase", "step", "rate", "loss", "gmacs", "validation")


def describe(job: Job, adapter: Adapter, pruned: Pruned, protocol: str, notes: list[str]) -> dict[str, Any]:
    pairs = job.calibration
    return {
        "format": 1,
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
        "training": job.training
        and {"source": job.training.name, "examples": len(job.training.items), "validation": job.training.validation}
        | {"fingerprint": job.training.fingerprint, "steps": len(pruned.log), "processes": processes()},
        "search": pruned.search or None,
        "fitted_at": {"resolution": job.checkpoint.resolution, "batch_size": job.runtime.batch_size}
        if pruned.costs
        else job.checkpoint.fitted_at or None,
        "device": job.runtime.device.type,
        "dtype": job.runtime.dtype,
        "notes": notes + pruned.notes,
    }


def save(record: dict[str, Any], adapter: Adapter, pruned: Pruned, folder: Path) -> None:
    """Also lists the files in `record`."""
    shutil.rmtree(folder, ignore_errors=True)
    adapter.save(make_folder(folder))
    if pruned.log:
        with (folder / LOG).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(chain(LOG_COLUMNS, *pruned.log))), lineterminator="\n")
            writer.writeheader()
            writer.writerows(pruned.log)
    record["files"] = sorted([RECORD, *_contents(folder)])
    (folder / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")


def _contents(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def earlier_record(out: Path, source: Path) -> dict[str, Any] | None:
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
