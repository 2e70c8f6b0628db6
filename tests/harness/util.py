"""Where the built programs are, commands, free ports, and waiting."""

import os
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SONDE_BUILD", ROOT / "build"))
SONDE = Path(os.environ.get("SONDE", BUILD / "sonde"))
# An emulated guest needs longer for everything.
TIMEOUT = 120 if os.environ.get("SONDE_GUEST_KERNEL") else 30


def workload(name):
    """The program built from tests/workloads/NAME.c."""
    return BUILD / "tests" / name


def command(*argv, stderr=subprocess.PIPE, **options):
    """Runs a command to its end and returns its stdout. A failure shows all that it printed."""
    words = [str(word) for word in argv]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=stderr, text=True, check=False, **options)
    assert done.returncode == 0, f"{words} gave {done.returncode}:\n{done.stdout}{done.stderr or ''}"
    return done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", timeout=TIMEOUT, interval=0.02):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)
    return result
