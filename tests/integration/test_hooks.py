"""sonde takes hooks and memory only where there is something to see, and loses nothing by that."""

import os
import subprocess
import sys

import pytest

from harness import backends, kernel, sonde
from harness.mysql import COMMANDS, Server
from harness.sonde import SETS, Daemon, Trace
from harness.util import ROOT, wait_until, workload

MIB = 1 << 20
SOCKET_HOOKS = {"sock_send_length", "sock_recv_length"}


def with_hooks(choice):
    return os.environ | {"SONDE_HOOKS": choice}


def doctor(cgroup, hooks):
    arguments = sonde.overrides(["nginx", "mysql", "postgres"], cgroup)
    return sonde.run("doctor", "-c", "/dev/null", *arguments, env=with_hooks(hooks))


@pytest.mark.parametrize(("hooks", "name"), [("auto", "sock_recv_length"), ("syscalls", "sys_exit")])
def test_doctor_names_the_hooks_that_the_kernel_shows(cgroup, hooks, name):
    lines = [line for line in doctor(cgroup, hooks).stdout.splitlines() if line.startswith("  hooks ")]
    assert len(lines) == 3
    assert all(name in line for line in lines)
    with Daemon(set(SETS) - {"opens"}, cgroup, env=with_hooks(hooks)) as daemon:
        attached = set(kernel.tracepoints(daemon.pid))
    assert attached & {"sys_enter", "sys_exit", *SOCKET_HOOKS} == (
        SOCKET_HOOKS if hooks == "auto" else {"sys_exit"}
    )


def test_an_unknown_choice_of_hooks_is_refused(cgroup):
    done = doctor(cgroup, "fast")
    assert done.returncode == 1
    assert 'SONDE_HOOKS is "fast" in the environment; expected auto or syscalls' in done.stdout


@pytest.mark.parametrize("hooks", ["auto", "syscalls"])
def test_calls_that_end_early_or_are_anothers(cgroup, hooks):
    with Trace(
        "mysql", "--cgroup", cgroup, "--json", "-o", "mysql.side=both", env=with_hooks(hooks)
    ) as trace:
        cgroup.run([workload("unfinished_calls")])
    rows = {side: [r["rows"] for r in trace.records() if r["side"] == side] for side in ("server", "client")}
    assert rows == {"server": [1, 2, 3], "client": [1, 2, 3, 4]}
    assert {record["statement"].removesuffix(" ...") for record in trace.records()} == {"DO ?"}


def ring_sizes(daemon):
    return sorted(
        int(m["max_entries"]) for m in kernel.held(daemon.pid, "map").values() if m["map_type"] == "27"
    )


def test_a_flood_from_an_unannounced_server_loses_nothing_while_the_ring_grows(cgroup):
    """Its events would fill the first ring 30 times."""
    count = 50_000
    with Daemon(["mysql"], cgroup) as daemon:
        assert ring_sizes(daemon)[-1] == MIB // 4
        argv = [sys.executable, ROOT / "tests/workloads/pairs.py", 10, 10]
        cgroup.run(argv, input=f"{count}\n", text=True, stdout=subprocess.DEVNULL)
        metrics = daemon.metrics()
        assert ring_sizes(daemon)[-1] == 4 * MIB
    assert metrics.total(COMMANDS) == count
    assert metrics.lost("mysql") == {}


def test_sets_with_nothing_to_watch_hold_little(cgroup):
    with Daemon(["nginx", "mysql", "postgres"], cgroup) as daemon:
        assert max(ring_sizes(daemon)) == MIB // 4
        assert sum(int(m["memlock"]) for m in kernel.held(daemon.pid, "map").values()) < 9 * MIB


def test_links_have_hooks_only_while_there_is_an_nginx(cgroup):
    def hooked():
        return kernel.tracepoints(daemon.pid).count("sock_recv_length")

    with (
        Server("mariadb", cgroup) as database,
        backends.App(cgroup, database, "php") as app,
        Daemon(["nginx", "mysql"], cgroup, env=with_hooks("auto")) as daemon,
    ):
        assert hooked() == 1
        with app.nginx(cgroup) as site:
            daemon.wait_for_log("nginx: watching")
            assert hooked() == 2
            made = backends.load(site, 20)
            backends.wait_for_rest(cgroup)
            assert daemon.metrics().by(backends.LINKS, "link") == {"linked": len(made)}
        wait_until(lambda: hooked() == 1, "the hooks to go")
