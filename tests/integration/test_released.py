"""What was released keeps working. tests/released says what that is, and only the binary is asked.

An addition passes. A removal or a rename fails, as does any change to a family's labels or a table's columns.
"""

import collections
import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
import types

import pytest

from harness import diskload
from harness.cgroup import Cgroup
from harness.disks import KIB, MIB, LoopDisk, evict
from harness.mysql import Server
from harness.nginx import Nginx
from harness.sonde import Daemon, Trace, run
from harness.util import ROOT, SONDE, TIMEOUT

RELEASED = ROOT / "tests/released"
INTERFACE = tomllib.loads((RELEASED / "interface.toml").read_text())
SETS = INTERFACE["sets"].split()
POWERLESS = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]

CONTAINER = "4f1c0a9b7d3e" + "0" * 52
POD = f"kubepods-pod0a1b2c3d_1111_2222_3333_444455556666.slice/cri-containerd-{CONTAINER}.scope"


def stop_together(*programs):
    """Each takes a while to leave the kernel, and need not wait for the one before."""
    for program in programs:
        program.process.terminate()
    for program in programs:
        assert program.process.wait(TIMEOUT) == 0, program.log


# ---- Commands, flags and exit statuses ----


@pytest.mark.parametrize("word", ["-h", "--help", "help"])
def test_help_names_the_commands_and_sets(word):
    done = run(word)
    assert done.returncode == 0
    assert set(re.findall(r"^ +(\w+) ", done.stdout, re.MULTILINE)) >= {*INTERFACE["flags"], *SETS}


def test_version():
    done = run("--version")
    assert done.returncode == 0
    assert re.fullmatch(r"sonde \d\S*\n", done.stdout)


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags(command):
    """Flags are read in order, so the help shows that the one before it was taken, with or without a value.

    The help must also name it, since a flag that was made longer would still pass as an abbreviation.
    """
    for flag, *value in map(str.split, INTERFACE["flags"][command]):
        done = run(command, flag, *value, "-h", prefix=POWERLESS)
        assert done.returncode == 0, done.stderr
        assert flag in re.split(r"[\s,]+", done.stdout)
        if value:
            assert run(command, flag, prefix=POWERLESS).returncode == 2, f"{flag} needs no value"


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "no-such-command",
        *(f"{command} --no-such-flag" for command in INTERFACE["flags"]),
        *(f"{command} -c /no/such/file" for command in ("run", "check", "doctor", "trace opens")),
        "check -c /dev/null -o daemon.no_such_key=1",
        "check -c /dev/null -o daemon.join=perhaps",
        "trace",
        "trace no-such-set",
        "trace opens --raw",
        "trace opens (",
    ],
)
def test_bad_usage_gives_2(arguments):
    done = run(*arguments.split(), prefix=POWERLESS)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr


def test_what_cannot_be_done_gives_1(cgroup):
    scoped = ["-c", "/dev/null", "-o", f"daemon.cgroup={cgroup}", "-o", "daemon.socket="]
    for command in (["run", "-o", "daemon.listen=127.0.0.1:0"], ["doctor"], ["trace", "opens"]):
        assert run(*command, *scoped, prefix=POWERLESS).returncode == 1, command
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run("run", *scoped, "-o", f"daemon.listen=127.0.0.1:{taken.getsockname()[1]}").returncode == 1
    with open("/dev/full", "w") as full:
        assert subprocess.run([SONDE, "check", "-c", "/dev/null"], stdout=full, check=False).returncode == 1


def test_doctor_gives_0_and_a_line_for_each_set(cgroup):
    done = run("doctor", "-c", "/dev/null", "-o", f"daemon.cgroup={cgroup}")
    assert done.returncode == 0, done.stdout
    assert set(done.stdout.splitlines()) >= {f"{name}: ok" for name in SETS}


@pytest.mark.parametrize("flag", ["-d", "--duration"])
def test_a_trace_that_ends_by_itself_gives_0(cgroup, flag):
    assert run("trace", "opens", "--cgroup", cgroup, flag, "0.01").returncode == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_signals(cgroup, how):
    with Daemon(["opens"], cgroup) as sonde, Trace("opens", "--cgroup", cgroup) as trace:
        assert sonde.reload()
        assert [program.stop(how).process.returncode for program in (sonde, trace)] == [0, 0]


def test_the_filters_choose_what_they_did(cgroup, stage):
    """Two processes that differ in everything open a file each."""

    def reader(place, path, *wrapper):
        # Its PID is known before it runs.
        script = ["sh", "-c", 'read -r _; exec "$@"', "sh", *wrapper, path]
        return cgroup.child(place).popen(script, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)

    first = reader("app.service", stage / "present", "head")
    second = reader(POD, stage / "absent", "setpriv", "--reuid=4321", "cat")
    cases = {
        **{(flag, first.pid): "present" for flag in ("-p", "--pid", "-L", "--tid")},
        **{(flag, "head"): "present" for flag in ("-n", "--name")},
        **{(flag, 4321): "absent" for flag in ("-u", "--uid")},
        ("--unit", "app"): "present",
        ("--container", CONTAINER[:12]): "absent",
        ("-x",): "absent",
        ("--failed",): "absent",
        ("--error", "EACCES,ENOENT"): "absent",
        ("/pre.ent$",): "present",
    }
    with contextlib.ExitStack() as stack:
        traces = {case: stack.enter_context(Trace("opens", "--cgroup", cgroup, *case)) for case in cases}
        for process in (first, second):
            process.communicate(b"\n")
        stop_together(*traces.values())
    seen = {case: " ".join(re.findall(rf"{stage}/(\w+)", trace.output)) for case, trace in traces.items()}
    assert seen == cases


# ---- Settings ----


def parsed(text):
    """The output of `sonde check`, as {"section.key": "value"}."""
    settings = {}
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            section = line.strip("[]")
        else:
            key, _, value = line.partition(" =")
            settings[f"{section}.{key}"] = value.strip()
    return settings


DEFAULTS = parsed((RELEASED / "shipped/checked.txt").read_text())
CHANGED = tomllib.loads((RELEASED / "changed.toml").read_text())
EVERY_KEY = parsed((RELEASED / "every-key/checked.txt").read_text())


def assert_checked_as(expected, *arguments, **options):
    done = run("check", *arguments, **options)
    assert done.returncode == 0, done.stderr
    # A key of a later release is left out. A watch is no key, but the user's own name.
    found = parsed(done.stdout).items()
    assert {key: value for key, value in found if key in DEFAULTS or "opens.watch" in key} == expected


def test_the_defaults():
    assert_checked_as(DEFAULTS | CHANGED["defaults"], "-c", "/dev/null")


def test_the_shipped_file_as_it_is_and_with_its_lines_enabled(tmp_path):
    shipped = RELEASED / "shipped/sonde.ini"
    assert_checked_as(DEFAULTS | CHANGED["defaults"], "--config", shipped)
    (tmp_path / "sonde.ini").write_text(re.sub(r"(?m)^;(?=\w+ =)", "", shipped.read_text()))
    assert_checked_as(DEFAULTS, "-c", tmp_path / "sonde.ini")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_file_that_sets_every_key_and_its_drop_ins(tmp_path, encoding, newline):
    assert [key for key in DEFAULTS if EVERY_KEY[key] == DEFAULTS[key]] == []
    directory = shutil.copytree(RELEASED / "every-key", tmp_path / "sonde")
    for path in directory.rglob("*.ini"):
        path.write_text(path.read_text(), encoding, newline=newline)
    assert_checked_as(EVERY_KEY, "-c", directory / "sonde.ini")


def test_every_key_can_be_overridden():
    overrides = [word for key, value in DEFAULTS.items() for word in ("-o", f"{key}={value}")]
    watches = {key: value for key, value in EVERY_KEY.items() if key not in DEFAULTS}
    assert_checked_as(DEFAULTS | watches, "-c", RELEASED / "every-key/sonde.ini", *overrides)


def test_the_file_is_looked_for_in_etc_sonde():
    script = 'mount -t tmpfs none /etc && cp -r "$0" /etc/sonde && exec "$@"'
    assert_checked_as(EVERY_KEY, prefix=["unshare", "--mount", "sh", "-c", script, RELEASED / "every-key"])


# ---- Routes ----


def test_routes(cgroup, tmp_path):
    (tmp_path / "login").write_text("ann:secret\n")
    login = {"Authorization": "Basic YW5uOnNlY3JldA=="}
    protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
    with Daemon(["opens"], cgroup, {"daemon.basic_auth_file": tmp_path / "login"}) as sonde:
        for path, anonymous, known, kind in (
            ("/", 401, 200, "text/html"),
            ("/metrics", 401, 200, "text/plain"),
            ("/-/healthy", 200, 200, "text/plain"),
            ("/-/ready", 200, 200, "text/plain"),
            ("/no-such-route", 401, 404, "text/plain"),
        ):
            status, headers, _ = sonde.get(path, login)
            assert (sonde.get(path)[0], status, headers.get_content_type()) == (anonymous, known, kind), path
        for kind in ("text/plain;version=0.0.4", "application/openmetrics-text;version=1.0.0", protobuf):
            _, headers, _ = sonde.get("/metrics", login | {"Accept": kind, "Accept-Encoding": "gzip"})
            assert headers["Content-Type"].replace(" ", "").startswith(kind)
            assert headers["Content-Encoding"] == "gzip"


# ---- Metrics, records and tables ----


def work(place, disk, broken, server, site):
    """Gives every family a series and every field a value, with all the processes in one cgroup."""
    for pid in (server.process.pid, *site.workers()):
        (place.path / "cgroup.procs").write_text(str(pid))
    place.run(["cat", disk / "absent"], check=False, capture_output=True)
    diskload.diskwork("writer", "write", disk / f"{place.path.name}.dat", 64 * KIB, cgroup=place)
    assert diskload.start("unlucky", "write", broken.path, 4 * KIB, "-d", cgroup=place).wait() == 1
    disk.sync()
    site.get("/ok", "/dead")
    site.get("/ok", method="BREW")
    for transport in ("tcp", "unix"):
        with server.connect(transport) as client:
            evict(disk / "data/shop/cold.MYD")
            client.query("SELECT SUM(LENGTH(text)) FROM cold", check=True)
            client.query("SELECT missing")
            statement = client.prepare("SELECT ?")
            client.execute(statement, 1)
            client.on_statement("close", statement)
            client.command("ping")
            client.command("quit")
            assert client.link.receive() == b""
    disk.quiet_stats()


@pytest.fixture(scope="module")
def watched():
    """What daemons and traces made of one workload, which ran as a service and then in a pod."""
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        disk, broken, cgroup = enter(LoopDisk("ext4")), enter(LoopDisk(size=MIB)), enter(Cgroup())
        broken.fail_writes()
        places = cgroup.child("app.service"), cgroup.child(POD)
        uncached = ["--skip-innodb", "--default-storage-engine=MyISAM", "--query-cache-type=0"]
        server = enter(Server("mariadb", places[0], *uncached, data=disk / "data", general_log=False))
        server.sql("CREATE TABLE cold SELECT REPEAT('x', 200) AS text FROM seq_1_to_100")
        site = enter(Nginx(places[0], workers=1))
        disk.sync()

        # The sets are not named, so they are on by default.
        plain = {"io.devices": f"{disk.name},{broken.name}", "opens.watch.all": "*"}
        plain |= {"nginx.ebpf_metric_names": "yes", "mysql.decode_tls": "no"}
        daemons = {
            "plain": enter(Daemon(None, cgroup, plain)),
            "pid_label": enter(Daemon(None, cgroup, plain | {"metrics.pid_label": "yes"})),
            "capped": enter(Daemon(["opens"], cgroup, {"metrics.max_series": 1})),
        }
        scope = ["--cgroup", cgroup, "-o", f"io.devices={plain['io.devices']}", "-o", "mysql.decode_tls=no"]
        everything = f"{','.join(SETS)} --json --stack --peer --raw"
        traces = {
            arguments: enter(Trace(*arguments.split(), *scope))
            for arguments in (*INTERFACE["tables"], everything, "nginx --histogram")
        }
        for place in places:
            work(place, disk, broken, server, site)
        scrapes = {name: daemon.metrics() for name, daemon in daemons.items()}
        stop_together(*daemons.values(), *traces.values())
    outputs = {arguments: trace.output for arguments, trace in traces.items()}
    return types.SimpleNamespace(scrapes=scrapes, outputs=outputs, records=traces[everything].records())


def families(metrics):
    """Each family that has a series, with its type and all the labels that its series have."""
    kinds = dict(re.findall(r"^# TYPE (\S+) (\S+)$", metrics.text, re.MULTILINE))
    labels = collections.defaultdict(set)
    for sample in metrics.samples:
        name = sample.name if sample.name in kinds else re.sub(r"_(bucket|sum|count)$", "", sample.name)
        labels[name] |= sample.labels.keys() - ({"le"} if sample.name.endswith("_bucket") else set())
    return {name: (kinds[name], labels[name]) for name in labels}


@pytest.mark.parametrize("family", INTERFACE["metrics"])
def test_a_family_has_its_type_and_labels(watched, family):
    daemons = ["capped"] if family == "sonde_series_overflow_total" else ["plain", "pid_label"]
    for daemon in daemons:
        who = "unit container_id pod_uid" + " pid" * (daemon == "pid_label")
        kind, *labels = INTERFACE["metrics"][family].replace("WHO", who).split()
        assert families(watched.scrapes[daemon]).get(family) == (kind, set(labels)), daemon


def test_label_values(watched):
    for name, labels in INTERFACE["label_values"].items():
        for label, values in labels.items():
            assert watched.scrapes["plain"].by(name, label).keys() >= set(values.split()), (name, label)
    assert watched.scrapes["capped"].find("sonde_file_opens_total", comm="__overflow__", result="ok")
    assert watched.scrapes["capped"].find("sonde_series_overflow_total", family="sonde_file_opens_total")


@pytest.mark.parametrize("name", SETS)
def test_a_record_has_its_fields(watched, name):
    records = [record for record in watched.records if record["set"] == name]
    for kind, fields in (*INTERFACE["fields"]["common"].items(), *INTERFACE["fields"][name].items()):
        for field in fields.split():
            assert {type(record[field]).__name__ for record in records} - {"NoneType"} == {kind}, field
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", record["time"]) for record in records)


@pytest.mark.parametrize("arguments", INTERFACE["tables"])
def test_a_table_has_its_headings(watched, arguments):
    heading, *rows = watched.outputs[arguments].splitlines()
    assert heading.split() == INTERFACE["tables"][arguments].split()
    assert any(rows)


@pytest.mark.parametrize("name", SETS)
def test_the_timeline_names_the_columns_of_each_set(watched, name):
    columns = INTERFACE["tables"][name].lower().split()[2:]
    lines = watched.outputs[",".join(SETS)].splitlines()
    rows = [re.findall(r" (\w+)=", line) for line in lines if line.split()[1] == name]
    assert set().union(*rows) == set(columns)
    # A row leaves out what is not known.
    assert all(row == [column for column in columns if column in row] for row in rows)


def test_the_histogram(watched):
    picture = watched.outputs["nginx --histogram"].strip().split("\n\n")[-1]
    row = r" *\S+ \.\. \S+ +\d+ \|[# ]+\|\n"
    assert re.fullmatch(rf"nginx latency\n({row})+count 6  p50 \S+  p90 \S+  p99 \S+", picture)


# ---- Digests ----


def test_statements_have_the_shapes_digests_and_operations_that_they_had(cgroup):
    """In `sent`, \\udc80 to \\udcff stand for bytes that are not UTF-8."""
    golden = [json.loads(line) for line in (RELEASED / "digests.jsonl").read_text().splitlines()]
    for start, (was, now, digest) in CHANGED["shapes"].items():
        (row,) = (row for row in golden if row["sent"].startswith(start) and row["statement"] == was)
        row |= {"statement": now, "digest": digest}
    script = "".join(row["sent"].encode(errors="surrogateescape").hex() + "\n" for row in golden)
    with (
        Daemon(["mysql"], cgroup, {"mysql.max_digests": len(golden)}) as sonde,
        Trace("mysql", "--cgroup", cgroup, "--json") as trace,
    ):
        cgroup.run([sys.executable, "-IS", ROOT / "tests/workloads/say_queries.py"], input=script, text=True)
        counted = +sonde.metrics().by("sonde_mysql_statement_duration_seconds_count", "digest")
    for row, record in zip(golden, trace.records(), strict=True):
        assert {key: record.get(key, row["sent"]) for key in row} == row
    assert counted == collections.Counter(row["digest"] for row in golden)
