"""Private PostgreSQL servers, PgBouncer and the stock clients, each run in a cgroup that the test names.

A server runs a copy of its program, and a client a copy of its OpenSSL, so sonde's uprobes touch no file that
another program maps.
"""

import collections
import contextlib
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from . import conda, debs
from .mysql import SYSTEM_LIBSSL
from .postgres_client import Client
from .util import command, free_port, wait_until

VERSION = 15  # Debian's
OTHER_VERSIONS = (17, 18)  # conda-forge's
TRANSPORTS = ("tcp", "unix", "tls")
USER, DATABASE = "tester", "shop"
# The only user that needs a password.
GUARDED, PASSWORD = "guarded", "login-secret"
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]

COMMANDS = "sonde_postgres_commands_total"
CONNECTIONS = "sonde_postgres_connections_total"
INFO = "sonde_postgres_statement_info"
LOGINS = "sonde_postgres_logins_total"

_SETTINGS = {
    "fsync": "off",
    "autovacuum": "off",
    "jit": "off",
    "shared_buffers": "16MB",
    "dynamic_shared_memory_type": "mmap",
    "listen_addresses": "127.0.0.1",
    "log_line_prefix": "%e|",
    "shared_preload_libraries": "pg_stat_statements",
    "ssl": "on",
}


def prefix(version):
    if version == VERSION:
        return Path(f"/usr/lib/postgresql/{version}")

    # It works only where it was installed, so the cached directory is just a mark that it is whole.
    directory = debs.CACHE / f"postgres-{version}"

    def install(_):
        shutil.rmtree(directory, ignore_errors=True)
        conda.create(directory, f"postgresql={version}")

    debs.cached(f"postgres-{version}-installed", install)
    return directory


def template(version):
    """A cached directory with data/, which has DATABASE, the two users and a certificate."""

    def build(directory):
        data, programs = directory / "data", prefix(version) / "bin"
        shutil.chown(directory, "nobody")
        options = ["-U", USER, "-E", "UTF8", "--locale=C", "--no-sync", "--wal-segsize=1"]
        command(*AS_NOBODY, programs / "initdb", *options, data, cwd="/")
        for database, statements in (
            ("postgres", f"CREATE DATABASE {DATABASE}\nCREATE USER {GUARDED} PASSWORD '{PASSWORD}'\n"),
            (DATABASE, "CREATE EXTENSION pg_stat_statements\n"),
        ):
            command(
                *AS_NOBODY,
                programs / "postgres",
                "--single",
                "-F",
                "-D",
                data,
                database,
                input=statements,
                cwd="/",
            )
        rules = [f"host all {GUARDED} all password", "host all all all trust", "local all all trust"]
        (data / "pg_hba.conf").write_text("\n".join([*rules, "host replication all all trust\n"]))
        request = "openssl req -x509 -nodes -newkey rsa:2048 -days 3650 -subj /CN=localhost"
        command(*AS_NOBODY, *request.split(), "-keyout", "server.key", "-out", "server.crt", cwd=data)
        for unused in ("1", "4", "5"):  # the databases that initdb made
            shutil.rmtree(data / "base" / unused)

    return debs.cached(f"postgres-{version}-template", build)


class Server:
    """A server in `cgroup`, listening on loopback and a Unix socket. Its clients run in `client_cgroup`."""

    def __init__(self, cgroup, version=VERSION, *, client_cgroup=None, data=None, **settings):
        self.cgroup, self.client_cgroup, self.version = cgroup, client_cgroup, version
        self.directory = Path(tempfile.mkdtemp(prefix="sonde-pg-"))
        self.port, self.log = free_port(), self.directory / "log"
        self.data = data or self.directory / "data"
        self.process = None
        shutil.chown(self.directory, "nobody")
        self.directory.chmod(0o755)
        command("cp", "-a", template(version) / "data", self.data)
        (self.directory / "bin").mkdir()
        self.program = shutil.copy(prefix(version) / "bin/postgres", self.directory / "bin")
        for name in ("lib", "share"):
            (self.directory / name).symlink_to(prefix(version) / name)
        self.libssl = shutil.copy(SYSTEM_LIBSSL, self.directory)
        self._settings = _SETTINGS | {"port": self.port, "unix_socket_directories": self.directory} | settings

    def start(self):
        argv = [*AS_NOBODY, self.program, "-D", self.data, *(f"--{k}={v}" for k, v in self._settings.items())]
        self.process = _start(self.cgroup, argv, self.log, "ready to accept connections")
        return self

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(60)
        shutil.rmtree(self.directory)

    # ---- Clients ----

    def dial(self, transport):
        if transport != "unix":
            link = socket.create_connection(("127.0.0.1", self.port))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return link
        link = socket.socket(socket.AF_UNIX)
        link.connect(f"{self.directory}/.s.PGSQL.{self.port}")
        return link

    def connect(self, transport="tcp", user=USER, database=DATABASE, **options):
        """A protocol client in the test's own process."""
        return Client(self, transport, user, database, **options)

    def sql(self, *statements):
        """Returns the rows of the last."""
        with self.connect("unix") as client:
            rows = [client.query(statement) for statement in statements][-1]
            client.hang_up()
        return rows

    def address(self, transport, port=None):
        """As libpq wants it."""
        host = self.directory if transport == "unix" else "127.0.0.1"
        mode = "require" if transport == "tls" else "disable"
        where = f"host={host} port={port or self.port} sslmode={mode} gssencmode=disable"
        return f"{where} user={USER} dbname={DATABASE}"

    def client_command(self, *argv):
        argv = ["env", f"LD_PRELOAD={self.libssl}", *map(str, argv)]
        return self.client_cgroup.command(argv) if self.client_cgroup else argv

    def pgbench(self, transport, *arguments, port=None):
        program = prefix(VERSION) / "bin/pgbench"
        return command(*self.client_command(program, *arguments, self.address(transport, port)))

    def psql(self, transport, script):
        return command(
            *self.client_command(prefix(VERSION) / "bin/psql", "-Xq", self.address(transport)), input=script
        )

    def psycopg(self, transport, code):
        """Runs Python code that has a psycopg `connection`."""
        opening = f"import psycopg\nconnection = psycopg.connect({self.address(transport)!r})"
        return command(*self.client_command(sys.executable, "-c", f"{opening}\n{code}\nconnection.close()"))

    @contextlib.contextmanager
    def pgbouncer(self, cgroup):
        """Yields the port of a PgBouncer in transaction mode."""
        port, settings = free_port(), self.directory / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n{DATABASE} = host=127.0.0.1 port={self.port} user={USER}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_tls_sslmode = disable\n"
        )
        argv = [*AS_NOBODY, "env", f"LD_PRELOAD={self.libssl}", "/usr/sbin/pgbouncer", settings]
        process = _start(cgroup, argv, self.directory / "pgbouncer.log", "process up")
        try:
            yield port
        finally:
            process.kill()
            process.wait()

    # ---- The server's own account ----

    def backends(self):
        """The PIDs of the processes that serve a client."""
        found = []
        for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                if re.search(rb" (\[local\]|127\.0\.0\.1\()", Path(f"/proc/{pid}/cmdline").read_bytes()):
                    found.append(int(pid))
        return found

    def wait_for_end_of(self, pid):
        wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the backend to end", interval=0.002)

    def wait_for_hang_ups(self, still_open=0):
        wait_until(lambda: len(self.backends()) <= still_open, "the backends to end", interval=0.002)

    def errors(self):
        """How often each SQLSTATE is in the log."""
        return collections.Counter(re.findall(r"^(\w{5})\|ERROR: ", self.log.read_text(), re.MULTILINE))


def _start(cgroup, argv, log, ready):
    argv = cgroup.command(argv) if cgroup else list(map(str, argv))
    with log.open("w") as output:
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/")
    wait_until(lambda: process.poll() is not None or ready in log.read_text())
    assert process.poll() is None, log.read_text()
    return process


def by_statement(metrics, name, **labels):
    """The totals of a metric by digest, keyed by the statement."""
    texts = {sample.labels["digest"]: sample.labels["statement"] for sample in metrics.find(INFO)}
    totals = metrics.by(f"sonde_postgres_statement_{name}", "digest", **labels)
    return collections.Counter({texts[digest]: total for digest, total in totals.items() if total})
