"""The README.md of an exported model."""

from collections.abc import Iterator, Mapping
from typing import Any

from vlmprune.models.checkpoint import Checkpoint
from vlmprune.report.render import escape_markdown

HEADER = "---\ntags: [vlmprune]\n---\n"
LOADING = {
    "plain": """```python
import vlmprune

model = vlmprune.load(".")
```

Unless it is sliced or drops tokens, the library of the dense model loads this folder too.""",
    "packed": """```python
import vlmprune

model = vlmprune.load(".")
```

The `.packed` files leave the zeros out. `vlmprune export . --format plain --out ../plain` restores the
safetensors files byte for byte.""",
    "transformers": """```python
from transformers import AutoModel, AutoProcessor

model, processor = AutoModel.from_pretrained("."), AutoProcessor.from_pretrained(".")
```

It was converted from open_clip. This processor may crop an image one pixel aside, and does not mend broken text.""",
    "onnx": """```python
import onnxruntime

vision, text = (onnxruntime.InferenceSession(f"{tower}.onnx") for tower in ("vision", "text"))
```

Each graph gives `embeddings`, a unit vector for each row. Prepare the inputs with the dense model's own processor,
whose files are here, at the sizes in the table: pad texts to that length, and set the images' size if its own differs.
Zeros are stored and multiplied like other weights.""",
}


def model_card(checkpoint: Checkpoint, record: Mapping[str, Any], format: str, graphs: Mapping[str, Any]) -> str:
    lines = [HEADER, f"# {escape_markdown(checkpoint.name)}", ""]
    lines += [*_origin(record), "", "## Loading", "", LOADING[format], ""]
    if graphs:
        lines += ["| File | Input | Shape | Distance from PyTorch's embedding |", "|---|---|---|---|"]
        lines += [
            f"| {name} | {g['input']} | {('batch', *g['shape'])} | {g['distance']:.1e} |" for name, g in graphs.items()
        ]
        lines += [""]
    lines += [
        "## Limits",
        "",
        "The dense model's licence and limits apply. Score this one on your own data before use.",
    ]
    return "\n".join(lines) + "\n"


def _origin(record: Mapping[str, Any]) -> Iterator[str]:
    if not {"model", "method", "achieved"} <= record.keys():
        yield "There is no record of how this model was made."
        return
    things = "multiply-accumulates" if record.get("cost") else "prunable weights"
    removed = f"{record['achieved']:.1%} of its {things} are removed"
    yield f"- {escape_markdown(record['model'])}, pruned by {escape_markdown(record['method'])}: {removed}."
    if pairs := record.get("calibration"):
        yield f"- Calibrated on {pairs['samples']} items of {escape_markdown(pairs['source'])}."
    if trained := record.get("training"):
        yield f"- Trained for {trained['steps']:,} steps on {escape_markdown(trained['source'])}."
    yield from (f"- Note: {escape_markdown(note)}." for note in record.get("notes", ()))
    yield "- `vlmprune.json` has every setting."
