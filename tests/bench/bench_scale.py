"""What an event costs at ten times the usual size: in the watched program and in sonde, together."""

import contextlib
import functools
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
ROUNDS, BURST = 21, 4 * LARGE
# Until its second command, a local client has a place among the connections too.
ROOMY = {"mysql.max_connections": 2 * LARGE, "mysql.max_digests": LARGE, "metrics.max_series": 4 * LARGE}


class Statements:
    """The process moves in and out of the scope, so this leaves out what the hooks cost at any size."""

    def __init__(self, stack, connections, digests):
        argv = [sys.executable, ROOT / "tests/workloads/pairs.py", connections, digests]
        self.home, self.scope = stack.enter_context(Cgroup()), stack.enter_context(Cgroup())
        self.sonde = stack.enter_context(Daemon(SETS, self.scope, ROOMY, prefix=pinned(OTHER_CPU)))
        self.process = self.home.popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for _ in range(3):
            self.burst(self.scope)
        metrics = self.sonde.metrics()
        assert metrics.total("sonde_mysql_followed_connections") == connections
        self.counted, self.spent = metrics.total(COMMANDS), cpu_ns(self.sonde.pid)

    def burst(self, cgroup):
        (cgroup.path / "cgroup.procs").write_text(str(self.process.pid))
        print(BURST, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def own_cost(self):
        spent, metrics = cpu_ns(self.sonde.pid) - self.spent, self.sonde.metrics()
        assert metrics.total(COMMANDS) - self.counted == (ROUNDS + 1) * BURST, metrics.lost("mysql")
        return spent / (ROUNDS + 1) / BURST


def statements(*sizes):
    """The sizes take turns, since the machine's speed drifts."""
    with contextlib.ExitStack() as stack:
        loads = [Statements(stack, *size) for size in sizes]
        bursts = {
            place: functools.partial(load.burst, place) for load in loads for place in (load.home, load.scope)
        }
        samples = paired(bursts, ROUNDS)
        time.sleep(0.3)
        return [(samples.added(load.scope, load.home), load.own_cost()) for load in loads]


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
    base, connected, varied = statements((USUAL, USUAL), (LARGE, USUAL), (USUAL, LARGE))
    compare("connections", base, connected)
    compare("digests", base, varied)
    compare("cgroups", opens(USUAL), opens(LARGE))
