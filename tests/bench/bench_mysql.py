"""What the mysql set adds to a point select, beside the slow log; to a Redis server; and with the join on.

Arguments choose parts: plain, tls, join, waits, redis, own. The client shares the server's core, so that the
server's time holds no wake-ups from idle, which would flatter the percentages.

Starting and stopping sonde takes too long to pair away the noise on a cost this small. So sonde stays, and
the server moves in and out of its scope. What the hook costs outside the scope is measured apart, and added.
"""

import contextlib
import itertools
import os
import select
import socket
import subprocess
import sys
import time

from harness.cgroup import Cgroup
from harness.mysql import Server, is_mariadb
from harness.sonde import Daemon
from harness.util import free_port, wait_until
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report, running, toggled

BURST = 100
ROUNDS = 301
ROWS = 10_000


def daemon(cgroup, sets=None, **settings):
    return lambda: Daemon(sets or running("mysql"), cgroup, settings, prefix=pinned(OTHER_CPU))


def without_opens():
    """What a kernel with fexit leaves of the cost: there the opens set needs no hook on every syscall."""
    return set(running("mysql")) - {"opens"}


def burst_of(pid, request):
    def burst():
        before = cpu_ns(pid)
        for _ in range(BURST):
            request()
        return (cpu_ns(pid) - before) / BURST

    return burst


def inside(cgroup, pid, burst):
    def moved():
        (cgroup.path / "cgroup.procs").write_text(str(pid))
        return burst()

    return moved


def cost_outside_the_scope(calls, scope, sets=None):
    """What the hook adds to `calls` in a process that it does not watch."""

    def burst():
        before = time.thread_time_ns()
        for _ in range(2000):
            calls()
        return (time.thread_time_ns() - before) / 2000

    return toggled(burst, daemon(scope, sets), cycles=15)


def calls_of_a_query(stack, reads):
    """One write, one wait and some reads, as a server makes for a request."""
    one, other = map(stack.enter_context, socket.socketpair())
    waiter = select.poll()
    waiter.register(other)
    return lambda: (one.send(bytes(reads)), waiter.poll(), [other.recv(1) for _ in range(reads)])


def point_selects(server, client):
    keys = itertools.cycle(range(1, ROWS + 1))
    return burst_of(
        server.process.pid, lambda: client.query(f"SELECT c FROM sbtest1 WHERE id={next(keys)}", check=True)
    )


def with_slow_log(server, client, burst):
    session = ", slow_query_log = 1" if is_mariadb(server.flavour) else ""

    def logged():
        client.query(f"SET GLOBAL slow_query_log = 1, SESSION long_query_time = 0{session}", check=True)
        cost = burst()
        client.query("SET GLOBAL slow_query_log = 0", check=True)
        return cost

    return logged


def report_share(name, added, base, at_most=None):
    report(name, added / 1000, "us")
    report("  as a share", 100 * added / base, "%", at_most=at_most)


def report_baselines(samples):
    base = samples.median("unwatched")
    report("unwatched", base / 1000, "us")
    report_share("nothing (the noise floor)", samples.added("again", "unwatched"), base)
    if "slow log" in samples:
        report_share("the slow log at long_query_time=0", samples.added("slow log", "unwatched"), base)
    return base


def plain(server, stack):
    heading("mysql: CPU time added to MariaDB's point select, in plain text")
    client, scope, pid = (
        stack.enter_context(server.connect("tcp")),
        stack.enter_context(Cgroup()),
        server.process.pid,
    )
    burst = point_selects(server, client)
    unwatched = inside(server.cgroup, pid, burst)
    variants = {
        "unwatched": unwatched,
        "again": unwatched,
        "slow log": with_slow_log(server, client, unwatched),
    }
    # These are the hooks of the default, once the server has had no TLS connection for a minute.
    with daemon(scope, **{"mysql.decode_tls": "no"})():
        samples = paired(variants | {"sonde": inside(scope, pid, burst)}, ROUNDS)
    unwatched()
    base, watched = report_baselines(samples), samples.added("sonde", "unwatched")
    report("sonde: inside the scope, over outside it", watched / 1000, "us")
    for name, sets in (("sonde", None), ("with opens off", without_opens())):
        outside = cost_outside_the_scope(calls_of_a_query(stack, reads=3), scope, sets)
        report(f"{name}: outside the scope, on the same five calls", outside / 1000, "us")
        report_share(f"{name}: in all", watched + outside, base - outside)
        report(
            "  against the slow log",
            (watched + outside) / samples.added("slow log", "unwatched"),
            "x",
            at_most=0.5,
        )


def tls(_, stack):
    """Uprobes trap outside the scope too, so sonde has to come and go."""
    for flavour, target in (("mariadb", 1), ("mysql", 2), ("mariadb-11.8", None)):
        heading(f"mysql: CPU time added to a point select over TLS, on {flavour}")
        with (
            Server(flavour, stack.enter_context(Cgroup()), general_log=False) as server,
            server.connect("tls") as client,
            server.connect("tcp") as beside,
        ):
            server.sysbench("tcp", "prepare", rows=ROWS)
            burst = point_selects(server, client)
            samples = paired(
                {"unwatched": burst, "again": burst, "slow log": with_slow_log(server, client, burst)}
            )
            base, added = report_baselines(samples), toggled(burst, daemon(server.cgroup))
            report_share("sonde", added, base)
            report(
                "  against the slow log", added / samples.added("slow log", "unwatched"), "x", at_most=target
            )
            added = toggled(point_selects(server, beside), daemon(server.cgroup))
            report("sonde, on a plain connection beside it", added / 1000, "us")


def join(server, stack):
    heading("mysql: CPU time added to the point select inside the scope, with the io set and the join")
    burst, pid = point_selects(server, stack.enter_context(server.connect("tcp"))), server.process.pid
    unwatched = inside(server.cgroup, pid, burst)
    tracers = {
        "mysql alone": (["mysql"], "no"),
        "mysql and io, join = no": (["mysql", "io"], "no"),
        "mysql and io, join = yes": (["mysql", "io"], "yes"),
    }
    variants = {"unwatched": unwatched, "again": unwatched}
    for name, (sets, choice) in tracers.items():
        scope = stack.enter_context(Cgroup())
        stack.enter_context(daemon(scope, sets, **{"daemon.join": choice, "mysql.decode_tls": "no"})())
        variants[name] = inside(scope, pid, burst)
    samples = paired(variants, ROUNDS)
    unwatched()
    base = report_baselines(samples)
    for name in tracers:
        report_share(name, samples.added(name, "unwatched"), base)


def waits(server, stack):
    """BENCH_BASELINE may name another build of sonde, to measure beside this one."""
    heading("mysql: CPU time added to the point select inside the scope, with each kind of waits")
    burst, pid = point_selects(server, stack.enter_context(server.connect("tcp"))), server.process.pid
    unwatched = inside(server.cgroup, pid, burst)
    plain_only = {"mysql.decode_tls": "no"}
    variants, tracers = {"unwatched": unwatched, "again": unwatched}, {"basic": {}}
    if "BENCH_BASELINE" in os.environ:
        tracers["the baseline"] = {"program": os.environ["BENCH_BASELINE"]}
    with contextlib.ExitStack() as daemons:
        for name, options in tracers.items():
            scope = stack.enter_context(Cgroup())
            daemons.enter_context(Daemon(["mysql"], scope, plain_only, prefix=pinned(OTHER_CPU), **options))
            variants[name] = inside(scope, pid, burst)
        samples = paired(variants, 3 * ROUNDS)
    unwatched()
    base = report_baselines(samples)
    report_share("basic", samples.added("basic", "unwatched"), base)
    if "the baseline" in samples:
        report("  over the baseline", samples.added("basic", "the baseline") / 1000, "us", at_most=0.5)

    # The scheduler's hooks know a server by its PID, whatever the scope.
    detailed = daemon(server.cgroup, **plain_only, **{"mysql.waits": "detailed"})
    basic = daemon(server.cgroup, **plain_only)
    report("detailed, over basic", (toggled(burst, detailed, 15) - toggled(burst, basic, 15)) / 1000, "us")
    echo = stack.enter_context(
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    )

    def switches():
        before = time.monotonic_ns()
        for _ in range(2000):
            echo.stdin.write(b"x")
            echo.stdout.read(1)
        return (time.monotonic_ns() - before) / 4000 / 1000

    report(
        "  for an unrelated context switch",
        toggled(switches, detailed, 15) - toggled(switches, basic, 15),
        "us",
    )


def redis(server, stack):
    heading("mysql: CPU time added to a Redis GET, which is three calls: epoll_wait, read and write")
    home, link = map(stack.enter_context, (Cgroup(), socket.socket()))
    port = free_port()
    argv = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", "--hz", 1]
    pid = home.popen(argv, stdout=subprocess.DEVNULL, cwd=server.directory).pid
    wait_until(lambda: link.connect_ex(("127.0.0.1", port)) == 0)
    burst = burst_of(pid, lambda: (link.send(b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"), link.recv(99)))
    report_baselines(paired({"unwatched": burst, "again": burst}, ROUNDS))
    for name, sets in (("sonde", None), ("sonde, with opens off", without_opens())):
        added = toggled(burst, daemon(home, sets), cycles=30)
        report(name, added / 1000, "us")
        report("  for each call", added / 3000, "us", at_most=0.1)


def own(server, _):
    heading("mysql: sonde's own CPU time for each event")
    for name, sets, workload, prepared, target in (
        ("a prepared point select, mysql alone", ["mysql"], "oltp_point_select", "auto", 0.25),
        ("a prepared point select", None, "oltp_point_select", "auto", 0.25),
        ("a plain point select", None, "oltp_point_select", "disable", 0.3),
        ("oltp_read_only's plain statements", None, "oltp_read_only", "disable", 0.3),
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
    with Cgroup() as own_cgroup, Server("mariadb", own_cgroup, general_log=False) as database:
        database.sysbench("unix", "prepare", rows=ROWS)
        for part in (plain, tls, join, waits, redis, own):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with contextlib.ExitStack() as resources:
                    part(database, resources)
