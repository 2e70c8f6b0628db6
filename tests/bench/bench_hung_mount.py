"""How quick sonde is while an nginx binary is on a FUSE mount whose server is stopped."""

import contextlib
import tempfile
import time
from pathlib import Path

from harness import nginx
from harness.cgroup import Cgroup
from harness.fuse import Mirror
from harness.nginx import Nginx, wait_for_targets
from harness.sonde import SETS, Daemon


@contextlib.contextmanager
def timed(what):
    began = time.monotonic()
    yield
    print(f"  {what:<44}{time.monotonic() - began:5.2f} s")


def measure(cgroup, directory, watched_first):
    ini = directory / "sonde.ini"
    ini.touch()
    nginx.install("1.22", directory / "source")
    with (
        Mirror(directory / "source", directory / "mount") as mirror,
        Nginx(cgroup, binary=mirror.path / "sbin/nginx", launcher=mirror.launcher),
    ):
        if not watched_first:
            mirror.hang()
        with Daemon(SETS, cgroup, file=ini) as sonde:
            mirror.hang()
            with contextlib.ExitStack() as stack:
                with timed("starting another nginx, until it is watched"):
                    stack.enter_context(Nginx(cgroup))
                    wait_for_targets(sonde, 1 + watched_first, 1 - watched_first)
                with timed("a reload"):
                    assert sonde.reload()
                ini.write_text("[nginx]\nring_size = 1M\n")
                with timed("a reload that restarts the nginx set"):
                    assert sonde.reload()
                with timed("the exit"):
                    sonde.stop()
        mirror.resume()


def main():
    for watched_first in (False, True):
        print(
            f"A mount that hangs {'once its binary is watched' if watched_first else 'before sonde starts'}"
        )
        with Cgroup() as cgroup, tempfile.TemporaryDirectory(prefix="sonde-") as directory:
            measure(cgroup, Path(directory), watched_first)


if __name__ == "__main__":
    main()
