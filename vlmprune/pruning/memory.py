"""How much memory a job needs, from the model's shapes alone."""

from vlmprune.models.base import Adapter
from vlmprune.pruning.method import Job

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
    return 4 * (sum(parameter.numel() for parameter in shapes.model.parameters()) + peak) + RUNTIME_BYTES
