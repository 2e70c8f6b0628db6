"""HTTPS and basic authentication, and the warning for going without them."""

import base64
import re
import ssl
import urllib.error

import pytest

from harness import sonde
from harness.prometheus import Prometheus
from harness.sonde import Daemon
from harness.util import command

PASSWORD = "correct:horse battery"


def make_certificate(directory):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sonde"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command("openssl", *request.split(), *files.split(), cwd=directory)
    return ssl.create_default_context(cafile=directory / "cert.pem")


def login(credentials):
    return {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}


@pytest.fixture
def tls(tmp_path):
    make_certificate(tmp_path)
    return {"daemon.tls_certificate_file": tmp_path / "cert.pem", "daemon.tls_key_file": tmp_path / "key.pem"}


@pytest.fixture
def auth(tmp_path):
    (tmp_path / "login").write_text(f"prometheus:{PASSWORD}\n")
    return {"daemon.basic_auth_file": tmp_path / "login"}


def test_only_the_right_login_reads_anything(cgroup, auth):
    wrong = ["prometheus:", f"prometheus:{PASSWORD[:-1]}", f"prometheus:{PASSWORD}x", f"admin:{PASSWORD}", ""]
    with Daemon(["opens"], cgroup, auth) as daemon:
        for path in ("/metrics", "/"):
            for headers in [{}, {"Authorization": "Basic !!!"}, *map(login, wrong)]:
                status, reply, body = daemon.get(path, headers)
                assert (status, reply["WWW-Authenticate"][:5]) == (401, "Basic")
                assert b"opens" not in body
            status, _, body = daemon.get(path, login(f"prometheus:{PASSWORD}"))
            assert (status, b"opens" in body) == (200, True)
        assert [daemon.get(path)[0] for path in ("/-/healthy", "/-/ready")] == [200, 200]
    assert "horse" not in daemon.log


def test_prometheus_scrapes_over_tls_with_a_login(cgroup, tls, auth):
    job = {
        "scheme": "https",
        "tls_config": {"ca_file": str(tls["daemon.tls_certificate_file"])},
        "basic_auth": {"username": "prometheus", "password": PASSWORD},
    }
    with Daemon(["opens"], cgroup, tls | auth) as daemon, Prometheus([daemon.address], job=job) as prometheus:
        assert prometheus.value("sonde_probe_set_up") == 1


def test_a_reload_takes_a_renewed_certificate_and_password(cgroup, tmp_path, tls, auth):
    old = make_certificate(tmp_path)
    with Daemon(["opens"], cgroup, tls | auth) as daemon:
        assert daemon.get("/metrics", login(f"prometheus:{PASSWORD}"), old)[0] == 200
        new = make_certificate(tmp_path)
        auth["daemon.basic_auth_file"].write_bytes(b"prometheus:renewed\r\n")
        assert daemon.reload()
        assert daemon.get("/metrics", login("prometheus:renewed"), new)[0] == 200
        assert daemon.get("/metrics", login(f"prometheus:{PASSWORD}"), new)[0] == 401
        with pytest.raises(urllib.error.URLError, match="CERTIFICATE_VERIFY_FAILED"):
            daemon.get("/metrics", context=old)

        # Half way through a renewal, the key does not match the certificate.
        key = tls["daemon.tls_key_file"].read_bytes()
        make_certificate(tmp_path)
        tls["daemon.tls_key_file"].write_bytes(key)
        assert not daemon.reload()
        assert daemon.get("/metrics", login("prometheus:renewed"), new)[0] == 200


@pytest.mark.parametrize(
    ("setting", "content", "message"),
    [
        ("daemon.basic_auth_file", "", "login is empty"),
        ("daemon.basic_auth_file", "no-colon-secret\n", "login must hold one line, USER:PASSWORD"),
        ("daemon.basic_auth_file", None, "login: No such file"),
        ("daemon.tls_key_file", "not-a-key-secret\n", "must be PEM files"),
        ("daemon.tls_certificate_file", None, "cert.pem: No such file"),
    ],
)
def test_a_bad_secret_stops_the_start(cgroup, tls, auth, setting, content, message):
    settings = tls | auth | {"daemon.listen": "127.0.0.1:0"}
    if content is None:
        settings[setting].unlink()
    else:
        settings[setting].write_text(content)
    done = sonde.run("run", "-c", "/dev/null", *sonde.overrides(["opens"], cgroup, settings))
    assert done.returncode in (1, 2)
    assert message in done.stderr
    assert "serving" not in done.stderr and "-secret" not in done.stderr


def test_listening_beyond_loopback_warns_of_what_is_missing(cgroup, tls, auth):
    def missing(listen, settings):
        # In a network namespace of its own, "every address" reaches nobody.
        prefix = ["unshare", "--net"] if listen.startswith("0.") else []
        with Daemon(["opens"], cgroup, settings | {"daemon.listen": listen}, prefix=prefix) as daemon:
            return re.findall(r"beyond loopback, without ([^:]+):", daemon.log)

    assert missing("127.0.0.1:0", {}) == []
    assert missing("0.0.0.0:0", {}) == ["TLS or authentication"]
    assert missing("0.0.0.0:0", tls) == ["authentication"]
    assert missing("0.0.0.0:0", auth) == ["TLS"]
    assert missing("0.0.0.0:0", tls | auth) == []
