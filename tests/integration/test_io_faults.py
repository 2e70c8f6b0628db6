"""Full tables, a full ring, and devices that come and go: the totals stay exact, or the loss is counted."""

import os
import signal

import pytest

from harness.diskload import BYTES, OPERATIONS, diskwork, exactly_as_diskstats, fio, watch
from harness.disks import KIB, MIB, LoopDisk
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


def test_a_full_table_of_files(disk):
    with watch(disk, tracked_files=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            diskwork("one", "churn", disk.mountpoint, 40 * 4 * KIB)
            diskwork("two", "churn", disk.mountpoint, 10 * 4 * KIB)
            disk.sync()
        assert_short_but_never_wrong(sonde.metrics(), {"one": 40 * 4 * KIB, "two": 10 * 4 * KIB})
        assert sonde.metrics().total(BYTES, comm="two", cause="writeback") > 0


def test_clean_files_make_room_without_loss(disk):
    with watch(disk, tracked_files=16) as sonde:
        diskwork("patient", "write", disk / "dirty", MIB)
        diskwork("hasty", "churn", disk.mountpoint, 100 * 4 * KIB, "-f")
        disk.sync()
        metrics = sonde.metrics()
    assert metrics.total(BYTES, comm="patient", cause="writeback") == MIB
    assert metrics.total(BYTES, comm="hasty", op="write", cause="foreground") == 100 * 4 * KIB
    assert "map_full" not in metrics.lost("io")


def test_a_full_table_of_ranges(disk):
    with watch(disk, tracked_ranges=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            diskwork("one", "write", disk / "file", 2 * MIB)
            diskwork("two", "write", disk / "file", 8 * MIB, "-o", 2 * MIB)
            disk.sync()
        assert_short_but_never_wrong(sonde.metrics(), {"one": 2 * MIB, "two": 8 * MIB})
        assert sonde.metrics().total(BYTES, comm="two", cause="writeback") > MIB


def test_a_full_table_of_origins(disk):
    written = {f"writer{number}": 4 * KIB for number in range(100)}
    with watch(disk, tracked_origins=16) as sonde:
        with exactly_as_diskstats(sonde, disk):
            for name, size in written.items():
                diskwork(name, "write", disk / name, size)
            disk.sync()
        assert_short_but_never_wrong(sonde.metrics(), written)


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


def test_a_full_ring_counts_each_request_that_it_loses():
    with LoopDisk() as disk, watch(disk, ring_size="64K") as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        diskwork("reader", "read", disk.path, 3000 * 4 * KIB, "-d")
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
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
