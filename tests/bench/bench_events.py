"""What keeping records adds: to an event that is not kept, and in a flood of failures.

Each variant has a workload and a daemon of its own, and all run at once. The base is a daemon with keep = 0,
which loads none of the code for kept records. A second one like it gives the noise floor. bench_io.py
has block I/O.
"""

import contextlib
import functools
import os
import sys

import bench_mysql
import bench_nginx
from harness import nginx, opens
from harness.cgroup import Cgroup
from harness.mysql import Server
from harness.sonde import Daemon
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report

KEEP = {"off": "0", "off again": "0", "on": "24h"}
ROUNDS = 401


def daemons(stack, name, scopes, settings=None):
    return {
        variant: stack.enter_context(
            Daemon(
                [name], scopes[variant], {"events.keep": keep} | (settings or {}), prefix=pinned(OTHER_CPU)
            )
        )
        for variant, keep in KEEP.items()
    }


def compare(label, bursts, sondes, events, scale=1):
    """`events` is how many one burst makes, and `scale` turns its result into microseconds."""
    before = {variant: cpu_ns(sonde.pid) for variant, sonde in sondes.items()}
    samples = paired(bursts, ROUNDS)
    own = {}
    for variant, sonde in sondes.items():
        assert sonde.metrics().total("sonde_events_total") >= ROUNDS * events
        own[variant] = (cpu_ns(sonde.pid) - before[variant]) / (ROUNDS + 1) / events / 1000
    report(label, samples.added("on", "off") * scale, "us")
    report("  noise floor", samples.added("off again", "off") * scale, "us")
    report("  in sonde's own process", own["on"] - own["off"], "us")
    report("  noise floor", own["off again"] - own["off"], "us")


def file_opens(stack):
    stage = stack.enter_context(opens.stage())
    scopes = {variant: stack.enter_context(Cgroup()) for variant in KEEP}
    sondes = daemons(stack, "opens", scopes)
    # One process moves between the scopes, since two differ by more than is to be measured.
    load = opens.Bursts(scopes["off"], stage, pinned(WORK_CPU, opens.AS_NOBODY))
    for label, kind in (
        ("an open that succeeds", "open"),
        ("a flood of refused opens, of one path", "same"),
        ("a flood of refused opens, each of a new path", "many"),
    ):
        burst = functools.partial(load.run, 2000, kind)
        bursts = {
            variant: bench_mysql.inside(scope, load.process.pid, burst) for variant, scope in scopes.items()
        }
        compare(label, bursts, sondes, 2000, 1e-3)


def requests(stack):
    sites = {variant: bench_nginx.Variant(stack, "1.22") for variant in KEEP}
    sondes = daemons(stack, "nginx", {variant: site.cgroup for variant, site in sites.items()})
    bursts = {variant: site.burst for variant, site in sites.items()}
    events = bench_nginx.COPIES * bench_nginx.REQUESTS_PER_BURST
    compare("a fast nginx request", bursts, sondes, events)
    failing = {variant: functools.partial(site.burst, "/broken") for variant, site in sites.items()}
    compare("a flood of 503s", failing, sondes, events)
    assert sondes["on"].metrics().total(nginx.REQUESTS, status=503) >= ROUNDS * events


def statements(stack):
    scopes = {variant: stack.enter_context(Cgroup()) for variant in KEEP}
    server = stack.enter_context(Server("mariadb", scopes["off"], general_log=False))
    sondes, pid = daemons(stack, "mysql", scopes, {"mysql.decode_tls": "no"}), server.process.pid
    # Each daemon must see its connection from the start.
    clients = {
        variant: stack.enter_context(bench_mysql.inside(scope, pid, server.connect)())
        for variant, scope in scopes.items()
    }
    for label, text in (("a fast statement", "SELECT 1"), ("a flood of failed statements", "SELECT missing")):
        bursts = {
            variant: bench_mysql.inside(
                scope, pid, bench_mysql.burst_of(pid, functools.partial(clients[variant].query, text))
            )
            for variant, scope in scopes.items()
        }
        compare(label, bursts, sondes, bench_mysql.BURST, 1e-3)


def main(chosen):
    os.sched_setaffinity(0, {WORK_CPU})
    heading("events: added by keeping records, over keep = 0")
    for part in (file_opens, requests, statements):
        if not chosen or part.__name__ in chosen:
            with contextlib.ExitStack() as stack:
                part(stack)


if __name__ == "__main__":
    main(sys.argv[1:])
