"""All sets under load at once, while processes, cgroups, connections and settings churn.

Here it runs for a few rounds. For the real soak, give it time:

    SOAK_SECONDS=1200 tests/run tests/integration/test_soak.py -s -k churn
"""

import contextlib
import functools
import os
import signal
import time
from collections import Counter

import pytest

from harness import diskload, kernel, mysql, nginx, opens
from harness.disks import MIB, LoopDisk
from harness.sonde import SETS, Daemon

SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
ROUNDS_MIN = 6
# No tracepoint tells when a file is clean, so io keeps entries until their room is needed. Tables this small
# are full early in a long run, and the rest of it shows that eviction costs no count.
SMALL_TABLES = {"io.tracked_origins": 256, "io.tracked_files": 64, "io.tracked_ranges": 256}
KEPT_UNTIL_FULL = {"io_origins", "io_files", "io_ranges", "io_claims"}
# io keeps the entries of finished I/Os for reuse, in up to an eighth of their table.
TRACKED_BIOS = 256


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
            diskload.finish(writer, requests)
        self.site.wait_for_hang_ups()
        self.server.wait_for_hang_ups(still_open=1)
        self.disk.sync()
        (self.disk / "file").unlink()
        self.made.update(opens=10_000, io=8 * MIB)
        self.made["mysql"] = mysql.status(self.admin, "Com_select")["Com_select"] - self.selects_before

    def check(self, sonde, sets=SETS):
        self.made["nginx"] += self.access_log.read().count(b"\n")
        metrics = sonde.metrics()
        by_name = metrics.by("sonde_file_opens_total", "comm")
        counted = {
            "opens": by_name["opener"] + by_name["opener32"],
            "nginx": metrics.total(nginx.REQUESTS),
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


def assert_no_entry_leaked(sonde, earlier, server):
    """Between rounds nothing is under way, so a map may not have gained a single entry."""
    allowed = earlier | {
        "io_flights": TRACKED_BIOS // 8,
        "thread_contexts": len(os.listdir(f"/proc/{server.process.pid}/task")),
    }
    assert allowed.keys() == earlier.keys() > KEPT_UNTIL_FULL, "a map that is named here has gone"
    entries = kernel.hash_entries(sonde.pid)
    assert {name for name, count in entries.items() if count > allowed[name]} <= KEPT_UNTIL_FULL, entries


def test_counts_stay_exact_and_the_footprint_flat_under_churn(machine, cgroup, tmp_path):
    """One daemon is reloaded with its sets untouched, and must miss nothing. The other restarts them all."""
    ini = tmp_path / "sonde.ini"
    ini.touch()
    settings = SMALL_TABLES | {"io.tracked_bios": TRACKED_BIOS, "io.devices": machine.disk.name}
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
            check = functools.partial(assert_no_entry_leaked, sonde, before["map entries"], machine.server)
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
