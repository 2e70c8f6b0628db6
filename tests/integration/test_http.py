"""The HTTP server: routes, formats, and clients that misbehave."""

import contextlib
import gzip
import http.client
import os
import random
import resource
import socket
import subprocess

import pytest

from harness import opens
from harness.metrics import Metrics
from harness.sonde import Daemon, overrides, run
from harness.util import TIMEOUT, wait_until, workload

OPENS = "sonde_file_opens_total"


@pytest.fixture
def sonde(cgroup):
    with Daemon(["opens"], cgroup) as daemon:
        yield daemon


def connect(sonde):
    host, port = sonde.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), TIMEOUT)


def is_closed(client):
    try:
        return client.recv(1, socket.MSG_DONTWAIT) == b""
    except (BlockingIOError, TimeoutError):
        return False
    except ConnectionError:
        return True


def descriptors(sonde):
    return len(os.listdir(f"/proc/{sonde.pid}/fd"))


def test_routes_and_methods_on_one_connection(sonde):
    connection = http.client.HTTPConnection(sonde.address)
    sockets = set()
    for method, path, status in [
        *[("GET", path, 200) for path in ("/", "/metrics", "/metrics?a=b", "/-/healthy", "/-/ready")],
        *[("HEAD", "/metrics", 200), ("GET", "/metric", 404), ("POST", "/metrics", 405)],
    ]:
        connection.request(method, path)
        sockets.add(connection.sock)
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (status, method != "HEAD"), path
    assert len(sockets) == 1


def test_formats_and_gzip(sonde, cgroup, stage):
    opens.mix(cgroup, stage, 100)
    _, headers, text = sonde.get("/metrics")
    assert headers["Content-Type"].startswith("text/plain; version=0.0.4")
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    _, headers, packed = sonde.get(
        "/metrics", {"Accept": "application/openmetrics-text", "Accept-Encoding": "gzip"}
    )
    assert headers["Content-Type"].startswith("application/openmetrics-text; version=1.0.0")
    assert headers["Content-Encoding"] == "gzip"
    metrics = Metrics(gzip.decompress(packed).decode())
    assert metrics.text.endswith("\n# EOF\n")
    assert metrics.total(OPENS) == 100
    assert len(metrics.find("sonde_file_opens_created")) == len(metrics.find(OPENS))


def test_foreseen_series_start_at_zero_and_process_metrics_are_true(sonde):
    metrics = sonde.metrics()
    reasons = ["ring_full", "map_full", "skipped", "unreadable", "unmatched"]
    assert [s.labels["reason"] for s in metrics.find("sonde_events_lost_total", set="opens")] == reasons
    assert [s.value for s in metrics.find("sonde_series_overflow_total", family=OPENS)] == [0]
    assert [(s.labels, s.value) for s in metrics.find("sonde_probe_set_up")] == [({"set": "opens"}, 1)]
    assert metrics.total("process_resident_memory_bytes") == pytest.approx(sonde.resident_bytes(), rel=0.2)
    assert metrics.total("process_open_fds") == pytest.approx(descriptors(sonde), abs=2)


def test_ipv6(cgroup):
    with Daemon(["opens"], cgroup, {"daemon.listen": "[::1]:0"}) as sonde:
        assert sonde.url.startswith("http://[::1]:")
        assert sonde.metrics().total("sonde_build_info") == 1
        assert "warning" not in sonde.log


def test_a_port_in_use_is_an_error(sonde, cgroup):
    result = run("run", "-c", "/dev/null", *overrides(["opens"], cgroup, {"daemon.listen": sonde.address}))
    assert result.returncode == 1
    assert f"cannot listen on {sonde.address}: Address already in use" in result.stderr


def test_stalled_and_hostile_clients_hold_up_nothing(sonde, cgroup, stage):
    cgroup.run([workload("opener"), "names", 3000, 0], cwd=stage)
    idle, chance = descriptors(sonde), random.Random(1)
    openings = [
        b"",
        b"GET /metrics HTTP/1.1\r\nHost: x\r\nX: ",
        b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 50,
        b"GET /metrics HTTP/1.1\r\nContent-Length: 999999\r\n\r\nabc",
        b"GET / HTTP/1.1\r\nX: " + b"a" * 60_000,
        chance.randbytes(3000),
    ]
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(sonde)) for _ in range(500)]
        for number, client in enumerate(clients):
            with contextlib.suppress(ConnectionError):
                client.sendall(openings[number % len(openings)])
        opens.mix(cgroup, stage, 100_000)
        metrics = sonde.metrics()
        assert (metrics.total(OPENS), metrics.lost("opens")) == (103_000, {})
        assert descriptors(sonde) <= idle + 128
    wait_until(lambda: descriptors(sonde) <= idle, "the connections to close")


def test_one_packet_cannot_order_many_scrapes(sonde):
    with connect(sonde) as client:
        client.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n" * 20)
        assert client.makefile("rb").read().count(b"HTTP/1.1 200") == 2


def test_a_trickling_client_meets_a_deadline(sonde):
    with connect(sonde) as client:
        client.sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        client.setblocking(False)

        def dropped():
            with contextlib.suppress(ConnectionError):
                client.send(b"a")
            return is_closed(client)

        assert wait_until(dropped, "the client to be dropped", interval=0.2)


def test_with_no_free_descriptor_it_still_counts_and_serves(sonde, cgroup, stage):
    limits = resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE)
    highest = max(map(int, os.listdir(f"/proc/{sonde.pid}/fd")))
    resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(connect(sonde))
        opens.mix(cgroup.child("new.service"), stage, 100)
        assert sonde.metrics().by(OPENS, "unit") == {"new.service": 100}
    resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE, limits)
