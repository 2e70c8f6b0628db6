"""I/O whose completion reaches no hook, against /proc/diskstats.

No kernel skips a hook on request. So a device holds its writes while the filesystem under it is frozen, and
they complete while the test has taken the scratch space that sonde's hook needs.
"""

import contextlib
import os
import signal
import time

import pytest

from harness.bpfmaps import maps_of, scratch_taken
from harness.diskload import (
    BYTES,
    OPERATIONS,
    TIMED,
    diskwork,
    exactly_as_diskstats,
    finish,
    sized_file,
    start,
    trace,
    watch,
)
from harness.disks import KIB, MIB, LoopDisk
from harness.util import wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def below():
    with LoopDisk("ext4", size=64 * MIB) as made:
        yield made


@pytest.fixture
def disk(below):
    with LoopDisk(backing=sized_file(below / "image", 16 * MIB)) as made:
        made.tune("max_sectors_kb", 64)
        yield made


@contextlib.contextmanager
def completing_unseen(sonde, below, disk, requests):
    """The block must start that many requests."""
    [scratch] = maps_of(sonde, "io_work")
    with contextlib.ExitStack() as blind:
        with below.frozen():
            yield
            wait_until(lambda: disk.in_flight() == requests, "the requests to be held")
            blind.enter_context(scratch_taken(scratch))
        disk.quiet_stats()


@pytest.mark.parametrize(("size", "requests"), [(4 * KIB, 1), (MIB, 16)], ids=["whole", "split"])
def test_its_bytes_are_in_the_next_scrape_and_its_latency_is_a_loss(below, disk, size, requests):
    with watch(disk) as sonde, exactly_as_diskstats(sonde, disk):
        with completing_unseen(sonde, below, disk, requests):
            writer = start("writer", "write", disk.path, size, "-b", size, "-d")
        finish(writer)
        metrics = sonde.metrics()
    assert metrics.by(BYTES, "comm", "op", "cause") == {("writer", "write", "foreground"): size}
    assert (metrics.total(TIMED), metrics.lost("io")["unmatched"]) == (0, requests)


def test_merged_bios_count_as_one_request(below, disk):
    with watch(disk) as sonde, exactly_as_diskstats(sonde, disk), disk.path.open("rb") as device:
        diskwork("writer", "write", disk.path, 256 * KIB)
        with completing_unseen(sonde, below, disk, 4):
            os.posix_fadvise(device.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # which starts writeback
        # Another disk's bios take the memory of those, and are merged too.
        with LoopDisk(size=16 * MIB) as other:
            diskwork("other", "write", other.path, 8 * MIB, "-f")
        metrics = sonde.metrics()
    assert metrics.by(BYTES, "comm") == {"writer": 256 * KIB}
    assert metrics.lost("io")["unmatched"] == 4


def test_it_is_counted_once_when_later_io_takes_its_bio(below, disk):
    with watch(disk) as sonde, exactly_as_diskstats(sonde, disk):
        sonde.process.send_signal(signal.SIGSTOP)
        with completing_unseen(sonde, below, disk, 8):
            writers = [start("early", "write", disk.path, 4 * KIB, "-o", n * MIB, "-d") for n in range(8)]
        finish(*writers)
        finish(*(start("late", "write", disk.path, 400 * KIB, "-o", n * MIB, "-d") for n in range(16)))
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
    assert metrics.by(BYTES, "comm") == {"early": 8 * 4 * KIB, "late": 16 * 400 * KIB}
    assert metrics.total(TIMED) + metrics.lost("io")["unmatched"] == metrics.total(OPERATIONS)


def test_a_trace_shows_it_within_five_seconds(below, disk):
    with trace(disk) as traced:
        with completing_unseen(traced, below, disk, 1):
            writer = start("writer", "write", disk.path, 4 * KIB, "-o", MIB, "-d")
        finish(writer)
        [record] = wait_until(traced.records, "the record", timeout=5)
    wanted = {
        "pid": writer.pid,
        "sector": 2048,
        "bytes": 4 * KIB,
        "file": str(disk.path),
        "duration_seconds": None,
    }
    assert record.items() >= wanted.items()


def test_slow_io_is_not_taken_for_it(below, disk):
    with watch(disk) as sonde, exactly_as_diskstats(sonde, disk):
        with below.frozen():
            writer = start("writer", "write", disk.path, MIB, "-b", MIB, "-d")
            wait_until(lambda: disk.in_flight() == 16, "the requests to be held")
            time.sleep(3.2)
            held = sonde.metrics()
        finish(writer)
    assert (held.total(BYTES), held.lost("io")) == (0, {})
