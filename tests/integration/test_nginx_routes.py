"""Routes, by pattern and learned. The rules for single paths are in tests/unit/nginx_routes_test.c."""

import collections
import random
import re
import string

import pytest

from harness import nginx, wordpress
from harness.nginx import Nginx, assert_matches_log
from harness.sonde import Daemon, Trace, run
from harness.util import ROOT, command

ROUTED = "sonde_nginx_route_requests_total"
ROUTE_TIME = "sonde_nginx_route_duration_seconds"
LEARNED_MAX = 1000


def test_the_manuals_routes_tell_the_pages_of_wordpress_apart(cgroup, tmp_path):
    settings = tmp_path / "sonde.ini"
    settings.write_text(
        re.search(r"```ini\n(.*?)```", (ROOT / "docs/nginx-routes.md").read_text(), re.DOTALL)[1]
    )
    pages = [
        ("home", "/", b"Mindblown"),
        ("home", "/?utm_source=s&ss=private", b"Mindblown"),
        ("post", wordpress.POST, b"Leave a Reply"),
        ("search", "/?s=private", b"Search results for"),
        ("search", "/?paged=1&s=private", b"HTTP/1.1"),
        ("search", "/?s=", b"Search results"),
        ("login", "/wp-login.php?redirect_to=private", b"Lost your password"),
        ("other", "/absent", b" 404 "),
    ]
    with (
        wordpress.WordPress(cgroup) as blog,
        Daemon(["nginx"], cgroup, file=settings) as sonde,
        Trace("nginx", "--cgroup", cgroup, "--json", "-c", settings, "--route", "search,login") as trace,
    ):
        for _, uri, text in pages:
            assert text in blog.get(uri)
        assert b"wordpress_logged_in" in blog.log_in()
        metrics, lines = sonde.metrics(), blog.nginx.log()

    routes = [*(route for route, _, _ in pages), "login"]
    logged = collections.Counter(
        (route, line.method, f"{line.status[0]}xx") for route, line in zip(routes, lines, strict=True)
    )
    assert metrics.by(nginx.REQUESTS, "location") == {r"\.php$": len(routes)}
    assert metrics.by(ROUTED, "route", "method", "status_class", server=wordpress.HOST) == logged
    assert metrics.by(f"{ROUTE_TIME}_count", "route") == collections.Counter(routes)
    assert metrics.total(f"{ROUTE_TIME}_sum") == pytest.approx(metrics.total(f"{nginx.DURATION}_sum"))
    assert [record["route"] for record in trace.records()] == ["search"] * 3 + ["login"] * 2
    assert "private" not in metrics.text + trace.output + sonde.log
    command("promtool", "check", "metrics", input=metrics.text)


def test_without_routes_no_uri_reaches_a_metric(cgroup):
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup) as sonde:
        site.get("/ok/private", "/proxy/private", "/private")
        metrics = assert_matches_log(sonde, site)
    assert "private" not in metrics.text and not metrics.find(ROUTED)


SITES = "".join(
    f"""server {{
        listen 127.0.0.1:PORT;
        server_name {name};
        location / {{ set $place /; return {status}; }}
        location ~ ^/(item|order|cart|new/) {{ set $place ^/(item|order|cart|new/); return 200; }}
    }}"""
    for name, status in (("strict", 404), ("lax", 200))
)
REAL = {
    "/item/{number}": lambda rng: f"/item/{rng.randrange(10**6)}?ref=private",
    "/item/{number}/reviews": lambda rng: f"/item/{rng.randrange(10**6)}/reviews",
    "/order/{hash}": lambda rng: f"/order/{rng.randbytes(20).hex()}",
    "/cart": lambda _: "/cart",
}


def random_uri(rng):
    letters = string.ascii_lowercase
    return "".join(
        "/x" + "".join(rng.choices(letters, k=rng.randint(6, 12))) for _ in range(rng.randint(1, 5))
    )


@pytest.mark.parametrize("server", ["strict", "lax"])
def test_100000_random_uris_leave_the_real_routes_in_place(cgroup, tmp_path, server):
    """The lax site answers 200 to them all, and so fills the tables of routes and of repeats."""
    rng = random.Random(1)
    uris = [make(rng) for make in REAL.values()]
    for _ in range(100):
        uris += [*(random_uri(rng) for _ in range(1000)), *(make(rng) for make in REAL.values())]
    settings = {"nginx.auto_routes": "yes", "nginx.ring_size": "32M"}
    with Nginx(cgroup, http=SITES, workers=1) as site, Daemon(["nginx"], cgroup, settings) as sonde:
        (tmp_path / "uris").write_text("".join(f"{site.url}{uri}\n" for uri in uris))
        command(
            "h2load", "--h1", f"-n{len(uris)}", "-m32", f"-H:authority: {server}", "-i", tmp_path / "uris"
        )
        metrics = assert_matches_log(sonde, site)
        routes = metrics.by(ROUTED, "route", server=server)
        assert {route: routes[route] for route in REAL} == dict.fromkeys(REAL, 101)
        assert (routes.total(), metrics.lost("nginx")) == (len(uris), {})
        assert metrics.total("sonde_series_overflow_total") == 0 and "private" not in metrics.text
        if server == "strict":
            assert routes.keys() == {*REAL, "other"}
        else:
            assert 100 < len(routes) <= LEARNED_MAX // 2

        # A page that is new after the flood is learned too: at once, or with its tenth request.
        site.get(*["/new/page"] * 30, host=server)
        assert sonde.metrics().total(ROUTED, route="/new/page") == (30 if server == "strict" else 21)


def test_a_reload_keeps_the_routes_that_did_not_change(cgroup, tmp_path):
    settings = tmp_path / "sonde.ini"

    def after(text):
        settings.write_text(text)
        assert sonde.reload()
        site.get("/ok/a", "/ok/b", "/ok/7")
        return sonde.metrics().by(ROUTED, "route")

    settings.touch()
    with Nginx(cgroup) as site, Daemon(["nginx"], cgroup, file=settings) as sonde:
        assert after("[nginx.routes]\na = /ok/a\nb = */b\n") == {"a": 1, "b": 1, "other": 1}
        blind = sonde.metrics().total("sonde_probe_set_blind_seconds_total")
        learning = "[nginx]\nauto_routes = yes\n[nginx.routes]\na = /ok/a\n"
        assert after(learning) == {"a": 2, "/ok/b": 1, "/ok/{number}": 1, "other": 1}
        assert after("[nginx.routes]\na = /ok/a\n") == {"a": 1, "other": 2}
        assert sonde.metrics().total("sonde_probe_set_blind_seconds_total") == blind
        assert after("") == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--route", "item"], "none are set; read the daemon's with -c"),
        (["--route", "iten", "-o", "nginx.routes.item=/item/*"], 'no route "iten"; did you mean "item"?'),
        (["-o", "nginx.routes.item=item/*"], "start it with / or *"),
        (["-o", "nginx.routes.item=/?s=shoes"], "only the names of parameters"),
        (["-o", "nginx.routes.item=/a, /b"], "a route has one pattern"),
    ],
)
def test_mistakes_are_named(cgroup, options, message):
    result = run("trace", "nginx", "--cgroup", cgroup, *options)
    assert result.returncode == 2 and message in result.stderr
