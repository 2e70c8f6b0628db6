"""Users, schemas, logins, and rows and errors by digest, against the server's own account of them."""

import collections
import contextlib
import re

import pytest

from harness import mysql
from harness.mysql import FLAVOURS, PASSWORD, USER, Server, catch_up, hang_up, status
from harness.mysql_client import MODERN, Capability, LoginError
from harness.sonde import Daemon, Trace

ACCOUNTS = "sonde_mysql_account_commands_total"
LOGINS = "sonde_mysql_logins_total"
WAYS = [("tcp", MODERN), ("tls", MODERN), ("unix", Capability.COMPRESS)]
DIGESTS = "performance_schema.events_statements_summary_by_digest"
BY_USER = "performance_schema.events_statements_summary_by_user_by_event_name"
SERVERS = [
    *FLAVOURS,
    "mariadb-pool",
    *(pytest.param(f, marks=pytest.mark.long) for f in ("mariadb-11.8", "mysql-9.6")),
]


def start(name, cgroup, *options, **settings):
    pool = ["--thread-handling=pool-of-threads"] if name.endswith("-pool") else []
    return Server(name.removesuffix("-pool"), cgroup, "--performance-schema", *pool, *options, **settings)


def add_accounts(server):
    plugin = "WITH mysql_native_password" if server.flavour == "mysql" else ""
    for user in ("web", "batch"):
        server.sql(f"CREATE USER {user} IDENTIFIED {plugin} BY '{PASSWORD}'", f"GRANT ALL ON *.* TO {user}")
        if server.flavour == "mysql-9.6":  # It takes a login in plain text only after a private one.
            with server.connect("unix", user=user) as client:
                hang_up(client)
    server.sql("CREATE DATABASE Stock", "CREATE DATABASE `log book`")
    server.sql(
        "CREATE TABLE marked (n INT PRIMARY KEY, k INT)", "INSERT INTO marked VALUES (1, 0), (2, 0), (3, 0)"
    )


def work(client, number):
    """Returns the user and the schema of each statement that has the word "marked"."""
    user, made = "web" if number % 2 else "batch", []

    def statements(schema):
        for sql in (
            f"SELECT n FROM shop.marked WHERE n <= {number % 4}",
            "UPDATE shop.marked SET k = k + 1 WHERE n > 1",
            "INSERT INTO shop.marked VALUES (1, 1)",
        ):
            client.query(sql)
            made.append((user, schema))

    statements("shop")
    client.query("use Stock", check=True)
    statements("Stock")
    client.query("USE missing")
    client.command("init_db", b"absent")
    statements("Stock")
    client.command("init_db", b"log book")
    statements("log book")
    user = "batch" if user == "web" else "web"
    client.change_user(user, "Stock")
    statements("Stock")
    client.query("USE `log book`;", check=True)
    statements("log book")
    return made


def connect_all(server, ways=WAYS, **options):
    return [
        server.connect(transport, user=user, capabilities=style, **options)
        for transport, style in ways
        for user in ("batch", "web")
    ]


def marked(records):
    return [record for record in records if "marked" in (record["statement"] or "")]


@pytest.mark.parametrize("name", SERVERS)
def test_counts_equal_the_performance_schemas(cgroup, name):
    with start(name, cgroup) as server:
        add_accounts(server)
        clients = connect_all(server)
        server.sql(f"TRUNCATE {DIGESTS}", f"TRUNCATE {BY_USER}")
        with Daemon(["mysql"], cgroup) as sonde, Trace("mysql", "--cgroup", cgroup, "--json") as trace:
            clients += connect_all(server)
            made = [work(client, number) for number, client in enumerate(clients)]
            for client in clients:
                catch_up(client)
            metrics = sonde.metrics()
        digests = server.sql(
            "SELECT DIGEST_TEXT, SCHEMA_NAME, COUNT_STAR, SUM_ERRORS, SUM_ROWS_SENT + SUM_ROWS_AFFECTED "
            f"FROM {DIGESTS} WHERE DIGEST_TEXT LIKE '%marked%'"
        )
        by_user = server.sql(
            f"SELECT USER, SUM(COUNT_STAR), SUM(SUM_ERRORS) FROM {BY_USER} WHERE USER IN ('web', 'batch') "
            "AND EVENT_NAME REGEXP '/(select|update|insert|change_db|Init DB)$' GROUP BY USER"
        )

    records = marked(trace.records())
    for client, expected in zip(clients, made, strict=True):
        assert [
            (r["user"], r["schema"]) for r in records if r["connection"] == client.connection_id
        ] == expected
    theirs = collections.defaultdict(collections.Counter)
    for text, schema, count, errors, rows in digests:
        theirs["count"][schema.decode()] += int(count)
        theirs["calls"][text[:6].decode()] += int(count)
        theirs["errors"][text[:6].decode()] += int(errors)
        theirs["rows"][text[:6].decode()] += int(rows)
    assert collections.Counter(r["schema"] for r in records) == theirs["count"]
    for digest, verb in {(r["digest"], r["operation"]) for r in records}:
        assert metrics.total("sonde_mysql_statement_calls_total", digest=digest) == theirs["calls"][verb]
        assert metrics.total("sonde_mysql_statement_seconds_total", digest=digest) == pytest.approx(
            metrics.total("sonde_mysql_statement_duration_seconds_sum", digest=digest)
        )
        assert metrics.total("sonde_mysql_statement_rows_total", digest=digest) == theirs["rows"][verb]
        assert (
            metrics.total("sonde_mysql_statement_errors_total", digest=digest, error=1062)
            == theirs["errors"][verb]
        )

    # The last pings may not have ended, and the server books a change of user under neither user.
    counted = [r for r in trace.records() if r["command"] in ("query", "init_db")]
    others = collections.Counter(r["user"] for r in trace.records() if r["command"] == "change_user")
    for user, count, errors in ((user.decode(), int(count), int(errors)) for user, count, errors in by_user):
        assert sum(r["user"] == user for r in counted) == count
        assert metrics.total(ACCOUNTS, user=user, result="error") == errors
        assert 0 <= metrics.total(ACCOUNTS, user=user) - count - others[user] <= len(clients) / 2
    assert metrics.by(ACCOUNTS, "schema", result="error") == collections.Counter(
        r["schema"] for r in counted if r["error_code"]
    )
    assert metrics.total(ACCOUNTS) == metrics.total(mysql.COMMANDS)
    assert metrics.total("sonde_mysql_account_seconds_total") == pytest.approx(
        metrics.total("sonde_mysql_command_duration_seconds_sum")
    )
    assert metrics.lost("mysql") == {}


def test_an_old_plain_connection_is_named_with_no_probe(cgroup):
    with (
        Server("mariadb", cgroup) as server,
        server.connect("tcp") as client,
        Daemon(["mysql"], cgroup, {"mysql.decode_tls": "no"}) as sonde,
    ):
        client.query("CREATE DATABASE brief; USE brief", check=True)
        client.query("DROP DATABASE brief", check=True)
        client.query("DO 1")
        hang_up(client)
        assert sonde.metrics().by(ACCOUNTS, "user", "schema") == {
            (USER, "shop"): 1,
            (USER, "brief"): 1,
            (USER, None): 2,
        }


def test_a_clients_side_has_the_names_that_the_protocol_shows(cgroup):
    with Server("mariadb", None, client_cgroup=cgroup) as server:
        add_accounts(server)
        older = server.connect("tcp", relayed=True)
        settings = ["-o", "mysql.side=client", "-o", f"mysql.tls_libraries={server.tls_libraries}"]
        with Trace("mysql", "--cgroup", cgroup, "--json", *settings) as trace:
            clients = connect_all(server, WAYS[:2], relayed=True)
            made = [work(client, number) for number, client in enumerate(clients)]
            older.query("SELECT 1 AS marked")
            clients[0].query("DO 1; USE shop", check=True)
            clients[0].query("SELECT 1 AS marked")
            made[0].append(("web", None))
    records = marked(trace.records())
    for connection, expected in [
        *zip((c.connection_id for c in clients), made, strict=True),
        (None, [(None, None)]),
    ]:
        assert [(r["user"], r["schema"]) for r in records if r["connection"] == connection] == expected
    assert {record["waits"] for record in records} == {None}


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_refused_logins_equal_the_servers_counters(cgroup, flavour):
    def refused(transport, style, **account):
        with pytest.raises(LoginError) as error:
            server.connect(transport, capabilities=style, **account)
        server.wait_for_hang_ups(still_open=len(held))
        made[str(error.value.code)] += 1

    made = collections.Counter()
    with start(flavour, cgroup) as server, Daemon(["mysql"], cgroup) as sonde:
        held = [server.connect("unix")]
        for way in WAYS:
            refused(*way, password="wrong")
            refused(*way, user="mistyped-secret")
        denied = status(held[0], "Aborted_connects")["Aborted_connects"]

        held[0].query("SET GLOBAL max_connections = 10", check=True)
        with contextlib.suppress(LoginError):
            while True:
                held.append(server.connect("tls" if len(held) % 2 else "tcp"))
        server.wait_for_hang_ups(still_open=len(held))
        refused("tcp", MODERN)
        full = status(held[0], "Connection_errors_max%")["Connection_errors_max_connections"]
        metrics, kept = sonde.metrics(), sonde.events()
    assert (denied, full) == (made["1045"], made["1040"] + 1) == (6, 2)
    assert metrics.by(LOGINS, "result") == {"ok": len(held), "1045": denied, "1040": full}
    assert not re.search("mistyped|wrong|" + PASSWORD, metrics.text + str(kept) + sonde.log)
