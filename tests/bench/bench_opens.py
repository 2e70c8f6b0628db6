"""What the opens set adds to an open and close, beside libbpf-tools' opensnoop and a bpftrace count."""

import contextlib
import json
import os
import subprocess

from harness import opens
from harness.cgroup import Cgroup
from harness.sonde import Daemon, Trace
from harness.util import wait_until
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, pinned, report, running, toggled

BURST = 2000


@contextlib.contextmanager
def peer(argv, hooks):
    """Runs a peer, with a tracefs of its own, and waits until it has attached to that many tracepoints."""
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing && exec "$@"', "-"]

    def attached():
        assert process.poll() is None, f"{argv} failed"
        listed = json.loads(subprocess.check_output(["bpftool", "-j", "perf"]))
        return (
            sum(hook["pid"] == process.pid and "sys_" in hook.get("tracepoint", "") for hook in listed)
            >= hooks
        )

    argv = pinned(OTHER_CPU, mounted + argv)
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(attached, "the peer to attach")
            yield process
        finally:
            process.kill()


def main(cgroup, stage):
    bursts = opens.Bursts(cgroup, stage, pinned(WORK_CPU))
    pid, on_other = bursts.process.pid, pinned(OTHER_CPU)
    count = f"tracepoint:syscalls:sys_exit_openat /pid == {pid}/ {{ @[comm, args->ret < 0] = count(); }}"
    tracers = {
        "nothing (the noise floor)": contextlib.nullcontext,
        "sonde run": lambda: Daemon(running("opens"), cgroup, prefix=on_other),
        "sonde run, with a watch": lambda: Daemon(
            ["opens"], cgroup, {"opens.watch.a": "/etc/*"}, prefix=on_other
        ),
        "bpftrace count": lambda: peer(["bpftrace", "-e", count], 1),
        "sonde trace opens": lambda: Trace("opens", "-p", pid, prefix=on_other, stdout=subprocess.DEVNULL),
        "opensnoop": lambda: peer(["opensnoop", "-p", pid], 2),
    }

    heading("opens: CPU time added to an open and close")
    report("untraced", min(bursts.run(BURST) for _ in range(20)) / 1000, "us")
    added = {}
    for name, tracer in tracers.items():
        added[name] = toggled(lambda: bursts.run(BURST), tracer, cycles=20, bursts=5)
        report(name, added[name] / 1000, "us")
    report("sonde run / bpftrace count", added["sonde run"] / added["bpftrace count"], "x", at_most=0.7)
    report(
        "sonde trace opens / opensnoop", added["sonde trace opens"] / added["opensnoop"], "x", at_most=0.25
    )

    heading("opens: the tracer's own CPU time for each event")
    for name in list(tracers)[1:]:
        with tracers[name]() as tracer:
            before = cpu_ns(tracer.pid)
            bursts.run(500_000)
            report(
                name,
                (cpu_ns(tracer.pid) - before) / 500_000 / 1000,
                "us",
                at_most=0.25 if name == "sonde run" else None,
            )


if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    with opens.stage() as directory, Cgroup() as scope:
        main(scope, directory)
