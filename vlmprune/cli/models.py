"""The commands that work on one model."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vlmprune
from vlmprune.cli.options import Arch, BatchSize, Device, Dtype, Json, Limit, Protocol, Resolution, read_settings, split
from vlmprune.core.errors import UserError

Model = Annotated[str, Argument(help="A hub id, a folder, open_clip:NAME/TAG, or a weights file with --arch.")]
SOURCE = "A dataset's name, an image folder, or a Parquet, CSV or JSON Lines file."


def prune(
    model: Model,
    method: Annotated[str, Option(help="A name from `vlmprune list methods`, or a recipe file.")],
    out: Annotated[Path, Option(help="The folder for the pruned model.")],
    sparsity: Annotated[str | None, Option(help="The share of prunable weights to remove: 0.5 or 50%.")] = None,
    pattern: Annotated[str | None, Option(metavar="N:M", help="Remove N of every M weights, such as 2:4.")] = None,
    calib: Annotated[str, Option(metavar="SOURCE", help=SOURCE)] = "coco/calib",
    samples: Annotated[int | None, Option(help="Calibration pairs. Default: 128, or all if there are fewer.")] = None,
    seed: Annotated[int, Option(help="Chooses the calibration pairs.")] = 0,
    towers: Annotated[str | None, Option(metavar="A,B", help="Such as vision. Default: all.")] = None,
    layers: Annotated[str | None, Option(metavar="A,B", help="attention, cross-attention, mlp. Default: all.")] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the recipe.")] = None,
    protocol: Protocol = None,
    arch: Arch = None,
    resolution: Resolution = None,
    device: Device = None,
    dtype: Dtype = None,
    batch_size: BatchSize = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier pruned model in --out.")] = False,
    as_json: Json = False,
) -> None:
    """Prune a model, and save it with its processor and a record of how it was made."""
    changes = read_settings(settings)
    if any(len(values) > 1 for values in changes.values()):
        raise UserError("prune makes one model, so --set takes one value a key. `vlmprune table` sweeps several.")
    with redirect_stdout(sys.stderr):
        record = vlmprune.prune(
            model,
            method,
            out,
            sparsity=sparsity,
            pattern=pattern,
            calib=calib,
            samples=samples,
            seed=seed,
            towers=split(towers, "--towers"),
            layers=split(layers, "--layers"),
            settings={key: values[0] for key, values in changes.items()},
            protocol=protocol or "standard",
            arch=arch,
            resolution=resolution,
            device=device,
            dtype=dtype or "float32",
            batch_size=batch_size,
            overwrite=overwrite,
        )
    if as_json:
        print(json.dumps(record, indent=2))
        return
    print(f"Pruned {record['model']} with {record['method']} into {out}")
    for name, tower in record["towers"].items():
        print(f"  {name}: {tower['zeros'] / tower['weights']:.2%} of {tower['weights']:,} prunable weights are zero")
    for note in record["notes"]:
        print(f"Note: {note}.")
    print("Zeros take as much space and time as other weights, unless the runtime that loads them exploits them.")


def evaluate(
    model: Model,
    task: Annotated[str, Option(help="A name from `vlmprune list tasks`.")],
    data: Annotated[str | None, Option(metavar="SOURCE", help=SOURCE)] = None,
    limit: Limit = None,
    batch_size: BatchSize = None,
    classnames: Annotated[Path | None, Option(help="A file with one class name a line, in label order.")] = None,
    templates: Annotated[Path | None, Option(help="A file with one prompt a line, with {} for the class.")] = None,
    answers: Annotated[Path | None, Option(help="A file with one answer a line, for BLIP to rank.")] = None,
    against: Annotated[str | None, Option(metavar="DENSE", help="Also measure fidelity to this model.")] = None,
    protocol: Protocol = None,
    arch: Arch = None,
    resolution: Resolution = None,
    device: Device = None,
    dtype: Dtype = None,
    cache: Annotated[str, Option(help="Where outputs are kept, to resume. '' keeps none.")] = "runs/cache",
    as_json: Json = False,
) -> None:
    """Score a dense or pruned model."""
    with redirect_stdout(sys.stderr):
        result = vlmprune.evaluate(
            model,
            task,
            data=data,
            limit=limit,
            batch_size=batch_size,
            classnames=classnames,
            templates=templates,
            answers=answers,
            against=against,
            protocol=protocol or "standard",
            arch=arch,
            resolution=resolution,
            device=device,
            dtype=dtype,
            cache=cache,
        )
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    print(f"{result.model} on {result.data}: {result.n:,} items, {result.protocol} protocol, 95% intervals")
    for name, value in result.metrics.items():
        digits = 4 if name.startswith("fidelity") else 2
        low, high = result.intervals[name]
        print(f"  {name:<16}{value:>7.{digits}f}  ({low:.{digits}f} to {high:.{digits}f})")
    if result.unparsed:
        print(f"Unparsed replies count as wrong. Some of them: {', '.join(map(repr, result.unparsed[:5]))}")
