#!/usr/bin/python3
"""Prints sonde's Grafana dashboard. After a change here, write the output to sonde.json."""

import json
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
HOST = 'instance=~"$host"'
WINDOW = "$__rate_interval"
WHO = "unit, container_id"
WHO_LEGEND = "{{unit}}{{container_id}}"
PHYSICAL = 'layer="physical"'
SIDE = 'side="$side"'
GRID_WIDTH = 24

OPENS = "sonde_file_opens_total"
REQUESTS = "sonde_nginx_requests_total"
REQUEST_TIME = "sonde_nginx_request_duration_seconds"
TRIES = "sonde_nginx_upstream_tries_total"
TRY_TIME = "sonde_nginx_upstream_duration_seconds"
ROUTE_REQUESTS = "sonde_nginx_route_requests_total"
ROUTE_TIME = "sonde_nginx_route_duration_seconds"
IO_BYTES = "sonde_block_io_bytes_total"
IO_OPERATIONS = "sonde_block_io_operations_total"
IO_TIME = "sonde_block_io_duration_seconds"


@dataclass
class Sql:
    """A SQL set, and its servers' terms."""

    name: str
    schema: str
    error: str
    common_errors: str
    login_errors: str

    def metric(self, family: str) -> str:
        return f"sonde_{self.name}_{family}"


MYSQL = Sql(
    "mysql",
    "schema",
    "number",
    "1062 is a duplicate key, 1146 a missing table, 1213 a deadlock.",
    "1045 is a wrong password, 1040 too many connections.",
)
POSTGRES = Sql(
    "postgres",
    "database",
    "SQLSTATE",
    "23505 is a duplicate key, 42P01 a missing table, 40P01 a deadlock.",
    "28P01 is a wrong password, 53300 too many connections.",
)


# Queries


def series(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join((HOST, *matchers))}}}"


def summed(expression: str, by: str) -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(metric: str, *matchers: str, by: str = "") -> str:
    return summed(f"rate({series(metric, *matchers)}[{WINDOW}])", by)


def increase(metric: str, *matchers: str, by: str = "") -> str:
    return summed(f"increase({series(metric, *matchers)}[$__range])", by)


def top(expression: str) -> str:
    return f"topk(10, {expression})"


def share(metric: str, part: str, *matchers: str, by: str = "") -> str:
    """Reads 0, not "no data", while nothing has matched `part`."""
    whole = rate(metric, *matchers, by=by)
    return f"({rate(metric, part, *matchers, by=by)} or 0 * {whole}) / ({whole} > 0)"


def quantile(q: float, metric: str, *matchers: str, by: str = "") -> str:
    """From the native histogram where Prometheus has it, otherwise from the classic buckets."""
    native = rate(metric, *matchers, by=by)
    classic = rate(f"{metric}_bucket", *matchers, by=f"le, {by}" if by else "le")
    return f"histogram_quantile({q}, {native}) or histogram_quantile({q}, {classic})"


def statement_total(sql: Sql, part: str) -> str:
    """The "sum" or "count" of each digest's durations, from either kind of histogram."""
    durations = sql.metric("statement_duration_seconds")
    classic = increase(f"{durations}_{part}", SIDE, by="digest")
    return f"({classic} or histogram_{part}({increase(durations, SIDE, by='digest')}))"


def with_text(sql: Sql, expression: str, *others: Sql) -> str:
    """The ten largest digests, with their statements where sonde exports the text."""
    # Hosts may cut one statement at different lengths, and the join needs a single row.
    families = (series(each.metric("statement_info")) for each in (sql, *others))
    info = " or ".join(f"last_over_time({family}[$__range])" for family in families)
    text = f"topk by (digest) (1, max by (digest, statement) ({info}))"
    largest = top(f"{expression} > 0")
    return f"{largest} * on (digest) group_left (statement) {text} or on (digest) {largest}"


# Panels


@dataclass
class Panel:
    body: Json
    width: int
    height: int


def panel(kind: str, title: str, description: str, unit: str, targets: list[Json]) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "datasource": SOURCE, **target}
            for number, target in enumerate(targets)
        ],
    }


def stat(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> Panel:
    body = panel("stat", title, description, unit, [{"expr": query}])
    steps = [{"color": "green", "value": None}]
    alarm = [] if red_from is None else [{"color": "red", "value": red_from}]
    body["fieldConfig"]["defaults"]["thresholds"] = {"mode": "absolute", "steps": [*steps, *alarm]}
    body["options"] = {"graphMode": "area", "reduceOptions": {"calcs": ["lastNotNull"]}}
    return Panel(body, 3, 4)


def graph(title: str, description: str, unit: str, queries: dict[str, str]) -> Panel:
    """`queries` maps each legend to its query."""
    targets = [{"expr": query, "legendFormat": legend} for legend, query in queries.items()]
    body = panel("timeseries", title, description, unit, targets)
    body["fieldConfig"]["defaults"] |= {"min": 0, "custom": {"fillOpacity": 10}}
    body["options"] = {"tooltip": {"mode": "multi", "sort": "desc"}}
    return Panel(body, 8, 8)


def quantiles(title: str, description: str, metric: str, *matchers: str) -> Panel:
    queries = {f"p{p}": quantile(p / 100, metric, *matchers) for p in (50, 90, 99)}
    made = graph(title, f"{description} Give a dot's record_id to `sonde events --id`.", "s", queries)
    made.body["targets"][-1]["exemplar"] = True
    return made


def heat_map(title: str, metric: str, *matchers: str) -> Panel:
    classic = rate(f"{metric}_bucket", *matchers, by="le")
    query = f"{classic} or on () {rate(metric, *matchers)}"
    target = {"expr": query, "format": "heatmap", "legendFormat": "{{le}}"}
    body = panel("heatmap", title, "Events a second in each bucket.", "short", [target])
    body["maxDataPoints"] = 100
    body["options"] = {
        "calculate": False,
        "color": {"mode": "scheme", "scheme": "Oranges", "steps": 64},
        "yAxis": {"unit": "s"},
    }
    return Panel(body, 8, 8)


def table(title: str, description: str, unit: str, column: str, query: str) -> Panel:
    target = {"expr": query, "format": "table", "instant": True}
    body = panel("table", title, description, "none", [target])
    body["fieldConfig"]["overrides"] = [
        {"matcher": {"id": "byType", "options": "number"}, "properties": [{"id": "unit", "value": unit}]}
    ]
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    body["transformations"] = [{"id": "organize", "options": columns}]
    body["options"] = {"sortBy": [{"displayName": column, "desc": True}]}
    return Panel(body, 12, 9)


# Rows


def overview_row() -> list[Panel]:
    down = f"sum(1 - {series('sonde_probe_set_up')})"
    return [
        stat("Sets down", "Enabled sets that could not start.", "short", down, 1),
        stat(
            "Events lost", "Events that sonde could not count.", "ops", rate("sonde_events_lost_total"), 0.001
        ),
        stat("File opens", "Failed ones included.", "ops", rate(OPENS)),
        stat("nginx requests", "Requests from clients.", "reqps", rate(REQUESTS)),
        stat("nginx 5xx", "Share of requests.", "percentunit", share(REQUESTS, 'status=~"5.."'), 0.05),
        stat("nginx p99", "Over all servers.", "s", quantile(0.99, REQUEST_TIME)),
        stat("Disk traffic", "On physical devices.", "Bps", rate(IO_BYTES, PHYSICAL)),
        stat("MySQL commands", "On the chosen side.", "ops", rate(MYSQL.metric("commands_total"), SIDE)),
    ]


def opens_row() -> list[Panel]:
    origin = f"comm, {WHO}"
    return [
        graph("Opens by result", "ok, or the error's name.", "ops", {"{{result}}": rate(OPENS, by="result")}),
        graph(
            "Busiest openers",
            "The ten processes that open the most.",
            "ops",
            {"{{comm}} " + WHO_LEGEND: top(rate(OPENS, by=origin))},
        ),
        graph(
            "Watched paths",
            "Opens that match a pattern in [opens.watch]; empty without one.",
            "ops",
            {"{{watch}} {{result}}": rate("sonde_file_watch_opens_total", by="watch, result")},
        ),
        table(
            "Refused opens",
            "Who was denied a file in the time range.",
            "short",
            "Opens",
            top(increase(OPENS, 'result=~"EACCES|EPERM|EROFS"', by=f"{origin}, result")),
        ),
        table(
            "Failed opens",
            "All failures in the time range. Searching a path makes ENOENT normal.",
            "short",
            "Opens",
            top(increase(OPENS, 'result!="ok"', by=f"{origin}, result")),
        ),
    ]


def nginx_row() -> list[Panel]:
    place = "server, location"
    legend = "{{server}} {{location}}"
    return [
        graph(
            "Requests by status",
            "As in the access log.",
            "reqps",
            {"{{status}}": rate(REQUESTS, by="status")},
        ),
        graph(
            "Busiest locations",
            "Named as in nginx's configuration.",
            "reqps",
            {legend: top(rate(REQUESTS, by=place))},
        ),
        graph(
            "5xx share by location",
            "An error page counts for the location that failed.",
            "percentunit",
            {legend: top(share(REQUESTS, 'status=~"5.."', by=place))},
        ),
        quantiles(
            "Request latency", "Until nginx is done with the request, as in the access log.", REQUEST_TIME
        ),
        heat_map("Request latency heat map", REQUEST_TIME),
        graph(
            "Slowest locations",
            "p99 of the ten slowest.",
            "s",
            {legend: top(quantile(0.99, REQUEST_TIME, by=place))},
        ),
        *route_panels(),
    ]


def route_panels() -> list[Panel]:
    route = "server, route"
    legend = "{{server}} {{route}}"
    needs = "Empty without [nginx.routes] or auto_routes."
    return [
        graph("Busiest routes", needs, "reqps", {legend: top(rate(ROUTE_REQUESTS, by=route))}),
        graph(
            "5xx share by route",
            needs,
            "percentunit",
            {legend: top(share(ROUTE_REQUESTS, 'status_class="5xx"', by=route))},
        ),
        graph(
            "Slowest routes",
            f"p99 of the ten slowest. {needs}",
            "s",
            {legend: top(quantile(0.99, ROUTE_TIME, by=route))},
        ),
    ]


def upstreams_row() -> list[Panel]:
    peer = "upstream, peer"
    legend = "{{upstream}} {{peer}}"
    from_cache = 'cache=~"HIT|STALE|UPDATING|REVALIDATED"'
    return [
        graph("Tries by peer", "The ten busiest.", "ops", {legend: top(rate(TRIES, by=peer))}),
        graph(
            "Failed tries by peer",
            "Share with a 5xx, a refusal or a time-out, though a retry may have hidden it from the client.",
            "percentunit",
            {legend: top(share(TRIES, 'status=~"5.."', by=peer))},
        ),
        graph(
            "Slowest peers",
            "p90 of the time until the response's header.",
            "s",
            {legend: top(quantile(0.9, TRY_TIME, 'phase="header"', by=peer))},
        ),
        graph(
            "Retries",
            "Tries that another one followed, by the peer that was given up on.",
            "ops",
            {legend + " {{status}}": top(rate(TRIES, 'retried="yes"', by=f"{peer}, status"))},
        ),
        graph(
            "Cache hit ratio",
            "Share of requests to the cache whose body came from it, fresh or not.",
            "percentunit",
            {"{{server}}": top(share("sonde_nginx_cache_requests_total", from_cache, by="server"))},
        ),
        graph(
            "Bandwidth",
            "To and from clients, for requests that have ended.",
            "Bps",
            {"{{server}} {{direction}}": top(rate("sonde_nginx_bytes_total", by="server, direction"))},
        ),
    ]


def statement_io(sql: Sql, title: str) -> Panel:
    query = with_text(sql, increase(sql.metric("statement_io_bytes_total"), by="digest"))
    return table(title, "I/O by a server thread while it ran the statement.", "bytes", "Bytes", query)


def backends_row() -> list[Panel]:
    links, time = "sonde_nginx_backend_requests_total", "sonde_nginx_backend_time_seconds_total"
    statements, place = "sonde_nginx_backend_statements_total", "server, location, route"
    linked = rate(links, 'link="linked"', by=place)
    legend = "{{server}} {{location}} {{route}}"
    return [
        graph(
            "Backend time by state",
            "backlog is waiting for a free worker, and queue for a CPU.",
            "short",
            {"{{state}}": rate(time, by="state")},
        ),
        graph(
            "Backend time for each request",
            "The ten slowest locations and routes.",
            "s",
            {legend: top(f"{rate(time, by=place)} / ({linked} > 0)")},
        ),
        graph(
            "Statements for each request",
            "The ten locations and routes that run the most.",
            "short",
            {legend: top(f"{rate(statements, by=place)} / ({linked} > 0)")},
        ),
        table(
            "Statements that requests run most",
            "In the time range.",
            "short",
            "Runs",
            with_text(MYSQL, increase(statements, by="digest"), POSTGRES),
        ),
        graph(
            "Requests by link",
            "sonde doctor says why a process is refused.",
            "reqps",
            {"{{link}}": rate(links, by="link")},
        ),
    ]


def io_row() -> list[Panel]:
    device = "instance, device"
    legend = "{{instance}} {{device}}"
    errors = rate("sonde_block_io_errors_total", by=device)
    return [
        graph(
            "Bytes by device",
            "Physical devices only, so each byte counts once.",
            "Bps",
            {legend + " {{op}}": rate(IO_BYTES, PHYSICAL, by=f"{device}, op")},
        ),
        graph(
            "Operations by device",
            "Physical devices only.",
            "iops",
            {legend + " {{op}}": rate(IO_OPERATIONS, PHYSICAL, by=f"{device}, op")},
        ),
        graph(
            "I/O errors",
            "On every layer.",
            "ops",
            {legend: f"{errors} or 0 * {rate(IO_OPERATIONS, by=device)}"},
        ),
        quantiles("I/O latency", "Of requests to physical devices.", IO_TIME, PHYSICAL),
        heat_map("I/O latency heat map", IO_TIME, PHYSICAL),
        graph(
            "Bytes by cause",
            "The origin's own call, writeback, the journal, and so on.",
            "Bps",
            {"{{cause}}": rate(IO_BYTES, PHYSICAL, by="cause")},
        ),
        table(
            "Top origins",
            "Who caused the I/O in the time range, whoever submitted it.",
            "bytes",
            "Bytes",
            top(increase(IO_BYTES, PHYSICAL, by=f"comm, {WHO}, op")),
        ),
        statement_io(MYSQL, "Statements by disk bytes"),
    ]


def sql_row(sql: Sql) -> list[Panel]:
    commands, command_time = sql.metric("commands_total"), sql.metric("command_duration_seconds")
    seconds, calls = statement_total(sql, "sum"), statement_total(sql, "count")
    return [
        graph(
            "Commands",
            "By command and operation.",
            "ops",
            {"{{command}} {{operation}}": rate(commands, SIDE, by="command, operation")},
        ),
        graph(
            f"Errors by {sql.error}",
            sql.common_errors,
            "ops",
            {"{{result}}": rate(commands, SIDE, 'result!="ok"', by="result")},
        ),
        graph(
            "New connections",
            "The commands of a connection that is not decoded are not counted.",
            "ops",
            {
                "{{transport}} decoded={{decoded}}": rate(
                    sql.metric("connections_total"), SIDE, by="transport, decoded"
                )
            },
        ),
        quantiles(
            "Command latency", "From the first byte to the end of the last result.", command_time, SIDE
        ),
        heat_map("Command latency heat map", command_time, SIDE),
        graph(
            "p99 by operation",
            "The ten slowest.",
            "s",
            {"{{operation}}": top(quantile(0.99, command_time, SIDE, by="operation"))},
        ),
        table(
            "Statements by total time",
            "Where the server's time went in the time range.",
            "s",
            "Total",
            with_text(sql, seconds),
        ),
        table(
            "Statements by mean time",
            "The slowest in the time range.",
            "s",
            "Mean",
            with_text(sql, f"{seconds} / {calls}"),
        ),
        table(
            "Statements by errors",
            "Those that failed most in the time range.",
            "short",
            "Errors",
            with_text(sql, increase(sql.metric("statement_errors_total"), SIDE, by="digest")),
        ),
        table(
            "Statements by rows",
            "Rows returned or affected in the time range.",
            "short",
            "Rows",
            with_text(sql, increase(sql.metric("statement_rows_total"), SIDE, by="digest")),
        ),
    ]


def sessions_row(sql: Sql) -> list[Panel]:
    def gauges(statements: str, transactions: str, how: str) -> dict[str, str]:
        names = {"statements": statements, "transactions": transactions}
        return {legend: f"{how}({series(sql.metric(name))})" for legend, name in names.items()}

    return [
        graph(
            f"Load by user and {sql.schema}",
            "Seconds of commands in each second: the mean number in progress.",
            "short",
            {
                "{{user}} {{" + sql.schema + "}}": top(
                    rate(sql.metric("account_seconds_total"), SIDE, by=f"user, {sql.schema}")
                )
            },
        ),
        graph(
            "Time by state",
            "queue is waiting for a CPU. waits = detailed takes disk, lock and client out of sleep.",
            "short",
            {"{{state}}": rate(sql.metric("statement_time_seconds_total"), by="state")},
        ),
        graph(
            "Logins",
            sql.login_errors,
            "ops",
            {"{{result}}": rate(sql.metric("logins_total"), SIDE, by="result")},
        ),
        graph(
            "In progress",
            "sonde events --running lists them.",
            "short",
            gauges("running_statements", "open_transactions", "sum"),
        ),
        graph(
            "Oldest in progress",
            "An old transaction may hold locks while it is idle.",
            "s",
            gauges("oldest_statement_seconds", "oldest_transaction_seconds", "max"),
        ),
        quantiles(
            "Transaction duration",
            "From the first statement to the end.",
            sql.metric("transaction_duration_seconds"),
        ),
    ]


def containers_row() -> list[Panel]:
    def named(metric: str, *matchers: str) -> dict[str, str]:
        """A renamed container has two series for a moment, and the join needs a single row."""
        key = "instance, container_id"
        info = f"topk by ({key}) (1, {series('sonde_container_info')})"
        joined = (
            f"{rate(metric, *matchers, by=key)} * on ({key}) group_left (container, pod, namespace) {info}"
        )
        return {"{{namespace}} {{pod}} {{container}}": top(joined)}

    names = f"count by (container_id, container, image, pod, namespace) ({series('sonde_container_info')})"
    return [
        graph("Opens by container", "The ten that open the most.", "ops", named(OPENS)),
        graph("Disk traffic by container", "The ten heaviest.", "Bps", named(IO_BYTES, PHYSICAL)),
        graph("Requests by container", "The ten busiest that run nginx.", "reqps", named(REQUESTS)),
        table("Container names", "What each container_id in the other panels is.", "short", "Hosts", names),
    ]


def kept_row() -> list[Panel]:
    gone = rate("sonde_kept_events_dropped_total", 'reason="memory"', by="set")
    unsent = rate("sonde_journal_records_total", 'result="dropped"')
    return [
        graph(
            "Slow and failed events",
            "`sonde events --since TIME` names them.",
            "ops",
            {"{{set}}": rate("sonde_kept_events_total", by="set")},
        ),
        graph(
            "How far back records reach",
            "It falls to 0 at a restart, and stays below keep when memory is short.",
            "s",
            {"{{instance}}": series("sonde_kept_span_seconds")},
        ),
        graph(
            "Memory for kept records",
            "Once it is level, crowded minutes are being thinned.",
            "bytes",
            {"{{instance}}": series("sonde_kept_memory_bytes")},
        ),
        graph("Records kept", "Held now.", "short", {"{{set}}": summed(series("sonde_kept_records"), "set")}),
        graph(
            "Dropped early",
            "Events that went for want of memory, and records that did not reach the journal.",
            "ops",
            {"{{set}}": f'{gone} or label_replace({unsent}, "set", "journal", "", "")'},
        ),
    ]


def health_row() -> list[Panel]:
    def own(expression: str) -> str:
        return f"{expression} and on (job, instance) {series('sonde_build_info')}"

    return [
        graph("Events", "Taken from the kernel.", "ops", {"{{set}}": rate("sonde_events_total", by="set")}),
        graph(
            "Losses by reason",
            "All zero while the counts are exact.",
            "ops",
            {"{{set}} {{reason}}": rate("sonde_events_lost_total", by="set, reason")},
        ),
        graph(
            "Targets",
            "What the sets are attached to, or failed to attach to.",
            "short",
            {"{{set}} {{state}}": summed(series("sonde_probe_set_targets"), "set, state")},
        ),
        graph(
            "Blind time",
            "Share of the time in which a set saw nothing, because a reload restarted it.",
            "percentunit",
            {"{{instance}} {{set}}": rate("sonde_probe_set_blind_seconds_total", by="instance, set")},
        ),
        graph(
            "Series overflow",
            "Events counted under __overflow__ because a family is full.",
            "ops",
            {"{{family}}": rate("sonde_series_overflow_total", by="family")},
        ),
        graph(
            "sonde's CPU",
            "Share of one core. The probes' own time counts for the watched programs.",
            "percentunit",
            {"{{instance}}": own(f"rate({series('process_cpu_seconds_total')}[{WINDOW}])")},
        ),
        graph(
            "sonde's memory",
            "Resident, with the rings.",
            "bytes",
            {"{{instance}}": own(series("process_resident_memory_bytes"))},
        ),
    ]


# The dashboard


def lay_out(rows: dict[str, list[Panel]]) -> list[Json]:
    """Places each row's header, then its panels from left to right."""
    placed: list[Json] = []
    x = y = line_height = 0
    for title, panels in rows.items():
        header = Panel({"type": "row", "title": title, "collapsed": False, "panels": []}, GRID_WIDTH, 1)
        for item in (header, *panels):
            if x + item.width > GRID_WIDTH:
                x, y, line_height = 0, y + line_height, 0
            position = {"x": x, "y": y, "w": item.width, "h": item.height}
            placed.append({"id": len(placed) + 1, "gridPos": position, **item.body})
            x += item.width
            line_height = max(line_height, item.height)
    return placed


def variables() -> list[Json]:
    return [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        {
            "name": "host",
            "label": "Host",
            "type": "query",
            "datasource": SOURCE,
            "query": "label_values(sonde_build_info, instance)",
            "refresh": 2,
            "sort": 1,
            "multi": True,
            "includeAll": True,
            "allValue": ".+",
            "current": {"text": "All", "value": "$__all"},
        },
        {
            "name": "side",
            "label": "SQL side",
            "type": "custom",
            "query": "server,client",
            "current": {"text": "server", "value": "server"},
        },
    ]


def dashboard() -> Json:
    rows = {
        "Overview": overview_row(),
        "File opens": opens_row(),
        "nginx": nginx_row(),
        "nginx upstreams and cache": upstreams_row(),
        "Backends": backends_row(),
        "Block I/O": io_row(),
        "MySQL": sql_row(MYSQL),
        "MySQL sessions": sessions_row(MYSQL),
        "PostgreSQL": [*sql_row(POSTGRES), statement_io(POSTGRES, "Statements by I/O")],
        "PostgreSQL sessions": sessions_row(POSTGRES),
        "Containers": containers_row(),
        "Kept records": kept_row(),
        "sonde's health": health_row(),
    }
    return {
        "uid": "sonde",
        "title": "sonde",
        "tags": ["sonde", "ebpf"],
        "schemaVersion": 37,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": variables()},
        "panels": lay_out(rows),
    }


if __name__ == "__main__":
    print(json.dumps(dashboard(), indent=2))
