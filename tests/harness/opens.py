"""Workloads that make a known number of opens."""

import contextlib
import struct
import subprocess
import tempfile
from pathlib import Path

from .util import workload

# Before a command. It is then refused whatever is in the stage's directory "locked".
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@contextlib.contextmanager
def stage():
    """A directory for the workloads to run in. It is in memory, since creat truncates."""
    with tempfile.TemporaryDirectory(prefix="sonde-", dir="/dev/shm") as directory:
        path = Path(directory)
        path.chmod(0o755)
        (path / "present").touch()
        (path / "locked").mkdir(mode=0o700)
        yield path


def mix(cgroup, directory, count):
    """Makes `count` opens, a multiple of 100, by every route. A fifth are 32-bit, and a tenth fail."""
    cgroup.run([workload("opener"), "mix", count * 4 // 5], cwd=directory)
    cgroup.run([workload("opener32")], cwd=directory, input=struct.pack("I", count // 5))


def results_of_mix(count):
    return {"ok": count * 9 // 10, "ENOENT": count // 10}


def refuse(cgroup, directory, *names):
    """Has cat fail to open each name with EACCES. It opens nothing else that fails so."""
    argv = [*AS_NOBODY, "/bin/cat", *(directory / "locked" / str(name) for name in names)]
    cgroup.run(argv, check=False, capture_output=True, env={"PATH": "/usr/bin"})


class Bursts:
    """`opener bursts`. It lives until its cgroup is removed."""

    def __init__(self, cgroup, directory, prefix=()):
        argv = [*prefix, workload("opener"), "bursts"]
        self.process = cgroup.popen(
            argv, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.run(1, "other")

    def start(self, count, kind="open"):
        print(kind, count, file=self.process.stdin, flush=True)

    def finish(self):
        """The CPU time of one call, in nanoseconds."""
        return float(self.process.stdout.readline())

    def run(self, count, kind="open"):
        self.start(count, kind)
        return self.finish()
