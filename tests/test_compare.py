"""`vlmprune compare`, on embedded data alone."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import SIGLIP, encoded, needs_hub, picture
from test_extending import EXAMPLES, SIZE, write

import vlmprune
from vlmprune import UserError
from vlmprune.core import recipe
from vlmprune.core.files import resource
from vlmprune.core.results import read_results, results_file
from vlmprune.data.images import check_images
from vlmprune.data.items import Source
from vlmprune.models import tiny
from vlmprune.runner import compare as comparing
from vlmprune.runner import table
from vlmprune.runner.options import TableOptions
from vlmprune.runner.plan import Plan

QUICK = {"ratios": [0.5], "limit": 4, "timed": False}


def places(result):
    return {place.label: place for place in result.boards[0].places.values()}


@pytest.mark.slow
def test_only_the_newcomer_runs_beside_the_committed_rows(command):
    needs_hub(SIGLIP)
    status, output, _ = command("compare", write(SIZE), "--table=1", "--no-timed", "--json")
    result = json.loads(output)
    assert status == 0 and result["ran"] == ["dense", "Mine at 40%"]
    (board,) = result["boards"]
    rows = {row["label"]: row for row in board["rows"]}
    assert len(rows) >= 9 and rows["Wanda"]["timing"]["seconds"] > 0
    assert rows["SparseGPT"]["method_class"] == "weight update"
    for other, gap in board["differences"]["Mine"].items():
        assert gap["paired"] and gap["low"] < gap["value"] < gap["high"]
        assert gap["value"] == pytest.approx(rows["Mine"]["score"]["value"] - rows[other]["score"]["value"])
    assert len(board["differences"]["Mine"]) == len(rows) - 1 and rows["Mine"]["rank"] > rows["ECoFLaP"]["rank"]
    latex = Path("runs/tables/compare1-demo.tex").read_text()
    assert "Mine" in latex and "SparseGPT" in latex


def test_baselines_run_once_on_another_model_and_are_reused_if_committed(clip, monkeypatch):
    method, options = write(SIZE), QUICK | {"model": clip, "methods": ["wanda"]}
    assert vlmprune.compare(method, 1, out="theirs", **options).ran == ["dense", "Mine at 50%", "wanda at 50%"]
    monkeypatch.setattr(comparing, "resource", lambda *parts: Path("theirs", *parts))
    assert vlmprune.compare(method, 1, **options).ran == ["dense", "Mine at 50%"]
    assert vlmprune.compare(method, 1, seeds=2, **options).ran[2:] == ["wanda at 50%, seed 1"]
    path = results_file(Path("theirs"), "demo", 1)
    path.write_text(path.read_text().replace(",fidelity,1.0,", ",fidelity,0.9,"))
    assert "wanda at 50%" in vlmprune.compare(method, 1, **options).ran  # the dense rows disagree


def test_a_submission_adds_its_rows_and_changes_no_other(clip, monkeypatch):
    vlmprune.compare("magnitude", 1, out="clone", model=clip, methods=["wanda"], **QUICK)
    path = results_file(Path("clone"), "demo", 1)
    path.write_text(before := path.read_text().replace(f",{vlmprune.__version__}+", ",0.0.0+"))
    monkeypatch.setattr(comparing, "resource", lambda *parts: Path("clone", *parts))
    monkeypatch.setattr(
        recipe, "resource", lambda name: Path("clone", name).resolve() if name == "contributed" else resource(name)
    )
    monkeypatch.setattr(table, "checkout", lambda: Path("clone"))
    monkeypatch.setattr(comparing, "write_overview", lambda *_: [])
    submission = {"challengers": write(SIZE, "clone/contributed/mine.py"), "model": clip, "methods": ["wanda"]} | QUICK
    vlmprune.compare(table=1, update=True, **submission)
    assert [
        line for line in path.read_text().splitlines() if ",contributed/mine.py:Mine" not in line
    ] == before.splitlines()
    assert ",Mine," in path.read_text()
    path.write_text(before.replace(",fidelity,1.0,", ",fidelity,0.9,"))
    with pytest.raises(UserError, match="scores otherwise"):
        vlmprune.compare(table=1, update=True, **submission)


def test_a_sweep_on_the_dev_split_touches_no_test_item_and_no_baseline(command, clip):
    words = ["compare", f"{EXAMPLES}/score.py:Relative", "--table=1", "--model", clip, "--ratios=0.5", "--limit=4"]
    words += ["--methods=wanda", "--split=dev", "--seeds=2", "--set=score.power=0,1", "--set=inputs=dense"]
    status, output, _ = command(*words)
    rows = read_results(results_file(Path("runs"), "demo-dev", 1))
    assert status == 0 and "Relative, score.power=0 inputs=dense minus" in output
    assert {row.task for row in rows} == {"mnist", "fashion-mnist", "weights"} and not Path(
        "runs/results/v1/demo"
    ).exists()
    variants = {(row.method, row.variant, row.seed) for row in rows if row.ratio}
    assert len(variants) == 6 and ("wanda", "", 1) in variants
    assert "never committed" in command("table", 1, "--model", clip, "--split=dev", "--update")[2]


def coco(folder, **splits):
    (folder / "coco").mkdir()
    for split, seeds in splits.items():
        columns = {"image": [encoded(picture(seed)) for seed in seeds], "caption": [f"photo {seed}" for seed in seeds]}
        pq.write_table(pa.table(columns), folder / "coco" / f"{split}.parquet")
    return folder


def test_a_dev_split_is_what_the_profile_leaves_out(clip, tmp_path):
    options = {"model": clip, "data": coco(tmp_path, test=range(10), calib=range(20, 24)), "methods": []}
    plans = (
        Plan(4, TableOptions("small", split=s, **options), changes={"tasks": {"coco": 6}}) for s in ("test", "dev")
    )
    test, dev = (plan.load()[1]["coco"] for plan in plans)
    assert len(dev.images) == 4 and set(dev.images).isdisjoint(test.images)


def test_no_method_is_handed_a_test_item(clip, tmp_path):
    options = TableOptions(
        "small", model=clip, data=coco(tmp_path, test=range(6), calib=range(2, 18)), methods=["upop"]
    )
    (_, cell), tasks = Plan(4, options, changes={"samples": 12}).load()
    handed = check_images(Source("", [*cell.job.calibration.items, *cell.job.training.items]))
    assert len(set(handed)) == 12 and set(handed).isdisjoint(tasks["coco"].images)
    assert cell.job.training.validated == 3  # a quarter of the 12, and not of the 16


CHEATS = """
@allocation
def Short(context, sparsity):
    return dict.fromkeys(context.layers, sparsity - 0.1)

@allocation
def Meddling(context, sparsity):
    context.model.model.visual_projection.weight.neg_()
    return dict.fromkeys(context.layers, sparsity)

@score
def Learning(weight, statistics):
    with torch.enable_grad():
        copy = weight.clone().requires_grad_()
        return torch.autograd.grad(copy.square().sum(), copy)[0].abs()
"""


def test_the_harness_finds_budget_and_class_for_itself(command, clip):
    write(SIZE + CHEATS)
    names = ["Short", "Meddling", "Mine", "Learning"]
    found = places(vlmprune.compare([f"mine.py:{name}" for name in names], 1, model=clip, methods=[], **QUICK))
    assert found["Short"].rank is None and "not the 50.0%" in found["Short"].missed
    assert sorted(found[name].rank for name in names[1:]) == [1, 2, 3]
    assert [found[name].method_class for name in names[1:]] == ["weight update", "mask only", "local gradients"]
    assert found["Mine"].fidelity == found["Learning"].fidelity > 0.5  # the edit before it has not reached it
    words = ["--table=1", "--model", clip, "--ratios=0.5", "--limit=4", "--methods=dense", "--no-timed"]
    status, output, _ = command("compare", "mine.py:Short", *words)
    assert status == 1 and "Short is not ranked" in output


def test_a_rows_command_gives_the_row_again_with_its_time(command, clip):
    shutil.copytree(clip, clip.name)
    options = QUICK | {"model": clip.name, "methods": [], "settings": {"solver.ranking": ["layer"]}}
    first = places(vlmprune.compare(write(SIZE), 1, out="first", **options))["Mine, solver.ranking=layer"]
    output = command(*shlex.split(first.command)[1:], "--methods=dense", "--json")[1]
    again = json.loads(output)["boards"][0]["rows"][1]
    assert (again["score"]["value"], again["fidelity"]) == (first.score.value, first.fidelity)
    assert first.timing is None and again["timing"]["seconds"] > 0 and again["timing"]["gigabytes"] > 0


def test_a_selector_and_a_trained_recipe_are_ranked_at_equal_budgets(tmp_path, monkeypatch):
    llava = tiny.llava(tmp_path / "llava", 80, num_hidden_layers=8)
    options = {"model": llava, "methods": ["fastv"], "ratios": [0.3], "limit": 2, "timed": False}
    found = places(vlmprune.compare(f"{EXAMPLES}/selector.py:Longest", 6, **options))
    assert {found["Longest"].rank, found["FastV"].rank} == {1, 2} and found["Longest"].gmacs < found["Dense"].gmacs

    options = TableOptions("small", model=tiny.clip(tmp_path / "clip"), challengers=[f"{EXAMPLES}/recipe.py:Shrunk"])
    assert {each.batch for cell in Plan(4, options).cells for each in cell.job.method.schedules} == {4}


NASTY = "=a_b & 50% <script>alert(1)"


def test_a_name_stays_text_everywhere(clip):
    Path(f"{NASTY}.yaml").write_text("steps: [{score: magnitude}]")
    result = vlmprune.compare(f"{NASTY}.yaml", 1, model=clip, methods=["magnitude"], **QUICK)
    assert shlex.split(places(result)[NASTY].command)[2] == f"{NASTY}.yaml"
    assert f",'{NASTY}," in result.files[0].read_text() and f",'{NASTY}.yaml," in result.files[0].read_text()
    assert "<script>alert" not in Path("runs/tables/compare1-demo.html").read_text()
    if shutil.which("pdflatex") and shutil.which("pdftotext"):
        subprocess.run(["pdflatex", "-halt-on-error", "runs/tables/compare1-demo-document.tex"], check=True)
        text = subprocess.run(["pdftotext", "compare1-demo-document.pdf", "-"], capture_output=True, text=True).stdout
        assert text.count("& 50% <script>alert(1)") >= 3


@pytest.mark.parametrize(
    ("method", "number", "options", "message"),
    [
        ("wanda", 7, {}, "no leaderboard"),
        ("dense", 3, {}, "other than dense"),
        ("mine.py:Mine", 1, {"update": True}, "contributed"),
        ("mine.py:Mine", 3, {}, "removes no FLOPs"),
        ("random", 3, {"split": "val"}, "Unknown split"),
    ],
)
def test_a_mistake_is_refused_before_any_work(method, number, options, message):
    write(SIZE)
    with pytest.raises(UserError, match=message):
        vlmprune.compare(method, number, **options)
    assert not Path("runs").exists()
