"""SIGHUP applies edited settings without disturbing what they leave alone."""

import socket
import subprocess
import sys

import pytest

from harness.sonde import SETS, Daemon
from harness.util import free_port

# Fails to open a file until its stdin ends, then says how often.
OPENER = """
import os, select, sys
made = 0
print("opening", flush=True)
while not select.select([0], [], [], 0.001)[0]:
    for _ in range(20):
        try:
            os.open("/dev/null/x", os.O_RDONLY)
        except NotADirectoryError:
            made += 1
print(made)
"""


def settings_text(enabled, extra=""):
    return "".join(f"[{name}]\nenabled = {'yes' if name in enabled else 'no'}\n" for name in SETS) + extra


@pytest.fixture
def ini(tmp_path):
    path = tmp_path / "sonde.ini"
    path.write_text(settings_text(["opens"]))
    (tmp_path / "sonde.d").mkdir()
    return path


def running(daemon):
    return daemon.metrics().by("sonde_probe_set_up", "set")


def fail_to_open(cgroup, count):
    cgroup.run(["cat", *["/dev/null/x"] * count], check=False, stderr=subprocess.DEVNULL)


def failures(daemon):
    return daemon.metrics().total("sonde_file_opens_total", result="ENOTDIR")


def test_an_untouched_set_misses_nothing_while_the_others_start_and_stop(cgroup, ini):
    with Daemon(None, cgroup, file=ini) as daemon:
        opener = cgroup.popen([sys.executable, "-ISc", OPENER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        opener.stdout.readline()
        for enabled in (SETS, ["opens"], ["opens", "mysql"], ["opens", "io"], SETS, ["opens"]):
            ini.write_text(settings_text(enabled))
            assert daemon.reload()
            assert running(daemon) == dict.fromkeys(enabled, 1)
        made = int(opener.communicate()[0])
        assert made > 0
        assert (failures(daemon), daemon.metrics().lost("opens")) == (made, {})


def test_a_stopped_set_leaves_the_scrape_and_can_start_again(cgroup, ini):
    with Daemon(None, cgroup, file=ini) as daemon:
        fail_to_open(cgroup, 3)
        ini.write_text(settings_text(["io"]))
        assert daemon.reload()
        fail_to_open(cgroup, 100)
        assert 'set="opens"' not in daemon.metrics().text
        assert daemon.metrics().find("sonde_file_opens_total") == []

        ini.write_text(settings_text(["opens"]))
        assert daemon.reload()
        fail_to_open(cgroup, 5)
        assert failures(daemon) == 5


def test_a_changed_set_takes_its_new_settings(cgroup, ini):
    with Daemon(None, cgroup, file=ini) as daemon:
        ini.write_text(settings_text(["opens"], "[opens.watch]\nnull = /dev/null/*\n"))
        assert daemon.reload()
        fail_to_open(cgroup, 4)
        assert daemon.metrics().by("sonde_file_watch_opens_total", "watch")["null"] == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("[metrics]\nmax_serie = 5\n", 'unknown key "max_serie"'),
        ("[metrics]\nmax_series = many\n", "max_series"),
        ("[daemon]\nbasic_auth_file = /nonexistent\n", "/nonexistent"),
        (None, "No such file"),
    ],
)
def test_bad_settings_leave_the_old_ones_running(cgroup, ini, fault, message):
    with Daemon(None, cgroup, file=ini) as daemon:
        fail_to_open(cgroup, 2)
        if fault:
            ini.write_text(settings_text(["io"], fault))
        else:
            ini.unlink()
        assert not daemon.reload()
        assert message in daemon.log
        fail_to_open(cgroup, 3)
        assert (running(daemon), failures(daemon)) == ({"opens": 1}, 5)


def test_the_address_moves_unless_the_new_one_is_taken(cgroup, ini):
    def listen_on(port):
        ini.write_text(settings_text(["opens"], f"[daemon]\nlisten = 127.0.0.1:{port}\n"))

    old, new = free_port(), free_port()
    listen_on(old)
    with Daemon(None, cgroup, {"daemon.listen": None}, file=ini) as daemon:
        fail_to_open(cgroup, 2)
        listen_on(new)
        with socket.create_server(("127.0.0.1", new)):
            assert not daemon.reload()
        assert (daemon.address, failures(daemon)) == (f"127.0.0.1:{old}", 2)

        assert daemon.reload()
        assert (daemon.address, failures(daemon)) == (f"127.0.0.1:{new}", 2)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", old))


def test_a_reload_reads_new_drop_ins_and_keeps_the_options(cgroup, ini):
    with Daemon(None, cgroup, {"nginx.enabled": "no"}, file=ini) as daemon:
        (ini.parent / "sonde.d/more.ini").write_text("[io]\nenabled = yes\n[nginx]\nenabled = yes\n")
        assert daemon.reload()
        assert running(daemon) == {"opens": 1, "io": 1}


def test_a_reload_can_move_the_scope(cgroup, ini):
    first, second = cgroup.child("first.service"), cgroup.child("second.service")
    ini.write_text(settings_text(["opens"], f"[daemon]\ncgroup = {first}\n"))
    with Daemon(None, file=ini) as daemon:
        ini.write_text(settings_text(["opens"], f"[daemon]\ncgroup = {second}\n"))
        assert daemon.reload()
        fail_to_open(first, 2)
        fail_to_open(second, 3)
        assert daemon.metrics().by("sonde_file_opens_total", "unit", result="ENOTDIR") == {
            "second.service": 3
        }
