"""Files from Debian packages that are not installed, from this suite or another one.

Each suite gets an apt state directory of its own, built from the machine's mirror setting, so the
machine's package lists and installed packages stay as they are. Results are cached.
"""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from pathlib import Path

from harness.util import command

CACHE = Path(os.environ.get("SONDE_TEST_CACHE", "/var/cache/sonde-tests"))
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@contextlib.contextmanager
def locked(name):
    """Keeps other test processes out of one part of the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f".{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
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
def _apt_options(suite):
    """Yields the options that point apt at fresh package lists of `suite` and nothing else.

    The lists are not kept: a mirror drops superseded files, so old lists lead to failed downloads.
    """
    uri = mirror(security=suite.endswith("-security"))
    with tempfile.TemporaryDirectory(prefix="sonde-apt-") as directory:
        state = Path(directory)
        (state / "lists/partial").mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {uri} {suite} main\n")
        settings = {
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


def unpack(suite, *packages, follow=None):
    """Returns a directory that holds the files of `packages` from `suite`.

    Dependencies are left out, except direct ones whose names match the regular expression `follow`.
    That reaches the current package behind a metapackage.

        nginx = unpack("trixie", "nginx") / "usr/sbin/nginx"
    """

    def build(root):
        with _apt_options(suite) as options, tempfile.TemporaryDirectory() as downloads:
            names = list(packages)
            if follow:
                listing = command("apt-cache", *options, "depends", "--important", *packages)
                depends = re.findall(r"Depends: (\S+)", listing)
                names += [name for name in depends if re.fullmatch(follow, name)]
            command("apt-get", *options, "download", *names, cwd=downloads)
            for deb in sorted(Path(downloads).glob("*.deb")):
                command("dpkg-deb", "--extract", deb, root)

    return cached("-".join(("deb", suite, *packages)), build)
