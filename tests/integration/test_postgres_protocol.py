"""What each part of PostgreSQL's protocol gives, from a client that sends it message by message."""

import contextlib
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import kernel, mysql, postgres
from harness.cgroup import Cgroup
from harness.postgres import COMMANDS, CONNECTIONS, LOGINS, Server
from harness.postgres_client import (
    COPY_DONE,
    FLUSH,
    SYNC,
    bind,
    execute,
    message,
    parse,
    query,
    run,
    state_of,
)
from harness.sonde import Daemon, Trace
from harness.util import command, free_port, wait_until

NEWEST = postgres.OTHER_VERSIONS[-1]


@pytest.fixture(scope="module", params=[postgres.VERSION, pytest.param(NEWEST, marks=pytest.mark.long)])
def server(request):
    with Cgroup() as cgroup, Server(cgroup, request.param) as started:
        started.sql(
            "CREATE TABLE t (a int UNIQUE DEFERRABLE INITIALLY DEFERRED)",
            "CREATE UNLOGGED TABLE wide (a text)",
        )
        yield started


@contextlib.contextmanager
def tracing(server, *options):
    """Yields a list, which has the records once the block ends."""
    records = []
    with Trace("postgres", "--cgroup", server.cgroup, "--json", *options) as trace:
        yield records
        server.wait_for_hang_ups()
    records += [record for record in trace.records() if record["command"] != "quit"]
    assert "lost" not in trace.log


def outline(records):
    return [(r["command"], r["statement"], r["rows"], r["sql_state"]) for r in records]


def converse(client):
    """Returns the events that it should give."""
    client.ask(query("SELECT 1; SELECT 'secret' FROM generate_series(1, 3); LISTEN news"))
    client.ask(query("DO $$BEGIN RAISE NOTICE 'secret'; NOTIFY news; END$$"))
    client.ask(query(""))
    client.ask(parse("SELECT generate_series(1, $1::int)", "series"), SYNC)
    client.ask(query("BEGIN"))
    client.ask(bind("5", statement="series", portal="p"), execute("p", 2), FLUSH, until="s")
    client.ask(run("SELECT $1::text", "secret"), execute("p", 2), execute("p", 2), SYNC)
    client.ask(query("ROLLBACK"))
    failing = run("INSERT INTO t VALUES ($1)", "1") + run("SELECT 1 / (3 - generate_series(1, 5))")
    client.ask(failing, run("DELETE FROM t"), SYNC, run("SELECT 2"), SYNC)
    client.receive()
    client.ask(run("SELECT $1::int", "secret"), FLUSH, until="E")
    client.ask(run("DELETE FROM t"), SYNC)
    client.ask(run("INSERT INTO t VALUES (1), (1)"), SYNC)
    client.ask(run("COPY wide FROM STDIN"), SYNC, until="G")
    client.ask(message("d", b"secret\nsecret\n"), COPY_DONE, SYNC)
    client.ask(query("DEALLOCATE series; TRUNCATE wide"))
    client.ask(bind("5", statement="series"), execute(), SYNC)
    client.hang_up()
    series = "SELECT generate_series(?, ?::int)"

    def both(statement, rows, state=None):
        return [("prepare", statement, 0, None), ("execute", statement, rows, state)]

    return [
        ("query", "SELECT ?; SELECT ? FROM generate_series(?, ?); LISTEN news", 4, None),
        ("query", "DO ?", 0, None),
        ("query", "", 0, None),
        ("prepare", series, 0, None),
        ("query", "BEGIN", 0, None),
        ("execute", series, 2, None),
        *both("SELECT ?::text", 1),
        ("fetch", series, 2, None),
        ("fetch", series, 1, None),
        ("query", "ROLLBACK", 0, None),
        *both("INSERT INTO t VALUES (?)", 1),
        *both("SELECT ? / (? - generate_series(?, ?))", 2, "22012"),
        *both("SELECT ?", 1),
        *both("SELECT ?::int", 0, "22P02"),
        *both("INSERT INTO t VALUES (?)", 2, "23505"),  # at its commit
        *both("COPY wide FROM STDIN", 2),
        ("query", "DEALLOCATE ?; TRUNCATE wide", 0, None),
        ("execute", None, 0, "26000"),
    ]


def test_every_kind_of_exchange_whole_and_a_byte_at_a_time(server):
    ways = [
        ("tcp", {}),
        ("unix", {"drip": lambda: time.sleep(0.0002)}),
        ("tls", {}),
        ("tls", {"drip": lambda: None}),
    ]
    ways += [("direct", {"minor": 2})] if server.version == NEWEST else []
    expected, pids = [], set()
    with tracing(server) as records:
        for transport, options in ways:
            with server.connect(transport, **options) as client:
                expected += converse(client)
                pids.add(client.pid)
    assert outline(records) == expected
    assert {(r["user"], r["database"]) for r in records} == {(postgres.USER, postgres.DATABASE)}
    assert {r["connection"] for r in records} == {r["pid"] for r in records} == pids
    assert "secret" not in str(records)


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_large_and_cancelled_statements_have_their_rows_and_times(server, transport):
    lines, spans = 50 * 1024, []

    @contextlib.contextmanager
    def timed():
        start = time.monotonic()
        yield
        client.ask(SYNC)  # the server is past its last write
        spans.append(time.monotonic() - start)

    with tracing(server) as records, server.connect(transport) as client:
        with timed():
            client.send(query("SELECT repeat('x', 99) FROM generate_series(1, 100000)"))
            time.sleep(0.2)  # the socket fills
            assert len(client.receive()) == 100_003
        with timed():
            client.ask(query("COPY wide FROM STDIN"), until="G")
            time.sleep(0.2)
            client.ask(message("d", (b"x" * 1023 + b"\n") * 64) * (lines // 64), COPY_DONE)
        with timed():
            client.send(query("COPY wide TO STDOUT"))
            time.sleep(0.2)
            client.receive()
        with timed():
            client.send(run("SELECT pg_sleep(0.2)"), run("SELECT 1 / 0"), run("SELECT 1"), SYNC)
            client.receive()
        with timed():
            client.send(query("SELECT pg_sleep(60)"))
            wait_until(lambda: b"SELECT" in Path(f"/proc/{client.pid}/cmdline").read_bytes())
            time.sleep(0.2)
            client.cancel()
            assert state_of(client.receive()) == "57014"
        client.query("TRUNCATE wide")
        client.hang_up()
    assert [r["command"] for r in records].count("cancel") == 1
    *records, _ = (r for r in records if r["command"] in ("query", "execute"))
    assert [(r["operation"], r["rows"], r["sql_state"]) for r in records] == [
        ("SELECT", 100_000, None),
        ("COPY", lines, None),
        ("COPY", lines, None),
        ("SELECT", 1, None),
        ("SELECT", 0, "22012"),
        ("SELECT", 0, "57014"),
    ]
    for record, span in zip(records, [*spans[:4], *spans[3:]], strict=True):
        assert 0.1 < record["duration_seconds"] <= span


def test_connections_that_are_older_than_sonde_are_joined_and_named(server):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect(transport)) for transport in postgres.TRANSPORTS]
        for client in clients:
            client.ask(parse("SELECT 1", "old"), SYNC)
        with tracing(server) as records:
            for client in clients:
                client.ask(bind(statement="old"), execute(), SYNC)
                client.query("SELECT 2")
                client.hang_up()
    assert outline(records) == [("execute", None, 1, None), ("query", "SELECT ?", 1, None)] * 3
    assert [(r["connection"], r["user"], r["database"]) for r in records[::2]] == [
        (client.pid, postgres.USER, postgres.DATABASE) for client in clients
    ]


def test_raw_shows_literals_and_errors_but_no_password(server):
    with (
        tracing(server, "--raw") as records,
        server.connect("tls", postgres.GUARDED, password=postgres.PASSWORD) as client,
    ):
        client.ask(run("SELECT 'shown' || $1, nothing", "bound-secret"), SYNC)
        client.ask(query("ALTER ROLE nobody PASSWORD 'role-secret' oops"))
        client.ask(query("SELECT dblink_connect('host=db password=link-secret')"))
        client.hang_up()
    assert [(r["statement"], r["error_message"]) for r in records] == [
        ("SELECT 'shown' || $1, nothing", 'column "nothing" does not exist'),
        ("ALTER ROLE nobody PASSWORD ? oops", None),
        ("SELECT dblink_connect( ?)", None),
    ]
    assert "secret" not in str(records)


def test_logins_are_counted_and_replication_is_left_alone(server):
    with Daemon(["postgres"], server.cgroup) as sonde:
        for transport in ("tcp", "tls"):
            for user, password, refusal in (
                (postgres.GUARDED, postgres.PASSWORD, None),
                (postgres.GUARDED, "wrong", "28P01"),
                ("mistyped-secret", "", "28000"),
            ):
                with server.connect(transport, user, password=password) as client:
                    assert client.refusal == refusal
                    if not refusal:
                        client.hang_up()
            with server.connect(transport, replication="database") as client:
                assert client.query("IDENTIFY_SYSTEM")
        server.wait_for_hang_ups()
        metrics = sonde.metrics()
    assert metrics.by(LOGINS, "result") == {"ok": 2, "28P01": 2, "28000": 2}
    assert metrics.by(COMMANDS, "command") == {"quit": 2}
    assert metrics.by(CONNECTIONS, "transport", "decoded") == {("tcp", "yes"): 3, ("tls", "yes"): 3}
    assert "secret" not in metrics.text


def test_a_full_ring_loses_no_command_uncounted(server):
    with (
        Daemon(["postgres"], server.cgroup, {"postgres.ring_size": "16K"}) as sonde,
        server.connect() as client,
    ):
        client.ask(parse("SELECT 1", "kept"), SYNC)
        sonde.process.send_signal(signal.SIGSTOP)
        for _ in range(500):
            client.query("SELECT 2")
        sonde.process.send_signal(signal.SIGCONT)
        for _ in range(3):
            sonde.metrics()
            client.ask(bind(statement="kept"), execute(), SYNC)
        client.hang_up()
        metrics = sonde.metrics()
    lost = metrics.lost("postgres")
    assert lost.keys() == {"ring_full"} and lost["ring_full"] + metrics.total(COMMANDS) == 505
    assert metrics.total(COMMANDS, command="execute", operation="SELECT") == 2


def test_probes_follow_the_servers_and_the_setting(cgroup, tmp_path):
    def probes():
        return len(kernel.uprobes(sonde.pid))

    def targets():
        return sonde.metrics().total("sonde_probe_set_targets", set="postgres", state="attached")

    settings = tmp_path / "sonde.ini"
    settings.write_text("")
    with Daemon(["postgres"], cgroup, file=settings) as sonde:
        with Server(cgroup) as server:
            wait_until(targets, "the probes")
            for decodes in ("yes", "no", "yes"):
                settings.write_text(f"[postgres]\ndecode_tls = {decodes}\n")
                assert sonde.reload()
                assert bool(probes()) == (decodes == "yes")
                with server.connect("tls") as client:
                    client.query("SELECT 1")
                    client.hang_up()
            metrics = sonde.metrics()
        wait_until(lambda: not probes() and not targets(), "the probes to go")
    assert metrics.by(CONNECTIONS, "decoded") == {"yes": 2, "no": 1}
    assert metrics.total(COMMANDS, command="query") == 2


ECHO = """
import random, socket
rng = random.Random(1)
for round in range(300):
    one, other = socket.socketpair()
    for turn in range(14):
        data = rng.choice([b"", b"Q", b"P\\0", b"\\0\\0", b"GET / HTTP/1.1"])
        data += rng.randbytes(rng.randrange(1, 200))
        one.sendall(data)
        other.recv(1000)
        one, other = other, one
"""


def test_other_protocols_give_nothing_with_both_sql_sets_on(server):
    scope, port, web = server.cgroup, free_port(), free_port()
    with (
        mysql.Server("mariadb", scope, client_cgroup=scope) as mariadb,
        Daemon(["mysql", "postgres"], scope, {"mysql.side": "both", "postgres.side": "both"}) as sonde,
        scope.child("others") as others,
    ):
        others.popen(
            ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--logfile", "/dev/null"]
        )
        others.popen([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", mariadb.directory, web])
        for listener in (port, web):
            wait_until(
                lambda listener=listener: (
                    f"0100007F:{listener:04X} 00000000" in Path("/proc/net/tcp").read_text()
                )
            )
        command(*others.command(["redis-benchmark", "-p", port, "-n", 200, "-q", "-t", "ping,set,get"]))
        command(*others.command(["curl", "-s", "--noproxy", "*", "-d", "Q", f"http://127.0.0.1:{web}/[1-3]"]))
        command(*others.command([sys.executable, "-c", ECHO]))
        # Some of these start with the bytes of a Query, a Parse or a Bind.
        mariadb.shell("tcp", "".join(f"DO '{'x' * size}';\n" for size in range(100)))
        mariadb.wait_for_hang_ups()
        metrics = sonde.metrics()
        assert not metrics.find(COMMANDS) and not metrics.find(CONNECTIONS) and not metrics.find(LOGINS)
        assert metrics.by(mysql.COMMANDS, "side", operation="DO") == {"server": 100, "client": 100}
        server.sql(*(f"SELECT '{'x' * size}'" for size in range(100)))
        after = sonde.metrics()
    assert after.total(COMMANDS, command="query") == 100
    assert after.total(mysql.COMMANDS) == metrics.total(mysql.COMMANDS)
    assert after.lost("postgres") == after.lost("mysql") == {}
