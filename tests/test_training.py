"""The trained methods from end to end, and the loop under them."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pytest
import tiny_chat
import torch
import transformers
from conftest import ENCODERS, picture
from safetensors.torch import load_file

import vlmprune
from vlmprune import UserError
from vlmprune.baselines.madtp import DynamicTokens
from vlmprune.core.cache import Cache
from vlmprune.data.examples import hold_out, separate
from vlmprune.data.sources import open_source
from vlmprune.models import tiny
from vlmprune.models.learner import Example
from vlmprune.pruning.counter import count_macs
from vlmprune.pruning.training import loop
from vlmprune.pruning.training.data import Training, as_example

QUICK = {"train.batch": 4, "train.rate": 1e-3}
JOINT = ["sjp", "sjp-upop-first", "sjp-simultaneous", "comp"]
FEW_CODES = {name: {"codes": 4} for name in ["madtp", *JOINT]}  # a hundred would cost more than a tiny model's layers


@pytest.fixture
def run(encoders, lessons):
    def run(name, method, out="out", settings=None, **options):
        (task, source), budget = lessons[name], {} if method == "finetune" else {"flops": 0.3}
        options = {"task": task, "train": source, "steps": 6, "device": "cpu", "batch_size": 4} | budget | options
        settings = QUICK | FEW_CODES.get(method, {}) | (settings or {})
        return vlmprune.prune(encoders[name], method, out, settings=settings, **options)

    return run


def log(folder):
    return list(csv.DictReader(Path(folder, "training.csv").read_text().splitlines()))


def assert_same_weights(first, second, tolerance=0.0):
    """A key's bias has no gradient but rounding, which Adam scales up to a full step. No output depends on it."""
    for path in Path(first).glob("*.safetensors"):
        one, other = (load_file(p) for p in (path, Path(second, path.name)))
        for weights in (one, other) if tolerance else ():
            for name in [name for name in weights if name.endswith(("key.bias", "qkv.bias", "k_proj.bias"))]:
                del weights[name]
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "method"), [*product(ENCODERS, ["upop", "madtp", "comp"]), *product(["vqa"], JOINT[:-1]), ("clip", "sjp")]
)
def test_the_saved_model_meets_its_budget_and_is_scored(run, encoders, lessons, name, method):
    ratio = 0.2 if name == "captioning" else 0.3  # its tiny decoder, whose tokens stay, has most of the MACs
    ratio = 0.45 if method in JOINT else ratio
    record, (task, source) = run(name, method, flops=ratio), lessons[name]
    dense, pruned = (vlmprune.load(folder, device="cpu") for folder in (encoders[name], "out"))
    items = {item.id: item for item in separate(hold_out(open_source(source))[0], dense.habits.data)}
    examples = [as_example(items[key], dense) for key in record["calibration"]["ids"]]
    batches = [examples[start : start + 4] for start in range(0, len(examples), 4)]
    before, after = (count_macs(lambda m=model: list(map(m.infer, batches)))[0] for model in (dense, pruned))
    assert after / before == pytest.approx(1 - ratio, rel=0.02) == 1 - record["achieved"]
    sliced = pruned.model.num_parameters() < dense.model.num_parameters()
    assert sliced == Path("out/shapes.json").exists()
    assert method == "comp" or sliced == (method != "madtp")  # CoMP's few stages may all go to tokens
    rows = log("out")
    assert [int(row["step"]) for row in rows] == [1, 2, 3, 4, 5, 6] and rows[-1]["validation"]
    assert float(rows[-1]["gmacs"]) == pytest.approx(after / len(examples) / 1e9, rel=0.04)
    assert vlmprune.evaluate("out", task, data=source, against=encoders[name]).metrics["fidelity"] < 1


@pytest.mark.parametrize("name", ENCODERS)
def test_training_lowers_the_loss(run, name):
    run(name, "finetune", steps=30, task=None, settings={"train.augment": False, "train.checks": 1})
    losses = [float(row["loss"]) for row in log("out")]
    assert sum(losses[-6:]) < 0.9 * sum(losses[:6])


def test_a_step_equals_plain_adamw_on_the_librarys_loss(run, encoders, lessons):
    source = open_source(lessons["clip"][1])
    settings = {"train.batch": 12, "train.augment": False, "train.checks": 1}
    run("clip", "finetune", val=lessons["clip"][1], steps=2, batch_size=12, settings=settings)
    plain, processor = (
        kind.from_pretrained(encoders["clip"]) for kind in (transformers.CLIPModel, transformers.CLIPProcessor)
    )
    examples = [as_example(item, vlmprune.load("out")) for item in source.items]
    inputs = processor([e.images[0] for e in examples], [e.text for e in examples], padding=True, return_tensors="pt")
    optimiser = torch.optim.AdamW(plain.parameters(), weight_decay=0.2)
    for rate, row in zip((1e-3, 5e-4), log("out"), strict=True):
        optimiser.param_groups[0]["lr"], loss = rate, plain(**inputs, return_loss=True).loss
        assert float(row["loss"]) == pytest.approx(loss.item(), abs=1e-4)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    plain.save_pretrained("plain")
    assert_same_weights("out", "plain", 2e-4)


def test_the_best_checkpoint_on_the_validation_split_is_kept(run, lessons, monkeypatch):
    scores, weights = iter([1, 3, 2]), []

    def scorer(*_):
        return lambda model: (weights.append(model.model.cls_head[0].weight.clone()), next(scores))[1]

    monkeypatch.setattr("vlmprune.api.training._by_score", scorer)
    run("nlvr", "finetune", settings={"train.checks": 3})
    assert [row["validation"] for row in log("out")] == ["", "1.0", "", "3.0", "", "2.0"]
    saved = load_file("out/model.safetensors")["cls_head.0.weight"]
    assert [torch.equal(saved, each) for each in weights] == [False, True, False]


def test_a_check_that_misses_the_budget_is_not_selected(run, monkeypatch):
    scores, fits, weights = iter([3, 2, 1]), iter([False, True, True]), []

    def scorer(*_):
        return lambda model: (weights.append(model.policy_weights.codes.clone()), next(scores))[1]

    monkeypatch.setattr("vlmprune.api.training._by_score", scorer)
    monkeypatch.setattr("vlmprune.baselines.madtp.Guided.fits", lambda *_: next(fits))
    run("nlvr", "madtp", settings={"train.checks": 3})
    saved = load_file("out/token_policy.safetensors")["codes"]
    assert [torch.equal(saved, each) for each in weights] == [False, True, False]


def test_a_16_bit_checkpoint_keeps_its_training(encoders, captioned):
    shutil.copytree(encoders["clip"], "half")
    transformers.CLIPModel.from_pretrained(encoders["clip"], dtype=torch.bfloat16).save_pretrained("half")
    vlmprune.prune("half", "finetune", "out", train=captioned, steps=2, settings={"train.batch": 4})
    before, after = (transformers.CLIPModel.from_pretrained(name).visual_projection.weight for name in ("half", "out"))
    assert (before.float() != after).float().mean() > 0.95


@pytest.mark.parametrize("name", ["vqa", "retrieval"])
def test_madtp_is_scored_in_the_batches_that_it_was_counted_in(run, lessons, name, monkeypatch):
    run(name, "madtp", steps=1)
    thin, rows, (task, source) = DynamicTokens.thin, set(), lessons[name]
    monkeypatch.setattr(DynamicTokens, "thin", lambda self, at: (rows.add(len(at.entering)), thin(self, at))[1])
    vlmprune.evaluate("out", task, data=source)
    assert rows == {4}


def test_accumulation_changes_nothing(run):
    for size in (1, 4):
        run("vqa", "finetune", f"by-{size}", batch_size=size, settings={"train.checks": 1})
    assert_same_weights("by-1", "by-4", 2e-4)


@pytest.mark.parametrize("method", ["upop", "madtp", "sjp-simultaneous"])
def test_gradient_checkpointing_changes_nothing(run, method):
    for value in (False, True):
        run("retrieval", method, str(value), settings={"train.checkpointing": value})
    assert_same_weights("False", "True", 1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("method", "dtype"), [("upop", "float16"), ("madtp", "bfloat16"), ("comp", "bfloat16")])
def test_mixed_precision_follows_float32(run, method, dtype, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    run("nlvr", method, "exact")
    run("nlvr", method, "mixed", dtype=dtype, device=device, settings={"train.checkpointing": True})
    assert float(log("mixed")[0]["loss"]) == pytest.approx(float(log("exact")[0]["loss"]), rel=0.2)
    assert log("mixed")[0]["loss"] != log("exact")[0]["loss"]


@pytest.mark.parametrize(("method", "stop"), [("upop", 1), ("upop", 5), ("madtp", 3)])
def test_an_interrupted_run_resumes_to_the_same_weights(run, method, stop, monkeypatch):
    run("retrieval", method, "whole")
    step, done = loop._Run._step, []

    def interrupted(self, pieces, rate, number):
        done.append(number)
        if done == [*range(stop + 1)]:
            raise KeyboardInterrupt
        return step(self, pieces, rate, number)

    monkeypatch.setenv("VLMPRUNE_SAVE_SECONDS", "0")
    monkeypatch.setattr(loop._Run, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run("retrieval", method)
    run("retrieval", method)
    assert done == [*range(stop + 1), *range(stop, 6)] and log("out") == log("whole")
    assert_same_weights("whole", "out")
    assert not Path("out.partial").exists()


def arguments(encoders, lessons, method, out, *more, steps=8):
    task, source = lessons["nlvr"]
    options = [f"--task={task}", f"--train={source}", f"--steps={steps}", "--flops=0.3", "--device=cpu", f"--out={out}"]
    settings = [f"--set={key}={value}" for key, value in (QUICK | FEW_CODES.get(method, {})).items()]
    return ["prune", str(encoders["nlvr"]), f"--method={method}", *options, *settings, *more]


def test_a_killed_process_resumes_mid_epoch(command, encoders, lessons):
    order = arguments(encoders, lessons, "upop", "out", steps=40)
    child = subprocess.Popen(
        [sys.executable, "-m", "vlmprune", *order], env=os.environ | {"VLMPRUNE_SAVE_SECONDS": "0"}
    )
    while child.poll() is None and not list(Path().glob("out.partial/*/training/*/state.safetensors")):
        time.sleep(0.005)
    child.kill()
    assert child.wait() == -signal.SIGKILL
    status, _, error = command(*order)
    assert status == 0 and "resumes at step" in error
    assert command(*arguments(encoders, lessons, "upop", "whole", steps=40))[0] == 0
    assert_same_weights("whole", "out")


def in_two_processes(order):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    saving = os.environ | {"VLMPRUNE_SAVE_SECONDS": "0"}
    return json.loads(subprocess.check_output([*launcher, "--nproc-per-node=2", "-m", "vlmprune", *order], env=saving))


@pytest.mark.parametrize(
    ("method", "shard"),
    [("upop", False), *(pytest.param(m, True, marks=pytest.mark.weekly) for m in ("upop", "madtp"))],
)
@pytest.mark.slow
def test_two_processes_match_one_at_the_same_global_batch(command, encoders, lessons, method, shard):
    more = ["--batch-size=2"] * (method == "madtp")  # its batches are dealt out whole
    order = arguments(encoders, lessons, method, "two", f"--set=train.shard={shard}", "--json", *more)
    assert in_two_processes(order)["training"]["processes"] == 2
    assert command(*arguments(encoders, lessons, method, "one", *more))[0] == 0
    assert_same_weights("one", "two", 2e-4)
    for one, two in zip(log("one"), log("two"), strict=True):
        assert float(one["loss"]) == pytest.approx(float(two["loss"]), abs=1e-4)


def test_the_published_control_moves_the_temperature_by_its_table(run, monkeypatch):
    step, temperatures = loop._Run._step, []
    monkeypatch.setattr(
        loop._Run,
        "_step",
        lambda self, *args: (temperatures.append(self.model.policy.temperature), step(self, *args))[1],
    )
    record = run("nlvr", "madtp", protocol="published", settings={"adjustments": 3})
    assert temperatures[:2] == [1, 1] and round(abs(temperatures[2] - 1), 3) in (0.01, 0.1, 0.25, 0.5, 1)
    assert record["achieved"] == pytest.approx(0.3, abs=0.014)


def test_a_swapped_pair_swaps_its_words_and_an_epoch_shows_every_example_once(encoders, lessons):
    model, items = vlmprune.load(encoders["nlvr"]), separate(open_source(lessons["nlvr"][1]), "statements")
    plain = [as_example(item, model) for item in items]
    swapped = [Example(e.images[::-1], e.text.replace("left", "right"), e.answers) for e in plain]
    shown = [Training("", items, "", None, "").example(model, 12 + at, 0, False) for at in range(12)]
    assert sorted((plain + swapped).index(each) % 12 for each in shown) == list(range(12))
    assert 0 < sum(each in swapped for each in shown) < 12


@pytest.mark.parametrize("family", ["smolvlm", "qwen2", "llava"])
def test_a_chat_models_loss_is_the_librarys_on_the_replies(family, tmp_path):
    model = vlmprune.load(getattr(tiny_chat, family)(tmp_path / "chat"), device="cpu")
    talk = Example([picture(0, (56, 56))], "What?", ["A cat."], [("Why?", "Just so.")])
    ids, following = model._conversation(talk)
    replies = model.processor.tokenizer.decode([token for token in following if token >= 0])
    assert "A cat." in replies and "Just so." in replies and "?" not in replies
    inputs = model._process([model._template("What?", True, "A cat.", "Why?", "Just so.")], talk.images)
    labels = torch.tensor([[-100] * (inputs["input_ids"].shape[1] - len(ids) + 1) + following[:-1]])
    expected = model.model(**inputs, labels=labels.where(labels >= 0, -100)).loss
    alone = Example([], "Hello there, how are you?", ["Well."])
    torch.testing.assert_close(2 * model.loss([talk, alone]) - model.loss([alone]), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["pdrop-trained", pytest.param("comp", marks=pytest.mark.weekly)])
@pytest.mark.slow
def test_a_chat_model_is_trained_on_instruction_data_in_shards(command, tmp_path, monkeypatch, method):
    monkeypatch.setitem(tiny.DECODER, "num_hidden_layers", 4)
    dense, records = tiny_chat.qwen2(tmp_path / "qwen"), []
    for index in range(8):
        picture(index, (224, 224)).save(f"{index}.png")
        said = [f"{'<image>' * (index > 0)}\nWhat?", "A cat.", "Sure?", "Yes."]
        turns = [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(said)]
        records.append({"id": index, "conversations": turns} | ({"image": f"{index}.png"} if index else {}))
    Path("mix.json").write_text(json.dumps(records))
    order = [
        "prune",
        dense,
        f"--method={method}",
        "--flops=.3",
        "--train=mix.json",
        "--steps=8",
        "--resolution=224",
    ]
    order += ["--set=train.batch=4", "--set=train.rate=0.001", "--set=train.checks=1", "--device=cpu", "--json"]
    record = in_two_processes([*order, "--out=out", "--set=train.checkpointing=true", "--set=train.shard=true"])
    assert command(*order, "--out=one")[0] == 0
    assert [float(row["loss"]) for row in log("out")] == pytest.approx(
        [float(row["loss"]) for row in log("one")], abs=1e-3
    )
    before, after = (vlmprune.load(folder) for folder in (dense, "out"))
    assert record["achieved"] == pytest.approx(0.3, abs=0.014) and after.policy.name == method.split("-")[0]
    assert after.checkpoint.resolution == 224
    assert float(log("out")[-1]["loss"]) < float(log("out")[0]["loss"])
    for name, tower in after.towers.items():
        assert torch.equal(tower.layers[0].weight, before.towers[name].layers[0].weight) == (name == "vision")


def test_madtp_says_when_it_cannot_remove_so_little(run):
    with pytest.raises(UserError, match=r"at least 2\d\.\d% of the MACs"):
        run("clip", "madtp", flops=0.1)


@pytest.mark.parametrize("method", ["upop", "madtp", "random", "comp"])
def test_a_budget_out_of_reach_is_refused_before_training(encoders, lessons, method, monkeypatch):
    monkeypatch.setattr(loop._Run, "_step", None)
    data = {"calib" if method == "random" else "train": lessons["nlvr"][1]}
    with pytest.raises(UserError, match=r"at most \d+\.\d% of the MACs"):
        vlmprune.prune(encoders["nlvr"], method, "out", flops=0.97, task="nlvr", **data)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("nlvr", "--method=upop --sparsity=.5", "budget is --flops"),
        ("nlvr", "--method=upop", "exactly one of"),
        ("nlvr", "--method=finetune --flops=.5", "removes nothing"),
        ("nlvr", "--method=upop --flops=.5", "Give --train"),
        ("nlvr", "--method=upop --flops=.5 --steps=0", "at least 1"),
        ("nlvr", "--method=upop --flops=.5 --set=train.rat=1", "unknown key 'train.rat'"),
        ("nlvr", "--method=upop --flops=.5 --task=vqa", "cannot answer questions"),
        ("nlvr", "--method=random --flops=.5 --steps=5", "does not train"),
        ("nlvr", "--method=madtp --flops=.5 --train={clip}", "does not list pairs"),
        ("vqa", "--method=madtp --flops=.5 --train={clip}", "has no questions"),
        ("vqa", "--method=madtp --flops=.5 --train={nlvr}", "has pairs of images"),
        ("clip", "--method=madtp --flops=.5 --train={vqa}", "has no captions"),
        ("clip", "--method=pdrop-trained --flops=.5 --train={clip}", "is no chat model"),
    ],
)
def test_mistakes_are_refused_before_weights_are_read(command, encoders, lessons, monkeypatch, model, options, message):
    monkeypatch.setattr("vlmprune.api.pruning.load_model", None)
    options = options.format(**{name: source for name, (_, source) in lessons.items()})
    status, _, error = command("prune", encoders[model], "--out=out", *options.split())
    assert status == 2 and message in error, error


@pytest.mark.parametrize("family", ["smolvlm", "qwen2", "llava"])
def test_without_its_projector_a_chat_model_trains_on_remembered_images(family, captioned, tmp_path):
    dense, settings = getattr(tiny_chat, family)(tmp_path / "chat"), QUICK | {"train.projector": False}
    vlmprune.prune(dense, "finetune", "out", train=captioned, steps=2, settings=settings)
    before, after = (vlmprune.load(folder, device="cpu") for folder in (dense, "out"))
    examples = [Example([picture(seed, (56, 56))], "What?", ["A cat."]) for seed in (0, 1)]
    fresh, before.encoded = float(after.loss(examples)), Cache(tmp_path / "cache")
    assert float(before.loss(examples)) != pytest.approx(fresh, abs=1e-3)
    after.checkpoint, after.encoded, after._encode = before.checkpoint, before.encoded, None
    assert float(after.loss(examples)) == pytest.approx(fresh, abs=1e-5)
