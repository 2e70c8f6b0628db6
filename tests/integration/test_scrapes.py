"""Large scrapes: whole, in bounded memory, while events come in and the store changes."""

import collections
import concurrent.futures
import contextlib
import http.client
import re
import resource
import socket
from pathlib import Path

import pytest
import yaml

from harness import exposition, nginx
from harness.cgroup import Cgroup
from harness.metrics import Metrics
from harness.nginx import DURATION, REQUESTS, Nginx
from harness.prometheus import Prometheus
from harness.sonde import SETS, Daemon
from harness.util import ROOT, TIMEOUT, command, wait_until, workload

MIB = 1 << 20
OPENS = "sonde_file_opens_total"
SERVERS, LOCATIONS = 1000, 20
PLACES = [(f"shop{i}.example", f"/api/v2/resource{j}/") for i in range(SERVERS) for j in range(LOCATIONS)]
SITES = "server_names_hash_max_size 8192;" + "".join(
    f"server {{ listen 127.0.0.1:PORT; server_name {server};"
    + "".join(f"location {place} {{ set $place {place}; return 204; }}" for _, place in PLACES[:LOCATIONS])
    + "}\n"
    for server, _ in PLACES[::LOCATIONS]
)
ROOMY = {"metrics.max_series": 30000}


def visit(site, places=PLACES):
    for at in range(0, len(places), 200):
        heads = [f"GET {place} HTTP/1.1\r\nHost: {server}\r\n" for server, place in places[at : at + 200]]
        with site.connect(("\r\n".join(heads) + "Connection: close\r\n\r\n").encode()) as client:
            assert client.makefile("rb").read().count(b" 204 ") == len(heads)
    site.wait_for_hang_ups()


def logged(site):
    sums = collections.Counter()
    for (server, location, *_), count in site.counts().items():
        sums[server, location] += count
    return sums


@pytest.fixture(scope="module")
def large():
    """nginx with 20,000 locations, and its cgroup."""
    with Cgroup() as cgroup, Nginx(cgroup, http=SITES) as site:
        yield site, cgroup


@pytest.fixture
def sonde(large, tmp_path):
    """A daemon with a histogram for each of them."""
    site, cgroup = large
    (site.dir / "access.log").write_text("")
    (tmp_path / "sonde.ini").touch()
    settings = ROOMY | {f"{name}.enabled": "no" for name in SETS if name != "nginx"}
    with Daemon(None, cgroup, settings, file=tmp_path / "sonde.ini") as daemon:
        visit(site)
        daemon.get("/")
        yield daemon


def peak_bytes(sonde):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{sonde.pid}/status").read_text())[1]) * 1024


def forget_peak(sonde):
    Path(f"/proc/{sonde.pid}/clear_refs").write_text("5")
    return peak_bytes(sonde)


def begin(sonde, kind, compressed=False):
    """A response whose body is yet to be read, and cannot all wait in the socket."""
    connection = http.client.HTTPConnection(sonde.address, timeout=TIMEOUT)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.sock.settimeout(TIMEOUT)
    connection.sock.connect((connection.host, connection.port))
    connection.request(
        "GET", "/metrics", headers=exposition.headers(kind, compressed) | {"Connection": "close"}
    )
    return connection.getresponse()


def durations(body, kind, compressed=False):
    return exposition.histogram_counts(body, kind, compressed, DURATION, "server", "location")


def health(sonde):
    """The first families of a scrape."""
    with begin(sonde, "text") as response:
        return Metrics(response.read(16384).decode().rpartition("\n")[0])


@pytest.mark.parametrize("kind", exposition.ACCEPT)
def test_four_scrapers_get_20000_histograms_whole_under_load(large, sonde, kind):
    site, _ = large
    before, quiet = forget_peak(sonde), logged(site)
    assert len(quiet) == len(PLACES)
    for compressed in (False, True):
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            responses = [begin(sonde, kind, compressed) for _ in range(4)]
            bodies = [pool.submit(response.read) for response in responses]
            loaded = False
            while not loaded or not all(body.done() for body in bodies):
                loaded = nginx.h2load(site, "http1", 20000, paths=["/ok"]).wait() == 0
        for body in bodies:
            counts = durations(body.result(), kind, compressed)
            counts.pop(("shop.example", "/ok"), None)
            assert counts == quiet
    assert sonde.sanitized or peak_bytes(sonde) - before <= 16 * MIB
    site.wait_for_hang_ups()
    assert durations(begin(sonde, kind).read(), kind) == logged(site)
    assert health(sonde).lost("nginx") == {}


def test_the_store_changes_under_paused_scrapes(large, sonde, tmp_path):
    """Each is paused inside the histograms. They are counted in, and then all go, and come back."""
    site, _ = large
    paused = []
    for kind in [*exposition.ACCEPT] * 2:
        response, body = begin(sonde, kind), b""
        while len(body) < MIB or DURATION.encode() not in body[-2 * 65536 :]:
            body += response.read(65536)
        paused.append((kind, response, body))

    visit(site)
    for kind, response, body in paused[:3]:
        counts = durations(body + response.read(), kind)
        assert counts.keys() == set(PLACES)
        assert set(counts.values()) == ({1} if kind == "protobuf" else {1, 2})

    for enabled in ("no", "yes"):
        (tmp_path / "sonde.ini").write_text(f"[nginx]\nenabled = {enabled}\n")
        assert sonde.reload()
    visit(site)
    for kind, response, body in paused[3:]:
        counts = durations(body + response.read(), kind)
        assert set(counts.values()) == {1}
        assert (len(counts) == len(PLACES)) == (kind == "protobuf")


def unsent_bytes(sonde):
    """What the kernel holds for sonde's clients."""
    port = int(sonde.address.rpartition(":")[2])
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return sum(int(row[4].split(":")[0], 16) for row in rows if row[1] == f"0100007F:{port:04X}")


def test_stuck_scrapers_are_bounded_and_hold_up_nothing(large, sonde):
    """More of them than there may be connections, and then more than there is memory for."""
    site, _ = large
    before = forget_peak(sonde)
    with contextlib.ExitStack() as stack:
        for kind, compressed, count in (("text", False, 150), ("text", True, 20), ("protobuf", False, 20)):
            stuck = [stack.enter_context(begin(sonde, kind, compressed)) for _ in range(count)]
            assert nginx.h2load(site, "http1", 10000, paths=["/ok"]).wait() == 0
            site.wait_for_hang_ups()
            assert durations(begin(sonde, "text").read(), "text") == logged(site)
            assert unsent_bytes(sonde) <= 128 * 256 * 1024
            if count > 128:
                # One that was dropped can tell, and one that was not gets it all.
                with pytest.raises((ConnectionError, http.client.IncompleteRead)):
                    stuck[0].read()
                assert len(durations(stuck[-1].read(), kind)) >= len(PLACES)
        assert sonde.sanitized or peak_bytes(sonde) - before <= 24 * MIB
        assert health(sonde).lost("nginx") == {}
    assert durations(begin(sonde, "protobuf").read(), "protobuf") == logged(site)


def test_head_and_http_1_0_and_keep_alive(large, sonde):
    site, _ = large
    connection = http.client.HTTPConnection(sonde.address, timeout=TIMEOUT)
    for method in ("HEAD", "GET", "HEAD", "GET"):
        connection.request(method, "/metrics")
        response = connection.getresponse()
        assert response.will_close == (method == "HEAD")
        assert durations(response.read() or b"\n", "text") == (logged(site) if method == "GET" else {})
    with socket.create_connection((connection.host, connection.port), TIMEOUT) as raw:
        raw.sendall(b"HEAD /metrics HTTP/1.1\r\nHost: sonde\r\n\r\n")
        assert raw.makefile("rb").read().split(b"\r\n\r\n")[1:] == [b""]
    old = command("curl", "--noproxy", "*", "-sS", "--http1.0", f"{sonde.url}/metrics")
    assert durations(old.encode(), "text") == logged(site)


@pytest.mark.long
@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("version", [2, 3])
def test_prometheus_takes_20000_histograms(sonde, version, native):
    job = {"scrape_interval": "15s", "scrape_timeout": "15s"}
    with Prometheus([sonde.address], version, native_histograms=native, job=job) as prometheus:
        assert prometheus.value(f"count({DURATION}{'' if native else '_count'})") == len(PLACES)
        assert prometheus.value(f"sum({REQUESTS})") == len(PLACES)


def test_created_lines_can_be_turned_off_by_a_reload(cgroup, stage, tmp_path):
    def names():
        text = sonde.get("/metrics", exposition.headers("openmetrics"))[2].decode()
        return {sample.name for sample in Metrics(text).samples}

    (tmp_path / "sonde.ini").touch()
    with Daemon(["opens"], cgroup, file=tmp_path / "sonde.ini") as sonde:
        cgroup.run([workload("opener"), "names", 10, 0], cwd=stage)
        before = names()
        (tmp_path / "sonde.ini").write_text("[metrics]\ncreated_lines = no\n")
        assert sonde.reload()
        assert "sonde_file_opens_created" in before
        assert names() == {name for name in before if not name.endswith("_created")}
        assert sonde.metrics().total(OPENS) == 10


def test_the_sample_configuration_stores_no_created_series(cgroup):
    (job,) = yaml.safe_load((ROOT / "packaging/prometheus/prometheus.yml").read_text())["scrape_configs"]
    with Daemon(["opens"], cgroup) as sonde:
        text = sonde.get("/metrics", exposition.headers("openmetrics"))[2].decode()
        job["static_configs"] = [{"targets": [sonde.address]}]
        with Prometheus([sonde.address], job=job) as prometheus:
            prometheus.wait_for_scrape()
            created = text.count("_created")
            assert created > 0
            assert (
                prometheus.value("scrape_samples_scraped - scrape_samples_post_metric_relabeling") == created
            )
            assert prometheus.query('{__name__=~".+_created"}') == []


def test_a_full_family_overflows_and_recovers(cgroup, stage):
    with Daemon(["opens"], cgroup, {"metrics.max_series": 100, "metrics.series_ttl": "2s"}) as sonde:
        cgroup.run([workload("opener"), "names", 1000, 0], cwd=stage)
        metrics = sonde.metrics()
        assert (metrics.total(OPENS), metrics.total(OPENS, comm="__overflow__")) == (1000, 900)
        assert metrics.total("sonde_series_overflow_total", family=OPENS) == 900
        wait_until(lambda: not sonde.metrics().find(OPENS), "the series to expire", interval=0.2)
        cgroup.run([workload("opener"), "names", 100, 1000], cwd=stage)
        metrics = sonde.metrics()
        assert (len(metrics.find(OPENS)), metrics.find(OPENS, comm="__overflow__")) == (100, [])
        assert metrics.lost("opens") == {}


def test_an_event_with_no_memory_for_its_series_is_lost(cgroup, stage):
    with Daemon(["opens"], cgroup, {"metrics.max_series": 1000000, "opens.ring_size": "16M"}) as sonde:
        if sonde.sanitized:
            pytest.skip("ASan ends a process that has no memory")
        limits = resource.prlimit(sonde.pid, resource.RLIMIT_DATA)
        resource.prlimit(sonde.pid, resource.RLIMIT_DATA, (4096, limits[1]))
        cgroup.run([workload("opener"), "names", 100000, 0], cwd=stage)
        sonde.wait_for_log("to a full table|out of memory, so a message")
        resource.prlimit(sonde.pid, resource.RLIMIT_DATA, limits)
        metrics = sonde.metrics()
        lost = metrics.lost("opens")
        assert lost == {"map_full": 100000 - metrics.total(OPENS)}
        cgroup.run([workload("opener"), "names", 1000, 100000], cwd=stage)
        later = sonde.metrics()
        assert (later.total(OPENS) - metrics.total(OPENS), later.lost("opens")) == (1000, lost)
