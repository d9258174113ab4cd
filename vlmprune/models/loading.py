"""Putting a checkpoint on a device."""

import time
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import torch

from vlmprune.core.digest import digest, digest_source
from vlmprune.core.errors import UserError, unknown
from vlmprune.core.registry import resolve
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import Checkpoint
from vlmprune.models.weights import reading

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
LIBRARIES = ("torch", "torchvision", "transformers", "open_clip_torch", "timm", "pillow")


@dataclass(frozen=True)
class Runtime:
    """Where and how a model runs."""

    device: torch.device
    dtype: str
    batch_size: int

    @classmethod
    def choose(cls, device: str | None = None, dtype: str = "float32", batch_size: int | None = None) -> "Runtime":
        devices = ["cpu", *["cuda"] * torch.cuda.is_available(), *gpus()]
        device = device or ("cuda" if "cuda" in devices else "cpu")
        if device not in devices:
            raise UserError(f"This machine has no device '{device}'. Choose from: {', '.join(devices)}.")
        return cls.anywhere(device, dtype, batch_size)

    @classmethod
    def anywhere(cls, device: str, dtype: str, batch_size: int | None) -> "Runtime":
        """On a device that this machine need not have."""
        if dtype not in DTYPES:
            raise unknown("dtype", dtype, DTYPES)
        return cls(torch.device(device), dtype, batch_size or (8 if device == "cpu" else 64))

    @property
    def digest(self) -> str:
        """What, apart from weights and data, can change the numbers of a forward pass."""
        return digest(
            self.device.type, self.dtype, self.batch_size, library_versions(), digest_source("models", "data")
        )


def gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def clock(device: torch.device) -> float:
    """Seconds, once the device has done what it was given."""
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def skeleton(checkpoint: Checkpoint) -> Adapter:
    """The model's shapes alone, for checks and plans."""
    return _build(checkpoint, torch.device("meta"))


def load_model(checkpoint: Checkpoint, runtime: Runtime) -> Adapter:
    adapter = _build(checkpoint, runtime.device)
    adapter.dtype = DTYPES[runtime.dtype]
    return adapter


def _build(checkpoint: Checkpoint, device: torch.device) -> Adapter:
    family = resolve("model family", checkpoint.family)
    with reading(checkpoint.name):
        adapter: Adapter = family(checkpoint, device)
    if not adapter.resizable and checkpoint.resolution not in (None, adapter.image_size):
        raise UserError(f"{checkpoint.name} takes images at {adapter.image_size} px only. Leave out --resolution.")
    return adapter
