"""The opens set's accuracy on the guest's kernel."""

import subprocess
import time

from harness import opens
from harness.sonde import Daemon, Trace


def test_counts_paths_and_units(cgroup, stage):
    with (
        Daemon(["opens"], cgroup) as sonde,
        Trace("opens", "--cgroup", cgroup, "--json", "-n", "opener") as trace,
    ):
        opens.mix(cgroup.child("late.service"), stage, 700)
        metrics = sonde.metrics()
    records = trace.records()
    counted = metrics.by("sonde_file_opens_total", "result", unit="late.service")
    # A preemptible kernel skips a program that is already running on the CPU, for any syscall.
    skipped = metrics.lost("opens").get("skipped", 0)
    assert set(metrics.lost("opens")) <= {"skipped"}
    for result, made in opens.results_of_mix(700).items():
        assert made - skipped <= counted[result] <= made
    assert len(records) == 700 or "skipped" in trace.log
    assert {record["syscall"] for record in records} == {"open", "creat", "openat", "openat2", "io_uring"}
    assert {(record["full_path"], record["error"]) for record in records} == {
        (f"{stage}/present", None),
        (f"{stage}/absent/file", "ENOENT"),
    }


def test_times_follow_a_step_of_the_clock(cgroup, stage):
    """Here rather than on the host, whose clock is not ours to set."""
    with Daemon(["opens"], cgroup) as sonde, Trace("opens", "--cgroup", cgroup, "--json") as trace:
        opens.mix(cgroup, stage, 100)
        before = sonde.metrics().total("sonde_file_opens_total")
        now, started = time.time(), time.monotonic()
        subprocess.run(["date", "-s", "2040-01-01 12:00"], check=True, capture_output=True)
        try:
            opens.mix(cgroup, stage, 100)
            metrics = sonde.metrics()
            trace.stop()
        finally:
            time.clock_settime(time.CLOCK_REALTIME, now + time.monotonic() - started)
    assert (
        100
        >= metrics.total("sonde_file_opens_total") - before
        >= 100 - metrics.lost("opens").get("skipped", 0)
    )
    assert trace.records()[-1]["time"].startswith("2040-01-01")
