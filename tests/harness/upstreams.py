"""A site with every kind of upstream, peers that fail in every way, and an access log to judge sonde by."""

import collections
import contextlib
import json
import re
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
import time

from harness.nginx import Nginx
from harness.util import free_port, wait_until

TRIES = "sonde_nginx_upstream_tries_total"
TRY_TIME = "sonde_nginx_upstream_duration_seconds"
BYTES = "sonde_nginx_bytes_total"
CACHE = "sonde_nginx_cache_requests_total"
PHASES = ("connect", "header", "response")
CACHE_STATUSES = {"MISS", "BYPASS", "EXPIRED", "STALE", "UPDATING", "REVALIDATED", "HIT"}

OK = "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n{}\r\nok\n"
REPLIES = {
    "ok": OK.format(""),
    "fresh": OK.format("X-Accel-Expires: 3600\r\n"),
    "expired": OK.format('X-Accel-Expires: @1000\r\nETag: "1"\r\n'),
    "unchanged": "HTTP/1.1 304 Not Modified\r\n\r\n",
    "error": "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n",
    "redirect": OK.format("X-Accel-Redirect: /second\r\n"),
    "half_header": "HTTP/1.1 200 OK\r\nContent-",
    "half_body": "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nok\n",
    "upgrade": "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    "mute": "",
}


class Peer(socketserver.ThreadingTCPServer):
    """Gives one of REPLIES after `seconds`, or once `release` is set if that is None.

    A request's reply=NAME and hold=1 override those. It speaks HTTP, uwsgi or FastCGI, by the first byte.
    """

    daemon_threads = True
    request_queue_size = 256

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while (request := self.request.recv(65536)) and self.answer(request):
                    pass
                self.request.shutdown(socket.SHUT_WR)
                while self.request.recv(65536):
                    pass

        def answer(self, request):
            """Returns whether the connection stays open."""
            peer, named = self.server, re.search(rb"reply=(\w+)", request)
            name = named[1].decode() if named else peer.reply
            reply = REPLIES[name].encode()
            if peer.seconds is None or b"hold=1" in request:
                peer.held.append(request)
                peer.release.wait()
            else:
                time.sleep(peer.seconds)
            if request[0] == 1:
                out = reply.replace(b"HTTP/1.1", b"Status:")
                reply = struct.pack(">BBHH2x", 1, 6, 1, len(out)) + out + struct.pack(">BBHH10x", 1, 3, 1, 8)
            self.request.sendall(reply)
            return name == "ok" and b" HTTP/1.1\r\n" in request

    def __init__(self, reply="ok", seconds=0, path=None):
        self.address_family = socket.AF_UNIX if path else socket.AF_INET
        super().__init__(path or ("127.0.0.1", 0), self.Handler)
        self.name = f"unix:{path}" if path else f"127.0.0.1:{self.server_address[1]}"
        self.reply, self.seconds, self.held, self.release = reply, seconds, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def dead_peer():
    """The name of a port that is ours, and refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


LOGGED = """
server_name request_uri group group_before status bytes_sent request_length remote_addr server_protocol
upstream_cache_status upstream_addr upstream_status upstream_connect_time upstream_header_time
upstream_response_time
"""
MEMBERS = ",".join(f'"{name}":"${name}"' for name in LOGGED.split())
LOG_FORMAT = f"log_format full escape=json '{{{MEMBERS}}}';"

# nginx has no variable for an upstream's name. So each location sets $group, and $group_before for the
# tries before a redirect. `backup` fixes the order of the tries.
LOCATIONS = {
    "/static": ("", "try_files /index.html =500;"),
    "/second": ("second", "proxy_pass http://second;"),
    "/direct": ("{ok}", "proxy_pass http://{ok};"),
    "/pool": ("pool", 'proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection "";'),
    "/unix": ("local", "proxy_pass http://local;"),
    "/slow": ("slow", "proxy_pass http://slow;"),
    "/retried": ("retried", "proxy_pass http://retried; proxy_next_upstream error http_500 non_idempotent;"),
    "/timeout": ("timeout", "proxy_pass http://timeout; proxy_read_timeout 100ms;"),
    "/down": ("down", "proxy_pass http://down;"),
    # After half a body, nginx 1.18 would leave the client waiting for the rest.
    "/fastcgi": ("both", "fastcgi_pass both; fastcgi_param URI $request_uri; keepalive_timeout 0;"),
    "/uwsgi": ("both", "uwsgi_pass both; uwsgi_param URI $request_uri;"),
    "/grpc": ("rpc", "grpc_pass grpc://rpc;"),
    "/variable/group": ("second", "set $target second; proxy_pass http://$target;"),
    "/variable/address": ("", "set $target {second}; proxy_pass http://$target;"),
    "/variable/direct": ("{ok}", "set $target {ok}; proxy_pass http://$target;"),
    "/variable/unresolved": ("", "set $target nowhere.invalid; proxy_pass http://$target;"),
    "/page/other": ("", "proxy_pass http://{dead}; error_page 502 = /second;"),
    "/page/static": ("{dead}", "proxy_pass http://{dead}; error_page 502 /index.html;"),
    "/page/unresolved": ("", "proxy_pass http://{dead}; error_page 502 /variable/unresolved;"),
    "/page/cached": ("", "proxy_pass http://{dead}; error_page 502 = /cache/page?key=fresh;"),
    "/page/same": (
        "second",
        "set $group_before second; proxy_pass http://second;"
        "proxy_intercept_errors on; error_page 500 /second;",
    ),
    "/guarded": ("", "auth_request /second; try_files /index.html =500;"),
    "/realip": ("", "set_real_ip_from 127.0.0.1; real_ip_header X-Client; empty_gif;"),
    "/cache": (
        "second",
        "proxy_pass http://second; proxy_cache pages; proxy_cache_key $arg_key; proxy_cache_revalidate on;"
        "proxy_cache_bypass $arg_bypass; proxy_cache_use_stale updating http_500;",
    ),
    "/many": ("many", "proxy_pass http://many;"),
}
CONFIG = """
{log_format}
proxy_cache_path cache keys_zone=pages:64k;
upstream second {{ server {second}; }}
upstream pool {{ zone pool 1m; server {ok}; keepalive 4; }}
upstream local {{ server unix:/nonexistent max_fails=0; server {unix} backup; }}
upstream slow {{ server {slow}; }}
upstream retried {{
    server {dead} max_fails=0; server {error} max_fails=0; server {half} max_fails=0; server {ok} backup;
}}
upstream timeout {{ server {silent} max_fails=0; server {dead} backup max_fails=0; }}
upstream down {{ server {dead} fail_timeout=1h; server unix:/nonexistent fail_timeout=1h; }}
upstream both {{ server {dead} max_fails=0; server {unix} backup max_fails=0; }}
upstream rpc {{ server {dead} max_fails=0; server 127.0.0.1:{rpc_port} backup; }}
upstream many {{ {many} server {ok} backup; }}
server {{
    listen 127.0.0.1:{rpc_port} http2;
    server_name rpc;
    access_log full.log full;
    location / {{ return 200 ok; }}
}}
server {{
    listen 127.0.0.1:{port};
    listen 127.0.0.1:{h2_port} ssl http2;
    server_name up;
    ssl_certificate $certificate;
    ssl_certificate_key $certificate;
    access_log full.log full;
    {locations}
}}
"""


def _location(path, group, body):
    return f'location {path} {{{{ set $group "{group}"; {body} }}}}\n'


class Site(contextlib.ExitStack):
    """nginx and its peers. /many has `many` dead ones before a good one."""

    def __init__(self, cgroup, version="1.22", many=0, **options):
        super().__init__()
        with contextlib.ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="sonde-peer-"))
            self.peers = {
                "ok": stack.enter_context(Peer()),
                "second": stack.enter_context(Peer()),
                "unix": stack.enter_context(Peer(path=f"{directory}/socket")),
                "slow": stack.enter_context(Peer(seconds=0.06)),
                "error": stack.enter_context(Peer("error")),
                "half": stack.enter_context(Peer("half_header", 0.01)),
                "silent": stack.enter_context(Peer(seconds=None)),
            }
            self.names = {key: peer.name for key, peer in self.peers.items()}
            self.names["dead"] = stack.enter_context(dead_peer())
            self.port, self.h2_port, self.sent = free_port(), free_port(), 0
            locations = "".join(_location(path, *how) for path, how in LOCATIONS.items())
            http = CONFIG.format(
                log_format=LOG_FORMAT,
                locations=locations.format(**self.names),
                many=f"server {self.names['dead']} max_fails=0;" * max(many, 1),
                port=self.port,
                h2_port=self.h2_port,
                rpc_port=free_port(),
                **self.names,
            )
            self.nginx = stack.enter_context(Nginx(cgroup, version, workers=1, http=http, **options))
            self.push(stack.pop_all())

    def start(self, protocol, *uris, options=()):
        """Starts curl, with `protocol` 1.1 or 2. Each path gets a number, so that its record can be found."""
        base = f"http://127.0.0.1:{self.port}" if protocol == "1.1" else f"https://127.0.0.1:{self.h2_port}"
        urls = []
        for uri in uris:
            self.sent += 1
            urls.append(base + re.sub(r"(?=\?|$)", f"/{self.sent}", uri, count=1))
        argv = ["curl", "--noproxy", "*", "-sk", f"--http{protocol}", *options, *urls]
        return subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def get(self, protocol, *uris, options=()):
        self.start(protocol, *uris, options=options).wait()

    def log(self):
        """Its lines, once it has all that were sent."""

        def complete():
            lines = [json.loads(line) for line in (self.nginx.dir / "full.log").read_text().split("\n")[:-1]]
            return sum(line["server_name"] == "up" for line in lines) >= self.sent and lines

        return wait_until(complete, "the access log")

    def ask_the_cache(self, protocol):
        """One request for each of its statuses."""
        key, peer = f"key={protocol}", self.peers["second"]
        self.get(protocol, *["/cache?key=fresh&reply=fresh"] * 2, "/cache?key=fresh&bypass=1", "/page/cached")
        self.get(protocol, *(f"/cache?{key}&reply={reply}" for reply in ("expired", "expired", "error")))
        peer.release.clear()
        peer.held.clear()
        updating = self.start(protocol, f"/cache?{key}&hold=1&reply=unchanged")
        wait_until(lambda: peer.held, "the update to begin")
        self.get(protocol, f"/cache?{key}")
        peer.release.set()
        updating.wait()

    def leave_early(self, protocol, uri):
        peer = self.peers["second"]
        peer.release.clear()
        peer.held.clear()
        client = self.start(protocol, uri)
        wait_until(lambda: peer.held, "the request to reach the peer")
        client.kill()
        client.wait()
        self.log()
        peer.release.set()

    def load(self, protocol):
        """Every location, and every way to fail."""
        plain = [path for path in LOCATIONS if path not in ("/cache", "/page/cached")]
        odd = [f"/second?reply={reply}" for reply in ("error", "half_header", "half_body", "mute")]
        odd += ["/direct?reply=redirect", "/page/same?reply=error", "/fastcgi?reply=half_body"]
        odd += ["/pool", "/pool?reply=mute", "/down", "/uwsgi?reply=error"]
        self.get(protocol, *plain, *odd, options=["--parallel", "-H", "X-Client: 2001:db8::7"])
        self.get(protocol, "/retried", "/uwsgi", "/static", options=["--data", "x" * 3000])
        self.ask_the_cache(protocol)
        self.leave_early(protocol, "/second?hold=1")


def _number(text, kind):
    return None if text in ("-", "") else kind(text)


def tries_in(line):
    """A line's tries as in a record, each with its upstream's name."""
    columns = [line["upstream_addr"], line["upstream_status"]]
    columns += [line[f"upstream_{phase}_time"] for phase in PHASES]
    groups = list(zip(*(column.split(" : ") for column in columns), strict=True))
    found = []
    for number, group in enumerate(groups, 1):
        upstream = line["group" if number == len(groups) else "group_before"] or None
        for peer, status, *times in zip(*(column.split(", ") for column in group), strict=True):
            seconds = {f"{p}_seconds": _number(t, float) for p, t in zip(PHASES, times, strict=True)}
            if peer:
                found.append((upstream, {"peer": peer, "status": _number(status, int), **seconds}))
    # A hit in the cache takes the place of the upstream before it, and makes no try.
    return [(None if line["upstream_cache_status"] == "HIT" else name, one) for name, one in found]


def as_record(line):
    tries = tries_in(line)
    return {
        "status": int(line["status"]),
        "client": line["remote_addr"],
        "protocol": line["server_protocol"] or None,
        "bytes_sent": int(line["bytes_sent"]),
        "bytes_received": int(line["request_length"]),
        "cache": line["upstream_cache_status"] or None,
        "upstream": tries[-1][0] if tries else None,
        "tries": [one for _, one in tries],
        "truncated": False,
    }


def assert_records_match(records, lines):
    ours = {(record["server"], record["uri"]): record for record in records}
    assert len(ours) == len(records) == len(lines)
    for line in lines:
        record, expected = ours[line["server_name"], line["request_uri"].partition("?")[0]], as_record(line)
        found = {key: record[key] for key in expected}
        assert found == expected, f"sonde has {found}\nand the log {line}"


def assert_metrics_match(metrics, lines):
    tries, counts, milliseconds, sizes = (collections.Counter() for _ in range(4))
    for line in lines:
        sizes[line["server_name"], "sent"] += int(line["bytes_sent"])
        sizes[line["server_name"], "received"] += int(line["request_length"])
        logged = tries_in(line)
        for number, (upstream, one) in enumerate(logged, 1):
            who = (upstream or "unknown", one["peer"])
            tries[(*who, str(one["status"] or "none"), "yes" if number < len(logged) else "no")] += 1
            for phase in PHASES:
                if (seconds := one[f"{phase}_seconds"]) is not None:
                    counts[(*who, phase)] += 1
                    milliseconds[(*who, phase)] += round(seconds * 1000)
    assert metrics.by(TRIES, "upstream", "peer", "status", "retried") == tries
    assert metrics.by(f"{TRY_TIME}_count", "upstream", "peer", "phase") == counts
    sums = metrics.by(f"{TRY_TIME}_sum", "upstream", "peer", "phase")
    assert {key: round(seconds * 1000) for key, seconds in sums.items()} == dict(milliseconds)
    assert metrics.by(BYTES, "server", "direction") == sizes
    statuses = [(line["server_name"], line["upstream_cache_status"]) for line in lines]
    assert metrics.by(CACHE, "server", "cache") == collections.Counter(each for each in statuses if each[1])
