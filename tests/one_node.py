"""A real Slurm of one node on loopback, from Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PATH = f"{os.environ['PATH']}:/usr/sbin"
INSTALLED = all(shutil.which(name, path=PATH) for name in ("slurmctld", "slurmd", "munged", "sbatch"))
CONFIGURATION = """ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket,cred_expire=1
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s"
        time.sleep(0.2)
    return found


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@contextmanager
def cluster(monkeypatch):
    with TemporaryDirectory() as home, ExitStack() as daemons:  # a socket's path must be short

        def start(name, *options):
            daemon = daemons.enter_context(subprocess.Popen([shutil.which(name, path=PATH), *options]))
            daemons.callback(daemon.terminate)

        settings = CONFIGURATION.format(home=home, user=getpass.getuser(), ports=(free_port(), free_port()))
        Path(home, "slurm.conf").write_text(settings)
        monkeypatch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        Path(home, "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for(Path(home, "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        daemons.callback(ask, "scancel", "--me")
        wait_for(lambda: ask("sinfo", "--noheader", "--format=%T") == "idle")
        yield
