"""The demo's WordPress site and its incidents: see packaging/demo."""

import contextlib
import os
import re
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness import debs
from harness.cgroup import mount_point
from harness.dashboards import BOARDS
from harness.util import ROOT, command

DEMO = ROOT / "packaging/demo"
# The text of each incident in the manual, by its heading.
SECTIONS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/incidents.md").read_text()))


def panel_of(heading):
    """The dashboard's name and the panel's title."""
    subject, title = re.search(r'\| Panel \| (.*?): "(.*?)"', SECTIONS[heading]).groups()
    return next(name for name, board in BOARDS.items() if board["title"] == f"sonde: {subject}"), title


def environment():
    """It spares the demo a download."""
    files = debs.unpack("bookworm", "wordpress", "wordpress-theme-twentytwentythree")
    return os.environ | {"SONDE_DEMO_WORDPRESS": str(files / "usr/share/wordpress")}


class Site:
    """Healthy, with visitors, while its `with` block runs."""

    def __enter__(self):
        self.cgroup = mount_point() / f"sonde-test-{uuid.uuid4().hex[:8]}"
        self.dir = Path(tempfile.mkdtemp(prefix="sonde-demo-"))
        argv = [DEMO / "stack", self.cgroup, self.dir]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._stack = subprocess.Popen(argv, env=environment(), text=True, **pipes)
        assert self._stack.stdout.readline() == "ready\n"
        (self._server,) = self.pids("mariadb.service")
        return self

    def __exit__(self, *_):
        self._stack.communicate(timeout=60)
        assert not self.cgroup.exists()

    def pids(self, name):
        """Those in a unit, or in a container."""
        for file in self.dir.glob("docker/containers/*/config.v2.json"):
            if f'"/{name}"' in file.read_text():
                name = f"docker-{file.parent.name}.scope"
        return [int(pid) for pid in (self.cgroup / name / "cgroup.procs").read_text().split()]

    def favour(self, times):
        """Gives it so many times the usual claim on the CPUs."""
        for file, usual in ((self.dir / "cpu/cpu.shares", 1024), (self.cgroup / "cpu.weight", 100)):
            if file.exists():
                file.write_text(str(usual * times))

    def path(self, path):
        """One that its programs see."""
        return Path(f"/proc/{self._server}/root{path}")

    def _tell(self, line):
        print(line, file=self._stack.stdin, flush=True)
        assert self._stack.stdout.readline() == "done\n"

    @contextlib.contextmanager
    def incident(self, name):
        self._tell(f"begin {name}")
        try:
            yield
        finally:
            self._tell(f"end {name}")

    def _run(self, *argv):
        return command("nsenter", f"--net=/proc/{self._server}/ns/net", *argv)

    def get(self, page):
        """The status and the seconds, by curl."""
        options = ["--silent", "--noproxy", "*", "-HHost: blog.example", "-o/dev/null"]
        status, seconds = self._run(
            "curl", *options, "-w%{http_code} %{time_total}", f"http://127.0.0.1{page}"
        ).split()
        return int(status), float(seconds)

    def sql(self, statement):
        """The words of the result."""
        return self._run("mariadb", "--no-defaults", "-h127.0.0.1", "-uroot", "-BNe", statement).split()
