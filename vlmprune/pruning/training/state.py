"""Where a run stands, in one safetensors file: weights, optimiser, the best weights so far, and the log."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from vlmprune.core.files import replacing
from vlmprune.pruning.training.sharding import like, whole


@dataclass
class State:
    """Its methods gather from all processes, so all must call them. Only the one that `leads` keeps and writes."""

    tensors: dict[str, Tensor]  # the model's and the method's own, as they are being trained
    optimiser: Any
    scaler: Any
    leads: bool
    log: list[dict[str, Any]]  # an entry for each step done
    best: dict[str, Tensor] = field(default_factory=dict)
    best_score: float = -math.inf

    def remember_as_best(self, score: float) -> None:
        self.best, self.best_score = self._gathered(self.tensors, copy=True), score

    def save(self, path: Path) -> None:
        moments = {
            f"{name}/{part}": value
            for name, tensor in self.tensors.items()
            for part, value in self.optimiser.state.get(tensor, {}).items()
        }
        self._write(path, self._gathered(self.tensors | moments) | {f"{n}/best": x for n, x in self.best.items()})

    def finish(self, path: Path) -> None:
        """Write the result alone: the best weights, or else the present ones."""
        present = self._gathered(self.tensors)
        self._write(path, self.best or present)

    @torch.no_grad()
    def load(self, path: Path) -> None:
        with safe_open(path, "pt") as file:
            notes = json.loads(file.metadata()["state"])
            for key in file.keys():  # noqa: SIM118
                (name, _, part), value = key.partition("/"), file.get_tensor(key)
                tensor = self.tensors[name]
                if not part:
                    tensor.copy_(like(value, tensor))
                elif part == "best":
                    self.best |= {name: value.clone()} if self.leads else {}
                else:
                    moment = value.to(tensor.device, copy=True) if part == "step" else like(value, tensor)
                    self.optimiser.state[tensor][part] = moment
        self.log[:], self.best_score = notes["log"], notes["best"]
        self.scaler.load_state_dict(notes["scaler"])

    def _gathered(self, tensors: dict[str, Tensor], copy: bool = False) -> dict[str, Tensor]:
        gathered = ((name, whole(tensor)) for name, tensor in tensors.items())
        return {name: tensor.to("cpu", copy=copy).contiguous() for name, tensor in gathered if self.leads}

    def _write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        if self.leads:
            notes = {"log": self.log, "best": self.best_score, "scaler": self.scaler.state_dict()}
            with replacing(path) as draft:
                save_file(tensors, draft, {"state": json.dumps(notes)})
