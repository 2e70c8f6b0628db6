"""The postgres set's accuracy on the guest's kernel, against the client's own account."""

import time

from harness import kernel, postgres
from harness.postgres import COMMANDS, Server, by_statement
from harness.postgres_client import SYNC, query, run
from harness.sonde import Daemon
from harness.util import wait_until


def prepare():
    postgres.template(postgres.VERSION)


def test_counts_on_every_transport_and_a_lock_wait(cgroup):
    settings = {"postgres.waits": "detailed", "postgres.side": "both"}
    with (
        Server(cgroup, shared_preload_libraries="", shared_buffers="2MB", max_connections=5) as server,
        server.connect("tcp") as holder,
        Daemon(["postgres"], cgroup, settings) as sonde,
        server.connect("unix") as local,
        server.connect("tls") as waiter,
    ):
        for client in (holder, local, waiter):
            client.ask(run("SELECT generate_series(1, $1::int)", "2000"), run("TABLE missing"), SYNC)
        holder.query("BEGIN; SELECT pg_advisory_xact_lock(1)")
        waiter.send(query("SELECT pg_advisory_lock(1)"))
        wait_until(lambda: local.query(f"SELECT pg_blocking_pids({waiter.pid})") == [(f"{{{holder.pid}}}",)])
        time.sleep(0.5)
        holder.query("COMMIT")
        waiter.receive()
        waiter.hang_up()
        metrics, (record,) = sonde.metrics(), sonde.events("postgres", "^SELECT pg_advisory_lock")
        assert not kernel.uprobes_with_a_shared_stack(sonde.pid)
    assert by_statement(metrics, "rows_total")["SELECT generate_series(?, ?::int)"] == 6000
    assert metrics.total(COMMANDS, result="42P01") == 3
    assert metrics.by("sonde_postgres_account_commands_total", "user").keys() == {postgres.USER}
    assert record["woken_by"]["connection"] == holder.pid
    assert record["waits"]["lock"] > 0.5
    assert metrics.lost("postgres").keys() <= {"skipped"}
