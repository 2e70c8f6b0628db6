"""Application servers behind nginx, whose statements carry the mark of the request that they are for."""

import concurrent.futures
import contextlib
import glob
import http.client
import os
import random
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness import postgres
from harness.mysql import Server
from harness.nginx import Nginx
from harness.util import ROOT, command, free_port, wait_until

SOURCES = ROOT / "tests/workloads/backends"
HOST = "app.example"
LINKS = "sonde_nginx_backend_requests_total"
TIME = "sonde_nginx_backend_time_seconds_total"
STATEMENTS = "sonde_nginx_backend_statements_total"

POOL = """
[global]
error_log = {dir}/php.log
[www]
listen = {listen}
listen.backlog = 256
clear_env = no
pm = {manager}
pm.max_children = {workers}
pm.max_requests = {lifetime}
"""
SITE = """
upstream app {{ {servers} {keepalive} }}
server {{
    listen 127.0.0.1:PORT;
    server_name {host};
    location / {{ set $place /; {passing} {options} }}
}}
"""
FASTCGI = f"""include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME {SOURCES}/page.php;
    fastcgi_pass app; fastcgi_keep_conn {{}};"""
PROXY = 'proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "{}";'


class Network:
    """A network namespace at the far end of a veth pair. Both go with the process that holds it."""

    def __enter__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
        wait_until(
            lambda: os.readlink(f"/proc/{self._holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        )
        self.enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        name, subnet = f"sonde{uuid.uuid4().hex[:8]}", f"198.18.{random.randrange(256)}."
        first = random.randrange(64) * 4 + 1
        self.outside, self.address = f"{subnet}{first}", f"{subnet}{first + 1}"
        command("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", self._holder.pid)
        for prefix, device, address in (([], name, self.outside), (self.enter, "eth0", self.address)):
            command(*prefix, "ip", "address", "add", f"{address}/30", "dev", device)
            command(*prefix, "ip", "link", "set", device, "up")
        command(*self.enter, "ip", "link", "set", "lo", "up")
        return self

    def __exit__(self, *_):
        self._holder.kill()
        self._holder.wait()


def remote_database(network):
    """Not started. It is outside any scope."""
    server = Server("mariadb", None, f"--bind-address={network.address}")
    server.command = [*network.enter, *server.command]
    server.host = network.address
    return server


class App(contextlib.ExitStack):
    """`kind` is php, php-ondemand, php-persistent, sync, gthread, gevent, waitress or node.

    nginx reaches it by `transport`: unix, tcp, or veth, which gives it a network and a container.
    It reaches `database` by `to_database`: unix, tcp or tls.
    """

    def __init__(self, cgroup, database, kind, transport="unix", to_database="tcp", workers=3):
        super().__init__()
        with contextlib.ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sonde-app-")))
            network = stack.enter_context(Network()) if transport == "veth" else None
            self.container_id = uuid.uuid4().hex * 2 if network else None
            self.cgroup = cgroup.child(
                f"docker-{self.container_id}.scope" if network else f"{self.dir.name}/app.service"
            )
            self.is_php, self.port = kind.startswith("php"), free_port()
            host = network.address if network else "127.0.0.1"
            self.peer = f"unix:{self.dir}/socket" if transport == "unix" else f"{host}:{self.port}"
            environment = os.environ | {
                "DB_HOST": "localhost" if to_database == "unix" else getattr(database, "host", "127.0.0.1"),
                "DB_PORT": str(database.port),
                "DB_SOCKET": str(getattr(database, "socket", "")) if to_database == "unix" else "",
                "DB_TLS": "yes" if to_database == "tls" else "",
                "DB_PERSISTENT": "yes" if kind == "php-persistent" else "",
                "PYTHONDONTWRITEBYTECODE": "1",
            }
            if isinstance(database, postgres.Server):
                environment["DB_POSTGRES"] = database.address(to_database)
            argv = [*(network.enter if network else []), *self._command(kind, workers)]
            self.process = self.cgroup.popen(argv, env=environment, cwd=SOURCES, stderr=subprocess.DEVNULL)
            stack.callback(self.cgroup.remove)
            wait_until(lambda: self._listens(host), f"{kind} to listen")
            self.push(stack.pop_all())

    def _command(self, kind, workers):
        if self.is_php:
            manager, lifetime = ("ondemand", 7) if kind == "php-ondemand" else ("static", 0)
            listen = self.peer.removeprefix("unix:")
            pool = POOL.format(
                dir=self.dir, listen=listen, manager=manager, workers=workers, lifetime=lifetime
            )
            (self.dir / "pool.conf").write_text(pool)
            return [max(glob.glob("/usr/sbin/php-fpm*")), "-F", "-R", "-y", self.dir / "pool.conf"]
        if kind == "node":
            return ["node", "server.js", self.port]
        if kind == "waitress":
            return ["/usr/bin/python3", "-m", "waitress", f"--listen={self.peer}", "app:application"]
        size = [f"--workers={workers}"] if kind == "sync" else ["--threads=4"] * (kind == "gthread")
        return ["gunicorn", f"--bind={self.peer}", f"--worker-class={kind}", *size, "app:application"]

    def _listens(self, host):
        assert self.process.poll() is None
        on_path = self.peer.startswith("unix:")
        with socket.socket(socket.AF_UNIX if on_path else socket.AF_INET) as probe:
            return probe.connect_ex(str(self.dir / "socket") if on_path else (host, self.port)) == 0

    def nginx(self, cgroup, keepalive=False, before=(), options=""):
        """`before` are peers that each request tries first."""
        servers = [
            *(f"server {peer} max_fails=0;" for peer in before),
            f"server {self.peer}{' backup' * bool(before)} max_fails=0;",
        ]
        passing = (
            FASTCGI.format("on" if keepalive else "off")
            if self.is_php
            else PROXY.format("" if keepalive else "close")
        )
        site = SITE.format(
            servers=" ".join(servers),
            keepalive="keepalive 1;" * keepalive,
            host=HOST,
            passing=passing,
            options=options,
        )
        return Nginx(cgroup, workers=1 if keepalive else 2, http=site)


def get(site, mark, **parameters):
    """Returns the status, and the PID of the process that answered."""
    query = "&".join(f"{name}={value}" for name, value in parameters.items())
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port, timeout=60)) as connection:
        connection.request("GET", f"/{mark}?mark={mark}&{query}", headers={"Host": HOST})
        response = connection.getresponse()
        body = response.read()
    return response.status, int(body) if response.status == 200 else None


def load(site, count, clients=4):
    """Returns the number of statements and the PID for each mark."""

    def one(number):
        status, pid = get(site, f"m{number}", count=number % 7, **({"flush": 1} if number % 5 == 0 else {}))
        assert status == 200
        return f"m{number}", (number % 7, pid)

    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        made = dict(pool.map(one, range(count)))
    site.wait_for_log(count)
    return made


def wait_for_rest(*cgroups):
    """A backend's last call can return after nginx has logged the request."""

    def asleep():
        threads = (
            path
            for cgroup in cgroups
            for pid in cgroup.pids()
            for path in Path(f"/proc/{pid}/task").glob("*/stat")
        )
        with contextlib.suppress(OSError):
            return all(path.read_text().rpartition(") ")[2][0] != "R" for path in threads)

    wait_until(asleep, "the servers to go to sleep", interval=0.002)
