"""Prometheus 2.42 and 3 read every format alike, and native histograms give true quantiles."""

import concurrent.futures
import contextlib
import datetime
import http.server
import math
import random
import threading
from collections import Counter

import pytest

from harness.cgroup import Cgroup
from harness.nginx import Nginx
from harness.prometheus import Prometheus
from harness.sonde import SETS, Daemon

DURATION = "sonde_nginx_request_duration_seconds"
REQUESTS = 400
# What to ask sonde for, by the start of the Content-Type that it must answer with.
FORMATS = {
    "text/plain": "text/plain;version=0.0.4",
    "application/openmetrics-text": "application/openmetrics-text;version=1.0.0",
    "application/vnd.google.protobuf": (
        "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
    ),
}


@contextlib.contextmanager
def forcing(daemon, content_type):
    """Yields the address of a relay that asks for one format, since 2.42 cannot be told to."""

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, headers, body = daemon.get("/metrics", {"Accept": FORMATS[content_type]})
            self.send_response(200 if headers["Content-Type"].startswith(content_type) else 406)
            self.send_header("Content-Type", headers["Content-Type"])
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def loaded():
    """A daemon that has seen latencies spread from 50 ms to 1 s, and the access log's lines for them."""
    chance = random.Random(1)
    delays = [min(1000, 50 + int(chance.lognormvariate(4.2, 0.9))) for _ in range(REQUESTS)]
    with Cgroup() as cgroup, Nginx(cgroup) as site, Daemon(SETS, cgroup) as daemon:
        with concurrent.futures.ThreadPoolExecutor(32) as pool:
            list(pool.map(site.get, [f"/sleep/{delay}" for delay in delays]))
        site.wait_for_log(REQUESTS)
        yield daemon, site.log()


@pytest.fixture(scope="module", params=[2, 3])
def scraped(request, loaded):
    """A Prometheus that scrapes sonde directly and in each format, and its targets' names."""
    daemon, _ = loaded
    with contextlib.ExitStack() as stack:
        targets = {name: stack.enter_context(forcing(daemon, name)) for name in FORMATS}
        targets["negotiated"] = daemon.address
        prometheus = stack.enter_context(Prometheus(targets.values(), request.param, native_histograms=True))
        prometheus.wait_for_scrape()
        yield prometheus, targets


def of_target(metric, instance):
    return f'{metric}{{instance="{instance}"}}'


@pytest.mark.parametrize("name", [*FORMATS, "negotiated"])
def test_every_format_gives_the_access_logs_figures(loaded, scraped, name):
    (_, log), (prometheus, targets) = loaded, scraped
    native = name in ("negotiated", "application/vnd.google.protobuf")

    def total(part):
        if native:
            return prometheus.value(f"histogram_{part}(sum({of_target(DURATION, targets[name])}))")
        return prometheus.value(f"sum({of_target(f'{DURATION}_{part}', targets[name])})")

    series = prometheus.wait_for(
        f"sum by (status) ({of_target('sonde_nginx_requests_total', targets[name])} > 0)"
    )
    assert {s["metric"]["status"]: int(s["value"][1]) for s in series} == Counter(line.status for line in log)
    assert total("count") == REQUESTS
    assert total("sum") == pytest.approx(sum(line.seconds for line in log), rel=0.05)
    assert prometheus.value(f"sum({of_target('sonde_probe_set_up', targets[name])})") == len(SETS)


@pytest.mark.parametrize("name", list(FORMATS)[1:])
def test_an_exemplar_leads_to_its_record(loaded, scraped, name):
    (daemon, log), (prometheus, targets) = loaded, scraped
    exemplars = prometheus.exemplars(f'{{__name__=~"{DURATION}.*", instance="{targets[name]}"}}')
    assert exemplars
    for exemplar in exemplars:
        (record,) = daemon.events("--id", exemplar["labels"]["record_id"])
        seconds, ended = record["duration_seconds"], datetime.datetime.fromisoformat(record["time"])
        assert float(exemplar["value"]) == seconds <= float(exemplar["series"].get("le", "inf"))
        assert exemplar["timestamp"] == pytest.approx(ended.timestamp(), abs=0.002)
        assert any(line.uri == record["uri"] and abs(line.seconds - seconds) < 0.05 for line in log)


@pytest.mark.parametrize("q", [0.5, 0.99])
def test_native_quantiles_are_within_5_percent_of_the_access_log(loaded, scraped, q):
    (_, log), (prometheus, targets) = loaded, scraped
    exact = sorted(line.seconds for line in log)[math.ceil(q * REQUESTS) - 1]
    estimate = prometheus.value(f"histogram_quantile({q}, sum({of_target(DURATION, targets['negotiated'])}))")
    print(f"access log {exact} s, native histogram {estimate:.4f} s")
    assert estimate == pytest.approx(exact, rel=0.05)
