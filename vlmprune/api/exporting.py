"""Write a model in a form that is smaller, or that runs elsewhere."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from vlmprune.api.card import HEADER, model_card
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import make_folder
from vlmprune.core.hub import SMALL_FILES
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.models.checkpoint import RECORD, locate, read_json
from vlmprune.models.dual import DualEncoder
from vlmprune.models.loading import Runtime, load_model, skeleton
from vlmprune.models.packing import PACKED, PLAIN, copy_folder, pack
from vlmprune.models.to_onnx import check_exportable, write_graphs

FORMATS = ("packed", "onnx", "plain", "transformers")


def export(model: str | Path, out: str | Path, *, format: str = "packed", arch: str | None = None) -> dict[str, Any]:
    """Write a folder from `prune` or `export` to the new folder `out`, with a model card. Gives the sizes in bytes.

    The format `transformers` is for any open_clip model, such as a weights file of the architecture `arch`.
    """
    if (format := format.lower()) not in FORMATS:
        raise unknown("format", format, FORMATS)
    source, out = Path(model).expanduser(), Path(out).expanduser().resolve()
    if format != "transformers" and not source.is_dir():
        raise UserError(f"There is no model folder at {model}. export takes one that `vlmprune prune` wrote.")
    if out.is_relative_to(source.resolve()) or (out.exists() and (out.is_file() or any(out.iterdir()))):
        raise UserError(f"--out {out} is taken, or lies in the model's folder. Choose a new folder.")
    checkpoint = locate(model, arch)
    if format == "onnx":
        check_exportable(skeleton(checkpoint))
    elif format == "transformers":
        from vlmprune.models.to_transformers import check_convertible, write_clip  # open_clip is slow to import

        check_convertible(skeleton(checkpoint))
    elif format == "packed" and not any(path.suffix == PLAIN for path in checkpoint.weights):
        raise UserError(f"{model} has no safetensors files to pack. export takes a folder that `vlmprune prune` wrote.")
    graphs, record = {}, None if checkpoint.file else read_json(checkpoint.folder / RECORD)
    with TemporaryDirectory(prefix=f"{out.name}.partial-", dir=make_folder(out.parent)) as work:
        draft = make_folder(Path(work, "model"))
        if format == "onnx":
            loaded = load_model(checkpoint, Runtime.choose("cpu"))
            assert isinstance(loaded, DualEncoder)
            graphs = write_graphs(loaded, _photographs(), draft)
            for path in (path for pattern in SMALL_FILES for path in checkpoint.folder.glob(pattern)):
                shutil.copyfile(path, draft / path.name)
        elif format == "transformers":
            write_clip(load_model(checkpoint, Runtime.choose("cpu")), _photographs(), draft)
            if record:
                shutil.copyfile(checkpoint.folder / RECORD, draft / RECORD)
        elif format == "packed":
            copy_folder(checkpoint.folder, draft, (PLAIN, PACKED), pack)
        else:
            shutil.copytree(checkpoint.folder, draft, dirs_exist_ok=True)
        readme = checkpoint.folder / "README.md"
        if not checkpoint.file and readme.exists() and not readme.read_bytes().startswith(HEADER.encode()):
            shutil.copyfile(readme, draft / "README-original.md")  # it may hold the licence
        card = model_card(checkpoint, record or {}, format, graphs)
        (draft / "README.md").write_text(card, encoding="utf-8", newline="\n")
        draft.replace(out)
    before = folder_bytes(source) if source.is_dir() else sum(path.stat().st_size for path in checkpoint.weights)
    return {"format": format, "bytes_before": before, "bytes": folder_bytes(out), "graphs": graphs}


def _photographs() -> list[Image.Image]:
    return [decode(item) for item in open_source("photos").items[:3]]


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
