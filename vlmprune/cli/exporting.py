"""The `export` command."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vlmprune
from vlmprune.cli.options import Arch, Json


def export(
    model: Annotated[str, Argument(help="A folder from `vlmprune prune`, a packed one, or an open_clip model.")],
    out: Annotated[Path, Option(help="A new folder.")],
    format: Annotated[
        str, Option(help="packed leaves the zeros out, plain undoes that; onnx; transformers converts open_clip.")
    ] = "packed",
    arch: Arch = None,
    as_json: Json = False,
) -> None:
    """Write a pruned model without its zeros, as ONNX or for transformers, with a model card."""
    with redirect_stdout(sys.stderr):
        made = vlmprune.export(model, out, format=format, arch=arch)
    if as_json:
        print(json.dumps(made, indent=2))
        return
    print(f"Exported {model} into {out}: {made['bytes_before'] / 1e6:,.1f} MB to {made['bytes'] / 1e6:,.1f} MB")
    for name, graph in made["graphs"].items():
        print(f"  {name}: in onnxruntime, its embeddings lie within {graph['distance']:.1e} of PyTorch's")
