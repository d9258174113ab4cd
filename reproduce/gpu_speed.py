"""Times the papers' models at full size, with random weights. It needs a GPU with 48 GB, and no network.

    python reproduce/gpu_speed.py > results/v1/gpu-speed.csv

Each job runs once. Loading and saving are not timed, and decoding the photographs is.
"""

import csv
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import full_size
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import vlmprune
from vlmprune.api.calibrating import calibration
from vlmprune.core.budget import Budget
from vlmprune.core.cache import Cache
from vlmprune.core.protocol import STANDARD
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.eval.subject import Subject
from vlmprune.models.checkpoint import locate
from vlmprune.models.dual import DualEncoder
from vlmprune.models.loading import Runtime, clock, load_model
from vlmprune.pruning.memory import plan_memory
from vlmprune.pruning.method import Job, Method, Pruner
from vlmprune.runner.timing import device_name, watching

ONE_SHOT = ("magnitude", "wanda", "sparsegpt", "multiflow", "porta", "porta-released")
TRAINED = ("upop", "madtp", "comp")
PHOTOGRAPHS, PAIRS, BATCH, STEPS = 4096, 256, 64, 16
Row = dict[str, str | float]


def pruning(model: Path, photos: Path) -> Iterator[Row]:
    """Both towers at 60%."""
    checkpoint, runtime = locate(model), Runtime.choose()
    pairs = calibration(STANDARD, photos / "captions.csv", PAIRS, 0, [])
    for name in ONE_SHOT:
        job = Job(checkpoint, runtime, Method.read(name, "standard"), Budget(0.6), ("vision", "text"), pairs)
        job.states()  # reads the weights' files for their digest
        pruner = Pruner(load_model(checkpoint, runtime), Cache(None))
        with watching(runtime.device) as readings:
            pruner.run(job)
        planned = plan_memory(job, pruner.model, PAIRS) / 1e9
        del pruner
        yield {"job": f"{name}, {PAIRS} pairs", "dtype": runtime.dtype, "planned_gigabytes": planned, **readings}


def embedding(model: Path, photos: Path) -> Iterator[Row]:
    """`busy` is the share of the time that the forward passes take by themselves."""
    items, runtime = open_source(photos / "captions.csv").items, Runtime.choose(dtype="bfloat16")
    loaded = load_model(locate(model), runtime)
    assert isinstance(loaded, DualEncoder)
    batch = torch.stack([loaded.resize(decode(item)) for item in items[: runtime.batch_size]]).to(runtime.device)
    loaded.embed_pixels(batch)
    with watching(runtime.device) as alone:
        for _ in range(0, len(items), len(batch)):
            loaded.embed_pixels(batch)
    with watching(runtime.device) as readings:
        subject = Subject.as_it_is(loaded, runtime)
        subject.embed_images(items, [item.id for item in items], "model", "Photographs")
    busy = alone["seconds"] / readings["seconds"]
    yield {"job": f"embedding {len(items)} images", "dtype": runtime.dtype, "busy": busy, **readings}


def training(model: Path, photos: Path) -> Iterator[Row]:
    """The median step on the way to half the MACs, with the `paper` profile's checkpointing."""
    device, ends = Runtime.choose().device, list[float]()
    for name in TRAINED:
        ends.clear()
        settings = {"train.batch": BATCH, "train.checkpointing": True} | ({"stages": 4} if name == "comp" else {})
        with register_optimizer_step_post_hook(lambda *_: ends.append(clock(device))), watching(device) as readings:
            vlmprune.prune(
                model,
                name,
                model.with_name(name),
                flops=0.5,
                task="nlvr",
                train=photos / "train.csv",
                val=photos / "val.csv",
                steps=STEPS,
                samples=BATCH,
                settings=settings,
                dtype="bfloat16",
                batch_size=BATCH // 2,
            )
        seconds = median(end - start for start, end in pairwise(ends))
        yield {"job": f"{name}, a step of {BATCH} pairs", "dtype": "bfloat16", **readings, "seconds": seconds}


def main() -> None:
    columns = ["model", "device", "job", "dtype", "seconds", "gigabytes", "planned_gigabytes", "busy"]
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()
    with TemporaryDirectory() as scratch:
        photos = full_size.photographs(Path(scratch, "photos"), PHOTOGRAPHS, held_out=BATCH)
        bigg, blip = full_size.bigg(Path(scratch, "CLIP-bigG")), full_size.blip_nlvr(Path(scratch, "BLIP-NLVR2"))
        for jobs, model in ((pruning, bigg), (embedding, bigg), (training, blip)):
            for row in jobs(model, photos):
                shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in row.items()}
                writer.writerow(shown | {"model": model.name, "device": device_name(Runtime.choose().device)})


if __name__ == "__main__":
    main()
