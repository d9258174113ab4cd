"""The `prune` command."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import vlmprune
from vlmprune.cli.options import (
    SOURCE,
    Arch,
    BatchSize,
    Device,
    Dtype,
    Json,
    Model,
    Protocol,
    Resolution,
    read_settings,
    single_settings,
    split,
)


def prune(
    model: Model,
    method: Annotated[str, Option(help="A name from `vlmprune list methods`, or a recipe file.")],
    out: Annotated[Path, Option(help="The folder for the pruned model.")],
    sparsity: Annotated[str | None, Option(help="The share of prunable weights to remove: 0.5 or 50%.")] = None,
    pattern: Annotated[str | None, Option(metavar="N:M", help="Remove N of every M weights, such as 2:4.")] = None,
    flops: Annotated[str | None, Option(help="The share of MACs to remove; of a chat model, its prefill's.")] = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Remove the most that loses no more on a held-out part of --calib.")
    ] = None,
    calib: Annotated[str | None, Option(metavar="SOURCE", help=f"{SOURCE} Default: coco/calib, or the task's.")] = None,
    task: Annotated[str | None, Option(help="Count MACs on its prompts, and validate by its score.")] = None,
    train: Annotated[str | None, Option(metavar="SOURCE", help="What to train on. Default: the task's.")] = None,
    val: Annotated[str | None, Option(metavar="SOURCE", help="What to select on. Default: part of --train.")] = None,
    steps: Annotated[int | None, Option(help="Optimiser steps in all. Default: the recipe's epochs.")] = None,
    samples: Annotated[int | None, Option(help="Pairs to calibrate on (128), or to count MACs on.")] = None,
    seed: Annotated[int, Option(help="Chooses the calibration pairs, and the order of training.")] = 0,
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
    summary: Annotated[bool, Option(help="End by trying the saved model beside the dense one.")] = True,
    as_json: Json = False,
) -> None:
    """Prune a model, and save it with its processor and a record of how it was made."""
    changes = single_settings(read_settings(settings), "prune")
    with redirect_stdout(sys.stderr):
        record = vlmprune.prune(
            model,
            method,
            out,
            sparsity=sparsity,
            pattern=pattern,
            flops=flops,
            max_drop=max_drop,
            calib=calib,
            task=task,
            train=train,
            val=val,
            steps=steps,
            samples=samples,
            seed=seed,
            towers=split(towers, "--towers"),
            layers=split(layers, "--layers"),
            settings=changes,
            protocol=protocol or "standard",
            arch=arch,
            resolution=resolution,
            device=device,
            dtype=dtype or "float32",
            batch_size=batch_size,
            overwrite=overwrite,
            summary=summary,
        )
    if as_json:
        print(json.dumps(record, indent=2))
        return
    print(f"Pruned {record['model']} with {record['method']} into {out}")
    print(*(_costs(record) if record["cost"] else _weights(record)), sep="\n")
    for line in _trials(record):
        print(line)
    for note in record["notes"]:
        print(f"Note: {note}.")


def _trials(record: dict[str, Any]) -> Iterator[str]:
    if search := record.get("max_drop"):
        end = "is the top of the search, and" if record["ratio"] == search["tried"][-1][0] else "is the most that"
        yield (
            f"{record['ratio']:.0%} {end} stayed within {search['points']:g} points: {search['task']} on "
            f"{search['items']} held-out items went from {search['dense']:.2f} to {search['score']:.2f}."
        )
    if not (tried := record.get("summary")):
        return
    yield "Before and after:"
    yield "  weight files: " + " to ".join(f"{size / 1e6:,.1f} MB" for size in tried["bytes"] if size)
    if "failed" in tried:
        yield f"  it is saved, but could not be tried: {tried['failed']}"
    elif "fidelity" in tried:
        yield "  latency: {:,.1f} ms to {:,.1f} ms an item".format(*tried["milliseconds"])
        yield f"  fidelity: 1 to {tried['fidelity']:.3f}, on {tried['items']} held-out items of {tried['source']}"


def _weights(record: dict[str, Any]) -> Iterator[str]:
    for name, tower in record["towers"].items():
        yield f"  {name}: {tower['zeros'] / tower['weights']:.2%} of {tower['weights']:,} prunable weights are zero"
    yield "Zeros take as much time as other weights, and as much space until `vlmprune export` packs them."


def _costs(record: dict[str, Any]) -> Iterator[str]:
    dense, pruned = record["cost"]["dense"], record["cost"]["pruned"]
    if "prefill_macs" in dense:
        amounts = {"prefill_macs": "language tower's prefill", "model_macs": "with the vision tower"}
        towers = {"tokens": (dense["tokens_by_layer"], pruned["tokens_by_layer"])}
    else:
        amounts = {
            "model_macs": f"inference, in batches of {record['fitted_at']['batch_size']}",
            "paper_macs": "as the papers count",
        }
        towers = {
            f"{name} tokens": (n, pruned["tokens_by_tower"][name]) for name, n in dense["tokens_by_tower"].items()
        }
    for key, name in amounts.items():
        before, after = dense[key] / 1e9, pruned[key] / 1e9
        yield f"  {name}: {before:.4g} to {after:.4g} GMACs an example, {1 - after / before:.1%} fewer"
    if dense["parameters"] != pruned["parameters"]:
        yield f"  parameters: {dense['parameters']:,} to {pruned['parameters']:,}"
    for name, (before, after) in towers.items():
        if before != after:
            yield f"  {name}: {', '.join(_stages(after))}; dense {before[0]:g}"
    if trained := record.get("training"):
        yield f"  {trained['steps']:,} steps on {trained['source']}; training.csv has the log"
    if search := record.get("search"):
        extra = f"{search['reads']:,} more examples read to validate or to count MACs"
        yield f"  the search: {search['stages']} stages in {search['steps']:,} of those steps, and {extra}"
    if record["ratio"]:
        yield "Load it with vlmprune.load or `vlmprune eval`: plain transformers neither drops tokens nor reads slices."


def _stages(layers: list[float]) -> Iterator[str]:
    for tokens, run in groupby(enumerate(layers), key=lambda layer: layer[1]):
        first, *later = (index for index, _ in run)
        yield f"{tokens:g} in " + (f"layers {first} to {later[-1]}" if later else f"layer {first}")
