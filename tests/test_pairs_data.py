"""Pairs of images: NLVR2 in each of its forms, and tables as people save them."""

import json

import datasets
import lookalikes
import pytest
from conftest import encoded, picture
from test_data import save, with_rows
from test_questions import build

from vlmprune import UserError
from vlmprune.data.images import check_images
from vlmprune.data.sources import Dataset, open_source

A, B = encoded(picture(0)), encoded(picture(1))
EXPECTED = [(A, B, "Two cats, asleep.", ("true",), ""), (B, A, "A dog | none", ("false",), "")]


def contents(source):
    return [(item.read(), item.read_right(), q.text, q.answers, q.key) for item in source.items for q in item.questions]


@pytest.fixture(autouse=True)
def images(tmp_path):
    save(tmp_path / "a.png", 0)
    save(tmp_path / "more" / "b.png", 1)


@pytest.mark.parametrize(
    "text",
    [
        'left,right,sentence,label\na.png,more/b.png,"Two cats, asleep.",True\nmore/b.png,a.png,A dog | none,FALSE',
        "Pairs, 2026\n\nStatement;Image1;Image0;Label\r\nTwo cats, asleep.;more\\b.png;a.png;1.0\r\n;;;\r\n"
        "A dog | none;a.png;./more/b.png;0",
        "Image 1\tImage 2\ttext\tanswer\na.png\tmore/b.png\tTwo cats, asleep.\t Yes\n"
        "more/b.png\ta.png\tA dog | none\tno",
    ],
)
def test_pairs_in_any_usual_form(text, tmp_path):
    (tmp_path / "metadata.csv").write_bytes(text.encode())
    assert contents(open_source(tmp_path)) == EXPECTED


def test_json_lines_and_parquet_whose_first_class_is_true(tmp_path):
    rows = [
        {"left": "a.png", "right": "more/b.png", "sentence": EXPECTED[0][2], "label": True},
        {"left": "more/b.png", "right": "a.png", "sentence": EXPECTED[1][2], "label": 0},
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = datasets.Dataset.from_list([row | {"label": at} for at, row in enumerate(rows)])
    table.cast_column("label", datasets.ClassLabel(names=["True", "False"])).to_parquet(tmp_path / "pairs.parquet")
    assert contents(open_source(tmp_path / "pairs.jsonl")) == contents(open_source(tmp_path / "pairs.parquet"))
    assert contents(open_source(tmp_path / "pairs.jsonl")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("left,right,sentence,label\na.png,a.png,Cats.,maybe", "entry 1 has the label 'maybe'"),
        ("left,right,sentence,label\na.png,a.png,Cats.,2", "has the label '2'"),
        ("left,right,sentence,label\na.png,,Cats.,1", "names no right image"),
        ("left,right,sentence,label\na.png,a.png,,1", "has no statement"),
        ("left,right,claim,label\na.png,a.png,Cats.,1", "no column named 'sentence' or 'statement'"),
        ("first,second,sentence,label\na.png,a.png,Cats.,1", "Pairs need 'left' and 'right'"),
        ("left,right,sentence,label\na.png,lost.png,Cats.,1", r"\(right\).*lost\.png"),
    ],
)
def test_faulty_pairs_name_the_cause(text, message, tmp_path):
    (tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        check_images(open_source(tmp_path / "pairs.csv"))


def test_open_questions_refuse_pairs(tmp_path):
    (tmp_path / "pairs.csv").write_text("left,right,sentence,label\na.png,a.png,Cats.,1")
    with pytest.raises(UserError, match="Use --task nlvr"):
        build("vqa", open_source(tmp_path / "pairs.csv"))


def test_the_edges_of_a_box_are_no_pair(tmp_path):
    (tmp_path / "boxes.csv").write_text("image,left,right,caption\na.png,3,40,a cat")
    (item,) = open_source(tmp_path / "boxes.csv").items
    assert (item.captions, item.read_right) == (("a cat",), None)


@pytest.mark.parametrize(
    ("split", "official", "blips", "hubs"),
    [("train", "train", "train", "train"), ("val", "dev", "dev", "validation"), ("test", "test1", "test", "test")],
)
def test_nlvr2_in_each_of_its_forms(split, official, blips, hubs, hub, tmp_path):
    folder, images = tmp_path / "nlvr2", lookalikes.pictures()
    entries = lookalikes.nlvr2(folder, official)
    expected = [
        (*images[4 * n + 2 * pair :][:2], f"Sentence {s} of set {n}.", (truth,), f"{official}-{n}-{s}")
        for n in range(2)
        for pair, s, truth in [(0, 0, "true"), (0, 1, "false"), (1, 0, "false"), (1, 1, "true")]
    ]
    dataset = with_rows(f"nlvr2/{split}", 8)
    assert contents(dataset.load(tmp_path)) == contents(open_source(folder, split)) == expected
    assert contents(open_source(folder / f"{official}.json")) == expected
    with pytest.raises(UserError, match=f"has 8 questions, but nlvr2/{split} has"):
        Dataset.named("nlvr2", split).load(tmp_path)

    (folder / f"{official}.json").unlink()
    listed = [
        {"images": [f"{official}/{entry['identifier'][:-2]}-img{side}.png" for side in range(2)]}
        | {"sentence": entry["sentence"], "label": entry["label"]}
        for entry in entries
    ]
    (folder / f"nlvr_{blips}.json").write_text(json.dumps(listed))
    assert contents(open_source(folder, split)) == expected
    next(folder.rglob("*-1-0-img1.png")).unlink()
    with pytest.raises(UserError, match=f"lacks 1 of the images .* such as {official}-1-0-img1.png"):
        open_source(folder, split)

    rows = [e | {"image0": {"bytes": x[0]}, "image1": {"bytes": x[1]}} for e, x in zip(entries, expected, strict=True)]
    table = datasets.Dataset.from_list(rows).cast_column("image0", datasets.Image())
    table.cast_column("image1", datasets.Image()).to_parquet(hub("nlvr2") / "data" / f"{hubs}-00000-of-00001.parquet")
    assert contents(dataset.load(None)) == expected
