"""The mysql set's accuracy on the guest's kernel, against the client's own account."""

import collections
import time

import pytest

from harness import backends, kernel, mysql
from harness.cgroup import Cgroup
from harness.mysql_client import MODERN
from harness.sonde import Daemon
from harness.util import wait_until


def prepare():
    mysql.template("mariadb")
    mysql.other_libssl()


@pytest.fixture(scope="module")
def server():
    # InnoDB would take most of the guest's time to start.
    options = ["--skip-innodb", "--default-storage-engine=MyISAM"]
    with Cgroup() as cgroup, mysql.Server("mariadb", cgroup, *options, client_cgroup=cgroup) as started:
        yield started


def test_a_library_that_is_overwritten_in_place_crashes_nothing(server, tmp_path):
    mysql.replace_library_and_count(server.cgroup, server, tmp_path, "overwritten")


def test_counts_on_both_sides_of_every_transport(server):
    settings = {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    with Daemon(["mysql"], server.cgroup, settings) as sonde:
        for transport, calls, style in (
            ("tcp", ("sendmsg", "readv"), 0),
            ("unix", ("writev", "peek"), MODERN),
            ("tls", ("send", "recv"), MODERN),
        ):
            before = sonde.metrics()
            with server.connect(transport, relayed=True, calls=calls, capabilities=style) as client:
                statement = client.prepare("SELECT seq FROM seq_1_to_2000 WHERE seq < ?")
                for limit in (1, 10, 2000):
                    client.execute(statement, limit)
                    client.query(f"SELECT 'secret', {limit}; DO 1")
                client.query("SELECT * FROM missing")
            server.wait_for_hang_ups()
            check(before, sonde.metrics(), client.history)
        assert not kernel.uprobes_with_a_shared_stack(sonde.pid)
        assert {sample.labels["statement"] for sample in sonde.metrics().find(mysql.INFO)} == {
            "SELECT seq FROM seq_1_to_2000 WHERE seq < ?",
            "SELECT ?, ?; DO ?",
            "SELECT * FROM missing",
            "unknown",
            "__overflow__",
        }


def test_names_transactions_and_waits(server):
    """A table's lock, since a wait for GET_LOCK() wakes each second, and then nobody need wake it."""
    server.sql("CREATE TABLE gate (n INT PRIMARY KEY)", "INSERT INTO gate VALUES (1)")
    with (
        server.connect("tcp") as idle,
        server.connect("tcp") as holder,
        Daemon(["mysql"], server.cgroup, {"mysql.waits": "detailed"}) as sonde,
    ):
        idle.query("BEGIN", check=True)
        holder.query("LOCK TABLES gate READ", check=True)
        with server.connect("tls") as waiter:
            finish = waiter.send_query("UPDATE gate SET n = 2")
            wait_until(lambda: "table level lock" in str(server.sql("SHOW PROCESSLIST")))
            assert [
                (r["connection"], r["user"], r["schema"], r["state"]) for r in sonde.events("--running")
            ] == [
                (idle.connection_id, mysql.USER, mysql.DATABASE, "idle_in_transaction"),
                (waiter.connection_id, mysql.USER, mysql.DATABASE, "running"),
            ]
            time.sleep(0.5)
            holder.query("UNLOCK TABLES", check=True)
            finish()
        server.wait_for_hang_ups(still_open=2)
        (record,) = sonde.events("mysql", "^UPDATE gate")
    assert record["woken_by"]["connection"] == holder.connection_id
    assert record["waits"]["lock"] > 0.5
    assert record["waits"]["cpu"] > 0


def test_statements_are_linked_to_their_requests(server):
    cgroup = server.cgroup
    with (
        backends.App(cgroup, server, "php", workers=1) as app,
        app.nginx(cgroup) as site,
        Daemon(["nginx", "mysql"], cgroup) as sonde,
    ):
        made = backends.load(site, 7, clients=2)
        backends.wait_for_rest(cgroup)
        metrics = sonde.metrics()
    skipped = sum(metrics.lost(name).get("skipped", 0) for name in ("nginx", "mysql"))
    assert metrics.total(backends.LINKS, link="linked") == pytest.approx(len(made), abs=skipped)
    assert metrics.total(backends.STATEMENTS) == pytest.approx(
        sum(n for n, _ in made.values()), abs=6 * skipped
    )


def check(before, after, history):
    """A preemptible kernel skips a program that is already running on the CPU. A skip while this connection
    lived explains one missing command, on one side, and nothing else."""
    made = collections.Counter((reply.command, str(reply.error_code or "ok")) for reply in history)
    lost = collections.Counter(after.lost("mysql")) - collections.Counter(before.lost("mysql"))
    missing = 0
    for side in ("server", "client"):
        earlier, later = (
            scrape.by(mysql.COMMANDS, "command", "result", side=side) for scrape in (before, after)
        )
        assert later - earlier <= made, (side, lost)
        missing += (made - (later - earlier)).total()
    print(f"{missing} commands are missing, and the losses are {dict(lost)}")
    assert missing <= lost["skipped"]
    # A command whose reply was skipped is given up, and counted as that too.
    assert lost.keys() <= {"skipped", "unmatched"}
    assert lost["unmatched"] <= missing
