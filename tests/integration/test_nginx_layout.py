"""Every offset that sonde derives from a stripped nginx, against the compiler's own for that build."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

from harness import debs, kernel, nginx
from harness.sonde import Daemon
from harness.util import command

SUITES = {"1.18": "bullseye", "1.22": "bookworm", "1.26": "trixie"}

# Each member of struct nginx_layout, and what it stands for.
MEANINGS = {
    "start": "REQUEST(start_sec)",
    "method": "REQUEST(method)",
    "request_line": "REQUEST(request_line)",
    "client_uri": "REQUEST(unparsed_uri)",
    "status": "REQUEST(headers_out.status)",
    "error_status": "REQUEST(err_status)",
    "server_name": "offsetof(ngx_http_core_srv_conf_t, server_name)",
    "size": "REQUEST(err_status) + 8",
    "request_length": "REQUEST(request_length)",
    "protocol": "REQUEST(http_protocol)",
    "headers": "REQUEST(headers_in.headers)",
    "sent": "CONNECTION(sent)",
    "client": "CONNECTION(addr_text)",
    "upstream": "REQUEST(upstream)",
    "tries": "REQUEST(upstream_states)",
    "group": "offsetof(ngx_http_upstream_t, upstream)",
    "cache_status": "cache_status()",
}
# What the probes take to be the same in every build.
ASSUMED = (
    "REQUEST(connection) == 8 && REQUEST(srv_conf) == 32 && REQUEST(loc_conf) == 40",
    "REQUEST(start_msec) == REQUEST(start_sec) + 8",
    "REQUEST(http_version) == REQUEST(method) + 8",
    "REQUEST(method_name) == REQUEST(unparsed_uri) + 16",
    "REQUEST(main) == REQUEST(unparsed_uri) + 56 || REQUEST(main) == REQUEST(unparsed_uri) + 72",
    "CONNECTION(listening) == 64 && CONNECTION(sent) == 72",
    "offsetof(ngx_http_core_loc_conf_t, name) == 0",
    "TRY(status) == 0 && TRY(response_time) == 8 && TRY(connect_time) == 16 && TRY(header_time) == 24",
    "TRY(peer) == 64 && sizeof(ngx_http_upstream_state_t) == 72",
    "GROUP(flags) == 40 && GROUP(host) == 48 && GROUP(port) == 80 && GROUP(no_port) == 88",
    "NGX_HTTP_UPSTREAM_CREATE == 1",
    "offsetof(ngx_list_t, part) == 8 && offsetof(ngx_list_t, size) == 32",
    "offsetof(ngx_table_elt_t, value) == 24 && offsetof(ngx_table_elt_t, lowcase_key) == 40",
)
PROGRAM = """
#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>
#define REQUEST(member) offsetof(ngx_http_request_t, member)
#define CONNECTION(member) offsetof(ngx_connection_t, member)
#define TRY(member) offsetof(ngx_http_upstream_state_t, member)
#define GROUP(member) offsetof(ngx_http_upstream_srv_conf_t, member)
size_t cache_status(void) {
#if (NGX_HTTP_CACHE)
    static ngx_http_upstream_t upstream = { .cache_status = 7 };
    return (char *)memchr(&upstream, 0x70, sizeof(upstream)) - (char *)&upstream;
#else
    return 0;
#endif
}
int main(void) { %s }
"""


def configure(tree, version, options):
    shutil.copytree(debs.source(SUITES[version], "nginx"), tree, dirs_exist_ok=True)
    command("./configure", *options, cwd=tree)


def stock_headers(version):
    """The source of Debian's package, configured as its binary was. Dynamic modules change no structure."""

    def build(tree):
        argv = [*nginx.environment(version), nginx.stock_binary(version), "-V"]
        shown = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
        options = shlex.split(shown.partition("configure arguments:")[2])
        configure(tree, version, [each for each in options if not re.search("dynamic|-opt=", each)])

    return debs.cached(f"nginx-headers-{version}", build)


def by_the_compiler(tree, directory):
    checks = "".join(f'_Static_assert({each}, "{each}");' for each in ASSUMED)
    prints = "".join(f'printf("%zu ", (size_t)({each}));' for each in MEANINGS.values())
    includes = [f"-I{path}" for path in (tree / "objs", *tree.glob("src/**/"))]
    command("gcc", *includes, "-xc", "-", "-o", directory / "offsets", input=PROGRAM % (checks + prints))
    return dict(zip(MEANINGS, map(int, command(directory / "offsets").split()), strict=True))


def by_sonde(cgroup, launcher, binary, directory):
    """The layout that the probes were loaded with."""
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; error_log stderr; events {{}}"
    )
    server = cgroup.popen([*launcher, binary, "-p", directory, "-c", directory / "nginx.conf"])
    try:
        with Daemon(["nginx"], cgroup) as sonde:
            nginx.wait_for_targets(sonde, 1)
            (constants,) = kernel.dump(sonde.pid, "requests.rodata")
    finally:
        server.kill()
        server.wait()
    (layout,) = (each["layout"] for each in constants["value"][".rodata"] if "layout" in each)
    (clock,) = re.findall(r"(\w+) \w ngx_cached_time\n", command("nm", "-D", binary))
    assert layout.pop("clock") == int(clock, 16)
    return layout


@pytest.mark.parametrize(
    "version", [pytest.param(each, marks=() if each == "1.26" else pytest.mark.long) for each in SUITES]
)
def test_debians_builds(cgroup, tmp_path, version):
    derived = by_sonde(cgroup, nginx.environment(version), nginx.install(version, tmp_path), tmp_path)
    assert derived == by_the_compiler(stock_headers(version), tmp_path)


BUILDS = {
    "bare": (
        "1.18",
        "--without-http-cache --without-pcre --without-http_rewrite_module --without-http_gzip_module",
    ),
    "streams": ("1.26", "--with-stream --with-http_ssl_module --with-cc=clang"),
}


@pytest.mark.long
@pytest.mark.parametrize("name", BUILDS)
def test_builds_with_other_options(cgroup, tmp_path, name):
    """Without --with-compat, the structures have only the members of the modules that are built."""
    version, options = BUILDS[name]

    def build(tree):
        configure(tree, version, [*options.split(), "--error-log-path=stderr", "--with-cc-opt=-w"])
        command("make", f"-j{os.cpu_count()}", cwd=tree, timeout=600)

    tree = debs.cached(f"nginx-built-{name}", build)
    command("strip", "-o", tmp_path / "nginx", tree / "objs/nginx")
    assert by_sonde(cgroup, [], tmp_path / "nginx", tmp_path) == by_the_compiler(tree, tmp_path)
