"""Known loads for a disk, and what sonde must then say of it."""

import contextlib
import os
import subprocess
from collections import Counter

from .disks import KIB, MIB, Stats, evict
from .sonde import Daemon, Trace
from .util import command, wait_until, workload

BYTES = "sonde_block_io_bytes_total"
OPERATIONS = "sonde_block_io_operations_total"
TIMED = "sonde_block_io_duration_seconds_count"
DATA = ("foreground", "writeback")

FIO_ENGINES = {
    "buffered": ["--ioengine=psync", "--fsync=64"],
    "direct": ["--ioengine=psync", "--direct=1"],
    "libaio": ["--ioengine=libaio", "--direct=1", "--iodepth=32", "--iodepth_batch=16"],
    "io_uring": ["--ioengine=io_uring", "--direct=1", "--iodepth=32"],
    "io_uring-buffered": ["--ioengine=io_uring", "--iodepth=32"],
    "mmap": ["--ioengine=mmap"],
}


def start(name, mode, path, size, *options, cgroup=None):
    """Starts tests/workloads/diskwork.c."""
    argv = [str(word) for word in (workload("diskwork"), name, mode, path, size, *options)]
    return cgroup.popen(argv) if cgroup else subprocess.Popen(argv)


def finish(*processes):
    assert [process.wait() for process in processes] == [0] * len(processes)


def diskwork(*arguments, **options):
    """Runs it to its end, and returns its PID."""
    process = start(*arguments, **options)
    finish(process)
    return process.pid


def cold_file(path, size):
    """A file that is on the disk and not in the cache."""
    diskwork("setup", "write", path, size, "-b", min(size, MIB))
    evict(path)
    return path


def sized_file(path, size):
    """A file that is all a hole. On XFS, a write past the end of a file would dirty zeros before itself."""
    path.touch()
    os.truncate(path, size)
    return path


def fio(path, engine, size):
    """Lays a file out, then reads and writes it at random in blocks of 4 KiB to 2 MiB."""
    common = ["--name=job", f"--filename={path}", f"--size={size}", "--rw=randrw", "--end_fsync=1"]
    command("fio", *common, "--bssplit=4k/70:64k/28:2m/2", "--eta=never", *FIO_ENGINES[engine])


def mixed_load(disk, scale=1):
    """Six processes at once, each with its own kind of I/O; then a sync."""
    size = 8 * MIB * scale
    (disk / "spool").mkdir()
    (disk / "tree").mkdir()
    cold_file(disk / "archive", size)
    finish(
        start("logger", "write", disk / "log", 2 * size),
        start("mapper", "store", disk / "map", size),
        start("database", "pwrite", disk / "table", size, "-d", "-b", 16 * KIB),
        start("backup", "read", disk / "archive", size, "-b", 128 * KIB),
        start("mailer", "churn", disk / "spool", 400 * KIB * scale, "-f"),
        start("builder", "churn", disk / "tree", 2 * MIB * scale),
    )
    disk.sync()


def watch(*disks, **settings):
    """The daemon, scoped by devices alone."""
    chosen = {f"io.{key}": value for key, value in settings.items()}
    return Daemon(["io"], None, {"io.devices": ",".join(disk.name for disk in disks)} | chosen)


def trace(disk, *options):
    return Trace("io", "--device", disk.name, "--json", *options)


def counted(metrics, disk):
    """sonde's metrics for a device, in the terms of /proc/diskstats."""
    size, count = (metrics.by(name, "op", device=disk.name) for name in (BYTES, OPERATIONS))
    writes = count["write"] + count["flush"]
    return Stats(count["read"], size["read"], writes, size["write"], count["discard"], size["discard"])


def snapshot(sonde, *disks):
    """A scrape, and the kernel's counters for each disk at the same moment."""

    def attempt():
        before = [disk.quiet_stats() for disk in disks]
        metrics = sonde.metrics()
        return [disk.stats() for disk in disks] == before and (metrics, before)

    return wait_until(attempt, "the disks to go quiet")


@contextlib.contextmanager
def exactly_as_diskstats(sonde, disk):
    """Checks that over the block, sonde's bytes and requests are the kernel's."""
    metrics_before, [before] = snapshot(sonde, disk)
    yield
    metrics, [after] = snapshot(sonde, disk)
    assert after != before
    ours, theirs = counted(metrics, disk) - counted(metrics_before, disk), after - before
    assert ours == theirs, f"sonde has {ours} and the kernel {theirs}; lost: {metrics.lost('io')}"


def bytes_by(records, *keys, **wanted):
    """Sums the bytes of the records that have the wanted values, by one field or by a tuple of several."""
    sums = Counter()
    for record in records:
        if all(record[key] == value for key, value in wanted.items()):
            sums[record[keys[0]] if len(keys) == 1 else tuple(record[key] for key in keys)] += record["bytes"]
    return sums


def attributed_share(metrics):
    """The part of all bytes that has a process as its origin."""
    return 1 - metrics.total(BYTES, comm=None) / metrics.total(BYTES)


def unexpected_losses(metrics):
    """All but those of hooks that the kernel did not run, which may happen at any time."""
    return {why: count for why, count in metrics.lost("io").items() if why not in ("skipped", "unmatched")}


def data_written(metrics, **labels):
    """Bytes of files' data, by process name."""
    return sum((metrics.by(BYTES, "comm", op="write", cause=cause, **labels) for cause in DATA), Counter())
