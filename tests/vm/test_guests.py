"""Boots each supported kernel once and runs the checks in guest/ there, with the one binary built here.
One more guest has systemd as PID 1, installs the Debian package and runs systemd/check_service.py.

A check file is ordinary pytest. If it has a prepare(), that runs on the host first, to fill the caches that
the guest cannot fill without a network.
"""

import concurrent.futures
import os
import re
import runpy
from pathlib import Path

import pytest

from harness import guest, packages
from harness.sonde import SETS

HERE = Path(__file__).parent
CHECKS = sorted(HERE.glob("guest/check_*.py"))
SERVICE_CHECK = HERE / "systemd/check_service.py"
SERVICE_KERNEL = "6.1"
TIMEOUT = 900


def run_checks(kernel, arguments, **options):
    return guest.run(kernel, guest.pytest_command("--durations=5", *arguments), timeout=TIMEOUT, **options)


def run_set_checks(kernel):
    """Overwriting a library is slow to emulate. In CI it is left to 6.1, where it is known to do harm."""
    selection = [] if kernel in ("6.1", guest.RECENT) else ["-k", "not overwritten_in_place"]
    return run_checks(kernel, [*selection, *CHECKS])


def run_service_check(directory):
    first = packages.build("DEB", directory / "first")
    upgrade = packages.build("DEB", directory / "upgrade", "-R", "999")
    environment = {"SONDE_PACKAGE": first, "SONDE_UPGRADE": upgrade}
    return run_checks(SERVICE_KERNEL, ["--exitfirst", SERVICE_CHECK], systemd=True, environment=environment)


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """Starts the guests of all the selected tests, as many at a time as there are cores."""
    selected = [item.callspec.id for item in request.session.items if item.originalname == "test_guest"]
    for check in (*CHECKS, SERVICE_CHECK):
        if prepare := runpy.run_path(str(check)).get("prepare"):
            prepare()
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        yield {
            name: pool.submit(run_service_check, tmp_path_factory.mktemp("packages"))
            if name == "systemd"
            else pool.submit(run_set_checks, name)
            for name in selected
        }


def test_every_set_has_a_check():
    assert {f"check_{name}" for name in SETS} <= {check.stem for check in CHECKS}


@pytest.mark.parametrize(
    "name", ["systemd", *reversed(guest.KERNELS), pytest.param(guest.RECENT, marks=pytest.mark.long)]
)
def test_guest(name, outcomes):
    outcome = outcomes[name].result()
    print(outcome)
    assert (outcome.status, outcome.kernel_faults) == (0, [])
    for check in [SERVICE_CHECK] if name == "systemd" else CHECKS:
        assert re.search(rf"{check.name}::.* PASSED", outcome.output), f"nothing in {check.name} ran"
