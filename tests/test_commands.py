"""`prune`, `eval` and `list`, as a user meets them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from conftest import COLOURS, SIGLIP, needs_hub, picture
from PIL import Image

import vlmprune
from vlmprune.core.registry import REGISTRY
from vlmprune.models.transformers_clip import Clip


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(Clip, "_load", lambda _: pytest.fail("weights were loaded"))


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_prune_then_eval(command, clip, captioned, tmp_path):
    status, output, _ = command("prune", clip, "--method=porta", "--sparsity=60%", "--calib", captioned, "--out=small")
    assert status == 0 and "only 12 images" in output
    record = (tmp_path / "small" / "vlmprune.json").read_text()
    assert json.loads(record)["achieved"] == pytest.approx(0.6, abs=1e-4)
    assert len(json.loads(record)["calibration"]["ids"]) == 12
    assert str(tmp_path.parent) not in record
    assert sorted(path.name for path in tmp_path.iterdir()) == ["small"]
    status, output, _ = command("eval", "small", "--task=retrieval", "--data", captioned, "--against", clip, "--json")
    result = json.loads(output)
    assert status == 0 and result["n"] == 12
    assert 0 < result["metrics"]["fidelity"] < 0.999
    assert all(low <= result["metrics"][name] <= high for name, (low, high) in result["intervals"].items())


def test_zeroshot_equals_transformers_own_logits(clip, labelled, tmp_path):
    model, processor = transformers.AutoModel.from_pretrained(clip), transformers.AutoProcessor.from_pretrained(clip)
    paths, names = sorted(labelled.glob("*/*.png")), ["sea", "grass", "a rose"]
    inputs = processor(
        text=[f"look, {n}" for n in names], images=[*map(Image.open, paths)], padding=True, return_tensors="pt"
    )
    labels = torch.tensor([COLOURS.index(path.parent.name) for path in paths])
    expected = 100 * float((model(**inputs).logits_per_image.argmax(1) == labels).double().mean())
    (tmp_path / "names.txt").write_bytes("\ufeffsea\r\n\r\ngrass \r\na_rose".encode())
    for batch_size in (1, 5):
        result = vlmprune.evaluate(
            clip, "zeroshot", data=labelled, classnames="names.txt", templates=["look, {c}"], batch_size=batch_size
        )
        assert result.metrics["top1"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.weekly
def test_dense_siglip_scores_as_in_clip_benchmark(slices):
    peer = json.loads((Path(__file__).parent / "golden" / "clip_benchmark.json").read_text())["cifar10"]
    ours = vlmprune.evaluate(needs_hub(SIGLIP), "cifar10", data=slices, limit=250, templates=["a photo of a {}."])
    assert ours.metrics == pytest.approx(peer, abs=1e-3)


def test_fidelity_needs_the_same_architecture(clip, siglip, labelled, no_weights):
    with pytest.raises(vlmprune.UserError, match="another architecture"):
        vlmprune.evaluate(clip, "zeroshot", data=labelled, against=siglip)


def test_a_recipe_file_with_a_setting_on_a_default_part(clip):
    Path("mine.yaml").write_text("steps: [{score: magnitude}]")
    (step,) = vlmprune.prune(clip, "mine.yaml", "out", sparsity=0.5, settings={"solver.ranking": "layer"})["steps"]
    assert (step["allocation"], step["solver"]) == ({"name": "uniform"}, {"name": "mask", "ranking": "layer"})


def test_a_replaced_checkpoint_gets_no_stale_answer(clip, labelled):
    fidelities = []
    for sparsity in (0.1, 0.8):
        vlmprune.prune(clip, "magnitude", "out", sparsity=sparsity, overwrite=True)
        fidelities.append(
            vlmprune.evaluate("out", "zeroshot", data=labelled, against=clip, cache="c").metrics["fidelity"]
        )
    assert fidelities[0] > fidelities[1] + 0.01


def test_bare_images_prune_the_vision_tower_and_say_so(command, clip, tmp_path):
    (tmp_path / "bare").mkdir()
    for index in range(3):
        picture(index).save(tmp_path / "bare" / f"{index}.jpg")
    status, output, _ = command("prune", clip, "--method=wanda", "--pattern=2:4", "--calib=bare", "--out=out")
    assert status == 0 and "only the vision tower" in output
    for layer in vlmprune.load("out").layers:
        assert (layer.weight == 0).double().mean() == (0.5 if layer.name.startswith("vision") else 0)
    status, _, error = command("prune", clip, "--method=ecoflap", "--sparsity=.5", "--calib=bare", "--out=other")
    assert status == 2 and "Give captions" in error


def test_an_existing_output_survives(clip, captioned, monkeypatch):
    first = vlmprune.prune(clip, "magnitude", "out", sparsity=0.5)
    before = snapshot("out")
    assert vlmprune.prune(clip, "magnitude", "out", sparsity=0.5) == first
    with pytest.raises(vlmprune.UserError, match="--overwrite"):
        vlmprune.prune(clip, "magnitude", "out", sparsity=0.6)
    with pytest.raises(vlmprune.UserError, match="is to be pruned"):
        vlmprune.prune("out", "magnitude", "out", sparsity=0.6, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(
            transformers.CLIPProcessor, "save_pretrained", lambda *_: (_ for _ in ()).throw(OSError("disk full"))
        )
        vlmprune.prune(clip, "sparsegpt", "out", sparsity=0.6, calib=captioned, overwrite=True)
    assert snapshot("out") == before
    with monkeypatch.context() as patch:  # the rerun finds its blocks done
        patch.setattr("vlmprune.pruning.oneshot.OneShot._solve", lambda *_: pytest.fail("solved again"))
        assert vlmprune.prune(clip, "sparsegpt", "out", sparsity=0.6, calib=captioned, overwrite=True)["ratio"] == 0.6
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(vlmprune.UserError, match=r"notes\.txt"):
        vlmprune.prune(clip, "magnitude", "out", sparsity=0.6, overwrite=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method=wnada --sparsity=.5", "Did you mean 'wanda'"),
        ("--method=wanda --sparsity=60", "write 0.6 or 60%"),
        ("--method=wanda --sparsity=nan", "above 0 and below 1"),
        ("--method=wanda", "exactly one of"),
        ("--method=wanda --pattern=4:2", "not a pattern"),
        ("--method=wanda --pattern=2:5", "not a multiple of 5"),
        ("--method=wanda --sparsity=.5 --samples=0", "--samples must be at least 1"),
        ("--method=wanda --sparsity=.5 --samples=99", "fewer than the 99"),
        ("--method=wanda --sparsity=.5 --towers=visual", "Unknown tower"),
        ("--method=wanda --sparsity=.5 --calib=nowhere", "neither a file, a folder nor a dataset"),
        ("--method=wanda --sparsity=.5 --device=tpu", "no device 'tpu'"),
        ("--method=wanda --sparsity=.5 --dtype=int8", "Unknown dtype"),
        ("--method=porta --sparsity=.5 --set=allocation.alhpa=2", "unknown key 'alhpa' (known keys: alpha, centred)"),
        ("--method=porta --sparsity=.5 --set=allocation.alpha=-2", "alpha: Input should be greater"),
        ("--method=wanda --sparsity=.5 --calib=cifar10", "write cifar10/test"),
        ("--method=mine/porta.yaml --sparsity=.5", "a built-in method's name"),
        ("--method=missing.yaml --sparsity=.5", "Cannot read missing.yaml"),
    ],
)
def test_prune_refuses_before_weights_load(command, clip, captioned, no_weights, arguments, message):
    status, _, error = command("prune", clip, "--out=out", "--calib", captioned, *arguments.split())
    assert (status, Path("out").exists()) == (2, False) and message in error


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("steps: [{score: wanda, solvr: mask}]", "unknown key 'solvr'"),
        ("step: [{score: wanda}]", "'steps' is missing"),
        ("steps: [{score: wander}]", "Did you mean 'wanda'"),
        ("steps: [{score: wanda, score: porta}]", "repeats the key 'score'"),
        ("steps: [{score: wanda, solver: {name: mask, ranking: col}}]", "Input should be 'row'"),
        ("steps: [", "not valid YAML"),
        ("steps: " + "[" * 5000, "nested more than"),
        ("steps: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
    ids=range(8),
)
def test_a_faulty_recipe_is_explained(command, clip, no_weights, recipe, message):
    Path("mine.yaml").write_text(recipe)
    status, _, error = command("prune", clip, "--method=mine.yaml", "--sparsity=.5", "--out=out")
    assert status == 2 and message in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task=cifar", "Unknown task"),
        ("--task=zeroshot", "Give --data"),
        ("--task=retrieval --data=pets", "has no captions"),
        ("--task=zeroshot --data=pets --classnames=two.txt", "gives 2 class names, but pets has 3"),
        ("--task=zeroshot --data=pets --templates=two.txt", "no place for the class"),
        ("--task=zeroshot --data=pets --limit=0", "at least 1"),
        ("--task=zeroshot --data=pets --against=./none", "no model folder"),
    ],
)
def test_eval_refuses_before_weights_load(command, clip, labelled, no_weights, arguments, message):
    shutil.copytree(labelled, "pets")
    Path("two.txt").write_text("cat\ndog\n")
    status, output, error = command("eval", clip, "--json", *arguments.split())
    assert (status, output) == (2, "") and message in error


def test_list(command):
    def names(kind):
        return {row["name"] for row in json.loads(command("list", kind, "--json")[1])[kind]}

    assert {"dense", "magnitude", "wanda", "sparsegpt", "ecoflap", "multiflow", "porta", "porta-released"} <= names(
        "methods"
    )
    assert names("models") == set(REGISTRY["model family"])
    assert {"cifar10", "cifar100", "imagenet1k", "flowers102", "coco", "flickr30k", "zeroshot"} <= names("tasks")
    assert "1" in names("tables")
    assert command("list", "things")[0] == 2


@pytest.mark.parametrize("arguments", ["--help", "list methods", "report", "table 1 --methods=wnada"])
def test_light_commands_never_import_torch(arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vlmprune", *arguments.split()], capture_output=True, text=True
    )
    assert run.returncode == (2 if "wnada" in arguments else 0)
    assert "typer" in run.stderr and " torch" not in run.stderr and "Traceback" not in run.stderr
