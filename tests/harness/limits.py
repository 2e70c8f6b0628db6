"""Limits on a process's CPU and disk, through whichever version of cgroups has the controller."""

import contextlib
import os
import uuid
from pathlib import Path

import pytest

from .util import wait_until


def _first_version_home(controller, pid):
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
    return None


@contextlib.contextmanager
def _limited(pid, cgroup, first, second):
    """`first` and `second` map each version's files to their values. The process is in `cgroup`."""
    home = _first_version_home(next(iter(first)).split(".")[0], pid)
    if home:
        group = home / f"sonde-test-{uuid.uuid4().hex[:8]}"
        group.mkdir()
        try:
            for name, value in (first | {"cgroup.procs": pid}).items():
                (group / name).write_text(str(value))
            yield
        finally:
            for member in (group / "cgroup.procs").read_text().split():
                (home / "cgroup.procs").write_text(member)
            wait_until(lambda: not (group / "tasks").read_text())
            group.rmdir()
        return
    for name, (limit, _) in second.items():
        if not (cgroup.path / name).exists():
            pytest.skip(f"cgroups here have no {name}")
        (cgroup.path / name).write_text(str(limit))
    try:
        yield
    finally:
        for name, (_, unlimited) in second.items():
            (cgroup.path / name).write_text(str(unlimited))


def cpu(pid, cgroup, percent):
    first = {"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": percent * 1000}
    return _limited(pid, cgroup, first, {"cpu.max": (f"{percent * 1000} 100000", "max")})


def cpu_before_others(pid, cgroup):
    return _limited(pid, cgroup, {"cpu.shares": 262144}, {"cpu.weight": (10000, 100)})


def stolen_seconds():
    """What a hypervisor has taken from this machine's CPUs, which no cgroup can prevent."""
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def reads(pid, cgroup, disk, per_second):
    number = disk.path.stat().st_rdev
    device = f"{os.major(number)}:{os.minor(number)}"
    first = {"blkio.throttle.read_iops_device": f"{device} {per_second}"}
    return _limited(pid, cgroup, first, {"io.max": (f"{device} riops={per_second}", f"{device} riops=max")})
