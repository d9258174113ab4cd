"""`vlmprune check` itself, on a copy of the project with one fault in it. Run: bash tests/run.sh tests/faults"""

import os
import shutil
import subprocess
import sys

import pytest

from vlmprune.core.files import checkout

FAULTS = {  # by method: a slip that still runs, and still meets the budget
    "wanda": ("baselines/wanda.py", "statistics.squares /", "statistics.spread /"),  # a centred norm
    "sparsegpt": (
        "baselines/sparsegpt.py",
        "(weight / statistics.factor.diagonal()).square()",
        "weight.square() / statistics.factor.diagonal()",
    ),
    "porta": ("methods/porta.py", "(len(weight) * v.sum())", "(len(v) * v.sum())"),  # inputs for outputs
    "madtp": (
        "baselines/madtp.py",
        "merged = norm(scores * others)",
        "merged = norm(1.0 * others)",
    ),  # an unweighted merge
    "comp": (
        "methods/comp/importance.py",
        "(scored.first, 0), value=1)",
        "(scored.first, 0), value=0)",
    ),  # no class token in CIP
}


@pytest.fixture
def project(tmp_path):
    """Gives a function that edits a file of the copy."""
    shutil.copytree(checkout(), "copy", ignore=shutil.ignore_patterns(".*", "runs", "tests", "dist", "__pycache__"))

    def edit(name, old, new):
        text = (tmp_path / "copy" / name).read_text()
        assert old in text, f"{name} no longer has this line. Choose another fault."
        (tmp_path / "copy" / name).write_text(text.replace(old, new, 1))

    return edit


def check(*options):
    command = [sys.executable, "-m", "vlmprune", "check", *options]
    run = subprocess.run(command, cwd="copy", env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    print(run.stdout, run.stderr)
    return run.returncode, run.stdout


def test_it_passes_without_a_fault(project):
    assert check("--methods=magnitude,madtp") == (0, "The gate passes. 4 cells were recomputed.\n")


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("results/reported/porta.csv", ",62.29,", ",62.92,", "is 62.92, but 62.29 was accepted"),
        ("results/v1/small/table1.csv", ",fidelity,1.0,", ",fidelity,0.9999,", "is 0.9999, but 1.0 was accepted"),
        ("tables/table1-small.tex", " & 83.2 & ", " & 88.2 & ", "table1-small.tex is stale"),
        ("README.md", " 73.1 (", " 79.1 (", "README.md is stale"),
    ],
)
def test_it_fails_on_an_edited_file(project, name, old, new, words):
    project(name, old, new)
    status, output = check("--only=files")
    assert status == 1 and words in output


@pytest.mark.parametrize("method", FAULTS)
def test_it_fails_on_a_subtle_fault(project, method):
    name, old, new = FAULTS[method]
    project(f"vlmprune/{name}", old, new)
    status, output = check(f"--methods={method}", "--only=cells")
    assert status == 1 and f"FAILED: {method} on " in output and "was accepted" in output and "dense on" not in output


def test_an_intended_change_is_accepted_by_one_command(project):
    project("results/reported/porta.csv", ",62.29,", ",62.92,")
    project("baselines/magnitude.yaml", "ranking: layer+1", "ranking: row")
    status, output = check("--accept", "--methods=magnitude")
    assert status == 0 and "62.92" in output and "magnitude on" in output
    assert check("--methods=magnitude")[0] == 0
