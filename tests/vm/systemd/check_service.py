"""The life of the Debian package and its stock unit. It runs in a guest, and each test is the next step."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness import debs, mysql, top
from harness.metrics import Metrics
from harness.sonde import SETS, events_in
from harness.util import ROOT, command, wait_until

SETTINGS = Path("/etc/sonde/sonde.ini")
DROP_IN = Path("/etc/sonde/sonde.d/local.ini")
UNIT_DROP_IN = Path("/etc/systemd/system/sonde.service.d/override.conf")
TRACING_CAPABILITIES = 1 << 38 | 1 << 39  # CAP_PERFMON and CAP_BPF
SITE = Path("/srv/site")
NGINX_CONF = f"""
user www-data;
daemon off;
pid {SITE}/pid;
events {{ }}
http {{
    access_log {SITE}/access.log;
    server {{
        listen 127.0.0.1:8080;
        location /ok {{ return 200; }}
        location /gone {{ return 410; }}
    }}
}}
"""


def prepare():
    mysql.template("mariadb")


def get(path):
    with urllib.request.urlopen(f"http://127.0.0.1:19435{path}") as response:
        return response.read().decode()


def scrape():
    return Metrics(get("/metrics"))


def show(name):
    return command("systemctl", "show", "--value", "--property", name, "sonde").strip()


def journal(*options):
    command("journalctl", "--sync")
    return command("journalctl", "--unit=sonde", "--output=cat", *options)


def running_sets():
    return {name for name, up in scrape().by("sonde_probe_set_up", "set").items() if up}


def in_unit(name, *argv):
    command("systemd-run", "--quiet", "--wait", f"--unit={name}", *argv)


def open_files(unit, count, *options):
    """cat is refused `count` times. Nothing else that it opens fails in that way."""
    in_unit(unit, *options, "--uid=nobody", "--property=SuccessExitStatus=1", "cat", *["/etc/shadow"] * count)


def refusals(unit):
    return scrape().total("sonde_file_opens_total", unit=f"{unit}.service", comm="cat", result="EACCES")


def reload():
    before = journal().count("reloaded: ")
    command("systemctl", "reload", "sonde")
    wait_until(lambda: journal().count("reloaded: ") > before, "the reload", interval=0.5)


def status_field(name):
    status = Path(f"/proc/{show('MainPID')}/status").read_text()
    return re.search(rf"^{name}:\s+(\S+)", status, re.MULTILINE)[1]


def files_named_sonde():
    """Everything that the guest has changed is in the upper layer of its root."""
    places = [f"/run/changes/{name}" for name in ("etc", "usr", "var")] + ["/etc/systemd", "/run/systemd"]
    return command("find", *places, "-iname", "*sonde*", "-not", "-name", debs.CACHE.name)


@pytest.fixture(autouse=True)
def journal_on_failure(request):
    failed = request.session.testsfailed
    yield
    if request.session.testsfailed > failed:
        print(journal())


def test_install_and_start():
    assert Path("/proc/1/comm").read_text() == "systemd\n"
    # Indexing the host's manual pages would take most of this guest's time.
    Path("/var/lib/dpkg/triggers/File").write_text("")
    command("dpkg", "--install", os.environ["SONDE_PACKAGE"])
    assert (show("UnitFileState"), show("ActiveState")) == ("enabled", "inactive")
    command("systemctl", "start", "sonde")
    assert running_sets() == set(SETS)
    assert status_field("Uid") != "0"


def test_exposure_is_low():
    report = command("systemd-analyze", "security", "--no-pager", "sonde")
    assert float(re.search(r"exposure level for sonde.service: ([\d.]+)", report)[1]) <= 2.4


def test_opens_are_counted():
    open_files("reader", 25)
    assert refusals("reader") == 25


def test_root_reads_kept_records_with_no_set_up():
    records = [
        json.loads(line) for line in command("sonde", "events", "--json", "--unit=reader").splitlines()
    ]
    assert {record["path"] for record in records} == {"/etc/shadow"} and events_in(records) == 25
    refused = subprocess.run(["sonde", "events"], user="nobody", capture_output=True, text=True, check=False)
    assert "use sudo" in refused.stderr


def test_nginx_requests_equal_the_access_log():
    """The binary is private to root, under a path that the sandbox hides."""
    SITE.mkdir(parents=True)
    (SITE / "nginx.conf").write_text(NGINX_CONF)
    Path("/var/tmp/private").mkdir(0o700)
    binary = shutil.copy("/usr/sbin/nginx", "/var/tmp/private")
    command("systemd-run", "--quiet", "--unit=web", binary, "-c", SITE / "nginx.conf", "-e", "stderr")
    wait_until((SITE / "pid").exists, "nginx to start")
    wait_until(lambda: scrape().total("sonde_probe_set_targets", set="nginx", state="attached"), interval=0.5)

    command("curl", "--silent", "http://127.0.0.1:8080/ok/[1-30]", "http://127.0.0.1:8080/gone/[1-4]")
    command("systemctl", "stop", "web")
    assert len((SITE / "access.log").read_text().splitlines()) == 34
    counted = scrape().by("sonde_nginx_requests_total", "location", "status", unit="web.service")
    assert counted == {("/ok", "200"): 30, ("/gone", "410"): 4}


def test_disk_bytes_are_charged_to_the_writer():
    command("modprobe", "virtio_blk")
    in_unit("writer", "dd", "if=/dev/zero", "of=/dev/vda", "bs=64K", "count=48", "oflag=direct")
    sectors = int(Path("/sys/block/vda/stat").read_text().split()[6])
    written = scrape().by("sonde_block_io_bytes_total", "unit", "comm", device="vda", op="write")
    assert written == {("writer.service", "dd"): 3 << 20} and sectors * 512 == 3 << 20


def test_top_and_the_summary_need_no_set_up():
    heaviest = json.loads(command("/usr/bin/sonde", "events", "io", "--top", "--json", "--unit", "writer"))
    assert (heaviest["comm"], heaviest["file"], heaviest["written_bytes"]) == ("dd", "/dev/vda", 3 << 20)
    with top.Terminal(None, "--totals", program="/usr/bin/sonde") as terminal:
        assert top.table(terminal.shows("kept: WHAT"), "nginx: LOCATION")["(all)"]["REQS"] == "34"
        terminal.shows(lambda text: re.search(r"^/etc/shadow +cat +EACCES", text, re.MULTILINE), "1/shadow\r")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0 and terminal.is_restored()


def test_mysql_commands_are_counted_in_plain_text_and_over_tls():
    with mysql.Server("mariadb", None) as server:
        attached = {"set": "mysql", "state": "attached"}
        wait_until(lambda: scrape().total("sonde_probe_set_targets", **attached), "the probes", interval=0.5)
        for transport in ("tcp", "unix", "tls"):
            with server.connect(transport) as client:
                for number in range(10):
                    client.query(f"SELECT {number}", check=True)
                client.query("SELECT * FROM absent")
        assert server.logged()["Query"] == 33
        counted = scrape().by("sonde_mysql_commands_total", "result", side="server", command="query")
    assert counted == {"ok": 30, "1146": 3}


def test_a_podman_container_is_named_and_stays_so_once_it_is_removed():
    Path("/scratch/image").mkdir()
    shutil.copy("/bin/busybox", "/scratch/image")
    command("tar", "-C", "/scratch/image", "-cf", "/scratch/image.tar", ".")
    # The guest's root is an overlay, which Podman's usual driver cannot work on.
    podman = ["podman", "--storage-driver=vfs"]
    command(*podman, "import", "/scratch/image.tar", "localhost/shop:1.2")
    options = ["--rm", "--name=web", "--network=none", "--no-hosts"]
    argv = ["/busybox", "cat", "/proc/sys/kernel/hostname"]  # which is the start of its id
    short_id = command(*podman, "run", *options, "localhost/shop:1.2", *argv).strip()
    assert "web" not in Path("/var/lib/containers/storage/vfs-containers/containers.json").read_text()
    metrics = scrape()
    (labels,) = (sample.labels for sample in metrics.find("sonde_container_info"))
    assert labels == {"container_id": short_id, "container": "web", "image": "localhost/shop:1.2"}
    assert metrics.total("sonde_file_opens_total", container_id=short_id, comm="busybox") == 1


def test_the_sandbox_caused_no_warning():
    assert journal("--priority=warning") == ""


def test_reload_stops_sets_and_gives_up_their_capabilities():
    pid = show("MainPID")
    SETTINGS.write_text("[nginx]\nenabled = no\n[mysql]\nenabled = no\n")
    reload()
    assert running_sets() == {"opens", "io"}
    assert int(status_field("CapEff"), 16) == TRACING_CAPABILITIES
    assert (show("MainPID"), refusals("reader")) == (pid, 25)


def test_reload_starts_a_set_from_a_drop_in_that_only_root_may_read():
    DROP_IN.touch(0o600)
    DROP_IN.write_text("[nginx]\nenabled = yes\n")
    reload()
    assert running_sets() == {"opens", "io", "nginx"}
    DROP_IN.unlink()


def test_reload_of_a_broken_file_changes_nothing():
    good = SETTINGS.read_text()
    SETTINGS.write_text("[io]\nenable = no\n")
    assert subprocess.run(["systemctl", "reload", "sonde"], check=False).returncode != 0
    wait_until(lambda: "old settings stay" in journal("--priority=err"), interval=0.5)
    assert 'sonde.ini:2: unknown key "enable" in [io]' in journal("--priority=err")
    assert show("ActiveState") == "active"
    assert running_sets() == {"opens", "io", "nginx"}
    open_files("reader", 5)
    assert refusals("reader") == 30
    SETTINGS.write_text(good)


def test_reload_applies_a_scope():
    DROP_IN.write_text("[daemon]\ncgroup = /sys/fs/cgroup/inside.slice\n[io]\nenabled = no\n")
    command("systemctl", "start", "inside.slice")
    reload()
    open_files("outside", 2)
    open_files("inside", 3, "--slice=inside.slice")
    assert (refusals("outside"), refusals("inside")) == (0, 3)
    DROP_IN.unlink()


def test_it_returns_after_kill_9():
    assert show("NRestarts") == "0"  # so the watchdog has been fed
    pid = show("MainPID")
    os.kill(int(pid), 9)
    wait_until(lambda: show("MainPID") not in (pid, "0") and show("SubState") == "running", interval=0.5)
    open_files("reader", 7)
    assert refusals("reader") == 7


def test_upgrade_keeps_edited_settings_and_restarts():
    """The restart also takes up the narrower capabilities that docs/security.md suggests."""
    (narrower,) = re.findall(r"\[Service\]\n[^`]*", (ROOT / "docs/security.md").read_text())
    UNIT_DROP_IN.parent.mkdir()
    UNIT_DROP_IN.write_text(narrower)
    DROP_IN.write_text("[events]\njournal = yes\n")
    reload()
    open_files("last-words", 4)
    edited, pid = SETTINGS.read_text(), show("MainPID")
    command("dpkg", "--install", os.environ["SONDE_UPGRADE"])
    assert SETTINGS.read_text() == edited
    assert show("MainPID") != pid
    assert running_sets() == {"opens", "io"}
    assert int(status_field("CapPrm"), 16) == TRACING_CAPABILITIES
    shutil.rmtree(UNIT_DROP_IN.parent)


def test_the_journal_has_the_records_from_before_the_restart():
    (message_id,) = re.findall(r"MESSAGE_ID=\w+", (ROOT / "docs/events.md").read_text())
    command("journalctl", "--sync")
    lines = command("journalctl", "-o", "json", message_id, "SONDE_UNIT=last-words.service").splitlines()
    entries = [json.loads(line) for line in lines]
    assert sum(1 + int(entry["SONDE_SIMILAR"]) for entry in entries) == 4
    assert (entries[0]["SONDE_PATH"], entries[0]["SONDE_ERROR"]) == ("/etc/shadow", "EACCES")


def test_purge_leaves_nothing():
    DROP_IN.write_text("[metrics]\nmax_series = 500\n")
    assert "/usr/bin/sonde" in files_named_sonde()
    command("dpkg", "--purge", "sonde")
    # systemd deletes the private /tmp in the background.
    wait_until(lambda: "systemd-private" not in files_named_sonde())
    assert files_named_sonde() == ""
    assert (show("LoadState"), show("ActiveState")) == ("not-found", "inactive")
    assert subprocess.run(["getent", "passwd", "sonde"], check=False).returncode != 0
    # The programs that remain are systemd's own, on cgroups.
    wait_until(lambda: not re.search(r"^\d+: (?!cgroup_|lsm)", command("bpftool", "prog"), re.MULTILINE))
