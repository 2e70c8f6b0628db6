"""The names of containers and pods, from their runtimes' files. Real Podman runs in a guest."""

import html
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import opens
from harness.fuse import Mirror
from harness.runtimes import Runtimes, new_id, write
from harness.sonde import Daemon, Trace, run
from harness.util import wait_until

INFO = "sonde_container_info"


@pytest.fixture
def runtimes(open_path):
    return Runtimes(open_path)


def info(sonde):
    return {sample.labels["container_id"]: sample.labels for sample in sonde.metrics().find(INFO)}


def wait_for_info(sonde, *containers):
    wanted = {labels["container_id"]: labels for _, labels in containers}
    try:
        wait_until(lambda: info(sonde) == wanted, "the names")
    except TimeoutError:
        assert info(sonde) == wanted


def start(cgroup, *containers):
    return [cgroup.child(path) for path, _ in containers]


def as_user(runtimes, uid, container):
    """Moves a container into a user's slice."""
    path, labels = container
    os.chown(runtimes.directory / "homes/someone", 1234, 1234)
    return f"user.slice/user-{uid}.slice/user@{uid}.service/user.slice/{path.partition('/')[2]}", labels


def test_every_runtime_names_its_containers_in_metrics_and_records(cgroup, stage, runtimes):
    def one_of_each():
        return [
            runtimes.docker("web"),
            runtimes.docker_in_pod("app", "cart-1"),
            runtimes.containerd("app", "cart-2"),
            runtimes.containerd(None, "cart-3"),
            runtimes.nerdctl("cache"),
            runtimes.crio("app", "cart-4"),
            runtimes.podman("db"),
            runtimes.podman("job", "volatile-containers.json"),
            runtimes.kubelet("side-car", "cart-5"),
            runtimes.kubelet(None, "cart-6"),
        ]

    containers = [*one_of_each(), ("lxc.payload.mail", {"container_id": "mail", "container": "mail"})]
    start(cgroup, *containers)
    with (
        Daemon(["opens"], cgroup, runtimes.settings) as sonde,
        Trace("opens", "--cgroup", cgroup, "--json", *runtimes.options) as trace,
    ):
        containers += one_of_each()
        for place in start(cgroup, *containers):
            opens.mix(place, stage, 100)
        wait_for_info(sonde, *containers)
        assert "hunter2" not in sonde.metrics().text
    keys = ("container_id", "container", "pod_uid", "pod", "namespace")
    assert [[record[key] for key in keys] for record in trace.records()] == [
        [labels.get(key) for key in keys] for _, labels in containers for _ in range(100)
    ]
    assert "cannot read" not in sonde.log


def test_a_filter_takes_a_name_a_pod_or_an_id(cgroup, stage, runtimes):
    named = runtimes.docker("db", "1" + new_id()[1:])
    lookalike = runtimes.docker("other", "db" + new_id()[2:])
    containers = [named, lookalike, runtimes.containerd("app", "cart-1")]
    places = start(cgroup, *containers)

    def trace(wanted):
        return Trace("opens", "--cgroup", cgroup, "--json", "--container", wanted, *runtimes.options)

    with (
        trace("db") as by_name,
        trace("cart-1") as by_pod,
        trace(lookalike[1]["container_id"][:6]) as by_id,
        trace("othre") as later,
    ):
        for place in places + start(cgroup, runtimes.docker("othre")):
            opens.mix(place, stage, 100)
    for traced, name in ((by_name, "db"), (by_pod, "app"), (by_id, "other"), (later, "othre")):
        assert [record["container"] for record in traced.records()] == [name] * 100
    assert 'did you mean "other"' in later.log


def test_a_name_may_come_late_change_and_outlive_its_files(cgroup, runtimes):
    full_id = new_id()
    place = cgroup.child(f"system.slice/docker-{full_id}.scope")
    first = runtimes.docker("first")
    start(cgroup, first)
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, first)
        wait_for_info(sonde, first, runtimes.docker("late", full_id))
        renamed = runtimes.docker("renamed", full_id)
        assert sonde.reload()
        wait_for_info(sonde, first, renamed)

        shutil.rmtree(runtimes.directory / "docker")
        place.remove()
        assert sonde.reload()
        last = runtimes.docker("last")
        start(cgroup, last)
        wait_for_info(sonde, first, renamed, last)


def test_a_home_names_only_the_containers_of_its_user(cgroup, runtimes):
    store, docker = "homes/someone/.local/share/containers/storage", "homes/someone/.local/share/docker"
    own = [
        as_user(runtimes, 1234, runtimes.podman("mine", root=store)),
        as_user(runtimes, 1234, runtimes.docker("mine-too", root=docker)),
    ]
    start(cgroup, as_user(runtimes, 1235, runtimes.podman("theirs", root=store)), *own)
    start(cgroup, runtimes.podman("roots", root=store))
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, *own)


BAD_FILES = {
    "cut short": ('{"Name": "/we', "it is not valid JSON"),
    "not JSON": ("\x01\x02 nothing", "it is not valid JSON"),
    "deep": ("[" * 10000, "it is not valid JSON"),
    "huge": ('{"Name": "/web", "x": "' + "x" * (9 << 20) + '"}', "it is too large"),
    "many objects": ('{"Name": "/web", "x": [' + "{}," * 1000000 + "{}]}", "it is too large"),
    "many values": ('{"Name": "/web", "x": [' + "0," * 1000000 + "0]}", "it is too large"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_in_the_log_and_costs_only_its_own_container(cgroup, runtimes, kind):
    content, cause = BAD_FILES[kind]
    full_id, good = new_id(), runtimes.docker("good")
    start(cgroup, runtimes.docker("bad", full_id), good)
    path = write(runtimes.docker_file(full_id), content)
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        sonde.wait_for_log(f"the container {full_id[:12]} has no name: cannot read {path}: {cause}")
        wait_for_info(sonde, good)
        peak_kib = int(Path(f"/proc/{sonde.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        assert sonde.sanitized or peak_kib < 64 << 10


def test_files_of_the_wrong_shape_or_kind_name_nothing(cgroup, runtimes):
    def docker_file():
        full_id = new_id()
        start(cgroup, runtimes.docker("bad", full_id))
        runtimes.docker_file(full_id).unlink()
        return runtimes.docker_file(full_id)

    for content in ("", "7", [], {"Name": 7, "Config": []}, {"Name": None, "Config": {"Labels": "x"}}):
        write(docker_file(), content)
    os.mkfifo(docker_file())
    docker_file().mkdir()
    docker_file().symlink_to(write(runtimes.directory / "outside.json", {"Name": "/outside"}))
    ids = [new_id() for _ in range(3)]
    shapes = [{"names": 7, "metadata": "{"}, {"names": [], "metadata": {}}, {"names": [[]], "metadata": "[]"}]
    stored = [
        7,
        None,
        [],
        {"id": 7},
        *({"id": each} | shape for each, shape in zip(ids, shapes, strict=True)),
    ]
    write(runtimes.directory / "storage/vfs-containers/containers.json", stored)
    write(runtimes.directory / "storage/zfs-containers/containers.json", {"id": ids[0]})
    for each in ids:
        cgroup.child(f"libpod-{each}.scope")
    good = runtimes.podman("good")
    start(cgroup, good)
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, good)


def test_a_hostile_name_stays_text_and_a_long_one_is_cut(cgroup, runtimes):
    hostile, (path, labels) = runtimes.docker('a"} 1\n\x1b[2J\\'), runtimes.docker("é" * 100000)
    start(cgroup, hostile, (path, labels))
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, hostile, (path, labels | {"container": "é" * 256}))


def test_at_the_cap_containers_that_have_exited_give_way(cgroup, runtimes):
    containers = [runtimes.docker(f"c{number}") for number in range(2010)]
    places = start(cgroup, *containers[:2000])
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, *containers[:2000])
        for place in places[100:120]:
            place.remove()
        start(cgroup, *containers[2000:])
        wait_for_info(sonde, *containers[:100], *containers[110:])


def test_files_that_only_another_user_may_read(cgroup, runtimes):
    container = runtimes.docker("web")
    start(cgroup, container)
    os.chown(runtimes.directory / "docker", 1234, 1234)
    (runtimes.directory / "docker").chmod(0o700)
    with Daemon(["opens"], cgroup, runtimes.settings) as sonde:
        wait_for_info(sonde, container)
    without = ["setpriv", "--bounding-set=-dac_read_search,-dac_override"]
    with Daemon(["opens"], cgroup, runtimes.settings, prefix=without) as sonde:
        sonde.wait_for_log("has no name: .*permission denied; sonde needs CAP_DAC_READ_SEARCH")


def test_a_hung_home_delays_no_other_name_nor_the_exit(cgroup, runtimes):
    def rootless(name):
        return as_user(
            runtimes, 1234, runtimes.podman(name, root="homes/someone/.local/share/containers/storage")
        )

    late = rootless("late")
    with Mirror(runtimes.directory / "homes", runtimes.directory / "mirror") as mirror:
        settings = runtimes.settings | {"names.homes": mirror.path / "*"}
        with Daemon(["opens"], cgroup, settings, prefix=mirror.launcher) as sonde:
            mirror.hang()
            start(cgroup, late)
            sonde.wait_for_log("does not answer")
            other = runtimes.docker("web")
            start(cgroup, other)
            wait_for_info(sonde, other)
            mirror.resume()
            wait_for_info(sonde, other, late)
            mirror.hang()
            start(cgroup, rootless("never"))
            sonde.wait_for_log("does not answer", 2)


def test_a_directory_must_be_a_full_path():
    result = run("check", "-c", "/dev/null", "-o", "names.docker=docker")
    assert (result.returncode, "full path" in result.stderr) == (2, True)


def test_the_status_page_shows_the_scope(cgroup):
    scope = cgroup.child("a<b>")
    with Daemon(["opens"], scope) as sonde:
        (shown,) = re.findall("Watching only the cgroup <b>([^<]*)</b>", sonde.get("/")[2].decode())
    assert html.unescape(shown) == str(scope)
