"""A diffusers pipeline as files: which of a repository's many formats make one whole pipeline."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vlmprune.core.digest import digest, digest_files
from vlmprune.core.errors import UserError
from vlmprune.core.hub import SMALL_FILES, download
from vlmprune.models.checkpoint import PIPELINE_INDEX, Checkpoint, read_json

VARIANTS = ("fp16", "bf16")
STEMS = {"safetensors": ("model", "diffusion_pytorch_model"), "bin": ("pytorch_model", "diffusion_pytorch_model")}
SHARD = "-?????-of-?????"


@dataclass(frozen=True)
class Component:
    """One subfolder."""

    settings: list[Path]  # all that is needed beside the weights
    weights: list[Path]  # in one format, with the index of any shards
    variant: str | None = None


@dataclass(frozen=True)
class Pipeline(Checkpoint):
    """Its `config` is model_index.json."""

    @cached_property
    def classes(self) -> dict[str, tuple[str, str]]:
        """By component, its library and class. A pipeline lists the components that it lacks as nulls."""
        entries = {name: entry for name, entry in self.config.items() if isinstance(entry, list) and name[:1] != "_"}
        classes = {name: (str(entry[0]), str(entry[1])) for name, entry in entries.items() if entry[1:] and entry[0]}
        for name in classes:
            if not name.isidentifier():
                raise UserError(f"The {PIPELINE_INDEX} of {self.name} is damaged: '{name}' cannot be a component.")
        for name in [name for name in classes if classes[name][1].startswith("Multi")]:  # controlnet, controlnet_1, ...
            classes |= {path.name: classes[name] for path in sorted(self.folder.glob(f"{name}_[0-9]*"))}
        return classes

    @property
    def custom(self) -> bool:
        """Whether its class is in the repository's own code."""
        return isinstance(self.config.get("_class_name"), list)

    @cached_property
    def components(self) -> dict[str, Component]:
        """Downloaded if need be. diffusers takes one variant at a time, and prefers it only where it is present."""
        lacking = []
        for variant in VARIANTS:
            found = {name: self._component(name, variant) for name in self.classes}
            lacking.append([name for name, component in found.items() if component is None])
            if not lacking[-1]:
                return {name: component for name, component in found.items() if component}
        raise UserError(
            f"{self.name} lacks the files of its {min(lacking, key=len)[0]}. Give a whole pipeline, with safetensors "
            f"or .bin weights that are plain or all of one variant ({' or '.join(VARIANTS)})."
        )

    @cached_property
    def weights(self) -> list[Path]:
        return [path for component in self.components.values() for path in component.weights]

    @cached_property
    def settings(self) -> list[Path]:
        """Every other file that goes into a copy."""
        top = self._find([PIPELINE_INDEX, "LICENSE*", "NOTICE*", *["*.py"] * self.custom])
        return top + [path for component in self.components.values() for path in component.settings]

    @cached_property
    def digest(self) -> str:
        """Covers the components that are only copied too, as they are part of the result."""
        files = self.weights + self.settings
        names = [path.relative_to(self.folder).as_posix() for path in files]
        return digest(self.folder.name if self.repo else digest_files(files), names)

    def _component(self, name: str, variant: str) -> Component | None:
        class_name = self.classes[name][1]
        if any(word in class_name for word in ("Tokenizer", "Scheduler", "Processor", "FeatureExtractor", "Guidance")):
            files = self._find([f"{name}/*", f"{name}/*/*"])
            return Component(files, []) if files else None
        small = self._find([f"{name}/{pattern}" for pattern in [*SMALL_FILES, "*.py"]])
        settings = [path for path in small if ".index." not in path.name]
        if self.folder / name / "config.json" not in settings:  # not a network
            return Component(settings, []) if settings and not class_name.endswith("Model") else None
        for each in (None, variant):
            for suffix in STEMS:
                files = self._find([f"{name}/{pattern}" for pattern in _weight_files(suffix, each)])
                indexes = [read_json(path).get("weight_map", {}) for path in files if path.suffix == ".json"]
                shards = {shard for index in indexes for shard in index.values()}
                if len(files) > len(indexes) and shards <= {path.name for path in files}:
                    return Component(settings, files, each)
        return None

    def _find(self, patterns: list[str]) -> list[Path]:
        if self.repo:
            download(self.repo, patterns, self.folder.name)
        return sorted({path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()})


def _weight_files(suffix: str, variant: str | None) -> list[str]:
    """The names that diffusers looks for: one file, or shards with an index. Variants have two styles of shard."""
    tag = f".{variant}" if variant else ""
    endings = [f"{tag}.{suffix}", f"{tag}{SHARD}.{suffix}", f".{suffix}.index{tag}.json"]
    if variant:
        endings += [f"{SHARD}{tag}.{suffix}", f".{suffix}{tag}.index.json"]
    return [stem + ending for stem in STEMS[suffix] for ending in endings]
