"""What the gate reads off a pruned model."""

from vlmprune.models.learner import Learner
from vlmprune.runner.cells import Bench
from vlmprune.runner.plan import Cell

Readings = dict[str, dict[str, float]]  # by kind, and then by task, layer or step


def readings(bench: Bench, cell: Cell) -> Readings:
    """Counts show a change of allocation, the norm of what is left one of score, and a loss one of training."""
    model, pruned = made = bench.prune(cell)
    rows = bench.measure(cell, made)
    found: Readings = {"fidelity": {row.task: row.value for row in rows if row.metric == "fidelity"}}
    if not cell.job.method.steps:  # all else is compared with the dense outputs, so they are pinned themselves
        outputs = {f"{task}'s {name}s": x for task, own in bench.dense.items() for name, x in own.items()}
        found = {
            "mean": {
                name: float(x[:, ::2].mean(dtype=float) * x.shape[1] ** 0.5)
                for name, x in outputs.items()
                if x.ndim > 1
            }
        }
    elif not pruned.costs:
        found["zeros"] = {
            layer.name: 1 - int(layer.weight.count_nonzero()) / layer.weight.numel() for layer in model.layers
        }
        norms = {layer.name: float(layer.weight.double().norm().log()) for layer in model.layers}
        # Later blocks may be calibrated on the pruned ones before them, where a near tie that falls otherwise spreads.
        first = [layer.name for tower in model.towers.values() for layer in tower.blocks[0].layers]
        found["first log norm"] = {name: norms.pop(name) for name in first}
        found["log norm"] = norms
    else:
        account = pruned.costs["pruned"]
        towers = account.get("tokens_by_tower") or {"language": account["tokens_by_layer"]}
        found["achieved"] = {"the budget": pruned.achieved}
        found["tokens"] = {f"{name} layer {i}": n for name, counts in towers.items() for i, n in enumerate(counts)}
        if isinstance(model, Learner) and model.dense_parameters > sum(p.numel() for p in model.model.parameters()):
            found["width"] = {each.name: each.output.in_features for each in model.units()}
        if pruned.log:
            found["loss"] = {f"step {entry['step']}": entry["loss"] for entry in pruned.log}
    return {kind: {place: round(value, 6) for place, value in own.items()} for kind, own in found.items()}
