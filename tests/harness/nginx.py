"""Real nginx servers for tests, each from a private copy of its binary, and clients to load them.

The access log is the independent source. nginx has no variable for the location, so each location in the
test site sets $place to its own name.
"""

import collections
import concurrent.futures
import contextlib
import functools
import http.server
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from harness import conda, debs, kernel
from harness.container import Container, Image
from harness.util import command, free_port, wait_until

VERSIONS = ("1.18", "1.22", "1.26", "1.31")
METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PATCH"}
DOWNLOAD_SECONDS = 3

CONFIG = """
user root;
daemon {daemon};
worker_processes {workers};
pid {dir}/nginx.pid;
error_log {dir}/error.log;
{main}
events {{ worker_connections 2048; }}
http {{
    log_format plain '$status\\t$request\\t$server_name\\t$place\\t$request_time\\t$msec';
    access_log {access_log};
    uninitialized_variable_warn off;
    keepalive_requests 1000000000;
    client_header_timeout {header_timeout};
    {temp_paths}
    root {dir}/www;
    map $pid $certificate {{ default {certificate}; }}
    upstream inner {{ server 127.0.0.1:{inner_port}; keepalive 16; }}

    server {{
        server_name shop.example;
        listen 127.0.0.1:{port} reuseport;
        listen 127.0.0.1:{h2_port} http2;
        listen 127.0.0.1:{tls_port} ssl http2;
        ssl_certificate $certificate;
        ssl_certificate_key $certificate;

        location / {{ set $place /; }}
        location /ok {{ set $place /ok; return 200 "ok\\n"; }}
        location /moved {{ set $place /moved; return 301 /ok; }}
        location /broken {{ set $place /broken; return 503; }}
        location /drop {{ set $place /drop; return 444; }}
        location ~ [.]php {{ set $place [.]php; if ($arg_deny) {{ return 403; }} return 204; }}
        location /try {{ try_files /absent @fallback; }}
        location @fallback {{ set $place @fallback; return 202 "later\\n"; }}
        location /rewrite {{ rewrite ^ /ok last; }}
        location /guarded {{ set $place /guarded; auth_request /auth; try_files /index.html =500; }}
        location /page {{ set $place /page; ssi on; default_type text/html; }}
        location /auth {{ internal; return 204; }}
        location /part {{ internal; return 404; }}
        location /dead {{
            set $place /dead;
            proxy_pass http://unix:{dir}/nobody-listens;
            error_page 502 /sorry;
        }}
        location /masked {{ set $place /masked; error_page 404 =200 /sorry; }}
        location /sorry {{ internal; try_files /index.html =500; }}
        location /proxy {{
            set $place /proxy;
            proxy_pass http://inner;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
        location /sleep {{ set $place /sleep; proxy_pass http://127.0.0.1:{backend_port}; }}
        location /download {{ set $place /download; limit_rate 100k; }}
    }}
    server {{
        server_name blog.example;
        listen 127.0.0.1:{port};
        location /ok {{ set $place /ok; return 200 "blog\\n"; }}
    }}
    server {{
        server_name inner;
        listen 127.0.0.1:{inner_port};
        location / {{ set $place /; return 200 "inner\\n"; }}
    }}
    {http}
}}
"""


@functools.cache
def stock_binary(version):
    """The shared original. Never run it under sonde: probes would reach everyone else who does."""
    if version == "1.18":
        return debs.unpack("bullseye", "nginx-core", "libssl1.1", "libpcre3") / "usr/sbin/nginx"
    if version == "1.22":
        return Path("/usr/sbin/nginx")
    if version == "1.26":
        return debs.unpack("trixie", "nginx") / "usr/sbin/nginx"

    def build(root):
        conda.create(root / "env", f"nginx={version}")

    return debs.cached(f"conda-nginx-{version}", build) / "env/sbin/nginx"


def _library_path(binary):
    """Of the Debian packages that were unpacked with it."""
    return ":".join(f"{binary.parents[2]}/{lib}/x86_64-linux-gnu" for lib in ("lib", "usr/lib"))


def with_njs():
    """Options for an Nginx of version 1.26. The module needs a newer C library than Debian 12 has."""
    root = debs.unpack("trixie", "nginx", "libnginx-mod-http-js", follow="lib.*")
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return {
        "launcher": [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries],
        "main": f"load_module {root}/usr/lib/nginx/modules/ngx_http_js_module.so;",
    }


def environment(version):
    """The launcher that a version needs."""
    return ["env", f"LD_LIBRARY_PATH={_library_path(stock_binary(version))}"] if version == "1.18" else []


def certificate():
    def build(root):
        pem = root / "site.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=test"
        command("openssl", *request.split(), "-keyout", pem, "-out", pem)

    return debs.cached("nginx-certificate", build) / "site.pem"


def install(version, directory, name="nginx"):
    """Puts a private copy of a binary in directory/sbin, replacing any as a package manager would."""
    source, target = stock_binary(version), Path(directory) / "sbin" / name
    target.parent.mkdir(parents=True, exist_ok=True)
    libraries = Path(directory) / "lib"
    if version == "1.31" and not libraries.exists():
        libraries.symlink_to(source.parent.parent / "lib")  # it looks in $ORIGIN/../lib
    shutil.copy(source, f"{target}.new")
    os.rename(f"{target}.new", target)
    return target


# With these hidden, sonde finds none of the fields that it can do without.
OPTIONAL_VARIABLES = (
    "upstream_http_",
    "bytes_sent",
    "request_length",
    "remote_addr",
    "server_protocol",
    "http_host",
)


def hide_variables(binary, *names):
    """Takes the last letter off their names in nginx's tables."""
    data = binary.read_bytes()
    for name in names:
        before = data
        for text in re.finditer(f"{name}\0".encode(), before):
            data = data.replace(*(struct.pack("<QQ", len(name) - n, text.start()) for n in (0, 1)))
        assert data != before, f"no table has {name}"
    binary.write_bytes(data)
    return binary


def image(version, directory):
    """A container image with nginx at /usr/sbin/nginx."""
    made = Image(directory)
    made.add_program(stock_binary(version), "/usr/sbin/nginx")
    if version == "1.31":
        (made.directory / "usr/lib").symlink_to(stock_binary(version).parent.parent / "lib")
    return made


class Line(NamedTuple):
    """A line of the access log, with the method as sonde's fixed list has it."""

    server: str
    location: str
    method: str
    status: str
    uri: str
    seconds: float
    ended: float  # by nginx's copy of the wall clock

    @classmethod
    def parse(cls, text):
        status, request, server, place, seconds, ended = text.split("\t")
        method, uri, *_ = [*request.split(" "), ""]
        method = method if method in METHODS else "other"
        return cls(server, "" if place == "-" else place, method, status, uri, float(seconds), float(ended))


class Backend(http.server.ThreadingHTTPServer):
    """Answers /sleep/MILLISECONDS after that long, and /sleep/hold once `release` is set."""

    request_queue_size = 256

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            wait = self.path.split("/")[2]
            self.server.seen.append(self.path)
            if wait == "hold":
                self.server.release.wait()
            else:
                time.sleep(int(wait) / 1000)
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nok\n")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.seen = []
        self.release = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.release.set()
        self.shutdown()
        self.server_close()


class Nginx:
    """The test site, running in the Cgroup `cgroup`.

    It runs a fresh copy of `version`, unless given a `binary`, or an `image` to run in a container.
    `launcher` goes before the binary on the command line, and `main` into the configuration's top level.
    `http` goes into its http block, after the test site, with PORT and BACKEND filled in.
    """

    def __init__(self, cgroup, version="1.22", *, binary=None, image=None, launcher=(), **options):
        self.dir = Path(tempfile.mkdtemp(prefix="sonde-nginx-"))
        self.backend = Backend()
        self.port, self.h2_port, self.tls_port = free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.container = self.process = None
        self._write_site(**options)
        arguments = ["-p", self.dir, "-c", self.dir / "nginx.conf"]
        if version != "1.18":
            arguments += ["-e", self.dir / "error.log"]
        if image:
            self.container = Container(
                image, cgroup, ["/usr/sbin/nginx", *arguments], volumes=[self.dir], stderr=subprocess.DEVNULL
            )
        else:
            self.binary = binary or install(version, self.dir)
            argv = [*launcher, *environment(version), self.binary, *arguments]
            self.process = cgroup.popen(argv, stderr=subprocess.DEVNULL)
        try:
            wait_until(self._started, "nginx to start its workers")
        except BaseException:
            print(self.errors())
            self.stop()
            raise

    def _write_site(self, workers=2, daemon=False, log=True, header_timeout="60s", main="", http=""):
        self.worker_count = workers
        www = self.dir / "www"
        www.mkdir()
        (www / "index.html").write_text("hello\n")
        (www / "page").write_text('<!--# include virtual="/part" --><!--# include virtual="/auth" -->\n')
        (www / "download").write_bytes(bytes(102400 * DOWNLOAD_SECONDS))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        config = CONFIG.format(
            dir=self.dir,
            daemon="on" if daemon else "off",
            workers=workers,
            main=main,
            http=http.replace("PORT", str(self.port)).replace(
                "BACKEND", f"http://127.0.0.1:{self.backend.server_port}"
            ),
            access_log=f"{self.dir}/access.log plain" if log else "off",
            header_timeout=header_timeout,
            temp_paths=" ".join(f"{kind}_temp_path {self.dir}/{kind};" for kind in kinds),
            certificate=shutil.copy(certificate(), self.dir),
            port=self.port,
            h2_port=self.h2_port,
            tls_port=self.tls_port,
            inner_port=free_port(),
            backend_port=self.backend.server_port,
        )
        (self.dir / "nginx.conf").write_text(config)

    def _started(self):
        with contextlib.suppress(OSError, ValueError):
            return len(self.workers()) == self.worker_count
        return False

    def errors(self):
        log = self.dir / "error.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def master(self, pid_file="nginx.pid"):
        return self.container.init_pid() if self.container else int((self.dir / pid_file).read_text())

    def workers(self, master=None):
        master = master or self.master()
        children = Path(f"/proc/{master}/task/{master}/children").read_text().split()
        return {int(pid) for pid in children if b"worker" in _command_line(pid)}

    def reload(self):
        """Returns once the new workers run. The old ones may still be finishing requests."""
        old = self.workers()
        os.kill(self.master(), signal.SIGHUP)
        wait_until(lambda: len(self.workers() - old) == self.worker_count, "new workers")

    def _log_lines(self):
        return (self.dir / "access.log").read_text("latin-1").split("\n")[:-1]

    def log(self):
        return [Line.parse(line) for line in self._log_lines()]

    def counts(self):
        """The access log by (server, location, method, status)."""
        sums = collections.Counter()
        for line, count in collections.Counter(self._log_lines()).items():
            sums[Line.parse(line)[:4]] += count
        return sums

    def wait_for_log(self, count):
        """A client can have its answer before nginx is done with the request."""
        log = self.dir / "access.log"
        wait_until(lambda: log.read_bytes().count(b"\n") >= count, f"{count} lines in the access log")

    def wait_for_hang_ups(self):
        """Waits until the workers have no connection open, and so no request. An idle one to an upstream
        would keep it waiting."""

        def idle():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a worker has just left
                own = kernel.sockets(self.master())
                return all(kernel.sockets(worker) <= own for worker in self.workers())

        wait_until(idle, "nginx to close its connections", interval=0.002)

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection

    def exchange(self, data):
        """Sends bytes and returns all that comes back, once nginx is done with the requests."""
        log, reply = self.dir / "access.log", b""
        start = log.stat().st_size if log.exists() else None
        with self.connect(data) as connection, contextlib.suppress(ConnectionResetError):
            reply = b"".join(iter(lambda: connection.recv(65536), b""))

        def logged():
            with log.open("rb") as lines:
                lines.seek(start)
                return lines.read().count(b"\n") >= reply.count(b"HTTP/1.1 ") + reply.count(b"\ninner\n")

        # With a lingering close, nginx ends the last request only after the client has gone.
        if start is not None:
            wait_until(logged, "nginx to log the requests", interval=0.002)
        return reply

    def get(self, *paths, method="GET", host="shop.example"):
        """Pipelines the requests on one connection."""
        heads = [f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n" for path in paths]
        return self.exchange(("\r\n".join(heads) + "Connection: close\r\n\r\n").encode("latin-1"))

    def hold(self, count):
        """Returns connections whose requests stay in flight until backend.release is set."""
        expected = len(self.backend.seen) + count
        connections = [self.connect(b"GET /sleep/hold HTTP/1.0\r\n\r\n") for _ in range(count)]
        wait_until(lambda: len(self.backend.seen) == expected, "the requests to reach the backend")
        return connections

    def stop(self):
        self.backend.stop()
        if self.container:
            self.container.stop()
        for pid_file in ("nginx.pid.oldbin", "nginx.pid") if self.process else ():
            with contextlib.suppress(OSError, ValueError):
                master = self.master(pid_file)
                os.kill(master, signal.SIGTERM)
                wait_until(lambda pid=master: not _command_line(pid), "nginx to exit")
        if self.process:
            self.process.kill()
            self.process.wait()
        shutil.rmtree(self.dir, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def _command_line(pid):
    """Empty once the process has exited."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


PATHS = (
    "/ok",
    "/index.html",
    "/absent",
    "/moved",
    "/a.php",
    "/a.php?deny=1",
    "/try",
    "/rewrite",
    "/guarded",
    "/page",
    "/dead",
    "/masked",
    "/proxy",
)


def every_route(site):
    """One request of each ordinary kind, by each method."""
    for method in sorted(METHODS) + ["BREW"]:
        site.get(*PATHS, method=method)
    site.get("/ok", "/absent", host="blog.example")
    site.get("/drop")


def h2load(site, protocol, requests, paths=PATHS, method="GET", clients=4, streams=8):
    """Starts h2load. `protocol` is http1 (pipelined), h2c, tls or h2."""
    base, options = {
        "http1": (site.url, ["--h1"]),
        "h2c": (f"http://127.0.0.1:{site.h2_port}", []),
        "tls": (f"https://127.0.0.1:{site.tls_port}", ["--h1"]),
        "h2": (f"https://127.0.0.1:{site.tls_port}", []),
    }[protocol]
    counts = [f"-n{requests}", f"-c{clients}", f"-m{streams}", f"-H:method: {method}"]
    return subprocess.Popen(
        ["h2load", *options, *counts, *(base + path for path in paths)], stdout=subprocess.DEVNULL
    )


@contextlib.contextmanager
def fleet(cgroup, count):
    """That many sites, each with a binary of its own."""
    sites = []
    try:
        for _ in range(count):
            sites.append(Nginx(cgroup, workers=1))
        yield sites
    finally:
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            list(pool.map(Nginx.stop, sites))


@contextlib.contextmanager
def steady_load(site, paths=("/ok", "/moved")):
    """Requests flow from before the block until after it, when all of them are in the log."""
    log = site.dir / "access.log"
    size = log.stat().st_size
    load = h2load(site, "h2c", 10**9, paths=paths, clients=2, streams=2)
    try:
        wait_until(lambda: log.stat().st_size > size, "the load to begin", interval=0.002)
        yield
        assert load.poll() is None
    finally:
        load.kill()
        load.wait()
    site.wait_for_hang_ups()


REQUESTS = "sonde_nginx_requests_total"
DURATION = "sonde_nginx_request_duration_seconds"


def counted(metrics, **labels):
    """What sonde counted, in the form of Nginx.counts()."""
    sums = metrics.by(REQUESTS, "server", "location", "method", "status", **labels)
    return collections.Counter({tuple(label or "" for label in key): n for key, n in sums.items()})


def in_flight(sonde):
    """The requests that the kernel remembers, in its table and in the workers' seats."""
    seats = kernel.map_entries(sonde.pid, "nginx_seats")
    seated = sum(seat["formatted"]["value"]["request"] != 0 for seat in seats)
    return seated + len(kernel.map_entries(sonde.pid, "nginx_in_flight"))


def wait_for_targets(sonde, attached, failed=0):
    def settled():
        targets = sonde.metrics().by("sonde_probe_set_targets", "state", set="nginx")
        return (targets["attached"], targets["failed"]) == (attached, failed)

    wait_until(settled, f"{attached} attached and {failed} failed nginx binaries")


def replace_containers_under_load(sonde, cgroup, image, rounds):
    """Yields each container once the probes have moved from it to the next, which is busy meanwhile."""
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(Nginx(cgroup, image=image, workers=1))
        wait_for_targets(sonde, 1)
        for moves in range(1, rounds + 1):
            new = stack.enter_context(Nginx(cgroup, image=image, workers=2))
            with steady_load(new, paths=("/ok", "/dead")):
                old.stop()
                sonde.wait_for_log("moved the probes", moves)
            metrics = sonde.metrics()
            assert counted(metrics, container_id=new.container.id) == new.counts()
            assert metrics.lost("nginx") == {}
            yield old.container
            old = new


def assert_matches_log(sonde, *sites):
    """Every request in the logs is counted once, under the same labels, and nothing else is."""
    last = {}

    def in_the_logs():
        return sum((site.counts() for site in sites), collections.Counter())

    def agree():
        finished = in_the_logs()
        last["metrics"] = sonde.metrics()
        missing = finished - counted(last["metrics"])
        assert not missing, f"logged before the scrape, and not in it: {missing}"
        last["logged"] = in_the_logs()
        return counted(last["metrics"]) == last["logged"]

    # nginx may be amid its last requests, so the log may trail a scrape. A scrape may never trail the log.
    with contextlib.suppress(TimeoutError):
        wait_until(agree)
    logged, seen = last["logged"], counted(last["metrics"])
    assert logged, "the access log is empty"
    assert seen == logged, f"only in the log: {logged - seen}; only in sonde: {seen - logged}"
    assert last["metrics"].total(f"{DURATION}_count") == logged.total()
    return last["metrics"]
