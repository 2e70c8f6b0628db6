"""Probes change nothing in the programs that they are on, whatever those do and whatever becomes of sonde."""

import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import kernel, mysql, nginx
from harness.mysql import COMMANDS, SYSTEM_LIBSSL, Server, expect, status
from harness.sonde import Daemon
from harness.util import ROOT, command, wait_until

SOURCES = ROOT / "tests/workloads/tls"
COMPILERS = {
    "fibers.c": ["cc", "-O2", "-Wl,--no-as-needed", "-lssl", "-lcrypto"],
    "thrower.cc": ["c++", "-O2", "-Wl,--no-as-needed", "-lssl", "-lcrypto"],
    "fibers.cr": ["crystal", "build", "--no-debug"],
}


@pytest.fixture
def server(cgroup):
    with Server("mariadb", cgroup, client_cgroup=cgroup, general_log=False) as started:
        yield started


@pytest.mark.parametrize("source", COMPILERS)
def test_clients_that_switch_stacks_or_throw_inside_openssl(cgroup, server, tmp_path, source):
    command(*COMPILERS[source], SOURCES / source, "-o", tmp_path / "client")
    server.sql("CREATE USER open")
    argv = server.client_command(tmp_path / "client", server.port)
    alone = command(*argv)
    assert len(set(alone.splitlines())) == 200

    settings = {"mysql.side": "client", "mysql.tls_libraries": server.tls_libraries}
    with Daemon(["mysql"], cgroup, settings) as sonde:
        assert command(*argv) == alone
        expect(sonde, COMMANDS, 200, operation="SELECT", result="ok")
        assert sonde.metrics().lost("mysql") == {}


def test_no_probe_is_a_return_probe(cgroup, server):
    settings = {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    with nginx.Nginx(cgroup), Daemon(["mysql", "nginx"], cgroup, settings) as sonde:
        probes = kernel.uprobes(sonde.pid)
    assert {probe.file for probe in probes} == {"nginx", "mariadbd", "libssl.so.3"}
    assert [probe for probe in probes if probe.on_return] == []


@pytest.mark.parametrize("how", ["renamed", "overwritten"])
def test_a_listed_library_that_is_replaced_is_followed(cgroup, server, tmp_path, how):
    mysql.replace_library_and_count(cgroup, server, tmp_path, how)


def test_a_client_keeps_its_probes_when_its_library_is_renamed_over(cgroup, server):
    library = server.tls_libraries.split(", ")[1]
    with Daemon(["mysql"], cgroup, {"mysql.side": "client", "mysql.tls_libraries": library}) as sonde:
        client = server.connect("tls", relayed=True)
        before = len(kernel.uprobes(sonde.pid))
        shutil.move(shutil.copy(SYSTEM_LIBSSL, f"{library}.new"), library)
        wait_until(lambda: len(kernel.uprobes(sonde.pid)) == 2 * before, "probes on both files")
        with server.connect("tls", relayed=True) as later:
            client.query("DO 1")
            later.query("DO 1")
        expect(sonde, COMMANDS, 2, operation="DO")
        client.command("quit")
        client.link.close()
        wait_until(lambda: len(kernel.uprobes(sonde.pid)) == before, "the old file's probes to go")


@pytest.mark.parametrize("rounds", [4, pytest.param(100, marks=pytest.mark.long)])
def test_starting_reloading_stopping_and_killing_sonde_under_load(cgroup, server, tmp_path, rounds):
    ini = tmp_path / "sonde.ini"
    server.sysbench("unix", "prepare")
    options = ["--threads=2", "--time=0", "--rate=500", "--mysql-ignore-errors=off", "run"]
    argv = server.sysbench_command("tls", *options, workload="oltp_point_select")
    settings = {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
    with nginx.Nginx(cgroup, workers=2) as site, nginx.steady_load(site):
        workers = site.workers()
        load = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
        for turn in range(rounds):
            ini.write_text("")
            sonde = Daemon(["mysql", "nginx"], cgroup, settings, file=ini)
            programs = kernel.held(sonde.pid, "prog")
            wait_until(lambda s=sonde: len(s.metrics().by(COMMANDS, "side")) == 2, "both sides' statements")
            ini.write_text("[mysql]\nring_size = 1M\n[nginx]\nring_size = 1M\n")
            if turn % 4 < 2:
                assert sonde.reload()
            else:  # It ends at some point of the reload.
                sonde.process.send_signal(signal.SIGHUP)
                time.sleep(turn % 25 * 0.02)
            sonde.stop(signal.SIGKILL if turn % 2 else signal.SIGTERM, check=not turn % 2)
            assert load.poll() is None
        assert site.workers() == workers
        with server.connect("tls") as client:
            assert set(status(client, "Aborted_c%").values()) == {0}
        load.kill()
        load.wait()
        assert not re.search(r"\[(alert|crit|emerg)\]", site.errors())
    assert programs
    wait_until(lambda: not any(kernel.exists("prog", number) for number in programs))
