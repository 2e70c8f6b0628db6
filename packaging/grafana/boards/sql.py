"""The dashboards of the SQL sets."""

from dataclasses import dataclass

from boards.frame import Board
from boards.panels import Panel, graph, heat_map, quantiles, stat, table, trust
from boards.queries import SIDE, WHO, Series, quantile, rate, share, top, total, with_text

FAILED = 'result!="ok"'


@dataclass
class Sql:
    """A SQL set, and its servers' terms."""

    name: str
    title: str
    schema: str
    error: str
    common_errors: str
    login_errors: str

    def family(self, name: str) -> Series:
        return Series(f"sonde_{self.name}_{name}", WHO)

    def sided(self, name: str) -> Series:
        return self.family(name).where(SIDE)

    @property
    def commands(self) -> Series:
        return self.sided("commands_total")

    @property
    def latency(self) -> Series:
        return self.sided("command_duration_seconds")


MYSQL = Sql(
    "mysql",
    "MySQL",
    "schema",
    "number",
    "1062 is a duplicate key, 1146 a missing table, 1213 a deadlock.",
    "1045 is a wrong password, 1040 too many connections.",
)
POSTGRES = Sql(
    "postgres",
    "PostgreSQL",
    "database",
    "SQLSTATE",
    "23505 is a duplicate key, 42P01 a missing table, 40P01 a deadlock.",
    "28P01 is a wrong password, 53300 too many connections.",
)


def commands_stat(sql: Sql) -> Panel:
    return stat(f"{sql.title} commands", "On the chosen side.", "ops", rate(sql.commands))


def _now(sql: Sql) -> list[Panel]:
    oldest = f"max({sql.family('oldest_transaction_seconds')})"
    return [
        *trust(f'set="{sql.name}"'),
        commands_stat(sql),
        stat("Failed commands", "Share of commands.", "percentunit", share(sql.commands, FAILED), 0.05),
        stat("Oldest transaction", "`sonde events --running` lists them.", "s", oldest, 300),
    ]


def _commands(sql: Sql) -> list[Panel]:
    return [
        graph(
            "Commands",
            "By command and operation.",
            "ops",
            {"{{command}} {{operation}}": rate(sql.commands, "command, operation")},
        ),
        graph(
            f"Errors by {sql.error}",
            sql.common_errors,
            "ops",
            {"{{result}}": rate(sql.commands.where(FAILED), "result")},
        ),
        graph(
            "New connections",
            "The commands of a connection that is not decoded are not counted.",
            "ops",
            {"{{transport}} decoded={{decoded}}": rate(sql.sided("connections_total"), "transport, decoded")},
        ),
        quantiles(
            "Command latency", "From the first byte to the end of the last result.", sql.latency
        ).with_exemplars(),
        heat_map("Command latency heat map", sql.latency),
        graph(
            "p99 by operation",
            "The ten slowest.",
            "s",
            {"{{operation}}": top(quantile(0.99, sql.latency, "operation"))},
        ).with_exemplars(),
    ]


def _sessions(sql: Sql) -> list[Panel]:
    def gauges(statements: str, transactions: str, how: str) -> dict[str, str]:
        names = {"{{instance}} statements": statements, "{{instance}} transactions": transactions}
        return {legend: f"{how} by (instance) ({sql.family(name)})" for legend, name in names.items()}

    load = top(rate(sql.sided("account_seconds_total"), f"user, {sql.schema}"))
    return [
        graph(
            "In progress",
            "`sonde events --running` lists them.",
            "short",
            gauges("running_statements", "open_transactions", "sum"),
        ),
        graph(
            "Oldest in progress",
            "An idle transaction may hold locks. `sonde events --running` has the id to kill.",
            "s",
            gauges("oldest_statement_seconds", "oldest_transaction_seconds", "max"),
        ),
        graph(
            "Time by state",
            "Seconds in each second. queue is waiting for a CPU. "
            "waits = detailed takes disk, lock and client out of sleep.",
            "short",
            {"{{state}}": rate(sql.family("statement_time_seconds_total"), "state")},
        ),
        graph(
            f"Load by user and {sql.schema}",
            "Seconds of commands in each second: the mean number in progress.",
            "short",
            {"{{user}} {{" + sql.schema + "}}": load},
        ),
        graph("Logins", sql.login_errors, "ops", {"{{result}}": rate(sql.sided("logins_total"), "result")}),
        quantiles(
            "Transaction duration",
            "From the first statement to the end.",
            sql.family("transaction_duration_seconds"),
        ),
    ]


def _statements(sql: Sql) -> list[Panel]:
    def by_digest(series: Series) -> str:
        return total(series, "instance, digest")

    def ranking(what: str, description: str, unit: str, column: str, query: str) -> Panel:
        description = f"{description} in the time range."
        return table(f"Statements by {what}", description, unit, column, with_text(top(query), sql.name))

    seconds, calls, errors, rows = (
        by_digest(sql.sided(f"statement_{name}_total")) for name in ("seconds", "calls", "errors", "rows")
    )
    locked = by_digest(sql.family("statement_time_seconds_total").where('state="lock"'))
    return [
        ranking("total time", "Where the time went", "s", "Total", seconds),
        ranking("mean time", "The slowest", "s", "Mean", f"{seconds} / ({calls} > 0)"),
        ranking("calls", "Those that ran most often", "short", "Calls", calls),
        ranking("lock wait", "With waits = detailed, those that waited longest", "s", "Waited", locked),
        ranking("errors", "Those that failed most", "short", "Errors", errors),
        ranking("rows", "Rows returned or affected", "short", "Rows", rows),
    ]


def board(sql: Sql) -> Board:
    rows = {
        "Now": _now(sql),
        "Commands": _commands(sql),
        "Sessions": _sessions(sql),
        "Statements": _statements(sql),
    }
    return Board(f"sonde-{sql.name}", f"sonde: {sql.title}", ("side",), rows)
