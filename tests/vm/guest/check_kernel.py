"""The guest is the machine that it is meant to be, and all the sets load on it together."""

import os
import platform
import re
import subprocess
from pathlib import Path

from harness import debs, guest, sonde


def test_kernel_is_the_one_asked_for():
    name = os.environ["SONDE_GUEST_KERNEL"]
    kernel = guest.ALL_KERNELS[name]
    assert platform.release().startswith(f"{name.partition('-')[0]}.")
    assert kernel.architecture == debs.NATIVE
    assert os.cpu_count() == kernel.cpus
    if "preempt=full" in kernel.arguments:
        subprocess.run(["mount", "-t", "debugfs", "debugfs", "/sys/kernel/debug"], check=False)
        assert "(full)" in Path("/sys/kernel/debug/sched/preempt").read_text()


def test_doctor_passes_every_set():
    doctor = sonde.run("doctor", "-c", "/dev/null", *sonde.overrides(sonde.SETS))
    assert [name for name in sonde.SETS if f"\n{name}: ok\n" not in doctor.stdout] == [], doctor
    assert doctor.returncode == 0
    hooks = dict(re.findall(r"^(\w+): ok\n  hooks +(\w+)", doctor.stdout, re.MULTILINE))
    version = tuple(map(int, platform.release().split(".")[:2]))
    assert hooks["mysql"] == hooks["postgres"] == ("sock_send_length" if version >= (6, 3) else "sys_exit")
    assert hooks["opens"] == ("fexit" if version >= (6, 0) else "sys_exit")
