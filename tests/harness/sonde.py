"""Runs sonde: the daemon, a trace, or a single command."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

from .metrics import Metrics
from .util import ROOT, SONDE, TIMEOUT, wait_until

SETS = re.findall(r"^PROBE_SET\((\w+)\)", (ROOT / "probes/sets.list").read_text(), re.MULTILINE)
# With this in the environment, every test runs on the hooks of older kernels.
BY_SYSCALL = os.environ.get("SONDE_HOOKS") == "syscalls"


def run(*arguments, prefix=(), **options):
    """A command that ends by itself. `prefix` is a wrapper such as setpriv."""
    argv = [*map(str, prefix), str(SONDE), *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT, check=False, **options)


def overrides(sets, scope=None, settings=None):
    """The -o arguments that turn on only `sets` (None leaves that to the file), within `scope`."""
    chosen = {} if sets is None else {f"{name}.enabled": "yes" if name in sets else "no" for name in SETS}
    if scope is not None:
        # The default socket may be a real daemon's.
        chosen |= {"daemon.cgroup": os.fspath(scope), "daemon.socket": ""}
    return [word for key, value in (chosen | (settings or {})).items() for word in ("-o", f"{key}={value}")]


def events_in(records):
    """How many events some kept records stand for."""
    return sum(1 + record["similar"] for record in records)


def _refuse_unscoped(argv):
    text = " ".join(argv) + (Path(argv[argv.index("run") + 2]).read_text() if "run" in argv else "")
    scoped = re.search(r" (--cgroup|--device|-p|-L|-u) |(cgroup|devices) ?= ?[^\s;]", text)
    assert scoped or os.environ.get("SONDE_GUEST_KERNEL"), "outside a guest, sonde must be scoped"


class _Process:
    """Leaving the `with` block stops it, and checks that it ended cleanly unless the test ended it."""

    def __init__(self, arguments, prefix=(), stdout=None, env=None, program=SONDE):
        argv = [*map(str, prefix), str(program), *map(str, arguments)]
        _refuse_unscoped(argv)
        self._files = tempfile.TemporaryDirectory(prefix="sonde-")
        self._out, self._err = Path(self._files.name, "out"), Path(self._files.name, "err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                argv, stdout=out if stdout is None else stdout, stderr=err, env=env
            )
        self.pid = self.process.pid

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if self.process.returncode is None:
            self.stop(check=failure is None)
        if failure:
            print(self.log)

    @property
    def log(self):
        """Its stderr so far."""
        return self._err.read_text(errors="replace")

    @property
    def output(self):
        """The whole lines of its stdout so far."""
        data = self._out.read_bytes()
        return data[: data.rfind(b"\n") + 1].decode()

    def records(self):
        return [json.loads(line) for line in self.output.split("\n")[:-1]]

    def wait_for_log(self, pattern, count=1):
        """Returns the matches, once there are `count`."""

        def matches():
            ended = self.process.poll() is not None
            found = re.findall(pattern, self.log, re.MULTILINE)
            assert len(found) >= count or not ended, f"sonde exited ({self.process.returncode}):\n{self.log}"
            return len(found) >= count and found

        try:
            return wait_until(matches, f"{pattern!r} in the log")
        except TimeoutError as error:
            self.kill()
            raise TimeoutError(f"{error}:\n{self.log}") from None

    def stop(self, how=signal.SIGTERM, check=True):
        # In this order: a SIGCONT during the exit would undo the stop that LeakSanitizer waits for.
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how)
        try:
            status = self.process.wait(TIMEOUT)
        finally:
            self.kill()
        assert status == 0 or not check, f"sonde exited with {status}:\n{self.log}"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Daemon(_Process):
    """`sonde run` on a free port, ready when this returns.

    with Daemon(["opens"], cgroup, {"metrics.pid_label": "yes"}) as sonde:
        sonde.metrics().total("sonde_file_opens_total", comm="cat")
    """

    def __init__(self, sets, scope=None, settings=None, file="/dev/null", **options):
        self._home = tempfile.TemporaryDirectory(prefix="sonde-")
        Path(self._home.name).chmod(0o1777)
        own = {"daemon.listen": "127.0.0.1:0", "daemon.socket": f"{self._home.name}/socket"}
        settings = own | (settings or {})
        self.socket = settings["daemon.socket"]
        settings = {key: value for key, value in settings.items() if value is not None}
        super().__init__(["run", "-c", file, *overrides(sets, scope, settings)], **options)
        self.wait_for_log(r"^ready: ")

    @property
    def url(self):
        return re.findall(r"serving (\S+)/metrics", self.log)[-1]

    @property
    def address(self):
        """host:port"""
        return self.url.split("//")[1]

    def get(self, path, headers=None, context=None):
        """Returns the status, the headers and the body."""
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        try:
            response = opener.open(
                urllib.request.Request(self.url + path, headers=headers or {}), timeout=TIMEOUT
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers, response.read()

    def metrics(self):
        status, _, body = self.get("/metrics")
        assert status == 200
        return Metrics(body.decode())

    def ask(self, request):
        """The whole reply to one request on the local socket."""
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIMEOUT)
            client.connect(str(self.socket))
            client.sendall(request + b"\n")
            return client.makefile("rb").read()

    def events_command(self, *arguments):
        return ["events", "-c", "/dev/null", "-o", f"daemon.socket={self.socket}", *map(str, arguments)]

    def events(self, *arguments):
        """The records of `sonde events --json`."""
        done = run(*self.events_command("--json", *arguments))
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def reload(self):
        """Returns whether the new settings were taken."""
        outcome = r"^(reloaded: |the reload failed)"
        before = len(re.findall(outcome, self.log, re.MULTILINE))
        self.process.send_signal(signal.SIGHUP)
        return self.wait_for_log(outcome, before + 1)[-1] == "reloaded: "

    @property
    def sanitized(self):
        """ASan holds freed memory back, so then the resident size says nothing."""
        return "sanitize" in str(SONDE)

    def resident_bytes(self):
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Trace(_Process):
    """`sonde trace`, attached when this returns. Once it is stopped, its output is whole.

    with Trace("opens", "--cgroup", cgroup, "--json") as trace:
        ...
    trace.records()
    """

    def __init__(self, *arguments, **options):
        super().__init__(["trace", *arguments], **options)
        self.wait_for_log(r"^Tracing")
