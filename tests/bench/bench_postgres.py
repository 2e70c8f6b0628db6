"""What the postgres set adds to a point select, beside the server's log and pg_stat_statements; and to MySQL.

Arguments choose parts: plain, tls, mysql. The method is that of bench_mysql.py. A probe on a file costs a
process outside the scope too, so the unwatched backend belongs to a second server, with a program of its own.
"""

import contextlib
import itertools
import os
import sys

import bench_mysql
from bench_mysql import ROWS, burst_of, calls_of_a_query, cost_outside_the_scope, daemon, report_share
from harness import mysql
from harness.cgroup import Cgroup
from harness.postgres import COMMANDS, Server
from pairing import ROUNDS, WORK_CPU, cpu_ns, heading, paired, report, running

TABLE = f"CREATE TABLE points AS SELECT id, repeat('x', 120) AS c FROM generate_series(1, {ROWS}) AS id"


def point_selects(client):
    keys = itertools.cycle(range(1, ROWS + 1))
    return burst_of(client.pid, lambda: client.query(f"SELECT c FROM points WHERE id={next(keys)}"))


def with_setting(client, setting):
    """The same backend, since two differ by more than the costs in question."""
    burst = point_selects(client)

    def changed():
        client.query(f"SET {setting}")
        cost = burst()
        client.query("RESET ALL")
        return cost

    return changed


def point_select(transport, stack):
    heading(f"postgres: CPU time added to a point select over {transport}")
    scope = stack.enter_context(Cgroup())
    clients = []
    for cgroup in (None, scope):
        server = stack.enter_context(Server(cgroup, **{"pg_stat_statements.track": "none"}))
        server.sql(TABLE, "ALTER TABLE points ADD PRIMARY KEY (id)", "VACUUM ANALYZE points")
        clients.append(stack.enter_context(server.connect(transport)))
    other, watched = clients
    both = {"unwatched": point_selects(other), "watched": point_selects(watched)}
    peers = {
        "again": both["unwatched"],
        "log": with_setting(other, "log_min_duration_statement = 0"),
        "extension": with_setting(other, "pg_stat_statements.track = top"),
    }
    hook = cost_outside_the_scope(calls_of_a_query(stack, 4 if transport == "tls" else 2), scope)
    apart = paired(both, ROUNDS).added("watched", "unwatched")
    with daemon(scope, running("postgres"))() as sonde:
        before = cpu_ns(sonde.pid)
        samples = paired(both | peers, ROUNDS)
        counted = sonde.metrics().total(COMMANDS)
        own = (cpu_ns(sonde.pid) - before) / counted
    assert counted >= ROUNDS * bench_mysql.BURST
    base, log = samples.median("unwatched"), samples.added("log", "unwatched")
    report("unwatched", base / 1000, "us")
    report_share("nothing (the noise floor)", samples.added("again", "unwatched"), base)
    report("the two servers' difference without sonde, which is taken off", apart / 1000, "us")
    report_share("log_min_duration_statement = 0", log, base)
    report_share("pg_stat_statements", samples.added("extension", "unwatched"), base)
    report_share(
        "sonde", samples.added("watched", "unwatched") - apart + hook, base, round(100 * log / base, 1)
    )
    report("sonde's own process, with its idle cost", own / 1000, "us")


def beside_mysql(_, stack):
    heading("postgres: what turning it on adds to MariaDB's point select")
    server = stack.enter_context(mysql.Server("mariadb", None, general_log=False))
    server.sysbench("unix", "prepare", rows=ROWS)
    burst = bench_mysql.point_selects(server, stack.enter_context(server.connect("tcp")))
    variants = {}
    for name, sets in (("alone", ["mysql"]), ("both", ["mysql", "postgres"])):
        scope = stack.enter_context(Cgroup())
        stack.enter_context(daemon(scope, sets, **{"mysql.decode_tls": "no"})())
        variants[name] = bench_mysql.inside(scope, server.process.pid, burst)
    samples = paired(variants | {"again": variants["alone"]}, ROUNDS)
    report_share("nothing (the noise floor)", samples.added("again", "alone"), samples.median("alone"))
    report_share("postgres", samples.added("both", "alone"), samples.median("alone"))


PARTS = {"plain": (point_select, "tcp"), "tls": (point_select, "tls"), "mysql": (beside_mysql, None)}

if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    for part in sys.argv[1:] or PARTS:
        with contextlib.ExitStack() as resources:
            PARTS[part][0](PARTS[part][1], resources)
