"""`sonde events io --top`, against known loads and /proc/diskstats."""

import os
import subprocess
import sys
import time

import pytest

from harness import diskload
from harness.diskload import cold_file, diskwork, finish, start, watch
from harness.disks import KIB, MIB, LoopDisk
from harness.runtimes import Runtimes
from harness.sonde import Daemon, run
from harness.util import wait_until

STEADY_WRITER = """
import sys, time
with open(sys.argv[1], "wb", 0) as log:
    for _ in range(700):
        log.write(bytes(1 << 19))
        time.sleep(0.1)
"""


def files(rows):
    return {
        (row["comm"], row["file"]): (row["read_bytes"], row["written_bytes"])
        for row in rows
        if row["kind"] == "file"
    }


def totals(rows):
    return tuple(sum(row[key] for row in rows) for key in ("read_bytes", "written_bytes"))


def summary(sonde, *options):
    return sonde.events("io", "--top", *options)


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
def test_each_way_to_a_file_is_named_and_all_bytes_are_there(filesystem):
    with LoopDisk(filesystem) as disk:
        for name, size in (("archive", 5 * MIB), ("index", 6 * MIB), ("library", 7 * MIB)):
            cold_file(disk / name, size)
        # A minute keeps ten files, so a sliver of one at a minute's edge could count as "other".
        wait_until(lambda: time.time() % 60 < 54, "a new minute")
        with disk.frozen():
            sonde = watch(disk)
            before = disk.quiet_stats()
        with sonde:
            pid = diskwork("logger", "write", disk / "log", 9 * MIB)
            diskwork("mapper", "store", disk / "map", 2 * MIB)
            diskwork("database", "pwrite", disk / "table", 3 * MIB, "-d", "-b", 16 * KIB)
            diskwork("backup", "read", disk / "archive", 5 * MIB, "-b", 128 * KIB)
            diskwork("database", "read", disk / "index", 6 * MIB, "-d", "-b", 16 * KIB)
            diskwork("loader", "load", disk / "library", 7 * MIB)
            with disk.frozen():
                moved = disk.quiet_stats() - before
                rows = summary(sonde)
                table = run(*sonde.events_command("--top", "-n", "logger", "log$")).stdout
        assert files(rows) == {
            ("logger", str(disk / "log")): (0, 9 * MIB),
            ("mapper", str(disk / "map")): (0, 2 * MIB),
            ("database", str(disk / "table")): (0, 3 * MIB),
            ("backup", str(disk / "archive")): (5 * MIB, 0),
            ("database", str(disk / "index")): (6 * MIB, 0),
            ("loader", str(disk / "library")): (7 * MIB, 0),
        }
        assert totals(rows) == (moved.read_bytes, moved.write_bytes)
        assert (rows[0]["device"], rows[0]["comm"], rows[0]["pid"]) == (disk.name, "logger", pid)
        assert table.split() == [
            *("DEVICE", "PID", "COMM", "READ", "WRITTEN", "FILE"),
            *(disk.name, str(pid), "logger", "0B", "9.00M", str(disk / "log")),
        ]


def test_heavy_files_are_named_during_a_flood_of_small_ones():
    with LoopDisk("ext4", size=1024 * MIB) as disk:
        cold_file(disk / "archive", 32 * MIB)
        (disk / "spool").mkdir()
        with watch(disk) as sonde:
            flood = start("mailer", "churn", disk / "spool", 20000 * 4 * KIB)
            wait_until(lambda: len(os.listdir(disk / "spool")) > 1000, "the flood")
            diskwork("logger", "write", disk / "log", 32 * MIB)
            diskwork("backup", "read", disk / "archive", 32 * MIB, "-d", "-b", 16 * KIB)
            finish(flood)
            with disk.frozen():
                metrics, _ = diskload.snapshot(sonde, disk)
                rows = summary(sonde)
                table = run(*sonde.events_command("--top")).stdout
        assert files(rows)["logger", str(disk / "log")] == (0, 32 * MIB)
        # Its first 15 reads may come before it counts as heavy.
        assert 32 * MIB - 15 * 16 * KIB <= files(rows)["backup", str(disk / "archive")][0] <= 32 * MIB
    data = [row for row in rows if row["comm"] == "mailer"]
    assert totals(data)[1] == metrics.total(diskload.BYTES, comm="mailer", op="write") >= 20000 * 4 * KIB
    assert totals(rows)[1] == metrics.total(diskload.BYTES, op="write")
    assert diskload.unexpected_losses(metrics) == {}
    assert table.count("\n") <= 22 and table.split("\n")[1].split()[2::3] == ["mailer", "[other]"]


def test_a_flood_on_a_device_that_is_not_watched_uses_up_no_names():
    with LoopDisk("btrfs") as disk, LoopDisk("btrfs") as other, watch(disk) as sonde:
        for number in range(5):
            (other / str(number)).mkdir()
            diskwork("mailer", "churn", other / str(number), 300 * 4 * KIB)
            diskwork("writer", "write", disk / str(number), 4 * KIB, "-f")
        assert files(summary(sonde)) == {("writer", str(disk / str(n))): (0, 4 * KIB) for n in range(5)}


def test_a_new_file_does_not_take_the_name_of_a_deleted_one():
    with LoopDisk("ext4") as disk, watch(disk) as sonde:
        inodes = set()
        for number in range(1, 6):
            diskwork("writer", "write", disk / f"\x1b{number}", number * MIB, "-f")
            inodes.add((disk / f"\x1b{number}").stat().st_ino)
            (disk / f"\x1b{number}").unlink()
        assert len(inodes) < 5
        assert files(summary(sonde)) == {
            ("writer", str(disk / f"\x1b{n}")): (0, n * MIB) for n in range(1, 6)
        }
        assert str(disk / r"\x1b5") in run(*sonde.events_command("--top")).stdout


def test_a_device_that_is_used_whole_is_a_file_and_its_filesystems_metadata_is_not():
    with LoopDisk("ext4") as disk, watch(disk) as sonde:
        diskwork("imager", "read", disk.path, 4 * MIB, "-d", "-b", 64 * KIB, "-o", 64 * MIB)
        for number in range(50):
            (disk / str(number)).mkdir()
        with disk.frozen():
            rows = summary(sonde)
    assert files(rows) == {("imager", str(disk.path)): (4 * MIB, 0)}
    assert {"journal", "metadata"} <= {row["kind"] for row in rows}


def test_filters_times_and_reloads(cgroup, tmp_path):
    runtimes, settings = Runtimes(tmp_path), tmp_path / "sonde.ini"
    with LoopDisk("ext4") as one, LoopDisk("ext4") as two:
        settings.write_text(f"[io]\ndevices = {one.name}, {two.name}\n")
        with Daemon(["io"], cgroup, runtimes.settings, file=settings) as sonde:
            shop = cgroup.child(runtimes.docker("shop")[0])
            diskwork("web", "write", one / "cart", MIB, "-d", cgroup=shop)
            diskwork("batch", "write", two / "dump", 2 * MIB, "-d", cgroup=cgroup.child("night.service"))
            wait_until(lambda: sonde.metrics().find("sonde_container_info", container="shop"))
            cart, dump = {("web", str(one / "cart")): (0, MIB)}, {("batch", str(two / "dump")): (0, 2 * MIB)}
            for options, expected in (
                (["--device", one.name], cart),
                (["--device", two.path], dump),
                (["--container", "shop"], cart),
                (["--unit", "night"], dump),
                (["-n", "we"], cart),
                (["d.mp$"], dump),
                (["--since", "-1m", "--until", "now"], cart | dump),
                (["--since", "-10m", "--until", "-3m"], {}),
                (["--since", f"@{int(time.time()) + 60}"], {}),
            ):
                assert files(summary(sonde, *options)) == expected, options
            assert "reaches back only to" in run(*sonde.events_command("--top", "--since", "-1h")).stderr
            for options in (["-p", "1"], ["-x"], ["--sectors", "1-2"], ["--follow"], ["opens"]):
                done = run(*sonde.events_command("--top", *options))
                assert done.returncode == 2 and "--top" in done.stderr, options

            diskwork("web", "write", one / "late", MIB, "-d", cgroup=shop)
            settings.write_text(f"[io]\ndevices = {one.name}\n")
            assert sonde.reload() and not sonde.metrics().find(diskload.BYTES, device=two.name)
            diskwork("web", "write", one / "late", MIB, "-d", cgroup=shop)
            assert files(summary(sonde)) == cart | dump | {("web", str(one / "late")): (0, 2 * MIB)}

            settings.write_text(f"[io]\ndevices = {one.name}\n[events]\nkeep = 0\n")
            assert sonde.reload()
            done = run(*sonde.events_command("--top"))
            assert done.returncode == 1 and "keep in [events] is 0" in done.stderr


def test_a_kept_record_names_its_file():
    with LoopDisk("ext4") as disk:
        cold_file(disk / "table", MIB)
        with Daemon(["io"], None, {"io.devices": disk.name, "events.slower": "1us"}) as sonde:
            diskwork("database", "read", disk / "table", MIB, "-d")
            reads = [record for record in sonde.events("-n", "database") if record["cause"] == "foreground"]
        assert {record["file"] for record in reads} == {str(disk / "table")}


@pytest.mark.long
def test_a_renamed_file_gets_its_new_name():
    with LoopDisk("ext4") as disk, watch(disk) as sonde:
        writer = subprocess.Popen([sys.executable, "-c", STEADY_WRITER, disk / "log"])
        time.sleep(1)
        (disk / "log").rename(disk / "log.1")
        finish(writer)
        with disk.frozen():
            assert str(disk / "log.1") in {row["file"] for row in summary(sonde)}
