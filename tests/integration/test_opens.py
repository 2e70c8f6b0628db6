"""The opens set in the daemon: exact counts, watches, labels and the series cap."""

import shutil
import signal
import subprocess

import pytest

from harness import opens
from harness.cgroup import Cgroup
from harness.prometheus import Prometheus
from harness.sonde import Daemon
from harness.util import wait_until, workload

OPENS = "sonde_file_opens_total"
ID = "4f1c0a9b7d3e" + "5" * 52
POD = "0a1b2c3d-1111-2222-3333-444455556666"


def test_a_million_opens_by_every_route_are_counted_exactly(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        opens.mix(cgroup, stage, 1_000_000)
        metrics = sonde.metrics()
    assert metrics.lost("opens") == {}
    assert metrics.by(OPENS, "result") == opens.results_of_mix(1_000_000)
    assert metrics.by(OPENS, "comm") == {"opener": 800_000, "opener32": 200_000}
    assert metrics.total("sonde_events_total", set="opens") == 1_000_000


@pytest.mark.parametrize("ring_cpus", [16, 1])
def test_with_the_daemon_stopped_counted_plus_lost_equals_made(cgroup, stage, ring_cpus):
    with Daemon(["opens"], cgroup, {"daemon.ring_cpus": ring_cpus, "opens.ring_size": "1M"}) as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        opens.mix(cgroup, stage, 200_000)
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
    assert set(metrics.lost("opens")) == {"ring_full"}
    assert metrics.total(OPENS) > 0
    assert metrics.total(OPENS) + metrics.lost("opens")["ring_full"] == 200_000


def test_with_a_ring_for_each_cpu_counts_stay_exact(cgroup, stage):
    with Daemon(["opens"], cgroup, {"daemon.ring_cpus": 1}) as sonde:
        floods = [cgroup.popen([workload("opener"), "mix", 50_000], cwd=stage) for _ in range(3)]
        assert [flood.wait() for flood in floods] == [0, 0, 0]
        metrics = sonde.metrics()
    assert metrics.lost("opens") == {}
    assert metrics.by(OPENS, "result") == opens.results_of_mix(150_000)


def test_a_real_program_agrees_with_strace(cgroup, tmp_path):
    log = tmp_path / "strace"
    with Daemon(["opens"], cgroup) as sonde:
        program = cgroup.command(["/usr/bin/python3", "-Bc", "import json, ssl"])
        subprocess.run(["strace", "-o", log, "-e", "trace=open,creat,openat,openat2", *program], check=True)
        counted = sonde.metrics().by(OPENS, "result")
    calls = log.read_text().split("cgroup.procs")[1].splitlines()[1:]
    calls = [call for call in calls if call.startswith(("open", "creat"))]
    assert counted.total() == len(calls) > 20
    assert counted["ENOENT"] == sum("ENOENT" in call for call in calls)


def test_a_scrape_includes_every_open_that_finished_before_it(cgroup, stage):
    bursts = opens.Bursts(cgroup, stage)
    with Daemon(["opens"], cgroup) as sonde:
        for made in range(1, 101):
            bursts.run(1)
            assert sonde.metrics().total(OPENS) == made


def test_what_is_outside_the_scope_is_not_counted(cgroup, stage):
    inside, beside = cgroup.child("inside"), cgroup.child("beside")
    with Daemon(["opens"], inside) as sonde:
        opens.mix(beside, stage, 100)
        opens.mix(inside.child("a/b"), stage, 200)
        assert sonde.metrics().total(OPENS) == 200


def test_a_scope_that_is_made_anew_is_watched_again(cgroup, stage):
    service = cgroup.child("web.service")
    with Daemon(["opens"], service) as sonde:
        service.remove()
        service = Cgroup(service.path)
        sonde.wait_for_log("made anew")
        opens.mix(service, stage, 100)
        assert sonde.metrics().by(OPENS, "unit") == {"web.service": 100}


def test_io_uring_opens_with_no_completion_are_counted_as_lost(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        cgroup.run([workload("opener"), "uring"], cwd=stage)

        def accounted():
            metrics = sonde.metrics()
            return metrics.total(OPENS) + sum(metrics.lost("opens").values()) == 26 and metrics

        metrics = wait_until(accounted, "the overflowed requests to be given up", interval=0.2)
    # One skips its completion. Up to eight overflow: fewer if some end after the queue has been read.
    seen = metrics.total(OPENS, result="ok")
    assert 16 <= seen <= 24
    assert metrics.total(OPENS, result="EINVAL") == 1
    assert metrics.lost("opens") == {"unmatched": 25 - seen}


def test_watches_match_the_full_path(cgroup, stage):
    watches = {"exact": f"{stage}/present", "deep": "/dev/*/file", "all": f"{stage}/*", "none": "/present"}
    with Daemon(["opens"], cgroup, {f"opens.watch.{name}": glob for name, glob in watches.items()}) as sonde:
        opens.mix(cgroup, stage, 1000)
        metrics = sonde.metrics()
    assert metrics.by("sonde_file_watch_opens_total", "watch", "result") == {
        ("exact", "ok"): 900,
        ("deep", "ENOENT"): 100,
        ("all", "ok"): 900,
        ("all", "ENOENT"): 100,
    }
    assert metrics.by(OPENS, "result") == opens.results_of_mix(1000)


def test_watches_match_the_file_behind_a_link_by_every_route(cgroup, stage):
    (stage / "vault").mkdir()
    (stage / "present").rename(stage / "vault/key")
    (stage / "door").symlink_to("vault")
    (stage / "present").symlink_to("door/key")
    watches = {
        "link": f"{stage}/present",
        "file": f"{stage}/vault/*",
        "both": f"{stage}/*",
        "way": "*/door/*",
    }
    with Daemon(["opens"], cgroup, {f"opens.watch.{name}": glob for name, glob in watches.items()}) as sonde:
        opens.mix(cgroup, stage, 1000)
        metrics = sonde.metrics()
    counted = metrics.by("sonde_file_watch_opens_total", "watch", result="ok")
    assert counted == {"link": 900, "file": 900, "both": 900}


@pytest.mark.parametrize(
    ("made", "name", "reason"),
    [(9000, "absent", "map_full"), (6000, "absent" + "/x" * 2000, "unmatched")],
    ids=["in the kernel", "in user space"],
)
def test_a_full_table_of_io_uring_requests_is_counted_and_recovers(cgroup, stage, made, name, reason):
    with Daemon(["opens"], cgroup, {"opens.watch.all": "*", "opens.ring_size": "32M"}) as sonde:
        cgroup.run([workload("opener"), "backlog", made, name], cwd=stage)
        full = sonde.metrics()
        cgroup.run([workload("opener"), "backlog", 3000, name], cwd=stage)
        later = sonde.metrics()
    assert full.lost("opens").keys() == {reason}
    assert full.total(OPENS, result="ENOENT") + full.lost("opens")[reason] == made
    assert later.total(OPENS) == full.total(OPENS) + 3000
    assert later.lost("opens") == full.lost("opens")


@pytest.mark.parametrize("made_first", [True, False])
def test_labels_come_from_the_cgroup_even_after_it_is_gone(cgroup, stage, made_first):
    expected = {
        "system.slice/web.service/workers": ("web.service", None, None),
        "user.slice/user-0.slice/session-7.scope": ("session.scope", None, None),
        f"system.slice/docker-{ID}.scope": (None, ID[:12], None),
        f"kubepods/burstable/pod{POD}/{ID}": (None, ID[:12], POD),
    }
    for path in expected if made_first else ():
        cgroup.child(path)
    with Daemon(["opens"], cgroup) as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        for path in expected:
            with cgroup.child(path) as child:
                opens.mix(child, stage, 100)
        sonde.process.send_signal(signal.SIGCONT)
        assert sonde.metrics().by(OPENS, "unit", "container_id", "pod_uid") == dict.fromkeys(
            expected.values(), 100
        )


def test_fifty_thousand_names_stay_at_the_cap_with_exact_totals(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        cgroup.run([workload("opener"), "names", 10_000, 0], cwd=stage)
        sonde.metrics()
        before = sonde.resident_bytes()
        cgroup.run([workload("opener"), "names", 40_000, 10_000], cwd=stage)
        metrics = sonde.metrics()
        growth = sonde.resident_bytes() - before
    assert metrics.by(OPENS, "result") == {"ok": 40_000, "ENOENT": 10_000}
    assert metrics.by(OPENS, "result", comm="__overflow__") == {"ok": 38_400, "ENOENT": 9600}
    assert len(metrics.find(OPENS)) == 2000 + 2
    assert metrics.total("sonde_series_overflow_total", family=OPENS) == 48_000
    assert metrics.total(OPENS, comm='\ufffd"3\\\n\ufffd') == 1
    assert growth < 1 << 20 or sonde.sanitized
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text.encode(), check=True)


def test_names_that_differ_only_in_bad_bytes_share_a_series(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        for name in ("a\udcff", "a\udcfe"):
            cgroup.run([shutil.copy(workload("opener"), stage / name), "mix", 10], cwd=stage)
        assert [sample.value for sample in sonde.metrics().find(OPENS, comm="a\ufffd", result="ok")] == [18]


def test_with_pid_label_each_process_has_a_series(cgroup, stage):
    first, second = opens.Bursts(cgroup, stage), opens.Bursts(cgroup, stage)
    with Daemon(["opens"], cgroup, {"metrics.pid_label": "yes"}) as sonde:
        first.run(3)
        second.run(5)
        assert sonde.metrics().by(OPENS, "comm", "pid") == {
            ("opener", str(first.process.pid)): 3,
            ("opener", str(second.process.pid)): 5,
        }


def test_idle_series_expire(cgroup, stage):
    with Daemon(["opens"], cgroup, {"metrics.series_ttl": "1s"}) as sonde:
        opens.mix(cgroup, stage, 100)
        assert sonde.metrics().total(OPENS) == 100
        wait_until(lambda: not sonde.metrics().find(OPENS), "the series to expire")
        opens.mix(cgroup, stage, 200)
        metrics = sonde.metrics()
    assert metrics.total(OPENS) == 200
    assert metrics.total("sonde_events_total", set="opens") == 300


def test_prometheus_scrapes_the_right_count(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        opens.mix(cgroup, stage, 12_300)
        with Prometheus([sonde.address]) as prometheus:
            prometheus.wait_for_scrape()
            assert prometheus.value(f"sum({OPENS})") == 12_300
            assert prometheus.value(f'sum({OPENS}{{result="ENOENT"}})') == 1230
