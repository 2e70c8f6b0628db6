"""Builds with what other distributions ship: upstream's inih, Ubuntu's bpftool, and a recent clang."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import builds, conda, debs
from harness.util import ROOT, command

UPSTREAM_INIH_SYMBOLS = {"ini_parse", "ini_parse_file", "ini_parse_stream", "ini_parse_string"}
# Like Ubuntu's, when linux-tools for the running kernel is not installed.
BPFTOOL_WRAPPER = """\
#!/bin/sh
echo "WARNING: bpftool not found for kernel $(uname -r)" >&2
exit 2
"""


def upstream_inih():
    """A directory with inih.pc, for an inih that offers only what upstream's does.

    Debian's patch turns upstream's build options into variables that start at upstream's defaults: lines of
    200 bytes, continuation lines and inline comments. This copy has them out of a program's reach.
    """

    def build(directory):
        include, lib = (
            Path(command("pkg-config", f"--variable={name}", "inih").strip())
            for name in ("includedir", "libdir")
        )
        header = re.sub(r"(?m)^INI_API extern .*\n", "", (include / "ini.h").read_text())
        (directory / "ini.h").write_text(header)
        keep = [f"--keep-global-symbol={name}" for name in UPSTREAM_INIH_SYMBOLS]
        command("objcopy", *keep, lib / "libinih.a", directory / "libinih.a")
        (directory / "inih.pc").write_text(
            "Name: inih\nDescription: upstream's interface\nVersion: 55\n"
            "Cflags: -I${pcfiledir}\nLibs: -L${pcfiledir} -linih\n"
        )

    return debs.cached("inih-upstream-interface", build)


@pytest.fixture
def with_wrapper(tmp_path):
    """An environment whose bpftool is the failing wrapper."""
    wrapper = tmp_path / "bin/bpftool"
    wrapper.parent.mkdir()
    wrapper.write_text(BPFTOOL_WRAPPER)
    wrapper.chmod(0o755)
    return os.environ | {"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}


def test_a_build_against_upstreams_inih_passes_the_settings_tests():
    env = os.environ | {"PKG_CONFIG_PATH": str(upstream_inih())}
    sonde = builds.build("inih", "-DCMAKE_BUILD_TYPE=Debug", env=env) / "sonde"
    symbols = {name: kind for kind, name in re.findall(r" (\w) (ini_\w+)", command("nm", sonde))}
    assert (symbols["ini_parse_string"], symbols["ini_max_line"]) == ("T", "d"), "it has another inih"
    tests = ROOT / "tests/integration/test_settings.py"
    command(sys.executable, "-B", "-m", "pytest", "-q", tests, env=os.environ | {"SONDE": str(sonde)})


@pytest.mark.parametrize("folder", ["linux-tools-6.8.0-31", "linux-tools/6.8.0-31-generic"])
def test_the_real_bpftool_is_found_behind_a_failing_wrapper(with_wrapper, tmp_path, folder):
    real = tmp_path / folder / "bpftool"
    real.parent.mkdir(parents=True)
    real.symlink_to(shutil.which("bpftool"))
    build = tmp_path / "build"
    command("cmake", "-S", ROOT, "-B", build, f"-DSONDE_LINUX_TOOLS={tmp_path}/linux-tools", env=with_wrapper)
    assert f"BPFTOOL:FILEPATH={real}\n" in (build / "CMakeCache.txt").read_text()
    command("cmake", "--build", build, "--target", "probes_skeletons", env=with_wrapper)
    assert len(list(build.rglob("*.skel.h"))) == len(list((ROOT / "probes").rglob("*.bpf.c")))


def test_a_wrapper_with_nothing_behind_it_names_the_remedy(with_wrapper, tmp_path):
    argv = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DSONDE_LINUX_TOOLS={tmp_path}/linux-tools"]
    result = subprocess.run(argv, env=with_wrapper, capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "linux-tools-generic" in result.stderr


def test_bpf_by_clang_22_passes_on_the_oldest_kernel():
    prefix = debs.cached("conda-clang-22", lambda root: conda.create(root / "env", "clang-22"))
    clang = prefix / "env/bin/clang-22"
    build = builds.build("clang-22", f"-DBPF_CLANG={clang}")
    objects = list(build.rglob("*.full.o"))
    assert objects and all(b"clang version 22." in path.read_bytes() for path in objects)
    builds.assert_sets_pass("5.10", SONDE=build / "sonde")
