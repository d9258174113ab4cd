"""Methods, models and tasks from outside the package."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

import vlmprune
from vlmprune import UserError
from vlmprune.core import plugins
from vlmprune.core.budget import Budget
from vlmprune.core.files import checkout
from vlmprune.core.recipe import find_recipe
from vlmprune.models import tiny, tokens
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime
from vlmprune.pruning.method import Job, Method

EXAMPLES = checkout() / "examples"
HEAD = "import torch\nfrom vlmprune.extend import *\n"
SIZE = "@score\n@needs('weights')\ndef Mine(weight, statistics):\n    return weight.abs()\n"


def write(text, name="mine.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(HEAD + text)
    return f"{name}:Mine"


@pytest.mark.parametrize(
    ("example", "verdicts", "method_class"),
    [
        ("score.py:Relative", ["passed"] * 4, "mask only"),
        ("allocation.py:Deeper", ["passed"] * 4, "mask only"),
        ("solver.py:Rescaled", ["passed"] * 4, "weight update"),
        ("selector.py:Longest", ["refused", "passed"], "mask only"),
        ("recipe.py:Shrunk", ["passed"] * 2, "fine-tuned"),
    ],
)
def test_each_example_conforms(command, example, verdicts, method_class):
    status, output, _ = command("check-method", EXAMPLES / example, "--json")
    trials = json.loads(output)["trials"]
    assert [trial["verdict"] for trial in trials] == verdicts, trials
    assert status == 0 and trials[-1]["detail"] == method_class


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("@score\ndef Mine(w, s): return torch.rand_like(w)", "A second run gives another model"),
        ("@score\ndef Mine(w, s): return w.abs().sum(0)", "tensor of the weight's shape"),
        ("@score\ndef Mine(w, s): return w.sqrt()", "is NaN"),
        ("@score\ndef Mine(w, s): return w.nonsense()", 'mine.py", line 4, in Mine'),
        ("@allocation\ndef Mine(c, s): return dict.fromkeys(c.layers, s / 2)", "misses its budget"),
        ("@allocation\ndef Mine(c, s): return dict.fromkeys(c.layers, 100 * s)", "the share 50"),
        ("@allocation\ndef Mine(c, s): return {c.layers[0]: s}", "a share for each"),
        ("@solver\ndef Mine(w, s, f, b): return w * ~removed(f(w, s), Budget(b.ratio), 'row')", "zeros that 2:4 needs"),
    ],
)
def test_conformance_names_a_fault(command, monkeypatch, text, fault):
    from vlmprune.runner import conformance

    monkeypatch.delitem(conformance.MODELS, "LLaVA")
    status, output, _ = command("check-method", write(text))
    assert status == 1 and fault in output


@pytest.mark.parametrize(
    ("text", "method", "message"),
    [
        (SIZE, "mine.py", "as in mine.py:Mine"),
        (SIZE, "mine.py:mine", "Did you mean 'Mine'"),
        (SIZE, "yours.py:Mine", "no file yours.py"),
        ("def Mine(w, s): ...", "mine.py:Mine", "@score"),
        ("def Mine(:", "mine.py:Mine", "not valid Python"),
        ("@score\ndef Mine(w): ...", "mine.py:Mine", r"must take \(weight, statistics"),
        ("@score\ndef Wanda(w, s): ...", "mine.py:Wanda", "built-in method's name"),
        (SIZE + "Both = Recipe(steps=[{'score': 'wanda', 'solver': Mine}])", "mine.py:Both", "its role is score"),
    ],
)
def test_a_mistake_in_naming_a_method_is_explained(text, method, message):
    write(text)
    with pytest.raises(UserError, match=message):
        Method.read(method, "standard")


def test_an_edit_to_the_file_or_its_imports_is_never_answered_from_the_cache(clip, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def kept(name):
        vlmprune.prune(clip, method, name, sparsity=0.5)
        return vlmprune.load(name).layers[0].weight != 0, Method.read(method, "standard").code

    method = write("from helpers.signs import SIGN\n" + SIZE.replace("return", "return SIGN *"))
    write("SIGN = +1", "helpers/signs.py")
    largest, before = kept("first")
    written = Path("helpers/signs.py").stat().st_mtime
    write("SIGN = -1", "helpers/signs.py")  # of the same size, and in the same second
    os.utime("helpers/signs.py", (written, written))
    smallest, after = kept("second")
    assert before != after and torch.equal(smallest, ~largest)
    assert str(Path.cwd()) not in Path("second/vlmprune.json").read_text()


TWINS = """
def signed(sign):
    return score(needs("weights")(lambda weight, statistics: sign * weight.abs()))

Large, Small = signed(1), signed(-1)
Mine, Yours = (Recipe(steps=[{"score": signed(sign)}]) for sign in (1, -1))
"""


def test_functions_of_one_name_never_share_a_cache_entry(clip):
    write(TWINS)
    ways = [(f"mine.py:{name}", {}) for name in ("Large", "Small", "Mine", "Yours")]
    ways += [("magnitude", {"score": f"mine.py:{name}"}) for name in ("Large", "Small")]
    methods = [Method.read(method, "standard", settings) for method, settings in ways]
    jobs = [Job(locate(clip), Runtime.choose("cpu"), method, Budget(0.5), ("vision",), None) for method in methods]
    assert len({job.states()[-1] for job in jobs}) == 6


def test_a_recipe_file_finds_code_beside_it():
    write(SIZE, "work/parts.py")
    Path("work/both.yaml").write_text("steps: [{score: 'parts.py:Mine', solver: sparsegpt}]")
    (step,) = Method.read("work/both.yaml", "standard").describe()
    assert (step["score"]["name"], step["solver"]["name"]) == ("Mine", "sparsegpt")


def test_a_saved_model_never_runs_code_by_itself(command, tmp_path):
    vlmprune.prune(
        tiny.llava(tmp_path / "llava", 80, num_hidden_layers=8),
        f"{EXAMPLES}/selector.py:Longest",
        "few",
        flops=0.3,
        calib="photos",
    )
    policy = json.loads(Path("few/token_policy.json").read_text())
    scoring = ["eval", "few", "--task=vqav2", "--data=vqav2/demo", "--limit=1"]
    del tokens._FOREIGN["Longest"]  # as in a new process
    Path("policy.py").write_text((EXAMPLES / "selector.py").read_text())
    assert "--plugin" in command(*scoring)[2]
    assert command(*scoring, "--plugin=policy.py")[0] == 0
    Path("few/trap.py").write_text("open('ran', 'w')")
    Path("few/token_policy.json").write_text(json.dumps(policy | {"name": "few/trap.py:Longest"}))
    assert command(*scoring)[0] == 2 and not Path("ran").exists()


PACKAGE = """
from vlmprune.eval.zeroshot import ZeroShot
from vlmprune.models.transformers_clip import Clip
from transformers import AutoConfig, CLIPConfig

class Config(CLIPConfig):
    model_type = "lab_clip"

AutoConfig.register("lab_clip", Config, exist_ok=True)

class Family(Clip):
    def __init__(self, checkpoint, device):
        super().__init__(checkpoint, device)
        self.notes.append("adapted outside")

class Errors(ZeroShot):
    def score(self, outputs):
        return {"error": percent(outputs["image"].dot(outputs["text"].T).argmax(1) != self.labels)}
"""


def test_entry_points_register_methods_models_and_tasks(command, clip, labelled, monkeypatch, request):
    write(SIZE + PACKAGE, "site/lab_plugin.py")
    Path("site/lab-1.dist-info").mkdir()
    Path("site/lab-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1\n")
    groups = {
        "methods": "lab-size = lab_plugin:Mine",
        "models": "lab_clip = lab_plugin:Family",
        "tasks": "errors = lab_plugin:Errors",
    }
    Path("site/lab-1.dist-info/entry_points.txt").write_text(
        "".join(f"[vlmprune.{g}]\n{p}\n" for g, p in groups.items())
    )
    monkeypatch.syspath_prepend("site")
    plugins.installed.cache_clear()
    request.addfinalizer(plugins.installed.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("lab_plugin"))
    for group, point in groups.items():
        assert point.split()[0] in command("list", group)[1]
    assert find_recipe("lab-size")[0] == "lab-size"

    assert vlmprune.prune(clip, "lab-size", "pruned", sparsity=0.5)["achieved"] == 0.5
    error = vlmprune.evaluate("pruned", "errors", data=labelled).metrics["error"]
    assert error == pytest.approx(
        100 - vlmprune.evaluate("pruned", "zeroshot", data=labelled).metrics["top1"], abs=1e-3
    )
    config = Path("pruned/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "lab_clip"}))
    assert "adapted outside" in vlmprune.load("pruned").notes
