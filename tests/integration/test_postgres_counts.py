"""The postgres set's counts, against pg_stat_statements and the server's log."""

import collections
import re

import pytest

from harness import kernel, postgres
from harness.cgroup import Cgroup
from harness.postgres import COMMANDS, CONNECTIONS, LOGINS, Server, by_statement
from harness.sonde import Daemon

VERSIONS = [postgres.VERSION, *(pytest.param(v, marks=pytest.mark.long) for v in postgres.OTHER_VERSIONS)]
PIPELINE = r"""\set id random(1, 90000)
\startpipeline
BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :id;
SELECT aid FROM pgbench_accounts WHERE aid BETWEEN :id AND :id + 4;
END;
\endpipeline
"""
PSQL = r"""
SELECT tid FROM pgbench_tellers WHERE tid < 4;
SELECT * FROM missing;
SELECT 1 / (tid - 3) FROM pgbench_tellers;
INSERT INTO pgbench_branches (bid) VALUES (1);
\copy (SELECT bid FROM pgbench_tellers) TO /dev/null
"""
PSYCOPG = """
for limit in range(9):  # it prepares a statement at its sixth run
    connection.execute("SELECT tid, bid FROM pgbench_tellers WHERE tid <= %s", [limit])
connection.cursor().executemany("INSERT INTO pgbench_history (tid) VALUES (%s)", [[1], [2], [3]])
connection.commit()
for text, value in (("SELECT %s::int", "many"), ("SELECT nothing FROM pgbench_tellers WHERE tid = %s", 1)):
    try:
        connection.execute(text, [value])
    except psycopg.Error:
        connection.rollback()
"""
# Only what succeeds is in pg_stat_statements.
FAILING = r"missing|nothing|\?::int|\? / |into pgbench_branches"
# By its version, it leaves these out, counts a prepared one once, or merges END and COMMIT. So pgbench's own
# count serves.
UNTRACKED = r"|^(begin|end|commit|deallocate)|pg_stat_statements"


def plain(text):
    """Enough of a normaliser for these statements, written apart from sonde's."""
    text = re.sub(r"\$\d+|'[^']*'|(?<![\w.])\d+", "?", text.lower())
    return re.sub(r"\?(,\?)+", "?", re.sub(r"[\s;]", "", text))


def folded(counts):
    result = collections.Counter()
    for text, count in counts:
        if not re.search(FAILING + UNTRACKED, text, re.IGNORECASE):
            result[plain(text)] += int(count)
    return +result


@pytest.fixture(scope="module", params=VERSIONS)
def server(request):
    with Cgroup() as cgroup, Server(cgroup.child("db.service"), request.param) as started:
        started.pgbench("unix", "-iq", "-IdtGp")
        started.client_cgroup, started.scope = cgroup.child("app.service"), cgroup
        yield started


@pytest.mark.parametrize("transport", postgres.TRANSPORTS)
def test_calls_rows_and_errors_equal_the_servers(server, transport):
    script = server.directory / "pipeline.sql"
    script.write_text(PIPELINE)
    server.sql("SELECT pg_stat_statements_reset()")
    logged = server.errors()
    with Daemon(
        ["postgres"],
        server.scope,
        {
            "postgres.side": "both",
            "postgres.tls_libraries": server.libssl,
            "postgres.statement_label_bytes": "1K",
        },
    ) as sonde:
        assert "warning" not in sonde.log
        for mode in ("simple", "extended", "prepared"):
            server.pgbench(transport, "-n", "-c2", "-t25", "-M", mode)
        server.pgbench(transport, "-n", "-t25", "-Mprepared", "-f", script)
        server.psql(transport, PSQL)
        server.psycopg(transport, PSYCOPG)
        server.wait_for_hang_ups()
        metrics = sonde.metrics()
        assert not any(probe.on_return for probe in kernel.uprobes(sonde.pid))
        assert not kernel.uprobes_with_a_shared_stack(sonde.pid)
    stats = server.sql("SELECT query, calls, rows FROM pg_stat_statements")
    calls, rows = folded(row[:2] for row in stats), folded(row[::2] for row in stats)
    assert calls[plain("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1")] == 175
    for side in ("server", "client"):
        assert folded(by_statement(metrics, "duration_seconds_count", side=side).items()) == calls
        assert folded(by_statement(metrics, "rows_total", side=side).items()) == rows
        assert by_statement(metrics, "duration_seconds_count", side=side)["END"] == 175
        results = metrics.by(COMMANDS, "result", side=side)
        assert results.pop("ok") and results == server.errors() - logged and results.total() == 5
        assert metrics.by("sonde_postgres_statement_errors_total", "error", side=side) == results
        connections = metrics.by(CONNECTIONS, "transport", "decoded", side=side)
        assert connections == {(transport, "yes"): metrics.total(LOGINS, side=side, result="ok")}
        assert metrics.by("sonde_postgres_account_commands_total", "user", "database", side=side) == {
            (postgres.USER, postgres.DATABASE): metrics.total(COMMANDS, side=side)
        }
    assert metrics.total("sonde_events_total", set="postgres") == metrics.total(COMMANDS)
    assert metrics.lost("postgres") == {}


def test_each_side_of_pgbouncer_is_counted_once(server):
    select = "SELECT abalance FROM pgbench_accounts WHERE aid = ?"
    with (
        Daemon(["postgres"], server.scope, {"postgres.side": "both"}) as sonde,
        server.pgbouncer(server.scope.child("pool.service")) as port,
    ):
        for mode in ("simple", "extended"):
            server.pgbench("tcp", "-n", "-c4", "-t20", "-M", mode, port=port)
        metrics = sonde.metrics()
    for unit, side in (("app", "client"), ("pool", "server"), ("pool", "client"), ("db", "server")):
        assert (
            by_statement(metrics, "duration_seconds_count", unit=f"{unit}.service", side=side)[select] == 160
        )
    assert by_statement(metrics, "rows_total")[select] == 4 * 160
    assert metrics.lost("postgres") == {}
