"""Times the encoder methods beside the dense model, as near to half the MACs as each can come.

    python reproduce/encoder_speed.py > results/v1/encoder-speed.csv

One batch of photographs, in float32, with their preparation and the choice of tokens. A few training steps are enough
to fix the shapes. The methods take turns, and each time is the median of the rounds. Use a quiet machine.
"""

import csv
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

import vlmprune
from vlmprune.api.calibrating import counted
from vlmprune.data.sources import open_source
from vlmprune.models.loading import clock
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.cost import EncoderMeter, Meter
from vlmprune.pruning.tokens import search
from vlmprune.runner.timing import device_name

MODELS = {"Salesforce/blip-vqa-base": "vqav2/demo", "google/siglip-base-patch16-224": "photos/calib"}
BATCH, ROUNDS, STEPS = 8, 7, 2


def meter_of(model: str | Path, source: str) -> EncoderMeter:
    loaded = vlmprune.load(model)
    meter = Meter.of(loaded, counted(loaded, open_source(source), None, BATCH, 0), BATCH)
    assert isinstance(meter, EncoderMeter)
    return meter


writer = csv.writer(sys.stdout, lineterminator="\n")
writer.writerow(["model", "device", "method", "gmacs", "ms_per_example"])
for name, source in MODELS.items():
    dense = meter_of(name, source)
    dense.start()
    runs = {"dense": (dense, dense.model.policy)}
    with TemporaryDirectory() as folder:
        for method in ("upop", "madtp"):
            out, settings = Path(folder, method), {"train.batch": 2, "train.checks": 1}
            vlmprune.prune(
                name,
                method,
                out,
                flops=0.5,
                train=source,
                calib=source,
                samples=BATCH,
                steps=STEPS,
                settings=settings,
                batch_size=BATCH,
            )
            meter = meter_of(out, source)
            runs[method] = meter, meter.model.policy
        runs |= {
            each: (dense, search(dense, TokenPolicy.read(each, each), 0.5).nearest())
            for each in ("random", "downscale")
        }
        seconds: dict[str, list[float]] = {method: [] for method in runs}
        for method, (meter, policy) in [*runs.items()] * ROUNDS:
            meter.model.follow(policy)
            start = clock(meter.model.device)
            with torch.no_grad():
                meter.infer()
            seconds[method].append(clock(meter.model.device) - start)
        for method, (meter, policy) in runs.items():
            meter.model.follow(policy)
            numbers = meter.macs() / 1e9, 1000 * median(seconds[method]) / BATCH
            writer.writerow([name, device_name(meter.model.device), method, *(f"{n:.4g}" for n in numbers)])
