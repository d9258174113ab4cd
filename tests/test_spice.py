"""How SPICE's program is found and called. A script that speaks its formats stands in for Java."""

import sys

import pytest
from test_questions import build, item, replies, values

SCRIPT = """
import json, sys
print("SPICE evaluation took: 1 s")
after = dict(zip(sys.argv, sys.argv[1:]))
entries = json.load(open(after[after["-jar"]]))
scores = [{"image_id": e["image_id"], "scores": {"All": {"f": e["refs"].count(e["test"]) / 2}}} for e in entries]
json.dump(scores, open(after["-out"], "w"))
"""
JARS = ["spice-1.0.jar", "lib/stanford-corenlp-3.6.0.jar", "lib/stanford-corenlp-3.6.0-models.jar"]


@pytest.fixture
def scored(tmp_path, monkeypatch):
    def scored(jars=JARS, script=SCRIPT):
        (tmp_path / "pycocoevalcap" / "spice" / "lib").mkdir(parents=True)
        for name in ("../__init__.py", *jars):
            (tmp_path / "pycocoevalcap" / "spice" / name).touch()
        if script:
            (tmp_path / "java").write_text(f"#!{sys.executable}\n{script}")
            (tmp_path / "java").chmod(0o755)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path))
        task = build("captions", [item(0, captions=["A cat.", "A pet."]), item(1, captions=["A dog.", "A pet."])])
        return values(task.score(replies(["a Cat", "an owl"])))

    return scored


def test_the_mean_over_images_leaves_standard_output_alone(scored, capfd):
    assert (scored()["spice"], capfd.readouterr().out) == (25, "")


@pytest.mark.parametrize("lacking", [{"jars": JARS[:2]}, {"script": None}])
def test_it_is_absent_without_a_jar_or_java(lacking, scored, capfd):
    assert (set(scored(**lacking)), capfd.readouterr().err) == ({"cider", "bleu4"}, "")


def test_a_failure_is_noted_and_costs_no_other_score(scored, capfd):
    assert set(scored(script="raise SystemExit('java.lang.NullPointerException')")) == {"cider", "bleu4"}
    assert "failed (java.lang.NullPointerException). It needs Java 8 to 14" in capfd.readouterr().err
