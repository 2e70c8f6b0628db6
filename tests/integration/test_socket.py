"""The daemon's local socket: its file, and clients that misbehave."""

import contextlib
import os
import socket
import stat

from harness.sonde import Daemon
from harness.util import TIMEOUT


def connect(sonde):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(TIMEOUT)
    client.connect(str(sonde.socket))
    return client


def answers(sonde):
    return sonde.ask(b"version").startswith(b"ok ")


def test_the_socket_is_private_and_belongs_to_one_daemon(cgroup, open_path):
    path = open_path / "run/sonde.sock"
    settings = {"daemon.socket": path}
    with Daemon(["opens"], cgroup, settings) as killed:
        assert path.stat().st_mode == stat.S_IFSOCK | 0o600
        killed.kill()
    with Daemon(["opens"], cgroup, settings) as first:
        with Daemon(["opens"], cgroup, settings) as second:
            assert "another program does" in second.log and second.get("/metrics")[0] == 200
        assert answers(first)
        path.unlink()
        assert first.reload() and answers(first)
    assert not path.exists()

    path.write_text("precious")
    with Daemon(["opens"], cgroup, settings) as sonde:
        assert "is no socket" in sonde.log
    assert path.read_text() == "precious"


def test_bad_and_stuck_clients_hold_up_nothing(cgroup):
    with Daemon(["opens"], cgroup) as sonde, contextlib.ExitStack() as stack:
        before = len(os.listdir(f"/proc/{sonde.pid}/fd"))
        stuck = [stack.enter_context(connect(sonde)) for _ in range(100)]
        stuck[-1].sendall(b"vers")
        assert answers(sonde) and sonde.get("/metrics")[0] == 200
        assert len(os.listdir(f"/proc/{sonde.pid}/fd")) <= before + 17
        assert stuck[0].recv(1) == b""
        stuck[-1].sendall(b"ion\n")
        assert stuck[-1].recv(3) == b"ok "

        with connect(sonde) as endless:
            endless.sendall(b"x" * 1024)
            assert b"at most 1024 bytes" in endless.makefile("rb").read()
        assert b"knows no request" in sonde.ask(b"\xff\x00 \x1b")
        assert b"is not running" in sonde.ask(b"set")
        assert b"takes no questions" in sonde.ask(b"set opens why")
        for _ in range(100):
            with connect(sonde) as hasty:
                hasty.sendall(b"version\n")
        assert answers(sonde)
