"""Where orders run: on this machine's devices, or as a Slurm job array. Answers come in the order of their ending."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import current_thread, main_thread

import torch

from vlmprune.core.errors import UserError
from vlmprune.core.progress import say
from vlmprune.runner.orders import Answer, Order

Answers = Generator[tuple[int, Answer], None, None]  # each with its order's index
MINUTES, REQUEUES, CPUS = 720, 20, 8  # of a job, unless --slurm says otherwise
QUEUE_PAUSE, DISK_PATIENCE = 15, 90  # seconds: between calls of squeue; for a file to show on a shared disk


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """`kill` and a lost terminal end this process as Ctrl-C does, so that it takes its orders' processes with it."""
    with ExitStack() as undo:
        for number in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
            if current_thread() is main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, lambda code, _: sys.exit(128 + code)))
        yield


def on_devices(orders: Sequence[Order], devices: Sequence[str]) -> Answers:
    """Each device takes the next order when it is free. They share the cores."""
    waiting, free = list(enumerate(orders)), list(devices)
    running: dict[subprocess.Popen[bytes], tuple[int, str]] = {}
    threads = str(max(torch.get_num_threads() // min(len(devices), len(orders)), 1))
    try:
        while waiting or running:
            while waiting and free:
                (index, order), device = waiting.pop(0), free.pop(0)
                command = [sys.executable, "-P", "-m", Order.__module__, str(order.file), device]
                running[subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": threads})] = index, device
            time.sleep(0.1)
            for process in [each for each in running if each.poll() is not None]:
                index, device = running.pop(process)
                free.append(device)
                yield index, orders[index].answer or f"its process ended with status {process.returncode}"
    finally:
        for process in running:
            process.kill()
            process.wait()


def check_slurm(options: Mapping[str, str]) -> None:
    if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise UserError(f"There is no {missing[0]} here. Use --executor slurm on a cluster's login node.")
    if _queued() is None:
        raise UserError(
            "`squeue --me` fails, so the jobs could not be followed. It needs Slurm 20.02 or newer, running."
        )
    given = _spelt(options)
    if any(key.startswith("cluster") for key in given):
        raise UserError("--slurm cannot name a cluster. Set SLURM_CLUSTERS, which squeue and scancel read too.")
    if not str(given.get("time", MINUTES)).isdecimal():
        raise UserError(f"--slurm time is in minutes, such as {MINUTES}, not {given['time']}.")
    if any("\n" in f"{key}{value}" for key, value in options.items()):
        raise UserError("A --slurm option holds a line break. Give each one by itself.")


def on_slurm(orders: Sequence[Order], device: str, options: Mapping[str, str], logs: Path) -> Answers:
    """`options` are sbatch's. Jobs that are left when this ends early are cancelled."""
    import submitit
    from submitit.core.utils import FailedJobError

    given = _spelt(options)
    adds_gpu = device != "cpu" and not any("gpus" in key or key == "gres" for key in given)
    by_task = "cpus_per_gpu" not in given
    executor = submitit.SlurmExecutor(logs, max_num_timeout=REQUEUES)
    executor.update_parameters(
        job_name="vlmprune",
        time=int(given.pop("time", MINUTES)),
        cpus_per_task=CPUS if by_task else None,
        gres="gpu:1" if adds_gpu else None,
        wckey=None,
        stderr_to_stdout=True,
        setup=['export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'] * by_task,  # Slurm 22.05 needs it
        additional_parameters=given,
    )
    try:
        with executor.batch():
            jobs = {index: executor.submit(order, device) for index, order in enumerate(orders)}
    except FailedJobError as error:
        raise UserError(f"Slurm refused the jobs. Change --slurm, or --device. {error}") from error
    say(f"Submitted Slurm job {jobs[0].job_id.partition('_')[0]}. Its logs are in {logs}.")
    seen, asked = dict.fromkeys(jobs, time.monotonic()), time.monotonic()
    try:
        while jobs:
            time.sleep(0.5)
            if time.monotonic() - asked > QUEUE_PAUSE:
                queued, asked = _queued(), time.monotonic()
                seen |= {index: asked for index, job in jobs.items() if queued is None or job.job_id in queued}
            for index in list(jobs):
                if (answer := orders[index].answer) or asked - seen[index] > DISK_PATIENCE:
                    job = jobs.pop(index)
                    if not answer:
                        job.cancel(check=False)
                    yield index, answer or f"its job ended early; see {job.paths.stdout}"
    finally:
        for job in jobs.values():
            job.cancel(check=False)


def _spelt(options: Mapping[str, str]) -> dict[str, str | bool]:
    """As submitit takes them."""
    return {key.lstrip("-").replace("-", "_"): value or True for key, value in options.items()}


def _queued() -> list[str] | None:
    """None if Slurm does not answer. Submitit would ask sacct, which a cluster without accounting lacks."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    found = subprocess.run(command, env=unfiltered, capture_output=True, text=True, check=False)
    return None if found.returncode else found.stdout.split()
