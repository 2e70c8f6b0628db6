"""Finding nginx binaries, following them, letting them go, and coping with odd ones."""

import os
import re
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import kernel, nginx
from harness.cgroup import Cgroup
from harness.nginx import DURATION, REQUESTS, Nginx, assert_matches_log, counted, wait_for_targets
from harness.sonde import Daemon, Trace, overrides, run
from harness.util import wait_until

END, START = "ngx_http_free_request", "ngx_http_process_request"
SPECIAL = "ngx_http_special_response_handler"


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def symbols(binary):
    """Each exported name's address and size."""
    rows = (line.split() for line in output("nm", "-DS", "--defined-only", binary).splitlines())
    return {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}


def patch(binary, old, new):
    data = binary.read_bytes()
    assert old in data
    assert len(old) == len(new)
    binary.write_bytes(data.replace(old, new))


def hide(binary, *names):
    """Spoils the last letter of symbols or variables."""
    for name in names:
        patch(binary, f"{name}\0".encode(), f"{name[:-1]}#\0".encode())


def doctor(cgroup):
    return run("doctor", "-c", "/dev/null", *overrides(["nginx"], cgroup)).stdout


def probed_addresses(site):
    """Where a worker's code differs from the file, as linked. Offsets and addresses are equal in nginx."""
    worker = min(site.workers())
    mapping = re.search(rf"(\w+)-(\w+) r-xp (\w+) .*{site.binary}", Path(f"/proc/{worker}/maps").read_text())
    start, end, offset = (int(number, 16) for number in mapping.groups())
    with open(f"/proc/{worker}/mem", "rb") as memory:
        memory.seek(start)
        pairs = zip(memory.read(end - start), site.binary.read_bytes()[offset:], strict=False)
    return [offset + at for at, (running, stored) in enumerate(pairs) if running != stored]


@pytest.mark.parametrize("version", nginx.VERSIONS)
def test_probes_sit_on_emulated_instructions_and_leave_nothing(cgroup, version):
    with Nginx(cgroup, version) as site:
        with Daemon(["nginx"], cgroup):
            both = probed_addresses(site)
        with Daemon(["nginx"], cgroup, {"nginx.resolution": "millisecond"}):
            without_start = probed_addresses(site)
        assert probed_addresses(site) == []

        found = {}
        for function in (START, END, SPECIAL):
            listing = output("objdump", f"--disassemble={function}", "--no-show-raw-insn", site.binary)
            for address, mnemonic in re.findall(r"^ *([0-9a-f]+):\t(\w+)", listing, re.MULTILINE):
                if int(address, 16) in both:
                    assert re.fullmatch(r"push|j\w+", mnemonic)
                    found[function] = int(address, 16)
        assert sorted(found.values()) == both
        assert sorted((found[END], found[SPECIAL])) == without_start
        assert START in found


@pytest.mark.parametrize("daemon", [False, True])
def test_a_new_nginx_is_watched_and_then_let_go(cgroup, daemon):
    with Daemon(["nginx"], cgroup) as sonde:
        wait_for_targets(sonde, 0)
        with Nginx(cgroup, daemon=daemon) as site:
            wait_for_targets(sonde, 1)
            nginx.every_route(site)
            assert_matches_log(sonde, site)
            assert str(site.binary) in kernel.open_files(sonde.pid)
        wait_for_targets(sonde, 0)
        assert not any(str(site.binary) in path for path in kernel.open_files(sonde.pid))
        assert sonde.log.count("nginx: watching") == 1


def test_only_the_scope_is_watched(cgroup):
    with Cgroup() as outside, Nginx(outside) as other, Daemon(["nginx"], cgroup) as sonde:
        wait_for_targets(sonde, 0)
        with Nginx(cgroup, binary=other.binary) as site:
            wait_for_targets(sonde, 1)
            other.get("/absent")
            site.get("/ok")
            assert_matches_log(sonde, site)
        wait_for_targets(sonde, 0)

        for pid in outside.pids():
            (cgroup.path / "cgroup.procs").write_text(str(pid))
        wait_for_targets(sonde, 1)
        other.get("/moved")
        assert sonde.metrics().by(REQUESTS, "status") == {"200": 1, "301": 1}


def test_an_upgrade_to_a_binary_replaced_on_disk(cgroup):
    with Nginx(cgroup, "1.22", daemon=True) as site:
        old_master = site.master()
        nginx.install("1.26", site.dir)
        with Daemon(["nginx"], cgroup) as sonde:
            nginx.every_route(site)  # on the deleted file
            held = site.hold(4)
            os.kill(old_master, signal.SIGUSR2)
            wait_for_targets(sonde, 2)
            os.kill(old_master, signal.SIGQUIT)
            wait_until(lambda: b"nginx/1.26" in site.get("/ok"), "the new binary to answer")
            nginx.every_route(site)
            site.backend.release.set()
            assert all(b"nginx/1.22" in connection.recv(200) for connection in held)
            wait_for_targets(sonde, 1)
            nginx.every_route(site)
            assert assert_matches_log(sonde, site).lost("nginx") == {}


def test_a_binary_is_not_overwritten_while_it_has_probes(cgroup, open_path):
    binary = nginx.install("1.22", open_path)
    with Daemon(["nginx"], cgroup) as sonde:
        for run_number, version in enumerate(("1.26", "1.22", "1.26"), 1):
            shutil.copyfile(nginx.stock_binary(version), binary)  # in place, once sonde has let go
            with Nginx(cgroup, binary=binary) as site:
                sonde.wait_for_log(rf"nginx: watching .*PID {site.master()}")
                assert f"nginx/{version}".encode() in site.get("/ok")
                assert sonde.metrics().total(REQUESTS, location="/ok") == run_number
                sonde.process.send_signal(signal.SIGSTOP)
            with pytest.raises(BlockingIOError):
                os.open(binary, os.O_WRONLY | os.O_NONBLOCK)
            sonde.process.send_signal(signal.SIGCONT)


def test_a_trace_of_one_process_leaves_other_binaries_alone(cgroup):
    with Nginx(cgroup, workers=1) as site, Nginx(cgroup) as other:
        with Trace("nginx", "--cgroup", cgroup, "-p", site.workers().pop(), "--json") as trace:
            assert probed_addresses(other) == []
            site.get("/ok")
        assert [record["uri"] for record in trace.records()] == ["/ok"]


def test_containers_of_one_image_are_each_counted_once(cgroup, open_path):
    image = nginx.image("1.22", open_path / "image")
    with (
        Nginx(cgroup, image=image) as first,
        Daemon(["nginx"], cgroup) as sonde,
        Nginx(cgroup, image=image) as second,
        Nginx(cgroup, binary=image.directory / "usr/sbin/nginx") as on_host,
    ):
        assert len({os.stat(f"/proc/{site.master()}/exe").st_dev for site in (first, second, on_host)}) == 3
        # Once it has found a binary that started later still, sonde has seen all three.
        with Nginx(cgroup):
            wait_for_targets(sonde, 2)
        wait_for_targets(sonde, 1)
        for repeats, site in enumerate((first, second, on_host), 1):
            site.get(*nginx.PATHS * repeats)
        metrics = assert_matches_log(sonde, first, second, on_host)
        for site in (first, second):
            assert counted(metrics, container_id=site.container.id) == site.counts()

        # The probes were attached through the first container's overlay, and must outlive it.
        assert not first.container.layers_are_free()
        first.stop()
        on_host.stop()
        nginx.every_route(second)
        wait_until(lambda: counted(sonde.metrics(), container_id=second.container.id) == second.counts())
        assert sonde.log.count("watching /usr/sbin/nginx") == 1


@pytest.mark.parametrize("resolution", ["microsecond", "millisecond"])
def test_a_stopped_container_is_let_go_while_another_is_counted_exactly(cgroup, open_path, resolution):
    image = nginx.image("1.22", open_path / "image")
    with Daemon(["nginx"], cgroup, {"nginx.resolution": resolution}) as sonde:
        for stopped in nginx.replace_containers_under_load(sonde, cgroup, image, 4):
            wait_until(stopped.layers_are_free, "the overlay to go")
        assert sonde.log.count("nginx: watching") == 1


@pytest.mark.parametrize("probed", [True, False])
def test_a_bind_mount_is_let_go_once_its_processes_are_gone(cgroup, open_path, probed):
    binary, bound = nginx.install("1.22", open_path), open_path / "bound"
    if not probed:
        hide(binary, END)
    bound.mkdir()
    script = f"mount --bind {binary.parent} {bound} && echo && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes) as namespace:
        namespace.stdout.readline()
        inside = ["nsenter", "--mount", "--target", str(namespace.pid)]

        def unmount():
            return (
                subprocess.run([*inside, "umount", bound], capture_output=True, check=False).returncode == 0
            )

        with (
            Nginx(cgroup, binary=bound / "nginx", launcher=inside) as first,
            Daemon(["nginx"], cgroup) as sonde,
            Nginx(cgroup, binary=binary) as second,
        ):
            assert not unmount()
            first.stop()
            wait_until(unmount, "the mount to be free")
            wait_for_targets(sonde, probed, failed=not probed)
            second.get("/ok")
            assert sonde.metrics().total(REQUESTS) == probed


def test_a_binary_replaced_by_renaming_is_followed_and_the_deleted_one_let_go(cgroup, open_path):
    binary = nginx.install("1.22", open_path)
    with Nginx(cgroup, binary=binary) as old, Daemon(["nginx"], cgroup) as sonde:
        nginx.install("1.26", open_path)
        assert f"{binary} (deleted)" in kernel.open_files(sonde.pid)
        with Nginx(cgroup, binary=binary) as new:
            wait_for_targets(sonde, 2)
            old.stop()
            wait_until(lambda: f"{binary} (deleted)" not in kernel.open_files(sonde.pid))
            nginx.every_route(new)
            assert_matches_log(sonde, new)


def test_forks_by_name_and_others_by_setting(cgroup, open_path):
    watched = ("openresty", "tengine", "angie", "nginx-debug", "edge-1", "front", "linked")
    exporter = shutil.copy("/bin/sleep", open_path / "nginx-exporter")
    cgroup.popen([exporter, "600"])
    (open_path / "current").symlink_to(nginx.install("1.22", open_path, "linked"))
    settings = {"nginx.binaries": f"edge-*, {open_path}/sbin/front, {open_path}/current"}
    with Daemon(["nginx"], cgroup, settings) as sonde:
        for name in ("unlisted", *watched):
            with Nginx(cgroup, binary=nginx.install("1.22", open_path, name), workers=1) as site:
                if name in watched:
                    sonde.wait_for_log(rf"nginx: watching {site.binary} ")
                site.get("/ok")
        wait_for_targets(sonde, 0)
        assert sonde.metrics().total(REQUESTS) == len(watched)
        assert "unlisted" not in sonde.log
        assert "exporter" not in sonde.log


def test_nginx_started_through_the_dynamic_loader(cgroup):
    loader = re.search(r"interpreter: (.*)]", output("readelf", "-l", nginx.stock_binary("1.22")))[1]
    with Daemon(["nginx"], cgroup) as sonde, Nginx(cgroup, launcher=[loader]) as site:
        wait_for_targets(sonde, 1)
        nginx.every_route(site)
        assert_matches_log(sonde, site)


@pytest.mark.parametrize("resolution", ["microsecond", "millisecond"])
def test_without_a_layout_there_is_still_latency(cgroup, open_path, resolution):
    binary = nginx.install("1.22", open_path)
    hide(binary, "sent_http_cache_control")
    with (
        Nginx(cgroup, binary=binary) as site,
        Daemon(["nginx"], cgroup, {"nginx.resolution": resolution}) as sonde,
    ):
        began = time.monotonic()
        site.get("/sleep/200", "/dead")
        nginx.h2load(site, "tls", 1, paths=["/ok"], clients=1).wait()
        site.exchange(b"nonsense\r\n")  # has no start, and so no duration
        site.wait_for_log(4)
        metrics = sonde.metrics()
        assert counted(metrics) == {("unknown",) * 4: 3}
        assert 0.2 < metrics.total(f"{DURATION}_sum", status_class="unknown") < time.monotonic() - began
        assert metrics.lost("nginx") == {"unmatched": 1}
        for report in (sonde.log, doctor(cgroup)):
            assert re.search(r"latency only.*has no \$sent_http_cache_control", report)


def test_a_layout_that_requests_contradict_is_not_believed(cgroup, open_path):
    """Renames a variable to one of Tengine's, whose requests have one more field."""
    binary = nginx.install("1.22", open_path)
    patch(binary, b"\0upstream_response_time\0", b"\0request_time_usec\0\0\0\0\0\0")
    data = binary.read_bytes()
    entry = struct.pack("<QQ", len("upstream_response_time"), data.index(b"request_time_usec"))
    patch(binary, entry, struct.pack("<Q", len("request_time_usec")) + entry[8:])
    with Nginx(cgroup, binary=binary) as site, Daemon(["nginx"], cgroup) as sonde:
        site.get("/ok")
        sonde.wait_for_log("not laid out as its tables say")
        assert counted(sonde.metrics()) == {("unknown",) * 4: 1}


@pytest.mark.parametrize("where", ["symtab", "debug file"])
def test_symbols_that_are_not_exported(cgroup, open_path, where):
    image = nginx.image("1.22", open_path / "image")
    binary = image.directory / "usr/sbin/nginx"
    added = [f"--add-symbol={name}={symbols(binary)[name][0]},function,global" for name in (START, END)]
    hide(binary, START, END)
    if where == "symtab":
        output("objcopy", *added, binary)
    else:
        build_id = re.search(r"Build ID: (\w\w)(\w+)", output("readelf", "-n", binary))
        debug = image.add(binary, f"/usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug")
        output("objcopy", "--only-keep-debug", *added, debug)
    with Nginx(cgroup, image=image) as site, Daemon(["nginx"], cgroup) as sonde:
        nginx.every_route(site)
        assert_matches_log(sonde, site)
        assert "microsecond resolution" in sonde.log


def test_a_missing_symbol_is_named(cgroup, open_path):
    no_end, no_start = nginx.install("1.22", open_path), nginx.install("1.22", open_path, "angie")
    hide(no_end, END)
    hide(no_start, START)
    with (
        Nginx(cgroup, binary=no_end),
        Nginx(cgroup, binary=no_start) as site,
        Daemon(["nginx"], cgroup) as sonde,
    ):
        wait_for_targets(sonde, 1, failed=1)
        nginx.every_route(site)
        assert assert_matches_log(sonde, site).total("sonde_probe_set_up", set="nginx") == 1
        for report in (sonde.log, doctor(cgroup)):
            assert re.search(
                rf"{no_end}.*cannot find {END} in \.dynsym, \.symtab or a separate debug", report
            )
            assert re.search(rf"{no_start}.*millisecond resolution.*need {START}", report)


def test_requests_that_never_end_are_reported(cgroup, open_path):
    """As if the function were inlined: its symbol leads to code that no request runs."""
    binary = nginx.install("1.22", open_path)
    exported = symbols(binary)
    patch(binary, struct.pack("<QQ", *exported[END]), struct.pack("<QQ", *exported["ngx_exec_new_binary"]))
    with Nginx(cgroup, binary=binary, workers=1) as site, Daemon(["nginx"], cgroup) as sonde:
        site.get(*["/ok"] * 20)
        sonde.wait_for_log("never seen to end")
        assert sonde.metrics().total(REQUESTS) == 0
        site.stop()
        wait_until(lambda: sonde.metrics().lost("nginx") == {"unmatched": 20}, "all 20 to be counted as lost")


def test_malformed_binaries_harm_nothing(cgroup, open_path):
    """The kernel runs a program whatever its section headers say."""
    original = nginx.stock_binary("1.22").read_bytes()
    (table,) = struct.unpack_from("<Q", original, 0x28)
    damage = [
        (0x28, struct.pack("<Q", 2**63)),  # e_shoff
        (0x3C, struct.pack("<H", 0)),  # e_shnum
        (0x3C, struct.pack("<H", 0xFFFF)),
        (table, b"\xff" * (len(original) - table)),
    ]
    with Daemon(["nginx"], cgroup) as sonde, Nginx(cgroup) as healthy:
        for offset, data in damage:
            binary = nginx.install("1.22", open_path)
            binary.write_bytes(original[:offset] + data + original[offset + len(data) :])
            with Nginx(cgroup, binary=binary, workers=1) as site:
                wait_for_targets(sonde, 1, failed=1)
                assert b" 200 " in site.get("/ok")
            wait_for_targets(sonde, 1)
        healthy.get("/absent")
        assert_matches_log(sonde, healthy)
