"""What is running and which transactions are open, against the server's process list and INNODB_TRX."""

import signal
import struct
import time

import pytest

from harness import kernel
from harness import sonde as commands
from harness.mysql import COMMANDS, FLAVOURS, FOLLOWED, USER, Server, after_a_sweep, catch_up, expect, hang_up
from harness.mysql_client import frame
from harness.sonde import Daemon
from harness.util import wait_until

GAUGES = ("running_statements", "oldest_statement_seconds", "open_transactions", "oldest_transaction_seconds")
LOCKING = "UPDATE stock SET k = k + ? WHERE n = ?"


@pytest.fixture(params=FLAVOURS)
def server(cgroup, request):
    with Server(request.param, cgroup, general_log=False) as started:
        started.sql(
            "CREATE TABLE stock (n INT PRIMARY KEY, k INT)", "INSERT INTO stock VALUES (1, 0), (2, 0)"
        )
        yield started


def gauges(sonde):
    metrics = sonde.metrics()
    assert all(metrics.find(f"sonde_mysql_{name}") for name in GAUGES)
    return [metrics.total(f"sonde_mysql_{name}") for name in GAUGES]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_a_waiting_statement_and_its_idle_holder(cgroup, server, transport):
    older = server.connect(transport)
    with Daemon(["mysql"], cgroup) as sonde:
        holder, waiter = server.connect(transport), server.connect(transport)
        began = time.monotonic()
        for sql in (
            "BEGIN",
            "UPDATE stock SET k = k + 4711 WHERE n = 1",
            *(f"SELECT 1 AS c{n}" for n in range(20)),
        ):
            holder.query(sql, check=True)
        sent = time.monotonic()
        finish = older.send_query("UPDATE stock SET k = 4711 WHERE n = 1")
        server.wait_for_lock_waits(1)
        finish_long = waiter.send_query(f"DELETE FROM stock WHERE n = 1 AND k <> LENGTH('{'4711' * 600}')")
        server.wait_for_lock_waits(2)
        time.sleep(0.2)  # The transaction is now slow.
        waited = time.monotonic() - sent

        listed, (running, oldest, transactions, age) = sonde.events("--running"), gauges(sonde)
        table = commands.run(*sonde.events_command("--running")).stdout
        assert (running, transactions) == (2, 1)
        assert waited - 0.1 < oldest < age < time.monotonic() - began
        theirs = server.sql(
            "SELECT id, user, db, host, command FROM information_schema.processlist JOIN "
            "information_schema.innodb_trx ON id = trx_mysql_thread_id"
        )
        states = {"running": "Query", "idle_in_transaction": "Sleep"}
        assert {
            (str(r["connection"]), r["user"], r["schema"], r["peer"], states[r["state"]]) for r in listed
        } == {tuple(value.decode() for value in row) for row in theirs}
        assert [(r["connection"], r["statement"]) for r in listed] == [
            (holder.connection_id, None),
            (older.connection_id, "UPDATE stock SET k = ? WHERE n = ?"),
            (waiter.connection_id, "DELETE FROM stock WHERE n = ? AND k <> LENGTH(?)"),
        ]
        selects = [f"SELECT ? AS c{n}" for n in (0, 1, 2, 3, 14, 15, 16, 17, 18, 19)]
        assert listed[0]["transaction_statements"] == ["BEGIN", LOCKING, *selects]
        assert listed[0]["transaction_statement_count"] == 22
        assert LOCKING in table
        assert "4711" not in str([r["statement"] for r in listed])

        server.sql(f"KILL {listed[0]['connection']}")
        assert (finish().error_code, finish_long().error_code) == (None, None)
        for client in (older, waiter):
            hang_up(client)
        after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
        assert gauges(sonde) == [0, 0, 0, 0]
        (kept,) = [r for r in sonde.events("mysql") if r["command"] == "transaction"]
        assert (kept["user"], kept["connection"]) == (USER, holder.connection_id)
        assert kept["transaction_statements"] == listed[0]["transaction_statements"]
        assert age < kept["duration_seconds"] < time.monotonic() - began
        expect(sonde, "sonde_mysql_transaction_duration_seconds_count", 1)


# Each statement, and the first words of those in the transaction that is open after it.
STEPS = [
    ("SELECT * FROM stock", None),
    ("BEGIN", "BEGIN"),
    ("UPDATE stock SET k = 1", "BEGIN UPDATE"),
    ("SAVEPOINT s", "BEGIN UPDATE SAVEPOINT"),
    ("ROLLBACK TO s", "BEGIN UPDATE SAVEPOINT ROLLBACK"),
    ("INSERT INTO stock VALUES (1, 1)", "BEGIN UPDATE SAVEPOINT ROLLBACK INSERT"),
    ("START TRANSACTION", "START"),
    ("COMMIT AND CHAIN", "COMMIT"),
    ("DELETE FROM stock WHERE n = 9", "COMMIT DELETE"),
    ("ROLLBACK AND CHAIN", "ROLLBACK"),
    ("CREATE TABLE other (n INT)", None),
    ("DO 1; BEGIN; DO 2", "DO"),
    ("SELECT 1; SELECT 2", "DO SELECT"),
    ("SELECT 1; BEGIN", "SELECT"),
    ("COMMIT", None),
    ("SET autocommit = 0", None),
    ("SELECT * FROM stock", "SELECT"),
    ("UPDATE stock SET k = 2; COMMIT; UPDATE stock SET k = 3", "UPDATE"),
    ("SET completion_type = CHAIN", "UPDATE SET"),
    ("COMMIT", "COMMIT"),
    ("ROLLBACK AND NO CHAIN", None),
    ("INSERT INTO stock VALUES (1, 1)", None),  # It has begun one, but an error does not say so.
    ("DO 1", "INSERT DO"),
    ("SET autocommit = 1", None),
    ("XA START 'x'", "XA"),
    ("XA END 'x'", "XA XA"),
    ("XA ROLLBACK 'x'", None),
    ("BEGIN", "BEGIN"),
    ("reset_connection", None),
    ("BEGIN", "BEGIN"),
    ("change_user", None),
]


def open_transactions(sonde, *clients):
    # As catch_up(), but this reply has no status flags.
    for client in clients:
        client.command("statistics")
    listed = [r for r in sonde.events("--running") if r["transaction_statements"] is not None]
    return {
        r["connection"]: " ".join(text.split()[0] for text in r["transaction_statements"]) for r in listed
    }


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_every_way_into_and_out_of_a_transaction(cgroup, server, transport):
    with Daemon(["mysql"], cgroup) as sonde, server.connect(transport) as client:
        for sql, expected in STEPS:
            if sql == "change_user":
                client.change_user()
            elif sql == "reset_connection":
                client.command(sql)
            else:
                client.query(sql)
            assert open_transactions(sonde, client).get(client.connection_id) == expected, sql


def test_a_deadlock_ends_only_its_victims_transaction(cgroup, server):
    with Daemon(["mysql"], cgroup) as sonde, server.connect("tcp") as one, server.connect("tls") as other:
        for n, client in ((1, one), (2, other)):
            client.query(f"BEGIN; UPDATE stock SET k = 1 WHERE n = {n}", check=True)
        finish = one.send_query("UPDATE stock SET k = 2 WHERE n = 2")
        server.wait_for_lock_waits(1)
        errors = {
            other: other.query("UPDATE stock SET k = 2 WHERE n = 1").error_code,
            one: finish().error_code,
        }
        assert sorted(errors.values(), key=bool) == [None, 1213]
        (survivor,) = [client.connection_id for client, error in errors.items() if not error]
        assert open_transactions(sonde, one, other) == {survivor: "BEGIN; UPDATE"}


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_a_replication_stream_is_neither_running_nor_abandoned(cgroup, transport):
    with (
        Server("mariadb", cgroup, "--log-bin=log", "--server-id=1") as server,
        Daemon(["mysql"], cgroup) as sonde,
    ):
        replica = server.connect(transport)
        replica.query("SET @master_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4", check=True)
        replica.link.send(frame(b"\x12" + struct.pack("<IHI", 4, 0, 7) + b"log.000001"))
        assert replica.link.receive()[4] == 0
        wait_until(lambda: b"has sent all binlog" in str(server.sql("SHOW PROCESSLIST")).encode())
        assert sonde.events("--running") == []
        server.stop(signal.SIGKILL)
        after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
        assert sonde.metrics().by(COMMANDS, "result", command="binlog_dump") == {"ok": 1}


def end_in_some_way(server, number):
    client = server.connect(("tls", "tcp", *["unix"] * 9)[number % 11])
    client.query("BEGIN; SELECT * FROM stock")
    match number % 6:
        case 0:
            client.query("COMMIT")
            client.command("quit")
        case 1:
            client.command("quit")
        case 2:
            client.send_query("SELECT * FROM stock")
        case 3:
            client.link.send(frame(b"\3SELECT 'cut short'")[:9])
        case 4:
            client.query("KILL CONNECTION_ID()") if number % 60 != 4 else client.link.send(b"no packet")
    client.link.close()


@pytest.mark.parametrize("count", [600, pytest.param(10_000, marks=pytest.mark.long)])
def test_nothing_is_left_of_connections_however_they_end(cgroup, count):
    def nothing_is_left():
        expect(sonde, FOLLOWED, 0)
        assert gauges(sonde) == [0, 0, 0, 0]
        assert sonde.events("--running") == kernel.dump(sonde.pid, "mysql_connections") == []

    options = ["--max-connect-errors=99999", "--net-read-timeout=1", "--max-connections=2000"]
    with Server("mariadb", cgroup, *options, general_log=False) as server:
        server.sql("CREATE TABLE stock (n INT)")
        with Daemon(["mysql"], cgroup, {"mysql.waits": "detailed"}) as sonde:
            for number in range(count):
                end_in_some_way(server, number)
            server.wait_for_hang_ups()
            after_a_sweep(nothing_is_left)
            expect(sonde, "sonde_mysql_transaction_duration_seconds_count", count)

            clients = [server.connect(transport) for transport in ("tcp", "tls") * 2]
            for client in clients:
                client.query("BEGIN")
                catch_up(client)
            for client in clients[:2]:
                client.send_query("SELECT SLEEP(99)")
            wait_until(lambda: gauges(sonde)[::2] == [2, 4])
            server.stop(signal.SIGKILL)
            after_a_sweep(nothing_is_left)
            assert kernel.dump(sonde.pid, "thread_contexts") == kernel.dump(sonde.pid, "sleepers") == []
