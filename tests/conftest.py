"""Fixtures for every test, and the rule that in CI no test may be skipped."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import debs, opens
from harness.cgroup import Cgroup


@pytest.fixture
def cgroup():
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with Cgroup() as made:
        yield made


@pytest.fixture
def open_path():
    """Like tmp_path, but short, and open to the unprivileged users that servers run as."""
    path = Path(tempfile.mkdtemp(prefix="sonde-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def stage():
    with opens.stage() as directory:
        yield directory


@pytest.fixture(autouse=True)
def io_tables_undisturbed(request):
    """The tests that fill the io set's tables run beside no other io test.

    sonde cannot tell which device some work of XFS and btrfs is for, so that of any device takes room.
    """
    if not request.path.name.startswith("test_io") or os.geteuid() != 0:
        yield
        return
    with debs.locked("io-tables", shared=request.path.name != "test_io_faults.py"):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a test that cannot run is a failure in CI: {report.longrepr}"
