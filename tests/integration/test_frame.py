"""What sets share: one capture for several protocols, sinks, services, and the order of includes."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import sys

import pytest

from harness import kernel, mysql, nginx, opens
from harness.cgroup import Cgroup
from harness.diskload import diskwork
from harness.disks import KIB, LoopDisk
from harness.mysql import COMMANDS, Server, catch_up
from harness.nginx import Nginx, assert_matches_log
from harness.sonde import SETS, Daemon
from harness.util import ROOT, SONDE, command, wait_until

EXTENDED = SONDE.parent / "tests/sonde-extended"
ANSWERS = "sonde_ping_answers_total"


class Pings:
    """A server in the cgroup, and one connection to it from the test's own process."""

    def __init__(self, cgroup, directory, tls=False):
        library = shutil.copy(mysql.SYSTEM_LIBSSL, directory)
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            argv = [sys.executable, ROOT / "tests/workloads/ping_server.py", listener.fileno()]
            argv = ["env", f"LD_PRELOAD={library}", *argv, *([nginx.certificate()] if tls else [])]
            self.process = cgroup.popen(argv, pass_fds=[listener.fileno()], stdout=subprocess.PIPE)
            self.process.stdout.readline()
            self.link = socket.create_connection(listener.getsockname())
        if tls:
            self.link = ssl._create_unverified_context().wrap_socket(self.link)

    def ask(self, *words):
        """Returns once the server has finished the last answer, as it must have to take the next request."""
        for word in (*words, ""):
            self.link.send(f"PING {word}\n".encode() if word else b"WAIT\n")
            assert self.link.recv(100) == (b"FAIL\n" if word == "fail" else b"PONG\n")


def extended(sets, cgroup, settings=None, **options):
    return Daemon(sets, cgroup, settings, program=EXTENDED, **options)


def programs(sonde):
    listing = json.loads(command("bpftool", "-j", "prog", "show"))
    return [program.get("name") for program in listing if program["id"] in kernel.held(sonde.pid, "prog")]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_two_protocols_share_one_capture(cgroup, tmp_path, transport):
    with Server("mariadb", cgroup) as server, extended(["mysql"], cgroup) as sonde:
        pings = Pings(cgroup, tmp_path, tls=transport == "tls")
        wait_until(lambda: sonde.metrics().total("sonde_probe_set_targets", set="ping", state="attached"))
        pings.ask()  # the server's first read began before its probes were in place
        with server.connect(transport) as client:
            for _ in range(50):
                client.query("SELECT 'PING'")
                pings.ask("ok", "fail", "ok")
            catch_up(client)
            metrics = sonde.metrics()
        loaded = programs(sonde)
    plain = "tls" if transport == "tls" else "plain"
    assert metrics.by(ANSWERS, "result", "transport") == {("ok", plain): 100, ("failed", plain): 50}
    assert metrics.total(COMMANDS, command="query") == 50
    assert metrics.lost("mysql") == metrics.lost("ping") == {}
    assert loaded.count("capture_entry") == loaded.count("tls_return") == 1
    assert metrics.total("sonde_ping_spare13") == 13


def test_a_protocol_misses_nothing_while_another_comes_and_goes(cgroup, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("[mysql]\nenabled = no\n")
    others = {f"{name}.enabled": "no" for name in SETS if name != "mysql"}
    with (
        Server("mariadb", cgroup) as server,
        extended(None, cgroup, others, file=ini) as sonde,
        server.connect("tcp") as client,
    ):
        pings = Pings(cgroup, tmp_path)
        for turn in (1, 2):
            # Enough for the capture to conclude that nobody wants this socket.
            for _ in range(20):
                client.query("SELECT 1")
            pings.link.send(b"PING slow\n")
            ini.write_text("[mysql]\nenabled = yes\n")
            assert sonde.reload()
            assert pings.link.recv(100) == b"PONG\n"
            pings.ask("ok")
            for _ in range(5):
                client.query("SELECT 2")
            catch_up(client)
            metrics = sonde.metrics()
            assert (metrics.total(COMMANDS, command="query"), metrics.total(ANSWERS)) == (5, 2 * turn)
            ini.write_text("[mysql]\nenabled = no\n")
            assert sonde.reload()


def test_a_sink_gets_the_records_that_it_wishes_for_while_all_is_counted(cgroup, tmp_path):
    with (
        LoopDisk() as disk,
        Server("mariadb", cgroup.child("db.service")) as server,
        Nginx(cgroup.child("web.service")) as site,
        server.connect("tcp") as client,
        extended(SETS, cgroup, {"io.devices": disk.name, "opens.keep_errors": "ENOTDIR"}) as sonde,
    ):
        pings = Pings(cgroup, tmp_path)
        for _ in range(10):
            site.get("/ok")
            client.query("SELECT 1")
            pings.ask("ok")
        site.get("/dead?secret", "/sleep/150")
        client.query("SELECT 'secret' FROM missing")
        client.query("SELECT SLEEP(0.15)")
        catch_up(client)
        pings.ask("fail", "slow")
        cgroup.child("cat.service").run(["cat", "/dev/null", "/dev/null/x"], check=False, capture_output=True)
        diskwork("reader", "read", disk.path, 8 * KIB, "-d", cgroup=cgroup)
        disk.fail_writes()
        cgroup.run(["dd", "if=/dev/zero", f"of={disk.path}", "bs=4k", "count=1", "oflag=direct"], check=False)
        metrics = assert_matches_log(sonde, site)
        records = sonde.records()

    def taken(name, *keys, **where):
        chosen = [record for record in records if record["set"] == name and where.items() <= record.items()]
        # Block I/O is submitted before anyone knows how it will end, so only a trace pays for the thread.
        assert all(bool(record["tid"]) == (name != "io") for record in chosen)
        return [tuple(record[key] for key in keys) for record in chosen]

    assert taken("nginx", "unit", "uri", "status") == [
        ("web.service", "/dead", 502),
        ("web.service", "/sleep/150", 200),
    ]
    assert taken("mysql", "statement", "error_code") == [
        ("SELECT ? FROM missing", 1146),
        ("SELECT SLEEP(?)", None),
    ]
    assert taken("ping", "result") == [("failed",), ("ok",)]
    assert taken("io", "error", op="write") == [("EIO",)]
    opens = metrics.by("sonde_file_opens_total", "result", unit="cat.service")
    assert taken("opens", "path", unit="cat.service", error="ENOTDIR") == [("/dev/null/x",)]
    assert len(taken("opens", unit="cat.service")) == opens["ENOTDIR"] and opens["ok"] > 0
    assert (metrics.total(COMMANDS, command="query"), metrics.total(ANSWERS)) == (12, 12)
    assert metrics.total("sonde_block_io_bytes_total", comm="reader") == 8 * KIB
    assert "secret" not in sonde.output + metrics.text


def test_a_service_starts_with_its_first_set_and_stops_with_its_last(cgroup, tmp_path):
    ini = tmp_path / "sonde.ini"
    marks = {"names": "sonde_mkdir", "activities": "activity_exit", "capture": "tls_return"}
    steps = [
        (["opens"], {"names"}),
        (["mysql"], {"names", "activities", "capture"}),
        (["io"], {"names", "activities"}),
        ([], set()),
    ]
    ini.write_text("")
    with Daemon(None, cgroup, file=ini) as sonde:
        for sets, services in steps:
            ini.write_text("".join(f"[{name}]\nenabled = {name in sets}\n" for name in SETS))
            assert sonde.reload()
            loaded = programs(sonde)
            assert {service for service, program in marks.items() if program in loaded} == services


def test_sets_keep_their_scope_when_a_service_that_failed_is_tried_again(cgroup, stage):
    # The first thread's first look for the kernel's BTF fails, and that is the names' own.
    failing = "strace -D -f -qq -o /dev/null -P /sys/kernel/btf/vmlinux -e inject=access:error=ENOENT:when=1"
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}  # which cannot run under strace
    with Daemon(["opens"], cgroup, prefix=failing.split(), env=environment) as sonde:
        assert "units and containers will have no names" in sonde.log
        assert sonde.reload()
        with Cgroup() as outside:
            opens.mix(outside, stage, 100)
        opens.mix(cgroup.child("late.service"), stage, 200)
        by_name = sonde.metrics().by("sonde_file_opens_total", "comm")
    assert by_name["opener"] + by_name["opener32"] == 200


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("probes/core/extra.c", '#include "probes/sockets/capture.h"', "goes the wrong way"),
        ("base/extra.h", '#include "config/setting.h"', "goes the wrong way"),
        ("probes/sets/io/extra.c", '#include "probes/sets/opens/event.h"', "only the set itself"),
        ("probes/core/sink.h", '#include "probes/core/probes.h"', "a circle of includes"),
        ("probes/sql/extra.c", "/* As MySQL does. */", "it names the set mysql"),
        ("daemon/extra.c", "extern const struct probe_set io_set;", "it names the set io"),
        ("probes/loose.c", "", "in no folder"),
    ],
)
def test_the_layout_check_refuses(tmp_path, path, text, message):
    for folder in ("base", "config", "daemon", "exporters", "probes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / path).open("a") as file:
        print(text, file=file)
    done = subprocess.run([ROOT / "tests/layout", tmp_path], capture_output=True, text=True, check=False)
    (line,) = done.stdout.splitlines()
    assert done.returncode == 1 and message in line and path in line
