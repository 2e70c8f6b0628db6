"""Each table of the nginx set is filled. What was counted and lost adds up to the log, and it recovers."""

import contextlib
import os
import shutil
import signal
import struct
import sys
import tempfile

import pytest

from harness import nginx, upstreams
from harness.bpfmaps import maps_of, scratch_taken
from harness.kernel import bpftool, map_entries, map_ids
from harness.nginx import DURATION, REQUESTS, Nginx, assert_matches_log, in_flight, wait_for_targets
from harness.sonde import Daemon
from harness.util import wait_until

SEATS, EXITS, NAMES, BINARIES, FILES, VIEWS = 1024, 2048, 256, 64, 200, 8192


def hold_and_release(site, count):
    site.backend.release.clear()
    connections = site.hold(count)
    site.backend.release.set()
    for connection in connections:
        with connection:
            assert b" 200 " in connection.makefile("rb").read()
    site.wait_for_hang_ups()


def finely_timed(metrics):
    """The requests whose start was remembered; by the clock of `coarse`, the others took no time."""
    return metrics.total(f"{DURATION}_count", location="/sleep") - metrics.total(
        f"{DURATION}_bucket", location="/sleep", le="0.0001"
    )


@pytest.fixture
def coarse(cgroup):
    """One worker whose clock stands still, so a request that is timed by that clock takes 0."""
    with Nginx(cgroup, workers=1, main="timer_resolution 1h;") as site:
        yield site


def test_the_table_of_requests_in_flight(cgroup, coarse):
    with Daemon(["nginx"], cgroup, {"nginx.max_in_flight": 8}) as sonde:
        hold_and_release(coarse, 20)
        metrics = assert_matches_log(sonde, coarse)
        assert (finely_timed(metrics), metrics.lost("nginx")) == (9, {"map_full": 11})  # one had the seat
        hold_and_release(coarse, 9)
        metrics = assert_matches_log(sonde, coarse)
        assert (finely_timed(metrics), metrics.lost("nginx")) == (18, {"map_full": 11})
        assert in_flight(sonde) == 0


def set_every_seat(sonde, claims, owner):
    seats = map_ids(sonde.pid)["nginx_seats"]
    with tempfile.NamedTemporaryFile("w") as batch:
        for index in range(SEATS):
            key, value = struct.pack("<I", index), struct.pack("<QQ48x", claims, owner)
            print("map update id", seats, "key", *key, "value", *value, file=batch, flush=True)
        bpftool("batch", "file", batch.name)


def test_the_seats(cgroup, coarse):
    with Daemon(["nginx"], cgroup, {"nginx.max_in_flight": 8}) as sonde:
        set_every_seat(sonde, 1, 1 << 30)
        hold_and_release(coarse, 20)
        metrics = assert_matches_log(sonde, coarse)
        assert (finely_timed(metrics), metrics.lost("nginx")) == (8, {"map_full": 12})
        set_every_seat(sonde, 0, 0)
        hold_and_release(coarse, 9)
        metrics = assert_matches_log(sonde, coarse)
        assert (finely_timed(metrics), metrics.lost("nginx")) == (17, {"map_full": 12})


def test_the_scratch_space(cgroup):
    with Nginx(cgroup, workers=1) as site, Daemon(["nginx"], cgroup) as sonde:
        (scratch,) = maps_of(sonde, "nginx_scratch")
        with scratch_taken(scratch):
            site.get("/ok", "/ok", "/ok")
            site.wait_for_hang_ups()
        site.get("/absent", "/absent")
        site.wait_for_hang_ups()
        metrics = sonde.metrics()
        assert (metrics.by(REQUESTS, "status"), metrics.lost("nginx")) == ({"404": 2}, {"skipped": 3})
        assert (len(site.log()), in_flight(sonde)) == (5, 0)


EXITING = """
import os, sys
with open("/proc/self/comm", "w") as name:
    name.write("nginx")
for _ in range(int(sys.argv[1])):
    if not os.fork():
        os._exit(0)
    os.wait()
"""


def test_the_table_of_exits(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        held, killed = site.hold(40), site.workers()
        sonde.process.send_signal(signal.SIGSTOP)
        cgroup.run([sys.executable, "-S", "-c", EXITING, EXITS + 50])
        assert len(map_entries(sonde.pid, "nginx_exits")) == EXITS
        for worker in killed:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: len(site.workers() - killed) == 2, "new workers")
        wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in killed), "the old ones to go")
        sonde.process.send_signal(signal.SIGCONT)
        wait_until(lambda: sonde.metrics().lost("nginx") == {"unmatched": len(held)}, "the losses")
        assert (in_flight(sonde), map_entries(sonde.pid, "nginx_exits")) == (0, [])
        nginx.every_route(site)
        assert assert_matches_log(sonde, site).lost("nginx") == {"unmatched": len(held)}


def test_the_table_of_process_names(cgroup, open_path):
    """A process is named after the link that it was started through."""
    program = shutil.copy("/bin/sleep", open_path / "nginx-exporter")
    sleepers = []
    for number in range(NAMES + 20):
        (open_path / f"name{number}").symlink_to(program)
        sleepers.append(cgroup.popen([open_path / f"name{number}", 600]))
    wait_until(lambda: all(os.readlink(f"/proc/{s.pid}/exe") == str(program) for s in sleepers))
    with Daemon(["nginx"], cgroup) as sonde:
        for round_number in (1, 2):
            assert len(map_entries(sonde.pid, "nginx_names")) == NAMES
            with Nginx(cgroup) as site:
                wait_for_targets(sonde, 1)
                site.get(*["/ok"] * 10)
                metrics = sonde.metrics()
                assert (metrics.total(REQUESTS), metrics.lost("nginx")) == (10 * round_number, {})
                keys = [entry["key"] for entry in map_entries(sonde.pid, "nginx_names")]
            wait_for_targets(sonde, 0)
            while sleepers:
                sleepers[-1].kill()
                sleepers.pop().wait()
        assert [f"{byte:#04x}" for byte in b"nginx".ljust(16, b"\0")] in keys


CROWD = "proxy_cache_path cache keys_zone=pages:64k;" + "".join(
    f"""server {{
        listen 127.0.0.1:PORT;
        server_name site{n};
        location / {{ set $place /; proxy_pass http://unix:/no/{n}; proxy_cache pages; }}
    }}"""
    for n in range(10)
)


def test_every_family_overflows_with_its_total_intact_and_recovers(cgroup):
    def ask(numbers):
        requests = [f"GET / HTTP/1.0\r\nHost: site{n}\r\n\r\n".encode() for n in numbers]
        size = sum(len(request) + len(site.exchange(request)) for request in requests)
        metrics = sonde.metrics()
        assert metrics.lost("nginx") == {}
        totals = dict.fromkeys(families, len(requests)) | {upstreams.BYTES: size}
        assert {name: metrics.total(name) for name in families} == totals
        return {
            name for name in families for one in metrics.find(name) if "__overflow__" in one.labels.values()
        }

    families = {
        REQUESTS,
        upstreams.BYTES,
        upstreams.CACHE,
        upstreams.TRIES,
        "sonde_nginx_route_requests_total",
    }
    families |= {
        f"{name}_count" for name in (DURATION, upstreams.TRY_TIME, "sonde_nginx_route_duration_seconds")
    }
    settings = {"metrics.max_series": 4, "metrics.series_ttl": "3s", "nginx.routes.all": "*"}
    with Nginx(cgroup, http=CROWD) as site, Daemon(["nginx"], cgroup, settings) as sonde:
        assert ask(range(10)) == families
        wait_until(lambda: not any(map(sonde.metrics().find, families)), "the series to expire", interval=0.2)
        assert ask([8, 9]) == set()


def test_the_table_of_files(cgroup, open_path):
    """Programs with a name like nginx's take a place each, so that they are read only once."""
    programs = [shutil.copy("/bin/sleep", open_path / f"nginx-{number}") for number in range(FILES)]
    sleepers = {cgroup.popen([program, 600]): str(program) for program in programs}
    wait_until(lambda: all(os.readlink(f"/proc/{one.pid}/exe") == path for one, path in sleepers.items()))
    with Daemon(["nginx"], cgroup) as sonde, Nginx(cgroup) as site:
        wait_for_targets(sonde, 0, failed=1)
        for sleeper in sleepers:
            sleeper.kill()
            sleeper.wait()
        wait_for_targets(sonde, 1)
        nginx.every_route(site)
        assert assert_matches_log(sonde, site).lost("nginx") == {}


@pytest.mark.long
def test_the_table_of_views(cgroup, open_path):
    """One such program takes a place for each mount that it is run through."""
    program = shutil.copy("/bin/sleep", open_path / "nginx-sleep")
    with cgroup.child("crowd") as crowd:
        script = 'for _ in $(seq "$1"); do unshare --mount --propagation unchanged "$0" 600 & done'
        crowd.popen(["bash", "-c", script, program, VIEWS]).wait()
        pids = crowd.pids()
        wait_until(lambda: all(os.readlink(f"/proc/{pid}/exe") == str(program) for pid in pids))
        with Daemon(["nginx"], cgroup) as sonde, Nginx(cgroup) as site:
            wait_for_targets(sonde, 0, failed=1)
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
            wait_for_targets(sonde, 1)
            nginx.every_route(site)
            assert assert_matches_log(sonde, site).lost("nginx") == {}


@pytest.mark.long
def test_the_limit_on_binaries(cgroup):
    """Nothing sees the requests of one binary too many, so what is counted as lost is the binary."""
    with contextlib.ExitStack() as stack:
        sites = [stack.enter_context(Nginx(cgroup, workers=1)) for _ in range(BINARIES)]
        sonde = stack.enter_context(Daemon(["nginx"], cgroup))
        wait_for_targets(sonde, BINARIES)
        extra = stack.enter_context(Nginx(cgroup, workers=1))
        wait_for_targets(sonde, BINARIES, failed=1)
        for site in (*sites, extra):
            site.get("/ok", "/absent")
        assert assert_matches_log(sonde, *sites).lost("nginx") == {}

        sites[0].stop()
        sonde.wait_for_log(rf"nginx: watching {extra.binary} ")
        wait_for_targets(sonde, BINARIES)
        extra.get("/moved")
        assert sonde.metrics().by(REQUESTS, "status") == {"200": BINARIES, "404": BINARIES, "301": 1}
