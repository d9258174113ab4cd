"""The `paper` profiles of CoMP's tables, on tiny models and the benchmarks' official layouts; and its figures."""

import json
import os
import re
import subprocess
from pathlib import Path
from statistics import fmean, stdev

import lookalikes
import pytest
import tiny_blip
import tiny_chat
import torch
import transformers
from conftest import picture
from safetensors import safe_open
from test_porta_tables import run

import vlmprune
from vlmprune.baselines import madtp
from vlmprune.core.definitions import defined
from vlmprune.core.files import resource
from vlmprune.core.grid import find_grid, find_parts
from vlmprune.core.points import Point
from vlmprune.core.results import read_results
from vlmprune.data.scenes import scenes
from vlmprune.data.sources import Dataset
from vlmprune.models import tiny
from vlmprune.models.encoding import Flow
from vlmprune.models.learner import Example
from vlmprune.pruning.training import loop
from vlmprune.report.build import write_table
from vlmprune.report.measured import measured_sheets
from vlmprune.report.seeds import over_seeds
from vlmprune.runner import comp_figures, plan
from vlmprune.runner.interference import interference
from vlmprune.runner.methods import table_methods
from vlmprune.runner.options import TableOptions

STEPS = 8
DEEP = {"num_hidden_layers": 6, "num_attention_heads": 4}  # so that there are tokens and heads enough to remove
PARTS = [(3, "", "nlvr"), (6, "", "llava"), (4, "clip-coco", "clip")]
OTHERS = [(4, part, "clip" if "clip" in part else "retrieval") for part in find_parts(4) if part != "clip-coco"]
PARTS += [
    pytest.param(*each, marks=pytest.mark.weekly)
    for each in [(11, "", "nlvr"), (5, "vqa", "vqa"), (5, "captions", "captioning"), *OTHERS]
]


@pytest.fixture
def briefly(monkeypatch):
    """Only the amounts change: of steps, of examples in a batch, of codes, and of rows that a dataset must have."""

    def shortened(table, part):
        grid = find_grid(table, part)
        paper, names = grid.profile("paper"), {variant.method for variant in grid.variants()}
        less = {name: {"codes": 24} for name in names if re.match("madtp|sjp|comp", name) and table != 6}
        settings = {name: own | {"train.batch": 2} | less.get(name, {}) for name, own in paper.settings.items()}
        changes = {"steps": STEPS, "samples": 4, "batch_size": 2, "settings": settings, "resolution": None}
        return grid.model_copy(update={"profiles": grid.profiles | {"paper": paper.model_copy(update=changes)}})

    monkeypatch.setattr(plan, "find_grid", shortened)
    monkeypatch.setattr(Dataset, "_counted", lambda self, source, origin: source)
    return lookalikes.official_layouts(Path("data").resolve())


def deep(kind, clip, monkeypatch):
    folder = Path("tiny").resolve()
    if kind == "llava":
        monkeypatch.setattr(tiny, "DECODER", tiny.DECODER | {"num_hidden_layers": 8, "num_key_value_heads": 2})
        monkeypatch.setitem(tiny.ENCODER, "image_size", 128)
        return tiny_chat.llava(folder)
    if kind == "clip":
        config, processor = (
            each.from_pretrained(clip) for each in (transformers.CLIPConfig, transformers.CLIPProcessor)
        )
        config.vision_config.update(DEEP | {"patch_size": 4})
        torch.manual_seed(0)
        transformers.CLIPModel(config).save_pretrained(folder)
        processor.save_pretrained(folder)
        return folder
    config = tiny_blip._config(first_merging_layer=1)
    config.vision_config.update(DEEP | {"patch_size": 4})
    monkeypatch.setattr(tiny_blip, "_config", lambda **_: config)
    return getattr(tiny_blip, kind)(folder)


def logs(out):
    """Of the phases of training that a table has cached."""
    notes = [safe_open(path, "pt").metadata() for path in Path(out).glob("cache/weights/*")]
    return [json.loads(each["state"])["log"] for each in notes]


@pytest.mark.parametrize(("table", "part", "kind"), PARTS)
@pytest.mark.slow
def test_a_paper_profile_meets_its_budget_and_resumes_in_mid_search(briefly, clip, monkeypatch, table, part, kind):
    model, grid = deep(kind, clip, monkeypatch), find_grid(table, part)
    paper = grid.profile("paper")
    ratio, methods = paper.ratios[0], None if "flickr" not in part else ["comp"]  # the others have run on COCO
    options = {"profile": "paper", "part": part, "model": model, "data": briefly, "ratios": [ratio]}
    whole = vlmprune.run_table(table, methods=methods, **options)
    rows, page = whole.rows, Path(f"runs/tables/table{table}.md").read_text()
    assert not whole.failures and len({row.cell for row in rows}) == 1 + len(methods or grid.variants(paper))
    assert {row.protocol for row in rows} == {"published"} and "Extra reads" in page
    for row in (row for row in rows if row.train_steps):
        admitted = (
            row.method == "sjp" and "of the MACs are removed" in row.notes
        )  # after UPop's cut, only the temperature can steer
        assert row.train_steps == STEPS
        assert 1 - row.achieved == pytest.approx(1 - ratio, rel=0.05 if admitted else 0.02), row.method
    if len(paper.ratios) > 1:
        last = vlmprune.run_table(table, methods=["comp"], **options | {"ratios": paper.ratios[-1:]}).rows[-1]
        assert (last.method, 1 - last.achieved) == ("comp", pytest.approx(1 - paper.ratios[-1], rel=0.02))
    if table == 11:  # its last row is Table 3's
        return
    step, done = loop._Run._step, []

    def interrupted(self, pieces, rate, number):
        done.append(number)
        if done == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return step(self, pieces, rate, number)

    monkeypatch.setenv("VLMPRUNE_SAVE_SECONDS", "0")
    monkeypatch.setattr(loop._Run, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        vlmprune.run_table(table, methods=["comp"], out="again", **options)
    resumed = vlmprune.run_table(table, methods=["comp"], out="again", **options).rows
    assert resumed == [row for row in rows if row.method in ("dense", "comp")]
    assert done == [*range(4), *range(3, STEPS)]
    (search,) = [log for log in logs("again") if log[0]["phase"] == "Search"]
    assert search in logs("runs") and search[-1]["stage"] > 3


@pytest.mark.parametrize(
    ("gigabytes", "message"), [(16, "takes 28 GB in float32"), (48, "--methods fastv,pdrop,dart,visionzip,random.")]
)
def test_a_cell_that_is_too_large_is_refused_before_any_download(command, monkeypatch, gigabytes, message):
    monkeypatch.setattr("vlmprune.pruning.memory.device_memory", lambda _: gigabytes * 1e9)
    monkeypatch.setattr(plan, "find_model", None)
    status, _, error = command("table", 6, "--profile=paper")
    assert status == 2 and message in error, error


def test_a_dry_run_says_what_is_too_large_and_leaves_out_what_cannot_be_reached(command, monkeypatch):
    monkeypatch.setattr("vlmprune.pruning.memory.device_memory", lambda _: 4e6)
    monkeypatch.setattr("vlmprune.data.sources.scenes", lambda split, _: scenes(split, 256))
    status, output, _ = command("table", 3, "--profile=small", "--dry-run")
    assert status == 0 and "Too large to run here: Training with finetune, upop" in output
    assert "madtp at 80%" in output and "madtp at 85%" not in output
    assert "madtp at 85%" in command("table", 3, "--profile=small", "--dry-run", "--ratios=0.85")[1]


def test_a_ratio_has_its_published_epochs():
    grid, options = find_grid(3), TableOptions("paper", methods=["madtp"])
    methods = [table_methods(grid, options, "published", ratio)[0][0] for ratio in (0.7, 0.8)]
    assert [(method.schedules[0].epochs, method.schedules[0].batch) for method in methods] == [(15, 128), (25, 128)]


def test_rows_of_another_length_are_no_further_seeds():
    rows = [r for r in read_results(resource("results/v1/small/table3.csv")) if (r.method, r.ratio) == ("upop", 0.7)]
    longer = [row.model_copy(update={"train_steps": 600}) for row in rows if row.seed == 0]
    sheet = over_seeds(find_grid(3), measured_sheets(find_grid(3), rows + longer, show_missing=False)[0])
    assert {line.label: line.entries["Seeds"].value for line in sheet.lines} == {
        "UPop, 300 steps": 3,
        "UPop, 600 steps": 1,
    }


def test_a_part_is_named_in_its_rows_and_an_unknown_one_is_refused(command, briefly, encoders):
    options = ["--part=captions", "--methods=random", "--ratios=0.2", f"--data={briefly}"]
    rows, page = run(command, 5, encoders["captioning"], "paper", *options)
    assert {row.part for row in rows} == {"captions"} and "Measured" not in page.partition("COCO captions")[0]
    assert "blip-flickr" in command("table", 4, "--part=flickr")[2]
    assert "no parts" in command("table", 3, "--part=vqa")[2]


def test_a_difference_has_students_interval_over_paired_seeds():
    root = Path(vlmprune.__file__).parents[1]
    rows = [r for r in read_results(root / "results/v1/small/table3.csv") if (r.metric, r.ratio) == ("accuracy", 0.8)]
    upop, comp = ([row.value for row in rows if row.method == name] for name in ("upop", "comp"))
    gaps = [one - other for one, other in zip(upop, comp, strict=True)]
    mean, half = fmean(gaps), 4.303 * stdev(gaps) / 3**0.5
    page = write_table(3, root, Path("tables"))[1].read_text()
    assert f"{mean:+.1f} ({mean - half:+.1f} to {mean + half:+.1f})" in page


def test_the_figures_show_the_search_and_what_it_left(command, monkeypatch):
    config = tiny_blip._config()
    config.vision_config.update(DEEP | {"patch_size": 16})
    monkeypatch.setattr(tiny_blip, "_config", lambda: config)
    status, _, error = command("figures", "--part=comp", "--model", tiny_blip.vqa("tiny"))
    assert status == 0, error
    points = Point.read(Path("runs/results/v1/demo/comp-figures.csv"))

    def values(figure, series=None):
        return [point.value for point in points if point.figure == figure and series in (None, point.series)]

    gmacs, tokens, lasted = values("search", "gmacs"), values("vision layers", "tokens"), values("patches")
    assert len(values("modes")) == 5 * len(gmacs) and gmacs[-1] < gmacs[0] and tokens[-1] < tokens[0] == 100
    assert len(lasted) == 196 and min(lasted) < max(lasted) == 6
    page = Path("runs/tables/comp-figures.md").read_text()
    assert [Path("runs/tables", name).exists() for name in re.findall(r"\((\S+\.png)\)", page)] == [True] * 4


@torch.no_grad()
def test_the_interference_equals_that_from_the_librarys_attention(encoders):
    model, image = vlmprune.load(encoders["vqa"], device="cpu"), picture(3)
    examples, seen = [Example([image], "what")], []
    plain = transformers.BlipForQuestionAnswering.from_pretrained(encoders["vqa"]).vision_model
    attention = plain.encoder.layers[1].self_attn
    attention.projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0]))
    attention.register_forward_hook(lambda *given: seen.append(given[2][1][0, :, 1:, 1:]))
    plain(model.normalised(examples))
    weights, found = attention.projection.weight.abs().mean(0), interference(model, [examples])
    parts = (seen[0][1:] * weights).square().sum(1), seen[1].amax(0).sum(0)
    one, other = (set(scores.topk(4).indices.tolist()) for scores in parts)
    assert found["overlap"][1] == 100 * len(one & other) / 4
    weaker = int((weights * seen[0].norm(dim=0)).view(2, -1).mean(1).argmin())
    given = [head[head == seen[1].amax(0)].sum() for head in seen[1]]
    assert found["sway"][1] == 100 * (given[weaker] > given[1 - weaker])


@torch.no_grad()
def test_the_patches_shown_are_those_that_go_on(encoders, monkeypatch):
    model, merge, marks = vlmprune.load(encoders["vqa"], device="cpu"), madtp.merge, [torch.arange(17.0)[None, :, None]]
    model.follow(madtp.DynamicTokens(name="madtp", codes=8, temperature=20, text_temperature=0))

    def marked(flow, *choice):
        """The same choice, among the tokens' own numbers."""
        marks.append(merge(Flow(marks[-1]), *choice).hidden.index_fill(1, torch.tensor(-1), -1))
        return merge(flow, *choice)

    monkeypatch.setattr(madtp, "merge", marked)
    lasted = comp_figures._patches(model)[2]
    assert len(marks) == 3 and lasted == {patch: sum(patch + 1 in each for each in marks[1:]) for patch in range(16)}


def scripted(name, *options):
    """The script's status, and the commands that it gives to a stand-in for Python, which fails on Table 2."""
    Path("bin").mkdir()
    Path("bin/python3").write_text('#!/bin/bash\n[[ $2 == - ]] || echo "${@:4}" >> calls\n[[ $5 != 2 ]]\n')
    Path("bin/python3").chmod(0o755)
    path = {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", resource("reproduce", name), *options], env=os.environ | path, capture_output=True)
    assert done.returncode == 1 and b"failed: 2." in done.stderr
    return done.stdout.decode(), [line.split() for line in Path("calls").read_text().splitlines()]


def test_all_sh_runs_every_table_and_goes_on_after_a_failure():
    _, calls = scripted("all.sh", "--limit=3")
    assert calls == [["table", table, "--limit=3"] for table in sorted(defined("table"), key=int)]


def test_weekend_sh_asks_for_cells_of_the_paper_profiles_within_40_hours():
    output, calls = scripted("weekend.sh")
    assert 30 < sum(map(float, re.findall(r"about (\S+) h", output))) <= 40 and "Not run" in output
    for _, table, *words in calls:
        options = dict(word.removeprefix("--").split("=") for word in words)
        grid = find_grid(table, options.get("part"))
        paper = grid.profile(options["profile"])
        assert not paper.stand_in and float(options.get("ratios", paper.ratios[0])) in paper.ratios
        assert {*options.get("methods", "").split(",")} <= {"", *(each.method for each in grid.variants(paper))}
