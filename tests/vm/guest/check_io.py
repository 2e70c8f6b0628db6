"""The io set on a guest's kernel: modules that load after sonde, stacked devices, errors and swap."""

import contextlib
import os
from mmap import PAGESIZE
from pathlib import Path

import pytest

from harness.diskload import (
    BYTES,
    bytes_by,
    cold_file,
    counted,
    data_written,
    diskwork,
    finish,
    sized_file,
    snapshot,
    start,
)
from harness.disks import KIB, MIB, SECTOR, Disk, LoopDisk
from harness.sonde import Daemon, Trace
from harness.util import command, wait_until

LVM_OPTIONS = ["--config", "activation{udev_sync=0 udev_rules=0 monitoring=0} backup{archive=0 backup=0}"]


@pytest.fixture(scope="module")
def sonde():
    """One daemon for all the tests, which watches everything and starts before the filesystems load."""
    loaded = {line.split()[0] for line in Path("/proc/modules").read_text().splitlines()}
    assert not loaded & {"jbd2", "ext4", "xfs"}
    with Daemon(["io"]) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def trace():
    with Trace("io", "--json") as running:
        yield running


def records_of(trace, disk):
    """All that the trace has to say of a disk so far."""
    diskwork(f"end-{disk.name}", "read", disk.path, 4 * KIB, "-d")
    wait_until(lambda: f"end-{disk.name}" in trace.output, "the trace to catch up", interval=0.2)
    return [record for record in trace.records() if record["device"] == disk.name]


@contextlib.contextmanager
def as_diskstats(sonde, bottom, *above):
    """Checks each layer's bytes over the block against the kernel's count for the bottom one.

    Its count for the others is not always right: 5.10 counts twice a write that comes with a flush.
    """
    first, [before] = snapshot(sonde, bottom)
    yield
    last, [after] = snapshot(sonde, bottom)
    for disk in (bottom, *above):
        ours, theirs = counted(last, disk) - counted(first, disk), after - before
        assert (ours.read_bytes, ours.write_bytes) == (theirs.read_bytes, theirs.write_bytes), disk.name


def load_module(sonde, name):
    def attached():
        return sonde.metrics().total("sonde_probe_set_targets", set="io", state="attached")

    before = attached()
    command("modprobe", name)
    wait_until(lambda: attached() > before, f"sonde to attach to {name}", interval=0.2)


@contextlib.contextmanager
def mapped(name, table):
    command("dmsetup", "create", "--noudevsync", name, input=table)
    try:
        command("dmsetup", "mknodes")
        yield mapper_disk(name)
    finally:
        command("dmsetup", "remove", "--noudevsync", name)


def mapper_disk(name):
    return Disk(f"/dev/dm-{os.minor(os.stat(f'/dev/mapper/{name}').st_rdev)}")


@pytest.mark.parametrize("filesystem", ["ext4", "xfs"])
def test_a_filesystem_that_loads_after_sonde(sonde, trace, filesystem):
    load_module(sonde, filesystem)
    with LoopDisk(filesystem, size=300 * MIB) as disk:
        cold_file(disk / "old", MIB)
        sized_file(disk / "shared", 6 * MIB)
        with as_diskstats(sonde, disk):
            finish(
                start("front", "pwrite", disk / "shared", 2 * MIB, "-b", 64 * KIB),
                start("back", "write", disk / "shared", 4 * MIB, "-b", 2 * MIB, "-o", 2 * MIB),
                start("mapper", "store", disk / "map", MIB),
            )
            disk.sync()
            diskwork("reader", "read", disk / "old", MIB, "-b", 64 * KIB)
            diskwork("direct", "write", disk / "old", MIB, "-b", MIB, "-d")
            diskwork("busy", "churn", disk.mountpoint, 32 * 4 * KIB, "-f")
            directory = disk.mountpoint
            disk.unmount()
        records = records_of(trace, disk)
    data = [record for record in records if record["cause"] in ("foreground", "writeback")]
    assert (
        bytes_by(data, "comm", "op", "syscall", "file").items()
        >= {
            ("front", "write", "pwrite64", str(directory / "shared")): 2 * MIB,
            ("back", "write", "write", str(directory / "shared")): 4 * MIB,
            ("mapper", "write", None, str(directory / "map")): MIB,
            ("reader", "read", "read", str(directory / "old")): MIB,
            ("direct", "write", "write", str(directory / "old")): MIB,
        }.items()
    )
    rows = sonde.events("--top", "--device", disk.name, "(shared|map|old)$")
    assert {(row["comm"], row["file"], row["read_bytes"], row["written_bytes"]) for row in rows} >= {
        ("front", str(directory / "shared"), 0, 2 * MIB),
        ("back", str(directory / "shared"), 0, 4 * MIB),
        ("mapper", str(directory / "map"), 0, MIB),
        ("reader", str(directory / "old"), MIB, 0),
        ("direct", str(directory / "old"), 0, MIB),
    }
    assert bytes_by(records, "comm", cause="journal").most_common(1)[0][0] == "busy"
    assert bytes_by(records, "comm", op="write", cause="metadata")["busy"] > 0
    assert bytes_by(records, "comm")[None] < 0.01 * bytes_by(records, "comm").total()


def test_journalled_data_goes_to_its_writers(sonde):
    command("modprobe", "ext4")
    with LoopDisk(size=64 * MIB) as disk:
        disk.format("ext4").mount("data=journal")
        shared = sized_file(disk / "shared", 3 * MIB)
        with as_diskstats(sonde, disk):
            diskwork("front", "write", shared, MIB, "-b", 64 * KIB)
            diskwork("back", "write", shared, 2 * MIB, "-b", 64 * KIB, "-o", MIB)
            disk.unmount()
    assert data_written(sonde.metrics(), device=disk.name).items() >= {"front": MIB, "back": 2 * MIB}.items()


def test_a_table_grows(sonde):
    """Past its first size on 5.10, and into maps that take memory on demand on the others."""
    with LoopDisk(size=2048 * MIB) as disk, as_diskstats(sonde, disk):
        diskwork("first", "write", disk.path, PAGESIZE)
        pages = 9000 * 4 * KIB // PAGESIZE
        diskwork(
            "second", "pwrite", disk.path, pages * PAGESIZE, "-b", PAGESIZE, "-o", MIB, "-e", 32 * PAGESIZE
        )
        command("sync", disk.path)
    assert data_written(sonde.metrics(), device=disk.name) == {"first": PAGESIZE, "second": pages * PAGESIZE}


def test_dm_crypt_on_lvm_names_the_writer_on_every_layer(sonde):
    command("modprobe", "-a", "dm-crypt", "ext4")
    with LoopDisk(size=80 * MIB) as bottom:
        command("lvm", "vgcreate", *LVM_OPTIONS, "--devices", bottom.path, "group", bottom.path)
        command(
            "lvm", "lvcreate", *LVM_OPTIONS, "--devices", bottom.path, "-Zn", "-L64M", "-nvolume", "group"
        )
        volume = mapper_disk("group-volume")
        table = f"0 {64 * MIB // SECTOR} crypt aes-xts-plain64 {os.urandom(32).hex()} 0 {volume.path} 0"
        try:
            with mapped("secret", table) as secret, secret.format("ext4"):
                secret.mount()
                with as_diskstats(sonde, bottom, volume, secret):
                    diskwork("writer", "write", secret / "file", 2 * MIB, "-b", 64 * KIB)
                    for turn, name in enumerate(["even", "odd"]):
                        pages = ["-b", PAGESIZE, "-o", turn * PAGESIZE, "-e", 2 * PAGESIZE]
                        diskwork(name, "write", secret / "log", 256 * KIB, *pages)
                    diskwork("direct", "write", secret / "direct", MIB, "-b", 256 * KIB, "-d")
                    secret.sync()
                    diskwork("reader", "read", secret / "direct", MIB, "-b", 256 * KIB, "-d")
        finally:
            command("dmsetup", "remove", "--noudevsync", "group-volume")
    metrics = sonde.metrics()
    written = {"writer": 2 * MIB, "even": 256 * KIB, "odd": 256 * KIB, "direct": MIB}
    for disk, layer in ((secret, "stacked"), (volume, "stacked"), (bottom, "physical")):
        where = {"device": disk.name, "layer": layer}
        assert data_written(metrics, **where).items() >= written.items(), disk.name
        assert metrics.total(BYTES, comm="reader", op="read", cause="foreground", **where) == MIB
        assert metrics.by(BYTES, "comm", cause="journal", **where) == metrics.by(
            BYTES, "comm", cause="journal", device=secret.name
        )
    assert metrics.total(BYTES, cause="journal", device=secret.name) > 0


def test_chained_and_split_bios_count_once_on_a_stacked_device(sonde):
    command("modprobe", "dm-crypt")
    with LoopDisk(size=32 * MIB) as bottom:
        halves = "\n".join(f"{at} 16384 linear {bottom.path} {16384 - at}" for at in (0, 16384))
        with mapped("linear", halves) as linear, as_diskstats(sonde, bottom, linear):
            # Larger than a bio, and across both targets.
            diskwork("across", "write", linear.path, 4 * MIB, "-b", 4 * MIB, "-o", 6 * MIB + 4 * KIB, "-d")
        # dm-crypt cannot zero a range, so the kernel sends it a chain of writes.
        key = os.urandom(32).hex()
        table = f"0 32768 crypt aes-xts-plain64 {key} 0 {bottom.path} 0"
        with mapped("zeroed", table) as zeroed, as_diskstats(sonde, bottom, zeroed):
            command("blkdiscard", "--zeroout", "--length", 3 * MIB, zeroed.path)
    assert data_written(sonde.metrics(), device=bottom.name) == {"across": 4 * MIB, "blkdiscard": 3 * MIB}


def test_the_errors_of_failing_devices_are_counted(sonde):
    command("modprobe", "dm-mod")
    with mapped("broken", "0 2048 error") as broken, LoopDisk() as loop:
        loop.fail_writes()
        for mode, disk in (("read", broken), ("write", broken), ("write", broken), ("write", loop)):
            assert start("unlucky", mode, disk.path, 4 * KIB, "-d").wait() == 1
    assert (
        sonde.metrics().by("sonde_block_io_errors_total", "device", "op", error="EIO").items()
        >= {
            (broken.name, "read"): 1,
            (broken.name, "write"): 2,
            (loop.name, "write"): 1,
        }.items()
    )


def test_swap(sonde, cgroup):
    (cgroup.path.parent / "cgroup.subtree_control").write_text("+memory")
    (cgroup.path / "memory.high").write_text("3M")
    with LoopDisk(size=16 * MIB) as disk:
        command("mkswap", disk.path)
        command("swapon", disk.path)
        try:
            diskwork("swapper", "fill", "-", 6 * MIB, cgroup=cgroup)
        finally:
            command("swapoff", disk.path)
    swapped = sonde.metrics().by(BYTES, "op", device=disk.name, comm="swapper", cause="swap")
    assert swapped["write"] > MIB
    assert swapped["read"] > MIB
