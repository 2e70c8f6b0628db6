"""Commands that run until Ctrl-C."""

import contextlib
import os
import re
import signal
import subprocess

from harness.util import wait_until


@contextlib.contextmanager
def foreground(argv, log, ready, **options):
    """Runs a command as a terminal would, yields once its output matches `ready`, then presses Ctrl-C."""

    def started():
        assert process.poll() is None, log.read_text()
        return re.search(ready, log.read_text(), re.MULTILINE)

    with log.open("w") as output:
        process = subprocess.Popen(
            ["env", "--default-signal=INT", *argv],
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        wait_until(started, f"{ready!r} from {argv[0]}", timeout=300, interval=0.1)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        status = process.wait(60)
    assert status == 0, log.read_text()
