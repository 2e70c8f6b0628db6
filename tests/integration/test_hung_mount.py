"""A file system that does not answer holds up nothing but the reading of its own files.

What is held up waits for ever, so these need no clock. tests/bench/bench_hung_mount.py has the times.
"""

import shutil
import signal
import subprocess
import sys

import pytest

from harness import nginx
from harness.diskload import diskwork
from harness.disks import KIB, LoopDisk
from harness.fuse import Mirror
from harness.mysql import SYSTEM_LIBSSL
from harness.nginx import Nginx, assert_matches_log, wait_for_targets
from harness.sonde import SETS, Daemon, Trace
from harness.util import workload


@pytest.fixture
def mirror(open_path):
    (open_path / "source").mkdir()
    nginx.install("1.22", open_path / "source")
    shutil.copy(SYSTEM_LIBSSL, open_path / "source")
    shutil.copy(workload("diskwork"), open_path / "source")
    shutil.copy(sys.executable, open_path / "source/mysqld")
    with Mirror(open_path / "source", open_path / "mount") as made:
        yield made


@pytest.fixture
def site(cgroup, mirror):
    with Nginx(cgroup, binary=mirror.path / "sbin/nginx", launcher=mirror.launcher, workers=8) as started:
        yield started
        mirror.resume()


def finds_another_and_reloads_and_exits(sonde, cgroup, ini, attached, failed):
    with Nginx(cgroup) as other:
        wait_for_targets(sonde, attached + 1, failed)
        other.get("/ok")
        assert_matches_log(sonde, other)
    assert sonde.reload()
    ini.write_text("[nginx]\nring_size = 1M\n")
    assert sonde.reload()
    wait_for_targets(sonde, 0, 1)
    sonde.stop()


@pytest.fixture
def ini(tmp_path):
    (tmp_path / "sonde.ini").touch()
    return tmp_path / "sonde.ini"


def test_a_mount_that_hangs_before_sonde_starts(cgroup, mirror, site, ini):
    mirror.hang()
    with Daemon(SETS, cgroup, file=ini) as sonde:
        assert f"cannot read {site.binary} " in sonde.log
        finds_another_and_reloads_and_exits(sonde, cgroup, ini, 0, 1)


@pytest.mark.usefixtures("site")
def test_a_mount_that_hangs_once_its_binary_is_watched(cgroup, mirror, ini):
    with Daemon(SETS, cgroup, file=ini) as sonde:
        wait_for_targets(sonde, 1)
        mirror.hang()
        finds_another_and_reloads_and_exits(sonde, cgroup, ini, 1, 0)


def test_a_binary_is_watched_once_its_mount_answers_again(cgroup, mirror, site):
    mirror.hang()
    with Daemon(["nginx"], cgroup) as sonde:
        wait_for_targets(sonde, 0, 1)
        mirror.resume()
        wait_for_targets(sonde, 1, 0)
        site.get("/ok", "/moved")
        assert_matches_log(sonde, site)


def test_files_that_the_settings_name_and_a_server_on_a_hung_mount(cgroup, mirror):
    script = "print(flush=True); input()"
    server = cgroup.popen(
        [*mirror.launcher, mirror.path / "mysqld", "-ISc", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    server.stdout.readline()
    seen_here = f"/proc/{mirror.process.pid}/root{mirror.path}"
    settings = {
        "mysql.tls_libraries": f"{seen_here}/libssl.so.3",
        "nginx.binaries": f"{seen_here}/sbin/nginx",
    }
    mirror.hang()
    with Daemon(["nginx", "mysql"], cgroup, settings) as sonde:
        assert sonde.metrics().by("sonde_probe_set_targets", "state", set="mysql")["failed"] == 2
        assert sonde.log.count("its file system does not answer") == 2
        sonde.stop()


def test_a_trace_goes_on_without_the_names_in_a_stack(cgroup, mirror):
    # Once a process has gone, its frames are looked up in the file that has its program's path.
    with (
        LoopDisk() as disk,
        Trace("io", "--device", disk.name, "--json", "--stack", prefix=mirror.launcher) as trace,
    ):
        trace.process.send_signal(signal.SIGSTOP)
        cgroup.run([*mirror.launcher, mirror.path / "diskwork", "held", "read", disk.path, 4 * KIB, "-d"])
        mirror.hang()
        diskwork("other", "read", disk.path, 4 * KIB, "-d")
    stacks = {record["comm"]: record["stack"] for record in trace.records()}
    assert {frame.split()[-1] for frame in stacks["held"]} == {"[kernel]", "[unknown]"}
    assert any(frame.startswith("work+") for frame in stacks["other"])
