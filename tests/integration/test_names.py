"""The names of cgroups: other runtimes, the table's limit, and the filters of a trace."""

import signal

import pytest

from harness import opens
from harness.sonde import Daemon, Trace
from harness.util import wait_until

OPENS = "sonde_file_opens_total"
ALLOCATION = "0a1b2c3d-1111-2222-3333-444455556666"
CONTAINERS = {
    "lxc.payload.web/system.slice/nginx.service": "web",
    "lxc.payload.web2/system.slice/nginx.service": "web2",
    "machine.slice/machine-my\\x2ddb.scope/payload": "my-db",
    "machine.slice/systemd-nspawn@mail.service/payload/init.scope": "mail",
    f"nomad.slice/share.slice/{ALLOCATION}.redis.scope": "0a1b2c3d.redis",
}


def test_containers_that_have_names(cgroup, stage):
    places = [cgroup.child(path) for path in CONTAINERS]
    with (
        Daemon(["opens"], cgroup) as sonde,
        Trace("opens", "--cgroup", cgroup, "--json", "--container", "web") as trace,
    ):
        for place in places:
            opens.mix(place, stage, 100)
        counted = sonde.metrics().by(OPENS, "unit", "container_id")
    assert counted == {(None, name): 100 for name in CONTAINERS.values()}
    assert [record["container_id"] for record in trace.records()] == ["web"] * 100
    assert "is running" not in trace.log


@pytest.mark.parametrize(
    ("option", "wanted", "path", "warning"),
    [
        ("--unit", "ngnix", "ngnix.service", 'no unit "ngnix" is running.*did you mean "nginx.service"'),
        ("--container", "wbe", "lxc.payload.wbe", 'no container "wbe" is running.*did you mean "web"'),
        ("--container", "abc", "abc" + "0" * 61, 'no container "abc" is running'),
        ("--unit", "nginx", "nginx.service", None),
    ],
)
def test_a_filter_that_matches_nothing_yet_warns_and_goes_on(cgroup, stage, option, wanted, path, warning):
    cgroup.child("nginx.service")
    cgroup.child("lxc.payload.web")
    with Trace("opens", "--cgroup", cgroup, "--json", option, wanted) as trace:
        assert trace.wait_for_log(warning) if warning else "is running" not in trace.log
        opens.mix(cgroup.child(path), stage, 100)
    assert len(trace.records()) == 100


@pytest.mark.parametrize("made_first", [True, False])
def test_cgroups_past_the_limit_are_counted_and_named_once_there_is_room(cgroup, stage, made_first):
    def make():
        return [cgroup.child(f"app{n}.service") for n in range(15)]

    def named():
        before = sonde.metrics().by(OPENS, "unit")
        for child in children:
            opens.mix(child, stage, 100)
        return sonde.metrics().by(OPENS, "unit") - before

    children = make() if made_first else []
    with Daemon(["opens"], cgroup, {"names.max_cgroups": 1 + 10}) as sonde:
        children = make()
        counted = named()
        assert counted.pop(None) == 5 * 100
        assert list(counted.values()) == [100] * 10
        assert sonde.metrics().lost("opens") == {"map_full": 5}
        sonde.wait_for_log("raise max_cgroups")

        for name in list(counted)[:5]:
            cgroup.child(name).remove()
        children = [child for child in children if child.path.exists()]
        wait_until(lambda: named() == {child.path.name: 100 for child in children}, "the names", interval=0.2)
        assert sonde.metrics().lost("opens") == {"map_full": 5}


def test_a_full_ring_loses_only_the_name_of_a_cgroup_that_has_gone_again(cgroup, stage):
    with Daemon(["opens"], cgroup) as sonde:
        for gone in (False, True):
            sonde.process.send_signal(signal.SIGSTOP)
            # A ring is 256 KiB, and there is one for each 16 CPUs.
            deep = cgroup.child("/".join(["x" * 200] * 4))
            for _ in range(2000):
                (deep.path / "filler").mkdir()
                (deep.path / "filler").rmdir()
            child = deep.child(f"gone-{gone}.service")
            opens.mix(child, stage, 100)
            if gone:
                child.remove()
            sonde.process.send_signal(signal.SIGCONT)
            metrics = sonde.metrics()
            assert metrics.lost("opens") == ({"map_full": 1} if gone else {})
    assert metrics.by(OPENS, "unit") == {"gone-False.service": 100, None: 100}


def test_a_removed_cgroup_gives_way_and_is_counted_if_it_is_missed(cgroup, stage):
    with Daemon(["opens"], cgroup, {"names.max_cgroups": 1 + 3}) as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        for n in range(5):
            with cgroup.child(f"job{n}.service") as child:
                opens.mix(child, stage, 100)
        sonde.process.send_signal(signal.SIGCONT)
        metrics = sonde.metrics()
    assert metrics.by(OPENS, "unit") == {None: 200} | {f"job{n}.service": 100 for n in (2, 3, 4)}
    assert metrics.lost("opens") == {"map_full": 2}
