"""Files from Debian packages that are not installed, from this suite or another one.

Each suite gets an apt state directory of its own, built from the machine's mirror setting, so the
machine's package lists and installed packages stay as they are. Results are cached.
"""

import contextlib
import fcntl
import os
import platform
import re
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path

from harness.util import command

CACHE = Path(os.environ.get("SONDE_TEST_CACHE", "/var/cache/sonde-tests"))
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


@contextlib.contextmanager
def locked(name, shared=False):
    """Keeps other test processes out of one part of the cache, or whatever else the name stands for."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def cached(name, build):
    """Returns the directory CACHE/name, filled by build(directory) the first time.

    The directory gets its name only once it is whole, so an interrupted run leaves nothing that a
    later run would trust.
    """
    final = CACHE / name
    with locked(name):
        if not final.exists():
            partial = CACHE / f".{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            partial.chmod(0o755)
            build(partial)
            partial.rename(final)
    return final


def mirror(security=False):
    """The address that this machine uses for Debian's archive, or for its security archive."""
    wanted = "Debian-Security" if security else "Debian"
    for line in command("apt-get", "indextargets", "--format", "$(LABEL)|$(REPO_URI)").splitlines():
        label, _, uri = line.partition("|")
        if label == wanted:
            return uri
    raise RuntimeError(f"apt knows no archive labelled {wanted}; run apt-get update first")


@contextlib.contextmanager
def _apt_options(*suites, architecture=NATIVE, kind="deb"):
    """Yields the options that point apt at fresh package lists of `suites` and nothing else.

    The lists are not kept: a mirror drops superseded files, so old lists lead to failed downloads.
    """
    sources = [
        f"{kind} [signed-by={KEYRING}] {mirror(security=suite.endswith('-security'))} {suite} main\n"
        for suite in suites
    ]
    with tempfile.TemporaryDirectory(prefix="sonde-apt-") as directory:
        state = Path(directory)
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text("".join(sources))
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::Status": state / "status",
            "Dir::Cache": state,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Acquire::GzipIndexes": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
            "APT::Sandbox::User": "root",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        command("apt-get", *options, "--error-on=any", "update")
        yield options


def unpack(suite, *packages, follow=None, architecture=NATIVE):
    """Returns a directory that holds the files of `packages` from `suite`.

    Dependencies are left out, except direct ones whose names match the regular expression `follow`.
    That reaches the current package behind a metapackage.

        nginx = unpack("trixie", "nginx") / "usr/sbin/nginx"
    """

    def build(root):
        with (
            _apt_options(suite, architecture=architecture) as options,
            tempfile.TemporaryDirectory() as downloads,
        ):
            names = list(packages)
            if follow:
                listing = command("apt-cache", *options, "depends", "--important", *packages)
                depends = re.findall(r"Depends: (\S+)", listing)
                names += [name for name in depends if re.fullmatch(follow, name)]
            command("apt-get", *options, "download", *names, cwd=downloads)
            for deb in sorted(Path(downloads).glob("*.deb")):
                command("dpkg-deb", "--extract", deb, root)

    kind = "deb" if architecture == "amd64" else f"deb-{architecture}"
    return cached("-".join((kind, suite, *packages)), build)


def source(suite, package):
    """Returns a directory that holds the source of `package` in `suite`, with Debian's patches."""

    def build(root):
        with _apt_options(suite, kind="deb-src") as options, tempfile.TemporaryDirectory() as downloads:
            command("apt-get", *options, "source", "--download-only", package, cwd=downloads)
            (description,) = Path(downloads).glob("*.dsc")
            root.rmdir()
            command("dpkg-source", "--no-copy", "--extract", description, root)

    return cached(f"source-{suite}-{package}", build)


def system(architecture, packages, suite="bookworm"):
    """Returns a directory that holds a suite's `packages` and all that they depend on.

    No package's scripts are run. It serves as a cross compiler's sysroot, and as a guest's programs.
    """

    def build(root):
        for name in ("bin", "sbin", "lib"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        with (
            _apt_options(suite, f"{suite}-security", architecture=architecture) as options,
            tempfile.TemporaryDirectory() as downloads,
        ):
            fetch = ["install", "-y", "--download-only", "--no-install-recommends"]
            command("apt-get", *options, f"-oDir::Cache::Archives={downloads}", *fetch, *packages)
            for deb in sorted(Path(downloads).glob("*.deb")):
                with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", deb], stdout=subprocess.PIPE) as files:
                    command("tar", "-x", "--keep-directory-symlink", "-C", root, stdin=files.stdout)
                assert files.returncode == 0, f"cannot unpack {deb.name}"
        # A linker would follow an absolute link out of the directory.
        for link in root.glob("usr/lib/*/*.so"):
            if link.is_symlink() and (target := link.readlink()).is_absolute():
                link.unlink()
                link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))

    contents = zlib.crc32(" ".join([suite, *sorted(packages)]).encode())
    return cached(f"system-{architecture}-{contents:08x}", build)


def runnable(suite, packages, programs):
    """Like system(), with the `programs` changed to use that directory's loader and libraries, so that they
    run here under their own names. Their code stays as it is."""
    root = system(NATIVE, packages, suite)
    (loader,) = root.glob("usr/lib/*/ld-linux*")
    with locked(root.name):
        for program in (root / name for name in programs):
            if command("patchelf", "--print-interpreter", program).strip() != str(loader):
                command("patchelf", "--force-rpath", "--set-rpath", loader.parent, program)
                command("patchelf", "--set-interpreter", loader, program)
    return root
