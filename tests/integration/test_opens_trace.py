"""`sonde trace opens`: paths, filters and output."""

import datetime
import json
import os
import signal
import struct
import subprocess
import time
from collections import Counter

import pytest

from harness import opens
from harness.sonde import Trace
from harness.util import SONDE, TIMEOUT, free_port, wait_until, workload

PRELUDE = """
import ctypes, os, threading
libc = ctypes.CDLL(None)
def attempt(name, directory=-100): return libc.openat(directory, os.fsencode(name), 0)
def rename(name): libc.prctl(15, name.encode())
rename("subject")
"""


def python(script):
    return ["/usr/bin/python3", "-BISc", PRELUDE + script]


def traced(cgroup, script, *options, prefix=(), **run_options):
    """The records of the opens that `script` makes."""
    with Trace("opens", "--cgroup", cgroup, "--json", "-n", "subject", *options) as trace:
        cgroup.run([*prefix, *python(script)], **run_options)
    return trace.records()


def test_every_route_has_its_path_flags_and_result(cgroup, stage):
    with Trace("opens", "--cgroup", cgroup, "--json") as trace:
        cgroup.run([workload("opener"), "mix", 70], cwd=stage)
        cgroup.run([workload("opener32")], cwd=stage, input=struct.pack("I", 20))
    records = trace.records()
    assert Counter((record["comm"], record["syscall"]) for record in records) == {
        **{("opener", name): 10 for name in ("creat", "openat", "openat2")},
        **{("opener", name): 20 for name in ("open", "io_uring")},
        **{("opener32", name): 5 for name in ("open", "creat", "openat", "openat2")},
    }
    for number, record in enumerate(records):
        path, error = ("present", None) if number % 10 else ("absent/file", "ENOENT")
        assert (record["path"], record["full_path"], record["error"]) == (path, f"{stage}/{path}", error)
        assert record["real_path"] == (None if error else f"{stage}/present")
        assert (record["fd"] == -1) == bool(error)
        assert record["flags"] & 0o7777 == (0o1101 if record["syscall"] == "creat" else 0)
    assert records[1]["flag_names"] == "O_WRONLY|O_CREAT|O_TRUNC"


def test_a_record_says_who_and_when(cgroup):
    script = """
def work():
    rename("helper")
    print(os.getpid(), threading.get_native_id(), attempt("/dev/null"))
os.setuid(1234)
threading.Thread(target=work).start()
"""
    with Trace("opens", "--cgroup", cgroup, "--json", "-n", "helper") as trace:
        started = time.time()
        pid, tid, fd = map(
            int, cgroup.child("a.service").run(python(script), capture_output=True).stdout.split()
        )
        ended = time.time()
    record = trace.records()[0]
    assert started <= datetime.datetime.fromisoformat(record.pop("time")).timestamp() <= ended
    assert record == {
        **{"set": "opens", "pid": pid, "tid": tid, "uid": 1234, "comm": "subject", "thread": "helper"},
        **{"unit": "a.service", "container_id": None, "pod_uid": None, "syscall": "openat", "fd": fd},
        **{"container": None, "pod": None, "namespace": None},
        **{"error": None, "path": "/dev/null", "full_path": "/dev/null", "truncated": False},
        **{"flags": 0, "flag_names": "O_RDONLY", "real_path": "/dev/null"},
    }


def test_an_nginx_reload_shows_its_files_in_both_processes(cgroup, open_path):
    (open_path / "conf.d").mkdir()
    (open_path / "conf.d/site.conf").write_text(f"server {{ listen 127.0.0.1:{free_port()}; }}")
    (open_path / "nginx.conf").write_text(
        "pid pid; events {} http { access_log off; include conf.d/*.conf; }"
    )
    nginx = ["nginx", "-p", open_path, "-c", open_path / "nginx.conf", "-e", "error.log"]
    cgroup.run(nginx)
    master = wait_until(lambda: (open_path / "pid").exists() and (open_path / "pid").read_text().strip())
    with Trace("opens", "--cgroup", cgroup, "-n", "nginx") as trace:
        signaller = cgroup.popen([*nginx, "-s", "reload"])
        wait_until(lambda: trace.output.count("site.conf") == 2, "the master to reload")
    header, *rows = (line.split() for line in trace.output.splitlines())
    assert header == ["PID", "COMM", "FD", "ERR", "PATH"]
    seen = {(row[0], row[1], row[4]) for row in rows}
    for pid in (master, str(signaller.pid)):
        assert {(pid, "nginx", f"{open_path}/{name}") for name in ("nginx.conf", "conf.d/site.conf")} <= seen


def test_a_name_in_a_page_that_was_never_touched(cgroup, stage):
    (stage / "holder").write_text(f"{stage}/present")
    with Trace("opens", "--cgroup", cgroup, "--json") as trace:
        cgroup.run([workload("opener"), "untouched", "holder"], cwd=stage)
    assert [record["path"] for record in trace.records()] == ["holder", f"{stage}/present"]


def test_an_io_uring_open_that_fails_in_preparation_has_its_name(cgroup, stage):
    with Trace("opens", "--cgroup", cgroup, "--json", "-x") as trace:
        cgroup.run([workload("opener"), "uring"], cwd=stage)
    assert [(r["full_path"], r["error"]) for r in trace.records()] == [(f"{stage}/unprepared", "EINVAL")]


def test_paths_are_whole_up_to_path_max(cgroup):
    whole, beyond, unreadable, empty = traced(
        cgroup, 'attempt("/x" * 2047 + "y"); attempt("/x" * 3000); libc.openat(-100, 1, 0); attempt("")'
    )
    assert (whole["path"], whole["full_path"], whole["truncated"]) == (*["/x" * 2047 + "y"] * 2, False)
    assert (len(beyond["path"]), beyond["truncated"], beyond["error"]) == (4095, True, "ENAMETOOLONG")
    assert (unreadable["path"], unreadable["full_path"], unreadable["error"]) == (None, None, "EFAULT")
    assert (empty["path"], empty["full_path"]) == ("", None)


def test_the_real_path_is_the_one_that_the_kernel_gives(cgroup, stage):
    script = """
os.makedirs("a/b"); libc.mount(b"none", b"a/b", b"tmpfs", 0, None); os.mkdir("a/b/c")
os.symlink("a/b/c", "short"); os.symlink("new", "a/dangling"); os.symlink("/", "a/root")
held, (pipe, _) = attempt("present"), os.pipe()
os.makedirs("/".join(["d" * 200] * 19)); os.symlink("/".join(["d" * 200] * 19), "deep")
for name, flags in [
    ("short", 0), ("short/..", 0), ("short/../../dangling", os.O_CREAT), ("a/root", 0), ("deep", 0),
    ("short", os.O_PATH | os.O_NOFOLLOW), (f"/proc/self/fd/{held}", 0), (f"/proc/self/fd/{pipe}", 0),
]:
    print(os.readlink(f"/proc/self/fd/{os.open(name, flags)}"))
"""
    with (
        Trace("opens", "--cgroup", cgroup, "--json", "-n", "subject") as trace,
        Trace("opens", "--cgroup", cgroup, "--json", "/a/new$") as filtered,
    ):
        done = cgroup.run(["unshare", "-m", *python(script)], cwd=stage, capture_output=True, text=True)
    expected = [path if path.startswith("/") else None for path in done.stdout.splitlines()]
    assert [record["real_path"] for record in trace.records()] == [f"{stage}/present", *expected]
    assert [record["path"] for record in filtered.records()] == ["short/../../dangling"]


def test_a_backslash_is_shown_as_it_is_unless_it_would_read_as_an_escape(cgroup):
    with Trace("opens", "--cgroup", cgroup, "-n", "subject") as trace:
        cgroup.run(python(r"attempt(r'/\.php$'); attempt(r'/\n'); attempt('/\n')"))
    assert [line.split()[-1] for line in trace.output.splitlines()[1:]] == [r"/\.php$", r"/\\n", r"/\n"]


def test_full_path_follows_descriptors_mounts_and_roots(cgroup, stage):
    script = f"""
os.mkdir("outer"); libc.mount(b"none", b"outer", b"tmpfs", 0, None)
os.makedirs("outer/a/inner"); libc.mount(b"none", b"outer/a/inner", b"tmpfs", 0, None)
directory, plain = attempt("outer/a/inner"), attempt("present")
attempt("wanted-1", directory)
attempt(".././/wanted-2", directory)
attempt("/wanted-3", directory)
attempt("wanted-4", 999)
attempt("wanted-5", plain)
libc.syscall(437, directory, b"/wanted-6", (ctypes.c_uint64 * 3)(0, 0, 0x10), ctypes.c_size_t(24))
os.chdir(directory)
for _ in range(1500): os.mkdir("d"); os.chdir("d")
attempt("wanted-7")
os.chroot("{stage}/outer"); os.chdir("/a")
attempt("wanted-8")
"""
    inner = f"{stage}/outer/a/inner"
    assert [
        r["full_path"] for r in traced(cgroup, script, "wanted", prefix=["unshare", "-m"], cwd=stage)
    ] == [
        *(f"{inner}/wanted-1", f"{stage}/outer/a/wanted-2", "/wanted-3", None, None, f"{inner}/wanted-6"),
        *(f"{inner}{'/d' * 1500}/wanted-7", "/a/wanted-8"),
    ]


FILTERED = """
def thread():
    rename("side-thread"); print(threading.get_native_id(), flush=True); ready.wait(); attempt("/thread")
ready = threading.Event(); side = threading.Thread(target=thread); side.start()
input(); ready.set(); side.join()
attempt("/dev/null")
if os.fork() == 0:
    rename("child"); os.setuid(4321); attempt("/proc/1/environ"); os._exit(0)
os.wait()
"""


def test_filters(cgroup):
    unit = cgroup.child("one.service")
    subject = unit.popen(python(FILTERED), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    tid = subject.stdout.readline().strip()
    thread, main, child = "/thread", "/dev/null", "/proc/1/environ"
    cases = {
        ("-p", subject.pid): [thread, main],
        ("-L", tid): [thread],
        ("-u", 4321): [child],
        ("-u", "root"): [thread, main],
        ("-n", "ubj"): [thread, main],
        ("-n", "e-threa"): [thread],
        ("-n", "subjects"): [],
        ("-x",): [thread, child],
        ("--error", "eacces,EPERM"): [child],
        ("^/(dev|proc)/",): [main, child],
        ("--unit", "one"): [thread, main, child],
        ("--unit", "on"): [],
        ("--container", "abc"): [],
    }
    traces = {case: Trace("opens", "--cgroup", cgroup, "--json", *case) for case in cases}
    subject.communicate("\n")
    assert {case: [r["path"] for r in trace.stop().records()] for case, trace in traces.items()} == cases


def test_pids_are_those_of_the_namespace_that_sonde_is_in(cgroup, stage):
    script = f"""
{SONDE} trace opens --cgroup {cgroup} --json /marker >out 2>err & sonde=$!
until grep -q Tracing err; do kill -0 $sonde || {{ cat err; exit 1; }}; sleep 0.05; done
sh -c 'echo $$ >own; echo $$ >{cgroup}/cgroup.procs; true </marker-own' 2>&-
sh -c 'echo $$ >parent; echo $$ >{cgroup}/cgroup.procs; exec unshare -pf cat /marker-nested' 2>&-
kill $sonde; wait $sonde
"""
    subprocess.run(
        ["unshare", "-pf", "--mount-proc", "--kill-child", "sh", "-c", script],
        cwd=stage,
        check=True,
        timeout=TIMEOUT,
    )
    own, nested = map(json.loads, (stage / "out").read_text().splitlines())
    assert own["pid"] == own["tid"] == int((stage / "own").read_text())
    assert nested["pid"] == int((stage / "parent").read_text()) + 1


def test_hostile_names_stay_text(cgroup):
    script = r'rename("subject\x1b[2J"); attempt(b"/a\n\x1b]0;b\x07\xff\\\"\xc2\x9b")'
    with Trace("opens", "--cgroup", cgroup, "-T", "-n", "subject") as table:
        (record,) = traced(cgroup, script)
    header, row = table.output.splitlines()
    assert header.split()[0] == "TIME"
    assert row.split()[2:] == [r"subject\x1b[2J", "-1", "ENOENT", r"/a\n\x1b]0;b\x07\xff\"\xc2\x9b"]
    assert record["path"] == '/a\n\x1b]0;b\x07\ufffd\\"\x9b'


def test_the_duration_ends_it(cgroup):
    with Trace("opens", "--cgroup", cgroup, "-d", "0.2") as trace:
        assert trace.process.wait(TIMEOUT) == 0
    assert len(trace.log.splitlines()) == len(trace.output.splitlines()) == 1


def test_a_closed_pipe_ends_it_quietly(cgroup):
    with Trace("opens", "--cgroup", cgroup, stdout=subprocess.PIPE) as trace:
        assert trace.process.stdout.readline().startswith(b"PID")
        trace.process.stdout.close()
        assert trace.process.wait(TIMEOUT) == 0
    assert len(trace.log.splitlines()) == 1


@pytest.mark.parametrize(("count", "loses"), [(5000, False), (100_000, True)])
def test_a_slow_reader_gets_whole_lines_and_the_rest_is_counted(cgroup, stage, count, loses):
    with Trace("opens", "--cgroup", cgroup, "--json", stdout=subprocess.PIPE) as trace:
        opens.mix(cgroup, stage, count)
        os.kill(trace.pid, signal.SIGINT)
        records = [json.loads(line) for line in trace.process.stdout]
        assert trace.process.wait(TIMEOUT) == 0
    lost = sum(int(line.split()[0]) for line in trace.log.splitlines() if "lost" in line)
    assert bool(lost) == loses
    assert len(records) + lost == count
    times = [record["time"] for record in records]
    assert times == sorted(times)


def test_a_file_gets_a_burst_that_is_more_than_may_wait_for_a_reader(cgroup):
    with Trace("opens", "--cgroup", cgroup, "--json", "-n", "subject", "-o", "opens.ring_size=64M") as trace:
        os.kill(trace.pid, signal.SIGSTOP)
        cgroup.run(python("for _ in range(6000): attempt('/absent' * 570)"))
    assert Counter(record["path"] for record in trace.records()) == {"/absent" * 570: 6000}, trace.log
