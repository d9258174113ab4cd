"""CoMP's figures, measured on the BLIP of Table 5: dense, and as that table's CoMP cell leaves it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from vlmprune.core.cache import Cache
from vlmprune.core.errors import UserError
from vlmprune.core.files import make_folder
from vlmprune.core.grid import find_grid
from vlmprune.core.points import PHOTOGRAPH, Point, points_file
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.methods.comp.importance import count
from vlmprune.models.encoders import Encoders
from vlmprune.models.encoding import Scored
from vlmprune.models.learner import Example
from vlmprune.pruning.cost import EncoderMeter
from vlmprune.pruning.method import Pruned
from vlmprune.runner.cells import Bench
from vlmprune.runner.interference import interference
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan

TABLE = 5
# The demo has no training data. No score is reported here, so CoMP may train on its test items.
BRIEFLY = {
    "train": "vqav2/demo",
    "steps": 24,
    "settings": {"comp": {"train.batch": 2, "train.rate": 3.5e-6, "stages": 8}},
}
Series = tuple[str, str, dict[int, float]]  # the figure, the series and its values


def plan_comp(options: TableOptions) -> Plan:
    profile = find_grid(TABLE).profile(options.profile)
    options = replace(options, part=None, methods=["comp"], ratios=profile.ratios[-1:])
    plan = Plan(TABLE, options, changes={} if profile.train else BRIEFLY)
    if not isinstance(plan.shapes, Encoders):
        raise UserError(f"CoMP's figures show an encoder, but {plan.checkpoint.name} is a chat model. Give a BLIP.")
    return plan


def measure_comp(plan: Plan, out: Path, roots: list[Path]) -> list[Path]:
    files = [points_file(root, plan.options.profile) for root in roots]
    for path in files:
        make_folder(path.parent)
    (_, cell), tasks = plan.load(reported=False)
    bench, pairs = Bench(plan, tasks, Cache(out / "cache")), cell.job.calibration
    model = bench.pruner().model
    assert isinstance(model, Encoders) and pairs is not None
    dense = interference(model, EncoderMeter(model, pairs, plan.pruning.batch_size).batches)
    before = {each.name: count(each) for each in model.units()}
    pruned = bench.prune(cell)[1]
    series = [("interference", name, dict(enumerate(values))) for name, values in dense.items()]
    series += [*_schedule(pruned.log), *_layers(model, before, pruned), _patches(model)]
    run = {
        "model": plan.checkpoint.name,
        "images": len(pairs),
        "steps": len(pruned.log),
        "ratio": cell.job.budget.ratio,
    }
    points = [
        Point(**run, figure=figure, series=name, at=at, value=float(f"{value:.4g}"))  # type: ignore[arg-type]
        for figure, name, values in series
        for at, value in values.items()
    ]
    for path in files:
        Point.merge(path, points)
    return files


def _schedule(log: list[dict[str, Any]]) -> Iterator[Series]:
    """A mode's value is 0 where it stood still, 1 where it was chosen, and 2 where it was drawn."""
    ends = {entry["stage"]: entry for entry in log if "stage" in entry}
    for name in ("gmacs", "validation"):
        yield "search", name, {stage: entry[name] for stage, entry in ends.items()}
    for mode in (key.removeprefix("gmacs of ") for key in ends[0] if key.startswith("gmacs of ")):
        yield "modes", mode, {at: (mode in e["modes"].split(" + ")) * (1 + e["explored"]) for at, e in ends.items()}


def _layers(model: Encoders, before: dict[str, int], pruned: Pruned) -> Iterator[Series]:
    """Percentages of the dense model's."""
    names = {"attention": "heads", "cross-attention": "cross-attention heads", "mlp": "channels"}
    for tower, kind in dict.fromkeys((each.tower, each.kind) for each in model.units()):
        own = [each for each in model.units() if (each.tower, each.kind) == (tower, kind)]
        yield f"{tower} layers", names[kind], {at: 100 * count(x) / before[x.name] for at, x in enumerate(own)}
    for tower, tokens in pruned.costs["pruned"]["tokens_by_tower"].items():
        yield f"{tower} layers", "tokens", {at: 100 * each / tokens[0] for at, each in enumerate(tokens)}


@torch.no_grad()
def _patches(model: Encoders) -> Series:
    """For each patch, after how many layers it is still a token of its own."""
    (item,) = (item for item in open_source("photos/calib").items if item.id == PHOTOGRAPH)
    told: list[Scored] = []
    model.onlooker = told.append
    model.infer([Example([decode(item)], "what is this?")])
    model.onlooker = None
    scores = [each.scores[0].cpu() for each in told[: len(model.towers["vision"].blocks) + 1]]
    patches = torch.arange(len(scores[0]))
    layers = torch.zeros_like(patches)
    for entering, leaving in pairwise(scores):
        if len(leaving) < len(entering):
            best = entering.topk(len(leaving) - 1).indices.sort().values
            patches = torch.cat([patches[best], torch.tensor([-1])])  # the merged token is no patch
        layers[patches[patches >= 0]] += 1
    return "patches", "layers", dict(enumerate(layers.tolist()))
