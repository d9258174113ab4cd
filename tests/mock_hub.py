"""A stand-in for the hub's datasets."""

import io
import tarfile

import datasets
import huggingface_hub
import lookalikes
from conftest import encoded, picture

from vlmprune.data.sources import Dataset


def write_shards(folder, rows, kind, text):
    """WebDataset shards in CLIP_benchmark's layout. A few pictures repeat, to reach the real row count quickly."""
    folder.mkdir(parents=True)
    images = [encoded(picture(seed, (12, 10)), "JPEG") for seed in range(61)]
    for shard, keys in enumerate(
        [range(rows)] if folder.name == "train" else [range(rows // 2), range(rows // 2, rows)]
    ):
        with tarfile.open(folder / f"{shard}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for key in keys:
                for suffix, content in (("jpg", images[key % 61]), (kind, text(key).encode())):
                    member = tarfile.TarInfo(f"s{key:07}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def serve(monkeypatch, root):
    """Answers dataset downloads from folders under `root`, if the pinned revision is asked for."""

    def snapshot_download(repo, *, repo_type, revision, allow_patterns):
        if repo_type != "dataset" or not (root / repo / str(revision)).is_dir():
            raise FileNotFoundError(f"404 for {repo}")
        return root / repo / str(revision)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)


def place(root, name):
    split = Dataset.named(name).split
    return root / split.hub / str(split.revision)


def fill(root):
    """With look-alikes of the `paper` profiles' datasets, at their real row counts."""
    for name, column in (("cifar10", "label"), ("cifar100", "fine_label")):
        classes = Dataset.named(name).definition.classes
        features = {
            "img": datasets.Image(),
            column: datasets.ClassLabel(names=classes),
            "coarse_label": datasets.Value("int64"),
        }
        images = [{"bytes": encoded(picture(seed, (32, 32)))} for seed in range(50)]
        rows = {"img": images * 200, column: [i % len(classes) for i in range(10_000)], "coarse_label": [0] * 10_000}
        table = datasets.Dataset.from_dict(rows, datasets.Features(features))
        table.to_parquet(place(root, name) / "data" / "test-00000-of-00001.parquet")
    write_shards(place(root, "imagenet1k") / "test", 50_000, "cls", lambda key: str(key // 50))
    write_shards(place(root, "flowers102") / "test", 6149, "cls", lambda key: str(key % 102))
    (place(root, "flowers102") / "classnames.txt").write_text("\n".join(f"flower {index}" for index in range(102)))
    for name, sizes in (("coco", (5000, 2100)), ("flickr30k", (1000, 300))):
        for split, rows in zip(("test", "train"), sizes, strict=True):
            write_shards(
                place(root, name) / split, rows, "txt", lambda k: "\n".join(f"View {i} of {k}." for i in range(5))
            )
    lookalikes.scienceqa_hub(place(root, "scienceqa"))
    return root
