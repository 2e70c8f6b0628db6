"""Links from requests to statements. Each statement has its request's mark, which links never use."""

import collections
import concurrent.futures
import contextlib
import os
import re
import signal
import time

import pytest

from harness import backends, kernel, limits, mysql, postgres, wordpress
from harness import sonde as commands
from harness.backends import LINKS, STATEMENTS, TIME, App, Network, get, load, wait_for_rest
from harness.cgroup import Cgroup
from harness.sonde import Daemon, Trace
from harness.util import free_port, wait_until

SETS = ["nginx", "mysql"]
long = pytest.mark.long


@pytest.fixture(scope="module")
def scope():
    with Cgroup() as made:
        yield made


@pytest.fixture(scope="module")
def local(scope):
    with mysql.Server("mariadb", scope, general_log=False) as server:
        server.sql(
            "CREATE TABLE stock (n INT PRIMARY KEY, k INT)",
            "INSERT INTO stock VALUES (1, 0)",
            "CREATE USER open",
        )
        yield server


@pytest.fixture(scope="module")
def remote():
    with Network() as network, backends.remote_database(network) as server:
        yield server


def trace_of(scope, *options):
    return Trace("nginx,mysql", "--cgroup", scope, "--json", *options)


def requests_in(records):
    return {record["uri"][1:]: record for record in records if record["set"] == "nginx"}


def marks_in(record):
    """How many of its statements have each mark."""
    marks = collections.Counter()
    for statement in record["backend"]["statements"]:
        if found := re.search(r" AS (\w+)", statement["statement"] or ""):
            marks[found[1]] += statement["count"]
    return marks


def assert_links_are_right(records, made):
    """Returns how many were made."""
    linked = {mark: record for mark, record in requests_in(records).items() if record["backend"]}
    for mark, record in linked.items():
        count, pid = made[mark]
        assert (marks_in(record), record["backend"]["pid"]) == (+collections.Counter({mark: count}), pid), (
            mark
        )
        assert sum(record["backend"]["waits"].values()) > 0
    return len(linked)


CASES = [
    ("php", "unix", False, "local", "unix"),
    ("php-ondemand", "tcp", False, "local", "tls"),
    ("php-persistent", "unix", True, "local", "tcp"),
    ("php", "veth", True, "local", "unix"),
    ("php-persistent", "tcp", True, "remote", "tcp"),
    ("sync", "unix", False, "remote", "tcp"),
    ("gthread", "tcp", True, "local", "tcp"),
]
MORE = [
    (kind, transport, keepalive, where, "unix" if transport == "veth" else "tcp")
    for kind in ("php", "php-ondemand", "php-persistent", "sync", "gthread")
    for transport, keepalive in (("unix", kind == "gthread"), ("tcp", kind == "php"), ("veth", False))
    for where in (["local"] if transport == "veth" else ["local", "remote"])
]


@pytest.mark.parametrize(
    ("case", "count"),
    [(case, 150) for case in CASES] + [pytest.param(case, 1000, marks=long) for case in MORE],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else None,
)
def test_every_link_is_right_under_load(scope, request, case, count):
    kind, transport, keepalive, where, to_database = case
    database = request.getfixturevalue(where)
    with App(scope, database, kind, transport, to_database) as app, app.nginx(scope, keepalive) as site:
        get(site, "before", count=1)  # So the workers and some connections are older than sonde.
        site.wait_for_log(1)
        with Daemon(SETS, scope, {"mysql.max_digests": 5000}) as sonde, trace_of(scope) as trace:
            made = load(site, count)
            site.wait_for_log(count + 1)
            wait_for_rest(scope)
            metrics = sonde.metrics()
    assert assert_links_are_right(trace.records(), made) >= 0.999 * count
    assert metrics.total(LINKS, link="linked") >= 0.999 * count
    assert metrics.total(LINKS) == count
    texts = {sample.labels["digest"]: sample.labels["statement"] for sample in metrics.find(mysql.INFO)}
    counted = {
        texts[digest]: runs
        for digest, runs in metrics.by(STATEMENTS, "digest").items()
        if " AS " in texts[digest]
    }
    assert counted.items() <= {f"SELECT ? AS {mark}": runs for mark, (runs, _) in made.items()}.items()
    assert not metrics.find(mysql.COMMANDS, side="client") and not metrics.find(
        mysql.CONNECTIONS, side="client"
    )
    backend = next(record["backend"] for record in requests_in(trace.records()).values())
    assert (backend["container"] or backend["unit"]) == (app.container_id or "app.service")[:12]


@pytest.mark.parametrize(("transport", "in_scope"), [("unix", True), ("tls", True), ("tcp", False)])
def test_gunicorn_on_postgresql(cgroup, transport, in_scope):
    with (
        postgres.Server(cgroup if in_scope else None) as database,
        App(cgroup, database, "gthread", to_database=transport) as app,
        app.nginx(cgroup) as site,
        Trace("nginx,postgres", "--cgroup", cgroup, "--json") as trace,
    ):
        made = load(site, 150)
        wait_for_rest(cgroup)
    assert assert_links_are_right(trace.records(), made) == 150
    statements = [record for record in trace.records() if record["set"] == "postgres"]
    assert {record["side"] for record in statements} == ({"server"} if in_scope else set())
    assert not in_scope or {"route": None, "location": "/"} in [record["request"] for record in statements]


def test_a_statement_is_counted_once_if_both_ends_are_seen_and_names_its_request(scope, local, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("[mysql]\nside = both\n[nginx.routes]\nodd = /m*1\n")
    with App(scope, local, "php") as app, app.nginx(scope) as site, trace_of(scope, "-c", ini) as trace:
        made = load(site, 40)
        wait_for_rest(scope)
    assert assert_links_are_right(trace.records(), made) == 40
    marked = [r for r in trace.records() if r["set"] == "mysql" and r["command"] == "query" and r["request"]]
    assert len(marked) > 100
    for record in marked:
        route = "odd" if record["statement"].endswith("1") else "other"
        assert record["request"] == {"route": route, "location": "/"}


def test_sql_that_cannot_be_decoded_is_still_sql(scope, remote):
    with (
        App(scope, remote, "php", to_database="tls") as app,
        app.nginx(scope) as site,
        trace_of(scope, "-o", "mysql.decode_tls=no") as trace,
    ):
        get(site, "hidden", repeat=40)
        site.wait_for_log(1)
    backend = requests_in(trace.records())["hidden"]["backend"]
    assert [statement["digest"] for statement in backend["statements"]] == ["unknown"]
    assert backend["waits"]["sql"] >= 40 * 0.005


def test_tls_to_another_host_is_decoded_once_it_is_seen(scope, remote):
    with (
        App(scope, remote, "php", to_database="tls", workers=1) as app,
        app.nginx(scope) as site,
        trace_of(scope) as trace,
    ):
        get(site, "first", count=6)
        wait_until(lambda: sum(probe.file == "libssl.so.3" for probe in kernel.uprobes(trace.pid)) >= 8)
        made = {"later": (6, get(site, "later", count=6)[1])}
        site.wait_for_log(2)
    assert assert_links_are_right([r for r in trace.records() if r.get("uri") == "/later"], made) == 1


def test_wordpress_statements_by_route_equal_the_general_log(cgroup, tmp_path):
    ini = tmp_path / "sonde.ini"
    ini.write_text("[nginx.routes]\nsearch = /?s\nhome = /\npost = /20*\nlogin = /wp-login.php\n")
    logged = collections.Counter()
    with wordpress.WordPress(cgroup) as blog, Daemon(SETS, cgroup, file=ini) as sonde:
        for route, uri in [
            ("home", "/"),
            ("post", wordpress.POST),
            ("search", "/?s=x"),
            ("login", "/wp-login.php"),
        ] * 2:
            before = blog.database.logged()["Query"]
            blog.get(uri)
            blog.database.wait_for_hang_ups()
            logged[route] += blog.database.logged()["Query"] - before
        wait_for_rest(cgroup)
        metrics = sonde.metrics()
    assert metrics.by(LINKS, "link") == {"linked": 8}
    assert metrics.by(STATEMENTS, "route") == logged
    assert min(logged.values()) > 4


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("gevent", "event loop|new request"),
        ("waitress", "another has read|new request"),
        ("node", "event loop"),
    ],
)
def test_servers_that_mix_requests_get_no_wrong_link(scope, local, kind, reason):
    with (
        App(scope, local, kind, "tcp") as app,
        app.nginx(scope) as site,
        Daemon(SETS, scope) as sonde,
        trace_of(scope) as trace,
    ):
        made = load(site, 80)
        wait_for_rest(scope)
        links = sonde.metrics().by(LINKS, "link")
        arguments = commands.overrides(["nginx"], scope, {"daemon.socket": sonde.socket})
        doctor = commands.run("doctor", "-c", "/dev/null", *arguments).stdout
    assert assert_links_are_right(trace.records(), made) <= 4
    assert links["refused"] >= 76
    assert re.search(rf"\(PID {made['m0'][1]}\): its requests are not linked: .*({reason})", doctor)
    assert re.findall(r"^  daemon +(?! |backend ).*", doctor, re.MULTILINE) == []


def test_four_faults_each_show_in_their_state(scope, local):
    def staged(mark, **parameters):
        assert get(site, mark, **parameters)[0] == 200
        site.wait_for_hang_ups()
        wait_for_rest(scope)
        (record,) = sonde.events("nginx", f"^/{mark}$")
        return record

    def assert_shows(record, state, cause):
        added = record["duration_seconds"] - healthy
        assert record["backend"]["waits"][state] >= 0.8 * added > 0.1, record["backend"]["waits"]
        assert record["cause"] == ("repeats" if record["uri"] == "/chatty" else state)
        assert re.search(cause, commands.run(*sonde.events_command("--id", record["id"])).stdout, re.DOTALL)

    marks = ("healthy", "busy", "queued", "limited", "chatty", "locked")
    settings = {"mysql.waits": "detailed", "events.slower": "1ms"} | {
        f"nginx.routes.{m}": f"/{m}" for m in marks
    }
    with (
        App(scope, local, "php", workers=1) as app,
        app.nginx(scope) as site,
        Daemon(SETS, scope, settings) as sonde,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        worker = get(site, "warm", count=1)[1]
        healthy = staged("healthy", count=1, spin=200_000)["duration_seconds"]
        with limits.cpu(worker, app.cgroup, percent=3):
            assert_shows(staged("limited", count=1, spin=200_000), "queue", r"app\.service.*queue .*%")

        healthy = 0
        pool.submit(get, site, "busy", sleep=1000, count=1)
        wait_until(lambda: sonde.metrics().find(mysql.INFO, statement="SELECT ? AS busy"))
        assert_shows(staged("queued", count=1), "backlog", r"backlog .*%")
        with limits.cpu_before_others(worker, app.cgroup):
            assert_shows(staged("chatty", repeat=60), "sql", r"AS chatty\n.*ran 60 times")

        with local.connect("tcp") as holder:
            holder.query("BEGIN; UPDATE stock SET k = 0 WHERE n = 1", check=True)
            waiting = pool.submit(staged, "locked", update=1)
            local.wait_for_lock_waits(1)
            time.sleep(0.7)
            holder.query("COMMIT")
        cause = rf"AS locked.*for a lock.*connection {holder.connection_id} of user tester.*UPDATE stock SET"
        assert_shows(waiting.result(), "sql", cause)
        by_state = sonde.metrics().by(TIME, "state", route="locked")
    assert by_state == pytest.approx(waiting.result()["backend"]["waits"])


def test_a_request_that_repeats_a_statement_is_kept_though_it_is_not_slow(scope, local):
    with (
        App(scope, local, "php") as app,
        app.nginx(scope) as site,
        Daemon(SETS, scope, {"events.slower": "1h"}) as sonde,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        list(pool.map(lambda mark: get(site, mark, sleep=600), ["one", "two", "three"]))
        site.wait_for_log(3)
        sonde.metrics()  # The kernel now knows how slow the minute's three slowest are.
        get(site, "few", repeat=29)
        get(site, "many", repeat=30)
        site.wait_for_log(5)
        wait_for_rest(scope)
        assert sonde.metrics().total("sonde_kept_events_total", set="nginx") == 1
        (record,) = sonde.events("nginx", "many")
    assert (record["cause"], marks_in(record)) == ("repeats", {"many": 30})


@pytest.mark.parametrize("keepalive", [False, True])
def test_requests_that_end_badly_get_no_wrong_link(scope, local, keepalive):
    def plain(mark):
        made[mark] = (2, get(site, mark, count=2)[1])

    made = {}
    with (
        App(scope, local, "php-persistent", "tcp", workers=1) as app,
        app.nginx(scope, keepalive, [f"127.0.0.1:{free_port()}"], "fastcgi_read_timeout 1s;") as site,
        trace_of(scope) as trace,
    ):
        plain("first")
        for number in range(10):
            made[f"early{number}"] = (3, get(site, f"early{number}", count=3, after=1)[1])
            plain(f"next{number}")
        worker = made["first"][1]
        head = f"HTTP/1.0\r\nHost: {backends.HOST}\r\n\r\n"
        with site.connect(f"GET /leaves?mark=leaves&count=2&sleep=300 {head}".encode()):
            time.sleep(0.15)
        plain("after_leaving")
        assert get(site, "slow", count=4, sleep=1300)[0] == 504
        plain("after_slow")
        assert get(site, "dies", count=1, die=worker)[0] == 502
        plain("after_death")
        made |= {"leaves": (2, worker), "slow": (4, worker), "dies": (1, worker)}
        site.wait_for_log(len(made))
        app.cgroup.remove()
        site.stop()
        alive = set(map(int, os.listdir(f"/proc/{local.process.pid}/task")))
        assert {entry["key"] for entry in kernel.dump(trace.pid, "nginx_turns")} <= alive
    assert_links_are_right(trace.records(), made)
    assert {mark: r["link"] for mark, r in requests_in(trace.records()).items()} == dict.fromkeys(
        made, "linked"
    )
    assert requests_in(trace.records())["slow"]["backend"]["waits"]["sleep"] > 0.8


def test_a_retry_has_the_statements_of_both_peers(scope, local):
    with (
        App(scope, local, "php", "tcp", workers=1) as first,
        App(scope, local, "php", workers=1) as second,
        second.nginx(scope, before=[first.peer]) as site,
        trace_of(scope) as trace,
    ):
        (doomed,) = wait_until(lambda: set(first.cgroup.pids()) - {first.process.pid})
        made = {"retried": (4, get(site, "retried", count=2, die=doomed)[1])}
        site.wait_for_log(1)
    assert assert_links_are_right(trace.records(), made) == 1
    assert made["retried"][1] != doomed


@pytest.mark.parametrize("ring", ["nginx", "mysql"])
def test_a_full_ring_makes_links_unknown_and_never_wrong(scope, local, ring):
    with (
        App(scope, local, "php") as app,
        app.nginx(scope) as site,
        trace_of(scope, "-o", f"{ring}.ring_size=64K") as trace,
    ):
        trace.process.send_signal(signal.SIGSTOP)
        made = load(site, 300)
        trace.process.send_signal(signal.SIGCONT)
        wait_until(lambda: requests_in(trace.records()))
        for number in range(5):
            time.sleep(0.1)
            made[f"later{number}"] = (3, get(site, f"later{number}", count=3)[1])
        site.wait_for_log(305)
    requests = requests_in(trace.records())
    assert_links_are_right(trace.records(), made)
    assert {record["link"] for record in requests.values()} == {"unknown", "linked"}
    assert requests["later4"]["link"] == "linked"


def test_a_backend_elsewhere_is_remote_and_the_setting_decides(scope, local, cgroup, tmp_path):
    def link_of_a_request():
        before = sonde.metrics().by(LINKS, "link")
        get(site, "any")
        site.wait_for_hang_ups()
        return list(sonde.metrics().by(LINKS, "link") - before)

    ini = tmp_path / "sonde.ini"
    with (
        App(scope, local, "php", "veth", "unix") as app,
        app.nginx(cgroup) as site,
        contextlib.ExitStack() as stack,
    ):
        ini.write_text("[nginx]\nenabled = yes\n")
        others = {f"{name}.enabled": "no" for name in commands.SETS if name not in SETS}
        sonde = stack.enter_context(Daemon(None, cgroup, others, file=ini))
        for nginx, mysql_on, links in (
            ("auto", "yes", ["remote"]),
            ("auto", "no", []),
            ("yes", "no", ["remote"]),
            ("no", "yes", []),
        ):
            ini.write_text(f"[nginx]\nenabled = yes\nbackends = {nginx}\n[mysql]\nenabled = {mysql_on}\n")
            assert sonde.reload()
            assert link_of_a_request() == links
            hook = "sys_exit" if commands.BY_SYSCALL else "sock_send_length"
            assert kernel.tracepoints(sonde.pid).count(hook) == bool(links) + (mysql_on == "yes")
