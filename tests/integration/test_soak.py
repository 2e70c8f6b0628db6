"""All sets under load at once, while processes, cgroups, connections and settings churn.

Here it runs for a few rounds. For the real soak, give it time:

    SOAK_SECONDS=1200 tests/run tests/integration/test_soak.py -s -k churn
"""

import contextlib
import functools
import math
import os
import shutil
import signal
import time
from collections import Counter

import pytest

from harness import backends, diskload, kernel, mysql, nginx, opens, postgres
from harness.disks import MIB, LoopDisk
from harness.sonde import SETS, Daemon

SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
ROUNDS_MIN = 6
# These keep an entry until its room is needed. Short writers fill them in the first quarter of the real soak,
# and the rest of it shows that eviction costs no count. The kernel evicts in batches.
CACHES = {"io_origins", "io_files", "io_ranges", "io_claims", "io_notes"}
# This one also hears of XFS on devices that are not watched, such as those of other tests.
CACHES.add("io_xfs_buffers")
EVICTED_AT_ONCE = 256
SHORT_WRITERS = 'mkdir "$0" && for n in $(seq 100); do sh -c "echo x > $0/$n"; done'
# io keeps the entries of finished I/Os for reuse, in up to an eighth of their table.
IDLE_FLIGHTS_MAX = 16384 // 8
# And it lets 1,024 origins gather before it looks, every 5 s, for those that it no longer needs.
UNREVIEWED_MAX = 2048
PAGES, TRANSACTIONS = 14, 25


class Machine:
    """A server of each kind, and the independent count of what each has done."""

    def __init__(self, stack, cgroup, stage):
        self.cgroup, self.stage = cgroup, stage
        self.disk = stack.enter_context(LoopDisk("ext4"))
        self.site = stack.enter_context(nginx.Nginx(cgroup.child("web.service")))
        self.server = stack.enter_context(
            mysql.Server("mariadb", cgroup.child("db.service"), general_log=False)
        )
        self.server.sysbench("unix", "prepare")
        self.admin = stack.enter_context(self.server.connect("unix"))
        self.selects_before = mysql.status(self.admin, "Com_select")["Com_select"]
        self.access_log = stack.enter_context((self.site.dir / "access.log").open("rb"))
        app = stack.enter_context(backends.App(cgroup, self.server, "php", workers=2))
        self.front = stack.enter_context(app.nginx(cgroup.child("front.service")))
        self.postgres = stack.enter_context(postgres.Server(cgroup.child("postgres.service")))
        self.script = self.postgres.directory / "script.sql"
        self.script.write_text("SELECT 1")
        self.made = Counter()

    def round(self, number, meanwhile):
        with self.cgroup.child(f"job-{number % 3}.service") as job:
            requests = nginx.h2load(
                self.site, ("http1", "h2c", "h2")[number % 3], 2000, paths=["/ok", "/absent"]
            )
            writer = diskload.start("soak-writer", "write", self.disk / "file", 8 * MIB, cgroup=job)
            self.site.reload()
            meanwhile()
            opens.mix(job, self.stage, 10_000)
            self.server.sysbench(mysql.TRANSPORTS[number % 3], "--events=50", "--threads=2", "run")
            for _ in range(50):
                with self.server.connect() as client:
                    client.query(f"SELECT {number}", check=True)
            for page in range(PAGES):
                assert backends.get(self.front, f"m{page}", count=page % 7)[0] == 200
            load = ["-n", "-f", self.script, "-c", 2, "-t", TRANSACTIONS]
            self.postgres.pgbench(postgres.TRANSPORTS[number % 3], *load)
            job.run(["sh", "-c", SHORT_WRITERS, self.disk / f"small{number % 200}"])
            diskload.finish(writer, requests)
        self.site.wait_for_hang_ups()
        self.server.wait_for_hang_ups(still_open=1)
        self.disk.sync()
        (self.disk / "file").unlink()
        shutil.rmtree(self.disk / f"small{(number + 1) % 200}", ignore_errors=True)
        self.made.update(opens=10_000, io=8 * MIB, postgres=2 * TRANSACTIONS, nginx=PAGES, links=PAGES)
        self.front.wait_for_log(self.made["links"])
        self.made["mysql"] = mysql.status(self.admin, "Com_select")["Com_select"] - self.selects_before

    def check(self, sonde, sets=(*SETS, "links")):
        self.made["nginx"] += self.access_log.read().count(b"\n")
        metrics = sonde.metrics()
        by_name = metrics.by("sonde_file_opens_total", "comm")
        counted = {
            "opens": by_name["opener"] + by_name["opener32"],
            "nginx": metrics.total(nginx.REQUESTS),
            "links": metrics.total(backends.LINKS, link="linked"),
            "postgres": metrics.total(postgres.COMMANDS, operation="SELECT"),
            "io": diskload.data_written(metrics, device=self.disk.name)["soak-writer"],
            "mysql": metrics.total("sonde_mysql_commands_total", operation="SELECT")
            - metrics.total("sonde_mysql_commands_total", operation="SELECT", command="prepare"),
        }
        assert {name: counted[name] for name in sets} == {name: self.made[name] for name in sets}


@pytest.fixture
def machine(cgroup, stage):
    with contextlib.ExitStack() as stack:
        yield Machine(stack, cgroup, stage)


def avoidable(name, reasons):
    """The kernel may skip any hook. An I/O whose completion it skipped is counted, but has no latency."""
    return set(reasons) - {"skipped"} - ({"unmatched"} if name == "io" else set())


def footprint(sonde):
    return {
        "resident": sonde.resident_bytes(),
        "descriptors": len(os.listdir(f"/proc/{sonde.pid}/fd")),
        "map entries": kernel.hash_entries(sonde.pid),
    }


def assert_no_entry_leaked(sonde, earlier, cgroup):
    """Between rounds nothing is under way, so a map may not have gained a single entry."""
    threads = sum(len(os.listdir(f"/proc/{pid}/task")) for pid in cgroup.pids())
    allowed = earlier | {"io_flights": IDLE_FLIGHTS_MAX, "thread_contexts": threads, "nginx_turns": threads}
    allowed["postgres_backen"] = 0
    allowed["io_more_origins"] = UNREVIEWED_MAX
    allowed |= {name: earlier[name] + EVICTED_AT_ONCE if SECONDS else math.inf for name in CACHES}
    assert allowed.keys() == earlier.keys(), "a map that is named here has gone"
    entries = kernel.hash_entries(sonde.pid)
    assert {name: count for name, count in entries.items() if count > allowed[name]} == {}, earlier


def test_counts_stay_exact_and_the_footprint_flat_under_churn(machine, cgroup, tmp_path):
    """One daemon is reloaded with its sets untouched, and must miss nothing. The other restarts them all."""
    ini = tmp_path / "sonde.ini"
    ini.touch()
    settings = {"io.devices": machine.disk.name}
    with Daemon(SETS, cgroup, settings) as steady, Daemon(SETS, cgroup, settings, file=ini) as restarted:

        def reload_both():
            ini.write_text(f"[daemon]\nring_cpus = {1 + number % 2}\n")
            assert steady.reload() and restarted.reload()

        started, number, early = time.monotonic(), 0, None
        while number < ROUNDS_MIN or number % 2 or time.monotonic() - started < SECONDS:
            machine.round(number, reload_both)
            machine.check(steady)
            number += 1
            if not early and number >= 4 and number % 2 == 0 and time.monotonic() - started > SECONDS / 4:
                early = [footprint(steady), footprint(restarted)]
        for sonde, before in zip((steady, restarted), early, strict=True):
            check = functools.partial(assert_no_entry_leaked, sonde, before["map entries"], cgroup)
            mysql.after_a_sweep(check)
        late = [footprint(steady), footprint(restarted)]
        lost = {name: steady.metrics().lost(name) for name in SETS}
        print(f"\n{number} rounds, {dict(machine.made)}\nearly: {early}\nlate: {late}\nlost: {lost}")
    assert not any(avoidable(name, reasons) for name, reasons in lost.items())
    for before, after in zip(early, late, strict=True):
        assert after["resident"] - before["resident"] < 2 * MIB or steady.sanitized
        assert after["descriptors"] <= before["descriptors"] + 2


def test_a_flood_in_one_set_costs_the_others_nothing(machine, cgroup, stage):
    with Daemon(SETS, cgroup, {"opens.ring_size": "4K", "io.devices": machine.disk.name}) as sonde:
        flood = opens.Bursts(cgroup, stage)
        flood.start(10**9)
        machine.round(0, lambda: None)
        flood.process.send_signal(signal.SIGKILL)
        machine.check(sonde, set(SETS) - {"opens"})
        losers = {name for name in SETS if avoidable(name, sonde.metrics().lost(name))}
    assert losers == {"opens"}
