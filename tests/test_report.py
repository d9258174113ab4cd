"""Result files, and what is made of them."""

import csv
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from vlmprune import UserError, check
from vlmprune.core.definitions import find_dataset
from vlmprune.core.files import resource
from vlmprune.core.grid import find_grid
from vlmprune.core.results import WEIGHTS, merge_results, read_results, results_file
from vlmprune.report.build import write_table
from vlmprune.report.compare import compare
from vlmprune.report.plot import draw, drawing
from vlmprune.report.reported import reported_sheet

GRID = find_grid(1)
NASTY = r"=a_b & 50% <script> $\input{x}$ |"


def committed(profile):
    return read_results(results_file(resource(), profile, 1))


def changed(rows, **values):
    return [row.model_copy(update=values) for row in rows]


def test_the_committed_files_pass_the_gate():
    assert check(only="files").faults == []


def test_the_reported_table_gives_the_papers_headline():
    sheet = reported_sheet(GRID)
    means = {line.method: line.entries["Mean"].value for line in sheet.lines if line.ratio == 0.65}
    assert [round(100 * (means["PORTA"] / means[other] - 1), 1) for other in ("Wanda", "SparseGPT")] == [21.5, 12.6]
    assert "39.46 for ECoFLaP's IR@5" in sheet.caption  # the one cell on which the sources disagree


def test_the_committed_dense_rows_equal_clip_benchmarks():
    peer = json.loads((Path(__file__).parent / "golden" / "clip_benchmark.json").read_text())
    ours = {(row.task, row.metric): row.value for row in committed("small") if row.method == "dense"}
    for task in GRID.profile("small").tasks:
        assert {metric: ours[task, metric] for metric in peer[task]} == pytest.approx(peer[task], abs=1e-3)


def test_names_stay_text():
    rows = changed([row for row in committed("demo") if row.method == "wanda"], method=NASTY)
    path = results_file(Path("runs"), "demo", 1)
    merge_results(path, rows)
    assert read_results(path) == rows
    assert {row["method"] for row in csv.DictReader(path.read_text().splitlines())} == {f"'{NASTY}"}
    write_table(1, Path("runs"), Path("runs/tables"))
    assert r"\<script\>" in Path("runs/tables/table1.md").read_text()
    assert r"\input" not in Path("runs/tables/table1.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles():
    shutil.copytree(resource("results"), "runs/results")
    merge_results(results_file(Path("runs"), "demo", 1), changed(committed("demo"), variant=NASTY))
    write_table(1, Path("runs"), Path("runs/tables"))
    run = subprocess.run(["pdflatex", "-halt-on-error", "runs/tables/table1.tex"], capture_output=True, text=True)
    assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout


def test_concurrent_writers_lose_nothing():
    rows, path = committed("demo"), Path("table1.csv")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: merge_results(path, rows[start::8]), range(8)))
    assert read_results(path) == rows


def test_a_damaged_row_is_named():
    merge_results(Path("table1.csv"), committed("demo")[:1])
    Path("table1.csv").write_text(Path("table1.csv").read_text().replace("\n1,", "\none,"))
    with pytest.raises(UserError, match="row 1: table"):
        read_results(Path("table1.csv"))


def test_verdicts_against_committed_rows():
    rows = committed("demo")
    assert (compare(GRID, rows, rows).compared, compare(GRID, rows, rows).differing) == (8, 0)
    for metric, shift, column in (("top1", 15, "CIFAR-10"), ("fidelity", 0.02, "Fidelity")):
        drifted = [
            row.model_copy(update={"value": row.value - shift})
            if (row.method, row.metric) == ("wanda", metric)
            else row
            for row in rows
        ]
        comparison = compare(GRID, drifted, rows)
        assert comparison.differing == 1 and f"differs: {column}" in comparison.text
    assert compare(GRID, changed(rows, data_fingerprint="other"), rows).compared == 0


def test_only_the_papers_own_setting_is_compared_with_its_numbers():
    scores = [row for row in committed("small") if row.method == "dense" and row.task != WEIGHTS]
    dense = changed(scores, profile="paper", protocol="published")
    assert compare(GRID, dense, []).compared == 0
    dense = changed(dense, model="CLIP-ViT-bigG-14-laion2B-39B-b160k")
    assert compare(GRID, dense, []).compared == 0  # on a part of the items
    whole = [row.model_copy(update={"n": find_dataset(row.task).splits["test"].rows}) for row in dense]
    assert compare(GRID, changed(whole, variant="damping=1"), []).compared == 0
    comparison = compare(GRID, whole, [])
    assert comparison.differing == 1 and "reported" in comparison.text and "68.6" in comparison.text


def test_a_figure_is_drawn_again_only_for_other_data():
    drawn = []

    def line(values, path):
        drawn.append(values)
        with drawing(path, "A line", 2, 2) as figure:
            figure.subplots().plot(values)

    for values in ([1, 2], [1, 2], [1, 3], [1, 2]):
        draw(line, values, Path("line.png"))
    assert drawn == [[1, 2], [1, 3], [1, 2]]
