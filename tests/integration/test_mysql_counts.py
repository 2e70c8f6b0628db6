"""With the stock clients, the daemon's counts on both sides equal the server's general log and counters."""

import collections
import contextlib
import subprocess

import pytest

from harness.cgroup import Cgroup
from harness.mysql import COMMANDS, CONNECTIONS, FLAVOURS, INFO, TIMED, TRANSPORTS, Server, status
from harness.sonde import Daemon

LOG_NAMES = {
    "Query": "query",
    "Prepare": "prepare",
    "Execute": "execute",
    "Close stmt": "close",
    "Init DB": "init_db",
    "Quit": "quit",
}
OPERATIONS = ("SELECT", "INSERT", "UPDATE", "DELETE", "BEGIN", "COMMIT")
STATEMENTS = [
    "BEGIN",
    *(f"SELECT c FROM sbtest1 WHERE id = {n}" for n in range(20)),
    "UPDATE sbtest1 SET pad = 'secret' WHERE id < 5",
    "INSERT INTO sbtest1 (id) VALUES (5000), (5001)",
    "DELETE FROM sbtest1 WHERE id >= 5000",
    "SELECT * FROM sbtest1",
    "COMMIT",
]
FAILURES = {
    1054: "SELECT missing FROM sbtest1",
    1062: "INSERT INTO sbtest1 (id) VALUES (1)",
    1146: "SELECT * FROM missing",
}

pytestmark = pytest.mark.parametrize("transport", TRANSPORTS)


class Setup:
    def __init__(self, server, sonde, admin):
        self.server, self.sonde, self.admin = server, sonde, admin

    def growth(self, before, name, *keys, **labels):
        return self.sonde.metrics().by(name, *keys, **labels) - before.by(name, *keys, **labels)

    @contextlib.contextmanager
    def audit(self, transport, connections):
        """Compares what the block adds to sonde's figures and to the server's. Yields the earlier scrape."""
        counters = status(self.admin)
        # A ping is not logged. Once it is answered, the SHOW before it has been counted.
        self.admin.command("ping")
        logged, before = self.server.logged(), self.sonde.metrics()
        yield before

        self.server.wait_for_hang_ups(still_open=1)
        log = self.server.logged() - logged
        assert log["Connect"] == log["Quit"] == connections
        for side in ("server", "client"):
            counted = self.growth(before, COMMANDS, "command", side=side)
            del counted["ping"]
            if self.server.flavour == "mysql":
                # Its log lacks what it could not parse, such as its own client's `select $$`, or prepare.
                log = self.server.logged() - logged
                log["Query"] += self.growth(before, COMMANDS, "side", result=1064)[side]
                log["Prepare"] += self.growth(before, COMMANDS, "side", result=1295)[side]
            assert counted == +collections.Counter({ours: log[name] for name, ours in LOG_NAMES.items()})
            timed = self.growth(before, TIMED, "side")
            assert timed[side] == log["Query"] + log["Execute"]
            seen = self.growth(before, CONNECTIONS, "transport", "decoded", side=side)
            assert seen == {(transport, "yes"): connections}

        counters = status(self.admin) - counters
        for side in ("server", "client"):
            counted = self.growth(before, COMMANDS, "command", "operation", side=side)
            unparsed = self.growth(before, COMMANDS, "operation", side=side, result=1064)
            for operation in OPERATIONS:
                ours = counted["query", operation] + counted["execute", operation] - unparsed[operation]
                assert ours == counters[f"Com_{operation.lower()}"] > 0, operation
            counted = self.growth(before, COMMANDS, "command", side=side)
            for command in ("prepare", "execute", "close"):
                assert counted[command] == counters[f"Com_stmt_{command}"], command
        metrics = self.sonde.metrics()
        assert metrics.lost("mysql") == {}
        assert metrics.total(TIMED, digest="unknown") == 0
        assert "secret" not in metrics.text + self.sonde.log


@pytest.fixture(scope="module", params=FLAVOURS)
def setup(request):
    with (
        Cgroup() as cgroup,
        Server(request.param, cgroup, "--performance-schema=ON", client_cgroup=cgroup) as server,
    ):
        server.sysbench("unix", "prepare")
        settings = {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
        with Daemon(["mysql"], cgroup, settings) as sonde, server.connect("unix") as admin:
            yield Setup(server, sonde, admin)
            text = sonde.metrics().text
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


@pytest.mark.parametrize("prepared", ["auto", "disable"], ids=["prepared", "plain"])
def test_sysbench(setup, transport, prepared):
    with setup.audit(transport, connections=4) as before:
        options = ["--threads=4", "--events=200", "--rand-type=uniform", f"--db-ps-mode={prepared}"]
        setup.server.sysbench(transport, *options, "run")

    (point_select,) = setup.sonde.metrics().find(INFO, statement="SELECT c FROM sbtest1 WHERE id = ?")
    timed = setup.growth(before, TIMED, "digest", side="client")
    # Ten a transaction, and one that meets a deadlock is run again.
    deadlocks = setup.growth(before, COMMANDS, "side", result=1213)["client"]
    assert timed[point_select.labels["digest"]] == 10 * (200 + deadlocks)


def test_digests_group_statements_as_performance_schema_does(setup, transport):
    summary = "performance_schema.events_statements_summary_by_digest"
    setup.admin.query("UPDATE performance_schema.setup_consumers SET enabled = 'YES'", check=True)
    setup.admin.query(f"TRUNCATE {summary}", check=True)
    with setup.audit(transport, connections=1) as before:
        setup.server.sysbench(transport, "--events=30", "--db-ps-mode=disable", "--sum-ranges=2", "run")
    ours = setup.growth(before, TIMED, "digest", side="client")
    theirs = setup.admin.query(
        f"SELECT count_star FROM {summary} WHERE digest_text RLIKE 'sbtest|^BEGIN|^COMMIT'"
    )
    assert sorted(ours.values()) == sorted(int(count) for (count,) in theirs.rows)


def test_the_command_line_client(setup, transport):
    with setup.audit(transport, connections=3):
        for _ in range(3):
            setup.server.shell(transport, ";\n".join(STATEMENTS))


def test_pymysql_and_errors_by_number(setup, transport):
    program = f"""
for statement in {STATEMENTS!r}:
    cursor.execute(statement)
for times, (number, statement) in enumerate({FAILURES!r}.items(), start=1):
    for _ in range(times):
        try:
            cursor.execute(statement)
        except pymysql.Error as error:
            assert error.args[0] == number
"""
    with setup.audit(transport, connections=1) as before:
        setup.server.pymysql(transport, program)
    for side in ("server", "client"):
        results = setup.growth(before, COMMANDS, "result", side=side)
        del results["ok"]
        assert results == {"1054": 1, "1062": 2, "1146": 3}
