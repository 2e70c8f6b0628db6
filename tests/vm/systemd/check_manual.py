"""The manual's commands that change the machine, as they are written and with no scope.

It runs in a guest, in a clone that tests/vm/test_newcomer.py has built. Each test is the next step.
"""

import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness import manual
from harness.metrics import Metrics
from harness.sonde import SETS, events_in
from harness.util import ROOT, TIMEOUT, command, wait_until

CLONE = Path(os.environ["SONDE_CLONE"])
SETTINGS = Path("/etc/sonde/sonde.ini")
COMMANDS = manual.commands_for("guest")
QUICKSTARTS = [example for example in COMMANDS if "quickstart" in example.text]
(UPGRADE,) = (example for example in COMMANDS if example.page.name == "upgrading.md")
# The other pages take it that sonde is installed.
REST = sorted(
    (example for example in COMMANDS if example not in (*QUICKSTARTS, UPGRADE)),
    key=lambda example: example.page.name != "install.md",
)


@pytest.fixture(scope="module", autouse=True)
def machine():
    manual.write_sudo(Path("/usr/bin"))
    # The host may have told dpkg how to treat edited files.
    command("mount", "-t", "tmpfs", "options", "/etc/dpkg/dpkg.cfg.d")
    # Indexing the host's manual pages and package lists would take most of this guest's time.
    Path("/var/lib/dpkg/triggers/File").write_text("")
    command("mount", "-t", "tmpfs", "lists", "/var/lib/apt/lists")


def type_in(text):
    return command("bash", "-o", "pipefail", "-c", text, cwd=CLONE)


def scrape(port=19435):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        return Metrics(response.read().decode())


def running_sets(metrics):
    return {name for name, up in metrics.by("sonde_probe_set_up", "set").items() if up}


def be_refused(count):
    argv = ["cat", *["/etc/shadow"] * count]
    assert subprocess.run(argv, user="nobody", stderr=subprocess.DEVNULL, check=False).returncode == 1


def kept_refusals(program):
    return events_in(map(json.loads, command(program, "events", "--json", "/etc/shadow").splitlines()))


def install_the_release():
    command("dpkg", "--purge", "sonde")
    command("dpkg", "--install", os.environ["SONDE_RELEASED"])
    assert command("sonde", "--version") == "sonde 0.1.0\n"


@pytest.mark.parametrize("example", manual.distinct(QUICKSTARTS), ids=str)
def test_quickstart_runs_the_daemon(example, tmp_path):
    log = tmp_path / "log"

    def is_ready():
        assert process.poll() is None, log.read_text()
        return "\nready: " in log.read_text()

    with log.open("w") as output:
        process = subprocess.Popen(["bash", "-c", f"exec {example.text}"], cwd=CLONE, stderr=output)
    try:
        wait_until(is_ready, "the daemon", timeout=600, interval=1)
        be_refused(3)
        metrics = scrape()
        assert running_sets(metrics) == set(SETS) - set(re.findall(r"(\w+)\.enabled=no", example.text))
        assert metrics.total("sonde_file_opens_total", comm="cat", result="EACCES") == 3
        assert kept_refusals(CLONE / "build/sonde") == 3
    finally:
        process.send_signal(signal.SIGINT)
    assert process.wait(TIMEOUT) == 0


def test_an_upgrade_from_the_release_keeps_an_edited_file_and_starts():
    install_the_release()
    edited = SETTINGS.read_text().replace(";listen = 127.0.0.1:19435", "listen = 127.0.0.1:19436")
    edited = edited.replace("[opens.watch]\n", "[opens.watch]\nshadow = /etc/shadow\n")
    SETTINGS.write_text(edited)
    command("systemctl", "start", "sonde")
    before = scrape(19436)

    type_in(UPGRADE.text)
    assert SETTINGS.read_text() == edited
    assert Path(f"{SETTINGS}.dpkg-dist").read_text() == (ROOT / "config/sonde.ini").read_text()
    be_refused(5)
    after = scrape(19436)
    version = command(CLONE / "build/sonde", "--version").split()[1]
    assert [list(each.by("sonde_build_info", "version")) for each in (before, after)] == [
        ["0.1.0"],
        [version],
    ]
    assert running_sets(after) == running_sets(before) == set(SETS) - {"postgres"}
    assert after.total("sonde_file_watch_opens_total", watch="shadow", comm="cat", result="EACCES") == 5
    assert kept_refusals("sonde") == 5


def test_an_upgrade_replaces_a_file_that_was_not_edited():
    install_the_release()
    command("systemctl", "start", "sonde")
    type_in(UPGRADE.text)
    assert running_sets(scrape()) == set(SETS)
    command("dpkg", "--purge", "sonde")


@pytest.mark.parametrize("example", REST, ids=str)
def test_command(example, tmp_path):
    if example.bare.startswith("systemctl edit"):
        # It needs a terminal. The editor writes the next block of the page.
        block = next(b for b in manual.blocks("ini") if b.page == example.page and b.line > example.line)
        (tmp_path / "block").write_text(block.text)
        type_in(f"SYSTEMD_EDITOR='cp {tmp_path}/block' script -qec '{example.text}' /dev/null")
        assert block.text in command("systemctl", "cat", "sonde")
        assert (
            command("systemd-analyze", "verify", "--man=no", "sonde.service", stderr=subprocess.STDOUT) == ""
        )
    else:
        type_in(example.text)


def test_the_service_runs_after_all_that():
    assert running_sets(scrape()) == set(SETS)
