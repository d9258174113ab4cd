"""How much memory a job needs, from the model's shapes alone."""

from vlmprune.models.base import Adapter
from vlmprune.pruning.method import Job
from vlmprune.pruning.training.course import Schedule

RUNTIME_BYTES = 1e9  # the libraries themselves, or the CUDA context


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
