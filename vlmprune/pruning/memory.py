"""How much memory a job needs, from the model's shapes alone."""

from collections.abc import Sequence

import psutil
import torch

from vlmprune.core.errors import UserError
from vlmprune.models.base import Adapter
from vlmprune.models.processes import processes
from vlmprune.pruning.method import Job, Method
from vlmprune.pruning.training.course import Schedule

RUNTIME_BYTES = 1e9  # the libraries themselves, or the CUDA context


def check_room(methods: Sequence[Method], parameters: float, device: torch.device) -> None:
    """Refuse what cannot fit whatever the batch: the weights, and in training their gradients and two moments."""

    def least(method: Method) -> float:
        copies = [4 / (processes() if each.shard else 1) for each in method.schedules]
        return 4 * parameters * max([1, *copies])

    total = device_memory(device)
    if 4 * parameters > total:
        raise UserError(
            f"The model takes {4 * parameters / 1e9:.0f} GB in float32, but {device} has {total / 1e9:.0f} GB. "
            "Use a larger device, or a smaller --profile or --model."
        )
    if large := {method.name: least(method) for method in methods if least(method) > total}:
        others = ",".join(dict.fromkeys(method.name for method in methods if method.name not in large))
        raise UserError(
            f"Training with {', '.join(large)} takes {max(large.values()) / 1e9:.0f} GB and more, but {device} has "
            f"{total / 1e9:.0f} GB. Shard it over more GPUs (docs/training.md)"
            + (f", or run the rest with --methods {others}." if others else ".")
        )


def device_memory(device: torch.device) -> int:
    cuda = device.type == "cuda"
    return torch.cuda.get_device_properties(device).total_memory if cuda else psutil.virtual_memory().total


def plan_memory(job: Job, shapes: Adapter, samples: int) -> float:
    """Peak bytes on the device: all weights in float32, and the work on the largest block."""
    peak = 0
    for tower in shapes.towers.values():
        for block in tower.blocks:
            inputs = list({layer.reader: layer.weight.shape[1] for layer in block.layers}.values())
            sizes = [layer.weight.numel() for layer in block.layers]
            hidden_states = samples * tower.tokens * min(inputs)
            activations = shapes.batch_size(job.runtime.batch_size) * tower.tokens * (4 * max(inputs) + 8 * min(inputs))
            # Scores, masks and selection indices take several copies of a matrix; probes take two of a block.
            solver = max(8 * max(sizes), 2 * sum(sizes))
            if "gram" in job.method.needs(job.budget):
                # Gram matrices and factors of this block and the last, and the temporaries of one factorisation.
                solver += 4 * sum(n * n for n in inputs) + 5 * max(inputs) ** 2
            if job.takes_gradients:  # as tether does at its defaults
                hidden_states *= 3 * 6  # three views of a pair: dense, pruned, and the dense block's four activations
                activations += len(tower.blocks) * job.runtime.batch_size * tower.tokens * min(inputs)
                solver += sum(len(each.weight) ** 2 for each in tower.layers if len(each.weight) <= min(inputs))
            peak = max(peak, hidden_states + activations + solver)
    weights = sum(parameter.numel() for parameter in shapes.model.parameters())
    peak = max([peak, *(_training(shapes, each, job.runtime.batch_size, weights) for each in job.method.schedules)])
    return 4 * (weights + peak) + RUNTIME_BYTES


def _training(shapes: Adapter, schedule: Schedule, batch_size: int, weights: int) -> int:
    """Gradients and AdamW's two moments, unsharded, and what the backward pass needs of each block."""
    blocks = [(tower.tokens, block.layers) for tower in shapes.towers.values() for block in tower.blocks]
    inputs = [tokens * layers[0].weight.shape[1] for tokens, layers in blocks]
    inner = [tokens * sum(sum(layer.weight.shape) for layer in layers) for tokens, layers in blocks]
    kept = sum(inputs) + 2 * max(inner) if schedule.checkpointing else sum(inner)
    return 3 * weights + schedule.at_once(batch_size) * kept
