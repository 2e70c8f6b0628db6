"""`sonde check` refuses what `sonde run` refuses, in the same words, and passes what it takes."""

import socket

import pytest

from harness import sonde
from harness.sonde import SETS, Daemon
from harness.util import command

# In a network namespace of its own, which has no address at all.
ISOLATED = ["unshare", "--net"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("secrets")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sonde"
    for name in ("a", "b"):
        command("openssl", *request.split(), "-keyout", f"{name}.key", "-out", f"{name}.crt", cwd=directory)
    locking = "pkey -in a.key -aes128 -passout pass:word -out locked.key"
    command("openssl", *locking.split(), cwd=directory)
    (directory / "empty").touch()
    (directory / "words").write_text("no colon\n")
    (directory / "login").write_text("ann:secret\n")
    return directory


def tls(certificate, key):
    return {"daemon.tls_certificate_file": certificate, "daemon.tls_key_file": key}


REFUSED = {
    "no such cgroup": {"daemon.cgroup": "absent"},
    "not a cgroup": {"daemon.cgroup": "."},
    "no login file": {"daemon.basic_auth_file": "absent"},
    "an empty login file": {"daemon.basic_auth_file": "empty"},
    "a login with no password": {"daemon.basic_auth_file": "words"},
    "a directory for a login": {"daemon.basic_auth_file": "."},
    "no certificate": tls("absent", "a.key"),
    "not a certificate": tls("words", "a.key"),
    "the two swapped": tls("a.key", "a.crt"),
    "another certificate's key": tls("a.crt", "b.key"),
    "a key with a passphrase": tls("a.crt", "locked.key"),
    "an address that is not here": {"daemon.listen": "[::1]:0"},
    "a character device": {"io.devices": "/dev/null"},
}


@pytest.mark.parametrize("fault", REFUSED)
def test_what_run_refuses_check_refuses(cgroup, files, fault):
    arguments = [
        "-c",
        "/dev/null",
        *sonde.overrides(["io"], cgroup, {"daemon.listen": ":0"} | REFUSED[fault]),
    ]
    ran, checked = (sonde.run(name, *arguments, prefix=ISOLATED, cwd=files) for name in ("run", "check"))
    assert (ran.returncode, checked.returncode, checked.stdout) == (1, 1, "")
    (cause,) = checked.stderr.splitlines()
    assert cause in ran.stderr.splitlines()


def test_what_run_takes_check_passes_while_it_runs(cgroup, files):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        listen = f"127.0.0.1:{reserved.getsockname()[1]}"
    settings = tls(files / "a.crt", files / "a.key") | {
        "daemon.basic_auth_file": files / "login",
        "daemon.listen": listen,
        "io.devices": "later0, /dev/mapper/later",
        "mysql.tls_libraries": "/absent/libssl.so.3",
        "nginx.binaries": "/absent/proxy",
    }
    with Daemon(SETS, cgroup, settings) as daemon:
        checked = sonde.run("check", "-c", "/dev/null", *sonde.overrides(SETS, cgroup, settings))
        assert (checked.returncode, checked.stderr) == (0, "")
        assert "failed" not in daemon.wait_for_log("^ready: .*")[0]


def test_every_set_starts_with_the_least_that_check_passes(cgroup):
    def passes(key, value):
        return sonde.run("check", "-c", "/dev/null", "-o", f"{key}={value}").returncode == 0

    least, section = {}, None
    for line in sonde.run("check", "-c", "/dev/null").stdout.splitlines():
        name, _, value = line.partition(" = ")
        if line.startswith("["):
            section = line.strip("[]")
        elif value.rstrip("KMG").isdigit():
            key = f"{section}.{name}"
            least[key] = next((n for n in (0, *(1 << i for i in range(20))) if passes(key, n)), value)
    assert least["opens.ring_size"] == 4096
    with Daemon(SETS, cgroup, least) as daemon:
        assert daemon.metrics().total("sonde_probe_set_up") == len(SETS)


def test_with_no_set_enabled_it_warns():
    checked = sonde.run("check", "-c", "/dev/null", *sonde.overrides([], "/absent"))
    assert checked.returncode == 0
    assert "no probe set is enabled" in checked.stderr
    assert "cannot use the cgroup /absent" in checked.stderr
