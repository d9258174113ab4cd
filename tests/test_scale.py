"""Cells on several devices or as Slurm jobs, and evaluation in several processes: all give one process's numbers."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import one_node
import pytest
from one_node import ask, wait_for

import vlmprune
from vlmprune.core.results import read_results
from vlmprune.runner import executors

DEMO = Path("runs/results/v1/demo/table1.csv")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
DYING = """import os, signal
from vlmprune.extend import score

@score
def Dies(weight, statistics):
    os.kill(os.getpid(), signal.SIGKILL)
"""
FAILING = """import os
from vlmprune.extend import score

@score
def Fails(weight, statistics):
    if os.environ["RANK"] == "1":
        raise RuntimeError("out of memory")
    return weight.abs()
"""
WAITING = """import os, pathlib, time
from vlmprune.extend import score

@score
def Waits(weight, statistics):
    if "SLURM_JOB_ID" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
        pathlib.Path("waiting").write_text(os.environ["SLURM_JOB_ID"])
        time.sleep(300)
    return weight.abs()
"""


def in_two_processes(script, *arguments):
    Path("script.py").write_text(script)
    command = [*TORCHRUN, "--nproc-per-node=2", "script.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def scores(rows):
    return {(row.method, row.task, row.metric): row.value for row in rows}


@pytest.mark.slow
@pytest.mark.weekly
def test_cells_spread_over_devices_and_one_that_dies_loses_no_other(command, siglip):
    Path("mine.py").write_text(DYING)
    status, output, _ = command("table", 1, "--model", siglip, "--methods=mine.py:Dies,wanda", "--device=cpu,cpu")
    assert status == 1 and "FAILED: Dies at 40%: its process ended with status -9" in output
    alone = vlmprune.run_table(1, model=siglip, methods=["wanda"], device="cpu", out="alone").rows
    assert scores(read_results(DEMO)) == pytest.approx(scores(alone), abs=2e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--executor=slurn"], "slurm"),
        (["--slurm=partition=gpu"], "goes with --executor slurm"),
        (["--executor=slurm", "--device=cuda:1"], "Slurm chooses"),
        (["--executor=slurm"], "login node"),
        (["--device=cpu,cuda:0"], "either on CPUs or on GPUs"),
        (["--device=cuda:0,cuda:99"], "has no device"),
    ],
)
def test_a_wrong_place_to_run_is_refused(command, siglip, monkeypatch, options, words):
    monkeypatch.setenv("PATH", "")
    status, _, error = command("table", 1, "--model", siglip, *options)
    assert status == 2 and words in error


@pytest.mark.slow
@pytest.mark.weekly
@pytest.mark.skipif(not one_node.INSTALLED, reason="needs Debian's slurmctld, slurmd, slurm-client and munge")
def test_slurm_runs_an_array_requeues_and_merges(siglip, monkeypatch):
    Path("dies.py").write_text(DYING)
    Path("waits.py").write_text(WAITING)
    monkeypatch.setattr(executors, "QUEUE_PAUSE", 1)
    monkeypatch.setattr(executors, "DISK_PATIENCE", 3)
    table = {"model": siglip, "device": "cpu", "methods": ["waits.py:Waits", "wanda"]}
    remote = table | {"executor": "slurm", "methods": [*table["methods"], "dies.py:Dies"]}
    with ThreadPoolExecutor(1) as pool, one_node.cluster(monkeypatch):
        with pytest.raises(vlmprune.UserError, match="Slurm refused"):
            vlmprune.run_table(1, **remote, slurm={"partition": "none"})
        running = pool.submit(vlmprune.run_table, 1, **remote, slurm={"cpus-per-task": "1", "time": "30"})
        job = wait_for(lambda: Path("waiting").exists() and Path("waiting").read_text(), 300)
        ask("scancel", "--signal=USR2", job)  # as Slurm does before a job's time is up
        wait_for(lambda: "Restarts=1" in ask("scontrol", "show", "job", job))
        run = running.result(400)
    assert list(run.failures) == ["Dies at 40%"] and "ended early" in run.failures["Dies at 40%"]
    alone = vlmprune.run_table(1, **table, out="alone").rows
    assert scores(read_results(DEMO)) == pytest.approx(scores(alone), abs=2e-4)


@pytest.mark.slow
def test_two_processes_score_as_one_does_where_batches_matter(command, clip, captioned):
    data = {"task": "retrieval", "train": captioned, "steps": 2, "settings": {"train.batch": 4, "codes": 4}}
    vlmprune.prune(clip, "madtp", "thin", flops=0.3, batch_size=2, device="cpu", **data)
    order = ["eval", "thin", "--task=imagenet1k", "--data=imagenet1k/demo", f"--against={clip}", "--device=cpu"]
    order += ["--templates=one.txt", "--json"]
    Path("one.txt").write_text("a {}")
    script = """import os, sys
from vlmprune import cli
sys.argv.append("--cache=cache" + os.environ["RANK"])
cli.main()"""
    assert json.loads(in_two_processes(script, *order).stdout) == json.loads(command(*order)[1])
    whole, *parts = ({path.name for path in Path(each).glob("*/*")} for each in ("runs/cache", "cache0", "cache1"))
    assert all(parts) and parts[0].isdisjoint(parts[1]) and parts[0] | parts[1] == whole


@pytest.mark.slow
@pytest.mark.weekly
def test_a_cell_that_fails_in_one_process_fails_in_all(siglip):
    Path("mine.py").write_text(FAILING)
    order = ["table", "1", "--model", siglip, "--methods=mine.py:Fails,wanda", "--device=cpu"]
    assert (
        "FAILED: Fails at 40%: out of memory"
        in in_two_processes("from vlmprune.cli import main; main()", *order).stdout
    )
    alone = vlmprune.run_table(1, model=siglip, methods=["wanda"], device="cpu", out="alone").rows
    assert scores(read_results(DEMO)) == pytest.approx(scores(alone), abs=2e-4)
