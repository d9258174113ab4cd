"""SigLIP with 30% of its MACs cut by tether, beside the same shapes chosen by Wanda's score and not refitted.

    VLMPRUNE_DATA=DATA python reproduce/tether_cut.py > results/v1/tether-cut.csv

The models and embeddings stay in runs/, so a second run only times them. For that, use a quiet machine.
"""

import csv
import sys
from pathlib import Path
from statistics import median

import torch

import vlmprune
from vlmprune.api.calibrating import calibration, counted
from vlmprune.baselines import wanda
from vlmprune.core.cache import Cache
from vlmprune.core.protocol import STANDARD
from vlmprune.data.sources import open_source
from vlmprune.models.learner import Learner
from vlmprune.models.loading import clock
from vlmprune.models.structure import Masks
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import EncoderMeter, Meter
from vlmprune.runner.timing import device_name

DENSE, WORK, BATCH, ROUNDS = "google/siglip-base-patch16-224", Path("runs", "tether-cut"), 8, 7


@torch.no_grad()
def cut_like(shaped: Path, out: Path) -> None:
    """A head or channel scores the sum of Wanda's scores in its columns of the output matrix."""
    model, other = vlmprune.load(DENSE), vlmprune.load(shaped)
    assert isinstance(model, Learner) and isinstance(other, Learner)
    pairs = calibration(STANDARD, None, None, 0, [])
    moments = Context(model, list(model.towers.values()), pairs, BATCH, Cache(None), "").dense_moments()
    scores = {layer.name: wanda.score(layer.weight, statistics).sum(0) for layer, statistics in moments.items()}
    masks = Masks(model.units())
    for units, narrow, *both in zip(masks.units, other.units(), masks.heads, masks.dimensions, strict=True):
        axis = int(units.kind == "mlp")
        ranked = scores[units.name].view(units.shape[axis], -1).sum(1).argsort(descending=True)
        both[axis][ranked[narrow.shape[axis] :]] = 0
    model.slice(masks)
    model.save(out)


def scores_of(model: str | Path) -> list[str]:
    cache = WORK / "cache"
    classes = vlmprune.evaluate(model, "imagenet1k", limit=250, templates=["a photo of a {}."], cache=cache)
    retrieval = vlmprune.evaluate(model, "coco", limit=150, cache=cache)
    found = (classes, "top1"), (retrieval, "tr@1"), (retrieval, "ir@1")
    return [f"{each.metrics[metric]:.1f}" for each, metric in found]


def main() -> None:
    models: dict[str, str | Path] = {"dense": DENSE, "tether": WORK / "tether", "wanda": WORK / "wanda"}
    if not (WORK / "tether").exists():
        vlmprune.prune(DENSE, "tether", WORK / "tether", flops=0.3, samples=128)
    if not (WORK / "wanda").exists():
        cut_like(WORK / "tether", WORK / "wanda")
    scores = {name: scores_of(model) for name, model in models.items()}
    loaded = {name: vlmprune.load(model) for name, model in models.items()}
    meters = {n: Meter.of(m, counted(m, open_source("photos"), None, BATCH, 0), BATCH) for n, m in loaded.items()}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for name, meter in [*meters.items()] * ROUNDS:
        assert isinstance(meter, EncoderMeter)
        start = clock(meter.model.device)
        meter.infer()
        seconds[name].append(clock(meter.model.device) - start)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["method", "device", "imagenet", "tr@1", "ir@1", "gmacs", "m_parameters", "ms_per_pair"])
    for name, meter in meters.items():
        costs = meter.macs() / 1e9, meter.model.parameter_count / 1e6, 1e3 * median(seconds[name]) / BATCH
        writer.writerow([name, device_name(meter.model.device), *scores[name], *(f"{n:.4g}" for n in costs)])


if __name__ == "__main__":
    main()
