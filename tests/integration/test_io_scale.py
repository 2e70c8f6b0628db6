"""With default settings, loads that outgrow the tables' first sizes, against what each process wrote."""

import os

import pytest

from harness.bpfmaps import maps_of
from harness.diskload import (
    BYTES,
    DATA,
    bytes_by,
    data_written,
    diskwork,
    exactly_as_diskstats,
    finish,
    sized_file,
    start,
    trace,
    unexpected_losses,
    watch,
)
from harness.disks import KIB, MIB, LoopDisk
from harness.util import wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

PAGE = 4 * KIB


def sizes(in_ci, in_full):
    return pytest.mark.parametrize("count", [in_ci, pytest.param(in_full, marks=pytest.mark.long)])


@pytest.fixture(params=["ext4", "xfs"])
def disk(request):
    with LoopDisk(size=8192 * MIB) as made:
        made.format(request.param, *(["-N600000", "-Jsize=64"] if request.param == "ext4" else [])).mount()
        yield made


def assert_all_charged(metrics, written):
    """Nobody has more data than it wrote, or bytes without writing; and 99% of all bytes have a writer."""
    data, everything = data_written(metrics), metrics.by(BYTES, "comm")
    assert all(0.99 * size <= data[comm] <= size for comm, size in written.items()), data
    # The unmount writes the superblock.
    assert set(everything) <= {*written, "umount", None}
    assert sum(everything[comm] for comm in written) >= 0.99 * everything.total()
    assert not unexpected_losses(metrics)


def measure(disk, load):
    with watch(disk) as sonde:
        with exactly_as_diskstats(sonde, disk):
            load()
            disk.unmount()
        return sonde.metrics()


@sizes(40_000, 500_000)
def test_small_files(disk, count):
    written = {"most": count * 3 // 4 * PAGE, "some": count // 4 * PAGE}

    def load():
        for name, size in written.items():
            diskwork(name, "churn", disk.mountpoint, size)

    assert_all_charged(measure(disk, load), written)


@sizes(10_000, 20_000)
def test_short_processes(disk, count):
    def load():
        finish(*(start("short", "crowd", disk.mountpoint, count // 2 * PAGE) for _ in range(2)))

    assert_all_charged(measure(disk, load), {f"short{n}": count // 4 * n * PAGE for n in (1, 2, 3, 4)})


@sizes(250, 2_500)
def test_fifty_writers_to_separate_pages_of_shared_files(disk, count):
    """Each page is in a range of its own, which is the most that so much data can ask of the tables."""
    paths = [sized_file(disk / name, 100 * count * 32 * PAGE) for name in "ab"]
    written = {f"writer{n}": (count + n) * PAGE for n in range(50)}
    disk.sync()

    def load():
        finish(
            *(
                start(name, "pwrite", paths[n % 2], size, "-o", n // 2 * 32 * PAGE, "-e", 25 * 32 * PAGE)
                for n, (name, size) in enumerate(written.items())
            )
        )

    assert_all_charged(measure(disk, load), written)


@pytest.mark.long
@pytest.mark.parametrize("block", [PAGE, 2 * MIB])
def test_fifty_writers_take_turns_through_two_gigabytes(disk, block):
    paths = [sized_file(disk / name, 1000 * MIB) for name in "ab"]
    written = {f"writer{n}": 40 * MIB for n in range(50)}
    disk.sync()

    def load():
        finish(
            *(
                start(name, "pwrite", paths[n % 2], size, "-b", block, "-o", n // 2 * block, "-e", 25 * block)
                for n, (name, size) in enumerate(written.items())
            )
        )

    assert_all_charged(measure(disk, load), written)


@pytest.mark.long
def test_a_trace_names_more_files_than_the_kernel_remembers_paths():
    with LoopDisk("ext4") as disk, trace(disk, "-o", "io.ring_size=16M") as traced:
        pid = diskwork("many", "churn", disk.mountpoint, 20_000 * PAGE)
        disk.sync()
        wanted = {str(disk / f"{pid}-{n}"): PAGE for n in range(20_000)}
    assert (
        bytes_by([each for each in traced.records() if each["cause"] in DATA and each["bytes"]], "file")
        == wanted
    )


@pytest.mark.long
def test_the_tables_give_their_memory_back(disk):
    def room():
        return sum(each["max_entries"] for each in maps_of(sonde, "io_more_"))

    with watch(disk) as sonde:
        before = room()
        diskwork("many", "churn", disk.mountpoint, 100_000, "-b", 1)
        assert room() > before
        disk.sync()
        wait_until(lambda: room() == before, "the tables to shrink", timeout=90, interval=2)
