"""The manual's commands, queries, settings, names and links. tests/harness/manual.py finds them."""

import concurrent.futures
import configparser
import contextlib
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import manual, sonde
from harness.cgroup import mount_point
from harness.demo import environment
from harness.metrics import Metrics
from harness.prometheus import Prometheus
from harness.terminal import foreground
from harness.util import BUILD, ROOT, SONDE, TIMEOUT, command, free_port, wait_until

COMMON_LABELS = {"unit", "container_id", "pod_uid", "pid"}
ALERTS = ROOT / "packaging/prometheus/alerts.yml"
SETTINGS_BLOCKS = [block for block in manual.blocks("ini") if not block.text.startswith("[Service]")]


class Demo(NamedTuple):
    scope: Path
    address: str
    socket: Path

    def metrics(self):
        return Metrics(command("curl", "--silent", "--noproxy", "*", f"{self.address}/metrics"))


class Shell:
    """Runs a command as it is written. Its `sonde` is a script that keeps the real one to the demo."""

    def __init__(self, demo, directory):
        self._demo, self._directory = demo, directory
        settings = directory / "sonde.ini"
        settings.write_text((ROOT / "config/sonde.ini").read_text())
        (directory / "sonde.d").mkdir()
        for number, block in enumerate(SETTINGS_BLOCKS):
            if block.text.startswith("[nginx.routes]"):
                (directory / f"sonde.d/{number}.ini").write_text(block.text)

        program, scope = shlex.quote(str(SONDE)), demo.scope
        daemon = f"-c {settings} -o daemon.socket={demo.socket} -o daemon.listen=127.0.0.1:0"
        manual.write_sudo(directory)
        # What comes last wins, so no example can widen the scope.
        manual.write_program(
            directory,
            "sonde",
            f"""case " $* " in
            " trace "*) exec {program} "$@" --cgroup {scope} -d 1.1 ;;
            " events"*" -f "* | " events"*" --follow "*) exec {program} "$@" {daemon} -d 1 ;;
            *) exec {program} "$@" {daemon} -o daemon.cgroup={scope} ;;
            esac""",
        )

    def _localise(self, text):
        """Puts the demo's values in place of those that a reader would change too."""
        for pattern, value in {
            r"\bbuild/sonde\b": lambda _: "sonde",
            r"/etc/sonde/sonde\.ini": lambda _: f"{self._directory}/sonde.ini",
            r"(localhost|127\.0\.0\.1):19435": lambda _: self._demo.address,
            r"(?<=--device )\S+": lambda _: (
                self._demo.metrics().find("sonde_block_io_bytes_total")[0].labels["device"]
            ),
            r"(?<=--id )(ID|[0-9a-f]+-[0-9a-f]+)": lambda _: self._latest_id(),
        }.items():
            text = re.sub(pattern, value, text)
        return text

    def _latest_id(self):
        return json.loads(self.run("sonde events --json").stdout.splitlines()[-1])["id"]

    def run(self, text):
        return subprocess.run(
            ["bash", "-o", "pipefail", "-c", self._localise(text)],
            cwd=ROOT,
            env=os.environ | {"PATH": f"{self._directory}:{os.environ['PATH']}", "no_proxy": "*"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=4 * TIMEOUT,
            check=False,
        )

    def fault(self, example):
        """What is wrong with a command, or None."""
        done = self.run(example.text)
        if done.returncode != 0:
            return f"{example} gave {done.returncode}: {done.stderr[-2000:]}"
        headings = example.output.partition("\n")[0].split()
        if headings and all(re.fullmatch(r"[A-Z][A-Z0-9%/_-]*s?", word) for word in headings):
            if "--since" in example.text:
                done = self.run(re.sub(r"""--(since|until) ("[^"]*"|'[^']*'|\S+)""", "", example.text))
            if headings not in [line.split() for line in done.stdout.splitlines()]:
                return f"{example} shows the headings {headings}, and printed:\n{done.stdout[:1000]}"
        return None


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    directory, address = tmp_path_factory.mktemp("demo"), f"127.0.0.1:{free_port()}"
    argv = [ROOT / "packaging/quickstart", "--demo", "-c", ROOT / "config/sonde.ini"]
    argv += ["-o", f"daemon.listen={address}", "-o", f"daemon.socket={directory}/socket"]
    env = environment() | {"SONDE_BUILD": str(BUILD)}
    with foreground(argv, directory / "log", "p99", env=env) as process:
        yield Demo(mount_point() / f"sonde-demo-{process.pid}", address, directory / "socket")


@pytest.fixture(scope="module")
def shell(demo, tmp_path_factory):
    return Shell(demo, tmp_path_factory.mktemp("shell"))


def test_every_query_gives_data(demo):
    pending = manual.distinct(manual.queries())
    assert len(pending) >= 15

    def has_data(query):
        return any("histogram" in one or one["value"][1] != "NaN" for one in prometheus.query(query.text))

    def all_answered():
        pending[:] = [query for query in pending if not has_data(query)]
        return not pending

    with (
        Prometheus([demo.address], 3, True, {"always_scrape_classic_histograms": True}) as prometheus,
        contextlib.suppress(TimeoutError),
    ):
        wait_until(all_answered, timeout=60, interval=0.5)
    assert [str(query) for query in pending] == []


def test_every_command_succeeds_and_has_the_headings_that_are_shown(shell):
    examples = manual.distinct(manual.commands_for("host"))
    assert len(examples) >= 60
    # A trace mostly waits.
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        faults = [fault for fault in pool.map(shell.fault, examples) if fault]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("text", "output", "fault"),
    [
        ("sudo sonde events --sinse today | cat", "", "gave 2"),
        ("sonde trace opens", "PID COMM PATH\n", "shows the headings"),
    ],
)
def test_a_stale_example_would_be_found(shell, text, output, fault):
    assert fault in shell.fault(manual.Example(Path("page.md"), 1, text, output))


def test_tables_of_metrics_have_the_real_labels(demo):
    real = {}
    for sample in demo.metrics().samples:
        real.setdefault(sample.name.removesuffix("_count"), set()).update(sample.labels)
    compared = 0
    for row, cells in manual.rows():
        for name in re.findall(r"`(sonde_\w+)`", row.text) if "Labels" in cells else ():
            listed = set(re.findall(r"`(\w+)`", cells["Labels"]))
            if name in real:
                # An empty label is left out, and nothing in the demo is a pod.
                assert real[name] - COMMON_LABELS == listed - COMMON_LABELS - {"pod", "namespace"}, str(row)
                compared += 1
    assert compared >= 40


def test_every_command_is_run_somewhere():
    assert [str(example) for example in manual.commands_for(None)] == []
    unmarked = r"^(sudo|sonde|# sonde) [a-z]+ -|\[\w+\]\)"
    assert [str(block) for block in manual.blocks("") if re.search(unmarked, block.text, re.MULTILINE)] == []


def test_commands_that_are_only_named_are_in_the_help():
    for example in manual.commands_for("help"):
        _, name, *words = example.bare.split()
        done = sonde.run(name, "--help")
        assert done.returncode == 0 and set(words) <= set(done.stdout.split()), str(example)


def test_the_suites_commands_name_files_that_exist():
    for example in manual.commands_for("suites"):
        paths = re.findall(r"(?<!\S)(?:tests|packaging|cmake)/\S+", example.text)
        paths += [f"tests/bench/bench_{name}.py" for name in re.findall(r"bench/run (\w+)", example.text)]
        assert [path for path in paths if not (ROOT / path).exists()] == [], str(example)


@pytest.mark.parametrize("block", SETTINGS_BLOCKS, ids=lambda block: f"{block.page.name}:{block.line}")
def test_settings_are_accepted(block, tmp_path):
    (tmp_path / "sonde.ini").write_text(block.text.replace("/etc/sonde", str(tmp_path)))
    if "_file" in block.text:
        (tmp_path / "login").write_text("prometheus:secret\n")
        request = (
            "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout key.pem -out cert.pem"
        )
        command(*request.split(), cwd=tmp_path)
    # The check binds the address for a moment, so it has a network of its own.
    done = sonde.run("check", "-c", tmp_path / "sonde.ini", prefix=["unshare", "--net"])
    assert done.returncode == 0, done.stderr


def test_prometheus_accepts_its_settings(tmp_path):
    blocks = [block for block in manual.blocks("yaml") if "scrape_configs:" in block.text]
    assert blocks
    for block in blocks:
        (tmp_path / "config.yml").write_text(block.text.replace("/usr/share/sonde", f"{ROOT}/packaging"))
        command("promtool", "check", "config", tmp_path / "config.yml")


def test_defaults_are_the_real_ones():
    defaults = sonde.run("check", "-c", "/dev/null").stdout
    keys = configparser.ConfigParser()
    keys.read_string(defaults)
    compared = 0
    for row, cells in manual.rows():
        # A default of several words is a description, as are "all" and "none".
        if (value := cells.get("Default", "").strip("`")) not in ("", "all", "none") and " " not in value:
            key = row.text.strip("`")
            sections = [row.page.stem] if row.page.stem in keys else keys
            section = next(name for name in sections if key in keys[name])
            given = sonde.run("check", "-c", "/dev/null", "-o", f"{section}.{key}={value}")
            assert given.stdout == defaults, str(row)
            compared += 1
    assert compared >= 35


def test_every_metric_and_alert_that_is_named_exists():
    """A family with no series yet is not in a scrape, so the binary's own strings say which there are."""
    known = set(re.findall(r"sonde_\w+", SONDE.read_bytes().decode("latin-1")))
    known |= set(re.findall(r"- alert: (\w+)", ALERTS.read_text()))
    alert = r"(?:Sonde|File|Nginx|Backend|Block|Mysql|Postgres)[A-Z]\w+"
    pattern = rf"(sonde_[a-z_]+?)(_bucket|_sum|_count)?|({alert})"
    for span in manual.spans():
        if (match := re.fullmatch(pattern, span.text)) and not span.text.endswith("_"):
            assert (match[1] or match[3]) in known, str(span)


def links_of_alerts():
    pattern = r"manual: /usr/share/doc/sonde/(\S+)"
    return [manual.Example(ALERTS, 0, f"../../{path}") for path in re.findall(pattern, ALERTS.read_text())]


def test_links_lead_somewhere_and_the_readme_has_one_to_every_page():
    reached, broken = {ROOT / "README.md"}, []
    for link in (*manual.links(), *links_of_alerts()):
        path, _, anchor = link.text.partition("#")
        if "://" not in path:
            target = (link.page.parent / path).resolve() if path else link.page
            if not target.exists() or (anchor and anchor not in manual.anchors(target)):
                broken.append(str(link))
            if link.page.name == "README.md":
                reached.add(target)
    assert broken == []
    assert set(manual.PAGES) <= reached
