"""The nginx set when workers die, tables fill up, and sonde itself is stopped or killed."""

import os
import resource
import signal
import struct

from harness import kernel, nginx
from harness.kernel import bpftool, map_ids
from harness.nginx import REQUESTS, Nginx, assert_matches_log, in_flight, wait_for_targets
from harness.sonde import Daemon
from harness.util import wait_until


def test_workers_killed_in_mid_request_leak_nothing(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        for round_number in (1, 2, 3):
            connections = site.hold(40)
            assert in_flight(sonde) == 40
            killed = site.workers()
            for worker in killed:
                os.kill(worker, signal.SIGKILL)
            wait_until(lambda n=round_number: sonde.metrics().lost("nginx") == {"unmatched": 40 * n})
            assert in_flight(sonde) == 0
            wait_until(lambda old=killed: len(site.workers() - old) == 2, "new workers")
            for connection in connections:
                connection.close()
        nginx.every_route(site)
        assert_matches_log(sonde, site)
        assert in_flight(sonde) == 0
        assert "never seen to end" not in sonde.log


def test_workers_whose_seat_is_taken_are_counted_and_timed(cgroup):
    with Nginx(cgroup, workers=1) as site, Daemon(["nginx"], cgroup) as sonde:
        worker = site.workers().pop()
        index, taken = struct.pack("<I", worker % 1024), struct.pack("<QQ48x", 1, worker + 1024)
        bpftool("map", "update", "id", map_ids(sonde.pid)["nginx_seats"], "key", *index, "value", *taken)
        connections = site.hold(3)
        assert len(bpftool("map", "dump", "id", map_ids(sonde.pid)["nginx_in_flight"])) == 3
        site.backend.release.set()
        assert all(b" 200 " in connection.recv(100) for connection in connections)
        nginx.every_route(site)
        metrics = assert_matches_log(sonde, site)
        assert metrics.lost("nginx") == {}
        assert metrics.total(f"{nginx.DURATION}_sum", location="/ok") * 1000 % 1 != 0
        assert in_flight(sonde) == 0


def test_a_full_ring_is_counted_and_hides_no_new_binary(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, {"nginx.ring_size": "64K"}) as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        nginx.h2load(site, "http1", 20000, paths=["/ok"]).wait()
        site.wait_for_log(20000)
        for _ in range(5):
            cgroup.run(["true"])  # their notices take the ring's last bytes
        with Nginx(cgroup):
            sonde.process.send_signal(signal.SIGCONT)
            wait_for_targets(sonde, 2)
        metrics = sonde.metrics()
        assert metrics.lost("nginx") == {"ring_full": 20000 - metrics.total(REQUESTS)}


def test_a_binary_is_attached_once_descriptors_are_free_again(cgroup):
    with Daemon(["nginx"], cgroup) as sonde:
        limits = resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with Nginx(cgroup) as site:
            sonde.wait_for_log("cannot finish looking for nginx.*Too many open files")
            resource.prlimit(sonde.pid, resource.RLIMIT_NOFILE, limits)
            wait_for_targets(sonde, 1)
            site.get("/ok")
            assert_matches_log(sonde, site)


def test_killing_sonde_under_load_leaves_nginx_unharmed(cgroup):
    with Nginx(cgroup, "1.26") as site, Daemon(["nginx"], cgroup) as sonde:
        workers, programs = site.workers(), kernel.held(sonde.pid, "prog")
        load = nginx.h2load(site, "h2c", 30000, paths=["/ok", "/moved"])
        site.wait_for_log(5000)
        sonde.kill()
        load.wait()
        site.wait_for_log(30000)
        assert {key[3]: count for key, count in site.counts().items()} == {"200": 15000, "301": 15000}
        assert site.workers() == workers
        assert len(programs) >= 6
        wait_until(lambda: all("error" in bpftool("prog", "show", "id", n) for n in programs), "no programs")


def test_reloading_sonde_under_load_loses_nothing(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        load = nginx.h2load(site, "http1", 30000)
        site.wait_for_log(1000)
        assert sonde.reload()
        load.wait()
        assert assert_matches_log(sonde, site).lost("nginx") == {}
