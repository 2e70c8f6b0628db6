"""A process that has done a little I/O is not charged what kernel threads then do for others."""

import os

import pytest

from harness.diskload import BYTES, diskwork, exactly_as_diskstats, sized_file, watch
from harness.disks import KIB, MIB, LoopDisk
from harness.sonde import Daemon
from harness.util import command

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

FILESYSTEMS = ["ext4", "ext4-nojournal", "xfs", "btrfs"]


def charged(sonde, **labels):
    return sonde.metrics().total(BYTES, comm="innocent", **labels)


@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_workers_that_go_on_to_another_device(filesystem):
    with (
        LoopDisk(filesystem) as disk,
        LoopDisk() as lower,
        LoopDisk(backing=lower.path, direct=True) as upper,
        watch(disk, lower) as sonde,
        exactly_as_diskstats(sonde, lower),
    ):
        for _ in range(8):
            diskwork("innocent", "churn", disk.mountpoint, 16 * KIB)
            disk.sync()
            diskwork("reader", "read", upper.path, 2 * MIB, "-b", 64 * KIB, "-d")
        assert charged(sonde, device=disk.name) >= 8 * 16 * KIB
        assert charged(sonde, device=lower.name) == 0


@pytest.mark.parametrize("direct", [False, True], ids=["buffered", "direct"])
@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_a_kernel_thread_that_writes_the_same_file(filesystem, direct):
    with LoopDisk(filesystem) as disk, watch(disk) as sonde:
        diskwork("innocent", "write", sized_file(disk / "image", 64 * MIB), 16 * KIB)
        with disk.frozen():
            before = charged(sonde)
        with LoopDisk(backing=disk / "image", direct=direct) as upper:
            for turn in range(20):
                diskwork("other", "write", upper.path, 64 * KIB, "-o", (turn + 1) * MIB, "-d", "-f")
        disk.sync()
        assert charged(sonde) == before >= 16 * KIB


@pytest.mark.parametrize("filesystem", FILESYSTEMS)
def test_a_process_outside_the_scope_that_writes_the_same_file(filesystem, cgroup):
    with LoopDisk(filesystem) as disk, Daemon(["io"], cgroup, {"io.devices": disk.name}) as sonde:
        path = sized_file(disk / "file", 8 * MIB)
        diskwork("innocent", "write", path, 16 * KIB, cgroup=cgroup)
        with disk.frozen():
            before = charged(sonde)
        job = [
            "--name=job",
            f"--filename={path}",
            "--rw=randwrite",
            "--io_size=1m",
            "--size=8m",
            "--fsync=16",
        ]
        command("fio", *job, "--ioengine=libaio", "--direct=1", "--iodepth=8", "--eta=never")
        disk.sync()
        assert charged(sonde) == before >= 16 * KIB
