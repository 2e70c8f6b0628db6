"""The dashboard of the nginx set."""

from boards.frame import Board
from boards.panels import Panel, graph, heat_map, quantiles, stat, table, trust
from boards.queries import SERVER, WHO, Series, quantile, rate, ratio, share, top, total, with_text


def _family(name: str) -> Series:
    return Series(f"sonde_nginx_{name}", (*WHO, SERVER))


REQUESTS = _family("requests_total")
# A WebSocket lasts as long as its client stays, which says nothing of the site's speed.
LATENCY = _family("request_duration_seconds").where('status_class!="1xx"')
SERVER_ERROR = 'status=~"5.."'


def stats() -> list[Panel]:
    return [
        stat("nginx requests", "Requests from clients.", "reqps", rate(REQUESTS)),
        stat("nginx 5xx", "Share of requests.", "percentunit", share(REQUESTS, SERVER_ERROR), 0.05),
        stat("nginx p99", "Without WebSockets.", "s", quantile(0.99, LATENCY)),
    ]


def _locations() -> list[Panel]:
    place, legend = "server, location", "{{server}} {{location}}"
    return [
        graph(
            "Requests by status", "As in the access log.", "reqps", {"{{status}}": rate(REQUESTS, "status")}
        ),
        graph(
            "Busiest locations",
            "Named as in nginx's configuration.",
            "reqps",
            {legend: top(rate(REQUESTS, place))},
        ),
        graph(
            "5xx share by location",
            "An error page counts for the location that failed.",
            "percentunit",
            {legend: top(ratio(REQUESTS.where(SERVER_ERROR), REQUESTS, place))},
        ),
        quantiles(
            "Request latency", "As in the access log, but without WebSockets.", LATENCY
        ).with_exemplars(),
        heat_map("Request latency heat map", LATENCY),
        graph(
            "Slowest locations", "p99 of the ten slowest.", "s", {legend: top(quantile(0.99, LATENCY, place))}
        ).with_exemplars(),
    ]


def _routes() -> list[Panel]:
    requests, latency = _family("route_requests_total"), _family("route_duration_seconds")
    route, legend = "server, route", "{{server}} {{route}}"
    needs = "Empty without [nginx.routes] or auto_routes."
    return [
        graph("Busiest routes", needs, "reqps", {legend: top(rate(requests, route))}),
        graph(
            "5xx share by route",
            needs,
            "percentunit",
            {legend: top(ratio(requests.where('status_class="5xx"'), requests, route))},
        ),
        graph(
            "Slowest routes",
            f"p99 of the ten slowest. {needs}",
            "s",
            {legend: top(quantile(0.99, latency, route))},
        ).with_exemplars(),
    ]


def _upstreams() -> list[Panel]:
    # An upstream belongs to no server, so that variable does not apply.
    tries = Series("sonde_nginx_upstream_tries_total", WHO)
    latency = Series("sonde_nginx_upstream_duration_seconds", WHO)
    peer, legend = "instance, upstream, peer", "{{instance}} {{upstream}} {{peer}}"
    return [
        graph("Tries by peer", "The ten busiest upstream servers.", "ops", {legend: top(rate(tries, peer))}),
        graph(
            "Failed tries by peer",
            "Share with a 5xx, a refusal or a time-out, though a retry may have hidden it from the client.",
            "percentunit",
            {legend: top(ratio(tries.where(SERVER_ERROR), tries, peer))},
        ),
        graph(
            "Retries",
            "Tries that another one followed, by the peer that was given up on.",
            "ops",
            {legend + " {{status}}": top(rate(tries.where('retried="yes"'), f"{peer}, status"))},
        ),
        *(
            graph(
                title,
                f"p90 of the time until {end}.",
                "s",
                {legend: top(quantile(0.9, latency.where(f'phase="{phase}"'), peer))},
            )
            for title, phase, end in (
                ("Slowest peers to connect", "connect", "the connection is made"),
                ("Slowest peers", "header", "the response's header"),
                ("Slowest peers to finish", "response", "the response's end"),
            )
        ),
    ]


def _backends() -> list[Panel]:
    links, time = _family("backend_requests_total"), _family("backend_time_seconds_total")
    statements, linked = _family("backend_statements_total"), links.where('link="linked"')
    place, legend = "server, location, route", "{{server}} {{location}} {{route}}"
    return [
        graph(
            "Backend time by state",
            "Seconds in each second. backlog is waiting for a free worker, and queue for a CPU.",
            "short",
            {"{{state}}": rate(time, "state")},
        ),
        graph(
            "Backend time for each request",
            "The ten slowest locations and routes.",
            "s",
            {legend: top(ratio(time, linked, place))},
        ),
        graph(
            "Waiting for a CPU",
            "For each request. A CPU limit shows here, and `sonde events --id` names the container or unit.",
            "s",
            {"{{instance}} " + legend: top(ratio(time.where('state="queue"'), linked, f"instance, {place}"))},
        ),
        graph(
            "Statements for each request",
            "The ten locations and routes that run the most.",
            "short",
            {legend: top(ratio(statements, linked, place))},
        ),
        table(
            "Statements that requests run most",
            "In the time range.",
            "short",
            "Runs",
            with_text(top(total(statements, f"instance, {place}, digest")), "mysql", "postgres"),
        ),
        graph(
            "Requests by link",
            "Whether sonde could follow them into the backend. `sonde doctor` says why a process is refused.",
            "reqps",
            {"{{link}}": rate(links, "link")},
        ),
    ]


def _cache_and_bandwidth() -> list[Panel]:
    from_cache = 'cache=~"HIT|STALE|UPDATING|REVALIDATED"'
    return [
        graph(
            "Cache hit ratio",
            "Share of requests to the cache whose body came from it, fresh or not.",
            "percentunit",
            {"{{server}}": share(_family("cache_requests_total"), from_cache, "server")},
        ),
        graph(
            "Bandwidth",
            "To and from clients, for requests that have ended.",
            "Bps",
            {"{{server}} {{direction}}": top(rate(_family("bytes_total"), "server, direction"))},
        ),
    ]


def board() -> Board:
    rows = {
        "Now": [*trust('set="nginx"'), *stats()],
        "Locations": _locations(),
        "Routes": _routes(),
        "Upstreams": _upstreams(),
        "Backends": _backends(),
        "Cache and bandwidth": _cache_and_bandwidth(),
    }
    return Board("sonde-nginx", "sonde: nginx", ("server",), rows)
