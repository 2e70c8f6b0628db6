"""The BPF maps of a sonde that the test started, to look into them or to take up their room."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

from .util import command, wait_until

NAME_BYTES = 15


def maps_of(sonde, name=""):
    """bpftool's description of each of its maps whose name starts so."""
    ids = set()
    for path in Path(f"/proc/{sonde.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            ids.update(re.findall(r"^map_id:\s*(\d+)", path.read_text(), re.MULTILINE))
    # One that sonde has dropped meanwhile is an error, which has no name.
    shown = [json.loads(command("sh", "-c", f"bpftool -j map show id {each} || :")) for each in sorted(ids)]
    return [each for each in shown if each.get("name", "?").startswith(name[:NAME_BYTES]) and "id" in each]


def _batch(lines):
    command("bpftool", "batch", "file", "-", input="".join(f"{line}\n" for line in lines))


def _number(value, size):
    return "hex " + value.to_bytes(size, "little").hex(" ")


def _update(table, key, value):
    key, value = _number(key, table["bytes_key"]), _number(value, table["bytes_value"])
    return f"map update id {table['id']} key {key} value {value}"


@contextlib.contextmanager
def filled(sonde, name, release=True, whole=False):
    """Over the block, the test's own entries, under keys that nothing has, take a hash map's free room.

    With `whole` they take every place, as soon as the entries that come and go have gone.
    """
    [table] = maps_of(sonde, name)
    taken = 0 if whole else len(json.loads(command("bpftool", "-j", "map", "dump", "id", table["id"])))
    keys = range(0xF0000000, 0xF0000000 + table["max_entries"] - taken)
    lines = "".join(f"{_update(table, key, 0)}\n" for key in keys)

    def fill():
        argv = ["bpftool", "batch", "file", "-"]
        done = subprocess.run(argv, input=lines, text=True, capture_output=True, check=not whole)
        return done.returncode == 0

    wait_until(fill, f"all of {name} to be free")
    yield
    if release:
        _batch(f"map delete id {table['id']} key {_number(key, table['bytes_key'])}" for key in keys)


def _set_claims(table, claims):
    """A slot can be too large for bpftool's command line."""
    libbpf = ctypes.CDLL("libbpf.so.1")
    values = (
        claims.to_bytes(8, "little").rjust(table["bytes_value"], b"\0") * libbpf.libbpf_num_possible_cpus()
    )
    fd = libbpf.bpf_map_get_fd_by_id(table["id"])
    for slot in range(table["max_entries"]):
        assert libbpf.bpf_map_update_elem(fd, slot.to_bytes(4, "little"), values, ctypes.c_uint64(0)) == 0
    os.close(fd)


@contextlib.contextmanager
def scratch_taken(table):
    """Over the block, each slot of a SONDE_SCRATCH() is claimed, so the programs that need one do nothing."""
    _set_claims(table, 1)
    yield
    _set_claims(table, 0)
