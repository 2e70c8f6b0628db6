"""The alert rules: their cases, what their annotations point to, and that WebSockets leave them quiet."""

import re
import shlex
import time

import pytest
import yaml

from harness import debs, top
from harness.nginx import DURATION, Nginx
from harness.sonde import Daemon, run
from harness.upstreams import TRY_TIME, Peer
from harness.util import ROOT, command, wait_until

DIRECTORY = ROOT / "packaging/prometheus"
RULES = [
    rule
    for group in yaml.safe_load((DIRECTORY / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
# As Prometheus fills them in, for each alert that its cases make fire.
ANNOTATIONS = {
    case["alertname"]: case["exp_alerts"][0]["exp_annotations"]
    for test in yaml.safe_load((DIRECTORY / "alerts_test.yml").read_text())["tests"]
    for case in test["alert_rule_test"]
    if "exp_alerts" in case
}


def test_the_rules_pass_their_cases_and_each_has_one():
    command("promtool", "check", "config", DIRECTORY / "prometheus.yml")
    command("promtool", "test", "rules", DIRECTORY / "alerts_test.yml")
    assert ANNOTATIONS.keys() == ALERTS.keys()


def test_victoria_metrics_takes_the_rules():
    vmalert = debs.unpack("sid", "victoria-metrics") / "usr/bin/vmalert"
    command(vmalert, "-dryRun", f"-rule={DIRECTORY / 'alerts.yml'}")


def test_each_alert_is_in_the_manual():
    listed = re.findall(r"`([A-Z][a-z]+[A-Z]\w+)`", (ROOT / "docs/dashboards.md").read_text())
    assert set(listed) == ALERTS.keys()


def test_each_alerts_events_command_runs(cgroup):
    commands = {annotations["command"] for annotations in ANNOTATIONS.values()}
    with Daemon(["io"], cgroup) as sonde:
        for line in sorted(line for line in commands if line.startswith("sonde events ")):
            done = run(*sonde.events_command(*shlex.split(line)[2:]))
            assert done.returncode == 0, f"{line}: {done.stderr}"


CHAT = """
server {{
    listen 127.0.0.1:PORT;
    server_name chat;
    location / {{ proxy_pass http://{}; proxy_set_header Upgrade $http_upgrade; }}
}}
"""


def test_a_websockets_life_is_timed_only_where_it_can_be_told_apart(cgroup):
    settings = {"nginx.routes.all": "/*", "nginx.backends": "yes"}
    with (
        Peer() as peer,
        Nginx(cgroup, http=CHAT.format(peer.name)) as site,
        Daemon(["nginx"], cgroup, settings) as sonde,
    ):
        site.get("/", host="chat")
        with site.connect(
            b"GET /?reply=upgrade&hold=1 HTTP/1.1\r\nHost: chat\r\nUpgrade: websocket\r\n\r\n"
        ) as client:
            wait_until(lambda: peer.held)
            time.sleep(0.2)
            peer.release.set()
            assert b" 101 " in client.makefile("rb").read()
        site.wait_for_log(2)
        metrics = sonde.metrics()
        location = top.table(top.piped(sonde, "nginx", "-t"), "LOCATION")["/"]
    plain = metrics.total(f"{DURATION}_sum", status_class="2xx")
    assert location["REQS"] == "2" and top.number(location["P99"]) == pytest.approx(plain, rel=0.06)
    assert metrics.by(f"{DURATION}_count", "status_class") == {"1xx": 1, "2xx": 1}
    assert metrics.by("sonde_nginx_route_requests_total", "status_class") == {"1xx": 1, "2xx": 1}
    assert metrics.total("sonde_nginx_route_duration_seconds_sum") == plain
    assert metrics.by(f"{TRY_TIME}_count", "phase") == {"connect": 2, "header": 2, "response": 1}
    assert metrics.total("sonde_nginx_backend_requests_total") == 1
