"""Names that programs make up, statements inside statements, and long ones."""

import pytest

from harness.mysql import COMMANDS, FLAVOURS, INFO, TIMED, Server, catch_up, status
from harness.sonde import Daemon

OVERFLOWS = "sonde_series_overflow_total"


def runs_by_label(metrics):
    timed = metrics.by(TIMED, "digest")
    found = [(sample.labels["statement"], timed[sample.labels["digest"]]) for sample in metrics.find(INFO)]
    assert len(dict(found)) == len(found), "two digests look alike"
    return {label: runs for label, runs in found if runs}


@pytest.fixture
def server(cgroup):
    with Server("mariadb", cgroup) as started:
        yield started


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_names_of_savepoints_and_prepared_statements_take_no_digests(cgroup, flavour):
    forms = {
        "SAVEPOINT {}": ("SAVEPOINT ?", "savepoint"),
        "ROLLBACK TO {}": ("ROLLBACK TO ?", "rollback_to_savepoint"),
        "rollback work to savepoint {};": ("ROLLBACK work TO SAVEPOINT ?", "rollback_to_savepoint"),
        "RELEASE SAVEPOINT {}": ("RELEASE SAVEPOINT ?", "release_savepoint"),
        "PREPARE {} FROM 'DO ?'": ("PREPARE ? FROM ?", "prepare_sql"),
        "EXECUTE {} USING @a": ("EXECUTE ? USING @a", "execute_sql"),
        "DROP PREPARE {}": ("DROP PREPARE ?", "dealloc_sql"),
        "PREPARE {} FROM @text": ("PREPARE ? FROM @text", "prepare_sql"),
        "EXECUTE {}": ("EXECUTE ?", "execute_sql"),
        "DEALLOCATE PREPARE {}": ("DEALLOCATE PREPARE ?", "dealloc_sql"),
    }
    names = ["`savepoint`", "immediate", "`select`", "1st"] + ["savepoint", "end"] * (flavour == "mariadb")
    names += [form.format(n) for n in range(20) for form in ("active_record_{}", "`{}-ab 12`")]
    with Server(flavour, cgroup) as server, Daemon(["mysql"], cgroup) as sonde, server.connect() as client:
        client.query("BEGIN; SET @text = 'DO 1'", check=True)
        for name in names:
            for form in forms:
                client.query(form.format(name), check=True)
        catch_up(client)
        shown, counters = runs_by_label(sonde.metrics()), status(client)
    assert shown == {"BEGIN; SET @text = ?": 1} | {shape: len(names) for shape, _ in forms.values()}
    for _, kind in forms.values():
        assert (
            sum(shown[shape] for shape, other in forms.values() if other == kind) == counters[f"Com_{kind}"]
        )


def test_set_statement_counts_as_the_server_counts_it(cgroup, server):
    server.sql("CREATE TABLE t (a INT)")
    prefixes = [
        "SET STATEMENT max_statement_time=5 FOR",
        "set /* why */ statement sql_mode='', `max_statement_time` = LENGTH(SUBSTR('abc' FROM 1 FOR 2)) for",
        "SET STATEMENT max_statement_time=5 FOR SET STATEMENT sort_buffer_size=DEFAULT FOR",
    ]
    statements = ["SELECT a FROM t FOR UPDATE", "(SELECT 1)", "WITH x AS (SELECT 1) SELECT * FROM x"]
    statements += ["INSERT INTO t VALUES (1)", "UPDATE t SET a = 2", "DELETE FROM t", "SET @a = 1"]
    with server.connect() as client:
        before = status(client)
        with Daemon(["mysql"], cgroup) as sonde, server.connect() as watched:
            for prefix in prefixes:
                for statement in statements:
                    watched.query(f"{prefix} {statement}", check=True)
            watched.execute(watched.prepare(f"{prefixes[0]} SELECT 1"))
            catch_up(watched)
            metrics = sonde.metrics()
        ran = status(client) - before
    counted = metrics.by(COMMANDS, "operation", command="query")
    counted += metrics.by(COMMANDS, "operation", command="execute")
    kinds = {verb: verb.lower() for verb in ("SELECT", "INSERT", "UPDATE", "DELETE")} | {"SET": "set_option"}
    assert counted == {verb: ran[f"Com_{kind}"] for verb, kind in kinds.items()}


@pytest.mark.parametrize("columns", [10, 120, 400])
def test_queries_that_differ_after_a_long_list_of_columns_look_different(cgroup, server, columns):
    server.sql("CREATE TABLE orders (a INT)", "CREATE TABLE refunds (a INT)")
    listed = ", ".join(
        ["(SELECT 1 FROM dual) AS one", *(f"t.a AS attribute_number_{n}" for n in range(columns))]
    )
    many = " AND ".join(f"a <> a + {n}" for n in range(40))
    ends = ["WHERE a IS NULL", "ORDER BY RAND()", f"WHERE {many} ORDER BY a", f"WHERE {many} GROUP BY a"]
    with Daemon(["mysql"], cgroup) as sonde, server.connect() as client:
        for table in ("orders", "refunds"):
            for end in ends:
                client.query(f"SELECT {listed} FROM {table} t {end}", check=True)
                client.execute(client.prepare(f"SELECT {listed} FROM {table} t {end}"))
        catch_up(client)
        shown = runs_by_label(sonde.metrics())
    assert list(shown.values()) == [2] * 8
    for label in shown:
        assert len(label) <= 256
        assert label.startswith("SELECT (SELECT ? FROM dual) AS one, t.a AS attribute_number_0")
        assert " ... " in label
    for table in ("orders", "refunds"):
        for end in ends:
            assert sum(f" FROM {table} t " in label and label.endswith(end[-10:]) for label in shown) == 1


def test_a_full_table_of_digests_counts_what_overflows_and_admits_a_heavier_one(cgroup, server):
    family = TIMED.removesuffix("_count")
    with Daemon(["mysql"], cgroup, {"mysql.max_digests": 10}) as sonde, server.connect() as client:
        for n in range(200):
            client.query(f"SELECT 1 AS one_off_{n}")
        for _ in range(10):
            client.query("SELECT SLEEP(0.1)")
        catch_up(client)
        metrics = sonde.metrics()
    shown = runs_by_label(metrics)
    assert metrics.total(COMMANDS, command="query") == server.logged()["Query"] == 210
    assert shown["SELECT SLEEP(?)"] > 0
    assert metrics.total(OVERFLOWS, family=family) == shown["__overflow__"] >= 150
    # The rest is the one run of each digest that had a place and lost it, with its series.
    assert 0 < 210 - sum(shown.values()) <= 40


@pytest.mark.parametrize("max_series", [1, 2000])
def test_an_event_that_overflows_counts_once(cgroup, server, max_series):
    settings = {"mysql.max_digests": 1, "metrics.max_series": max_series}
    with Daemon(["mysql"], cgroup, settings) as sonde, server.connect() as client:
        client.query("SELECT SLEEP(1)")
        for n in range(50):
            client.query(f"SELECT 1 AS one_off_{n}")
        catch_up(client)
        metrics = sonde.metrics()
    assert runs_by_label(metrics) == {"SELECT SLEEP(?)": 1, "__overflow__": 50}
    assert metrics.total(OVERFLOWS, family=TIMED.removesuffix("_count")) == 50
    assert metrics.total(TIMED) == server.logged()["Query"]
