"""`sonde trace io`: its table, filters, stacks, live views and peers."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from harness import sonde
from harness.diskload import bytes_by, cold_file, diskwork, trace
from harness.disks import KIB, MIB, SECTOR, LoopDisk
from harness.sonde import Trace
from harness.util import command, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Stores each upload in a file named after its sender, after a pause if it is asked for one.
FILE_SERVER = """
import socket, sys, time
listener = socket.socket(fileno=int(sys.argv[1]))
while True:
    client, (address, _) = listener.accept()
    with client, open(address, "wb", buffering=0) as upload:
        while data := client.recv(65536):
            if data == b"pause":
                time.sleep(1.2)
            upload.write(data)
"""


@pytest.fixture
def disk():
    with LoopDisk("ext4") as made:
        yield made


def test_the_table_shows_origin_and_submitter_side_by_side(disk):
    with Trace("io", "--device", disk.path, "report") as traced:
        pid = diskwork("author", "write", disk / "report\033[2J", 8 * KIB)
        diskwork("author", "write", disk / "other", 8 * KIB)
        disk.sync()
    heading, row = (line.split() for line in traced.output.splitlines())
    columns = dict(zip(heading, row, strict=True))
    assert columns.pop("SUBMITTER").startswith("kworker")
    assert (
        columns.items()
        >= {
            "PID": str(pid),
            "COMM": "author",
            "DEVICE": disk.name,
            "OP": "write",
            "BYTES": "8192",
            "CAUSE": "writeback",
            "SYSCALL": "write",
            "FILE": f"{disk.mountpoint}/report\\x1b[2J",
        }.items()
    )


def test_a_record_has_the_sector_and_a_latency_within_the_call():
    with LoopDisk() as disk, trace(disk) as traced:
        began = time.monotonic()
        pid = diskwork("reader", "read", disk.path, 4 * KIB, "-d", "-o", MIB)
        took = time.monotonic() - began
    [record] = traced.records()
    assert 0 < record["duration_seconds"] < took
    expected = {
        "pid": pid,
        "tid": pid,
        "uid": 0,
        "sector": MIB // SECTOR,
        "bytes": 4 * KIB,
        "submitter": "reader",
    }
    assert (
        record.items()
        >= (expected | dict.fromkeys(["error", "stack", "peer", "digest", "statement"])).items()
    )


def test_sectors_keeps_what_touches_the_range():
    with LoopDisk() as disk, trace(disk, "--sectors", "15-32") as traced:
        diskwork("reader", "read", disk.path, 64 * KIB, "-d")
    assert [record["sector"] for record in traced.records()] == [8, 16, 24, 32]


def test_process_filters_select_the_origin_and_not_the_submitter(disk):
    script = 'read -r _ && exec dd if=/dev/zero of="$0" bs=64k count=16 status=none'
    with (
        subprocess.Popen(["sh", "-c", script, disk / "dd"], stdin=subprocess.PIPE) as waiting,
        trace(disk, "-p", waiting.pid) as by_pid,
        trace(disk, "-n", "anted") as by_name,
        trace(disk, "-n", "kworker") as by_submitter,
    ):
        waiting.communicate(b"go\n")
        diskwork("wanted", "write", disk / "file", 2 * MIB)
        diskwork("other", "write", disk / "file", 2 * MIB, "-o", 2 * MIB)
        disk.sync()
    assert bytes_by(by_pid.records(), "comm", cause="writeback") == {"dd": MIB}
    assert bytes_by(by_name.records(), "comm", cause="writeback") == {"wanted": 2 * MIB}
    assert {record["comm"] for record in by_name.records()} == {"wanted"}
    assert by_submitter.records() == []


def test_paths_are_as_a_container_sees_them(disk):
    for name in ("lower", "upper", "work", "merged"):
        (disk / name).mkdir()
    layers = f"lowerdir={disk / 'lower'},upperdir={disk / 'upper'},workdir={disk / 'work'}"
    deep = "/".join(["directory" * 20] * 12)
    script = 'mount -t overlay -o "$0" overlay /mnt && mkdir -p "/mnt/$1" && echo text > "/mnt/$1/file"'
    with trace(disk) as traced:
        command("unshare", "-m", "sh", "-c", script, layers, deep)
        disk.sync()
    assert bytes_by(traced.records(), "file", cause="writeback") == {f"/mnt/{deep}/file": 4 * KIB}


def functions(record, where):
    return [frame.split("+")[0] for frame in record["stack"] if f"[{where}" in frame]


@pytest.mark.parametrize("exited", [False, True])
def test_stacks_are_those_of_the_origin(disk, exited):
    cold_file(disk / "old", 4 * KIB)
    with trace(disk, "--stack") as traced:
        # Stopped, it learns of the processes only after they have gone.
        if exited:
            traced.process.send_signal(signal.SIGSTOP)
        diskwork("reader", "read", disk / "old", 4 * KIB)
        diskwork("writer", "pwrite", disk / "new", 4 * KIB)
        disk.sync()
    [read] = [record for record in traced.records() if record["file"] == str(disk / "old")]
    [write] = [record for record in traced.records() if record["file"] == str(disk / "new")]
    assert "vfs_read" in functions(read, "kernel")
    assert "vfs_write" in functions(write, "kernel")
    assert not [name for name in functions(write, "kernel") if "bpf" in name]
    assert "pwrite" in functions(write, "libc")[0]
    assert "work" in functions(write, "diskwork")


def test_top_shows_bytes_by_origin_and_file_as_they_come(disk):
    cold_file(disk / "old", 2 * MIB)
    with Trace("io", "--device", disk.name, "--top") as traced:
        reader = diskwork("reader", "read", disk / "old", 2 * MIB)
        wait_until(lambda: "reader" in traced.output, "a live table")
        writer = diskwork("writer", "write", disk / "new", 4 * MIB)
        disk.sync()
    rows = [line.split() for line in traced.output.rsplit("FILE", 1)[1].splitlines()]
    totals = [row[:2] + row[4:] for row in rows if row and row[-1].startswith("/")]
    assert sorted(totals, key=lambda row: row[1]) == [
        [str(reader), "reader", "2.00M", "0B", str(disk / "old")],
        [str(writer), "writer", "0B", "4.00M", str(disk / "new")],
    ]


def test_the_histogram_holds_every_request():
    with LoopDisk() as disk, Trace("io", "--device", disk.name, "--histogram") as traced:
        diskwork("reader", "read", disk.path, 123 * 4 * KIB, "-d")
    rows = [line for line in traced.output.rsplit("io latency", 1)[1].splitlines() if "|" in line]
    assert sum(int(row.split("|")[0].split()[-1]) for row in rows) == 123


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--device", "nosuchdisk"], 1, "no block device nosuchdisk"),
        (["--device", "/dev/null"], 1, "/dev/null is not a block device"),
        (["--device", "nosuchdisk", "--sectors", "9-1"], 2, "FROM-TO"),
    ],
)
def test_bad_options_are_explained(options, status, message):
    done = sonde.run("trace", "io", *options)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def upload(port, source, data):
    """Returns the client's own address, once the server has stored it all."""
    with socket.create_connection(("127.0.0.1", port), source_address=(source, 0)) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
        return "{}:{}".format(*client.getsockname())


def test_each_upload_carries_its_peer_through_writeback(disk, cgroup):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        trace(disk, "--peer", "--cgroup", cgroup) as traced,
    ):
        port, fd = listener.getsockname()[1], listener.fileno()
        server = cgroup.popen([sys.executable, "-c", FILE_SERVER, fd], pass_fds=[fd], cwd=disk.mountpoint)
        first = upload(port, "127.0.0.2", bytes(3 * MIB))
        second = upload(port, "127.0.0.3", bytes(5 * MIB))
        upload(port, "127.0.0.4", b"pause")
        server.kill()
        server.wait()
        disk.sync()
    assert bytes_by(traced.records(), "file", "peer", device=disk.name, cause="writeback") == {
        (str(disk / "127.0.0.2"), first): 3 * MIB,
        (str(disk / "127.0.0.3"), second): 5 * MIB,
        (str(disk / "127.0.0.4"), None): 4 * KIB,
    }
