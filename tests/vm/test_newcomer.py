"""From a fresh clone to a running service, with the manual's own commands.

The builds run here, since a guest is too slow for them. What installs or starts something runs in one.
"""

import tempfile
from pathlib import Path

import pytest

from harness import debs, guest, manual
from harness.util import ROOT, command

RELEASE = "0a88c86"
CHECK = Path(__file__).parent / "systemd/check_manual.py"


def clone(directory, *options):
    command("git", "-c", "safe.directory=*", "clone", "--quiet", *options, f"file://{ROOT}", directory)


def released_package():
    def build(directory):
        with tempfile.TemporaryDirectory() as source:
            clone(source)
            command("git", "checkout", "--quiet", RELEASE, cwd=source)
            script = 'cmake -B build && cmake --build build -j "$(nproc)" && cd build && cpack -G DEB'
            command("sh", "-c", f'{script} && cp sonde_*.deb "$0"', directory, cwd=source)

    (package,) = debs.cached(f"release-{RELEASE}", build).iterdir()
    return package


@pytest.mark.long
def test_the_manuals_commands_build_install_and_upgrade(open_path):
    clone(open_path, "--depth=1")
    for example in manual.commands_for("clone"):
        command("bash", "-c", example.text, cwd=open_path)
    environment = {"SONDE_CLONE": open_path, "SONDE_RELEASED": released_package()}
    argv = guest.pytest_command("--durations=5", "--exitfirst", CHECK)
    outcome = guest.run("6.1", argv, systemd=True, timeout=1200, environment=environment)
    print(outcome)
    assert (outcome.status, outcome.kernel_faults) == (0, [])
