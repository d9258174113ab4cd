"""Splits to train and select on, and conversations in LLaVA's format."""

import json

import lookalikes
import pytest
from conftest import encoded, picture
from test_data import save, with_rows

from vlmprune import UserError
from vlmprune.data.sources import Dataset, open_source


def names(source):
    return [item.id for item in source.items]


def talk(*texts, first=0):
    return [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(texts, first)]


@pytest.mark.parametrize(("name", "blips"), [("coco", "coco_karpathy"), ("flickr30k", "flickr30k")])
def test_karpathys_splits_stay_apart(name, blips, tmp_path):
    entries = [
        {"filepath": "all", "filename": split, "split": split, "sentences": [{"raw": "one"}]}
        for split in ("train", "val", "test", "restval")
    ]
    (tmp_path / f"dataset_{name}.json").write_text(json.dumps({"images": entries}))
    assert names(with_rows(f"{name}/train", 2).in_folder(tmp_path)) == ["all/train", "all/restval"]
    assert names(with_rows(f"{name}/val", 1).in_folder(tmp_path)) == names(open_source(tmp_path, "val")) == ["all/val"]
    (tmp_path / f"dataset_{name}.json").unlink()
    (tmp_path / f"{blips}_val.json").write_text(json.dumps([{"image": "b", "caption": ["one"]}]))
    assert names(open_source(tmp_path, "val")) == ["b"]
    with pytest.raises(UserError, match=f"has 1 images, but {name}/val has"):
        Dataset.named(name, "val").in_folder(tmp_path)


@pytest.mark.parametrize(
    ("file", "dataset", "has", "asked"),
    [
        ("flickr30k_test.json", "flickr30k", "test", "train"),
        ("coco_karpathy_train.json", None, "train", "val"),
        ("v2_OpenEnded_mscoco_train2014_questions.json", None, "train", "val"),
        ("v2_OpenEnded_mscoco_train2014_questions.json", "vqav2", "train", "val"),
        ("region_descriptions.json", None, "train", "val"),
        ("llava_v1_5_mix665k.json", None, "train", "val"),
        ("testdev_balanced_questions.json", None, "test", "train"),
        ("setid.mat", "flowers102", "test", "train"),
        ("val/n01/a.png", "imagenet1k", "test", "train"),
    ],
)
def test_no_split_stands_in_for_another(file, dataset, has, asked, tmp_path):
    save(tmp_path / "images" / "a.png")
    save(tmp_path / file)
    with pytest.raises(UserError, match=f"has only {has} items, and no {asked} split"):
        open_source(tmp_path, asked, dataset)


def test_a_split_that_is_not_on_disk_comes_from_the_hub_or_is_named(hub, tmp_path):
    lookalikes.nlvr2(tmp_path / "nlvr2", "dev")
    with pytest.raises(UserError, match="has only val items, and no train split"):
        open_source(tmp_path / "nlvr2", "train")
    with pytest.raises(UserError, match="Cannot get the dataset 'pingzhili/nlvr2'"):
        Dataset.named("nlvr2/train").load(tmp_path)
    with pytest.raises(UserError, match=r"coco/val is not on the hub\. Get train2014/"):
        Dataset.named("coco/val").load(tmp_path)


def test_ones_own_table_serves_where_the_benchmark_lacks_the_split(tmp_path):
    (tmp_path / "mine.csv").write_text("image,question,answer\na.png,What?,cat")
    assert names(open_source(tmp_path / "mine.csv", "val", "vqav2")) == ["a.png"]


def test_scienceqas_splits(hub, tmp_path):
    problems = {str(n): lookalikes.problem(n) | {"image": "image.png"} for n in range(3)}
    (tmp_path / "problems.json").write_text(json.dumps(problems))
    (tmp_path / "pid_splits.json").write_text(json.dumps({"train": ["0"], "val": ["1"], "test": ["2"]}))
    found = [names(open_source(tmp_path, split)) for split in ("train", "val")]
    assert found == [["images/train/0/image.png"], ["images/val/1/image.png"]]
    for split, rows in (("train", 3), ("validation", 2), ("test", 4)):
        lookalikes.scienceqa_hub(hub("scienceqa"), split, rows)
    assert [with_rows(f"scienceqa/{s}", n).load(None).size for s, n in (("train", 3), ("val", 2))] == [3, 2]


def test_conversations_keep_their_records_turns_and_text(tmp_path):
    folder = tmp_path / "llava-instruct"
    save(folder / "coco" / "a.jpg", 3)
    records = [
        {"id": 1, "image": "coco/a.jpg", "conversations": talk("<image>\nWhere?", "[0.1, 0.2]", " And?", "a | b\n")},
        {"id": 1, "image": "coco/a.jpg", "conversations": talk("Who?\n<image>", "cafe\u0301")},
        {"id": "x", "model": "", "conversations": talk("Hello.", "1 + 1?", "2", "Thanks.", first=1)},
    ]
    for name in ("llava_v1_5_mix665k.json", "train.json"):
        (folder / name).write_text(json.dumps(records))
    named = Dataset.named("llava-instruct", "train").load(tmp_path)
    for source in (named, open_source(folder, "train"), open_source(folder / "train.json")):
        assert [[(q.text, *q.answers) for q in item.questions] for item in source.items] == [
            [("Where?", "[0.1, 0.2]"), (" And?", "a | b\n")],
            [("Who?", "cafe\u0301")],
            [("1 + 1?", "2")],
        ]
        assert [item.has_image and item.read() for item in source.items] == [*[encoded(picture(3))] * 2, False]
        assert len(set(names(source))) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"image": "a.png"}\n{"image": "b.png"}', r"is not JSON .* is a \.jsonl file"),
        ([], "holds no list of records"),
        ([{"conversations": talk("a", "b")}, {"image": "a.png"}], "record 2 has no 'conversations'"),
        ([{"conversations": talk("a") + talk("b", "c")}], "not questions and replies"),
        ([{"conversations": talk("a")}], "not questions and replies"),
        ([{"conversations": talk("a", None)}], "record 1: a turn lacks a text"),
        ([{"conversations": [{"role": "user", "content": "a"}]}], "a turn lacks a text under 'from' or 'value'"),
        ([{"conversations": [{"from": "system", "value": "a"}]}], "a turn is from 'system'"),
        ([{"image": ["a.png", "b.png"], "conversations": talk("a", "b")}], "not one file name"),
    ],
)
def test_faulty_conversations_name_the_cause(content, message, tmp_path):
    (tmp_path / "mine.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(UserError, match=message):
        open_source(tmp_path / "mine.json")
