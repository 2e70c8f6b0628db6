"""From the disk to the statement, and all sets in one timeline. The io set's tests cover `--peer`."""

import concurrent.futures
import itertools
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness import kernel
from harness.disks import MIB, LoopDisk, evict
from harness.mysql import INFO, Server, catch_up
from harness.nginx import Nginx
from harness.sonde import Daemon, Trace
from harness.util import ROOT, wait_until

CHARGED = "sonde_mysql_statement_io_bytes_total"
SCAN = "SELECT SUM(LENGTH(text)) FROM big"
POINT = "SELECT n FROM small WHERE n = ?"
SCHEMA = (
    "CREATE TABLE small (n INT PRIMARY KEY) ENGINE=MEMORY SELECT seq AS n FROM seq_1_to_100",
    "CREATE TABLE big (n INT PRIMARY KEY, text VARCHAR(1000)) ENGINE={engine}",
    "INSERT INTO big SELECT seq, REPEAT('x', 1000) FROM seq_1_to_30000",
)


@pytest.fixture
def disk():
    with LoopDisk("ext4") as made:
        yield made


@pytest.fixture
def server(cgroup, disk, request):
    """A table of 30 MB that is in no cache, and a buffer pool of 8."""
    engine, *options = getattr(request, "param", ["InnoDB"])
    cold = ["--innodb-buffer-pool-size=8M", "--innodb-buffer-pool-load-at-startup=0", *options]
    with Server("mariadb", cgroup, data=disk / "data", general_log=False) as started:
        started.sql(*(statement.format(engine=engine) for statement in SCHEMA))
        started.stop()
        for path in (disk / "data/shop").iterdir():
            evict(path)
        started.start(*cold).sql("SELECT 1 FROM small, big LIMIT 1", "SELECT 1 FROM big LIMIT 1")
        yield started


def thread_of(server, client):
    query = f"SELECT tid FROM information_schema.processlist WHERE id = {client.connection_id}"
    return int(server.sql(query)[0][0])


def read_bytes(server, tid):
    text = Path(f"/proc/{server.process.pid}/task/{tid}/io").read_text()
    return int(re.search(r"^read_bytes: (\d+)", text, re.MULTILINE)[1])


def scan_beside_point_selects(server):
    """Returns the scan's thread, and what the kernel says that it read."""
    with server.connect("tcp") as scanner, server.connect("tcp") as other:
        tid = thread_of(server, scanner)
        before, done = read_bytes(server, tid), threading.Event()

        def select_points():
            while not done.is_set():
                other.query("SELECT n FROM small WHERE n = 7", check=True)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            points = pool.submit(select_points)
            scanner.query(SCAN)
            done.set()
            points.result()
        assert scanner.history[-1].rows == [(b"30000000",)]
        assert len(other.history) > 1
        catch_up(scanner)
        catch_up(other)
        return tid, read_bytes(server, tid) - before


def charged(metrics, statement, **labels):
    (info,) = metrics.find(INFO, statement=statement)
    return metrics.total(CHARGED, digest=info.labels["digest"], **labels)


@pytest.mark.parametrize(
    "server",
    [["InnoDB"], ["InnoDB", "--innodb-flush-method=fsync", "--innodb-use-native-aio=0"], ["MyISAM"]],
    ids=["direct", "buffered-by-helper-threads", "buffered"],
    indirect=True,
)
def test_a_scan_is_charged_what_its_thread_read(cgroup, disk, server):
    with Daemon(["io", "mysql"], cgroup, {"io.devices": disk.name}) as sonde:
        _, read = scan_beside_point_selects(server)
        disk.quiet_stats()
        metrics = sonde.metrics()
    assert read > 0
    assert charged(metrics, SCAN, op="read") == pytest.approx(read, rel=0.05)
    assert charged(metrics, POINT) == 0
    assert metrics.total("sonde_block_io_bytes_total", op="read") > 20 * MIB


def test_records_name_the_statement_and_its_bytes(cgroup, disk, server):
    with Trace("io,mysql", "--cgroup", cgroup, "--json", "-o", f"io.devices={disk.name}") as trace:
        tid, read = scan_beside_point_selects(server)
        disk.quiet_stats()
    commands = [record for record in trace.records() if record["set"] == "mysql"]
    (scan,) = [record for record in commands if record["statement"] == SCAN]
    named = [
        record for record in trace.records() if record["set"] == "io" and record["digest"] == scan["digest"]
    ]

    assert {(record["tid"], record["statement"]) for record in named} == {(tid, SCAN)}
    assert sum(record["bytes"] for record in named if record["op"] == "read") == pytest.approx(read, rel=0.05)
    assert scan["io_bytes"] == pytest.approx(sum(record["bytes"] for record in named), rel=0.05)
    assert {record["io_bytes"] for record in commands if record["statement"] == POINT} == {0}


@pytest.mark.parametrize("server", [["MyISAM"]], indirect=True)
def test_writeback_is_charged_after_the_statement_has_ended(cgroup, disk, server):
    disk.sync()
    with (
        Daemon(["io", "mysql"], cgroup, {"io.devices": disk.name}) as sonde,
        server.connect("unix") as client,
    ):
        size = (disk / "data/shop/big.MYD").stat().st_size
        insert = client.prepare("INSERT INTO big SELECT seq + ?, REPEAT('y', 1000) FROM seq_1_to_8000")
        assert client.execute(insert, 30000).affected == 8000
        for _ in range(100):
            client.query("SELECT n FROM small WHERE n = 7")
        disk.sync()
        written = (disk / "data/shop/big.MYD").stat().st_size - size
        metrics = sonde.metrics()
    statement = "INSERT INTO big SELECT seq + ?, REPEAT(?, ?) FROM seq_1_to_8000"
    assert charged(metrics, statement, op="write") == pytest.approx(written, rel=0.05)
    assert charged(metrics, POINT) == 0


def test_the_join_can_be_turned_off_and_on_by_a_reload(cgroup, disk, server, tmp_path):
    settings = tmp_path / "sonde.ini"
    settings.write_text("[daemon]\njoin = no\n")
    with Daemon(["io", "mysql"], cgroup, {"io.devices": disk.name}, file=settings) as sonde:
        scan_beside_point_selects(server)
        assert sonde.metrics().find(CHARGED) == []

        settings.write_text("[daemon]\njoin = yes\n")
        assert sonde.reload()
        _, read = scan_beside_point_selects(server)
        assert charged(sonde.metrics(), SCAN, op="read") == pytest.approx(read, rel=0.05)


def test_all_four_sets_make_one_timeline_under_common_filters(cgroup, disk):
    def step(name, failing=False):
        """One event for each set, each begun after the one before has ended."""
        cgroup.run(["cat", disk / name], check=False, capture_output=True)
        client.query(f"SELECT {name}" if failing else f"SELECT 1 AS {name}")
        client.command("ping")
        nginx.get(f"/dead/{name}" if failing else f"/ok/{name}")

    names = [f"wanted_{n}" for n in range(20)]
    for name in (*names, "other"):
        (disk / name).write_text("x")
        evict(disk / name)
    options = ["opens,io,mysql,nginx", "--cgroup", cgroup, "--device", disk.name]
    with (
        Server("mariadb", cgroup.child("db.service")) as server,
        Nginx(cgroup.child("web.service")) as nginx,
        server.connect("tcp") as client,
        Trace(*options, "--json", "wanted_") as matching,
        Trace(*options, "--json", "-x", "wanted_") as failures,
        Trace(*options, "--unit", "db.service", "wanted_") as table,
    ):
        for name in (*names, "other"):
            step(name)
        step("wanted_missing", failing=True)

    def timeline(trace):
        return [(record["set"], re.search(r"wanted_\w+", str(record))[0]) for record in trace.records()]

    failed = [(probe_set, "wanted_missing") for probe_set in ("opens", "mysql", "nginx")]
    steps = [(probe_set, name) for name in names for probe_set in ("opens", "io", "mysql", "nginx")]
    assert timeline(matching) == steps + failed
    assert all(a["time"] <= b["time"] for a, b in itertools.pairwise(matching.records()))
    assert timeline(failures) == failed
    _header, *lines = table.output.splitlines()
    assert len(lines) == len(names) + 1
    assert all("SELECT" in line for line in lines)


def with_threads(trace):
    """The threads that have an entry in the kernel's table of activities, and what each is doing."""
    entries = kernel.dump(trace.pid, "thread_contexts")
    return {entry["key"]: entry["value"]["activity"] for entry in entries}


@pytest.mark.parametrize("ending", ["broken", "closed", "answered-by-another", "thread-exits"])
def test_a_statement_does_not_stay_with_its_thread(cgroup, ending):
    ours, theirs = socket.socketpair()
    with LoopDisk() as disk, Trace("io,mysql", "--cgroup", cgroup, "--json", "--device", disk.name) as trace:
        argv = [
            sys.executable,
            ROOT / "tests/workloads/quitting_server.py",
            theirs.fileno(),
            ending,
            disk.path,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        server = cgroup.popen(argv, pass_fds=[theirs.fileno()], **pipes)
        theirs.close()
        ours.send(b"\x05\0\0\0\x03DO 1")
        ours.recv(100)
        ours.send(b"\x05\0\0\0\x03DO a")
        tid = int(server.stdout.readline())
        assert with_threads(trace)[tid]
        if ending == "broken":
            ours.close()
        server.stdin.write(b"\n")
        server.stdout.readline()
        if ending == "closed":
            wait_until(lambda: not with_threads(trace)[tid], "the sweep to find the socket closed")
        if ending == "thread-exits":
            wait_until(lambda: not Path(f"/proc/{server.pid}/task/{tid}").exists())
            assert tid not in with_threads(trace)
        server.communicate(b"\n\n")
    reads = [(record["sector"], record["statement"]) for record in trace.records() if record["set"] == "io"]
    assert reads == [(0, "DO a"), (2048, None)][: 1 if ending == "thread-exits" else 2]


@pytest.mark.long
def test_more_statements_at_once_than_the_table_of_threads_holds(cgroup, disk):
    (disk / "block").write_bytes(bytes(4096))
    disk.sync()
    settings = {"io.devices": disk.name, "mysql.max_connections": 10_000, "mysql.decode_tls": "no"}
    program = [sys.executable, "-IS", ROOT / "tests/workloads/many_statements.py", disk / "block"]
    with Daemon(["io", "mysql"], cgroup, settings | {"mysql.ring_size": "32M"}) as sonde:
        cgroup.run([*program, 8500])
        full = sonde.metrics()
        cgroup.run([*program, 100])
        later = sonde.metrics()
    charged, lost = full.total(CHARGED) // 4096, full.lost("mysql")
    assert lost.keys() == {"map_full"}
    assert lost["map_full"] >= 8500 - 8192
    assert charged + lost["map_full"] == 8500
    assert later.total(CHARGED) // 4096 == charged + 100
    assert later.lost("mysql") == lost
