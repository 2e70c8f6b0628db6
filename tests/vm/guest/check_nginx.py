"""The nginx set on another kernel: its verifier, its uprobes, and its overlayfs."""

import os
import signal
import subprocess
import time

from harness import kernel, nginx, upstreams
from harness.nginx import DURATION, Nginx, assert_matches_log, counted, wait_for_targets
from harness.sonde import Daemon, Trace
from harness.util import wait_until


def prepare():
    nginx.stock_binary("1.26")
    nginx.certificate()


def test_containers_of_one_image_equal_their_logs(cgroup, open_path):
    subprocess.run(["modprobe", "overlay"], check=True)
    image = nginx.image("1.26", open_path / "image")
    with (
        Nginx(cgroup, image=image, workers=1) as first,
        Daemon(["nginx"], cgroup) as sonde,
        Nginx(cgroup, image=image, workers=1) as second,
    ):
        nginx.every_route(first)
        second.get("/sleep/200", *nginx.PATHS)
        metrics = assert_matches_log(sonde, first, second)
        assert counted(metrics, container_id=second.container.id) == second.counts()
        assert not kernel.uprobes_with_a_shared_stack(sonde.pid)
        assert metrics.total(f"{DURATION}_sum", location="/sleep") >= max(
            0.2, second.log()[0].seconds - 0.0011
        )

        with Trace("nginx", "--cgroup", cgroup, "--json", "-o", "nginx.resolution=millisecond") as trace:
            first.get("/dead?x", method="POST")
        assert [(r["method"], r["uri"], r["status"], r["location"]) for r in trace.records()] == [
            ("POST", "/dead", 502, "/dead")
        ]

        # The search after a worker's death meets both overlays, and cleans up after it.
        held = second.hold(3)
        os.kill(second.workers().pop(), signal.SIGKILL)
        wait_until(lambda: sonde.metrics().lost("nginx") == {"unmatched": len(held)}, "the sweep")
        wait_for_targets(sonde, 1)


def test_tries_and_routes_equal_the_log(cgroup):
    """With routes and a trace, the verifier sees every branch of the programs."""
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    options = ["--cgroup", cgroup, "--json", "-o", "nginx.auto_routes=yes"]
    with upstreams.Site(cgroup, "1.26") as site, Trace("nginx", *options) as trace:
        header = f"-Htraceparent: 00-{trace_id}-00f067aa0ba902b7-01"
        site.get("1.1", "/retried", "/page/other", "/cache?key=a", options=[header])
        lines = site.log()
    upstreams.assert_records_match(trace.records(), lines)
    assert (trace.records()[0]["route"], trace.records()[0]["trace_id"]) == ("/retried/{number}", trace_id)


def test_probes_move_between_containers_and_miss_nothing(cgroup, open_path):
    subprocess.run(["modprobe", "overlay"], check=True)
    image = nginx.image("1.26", open_path / "image")
    with Daemon(["nginx"], cgroup) as sonde:
        (stopped,) = nginx.replace_containers_under_load(sonde, cgroup, image, 1)
        wait_until(stopped.layers_are_free, "the overlay to go")


def test_a_step_of_the_clock_is_not_latency(cgroup):
    with Nginx(cgroup, "1.26", workers=1) as site, Daemon(["nginx"], cgroup) as sonde:
        wall, began = time.time(), time.monotonic()
        (connection,) = site.hold(1)
        time.clock_settime(time.CLOCK_REALTIME, wall + 86400)
        try:
            site.backend.release.set()
            connection.makefile("rb").read()
        finally:
            time.clock_settime(time.CLOCK_REALTIME, wall + time.monotonic() - began)
        assert site.log()[0].seconds > 86000
        assert 0 < sonde.metrics().total(f"{DURATION}_sum") < time.monotonic() - began
