"""ext4's journalling modes and btrfs, against /proc/diskstats and what each process is known to do."""

import os

import pytest

from harness.diskload import (
    BYTES,
    data_written,
    diskwork,
    exactly_as_diskstats,
    finish,
    sized_file,
    start,
    unexpected_losses,
    watch,
)
from harness.disks import KIB, MIB, LoopDisk
from harness.util import command

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Options of mkfs, and of mount.
EXT4_MODES = {
    "ordered": ([], "data=ordered"),
    "writeback": ([], "data=writeback"),
    "journal": ([], "data=journal"),
    "journal-small": (["-Jsize=4"], "data=journal"),  # so that writers must checkpoint it
    "async-commit": ([], "data=writeback,journal_async_commit"),
    "fast-commit": (["-Ofast_commit"], "data=ordered"),
    "nodelalloc": ([], "nodelalloc"),
    "none": (["-O^has_journal"], "defaults"),
}


@pytest.mark.parametrize("mode", EXT4_MODES)
def test_each_journalling_mode_of_ext4(mode):
    features, options = EXT4_MODES[mode]
    written = {
        "large": 16 * MIB,
        "front": 4 * MIB,
        "back": 8 * MIB,
        "mapper": 2 * MIB,
        "small": 4 * MIB,
        "careful": 400 * KIB,
    }
    with LoopDisk() as disk:
        disk.format("ext4", *features).mount(f"noatime,{options}")
        shared = sized_file(disk / "shared", 12 * MIB)
        disk.sync()
        with watch(disk) as sonde:
            with exactly_as_diskstats(sonde, disk):
                finish(
                    start("large", "write", disk / "large", written["large"], "-b", 64 * KIB),
                    start("front", "pwrite", shared, written["front"]),
                    start("back", "pwrite", shared, written["back"], "-o", written["front"]),
                    start("mapper", "store", disk / "map", written["mapper"]),
                    start("small", "churn", disk.mountpoint, written["small"]),
                    start("careful", "churn", disk.mountpoint, written["careful"], "-f"),
                )
                disk.unmount()
            metrics = sonde.metrics()
    everything, data = metrics.by(BYTES, "comm"), data_written(metrics)
    assert sum(everything[comm] for comm in written) >= 0.99 * everything.total(), everything
    # A commit may write a large folio out while it is being stored to, and then it is written twice.
    data["mapper"] = min(data["mapper"], written["mapper"])
    assert {comm: data[comm] for comm in written} == pytest.approx(written, rel=0.02)
    if "data=journal" in options:
        journal = metrics.by(BYTES, "comm", cause="journal")
        assert all(journal[comm] > 0.8 * written[comm] for comm in ("large", "front", "back", "small")), (
            journal
        )
    assert not unexpected_losses(metrics)


def test_an_external_journal():
    with LoopDisk(size=32 * MIB) as journal, LoopDisk() as disk:
        command("mkfs.ext4", "-qF", "-b4096", "-Ojournal_dev", journal.path)
        disk.format("ext4", f"-Jdevice={journal.path}").mount(f"noatime,journal_path={journal.path}")
        with watch(disk, journal) as sonde, exactly_as_diskstats(sonde, journal):
            diskwork("careful", "churn", disk.mountpoint, 400 * KIB, "-f")
            written = sonde.metrics().by(BYTES, "comm", device=journal.name)
    assert written["careful"] >= 0.99 * written.total()


@pytest.mark.parametrize(
    ("size", "cold"), [(1, False), (8 * KIB, False), (8 * KIB, True)], ids=["inline", "extents", "cold"]
)
def test_btrfs_charges_small_files_and_deletions_to_their_process_alone(size, cold):
    with LoopDisk("btrfs", size=1024 * MIB) as disk:
        (disk / "tree").mkdir()
        disk.sync()
        with watch(disk) as sonde:
            for comm, load in (
                ("maker", lambda: diskwork("maker", "churn", disk / "tree", 5000 * size, "-b", size)),
                ("second", lambda: diskwork("second", "churn", disk.mountpoint, 5000 * size, "-b", size)),
                ("rm", lambda: command("rm", "-r", disk / "tree")),
            ):
                if cold and comm == "rm":
                    disk.unmount()
                    disk.mount()
                    disk.sync()
                before = sonde.metrics().by(BYTES, "comm")
                with exactly_as_diskstats(sonde, disk):
                    load()
                    disk.sync()
                added = sonde.metrics().by(BYTES, "comm") - before
                assert added[comm] >= 0.95 * added.total(), added
                assert set(added) <= {comm, "sync", None}
