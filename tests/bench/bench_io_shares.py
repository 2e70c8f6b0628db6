"""How much of each kind of I/O the io set charges to the right process: the table in docs/io.md."""

from harness.diskload import bytes_by, cold_file, diskwork, fio, mixed_load, trace
from harness.disks import KIB, MIB, LoopDisk
from harness.util import command
from pairing import heading

FILESYSTEMS = {"ext4": "ext4", "XFS": "xfs", "btrfs": "btrfs"}
SIZE = 32 * MIB


def work(mode, name, size, *options):
    return "load", lambda disk: diskwork("load", mode, disk / name, size, *options)


def engine(name):
    return "fio", lambda disk: fio(disk / "old", name, SIZE)


# Each has one process, by whose name it is known; the last has several.
LOADS = {
    "Buffered reads, with read-ahead": work("read", "old", SIZE),
    "Page faults": work("load", "old", SIZE),
    "`O_DIRECT` writes": work("write", "new", SIZE, "-d", "-b", 64 * KIB),
    "libaio, direct, random": engine("libaio"),
    "io_uring, direct, random": engine("io_uring"),
    "io_uring, buffered, random": engine("io_uring-buffered"),
    "Buffered writes, after the writer's exit": work("write", "new", SIZE),
    "Stores to a shared mapping": work("store", "new", SIZE),
    "Create and `fsync` (mostly journal)": work("churn", "tree", 500 * 4 * KIB, "-f"),
    "5,000 small files": work("churn", "tree", 5000, "-b", 1),
    "Deleting 2,000 files": ("rm", lambda disk: command("rm", "-r", disk / "tree")),
    "Six such processes at once": (None, lambda disk: mixed_load(disk, scale=4)),
}


def shares(filesystem, name, load):
    """Of all bytes until the filesystem is synced: those with the right origin, and with it as submitter."""
    with LoopDisk(filesystem, size=1024 * MIB) as disk:
        if name:
            cold_file(disk / "old", SIZE)
            (disk / "tree").mkdir()
        if name == "rm":
            diskwork("setup", "churn", disk / "tree", 2000 * 4 * KIB)
        disk.unmount()
        disk.mount()
        disk.sync()
        with trace(disk) as traced:
            load(disk)
            # Freezing writes out the metadata too, without the extra work of an unmount.
            command("fsfreeze", "--freeze", disk.mountpoint)
            command("fsfreeze", "--unfreeze", disk.mountpoint)
    sums = bytes_by(traced.records(), "comm", "submitter")
    right = {key: size for key, size in sums.items() if key[0] and name in (None, key[0])}
    submitted = sum(size for (comm, submitter), size in right.items() if comm == submitter)
    return 100 * sum(right.values()) / sums.total(), 100 * submitted / sums.total()


def main():
    heading("io: bytes charged to the right process, and in brackets those that it submitted itself")
    print(f"| Load | {' | '.join(FILESYSTEMS)} |\n|---|{'---|' * len(FILESYSTEMS)}")
    for title, (name, load) in LOADS.items():
        cells = ["{:.1f}% ({:.0f}%)".format(*shares(kind, name, load)) for kind in FILESYSTEMS.values()]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
