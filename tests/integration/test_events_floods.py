"""A rare event outlives floods, and the kept records add up to what the metrics and the servers counted."""

import datetime
import time

from harness import nginx, opens
from harness.diskload import watch
from harness.disks import LoopDisk
from harness.mysql import COMMANDS, Server, catch_up
from harness.nginx import Nginx, assert_matches_log, wait_for_targets
from harness.sonde import Daemon, events_in
from harness.util import command

FLOOD = 100_000
KEPT = "sonde_kept_events_total"


def span_of(action):
    """The options that choose the time in which `action` ran."""

    def now():
        time.sleep(0.005)
        return datetime.datetime.now().astimezone().isoformat()

    since = now()
    action()
    time.sleep(0.05)
    until = now()
    time.sleep(0.005)
    return "--since", since, "--until", until


def test_one_refused_open_among_floods_of_one_path_and_of_many(cgroup, stage):
    with Daemon(["opens"], cgroup, {"opens.ring_size": "64M", "events.memory": "1M"}) as sonde:
        # The floods come from another unit, and from another program in the same one.
        units = [cgroup.child("batch.service"), cgroup.child("app.service")]
        floods = [opens.Bursts(unit, stage, opens.AS_NOBODY) for unit in units]

        def flood():
            for bursts in floods:
                bursts.run(FLOOD // 2, "same")
                bursts.run(FLOOD // 2, "many")
            sonde.metrics()

        flood()
        span = span_of(lambda: opens.refuse(units[1], stage, "key.pem"))
        flood()
        metrics, records = sonde.metrics(), sonde.events()

        (rare,) = sonde.events(*span)
        assert (rare["path"], rare["error"], rare["uid"]) == (f"{stage}/locked/key.pem", "EACCES", 65534)
        assert (rare["comm"], rare["unit"], rare["similar"]) == ("cat", "app.service", 0)
        assert sonde.events(r"key\.pem$") == sonde.events("opens", "-n", "cat") == [rare]
        assert sonde.events("-p", rare["pid"]) == sonde.events("--id", rare["id"]) == [rare]

    assert metrics.lost("opens") == {}
    assert events_in(records) == metrics.total(KEPT) == 4 * FLOOD + 1
    for (unit, comm), count in metrics.by("sonde_file_opens_total", "unit", "comm", result="EACCES").items():
        assert events_in(r for r in records if (r["unit"], r["comm"]) == (unit, comm)) == count
    assert events_in(r for r in records if r["path"] == "locked/same" and not r.get("mixed")) == 2 * FLOOD
    assert metrics.total("sonde_kept_records") == len(records) < 300


def test_a_process_that_floods_from_one_directory_keeps_its_refusal_in_another(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        opens.refuse(cgroup, stage, *range(1000), "keys/key.pem", *range(1000, 2000))
        (rare,) = sonde.events("key.pem")
        assert rare["similar"] == 0 and events_in(sonde.events()) == 2001


def test_one_slow_request_among_floods_of_slow_and_failed_ones(cgroup):
    paths = [f"/{place}/{n}?token=secret" for n in range(500) for place in ("ok", "broken")]
    with (
        Nginx(cgroup) as site,
        Daemon(["nginx"], cgroup, {"nginx.ring_size": "64M", "events.slower": "1us"}) as sonde,
    ):
        wait_for_targets(sonde, 1)

        def flood():
            before = site.counts().total()
            assert nginx.h2load(site, "http1", FLOOD, paths).wait() == 0
            site.wait_for_log(before + FLOOD)

        flood()
        span = span_of(lambda: site.get("/sleep/20/?token=secret"))
        flood()
        metrics, records = assert_matches_log(sonde, site), sonde.events()

        (rare,) = sonde.events(*span, "--status", "2xx", "sleep")
        assert (rare["uri"], rare["similar"]) == ("/sleep/20/", 0) and rare["duration_seconds"] >= 0.02
        assert sonde.events("nginx", "^/sleep", "--slower", "20ms") == [rare]
        failures = sonde.events("-x")
        assert failures == sonde.events("--status", "5xx")

    assert events_in(failures) == metrics.total(nginx.REQUESTS, status=503) == FLOOD
    assert events_in(records) == metrics.total(KEPT) == 2 * FLOOD + 1
    assert len(records) < 40 and "secret" not in str(records)


def test_one_failed_statement_among_floods_of_others(cgroup):
    with (
        Server("mariadb", cgroup, general_log=False) as server,
        Daemon(["mysql"], cgroup, {"mysql.ring_size": "64M"}) as sonde,
        server.connect("unix") as client,
    ):

        def flood():
            """Half are of the rare one's error. The rest have a digest each."""
            script = "".join(f"SELECT {n} FROM missing;\nSELECT column{n};\n" for n in range(FLOOD // 2))
            server.shell("unix", script, "--force", "--batch")

        flood()
        span = span_of(lambda: (client.query("SELECT 'secret' FROM invoices"), catch_up(client)))
        flood()
        server.wait_for_hang_ups(still_open=1)
        metrics, failures = sonde.metrics(), sonde.events("-x")

        (rare,) = sonde.events("-x", *span, "invoices")
        assert (rare["statement"], rare["error_code"], rare["similar"]) == ("SELECT ? FROM invoices", 1146, 0)
        assert sonde.events("mysql", "from INVOICES") == [rare]
        assert "secret" not in str(sonde.events())

    assert metrics.lost("mysql") == {}
    for error, made in ((1146, FLOOD + 1), (1054, FLOOD)):
        kept = events_in(record for record in failures if record["error_code"] == error)
        assert kept == metrics.total(COMMANDS, result=error) == made


def test_disk_errors_add_up_and_the_slowest_reads_are_kept():
    with LoopDisk() as disk, watch(disk) as sonde:
        command("dd", f"if={disk.path}", "of=/dev/null", "bs=4k", "count=200", "iflag=direct")
        disk.fail_writes()
        write = f"dd if=/dev/zero of={disk.path} bs=4k seek=$i count=1 oflag=direct"
        command("sh", "-c", f"for i in $(seq 20); do {write}; done; true")
        metrics, failures = sonde.metrics(), sonde.events("io", "-x")

        assert events_in(failures) == metrics.total("sonde_block_io_errors_total") == 20
        assert {(r["comm"], r["op"], r["error"], r["uid"], r["syscall"]) for r in failures} == {
            ("dd", "write", "EIO", None, None)
        }
        assert failures[0]["sector"] == 8
        assert sonde.events("-x", "--sectors", "0-8") == failures[:1]
        assert sonde.events("-x", "--device", disk.path) == failures and not sonde.events("--device", "vdz")
        assert [r for r in sonde.events() if r["op"] == "read"]
