"""What gets installed: cmake --install, the packages, the manual, completion and the example files."""

import os
import re
import subprocess

import pytest
import yaml

from harness import packages, sonde
from harness.util import BUILD, ROOT, SONDE, command

PACKAGING = ROOT / "packaging"
UNIT = ROOT / "systemd/sonde.service"
COMMANDS = ("run", "check", "doctor", "trace", "events", "top")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    return packages.build("DEB", tmp_path_factory.mktemp("deb"))


def install(*options, destdir=""):
    command("cmake", "--install", BUILD, *options, env=os.environ | {"DESTDIR": str(destdir)})


def options_in_help(name):
    lines = re.findall(r"^  ((?:-[-\w]+,? )+)", sonde.run(name, "-h").stdout, re.MULTILINE)
    return set(re.findall(r"-[-\w]+", " ".join(lines)))


def test_install_puts_settings_where_sonde_reads_them_and_keeps_edited_ones(tmp_path):
    install(destdir=tmp_path)
    settings = tmp_path / "etc/sonde/sonde.ini"
    assert settings.read_text() == (ROOT / "config/sonde.ini").read_text()
    assert (tmp_path / "etc/sonde/sonde.d").is_dir()
    dashboards = {path.name for path in (PACKAGING / "grafana").glob("*.json")}
    assert set(os.listdir(tmp_path / "usr/local/share/sonde/grafana")) == dashboards
    unit = (tmp_path / "usr/local/lib/systemd/system/sonde.service").read_text()
    assert unit == UNIT.read_text().replace("/usr/bin/sonde", "/usr/local/bin/sonde")

    settings.write_text("; mine\n")
    install(destdir=tmp_path)
    assert settings.read_text() == "; mine\n"


def test_install_under_another_prefix_stays_inside_it(tmp_path):
    install("--prefix", tmp_path)
    installed = (BUILD / "install_manifest.txt").read_text().split("\n")
    assert [path for path in installed if not path.startswith(str(tmp_path))] == []
    unit = tmp_path / "lib/systemd/system/sonde.service"
    assert f"ExecStart={tmp_path}/bin/sonde run -c {tmp_path}/etc/sonde/sonde.ini\n" in unit.read_text()
    assert command("systemd-analyze", "verify", "--man=no", unit, stderr=subprocess.STDOUT) == ""


def test_debian_package_is_clean_under_lintian(deb):
    assert command("lintian", "--fail-on", "error,warning", deb) == ""


def test_rpm_has_the_files_and_keeps_edited_settings(tmp_path):
    rpm = packages.build("RPM", tmp_path)
    query = ["rpm", "--dbpath", tmp_path / "database", "--query", "--package", rpm]
    listing = command(*query, "--queryformat", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]")
    flags = dict(line.split(" ") for line in listing.splitlines())
    assert flags["/etc/sonde/sonde.ini"] == "cn"  # %config(noreplace)
    assert {"/usr/bin/sonde", "/usr/lib/systemd/system/sonde.service"} <= flags.keys()
    assert {"/usr/share/man/man8/sonde.8.gz", "/usr/share/licenses/sonde/LICENSE"} <= flags.keys()
    assert [path for path in flags if "sonde" not in path and ".build-id" not in path] == []
    assert "------" not in command(*query, "--list", "--verbose")
    assert "libbpf.so.1" in command(*query, "--requires")
    assert "try-restart sonde.service" in command(*query, "--scripts")


def test_manual_has_every_option_and_set():
    manual = command("env", "LC_ALL=C", "man", "--no-hyphenation", "--local-file", PACKAGING / "sonde.8")
    words = set(re.findall(r"[-\w]+", manual))
    assert set(sonde.SETS).union(*map(options_in_help, COMMANDS)) - words == set()


def complete(line):
    script = f"""
        . /usr/share/bash-completion/bash_completion; . {PACKAGING}/completion.bash
        COMP_LINE=$1 COMP_POINT=${{#1}} COMP_WORDS=("${{@:2}}") COMP_CWORD=$(($# - 2))
        _sonde {SONDE}; echo "${{COMPREPLY[*]}}"
    """
    return set(command("bash", "-c", script, "-", line, *line.split(" ")).split())


def test_completion():
    assert complete("sonde d") == {"doctor"}
    assert complete("sonde trace ") == complete("sonde top ") == set(sonde.SETS)
    assert complete("sonde trace opens,") == {f"opens,{name}" for name in sonde.SETS if name != "opens"}
    assert complete("sonde run -o metrics.m") == {"metrics.max_series="}
    assert complete("sonde trace opens -u roo") == {"root"}
    assert complete("sonde events opens --error EA") == {"EACCES"}
    assert complete("sonde events --id ") == complete("sonde top -d ") == set()
    assert "--wide" in complete("sonde events -x ")
    for name in COMMANDS:
        assert complete(f"sonde {name} -") == options_in_help(name)


def test_daemonset_has_valid_settings_and_the_units_capabilities(tmp_path):
    manifest = yaml.safe_load_all((PACKAGING / "container/daemonset.yaml").read_text())
    objects = {item["kind"]: item for item in manifest}
    (tmp_path / "sonde.ini").write_text(objects["ConfigMap"]["data"]["sonde.ini"])
    assert sonde.run("check", "-c", tmp_path / "sonde.ini").returncode == 0
    (container,) = objects["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    added = " ".join(f"CAP_{name}" for name in container["securityContext"]["capabilities"]["add"])
    # A pod cannot set the limit on locked memory as the unit does, so sonde must lift it.
    assert added == re.search(r"\nAmbientCapabilities=(.*)", UNIT.read_text())[1] + " CAP_SYS_RESOURCE"


def test_bpf_objects_compile_for_arm64(tmp_path):
    command("cmake", "-S", ROOT, "-B", tmp_path, "-DSONDE_BPF_ARCH=arm64", "-DSONDE_WERROR=ON")
    command("cmake", "--build", tmp_path, "--target", "probes_skeletons", "--parallel", os.cpu_count())
    objects = {path.name for path in tmp_path.rglob("*.bpf.o")}
    assert objects == {f"{path.stem}.o" for path in (ROOT / "probes").rglob("*.bpf.c")}
    # The type information shows which architecture's registers the programs read.
    assert b"orig_x0" in (tmp_path / "probes/sets/opens/opens.bpf.o").read_bytes()
