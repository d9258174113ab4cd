"""From what the user names to a checkpoint, without touching its weights."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vlmprune.core.digest import digest, digest_files
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.files import read_text, resource
from vlmprune.core.hub import SMALL_FILES, download
from vlmprune.core.plugins import foreign_source
from vlmprune.core.registry import REGISTRY, names, resolve
from vlmprune.models.packing import unpacked

RECORD = "vlmprune.json"
SHIPPED = ("compact-nlvr",)  # the models that come with the package
MIN_RESOLUTION, MAX_RESOLUTION = 16, 4096
OPEN_CLIP_CONFIG = "open_clip_config.json"
PIPELINE_INDEX = "model_index.json"
WEIGHTS = {  # by library, in order of preference
    "transformers": ["model*.safetensors", "pytorch_model*.bin"],
    "open_clip": ["open_clip*model.safetensors", "open_clip_pytorch_model.bin"],
}


@dataclass(frozen=True)
class Checkpoint:
    name: str  # never a local path
    family: str
    config: dict[str, Any]
    folder: Path
    repo: str | None = None
    file: Path | None = None  # a lone weights file
    resolution: int | None = None  # the side in pixels at which it is shown images, if not its own

    @cached_property
    def weights(self) -> list[Path]:
        """The weight files, downloaded if need be."""
        if self.file:
            return [self.file]
        patterns = WEIGHTS["open_clip" if self.family == "open_clip" else "transformers"]
        for pattern in patterns:
            if self.repo:
                download(self.repo, [pattern], self.folder.name)
            if found := sorted(self.folder.glob(pattern)):
                return found
        raise UserError(f"{self.repo or self.folder} holds no weights. Expected {' or '.join(patterns)}.")

    @property
    def fitted_at(self) -> dict[str, Any]:
        """The `resolution` and `batch_size` at which it was trained or its MAC budget was met, if it was."""
        return {} if self.file else read_json(self.folder / RECORD).get("fitted_at") or {}

    @cached_property
    def digest(self) -> str:
        """Covers the hub's commit, or else the files' content; and the code of an adapter from outside."""
        adapter = self.family not in REGISTRY["model family"] and foreign_source(resolve("model family", self.family))
        settings = [self.config, *filter(None, [self.resolution, adapter])]
        if self.repo:
            return digest(self.folder.name, *settings)
        patterns = ["vocab.txt"] * (self.family == "blip") if self.file else SMALL_FILES
        small = sorted(path for pattern in patterns for path in self.folder.glob(pattern))
        return digest(digest_files([*self.weights, *(path for path in small if path.name != RECORD)]), *settings)


def locate(model: str | Path, arch: str | None = None, resolution: int | None = None) -> Checkpoint:
    """Find a hub id, a folder, a shipped model, `open_clip:NAME/TAG`, or a weights file of the architecture `arch`."""
    if resolution is not None and not MIN_RESOLUTION <= resolution <= MAX_RESOLUTION:
        raise UserError(f"--resolution is in pixels, from {MIN_RESOLUTION} to {MAX_RESOLUTION}, not {resolution}.")
    found = _find(model, arch)
    return replace(found, resolution=resolution or found.fitted_at.get("resolution"))


def _find(model: str | Path, arch: str | None) -> Checkpoint:
    path, text = Path(model).expanduser(), str(model)
    if path.is_file():
        if arch is None:
            raise UserError(f"{path} does not name its architecture. Add --arch, such as ViT-B-32 or blip-vqa.")
        if arch.lower().startswith("blip"):
            from vlmprune.models.blip_original import describe

            return Checkpoint(path.name, "blip", *describe(path, arch.lower()), file=path)
        config, _ = _open_clip_config(arch.removeprefix("open_clip:"))
        return Checkpoint(path.name, "open_clip", config, path.parent, file=path)
    if arch is not None:
        raise UserError(f"--arch goes with a weights file, but {model} is not a file.")
    if text.startswith("open_clip:"):
        config, repo = _open_clip_config(text.removeprefix("open_clip:"))
        if not repo:
            raise UserError(f"{text} names no weights on the hub. Write open_clip:NAME/TAG, or give a weights file.")
        return Checkpoint(text, "open_clip", config, download(repo, SMALL_FILES), repo)
    if not path.exists() and text in SHIPPED:
        path = resource("checkpoints", text)
    if path.is_dir():
        checkpoint = _describe(path.resolve().name, unpacked(path), None)
        checkpoint.weights  # noqa: B018 (a folder without weights is refused now)
        return checkpoint
    if isinstance(model, Path) or not is_hub_id(text):
        raise UserError(f"There is no model folder or file at {model}. A hub id has the form OWNER/NAME.")
    try:
        folder = download(text, SMALL_FILES)
    except UserError as error:
        raise UserError(f"There is no model folder at {model}. {error}") from error
    return _describe(text, folder, text)


def _describe(name: str, folder: Path, repo: str | None) -> Checkpoint:
    """Where a folder serves both libraries, transformers is used."""
    if index := read_json(folder / PIPELINE_INDEX):
        from vlmprune.models.pipeline_folder import Pipeline

        return Pipeline(name, "diffusers", index, folder, repo)
    config = read_json(folder / "config.json")
    family = config.get("model_type")
    if config.get("mm_vision_tower"):  # its model_type may be "llava", like that of transformers' format
        from vlmprune.models.llava_folder import describe

        return describe(Checkpoint(name, "llava-original", config, folder, repo))
    if family in names("model family"):
        return Checkpoint(name, family, config, folder, repo)
    if config := read_json(folder / OPEN_CLIP_CONFIG):
        return Checkpoint(name, "open_clip", config, folder, repo)
    if family is None:
        raise UserError(
            f"{repo or folder} is not a model: no config.json with a model_type, no {OPEN_CLIP_CONFIG}, "
            f"no {PIPELINE_INDEX}."
        )
    raise UserError(
        f"{name} is a '{family}' model, which has no adapter. Supported: {', '.join(names('model family'))}. "
        "docs/extending.md says how to add one."
    )


def is_hub_id(text: str) -> bool:
    return text.count("/") == 1 and not text.startswith((".", "/", "~"))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error


def read_versioned(path: Path, version: int) -> dict[str, Any] | None:
    """One of our own files, without its `format`. None if there is none."""
    if not path.exists():
        return None
    stored = read_json(path)
    if stored.pop("format", None) != version:
        raise UserError(f"{path} is not in format {version}. If a later release wrote it, upgrade vlmprune.")
    return stored


def _open_clip_config(text: str) -> tuple[dict[str, Any], str]:
    """The configuration and hub repository of NAME/TAG. A bare NAME has no repository."""
    import open_clip

    name, _, tag = text.partition("/")
    model = open_clip.get_model_config(name) if name in open_clip.list_models() else None
    if model is None:
        raise unknown("open_clip architecture", name, open_clip.list_models())
    tags = open_clip.list_pretrained_tags_by_model(name)
    if tag and not open_clip.get_pretrained_cfg(name, tag):
        raise unknown(f"tag of {name}", tag, tags)
    releases = [open_clip.get_pretrained_cfg(name, each) for each in ([tag] if tag else tags)] or [{}]
    keys = ("mean", "std", "interpolation", "resize_mode")
    preprocess, *others = ({key: release[key] for key in keys if key in release} for release in releases)
    if any(other != preprocess for other in others):
        raise UserError(f"Releases of {name} prepare images differently. Write {name}/TAG, with one of {tags}.")
    if tag and releases[0].get("quick_gelu"):
        model["quick_gelu"] = True
    repo = releases[0].get("hf_hub", "").rstrip("/") if tag else ""
    return {"model_cfg": model, "preprocess_cfg": preprocess}, repo
