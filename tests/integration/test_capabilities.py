"""sonde uses only the capabilities that it needs, and names what it lacks, in itself or in the kernel."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import sonde
from harness.sonde import SETS, Daemon
from harness.util import ROOT, command

UNIT = (ROOT / "systemd/sonde.service").read_text()
GRANTED = re.search(r"^AmbientCapabilities=(.*)", UNIT, re.MULTILINE)[1].split()
NUMBERS = {
    "CAP_DAC_READ_SEARCH": 2,
    "CAP_SYS_PTRACE": 19,
    "CAP_SYS_ADMIN": 21,
    "CAP_LEASE": 28,
    "CAP_PERFMON": 38,
    "CAP_BPF": 39,
}

# Stands in for a kernel from before 5.8, which knows no map type 27.
NO_RING_BUFFERS = """
#include <dlfcn.h>
#include <errno.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
long syscall(long n, long a, long b, long c, long d, long e, long f)
{
	if (n == SYS_bpf && (int)a == BPF_MAP_CREATE && *(int *)b == BPF_MAP_TYPE_RINGBUF)
		return errno = EINVAL, -1;
	return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(n, a, b, c, d, e, f);
}
"""


def holding(capabilities):
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in capabilities)
    return ["setpriv", f"--bounding-set=-all{kept}", "--inh-caps=-all"]


def named_missing(text):
    return set(re.findall(r"(CAP_\w+) is missing", text))


def run_scoped(name, cgroup, prefix):
    arguments = sonde.overrides(SETS, cgroup, {"daemon.listen": "127.0.0.1:0"})
    return sonde.run(name, "-c", "/dev/null", *arguments, prefix=prefix)


def effective(daemon):
    """Of all its threads."""
    statuses = "".join(path.read_text() for path in Path(f"/proc/{daemon.pid}/task").glob("*/status"))
    masks = [int(mask, 16) for mask in re.findall(r"CapEff:\s+(\w+)", statuses)]
    return {bit for bit in range(64) if any(mask >> bit & 1 for mask in masks)}


@pytest.mark.parametrize("removed", [None, *GRANTED])
def test_doctor_and_the_log_name_the_missing_capability(cgroup, removed):
    prefix = holding(name for name in GRANTED if name != removed)
    expected = {removed} - {None}
    assert named_missing(run_scoped("doctor", cgroup, prefix).stdout) == expected
    with Daemon(SETS, cgroup, prefix=prefix) as daemon:
        assert named_missing(daemon.log) == expected


@pytest.mark.parametrize("removed", ["CAP_BPF", "CAP_PERFMON"])
def test_nothing_runs_without_a_tracing_capability_or_its_stand_in(cgroup, removed):
    prefix = holding(name for name in GRANTED if name not in (removed, "CAP_SYS_ADMIN"))
    doctor, daemon = run_scoped("doctor", cgroup, prefix), run_scoped("run", cgroup, prefix)
    assert (doctor.returncode, daemon.returncode) == (1, 1)
    assert removed in named_missing(doctor.stdout) & named_missing(daemon.stderr)


def test_opens_and_io_run_on_two_capabilities(cgroup):
    with Daemon(["opens", "io"], cgroup, prefix=holding(["CAP_BPF", "CAP_PERFMON"])) as daemon:
        cgroup.run(["cat", *["/dev/null/x"] * 3], check=False, stderr=subprocess.DEVNULL)
        metrics = daemon.metrics()
    assert metrics.by("sonde_probe_set_up", "set") == {"opens": 1, "io": 1}
    assert metrics.total("sonde_file_opens_total", result="ENOTDIR") == 3
    assert named_missing(daemon.log) == set()


@pytest.mark.parametrize(("sets", "needed"), [(["opens", "io"], ["CAP_BPF", "CAP_PERFMON"]), (SETS, GRANTED)])
def test_even_as_root_only_the_needed_capabilities_are_effective(cgroup, sets, needed):
    with Daemon(sets, cgroup) as daemon:
        assert effective(daemon) == {NUMBERS[name] for name in needed}


def assert_every_set_fails_with(message, cgroup, prefix):
    doctor, daemon = run_scoped("doctor", cgroup, prefix), run_scoped("run", cgroup, prefix)
    assert (doctor.returncode, doctor.stdout.count(message)) == (1, len(SETS)), doctor.stdout
    assert (daemon.returncode, message in daemon.stderr) == (1, True), daemon.stderr


def test_a_kernel_without_btf_is_named(cgroup):
    hide = 'mount -t tmpfs empty /sys/kernel/btf && exec "$@"'
    assert_every_set_fails_with(
        "this kernel has no BTF", cgroup, ["unshare", "--mount", "sh", "-c", hide, "-"]
    )


def test_a_kernel_without_ring_buffers_is_named(cgroup, tmp_path):
    library = tmp_path / "old.so"
    command("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, "-xc", "-", input=NO_RING_BUFFERS)
    prefix = ["env", f"LD_PRELOAD={library}", "ASAN_OPTIONS=verify_asan_link_order=0"]
    assert_every_set_fails_with("this kernel has no BPF ring buffers", cgroup, prefix)
