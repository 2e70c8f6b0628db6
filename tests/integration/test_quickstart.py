"""The newcomer's path: clone, quickstart, install, and the demo with the dashboard on it."""

import contextlib
import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from harness.cgroup import mount_point
from harness.dashboards import PANELS, Viewer
from harness.demo import SECTIONS, panel_of
from harness.metrics import Metrics
from harness.prometheus import Prometheus, VictoriaMetrics
from harness.sonde import SETS
from harness.terminal import foreground
from harness.util import BUILD, ROOT, command, free_port, wait_until

EXPECTED_ROWS = {
    ("sonde", "Requests by container"): ["web"],
    ("sonde", "Disk traffic by container"): ["uploads"],
    ("sonde", "Container names"): ["web [0-9a-f]{12} nginx:demo"],
    ("sonde-opens", "Refused opens"): ["nginx web [0-9a-f]{12} EACCES"],
    ("sonde-nginx", "Slowest locations"): ["shop.example /download"],
    ("sonde-nginx", "Busiest routes"): ["shop.example /api/items/{number}"],
    ("sonde-nginx", "Retries"): ["api 127.0.0.1:82 502"],
    ("sonde-io", "Top origins"): [r"dd \w+ write backup.service", r"mariadbd \w+ read mariadb.service"],
    ("sonde-io", "Statements by disk bytes"): [r"note LIKE \?"],
    ("sonde-mysql", "Statements by total time"): [r"SELECT \* FROM orders WHERE id = \?"],
    ("sonde-mysql", "Errors by number"): ["1062", "1146"],
    ("sonde-postgres", "Errors by SQLSTATE"): ["23505", "42P01"],
}
# These show only what is above zero, which for the demo is a matter of chance, or does not happen.
MAY_BE_EMPTY = ("Firing alerts", "Statements by lock wait", "Slowest peers to connect", "Oldest .* by host")


def scrape(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as reply:
        return Metrics(reply.read().decode())


def test_a_clone_builds_runs_installs_and_works_once_it_is_deleted(cgroup, tmp_path):
    def check_counts(*argv):
        address = f"127.0.0.1:{free_port()}"
        options = ["-o", f"daemon.cgroup={cgroup}", "-o", f"daemon.listen={address}", "-o", "daemon.socket="]
        with foreground([*argv, *options], tmp_path / "log", "^ready: ", cwd="/", env=environment):
            cgroup.run(["cat", *["/dev/null/x"] * 12], check=False, stderr=subprocess.DEVNULL)
            metrics = scrape(address)
        assert metrics.by("sonde_probe_set_up", "set") == dict.fromkeys(SETS, 1)
        assert metrics.total("sonde_file_opens_total", comm="cat", result="ENOTDIR") == 12

    environment = {key: value for key, value in os.environ.items() if not key.startswith("SONDE")}
    clone, prefix = tmp_path / "a clone", tmp_path / "installed"
    command("git", "-c", "safe.directory=*", "clone", "--quiet", "--depth=1", f"file://{ROOT}", clone)
    check_counts(clone / "packaging/quickstart", "-c", clone / "config/sonde.ini")

    command("cmake", "--install", clone / "build", "--prefix", prefix)
    shutil.rmtree(clone)
    unit = (prefix / "lib/systemd/system/sonde.service").read_text()
    check_counts(*re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1].split())


def answers(prometheus, board, title):
    """Whether a panel has data, and among it the rows that the demo must cause."""
    rows = Viewer(prometheus).latest(board, title)
    patterns = EXPECTED_ROWS.get((board, title), [])
    has_data = rows or re.fullmatch("|".join(MAY_BE_EMPTY), title)
    return has_data and all(re.search(pattern, "\n".join(rows)) for pattern in patterns)


def check_dashboard(prometheus):
    pending = list(PANELS)
    assert EXPECTED_ROWS.keys() <= PANELS.keys()

    def all_answered():
        pending[:] = [panel for panel in pending if not answers(prometheus, *panel)]
        return not pending

    with contextlib.suppress(TimeoutError):
        wait_until(all_answered, timeout=60, interval=0.5)
    assert pending == []


@contextlib.contextmanager
def run_demo(directory, address, *options):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    argv = [ROOT / "packaging/quickstart", "--demo", *options, "-c", "/dev/null"]
    argv += ["-o", f"daemon.listen={address}", "-o", f"daemon.socket={directory}/socket"]
    environment = os.environ | {"SONDE_BUILD": str(BUILD)}
    ready = f"http://{address}/metrics, status"
    with foreground(argv, directory / "log", ready, env=environment, stdin=subprocess.PIPE) as demo:
        yield demo


def solution(log, heading):
    """What the demo prints for an incident, once that is over."""
    pattern = rf"(?s)== {heading}\.(.*?)Press a number"
    return wait_until(lambda: re.search(pattern, log.read_text()), heading, interval=0.2)[1]


def press(demo, key):
    os.write(demo.stdin.fileno(), str(key).encode())


def test_demo_feeds_every_dashboard_query_stages_an_incident_and_cleans_up(tmp_path):
    address, log = f"127.0.0.1:{free_port()}", tmp_path / "log"
    with run_demo(tmp_path, address) as demo:
        scope = mount_point() / f"sonde-demo-{demo.pid}"
        with (
            Prometheus([address], 2) as classic,
            Prometheus([address], 2, native_histograms=True) as native,
            Prometheus([address], 3, True, {"always_scrape_classic_histograms": True}) as both,
            VictoriaMetrics([address]) as victoria,
        ):
            for prometheus in (classic, native, both, victoria):
                check_dashboard(prometheus)
        wait_until(lambda: "p99" in log.read_text(), "the live histogram")

        press(demo, 3)
        assert "JOIN wp_visits" in solution(log, "A query runs away")

        work = re.search(r"watching (\S+)/stack/", log.read_text())[1]
        server = int((scope / "mariadb.service/cgroup.procs").read_text().split()[0])
        disk = command("findmnt", "--task", server, "--noheadings", "--output=SOURCE", "/srv").strip()
        lower = command("losetup", "--noheadings", "--output=BACK-FILE", disk).strip()
        # A disk's number changes when it is detached.
        files = [Path("/sys/block", Path(loop).name, "diskseq") for loop in (disk, lower)]
        numbers = {file: file.read_text() for file in files}

    assert not Path(work).exists() and not list(Path("/sys/fs/cgroup").glob(f"**/{scope.name}"))
    wait_until(lambda: all(file.read_text() != numbers[file] for file in files), "the loop devices to go")
    with pytest.raises(OSError, match="refused"):
        scrape(address)


# For each incident in turn: what its commands print, and what the panel that the manual names then shows.
SOLUTIONS = [
    (r"9002 header .* (100|9\d)%", r"9002"),
    (r"(?s)wp_views.*of user editor", r"UPDATE wp_views"),
    (r"reports .*JOIN wp_visits", r"statement"),
    (r"tar .*/srv/backup/uploads.tar", r"tar .*backup.service"),
    (r"(?s)of app-1:.*waiting for a CPU", r"blog.example"),
    (r"EACCES .*footer.php", r"php-fpm.* app-1"),
    (r"wp_posts WHERE id = .*\n.*ran 60 times", r"archive .*wp_posts WHERE id"),
    (r"user cron.*LOCK TABLES", r"p99"),
    (r"route +contact", r"contact"),
]


@pytest.mark.long
def test_demo_stages_every_incident_in_turn_and_its_panel_shows_it(tmp_path):
    address, log = f"127.0.0.1:{free_port()}", tmp_path / "log"
    with run_demo(tmp_path, address, "--incident", "1") as demo, Prometheus([address]) as prometheus:
        for number, (heading, (printed, shown)) in enumerate(zip(SECTIONS, SOLUTIONS, strict=True), 1):
            if number > 1:
                press(demo, number)
            assert re.search(printed, solution(log, heading)), log.read_text()
            lines = Viewer(prometheus, seconds=10, step=1).lines(*panel_of(heading))
            print(heading, {legend: max(values.values()) for legend, values in lines.items()})
            assert any(
                re.search(shown, legend) and max(values.values()) > 0 for legend, values in lines.items()
            )
