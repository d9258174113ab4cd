"""The file that VQAv2's server takes, from a look-alike of test-dev with three questions among five."""

import json

import pytest
import tiny_blip
from test_data import save, with_rows

import vlmprune
from vlmprune import UserError

DEV, ALL = (f"v2_OpenEnded_mscoco_{name}2015_questions.json" for name in ("test-dev", "test"))
QUESTIONS = [
    {"question_id": 1000 * image + at, "image_id": image, "question": text}
    for at, (image, text) in enumerate([(7, "what"), (8, "who"), (9, "how many"), (7, "where"), (9, "is it")])
]
ASKED = [QUESTIONS[at] for at in (3, 2, 0)]


def write(path, questions):
    path.write_text(json.dumps({"questions": questions}))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_blip.vqa(tmp_path_factory.mktemp("models") / "vqa")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder, small = tmp_path / "data" / "vqav2", with_rows("vqav2/test-dev", 3).definition
    for image in (7, 9):
        save(folder / "test2015" / f"COCO_test2015_00000000000{image}.jpg", image)
    write(folder / DEV, ASKED)
    write(folder / ALL, QUESTIONS)
    monkeypatch.setenv("VLMPRUNE_DATA", str(folder.parent))
    monkeypatch.setattr("vlmprune.data.sources.find_dataset", lambda name: small)
    monkeypatch.setattr("vlmprune.data.official_questions.VQA_TEST_QUESTIONS", 5)
    return folder


@pytest.fixture
def unloadable(monkeypatch):
    monkeypatch.setattr("vlmprune.api.evaluating.load_model", lambda *_: pytest.fail("The model was loaded"))


def test_the_command_writes_every_id_once(model, folder, command, tmp_path):
    (folder / "answer_list.json").write_text('["Two"]')
    status, out, _ = command("eval", model, "--task", "vqav2", "--data", "vqav2/test-dev", "--submit", "new/a.json")
    assert (status, "3 items" in out, "Wrote new/a.json" in out) == (0, True, True)
    assert json.loads((tmp_path / "new" / "a.json").read_text()) == [
        {"question_id": number, "answer": answer}
        for number, answer in [(7000, "2"), (8001, ""), (9002, "2"), (7003, "2"), (9004, "")]
    ]


@pytest.mark.parametrize("named", [False, True])
def test_each_answer_goes_to_its_own_question(named, model, folder, tmp_path, monkeypatch):
    def answer(self, items, digests, questions, *_):
        return {"reply": [f"The {question.upper()}!" for question in questions]}

    monkeypatch.setattr("vlmprune.eval.subject.Subject.answer", answer)
    result = vlmprune.evaluate(model, "vqav2", data=folder if named else None, submit="a.json")
    assert (result.data, result.metrics) == ("vqav2/test-dev", {})
    written = json.loads((tmp_path / "a.json").read_text())
    assert [entry["answer"] for entry in written] == ["what", "", "how many", "where", ""]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"submit": None}, "add --submit FILE"),
        ({"limit": 2}, "Leave out --limit"),
        ({"submit": "data"}, "data is not a file"),
        ({"submit": f"data/vqav2/{ALL}/a.json"}, "Cannot write to the folder"),
        ({"submit": "a" * 300}, "Cannot write to"),
        ({"task": "gqa"}, "Use --task vqav2"),
    ],
)
def test_bad_options_are_refused_at_once(options, message, model, folder, unloadable):
    with pytest.raises(UserError, match=message):
        vlmprune.evaluate(model, **{"task": "vqav2", "data": "vqav2/test-dev", "submit": "a.json"} | options)


@pytest.mark.parametrize(
    ("name", "questions", "message"),
    [
        (ALL, None, f"without the ids .* {ALL}"),
        (ALL, QUESTIONS[:4], "it lists 4"),
        (ALL, [*QUESTIONS[:4], QUESTIONS[0]], "an integer id of their own"),
        (ALL, [*QUESTIONS[:4], {"question_id": "9004"}], "an integer id of their own"),
        (DEV, [*ASKED[:2], ASKED[0]], "'7003' twice"),
        (DEV, [*ASKED[:2], ASKED[2] | {"question_id": 1}], "'1' twice, or the whole test set lacks it"),
    ],
)
def test_bad_ids_are_refused_at_once(name, questions, message, model, folder, unloadable, tmp_path):
    (folder / name).unlink()
    if questions:
        write(folder / name, questions)
    with pytest.raises(UserError, match=message):
        vlmprune.evaluate(model, "vqav2", submit="a.json")
    assert not (tmp_path / "a.json").exists()
