"""What a reading of `sonde top` costs the daemon, beside a scrape, and what the command itself takes."""

import resource
import statistics

from harness import opens, top
from harness.cgroup import Cgroup
from harness.sonde import Daemon
from harness.util import workload
from pairing import cpu_ns, heading, report

TIMES = 41


def daemon_ms(sonde, action):
    def once():
        before = cpu_ns(sonde.pid)
        action()
        return (cpu_ns(sonde.pid) - before) / 1e6

    return statistics.median(once() for _ in range(TIMES))


def children_ms():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


def main():
    heading("top: one reading of 10,000 counters")
    with (
        Cgroup() as scope,
        opens.stage() as stage,
        Daemon(["opens"], scope, {"metrics.max_series": 20000, "opens.ring_size": "16M"}) as sonde,
    ):
        scope.run([workload("opener"), "names", 10000, 0], cwd=stage)
        assert len(sonde.metrics().find("sonde_file_opens_total")) >= 10000
        report("the daemon's CPU for a scrape", daemon_ms(sonde, lambda: sonde.get("/metrics")), "ms")
        before = children_ms()
        report("the daemon's CPU for a reading", daemon_ms(sonde, lambda: top.piped(sonde, "-t")), "ms")
        report("the command's CPU to start, read and print", (children_ms() - before) / TIMES, "ms")


if __name__ == "__main__":
    main()
