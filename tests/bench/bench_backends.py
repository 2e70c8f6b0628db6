"""What linking adds to a request and to a statement, and to a process that is outside the chain.

All of the chain shares one core. A cost is the difference between a daemon that links and one that does not,
each against the bursts around it.
"""

import contextlib
import os
import socket
import time

from harness import backends
from harness.cgroup import Cgroup
from harness.mysql import Server
from harness.sonde import Daemon
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, paired, pinned, report

STATEMENTS = 30
REQUEST = "GET /?mark=m&count={} HTTP/1.1\r\nHost: " + backends.HOST + "\r\n\r\n"


def requests(link, pids, count, burst):
    def run():
        before = sum(map(cpu_ns, pids))
        for _ in range(burst):
            link.sendall(REQUEST.format(count).encode())
            while not link.recv(999).endswith(b"0\r\n\r\n"):
                pass
        return (sum(map(cpu_ns, pids)) - before) / burst

    return run


def echoes(one, other):
    def run():
        before = time.thread_time_ns()
        for _ in range(1000):
            one.send(b"x" * 20)
            other.recv(20)
        return (time.thread_time_ns() - before) / 2000

    return run


def main(stack):
    scope = stack.enter_context(Cgroup())
    database = stack.enter_context(Server("mariadb", scope, general_log=False))
    app = stack.enter_context(backends.App(scope, database, "php-persistent", "unix", "unix", workers=1))
    site = stack.enter_context(app.nginx(scope, keepalive=True))
    link = stack.enter_context(site.connect())
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    one = stack.enter_context(socket.create_connection(listener.getsockname()))
    other = stack.enter_context(listener.accept()[0])
    ini = site.dir / "sonde.ini"
    ini.write_text("")
    settings = {"mysql.decode_tls": "no"}
    sonde = stack.enter_context(
        Daemon(["nginx", "mysql"], scope, settings, file=ini, prefix=pinned(OTHER_CPU))
    )
    bursts = {
        "request": requests(link, scope.pids(), 0, 100),
        "statements": requests(link, scope.pids(), STATEMENTS, 10),
        "outside": echoes(one, other),
    }

    def with_backends(choice, results):
        def run():
            ini.write_text(f"[nginx]\nbackends = {choice}\n")
            assert sonde.reload()
            for name, burst in bursts.items():
                burst()
                results.setdefault(name, []).append(min(burst() for _ in range(5)))

        return run

    on, off = {}, {}
    paired({"on": with_backends("yes", on), "off": with_backends("no", off)}, rounds=25)
    added = {
        name: sorted(a - b for a, b in zip(on[name], off[name], strict=True))[len(on[name]) // 2]
        for name in bursts
    }
    heading("backends: CPU time that links add to nginx, php-fpm and MariaDB together")
    report(
        "a request with no statement, unlinked", sorted(off["request"])[len(off["request"]) // 2] / 1000, "us"
    )
    report("added to it", added["request"] / 1000, "us", at_most=5)
    # A third of them are prepared, which is two exchanges.
    report(
        "added to a statement's exchange",
        (added["statements"] - added["request"]) / (STATEMENTS * 4 / 3) / 1000,
        "us",
        at_most=0.5,
    )
    report("added to a socket call outside the scope", added["outside"] / 1000, "us")


if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    with contextlib.ExitStack() as resources:
        main(resources)
