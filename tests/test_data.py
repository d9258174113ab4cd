"""Files as people save them, and the benchmarks' official layouts."""

import hashlib
import json
import pickle
import shutil
from dataclasses import replace

import datasets
import numpy as np
import pytest
import torchvision
from conftest import encoded, picture
from PIL import Image
from scipy.io import savemat

from vlmprune import UserError
from vlmprune.core.definitions import find_dataset
from vlmprune.core.protocol import PUBLISHED, STANDARD
from vlmprune.data.calibration import draw
from vlmprune.data.images import check_images, decode, frame
from vlmprune.data.items import Item
from vlmprune.data.sources import Dataset, open_source

EXPECTED = [("a.png", ("a cat, asleep", "a pet")), ("é b.png", ("a dog",))]


def contents(source):
    return [(item.id, item.captions) for item in source.items]


def save(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(picture(seed)))


def with_rows(name, rows):
    """A dataset whose official row count is cut down to a test's size."""
    dataset = Dataset.named(name)
    splits = {dataset.split_name: dataset.split.model_copy(update={"rows": rows})}
    return replace(dataset, definition=dataset.definition.model_copy(update={"splits": splits}))


@pytest.mark.parametrize(
    "text",
    [
        'file_name,caption\na.png,"a cat, asleep"\né b.png,a dog\na.png,a pet\n',
        "\ufeffFile Name;Caption\r\na.png;a cat, asleep\r\n;\r\n\r\né b.png;a dog\r\na.png;a pet",
        "My pets, 2026\n\nIMAGE\tTEXT\t\na.png\ta cat, asleep\t\n.\\é b.png\t a dog \t\na.png\ta pet\t\n",
        'sep=,\n"caption", "file_name"\n"a cat, asleep", "a.png"\n"a dog", "é b.png"\n"a pet", "./a.png"\n',
    ],
)
def test_caption_files_in_any_usual_form(text, tmp_path):
    (tmp_path / "metadata.csv").write_bytes(text.encode())
    assert contents(open_source(tmp_path)) == EXPECTED


def test_spellings_of_a_class_are_one_class(tmp_path):
    rows = ["file_name,label", "a.png,Sea_lion", "b.png,sea lion.", "c.png,caf\u00e9", "d.png,cafe\u0301"]
    (tmp_path / "metadata.csv").write_bytes("\n".join(rows).encode())
    source = open_source(tmp_path)
    assert source.labels() == [1, 1, 0, 0]
    assert source.with_classes(["sea lion", "Café"], "a list in another order").classes == source.classes


def test_json_lines(tmp_path):
    lines = [json.dumps({"file_name": name, "caption": list(captions)}) for name, captions in EXPECTED]
    (tmp_path / "pairs.jsonl").write_text("\n\n".join(lines))
    assert contents(open_source(tmp_path / "pairs.jsonl")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file_name,caption\na.png,a cat, asleep", "line 2: it has more cells"),
        (b'file_name,caption\na.png,"a cat\nb.png,a dog', "unexpected end of data"),
        (b"picture,caption\na.png,a cat", "no column named 'image' or 'file_name'. It has: picture, caption"),
        (b"file_name,label\na.png,cat\na.png,dog", "two different labels"),
        (b"file_name,label\na.png,0\nb.png,10\nc.png,n/a", "numbers, except for 'n/a'"),
        (b"file_name,caption\n", "lists no images"),
        (b"", "is empty"),
        ("file_name,caption\na.png,café".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_ambiguous_files_name_the_cause(content, message, tmp_path):
    (tmp_path / "metadata.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_source(tmp_path)


def test_class_folders_are_read_as_datasets_reads_them(labelled, tmp_path):
    theirs = datasets.load_dataset("imagefolder", data_dir=labelled, split="train", cache_dir=tmp_path / "hf")
    theirs.map(lambda row: {"image": {"bytes": encoded(row["image"])}}).to_parquet(tmp_path / "all.parquet")
    folder = shutil.copytree(labelled, tmp_path / "pets")
    for litter in (".DS_Store", "red/Thumbs.db", "red/._02.png", "__MACOSX/red/02.png"):
        save(folder / litter)
    (folder / "red" / "02.png").rename(folder / "red" / "02.PNG")
    for source in (open_source(folder), open_source(tmp_path / "all.parquet")):
        assert (source.classes, source.labels()) == (theirs.features["label"].names, list(theirs["label"]))
        assert [decode(item).tobytes() for item in source.items] == [image.tobytes() for image in theirs["image"]]


def test_parquet_with_a_row_per_caption_and_numbered_classes(tmp_path):
    features = {"image": datasets.Image(), "caption": datasets.Value("string")}
    features["label"] = datasets.ClassLabel(names=["0", "1", "10"])
    rows = {"image": [{"bytes": encoded(picture(seed))} for seed in (0, 1, 0)], "caption": [*"abc"], "label": [2, 1, 2]}
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(tmp_path / "pairs.parquet")
    source = open_source(tmp_path / "pairs.parquet").with_captions_joined()
    assert (source.captions(), source.labels()) == ([("a", "c"), ("b",)], [10, 1])


def test_splits_are_not_taken_for_classes(tmp_path):
    save(tmp_path / "train" / "cat" / "a.png")
    save(tmp_path / "test" / "cat" / "b.png")
    with pytest.raises(UserError, match="holds splits"):
        open_source(tmp_path)


@pytest.mark.parametrize("content", [b"", b"not an image", encoded(picture(0, (300, 300)), "JPEG")[:-900]])
def test_an_unreadable_image_is_named(content, tmp_path):
    (tmp_path / "broken.jpg").write_bytes(content)
    with pytest.raises(UserError, match=r"broken\.jpg"):
        check_images(open_source(tmp_path))


def test_images_come_upright_in_eight_bits(tmp_path):
    deep = Image.fromarray(np.full((4, 4), 0x8000, np.uint16))
    assert decode(Item("deep", lambda: encoded(deep))).getpixel((0, 0)) == (128, 128, 128)
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0, (40, 20)).save(tmp_path / "turned.jpg", exif=exif)
    assert decode(Item("turned", (tmp_path / "turned.jpg").read_bytes)).size == (20, 40)


def test_the_published_crop_takes_224_of_256():
    image = picture(0, (256, 300))
    assert frame(image, "crop", 224).tobytes() == image.crop((16, 38, 240, 262)).tobytes()


def test_calibration_is_seeded_nested_and_paired(captioned, labelled):
    source = open_source(captioned)
    few, more, other = draw(source, 4, 0, STANDARD), draw(source, 8, 0, STANDARD), draw(source, 4, 1, STANDARD)
    assert few.items == more.items[:4] != other.items
    assert few.texts == [item.captions[0] for item in few.items]
    prompts = draw(open_source(labelled), 3, 0, STANDARD)
    assert prompts.texts == [f"a photo of a {item.id.split('/')[0]}." for item in prompts.items]
    first, again = ([image.tobytes() for image in draw(source, 4, 0, PUBLISHED).images(32)] for _ in range(2))
    assert first == again != [frame(decode(item), "squash", 32).tobytes() for item in few.items]
    with pytest.raises(UserError, match="fewer than the 13"):
        draw(source, 13, 0, STANDARD)


def test_imagenet_layout(tmp_path):
    for rank in range(1000):
        save(tmp_path / "imagenet1k" / "val" / f"n{rank:08}" / "x.JPEG")
    source = with_rows("imagenet1k", 1000).on_disk(tmp_path)
    assert (source.labels(), source.classes[0]) == (list(range(1000)), "tench")
    with pytest.raises(UserError, match="has 1,000 images, but imagenet1k/test has 50,000"):
        Dataset.named("imagenet1k").on_disk(tmp_path)


def test_flowers_layout(tmp_path):
    for number in (1, 2, 3):
        save(tmp_path / "jpg" / f"image_{number:05}.jpg", number)
    savemat(tmp_path / "imagelabels.mat", {"labels": np.array([[77, 5, 1]], np.uint8)})
    savemat(tmp_path / "setid.mat", {"tstid": np.array([[3, 1]], np.uint16)})
    source = with_rows("flowers102", 2).in_folder(tmp_path)
    assert [source.classes[label] for label in source.labels()] == ["passion flower", "pink primrose"]
    assert decode(source.items[1]).tobytes() == picture(3).tobytes()


@pytest.mark.parametrize(("name", "folder"), [("coco", "val2014"), ("flickr30k", "flickr30k-images")])
def test_karpathy_and_blip_layouts(name, folder, tmp_path):
    entries = [
        {"filename": f"{split}.jpg", "split": split, "sentences": [{"raw": "one"}, {"raw": "two"}]}
        | ({"filepath": folder} if name == "coco" else {})
        for split in ("test", "val", "restval")
    ]
    (tmp_path / f"dataset_{name}.json").write_text(json.dumps({"images": entries}))
    test, train = ([(f"{folder}/{split}.jpg", ("one", "two"))] for split in ("test", "restval"))
    for _ in ("Karpathy's", "BLIP's"):
        assert contents(with_rows(name, 1).in_folder(tmp_path)) == test
        assert contents(Dataset.named(name, "calib").in_folder(tmp_path)) == train
        assert contents(open_source(tmp_path, "calib")) == train
        stem = "coco_karpathy" if name == "coco" else name
        (tmp_path / f"dataset_{name}.json").write_text("{}")
        (tmp_path / f"{stem}_test.json").write_text(json.dumps([{"image": test[0][0], "caption": ["one", "two"]}]))
        (tmp_path / f"{stem}_train.json").write_text(
            json.dumps([{"image": train[0][0], "caption": c} for c in test[0][1]])
        )


def test_cifar_is_unpickled_only_with_the_official_checksum(tmp_path, monkeypatch):
    folder, pixels = tmp_path / "cifar-10-batches-py", np.asarray(picture(0, (32, 32)))
    folder.mkdir()
    files = {
        "test_batch": {"data": pixels.transpose(2, 0, 1).reshape(1, -1), "labels": [3]},
        "batches.meta": {"label_names": find_dataset("cifar10").classes},
    }
    for name, content in files.items():
        (folder / name).write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match="official download"):
        with_rows("cifar10", 1).in_folder(tmp_path)
    md5, cifar = {n: hashlib.md5((folder / n).read_bytes()).hexdigest() for n in files}, torchvision.datasets.CIFAR10
    monkeypatch.setattr(cifar, "train_list", [])
    monkeypatch.setattr(cifar, "test_list", [["test_batch", md5["test_batch"]]])
    monkeypatch.setitem(cifar.meta, "md5", md5["batches.meta"])
    source = with_rows("cifar10", 1).in_folder(tmp_path)
    assert (source.classes[source.labels()[0]], decode(source.items[0]).tobytes()) == ("cat", pixels.tobytes())


def test_the_demo_calibrates_apart_from_its_test_images():
    tests = [check_images(open_source(f"{name}/demo")) for name in ("cifar10", "cifar100", "imagenet1k")]
    calibration = check_images(open_source("photos", "calib"))
    assert [len(each) for each in [*tests, calibration]] == [20, 20, 20, 16]
    assert set(calibration).isdisjoint(digest for each in tests for digest in each)


def test_a_slice_never_passes_for_the_whole_benchmark(slices):
    assert len(Dataset.named("cifar10").on_disk(slices).items) == 1000
    assert Dataset.named("cifar10").on_disk(slices, whole=True) is None
