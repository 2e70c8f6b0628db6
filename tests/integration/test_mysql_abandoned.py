"""Statements whose clients give up, against the server's slow log."""

import contextlib
import os
import re
import socket
import struct
import time

import pytest

from harness.mysql import COMMANDS, FLAVOURS, FOLLOWED, TRANSPORTS, Server, after_a_sweep, expect
from harness.sonde import Daemon, Trace
from harness.util import wait_until

NAP = 3.0
PATIENCE = 1.0
ROWS = "(SELECT REPEAT('x', 9000) FROM ten a, ten b, ten c, ten d) AS many"


def reset(client):
    with socket.socket(fileno=os.dup(client.link.fd)) as same:
        same.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.link.close()


def reads_a_little(client):
    client.link.receive()
    client.link.close()


# What is sent, and what the client does some time later. {} is the statement's own name.
WAYS = {
    "times_out": (f"SELECT SLEEP({NAP}) AS {{}}", lambda client: client.link.close()),
    "resets": (f"SELECT SLEEP({NAP}) AS {{}}", reset),
    "is_killed": (f"SELECT SLEEP({NAP}) AS {{}}", lambda client: client.link.process.kill()),
    "reads_nothing": (f"SELECT 1 AS {{}}, many.* FROM {ROWS}", lambda client: client.link.close()),
    "reads_a_little": (f"SELECT 1 AS {{}}, many.* FROM {ROWS}", reads_a_little),
    "sends_no_file": ("LOAD DATA LOCAL INFILE 'f' INTO TABLE ten (@{})", lambda client: client.link.close()),
}


def slow_log(server):
    """The seconds of each statement that has a name."""
    entries = (server.directory / "slow.log").read_text().split("# Query_time: ")[1:]
    named = ((re.search(r"\bby_\w+", entry), float(entry.split()[0])) for entry in entries)
    return sorted((name[0], seconds) for name, seconds in named if name)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_each_statement_in_the_slow_log_is_counted_and_timed(cgroup, flavour):
    options = ["--slow-query-log", "--long-query-time=0"]
    with contextlib.closing(Server(flavour, cgroup, *options)) as server:
        server.start(f"--slow-query-log-file={server.directory}/slow.log")
        server.sql("CREATE TABLE ten (n INT)", "INSERT INTO ten VALUES " + ",".join(["(1)"] * 10))
        with Daemon(["mysql"], cgroup) as sonde, Trace("mysql", "--cgroup", cgroup, "--json") as trace:
            clients = {
                (way, transport): server.connect(transport, relayed=way == "is_killed")
                for way in WAYS
                for transport in TRANSPORTS
            }
            for (way, transport), client in clients.items():
                client.send_query(WAYS[way][0].format(f"by_{way}_{transport}"))
            time.sleep(PATIENCE)
            for (way, _), client in clients.items():
                WAYS[way][1](client)
            server.wait_for_hang_ups()
            after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
            metrics = sonde.metrics()
        logged = slow_log(server)

    records = {re.search(r"by_\w+", r["statement"])[0]: r for r in trace.records()}
    assert sorted(records) == [name for name, _ in logged]
    assert len(logged) == len(clients) == len(trace.records()) == metrics.total(COMMANDS)
    for name, seconds in logged:
        assert records[name]["duration_seconds"] == pytest.approx(seconds, rel=0.1), name
    abandoned = {name for name, record in records.items() if record["abandoned"]}
    assert abandoned >= {
        "by_times_out_unix",
        "by_resets_tcp",
        "by_reads_nothing_tcp",
        "by_reads_nothing_unix",
    }
    assert metrics.total(COMMANDS, result="abandoned") == len(abandoned)
    assert metrics.lost("mysql") == {}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_connection_that_is_killed_on_the_server(cgroup, transport):
    with Server("mariadb", cgroup) as server, Daemon(["mysql"], cgroup) as sonde:
        client = server.connect(transport)
        started = time.monotonic()
        client.send_query("SELECT SLEEP(60)")
        wait_until(lambda: server.logged()["Query"])
        time.sleep(0.3)
        server.sql(f"KILL CONNECTION {client.connection_id}")
        server.wait_for_hang_ups()
        took = time.monotonic() - started
        client.link.close()
        after_a_sweep(lambda: expect(sonde, FOLLOWED, 0))
        metrics = sonde.metrics()
    assert metrics.total(COMMANDS, operation="SELECT") == 1
    assert 0.3 < metrics.total("sonde_mysql_command_duration_seconds_sum", operation="SELECT") < took


def test_a_client_that_gives_up_counts_it_on_its_own_side(cgroup):
    with (
        Server("mariadb", None, client_cgroup=cgroup) as server,
        Daemon(["mysql"], cgroup, {"mysql.side": "client"}) as sonde,
    ):
        client = server.connect("tcp", relayed=True)
        started = time.monotonic()
        client.send_query("SELECT SLEEP(60)")
        time.sleep(0.3)
        client.link.shut()
        took = time.monotonic() - started
        client.link.close()
        metrics = sonde.metrics()
    assert metrics.by(COMMANDS, "operation", "result") == {("SELECT", "abandoned"): 1}
    assert 0.3 < metrics.total("sonde_mysql_command_duration_seconds_sum") < took
