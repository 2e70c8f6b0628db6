"""Where a statement's time went, against staged faults and the server's and the kernel's own figures."""

import contextlib
import os
import re
import time

import pytest

from harness import limits
from harness import sonde as commands
from harness.disks import LoopDisk, evict
from harness.mysql import FLAVOURS, USER, Server, catch_up
from harness.sonde import Daemon
from harness.util import command, wait_until

DETAILED = {"mysql.waits": "detailed", "events.slower": "50ms"}
TIME = "sonde_mysql_statement_time_seconds_total"
POOL = ["--thread-handling=pool-of-threads", "--thread-pool-size=2"]
SERVERS = {"mariadb": ["mariadb"], "mariadb-pool": ["mariadb", *POOL], "mysql": ["mysql"]}
LOCKING = "UPDATE stock SET k = k + ? WHERE n = ?"
BUSY = "SELECT BENCHMARK({}, SHA1('x')) AS {}"
HOLD = 1
CLOCK_MONOTONIC_COARSE = 6


@pytest.fixture(params=SERVERS)
def server(cgroup, request):
    flavour, *options = SERVERS[request.param]
    with Server(
        flavour, cgroup, "--innodb-flush-log-at-trx-commit=1", *options, general_log=False
    ) as started:
        started.sql(
            "CREATE TABLE stock (n INT PRIMARY KEY, k INT)", "INSERT INTO stock VALUES (1, 0), (2, 0)"
        )
        yield started


def kept(sonde, client, pattern):
    catch_up(client)
    (record,) = [
        r
        for r in sonde.events("mysql", pattern)
        if r["command"] == "query" and r["connection"] == client.connection_id
    ]
    assert sum(record["waits"].values()) == pytest.approx(record["duration_seconds"], abs=1e-8)
    return record


def share(record, state):
    return record["waits"][state] / record["duration_seconds"]


def cpu_seconds(pid):
    """From the process's own clock, which has the time of threads that have ended too."""
    return time.clock_gettime(~pid << 3 | 2)


@pytest.mark.parametrize("waits", ["basic", "detailed"])
def test_busy_throttled_and_asleep(cgroup, server, waits):
    pid = server.process.pid
    with (
        Daemon(["mysql"], cgroup, DETAILED | {"mysql.waits": waits}) as sonde,
        server.connect("tls") as client,
    ):
        with limits.cpu_before_others(pid, cgroup):
            cpu, stolen = cpu_seconds(pid), limits.stolen_seconds()
            client.query(BUSY.format(2_000_000, "busy"), check=True)
            cpu, stolen = cpu_seconds(pid) - cpu, limits.stolen_seconds() - stolen
            client.query("SELECT SLEEP(1) AS asleep")
        with limits.cpu(pid, cgroup, percent=5):
            client.query(BUSY.format(300_000, "throttled"), check=True)
        busy, throttled, asleep = (kept(sonde, client, name) for name in ("busy", "throttled", "asleep"))
        metrics = sonde.metrics()
    assert min(share(throttled, "queue"), share(asleep, "sleep")) >= 0.8
    assert busy["waits"]["cpu"] >= 0.8 * (busy["duration_seconds"] - stolen)
    # The process's clock leaves stolen time out. It and sonde's figure can each be two ticks off.
    assert 0.9 * cpu < busy["waits"]["cpu"] < cpu + 4 * time.clock_getres(CLOCK_MONOTONIC_COARSE)
    assert asleep["waits"].get("lock") == (0 if waits == "detailed" else None)
    for record in (busy, throttled, asleep):
        states = {state: seconds for state, seconds in record["waits"].items() if seconds}
        assert metrics.by(TIME, "state", digest=record["digest"]) == pytest.approx(states)


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_a_client_that_reads_slowly(cgroup, server, transport):
    rows = " UNION ALL ".join(["SELECT REPEAT('x', 1000000) FROM stock"] * 12)
    with Daemon(["mysql"], cgroup, DETAILED) as sonde, server.connect(transport) as client:
        with limits.cpu_before_others(server.process.pid, cgroup):
            finish = client.send_query(rows)
            time.sleep(3)  # A busy machine takes half a second to encrypt them.
            assert len(finish().rows) == 24
        assert share(kept(sonde, client, "REPEAT"), "client") >= 0.8


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_slow_disk(cgroup, flavour):
    """On one CPU, MariaDB's helpers often finish a read before the statement's thread waits for it again."""
    small = [
        "--innodb-buffer-pool-size=16M",
        "--innodb-buffer-pool-load-at-startup=0",
        "--innodb-flush-method=O_DIRECT",
    ]
    with LoopDisk("ext4") as disk, Server(flavour, cgroup, data=disk / "data", general_log=False) as server:
        doubling = "INSERT INTO big (text) SELECT text FROM big"
        server.sql("CREATE TABLE big (n INT AUTO_INCREMENT PRIMARY KEY, text VARCHAR(2000))")
        server.sql("INSERT INTO big (text) VALUES (REPEAT('x', 2000))", *[doubling] * 11)
        server.stop()
        evict(disk / "data/shop/big.ibd")
        server.start(*small).sql("SELECT 1 FROM big LIMIT 1")
        command("taskset", "--all-tasks", "-pc", min(os.sched_getaffinity(0)), server.process.pid)
        with Daemon(["mysql"], cgroup, DETAILED) as sonde, server.connect("tcp") as client:
            with limits.reads(server.process.pid, cgroup, disk, per_second=150):
                client.query("SELECT SUM(LENGTH(text)) FROM big", check=True)
            record = kept(sonde, client, "LENGTH")
    assert share(record, "disk") >= 0.8, record["waits"]


def hold(server, client, transport, name):
    holder = server.connect(transport)
    for sql in ("BEGIN", "UPDATE stock SET k = k + 1 WHERE n = 1", "SELECT 1"):
        holder.query(sql, check=True)
    finish = client.send_query(f"UPDATE stock AS {name} SET k = 7 WHERE n = 1")
    server.wait_for_lock_waits(1)
    time.sleep(HOLD)
    return holder, finish


def lock_seconds(server):
    return int(server.sql("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_time'")[0][1]) / 1000


def assert_lock_time(record, seconds):
    """The server's figure runs on after the wake-up, until the thread has a CPU again."""
    waits = record["waits"]
    assert 0.95 * seconds - waits["queue"] <= waits["lock"] <= 1.05 * seconds, record


RELEASES = {
    "COMMIT": lambda _, holder: holder.query("COMMIT"),
    "reset": lambda _, holder: holder.command("reset_connection"),
    "quit": lambda _, holder: holder.command("quit"),
    "close": lambda _, holder: holder.link.close(),
    "KILL": lambda server, holder: server.sql(f"KILL {holder.connection_id}"),
}


def test_a_row_lock_names_its_holder_however_that_lets_go(cgroup, server):
    pooled = POOL[0] in server.command
    with Daemon(["mysql"], cgroup, DETAILED) as sonde:
        for (how, release), transport in zip(RELEASES.items(), ("tls", "tcp") * 3, strict=False):
            client, before = server.connect(transport), lock_seconds(server)
            holder, finish = hold(server, client, transport, f"until_{how}")
            release(server, holder)
            assert finish().error_code is None
            record = kept(sonde, client, f"until_{how}")
            # A pool's thread rolls a killed connection back with no sign of which.
            if pooled and how == "KILL" and not record["woken_by"]:
                assert share(record, "sleep") >= 0.8
                continue
            assert_lock_time(record, lock_seconds(server) - before)
            assert share(record, "lock") >= 0.8
            waker = record["woken_by"]
            assert (waker["connection"], waker["user"]) == (holder.connection_id, USER), how
            assert waker["transaction_statements"] == ["BEGIN", LOCKING, "SELECT ?"] + ["COMMIT"] * (
                how == "COMMIT"
            )
            drawn = commands.run(*sonde.events_command("--id", record["id"])).stdout
            assert re.search(
                rf"(?s)lock .*%.*connection {holder.connection_id} of user {USER}.*k \+ \?", drawn
            )


def test_a_metadata_lock_a_time_out_and_a_deadlock(cgroup, server):
    with Daemon(["mysql"], cgroup, DETAILED) as sonde, contextlib.ExitStack() as stack:
        holder, alter, timed, victim = (stack.enter_context(server.connect("tcp")) for _ in range(4))
        holder.query("BEGIN; SELECT * FROM stock WHERE n = 1 FOR UPDATE", check=True)
        timed.query("SET innodb_lock_wait_timeout = 1", check=True)
        before = lock_seconds(server)
        assert timed.query("DELETE FROM stock WHERE n = 1").error_code == 1205
        record = kept(sonde, timed, "DELETE")
        assert_lock_time(record, lock_seconds(server) - before)
        assert record["woken_by"] is None

        # The transaction that has changed less is the one that is rolled back.
        holder.query("INSERT INTO stock VALUES (3, 0), (4, 0), (5, 0), (6, 0), (7, 0)", check=True)
        victim.query("BEGIN; SELECT * FROM stock WHERE n = 2 FOR UPDATE", check=True)
        finish = victim.send_query("DELETE FROM stock WHERE n = 1")
        server.wait_for_lock_waits(1)
        time.sleep(HOLD)
        holder.query("UPDATE stock SET k = 1 WHERE n = 2", check=True)
        assert finish().error_code == 1213
        assert share(kept(sonde, victim, "DELETE"), "lock") >= 0.8

        finish = alter.send_query("RENAME TABLE stock TO renamed")
        wait_until(lambda: "metadata lock" in str(server.sql("SHOW PROCESSLIST")))
        time.sleep(2.5)  # MariaDB waits in slices of a second. The list shows a wait before it begins.
        holder.query("COMMIT")
        assert finish().error_code is None
        record = kept(sonde, alter, "RENAME")
        assert record["waits"]["lock"] >= 2.3
        assert record["woken_by"]["connection"] == holder.connection_id


def test_a_sleep_is_no_lock_even_if_another_connection_ends_it(cgroup, server):
    with (
        Daemon(["mysql"], cgroup, DETAILED) as sonde,
        server.connect("tcp") as client,
        server.connect("tcp") as killer,
    ):
        killer.query("BEGIN; SELECT * FROM stock")
        finish = client.send_query("SELECT SLEEP(60)")
        wait_until(lambda: "User sleep" in str(server.sql("SHOW PROCESSLIST")))
        time.sleep(HOLD)
        killer.query(f"KILL QUERY {client.connection_id}", check=True)
        finish()
        record = kept(sonde, client, "SLEEP")
    assert (record["waits"]["lock"], record["woken_by"]) == (0, None)


def test_the_states_add_up_under_load_and_a_pools_thread_is_not_charged_twice(cgroup, server):
    server.sysbench("unix", "prepare", rows=200)
    with Daemon(["mysql"], cgroup, DETAILED) as sonde:
        before = cpu_seconds(server.process.pid)
        server.sysbench("unix", "--threads=12", "--events=300", "--time=0", "run", rows=200)
        server.wait_for_hang_ups()
        cpu, metrics = cpu_seconds(server.process.pid) - before, sonde.metrics()
    durations = metrics.by("sonde_mysql_statement_duration_seconds_sum", "digest")
    assert metrics.by(TIME, "digest") == pytest.approx(durations)
    assert 0 < metrics.total(TIME, state="cpu") < 1.1 * cpu
