"""A real Prometheus, version 2 (Debian 12's 2.42) or 3 (Debian unstable's), or VictoriaMetrics."""

import json
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from harness import debs
from harness.util import free_port

# Prometheus 3's names for the formats that it can ask for.
TEXT = "PrometheusText0.0.4"
OPENMETRICS = "OpenMetricsText1.0.0"
PROTOBUF = "PrometheusProto"


class Prometheus:
    """Scrapes `targets` ("host:port") twice a second while its `with` block runs.

        with Prometheus(["127.0.0.1:19435"]) as prometheus:
            prometheus.wait_for_scrape()
            opens = prometheus.value("sum(sonde_file_opens_total)")

    `native_histograms` makes it ask for protobuf. `job` adds to or overrides the scrape job's
    settings, such as scrape_protocols (version 3), scheme, tls_config and basic_auth.
    """

    def __init__(self, targets, version=2, native_histograms=False, job=None, rule_files=()):
        self._directory = Path(tempfile.mkdtemp(prefix="sonde-prometheus-"))
        self._log = self._directory / "log"
        self._targets = len(targets)
        self.address = f"127.0.0.1:{free_port()}"

        # A scrape's time-out cannot exceed its interval, so a busy machine loses some scrapes.
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [
                {"job_name": "sonde", "static_configs": [{"targets": list(targets)}], **(job or {})}
            ],
        }
        (self._directory / "prometheus.yml").write_text(json.dumps(config))
        argv = self._command(version, native_histograms)
        with self._log.open("w") as log:
            self._process = subprocess.Popen(argv, stdout=log, stderr=log, cwd=self._directory)

    def _command(self, version, native_histograms):
        argv = [
            "prometheus" if version == 2 else debs.unpack("sid", "prometheus") / "usr/bin/prometheus",
            f"--config.file={self._directory}/prometheus.yml",
            f"--storage.tsdb.path={self._directory}/data",
            f"--web.listen-address={self.address}",
            "--scrape.discovery-reload-interval=100ms",
            "--enable-feature=exemplar-storage",
            "--web.enable-remote-write-receiver",
        ]
        if native_histograms:
            argv.append("--enable-feature=native-histograms")
        return argv

    def __enter__(self):
        try:
            self._wait(self._ready, "readiness")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)

    def _open(self, path, data=None, headers=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"http://{self.address}{path}", data, headers or {})
        return opener.open(request, timeout=30)

    def _ready(self):
        try:
            self._open("/-/ready").close()
        except OSError:
            return False
        return True

    def _wait(self, condition, what, timeout=60):
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                errors = [t["lastError"] for t in self.targets()] if self._ready() else []
                raise AssertionError(f"Prometheus: no {what}; {errors}\n{self._log.read_text()}")
            time.sleep(0.1)
        return result

    def _api(self, path, data=None):
        try:
            with self._open(f"/api/v1/{path}", data) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"Prometheus refused {data}: {error.read().decode()}") from error

    def targets(self):
        """The active targets, each with its `health` and `lastError`."""
        return self._api("targets")["activeTargets"]

    def ask(self, path, **parameters):
        """The `data` of any call of the query API."""
        return self._api(path, urllib.parse.urlencode(parameters).encode())

    def query(self, expression):
        """The series of an instant query, each a dict with `metric` and `value` or `histogram`."""
        return self.ask("query", query=expression)["result"]

    def write(self, request):
        """Stores a remote-write request, such as a History makes."""
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        self._open("/api/v1/write", request, headers).close()

    def exemplars(self, expression):
        """Waits for those of the series in a query. Each has `labels`, `value` and `timestamp`."""
        data = urllib.parse.urlencode({"query": expression}).encode()
        series = self._wait(lambda: self._api("query_exemplars", data), f"exemplars for {expression}")
        return [
            exemplar | {"series": each["seriesLabels"]} for each in series for exemplar in each["exemplars"]
        ]

    def value(self, expression):
        """The value of a query that gives one series, waiting until it gives any."""
        series = self.wait_for(expression)
        assert len(series) == 1, f"{expression} gave {series}"
        return float(series[0]["value"][1])

    def wait_for(self, expression, timeout=60):
        """Waits until a query gives at least one series, and returns them."""
        return self._wait(lambda: self.query(expression), f"data for {expression}", timeout)

    def wait_for_scrape(self):
        """Waits for a successful scrape of every target that began after this call."""
        self.wait_for(f"count(up == 1 and timestamp(up) > {time.time()}) == {self._targets}")


class VictoriaMetrics(Prometheus):
    """Debian unstable's. It runs no rules, and scrapes the text format."""

    def __init__(self, targets):
        super().__init__(targets)

    def _command(self, *_):
        return [
            debs.unpack("sid", "victoria-metrics") / "usr/bin/victoria-metrics",
            f"-promscrape.config={self._directory}/prometheus.yml",
            "-promscrape.config.strictParse=false",
            f"-storageDataPath={self._directory}/data",
            f"-httpListenAddr={self.address}",
            "-search.latencyOffset=1ms",
            "-search.disableCache",
        ]

    def write(self, request):
        super().write(request)
        self._open("/internal/force_flush").close()
