"""Which connections the daemon follows and which it leaves, the bounds of its tables, and faults."""

import contextlib
import json
import random
import re
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from harness.container import Container, Image
from harness.mysql import FLAVOURS, TRANSPORTS, Server, eventually, status, template, wait_for_tls_probes
from harness.mysql_client import BASIC, MODERN, Capability, frame
from harness.sonde import Daemon, Trace
from harness.util import SONDE, free_port, wait_until

COMMANDS = "sonde_mysql_commands_total"
CONNECTIONS = "sonde_mysql_connections_total"
FOLLOWED = "sonde_mysql_followed_connections"
INFO = "sonde_mysql_statement_info"
TIMED = "sonde_mysql_statement_duration_seconds_count"


@pytest.fixture
def server(cgroup, request):
    with Server(getattr(request, "param", "mariadb"), cgroup, client_cgroup=cgroup) as started:
        yield started


both_servers = pytest.mark.parametrize("server", FLAVOURS, indirect=True)


def expect(sonde, name, total, **labels):
    def check():
        assert sonde.metrics().total(name, **labels) == total

    eventually(check)


def descriptors(pid, kind):
    """The ids of the BPF objects of a kind, "map" or "prog", that a process holds."""
    lines = [line.split() for path in Path(f"/proc/{pid}/fdinfo").iterdir() for line in read_lines(path)]
    return {line[1] for line in lines if line[:1] == [f"{kind}_id:"]}


def read_lines(path):
    try:
        return path.read_text().splitlines()
    except FileNotFoundError:
        return []


def bpftool(*arguments):
    return json.loads(subprocess.run(["bpftool", "-j", *arguments], capture_output=True, check=False).stdout)


def kernel_entries(sonde):
    """The number of entries in each of the daemon's hash maps."""
    maps = [bpftool("map", "show", "id", number) for number in descriptors(sonde.pid, "map")]
    return {m["name"]: len(bpftool("map", "dump", "id", str(m["id"]))) for m in maps if "hash" in m["type"]}


# ---- Other protocols ----

OTHER_TRAFFIC = r"""
import http.client, http.server, random, socket, threading

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n\7\0\0\1\0\0\0\2\0\0\0")

web = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=web.serve_forever, daemon=True).start()
browser = http.client.HTTPConnection(*web.server_address)
for _ in range(50):
    browser.request("POST", "/?q=SELECT+1", b"\x09\0\0\0\3SELECT 1")
    browser.getresponse().read()

dice = random.Random(1)
def noise():
    size = dice.randrange(1, 60)
    header = dice.choice([b"", size.to_bytes(4, "little")])
    return header + dice.choice([dice.randbytes(size), b"SELECT * FROM users WHERE id = 1".ljust(size)[:size]])

with socket.create_server(("127.0.0.1", 0)) as listener:
    for n in range(1000):
        ends = socket.socketpair() if n % 2 else (socket.create_connection(listener.getsockname()), listener.accept()[0])
        for turn in range(20):
            ends[turn % 2].send(noise())
            ends[1 - turn % 2].recv(100)
        for end in ends:
            end.close()

# A request that is only echoed, and a response to no request.
for message in (b"\x09\0\0\0\3SELECT 1", b"\7\0\0\1\0\0\0\2\0\0\0"):
    ends = socket.socketpair()
    for turn in range(20):
        ends[turn % 2].send(message)
        ends[1 - turn % 2].recv(100)
"""


def test_other_protocols_give_nothing(cgroup, server):
    port = free_port()
    with Daemon(["mysql"], cgroup, {"mysql.side": "both"}) as sonde:
        cgroup.popen(
            ["redis-server", "--port", port, "--bind", "127.0.0.1", "--save", ""], stdout=subprocess.DEVNULL
        )
        ping = ["redis-cli", "-p", port, "ping"]
        wait_until(lambda: cgroup.run(ping, check=False, capture_output=True).returncode == 0)
        cgroup.run(["redis-benchmark", "-p", port, "-q", "-n", 2000, "-c", 5, "set", "q", "SELECT 1 FROM t"])
        cgroup.run([sys.executable, "-c", OTHER_TRAFFIC])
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
    expected = [(None, 2), (None, 1), ("SELECT ? FROM dual WHERE ?", 0), ("SELECT SLEEP(?)", 1)] * len(
        clients
    )
    for side in ("server", "client"):
        records = [r for r in trace.records() if r["side"] == side and r["command"] != "quit"]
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
            expect(sonde, COMMANDS, 1, command="query", unit="db.service")
        expect(sonde, "sonde_probe_set_targets", 0, set="mysql")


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


def test_a_server_in_a_container_has_its_own_library_probed(cgroup, open_path):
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
            expect(sonde, COMMANDS, 1, command="query", container_id=container.id)


@pytest.mark.parametrize(
    ("server", "option"),
    [("mariadb", "--compress"), ("mysql", "--compression-algorithms=zstd")],
    indirect=["server"],
)
def test_compressed_connections_are_counted_and_not_decoded(cgroup, server, option):
    with Daemon(
        ["mysql"], cgroup, {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    ) as sonde:
        for transport in TRANSPORTS:
            server.shell(transport, "SELECT 1; SELECT REPEAT('x', 100000); " * 20, option)
            expect(sonde, CONNECTIONS, 2, transport=transport, decoded="no")
        metrics = sonde.metrics()
        assert metrics.total(COMMANDS) == metrics.total(CONNECTIONS, decoded="yes") == 0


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
        expect(sonde, CONNECTIONS, 1, transport="tls", decoded="no")
        assert sonde.metrics().total(COMMANDS) == 0


def read_until(stream, text):
    seen = b""
    while text not in seen:
        part = stream.read(4096)
        assert part, seen
        seen += part


# ---- Bounds ----


def test_a_flood_of_digests_spares_the_heavy_and_admits_a_newcomer(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.max_digests": 20}) as sonde, server.connect("unix") as client:
        for _ in range(20):
            client.query("SELECT SLEEP(0.05) AS heavy")
        for n in range(3000):
            client.query(f"SELECT 1 AS one_off_{n}")
            if n > 1000 and n % 100 == 0:
                client.query("SELECT SLEEP(0.05) AS newcomer")
        expect(sonde, COMMANDS, len(client.history), command="query")
        metrics = sonde.metrics()

    digests = {sample.labels["statement"]: sample.labels["digest"] for sample in metrics.find(INFO)}
    timed = metrics.by(TIMED, "digest")
    assert len(digests) == 20 + len(["unknown", "__overflow__"])
    assert set(timed) <= set(digests.values())
    assert timed[digests["SELECT SLEEP(?) AS heavy"]] == 20
    assert timed[digests["SELECT SLEEP(?) AS newcomer"]] >= 15
    assert timed["__overflow__"] > 2900
    assert {sample.labels["le"] for sample in metrics.find(TIMED.replace("count", "bucket"))} == {"+Inf"}


@pytest.mark.parametrize(("size", "label"), [(0, None), (13, "SELECT ? AS a")])
def test_statement_label_bytes(cgroup, server, size, label):
    with Daemon(["mysql"], cgroup, {"mysql.statement_label_bytes": size}) as sonde:
        server.sql("SELECT 1 AS `a\u00e9b`")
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
            expect(sonde, TIMED, 15)
            expect(sonde, TIMED, 5, digest="unknown")
            client.on_statement("close", statements[-1])
            expect(sonde, held, 9)
        expect(sonde, held, 0)


def test_ten_thousand_short_connections_leave_nothing(cgroup, server):
    def churn(count):
        for n in range(count):
            client = server.connect("tls" if n % 100 == 0 else "tcp" if n % 3 else "unix")
            client.prepare(f"SELECT {n}")
            if n % 2:
                client.command("quit")
            client.link.close()

    def settled():
        assert kernel_entries(sonde) == empty
        assert (
            sonde.metrics().total(FOLLOWED) == sonde.metrics().total("sonde_mysql_prepared_statements") == 0
        )

    with Daemon(["mysql"], cgroup) as sonde:
        empty = kernel_entries(sonde)
        assert "mysql_connectio" in empty
        churn(500)
        eventually(settled)
        before = anonymous_bytes(sonde.pid)
        churn(10_000)
        eventually(settled)
        metrics = sonde.metrics()
        assert metrics.total(COMMANDS, command="prepare") == metrics.total(CONNECTIONS) == 10_500
        assert metrics.lost("mysql") == {}
        # A sanitizer holds on to freed memory, and looks for leaks itself.
        assert anonymous_bytes(sonde.pid) - before < 512 << 10 or "sanitize" in str(SONDE)


def anonymous_bytes(pid):
    """Resident memory without the ring, whose pages are mapped in as they are first used."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


# ---- Faults ----


def test_a_full_connection_table_is_counted_and_recovers(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.max_connections": 3}) as sonde:
        clients = [server.connect("tcp") for _ in range(5)]
        for client in clients:
            client.query("DO 1", check=True)
        expect(sonde, COMMANDS, 3, operation="DO")
        assert sonde.metrics().lost("mysql")["map_full"] >= 2

        for client in clients[:3]:
            client.link.close()
        expect(sonde, FOLLOWED, 0)
        for client in clients[3:]:
            with client:
                client.query("SELECT 1")
        expect(sonde, COMMANDS, 2, operation="SELECT")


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
        expect(sonde, FOLLOWED, 0)
        assert sonde.metrics().lost("mysql") == {"unmatched": 2}
        assert sonde.metrics().total(COMMANDS, command="query") == 0

        server.start().sql("DO 1")
        expect(sonde, COMMANDS, 1, command="query")


def test_killing_sonde_under_load_harms_nothing(cgroup, server):
    """The server's threads are inside probed OpenSSL calls, with return probes pending, when sonde dies."""
    server.sysbench("unix", "prepare")
    argv = server.sysbench_command("tls", "--threads=4", "--time=0", "run", workload="oltp_point_select")
    with Daemon(
        ["mysql"], cgroup, {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    ) as sonde:
        load = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
        wait_until(lambda: sonde.metrics().total(COMMANDS, command="execute") > 1000)
        programs = descriptors(sonde.pid, "prog")
        sonde.kill()

    assert programs
    wait_until(lambda: all("error" in bpftool("prog", "show", "id", number) for number in programs))
    with server.connect("tls") as client:
        before = status(client)["Com_stmt_execute"]
        wait_until(lambda: status(client)["Com_stmt_execute"] > before + 1000)
        assert status(client, "Aborted_clients")["Aborted_clients"] == 0
    assert load.poll() is None
    load.kill()
    load.wait()
