"""What sonde adds to an nginx request, beside a two-probe bpftrace histogram.

Uprobes belong to a file, so each variant has its own copies of the binary and all run at once. Two
workers that run the same code differ by about 1%, from where their memory lies; hence several copies.
"""

import contextlib
import os
import subprocess
import time

import pairing
from harness import nginx
from harness.cgroup import Cgroup
from harness.sonde import Daemon

COPIES = 4
REQUESTS_PER_BURST = 40
ROUNDS = 301
# One call of ngx_http_finalize_request: bpftrace's best case, as a redirect or a proxy makes more.
REQUEST = b"GET /ok HTTP/1.1\r\nHost: shop.example\r\n\r\n"

HISTOGRAM = """
uprobe:BINARY:ngx_http_process_request { @start[pid, arg0] = nsecs; }
uprobe:BINARY:ngx_http_finalize_request /@start[pid, arg0]/ {
    @us = hist((nsecs - @start[pid, arg0]) / 1000);
    delete(@start[pid, arg0]);
}
"""


class Variant:
    """Copies of nginx in a cgroup of their own, each with one worker and one connection."""

    def __init__(self, stack, version):
        self.cgroup = stack.enter_context(Cgroup())
        self.sites = [
            stack.enter_context(nginx.Nginx(self.cgroup, version, workers=1, log=False))
            for _ in range(COPIES)
        ]
        self.workers = [site.workers().pop() for site in self.sites]
        self.connections = [stack.enter_context(site.connect()) for site in self.sites]
        for worker in self.workers:
            os.sched_setaffinity(worker, {pairing.WORK_CPU})

    def burst(self, path="/ok"):
        """The workers' CPU time for each request, in microseconds."""
        request = REQUEST.replace(b"/ok", path.encode())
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


def start_sonde(stack, cgroup, resolution):
    prefix = pairing.pinned(pairing.OTHER_CPU)
    return stack.enter_context(
        Daemon(pairing.running("nginx"), cgroup, {"nginx.resolution": resolution}, prefix=prefix)
    )


def added_cost(version, targets):
    pairing.heading(f"nginx {version}: CPU added to a request, in the worker")
    with contextlib.ExitStack() as stack:
        variants = {name: Variant(stack, version) for name in ("unwatched", "noise", "bpftrace", *targets)}
        peer = start_bpftrace(stack, variants["bpftrace"])
        daemons = [start_sonde(stack, variants[name].cgroup, name) for name in targets]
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


def own_cost():
    pairing.heading("nginx: sonde's own process")
    with contextlib.ExitStack() as stack:
        cgroup = stack.enter_context(Cgroup())
        sonde = start_sonde(stack, cgroup, "microsecond")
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
    os.sched_setaffinity(0, {pairing.WORK_CPU})
    added_cost("1.22", {"microsecond": 1.0, "millisecond": 0.6})
    added_cost("1.26", {"microsecond": 0.6, "millisecond": 0.6})


if __name__ == "__main__":
    main()
