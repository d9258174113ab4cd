"""The `eval` command."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import vlmprune
from vlmprune.cli.options import (
    SOURCE,
    Arch,
    BatchSize,
    Device,
    Dtype,
    Json,
    Limit,
    Model,
    Protocol,
    Resolution,
)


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
    submit: Annotated[Path | None, Option(metavar="FILE", help="Write VQAv2 test-dev's answers for EvalAI.")] = None,
    protocol: Protocol = None,
    arch: Arch = None,
    resolution: Resolution = None,
    device: Device = None,
    dtype: Dtype = None,
    cache: Annotated[str, Option(help="Where outputs are kept, to resume. '' keeps none.")] = "runs/cache",
    plugin: Annotated[Path | None, Option(metavar="FILE", help="Run the file of a model's own token policy.")] = None,
    as_json: Json = False,
) -> None:
    """Score a dense or pruned model."""
    with redirect_stdout(sys.stderr):
        if plugin:
            from vlmprune.core.plugins import load_file

            load_file(plugin)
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
            submit=submit,
            protocol=protocol or "standard",
            arch=arch,
            resolution=resolution,
            device=device,
            dtype=dtype,
            cache=cache,
            shared=True,
        )
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    intervals = ", 95% intervals" if result.metrics else ""
    print(f"{result.model} on {result.data}: {result.n:,} items, {result.protocol} protocol{intervals}")
    for name, value in result.metrics.items():
        digits = 4 if name.startswith("fidelity") else 2
        low, high = result.intervals[name]
        print(f"  {name:<16}{value:>7.{digits}f}  ({low:.{digits}f} to {high:.{digits}f})")
    if submit:
        print(f"Wrote {submit}. For its score, upload it to the test-dev phase of the VQA challenge on EvalAI.")
    if result.unparsed:
        print(f"Some of the unparsed replies: {', '.join(map(repr, result.unparsed[:5]))}")
