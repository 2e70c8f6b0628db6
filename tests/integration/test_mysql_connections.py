"""Which connections the mysql set follows, which it joins late, and which it leaves alone."""

import contextlib
import random
import signal
import socket
import struct
import subprocess
import sys

import pytest

from harness.container import Container, Image
from harness.mysql import (
    COMMANDS,
    CONNECTIONS,
    FLAVOURS,
    FOLLOWED,
    PASSWORD,
    TIMED,
    TRANSPORTS,
    USER,
    Server,
    after_a_sweep,
    catch_up,
    expect,
    template,
    wait_for_tls_probes,
)
from harness.mysql_client import BASIC, MODERN, Capability, LoginError, frame
from harness.sonde import Daemon, Trace
from harness.util import ROOT, free_port, wait_until


@pytest.fixture
def server(cgroup, request):
    with Server(getattr(request, "param", "mariadb"), cgroup, client_cgroup=cgroup) as started:
        yield started


both_servers = pytest.mark.parametrize("server", FLAVOURS, indirect=True)


# ---- Other protocols ----


def test_other_protocols_give_nothing(cgroup, server):
    port = free_port()
    with Daemon(["mysql"], cgroup, {"mysql.side": "both"}) as sonde:
        cgroup.popen(
            ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", ""], stdout=subprocess.DEVNULL
        )
        ping = ["redis-cli", "-p", port, "ping"]
        wait_until(lambda: cgroup.run(ping, check=False, capture_output=True).returncode == 0)
        cgroup.run(["redis-benchmark", "-p", port, "-q", "-n", 2000, "-c", 5, "set", "q", "SELECT 1 FROM t"])
        cgroup.run([sys.executable, ROOT / "tests/workloads/not_mysql.py"])
        metrics = sonde.metrics()
        assert metrics.total("sonde_events_total", set="mysql") == metrics.total(CONNECTIONS) == 0

        server.sql("DO 1")
        expect(sonde, COMMANDS, 1, command="query")


def test_garbage_sent_to_a_server_gives_no_statement(cgroup, server):
    dice = random.Random(1)
    with Daemon(["mysql"], cgroup) as sonde, contextlib.ExitStack() as stack:
        # All at once, because the server pauses before it refuses a login.
        links = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(60)]
        for n, link in enumerate(links):
            link.connect(str(server.socket))
            link.recv(200)
            link.send(frame(b"\3SELECT 1" if n % 2 else dice.randbytes(50), sequence=n % 3))
            link.shutdown(socket.SHUT_WR)
        for link in links:
            link.recv(200)
        server.sql("DO 1")
        expect(sonde, COMMANDS, 1, command="query", operation="DO")
        assert sonde.metrics().total(TIMED) == 1


def test_a_server_outside_the_scope_is_not_seen(cgroup, server):
    with Daemon(["mysql"], cgroup.child("elsewhere"), {"mysql.side": "both"}) as sonde:
        server.sql("DO 1")
        metrics = sonde.metrics()
    assert metrics.total(COMMANDS) == metrics.total("sonde_probe_set_targets", set="mysql") == 0


# ---- Logins and servers of other kinds ----


@pytest.mark.parametrize("server", ["mysql"], indirect=True)
def test_every_path_of_mysqls_default_login(cgroup, server):
    """With an empty cache the password is sent: under RSA on TCP, and as it is on a secure transport."""
    server.sql(f"CREATE USER ann IDENTIFIED BY '{PASSWORD}'", "GRANT ALL ON *.* TO ann")
    with server.connect("unix") as admin, Trace("mysql", "--cgroup", cgroup, "--json", "--raw") as trace:
        for transport in TRANSPORTS:
            admin.query("FLUSH PRIVILEGES", check=True)
            for _ in ("empty cache", "full cache"):
                server.shell(transport, "DO 1", "-uann", "--get-server-public-key")
            with pytest.raises(LoginError):
                server.connect(transport, password="wrong")
    records = trace.records()
    assert [record["statement"] for record in records].count("DO 1") == 6
    assert {record["command"] for record in records} == {"query", "quit"}
    assert PASSWORD not in trace.output
    assert "lost" not in trace.log


def test_a_thread_pool(cgroup):
    """Any thread may serve a connection's next command."""
    pool = ["--thread-handling=pool-of-threads", "--thread-pool-size=2"]
    with Server("mariadb", cgroup, *pool) as server:
        server.sysbench("unix", "prepare")
        before = server.logged()
        with Daemon(["mysql"], cgroup) as sonde:
            for transport in TRANSPORTS:
                server.sysbench(transport, "--threads=16", "--events=100", "run", workload="oltp_read_only")
            server.wait_for_hang_ups()
            expect(sonde, COMMANDS, (server.logged() - before)["Execute"], command="execute")
            assert sonde.metrics().lost("mysql") == {}


def test_a_replication_stream_gives_no_statement(cgroup):
    with Server("mariadb", cgroup, "--log-bin=log", "--server-id=1") as server:
        server.sql("CREATE TABLE t (n INT)", *(f"INSERT INTO t VALUES ({n})" for n in range(50)))
        with Daemon(["mysql"], cgroup) as sonde:
            login = [f"-u{USER}", f"-p{PASSWORD}", f"--socket={server.socket}"]
            argv = server.client_command("mariadb-binlog", "--no-defaults", "-R", *login, "log.000001")
            assert subprocess.check_output(argv).count(b"INSERT INTO t") == 50
            server.wait_for_hang_ups()
            metrics = sonde.metrics()
            after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
    assert metrics.total(COMMANDS, command="binlog_dump") == 1
    assert metrics.total(COMMANDS, operation="INSERT") == 0


# ---- Connections that were open first ----


@both_servers
def test_open_connections_are_joined_at_their_next_command(cgroup, server):
    clients = [
        server.connect(kind, relayed=True, capabilities=style) for kind in TRANSPORTS for style in (0, MODERN)
    ]
    statements = [client.prepare("SELECT 1 UNION SELECT ?") for client in clients]
    settings = ["-o", "mysql.side=both", "-o", f"mysql.tls_libraries={server.tls_libraries}"]
    with Trace("mysql", "--cgroup", cgroup, "--json", *settings) as trace:
        for client, statement in zip(clients, statements, strict=True):
            with client:
                client.execute(statement, 2)
                client.execute(statement, 1)
                client.query("SELECT 1 FROM dual WHERE 0")
                client.query("SELECT SLEEP(0)")
                client.command("ping")
    expected = [(None, 2), (None, 1), ("SELECT ? FROM dual WHERE ?", 0), ("SELECT SLEEP(?)", 1)] * len(
        clients
    )
    for side in ("server", "client"):
        records = [r for r in trace.records() if r["side"] == side and r["command"] not in ("ping", "quit")]
        assert [(record["statement"], record["rows"]) for record in records] == expected
        assert {record["digest"] for record in records if record["command"] == "execute"} == {"unknown"}


SYSBENCH_ROWS = {
    "BEGIN": {0},
    "COMMIT": {0},
    "SELECT c FROM sbtest1 WHERE id = ?": {1},
    "SELECT c FROM sbtest1 WHERE id BETWEEN ? AND ?": range(1, 101),
    "SELECT SUM(k) FROM sbtest1 WHERE id BETWEEN ? AND ?": {1},
    "SELECT c FROM sbtest1 WHERE id BETWEEN ? AND ? ORDER BY c": range(1, 101),
    "SELECT DISTINCT c FROM sbtest1 WHERE id BETWEEN ? AND ? ORDER BY c": range(1, 101),
    "UPDATE sbtest1 SET k = k + ? WHERE id = ?": {1},
    "UPDATE sbtest1 SET c = ? WHERE id = ?": {1},
    "DELETE FROM sbtest1 WHERE id = ?": {1},
    "INSERT INTO sbtest1(id, k, c, pad) VALUES (?)": {1},
}


@both_servers
@pytest.mark.parametrize(
    ("transport", "prepared"), [("tcp", "disable"), ("unix", "auto"), ("tls", "disable")]
)
def test_attaching_amid_sysbench_gives_no_false_event(cgroup, server, transport, prepared):
    """With one thread nothing fails, and each side must show sysbench's cycle of 20 statements unbroken."""
    server.sysbench("unix", "prepare")
    argv = server.sysbench_command(transport, "--time=0", f"--db-ps-mode={prepared}", "run")
    load = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    wait_until(lambda: server.logged().total() > 200)
    settings = ["-o", "mysql.side=both", "-o", f"mysql.tls_libraries={server.tls_libraries}"]
    with Trace("mysql", "--cgroup", cgroup, "--json", *settings) as trace:
        wait_until(lambda: min(trace.output.count(f'"{side}"') for side in ("server", "client")) > 500)
        load.send_signal(signal.SIGSTOP)
    load.kill()
    load.wait()

    for side in ("server", "client"):
        records = [record for record in trace.records() if record["side"] == side]
        assert {record["error_code"] for record in records} == {None}
        if prepared == "auto":
            # MySQL cannot prepare BEGIN.
            kinds = {(record["command"], record["statement"] or record["digest"]) for record in records}
            assert kinds - {("query", "BEGIN")} == {("execute", "unknown")}
        else:
            assert all(record["rows"] in SYSBENCH_ROWS[record["statement"]] for record in records)
        cycle = [(record["digest"], record["rows"] == 0) for record in records]
        assert cycle[20:] == cycle[:-20]


# ---- TLS, and what cannot be decoded ----


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_server_that_starts_later_is_probed_and_let_go(cgroup, flavour):
    with Daemon(["mysql"], cgroup) as sonde:
        with Server(flavour, cgroup.child("system.slice/db.service")) as server:
            wait_for_tls_probes(sonde)
            with server.connect("tls") as client:
                client.query("DO 1")
                catch_up(client)
            expect(sonde, COMMANDS, 1, command="query", unit="db.service")
        after_a_sweep(lambda: expect(sonde, "sonde_probe_set_targets", 0, set="mysql"))


def test_a_client_is_probed_once_it_speaks_mysql(cgroup):
    """The server is outside the scope, as if on another host."""
    with (
        Server("mariadb", None, client_cgroup=cgroup) as server,
        Daemon(["mysql"], cgroup, {"mysql.side": "both"}) as sonde,
        server.connect("tls", relayed=True) as client,
    ):
        wait_for_tls_probes(sonde)
        for _ in range(5):
            client.query("SELECT 1")
        assert sonde.metrics().by(COMMANDS, "side", "operation") == {("client", "SELECT"): 5}
        assert sonde.metrics().by(CONNECTIONS, "transport", "decoded") == {("tls", "yes"): 1}


def test_a_server_in_a_container_is_probed(cgroup, open_path):
    image = Image(open_path / "image")
    with contextlib.closing(Server("mariadb", None)) as server:
        image.add_program(server.command[0], server.command[0])
        volumes = [server.directory, template("mariadb"), "/usr/share/mysql"]
        with (
            Daemon(["mysql"], cgroup) as sonde,
            Container(image, cgroup, server.command, volumes) as container,
        ):
            wait_until(server.socket.exists)
            wait_for_tls_probes(sonde)
            with server.connect("tls") as client:
                client.query("DO 1")
                catch_up(client)
            expect(sonde, COMMANDS, 1, command="query", container_id=container.id)


def test_tls_through_a_library_that_cannot_be_probed_is_counted(cgroup):
    """gnutls-cli sends the protocol's request for TLS, and shakes hands when it gets a signal."""
    with Server("mariadb", None) as server, Daemon(["mysql"], cgroup, {"mysql.side": "client"}) as sonde:
        argv = ["gnutls-cli", "--starttls", "--insecure", "--port", server.port, "127.0.0.1"]
        client = cgroup.popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        read_until(client.stdout, b"mysql_native_password")
        client.stdin.write(frame(struct.pack("<IIB23x", BASIC | Capability.TLS, 1 << 24, 45), sequence=1))
        wait_until(lambda: sonde.metrics().total(FOLLOWED) == 1)
        client.send_signal(signal.SIGALRM)
        read_until(client.stdout, b"- Description: (TLS")
        client.kill()
        after_a_sweep(lambda: expect(sonde, CONNECTIONS, 1, transport="tls", decoded="no"))
        assert sonde.metrics().total(COMMANDS) == 0


def read_until(stream, text):
    seen = b""
    while text not in seen:
        part = stream.read(4096)
        assert part, seen
        seen += part
