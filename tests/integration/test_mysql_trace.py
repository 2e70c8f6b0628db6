"""The options of `sonde trace mysql`, and what it may and may not show."""

import re

import pytest

from harness.cgroup import Cgroup
from harness.mysql import PASSWORD, Server
from harness.sonde import Trace


@pytest.fixture(scope="module")
def server():
    with Cgroup() as cgroup, Server("mariadb", cgroup, client_cgroup=cgroup) as started:
        yield started


def traced(server, statements, *options):
    with (
        server.connect("tcp", relayed=True) as client,
        Trace("mysql", "--cgroup", server.cgroup, *options) as trace,
    ):
        for statement in statements:
            client.query(statement)
        # Its answer shows that the server is past the write of the last reply.
        client.command("ping")
    return trace


def queries(server, statements, *options):
    records = traced(server, statements, "--json", *options).records()
    return [record for record in records if record["command"] == "query"]


MIXED = ["SELECT 'secret'", "DO SLEEP(0.7)", "SELECT missing"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["SELECT ?", "DO SLEEP(?)", "SELECT missing"]),
        (["--slower", "600ms"], ["DO SLEEP(?)"]),
        (["-x"], ["SELECT missing"]),
        (["^select"], ["SELECT ?", "SELECT missing"]),
        (["secret"], []),
        (["--raw", "secret"], ["SELECT 'secret'"]),
    ],
    ids=str,
)
def test_filters(server, options, expected):
    assert [record["statement"] for record in queries(server, MIXED, *options)] == expected


@pytest.mark.parametrize("side", ["server", "client"])
def test_one_side_alone(server, side):
    assert [record["side"] for record in queries(server, ["DO 1"], "-o", f"mysql.side={side}")] == [side]


def test_the_histogram_counts_every_query(server):
    output = traced(server, ["DO 1"] * 7, "--histogram", "^DO").output
    assert "DO ?" not in output
    assert sum(map(int, re.findall(r"(\d+) +\|", output.strip().split("\n\n")[-1]))) == 7


def test_a_table_keeps_hostile_text_on_one_line(server):
    header, *lines = traced(
        server, [b"SELECT '\x1b[2J\n\xff' AS `a\nb`"], "--raw", "SELECT"
    ).output.splitlines()
    assert "STATEMENT" in header
    assert len(lines) == 1
    assert lines[0].isprintable()


def test_raw_shows_literals_and_error_text_under_the_same_digest(server):
    statements = ["select 'secret', 12345", "SELECT * FROM secret_table"]
    plain, raw = queries(server, statements), queries(server, statements, "--raw")
    assert [record["statement"] for record in raw] == statements
    assert [record["digest"] for record in raw] == [record["digest"] for record in plain]
    assert raw[1]["error_message"] == "Table 'shop.secret_table' doesn't exist"
    assert plain[1]["error_message"] is None


def test_raw_shows_no_password_row_or_bound_value(server):
    statements = [
        "CREATE USER ann IDENTIFIED BY 'hidden'",
        "ALTER USER ann IDENTIFIED VIA mysql_native_password USING PASSWORD('hidden')",
        "SET PASSWORD FOR ann = PASSWORD('hidden')",
        "GRANT SELECT ON *.* TO ann IDENTIFIED BY 'hidden'",
        "EXECUTE IMMEDIATE 'ALTER USER ann IDENTIFIED BY ''hidden'''",
        "CREATE USER bob nonsense IDENTIFIED BY 'hidden'",  # the error quotes it
        "CHANGE MASTER TO MASTER_PASSWORD = 'hidden'",
        "SELECT REVERSE('neddih')",
    ]
    with (
        Trace("mysql", "--cgroup", server.cgroup, "--json", "--raw") as trace,
        server.connect("tcp") as client,
    ):
        for statement in statements:
            client.query(statement)
        assert client.execute(client.prepare("SELECT ?"), "hidden").rows
        client.change_user()
        client.command("ping")
    errors = [record["error_code"] for record in trace.records() if record["command"] == "query"]
    assert errors == [None] * 5 + [1064, None, None]
    assert "CREATE USER ann" in trace.output
    assert "hidden" not in trace.output + trace.log
    assert PASSWORD not in trace.output + trace.log


@pytest.mark.parametrize("limit", [100, 16384])
def test_text_is_cut_at_max_statement_bytes(server, limit):
    statements = ["SELECT '".ljust(length - 1, "s") + "'" for length in (limit, limit + 1)]
    setting = ["-o", f"mysql.max_statement_bytes={limit}"]
    records = queries(server, statements, *setting) + queries(server, statements, "--raw", *setting)
    assert [(record["statement"], record["truncated"]) for record in records] == [
        ("SELECT ?", False),
        ("SELECT ? ...", True),
        (statements[0], False),
        (statements[1][:limit], True),
    ]
