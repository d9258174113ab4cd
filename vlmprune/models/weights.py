"""Weight files: their tensors, and the dtypes that a checkpoint was stored in, so that a pruned copy keeps them."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from vlmprune.core.errors import UserError

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a faulty checkpoint makes the libraries raise into a message that names it."""
    try:
        yield
    except UserError:
        raise
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{name} is damaged, or holds more than tensors and plain values, and unpickling that could run code. "
            "Save its state dict alone, as safetensors."
        ) from error
    except Exception as error:
        raise UserError(f"Cannot load {name}: {type(error).__name__}: {str(error)[:600]}") from error


def read_tensors(files: Iterable[Path]) -> dict[str, Tensor]:
    """All shards as one state dict. A pickle may hold nothing but tensors."""
    state: dict[str, Tensor] = {}
    for path in files:
        if path.suffix == ".safetensors":
            state |= load_file(path)
        else:
            state |= torch.load(path, map_location="cpu", weights_only=True)
    return state


def stored_dtypes(files: Iterable[Path]) -> dict[str, torch.dtype]:
    dtypes: dict[str, torch.dtype] = {}
    for path in files:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                codes = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            dtypes |= {name: FLOATS[code] for name, code in codes.items() if code in FLOATS}
        else:
            state = torch.load(path, map_location="meta", weights_only=True)
            state = state.get("state_dict", state)
            if not all(isinstance(value, torch.Tensor) for value in state.values()):
                raise UserError(f"{path.name} is no state dict: it has {list(state)[:5]}. Save the state dict alone.")
            dtypes |= {name.removeprefix("module."): t.dtype for name, t in state.items() if t.is_floating_point()}
    return dtypes


def restore_dtypes(model: nn.Module, stored: dict[str, torch.dtype]) -> None:
    """A parameter that was renamed on loading takes the checkpoint's most common dtype."""
    usual = Counter(stored.values()).most_common(1)[0][0]
    for name, parameter in model.named_parameters():
        parameter.data = parameter.data.to(stored.get(name, usual))
