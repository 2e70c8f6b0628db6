"""`sonde top`, in a pipe or in an emulated terminal, and its tables as values."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from pathlib import Path
from typing import ClassVar

import pyte

from .sonde import run
from .util import SONDE, TIMEOUT, wait_until

UP, DOWN, RIGHT, LEFT, HOME, END = (f"\x1bO{letter}" for letter in "ABCDHF")
ESCAPE, ENTER, TAB, BACK_TAB, BACKSPACE, CONTROL_C = "\x1b", "\r", "\t", "\x1b[Z", "\x7f", "\x03"
ALTERNATE_SCREEN = 1049 << 5
UNITS = {"": 1, "k": 1e3, "ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "B": 1, "K": 1 << 10, "M": 1 << 20}


def arguments(sonde, *options):
    """With no `sonde`, they are for the installed service."""
    settings = ["-c", "/dev/null", "-o", f"daemon.socket={sonde.socket}"] if sonde else []
    return ["top", *settings, *map(str, options)]


def piped(sonde, *options):
    done = run(*arguments(sonde, *options), env=os.environ | {"LC_ALL": "C.UTF-8"})
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def number(text):
    digits, unit = re.fullmatch(r"([\d.]+)(\w*)", text).groups()
    return float(digits) * UNITS[unit]


def table(text, heading):
    """The rows below the first line that starts with `heading`, by their first word. Each row is its line,
    under "", and its figures by their headings."""
    lines = text.split("\n")
    start = next((i for i, line in enumerate(lines) if line.startswith(heading)), None)
    if start is None:
        return {}
    headings = list(re.finditer(r"\S+", lines[start]))
    rows = {}
    for line in lines[start + 1 :]:
        if not line.strip() or re.match(r"([a-z ]+: [A-Z]|[A-Z]+ +[A-Z(][A-Z\d]|\? keys|filter: )", line):
            break
        words = {match.end(): match[0] for match in re.finditer(r"\S+", line)}
        rows[line.split()[0]] = {"": line} | {match[0]: words.get(match.end()) for match in headings}
    return rows


class Xterm(pyte.Screen):
    """Adds what ncurses uses of xterm and pyte lacks."""

    def draw(self, data):
        super().draw(data)
        self.last = data[-1]

    def repeat(self, count):
        self.draw(self.last * count)

    def _scroll(self, count, edge, step):
        self.save_cursor()
        self.cursor.y = (self.margins or (0, self.lines - 1))[edge]
        for _ in range(count or 1):
            step()
        self.restore_cursor()

    def scroll_up(self, count):
        self._scroll(count, 1, self.index)

    def scroll_down(self, count):
        self._scroll(count, 0, self.reverse_index)


class Stream(pyte.ByteStream):
    csi: ClassVar = pyte.ByteStream.csi | {"b": "repeat", "S": "scroll_up", "T": "scroll_down"}
    events = pyte.ByteStream.events | set(csi.values())


class Terminal:
    """`sonde top` on a pseudo-terminal of 80x24."""

    def __init__(self, sonde, *options, env=None, program=SONDE):
        self._master, self._slave = os.openpty()
        self.screen = Xterm(80, 24)
        self._stream = Stream(self.screen)
        self.raw = b""
        self.resize(80, 24)
        self._modes = termios.tcgetattr(self._slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", program, *arguments(sonde, *options)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env={"PATH": os.environ["PATH"], "TERM": "xterm-256color", "LC_ALL": "C.UTF-8"} | (env or {}),
        )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure:
                print(self.text)
            elif self.process.returncode is None:
                self.press(CONTROL_C)
                assert self.wait_for_exit() == 0, self.raw[-4000:].decode()
        finally:
            self.process.kill()
            self.process.wait()
            os.close(self._slave)
            with contextlib.suppress(OSError):
                os.close(self._master)

    def _is_busy(self):
        if self.process.poll() is not None:
            return False
        return Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2][0] in "RD"

    @property
    def text(self):
        """The screen, between two frames."""
        while self._master >= 0:
            busy = self._is_busy()
            if select.select([self._master], [], [], 0.005 if busy else 0)[0]:
                data = os.read(self._master, 65536)
                self.raw += data
                self._stream.feed(data)
            elif not busy:
                break
        return "\n".join(line.rstrip() for line in self.screen.display)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def press(self, keys):
        os.write(self._master, keys.encode())

    def hang_up(self):
        os.close(self._master)
        self._master = -1

    def shows(self, wanted, keys=""):
        """Presses the keys, and waits for a text to be on the screen, or for a function of it to be true."""
        self.press(keys)
        test = wanted if callable(wanted) else lambda text: wanted in text and text
        return wait_until(lambda: test(self.text), f"the screen to show {wanted!r}")

    def cursor_row(self):
        """The line that is in reverse video."""
        lines = self.text.split("\n")
        return next((lines[y] for y in range(2, len(lines)) if self.screen.buffer[y][0].reverse), "")

    def colours(self):
        return {cell.fg for line in self.screen.buffer.values() for cell in line.values()} - {"default"}

    def wait_for_exit(self):
        wait_until(lambda: self.text is not None and self.process.poll() is not None, "top to exit", TIMEOUT)
        return self.process.returncode

    def is_restored(self):
        return (
            self.text is not None
            and termios.tcgetattr(self._slave) == self._modes
            and ALTERNATE_SCREEN not in self.screen.mode
            and not self.screen.cursor.hidden
            and self.screen.cursor.attrs == self.screen.default_char
        )
