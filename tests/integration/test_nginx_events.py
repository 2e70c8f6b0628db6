"""What the daemon keeps of nginx's requests, and what `sonde events` and `sonde top` make of it."""

import re

import pytest

from harness import top, upstreams
from harness.sonde import Daemon, events_in, run
from harness.upstreams import Site, tries_in

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
ROUTES = {"nginx.routes.first": "/second/a/*", "nginx.routes.next": "/second/b/*"}


def test_5xx_are_kept_by_route_and_found_by_each_filter(cgroup):
    with Site(cgroup) as site, Daemon(["nginx"], cgroup, ROUTES | {"events.slower": "1h"}) as sonde:
        site.get("1.1", *["/second/a?reply=error"] * 30, "/second/b?reply=error&private", "/down")
        site.get("1.1", *["/static"] * 30, options=["--data", "x"])
        lines = site.log()

        def found(*options):
            return events_in(sonde.events("nginx", "--status", "5xx", *options))

        assert (found(), found("--route", "first"), found("--route", "next,other")) == (32, 30, 2)
        assert [found("--upstream", name) for name in ("second", site.names["dead"], "slow")] == [31, 1, 0]
        # A 4xx is kept only as one of its minute's three slowest, and this may have taken two minutes.
        assert {line["status"] for line in lines[32:]} == {"405"}
        assert events_in(sonde.events("--status", "4xx")) <= 6
        rare = sonde.events("--route", "next")
    upstreams.assert_records_match(rare, [lines[30]])
    assert "private" not in str(rare)


def drawn(sonde, record):
    """The name and seconds of each line of its bar."""
    shown = run(*sonde.events_command("--id", record["id"])).stdout
    print(shown)
    return [(name, top.number(time)) for name, time in re.findall(r"(?m)^(.*?) +(\S+) +\d+% \|", shown)]


def test_a_record_draws_its_tries_and_its_exemplars_have_its_trace(cgroup):
    with Site(cgroup) as site, Daemon(["nginx"], cgroup, ROUTES) as sonde:
        site.get("2", "/timeout", options=[f"-Htraceparent: 00-{TRACE_ID}-00f067aa0ba902b7-01"])
        (line,), (record,) = site.log(), sonde.events()
        parts = drawn(sonde, record)
        scrape = sonde.get("/metrics", {"Accept": "application/openmetrics-text"})[2].decode()
    for peer, status, phase, (_, logged) in zip(
        (site.names["silent"], site.names["dead"]),
        (504, 502),
        ("header", "connect"),
        tries_in(line),
        strict=True,
    ):
        own = [(name, seconds) for name, seconds in parts if name.startswith(f"{peer} ")]
        assert own[-1][0] == f"{peer} {phase}: {status}"
        assert sum(seconds for _, seconds in own) == pytest.approx(logged["response_seconds"], rel=0.01)
    assert (record["cause"], record["peer"]) == ("header", site.names["dead"])

    exemplars = dict(re.findall(r"(?m)^(\w+)_bucket.* # \{(.*)\}", scrape))
    families = ("sonde_nginx_request_duration_seconds", "sonde_nginx_route_duration_seconds")
    assert exemplars == dict.fromkeys(families, f'record_id="{record["id"]}",trace_id="{TRACE_ID}"')


def test_a_kept_record_with_the_most_tries_is_right(cgroup):
    with Site(cgroup, many=70) as site, Daemon(["nginx"], cgroup) as sonde:
        site.get("1.1", "/many?reply=error")
        (line,), (record,) = site.log(), sonde.events()
        parts = drawn(sonde, record)
    assert (record["tries"], record["truncated"]) == ([one for _, one in tries_in(line)][-64:], True)
    assert sum(name == f"{site.names['dead']} connect: 502" for name, _ in parts) == 63


def test_top_has_peers_and_routes(cgroup):
    with Site(cgroup) as site, Daemon(["nginx"], cgroup, ROUTES) as sonde:
        site.get("1.1", *["/fastcgi"] * 3, "/second/a", "/second/a?reply=error")
        site.log()
        page = top.piped(sonde, "nginx", "--totals")
    dead, first = top.table(page, "PEER")[site.names["dead"]], top.table(page, "ROUTE")["first"]
    assert [dead["TRIES"], dead["5XX"], dead["RETRIED"], first["REQS"], first["5XX"]] == [
        "3",
        "3",
        "3",
        "2",
        "1",
    ]
