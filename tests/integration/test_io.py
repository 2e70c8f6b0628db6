"""The io set's totals against /proc/diskstats, and its origins against what each process is known to do."""

import io
import mmap
import os
import subprocess
from collections import Counter

import pytest

from harness.diskload import (
    BYTES,
    DATA,
    FIO_ENGINES,
    OPERATIONS,
    TIMED,
    attributed_share,
    bytes_by,
    cold_file,
    data_written,
    diskwork,
    exactly_as_diskstats,
    finish,
    fio,
    mixed_load,
    sized_file,
    start,
    trace,
    unexpected_losses,
    watch,
)
from harness.disks import KIB, MIB, LoopDisk, evict
from harness.sonde import Daemon, run
from harness.util import command

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

JOURNALLED = ["ext4", "xfs"]


@pytest.fixture
def disk(request):
    with LoopDisk(getattr(request, "param", "ext4")) as made:
        yield made


def on(*filesystems):
    return pytest.mark.parametrize("disk", filesystems, indirect=True)


# ---- Totals ----


@on(*JOURNALLED)
@pytest.mark.parametrize("engine", FIO_ENGINES)
def test_bytes_and_requests_equal_diskstats(disk, engine):
    with watch(disk) as sonde:
        with exactly_as_diskstats(sonde, disk):
            fio(disk / "file", engine, 32 * MIB)
            disk.unmount()
        metrics = sonde.metrics()
    assert metrics.total(BYTES, comm="fio", op="read") > MIB
    assert metrics.total(BYTES, comm="fio") > 0.99 * metrics.total(BYTES)
    assert metrics.total(TIMED) + metrics.lost("io").get("unmatched", 0) == metrics.total(OPERATIONS)
    assert set(metrics.by(BYTES, "device", "layer")) == {(disk.name, "physical")}


@pytest.mark.parametrize("scheduler", ["none", "mq-deadline"])
def test_origins_survive_splits_merges_and_dispatch_by_others(disk, scheduler):
    disk.tune("scheduler", scheduler)
    disk.tune("nr_requests", 4)
    disk.tune("max_sectors_kb", 64)
    cold_file(disk / "old", 8 * MIB)
    with watch(disk) as sonde:
        with exactly_as_diskstats(sonde, disk):
            finish(
                start("direct", "write", disk / "a", 8 * MIB, "-d", "-b", 2 * MIB),
                start("reader", "read", disk / "old", 8 * MIB, "-d", "-b", 4 * MIB),
                start("buffered", "write", disk / "b", 8 * MIB, "-b", MIB),
            )
            disk.sync()
        metrics = sonde.metrics()
    assert data_written(metrics) == {"direct": 8 * MIB, "buffered": 8 * MIB}
    assert metrics.total(BYTES, comm="reader", op="read", cause="foreground") == 8 * MIB
    assert metrics.total(OPERATIONS, comm="reader", cause="foreground") == 8 * MIB / (64 * KIB)


def test_a_merged_request_is_divided_between_its_origins():
    with LoopDisk() as disk, trace(disk) as traced:
        # The harness holds the device open, so these do not write it out as they close it.
        for name, offset in (("even", 0), ("odd", 4 * KIB)):
            diskwork(name, "pwrite", disk.path, MIB, "-o", offset, "-e", 8 * KIB)
        before = disk.quiet_stats()
        command("sync", disk.path)
        assert (disk.quiet_stats() - before).writes < 100
    written = [record for record in traced.records() if record["op"] == "write"]
    assert bytes_by(written, "comm", "file") == {("even", str(disk.path)): MIB, ("odd", str(disk.path)): MIB}
    assert all(record["sector"] // 8 % 2 == (record["comm"] == "odd") for record in written)


def test_flushes_discards_and_zeroing():
    with LoopDisk() as disk, watch(disk) as sonde:
        # Small enough that the discard is split.
        disk.tune("discard_max_bytes", MIB)
        with exactly_as_diskstats(sonde, disk):
            command("blkdiscard", "--length", 8 * MIB, disk.path)
            command("blkdiscard", "--zeroout", "--length", 2 * MIB, disk.path)
            diskwork("flusher", "write", disk.path, 4 * KIB, "-d", "-f")
        metrics = sonde.metrics()
    assert metrics.total(BYTES, comm="blkdiscard", op="discard", cause="foreground") == 8 * MIB
    # Where the memory cannot zero a range, that fails and the kernel writes zeros, so it counts twice.
    assert metrics.total(BYTES, comm="blkdiscard", op="write", cause="foreground") in (2 * MIB, 4 * MIB)
    assert metrics.by(OPERATIONS, "op", comm="flusher") == {"write": 1, "flush": 1}


def test_failed_requests_are_counted():
    with LoopDisk() as disk, watch(disk) as sonde, trace(disk, "-x") as traced:
        diskwork("lucky", "write", disk.path, 4 * KIB, "-d")
        disk.fail_writes()
        with exactly_as_diskstats(sonde, disk):
            for _ in range(3):
                assert start("unlucky", "write", disk.path, 4 * KIB, "-d").wait() == 1
        errors = sonde.metrics().by("sonde_block_io_errors_total", "device", "op", "error")
    assert errors == {(disk.name, "write", "EIO"): 3}
    assert [(record["comm"], record["error"]) for record in traced.records()] == [("unlucky", "EIO")] * 3


def test_a_misaligned_direct_read_is_no_fault_of_the_device():
    with LoopDisk() as disk, watch(disk) as sonde, mmap.mmap(-1, 8 * KIB) as memory:
        with exactly_as_diskstats(sonde, disk), io.FileIO(os.open(disk.path, os.O_DIRECT)) as device:
            with memoryview(memory)[1 : 4 * KIB + 1] as misaligned, pytest.raises(OSError, match="Invalid"):
                device.readinto(misaligned)
            device.readinto(memory)
        assert sonde.metrics().total("sonde_block_io_errors_total") == 0


# ---- Foreground ----


@on("ext4", "xfs", "btrfs")
def test_reads_name_their_call_and_file(disk):
    paths = [str(cold_file(disk / name, 4 * MIB)) for name in "abc"]
    with trace(disk) as traced:
        diskwork("buffered", "read", paths[0], 4 * MIB)
        diskwork("direct", "read", paths[1], 4 * MIB, "-d", "-b", MIB, "-t", "worker")
        diskwork("mapped", "load", paths[2], 4 * MIB)
    assert bytes_by(traced.records(), "comm", "thread", "syscall", "file", op="read", cause="foreground") == {
        ("buffered", "buffered", "read", paths[0]): 4 * MIB,
        ("direct", "worker", "read", paths[1]): 4 * MIB,
        ("mapped", "mapped", None, paths[2]): 4 * MIB,
    }


@pytest.mark.parametrize(
    ("engine", "syscall"),
    [("libaio", "io_submit"), ("io_uring", "io_uring_enter"), ("io_uring-buffered", "io_uring_enter")],
)
def test_asynchronous_io_names_its_call_and_file(disk, engine, syscall):
    path = cold_file(disk / "file", 8 * MIB)
    with trace(disk) as traced:
        fio(path, engine, 8 * MIB)
    records = [record for record in traced.records() if record["cause"] in DATA and record["bytes"]]
    assert set(bytes_by(records, "op", "comm", "syscall", "file")) == {
        (op, "fio", syscall, str(path)) for op in ("read", "write")
    }


def test_a_process_that_syncs_its_own_data_is_in_the_foreground(disk):
    with watch(disk) as sonde:
        diskwork("careful", "write", disk / "file", MIB, "-f")
        written = sonde.metrics().by(BYTES, "cause", comm="careful", op="write")
    assert (written["foreground"], written["writeback"]) == (MIB, 0)


# ---- Writeback ----


@on("ext4", "ext4-nojournal", "xfs", "btrfs")
def test_writers_that_have_exited_are_charged_their_data(disk):
    writers = {
        "small": ("write", 8, 4 * KIB),
        "medium": ("pwrite", 24, 64 * KIB),
        "large": ("write", 64, 4 * MIB),
    }
    with watch(disk) as sonde, trace(disk) as traced:
        processes = {
            name: start(name, mode, disk / name, size * MIB, "-b", block)
            for name, (mode, size, block) in writers.items()
        }
        finish(*processes.values())
        disk.sync()
        metrics = sonde.metrics()
    assert data_written(metrics) == {name: size * MIB for name, (_, size, _) in writers.items()}
    assert bytes_by(traced.records(), "pid", "syscall", "file", cause="writeback") == {
        (processes[name].pid, mode.replace("pwrite", "pwrite64"), str(disk / name)): size * MIB
        for name, (mode, size, _) in writers.items()
    }


@on("ext4", "xfs", "btrfs")
@pytest.mark.parametrize("block", [4 * KIB, 2 * MIB])
def test_two_writers_to_one_file_each_get_their_ranges(disk, block):
    path = sized_file(disk / "shared", 32 * MIB)
    with watch(disk) as sonde, trace(disk) as traced:
        finish(
            start("front", "pwrite", path, 10 * MIB, "-b", block),
            start("back", "write", path, 22 * MIB, "-b", block, "-o", 10 * MIB),
        )
        disk.sync()
        assert data_written(sonde.metrics()) == {"front": 10 * MIB, "back": 22 * MIB}
    assert bytes_by(traced.records(), "comm", "syscall", "file", cause="writeback") == {
        ("front", "pwrite64", str(path)): 10 * MIB,
        ("back", "write", str(path)): 22 * MIB,
    }


@on(*JOURNALLED)
def test_a_split_bio_of_several_writers_is_taken_apart(disk):
    disk.tune("max_sectors_kb", 20)
    sized_file(disk / "log", 9 * MIB)
    with watch(disk) as sonde, exactly_as_diskstats(sonde, disk):
        for turn, name in enumerate(["one", "two", "three"]):
            diskwork(name, "pwrite", disk / "log", (turn + 1) * MIB, "-o", turn * 4 * KIB, "-e", 12 * KIB)
        disk.sync()
        metrics = sonde.metrics()
    data, written = data_written(metrics), Counter(one=MIB, two=2 * MIB, three=3 * MIB)
    assert data <= written
    # If the kernel shows no hook the end of such a request, its writers are unknown, and that is counted.
    explained = min(metrics.total(BYTES, cause="unknown"), metrics.lost("io").get("unmatched", 0) * 20 * KIB)
    assert written.total() - data.total() <= explained


@on("ext4", "xfs", "btrfs")
def test_stores_to_a_shared_mapping(disk):
    with trace(disk) as traced:
        diskwork("mapper", "store", disk / "map", 8 * MIB)
        disk.sync()
    assert bytes_by(traced.records(), "comm", "file", cause="writeback") == {
        ("mapper", str(disk / "map")): 8 * MIB
    }


def test_a_folio_goes_to_its_first_dirtier_each_time(disk):
    with watch(disk) as sonde:
        diskwork("first", "write", disk / "file", 4 * MIB)
        diskwork("second", "write", disk / "file", 6 * MIB)
        disk.sync()
        assert data_written(sonde.metrics()) == {"first": 4 * MIB, "second": 2 * MIB}
        diskwork("third", "write", disk / "file", 6 * MIB)
        evict(disk / "file")
        assert data_written(sonde.metrics()) == {"first": 4 * MIB, "second": 2 * MIB, "third": 6 * MIB}


@on(*JOURNALLED)
def test_data_dirtied_before_the_start_is_unknown(disk):
    diskwork("early", "write", disk / "file", 4 * MIB)
    with watch(disk) as sonde, trace(disk) as traced:
        diskwork("late", "write", disk / "file", 2 * MIB, "-o", 4 * MIB, "-f")
        metrics = sonde.metrics()
    assert data_written(metrics) == {"late": 2 * MIB}
    assert metrics.total(BYTES, cause="unknown", comm=None) == pytest.approx(4 * MIB, rel=0.02)
    unknown = [record for record in traced.records() if record["cause"] == "unknown"]
    assert {(record["pid"], record["comm"], record["syscall"]) for record in unknown} == {(None, None, None)}


# ---- Journal and metadata ----


@on(*JOURNALLED)
def test_the_journal_goes_to_whoever_filled_it(disk):
    with watch(disk) as sonde, subprocess.Popen(["sleep", "60"], cwd=disk.mountpoint) as idle:
        diskwork("busy", "churn", disk.mountpoint, 300 * 4 * KIB, "-f")
        idle.kill()
        metrics = sonde.metrics()
    # Everything but its data and its directory is the journal, whatever sonde calls it.
    assert metrics.total(BYTES, comm="busy", cause="journal") >= 0.95 * (
        metrics.total(BYTES, op="write") - 300 * 4 * KIB
    )
    assert set(metrics.by(BYTES, "comm", cause="journal")) == {"busy"}


@on(*JOURNALLED)
def test_journal_and_metadata_are_shared_in_proportion(disk):
    files = {"little": 3000, "much": 9000}
    with watch(disk) as sonde:
        for name, count in files.items():
            (disk / name).mkdir()
            diskwork(name, "churn", disk / name, count, "-b", 1)
        disk.unmount()
        metrics = sonde.metrics()
    for cause in ("journal", "metadata"):
        written = metrics.by(BYTES, "comm", op="write", cause=cause)
        assert written["much"] / written.total() == pytest.approx(0.75, abs=0.12), cause
        assert written["little"] / written.total() == pytest.approx(0.25, abs=0.12), cause


def test_a_transaction_with_more_contributors_than_it_has_room_for(disk):
    disk.unmount()
    disk.mount("noatime,commit=600")
    with watch(disk) as sonde:
        for name, count in [(f"small{number}", 50) for number in range(40)] + [("large", 6000)]:
            (disk / name).mkdir()
            diskwork(name, "churn", disk / name, count, "-b", 1)
        diskwork("committer", "write", disk / "file", 4 * KIB, "-f")
        journal = sonde.metrics().by(BYTES, "comm", cause="journal")
    assert journal["large"] / journal.total() == pytest.approx(0.7, abs=0.2)
    assert len([comm for comm in journal if comm.startswith("small")]) >= 8


@on(*JOURNALLED)
def test_a_mixed_load_is_attributed(disk):
    with watch(disk) as sonde:
        with exactly_as_diskstats(sonde, disk):
            mixed_load(disk)
            disk.unmount()
        metrics = sonde.metrics()
    assert attributed_share(metrics) >= 0.99
    assert not [
        comm for comm in metrics.by(BYTES, "comm") if comm and comm.startswith(("kworker", "jbd2", "xfs"))
    ]
    assert not unexpected_losses(metrics)


# ---- Devices and scope ----


def test_partitions_keep_the_origin_and_count_once():
    with LoopDisk(size=700 * MIB) as disk:
        one, two = disk.partition(MIB, 100 * MIB), disk.partition(101 * MIB, 500 * MIB)
        one.format("ext4").mount()
        two.format("xfs").mount()
        with watch(disk) as whole, watch(two) as part:
            with exactly_as_diskstats(whole, disk), exactly_as_diskstats(part, two):
                diskwork("one", "write", one / "file", MIB)
                diskwork("two", "write", two / "file", 2 * MIB)
                one.sync()
                two.sync()
            assert data_written(whole.metrics()) == {"one": MIB, "two": 2 * MIB}
            assert set(whole.metrics().by(BYTES, "comm", cause="journal")) >= {"one", "two"}
            assert data_written(part.metrics()) == {"two": 2 * MIB}


def test_check_refuses_more_devices_than_run_can_watch():
    def check(count):
        return run(
            "check", "-c", "/dev/null", "-o", "io.devices=" + ",".join(f"none{n}" for n in range(count))
        )

    assert check(32).returncode == 0
    refused = check(33)
    assert refused.returncode != 0
    assert "at most 32" in refused.stderr


def test_other_devices_are_left_out(disk):
    with LoopDisk("ext4") as other, watch(disk) as sonde:
        diskwork("inside", "write", disk / "file", MIB, "-f")
        diskwork("outside", "write", other / "file", MIB, "-f")
        assert set(sonde.metrics().by(OPERATIONS, "comm", "device")) - {(None, disk.name)} == {
            ("inside", disk.name)
        }


def test_a_cgroup_scope_follows_the_origin_and_names_its_unit(disk, cgroup):
    service = cgroup.child("system.slice/writer.service")
    diskwork("early", "write", disk / "old", MIB)
    with Daemon(["io"], cgroup, {"io.devices": disk.name}) as sonde:
        diskwork("inside", "write", disk / "file", 2 * MIB, cgroup=service)
        diskwork("outside", "write", disk / "file", 4 * MIB, "-o", 2 * MIB)
        service.remove()
        disk.sync()
        metrics = sonde.metrics()
    assert data_written(metrics) == {"inside": 2 * MIB}
    assert set(metrics.by(BYTES, "comm", "unit")) == {("inside", "writer.service")}
