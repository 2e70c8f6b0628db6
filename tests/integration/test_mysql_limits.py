"""The bounds of the mysql set's tables, and faults."""

import re
import signal
from pathlib import Path

import pytest

from harness import kernel
from harness.mysql import (
    COMMANDS,
    CONNECTIONS,
    FOLLOWED,
    INFO,
    TIMED,
    TRANSPORTS,
    Server,
    after_a_sweep,
    catch_up,
    expect,
    hang_up,
)
from harness.sonde import Daemon
from harness.util import SONDE, wait_until


@pytest.fixture
def server(cgroup):
    with Server("mariadb", cgroup, client_cgroup=cgroup) as started:
        yield started


# ---- Bounds ----


def test_a_flood_of_digests_spares_the_heavy_and_admits_a_newcomer(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.max_digests": 20}) as sonde, server.connect("unix") as client:
        for _ in range(20):
            client.query("SELECT SLEEP(0.05) AS heavy")
        for n in range(3000):
            client.query(f"SELECT 1 AS one_off_{n}")
            if n > 1000 and n % 100 == 0:
                client.query("SELECT SLEEP(0.05) AS newcomer")
        catch_up(client)
        expect(sonde, COMMANDS, len(client.history) - 1, command="query")
        metrics = sonde.metrics()

    digests = {sample.labels["statement"]: sample.labels["digest"] for sample in metrics.find(INFO)}
    timed = metrics.by(TIMED, "digest")
    assert len(digests) == 20 + len(["unknown", "__overflow__"])
    assert set(timed) <= set(digests.values())
    assert timed[digests["SELECT SLEEP(?) AS heavy"]] == 20
    assert timed[digests["SELECT SLEEP(?) AS newcomer"]] >= 15
    assert timed["__overflow__"] > 2900
    assert {sample.labels["le"] for sample in metrics.find(TIMED.replace("count", "bucket"))} == {"+Inf"}


@pytest.mark.parametrize(("size", "label"), [(0, None), (15, "SEL ... a\u00e9bcd")])
def test_statement_label_bytes(cgroup, server, size, label):
    with Daemon(["mysql"], cgroup, {"mysql.statement_label_bytes": size}) as sonde:
        server.sql("SELECT 1 AS `a\u00e9bcd`")
        expect(sonde, TIMED, 1)
        metrics = sonde.metrics()
    (digest,) = metrics.by(TIMED, "digest")
    assert [sample.labels.get("statement") for sample in metrics.find(INFO, digest=digest)] == [label]


def test_the_cache_of_prepared_statements_is_bounded_and_cleared(cgroup, server):
    held = "sonde_mysql_prepared_statements"
    with Daemon(["mysql"], cgroup, {"mysql.max_prepared_statements": 10}) as sonde:
        with server.connect("unix") as client:
            statements = [client.prepare(f"SELECT 1 AS a{n}") for n in range(15)]
            for statement in statements:
                client.execute(statement)
            catch_up(client)
            expect(sonde, TIMED, 15)
            expect(sonde, TIMED, 5, digest="unknown")
            client.on_statement("close", statements[-1])
            catch_up(client)
            expect(sonde, held, 9)
            expect(sonde, "sonde_mysql_prepared_evictions_total", 15 - 10)
            client.execute(client.prepare("SELECT 1 AS later"))
            catch_up(client)
            expect(sonde, TIMED, 16)
            expect(sonde, TIMED, 5, digest="unknown")
        server.wait_for_hang_ups()
        expect(sonde, held, 0)


def test_ten_thousand_short_connections_leave_nothing(cgroup, server):
    def churn(count):
        for n in range(count):
            client = server.connect("tls" if n % 100 == 0 else "tcp" if n % 3 else "unix")
            client.prepare(f"SELECT {n}")
            if n % 2:
                client.command("quit")
            client.link.close()
        server.wait_for_hang_ups()

    def settled():
        assert kernel.hash_entries(sonde.pid) == empty
        assert (
            sonde.metrics().total(FOLLOWED) == sonde.metrics().total("sonde_mysql_prepared_statements") == 0
        )

    with Daemon(["mysql"], cgroup) as sonde:
        empty = kernel.hash_entries(sonde.pid)
        assert "mysql_connectio" in empty
        churn(500)
        after_a_sweep(settled)
        before = anonymous_bytes(sonde.pid)
        churn(10_000)
        metrics = sonde.metrics()
        after_a_sweep(settled)
        assert metrics.total(COMMANDS, command="prepare") == metrics.total(CONNECTIONS) == 10_500
        assert sonde.metrics().lost("mysql") == {}
        # A sanitizer holds on to freed memory, and looks for leaks itself.
        assert anonymous_bytes(sonde.pid) - before < 512 << 10 or "sanitize" in str(SONDE)


def anonymous_bytes(pid):
    """Resident memory without the ring, whose pages are mapped in as they are first used."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


# ---- Faults ----


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_full_connection_table_is_counted_and_recovers(cgroup, server, transport):
    with Daemon(["mysql"], cgroup, {"mysql.max_connections": 3}) as sonde:
        clients = [server.connect(transport) for _ in range(5)]
        for client in clients:
            for _ in range(100):
                client.query("DO 1", check=True)
        for client in clients[:3]:
            hang_up(client)
            client.link.close()
        expect(sonde, FOLLOWED, 0)
        for client in clients[3:]:
            client.query("SELECT 1")
            hang_up(client)
        metrics = sonde.metrics()
    assert metrics.by(COMMANDS, "operation", command="query") == {"DO": 300, "SELECT": 2}
    assert metrics.lost("mysql") == {"map_full": 200}


def test_connections_whose_end_did_not_fit_in_the_ring_are_let_go(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.ring_size": "64K"}) as sonde, server.connect("unix") as flood:
        clients = [server.connect("unix") for _ in range(20)]
        expect(sonde, FOLLOWED, 21)
        sonde.process.send_signal(signal.SIGSTOP)
        for _ in range(2000):
            flood.query("DO 1")
        for client in clients:
            hang_up(client)
        sonde.process.send_signal(signal.SIGCONT)
        after_a_sweep(lambda: expect(sonde, FOLLOWED, 1))


def test_a_full_ring_is_counted_and_mislabels_nothing(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.ring_size": "64K"}) as sonde, server.connect("unix") as client:
        sonde.process.send_signal(signal.SIGSTOP)
        for _ in range(1000):
            client.query("DO 1")
            client.query("SELECT missing")
        client.command("ping")
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
        assert metrics.total(COMMANDS, operation="DO", result=1054) == 0
        assert metrics.total(COMMANDS, operation="SELECT", result="ok") == 0
        assert 0 < 2000 - metrics.total(COMMANDS, command="query") <= metrics.lost("mysql")["ring_full"]
        client.query("COMMIT")
        catch_up(client)
        expect(sonde, COMMANDS, 1, operation="COMMIT")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_server_killed_in_mid_command(cgroup, server, transport):
    with Daemon(
        ["mysql"], cgroup, {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    ) as sonde:

        def kill_once_it_runs():
            wait_until(lambda: server.logged()["Query"])
            server.stop(signal.SIGKILL)

        with (
            server.connect(transport, relayed=True) as client,
            pytest.raises(OSError),
            client.pipeline(sent=kill_once_it_runs),
        ):
            client.query("SELECT SLEEP(60)")
        after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
        assert sonde.metrics().lost("mysql") == {}
        assert sonde.metrics().by(COMMANDS, "side", "result", command="query") == {
            ("server", "abandoned"): 1,
            ("client", "abandoned"): 1,
        }

        server.start().sql("DO 1")
        expect(sonde, COMMANDS, 1, operation="DO")
