"""Questions as people save them, and in the benchmarks' own forms."""

import json

import datasets
import huggingface_hub
import lookalikes
import pyarrow.parquet
import pytest
from conftest import encoded, picture
from test_data import save, with_rows

from vlmprune import UserError
from vlmprune.core.protocol import STANDARD
from vlmprune.data.calibration import draw
from vlmprune.data.images import decode
from vlmprune.data.sources import Dataset, open_source

EXPECTED = [
    (True, "Which pet?", ("cat", "dog's owl", "no"), 1),
    (True, "Legs?", ("2", "4"), 1),
    (False, "Harder?", ("stone", "wool"), 0),
]


def contents(source):
    return [(item.has_image, q.text, q.choices, q.right) for item in source.items for q in item.questions]


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The folder that any download gives."""
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repo, **_: tmp_path / "hub")
    return tmp_path / "hub"


@pytest.mark.parametrize(
    "text",
    [
        "image,question,A,B,C,answer\na.png,Which pet?,cat,dog's owl,no,B\n"
        ",Harder?,stone,wool,,(a)\na.png,Legs?,2,4,,B",
        "Questions; 2026\n\nQuestion;Options;Answer;File Name\nWhich pet?;cat | dog's owl | no;1.0;a.png\n"
        "Legs?;2|4;1E+00;a.png\nHarder?;stone|wool;0;",
        "image\tquestion\tchoices\tanswer\na.png\tWhich pet?\t['cat', \"dog's owl\", 'no']\tDog's owl\n"
        "a.png\tLegs?\t[2, 4]\t4\n\tHarder?\t[stone, wool]\tstone",
    ],
)
def test_choices_in_any_usual_form(text, tmp_path):
    (tmp_path / "metadata.csv").write_text(text)
    source = open_source(tmp_path)
    assert (contents(source), len(source.items), source.size, source.unit) == (EXPECTED, 2, 3, "questions")


def test_json_lines_with_several_questions_a_row(tmp_path):
    _, texts, choices, rights = zip(*EXPECTED, strict=True)
    rows = [
        {"image": "a.png", "questions": texts[:2], "choices": choices[:2], "answers": rights[:2]},
        {"question": texts[2], "choices": choices[2], "answer": rights[2]},
    ]
    (tmp_path / "asked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert contents(open_source(tmp_path / "asked.jsonl")) == EXPECTED


def test_a_table_without_images_says_so_and_cannot_calibrate(tmp_path, capsys):
    (tmp_path / "asked.csv").write_text("picture;question;answer\na.png;What?;inn | cafe\u0301", encoding="utf-8")
    source = open_source(tmp_path / "asked.csv")
    assert source.answered()[0].answers == ("inn", "caf\u00e9")
    assert "come without images" in capsys.readouterr().err
    with pytest.raises(UserError, match="no images to calibrate on"):
        draw(source, None, 0, STANDARD)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Q,a|b,1\nQ,a|b,2", "entry 2: the answer '2' is none of its 2 choices"),
        ("Q,1|2|3,1", "could be numbers from 0 or the text of a choice. Give them as letters"),
        ("Q,B|A,A", "could be letters or the text of a choice"),
        ("Q,a or b,0", "2 to 26 choices"),
        ("Q,a||c,0", "choice number 2 is empty"),
        ("Q,,['a' 'b']", "not a list of texts"),
        (",a|b,0", "an answer but no question"),
    ],
)
def test_ambiguous_questions_name_the_cause(rows, message, tmp_path):
    (tmp_path / "asked.csv").write_text(f"question,choices,answer\n{rows}")
    with pytest.raises(UserError, match=message):
        open_source(tmp_path / "asked.csv")


def test_scienceqa_from_the_hub_and_in_its_own_layout(snapshot, tmp_path):
    lookalikes.scienceqa_hub(snapshot)
    hub = Dataset.named("scienceqa").load(None)
    folder = tmp_path / "scienceqa"
    save(folder / "images" / "test" / "4" / "image.png", 4)
    problems = {str(n): lookalikes.problem(n) | {"image": None if n % 2 else "image.png"} for n in range(4243)}
    (folder / "problems.json").write_text(json.dumps(problems))
    (folder / "pid_splits.json").write_text(json.dumps({"test": [*problems][:4241], "train": [*problems][4241:]}))
    official = Dataset.named("scienceqa").load(tmp_path, whole=True)
    assert (hub.answered(), contents(hub)) == (official.answered(), contents(official))
    assert (hub.size, len(hub.with_images().items)) == (4241, 2121)
    question = hub.answered()[10]
    assert (question.answers, question.grade, question.subject) == (("blue",), 11, "language science")
    assert (decode(official.items[4]).tobytes(), decode(hub.items[4]).size) == (picture(4).tobytes(), (32, 28))
    assert open_source(folder, "calib").size == 2
    lookalikes.scienceqa_hub(snapshot, rows=2017)
    with pytest.raises(UserError, match="has 2,017 questions, but scienceqa/test has 4,241"):
        Dataset.named("scienceqa").load(None)


def test_vqav2_from_the_hub_and_in_its_own_layout(snapshot, tmp_path):
    votes = [{"answer": "yes" if n else "no", "answer_confidence": "yes", "answer_id": n + 1} for n in range(10)]
    questions = [{"question_id": n, "image_id": image, "question": f"Is it {n}?"} for n, image in enumerate([7, 9, 7])]
    notes = [
        {"question_id": n, "answers": votes, "answer_type": "yes/no", "multiple_choice_answer": "yes"} for n in range(3)
    ]
    rows = [
        q | note | {"image": {"bytes": encoded(picture(q["image_id"]))}}
        for q, note in zip(questions, notes, strict=True)
    ]
    for shard, part in enumerate([rows[:2], rows[2:]]):
        table = datasets.Dataset.from_list(part).cast_column("image", datasets.Image())
        table.to_parquet(snapshot / "data" / f"validation-0000{shard}-of-00002.parquet")
    folder = tmp_path / "vqav2"
    for image in (7, 9):
        save(folder / "val2014" / f"COCO_val2014_00000000000{image}.jpg", image)
    (folder / "v2_OpenEnded_mscoco_val2014_questions.json").write_text(json.dumps({"questions": questions}))
    (folder / "v2_mscoco_val2014_annotations.json").write_text(json.dumps({"annotations": notes[::-1]}))
    (folder / "answer_list.json").write_text('["yes", "no"]')
    hub, official = (with_rows("vqav2", 3).load(root) for root in (None, tmp_path))
    for source in (hub, official):
        assert [[q.text for q in item.questions] for item in source.items] == [["Is it 0?", "Is it 2?"], ["Is it 1?"]]
        assert {(q.answers, q.answer_type) for q in source.answered()} == {(("no", *["yes"] * 9), "yes/no")}
        assert decode(source.items[1]).tobytes() == picture(9).tobytes()
    assert (hub.answers, official.answers) == (None, ["yes", "no"])
    with pytest.raises(UserError, match="has 3 questions, but vqav2/test has 214,354"):
        Dataset.named("vqav2").load(tmp_path)
    (folder / "v2_mscoco_val2014_annotations.json").write_text("[]")
    with pytest.raises(UserError, match="not the official annotation file"):
        Dataset.named("vqav2").load(tmp_path)


def test_visual_genome_calibrates_without_cocos_images(tmp_path):
    folder = lookalikes.visual_genome(tmp_path / "visual-genome", 3)
    pairs = draw(Dataset.named("visual-genome/calib").load(tmp_path), None, 0, STANDARD)
    assert sorted(zip([item.id for item in pairs.items], pairs.texts, strict=True)) == [
        ("VG_100K/2.jpg", "thing 0 of 2"),
        ("VG_100K/4.jpg", "thing 2 of 4"),
        ("VG_100K_2/3.jpg", "thing 1 of 3"),
    ]
    (folder / "image_data.json").write_text("[]")
    with pytest.raises(UserError, match="lists 0 images, but Visual Genome has 108,077"):
        open_source(folder, "calib")


def test_questions_calibrate_with_their_answers(tmp_path):
    pairs = draw(open_source(lookalikes.scienceqa_hub(tmp_path, rows=6)), None, 0, STANDARD)
    assert sorted(pairs.texts) == [
        f"Which colour is number {n}? {a}" for n, a in ((0, "red"), (2, "red"), (4, "green"))
    ]


def test_the_slices(slices):
    rows = pyarrow.parquet.read_table(slices / "scienceqa" / "test.parquet").to_pylist()
    assert contents(Dataset.named("scienceqa").on_disk(slices)) == [
        (row["has_image"], row["question"], tuple(row["choices"]), row["answer"]) for row in rows
    ]
    source = Dataset.named("vqav2").on_disk(slices)
    assert (len(source.items), source.size, {len(q.answers) for q in source.answered()}) == (680, 1047, {10})
    assert Dataset.named("scienceqa").on_disk(slices, whole=True) is None
