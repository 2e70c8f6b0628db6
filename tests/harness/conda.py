"""Programs that Debian lacks, from conda-forge."""

import shutil

import pytest

from harness.util import command


def create(prefix, *packages):
    """Installs `packages` in the new directory `prefix`. Without micromamba, the test is skipped."""
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba, to install {' and '.join(packages)}")
    command("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
