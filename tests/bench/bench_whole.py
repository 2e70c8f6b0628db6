"""The daemon as a whole, with every set on."""

import contextlib
import http.client
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from harness import kernel, opens
from harness.cgroup import Cgroup
from harness.sonde import SETS, Daemon
from harness.util import workload
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report, toggled

MIB = 1 << 20
RING_MAP_TYPE = "27"


@contextlib.contextmanager
def empty_hook():
    with subprocess.Popen([workload("empty_hook")], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


def other_syscalls(cgroup, stage):
    bursts = opens.Bursts(cgroup, stage, pinned(WORK_CPU))

    def added(tracer):
        return toggled(lambda: bursts.run(20_000, "other"), tracer, cycles=20, bursts=5)

    heading("all sets: CPU time added to a syscall that no set cares about (getppid)")
    report("nothing (the noise floor)", added(contextlib.nullcontext), "ns")
    report("an empty sys_exit program", empty := added(empty_hook), "ns")
    others = set(SETS) - {"opens"}
    report(
        "sonde, with opens off",
        added(lambda: Daemon(others, cgroup, prefix=pinned(OTHER_CPU))),
        "ns",
        at_most=20,
    )
    report("sonde", ours := added(lambda: Daemon(SETS, cgroup, prefix=pinned(OTHER_CPU))), "ns")
    report("sonde / the empty program", ours / empty, "x", at_most=1.2)


def throughput(cgroup, stage):
    floods = [opens.Bursts(cgroup, stage, pinned(cpu)) for cpu in os.sched_getaffinity(0)]
    each = 2_000_000
    heading("all sets: a flood of opens from every core")
    with Daemon(SETS, cgroup) as sonde:
        before, started = cpu_ns(sonde.pid), time.monotonic()
        for flood in floods:
            flood.start(each)
        for flood in floods:
            flood.finish()
        seconds = time.monotonic() - started
        metrics = sonde.metrics()
        spent = cpu_ns(sonde.pid) - before
    made = each * len(floods)
    report("opens a second: all that this machine can make", made / seconds, "")
    report("not counted", made - metrics.total("sonde_file_opens_total"), "", at_most=0)
    report("sonde's own CPU time for each", spent / made / 1000, "us", at_most=0.25)


def memory(sonde):
    """Resident without the rings, the rings, and the other maps, in MiB."""
    mappings = re.findall(r"bpf-map\n(?:.*\n)*?Rss: +(\d+)", Path(f"/proc/{sonde.pid}/smaps").read_text())
    maps = kernel.held(sonde.pid, "map").values()
    rings = sum(int(m["memlock"]) for m in maps if m["map_type"] == RING_MAP_TYPE)
    tables = sum(int(m["memlock"]) for m in maps) - rings
    return (sonde.resident_bytes() - sum(map(int, mappings)) * 1024) / MIB, rings / MIB, tables / MIB


def at_rest(cgroup, stage):
    heading("all sets: at rest, with default settings")
    starts = []
    for _ in range(9):
        started = time.monotonic()
        with Daemon(SETS, cgroup):
            starts.append(time.monotonic() - started)
    report("start to ready", statistics.median(starts), "s", at_most=1)
    with Daemon(SETS, cgroup) as sonde:
        sonde.metrics()
        time.sleep(1)
        before = cpu_ns(sonde.pid)
        time.sleep(30)
        report("idle CPU", (cpu_ns(sonde.pid) - before) / 30e9 * 100, "%", at_most=0.05)
        resident, rings, tables = memory(sonde)
        report("resident, rings aside", resident, "MiB")
        report("rings", rings, "MiB")
        report("other kernel maps", tables, "MiB")
        report("in all", resident + rings + tables, "MiB", at_most=30)
        cgroup.run([workload("opener"), "names", 100_000, 0], cwd=stage)
        sonde.metrics()
        report("in all, with one family at its cap", sum(memory(sonde)), "MiB")


def scrapes(cgroup, stage):
    def scraper(stack, series):
        scope = cgroup.child(f"{series}.service")
        sonde = stack.enter_context(
            Daemon(SETS, scope, {"metrics.max_series": series, "opens.ring_size": "16M"})
        )
        scope.run([workload("opener"), "names", series, 0], cwd=stage)
        assert len(sonde.metrics().find("sonde_file_opens_total")) == series
        connection = http.client.HTTPConnection(sonde.address)

        def scrape(headers):
            started = time.monotonic()
            connection.request("GET", "/metrics", headers=headers)
            connection.getresponse().read()
            return (time.monotonic() - started) * 1000

        return scrape

    as_prometheus = {"Accept": "application/openmetrics-text", "Accept-Encoding": "gzip"}
    with contextlib.ExitStack() as stack:
        small, large = scraper(stack, 10_000), scraper(stack, 100_000)
        times = paired(
            {"small": lambda: small({}), "gzip": lambda: small(as_prometheus), "large": lambda: large({})}, 41
        )
    heading("all sets: a scrape, as its client times it")
    report("10,000 series, text", times.median("small"), "ms", at_most=20)
    report("10,000 series, OpenMetrics and gzip", times.median("gzip"), "ms", at_most=20)
    report(
        "100,000 series / 10,000 series, text", times.median("large") / times.median("small"), "x", at_most=12
    )


if __name__ == "__main__":
    for measure in (other_syscalls, throughput, at_rest, scrapes):
        with opens.stage() as directory, Cgroup() as scope:
            measure(scope, directory)
