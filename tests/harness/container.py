"""Containers without a container engine.

A container here is what sonde can see of a real one: mount and PID namespaces of its own, an overlay
of a shared image as its root, and a cgroup named as Docker names it.
"""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path


def enter(cgroup):
    """A preexec_fn that moves the child into a cgroup directory before it runs anything."""
    return lambda: (Path(cgroup) / "cgroup.procs").write_text("0")


class Image:
    """A directory tree that containers share as their lower layer."""

    def __init__(self, directory):
        self.directory = Path(directory)
        for name in ("dev", "proc", "tmp", "etc", "old"):
            (self.directory / name).mkdir(parents=True)
        for name in ("passwd", "group"):
            shutil.copy(f"/etc/{name}", self.directory / "etc")

    def add(self, source, path):
        target = self.directory / str(path).lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        return target

    def add_program(self, source, path):
        """Copies a program to `path`, and the libraries that it needs to where they are on the host."""
        listing = subprocess.run(["ldd", source], capture_output=True, text=True, check=True).stdout
        for library in re.findall(r"(/\S+) \(0x", listing):
            self.add(library, library)
        return self.add(source, path)


class Container:
    """Runs `argv` as PID 1 of a container below the cgroup directory `parent`.

    Each of `volumes` is a host directory, which appears at the same path. The network is the host's.
    """

    def __init__(self, image, parent, argv, volumes=(), **popen):
        full_id = secrets.token_hex(32)
        self.id = full_id[:12]
        self.cgroup = Path(parent) / f"docker-{full_id}.scope"
        self.cgroup.mkdir()
        layers = image.directory.with_name(f"layers-{self.id}")
        for name in ("upper", "work", "root"):
            (layers / name).mkdir(parents=True)

        root = layers / "root"
        options = f"lowerdir={image.directory},upperdir={layers}/upper,workdir={layers}/work"
        steps = [["mount", "-t", "overlay", "overlay", "-o", options, root]]
        for volume in ("/dev", *volumes):
            steps += [["mkdir", "-p", f"{root}{volume}"], ["mount", "--rbind", volume, f"{root}{volume}"]]
        steps += [["cd", root], ["pivot_root", ".", "old"], ["exec", *argv]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        self.process = subprocess.Popen(
            ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-c", script],
            preexec_fn=enter(self.cgroup),
            **popen,
        )

    def pids(self):
        """Its processes, by their PIDs on the host."""
        members = map(int, (self.cgroup / "cgroup.procs").read_text().split())
        return [pid for pid in members if pid != self.process.pid]

    def init_pid(self):
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def stop(self):
        if not self.cgroup.exists():
            return
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        deadline = time.monotonic() + 30
        while "populated 1" in (self.cgroup / "cgroup.events").read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.cgroup.rmdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
