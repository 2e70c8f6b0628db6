"""What sonde adds to an nginx request, beside a two-probe bpftrace histogram.

Uprobes belong to a file, so each variant has its own copies of the binary and all run at once. Two
workers that run the same code differ by about 1%, from where their memory lies; hence several copies.
"""

import contextlib
import functools
import os
import subprocess
import tempfile
import time

import pairing
from harness import nginx
from harness.cgroup import Cgroup
from harness.sonde import Daemon
from harness.upstreams import TRIES
from harness.util import command

COPIES = 4
REQUESTS_PER_BURST = 40
ROUNDS = 301
# One call of ngx_http_finalize_request: bpftrace's best case, as a redirect or a proxy makes more.
REQUEST = b"GET /ok HTTP/1.1\r\nHost: shop.example\r\n\r\n"

FRONT = """
upstream back {{ server 127.0.0.1:{}; keepalive 1; keepalive_requests 1000000; }}
server {{
    listen 127.0.0.1:PORT;
    server_name front;
    location / {{ proxy_pass http://back; proxy_http_version 1.1; proxy_set_header Connection ""; }}
}}
"""
ROUTES = {f"nginx.routes.page{n}": f"/page{n}/*" for n in range(10)} | {"nginx.auto_routes": "yes"}
# bench_backends.py measures the links.
UNLINKED = {"nginx.backends": "no"}

HISTOGRAM = """
uprobe:BINARY:ngx_http_process_request { @start[pid, arg0] = nsecs; }
uprobe:BINARY:ngx_http_finalize_request /@start[pid, arg0]/ {
    @us = hist((nsecs - @start[pid, arg0]) / 1000);
    delete(@start[pid, arg0]);
}
"""


class Variant:
    """Copies of nginx in a cgroup of their own, each with one worker and one connection."""

    def __init__(self, stack, version, hidden=(), http=""):
        self.cgroup = stack.enter_context(Cgroup())
        self.sites = []
        for _ in range(COPIES):
            binary = nginx.install(version, stack.enter_context(tempfile.TemporaryDirectory()))
            options = {"binary": nginx.hide_variables(binary, *hidden), "http": http}
            self.sites.append(
                stack.enter_context(nginx.Nginx(self.cgroup, version, workers=1, log=False, **options))
            )
        self.workers = [site.workers().pop() for site in self.sites]
        self.connections = [stack.enter_context(site.connect()) for site in self.sites]
        for worker in self.workers:
            os.sched_setaffinity(worker, {pairing.WORK_CPU})

    def burst(self, path="/ok", host="shop.example"):
        """The workers' CPU time for each request, in microseconds."""
        request = REQUEST.replace(b"/ok", path.encode()).replace(b"shop.example", host.encode())
        before = sum(map(pairing.cpu_ns, self.workers))
        for connection in self.connections:
            for _ in range(REQUESTS_PER_BURST):
                connection.send(request)
                connection.recv(4096)
        os.sched_yield()
        return (sum(map(pairing.cpu_ns, self.workers)) - before) / (COPIES * REQUESTS_PER_BURST) / 1000


def start_bpftrace(stack, variant):
    """It reaches only the variant's private binaries."""
    script = "".join(HISTOGRAM.replace("BINARY", str(site.binary)) for site in variant.sites)
    process = subprocess.Popen(
        pairing.pinned(
            pairing.OTHER_CPU, ["bpftrace", "-e", script + 'interval:ms:500 { printf("on\\n"); }']
        ),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    stack.callback(process.kill)
    assert "on\n" in iter(process.stdout.readline, "")
    return process


def start_sonde(stack, cgroup, settings=None):
    prefix = pairing.pinned(pairing.OTHER_CPU)
    return stack.enter_context(Daemon(pairing.running("nginx"), cgroup, settings, prefix=prefix))


def added_cost(version, targets):
    pairing.heading(f"nginx {version}: CPU added to a request, in the worker")
    with contextlib.ExitStack() as stack:
        variants = {name: Variant(stack, version) for name in ("unwatched", "noise", "bpftrace", *targets)}
        peer = start_bpftrace(stack, variants["bpftrace"])
        daemons = [start_sonde(stack, variants[name].cgroup, {"nginx.resolution": name}) for name in targets]
        samples = pairing.paired({name: variant.burst for name, variant in variants.items()}, ROUNDS)

        for sonde in daemons:
            assert sonde.metrics().total(nginx.REQUESTS) == (ROUNDS + 1) * COPIES * REQUESTS_PER_BURST
        peer.terminate()
        assert "@us:" in peer.communicate()[0]

    theirs = samples.added("bpftrace", "unwatched")
    pairing.report("a request, unwatched", samples.median("unwatched"), "us")
    pairing.report("noise: another unwatched copy", samples.added("noise", "unwatched"), "us")
    pairing.report("bpftrace, two probes and a histogram", theirs, "us")
    for resolution, target in targets.items():
        ours = samples.added(resolution, "unwatched")
        pairing.report(f"sonde, {resolution} resolution", ours, "us")
        pairing.report("  as a share of bpftrace's", ours / theirs, "x", at_most=target)


def cost_of_details():
    """The baseline is a binary in which sonde can find none of them, so it reads none."""
    pairing.heading("nginx 1.22: what tries, the cache status and bytes add, in the worker")
    with contextlib.ExitStack() as stack:
        back = stack.enter_context(nginx.Nginx(stack.enter_context(Cgroup()), workers=1, log=False))
        os.sched_setaffinity(back.workers().pop(), {pairing.WORK_CPU})
        hidden = dict.fromkeys(("without", "noise"), nginx.OPTIONAL_VARIABLES) | {"with": (), "routes": ()}
        variants = {name: Variant(stack, "1.22", hidden[name], FRONT.format(back.port)) for name in hidden}
        daemons = {
            name: start_sonde(stack, variant.cgroup, UNLINKED | (ROUTES if name == "routes" else {}))
            for name, variant in variants.items()
        }
        for kind, host, target in (("static", "shop.example", 0.3), ("proxied", "front", 1.2)):
            bursts = {name: functools.partial(variant.burst, host=host) for name, variant in variants.items()}
            samples = pairing.paired(bursts, ROUNDS)
            pairing.report(f"a {kind} request, without them", samples.median("without"), "us")
            pairing.report("  noise", samples.added("noise", "without"), "us")
            pairing.report("  added", samples.added("with", "without"), "us", at_most=target)
            pairing.report("  added with routes as well", samples.added("routes", "without"), "us")

        made = (ROUNDS + 1) * COPIES * REQUESTS_PER_BURST
        for name, sonde in daemons.items():
            metrics = sonde.metrics()
            assert metrics.total(nginx.REQUESTS, status=200) == 2 * made
            assert metrics.total(TRIES) == (0 if hidden[name] else made)


def own_cost_of_details():
    for kind, host, settings in (("with routes", "shop.example", ROUTES), ("that is proxied", "front", None)):
        with contextlib.ExitStack() as stack:
            cgroup = stack.enter_context(Cgroup())
            back = stack.enter_context(nginx.Nginx(stack.enter_context(Cgroup()), workers=1, log=False))
            site = stack.enter_context(
                nginx.Nginx(cgroup, workers=1, log=False, http=FRONT.format(back.port))
            )
            for server in (back, site):
                os.sched_setaffinity(server.workers().pop(), {pairing.WORK_CPU})
            sonde = start_sonde(stack, cgroup, settings)
            before = pairing.cpu_ns(sonde.pid)
            command("h2load", "--h1", "-n100000", "-m32", f"-H:authority: {host}", f"{site.url}/ok/17")
            events = sonde.metrics().total(nginx.REQUESTS)
            spent = pairing.cpu_ns(sonde.pid) - before
            pairing.report(f"CPU for each request {kind}", spent / events / 1000, "us")


def own_cost():
    pairing.heading("nginx: sonde's own process")
    with contextlib.ExitStack() as stack:
        cgroup = stack.enter_context(Cgroup())
        sonde = start_sonde(stack, cgroup)
        site = stack.enter_context(nginx.Nginx(cgroup, workers=1, log=False))
        began = time.monotonic()
        while not sonde.metrics().total(nginx.REQUESTS):
            site.get("/ok")
        pairing.report(
            "from a new nginx's first worker to its first counted request",
            time.monotonic() - began,
            "s",
            at_most=1,
        )

        os.sched_setaffinity(site.workers().pop(), {pairing.WORK_CPU})
        time.sleep(2)  # for the search that follows a start
        counted, before = sonde.metrics().total(nginx.REQUESTS), pairing.cpu_ns(sonde.pid)
        nginx.h2load(site, "http1", 600000, paths=["/ok", "/try", "/a.php"], streams=32).wait()
        metrics = sonde.metrics()
        spent = pairing.cpu_ns(sonde.pid) - before
        events = metrics.total(nginx.REQUESTS) - counted
        pairing.report("CPU for each request", spent / events / 1000, "us", at_most=0.25)
        pairing.report("requests lost", sum(metrics.lost("nginx").values()), "", at_most=0)


def main():
    own_cost()
    own_cost_of_details()
    os.sched_setaffinity(0, {pairing.WORK_CPU})
    added_cost("1.22", {"microsecond": 0.9, "millisecond": 0.6})
    added_cost("1.26", {"microsecond": 0.6, "millisecond": 0.6})
    cost_of_details()


if __name__ == "__main__":
    main()
