"""What the nginx set counts and how it times it, against the access log and curl."""

import collections
import contextlib
import os
import random
import re
import socket
import string
import subprocess
import time

import pytest

from harness import nginx
from harness.nginx import DURATION, REQUESTS, Nginx, assert_matches_log, counted, wait_for_targets
from harness.sonde import Daemon, Trace, run
from harness.util import wait_until

RESOLUTIONS = ("microsecond", "millisecond")
# nginx rounds its clock down to a millisecond. The rest is for floating point.
TICK = 0.001001


def start_mixed_load(site):
    """52,000 requests, and those that they cause."""
    return [
        nginx.h2load(site, "http1", 16000),
        nginx.h2load(site, "h2c", 12000, method="POST"),
        nginx.h2load(site, "tls", 12000, method="DELETE"),
        nginx.h2load(site, "h2", 12000),
    ]


def test_three_versions_side_by_side_equal_their_logs_across_a_reload(cgroup, open_path):
    units = {version: cgroup.child(f"web-{version}.service") for version in ("1.22", "1.31")}
    with (
        Nginx(units["1.22"], "1.22", workers=3) as old,
        Nginx(units["1.31"], "1.31", workers=3) as new,
        Daemon(["nginx"], cgroup, {"nginx.ring_size": "16M"}) as sonde,
        Nginx(cgroup, image=nginx.image("1.26", open_path / "image"), workers=3) as late,
    ):
        wait_for_targets(sonde, 3)
        for site in (old, new, late):
            load = start_mixed_load(site)
            site.wait_for_log(40000)
            site.reload()
            for client in load:
                client.wait()
            # A reload closes the clients' connections, and they do not all come back.
            while site.counts().total() < 100000:
                for client in start_mixed_load(site):
                    client.wait()
            nginx.every_route(site)

        metrics = assert_matches_log(sonde, old, new, late)
        assert metrics.lost("nginx") == {}
        for site, who in (
            (old, {"unit": "web-1.22.service"}),
            (new, {"unit": "web-1.31.service"}),
            (late, {"container_id": late.container.id, "unit": None}),
        ):
            assert counted(metrics, **who) == site.counts()
        assert metrics.total("sonde_events_total", set="nginx") == metrics.total(REQUESTS)


def curl(*arguments):
    argv = ["curl", "--noproxy", "*", "-sk", "-w", "%{url_effective} %{time_total}\n", *arguments]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def start_slow_requests(site, name):
    """Two clients that read until nginx hangs up, and one with four HTTP/2 streams."""
    to_the_close = ["--http1.0", "--ignore-content-length", "-o", "/dev/null"]
    streams = [f"https://127.0.0.1:{site.tls_port}/sleep/{ms}/{name}" for ms in (300, 150, 50, 450)]
    (site.dir / f"www/download-{name}").hardlink_to(site.dir / "www/download")
    return [
        curl(*to_the_close, f"{site.url}/sleep/200/{name}"),
        curl(*to_the_close, f"{site.url}/download-{name}"),
        curl("--http2", "--parallel", *(word for url in streams for word in ("-o", "/dev/null", url))),
    ]


@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_durations_agree_with_request_time_and_curl(cgroup, open_path, resolution):
    """$request_time is only a lower bound: nginx reads the clock once in each turn of its loop, so it misses
    any time for which the worker is kept from the CPU in the request's last turn. A client that stops at the
    last byte misses that too. But the log's line and the hang-up come after the request's end, always."""
    with (
        Nginx(cgroup, "1.22") as old,
        Nginx(cgroup, "1.31") as new,
        Nginx(cgroup, image=nginx.image("1.26", open_path / "image")) as contained,
        Trace("nginx", "--cgroup", cgroup, "--json", "-o", f"nginx.resolution={resolution}") as trace,
    ):
        sites, clients, appeared = (old, new, contained), [], {}

        def all_logged():
            lines = [line for site in sites for line in site.log()]
            now = time.time()
            for line in lines:
                appeared.setdefault(line, now)
            return len(appeared) == 6 * len(sites)

        for number, site in enumerate(sites):
            clients += start_slow_requests(site, number)
        wait_until(all_logged, "the access logs", interval=0.001)
        totals = dict(re.findall(r":\d+(\S+) (\S+)", "".join(client.communicate()[0] for client in clients)))

    ours = {record["uri"]: record["duration_seconds"] for record in trace.records()}
    assert ours.keys() == totals.keys() == {line.uri for line in appeared}
    for line, seen in appeared.items():
        duration, began = ours[line.uri], line.ended - line.seconds
        asked = int(line.uri.split("/")[2]) / 1000 if line.location == "/sleep" else 2
        assert line.seconds >= asked - TICK
        if resolution == "millisecond":
            assert duration == line.seconds, line
        else:
            assert max(asked, line.seconds - TICK) <= duration <= seen - began, line
        if line.uri.startswith(("/sleep/200/", "/download")):
            assert duration <= float(totals[line.uri]) + TICK * (resolution == "millisecond"), line


@pytest.mark.parametrize("resolution", RESOLUTIONS)
@pytest.mark.parametrize("version", nginx.VERSIONS)
def test_requests_that_go_wrong_are_counted_as_logged(cgroup, version, resolution):
    with Nginx(cgroup, version, header_timeout="300ms") as site:
        early = site.hold(2)
        with Daemon(["nginx"], cgroup, {"nginx.resolution": resolution}) as sonde:
            stalled = site.connect(b"GET /ok HTTP/1.1\r\nHost: sh")
            site.hold(1)[0].close()
            site.connect().close()  # not a request
            nginx.every_route(site)
            for malformed in (
                b"\x16\x03\x01 not HTTP\r\n\r\n",
                b"GET /ok HTTP/1.1\r\n\r\n",
                b"GET /ok HTTP/9.0\r\n\r\n",
                b"GET /../x HTTP/1.0\r\n\r\n",
                b"POST /ok HTTP/1.0\r\nContent-Length: x\r\n\r\n",
                b"GET /" + b"x" * 9000 + b" HTTP/1.0\r\n\r\n",
                b"GET /ok\r\n",
            ):
                site.exchange(malformed)
            with socket.create_connection(("127.0.0.1", site.tls_port)) as plain:
                plain.sendall(b"GET /ok HTTP/1.0\r\n\r\n")
                assert b" 400 " in plain.recv(100)
            # Each handshake makes a dummy request, for the variable in ssl_certificate.
            nginx.h2load(site, "tls", 8, paths=["/ok"]).wait()
            assert stalled.recv(100) == b""
            wait_until(lambda: "499" in {line.status for line in site.log()}, "the 499")
            site.backend.release.set()
            assert all(b" 200 " in connection.recv(100) for connection in early)

            metrics = assert_matches_log(sonde, site)
            assert metrics.by(REQUESTS, "status").keys() >= {"400", "408", "414", "444", "499", "505"}
            assert metrics.by(REQUESTS, "location", status=502) == {"/dead": 8}
            assert metrics.by(REQUESTS, "status", location="/sleep") == {"200": 2, "499": 1}
            assert metrics.lost("nginx") == {}
            # Those in flight at attach are timed from their real start.
            held = sum(
                line.seconds for line in site.log() if (line.location, line.status) == ("/sleep", "200")
            )
            total = metrics.total(f"{DURATION}_sum", location="/sleep", status_class="2xx")
            assert total == pytest.approx(held, abs=1e-6)


ERROR_PAGES = """
server {
    listen 127.0.0.1:PORT;
    server_name errors.example;
    location /plain { set $place /plain; error_page 404 /sleep/hold; return 404; }
    location /changed { set $place /changed; error_page 403 =503 /sleep/hold; return 403; }
    location /passed { set $place /passed; error_page 404 = /sleep/hold; return 404; }
    location /named { set $place /named; error_page 410 @page; return 410; }
    location /refused {
        set $place /refused;
        error_page 502 /sleep/hold;
        proxy_pass http://unix:/nonexistent;
    }
    location /away { set $place /away; error_page 404 http://errors.example/; return 404; }
    location /broken { set $place /broken; error_page 404 /dropped; return 404; }
    location /dropped { return 444; }
    location /sleep { proxy_pass BACKEND; }
    location @page { rewrite ^ /sleep/hold break; proxy_pass BACKEND; }
}
"""


@pytest.mark.parametrize("version", nginx.VERSIONS)
def test_the_status_after_an_error_page_is_the_logs(cgroup, version):
    """Whether the client leaves while the page loads, or waits for it."""
    slow = ("/plain", "/changed", "/passed", "/named", "/refused")
    with Nginx(cgroup, version, http=ERROR_PAGES) as site, Daemon(["nginx"], cgroup) as sonde:
        for number, path in enumerate(slow, 1):
            with site.connect(f"GET {path} HTTP/1.1\r\nHost: errors.example\r\n\r\n".encode()):
                wait_until(lambda n=number: len(site.backend.seen) == n, "the page to be asked for")
        site.wait_for_log(len(slow))
        left = assert_matches_log(sonde, site).by(REQUESTS, "location", "status")
        assert left.keys() == set(zip(slow, ("404", "503", "499", "410", "502"), strict=True))
        site.backend.release.set()
        site.get(*slow, "/away", "/broken", host="errors.example")
        site.wait_for_log(2 * len(slow) + 2)
        assert_matches_log(sonde, site)


PERIODIC = """
js_import main from {directory}/main.js;
server {{
    listen 127.0.0.1:PORT;
    server_name script.example;
    location @periodic {{ js_periodic main.tick interval=10ms; js_periodic main.fail interval=10ms; }}
    location /script {{ set $place /script; js_content main.answer; }}
}}
"""
SCRIPT = """
function tick() { ngx.log(ngx.ERR, "ticked"); }
async function fail() { await new Promise(done => setTimeout(done, 1)); throw Error("failed"); }
function answer(r) { r.return(200, "ok"); }
export default { tick, fail, answer };
"""


@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_periodic_scripts_are_not_requests(cgroup, open_path, resolution):
    (open_path / "main.js").write_text(SCRIPT)
    http = PERIODIC.format(directory=open_path)
    with (
        Nginx(cgroup, "1.26", http=http, **nginx.with_njs()) as site,
        Daemon(["nginx"], cgroup, {"nginx.resolution": resolution}) as sonde,
    ):
        before = site.errors().count("ticked")
        wait_until(lambda: site.errors().count("ticked") > before + 10, "the script to run")
        site.get("/script", host="script.example")
        # An HTTP/2 request that ends amid its headers has no request line either, and is logged.
        with socket.create_connection(("127.0.0.1", site.h2_port)) as client:
            settings, headers = b"\0\0\0\4\0\0\0\0\0", b"\0\0\x20\1\5\0\0\0\1\x82"
            client.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + headers)
            client.shutdown(socket.SHUT_WR)
            client.makefile("rb").read()
        site.wait_for_log(2)
        metrics = sonde.metrics()
        assert metrics.by(REQUESTS, "status") == collections.Counter(line.status for line in site.log())
        assert metrics.lost("nginx") == {}


def test_a_slow_header_is_part_of_the_duration(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        began = time.monotonic()
        with site.connect(b"GET /ok HTTP/1.0\r\n") as client:
            time.sleep(0.3)
            client.sendall(b"\r\n")
            client.makefile("rb").read()
        elapsed = time.monotonic() - began
        total = assert_matches_log(sonde, site).total(f"{DURATION}_sum")
        assert 0.1 < site.log()[0].seconds - 0.0011 <= total <= elapsed


def test_a_coarse_clock_in_nginx_does_not_stretch_durations(cgroup):
    with Nginx(cgroup, main="timer_resolution 500ms;") as site, Daemon(["nginx"], cgroup) as sonde:
        waited = []

        def crossed_a_tick():
            began = time.monotonic()
            site.get("/sleep/50")
            waited.append(time.monotonic() - began)
            return site.log()[-1].seconds > 0.4

        wait_until(crossed_a_tick, interval=0)
        assert 0.05 * len(waited) < sonde.metrics().total(f"{DURATION}_sum") < sum(waited)


def test_random_requests_add_no_series(cgroup):
    chance = random.Random(1)

    def word(letters):
        return "".join(chance.choices(letters, k=chance.randint(8, 20)))

    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        for _ in range(10000):
            method = chance.choice(["GET", word(string.ascii_uppercase)])
            path = chance.choice(["/", "/ok/", "/dead/"]) + word(string.ascii_letters + "\xff\xe9;")
            site.get(f"{path}?{word(string.digits)}", method=method, host=word(string.ascii_lowercase))
        metrics = assert_matches_log(sonde, site)
        assert metrics.total(REQUESTS) == 10000
        assert metrics.by(REQUESTS, "server", "location", "method").keys() == {
            ("shop.example", location, method)
            for location in ("/", "/ok", "/dead")
            for method in ("GET", "other")
        }
        assert len(metrics.find(REQUESTS)) == 6
        assert len(metrics.find(f"{DURATION}_count")) == 3


def bounds(metrics, name):
    return [float(bound) for bound in metrics.by(f"{name}_bucket", "le")]


def test_default_buckets_and_names(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        site.get("/ok")
        metrics = sonde.metrics()
    found = bounds(metrics, DURATION)
    assert (found[0], found[-2]) == (0.0001, 60)
    assert {0.1, 0.25, 0.5, 1, 2.5} < set(found)
    assert "ebpf_" not in metrics.text
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)


def test_chosen_buckets_and_ebpf_names(cgroup):
    settings = {"nginx.buckets": "20ms, 1h", "nginx.ebpf_metric_names": "yes"}
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, settings) as sonde:
        site.get("/sleep/40", "/sleep/40")
        metrics = sonde.metrics()
    latency = "ebpf_nginx_request_latency_us"
    assert list(metrics.by(f"{DURATION}_bucket", "le").items()) == [("0.02", 0), ("3600.0", 2), ("+Inf", 2)]
    assert metrics.total("ebpf_nginx_requests_total") == metrics.total(f"{latency}_count") == 2
    assert bounds(metrics, latency)[:-1] == [2**n for n in range(27)]
    assert metrics.total(f"{latency}_bucket", le="32768.0") == 0
    assert metrics.total(f"{latency}_sum") == pytest.approx(metrics.total(f"{DURATION}_sum") * 1e6)


def test_trace_records(cgroup):
    with Nginx(cgroup.child("web.service"), workers=1) as site:
        with Trace("nginx", "--cgroup", cgroup, "--json") as trace:
            site.get("/dead/a%20b?token=secret", method="PUT")
            site.get("/rewrite", "/ok/" + "x" * 3000)
            site.exchange(b"nonsense\r\n")
        worker = site.workers().pop()

    failed, rewritten, long, malformed = trace.records()
    expected = {"set": "nginx", "pid": worker, "comm": "nginx", "unit": "web.service", "truncated": False}
    expected |= {"method": "PUT", "uri": "/dead/a%20b", "status": 502}
    assert failed.items() >= (expected | {"server": "shop.example", "location": "/dead"}).items()
    assert failed["duration_seconds"] > 0
    assert (rewritten["uri"], rewritten["location"]) == ("/rewrite", "/ok")
    assert (len(long["uri"]), long["truncated"]) == (2048, True)
    assert (malformed["status"], malformed["uri"], malformed["location"]) == (400, None, None)
    assert "secret" not in trace.output


def test_trace_filters_table_and_histogram(cgroup):
    cases = {
        ("-x",): ["/absent", "/dead"],
        ("--status", "5xx"): ["/dead"],
        ("--status", "301,404"): ["/absent", "/moved"],
        ("--slower", "900ms"): ["/sleep/1000"],
        ("^/(ok|moved)$",): ["/ok", "/moved"],
        ("-n", "apache"): [],
    }
    with Nginx(cgroup) as site, contextlib.ExitStack() as stack:
        traces = {
            options: stack.enter_context(Trace("nginx", "--cgroup", cgroup, *options))
            for options in (*cases, ("--histogram",))
        }
        site.get("/ok?moved", "/absent", "/dead", "/moved", "/sleep/1000")

    for options, uris in cases.items():
        heading, *rows = (line.split() for line in traces[options].output.splitlines())
        assert heading == ["PID", "COMM", "STATUS", "DURATION", "SERVER", "LOCATION", "METHOD", "URI"]
        assert [row[-1] for row in rows] == uris
    assert re.search(r"p50.*p90.*p99", traces["--histogram",].output)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("trace", "nginx", "-p", os.getpid(), "--status", "5x"), "such as 5xx"),
        (("check", "-c", "/dev/null", "-o", "nginx.binaries=sbin/nginx"), "starts with /"),
        (("check", "-c", "/dev/null", "-o", "nginx.resolution=second"), "millisecond"),
    ],
)
def test_bad_options_are_refused(arguments, complaint):
    done = run(*arguments)
    assert done.returncode == 2
    assert complaint in done.stderr
