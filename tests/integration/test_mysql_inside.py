"""TLS and compressed connections, which are read from inside their server."""

import contextlib
import json
import re
import shutil
import struct
import time

import pytest

from harness import bpfmaps, kernel
from harness import sonde as commands
from harness.mysql import (
    COMMANDS,
    CONNECTIONS,
    OTHER_FLAVOURS,
    TRANSPORTS,
    Server,
    catch_up,
    expect,
    hang_up,
    wait_for_tls_probes,
)
from harness.mysql_client import MODERN, Capability
from harness.sonde import Daemon, Trace
from harness.util import command, wait_until

POOL = ("--thread-handling=pool-of-threads", "--thread-pool-size=2", "--innodb-flush-log-at-trx-commit=1")
SERVERS = [
    pytest.param(("mariadb",), id="mariadb"),
    pytest.param(("mariadb", *POOL), id="mariadb-pool"),
    pytest.param(("mysql",), id="mysql"),
    *(pytest.param((flavour,), id=flavour, marks=pytest.mark.long) for flavour in OTHER_FLAVOURS),
]
WAYS = [("tls", 0), ("tls", MODERN), ("tcp", Capability.COMPRESS), ("unix", MODERN | Capability.COMPRESS)]
WAYS += [("tls", MODERN | Capability.COMPRESS), ("tcp", MODERN)]
LOGGED = {"query": "Query", "prepare": "Prepare", "execute": "Execute", "close": "Close stmt"}


@pytest.fixture
def server(cgroup, request):
    flavour, *options = getattr(request, "param", ["mariadb"])
    with Server(flavour, cgroup, *options, client_cgroup=cgroup) as started:
        yield started


def work(client, n):
    """Each statement's alias names its connection."""
    client.query(f"SELECT n AS c{n} FROM numbers")
    client.query(f"SELECT REPEAT('secret', 20000) AS c{n}, '{'secret' * 3000}'")
    client.query(f"SELECT c{n} FROM missing")
    client.query(f"UPDATE numbers AS c{n} SET k = k + 1 WHERE n < 7")
    client.query(f"SELECT n, (SELECT 1 UNION SELECT 2 FROM numbers WHERE a.n = 1900) AS c{n} FROM numbers a")
    statement = client.prepare(f"SELECT n AS c{n} FROM numbers WHERE n < ?")
    for limit in (0, 3, 1500):
        client.execute(statement, limit)
    client.on_statement("close", statement)


@pytest.mark.parametrize("server", SERVERS, indirect=True)
def test_commands_rows_and_errors_equal_the_servers_own(cgroup, server):
    numbers = ",".join(f"({n}, 0)" for n in range(2000))
    server.sql("CREATE TABLE numbers (n INT PRIMARY KEY, k INT)", f"INSERT INTO numbers VALUES {numbers}")
    clients = [server.connect(transport, capabilities=style) for transport, style in WAYS]
    before = server.logged()
    with Daemon(["mysql"], cgroup) as sonde, Trace("mysql", "--cgroup", cgroup, "--json") as trace:
        clients += [server.connect(transport, capabilities=style) for transport, style in WAYS]
        for n, client in enumerate(clients):
            work(client, n)
            hang_up(client)
            client.link.close()
        metrics = sonde.metrics()

    logged = server.logged() - before
    counted = metrics.by(COMMANDS, "command")
    assert {name: counted[name] for name in LOGGED} == {name: logged[word] for name, word in LOGGED.items()}
    assert metrics.total(CONNECTIONS) == metrics.total(CONNECTIONS, decoded="yes") == len(clients)
    assert metrics.lost("mysql") == {}
    assert "secret" not in trace.output
    for n, client in enumerate(clients):
        seen = [r for r in trace.records() if re.search(rf"\bc{n}\b", r["statement"] or "")]
        sent = [reply for reply in client.history if reply.command not in ("close", "quit")]
        assert [(r["command"], r["error_code"], r["rows"]) for r in seen] == [
            (reply.command, reply.error_code, len(reply.rows) + reply.affected) for reply in sent
        ], WAYS[n % len(WAYS)]


@pytest.mark.parametrize("server", SERVERS, indirect=True)
def test_the_stock_clients_under_load(cgroup, server):
    compression = (
        "--compression-algorithms=zstd" if server.flavour in ("mysql", "mysql-9.6") else "--compress"
    )
    server.sysbench("unix", "prepare")
    before = server.logged()
    with Daemon(["mysql"], cgroup) as sonde:
        for transport in TRANSPORTS:
            server.shell(transport, "SELECT 1; SELECT REPEAT('x', 100000); " * 20, compression)
        for prepared in ("auto", "disable"):
            options = ["--threads=8", "--events=100", f"--db-ps-mode={prepared}", "--mysql-compression=on"]
            server.sysbench("tls", *options, "run")
        server.wait_for_hang_ups()
        metrics = sonde.metrics()
    logged, counted = server.logged() - before, metrics.by(COMMANDS, "command")
    # MySQL's client tries a statement that does not parse, and those are not logged.
    counted["query"] -= metrics.total(COMMANDS, result="1064")
    assert (counted["query"], counted["execute"]) == (logged["Query"], logged["Execute"])
    assert metrics.lost("mysql") == {}


def test_a_clients_side_of_a_compressed_connection_is_counted_and_not_decoded(cgroup, server):
    settings = {"mysql.side": "client", "mysql.tls_libraries": server.tls_libraries}
    with Daemon(["mysql"], cgroup, settings) as sonde:
        for transport in TRANSPORTS:
            server.shell(transport, "SELECT 1; SELECT REPEAT('x', 100000); " * 20, "--compress")
            expect(sonde, CONNECTIONS, 1, transport=transport, decoded="no")
        metrics = sonde.metrics()
        assert metrics.total(COMMANDS) == metrics.total(CONNECTIONS, decoded="yes") == 0


@pytest.mark.long
def test_probes_go_after_a_minute_without_use_and_come_back(cgroup, server):
    with Daemon(["mysql"], cgroup) as sonde, server.connect("tcp") as plain:
        with server.connect("tls"):
            time.sleep(5)
        left = time.monotonic()
        while kernel.uprobes(sonde.pid):
            plain.query("COMMIT")
            assert time.monotonic() - left < 64
            time.sleep(0.2)
        assert time.monotonic() - left > 59

        with server.connect("tls") as client:
            for _ in range(3000):
                client.query("DO 1")
            catch_up(client)
            metrics = sonde.metrics()
        assert len(kernel.uprobes(sonde.pid)) == 2
    assert metrics.total(COMMANDS, operation="DO") > 1000
    assert metrics.total(COMMANDS, operation="DO") + sum(metrics.lost("mysql").values()) == 3000


def test_a_server_whose_code_shows_no_layout_is_read_in_openssl(cgroup, tmp_path):
    with contextlib.closing(Server("mariadb", cgroup)) as server:
        program = shutil.copy(server.command[0], tmp_path / "mariadbd")
        program.write_bytes(
            program.read_bytes().replace(b"_ZN8Protocol5writeEv\0", b"_ZN8Protocol5wroteEv\0")
        )
        server.command[0] = program
        server.start()
        doctor = commands.run("doctor", "-c", "/dev/null", *commands.overrides(["mysql"], cgroup)).stdout
        assert "does not show where a session keeps its connection; its TLS is read in OpenSSL" in doctor
        with Daemon(["mysql"], cgroup) as sonde, server.connect("tls") as client:
            client.query("DO 1")
            catch_up(client)
            expect(sonde, COMMANDS, 1, operation="DO")
            assert {probe.file for probe in kernel.uprobes(sonde.pid)} == {"libssl.so.3"}


def test_a_layout_that_does_not_hold_is_given_up(cgroup, server):
    with Daemon(["mysql"], cgroup) as sonde:
        (table,) = bpfmaps.maps_of(sonde, "mysql_bp.bss")
        (entry,) = json.loads(command("bpftool", "-j", "map", "dump", "id", table["id"]))
        (known,) = [
            each
            for variable in entry["formatted"]["value"][".bss"]
            for each in variable.get("mysql_servers", [])
            if each["net_offset"]
        ]
        right, wrong = (struct.pack("<III", known["net_offset"] + by, 0, 1) for by in (0, 8))
        value = bytes(int(byte, 16) for byte in entry["value"]).replace(right, wrong)
        command("bpftool", "map", "update", "id", table["id"], "key", 0, 0, 0, 0, "value", *value)

        with server.connect("tls") as client:
            while "not laid out as its code says" not in sonde.log:
                client.query("DO 1")
                time.sleep(0.02)
            wait_until(lambda: {probe.file for probe in kernel.uprobes(sonde.pid)} == {"libssl.so.3"})
            wait_for_tls_probes(sonde)
            for _ in range(5):
                client.query("SELECT 1")
            catch_up(client)
            assert sonde.metrics().by(COMMANDS, "operation", command="query") == {"SELECT": 5}


def test_clients_cannot_take_a_servers_place(cgroup):
    with (
        Server("mariadb", None, client_cgroup=cgroup) as remote,
        Daemon(["mysql"], cgroup, {"mysql.side": "both"}) as sonde,
        contextlib.ExitStack() as clients,
    ):
        for _ in range(34):
            clients.enter_context(remote.connect("tls", relayed=True))
        sonde.wait_for_log("too many processes have probes of their own")
        with Server("mariadb", cgroup) as server:
            wait_until(lambda: "mariadbd" in {probe.file for probe in kernel.uprobes(sonde.pid)})
            wait_until(lambda: f"(PID {server.process.pid})" in sonde.get("/")[2].decode())
            with server.connect("tls") as client:
                client.query("DO 1")
                catch_up(client)
                expect(sonde, COMMANDS, 1, operation="DO", side="server")


def test_a_reload_places_and_removes_probes_and_keeps_the_counts(cgroup, server, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("")
    with Daemon(["mysql"], cgroup, {"mysql.side": "both"}, file=ini) as sonde:
        server.sql("DO 1")
        for text, files in (
            ("decode_tls = no", set()),
            (f"tls_libraries = {server.tls_libraries}", {"mariadbd", "libssl.so.3"}),
            ("", {"mariadbd"}),
        ):
            ini.write_text(f"[mysql]\n{text}\n")
            assert sonde.reload()
            wait_until(lambda files=files: {probe.file for probe in kernel.uprobes(sonde.pid)} == files)
        expect(sonde, COMMANDS, 1, operation="DO")
        expect(sonde, "sonde_probe_set_blind_seconds_total", 0, set="mysql")
