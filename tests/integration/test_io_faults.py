"""Full tables, a full ring, and devices that come and go: the totals stay exact, or the loss is counted.

tests/unit/io_trace_test.c fills the table of --top, and io_names_test.c that of the devices' partitions.
"""

import os
import re
import signal

import pytest

from harness.bpfmaps import filled
from harness.diskload import (
    BYTES,
    OPERATIONS,
    bytes_by,
    data_written,
    diskwork,
    exactly_as_diskstats,
    fio,
    sized_file,
    trace,
    watch,
)
from harness.disks import KIB, MIB, LoopDisk, evict
from harness.util import wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def disk():
    with LoopDisk("ext4") as made:
        yield made


def assert_short_but_never_wrong(metrics, written):
    """Each writer has at most its own bytes, some are missing, and those are unknown and counted as lost."""
    charged = metrics.by(BYTES, "comm", cause="writeback")
    assert all(size <= written[comm] for comm, size in charged.items()), charged
    missing = sum(written.values()) - charged.total()
    assert 0 < missing <= metrics.total(BYTES, cause="unknown")
    assert metrics.lost("io")["map_full"] > 0


def assert_recovers(sonde, disk, setting):
    """The log names that setting alone. Then new writers get all their bytes, and nothing more is lost."""
    lost = sonde.metrics().lost("io")["map_full"]
    assert re.findall(r"was full; (raise \w+|no setting)", sonde.log) == [setting]
    path = sized_file(disk / "afterwards", MIB)
    disk.sync()  # so that the two have the next transaction to themselves
    with exactly_as_diskstats(sonde, disk):
        diskwork("front", "write", path, 128 * KIB)
        diskwork("back", "write", path, 256 * KIB, "-o", 128 * KIB, "-f")
    metrics = sonde.metrics()
    assert data_written(metrics).items() >= {"front": 128 * KIB, "back": 256 * KIB}.items()
    assert (
        metrics.total(BYTES, comm="back", cause="journal")
        + metrics.total(BYTES, comm="front", cause="journal")
        > 0
    )
    assert metrics.lost("io")["map_full"] == lost


def test_a_full_table_of_files(disk):
    with watch(disk, tracked_files=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            diskwork("one", "churn", disk.mountpoint, 40 * 4 * KIB)
            diskwork("two", "churn", disk.mountpoint, 10 * 4 * KIB)
            disk.sync()
        metrics = sonde.metrics()
        assert_short_but_never_wrong(metrics, {"one": 40 * 4 * KIB, "two": 10 * 4 * KIB})
        assert metrics.total(BYTES, comm="two", cause="writeback") > 0
        assert data_written(metrics).total() / (4 * KIB) + metrics.lost("io")["map_full"] == 50
        assert_recovers(sonde, disk, "raise tracked_files")


@pytest.mark.long
def test_a_table_that_has_grown_as_far_as_it_may():
    with LoopDisk(size=1024 * MIB) as disk, watch(disk, table_memory="1M") as sonde:
        disk.format("ext4", "-N100000").mount()
        with exactly_as_diskstats(sonde, disk):
            diskwork("many", "churn", disk.mountpoint, 90_000 * 4 * KIB)
            disk.sync()
        metrics = sonde.metrics()
        files = data_written(metrics)["many"] / (4 * KIB)
        assert 70_000 < files < 90_000
        assert files + metrics.lost("io")["map_full"] == 90_000
        assert_recovers(sonde, disk, "raise tracked_files")


def test_clean_files_make_room_without_loss(disk):
    with watch(disk, tracked_files=16) as sonde:
        diskwork("patient", "write", disk / "dirty", MIB)
        diskwork("hasty", "churn", disk.mountpoint, 100 * 4 * KIB, "-f")
        disk.sync()
        metrics = sonde.metrics()
    assert metrics.total(BYTES, comm="patient", cause="writeback") == MIB
    assert metrics.total(BYTES, comm="hasty", op="write", cause="foreground") == 100 * 4 * KIB
    assert "map_full" not in metrics.lost("io")


def test_written_ranges_make_room_without_loss_in_a_file_that_stays_dirty():
    with LoopDisk() as disk, watch(disk, tracked_ranges=16) as sonde:
        diskwork("patient", "write", disk.path, 4 * KIB)
        for turn in range(1, 11):
            diskwork("hasty", "write", disk.path, MIB, "-o", turn * MIB)
            with disk.path.open("rb") as device:
                os.posix_fadvise(device.fileno(), turn * MIB, MIB, os.POSIX_FADV_DONTNEED)  # writes it
            disk.quiet_stats()
        evict(disk.path)
        metrics = sonde.metrics()
    assert data_written(metrics) == {"patient": 4 * KIB, "hasty": 10 * MIB}
    assert "map_full" not in metrics.lost("io")


def test_a_full_table_of_ranges(disk):
    with watch(disk, tracked_ranges=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            diskwork("one", "write", disk / "file", 2 * MIB)
            diskwork("two", "write", disk / "file", 8 * MIB, "-o", 2 * MIB)
            evict(disk / "file")  # before the commit, whose blocks take ranges too
            disk.sync()
        assert_short_but_never_wrong(sonde.metrics(), {"one": 2 * MIB, "two": 8 * MIB})
        assert sonde.metrics().total(BYTES, comm="two", cause="writeback") > MIB
        assert_recovers(sonde, disk, "raise tracked_ranges")


def test_each_range_is_counted_or_lost():
    with LoopDisk() as disk, watch(disk, tracked_ranges=16) as sonde:
        diskwork("first", "write", disk.path, 4 * KIB)
        diskwork("second", "write", disk.path, 100 * 4 * KIB, "-o", MIB, "-e", MIB)
        evict(disk.path)
        metrics = sonde.metrics()
    assert (data_written(metrics)["second"] / (4 * KIB), metrics.lost("io")["map_full"]) == (16, 84)


def test_a_device_that_is_not_watched_takes_no_room():
    with LoopDisk() as disk, LoopDisk() as other, watch(disk, tracked_ranges=16) as sonde:
        for each, count in ((disk, 16), (other, 100)):
            diskwork("first", "write", each.path, 4 * KIB)
            diskwork("second", "write", each.path, count * 4 * KIB, "-o", MIB, "-e", MIB)
        evict(disk.path)
        metrics = sonde.metrics()
    assert data_written(metrics) == {"first": 4 * KIB, "second": 16 * 4 * KIB}
    assert "map_full" not in metrics.lost("io")


def test_a_full_table_of_origins(disk):
    written = {f"writer{number}": 4 * KIB for number in range(100)}
    with watch(disk, tracked_origins=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            for name, size in written.items():
                diskwork(name, "write", disk / name, size)
            disk.sync()
        assert_short_but_never_wrong(sonde.metrics(), written)
        assert_recovers(sonde, disk, "raise tracked_origins")


def test_each_origin_is_counted_or_lost():
    with LoopDisk() as disk, watch(disk, tracked_origins=16) as sonde:
        for number in range(100):
            diskwork(f"writer{number}", "write", disk.path, 4 * KIB, "-o", number * MIB)
        evict(disk.path)
        metrics = sonde.metrics()
    assert 0 < metrics.lost("io")["map_full"] == 100 - len(data_written(metrics))


def test_a_full_table_of_bios(disk):
    with watch(disk, tracked_bios=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            fio(disk / "file", "libaio", 32 * MIB)
            diskwork("writer", "pwrite", disk / "sparse", 4 * MIB, "-e", 64 * KIB)
            disk.sync()
        metrics = sonde.metrics()
        assert metrics.lost("io")["map_full"] > 0
        # Folios still tell who dirtied them.
        assert metrics.total(BYTES, comm="writer", cause="writeback") == 4 * MIB
        assert_recovers(sonde, disk, "raise tracked_bios")


def test_each_bio_is_counted_or_lost():
    with LoopDisk() as disk, watch(disk, tracked_bios=16) as sonde:
        with filled(sonde, "io_flights"):
            diskwork("unlucky", "read", disk.path, 5 * 4 * KIB, "-d")
        diskwork("lucky", "read", disk.path, 7 * 4 * KIB, "-d")
        metrics = sonde.metrics()
    assert metrics.by(OPERATIONS, "comm") == {None: 5, "lucky": 7}
    assert metrics.lost("io")["map_full"] == 5


@pytest.mark.parametrize("table", ["io_pools", "io_roles"])
def test_a_full_table_of_journals_or_of_kernel_threads(disk, table):
    with watch(disk) as sonde:
        with filled(sonde, table, whole=table == "io_roles"), exactly_as_diskstats(sonde, disk):
            diskwork("careful", "churn", disk.mountpoint, 10 * 4 * KIB, "-f")
        metrics = sonde.metrics()
        assert data_written(metrics) == {"careful": 10 * 4 * KIB}
        assert metrics.total(BYTES, cause="journal") == 0
        # Each commit is lost, and is at least a descriptor, a block and a commit record.
        assert metrics.lost("io")["map_full"] >= 10
        assert metrics.total(BYTES, cause="unknown") >= 10 * 3 * 4 * KIB
        assert_recovers(sonde, disk, "no setting")


def test_a_full_table_of_xfs_buffers_loses_nothing():
    with LoopDisk("xfs") as disk, watch(disk) as sonde:
        with filled(sonde, "io_xfs_buffers", release=False), exactly_as_diskstats(sonde, disk):
            diskwork("maker", "churn", disk.mountpoint, 3000, "-b", 1)
            disk.unmount()
        metrics = sonde.metrics()
    assert metrics.total(BYTES, comm="maker") > 0.99 * metrics.total(BYTES)
    assert "map_full" not in metrics.lost("io")


@pytest.mark.long
@pytest.mark.parametrize(("depth", "files"), [(15, 12_000), (0, 135_000)], ids=["bytes", "entries"])
def test_each_path_of_a_trace_is_shown_or_lost(depth, files):
    """The paths reach a limit of the table well before the kernel begins to write the first files back."""
    with LoopDisk(size=2048 * MIB) as disk:
        disk.format("ext4", "-N200000").mount()
        deep = disk.mountpoint.joinpath("d", *["d" * 240] * depth)
        deep.mkdir(parents=True)
        with trace(disk, "-o", "io.ring_size=64M") as traced:
            diskwork("many", "churn", deep, files * 4 * KIB)
            disk.sync()
            diskwork("later", "write", disk / "later", 4 * KIB, "-f")
        later = str(disk / "later")
    records = traced.records()
    unnamed = bytes_by(records, "file", comm="many", cause="writeback")[None] // (4 * KIB)
    assert bytes_by(records, "comm", cause="writeback")["many"] == files * 4 * KIB, traced.log
    assert unnamed > 0
    assert re.search(rf"map_full {unnamed}\b", traced.log), traced.log
    assert bytes_by(records, "file", comm="later")[later] == 4 * KIB


def test_a_full_ring_counts_each_request_that_it_loses():
    with LoopDisk() as disk, watch(disk, ring_size="64K") as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        diskwork("reader", "read", disk.path, 3000 * 4 * KIB, "-d")
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
        diskwork("later", "read", disk.path, 100 * 4 * KIB, "-d")
        assert sonde.metrics().total(OPERATIONS, comm="later") == 100
    assert metrics.lost("io")["ring_full"] > 0
    assert metrics.total(OPERATIONS) + metrics.lost("io")["ring_full"] == 3000


def test_a_device_that_disappears_is_reported_and_watched_again_when_it_returns(disk):
    def targets():
        return sonde.metrics().by("sonde_probe_set_targets", "state", set="io")

    with watch(disk) as sonde:
        diskwork("before", "write", disk / "file", MIB)
        disk.close()
        wait_until(lambda: targets()["failed"] == 1, "the device to be missed")
        assert f"there is no block device {disk.name}" in sonde.log

        with LoopDisk(number=disk.number) as again:
            wait_until(lambda: targets()["failed"] == 0, "the device to be found")
            with exactly_as_diskstats(sonde, again):
                again.format("xfs").mount()
                diskwork("after", "write", again / "file", 2 * MIB, "-f")
        metrics = sonde.metrics()
    written = metrics.by(BYTES, "comm", "cause", op="write")
    assert (written["before", "writeback"], written["after", "foreground"]) == (MIB, 2 * MIB)
    assert written["after", "journal"] > 0
