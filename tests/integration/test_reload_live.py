"""A reload keeps a set's probes and counts where it can, and owns up to the gap where it cannot."""

import contextlib
import signal
import subprocess
import time
from collections import Counter

import pytest

from harness import diskload, kernel, mysql, nginx
from harness.disks import MIB, LoopDisk
from harness.fuse import Mirror
from harness.nginx import DURATION, REQUESTS, Nginx, assert_matches_log, counted, wait_for_targets
from harness.sonde import Daemon
from harness.util import wait_until

BLIND = "sonde_probe_set_blind_seconds_total"
WATCHED = "sonde_file_watch_opens_total"


@pytest.fixture
def ini(tmp_path):
    (tmp_path / "sonde.ini").touch()
    return tmp_path / "sonde.ini"


def change(sonde, ini, text):
    """Reloads, and checks that no set has restarted."""
    rings = {n for n, details in kernel.held(sonde.pid, "map").items() if details["map_type"] == "27"}
    ini.write_text(text)
    assert sonde.reload()
    assert rings
    assert rings <= set(kernel.held(sonde.pid, "map"))
    assert {sample.value for sample in sonde.metrics().find(BLIND)} == {0}
    return sonde.metrics()


def bounds(metrics, family):
    return {sample.labels["le"] for sample in metrics.find(f"{family}_bucket")}


def test_only_a_changed_watch_starts_again(cgroup, ini):
    def open_each():
        cgroup.run(["cat", "/dev/null/a", "/dev/null/b"], check=False, stderr=subprocess.DEVNULL)

    ini.write_text("[opens.watch]\nkept = /dev/null/a\nchanged = /dev/null/a\nremoved = /dev/null/b\n")
    with Daemon(["opens"], cgroup, file=ini) as sonde:
        open_each()
        change(sonde, ini, "[opens.watch]\nadded = /dev/null/b\nchanged = /dev/null/*\nkept = /dev/null/a\n")
        open_each()
        open_each()
        metrics = sonde.metrics()
    assert metrics.by(WATCHED, "watch") == {"kept": 3, "changed": 4, "added": 2}
    assert metrics.total("sonde_file_opens_total", result="ENOTDIR") == 6


def test_new_buckets_keep_the_bytes_of_io(cgroup, ini):
    family = "sonde_block_io_duration_seconds"
    with LoopDisk() as disk, Daemon(["io"], settings={"io.devices": disk.name}, file=ini) as sonde:
        diskload.diskwork("writer", "write", disk.path, MIB, "-d", cgroup=cgroup)
        assert not change(sonde, ini, "[io]\nbuckets = 7s\n").find(f"{family}_count")
        diskload.diskwork("writer", "write", disk.path, MIB, "-d", cgroup=cgroup)
        metrics = sonde.metrics()
    assert metrics.total("sonde_block_io_bytes_total", comm="writer", op="write") == 2 * MIB
    assert bounds(metrics, family) == {"7.0", "+Inf"}


def test_nginx_loses_no_request_to_its_live_settings(cgroup, open_path, ini):
    link = open_path / "current"
    link.symlink_to(nginx.install("1.22", open_path, "front"))
    ini.write_text(f"[nginx]\nbinaries = {link}\n")
    with Nginx(cgroup, binary=link, workers=1) as site, Daemon(["nginx"], cgroup, file=ini) as sonde:
        with nginx.steady_load(site):
            for n in range(1, 5):
                text = f"binaries = edge-{n}, {link}\nbuckets = {n}s\nebpf_metric_names = {n % 2}\n"
                metrics = change(sonde, ini, f"[nginx]\n{text}")
                assert len(metrics.find("ebpf_nginx_requests_total")) == n % 2
        site.get("/ok")
        metrics = sonde.metrics()
        assert (counted(metrics), metrics.lost("nginx")) == (site.counts(), {})
        assert bounds(metrics, DURATION) == {"4.0", "+Inf"}
        assert sonde.log.count("watching") == 1


@pytest.mark.long
def test_sixty_four_binaries_lose_no_request_either(cgroup, ini):
    with nginx.fleet(cgroup, 64) as sites, Daemon(["nginx"], cgroup, file=ini) as sonde:
        with contextlib.ExitStack() as loads:
            for site in sites[::21]:
                loads.enter_context(nginx.steady_load(site))
            for text in ("buckets = 1s", "binaries = front", ""):
                change(sonde, ini, f"[nginx]\n{text}\n")
                for site in sites:
                    site.get("/ok")
        metrics = sonde.metrics()
        assert counted(metrics) == sum((site.counts() for site in sites), Counter())
        assert metrics.lost("nginx") == {}

        # A restart is over only when every binary has its probes again.
        ini.write_text("[nginx]\nring_size = 1M\n")
        assert sonde.reload()
        for site in sites:
            site.get("/moved")
        assert sonde.metrics().by(REQUESTS, "status") == {"301": 64}

        with Nginx(cgroup, workers=1) as further:
            wait_for_targets(sonde, 64, failed=1)
            sites[0].stop()
            wait_for_targets(sonde, 64)
            further.get("/absent")
            assert sonde.metrics().total(REQUESTS, status="404") == 1


def test_binaries_are_taken_up_and_let_go_by_the_end_of_the_reload(cgroup, open_path, ini):
    with (
        Nginx(cgroup, workers=1) as site,
        Nginx(cgroup, binary=nginx.install("1.22", open_path, "front"), workers=1) as front,
        Daemon(["nginx"], cgroup, file=ini) as sonde,
    ):
        site.get("/ok")
        change(sonde, ini, "[nginx]\nbinaries = front\n")
        front.get("/moved")
        assert_matches_log(sonde, site, front)
        change(sonde, ini, "")
        site.get("/ok")
        front.get("/moved")
        assert sonde.metrics().by(REQUESTS, "status") == {"200": 2, "301": 1}


def test_digests_keep_their_counts_as_their_settings_change(cgroup, ini):
    def run(*statements):
        for statement in statements:
            client.query(statement)
        mysql.catch_up(client)
        metrics = sonde.metrics()
        timed = metrics.by(mysql.TIMED, "digest")
        return {
            sample.labels.get("statement"): timed[sample.labels["digest"]]
            for sample in metrics.find(mysql.INFO)
            if sample.labels["digest"] != "unknown"
        }

    heavy, light = "SELECT SLEEP(0.1) AS heavy", "SELECT 1 AS light"
    with (
        mysql.Server("mariadb", cgroup, general_log=False) as server,
        Daemon(["mysql"], cgroup, file=ini) as sonde,
        server.connect("unix") as client,
    ):
        run(light, heavy)
        change(sonde, ini, "[mysql]\nmax_digests = 1\n")
        assert run(light, heavy) == {"SELECT SLEEP(?) AS heavy": 2, "__overflow__": 1}
        assert "SLEEP" not in change(sonde, ini, "[mysql]\nstatement_label_bytes = 16\n").text
        assert run(heavy, light) == {"SELE ... heavy": 3, "SELE ... light": 1, "__overflow__": 1}
        change(sonde, ini, "[mysql]\nstatement_buckets = 3s\n")
        assert run(heavy) == {"SELECT SLEEP(?) AS heavy": 1, "__overflow__": 0}
        metrics = sonde.metrics()
    assert bounds(metrics, mysql.TIMED.removesuffix("_count")) == {"3.0", "+Inf"}
    assert metrics.total(mysql.COMMANDS, command="query") == 7
    assert metrics.total("sonde_mysql_command_duration_seconds_count", command="query") == 7


def test_a_restart_is_not_ready_and_its_gap_is_counted(cgroup, open_path, ini):
    """The set waits 0.6 s for a binary on a hung mount, which makes the gap long enough to look into."""
    nginx.install("1.22", open_path / "source")
    with (
        Mirror(open_path / "source", open_path / "mount") as mirror,
        Nginx(cgroup, binary=mirror.path / "sbin/nginx", launcher=mirror.launcher, workers=1),
        Daemon(["opens", "nginx"], cgroup, file=ini) as sonde,
    ):
        mirror.hang()
        blind = 0
        for restarts, size in enumerate(("1M", "2M"), 1):
            ini.write_text(f"[nginx]\nring_size = {size}\n")
            began = time.monotonic()
            sonde.process.send_signal(signal.SIGHUP)
            wait_until(lambda: sonde.get("/-/ready")[0] == 503, "the restart", interval=0.002)
            assert sonde.get("/-/healthy")[0] == 200
            assert sonde.metrics().total(BLIND, set="nginx") > blind
            sonde.wait_for_log("^reloaded: ", restarts)
            gap = sonde.metrics().total(BLIND, set="nginx") - blind
            assert 0.6 <= gap <= time.monotonic() - began
            blind += gap
            wait_for_targets(sonde, 0, failed=1)
            assert sonde.get("/-/ready")[0] == 200
        assert sonde.metrics().by(BLIND, "set") == {"opens": 0, "nginx": pytest.approx(blind)}
        mirror.resume()


def test_a_set_that_fails_to_restart_leaves_sonde_ready(cgroup, ini):
    with Daemon(["opens", "io"], cgroup, file=ini) as sonde:
        ini.write_text("[io]\ndevices = /dev/null\n")
        assert sonde.reload()
        metrics = sonde.metrics()
        assert metrics.by("sonde_probe_set_up", "set") == {"opens": 1, "io": 0}
        assert sonde.get("/-/ready")[0] == 200
        assert sonde.metrics().total(BLIND, set="io") == metrics.total(BLIND, set="io") > 0
