"""The daemon's life: start, failure, notifications and exit."""

import os
import re
import resource
import signal
import socket
import subprocess

import pytest

from harness import kernel, opens
from harness.sonde import SETS, Daemon, overrides, run
from harness.util import SONDE, TIMEOUT, wait_until

OPENS = "sonde_file_opens_total"


def arguments(command, sets, scope):
    return [command, "-c", "/dev/null", *overrides(sets, scope, {"daemon.listen": "127.0.0.1:0"})]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_in_the_kernel(cgroup, how):
    with Daemon(SETS, cgroup) as sonde:
        assert sonde.metrics().by("sonde_probe_set_up", "set") == dict.fromkeys(SETS, 1)
        objects = [(kind, number) for kind in ("prog", "map") for number in kernel.held(sonde.pid, kind)]
        assert len(objects) > 10
        sonde.stop(how, check=how != signal.SIGKILL)
    for kind, number in objects:
        wait_until(lambda kind=kind, number=number: not kernel.exists(kind, number), f"{kind} {number} to go")


def test_a_set_that_cannot_load_leaves_the_others_running(cgroup, stage, tmp_path):
    """The limit comes once opens runs: sets load side by side, and would race for the last descriptors."""
    ini = tmp_path / "sonde.ini"
    ini.write_text("".join(f"[{name}]\nenabled = {name == 'opens'}\n" for name in SETS))
    with Daemon(None, cgroup, file=ini) as sonde:
        limit = len(os.listdir(f"/proc/{sonde.pid}/fd")) + 10
        resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE, (limit, limit))
        ini.write_text("".join(f"[{name}]\nenabled = {name in ('opens', 'io')}\n" for name in SETS))
        assert sonde.reload()
        opens.mix(cgroup, stage, 100)
        metrics = sonde.metrics()
        page = sonde.get("/")[2].decode()
        assert sonde.get("/-/ready")[0] == 200
    assert metrics.by("sonde_probe_set_up", "set") == {"opens": 1, "io": 0}
    assert metrics.total(OPENS) == 100
    assert re.search(r"^io: .*Too many open files; raise the limit", sonde.log, re.MULTILINE)
    assert "Too many open files" in page


@pytest.mark.parametrize("scope", ["/tmp", "/nonexistent"])
def test_a_bad_scope_is_refused(scope):
    result = run(*arguments("run", ["opens"], scope))
    assert result.returncode == 1
    assert f"cannot use the cgroup {scope}" in result.stderr


def test_a_shifted_clock_is_refused(cgroup):
    result = run(
        *arguments("run", ["opens"], cgroup), prefix=["unshare", "--fork", "--time", "--monotonic=100"]
    )
    assert result.returncode == 1
    assert "time namespace" in result.stderr


def test_doctor_says_what_each_set_found(cgroup):
    result = run(*arguments("doctor", ["opens"], cgroup))
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(
        r"opens: ok\n  hooks +\w+.*\n  attached +syscalls: .*\n  attached +io_uring: ", result.stdout
    )


def test_systemd_hears_of_readiness_the_watchdog_and_reloads(cgroup, tmp_path):
    def expect(message):
        while message not in manager.recv(4096).decode().split("\n"):
            pass

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(TIMEOUT)
        environment = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "notify"), "WATCHDOG_USEC": "1000000"}
        with Daemon(["opens"], cgroup, env=environment) as sonde:
            for message in ("READY=1", "WATCHDOG=1", "WATCHDOG=1"):
                expect(message)
            assert sonde.reload()
            expect("RELOADING=1")
            expect("READY=1")
        expect("STOPPING=1")


def test_under_the_journal_lines_carry_their_priority(tmp_path):
    with (tmp_path / "journal").open("w+") as journal:
        status = os.fstat(journal.fileno())
        environment = {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run([SONDE, "check", "-c", "/nonexistent"], stderr=journal, env=environment)
    assert (tmp_path / "journal").read_text().startswith("<3>/nonexistent: ")
