"""How long sonde takes to start, reload and stop with 64 nginx binaries, the most that it watches."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from harness import nginx
from harness.cgroup import Cgroup
from harness.sonde import SETS, Daemon

BINARIES = 64
ROUNDS = 3


def measure(cgroup, ini, sites, times):
    def timed(what, action):
        began = time.monotonic()
        result = action()
        times[what].append(time.monotonic() - began)
        return result

    ini.write_text("")
    with timed("the start, until ready", lambda: Daemon(SETS, cgroup, file=ini)) as sonde:
        ini.write_text("[nginx]\nbuckets = 1s\nbinaries = front\n")
        assert timed("a reload that changes buckets and binaries", sonde.reload)
        ini.write_text("[nginx]\nring_size = 1M\n")
        assert timed("a reload that changes ring_size", sonde.reload)
        for site in sites:
            site.get("/ok")
        blind = nginx.assert_matches_log(sonde, *sites).total("sonde_probe_set_blind_seconds_total")
        times["  of which blind, as sonde counts it"].append(blind)
        timed("the exit", sonde.stop)
    for site in sites:
        (site.dir / "access.log").write_text("")


def main():
    times = defaultdict(list)
    with (
        Cgroup() as cgroup,
        tempfile.TemporaryDirectory(prefix="sonde-") as directory,
        nginx.fleet(cgroup, BINARIES) as sites,
    ):
        for _ in range(ROUNDS):
            measure(cgroup, Path(directory, "sonde.ini"), sites, times)
    print(f"With {BINARIES} nginx binaries, in seconds: the median and the worst of {ROUNDS}")
    for what, seconds in times.items():
        print(f"  {what:<44}{statistics.median(seconds):5.2f} {max(seconds):5.2f}")


if __name__ == "__main__":
    main()
