"""PostgreSQL's transactions, running statements, waits and disk I/O, against the server's own views."""

import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import postgres, top
from harness.cgroup import Cgroup
from harness.disks import LoopDisk, evict
from harness.postgres import COMMANDS, Server, by_statement
from harness.postgres_client import COPY_DONE, SYNC, query, run, state_of
from harness.sonde import Daemon
from harness.util import wait_until

UPDATE = "UPDATE stock SET count = ? WHERE id = ?"
DETAILED = {"postgres.waits": "detailed"}
NEWEST = pytest.param(postgres.OTHER_VERSIONS[-1], marks=pytest.mark.long)


@pytest.fixture(scope="module", params=[postgres.VERSION, NEWEST])
def server(request):
    with Cgroup() as cgroup, Server(cgroup, request.param) as started:
        started.sql("CREATE TABLE stock AS SELECT 1 AS id, 0 AS count")
        yield started


def wait_for_block(server, waiter, holder):
    asking = f"SELECT pg_blocking_pids({waiter.pid})"
    wait_until(lambda: server.sql(asking) == [(f"{{{holder.pid}}}",)], "the lock wait")


@pytest.mark.parametrize(("transport", "ending", "held"), [("tcp", "commit", 1.2), ("tls", "hang up", 0.3)])
def test_a_row_lock_of_an_idle_transaction(server, transport, ending, held):
    """The longer wait is cut in two by the server's check for a deadlock."""
    with (
        Daemon(["postgres"], server.cgroup, DETAILED) as sonde,
        server.connect(transport) as holder,
        server.connect(transport) as waiter,
    ):
        holder.query("BEGIN")
        holder.query("UPDATE stock SET count = 1 WHERE id = 1")
        start = time.monotonic()
        waiter.send(run("UPDATE stock SET count = $1 WHERE id = $2", "2", "1"), SYNC)
        wait_for_block(server, waiter, holder)
        time.sleep(held)
        listed, metrics = sonde.events("--running"), sonde.metrics()
        active = server.sql(
            "SELECT pid, usename, datname, state, extract(epoch FROM now() - xact_start)"
            f" FROM pg_stat_activity WHERE pid IN ({holder.pid}, {waiter.pid}) ORDER BY xact_start"
        )
        holder.query("COMMIT") if ending == "commit" else holder.close()
        assert not state_of(waiter.receive())
        waited = time.monotonic() - start
        waiter.hang_up()
        (record,) = (
            r for r in sonde.events("postgres", "^UPDATE") if r["connection"] == waiter.pid and r["waits"]
        )
        (transaction,) = (r for r in sonde.events("postgres") if r["command"] == "transaction")
    states = {"idle in transaction": "idle_in_transaction", "active": "running"}
    assert [(r["connection"], r["user"], r["database"], r["state"]) for r in listed] == [
        (int(pid), user, database, states[state]) for pid, user, database, state, _ in active
    ]
    for ours, theirs in zip(listed, active, strict=True):
        assert held < ours["duration_seconds"] < float(theirs[4]) + 0.1
    assert (listed[0]["transaction_statements"], listed[1]["statement"]) == (["BEGIN", UPDATE], UPDATE)
    assert (
        metrics.total("sonde_postgres_open_transactions")
        == metrics.total("sonde_postgres_running_statements")
        == 1
    )
    assert held < record["waits"]["lock"] < record["duration_seconds"]
    assert record["waits"]["lock"] < waited
    assert record["woken_by"]["connection"] == transaction["connection"] == holder.pid
    assert record["woken_by"]["transaction_statements"][:2] == ["BEGIN", UPDATE]


def test_sleep_a_lock_time_out_and_a_slow_client_are_told_apart(server):
    with (
        Daemon(["postgres"], server.cgroup, DETAILED) as sonde,
        server.connect() as holder,
        server.connect("unix") as client,
    ):
        client.query("SELECT pg_sleep(0.3)")
        holder.query("BEGIN; LOCK stock")
        client.query("SET lock_timeout = 300")
        assert state_of(client.ask(query("TABLE stock"))) == "55P03"
        holder.query("ROLLBACK")
        client.send(query("VALUES (repeat('x', 2000000))"))
        client.receive("T")
        time.sleep(0.3)
        client.receive()
        client.ask(query("COPY stock FROM STDIN"), until="G")
        time.sleep(0.3)
        client.ask(COPY_DONE)
        client.hang_up()
        records = [r for r in sonde.events("postgres", "--slower", "250ms") if r["connection"] == client.pid]
    assert [[state for state, seconds in r["waits"].items() if seconds > 0.25] for r in records] == [
        ["sleep"],
        ["lock"],
        ["client"],
        ["client"],
    ]


def test_a_transaction_fails_recovers_and_chains(server):
    def state():
        client.ask(SYNC)
        return [(r["state"], r["transaction_statement_count"]) for r in sonde.events("--running")]

    with Daemon(["postgres"], server.cgroup) as sonde, server.connect() as client:
        client.ask(run("BEGIN"), run("SAVEPOINT s1"), SYNC)
        assert state() == [("idle_in_transaction", 2)]
        client.ask(query("SELECT 1 / 0"))
        assert state() == [("failed_transaction", 3)]
        client.query("ROLLBACK TO s1")
        assert state() == [("idle_in_transaction", 4)]
        client.query("COMMIT AND CHAIN")
        assert state() == [("idle_in_transaction", 1)]
        client.query("END")
        assert state() == []
        assert sonde.metrics().total("sonde_postgres_transaction_duration_seconds_count") == 2


def test_statements_that_lose_their_client_or_their_backend(cgroup):
    with Server(cgroup) as server, Daemon(["postgres"], cgroup) as sonde:
        with server.connect("unix") as client:
            client.send(query("SELECT pg_sleep(0.2)"))
        server.wait_for_end_of(client.pid)
        for end in (signal.SIGTERM, signal.SIGKILL):
            with server.connect() as client:
                client.send(query("SELECT pg_sleep(60)"))
                wait_until(lambda: sonde.events("--running"), "the statement")
                time.sleep(0.2)
                os.kill(client.pid, end)
                server.wait_for_end_of(client.pid)
        wait_until(lambda: not sonde.events("--running"), "the sweep")
        records, metrics = sonde.events("postgres", "-x"), sonde.metrics()
    assert metrics.by(COMMANDS, "result") == {"abandoned": 2, "57P01": 1}
    assert [(r["abandoned"], r["statement"]) for r in records] == [
        (gone, "SELECT pg_sleep(?)") for gone in (True, False, True)
    ]
    assert all(0.2 <= r["duration_seconds"] < 10 for r in records)


def test_a_scan_is_charged_what_its_backend_read(cgroup):
    def read_by(*messages):
        """With the table in no cache but the server's own, which holds little of it."""
        evict(table)
        before = read_bytes()
        client.ask(*messages)
        client.ask(SYNC)
        return read_bytes() - before

    def read_bytes():
        return int(
            re.search(r"^read_bytes: (\d+)", Path(f"/proc/{client.pid}/io").read_text(), re.MULTILINE)[1]
        )

    with LoopDisk("ext4") as disk, Server(cgroup, shared_buffers="1MB") as server, server.connect() as client:
        (disk / "space").mkdir()
        shutil.chown(disk / "space", "nobody")
        client.query(f"CREATE TABLESPACE slow LOCATION '{disk / 'space'}'")
        client.query(
            "CREATE TABLE big TABLESPACE slow AS SELECT repeat('x', 1000) FROM generate_series(1, 8000)"
        )
        client.query("VACUUM big")
        client.query("CHECKPOINT")
        table = server.data / client.query("SELECT pg_relation_filepath('big')")[0][0]
        scan = run("SELECT count(*) FROM big")
        with Daemon(["io", "postgres"], cgroup, {"io.devices": disk.name}) as sonde:
            alone = read_by(run("BEGIN"), scan, SYNC)
            shared = read_by(scan, run("COMMIT"), SYNC)
            metrics = sonde.metrics()
    assert alone > 4 << 20 and shared > 4 << 20
    charged = by_statement(metrics, "io_bytes_total", op="read")
    assert charged == {"SELECT COUNT(*) FROM big": alone, "unknown": shared}
    assert metrics.lost("postgres") == {}


def test_top_has_a_page(server):
    with Daemon(["postgres"], server.cgroup) as sonde:
        server.sql("SELECT count FROM stock")
        with top.Terminal(sonde, "--totals") as terminal:
            terminal.shows("postgres: OPERATION")
            page = terminal.shows("\nSTATEMENT", "5")
    assert top.table(page, "STATEMENT")["SELECT"]["RUNS"] == "1"
    assert re.search(rf"^{postgres.USER} +{postgres.DATABASE} ", page, re.MULTILINE)
