"""The status page, as headless Chromium shows it. SONDE_SCREENSHOT=FILE keeps a picture."""

import html
import os
import re
import shutil

from harness import nginx
from harness.sonde import Daemon
from harness.util import command, wait_until

HOSTILE = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def render(url, profile):
    """The document once the browser has parsed it."""
    browser = [
        shutil.which("chromium") or "chromium",
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        *QUIET,
    ]
    browser += [f"--user-data-dir={profile}", "--no-proxy-server", "--window-size=1000,1100"]
    browser += ["--no-sandbox"] if os.geteuid() == 0 else []
    if picture := os.environ.get("SONDE_SCREENSHOT"):
        command(*browser, f"--screenshot={picture}", url, timeout=120)
    return command(*browser, "--dump-dom", url, timeout=120)


def sections(document):
    """Each set's visible text, by name."""
    texts = [re.sub(r"<[^>]*>", "", part) for part in document.split("<section>")[1:]]
    return {text.split()[0]: " ".join(html.unescape(text).split()) for text in texts}


def test_page_shows_states_targets_counts_and_histograms(cgroup, tmp_path):
    binary = nginx.install("1.22", tmp_path / HOSTILE)
    with (
        nginx.Nginx(cgroup, binary=binary) as site,
        Daemon(["opens", "nginx", "io"], cgroup, {"io.devices": "absent0"}) as daemon,
    ):
        site.get(*["/ok"] * 40, *["/sleep/20"] * 8, *["/sleep/150"] * 2)
        document = render(daemon.url, tmp_path / "profile")
        opens = daemon.metrics().total("sonde_events_total", set="opens")

    shown = sections(document)
    assert re.match(rf"opens running .* {opens:.0f} events, [\d.]+ a second .* 0 lost", shown["opens"])
    assert re.match(r"nginx running .* 50 events", shown["nginx"])
    assert f"attached{binary}" in shown["nginx"]
    assert shown["mysql"].startswith("mysql disabled")
    assert "failedabsent0: no such block device" in shown["io"]

    bars = re.findall(r'>(\d+)</td><td><div class="bar" style="width:([\d.]+)%', document)
    counts = [int(count) for count, _ in bars]
    assert sum(counts) == 50
    assert all(abs(float(width) - 100 * int(count) / max(counts)) < 0.2 for count, width in bars)

    # Nothing to fetch or run, whatever a watched program is called.
    tags = set(re.findall(r"<(\w+)", document))
    assert not tags & {"img", "script", "link", "iframe", "object"}
    assert re.findall(r'href="([^"]*)"|url\(|@import', document) == ["metrics"]


def test_page_shows_the_recent_rate(cgroup):
    def rate():
        return float(re.search(r"events, ([\d.]+) a second", daemon.get("/")[2].decode())[1])

    with Daemon(["opens"], cgroup) as daemon:
        assert rate() == 0
        cgroup.run(["cat", *["/dev/null"] * 1000])
        # Rates are taken over at least a second.
        assert wait_until(rate, "a rate") <= daemon.metrics().total("sonde_events_total")
