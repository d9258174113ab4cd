"""POPE: how replies are read, the scores, and the benchmark's own forms."""

import json

import numpy as np
import pytest
from conftest import picture
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_questions import Chat, build, item, published, replies, subject, values

from vlmprune import UserError
from vlmprune.data.items import Question
from vlmprune.data.official import LAYOUTS
from vlmprune.data.sources import Dataset, open_source
from vlmprune.eval import pope


def ask(answer, category="", text="Is there a cat?"):
    return Question(text, (answer,), category=category)


def test_llavas_published_score(slices):
    rows, expected = published(slices, "pope")
    task = build("pope", [item(0, *(ask(row["answer"], row["category"]) for row in rows))])
    scores = values(task.score(replies([row["prediction"] for row in rows])))
    assert round(scores["f1"], 1) == expected["prediction"]["mean_f1"]
    assert [round(scores[f"f1_{name}"], 2) for name in ("random", "popular", "adversarial")] == [87.14, 86.25, 84.46]


def test_scores_worked_by_hand():
    said = {"a": "Yes.", "b": "No, there is not.", "c": "Maybe", "d": "There is no cat. Yes", "e": "yes"}
    first = [ask("Yes", "random", "a"), ask("yes", "random", "b"), ask("no", "random", "c")]
    task = build("pope", [item(0, *first), item(1, ask("no", "popular", "d"), ask("yes", "popular", "e"))])
    outputs = task.run(subject(Chat(lambda image, text: said[text])))
    expected = {"f1": 75, "f1_random": 50, "f1_popular": 100, "accuracy": 60, "yes": 60, "unparsed": 20}
    assert values(task.score(outputs)) == pytest.approx(expected)
    assert task.unparsed_examples(outputs) == ["Maybe"]


def test_the_interval_is_over_images():
    truths, images = np.arange(400) % 2 == 0, np.arange(400) // 20
    said = truths ^ (images < 5)
    together, apart = (pope.f1_scores(said, truths, [""] * 400, each)["f1"] for each in (images, np.arange(400)))
    assert together.value == apart.value == 75 and together.high - together.low > 3 * (apart.high - apart.low)


PIECES = st.lists(st.sampled_from(["No", "no", "not", "thing", "Yes", " ", ".", ",", "\n"]), max_size=5).map("".join)


@settings(max_examples=300, derandomize=True)
@given(PIECES, PIECES)
@example("No", "thing")
def test_no_continuation_changes_a_decided_reply(start, more):
    if pope.decided(start):
        assert pope.says_yes(start.strip()) == pope.says_yes((start + more).strip())


def test_other_answers_and_a_missing_category_are_refused():
    with pytest.raises(UserError, match="use --task vqa"):
        build("pope", [item(0, ask("two"))])
    with pytest.raises(UserError, match="has no category"):
        build("pope", [item(0, ask("yes", "random"), ask("no"))])


def test_the_official_layout(tmp_path):
    (tmp_path / "val2014").mkdir()
    picture(0).save(tmp_path / "val2014" / "a.jpg")
    for category in ("random", "popular", "adversarial"):
        entries = [{"question_id": 1, "image": "a.jpg", "text": "A cat?", "label": label} for label in ("yes", "no")]
        (tmp_path / f"coco_pope_{category}.json").write_text("".join(f"{json.dumps(e)}\n" for e in entries))
    task = build("pope", LAYOUTS["pope"](tmp_path, "test"))
    assert (len(task.images), task.truths.sum(), task.categories[::2]) == (1, 3, ["random", "popular", "adversarial"])
    with pytest.raises(UserError, match="only test items"):
        open_source(tmp_path, "calib")


def test_an_images_own_categories_are_not_taken_for_its_questions(tmp_path):
    row = {"questions": ["A cat?", "A dog?"], "answers": ["yes", "no"], "categories": ["cat", "sofa", "tv"]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert build("pope", open_source(tmp_path / "a.jsonl")).categories == ["", ""]


def test_the_slice(slices):
    task = build("pope", Dataset.named("pope").load(slices))
    assert (len(task.images), len(task.texts), task.truths.sum(), len(set(task.categories))) == (46, 828, 414, 3)
