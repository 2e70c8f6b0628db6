"""Tries, the cache, bytes and the rest of a record, against the access log."""

import contextlib
import re

import pytest

from harness import nginx, upstreams
from harness.nginx import Nginx
from harness.prometheus import Prometheus
from harness.sonde import Daemon, Trace, overrides, run
from harness.upstreams import BYTES, CACHE, TRIES, TRY_TIME, Peer, Site, dead_peer, tries_in
from harness.util import ROOT, command, wait_until

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE_ID}-00f067aa0ba902b7-01"


def tracing(cgroup, *options):
    return Trace("nginx", "--cgroup", cgroup, "--json", *options)


@pytest.mark.parametrize("version", nginx.VERSIONS)
def test_every_record_and_sum_equals_the_log(cgroup, version):
    with Site(cgroup, version) as site, Daemon(["nginx"], cgroup) as sonde:
        with tracing(cgroup) as trace:
            for protocol in ("1.1", "2"):
                site.load(protocol)
            lines = site.log()
        metrics = sonde.metrics()
    upstreams.assert_records_match(trace.records(), lines)
    upstreams.assert_metrics_match(metrics, lines)
    assert metrics.lost("nginx") == {}
    assert "warning" not in sonde.log
    command("promtool", "check", "metrics", input=metrics.text)

    # The load was what it was meant to be.
    for protocol in ("HTTP/1.1", "HTTP/2.0"):
        own = [line for line in lines if (line["server_name"], line["server_protocol"]) == ("up", protocol)]
        assert {line["upstream_cache_status"] for line in own} == upstreams.CACHE_STATUSES | {""}
        assert {one["status"] for line in own for _, one in tries_in(line)} == {200, 304, 500, 502, 504, None}
        assert {line["remote_addr"] for line in own} == {"127.0.0.1", "2001:db8::7"}
    assert metrics.total(TRIES, upstream="down", peer="down", status=502) > 0
    assert metrics.by(TRIES, "status", upstream="rpc") == {"502": 2, "200": 2}
    assert metrics.by(TRIES, "status", upstream="both", retried="no").keys() == {"200", "500"}
    assert metrics.total(f"{TRY_TIME}_bucket", upstream="slow", phase="header", le="0.05") == 0
    assert min(map(float, metrics.by(f"{TRY_TIME}_bucket", "le"))) == 0.001


def test_bytes_by_location_and_of_requests_that_go_wrong(cgroup):
    """The client counts what it sent and got."""
    requests = {
        "/ok": b"POST /ok HTTP/1.0\r\n\r\n",
        "/sleep": b"GET /sleep/1 HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello",
        "/drop": b"GET /drop HTTP/1.0\r\n\r\n",
        None: b"GET /ok HTTP/1.1\r\n\r\n",
    }
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        replies = {location: site.exchange(request) for location, request in requests.items()}
        metrics = nginx.assert_matches_log(sonde, site)
    for direction, sizes in (("received", requests), ("sent", replies)):
        assert dict(metrics.by(BYTES, "location", direction=direction)) == {
            k: len(v) for k, v in sizes.items()
        }


@pytest.mark.parametrize("many", [63, 64, 300])
def test_tries_beyond_what_a_record_holds_are_marked_and_counted_as_lost(cgroup, many):
    with Site(cgroup, many=many) as site, Daemon(["nginx"], cgroup) as sonde:
        with tracing(cgroup) as trace:
            site.get("1.1", "/many", "/direct")
            line, _ = site.log()
        metrics = sonde.metrics()
    logged = [one for _, one in tries_in(line)]
    record, following = trace.records()
    assert len(logged) == many + 1
    assert (record["tries"], record["truncated"], record["upstream"]) == (logged[-64:], many > 63, "many")
    assert (len(following["tries"]), following["truncated"]) == (1, False)
    assert metrics.total(TRIES, upstream="many") + metrics.lost("nginx").get("map_full", 0) == many + 1


def test_peers_are_capped_and_expire(cgroup):
    location = "location / { proxy_pass http://unix:/no/$arg_n; }"
    http = f"server {{ listen 127.0.0.1:PORT; server_name pods; {location} }}"
    settings = {"metrics.max_series": 20, "metrics.series_ttl": "1s"}
    with Nginx(cgroup, http=http) as site, Daemon(["nginx"], cgroup, settings) as sonde:
        site.get(*(f"/?n={n}" for n in range(100)), host="pods")
        metrics = sonde.metrics()
        assert (len(metrics.find(TRIES)), metrics.total(TRIES, peer="__overflow__")) == (21, 80)
        wait_until(lambda: not sonde.metrics().find(TRIES), "the peers to expire", interval=0.1)
        site.get("/?n=new", host="pods")
        assert sonde.metrics().by(TRIES, "peer") == {"unix:/no/new": 1}


def nginx_hash(name):
    return sum(byte * 31**power for power, byte in enumerate(reversed(name.encode())))


def fillers(count):
    return [f"X-Filler-{number}: {PARENT.replace('4bf9', 'aaaa')}" for number in range(count)]


HEADERS = {
    "valid": ([f"traceparent: {PARENT}"], TRACE_ID),
    "capitals in the name": ([f"TraceParent: {PARENT}"], TRACE_ID),
    "a later version": ([f"traceparent: 01{PARENT[2:]}-more"], TRACE_ID),
    "last of 101": ([*fillers(100), f"traceparent: {PARENT}"], TRACE_ID),
    "first of 101": ([f"traceparent: {PARENT}", *fillers(100)], TRACE_ID),
    "none in 100": (fillers(100), None),
    "twice": ([f"traceparent: {PARENT}", *fillers(30), f"traceparent: {PARENT.replace('4b', '5c')}"], None),
    "a name with the same hash": ([f"traceparep6: {PARENT}"], None),
    "short": ([f"traceparent: {PARENT[:-1]}"], None),
    "long": ([f"traceparent: {PARENT}-more"], None),
    "capitals": ([f"traceparent: {PARENT.upper()}"], None),
    "zeros": ([f"traceparent: {PARENT.replace(TRACE_ID, '0' * 32)}"], None),
    "markup": ([f"traceparent: {PARENT.replace('4bf9', '<b>{')}"], None),
    "too many to search": ([f"traceparent: {PARENT}", *(f"{n}: 1" for n in range(330))], None),
}


@pytest.mark.parametrize("version", nginx.VERSIONS)
def test_the_trace_id_is_right_or_null(cgroup, version):
    assert nginx_hash("traceparep6") == nginx_hash("traceparent")
    cases = [(protocol, name) for protocol in ("1.1", "2") for name in HEADERS]
    with Site(cgroup, version) as site, tracing(cgroup) as trace:
        for protocol, name in cases:
            site.get(protocol, "/static", options=[f"-H{header}" for header in HEADERS[name][0]])
        site.log()
    records = sorted(trace.records(), key=lambda record: int(record["uri"].rpartition("/")[2]))
    for (protocol, name), record in zip(cases, records, strict=True):
        expected = (200, HEADERS[name][1], name == "too many to search")
        assert (record["status"], record["trace_id"], record["truncated"]) == expected, (protocol, name)


def test_upstream_chooses_by_group_or_peer_and_wide_adds_columns(cgroup):
    with Site(cgroup) as site, contextlib.ExitStack() as stack:
        names = site.names
        cases = {
            "slow": ["/slow/2"],
            f"{names['dead']},slow": ["/slow/2", "/fastcgi/3"],
            names["unix"]: ["/fastcgi/3"],
            "nobody": [],
        }
        traces = {name: stack.enter_context(tracing(cgroup, "--upstream", name)) for name in cases}
        table = stack.enter_context(Trace("nginx", "--cgroup", cgroup, "--wide", "fastcgi"))
        site.get("1.1", "/static", "/slow", "/fastcgi", options=[f"-Htraceparent: {PARENT}"])
        line = site.log()[-1]
    assert {name: [record["uri"] for record in trace.records()] for name, trace in traces.items()} == cases
    row = dict(zip(*map(str.split, table.output.splitlines()), strict=True))
    assert (
        row.items()
        >= {
            "CLIENT": "127.0.0.1",
            "PROTOCOL": "HTTP/1.1",
            "ROUTE": "-",
            "SENT": line["bytes_sent"],
            "RECEIVED": line["request_length"],
            "CACHE": "-",
            "TRACE_ID": TRACE_ID,
            "UPSTREAM": "both",
            "TRIES": f"{names['dead']}=502,{names['unix']}=200",
            "URI": "/fastcgi/3",
        }.items()
    )


NEEDS = {
    "upstream_http_": "tries, upstream, cache",
    "upstream_bytes_sent": "tries, upstream",
    "upstream_trailer_": "upstream",
    "upstream_cache_status": "cache",
    "bytes_sent": "bytes_sent",
    "request_length": "bytes_received",
    "remote_addr": "client",
    "server_protocol": "protocol",
    "http_host": "trace_id",
}
CACHING = """
proxy_cache_path cache keys_zone=pages:64k;
upstream app { server unix:/nonexistent; }
server { listen 127.0.0.1:PORT; server_name app; location / { proxy_pass http://app; proxy_cache pages; } }
"""


@pytest.mark.parametrize("variable", NEEDS)
def test_a_field_that_cannot_be_derived_is_left_out_and_named(cgroup, open_path, variable):
    binary = nginx.hide_variables(nginx.install("1.22", open_path), variable)
    missing = NEEDS[variable].split(", ")
    with Nginx(cgroup, binary=binary, http=CACHING, workers=1) as site, Daemon(["nginx"], cgroup) as sonde:
        with tracing(cgroup) as trace:
            site.exchange(f"GET / HTTP/1.0\r\nHost: app\r\ntraceparent: {PARENT}\r\n\r\n".encode())
        metrics = sonde.metrics()
        doctor = run("doctor", "-c", "/dev/null", *overrides(["nginx"], cgroup))
    assert f"cannot be derived: {NEEDS[variable]}\n" in doctor.stdout
    (record,) = trace.records()
    assert {key for key in ", ".join(NEEDS.values()).split(", ") if record[key] is None} == set(missing)
    assert metrics.by(nginx.REQUESTS, "server", "status") == {("app", "502"): 1}
    upstream = "unknown" if "upstream" in missing else "app"
    assert metrics.by(TRIES, "upstream") == ({} if "tries" in missing else {upstream: 1})
    assert bool(metrics.find(CACHE)) == ("cache" not in missing)
    assert len(metrics.find(BYTES)) == 2 - sum(name.startswith("bytes") for name in missing)


def manual_query(comment):
    return re.search(rf"# {comment}.*\n((?:[^#`\n].*\n)+)", (ROOT / "docs/nginx-upstreams.md").read_text())[1]


THREE_PEERS = """
upstream app {{ server {0}; server {1}; server {2} fail_timeout=1s; }}
server {{ listen 127.0.0.1:PORT; server_name app; location / {{ proxy_pass http://app; }} }}
"""


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_manual_and_the_alerts_name_the_slow_peer_and_the_dead_one(cgroup, tmp_path, native):
    """The alerts fire at once here. alerts_test.yml has them with their waits."""
    rules = [tmp_path / "alerts.yml"]
    rules[0].write_text(
        re.sub(r"for: \w+", "for: 0s", (ROOT / "packaging/prometheus/alerts.yml").read_text())
    )
    with (
        Peer() as good,
        Peer(seconds=0.3) as slow,
        dead_peer() as dead,
        Nginx(cgroup, http=THREE_PEERS.format(good.name, slow.name, dead), workers=2) as site,
        Daemon(["nginx"], cgroup) as sonde,
        Prometheus([sonde.address], native_histograms=native, rule_files=rules) as prometheus,
    ):
        queries = {"The peers that fail": dead} | ({} if native else {"The slowest peer": slow.name})

        def peers(comment):
            return [one["metric"]["peer"] for one in prometheus.query(manual_query(comment))]

        def alerts():
            clients = [site.connect(b"GET / HTTP/1.0\r\nHost: app\r\n\r\n") for _ in range(20)]
            for client in clients:
                with client:
                    assert b" 200 " in client.makefile("rb").read()
            firing = [one["metric"] for one in prometheus.query('ALERTS{alertstate="firing"}')]
            found = {(one["alertname"], one.get("peer")) for one in firing}
            return len(found) >= 2 and all(map(peers, queries)) and found

        assert wait_until(alerts) == {("NginxUpstreamPeerFails", dead), ("NginxUpstreamPeerSlow", slow.name)}
        for comment, peer in queries.items():
            assert peers(comment) == [peer]
