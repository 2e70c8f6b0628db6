"""All the CPU that sonde adds to a WordPress page, through nginx, php-fpm and MariaDB, with every set on.

sonde comes and goes, and a server has probes for its first minute whatever its connections. So `decode_tls`
is off, which leaves the same hooks as the default does after that minute.
"""

import contextlib
import os
import statistics
import time

from harness import backends
from harness.cgroup import Cgroup
from harness.sonde import SETS, Daemon
from harness.wordpress import POST, WordPress
from pairing import OTHER_CPU, WORK_CPU, cpu_ns, heading, pinned, report, toggled

CYCLES, PAGES = 40, 15


def main(scope, site):
    site.database.sql("SET GLOBAL general_log = 0")
    pids = scope.pids()

    def page():
        before = sum(map(cpu_ns, pids))
        assert site.get(POST).startswith(b"HTTP/1.1 200")
        backends.wait_for_rest(scope)
        return sum(map(cpu_ns, pids)) - before

    def daemon():
        return Daemon(SETS, scope, {"mysql.decode_tls": "no"}, prefix=pinned(OTHER_CPU))

    @contextlib.contextmanager
    def nothing():
        time.sleep(0.5)
        yield

    heading("all sets: CPU time added to a WordPress page")
    base = statistics.median(page() for _ in range(50))
    report("unwatched", base / 1000, "us")
    report("nothing (the noise floor)", toggled(page, nothing, CYCLES, PAGES) / 1000, "us")
    report("the servers", (added := toggled(page, daemon, CYCLES, PAGES)) / 1000, "us")
    with daemon() as sonde:
        page()
        before = cpu_ns(sonde.pid)
        for _ in range(300):
            page()
        own = (cpu_ns(sonde.pid) - before) / 300
        metrics = sonde.metrics()
    assert metrics.by(backends.LINKS, "link") == {"linked": 301}
    report("statements of a page", metrics.total(backends.STATEMENTS) / 301, "")
    report("sonde's own process, with its idle cost", own / 1000, "us")
    report("in all", 100 * (added + own) / base, "%", at_most=0.5)


if __name__ == "__main__":
    os.sched_setaffinity(0, {WORK_CPU})
    with Cgroup() as cgroup, WordPress(cgroup) as wordpress:
        main(cgroup, wordpress)
