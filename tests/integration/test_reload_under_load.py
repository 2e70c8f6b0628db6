"""Reloads that restart sets and move the scope, while every set has events in flight.

tests/run runs this a second time with sonde under ASan and UBSan. A memory fault or a leak then ends the
daemon with a status that fails the test.
"""

import contextlib
import subprocess
from collections import Counter

from harness import diskload, mysql, nginx, opens
from harness.disks import MIB, LoopDisk
from harness.sonde import SETS, Daemon
from harness.util import wait_until

KNOWN_WORK = {"opens": 500, "nginx": 7, "io": MIB, "mysql": 9}
# The scope, below the test's cgroup; the sets that are off; and more settings. All the work is in "busy".
STEPS = [
    ("", (), "ring_cpus = 1"),
    ("", (), "ring_cpus = 2"),
    ("busy", (), ""),
    ("idle", (), ""),
    ("busy", ("nginx", "io"), "[metrics]\npid_label = yes"),
    ("", ("opens", "mysql"), ""),
    ("busy", (), "[metrics]\nmax_series = 5000"),
    ("busy", (), "[nginx]\nbinaries = /a\nbuckets = 1s\n[io]\nbuckets = 1s\n[mysql]\nmax_digests = 1"),
    ("busy", (), "[mysql]\nstatement_label_bytes = 9"),
]


@contextlib.contextmanager
def load(parent, stage, disk, site, server):
    """Keeps every set busy, with events that known_work() does not count."""
    with parent.child("load.service") as cgroup:
        opens.Bursts(cgroup, stage).start(10**9)
        running = [
            nginx.h2load(site, "h2c", 10**8, paths=["/ok", "/absent"], clients=1, streams=2),
            diskload.start("load", "write", disk / "load", 200 * MIB, "-b", 512, "-d", cgroup=cgroup),
            subprocess.Popen(server.sysbench_command("tls", "--time=0", "run"), stdout=subprocess.DEVNULL),
        ]
        try:
            wait_until(lambda: mysql_is_busy(server), "sysbench to connect")
            yield
        finally:
            for process in running:
                process.kill()
                process.wait()


def mysql_is_busy(server):
    return len(server.sql("SHOW PROCESSLIST")) > 1


def known_work(parent, stage, disk, site, server):
    with parent.child("known.service") as cgroup:
        opens.mix(cgroup, stage, KNOWN_WORK["opens"])
        diskload.diskwork("known", "write", disk / "known", KNOWN_WORK["io"], "-d", cgroup=cgroup)
    # Each ends with one that is not counted. Its answer shows that the server is done with the others.
    site.get(*["/ok"] * KNOWN_WORK["nginx"], "/absent", host="blog.example")
    server.sql(*["DO 1"] * KNOWN_WORK["mysql"], "SELECT 1")


def counted(sonde):
    metrics = sonde.metrics()
    by_name = metrics.by("sonde_file_opens_total", "comm", unit="known.service")
    return Counter(
        opens=by_name["opener"] + by_name["opener32"],
        nginx=metrics.total(nginx.REQUESTS, server="blog.example", location="/ok"),
        io=diskload.data_written(metrics).get("known", 0),
        mysql=metrics.total(mysql.COMMANDS, operation="DO"),
    )


def test_counts_are_exact_after_each_reload(cgroup, stage, tmp_path):
    ini = tmp_path / "sonde.ini"
    busy = cgroup.child("busy")
    cgroup.child("idle")

    def write_settings(scope, off, more):
        switches = "".join(f"[{name}]\nenabled = {name not in off}\n" for name in SETS)
        ini.write_text(f"{switches}[daemon]\ncgroup = {cgroup.path / scope}\n{more}\n")

    write_settings(*STEPS[-1])
    with (
        LoopDisk("ext4") as disk,
        nginx.Nginx(busy.child("web.service"), workers=1) as site,
        mysql.Server("mariadb", busy.child("db.service"), general_log=False) as server,
        Daemon(None, settings={"io.devices": disk.name}, file=ini) as sonde,
    ):
        server.sysbench("unix", "prepare")
        for scope, off, more in STEPS:
            write_settings(scope, off, more)
            with load(busy, stage, disk, site, server):
                sonde.metrics()
                assert sonde.reload()
                assert sonde.get("/")[0] == 200
            watching = set() if scope == "idle" else set(KNOWN_WORK) - set(off)
            if "nginx" in watching:
                nginx.wait_for_targets(sonde, 1)
            before = counted(sonde)
            known_work(busy, stage, disk, site, server)
            assert counted(sonde) - before == {name: KNOWN_WORK[name] for name in watching}, (scope, off)
        with load(busy, stage, disk, site, server):
            sonde.stop()
