"""The opens set's accuracy on the guest's kernel."""

import collections
import re
import subprocess
import time

from harness import opens
from harness.sonde import Daemon, Trace

OPENS = "sonde_file_opens_total"


def skips(metrics):
    """A preemptible kernel skips a program that is running on the CPU. Each skip costs one open at most."""
    assert set(metrics.lost("opens")) <= {"skipped"}
    return metrics.lost("opens").get("skipped", 0)


def test_counts_paths_and_units(cgroup, stage):
    with (
        Daemon(["opens"], cgroup) as sonde,
        Trace("opens", "--cgroup", cgroup, "--json", "-n", "opener") as trace,
    ):
        before = sonde.metrics()
        opens.mix(cgroup.child("late.service"), stage, 700)
        metrics = sonde.metrics()
    records = trace.records()
    counted = metrics.by(OPENS, "result", unit="late.service")
    assert counted <= collections.Counter(opens.results_of_mix(700))
    assert 700 - counted.total() <= skips(metrics) - skips(before)
    assert 0 <= 700 - len(records) <= sum(map(int, re.findall(r"opens skipped (\d+)", trace.log)))
    assert {record["syscall"] for record in records} == {"open", "creat", "openat", "openat2", "io_uring"}
    assert {(record["full_path"], record["real_path"], record["error"]) for record in records} == {
        (f"{stage}/present", f"{stage}/present", None),
        (f"{stage}/absent/file", None, "ENOENT"),
    }


def test_times_follow_a_step_of_the_clock(cgroup, stage):
    """Here rather than on the host, whose clock is not ours to set."""
    with Daemon(["opens"], cgroup) as sonde, Trace("opens", "--cgroup", cgroup, "--json") as trace:
        opens.mix(cgroup, stage, 100)
        before = sonde.metrics()
        now, started = time.time(), time.monotonic()
        subprocess.run(["date", "-s", "2040-01-01 12:00"], check=True, capture_output=True)
        try:
            opens.mix(cgroup, stage, 100)
            metrics = sonde.metrics()
            trace.stop()
        finally:
            time.clock_settime(time.CLOCK_REALTIME, now + time.monotonic() - started)
    assert 0 <= 100 - (metrics.total(OPENS) - before.total(OPENS)) <= skips(metrics) - skips(before)
    assert trace.records()[-1]["time"].startswith("2040-01-01")
