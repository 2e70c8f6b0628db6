"""The mysql set's accuracy on the guest's kernel, against the client's own account."""

import collections

from harness import mysql
from harness.mysql_client import MODERN
from harness.sonde import Daemon


def prepare():
    mysql.template("mariadb")


def test_counts_on_both_sides_of_every_transport(cgroup):
    # InnoDB would take most of the guest's time to start.
    options = ["--skip-innodb", "--default-storage-engine=MyISAM"]
    with mysql.Server("mariadb", cgroup, *options, client_cgroup=cgroup) as server:
        settings = {"mysql.side": "both", "mysql.tls_libraries": server.tls_libraries}
        with Daemon(["mysql"], cgroup, settings) as sonde:
            history = []
            for transport, calls, style in (
                ("tcp", ("sendmsg", "readv"), 0),
                ("unix", ("writev", "peek"), MODERN),
                ("tls", ("send", "recv"), MODERN),
            ):
                with server.connect(transport, relayed=True, calls=calls, capabilities=style) as client:
                    statement = client.prepare("SELECT seq FROM seq_1_to_2000 WHERE seq < ?")
                    for limit in (1, 10, 2000):
                        client.execute(statement, limit)
                        client.query(f"SELECT 'secret', {limit}; DO 1")
                    client.query("SELECT * FROM missing")
                history += client.history
            made = collections.Counter((reply.command, str(reply.error_code or "ok")) for reply in history)
            mysql.eventually(lambda: check(sonde.metrics(), made))


def check(metrics, made):
    # A preemptible kernel skips a program that is already running on the CPU, for any syscall.
    exact = "skipped" not in metrics.lost("mysql")
    assert metrics.lost("mysql") == {} or not exact
    for side in ("server", "client"):
        counted = metrics.by(mysql.COMMANDS, "command", "result", side=side)
        assert counted == made if exact else counted.total() > 0 and counted <= made
    assert {sample.labels["statement"] for sample in metrics.find(mysql.INFO)} == {
        "SELECT seq FROM seq_1_to_2000 WHERE seq < ?",
        "SELECT ?, ?; DO ?",
        "SELECT * FROM missing",
        "unknown",
        "__overflow__",
    }
