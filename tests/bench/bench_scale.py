"""What an event costs at ten times the usual size: in the watched program and in sonde, together."""

import contextlib
import os
import subprocess
import sys
import time

from harness.cgroup import Cgroup
from harness.mysql import COMMANDS
from harness.sonde import SETS, Daemon
from harness.util import ROOT
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report

USUAL, LARGE = 500, 5000
ROUNDS = 41
ROOMY = {"mysql.max_digests": LARGE, "metrics.max_series": 4 * LARGE}


def statements(connections, digests):
    """The process moves in and out of the scope, so this leaves out what the hooks cost at any size."""
    argv = [sys.executable, ROOT / "tests/workloads/pairs.py", connections, digests]
    with Cgroup() as home, Cgroup() as scope, Daemon(SETS, scope, ROOMY, prefix=pinned(OTHER_CPU)) as sonde:
        process = home.popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        def burst_in(cgroup):
            def burst():
                (cgroup.path / "cgroup.procs").write_text(str(process.pid))
                print(LARGE, file=process.stdin, flush=True)
                return float(process.stdout.readline())

            return burst

        for _ in range(3):
            burst_in(scope)()
        counted, before = sonde.metrics().total(COMMANDS), cpu_ns(sonde.pid)
        samples = paired({"unwatched": burst_in(home), "watched": burst_in(scope)}, ROUNDS)
        time.sleep(0.3)
        spent = cpu_ns(sonde.pid) - before
        metrics = sonde.metrics()
    assert metrics.total(COMMANDS) - counted == (ROUNDS + 1) * LARGE, metrics.lost("mysql")
    assert metrics.total("sonde_mysql_followed_connections") == connections
    return samples.added("watched", "unwatched"), spent / (ROUNDS + 1) / LARGE


def opens(cgroups):
    """Each move to another cgroup is followed by ten opens. Other sets act on a move, so they are off."""
    with contextlib.ExitStack() as stack:
        home, scope = stack.enter_context(Cgroup()), stack.enter_context(Cgroup())
        places = {
            top: [top.child(f"{n}.service").path / "cgroup.procs" for n in range(cgroups)]
            for top in (home, scope)
        }
        sonde = stack.enter_context(Daemon(["opens"], scope, ROOMY, prefix=pinned(OTHER_CPU)))
        own = next(line[4:].strip() for line in open("/proc/self/cgroup") if line.startswith("0::"))  # noqa: SIM115
        stack.callback((home.path.parent / own / "cgroup.procs").write_text, "0")

        def burst_in(top):
            def burst():
                spent = 0
                for place in places[top] * (LARGE // cgroups):
                    place.write_text("0")
                    started = time.monotonic_ns()
                    for _ in range(10):
                        os.close(os.open("/", os.O_PATH))
                    spent += time.monotonic_ns() - started
                return spent / LARGE / 10

            return burst

        burst_in(scope)()
        counted, before = sonde.metrics().total("sonde_file_opens_total"), cpu_ns(sonde.pid)
        samples = paired({"unwatched": burst_in(home), "watched": burst_in(scope)}, 11)
        time.sleep(0.3)
        spent = cpu_ns(sonde.pid) - before
        events = sonde.metrics().total("sonde_file_opens_total") - counted
    return samples.added("watched", "unwatched"), spent / events


def compare(name, usual, large):
    heading(f"scale: {LARGE} {name} against {USUAL}")
    for label, costs in ((USUAL, usual), (LARGE, large)):
        report(f"{label}: the watched program", costs[0] / 1000, "us")
        report(f"{label}: sonde's own process", costs[1] / 1000, "us")
    report("in all", sum(large) / sum(usual), "x", at_most=1.5)


if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    base = statements(USUAL, USUAL)
    compare("connections", base, statements(LARGE, USUAL))
    compare("digests", base, statements(USUAL, LARGE))
    compare("cgroups", opens(USUAL), opens(LARGE))
