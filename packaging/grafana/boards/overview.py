"""The overview of a fleet: which host is in trouble, in which set, and whether sonde itself is well."""

from boards import block_io, nginx, opens, sql
from boards.frame import Board, leading_to
from boards.panels import Panel, graph, stat, table, trust
from boards.queries import (
    BUILD,
    RANGE,
    TARGETS,
    UP,
    WINDOW,
    Series,
    container_names,
    named,
    plain_rate,
    quantile,
    rate,
    share,
    summed,
    top,
)

SQL_SETS = (sql.MYSQL, sql.POSTGRES)


def _now() -> list[Panel]:
    return [
        *trust(),
        *nginx.stats(),
        *block_io.stats(),
        *map(sql.commands_stat, SQL_SETS),
        stat("File opens", "Failed ones included.", "ops", rate(opens.OPENS)),
        stat("Hosts up", "sonde is scraped there.", "short", f"sum({TARGETS})"),
    ]


def _hosts() -> list[Panel]:
    states = table(
        "Hosts",
        "A host that is down is missing from every other panel.",
        "none",
        "sonde",
        f"min by (instance) ({TARGETS})",
    )
    words = {"0": {"text": "Down", "color": "red"}, "1": {"text": "Up", "color": "green"}}
    states.defaults["mappings"] = [{"type": "value", "options": words}]
    coloured = {"id": "custom.cellOptions", "value": {"type": "color-text"}}
    states.body["fieldConfig"]["overrides"][0]["properties"].append(coloured)
    states.body["options"]["sortBy"][0]["desc"] = False
    alerts = Series("ALERTS", ('alertstate="firing"',))
    firing = f"count by (instance, alertname, severity) ({alerts} and on (job, instance) {TARGETS})"
    return [states, table("Firing alerts", "Each has the command to run next.", "short", "Alerts", firing)]


def _by_host() -> list[Panel]:
    def hosts(uid: str, title: str, unit: str, query: str) -> Panel:
        description = "The ten highest. Click a line for that host's details."
        return leading_to(uid, graph(f"{title} by host", description, unit, {"{{instance}}": top(query)}))

    host = "instance"
    panels = [
        hosts("sonde-nginx", "Requests", "reqps", rate(nginx.REQUESTS, host)),
        hosts("sonde-nginx", "5xx share", "percentunit", share(nginx.REQUESTS, nginx.SERVER_ERROR, host)),
        hosts("sonde-nginx", "Request p99", "s", quantile(0.99, nginx.LATENCY, host)).with_exemplars(),
        hosts("sonde-io", "Disk traffic", "Bps", rate(block_io.BYTES, host)),
        hosts("sonde-io", "Disk p99", "s", quantile(0.99, block_io.LATENCY, host)).with_exemplars(),
        hosts("sonde-opens", "Refused opens", "ops", rate(opens.REFUSED, host)),
    ]
    for each in SQL_SETS:
        uid, oldest = f"sonde-{each.name}", each.family("oldest_transaction_seconds")
        panels += [
            hosts(uid, f"{each.title} errors", "ops", rate(each.commands.where(sql.FAILED), host)),
            hosts(uid, f"{each.title} p99", "s", quantile(0.99, each.latency, host)).with_exemplars(),
            hosts(uid, f"Oldest {each.title} transaction", "s", f"max by ({host}) ({oldest})"),
        ]
    return panels


def _containers() -> list[Panel]:
    def busiest(series: Series) -> dict[str, str]:
        inside = series.where('container_id!=""')
        query = named(top(rate(inside, "instance, container_id")), inside, WINDOW)
        return {"{{instance}} {{pod}} {{container}}": query}

    names = container_names(RANGE, "container, image, pod, namespace")
    listing = table("Container names", "What each container_id is, of all on the hosts.", "none", "", names)
    listing.body["transformations"][0]["options"]["excludeByName"]["Value"] = True
    listing.body["options"] = {}
    return [
        graph("Opens by container", "The ten that open the most.", "ops", busiest(opens.OPENS)),
        graph("Disk traffic by container", "The ten heaviest.", "Bps", busiest(block_io.BYTES)),
        graph("Requests by container", "The ten busiest that run nginx.", "reqps", busiest(nginx.REQUESTS)),
        listing,
    ]


def _kept() -> list[Panel]:
    gone = plain_rate(Series("sonde_kept_events_dropped_total", ('reason="memory"',)), "set")
    unsent = plain_rate(Series("sonde_journal_records_total", ('result="dropped"',)))
    return [
        graph(
            "Slow and failed events",
            "`sonde events --since TIME` names them.",
            "ops",
            {"{{set}}": rate(Series("sonde_kept_events_total"), "set")},
        ),
        graph(
            "How far back records reach",
            "It falls to 0 at a restart, and stays below keep when memory is short.",
            "s",
            {"{{instance}}": str(Series("sonde_kept_span_seconds"))},
        ),
        graph(
            "Memory for kept records",
            "Once it is level, crowded minutes are being thinned.",
            "bytes",
            {"{{instance}}": str(Series("sonde_kept_memory_bytes"))},
        ),
        graph("Records kept", "Held now.", "short", {"{{set}}": summed(Series("sonde_kept_records"), "set")}),
        graph(
            "Dropped early",
            "Events that went for want of memory, and records that did not reach the journal.",
            "ops",
            {"{{set}}": f'{gone} or label_replace({unsent}, "set", "journal", "", "")'},
        ),
    ]


def _health() -> list[Panel]:
    def own(expression: str) -> dict[str, str]:
        return {"{{instance}}": f"{expression} and on (job, instance) {BUILD}"}

    worst = f"min_over_time({UP}[$__interval]) and {TARGETS} or {TARGETS}"
    return [
        graph(
            "Scrapes",
            "0 while sonde is down, or cannot be reached.",
            "short",
            {"{{instance}}": f"min by (instance) ({worst})"},
        ),
        graph(
            "Events",
            "Taken from the kernel.",
            "ops",
            {"{{set}}": plain_rate(Series("sonde_events_total"), "set")},
        ),
        graph(
            "Losses by reason",
            "All zero while the counts are exact.",
            "ops",
            {"{{set}} {{reason}}": plain_rate(Series("sonde_events_lost_total"), "set, reason")},
        ),
        graph(
            "Targets",
            "What the sets are attached to, or failed to attach to.",
            "short",
            {"{{set}} {{state}}": summed(Series("sonde_probe_set_targets"), "set, state")},
        ),
        graph(
            "Blind time",
            "Share of the time in which a set saw nothing, because a reload restarted it.",
            "percentunit",
            {
                "{{instance}} {{set}}": plain_rate(
                    Series("sonde_probe_set_blind_seconds_total"), "instance, set"
                )
            },
        ),
        graph(
            "Series overflow",
            "Events counted under __overflow__ because a family is full.",
            "ops",
            {"{{family}}": plain_rate(Series("sonde_series_overflow_total"), "family")},
        ),
        graph(
            "sonde's CPU",
            "Share of one core. The probes' own time counts for the watched programs.",
            "percentunit",
            own(f"rate({Series('process_cpu_seconds_total')}[{WINDOW}])"),
        ),
        graph(
            "sonde's memory",
            "Resident, with the rings.",
            "bytes",
            own(str(Series("process_resident_memory_bytes"))),
        ),
    ]


def board() -> Board:
    rows = {
        "Now": _now(),
        "Hosts": [*_hosts(), *_by_host()],
        "Containers": _containers(),
        "Kept records": _kept(),
        "sonde's health": _health(),
    }
    return Board("sonde", "sonde", ("server", "device", "side"), rows)
