"""Table 1 from the command to its files."""

import subprocess
import sys
import time
from pathlib import Path

import datasets
import pytest
from mock_hub import write_shards

import vlmprune
from vlmprune.core.grid import find_grid
from vlmprune.core.results import read_results
from vlmprune.data.sources import Dataset
from vlmprune.pruning.oneshot import OneShot

DEMO = Path("runs/results/v1/demo/table1.csv")


@pytest.mark.slow
def test_the_paper_profile_on_a_tiny_clip(command, clip, benchmarks):
    status, output, _ = command("table", 1, "--profile=paper", "--model", clip, "--limit=16")
    rows = read_results(Path("runs/results/v1/paper/table1.csv"))
    assert status == 0 and "a stand-in" in output
    assert len({row.cell for row in rows}) == 22
    assert {(row.protocol, row.dtype) for row in rows} == {("published", "bfloat16")}
    assert {row.calib_n for row in rows} == {0, 256}
    assert {row.task: row.n for row in rows if row.metric in ("top1", "ir@1")} == dict.fromkeys(
        ["cifar10", "cifar100", "imagenet1k", "flowers102"], 16
    ) | {"coco": 80}
    for row in rows:  # the release's ECoFLaP cannot pass 60%
        assert row.achieved == pytest.approx(min(row.ratio, 0.6) if row.method == "ecoflap" else row.ratio, abs=0.025)
    assert "not the 65.0% asked for" in output


def test_a_hub_copys_misspelt_class_is_put_right(hub):
    names = ["cra" if name == "crab" else name for name in Dataset.named("cifar100").classes]
    features = datasets.Features({"img": datasets.Image(), "fine_label": datasets.ClassLabel(names=names)})
    rows = {"img": [{"bytes": b""}] * 10_000, "fine_label": [26] * 10_000}
    datasets.Dataset.from_dict(rows, features).to_parquet(hub("cifar100") / "test.parquet")
    assert Dataset.named("cifar100").load(None).classes[26] == "crab"


def test_a_look_alike_split_is_refused(hub):
    write_shards(hub("flowers102") / "test", 1020, "cls", lambda key: str(key % 102))
    with pytest.raises(vlmprune.UserError, match="has 1,020 images, but flowers102/test has 6,149"):
        Dataset.named("flowers102").load(None)


def test_fetch_names_what_to_get_by_hand(command, clip, hub, tmp_path):
    status, output, _ = command("fetch", "--table=1", "--profile=paper", "--model", clip, "--data", tmp_path)
    assert status == 1
    assert f"https://image-net.org/download.php into {tmp_path / 'imagenet1k'}" in output
    assert command("fetch", "--table=1", "--model", clip)[:2] == (0, "Everything is ready.\n")


def test_the_demo_writes_its_files_and_a_rerun_loads_no_model(command, siglip, monkeypatch):
    status, output, _ = command("table", 1, "--model", siglip)
    first = DEMO.read_text()
    assert status == 0 and "Not run: TR@1" in output and "--profile paper" in output
    assert {row.method for row in read_results(DEMO)} == {"dense", *find_grid(1).methods}
    assert str(siglip.parent) not in first
    assert r"\toprule" in Path("runs/tables/table1-demo.tex").read_text()
    monkeypatch.setattr("vlmprune.runner.cells.load_model", lambda *_: pytest.fail("a model was loaded"))
    assert command("table", 1, "--model", siglip, "--strict")[0] == 1  # nothing to agree with
    assert DEMO.read_text() == first


def test_other_items_never_replace_a_row(siglip):
    whole = vlmprune.run_table(1, model=siglip, methods=["wanda"]).rows
    part = vlmprune.run_table(1, model=siglip, methods=["wanda"], limit=5).rows
    assert set(read_results(DEMO)) == {*whole, *part}
    assert Path("runs/tables/table1.md").read_text().count("## Measured") == 2


def test_settings_and_seeds_are_swept_where_they_apply(command, siglip):
    arguments = ["--methods=magnitude,porta", "--set=allocation.alpha=1,30", "--seeds=2", "--ratios=50%", "--limit=4"]
    assert command("table", 1, "--model", siglip, *arguments)[0] == 0
    assert {(row.method, row.variant, row.seed) for row in read_results(DEMO)} == {
        ("dense", "", 0),
        ("magnitude", "", 0),
        *(("porta", f"allocation.alpha={alpha}", seed) for alpha in (1, 30) for seed in (0, 1)),
    }
    status, _, error = command("table", 1, "--model", siglip, "--set=allocation.alhpa=1")
    assert status == 2 and "fits none of the methods" in error


def test_a_failing_cell_loses_no_other(command, siglip, monkeypatch):
    apply = OneShot.apply

    def fail_for_wanda(step, *arguments):
        if step.score.name == "wanda":
            raise RuntimeError("out of memory")
        apply(step, *arguments)

    monkeypatch.setattr(OneShot, "apply", fail_for_wanda)
    status, output, _ = command("table", 1, "--model", siglip, "--methods=wanda,porta")
    assert status == 1 and "FAILED: wanda at 40%: out of memory" in output
    assert {row.method for row in read_results(DEMO)} == {"dense", "porta"}


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_rows(siglip):
    arguments = [sys.executable, "-m", "vlmprune", "table", "1", "--model", siglip]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and len(list(Path("runs/cache/weights").glob("*.safetensors"))) < 14:
            time.sleep(0.005)
        run.kill()
    assert 0 < len({row.method for row in read_results(DEMO)}) < 8
    assert vlmprune.run_table(1, model=siglip).rows == vlmprune.run_table(1, model=siglip, out="fresh").rows


def test_a_small_cache_changes_nothing(siglip, monkeypatch):
    expected = vlmprune.run_table(1, model=siglip, methods=["sparsegpt", "porta"], out="large").rows
    monkeypatch.setenv("VLMPRUNE_CACHE_GB", "0.00005")
    assert vlmprune.run_table(1, model=siglip, methods=["sparsegpt", "porta"]).rows == expected
    assert 0 < sum(path.stat().st_size for path in Path("runs/cache").glob("*/*")) <= 50_000


def test_a_dry_run_writes_nothing(command, siglip, tmp_path):
    status, output, _ = command("table", 1, "--model", siglip, "--profile=paper", "--dry-run")
    assert status == 0 and "Cells (22)" in output and "from clip-benchmark/wds_imagenet1k" in output
    assert not list(tmp_path.iterdir())
