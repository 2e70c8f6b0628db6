"""The corners of socket capture: rare calls, several rings, deep pipelines, and TLS turned off."""

import functools
import os
import sys

import pytest

from harness.mysql import COMMANDS, CONNECTIONS, TIMED, Server, expect, hang_up
from harness.sonde import Daemon, Trace
from harness.util import workload

PIPELINE_MAX = 4096


@pytest.fixture
def server(cgroup):
    with Server("mariadb", cgroup, client_cgroup=cgroup) as started:
        yield started


def test_sendmmsg_recvmmsg_and_sendfile(cgroup):
    with Trace("mysql", "--cgroup", cgroup, "--json", "-o", "mysql.side=both") as trace:
        cgroup.run([workload("rare_calls")])
    seen = [(record["side"], record["statement"], record["rows"]) for record in trace.records()]
    assert seen == [
        (side, statement, 3) for statement in ("DO ?", "DO ?", None) for side in ("server", "client")
    ]


def test_text_and_outcome_meet_across_rings(cgroup, server):
    """The client moves to another CPU, and so another ring, between each command and its reply."""
    cpus = sorted(os.sched_getaffinity(0))
    settings = {"mysql.side": "client", "daemon.ring_cpus": 1}
    with Daemon(["mysql"], cgroup, settings) as sonde, server.connect("tcp", relayed=True) as client:
        pid = client.link.process.pid
        for turn in range(100):
            with client.pipeline(functools.partial(os.sched_setaffinity, pid, {cpus[turn % len(cpus)]})):
                client.query(f"SELECT '{'x' * turn * 30}'")
        expect(sonde, COMMANDS, 100, operation="SELECT")
        assert list(sonde.metrics().by(TIMED, "digest").values()) == [100]


@pytest.mark.parametrize(("transport", "depth"), [("tcp", 100), ("tls", 1000), ("unix", PIPELINE_MAX + 4)])
def test_a_pipeline_is_counted_up_to_the_limit_and_lost_past_it(cgroup, server, transport, depth):
    settings = {"mysql.side": "client", "mysql.tls_libraries": server.tls_libraries}
    with (
        Daemon(["mysql"], cgroup, settings) as sonde,
        server.connect(transport, relayed=True) as client,
    ):
        with client.pipeline():
            for n in range(depth):
                client.query("SELECT 1" if n % 2 else "DO missing")
        client.query("COMMIT")
        metrics = sonde.metrics()
    half = min(depth, PIPELINE_MAX) / 2
    expected = {("SELECT", "ok"): half, ("DO", "1054"): half, ("COMMIT", "ok"): 1}
    assert metrics.by(COMMANDS, "operation", "result") == expected
    assert metrics.lost("mysql") == ({"map_full": 4} if depth > PIPELINE_MAX else {})


OUTRUN = r"""
import socket, threading
client, server = socket.socketpair()
def query(text):
    return (len(text) + 1).to_bytes(4, "little") + b"\3" + text
def answer(command, rows):
    if command:
        server.recv(len(command), socket.MSG_WAITALL)
    server.send(bytes([7, 0, 0, 1, 0, rows, 0, 2, 0, 0, 0]))
    client.recv(11)
first, held_up, last = query(b"SELECT 1"), query(b"DO " + b"1" * 4_000_000), query(b"COMMIT")
client.send(first)
answer(first, 1)
writer = threading.Thread(target=client.sendall, args=[first + held_up])
writer.start()
answer(first, 2)
server.recv(len(held_up), socket.MSG_WAITALL)
writer.join()
answer(b"", 3)
client.send(last)
answer(last, 4)
"""


def test_a_reply_that_outruns_its_write_shifts_no_pairs(cgroup):
    """One thread reads a reply while another is still inside the write that sent its command."""
    with Trace("mysql", "--cgroup", cgroup, "--json", "-o", "mysql.side=client") as trace:
        cgroup.run([sys.executable, "-c", OUTRUN])
    assert [(record["statement"], record["rows"]) for record in trace.records()] == [
        ("SELECT ?", 1),
        ("COMMIT", 4),
    ]
    assert "lost" in trace.log


def test_with_decode_tls_off_nothing_is_probed(cgroup, server):
    with Daemon(["mysql"], cgroup, {"mysql.decode_tls": "no"}) as sonde:
        with server.connect("tls") as encrypted, server.connect("tcp") as plain:
            encrypted.query("DO 1")
            plain.query("SELECT 1")
            hang_up(plain)
            metrics = sonde.metrics()
        assert metrics.by(COMMANDS, "command", "operation") == {("query", "SELECT"): 1, ("quit", "OTHER"): 1}
        assert metrics.by(CONNECTIONS, "transport", "decoded") == {("tls", "no"): 1, ("tcp", "yes"): 1}
        assert metrics.total("sonde_probe_set_targets", set="mysql") == 0
