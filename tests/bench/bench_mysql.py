"""What the mysql set adds to a point select, beside the slow log; to a Redis server; and with the join on.

Arguments choose parts: plain, tls, join, redis, own. The client shares the server's core, so that the
server's time holds no wake-ups from idle, which would flatter the percentages.
"""

import contextlib
import itertools
import os
import socket
import subprocess
import sys

from harness.cgroup import Cgroup
from harness.mysql import Server
from harness.sonde import Daemon
from harness.util import free_port, wait_until
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, pinned, report, toggled

BURST = 200
ROWS = 10_000


def daemon(cgroup, sets=("mysql",), **settings):
    return lambda: Daemon(sets, cgroup, settings, prefix=pinned(OTHER_CPU))


def burst_of(pid, request):
    def burst():
        before = cpu_ns(pid)
        for _ in range(BURST):
            request()
        return (cpu_ns(pid) - before) / BURST

    return burst


def untraced(burst):
    return sorted(burst() for _ in range(21))[10]


def point_selects(client):
    keys = itertools.cycle(range(1, ROWS + 1))
    return lambda: client.query(f"SELECT c FROM sbtest1 WHERE id={next(keys)}", check=True)


@contextlib.contextmanager
def slow_log(client):
    client.query("SET GLOBAL slow_query_log = 1, SESSION slow_query_log = 1, long_query_time = 0", check=True)
    yield
    client.query("SET GLOBAL slow_query_log = 0", check=True)


def compare(server, transport, title, tracers, target=None):
    """`target` applies to the variant named "sonde"."""
    heading(f"mysql: CPU time added to MariaDB's point select, {title}")
    with server.connect(transport) as client:
        burst = burst_of(server.process.pid, point_selects(client))
        base = untraced(burst)
        report("untraced", base / 1000, "us")
        for name, tracer in tracers(client).items():
            added = toggled(burst, tracer, cycles=12, bursts=9)
            report(name, added / 1000, "us")
            report("  as a share", 100 * added / base, "%", at_most=target if name == "sonde" else None)


def beside_the_slow_log(server):
    return lambda client: {
        "nothing (the noise floor)": contextlib.nullcontext,
        "sonde": daemon(server.cgroup),
        "the slow log at long_query_time=0": lambda: slow_log(client),
    }


def plain(server):
    compare(server, "tcp", "in plain text", beside_the_slow_log(server), target=3)


def tls(server):
    compare(server, "tls", "over TLS", beside_the_slow_log(server))


def join(server):
    tracers = {
        f"mysql and io, join = {choice}": daemon(server.cgroup, ("mysql", "io"), **{"daemon.join": choice})
        for choice in ("no", "yes")
    }
    compare(server, "tcp", "with the io set", lambda _: tracers)


def redis(server):
    port = free_port()
    argv = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--hz", 1]
    with Cgroup() as cgroup, socket.socket() as link:
        process = cgroup.popen(argv, stdout=subprocess.DEVNULL, cwd=server.directory)
        wait_until(lambda: link.connect_ex(("127.0.0.1", port)) == 0)
        burst = burst_of(process.pid, lambda: (link.send(b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"), link.recv(99)))
        heading("mysql: CPU time added to each of a Redis GET's three calls (epoll_wait, read, write)")
        report("untraced, the whole GET", untraced(burst) / 1000, "us")
        report("nothing (the noise floor)", toggled(burst, contextlib.nullcontext, cycles=30) / 3000, "us")
        report("sonde", toggled(burst, daemon(cgroup), cycles=30) / 3000, "us", at_most=0.3)


def own(server):
    heading("mysql: sonde's own CPU time for each event")
    for name, sets, workload, prepared, target in (
        ("a prepared point select", ["mysql"], "oltp_point_select", "auto", 0.25),
        ("a point select to normalise", ["mysql"], "oltp_point_select", "disable", 1.5),
        ("the same with the join on", ["mysql", "io"], "oltp_point_select", "disable", 1.5),
        ("oltp_read_only's statements to normalise", ["mysql"], "oltp_read_only", "disable", 1.5),
    ):
        with daemon(server.cgroup, sets)() as sonde:
            before = cpu_ns(sonde.pid)
            options = ["--time=4", "--threads=4", f"--db-ps-mode={prepared}"]
            server.sysbench("unix", *options, "run", workload=workload, rows=ROWS)
            spent = cpu_ns(sonde.pid) - before
            events = sonde.metrics().total("sonde_events_total", set="mysql")
            report(name, spent / events / 1000, "us", at_most=target)


if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    with Cgroup() as scope, Server("mariadb", scope, general_log=False) as database:
        database.sysbench("unix", "prepare", rows=ROWS)
        for part in (plain, tls, join, redis, own):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(database)
