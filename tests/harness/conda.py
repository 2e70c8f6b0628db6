"""Programs that Debian lacks, from conda-forge."""

import shutil

import pytest

from harness import debs
from harness.util import command

PLATFORMS = {"amd64": "linux-64", "arm64": "linux-aarch64"}


def create(prefix, *packages, architecture=debs.NATIVE):
    """Installs `packages` in the new directory `prefix`. Without micromamba, the test is skipped."""
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba, to install {' and '.join(packages)}")
    source = ["-c", "conda-forge", "--platform", PLATFORMS[architecture]]
    command("micromamba", "create", "-qy", "-p", prefix, *source, *packages)
