"""`sonde events`, /events and the journal: what they show, and what they say when they cannot."""

import base64
import contextlib
import json
import re
import socket
import subprocess

import pytest

from harness import opens
from harness.nginx import Nginx, wait_for_targets
from harness.sonde import Daemon, Trace, run
from harness.util import SONDE, TIMEOUT, wait_until, workload

HOSTILE = "<script>\x1b[2J\nSONDE_ERROR=forged\"'&"
KEPT_ONLY = ("id", "similar")


def names(records):
    return [record["path"].split("locked/")[1] for record in records]


def test_a_kept_record_is_what_a_trace_shows(cgroup, stage):
    unit = cgroup.child("app.service")
    with (
        Nginx(cgroup.child("web.service")) as site,
        Daemon(["opens", "nginx"], cgroup) as sonde,
        Trace("opens,nginx", "--cgroup", cgroup, "--json") as trace,
    ):
        wait_for_targets(sonde, 1)
        opens.refuse(unit, stage, HOSTILE)
        site.get("/dead?password=secret", "/absent", "/sleep/150")
        kept = sonde.events("all", "locked|dead|sleep")
        trace.stop()

        assert [record.get("status") for record in kept] == [None, 502, 200]
        for record in kept:
            differing = ("time", "duration_seconds", *KEPT_ONLY)
            same = {key: value for key, value in record.items() if key not in differing}
            (traced,) = [other for other in trace.records() if same.items() <= other.items()]
            assert list(record) == [*KEPT_ONLY, *traced]
        assert sonde.metrics().by("sonde_kept_events_total", "set") == {"opens": 1, "nginx": 2}

        timeline = run(*sonde.events_command("-x", "locked|dead")).stdout.splitlines()
        assert timeline[0].split() == ["TIME", "ID", "SIMILAR", "SET", "PID", "COMM", "DETAILS"]
        assert [line.split()[1:4] for line in timeline[1:]] == [[r["id"], "0", r["set"]] for r in kept[:2]]
        assert timeline[1].endswith(r"<script>\x1b[2J\nSONDE_ERROR=forged" + "\"'&")
        table = run(*sonde.events_command("opens", "--wide", "--since", timeline[1].split()[0])).stdout
        assert re.match(r"TIME .* UNIT +CONTAINER +FD ERR +PATH\n.* app.service .* EACCES ", table)

        full = run(*sonde.events_command("--id", kept[2]["id"])).stdout
        assert re.search(r"^uri +/sleep/150$", full, re.MULTILINE) and re.search(r"ms +\d+% \| *#{30}", full)
        assert "secret" not in str(sonde.events())


def test_filters(cgroup, stage):
    app, box = cgroup.child("app.service"), cgroup.child(f"docker-{'ab' * 32}.scope")
    with Daemon(["opens"], cgroup, {"opens.keep_errors": "EACCES, ENOTDIR"}) as sonde:
        opens.refuse(app, stage, "one")
        opens.refuse(box, stage, "two")
        app.run(["head", stage / "locked/absent"], check=False, capture_output=True)
        (stage / "locked/three").touch()
        app.run(["head", f"{stage}/locked/three/x"], check=False, capture_output=True)

        for options, wanted in {
            (): ["one", "two", "three/x"],
            ("--unit", "app"): ["one", "three/x"],
            ("--container", "abab"): ["two"],
            ("--cgroup", box): ["two"],
            ("-u", "nobody"): ["one", "two"],
            ("-n", "head"): ["three/x"],
            ("--error", "ENOTDIR"): ["three/x"],
            ("/t",): ["two", "three/x"],
            ("--since", "-15m", "--until", "now"): ["one", "two", "three/x"],
            ("--until", "2h ago"): [],
            ("nginx",): [],
        }.items():
            assert names(sonde.events(*options)) == wanted, options
        assert "reach back only to" in run(*sonde.events_command("--since", "yesterday")).stderr
        assert "no kept record matches" in run(*sonde.events_command("nothing")).stderr


def test_opens_through_io_uring_and_beside_a_watch_are_kept(cgroup, stage):
    with Daemon(["opens"], cgroup, {"opens.keep_errors": "ENOENT", "opens.watch.a": "/x"}) as sonde:
        opens.mix(cgroup, stage, 1000)
        records = sonde.events("-n", "opener")
        assert sum(1 + record["similar"] for record in records) == opens.results_of_mix(1000)["ENOENT"]
    with Daemon(["opens"], cgroup, {"opens.keep_errors": "ENOENT"}) as sonde:
        cgroup.run([workload("opener"), "backlog", 5, "absent"], cwd=stage)
        first = sonde.events("absent")[0]
        assert (first["syscall"], first["full_path"], first["uid"]) == ("io_uring", f"{stage}/absent", 0)


def test_each_minutes_slowest_are_kept_with_their_details(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, {"events.slower": "1h"}) as sonde:
        wait_for_targets(sonde, 1)
        for delay in (30, 60, 90):
            site.get(*["/ok"] * 50, f"/sleep/{delay}")
            sonde.metrics()
        site.get(*["/ok/late"] * 50)
        records = sonde.events()
        assert all(record["uri"] and record["tid"] for record in records)
        assert "/sleep/90" in [record["uri"] for record in records] and len(records) < 20
        assert sonde.metrics().total("sonde_kept_events_total") == 0


def test_a_buckets_exemplar_is_its_slowest_since_the_last_scrape(cgroup):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"

    def scrape():
        body = sonde.get("/metrics", {"Accept": "application/openmetrics-text"})[2].decode()
        ((labels, seconds),) = re.findall(
            r'^sonde_nginx_request_dur.*"\+Inf"} \d+ # {(.*)} (\S+) ', body, re.MULTILINE
        )
        labels = dict(re.findall(r'(\w+)="(.*?)"', labels))
        (record,) = sonde.events("--id", labels.pop("record_id"))
        assert record["duration_seconds"] == float(seconds)
        return record["uri"], labels

    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, {"nginx.buckets": "none"}) as sonde:
        wait_for_targets(sonde, 1)
        site.get("/sleep/500", "/sleep/1")
        assert scrape() == scrape() == ("/sleep/500", {})
        header = f"traceparent: 00-{trace_id}-00f067aa0ba902b7-01"
        site.exchange(f"GET /sleep/2 HTTP/1.0\r\nHost: shop.example\r\n{header}\r\n\r\n".encode())
        assert scrape() == ("/sleep/2", {"trace_id": trace_id})
        assert " # {" not in sonde.metrics().text


def test_records_survive_a_reload_and_ids_do_not_survive_a_restart(cgroup, stage, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("")
    with Daemon(["opens"], cgroup, file=ini) as sonde:
        opens.refuse(cgroup, stage, "before")
        (before,) = sonde.events()
        ini.write_text("[opens]\nring_size = 1M\n[events]\nmemory = 2M\n")
        assert sonde.reload()
        opens.refuse(cgroup, stage, "after")
        assert names(sonde.events()) == ["before", "after"] and sonde.events()[0] == before

        ini.write_text("[events]\nkeep = 0\n")
        assert sonde.reload()
        opens.refuse(cgroup, stage, "unkept")
        off, gone = run(*sonde.events_command()), run(*sonde.events_command("--id", before["id"]))
        assert off.returncode == 1 and "keep in [events] is 0" in off.stderr
        assert gone.returncode == 1 and "has gone: it grew too old" in gone.stderr
        assert sonde.metrics().total("sonde_kept_events_dropped_total", reason="age") == 2

        ini.write_text("")
        assert sonde.reload()
        opens.refuse(cgroup, stage, "again")
        (again,) = sonde.events()
    with Daemon(["opens"], cgroup) as sonde:
        opens.refuse(cgroup, stage, "again")
        gone = run(*sonde.events_command("--id", again["id"]), env={"TZ": "UTC"})
        assert (gone.returncode, gone.stdout) == (1, "") and again["time"][:23] in gone.stderr


def test_a_reload_moves_the_threshold_and_restarts_nothing(cgroup, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("[events]\nslower = 1h\n")
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, file=ini) as sonde:
        wait_for_targets(sonde, 1)
        site.get(*["/sleep/20"] * 3)
        ini.write_text("[events]\nslower = 1us\n")
        assert sonde.reload()
        site.get("/moved")
        assert [record["status"] for record in sonde.events("moved")] == [301]
        assert sonde.metrics().total("sonde_nginx_requests_total") == 4


def test_follow_prints_each_record_once_and_ends_with_its_reader_or_the_daemon(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde, contextlib.ExitStack() as stack:
        opens.refuse(cgroup, stage, "old")
        argv = [SONDE, *sonde.events_command("-f", "--json", "-d", TIMEOUT)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        stays, leaves = (stack.enter_context(subprocess.Popen(argv, **pipes)) for _ in range(2))
        for name in ("old", "new", "newer"):
            opens.refuse(cgroup, stage, "old", name)
            while (line := names([json.loads(stays.stdout.readline())])) != [name]:
                assert line == ["old"]  # a new minute has begun
        leaves.stdout.close()
        assert leaves.wait(TIMEOUT / 2) == 0
        assert run(*sonde.events_command("--follow", "-d", "0.1", "new")).stdout.count("locked/new") == 2
        sonde.stop()
        assert stays.wait(TIMEOUT) == 1 and "daemon" in stays.stderr.read()


def test_it_says_why_it_cannot_ask(cgroup, open_path):
    program = open_path / "sonde"
    program.write_bytes(SONDE.read_bytes())
    program.chmod(0o755)
    with Daemon(["opens"], cgroup) as sonde:
        argv = [*opens.AS_NOBODY, program, *sonde.events_command()]
        refused = subprocess.run(argv, capture_output=True, text=True, check=False)
        assert refused.returncode == 1 and "use sudo" in refused.stderr
        for request in (b"events", b"events -1 x 0 99999999999999999999", b"event", b"running \xff"):
            assert sonde.ask(request).startswith(b"ok ")
    absent = run(*sonde.events_command())
    assert absent.returncode == 1 and "systemctl start sonde" in absent.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "teatime"], "expected a time such as 03:00"),
        (["--since", "1h ago", "--until", "2h ago"], "is not later than"),
        (["ngnix"], 'did you mean "nginx"'),
        (["opens", "a", "b"], "one REGEX at most"),
        (["--id", "12"], "expected an id"),
        (["--follow", "--running"], "only one of"),
        (["opens", "--running"], "nothing that is in progress"),
        (["mysql", "--raw"], "only for `sonde trace`"),
        (["--histogram"], "a sample"),
        (["-d", "5"], "goes with --follow"),
        (["--sinse", "1h"], "did you mean --since"),
    ],
)
def test_bad_usage(arguments, message):
    done = run("events", "-c", "/dev/null", "-o", "daemon.socket=", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_http_shows_records_only_when_told_to_and_behind_the_login(cgroup, stage, tmp_path):
    with Daemon(["opens"], cgroup) as sonde:
        opens.refuse(cgroup, stage, "private")
        assert sonde.get("/events")[0] == 404
        assert b"private" not in sonde.get("/")[2] and b"<b>1</b> records" in sonde.get("/")[2]

    (tmp_path / "login").write_text("ops:pw\n")
    login = {"Authorization": "Basic " + base64.b64encode(b"ops:pw").decode()}
    with Daemon(
        ["opens"], cgroup, {"events.http": "yes", "daemon.basic_auth_file": tmp_path / "login"}
    ) as sonde:

        def fetch(query):
            status, _, body = sonde.get(f"/events{query}", login)
            return [json.loads(line) for line in body.splitlines()] if status == 200 else status

        opens.refuse(cgroup, stage, *range(30), HOSTILE)
        records, page = sonde.events(), sonde.get("/", login)[2].decode()
        assert sonde.get("/events")[0] == 401
        assert fetch("") == fetch("?since=1h%20ago&set=opens") == records and len(records) == 31
        assert fetch("?until=-1h") == fetch("?set=io") == []
        assert fetch(f"?id={records[3]['id']}") == [records[3]]
        assert [fetch(q) for q in ("?since=x", "?set=x", "?id=x", f"?id={'0' * 13}-0000")] == [400] * 3 + [
            410
        ]
        assert re.findall(r"events\?id=([-\w]+)", page) == [record["id"] for record in records[:-21:-1]]
        assert r"&#60;script&#62;\x1b[2J\n" in page and "<script" not in page


@contextlib.contextmanager
def private_journal(directory):
    """A socket of the test's own, and the prefix for a sonde to whom it is journald's."""
    script = 'mount -t tmpfs none /run && mkdir /run/systemd && ln -s "$0" /run/systemd/journal && exec "$@"'
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        journal.bind(str(directory / "socket"))
        journal.settimeout(TIMEOUT)
        yield journal, ["unshare", "-m", "sh", "-c", script, directory]


def test_the_journal_gets_a_fair_and_bounded_share_of_each_minute(cgroup, stage, open_path):
    with (
        private_journal(open_path) as (journal, prefix),
        Daemon(["opens"], cgroup, {"events.journal": "yes"}, prefix=prefix) as sonde,
    ):
        for n in range(8):
            opens.refuse(cgroup.child(f"flood-{n}.service"), stage, *range(60))
        opens.refuse(cgroup.child("rare.service"), stage, HOSTILE)
        records = {record["id"]: record for record in sonde.events()}
        sonde.process.terminate()
        journal.settimeout(0.2)
        entries = []

        def all_are_read():
            ended = sonde.process.poll() is not None
            with contextlib.suppress(TimeoutError):
                while True:
                    entries.append(
                        dict(line.split("=", 1) for line in journal.recv(65536).decode().splitlines())
                    )
            return ended

        wait_until(all_are_read)

    minutes = [record["time"][:16] for record in records.values()]
    assert len(entries) == sum(min(200, minutes.count(minute)) for minute in set(minutes)) < len(records)
    rare = entries[-1]
    assert (rare["SONDE_UNIT"], rare["SONDE_ERROR"], rare["PRIORITY"]) == ("rare.service", "EACCES", "5")
    assert rare["MESSAGE"].startswith("opens: comm=cat unit=rare.service ") and "\x1b" not in str(
        rare.values()
    )
    for entry in entries[:-1]:
        known = {key: value for key, value in records[entry["SONDE_ID"]].items() if value is not None}
        wanted = {f"SONDE_{k.upper()}": v if isinstance(v, str) else json.dumps(v) for k, v in known.items()}
        assert wanted.items() <= entry.items()


def test_a_stuck_or_absent_journal_holds_up_nothing(cgroup, stage, open_path, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("")

    def end_a_minute():
        """To stop keeping records ends the minute at hand."""
        for n in range(4):
            opens.refuse(cgroup.child(f"flood-{n}.service"), stage, *range(50))
        for text in ("[events]\nkeep = 0\n", ""):
            ini.write_text(text)
            assert sonde.reload()

    def counts():
        return sonde.metrics().by("sonde_journal_records_total", "result")

    with (
        private_journal(open_path) as (_, prefix),
        Daemon(["opens"], cgroup, {"events.journal": "yes"}, file=ini, prefix=prefix) as sonde,
    ):
        # The kernel queues up to 512 for a reader that never reads, and 400 more wait in sonde.
        for _ in range(5):
            end_a_minute()
        assert counts()["dropped"] > 0 and counts().total() >= 1000 - 400

    (open_path / "socket").unlink()
    with Daemon(["opens"], cgroup, {"events.journal": "yes"}, file=ini, prefix=prefix) as sonde:
        assert "there is no journal here" in sonde.log
        end_a_minute()
        wait_until(lambda: counts() == {"sent": 0, "dropped": 200})
