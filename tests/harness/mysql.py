"""Private MariaDB and MySQL servers, and the stock clients, each run in a cgroup that the test names.

Every process loads a private copy of its OpenSSL, so sonde's uprobes touch no file that another program maps.
"""

import collections
import contextlib
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from . import conda, debs, kernel
from .mysql_client import Client
from .relay import RelayedSocket
from .sonde import Daemon
from .util import command, free_port, wait_until

FLAVOURS = ("mariadb", "mysql")  # 10.11 and 8.4
OTHER_FLAVOURS = ("mariadb-11.8", "mysql-5.7", "mysql-9.6")
TRANSPORTS = ("tcp", "unix", "tls")
USER = "tester"
PASSWORD = "login-secret"
DATABASE = "shop"
SYSTEM_LIBSSL = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libssl.so.3")

COMMANDS = "sonde_mysql_commands_total"
CONNECTIONS = "sonde_mysql_connections_total"
FOLLOWED = "sonde_mysql_followed_connections"
INFO = "sonde_mysql_statement_info"
TIMED = "sonde_mysql_statement_duration_seconds_count"

# Small files and no syncs, so that a server is quick to copy, start and load.
_MARIADB_OPTIONS = ["--innodb-log-file-size=48M", "--max-allowed-packet=64M"]
_MYSQL_OPTIONS = [
    "--innodb-redo-log-capacity=32M",
    "--innodb-doublewrite=OFF",
    "--mysqlx=OFF",
    "--skip-log-bin",
]
_OPTIONS = {
    "mariadb": _MARIADB_OPTIONS,
    "mariadb-11.8": _MARIADB_OPTIONS,
    "mysql": [*_MYSQL_OPTIONS, "--mysql-native-password=ON"],
    "mysql-5.7": ["--innodb-log-file-size=16M", "--innodb-doublewrite=OFF", "--max-allowed-packet=64M"],
    "mysql-9.6": _MYSQL_OPTIONS,
}
_COMMON_OPTIONS = [
    "--user=root",
    "--skip-name-resolve",
    "--innodb-buffer-pool-size=64M",
    "--innodb-flush-log-at-trx-commit=0",
]
_OLD_TLS = """
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = old
[old]
MinProtocol = TLSv1
CipherString = DEFAULT:@SECLEVEL=0
Options = UnsafeLegacyServerConnect
"""


def is_mariadb(flavour):
    return flavour.startswith("mariadb")


def prefix(flavour):
    """Where a flavour is installed: MariaDB from Debian, or MySQL from conda-forge."""
    if flavour == "mariadb":
        return Path("/usr")
    if flavour == "mariadb-11.8":
        programs = ["sbin/mariadbd", "bin/mariadb", "bin/my_print_defaults", "bin/resolveip"]
        packages = ["mariadb-server-core", "mariadb-client-core"]
        return debs.runnable("trixie", packages, [f"usr/{name}" for name in programs]) / "usr"
    version = flavour.partition("-")[2] or "8.4"

    def install(directory):
        directory.rmdir()
        parts = ["mysql"] if version == "5.7" else ["mysql-server", "mysql-client"]
        conda.create(directory, *(f"{part}={version}" for part in parts))

    return debs.cached(f"mysql-{version}", install)


def _server_command(flavour):
    program = prefix(flavour) / ("sbin/mariadbd" if is_mariadb(flavour) else "bin/mysqld")
    places = [f"--basedir={prefix(flavour)}"]
    if flavour == "mysql-5.7":
        places.append(f"--lc-messages-dir={prefix(flavour)}/share/mysql")
    return [program, "--no-defaults", *places, *_COMMON_OPTIONS, *_OPTIONS[flavour]]


def _libssl_of(flavour):
    """MySQL 5.7 has none: its TLS library is linked in."""
    libraries = prefix(flavour) / "lib"
    return min([*libraries.glob("libssl.so.*"), *libraries.glob("*/libssl.so.3")], default=SYSTEM_LIBSSL)


def template(flavour):
    """A cached directory with key.pem, cert.pem and data/, which has DATABASE and USER, and a root
    account with no password."""

    def build(directory):
        plugin = "" if is_mariadb(flavour) or flavour == "mysql-9.6" else "WITH mysql_native_password"
        setup = directory / "setup.sql"
        setup.write_text(
            f"FLUSH PRIVILEGES;\nCREATE DATABASE {DATABASE};\n"
            f"CREATE USER {USER} IDENTIFIED {plugin} BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;\n"
        )
        data = f"--datadir={directory}/data"
        if is_mariadb(flavour):
            accounts = ["--auth-root-authentication-method=normal", "--skip-test-db", f"--extra-file={setup}"]
            command(
                prefix(flavour) / "bin/mariadb-install-db", *_server_command(flavour)[1:], data, *accounts
            )
        else:
            command(*_server_command(flavour), data, "--initialize-insecure", f"--init-file={setup}")
        request = "openssl req -x509 -nodes -newkey rsa:2048 -days 3650 -subj /CN=localhost"
        command(*request.split(), "-keyout", "key.pem", "-out", "cert.pem", cwd=directory)
        # MySQL 5.7 reads no other form.
        command("openssl", "rsa", "-traditional", "-in", "key.pem", "-out", "key.pem", cwd=directory)

    return debs.cached(f"{flavour}-template", build)


def _command(cgroup, argv, libssl):
    argv = ["env", f"LD_PRELOAD={libssl}", *map(str, argv)]
    return cgroup.command(argv) if cgroup else argv


class Server:
    """A server in `cgroup`, listening on loopback and a Unix socket. Its clients run in `client_cgroup`.

    with Server("mariadb", cgroup) as server, server.connect("tls") as client:
        client.query("SELECT 1")
    """

    def __init__(self, flavour, cgroup, *options, client_cgroup=None, data=None, general_log=True):
        self.flavour = flavour
        self.cgroup = cgroup
        self.client_cgroup = client_cgroup
        self.directory = Path(tempfile.mkdtemp(prefix="sonde-db-"))
        self.port = free_port()
        self.socket = self.directory / "socket"
        self.process = None

        self.data = data or self.directory / "data"
        command("cp", "-r", "--sparse=always", template(flavour) / "data", self.data)
        own_libssl = _libssl_of(flavour)
        self._server_libssl = self._copy(own_libssl, "server")
        self._shell_libssl = self._copy(own_libssl, "shell")
        self._client_libssl = self._copy(SYSTEM_LIBSSL, "client")
        # The value of mysql.tls_libraries that covers every client here.
        self.tls_libraries = f"{self._shell_libssl}, {self._client_libssl}"

        self.certificate = template(flavour) / "cert.pem"
        self.command = [
            *_server_command(flavour),
            f"--datadir={self.data}",
            f"--tmpdir={self.directory}",
            f"--socket={self.socket}",
            f"--port={self.port}",
            "--bind-address=127.0.0.1" + ("" if flavour == "mysql-5.7" else ",::1"),
            f"--ssl-cert={self.certificate}",
            f"--ssl-ca={self.certificate}",
            f"--ssl-key={template(flavour)}/key.pem",
            f"--general-log={int(general_log)}",
            f"--general-log-file={self.directory}/general.log",
            "--local-infile=1",
            *options,
        ]

    def _copy(self, library, name):
        (self.directory / name).mkdir()
        return Path(shutil.copy(library, self.directory / name))

    def start(self, *options):
        log = self.directory / "error.log"
        argv = [*self.command, *options]
        with log.open("w") as output:
            argv = _command(self.cgroup, argv, self._server_libssl)
            self.process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        # A trial connection would show up among the events.
        wait_until(lambda: self.process.poll() is not None or "ready for connections" in log.read_text())
        assert self.process.poll() is None, log.read_text()
        self._listeners = kernel.sockets(self.process.pid)
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)
            self.process = None

    def close(self):
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.directory)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    # ---- Clients ----

    def address(self, transport):
        if transport == "unix":
            return socket.AF_UNIX, str(self.socket)
        if transport == "tcp6":
            return socket.AF_INET6, ("::1", self.port)
        return socket.AF_INET, ("127.0.0.1", self.port)

    def client_command(self, *argv):
        return _command(self.client_cgroup, argv, self._client_libssl)

    def connect(
        self,
        transport="tcp",
        *,
        relayed=False,
        calls=("send", "recv"),
        user=USER,
        password=PASSWORD,
        **options,
    ):
        """A protocol client. If `relayed`, its socket is in a process in the clients' cgroup, which
        uses the given system calls."""
        family, address = self.address(transport)
        link = RelayedSocket(self.client_command if relayed else None, family, address, calls)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(link.close)
            client = Client(link, user, password, DATABASE, tls=transport == "tls", **options)
            on_failure.pop_all()
        return client

    def sql(self, *statements):
        """Runs statements from the test's own process, and returns the rows of the last once the server
        has hung up."""
        with self.connect("unix") as client:
            rows = [client.query(statement, check=True) for statement in statements][-1].rows
            hang_up(client)
        return rows

    def shell(self, transport, script, *options):
        """Feeds a script to this flavour's own command-line client."""
        program = prefix(self.flavour) / "bin" / self.flavour.partition("-")[0]
        argv = [program, "--no-defaults", f"-u{USER}", f"-p{PASSWORD}"]
        argv += [f"--socket={self.socket}"] if transport == "unix" else ["-h127.0.0.1", f"-P{self.port}"]
        if is_mariadb(self.flavour):
            argv += ["--ssl", "--skip-ssl-verify-server-cert"] if transport == "tls" else ["--skip-ssl"]
        else:
            argv += [f"--ssl-mode={'REQUIRED' if transport == 'tls' else 'DISABLED'}"]
        return command(
            *_command(self.client_cgroup, [*argv, *options, DATABASE], self._shell_libssl), input=script
        )

    def pymysql(self, transport, code):
        """Runs Python code that has a PyMySQL `connection` and `cursor`."""
        where = {"unix_socket": str(self.socket)} if transport == "unix" else {"port": self.port}
        where |= {"host": "127.0.0.1", "user": USER, "password": PASSWORD, "database": DATABASE}
        if transport == "tls":
            where["ssl"] = {"ca": str(self.certificate), "check_hostname": False}
        opening = f"import pymysql\nconnection = pymysql.connect(**{where!r})\ncursor = connection.cursor()"
        return command(*self.client_command(sys.executable, "-c", f"{opening}\n{code}\nconnection.close()"))

    def sysbench_command(self, transport, *arguments, workload="oltp_read_write", rows=1000):
        argv = ["sysbench", workload, f"--table-size={rows}", f"--mysql-db={DATABASE}"]
        argv += [f"--mysql-user={USER}", f"--mysql-password={PASSWORD}"]
        if transport == "unix":
            argv += [f"--mysql-socket={self.socket}"]
        else:
            argv += ["--mysql-host=127.0.0.1", f"--mysql-port={self.port}"]
        if transport == "tls":
            # sysbench insists on these three names, in its working directory.
            for name, source in (("cacert", "cert"), ("client-cert", "cert"), ("client-key", "key")):
                shutil.copy(template(self.flavour) / f"{source}.pem", self.directory / f"{name}.pem")
            argv = [*argv, "--mysql-ssl=on"]
            if self.flavour == "mysql-5.7":
                (self.directory / "openssl.cnf").write_text(_OLD_TLS)
                argv = ["OPENSSL_CONF=openssl.cnf", *argv]
            argv = ["env", "-C", self.directory, *argv]
        return self.client_command(*argv, *arguments)

    def sysbench(self, transport, *arguments, **options):
        return command(*self.sysbench_command(transport, *arguments, **options))

    # ---- The server's own account ----

    def wait_for_hang_ups(self, still_open=0):
        """Waits until the server has closed its end of the connections that clients have left. By then it is
        done with their commands."""
        wait_until(
            lambda: len(kernel.sockets(self.process.pid) - self._listeners) <= still_open,
            "the server to close its connections",
            interval=0.002,
        )

    def wait_for_lock_waits(self, count):
        wait_until(lambda: int(self.sql("SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[0][1]) == count)

    def logged(self):
        """How often each command is in the general log so far: "Query", "Execute", "Close stmt" and so on."""
        text = (self.directory / "general.log").read_text(errors="replace")
        return collections.Counter(re.findall(r"^[^\t\n]*\t+ *\d+ ([A-Z][A-Za-z ]+)\t", text, re.MULTILINE))


def hang_up(client):
    """Quits, and waits until the server has closed its end."""
    client.command("quit")
    with contextlib.suppress(ConnectionResetError):
        assert client.link.receive() == b""


def catch_up(client):
    """A client can have its reply before the server's write returns, which is when the command ends. The
    answer to a ping shows that the server is past that. The ping itself may not have ended."""
    client.command("ping")


def status(client, pattern=r"Com\_%"):
    """Global status counters, as a Counter. Asking is one SHOW statement."""
    rows = client.query(f"SHOW GLOBAL STATUS LIKE '{pattern}'", check=True).rows
    return collections.Counter({name.decode(): int(value) for name, value in rows})


def wait_for_tls_probes(sonde, count=1):
    """Waits until a daemon has probed a server that was started after it."""
    attached = {"set": "mysql", "state": "attached"}
    wait_until(
        lambda: sonde.metrics().total("sonde_probe_set_targets", **attached) >= count, "the TLS probes"
    )


def replace_library_and_count(cgroup, server, directory, how):
    """Replaces a listed libssl with another build, whose code lies elsewhere, and back again."""
    library = Path(shutil.copy(SYSTEM_LIBSSL, directory))
    login = ["--no-defaults", f"-u{USER}", f"-p{PASSWORD}", "-h127.0.0.1", f"-P{server.port}", "--ssl"]
    argv = _command(cgroup, ["mariadb", *login, "-Ne", "DO 1; SELECT 7"], library)
    with Daemon(["mysql"], cgroup, {"mysql.side": "client", "mysql.tls_libraries": library}) as sonde:
        for source in (other_libssl(), SYSTEM_LIBSSL):
            assert command(*argv) == "7\n"
            old = kernel.attachments(sonde.pid)
            if how == "renamed":
                shutil.move(shutil.copy(source, directory / "new"), library)
            else:
                command("cp", source, library)
            assert command(*argv) == "7\n"
            wait_until(lambda old=old: _has_moved_on(sonde, old), "probes on the new file only", interval=0.3)
            before = sonde.metrics().total(COMMANDS, command="query")
            assert [command(*argv) for _ in range(3)] == ["7\n"] * 3
            expect(sonde, COMMANDS, before + 6, command="query")
        assert not any(probe.on_return for probe in kernel.uprobes(sonde.pid))


def _has_moved_on(sonde, old):
    """A client that ran before the library's probes were back has its own, until its end."""
    targets = sonde.metrics().by("sonde_probe_set_targets", "state", set="mysql")
    return targets == {"attached": 1, "failed": 0} and kernel.attachments(sonde.pid) - old


def other_libssl():
    """An OpenSSL 3.0 from conda-forge, which works with the system's libcrypto."""

    def install(directory):
        directory.rmdir()
        conda.create(directory, "openssl=3.0")

    return debs.cached("openssl-3.0", install) / "lib/libssl.so.3"


def expect(sonde, name, total, **labels):
    """Scrapes once, since a scrape includes every event that finished before it. So the server must be done:
    see catch_up(), hang_up() and Server.wait_for_hang_ups()."""
    found = sonde.metrics().total(name, **labels)
    assert found == total, f"{name} {labels} is {found}, not {total}"


def after_a_sweep(check):
    """Repeats a check until its assertions hold. It is only for what sonde finds out on a timer, such as a
    socket that was closed unseen or a process that has gone, and never for a count of commands."""

    def holds():
        with contextlib.suppress(AssertionError):
            check()
            return True

    try:
        wait_until(holds, interval=0.05)
    except TimeoutError:
        check()
