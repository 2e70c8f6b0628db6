"""Containers without a container engine.

A container here is what sonde can see of a real one: mount and PID namespaces of its own, an overlay
of a shared image as its root, and a cgroup named as Docker names it.
"""

import re
import secrets
import shlex
import shutil
import subprocess
from pathlib import Path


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
    """Runs `argv` as PID 1 of a container below the Cgroup `parent`.

    Each of `volumes` is a host directory, which appears at the same path. The network is the host's.
    """

    def __init__(self, image, parent, argv, volumes=(), **popen):
        full_id = secrets.token_hex(32)
        self.id = full_id[:12]
        self.cgroup = parent.child(f"docker-{full_id}.scope")
        layers = image.directory.with_name(f"layers-{self.id}")
        for name in ("upper", "work", "root"):
            (layers / name).mkdir(parents=True)

        root = layers / "root"
        options = f"lowerdir={image.directory},upperdir={layers}/upper,workdir={layers}/work"
        self._mount = ["mount", "-t", "overlay", "overlay", root, "-o", options]
        steps = [self._mount]
        for volume in ("/dev", *volumes):
            steps += [["mkdir", "-p", f"{root}{volume}"], ["mount", "--rbind", volume, f"{root}{volume}"]]
        steps += [["cd", root], ["pivot_root", ".", "old"], ["exec", *argv]]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        self.process = self.cgroup.popen(
            ["unshare", "--mount", "--pid", "--fork", "sh", "-c", script], **popen
        )

    def init_pid(self):
        """The host's number for its PID 1."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def layers_are_free(self):
        """Whether its overlay is gone. With index=on, the kernel refuses a second one on the same layers."""
        argv = ["unshare", "--mount", *self._mount, "-o", "index=on"]
        return subprocess.run(argv, capture_output=True, check=False).returncode == 0

    def stop(self):
        self.cgroup.remove()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
