"""Every panel's values on real servers, for the history in harness/fleet.py."""

import functools

import pytest

from harness import fleet
from harness.dashboards import PANELS, Viewer
from harness.prometheus import Prometheus, VictoriaMetrics

RANGE, WINDOW = 300, 60
# The server, and whether it has classic and native histograms.
SERVERS = {
    "prometheus-2": (lambda: Prometheus([], 2), True, False),
    "prometheus-2-native": (lambda: Prometheus([], 2, True), False, True),
    "prometheus-3": (lambda: Prometheus([], 3), True, False),
    "prometheus-3-native": (lambda: Prometheus([], 3, True), False, True),
    "prometheus-3-both": (lambda: Prometheus([], 3, True), True, True),
    "victoria-metrics": (lambda: VictoriaMetrics([]), True, False),
}
LONG = ("prometheus-3", "prometheus-3-native")


def together(lines):
    """From a's figures, those of a and b added up. A single figure has no legend."""
    return {
        legend: 3 * value for legend, value in (lines if isinstance(lines, dict) else {"": lines}).items()
    }


def each(lines, times=1):
    """From a's figures, the lines of a and b."""
    lines = lines if isinstance(lines, dict) else {"": lines}
    return {
        f"{host} {legend}".strip(): value * scale * times
        for host, scale in fleet.STEADY.items()
        for legend, value in lines.items()
    }


def alike(lines):
    """For figures that do not depend on how busy a host is."""
    lines = lines if isinstance(lines, dict) else {"": lines}
    return {f"{host} {legend}".strip(): value for host in fleet.STEADY for legend, value in lines.items()}


def trust(sets_down, lost):
    return {"Hosts down": {"": 1}, "Sets down": {"": sets_down}, "Events lost": together(lost)}


QUANTILES = {"p50": 0.01, "p90": 0.3, "p99": 2}
HEAT = together({"fast": 80 * WINDOW, "all": 100 * WINDOW})
NGINX_NOW = {"nginx requests": together(120), "nginx 5xx": {"": 4 / 120}, "nginx p99": {"": 2}}
IO_NOW = {"Disk traffic": together(100_000), "Disk p99": {"": 2}}


def sql_overview(title):
    return {
        f"{title} commands": together(100),
        f"{title} errors by host": each(10),
        f"{title} p99 by host": alike(2),
        f"Oldest {title} transaction by host": each(90),
    }


def sql(name, title, error, schema):
    # The second statement has no text.
    select, update = f"{name}-1 SELECT ?", f"{name}-2"
    return {
        f"{title} commands": together(100),
        "Failed commands": {"": 0.1},
        "Oldest transaction": {"": 180},
        "Commands": together({"query SELECT": 80, "query UPDATE": 20}),
        f"Errors by {error}": together({"oops": 10}),
        "New connections": together({"tcp decoded=yes": 2}),
        "Command latency": QUANTILES,
        "Command latency heat map": HEAT,
        "p99 by operation": {"SELECT": 0.01, "UPDATE": 2},
        "In progress": each({"statements": 4, "transactions": 6}),
        "Oldest in progress": each({"statements": 20, "transactions": 90}),
        "Time by state": together({"cpu": 0.8, "lock": 12}),
        f"Load by user and {schema}": together({"app shop": 5}),
        "Logins": together({"ok": 2}),
        "Transaction duration": QUANTILES,
        "Statements by total time": each({select: 0.8, update: 12}, RANGE),
        "Statements by mean time": alike({select: 0.01, update: 0.6}),
        "Statements by calls": each({select: 80, update: 20}, RANGE),
        "Statements by lock wait": each({update: 12}, RANGE),
        "Statements by errors": each({update: 10}, RANGE),
        "Statements by rows": each({select: 9, update: 1}, RANGE),
    }


EXPECTED = {
    "sonde": {
        **trust(2, 10),
        **NGINX_NOW,
        **IO_NOW,
        **sql_overview("MySQL"),
        **sql_overview("PostgreSQL"),
        "File opens": together(17),
        "Hosts up": {"": 2},
        "Hosts": {"a": 1, "b": 1, "c": 0},
        "Firing alerts": {"c SondeDown warning": 1},
        "Requests by host": each(120),
        "5xx share by host": alike(4 / 120),
        "Request p99 by host": alike(2),
        "Disk traffic by host": each(100_000),
        "Disk p99 by host": alike(2),
        "Refused opens by host": each(1),
        "Opens by container": each({"shop-1 web": 1, "c2": 4}),
        "Disk traffic by container": each({"shop-1 web": 20_000}),
        "Requests by container": each({"shop-1 web": 120}),
        "Container names": alike({"web c1 nginx prod shop-1": 1}),
        "Slow and failed events": together({"nginx": 7}),
        "How far back records reach": each(3600),
        "Memory for kept records": each(1e6),
        "Records kept": together({"nginx": 40}),
        "Dropped early": together({"nginx": 1, "journal": 2}),
        "Scrapes": {"a": 1, "b": 1, "c": 0},
        "Events": together({"io": 500}),
        "Losses by reason": together(
            {f"{name} ring_full": n for n, name in enumerate(("opens", "nginx", "io", "mysql", "postgres"))}
        ),
        "Targets": together({"nginx attached": 2}),
        "Blind time": each({"io": 0.1}),
        "Series overflow": together({"sonde_file_opens_total": 5}),
        "sonde's CPU": each(0.01),
        "sonde's memory": each(3e7),
    },
    "sonde-opens": {
        **trust(0, 0),
        "File opens": together(17),
        "Refused opens": each({"nginx web c1 shop-1 EACCES": 1}, RANGE),
        "Failed opens": each({"nginx web c1 shop-1 EACCES": 1, "php ENOENT app.service": 2}, RANGE),
        "Refusals by process": each({"nginx shop-1 web": 1}),
        "Opens by result": together({"ok": 14, "ENOENT": 2, "EACCES": 1}),
        "Busiest openers": each({"php app.service": 12, "nginx shop-1 web": 1, "job c2": 4}),
        "Watched paths": together({"keys ok": 3}),
    },
    "sonde-nginx": {
        **trust(0, 1),
        **NGINX_NOW,
        "Requests by status": together({"200": 96, "101": 20, "502": 4}),
        "Busiest locations": together({"www /": 100, "shop /api": 20}),
        "5xx share by location": {"shop /api": 0.2},
        "Request latency": QUANTILES,
        "Request latency heat map": HEAT,
        "Slowest locations": {"www /": 0.01, "shop /api": 2},
        "Busiest routes": together({"shop cart": 10}),
        "5xx share by route": {"shop cart": 0.1},
        "Slowest routes": {"shop cart": 2},
        "Tries by peer": each({"app one": 20}),
        "Failed tries by peer": alike({"app one": 0.25}),
        "Retries": each({"app one 502": 5}),
        "Slowest peers to connect": alike({"app one": 0.01}),
        "Slowest peers": alike({"app one": 0.3}),
        "Slowest peers to finish": alike({"app one": 2}),
        "Backend time by state": together({"cpu": 1, "queue": 4}),
        "Backend time for each request": {"shop /api cart": 0.5},
        "Waiting for a CPU": alike({"shop /api cart": 0.4}),
        "Statements for each request": {"shop /api cart": 61},
        "Statements that requests run most": each(
            {"mysql-1 /api cart shop SELECT ?": 600, "postgres-2 /api cart shop": 10}, RANGE
        ),
        "Requests by link": together({"linked": 10, "unknown": 5}),
        "Cache hit ratio": {"www": 0.7},
        "Bandwidth": together({"www sent": 5000}),
    },
    "sonde-io": {
        **trust(0, 2),
        **IO_NOW,
        "Bytes by device": each({"sda read": 80_000, "sdb write": 20_000}),
        "Operations by device": each({"sda read": 80, "sdb write": 20}),
        "I/O errors": each({"sda": 0, "sdb": 1}),
        "I/O latency": QUANTILES,
        "I/O latency heat map": HEAT,
        "Slowest devices": alike({"sda": 0.01, "sdb": 2}),
        "Top origins": each(
            {"tar sda read app.service": 80_000, "nginx web c1 sdb write shop-1": 20_000}, RANGE
        ),
        "Statements by disk bytes": each({"mysql-1 SELECT ?": 700, "postgres-1 SELECT ?": 700}, RANGE),
        "Bytes by process": each({"tar app.service": 80_000, "nginx shop-1 web": 20_000}),
        "Bytes by cause": together({"foreground": 80_000, "writeback": 20_000}),
    },
    "sonde-mysql": trust(0, 3) | sql("mysql", "MySQL", "number", "schema"),
    "sonde-postgres": trust(2, 4) | sql("postgres", "PostgreSQL", "SQLSTATE", "database"),
}


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.long] * (name in LONG)) for name in SERVERS]
)
def view(request):
    start, classic, native = SERVERS[request.param]
    with start() as server:
        history = fleet.history(classic, native)
        server.write(history.request())
        yield functools.partial(Viewer, server, history.end, RANGE, host="(a|b|c)")


def heat(buckets):
    if "" in buckets:
        fast = sum(float(count) for _, _, upper, count in buckets[""]["buckets"] if float(upper) < 0.1)
        return {"fast": fast, "all": float(buckets[""]["count"])}
    return {"fast": buckets["0.01"], "all": buckets["+Inf"]}


def test_every_panel_has_the_right_values(view):
    assert PANELS.keys() == {(board, title) for board in EXPECTED for title in EXPECTED[board]}
    wrong = []
    for (board, title), panel in PANELS.items():
        lines = view().lines(board, title)
        tolerance = 0.05 if "histogram_quantile" in panel["targets"][0]["expr"] else 1e-6
        for moment in sorted({at for line in lines.values() for at in line}) or [None]:
            shown = {legend: line.get(moment) for legend, line in lines.items()}
            shown = heat(shown) if panel["type"] == "heatmap" else shown
            if shown != pytest.approx(EXPECTED[board][title], rel=tolerance):
                wrong.append(f"{board}: {title}: {shown}, not {EXPECTED[board][title]}")
                break
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("step", [15, 60])
def test_one_event_shows_once_and_old_ones_do_not(view, step):
    new = ("born", "born-and-gone", "again", "started", "restarted", "newly-scraped")
    viewer = view(step=step, host="(...+)")
    rows = viewer.latest("sonde-opens", "Refused opens")
    assert rows == pytest.approx({f"{host} cat EACCES": 1 for host in new}, rel=0.1)
    lines = viewer.lines("sonde-opens", "Refusals by process")
    areas = {legend: sum(line.values()) * step for legend, line in lines.items()}
    # Prometheus stretches what it saw in a window over all of it.
    assert areas == pytest.approx({f"{host} cat": 1 for host in new}, rel=0.26)
    for title, value in (("5xx share by location", 1), ("Slowest locations", 2)):
        assert max(viewer.lines("sonde-nginx", title)["shop /rare"].values()) == pytest.approx(
            value, rel=0.05
        )


def test_variables_offer_what_there_is(view):
    assert {"a", "b", "c"} < view().options("host").keys()
    assert view().options("unit").keys() == {"app.service"}
    assert view().options("container") == {"shop-1 web c1": "c1"}
    assert view().options("server").keys() == {"www", "shop"}
    assert view().options("device").keys() == {"sda", "sdb"}


def test_variables_narrow_the_panels(view):
    for chosen, board, title, expected in (
        ({"host": "b"}, "sonde", "Hosts down", {"": 0}),
        ({"host": "b"}, "sonde-opens", "File opens", {"": 34}),
        ({"unit": r"app\\.service"}, "sonde-opens", "File opens", together(12)),
        ({"container": "(c1|c2)"}, "sonde-opens", "File opens", together(5)),
        ({"server": "www"}, "sonde-nginx", "nginx 5xx", {"": 0}),
        ({"device": "sdb"}, "sonde-io", "Bytes by cause", together({"writeback": 20_000})),
        ({"side": "client"}, "sonde-mysql", "Logins", together({"ok": 14})),
    ):
        assert view(**chosen).latest(board, title) == pytest.approx(expected)

    # Only what has no such label may ignore a variable.
    own = {"Hosts down", "Sets down", "Events lost"}
    for chosen, boards, others in (
        ("host", EXPECTED, None),
        ("unit", EXPECTED.keys() - {"sonde"}, {"I/O errors"}),
        ("container", EXPECTED.keys() - {"sonde"}, {"I/O errors"}),
        ("device", ["sonde-io"], {"Statements by disk bytes"}),
        (
            "server",
            ["sonde-nginx"],
            {"Retries", *(name for name in EXPECTED["sonde-nginx"] if "peer" in name)},
        ),
    ):
        viewer = view(**{chosen: "absent"})
        left = {title for board, title in PANELS if board in boards and viewer.latest(board, title)}
        assert left == (own | others if others else set())
