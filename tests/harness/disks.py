"""Private block devices: loop devices backed by memory, mounted where only this process's family sees them.

Nothing outlives the test, even if it is killed: the mounts go with the mount namespace, and a loop device
lets go of its memory when its last user does.
"""

import contextlib
import ctypes
import dataclasses
import errno
import fcntl
import functools
import os
import random
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from .util import command

KIB = 1 << 10
MIB = 1 << 20
SECTOR = 512

_CLONE_NEWNS = 0x20000
_LOOP_CONFIGURE = 0x4C0A
_LOOP_CTL_ADD = 0x4C80
_LOOP_CTL_REMOVE = 0x4C81
_LO_FLAGS_AUTOCLEAR = 4
_LO_FLAGS_PARTSCAN = 8
_LO_FLAGS_DIRECT_IO = 16

# Lazy initialisation would have a kernel thread write in the middle of a test.
_MKFS = {
    "ext4": ["mkfs.ext4", "-qF", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0,nodiscard"],
    "ext4-nojournal": ["mkfs.ext4", "-qF", "-b4096", "-O^has_journal", "-Elazy_itable_init=0,nodiscard"],
    "xfs": ["mkfs.xfs", "-qfK"],
    "btrfs": ["mkfs.btrfs", "-qfK"],
}


@functools.cache
def enter_private_mounts():
    """Moves this thread, and the processes that it starts from now on, to a mount namespace of their own."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    command("mount", "--make-rprivate", "/")


@dataclasses.dataclass(frozen=True)
class Stats:
    """A device's line of /proc/diskstats. The kernel counts an empty flush request among the writes."""

    reads: int
    read_bytes: int
    writes: int
    write_bytes: int
    discards: int
    discard_bytes: int

    def __sub__(self, earlier):
        return Stats(
            *(a - b for a, b in zip(dataclasses.astuple(self), dataclasses.astuple(earlier), strict=True))
        )


class Disk:
    """Any block device that the test owns."""

    def __init__(self, path):
        self.path = Path(path).resolve()
        self.name = self.path.name
        self.mountpoint = None

    def _counters(self):
        for line in Path("/proc/diskstats").read_text().splitlines():
            fields = line.split()
            if fields[2] == self.name:
                return [int(field) for field in fields[3:]]
        raise FileNotFoundError(f"{self.name} is not in /proc/diskstats")

    def stats(self):
        c = self._counters()
        return Stats(c[0], c[2] * SECTOR, c[4], c[6] * SECTOR, c[11], c[13] * SECTOR)

    def quiet_stats(self, timeout=30):
        """The counters once nothing is in flight and they have stopped moving."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            before = self.stats()
            time.sleep(0.02)
            if self.in_flight() == 0 and self.stats() == before:
                return before
        raise TimeoutError(f"{self.name} never went quiet")

    def in_flight(self):
        return self._counters()[8]

    def tune(self, name, value):
        Path("/sys/block", self.name, "queue", name).write_text(str(value))

    def format(self, filesystem, *options):
        command(*_MKFS[filesystem], *options, self.path)
        return self

    def mount(self, options="noatime"):
        enter_private_mounts()
        directory = Path(tempfile.mkdtemp(prefix="sonde-disk-"))
        # Prefetching the block bitmaps is done by a kernel thread, some seconds after the mount.
        with self.path.open("rb") as device:
            is_ext4 = device.read(2048)[1080:1082] == b"\x53\xef"
        quiet = ["mount", "-o", f"{options},no_prefetch_block_bitmaps", self.path, directory]
        if not is_ext4 or subprocess.run(quiet, capture_output=True).returncode != 0:
            command("mount", "-o", options, self.path, directory)
        self.mountpoint = directory
        return directory

    def unmount(self):
        """Writes everything out, metadata included, and leaves the cache cold."""
        if self.mountpoint:
            command("umount", self.mountpoint)
            self.mountpoint.rmdir()
            self.mountpoint = None

    def sync(self):
        """Has another process, named sync, ask for this filesystem's writeback."""
        command("sync", "-f", self.mountpoint)

    @contextlib.contextmanager
    def frozen(self):
        """Writes everything out, metadata included. Over the block, writes to the filesystem wait."""
        command("fsfreeze", "--freeze", self.mountpoint)
        try:
            yield
        finally:
            command("fsfreeze", "--unfreeze", self.mountpoint)

    def __truediv__(self, name):
        return self.mountpoint / name

    def close(self):
        self.unmount()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class LoopDisk(Disk):
    """A new loop device, with a filesystem made and mounted if one is named. close() removes the device.

    It is backed by memory, or by the file or device `backing`, which with `direct` it uses past the cache.
    """

    def __init__(self, filesystem=None, size=512 * MIB, number=None, backing=None, direct=False):
        if backing:
            self._memory = os.open(backing, os.O_RDWR | (os.O_DIRECT if direct else 0))
        else:
            self._memory = os.memfd_create("sonde-disk", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            os.ftruncate(self._memory, size)
        self._partitions = []
        self.number = self._add(number)
        super().__init__(f"/dev/loop{self.number}")
        self._fd = os.open(self.path, os.O_RDWR)
        config = bytearray(304)  # struct loop_config
        struct.pack_into("I", config, 0, self._memory)
        flags = _LO_FLAGS_AUTOCLEAR | _LO_FLAGS_PARTSCAN | (_LO_FLAGS_DIRECT_IO if direct else 0)
        struct.pack_into("I", config, 60, flags)
        fcntl.ioctl(self._fd, _LOOP_CONFIGURE, config)
        if filesystem:
            self.format(filesystem).mount()

    @staticmethod
    def _control(request, number):
        if not Path("/sys/class/misc/loop-control").exists():
            command("modprobe", "loop")
        with open("/dev/loop-control", "rb") as control:
            fcntl.ioctl(control, request, number)

    @classmethod
    def _add(cls, number):
        # High numbers, which losetup hands to nobody else.
        for candidate in [number] if number else random.sample(range(1000, 30000), 8):
            with contextlib.suppress(FileExistsError):
                cls._control(_LOOP_CTL_ADD, candidate)
                return candidate
        raise FileExistsError("no free loop device number")

    def partition(self, start, size):
        """Adds a partition by ioctl, which needs no partition table parser in the kernel."""
        number = len(self._partitions) + 1
        command("addpart", self.path, number, start // SECTOR, size // SECTOR)
        self._partitions.append(Disk(f"{self.path}p{number}"))
        return self._partitions[-1]

    def fail_writes(self):
        """From now on every write to the device ends in an I/O error."""
        fcntl.fcntl(self._memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)

    def close(self):
        if self._fd is None:
            return
        for partition in self._partitions:
            partition.close()
        super().close()
        os.close(self._fd)
        os.close(self._memory)
        self._fd = None
        deadline = time.monotonic() + 10
        while True:
            try:
                self._control(_LOOP_CTL_REMOVE, self.number)
                return
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)


def evict(path):
    """Writes a file out and drops it from the page cache."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(fd)
