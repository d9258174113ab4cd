"""GQA, MME, TextVQA and MMBench: look-alikes of their layouts and hub copies, with scores worked by hand."""

import base64
import csv

import pytest
from conftest import encoded, picture
from lookalikes import write
from test_questions import Chat, build, item, subject, values

from vlmprune import UserError
from vlmprune.data.items import Question
from vlmprune.data.official import LAYOUTS
from vlmprune.data.official_questions import HUB_READERS
from vlmprune.data.sources import open_source


def scored(name, source, replies):
    """`replies` must have exactly the prompts that are shown."""
    task = build(name, source)
    assert set(task.texts) == set(replies)
    return values(task.score(task.run(subject(Chat(lambda image, text: replies[text])))))


def embedded(seed):
    return {"bytes": encoded(picture(seed)), "path": f"{seed}.png"}


def test_gqa(tmp_path):
    rows = [("n1", "Who?", "man"), ("n2", "Where?", "left"), ("n1", "How many?", "two"), ("n2", "What?", "cat")]
    rows = [{"imageId": image, "question": question, "answer": answer} for image, question, answer in rows]
    write(tmp_path / "testdev_balanced_questions.json", dict(enumerate(rows)))
    for seed in (1, 2):
        write(tmp_path / "images" / f"n{seed}.jpg", seed)
    hub = [
        write(tmp_path / "testdev_balanced_images/0.parquet", [{"id": f"n{n}", "image": embedded(n)} for n in (2, 1)]),
        write(tmp_path / "testdev_balanced_instructions/0.parquet", rows),
    ]
    for source in (LAYOUTS["gqa"](tmp_path, "test"), HUB_READERS["gqa"](hub)):
        assert [len(each.questions) for each in source.items] == [2, 2]
        replies = {"Who?": "Man.", "Where?": "left", "How many?": "2", "What?": "a cat"}
        assert scored("gqa", source, replies) == {"accuracy": 50}
    assert HUB_READERS["gqa"](hub).items[0].read() == embedded(1)["bytes"]
    with pytest.raises(UserError, match="only test items"):
        open_source(tmp_path, "calib")


def test_textvqa(tmp_path):
    first = {"image_id": "a", "question": "Whose?", "answers": ["joe's"] * 2 + ["bob"] * 8}
    second = {"image_id": "b", "question": "How much?", "answers": ["1000"] * 10}
    words = {"a": ["JOE'S", "Bar"], "b": []}
    write(tmp_path / "TextVQA_0.5.1_val.json", {"data": [first, second]})
    with pytest.raises(UserError, match="Rosetta"):
        LAYOUTS["textvqa"](tmp_path, "test")
    found = [{"image_id": name, "ocr_tokens": tokens} for name, tokens in words.items()]
    write(tmp_path / "TextVQA_Rosetta_OCR_v0.2_val.json", {"data": found})
    for seed, name in enumerate(words):
        write(tmp_path / "train_images" / f"{name}.jpg", seed)
    hub = [row | ocr | {"image": embedded(n)} for n, (row, ocr) in enumerate(zip([first, second], found, strict=True))]
    for source in (LAYOUTS["textvqa"](tmp_path, "test"), open_source(write(tmp_path / "hub.parquet", hub))):
        replies = {"Whose?\nReference OCR token: JOE'S, Bar": "Joe 's?", "How much?": "1,000"}
        assert scored("textvqa", source, replies) == {"accuracy": pytest.approx(80)}


def test_mme(tmp_path):
    places = dict.fromkeys(["color/0", "color/1", "OCR/0", "code_reasoning/0"], ("", ""))
    places["OCR/0"] = ("images/", "questions_answers_YN/")
    hub = []
    for seed, (name, (images, texts)) in enumerate(places.items()):
        category, stem = name.split("/")
        lines = [(f"{name} {answer}? Please answer yes or no.", answer) for answer in ("Yes", "No")]
        folder = tmp_path / "MME_Benchmark_release_version" / category
        write(folder / f"{images}{stem}.png", seed)
        write(folder / f"{texts}{stem}.txt", "".join(f"{question}\t{answer}\n" for question, answer in lines))
        shared = {"question_id": name, "image": embedded(seed), "category": category}
        hub += [shared | {"question": question, "answer": answer} for question, answer in lines]
    said = ["Yes, it is", "no", "yes", "yes", "It is", "Not so", "yes", "No."]
    replies = {row["question"].partition(" Please")[0]: reply for row, reply in zip(hub, said, strict=True)}
    expected = {"score_color": 75 + 50, "score_ocr": 50, "score_code_reasoning": 200}
    expected |= {"perception": 175, "cognition": 200, "total": 375, "unparsed": 12.5}
    for source in (LAYOUTS["mme"](tmp_path, "test"), open_source(write(tmp_path / "hub.parquet", hub))):
        assert scored("mme", source, replies) == pytest.approx(expected)
        assert sorted(build("mme", source, limit=3).pairs) == [0, 0, 1, 1]
    with pytest.raises(UserError, match="not one of a pair"):
        build("mme", open_source(write(tmp_path / "odd.parquet", hub[1:])))


def test_mmbench(tmp_path):
    columns = ["index", "question", "hint", "A", "B", "C", "D", "answer"]
    rows = [
        [7, "Pet?", "", "cat", "dog", "", "", "A"],
        [8, "Size?", "Look.", "S", "M", "L", "", "C"],
        [1000007.0, "Pet?", "", "dog", "cat", "", "", "B"],
        [1000008, "Size?", "Look.", "M", "L", "S", "", "B"],
    ]
    large = base64.b64encode(encoded(picture(0, (300, 300)), "BMP")).decode()
    with (tmp_path / "mmbench_dev_20230712.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([[*columns, "image"], *([*row, large] for row in rows)])
    hub = [{c: cell or "nan" for c, cell in zip(columns, row, strict=True)} | {"image": embedded(0)} for row in rows]
    replies = {"Pet?\nA. cat\nB. dog": "A", "Pet?\nA. dog\nB. cat": "B. cat"}
    replies |= {"Look.\nSize?\nA. S\nB. M\nC. L": "C", "Look.\nSize?\nA. M\nB. L\nC. S": "D"}
    for source in (LAYOUTS["mmbench"](tmp_path, "test"), open_source(write(tmp_path / "hub.parquet", hub))):
        assert scored("mmbench", source, replies) == {"accuracy": 50, "accuracy_by_rotation": 75, "unparsed": 25}
        assert build("mmbench", source, limit=1).groups == [0, 0]
    with pytest.raises(UserError, match="use --task choices"):
        build("mmbench", [item(0, Question("Pet?", ("cat",), ("cat", "dog"), 0))])
