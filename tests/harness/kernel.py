"""The BPF programs, maps and files that a process holds."""

import contextlib
import ctypes
import json
import os
import platform
import re
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple


def held(pid, kind):
    """The kernel's details of each "prog", "map" or "link" that the process has open, by id."""
    found = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            details = dict(re.findall(r"(\w+):\s*(.*)", path.read_text()))
            if f"{kind}_type" in details and f"{kind}_id" in details:
                found[int(details[f"{kind}_id"])] = details
    return found


def machine_code(number):
    """The name of the program with this id, and what the kernel compiled it to."""
    libbpf, code = ctypes.CDLL("libbpf.so.1"), ctypes.create_string_buffer(1 << 20)
    # The start of struct bpf_prog_info, up to the end of the name.
    info = ctypes.create_string_buffer(struct.pack("16xI4xQ48x", len(code), ctypes.addressof(code)), 80)
    fd = libbpf.bpf_prog_get_fd_by_id(number)
    assert libbpf.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(ctypes.c_uint32(len(info)))) == 0
    os.close(fd)
    size, name = struct.unpack("16xI44x16s", info)
    return name.rstrip(b"\0").decode(), code[:size]


def uprobes_with_a_shared_stack(pid):
    """The names of its uprobe programs whose x86-64 code starts by finding a stack in the CPU's own area."""
    programs = [machine_code(n) for n, details in held(pid, "prog").items() if details["prog_type"] == "2"]
    assert programs and all(code for _, code in programs)
    # movabs r9, ADDRESS; add r9, gs:OFFSET
    return {name for name, code in programs if re.search(rb"(?s)\x49\xb9.{8}\x65\x4c\x03", code)}


class Uprobe(NamedTuple):
    file: str
    on_return: bool


def _bpf(command, attributes):
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    return ctypes.CDLL(None).syscall(number, command, attributes, len(attributes))


def _multi_link(number):
    """Debian 12's bpftool cannot show these."""
    get_fd_by_id, get_info = 30, 15
    if (fd := _bpf(get_fd_by_id, struct.pack("I", number))) < 0:
        return []
    path = ctypes.create_string_buffer(4096)
    info = ctypes.create_string_buffer(struct.pack("16xQ24xI12x", ctypes.addressof(path), len(path)))
    assert _bpf(get_info, struct.pack("IIQ", fd, len(info) - 1, ctypes.addressof(info))) == 0
    os.close(fd)
    count, flags = struct.unpack_from("52xII", info)
    return [Uprobe(Path(path.value.decode().removesuffix(" (deleted)")).name, bool(flags & 1))] * count


def _perf_events(pid):
    events = json.loads(subprocess.run(["bpftool", "-j", "perf"], capture_output=True, check=True).stdout)
    return [event for event in events if event["pid"] == pid]


def attachments(pid):
    """A set that changes when probes move: links' ids, and offsets, since 5.10's uprobes have no links."""
    return {*held(pid, "link"), *(("offset", event.get("offset")) for event in _perf_events(pid))}


def uprobes(pid):
    """The kernel's own list of those that the process holds. A perf event does not show its file's name."""
    kinds = [event["fd_type"] for event in _perf_events(pid)]
    found = [Uprobe("", kind == "uretprobe") for kind in kinds if kind in ("uprobe", "uretprobe")]
    for number, details in held(pid, "link").items():
        if details["link_type"].endswith("probe_multi"):
            found += _multi_link(number)
    return found


def tracepoints(pid):
    """The name of each that the process has a link to."""
    return [details["tp_name"] for details in held(pid, "link").values() if "tp_name" in details]


def open_files(pid):
    found = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            found.append(str(path.readlink()))
    return found


def sockets(pid):
    """Those that it has open, as "socket:[INODE]"."""
    return {name for name in open_files(pid) if name.startswith("socket:")}


def exists(kind, number):
    return subprocess.run(["bpftool", kind, "show", "id", str(number)], capture_output=True).returncode == 0


def hash_entries(pid):
    """How many entries each of its hash maps has, by name."""
    counts = {}
    for number in held(pid, "map"):
        shown = subprocess.run(["bpftool", "-j", "map", "show", "id", str(number)], capture_output=True)
        details = json.loads(shown.stdout)
        if "hash" in details.get("type", ""):
            dump = subprocess.run(["bpftool", "-j", "map", "dump", "id", str(number)], capture_output=True)
            counts[details["name"]] = counts.get(details["name"], 0) + len(json.loads(dump.stdout))
    return counts


def dump(pid, name):
    """The entries of the process's map of this name, each with its "key" and "value" decoded."""
    for number in held(pid, "map"):
        shown = subprocess.run(["bpftool", "-j", "map", "show", "id", str(number)], capture_output=True)
        if json.loads(shown.stdout).get("name") == name[:15]:
            listing = subprocess.run(["bpftool", "-j", "map", "dump", "id", str(number)], capture_output=True)
            return [entry["formatted"] for entry in json.loads(listing.stdout)]
    raise LookupError(f"{pid} has no map {name}")


def bpftool(*arguments):
    argv = ["/usr/sbin/bpftool", "--json", *map(str, arguments)]
    return json.loads(subprocess.run(argv, capture_output=True, check=False).stdout)


def map_ids(pid):
    """The maps that a process holds, by name."""
    return {bpftool("map", "show", "id", n).get("name"): n for n in held(pid, "map")}


def map_entries(pid, name):
    return bpftool("map", "dump", "id", map_ids(pid)[name])
