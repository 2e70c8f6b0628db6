"""The made-up history of a fleet. a and b are steady, b twice as busy, and c is down.

The other hosts have one story each, about what rate() and increase() get wrong.
"""

from harness.history import SCRAPES, History, constant, growing

STEADY = {"a": 1, "b": 2}
APP = {"unit": "app.service"}
WEB = {"container_id": "c1"}
NAMELESS = {"container_id": "c2"}
# Fast, medium and slow, and a WebSocket's life.
DURATIONS = (0.01, 0.3, 2, 600)


class Host:
    """Takes rates, for each second, and gauges. Both are multiplied by `scale`."""

    def __init__(self, history, name, scale):
        self._history, self._scale, self._labels = history, scale, {"instance": name}

    def info(self, name, value=1, **labels):
        self._history.add(name, constant(value), **self._labels, **labels)

    def gauge(self, name, value, **labels):
        self.info(name, value * self._scale, **labels)

    def counter(self, name, rate, **labels):
        self._history.add(name, growing(rate * self._scale), **self._labels, **labels)

    def histogram(self, name, rates, **labels):
        counts = {seconds: growing(rate * self._scale) for seconds, rate in rates.items()}
        self._history.add_histogram(name, counts, DURATIONS, **self._labels, **labels)


def _own(host):
    host.info("up")
    host.info("sonde_build_info", version="1")
    host.info("process_start_time_seconds", 1e9)
    host.counter("process_cpu_seconds_total", 0.01)
    host.gauge("process_resident_memory_bytes", 3e7)
    for number, name in enumerate(("opens", "nginx", "io", "mysql", "postgres")):
        host.info("sonde_probe_set_up", int(name != "postgres"), set=name)
        host.counter("sonde_events_lost_total", number, set=name, reason="ring_full")
    host.counter("sonde_events_total", 500, set="io")
    host.gauge("sonde_probe_set_targets", 2, set="nginx", state="attached")
    host.counter("sonde_probe_set_blind_seconds_total", 0.1, set="io")
    host.counter("sonde_series_overflow_total", 5, family="sonde_file_opens_total")
    host.counter("sonde_kept_events_total", 7, set="nginx")
    host.counter("sonde_kept_events_dropped_total", 1, set="nginx", reason="memory")
    host.counter("sonde_kept_events_dropped_total", 50, set="nginx", reason="age")
    host.counter("sonde_journal_records_total", 2, result="dropped")
    host.counter("sonde_journal_records_total", 50, result="sent")
    host.gauge("sonde_kept_records", 40, set="nginx")
    host.gauge("sonde_kept_span_seconds", 3600)
    host.gauge("sonde_kept_memory_bytes", 1e6)
    host.info("sonde_container_info", container="web", pod="shop-1", namespace="prod", image="nginx", **WEB)
    # Another exporter on the same address, which no panel may take for sonde.
    host.info("up", 0, job="node")
    host.gauge("process_resident_memory_bytes", 9e9, job="node")


def _opens(host):
    host.counter("sonde_file_opens_total", 10, comm="php", result="ok", **APP)
    host.counter("sonde_file_opens_total", 2, comm="php", result="ENOENT", **APP)
    host.counter("sonde_file_opens_total", 1, comm="nginx", result="EACCES", **WEB)
    host.counter("sonde_file_opens_total", 4, comm="job", result="ok", **NAMELESS)
    host.counter("sonde_file_watch_opens_total", 3, comm="php", result="ok", watch="keys", **APP)


def _nginx(host):
    def counter(name, rate, **labels):
        host.counter(f"sonde_nginx_{name}_total", rate, **labels, **WEB)

    def histogram(name, rates, **labels):
        host.histogram(f"sonde_nginx_{name}_duration_seconds", rates, **labels, **WEB)

    for server, location, status, rate, seconds in (
        ("www", "/", "200", 80, 0.01),
        ("www", "/", "101", 20, 600),
        ("shop", "/api", "200", 16, 0.3),
        ("shop", "/api", "502", 4, 2),
    ):
        counter("requests", rate, server=server, location=location, status=status)
        histogram("request", {seconds: rate}, server=server, location=location, status_class=f"{status[0]}xx")
    counter("route_requests", 9, server="shop", route="cart", status_class="2xx")
    counter("route_requests", 1, server="shop", route="cart", status_class="5xx")
    histogram("route", {0.01: 9, 2: 1}, server="shop", route="cart")
    counter("upstream_tries", 15, upstream="app", peer="one", status="200", retried="no")
    counter("upstream_tries", 5, upstream="app", peer="one", status="502", retried="yes")
    for phase, seconds in (("connect", 0.01), ("header", 0.3), ("response", 2)):
        histogram("upstream", {seconds: 19, 600: 1}, upstream="app", peer="one", phase=phase)
    cart = {"server": "shop", "location": "/api", "route": "cart"}
    counter("backend_requests", 10, link="linked", **cart)
    counter("backend_requests", 5, link="unknown", **cart)
    counter("backend_time_seconds", 1, state="cpu", **cart)
    counter("backend_time_seconds", 4, state="queue", **cart)
    counter("backend_statements", 600, digest="mysql-1", **cart)
    counter("backend_statements", 10, digest="postgres-2", **cart)
    for cache, rate in (("HIT", 6), ("STALE", 1), ("MISS", 3)):
        counter("cache_requests", rate, server="www", cache=cache)
    counter("bytes", 5000, server="www", direction="sent")


def _io(host):
    for device, layer, op, cause, comm, who, rate, durations in (
        ("sda", "physical", "read", "foreground", "tar", APP, 80, {0.01: 80}),
        ("sdb", "physical", "write", "writeback", "nginx", WEB, 20, {0.3: 16, 2: 4}),
        ("dm-0", "stacked", "read", "foreground", "tar", APP, 80, {600: 80}),
    ):
        labels = {"device": device, "layer": layer, "op": op, **who}
        host.counter("sonde_block_io_operations_total", rate, comm=comm, cause=cause, **labels)
        host.counter("sonde_block_io_bytes_total", rate * 1000, comm=comm, cause=cause, **labels)
        host.histogram("sonde_block_io_duration_seconds", durations, **labels)
    host.counter("sonde_block_io_errors_total", 1, device="sdb", op="write", error="EIO")


def _sql(host, name, schema):
    def counter(family, rate, **labels):
        host.counter(f"sonde_{name}_{family}_total", rate, **labels, **APP)

    def histogram(family, rates, **labels):
        host.histogram(f"sonde_{name}_{family}_duration_seconds", rates, **labels, **APP)

    first, second = f"{name}-1", f"{name}-2"
    host.info(f"sonde_{name}_statement_info", digest=first, statement="SELECT ?")
    for side, times in (("server", 1), ("client", 7)):
        select, update = (
            {"side": side, "command": "query", "operation": verb} for verb in ("SELECT", "UPDATE")
        )
        counter("commands", 80 * times, result="ok", **select)
        counter("commands", 10 * times, result="ok", **update)
        counter("commands", 10 * times, result="oops", **update)
        counter("connections", 2 * times, side=side, transport="tcp", decoded="yes")
        counter("logins", 2 * times, side=side, result="ok")
        counter("account_seconds", 5 * times, side=side, user="app", **{schema: "shop"})
        for family, rates in (
            ("calls", (80, 20)),
            ("seconds", (0.8, 12)),
            ("errors", (0, 10)),
            ("rows", (9, 1)),
        ):
            for digest, rate in zip((first, second), rates, strict=True):
                counter(f"statement_{family}", rate * times, side=side, digest=digest)
    histogram("command", {0.01: 80}, side="server", command="query", operation="SELECT")
    histogram("command", {0.3: 16, 2: 4}, side="server", command="query", operation="UPDATE")
    histogram("command", {600: 80}, side="client", command="query", operation="SELECT")
    histogram("transaction", {0.01: 80, 0.3: 16, 2: 4})
    counter("statement_time_seconds", 0.8, digest=first, state="cpu")
    counter("statement_time_seconds", 12, digest=second, state="lock")
    counter("statement_io_bytes", 700, digest=first, op="read")
    for who in (APP, WEB):
        host.gauge(f"sonde_{name}_running_statements", 2, **who)
        host.gauge(f"sonde_{name}_open_transactions", 3, **who)
        host.gauge(f"sonde_{name}_oldest_statement_seconds", 20, **who)
        host.gauge(f"sonde_{name}_oldest_transaction_seconds", 90, **who)


def _ending(*values, before=None):
    return [before] * (SCRAPES - len(values)) + list(values)


def _stories(history):
    """Each has happened within the last 20 scrapes, which are five minutes."""
    always, long_ago = constant(1), constant(1e9)
    restart = history.times[-10] - 5
    for name, scraped, started, refusals in (
        ("born", always, long_ago, _ending(*[1] * 10)),
        ("born-and-gone", always, long_ago, _ending(*[1] * 5, *[None] * 5)),
        ("again", always, long_ago, _ending(*[8] * 10, before=7)),
        ("started", _ending(*[1] * 10), _ending(*[restart] * 10), _ending(*[1] * 10)),
        (
            "restarted",
            _ending(None, *[1] * 10, before=1),
            _ending(None, *[restart] * 10, before=1e9),
            _ending(*[None] * 5, *[1] * 6, before=1),
        ),
        ("newly-scraped", _ending(*[1] * 10), _ending(*[1e9] * 10), _ending(*[1] * 5)),
        ("old-and-newly-scraped", _ending(*[1] * 10), _ending(*[1e9] * 10), _ending(*[500] * 10)),
        (
            "old-after-an-outage",
            _ending(*[None] * 14, *[1] * 10, before=1),
            _ending(*[None] * 14, *[1e9] * 10, before=1e9),
            _ending(*[None] * 14, *[500] * 10, before=500),
        ),
    ):
        history.add("up", [one or 0 for one in scraped], instance=name)
        history.add("sonde_build_info", scraped, instance=name, version="1")
        history.add("process_start_time_seconds", started, instance=name)
        history.add("sonde_file_opens_total", refusals, instance=name, comm="cat", result="EACCES")
    place = {"instance": "born", "server": "shop", "location": "/rare"}
    history.add("sonde_nginx_requests_total", _ending(*[1] * 10), status="504", **place)
    slow = {2: _ending(*[1] * 10)}
    history.add_histogram(
        "sonde_nginx_request_duration_seconds", slow, DURATIONS, status_class="5xx", **place
    )


def history(classic, native):
    made = History(classic, native)
    for name, scale in STEADY.items():
        host = Host(made, name, scale)
        _own(host)
        _opens(host)
        _nginx(host)
        _io(host)
        _sql(host, "mysql", "schema")
        _sql(host, "postgres", "database")
    made.add("up", constant(0), instance="c")
    for state, name in (("firing", "SondeDown"), ("pending", "SondeProbeSetDown")):
        made.add("ALERTS", constant(1), instance="c", alertname=name, alertstate=state, severity="warning")
    _stories(made)
    return made
