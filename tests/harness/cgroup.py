"""Private cgroup v2 directories. Every run of sonde on the host is scoped to one."""

import contextlib
import os
import signal
import subprocess
import uuid
from pathlib import Path

from .util import wait_until


def mount_point():
    for line in Path("/proc/mounts").read_text().splitlines():
        _, directory, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(directory)
    raise RuntimeError("cgroup v2 is not mounted")


class Cgroup:
    """A new directory. Leaving the `with` block kills what runs in it and removes it."""

    def __init__(self, path=None):
        self.path = Path(path or mount_point() / f"sonde-test-{uuid.uuid4().hex[:8]}")
        self.path.mkdir(parents=True, exist_ok=True)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def child(self, name):
        """`name` may have several levels: system.slice/web.service."""
        child = Cgroup(self.path / name)
        child._started = self._started
        return child

    def command(self, argv):
        """A command line that runs `argv` in this cgroup. Nothing before the exec is in scope."""
        script = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
        return ["/bin/sh", "-c", script, str(self.path), *map(str, argv)]

    def run(self, argv, check=True, **options):
        return subprocess.run(self.command(argv), check=check, **options)

    def popen(self, argv, **options):
        process = subprocess.Popen(self.command(argv), **options)
        self._started.append(process)
        return process

    def _directories(self):
        return [Path(directory) for directory, _, _ in os.walk(self.path, topdown=False)]

    def pids(self):
        """The processes in it and below it."""
        found = []
        for directory in self._directories():
            with contextlib.suppress(OSError):
                found += map(int, (directory / "cgroup.procs").read_text().split())
        return found

    def _try_to_remove(self):
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._started:
            process.poll()
        for directory in self._directories():
            with contextlib.suppress(OSError):
                directory.rmdir()
        return not self.path.exists()

    def remove(self):
        wait_until(self._try_to_remove, f"{self.path} to empty", interval=0.005)
