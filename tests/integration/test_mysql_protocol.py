"""Every corner of the protocol, against real servers, on both sides of the connection.

The client keeps its own account of what the server answered, and sonde's records must equal it.
"""

import contextlib
import functools
import json
import time

import pytest

from harness.cgroup import Cgroup
from harness.mysql import DATABASE, FLAVOURS, PASSWORD, TRANSPORTS, USER, Server
from harness.mysql_client import LAST_PREPARED, MODERN, NO_REPLY, PACKET_MAX, Capability, Client, frame
from harness.sonde import Trace
from harness.util import wait_until

SCHEMA = (
    "CREATE TABLE numbers (n INT PRIMARY KEY)",
    "INSERT INTO numbers VALUES " + ",".join(f"({n})" for n in range(1000)),
    "CREATE TABLE sink (n INT, text LONGTEXT) ENGINE=MyISAM",
    "CREATE PROCEDURE three_results() BEGIN "
    "SELECT 1; SELECT n FROM numbers LIMIT 2; SELECT n FROM numbers LIMIT 3; END",
    "CREATE FUNCTION fail_at(n INT, bad INT) RETURNS INT DETERMINISTIC BEGIN "
    "IF n = bad THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 4000; END IF; RETURN n; END",
)


class Watch:
    """A server, and a trace of both sides that the tests take turns to use."""

    def __init__(self, flavour, stack):
        cgroup = stack.enter_context(Cgroup())
        self.server = stack.enter_context(Server(flavour, cgroup, client_cgroup=cgroup, general_log=False))
        self.server.sql(*SCHEMA)
        settings = ["-o", "mysql.side=both", "-o", f"mysql.tls_libraries={self.server.tls_libraries}"]
        self.trace = stack.enter_context(Trace("mysql", "--cgroup", cgroup, "--json", *settings))
        self.clients = contextlib.ExitStack()
        self._marks = self._lines_read = 0

    def connect(self, transport, **options):
        return self.clients.enter_context(self.server.connect(transport, relayed=True, **options))

    def records_until_now(self, client, sides):
        """Sends a marker, and returns what was traced between the previous one and it."""
        self._marks += 1
        marker = f"marker_{self._marks}_"
        client.query(f"SELECT 1 AS {marker}")
        client.history.pop()
        wait_until(lambda: self.trace.output.count(marker) == sides, "the marker's records", timeout=10)
        lines = self.trace.output.split("\n")[self._lines_read : -1]
        self._lines_read += len(lines)
        records = [json.loads(line) for line in lines if marker not in line]
        # A server may read an earlier connection's last command at any time.
        return [record for record in records if record["command"] != "quit"]

    def check(self, client, statements=None):
        """Returns the records of the server's side and of the client's, which must match the history."""
        records = self.records_until_now(client, sides=2)
        expected = [
            (reply.command.removeprefix("bulk_"), reply.error_code, reply.sql_state)
            for reply in client.history
        ]
        assert "secret" not in json.dumps(records)
        sides = [[record for record in records if record["side"] == side] for side in ("server", "client")]
        for side in sides:
            assert [
                (record["command"], record["error_code"], record["sql_state"]) for record in side
            ] == expected
            assert statements is None or [record["statement"] for record in side] == statements
            for record, reply in zip(side, client.history, strict=True):
                if reply.command in ("query", "execute", "bulk_execute", "fetch"):
                    assert record["rows"] == len(reply.rows) + (0 if reply.results else reply.affected)
                # A server's write can return after the client has the reply.
                if reply.command not in NO_REPLY:
                    assert (
                        0 < record["duration_seconds"] <= reply.seconds + (record["side"] == "server") * 0.5
                    )
        return sides


@pytest.fixture(scope="module")
def watches():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda flavour: Watch(flavour, stack))


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture(params=[0, MODERN], ids=["eof", "modern"])
def style(request):
    return request.param


@pytest.fixture
def watch(watches, flavour):
    shared = watches(flavour)
    with shared.clients:
        yield shared
    # Leaves the next test nothing of this one's, even after a failure.
    with shared.server.connect("unix") as client:
        shared.records_until_now(client, sides=1)


def only(flavour):
    return pytest.mark.parametrize("flavour", [flavour])


def test_sleep_is_one_event_of_the_right_length(watch, transport):
    client = watch.connect(transport)
    client.query("SELECT SLEEP(0.2)")
    for (record,) in watch.check(client, ["SELECT SLEEP(?)"]):
        assert record["duration_seconds"] >= 0.2
        assert (record["rows"], record["operation"], record["truncated"]) == (1, "SELECT", False)


def test_a_command_lasts_from_its_first_byte_to_its_last_row(watch, transport):
    client = watch.connect(transport)
    # The first row is too long for the server's buffer, so it is sent before the sleep.
    client.query("SELECT REPEAT('x', 100000) UNION ALL SELECT SLEEP(0.1)")
    send = client.link.send
    client.link.send = lambda data: (send(data[:1]), time.sleep(0.3), send(data[1:]))
    client.query("DO 1")
    del client.link.send
    for slow_rows, slow_request in watch.check(client):
        assert slow_rows["duration_seconds"] >= 0.1
        assert slow_request["duration_seconds"] >= 0.05


def test_a_hundred_thousand_rows(watch, transport):
    client = watch.connect(transport)
    client.query("SELECT a.n * 1000 + b.n FROM numbers a, numbers b WHERE a.n < 100")
    # The shortest rows there are: 3,277 of them fit one write.
    client.query("SELECT NULL FROM numbers a, numbers b WHERE a.n < 20")
    for records in watch.check(client):
        assert [record["rows"] for record in records] == [100_000, 20_000]


def test_a_call_with_three_results(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    assert client.query("CALL three_results()").results == 3
    assert client.execute(client.prepare("CALL three_results()")).results == 3
    for called, _, executed in watch.check(client, ["CALL three_results()"] * 3):
        assert (called["rows"], executed["rows"], called["operation"]) == (6, 6, "CALL")


def test_a_twenty_mebibyte_insert(watch, transport):
    client = watch.connect(transport)
    rows = ",".join([f"({n}, '{'secret' * 174763}')" for n in range(20)])
    assert len(rows) > 20 << 20
    client.query(f"INSERT INTO sink VALUES {rows}", check=True)
    for (record,) in watch.check(client, ["INSERT INTO sink VALUES (?)"]):
        assert (record["rows"], record["truncated"]) == (20, True)


def test_packets_at_the_size_limit(watch):
    client = watch.connect("unix")
    # A request and a row that fill a packet exactly, so that an empty one follows; then a row that starts
    # with the byte of an EOF packet.
    overhead = len("\3DO ''") + 2 * client.has(Capability.QUERY_ATTRIBUTES)
    client.query(f"DO '{'x' * (PACKET_MAX - overhead)}'", check=True)
    client.query(f"SELECT REPEAT('x', {PACKET_MAX - 4})", check=True)
    client.query(f"SELECT REPEAT('x', {PACKET_MAX + 10}) UNION ALL SELECT ''", check=True)
    watch.check(client)


def test_errors_have_their_number_and_state(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    client.query("SELECT missing FROM numbers")
    client.query("INSERT INTO numbers VALUES (1)")
    client.query("SELECT * FROM missing")
    client.prepare("SELECT nonsense nonsense nonsense")
    client.execute(4242)
    amid_rows = client.query("SELECT fail_at(n, 900) FROM numbers")
    assert len(amid_rows.rows) == 900
    for records in watch.check(client):
        assert [record["error_code"] for record in records] == [1054, 1062, 1146, 1064, 1243, 4000]
        assert {record["error_message"] for record in records} == {None}


def test_rows_that_look_like_other_packets(watch, style):
    client = watch.connect("tcp", capabilities=style)
    client.query("SELECT '', '', '', '', '', '', '' UNION ALL SELECT NULL, 1, 2, 3, 4, 5, 6")
    client.query("SELECT x'fe00000200' UNION ALL SELECT x'ff4804' UNION ALL SELECT 'abc'")
    client.query("SELECT n FROM numbers WHERE n < 0")
    # Sequence numbers wrap among the definitions, and the column count takes three bytes.
    client.query("SELECT " + ", ".join(["1"] * 300))
    for count in range(250, 257):
        client.query(f"SELECT n FROM numbers LIMIT {count}")
    watch.check(client)


def test_a_four_byte_payload_is_not_a_header(watch, transport):
    client = watch.connect(transport, capabilities=0)
    send = client.link.send
    client.link.send = lambda data: (send(data[:4]), time.sleep(0.01), send(data[4:]))
    client.command("init_db", b"abc")
    client.query("DO1")
    client.query("DO 1")
    watch.check(client, [None, "do1", "DO ?"])


def test_several_statements_in_one_query(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    client.query("SELECT 1; DO 2; SELECT 3 UNION SELECT 4")
    client.query("SELECT 1; SELECT missing; SELECT 2")
    watch.check(client, ["SELECT ?; DO ?; SELECT ? UNION SELECT ?", "SELECT ?; SELECT missing; SELECT ?"])


def test_an_execution_shows_the_text_that_was_prepared(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    select, do = "SELECT n FROM numbers WHERE n < ?", "DO ?"
    first, second = client.prepare(select), client.prepare("DO 7")
    client.execute(first, 3)
    client.execute(second)
    again = client.execute(first, 5)
    assert again.skipped_metadata == client.has(Capability.CACHE_METADATA)
    client.query("select n from numbers where n < 2")
    client.on_statement("close", first)
    client.execute(first, 3)
    client.command("reset_connection")
    client.execute(second)
    expected = [select, do, select, do, select, select, None, None, None, None]
    for records in watch.check(client, expected):
        assert len({record["digest"] for record in records if record["statement"] == select}) == 1
        assert records[7]["digest"] == records[9]["digest"] == "unknown"


def test_commands_with_no_reply_or_an_odd_one(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    statement = client.prepare("SELECT LENGTH(?)")
    for _ in range(2):
        client.on_statement("send_long_data", statement, b"\0\0" + frame(b"\3SELECT smuggled"))
    client.execute(statement, None)
    client.on_statement("reset", statement)
    client.on_statement("close", statement)
    client.command("ping")
    client.command("statistics")
    client.command("init_db", b"shop")
    client.command("field_list", b"numbers\0")
    client.command("set_option", b"\0\0")
    client.change_user()
    client.query("SELECT 1")
    watch.check(client)


def test_a_cursor(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    text = "SELECT n FROM numbers WHERE n < ?"
    statement = client.prepare(text)
    for _ in range(2):
        client.execute(statement, 10, cursor=True)
        assert [len(client.fetch(statement, 4).rows) for _ in range(3)] == [4, 4, 2]
    watch.check(client, [text] * 9)


def test_load_data_local(watch, transport, style):
    client = watch.connect(transport, capabilities=style)
    # More than 256 packets, so one has sequence number 0; each starts as a query would.
    lines = [b"\3SELECT smuggled\n"] * 300
    assert client.query("LOAD DATA LOCAL INFILE 'f' INTO TABLE sink (text)", upload=lines).affected == 300
    client.query("LOAD DATA LOCAL INFILE 'f' INTO TABLE sink (text); SELECT 1", upload=[])
    load = "LOAD data LOCAL INFILE ? INTO TABLE sink(text)"
    watch.check(client, [load, f"{load}; SELECT ?"])


def test_pipelined_commands(watch, transport):
    client = watch.connect(transport)
    with client.pipeline():
        client.query("SELECT 1")
        client.query("SELECT missing")
        client.command("ping")
        client.query("SELECT n FROM numbers")
    watch.check(client, ["SELECT ?", "SELECT missing", None, "SELECT n FROM numbers"])


@only("mysql")
def test_query_attributes(watch, transport):
    client = watch.connect(transport)
    assert client.has(Capability.QUERY_ATTRIBUTES)
    client.query("SELECT 1", attributes={"trace": "secret"}, check=True)
    client.query("SELECT 2, 3", attributes={f"name{n}": "secret" * n * 10 for n in range(9)}, check=True)
    watch.check(client, ["SELECT ?", "SELECT ?, ?"])


@only("mysql")
def test_optional_metadata(watch, style):
    client = watch.connect("tcp", capabilities=style | Capability.OPTIONAL_METADATA)
    for setting in ("FULL", "NONE"):
        client.query(f"SET resultset_metadata = {setting}", check=True)
        assert client.query("SELECT n, n FROM numbers LIMIT 3").skipped_metadata == (setting == "NONE")
        client.execute(client.prepare("SELECT n FROM numbers WHERE n < ?"), 4)
    watch.check(client)


@only("mariadb")
def test_pipelined_prepare_and_bulk_execution(watch, transport):
    client = watch.connect(transport)
    select, insert, wrong = (
        "SELECT n FROM numbers WHERE n < ?",
        "INSERT INTO sink VALUES (?)",
        "SELECT missing",
    )
    for text in (select, wrong):
        with client.pipeline():
            client.prepare(text)
            client.execute(LAST_PREPARED, 3)
    assert client.bulk_execute(client.prepare("INSERT INTO sink VALUES (?, ?)"), [(1, "a")] * 5).affected == 5
    watch.check(client, [select, select, wrong, None, insert, insert])


@only("mariadb")
def test_progress_reports_are_not_errors(watch):
    client = watch.connect("tcp")
    client.query("SET progress_report_time = 1")
    client.query("CREATE TEMPORARY TABLE copy (text TEXT, pause INT) ENGINE=Aria")
    load = "LOAD DATA LOCAL INFILE 'f' INTO TABLE copy (text) SET pause = 0"
    client.query(load, upload=[b"a\n"], check=True)
    client.query("ALTER TABLE copy FORCE, ALGORITHM=COPY", check=True)
    assert sum(reply.progress_reports for reply in client.history) > 0
    watch.check(client)


def converse(client):
    statement = client.prepare("SELECT n FROM numbers WHERE n < ?")
    client.execute(statement, 2)
    client.query("SELECT 'a'; SELECT missing")
    client.command("ping")
    return [*["SELECT n FROM numbers WHERE n < ?"] * 2, "SELECT ?; SELECT missing", None]


def test_one_byte_at_a_time(watch, transport):
    client = watch.connect(transport, calls=("bytewise", "bytewise"))
    watch.check(client, converse(client))


@pytest.mark.parametrize(
    "calls",
    [
        ("write", "read"),
        ("writev", "readv"),
        ("pwritev2", "preadv2"),
        ("sendmsg", "recvmsg"),
        ("send", "peek"),
    ],
    ids="-".join,
)
@only("mariadb")
def test_every_way_to_read_and_write(watch, calls):
    client = watch.connect("unix", calls=calls)
    watch.check(client, converse(client))


def test_the_peer_is_the_other_end(watch):
    for transport, host in (("tcp", "127.0.0.1"), ("tcp6", "[::1]"), ("tls", "127.0.0.1")):
        client = watch.connect(transport)
        client.query("DO 1")
        (served,), (sent,) = watch.check(client)
        assert served["peer"] == f"{host}:{client.link.local_address()[1]}"
        assert sent["peer"] == f"{host}:{watch.server.port}"
        assert (served["pid"], sent["pid"]) == (watch.server.process.pid, client.link.process.pid)


def test_a_reused_descriptor_starts_afresh(watch, transport):
    old = watch.connect(transport)
    statement = old.prepare("SELECT 1")
    watch.check(old)
    old.link.send(frame(b"\3SELECT 'never finished'")[:10])
    old.link.shut()

    assert old.link.open(*watch.server.address(transport), ("send", "recv")) == old.link.fd
    new = Client(old.link, USER, PASSWORD, DATABASE, tls=transport == "tls", capabilities=0)
    new.execute(statement)
    new.query("SELECT 2, 3")
    watch.check(new, [None, "SELECT ?, ?"])


def test_no_literal_leaks_in_other_modes_and_character_sets(watch):
    """The server confirms each reading, by returning the literal."""
    client = watch.connect("tcp")
    for setup, query in (
        ("SET sql_mode = ''", b"SELECT 'it\\'s', \" secret\""),
        ("SET sql_mode = 'NO_BACKSLASH_ESCAPES'", b"SELECT 'C:\\', ' secret'"),
        ("SET sql_mode = 'ANSI_QUOTES'", b"SELECT 'it\\'s' AS \"a\\\", ' secret'"),
        ("SET NAMES gbk", b"SELECT '\xb1\\', ' secret'"),
        ("SET NAMES sjis", b"SELECT '\xb1\x95\\', ' secret'"),
    ):
        client.query(setup, check=True)
        assert client.query(query, check=True).rows[0][1] == b" secret"
    for records in watch.check(client):
        assert [record["statement"].replace(" AS ?", "") for record in records[1::2]] == ["SELECT ?, ?"] * 5
