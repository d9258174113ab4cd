"""PORTA's other tables and its figure, from the command to their files."""

import csv
import json
from pathlib import Path
from statistics import fmean, stdev

import lookalikes
import pytest
import tiny_blip
import tiny_chat
import torch
from conftest import picture

import vlmprune
from vlmprune.core.definitions import defined
from vlmprune.core.dispersion import Dispersion
from vlmprune.core.files import resource
from vlmprune.core.grid import describe, find_grid
from vlmprune.core.registry import REGISTRY
from vlmprune.core.results import read_results, results_file
from vlmprune.data.images import decode
from vlmprune.data.sources import open_source
from vlmprune.report.compare import compare
from vlmprune.report.reported import reported_sheet


def run(command, table, model, profile="paper", *options):
    status, output, error = command("table", table, "--profile", profile, "--model", model, *options)
    assert status == 0, output + error
    return read_results(results_file(Path("runs"), profile, table)), Path(f"runs/tables/table{table}.md").read_text()


def values(rows, metric):
    return {(row.method, row.variant): row.value for row in rows if row.metric == metric}


@pytest.mark.parametrize("table", defined("table"))
def test_every_table_has_its_script_and_every_row_of_porta_has_one_of_ours(table):
    assert f"vlmprune table {table} " in resource("reproduce", f"table{table}.sh").read_text()
    grid = find_grid(table)
    assert list(grid.profiles) == ["demo", "small", "paper"]
    names = {name for variant in grid.variants() for name in (variant.method, *variant.changes)}
    for profile in grid.profiles.values():
        assert {*profile.leave_out, *profile.settings, *grid.published.settings} <= names
    theirs = {(line.method, line.variant) for line in reported_sheet(grid).lines if line.method != "Dense"}
    assert bool(theirs) == (table != "13")  # which is in neither paper
    if grid.reported and grid.reported.file == "porta.csv" and grid.kind != "calibration":
        assert theirs <= {variant.reported for variant in grid.variants()}


@pytest.mark.slow
def test_table_2_on_a_tiny_qwen(command, benchmarks, tmp_path):
    rows, page = run(
        command, 2, tiny_chat.qwen2(tmp_path / "qwen"), "paper", "--limit=40", "--set=allocation.samples=2"
    )
    assert (
        len({row.cell for row in rows}) == 8
        and "Only mlp layers are pruned" in page
        and "no true image" in page.partition("## Measured")[2]
    )
    assert {column.metric for column in find_grid(2).columns} <= {row.metric for row in rows}
    sizes = {row.metric: row.n for row in rows if row.task == "weights"}
    assert sizes == {"zeros_vision": 2 * 2 * 32 * 64, "zeros_language": 2 * 3 * 32 * 48}
    for (method, _), share in values(rows, "zeros_vision").items():  # a loss on text alone gives vision the cap
        assert share == pytest.approx({"dense": 0, "ecoflap": 60}.get(method, 50), abs=6 if "porta" in method else 0.5)


def test_table_2_under_the_standard_protocol(command, tmp_path):
    rows, page = run(command, 2, tiny_chat.smolvlm(tmp_path / "smol"), "demo", "--limit=4", "--methods=wanda")
    assert "not ScienceQA's" in page and "Left out of this profile: ecoflap" in page and "Not run: NAT" in page
    assert values(rows, "fidelity")["wanda", ""] < 0.999 < values(rows, "fidelity")["dense", ""]


def test_a_model_that_cannot_do_the_task_is_refused_first(command, clip):
    status, _, error = command("table", 2, "--model", clip)
    assert status == 2 and "cannot answer questions" in error and not Path("runs").exists()


@pytest.mark.slow
def test_table_7_has_every_score_with_every_allocation(command, clip, benchmarks):
    rows, page = run(command, 7, clip, "paper", "--limit=4")
    allocations = REGISTRY["allocation"].keys() - {"porta-covariance", "owl"}  # in Table 8, and not in the paper
    expected = {f"score={score} allocation={allocation}" for score in REGISTRY["score"] for allocation in allocations}
    assert {row.variant for row in rows} == {"", *expected}
    assert "Wanda score, ECoFLaP ratios" in page and "Zeros: vision" in page and "not run" not in page
    fidelity = values(rows, "fidelity")
    assert len({fidelity["porta", f"score={s} allocation=uniform"] for s in ("magnitude", "wanda", "porta")}) == 3


def test_table_8_and_its_reported_rows(command, clip, benchmarks):
    rows, _ = run(command, 8, clip, "paper", "--limit=8")
    grid = find_grid(8)
    assert values(rows, "fidelity").keys() == {
        ("dense", ""),
        *((v.method, describe(v.settings)) for v in grid.variants()),
    }
    as_if_whole = [row.model_copy(update={"model": grid.profile("paper").model, "n": 5000}) for row in rows]
    comparison = compare(grid, as_if_whole, [])
    assert comparison.compared == 4 and "60.7" in comparison.text


@pytest.mark.slow
def test_table_9_shows_the_spread_over_seeds(command, clip, benchmarks, tmp_path):
    lookalikes.visual_genome(tmp_path / "visual-genome", 300)
    rows, page = run(command, 9, clip, "paper", "--limit=4", "--methods=porta", "--seeds=2", "--data", tmp_path)
    draws = {(row.calib_source, row.calib_n) for row in rows if row.calib_n}
    assert draws == {
        ("flickr30k/calib", 256),
        ("visual-genome/calib", 256),
        *(("coco/calib", 2**k) for k in range(4, 12)),
    }
    seeds = [fmean(r.value for r in rows if (r.calib_n, r.seed, r.metric) == (16, seed, "fidelity")) for seed in (0, 1)]
    (line,) = [line for line in page.splitlines() if "PORTA, 16 of coco/calib" in line]
    assert seeds[0] != seeds[1] and f"{fmean(seeds):.3f} ± {stdev(seeds):.3f}" in line
    means = [
        fmean(r.value for r in rows if (r.calib_source, r.calib_n, r.metric) == (source, 256, "top1"))
        for source, n in draws
        if n == 256
    ]
    (line,) = [line for line in page.splitlines() if "PORTA, 256 of coco/calib" in line]
    assert line.split("|")[-2].strip() == f"{max(means) - min(means):.1f}"
    assert any("Wanda, 16 of" in line and "not run" in line for line in page.splitlines())


def test_table_10_times_a_cell_in_a_process_of_its_own(command, clip, tmp_path):
    """That process does not see a mock hub, so COCO lies in the data folder, in its official layout."""
    (tmp_path / "coco").mkdir()
    for index in range(256):
        picture(index).save(tmp_path / "coco" / f"{index}.jpg")
    entries = [{"image": f"{index}.jpg", "caption": f"Number {index}."} for index in range(256)]
    (tmp_path / "coco" / "coco_karpathy_train.json").write_text(json.dumps(entries))
    rows, page = run(command, 10, clip, "paper", "--methods=sparsegpt", "--data", tmp_path)
    assert values(rows, "seconds")["sparsegpt", ""] > 0 and values(rows, "gigabytes")["sparsegpt", ""] > 0
    assert {(row.dtype, row.calib_n) for row in rows} == {("float32", 256)} and f"Device: {rows[0].device}" in page
    assert rows[0].device and not list(Path("runs/cache").glob("*/*"))


@pytest.mark.slow
def test_table_12_on_a_tiny_pretraining_file(command, benchmarks, tmp_path):
    status, _, error = command("table", 12, "--profile=paper", "--data", tmp_path)
    assert status == 2 and f"model_base_14M.pth into {tmp_path}" in error
    tiny_blip.original(tmp_path).rename(tmp_path / "model_base_14M.pth")
    options = ["--limit=6", "--set=allocation.samples=2", "--data", tmp_path]
    assert "Cells (8)" in command("table", 12, "--profile=paper", "--dry-run", *options)[1]
    assert command("fetch", "--table=12", "--profile=paper", "--data", tmp_path)[0] == 0
    assert command("table", 12, "--profile=paper", *options)[0] == 0
    path = results_file(Path("runs"), "paper", 12)
    rows = read_results(path)
    assert len(values(rows, "mean_recall")) == 8 and "device" not in next(csv.reader(path.read_text().splitlines()))
    assert all(row.achieved == pytest.approx(row.ratio, abs=0.02) for row in rows)


def test_the_dispersion_figure_measures_the_layers_inputs(command, siglip):
    assert command("figures", "--model", siglip)[0] == 0
    assert command("figures", "--model", siglip)[0] == 0  # which replaces its own rows
    rows = Dispersion.read(Path("runs/results/v1/demo/dispersion.csv"))
    assert len(rows) == 2 * 2 * 3 * 4  # statistics, towers, blocks, distinct inputs
    model, seen = vlmprune.load(siglip, device="cpu"), []
    model.model.vision_model.encoder.layers[1].mlp.fc2.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    model.embed_images(map(decode, open_source("photos/calib").items))
    x = seen[0].flatten(0, 1)
    for name, sizes in {"rms": x.square().mean(0).sqrt(), "std": x.std(0, correction=0)}.items():
        (row,) = [r for r in rows if (r.statistic, r.layer) == (name, "vision_model.encoder.layers.1.mlp.fc2")]
        expected = torch.stack([sizes.min(), sizes.quantile(0.5), sizes.max()]).tolist()
        assert [row.least, row.median, row.most] == pytest.approx(expected, rel=1e-3)
    assert "dispersion-demo.png" in Path("runs/tables/dispersion.md").read_text()
