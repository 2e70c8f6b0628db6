"""The incidents of docs/incidents.md, on the demo's site, with the page's settings, commands and alerts."""

import contextlib
import os
import re
import shutil
import time

import pytest

from harness import alerts, demo
from harness.dashboards import PANELS
from harness.demo import SECTIONS
from harness.nginx import wait_for_targets
from harness.sonde import Daemon
from harness.util import BUILD, ROOT, SONDE, command, wait_until

POST = "/2020/01/hello-world/"
PAGES = ["/", POST, "/archive/", "/contact/"]
HOUR = 3600


@pytest.fixture(scope="module")
def site():
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with demo.Site() as made:
        yield made


class Watch(contextlib.ExitStack):
    """A new daemon, with the shipped settings and those that `text` adds to them."""

    def __init__(self, site, directory, text, env=None):
        super().__init__()
        self.site, self.text, self.env = site, text, env
        self.file = shutil.copy(ROOT / "config/sonde.ini", directory)
        (directory / "sonde.d").mkdir()
        for number, settings in enumerate(re.findall(r"(?s)```ini\n(.*?)```", text)):
            (directory / f"sonde.d/{number}.ini").write_text(settings)
        names = {"names.docker": site.dir / "docker"}
        self.sonde = self.enter_context(Daemon(None, site.cgroup, names, file=self.file, env=env))
        wait_for_targets(self.sonde, 1)
        site.favour(100)  # Other tests must not be what makes it slow.
        self.visit()
        self.since, self._before = time.time(), self.sonde.metrics()

    def visit(self):
        assert [self.site.get(page)[0] for page in PAGES] == [200] * len(PAGES)

    def measure(self):
        self.metrics, self._seconds = self.sonde.metrics(), time.time() - self.since

    def alerts(self, state="firing"):
        return alerts.foreseen(self._before, self.metrics, self._seconds, state)


class Incident(Watch):
    def __init__(self, site, directory, heading, env=None):
        super().__init__(site, directory, SECTIONS[heading], env)
        self.heading = heading

    @contextlib.contextmanager
    def staged(self, name):
        """The site is healthy again when the block is over."""
        with self.site.incident(name):
            yield
        self.visit()
        self.measure()

    def solve(self, since=None, until="now"):
        """What each of the page's commands prints."""
        settings = ["-c", self.file, "-o", f"daemon.socket={self.sonde.socket}"]
        times = [since or f"@{int(self.since)}", until]
        shown = command(demo.DEMO / "solve", self.heading, *times, SONDE, *settings, env=self.env)
        print(shown)
        headings = r"(?m)^(?:TIME|DEVICE) .*"
        assert re.findall(headings, shown) == re.findall(headings, self.text)
        return re.split(r"(?m)^\$ .*\n", shown)[1:]

    def assert_alert(self, **labels):
        """The first that the page names."""
        wanted = labels | {"alertname": re.search(r"\| Alert \| `(\w+)`", self.text)[1]}
        fired = self.alerts()
        print(*fired, sep="\n")
        same = [alert for alert in fired if alert["alertname"] == wanted["alertname"]]
        assert same and all(alert.items() >= wanted.items() for alert in same)


def rows(table):
    """The last column has the rest of its line."""
    names, *lines = table.strip().splitlines()
    names = names.split()
    return [dict(zip(names, line.split(None, len(names) - 1), strict=True)) for line in lines]


def field(record, name):
    return re.search(rf"(?m)^{name} +(.*)", record)[1]


def share(record, part):
    """The percentage in a line of its bars."""
    return int(re.search(rf"(?m)^{re.escape(part)} .* (\d+)% \|", record)[1])


def connection_of(site, user):
    query = f"SELECT id FROM information_schema.processlist WHERE user = '{user}'"
    (found,) = wait_until(lambda: site.sql(query), f"{user} to connect")
    return found


def test_the_panels_that_the_page_names_exist():
    assert {demo.panel_of(heading) for heading in SECTIONS} <= PANELS.keys()


def test_a_healthy_site_with_websockets_raises_no_alert(site, tmp_path):
    def sockets_closed():
        watch.measure()
        return watch.metrics.total("sonde_nginx_request_duration_seconds_sum", status_class="1xx") >= 5

    with Watch(site, tmp_path, "".join(SECTIONS.values())) as watch:
        # Enough that one pause of the machine is not a tenth of a peer's requests, and so its p90.
        for _ in range(150 // len(PAGES)):
            watch.visit()
        wait_until(sockets_closed, "two WebSockets to close", interval=0.25)
        assert watch.sonde.events("--status", "101") == []
    assert watch.metrics.total("sonde_nginx_route_requests_total", status_class="2xx") > 20
    assert watch.metrics.total("sonde_nginx_backend_requests_total", link="linked") > 20
    assert watch.alerts("pending|firing") == []


def test_one_upstream_server_is_slow(site, tmp_path):
    with Incident(site, tmp_path, "One upstream server is slow") as incident:
        with incident.staged("slow_upstream"):
            for _ in range(3):
                wait_until(lambda: site.get("/")[1] > 0.6, "a request to reach the slow server")
        _, record = incident.solve()
    assert share(record, "127.0.0.1:9002 header") > 90
    assert int(re.search(r"with PID (\d+) of app-2:", record)[1]) in site.pids("app-2")
    assert share(record, "sleep") > 50
    incident.assert_alert(upstream="php", peer="127.0.0.1:9002")


def test_an_idle_transaction_holds_a_row_lock(site, tmp_path):
    with Incident(site, tmp_path, "An idle transaction holds a row lock") as incident:
        with incident.staged("row_lock"):
            holder = connection_of(site, "editor")
            wait_until(lambda: site.sql("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[1] == "1")
            time.sleep(1.5)
        _, record = incident.solve()
    assert field(record, "statement") == "UPDATE wp_views SET views = views + ? WHERE post_id = ?"
    assert share(record, "lock") > 90
    assert f"ended by connection {holder} of user editor" in record
    assert record.strip().endswith("UPDATE wp_views SET views = ? WHERE post_id = ?\n  COMMIT")
    incident.assert_alert()


def test_a_query_runs_away(site, tmp_path):
    with Incident(site, tmp_path, "A query runs away") as incident:
        site.favour(1)
        with site.incident("runaway_query"):
            connection = connection_of(site, "reports")
            wait_until(
                lambda: incident.sonde.events("--running", "--slower", "1s", "wp_visits"), interval=0.2
            )
            incident.measure()
            (row,) = rows(*incident.solve())
            site.sql(f"KILL QUERY {row['CONN']}")
            wait_until(lambda: not incident.sonde.events("--running", "wp_visits"), "the query to end")
    assert (row["CONN"], row["USER"]) == (connection, "reports")
    assert row["STATEMENT"].startswith("SELECT COUNT(*) FROM wp_visits a JOIN wp_visits b")
    incident.assert_alert()


def test_a_backup_saturates_the_disk(site, tmp_path):
    with Incident(site, tmp_path, "A backup saturates the disk") as incident:
        with incident.staged("backup"):
            wait_until(lambda: incident.sonde.events("--running", "--slower", "1s", "wp_views"), interval=0.2)
        heaviest = rows(*incident.solve())[:3]
    assert {(row["COMM"], row["UNIT"]) for row in heaviest} == {("tar", "backup.service")}
    assert [(row["FILE"], row["READ"], row["WRITTEN"]) for row in heaviest] == [
        ("/srv/backup/uploads.tar", "0B", "32.0M"),
        ("/srv/www/wp-content/uploads/launch.mp4", "20.0M", "0B"),
        ("/srv/www/wp-content/uploads/talk.mp4", "12.0M", "0B"),
    ]
    assert [round(site.path(row["FILE"]).stat().st_size / 2**20) for row in heaviest] == [32, 20, 12]
    incident.assert_alert(comm="tar", unit="backup.service")


def test_the_application_hits_its_cpu_limit(site, tmp_path):
    with Incident(site, tmp_path, "The application hits its CPU limit") as incident:
        with incident.staged("cpu_limit"):
            time.sleep(2.5)
        table, record = incident.solve()
    assert "queue" in {row["CAUSE"] for row in rows(table)}
    assert int(re.search(r"with PID (\d+) of app-1:", record)[1]) in site.pids("app-1")
    assert share(record, "queue (waiting for a CPU)") > 50
    incident.assert_alert(server="blog.example")


def test_a_deploy_breaks_the_permissions_of_a_file(site, tmp_path):
    with Incident(site, tmp_path, "A deploy breaks a file's permissions") as incident:
        with incident.staged("permissions"):
            assert [site.get(page)[0] for page in PAGES] == [500] * len(PAGES)
        denied = rows(*incident.solve())
    assert {(row["ERR"], row["PATH"]) for row in denied} == {
        ("EACCES", "/srv/www/wp-content/themes/blog/footer.php")
    }
    assert {row["CONTAINER"] for row in denied} == {"app-1", "app-2"}
    assert all(
        row["COMM"].startswith("php-fpm") and int(row["PID"]) in site.pids(row["CONTAINER"]) for row in denied
    )
    incident.assert_alert(result="EACCES")


def test_a_page_makes_60_queries(site, tmp_path):
    with Incident(site, tmp_path, "A page makes 60 queries") as incident:
        with incident.staged("many_queries"):
            assert {site.get("/archive/")[0] for _ in range(8)} == {200}
        table, record = incident.solve()
    assert {row["URI"] for row in rows(table)} == {"/archive/"}
    assert field(record, "route") == "archive"
    assert re.search(r" 60 x \S+ +SELECT \* FROM wp_posts WHERE id = \? LIMIT \?\n +\^ ran 60 times", record)
    incident.assert_alert(route="archive")


def test_a_spike_came_and_went_hours_ago(site, tmp_path):
    later = tmp_path / "later"
    clock = {"LD_PRELOAD": str(BUILD / "tests/liblater.so"), "LATER": str(later)}
    env = os.environ | clock | {"ASAN_OPTIONS": "verify_asan_link_order=0"}
    with Incident(site, tmp_path, "A spike came and went hours ago", env) as incident:
        with incident.staged("spike"):
            holder = connection_of(site, "cron")
            time.sleep(2)
        later.write_bytes(bytes(6 * HOUR))
        assert incident.sonde.metrics().total("sonde_kept_span_seconds") > 6 * HOUR
        table, record = incident.solve("-6h5m", "-5h55m")
    assert {row["CAUSE"] for row in rows(table)} == {"sql"} and {row["URI"] for row in rows(table)} <= set(
        PAGES
    )
    assert sum(1 + int(row["SIMILAR"]) for row in rows(table)) >= len(PAGES)
    assert share(record, "sql") > 80
    assert re.search(
        rf"waited for a lock: .*connection {holder} of user cron.*LOCK TABLES wp_posts WRITE", record
    )
    incident.assert_alert(server="blog.example")


def test_one_page_of_a_php_site_is_slow(site, tmp_path):
    with Incident(site, tmp_path, "One page of a PHP site is slow") as incident:
        with incident.staged("slow_page"):
            assert site.get("/contact/")[1] > 3
        table, record = incident.solve()
    assert {(row["URI"], row["CAUSE"]) for row in rows(table)} == {("/contact/", "sleep")}
    assert (field(record, "route"), field(record, "location")) == ("contact", r"\.php$")
    incident.assert_alert(route="contact")
