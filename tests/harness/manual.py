"""What the README, docs/ and the man page tell a reader to type, found in the pages themselves.

| In a page | Is taken for |
|---|---|
| A line of an `sh` block, or of an example in the man page | A command |
| A line of any block that starts with "$ " | A command, and the lines below it for its output |
| Inline code that starts with `sudo` or a known program, and has arguments | A command |
| A paragraph of a `promql` block; inline code that applies a function or a selector to a metric | A query |
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from harness.util import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MAN_PAGE = ROOT / "packaging/sonde.8"

_PREFIX = r"\(?(?:xargs )?(?:sudo )?(?:[A-Z_]+=\S+ )*"
_PROGRAMS = (
    r"(build/)?sonde|(tests|packaging)/\S+|systemctl|systemd-analyze|journalctl"
    r"|curl|promtool|apt-get|cmake|cpack|ctest"
)


class Example(NamedTuple):
    page: Path
    line: int
    text: str
    output: str = ""

    def __str__(self):
        return f"{self.page.name}:{self.line} {' '.join(self.text.split())}"

    @property
    def bare(self):
        """A command without sudo, variables, or its program's place in the build."""
        return re.sub(rf"^{_PREFIX}(build/)?", "", self.text)


@functools.cache
def tokens(page):
    """Each block and each piece of inline text, with the line on which its block starts."""
    found, line = [], 0
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        line = token.map[0] + 1 if token.map else line
        found += [(line, each) for each in (token, *(token.children or ()))]
    return found


def _each(kind):
    return [(page, line, token) for page in PAGES for line, token in tokens(page) if token.type == kind]


def blocks(language):
    return [Example(page, line, t.content) for page, line, t in _each("fence") if t.info == language]


def spans():
    return [Example(page, line, token.content) for page, line, token in _each("code_inline")]


def links():
    return [Example(page, line, token.attrs["href"]) for page, line, token in _each("link_open")]


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    found = tokens(page)
    titles = [found[i + 1][1].content for i, (_, token) in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def rows():
    """The cells of every row of every table, each with the headings of its table."""
    for page in PAGES:
        headings = cells = None
        for line, token in tokens(page):
            if token.type == "tr_open":
                cells = []
            elif token.type == "inline" and cells is not None:
                cells.append(token.content)
            elif token.type == "tr_close":
                if headings:
                    yield Example(page, line, cells[0]), dict(zip(headings, cells, strict=True))
                headings, cells = headings or cells, None
            elif token.type == "table_close":
                headings = None


def _parts(block, pattern):
    for match in re.finditer(pattern, block.text, re.MULTILINE):
        line = block.line + 1 + block.text.count("\n", 0, match.start())
        text = re.sub(r"\s+# .*", "", match[1]).strip()
        yield Example(block.page, line, text, *match.groups()[1:])


def commands():
    """In the order of the pages and their lines."""
    found = [span for span in spans() if re.match(rf"sudo |{_PREFIX}({_PROGRAMS}) ", span.text)]
    for block in blocks("sh"):
        found += _parts(block, r"^([^#\s](?:.*\\\n)*.*)")
    for block in (*blocks(""), *blocks("console")):
        found += _parts(block, r"^\$ (.*)\n((?:(?!\$ ).*\n)*)")
    man_page = Example(MAN_PAGE, 0, MAN_PAGE.read_text().replace(r"\-", "-"))
    found += _parts(man_page, r"(?<=^\.EX\n)(.*)")
    return sorted(found, key=lambda example: example[:2])


def queries():
    found = [span for span in spans() if re.search(r"\(sonde_\w|sonde_\w+\{", span.text)]
    for block in blocks("promql"):
        # A query goes on in indented lines.
        found += _parts(block, r"^([^#\s].*(?:\n[ )].*)*)")
    return found


# Where each command is run. The first pattern that matches holds, and a command that matches none fails
# tests/integration/test_manual.py.
PLACES = {
    # A synopsis, or the name of a command or of an option. Its words must be in the help.
    r"sonde (run|trace)$|sonde \w+ .*\[options\]|sonde events --id$": "help",
    # Beside the demo, and scoped to it: tests/integration/test_manual.py.
    r"(sonde|curl|promtool) ": "host",
    # The suites themselves, and what they run.
    r"tests/|ctest |cmake .*build-arm64|packaging/quickstart --demo": "suites",
    # In a fresh clone, and then in a guest with systemd: tests/vm/test_newcomer.py.
    r"cmake -B |cd build ": "clone",
    r"(systemctl|systemd-analyze|journalctl|apt-get|cmake --install|sh -c) |packaging/quickstart": "guest",
}


def place_of(example):
    return next((place for pattern, place in PLACES.items() if re.match(pattern, example.bare)), None)


def commands_for(place):
    return [example for example in commands() if place_of(example) == place]


def distinct(examples):
    """Of those that differ only in sudo or their page, one for each output that is shown."""
    return list({(each.text.removeprefix("sudo "), each.output): each for each in examples}.values())


def write_program(directory, name, script):
    (directory / name).write_text(f"#!/bin/bash\n{script}\n")
    (directory / name).chmod(0o755)


def write_sudo(directory):
    """The tests are root already, and the machine may have no sudo."""
    write_program(directory, "sudo", 'exec env "$@"')
