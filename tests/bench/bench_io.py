"""What the io set adds to a direct read and to a buffered write, beside libbpf-tools' biolatency."""

import contextlib
import functools
import signal
import statistics
import subprocess
import tempfile
import time

from harness.cgroup import Cgroup
from harness.diskload import OPERATIONS, cold_file
from harness.disks import KIB, MIB, LoopDisk
from harness.sonde import Daemon
from harness.util import command, workload
from pairing import ALL_SETS, OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report, running, toggled

READS, WRITES = 100, 500
ROUNDS, CYCLES, BURSTS = 401, 21, 5
# The other sets cannot be scoped by device, so with them on, the loads run in a cgroup.
SCOPE = Cgroup() if ALL_SETS else None


@contextlib.contextmanager
def bursts(mode, path, count, cgroup=SCOPE):
    """Gives a function that runs one burst and returns microseconds an operation."""
    argv = pinned(WORK_CPU, [workload("diskburst"), mode, path, count])
    argv = cgroup.command(argv) if cgroup else argv
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def burst():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline()) / 1000

        yield burst


def sonde(disk, keep="24h"):
    settings = {"io.devices": disk.name, "events.keep": keep}
    return Daemon(running("io"), SCOPE, settings, prefix=pinned(OTHER_CPU))


@contextlib.contextmanager
def biolatency(disk):
    argv = pinned(OTHER_CPU, ["stdbuf", "-oL", "biolatency", "-d", disk.name])
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Tracing"), "biolatency did not start"
            yield
        finally:
            process.send_signal(signal.SIGINT)
            histogram = process.stdout.read()
    assert "*" in histogram, "biolatency saw no I/O"


@contextlib.contextmanager
def nothing():
    """Takes about as long to start as a tracer."""
    time.sleep(0.1)
    yield


def direct_reads():
    """Both tracers run at once, each on a device of its own, so that their bursts can take turns."""
    heading("io: added to a 4 KiB direct read (ext4 on a loop device in memory)")
    with contextlib.ExitStack() as stack:
        disks = {name: stack.enter_context(LoopDisk("ext4")) for name in ("sonde", "peer", "none", "noise")}
        readers = {
            name: stack.enter_context(bursts("read", cold_file(disk / "read", MIB), READS))
            for name, disk in disks.items()
        }
        with sonde(disks["sonde"]) as daemon, biolatency(disks["peer"]):
            samples = paired(readers, ROUNDS)
            assert daemon.metrics().total(OPERATIONS, comm="diskburst") >= ROUNDS * READS
        peer = samples.added("peer", "none")
        report("the read on a device that neither watches", samples.median("none"), "us")
        report("noise floor", samples.added("noise", "none"), "us")
        report("biolatency", peer, "us")
        report("sonde", samples.added("sonde", "none"), "us", at_most=round(0.7 * peer, 3))

        # That left out what each pays to find that a device is not its own. This has it all, and more noise.
        reader, disk = readers["sonde"], disks["sonde"]
        report("attached against detached: noise floor", toggled(reader, nothing, CYCLES, BURSTS), "us")
        for name, tracer in (("biolatency", biolatency), ("sonde", sonde)):
            attach = functools.partial(tracer, disk)
            report(f"attached against detached: {name}", toggled(reader, attach, CYCLES, BURSTS), "us")


def join_cost():
    heading("io: added to a 4 KiB direct read by the join, with the mysql set on")
    readers = {}
    with contextlib.ExitStack() as stack:
        for join in ("yes", "no"):
            disk, scope = stack.enter_context(LoopDisk("ext4")), stack.enter_context(Cgroup())
            readers[join] = stack.enter_context(bursts("read", cold_file(disk / "read", MIB), READS, scope))
            settings = {"io.devices": disk.name, "daemon.join": join}
            stack.enter_context(Daemon(["io", "mysql"], scope, settings, prefix=pinned(OTHER_CPU)))
        report("on against off", paired(readers, ROUNDS).added("yes", "no"), "us")


def summary_cost():
    heading("io: added by the summary of files, against keep = 0")
    with contextlib.ExitStack() as stack:
        reads, writes, daemons = {}, {}, {}
        for name, keep in (("on", "24h"), ("off", "0"), ("noise", "0")):
            disk, scope = stack.enter_context(LoopDisk("ext4")), stack.enter_context(Cgroup())
            reads[name] = stack.enter_context(bursts("read", cold_file(disk / "read", MIB), READS, scope))
            writes[name] = stack.enter_context(bursts("write", disk / "write", WRITES, scope))
            settings = {"io.devices": disk.name, "events.keep": keep}
            daemons[name] = stack.enter_context(Daemon(["io"], scope, settings, prefix=pinned(OTHER_CPU)))
        samples = paired(reads, 5 * ROUNDS)
        assert daemons["on"].events("--top", "/read$")[0]["read_bytes"] >= 5 * ROUNDS * READS * 4 * KIB
        report("a 4 KiB direct read: noise floor", samples.added("noise", "off"), "us")
        report("a 4 KiB direct read", samples.added("on", "off"), "us", at_most=0.2)
        samples = paired(writes, ROUNDS)
        report("a buffered 4 KiB write: noise floor", samples.added("noise", "off"), "us")
        report("a buffered 4 KiB write", samples.added("on", "off"), "us")


def buffered_writes(disk, filesystem):
    heading(f"io: added to a buffered 4 KiB write to a new page ({filesystem})")
    # The same writes to tmpfs pass none of sonde's hooks, so dividing by them takes out the machine's drift.
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm") as unwatched,
        bursts("write", disk / "write", WRITES) as burst,
        bursts("write", unwatched.name, WRITES) as reference,
    ):

        def ratio():
            return burst() / reference()

        report("the write alone", statistics.median(burst() for _ in range(21)), "us")
        percent = 100 / statistics.median(ratio() for _ in range(21))
        report("noise floor", percent * toggled(ratio, nothing, CYCLES, BURSTS), "%")
        report("sonde", percent * toggled(ratio, lambda: sonde(disk), CYCLES, BURSTS), "%", at_most=4)


def own_cost(disk, keep):
    heading(f"io: sonde's own CPU, with keep = {keep}")
    disk.tune("nomerges", 2)
    cold_file(disk / "read", 4 * MIB)
    load = [
        "fio",
        "--name=job",
        f"--filename={disk / 'read'}",
        "--rw=randread",
        f"--bs={4 * KIB}",
        "--direct=1",
    ]
    load += ["--ioengine=io_uring", "--iodepth=64", "--iodepth_batch=32", "--time_based", "--runtime=3"]
    with sonde(disk, keep) as daemon:
        before = cpu_ns(daemon.pid)
        command(*pinned(WORK_CPU, SCOPE.command(load) if SCOPE else load))
        metrics = daemon.metrics()
        spent = cpu_ns(daemon.pid) - before
    events = metrics.total(OPERATIONS)
    report("requests a second", events / 3, "/s")
    report("events lost", sum(metrics.lost("io").values()), "", at_most=0)
    report("for each request", spent / events / 1000, "us", at_most=0.25)


def main():
    direct_reads()
    join_cost()
    summary_cost()
    with LoopDisk("ext4") as disk:
        buffered_writes(disk, "ext4")
        own_cost(disk, "24h")
        own_cost(disk, "0")
    with LoopDisk("xfs") as disk:
        buffered_writes(disk, "XFS")


if __name__ == "__main__":
    with SCOPE or contextlib.nullcontext():
        main()
