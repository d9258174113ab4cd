"""An embedding model's two towers as ONNX graphs, each checked in onnxruntime before it counts as written."""

import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from vlmprune.core.errors import UserError
from vlmprune.core.progress import without_warnings
from vlmprune.models.base import Adapter
from vlmprune.models.dual import DualEncoder, normalise

TOLERANCE = 1e-3  # of the distance between unit embeddings
TEXTS = ["a cat", "two people ride their bicycles along a river at dusk", "an old map of the sea"]


class _Graph(nn.Module):
    def __init__(self, model: nn.Module, encode: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.encode = model, encode

    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(self.encode(x), dim=-1)


def check_exportable(shapes: Adapter) -> None:
    name = shapes.checkpoint.name
    if not isinstance(shapes, DualEncoder):
        raise UserError(f"{name} makes no embeddings, and only such models go to ONNX. Use --format packed.")
    if shapes.policy_code:
        raise UserError(f"{name} drops tokens by their content, which these graphs cannot. Use --format packed.")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("ONNX needs three more libraries: pip install onnx onnxscript onnxruntime")


def write_graphs(model: DualEncoder, images: Sequence[Image.Image], folder: Path) -> dict[str, dict[str, object]]:
    """Gives each file's input, and its largest distance from the model's own embeddings, at another batch size."""
    import onnxruntime

    pixels, found = torch.stack([model.resize(image) for image in images]), {}
    towers = {
        "vision": ("pixel_values", model._encode_images, normalise(pixels, model.mean, model.std)),
        "text": ("input_ids", model.encode_ids, model.token_ids(TEXTS)),
    }
    expected = {"vision": model.embed_pixels(pixels), "text": model.embed_texts(TEXTS)}
    for tower, (name, encode, x) in towers.items():
        with warnings.catch_warnings(action="ignore"), without_warnings("torch.onnx"), without_warnings("onnxscript"):
            graph = torch.onnx.export(
                _Graph(model.model, encode).eval(),
                (x[:2],),
                input_names=[name],
                output_names=["embeddings"],
                dynamic_shapes=[{0: torch.export.Dim("batch")}],
                verbose=False,
            )
        assert graph is not None
        graph.save(path := folder / f"{tower}.onnx")  # past 2 GB, the weights go into a file beside it
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        distance = float(
            np.linalg.norm(session.run(None, {name: x.numpy()})[0] - expected[tower].numpy(), axis=1).max()
        )
        if not distance <= TOLERANCE:
            raise UserError(
                f"In onnxruntime, the {tower} tower's embeddings are {distance:.2g} off. Use --format packed."
            )
        found[path.name] = {"input": name, "shape": list(x.shape[1:]), "distance": distance}
    return found
