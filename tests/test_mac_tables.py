"""The tables whose ratios are shares of the MACs, and the compact model that Table 3 runs on."""

from itertools import product

import numpy as np
import pytest
import tiny_chat
from PIL import Image
from test_porta_tables import run, values

import vlmprune
from vlmprune.data import scenes
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.models import tiny
from vlmprune.runner import plan

TINY = ["--set=train.batch=4", "--set=codes=4", "--ratios=0.2"]


@pytest.fixture
def short(monkeypatch):
    """Every profile trains for 4 steps, on a few scene pairs."""
    find_grid = plan.find_grid

    def shortened(table, part):
        grid = find_grid(table, part)
        changes = {"steps": 4, "samples": 8, "batch_size": 4}
        return grid.model_copy(update={"profiles": {n: p.model_copy(update=changes) for n, p in grid.profiles.items()}})

    monkeypatch.setattr(plan, "find_grid", shortened)
    monkeypatch.setattr("vlmprune.data.sources.scenes", lambda split, _: scenes.scenes(split, 16))


def test_table_3_gives_each_cell_a_fresh_model_and_counts_its_costs(command, encoders, short):
    rows, page = run(command, 3, encoders["nlvr"], "demo", *TINY, "--methods=upop,madtp,finetune")
    gmacs, parameters = values(rows, "gmacs"), values(rows, "parameters")
    assert gmacs["finetune", "train.batch=4"] == gmacs["dense", ""]
    assert parameters["upop", "train.batch=4"] < parameters["dense", ""] == parameters["finetune", "train.batch=4"]
    for cell in ("upop", "train.batch=4"), ("madtp", "train.batch=4 codes=4"):
        (achieved,) = {row.achieved for row in rows if (row.method, row.variant) == cell}
        assert achieved == pytest.approx(0.2, abs=0.016)
        assert gmacs[cell] / gmacs["dense", ""] == pytest.approx(0.8, abs=0.1)  # on 8 other items
    assert {row.train_steps for row in rows if row.method != "dense"} == {4}
    assert "Papers' GFLOPs" in page and "take 4 steps on scenes/train" in page and "not run" in page
    assert run(command, 3, encoders["nlvr"], "demo", *TINY, "--methods=madtp", "--out=runs")[0] == rows


def test_a_cell_of_table_6_does_not_depend_on_the_cells_before(command, tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.DECODER, "num_hidden_layers", 4)
    model, options = tiny_chat.qwen2(tmp_path / "qwen"), ["--ratios=0.2", "--limit=3"]
    together, page = run(command, 6, model, "demo", *options, "--methods=visionzip,fastv,random")
    (tmp_path / "alone").mkdir()
    monkeypatch.chdir(tmp_path / "alone")
    alone, _ = run(command, 6, model, "demo", *options, "--methods=random")
    assert alone == [row for row in together if row.method in ("dense", "random")]
    assert values(alone, "fidelity")["random", ""] < 0.9999 and "With vision" in page


def test_a_dry_run_lists_the_training_data_and_a_profile_without_any_refuses_to_train(command, encoders, short):
    status, output, _ = command("table", 3, "--dry-run", "--model", encoders["nlvr"])
    assert status == 0 and "scenes/train: 16 items" in output and "  finetune\n" in output
    status, _, error = command("table", 5, "--model", encoders["vqa"], "--methods=upop")
    assert status == 2 and "no training data" in error


def things(image):
    """Read from the pixels: a square fills its box, and a ring leaves its centre dark."""
    found = []
    for row, column in product(range(0, 64, 16), repeat=2):
        cell = np.asarray(image)[row : row + 16, column : column + 16]
        ys, xs = np.nonzero((cell != 30).any(-1))
        if len(ys):
            box = (cell != 30).any(-1)[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
            shape = "square" if box.all() else "cross" if box[len(box) // 2, len(box) // 2] else "ring"
            found.append(f"{next(n for n, c in scenes.COLOURS.items() if c == tuple(cell[ys[0], xs[0]]))} {shape}")
    return found


def test_the_scenes_labels_follow_from_their_pixels():
    for item in scenes.scenes("test", 300).items:
        seen = dict(zip(("left", "right"), (things(decode(side)) for side in item.sides), strict=True))
        (question,) = item.questions
        words = question.text.split()
        having = sum(" ".join(words[-2:]) in each for each in seen.values())
        if words[0] != "the":
            truth = having == {"both": 2, "only": 1, "neither": 0}[words[0]]
        elif "more" in words:
            one, other = (sum(thing.startswith(words[5]) for thing in seen[words[at]]) for at in (1, -1))
            truth = one > other
        else:
            truth = " ".join(words[5:7]) in seen[words[1]] and " ".join(words[-2:]) in seen[words[9]]
        assert question.answers == (str(truth).lower(),), question.text


@pytest.mark.slow
def test_the_compact_model_needs_both_images_and_the_statement():
    model, items = vlmprune.load("compact-nlvr"), open_source("scenes").items[:500]
    pairs, texts = [[decode(side) for side in item.sides] for item in items], [i.questions[0].text for i in items]
    blank = Image.new("RGB", (64, 64), (30, 30, 30))

    def accuracy(pairs, texts):
        replies = model.judge(pairs, texts)
        return np.mean([reply.text in item.questions[0].answers for reply, item in zip(replies, items, strict=True)])

    assert accuracy(pairs, texts) > 0.85
    assert accuracy([[blank, blank]] * len(items), texts) < 0.57 > accuracy(pairs, [""] * len(items))
    assert accuracy([[left, blank] for left, _ in pairs], texts) < 0.8 > accuracy([[blank, r] for _, r in pairs], texts)


@pytest.mark.slow
def test_random_pruning_costs_the_compact_model_15_points():
    vlmprune.prune("compact-nlvr", "random", "out", flops=0.7, task="scenes", calib="scenes/val")
    dense, pruned = (vlmprune.evaluate(m, "scenes", limit=300).metrics["accuracy"] for m in ("compact-nlvr", "out"))
    assert dense - pruned >= 15
