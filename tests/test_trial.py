"""What `prune` says of its result, and its search for the largest ratio."""

import json
import shutil
from pathlib import Path

import pytest

import vlmprune
from vlmprune import UserError
from vlmprune.api.searching import Limit
from vlmprune.api.trial import Trial
from vlmprune.data.images import check_images
from vlmprune.data.sources import open_source
from vlmprune.eval.zeroshot import ZeroShot
from vlmprune.models.loading import Runtime


def test_the_summary_is_of_items_that_were_not_calibrated_on(clip, labelled, command):
    options = ["prune", clip, "--method=wanda", "--sparsity=.5", "--calib", labelled, "--samples=4", "--out=out"]
    record = json.loads(command(*options, "--json")[1])
    for path in labelled.rglob("*.png"):
        if not any(name.endswith(path.name) for name in record["calibration"]["ids"]):
            Path("rest", path.parent.name).mkdir(parents=True, exist_ok=True)
            Path("rest", path.parent.name, path.name).write_bytes(path.read_bytes())
    summary, scored = record["summary"], vlmprune.evaluate("out", "zeroshot", data="rest", against=clip)
    assert (summary["items"], summary["fidelity"]) == (8, pytest.approx(scored.metrics["fidelity"], abs=1e-4))
    assert summary["bytes"][1] == Path("out/model.safetensors").stat().st_size
    assert all(word in command(*options)[1] for word in ("MB to", "ms to", "fidelity: 1 to", "8 held-out"))
    assert "Before and after" not in command(*options, "--no-summary")[1]


@pytest.mark.parametrize(("name", "source"), [("clip", "photos"), ("vqa", "vqav2"), ("nlvr", "scenes")])
def test_without_items_to_spare_it_tries_embedded_ones(encoders, name, source):
    summary = vlmprune.prune(encoders[name], "magnitude", "out", sparsity=0.5, summary=True)["summary"]
    assert summary["source"].startswith(source) and summary["fidelity"] < 1


def test_both_models_are_tried_at_the_resolution_asked_for(encoders):
    summary = vlmprune.prune(encoders["vqa"], "magnitude", "out", sparsity=1e-3, resolution=64, summary=True)["summary"]
    assert summary["fidelity"] > 0.999


def test_a_trial_that_fails_does_not_fail_the_pruning(clip, command, monkeypatch):
    def fail(*_):
        raise UserError("Its outputs are not finite.")

    monkeypatch.setattr(Trial, "run", fail)
    status, output, _ = command("prune", clip, "--method=magnitude", "--sparsity=.5", "--out=out")
    assert status == 0 and "saved, but could not be tried: Its outputs are not finite" in output


def test_no_copy_of_a_held_out_image_is_calibrated_on(clip, labelled):
    for path in shutil.copytree(labelled, Path("twice")).rglob("??.png"):
        shutil.copyfile(path, path.with_stem(f"{path.stem}-copy"))
    rest, limit = Limit.held_out_of(open_source("twice"), 2, vlmprune.load(clip), Runtime.choose(), None, notes := [])
    assert rest.items and not set(check_images(rest)) & set(limit.trial.task.images)
    assert "worth more" in notes[0]


def test_max_drop_finds_the_last_ratio_within_the_limit(clip, labelled, monkeypatch):
    def run(self, subject):  # a point is lost for each 10% of zeros
        return {"zeros": (subject.model.layers[0].weight == 0).double().mean().item()}

    monkeypatch.setattr(ZeroShot, "run", run)
    monkeypatch.setattr(ZeroShot, "headline", lambda self, outputs: 80 - 10 * outputs["zeros"])
    settings = {"solver.ranking": "layer-exact"}
    record = vlmprune.prune(clip, "wanda", "out", max_drop=3.7, calib=labelled, settings=settings)
    assert (record["ratio"], record["max_drop"]["items"], record["calibration"]["samples"]) == (0.35, 3, 9)
    assert vlmprune.prune(clip, "wanda", "out", max_drop=3.7, calib=labelled, settings=settings) == record
    assert vlmprune.prune(clip, "wanda", "low", max_drop=9, sparsity=0.22, calib=labelled)["ratio"] == 0.22
    with pytest.raises(UserError, match="Even at 5%"):
        vlmprune.prune(clip, "wanda", "none", max_drop=0.1, calib=labelled)
    assert not Path("none").exists()


def test_max_drop_searches_macs_too(clip, captioned, command):
    options = ["--method=tether", "--flops=.1", "--max-drop=100", "--set=images=0", "--calib", captioned, "--out=out"]
    status, output, _ = command("prune", clip, *options)
    assert status == 0 and "10% is the top of the search, and stayed within 100 points: retrieval on 3" in output


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_drop": -1}, "in points"),
        ({"pattern": "2:4"}, "fixes"),
        ({"method": "upop", "flops": 0.5}, "without training"),
        ({"task": "vqa"}, "cannot answer"),
    ],
)
def test_a_search_that_cannot_work_is_refused(clip, labelled, options, words):
    with pytest.raises(UserError, match=words):
        vlmprune.prune(clip, **{"method": "wanda", "out": "out", "max_drop": 1, "calib": labelled} | options)
