"""Runs a command on another kernel, in an emulated QEMU guest with no network.

The guest's root is this machine's root, shared read-only, under an overlay in the guest's memory.
So it has every installed program, the checkout and the build at their usual paths, and nothing that
it writes reaches the host. tests/vm/init is the guest's side of this.

In an arm64 guest, a layer of arm64 programs (tests/builds/arm64-packages.txt) lies over this machine's.
"""

import dataclasses
import lzma
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from harness import debs
from harness.util import ROOT

BOOT_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
SPARE_DISKS = 2
SPARE_DISK_BYTES = 1 << 30
# Lines that the kernel prints when it has been harmed. A warning is one: it panics a host with panic_on_warn.
KERNEL_FAULTS = (
    "WARNING:",
    "BUG: kernel",
    "BUG: unable",
    "BUG: scheduling",
    "BUG: sleeping",
    "kernel BUG",
    "Oops",
    "Kernel panic",
    "general protection fault",
)


@dataclasses.dataclass(frozen=True)
class Kernel:
    suite: str
    package: str
    cpus: int = 1
    arguments: str = ""
    architecture: str = "amd64"


KERNELS = {
    "5.10": Kernel("bullseye-security", "linux-image-amd64"),
    "6.1": Kernel("bookworm-security", "linux-image-amd64"),
    "6.12": Kernel("bookworm-security", "linux-image-6.12-amd64", 2, "preempt=full"),
}
# This one needs a cross build: see tests/builds. Its pages are 16 KiB.
ARM64 = "6.12-arm64"
# CI has no time for this one. It gives BPF programs stacks of their CPU's, which the others do not.
RECENT = "6.18"
ALL_KERNELS = KERNELS | {
    RECENT: Kernel("trixie-backports", "linux-image-6.18.15+deb13-amd64", 2, "preempt=full"),
    ARM64: Kernel("trixie", "linux-image-arm64-16k", architecture="arm64"),
}

# For each architecture: the emulator, and the name of its serial port.
MACHINES = {
    "amd64": ("qemu-system-x86_64 -cpu Westmere", "ttyS0"),
    # Emulating SVE, or the standard algorithm of pointer authentication, is very slow.
    "arm64": ("qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off", "ttyAMA0"),
}


@dataclasses.dataclass
class Outcome:
    status: int | None  # None if the command never finished.
    output: str
    console: str

    @property
    def kernel_faults(self):
        return [line for line in self.console.splitlines() if any(f in line for f in KERNEL_FAULTS)]

    def __str__(self):
        if self.status is not None and not self.kernel_faults:
            return self.output
        return f"{self.output}\nThe guest failed. Its console ends:\n{self.console[-8000:]}"


def _decompress(path, data):
    if data.startswith(b"\xfd7zXZ"):
        path.write_bytes(lzma.decompress(data))
    elif data.startswith(b"\x28\xb5\x2f\xfd"):
        subprocess.run(["zstd", "-dqo", path], input=data, check=True)
    else:
        path.write_bytes(data)


def _kernel_payload(image):
    """The compressed ELF kernel inside a bzImage, which is much faster to unpack on the host."""
    setup_bytes = (image[0x1F1] + 1) * 512
    offset, length = struct.unpack_from("<II", image, 0x248)
    return image[setup_bytes + offset :][: length - 4]  # The last word is the unpacked size.


def arm64_system():
    """The programs of an arm64 guest, and the libraries to build for it."""

    def listed(path):
        return [line for line in (ROOT / path).read_text().splitlines() if not line.startswith("#")]

    libraries = [name for name in listed("packaging/build-packages.txt") if name.endswith("-dev")]
    return debs.system("arm64", listed("tests/builds/arm64-packages.txt") + libraries)


def _prepare(name):
    """Returns a directory with `vmlinux`, `modules` (all of them) and `boot` (those init needs)."""
    kernel = ALL_KERNELS[name]

    def build(directory):
        root = debs.unpack(
            kernel.suite, kernel.package, follow="linux-image-.*", architecture=kernel.architecture
        )
        (image,) = root.glob("boot/vmlinuz-*")
        release = image.name.removeprefix("vmlinuz-")
        data = image.read_bytes()
        _decompress(directory / "vmlinux", _kernel_payload(data) if kernel.architecture == "amd64" else data)
        if not (root / "lib").exists():
            root /= "usr"  # From Debian 13 on.
        subprocess.run(["depmod", "--basedir", root, release], check=True)
        (directory / "modules").symlink_to(root / "lib/modules")

        (directory / "boot").mkdir()
        listing = subprocess.check_output(
            ["modprobe", "-d", root, "-S", release, "--show-depends", "--all", *BOOT_MODULES],
            text=True,
        )
        files = [line.split()[1] for line in listing.splitlines() if line.startswith("insmod")]
        for order, file in enumerate(dict.fromkeys(files)):
            _decompress(directory / f"boot/{order:02}.ko", Path(file).read_bytes())

    return debs.cached(f"guest-{name}", build)


def _write_initramfs(work, prepared, programs):
    tree = work / "initramfs"
    shutil.copytree(prepared / "boot", tree / "boot")
    shutil.copy(programs / "bin/busybox", tree / "busybox")
    shutil.copy(ROOT / "tests/vm/init", tree / "init")
    (tree / "modules").symlink_to((prepared / "modules").resolve())
    names = "\n".join(str(path.relative_to(tree)) for path in tree.rglob("*"))
    with open(work / "initramfs.cpio", "wb") as archive:
        subprocess.run(
            ["cpio", "--quiet", "--create", "--format=newc"],
            input=names.encode(),
            stdout=archive,
            cwd=tree,
            check=True,
        )


def _write_job(exchange, argv, environment):
    variables = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "TMPDIR": "/scratch",
        "PYTHONPATH": str(ROOT / "tests"),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **{key: value for key, value in os.environ.items() if key.startswith("SONDE")},
        **({"CI": os.environ["CI"]} if "CI" in os.environ else {}),
        **environment,
    }
    command = shlex.join(["env", *(f"{k}={v}" for k, v in variables.items()), *map(str, argv)])
    (exchange / "output").touch()
    (exchange / "job").write_text(
        f"(cd {shlex.quote(os.getcwd())} && {command}) </dev/null >>/exchange/output 2>&1\n"
        "echo $? >/exchange/status\n"
        # The power goes off a moment later, and by then no program can be started.
        "echo o >/proc/sysrq-trigger; while :; do :; done\n"
    )


def _qemu_command(work, prepared, programs, kernel, systemd):
    emulator, console = MACHINES[kernel.architecture]
    arguments = f"console={console} loglevel=5 panic=-1 mitigations=off no_timer_check tsc=reliable"
    arguments += f" foreign={'no' if kernel.architecture == debs.NATIVE else 'yes'}"
    arguments += f" cryptomgr.notests {kernel.arguments} boot={'systemd' if systemd else 'plain'}"
    share = "local,security_model=none,multidevs=remap"
    options = [
        # With a thread for each CPU, QEMU 7.2 can go on running a breakpoint that the kernel has patched out.
        ("-accel", "tcg,thread=single"),
        ("-smp", kernel.cpus),
        ("-m", "3G"),
        ("-display", "none"),
        ("-serial", f"file:{work}/console"),
        ("-kernel", prepared / "vmlinux"),
        ("-initrd", work / "initramfs.cpio"),
        ("-append", arguments),
        ("-device", "virtio-rng-pci"),
        ("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
        ("-virtfs", f"{share},mount_tag=exchange,path={work}/exchange"),
    ]
    if kernel.architecture != debs.NATIVE:
        options.append(("-virtfs", f"{share},mount_tag=programs,path={programs},readonly=on"))
    for number in range(SPARE_DISKS):
        with open(work / f"disk{number}", "wb") as disk:
            disk.truncate(SPARE_DISK_BYTES)
        options.append(("-drive", f"file={disk.name},if=virtio,format=raw,cache=unsafe"))
    words = [str(word) for option in options for word in option]
    return [*emulator.split(), "-nodefaults", "-no-reboot", *words]


def run(kernel, argv, *, systemd=False, timeout=600, echo=None, environment=None):
    """Boots ALL_KERNELS[kernel], runs `argv` as root in the current directory, and powers off.

    With `systemd`, PID 1 is systemd. `echo` is a text file that gets the output as it comes.
    The guest has cgroup v2 at /sys/fs/cgroup, a tmpfs at $TMPDIR, its kernel's modules, two empty
    disks (/dev/vda and /dev/vdb, once virtio_blk is loaded), and SONDE_GUEST_KERNEL set.
    """
    prepared = _prepare(kernel)
    programs = arm64_system() if kernel == ARM64 else Path("/")
    with tempfile.TemporaryDirectory(prefix="sonde-guest-") as directory:
        work = Path(directory)
        exchange = work / "exchange"
        exchange.mkdir()
        _write_initramfs(work, prepared, programs)
        _write_job(exchange, argv, {"SONDE_GUEST_KERNEL": kernel, **(environment or {})})

        deadline = time.monotonic() + timeout
        qemu = subprocess.Popen(
            _qemu_command(work, prepared, programs, ALL_KERNELS[kernel], systemd), stdin=subprocess.DEVNULL
        )
        try:
            with open(exchange / "output", errors="replace") as output:
                running = True
                while running:
                    time.sleep(0.2)
                    running = qemu.poll() is None and time.monotonic() < deadline
                    if echo:
                        print(output.read(), end="", file=echo, flush=True)
        finally:
            qemu.kill()
            qemu.wait()

        def read(path):
            return path.read_text(errors="replace") if path.exists() else ""

        status = read(exchange / "status")
        return Outcome(int(status) if status else None, read(exchange / "output"), read(work / "console"))


def pytest_command(*arguments):
    """The command that runs pytest in a guest."""
    return ["/usr/bin/python3", "-m", "pytest", "-p", "no:cacheprovider", "-v", *arguments]
