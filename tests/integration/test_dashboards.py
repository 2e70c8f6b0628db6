"""The dashboards' files, and two real daemons on them. test_dashboard_values.py has every panel's values."""

import functools
import json
import re
import shutil
import subprocess

import pytest

from harness import debs, opens
from harness.dashboards import BOARDS, DIRECTORY, PANELS, VARIABLES, Viewer
from harness.nginx import Nginx
from harness.prometheus import Prometheus, VictoriaMetrics
from harness.sonde import Daemon
from harness.util import command, wait_until

NPM_PACKAGES = ("@grafana/schema@13.2.3", "typescript@5.9.3")
KINDS = {"stat": "Stat", "timeseries": "TimeSeries", "table": "Table", "heatmap": "Heatmap"}
# JSON has an enum's value where TypeScript wants its member. Grafana fills in the options that a panel lacks.
TYPES = """
import type { Dashboard } from "@grafana/schema";
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Some<T> = T extends object ? { [K in keyof T]?: Some<T[K]> } : T;
"""


def test_the_files_are_what_their_generator_writes(tmp_path):
    command(DIRECTORY / "generate.py", tmp_path)
    assert {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()} == BOARDS


def typescript(board):
    lines = [TYPES, f"export const board: Json<Dashboard> = {json.dumps(board)};"]
    for kind, name in KINDS.items():
        module = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}PanelCfg_types.gen"
        lines.append(f'import type * as {name} from "{module}";')
    for panel in (panel for panel in board["panels"] if panel["type"] != "row"):
        parts = {"Options": panel["options"], "FieldConfig": panel["fieldConfig"]["defaults"].get("custom")}
        for part, value in parts.items():
            if value:
                kind = f"Some<Json<{KINDS[panel['type']]}.{part}>>"
                lines.append(f"export const {part}{panel['id']}: {kind} = {json.dumps(value)};")
    return "\n".join(lines)


def test_the_files_fit_grafanas_schema(tmp_path):
    if not shutil.which("npm"):
        pytest.skip("needs npm, to install @grafana/schema")
    installed = debs.cached(
        "-".join(("npm", *NPM_PACKAGES)).replace("/", "-"),
        lambda root: command(
            "npm", "install", "--prefix", root, "--ignore-scripts", "--no-audit", *NPM_PACKAGES
        ),
    )
    (tmp_path / "node_modules").symlink_to(installed / "node_modules")
    sources = {name: typescript(board) for name, board in BOARDS.items()}
    faults = {
        "key": ('"includeAll"', '"includesAll"'),
        "enum": ('"absolute"', '"relative"'),
        "option": ('"graphMode": "none"', '"graphMode": "nothing"'),
        "custom": ('"fillOpacity": 10', '"fillOpacity": "10"'),
    }
    sources |= {name: sources["sonde-opens"].replace(*change) for name, change in faults.items()}
    for name, text in sources.items():
        (tmp_path / f"{name}.ts").write_text(text)
    argv = ["node_modules/.bin/tsc", "--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    argv += ["--lib", "es2020", *(f"{name}.ts" for name in sources)]
    errors = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert set(re.findall(r"^([-\w]+)\.ts\(", errors, re.MULTILINE)) == faults.keys(), errors


def test_links_lead_to_every_dashboard_and_keep_every_variable():
    for name, board in BOARDS.items():
        (link,) = board["links"]
        assert board["uid"] == name and link["includeVars"] and link["keepTime"]
        assert all(set(link["tags"]) <= set(other["tags"]) for other in BOARDS.values())
        variables = {variable["name"]: variable for variable in board["templating"]["list"]}
        assert variables.keys() == VARIABLES.keys()
        used = set(re.findall(r"\${?([a-z]+)", json.dumps(board["panels"])))
        assert used == {name for name, variable in variables.items() if not variable["hide"]}
        assert [option["value"] for option in variables["side"]["options"]] == ["server", "client"]
    links = [link for panel in PANELS.values() for link in panel["fieldConfig"]["defaults"].get("links", [])]
    assert {re.match(r"/d/([-\w]+)\?", link["url"])[1] for link in links} == BOARDS.keys() - {"sonde"}
    for link in links:
        assert set(re.findall(r"var-(\w+)=|{(\w+):queryparam}", link["url"])) == {
            (name, "") if name == "host" else ("", name) for name in VARIABLES
        }


def test_one_failed_open_shows_on_its_host_and_a_stopped_sonde_is_down(cgroup, stage):
    def everywhere(board, title, expected):
        for viewer in viewers:
            shows = functools.partial(viewer.latest, board, title)
            wait_until(lambda shows=shows: shows() == expected, f"{expected} in {title}", interval=0.2)

    here, there = cgroup.child("one/app.service"), cgroup.child("two")
    with Daemon(["opens"], cgroup.child("one")) as one, Daemon(["opens"], there) as two:
        targets = [one.address, two.address]
        with (
            Prometheus(targets, 2) as old,
            Prometheus(targets, 3) as new,
            VictoriaMetrics(targets) as victoria,
        ):
            viewers = [Viewer(server) for server in (old, new, victoria)]
            everywhere("sonde", "Hosts", dict.fromkeys(targets, 1))
            opens.refuse(here, stage, "secret")
            everywhere("sonde-opens", "Refused opens", {f"{one.address} cat EACCES app.service": 1})
            two.stop()
            everywhere("sonde", "Hosts", {one.address: 1, two.address: 0})
            everywhere("sonde-opens", "Hosts down", {"": 1})
            assert all(viewer.options("host").keys() == set(targets) for viewer in viewers)


@pytest.mark.long
def test_a_latency_panels_dot_is_a_kept_record(cgroup):
    query = PANELS["sonde-nginx", "Request latency"]["targets"][-1]
    assert query["exemplar"]
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde, Prometheus([sonde.address]) as prometheus:
        site.get("/sleep/200")
        dot, *_ = prometheus.exemplars(Viewer(prometheus).fill(query["expr"]))
        (record,) = sonde.events("--id", dot["labels"]["record_id"])
    assert record["uri"] == "/sleep/200"
