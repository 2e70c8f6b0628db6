"""A file system that can be made to hang."""

import signal
import subprocess
import sys
from pathlib import Path

from .util import ROOT, wait_until


class Mirror:
    """Shows `source` at `path` through FUSE, but only to commands that start with `launcher`."""

    def __init__(self, source, path):
        self.path = Path(path)
        self.path.mkdir()
        server = [sys.executable, ROOT / "tests/workloads/fuse_mirror.py", source, path]
        self.process = subprocess.Popen(["unshare", "--mount", *server])
        self.launcher = ["nsenter", "--mount", "--target", str(self.process.pid)]
        wait_until(lambda: str(path) in Path(f"/proc/{self.process.pid}/mounts").read_text(), "the mount")

    def _states(self):
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        return {(task / "stat").read_text().rpartition(")")[2].split()[0] for task in tasks}

    def hang(self):
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: self._states() == {"T"}, "the server to stop")

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
