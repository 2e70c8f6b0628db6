"""No literal is shown, whatever the SQL mode and the character set.

The statements are random, and made of all that can move the end of a string. The server is the judge: a
secret was in a literal if the server ran the statement and sent the secret back as a value.
"""

import collections
import random
import re

import pytest

from harness.mysql import FLAVOURS, Server, catch_up
from harness.sonde import Daemon, Trace

SECRET = re.compile(rb"zq\d+z|7\d{6}")
# The modes that change how text is split. Each is tried with each character set.
SPLITTING = ["", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"]
MARIADB_SPLITTING = ["MSSQL", "MSSQL,NO_BACKSLASH_ESCAPES", "ORACLE"]
# Whole characters of these sets, most with a second byte that looks like \ ` [ or ].
WIDE = {
    "big5": [b"\xb3\\", b"\xa4`", b"\xa4[", b"\xa4]", b"\xe4\xb8\xad`", b"\xa4\xa4"],
    "gbk": [b"\x9a\\", b"\xb3\\", b"\xb3`", b"\xb3[", b"\xb3]", b"\xe4\xb8\xad`", b"\xb1\xb1"],
    "sjis": [b"\x95\\", b"\x95`", b"\x95[", b"\x95]", b"\xb1", b"\xe4\xb8\x95\\", b"\xe3\x81\x82`"],
    "utf8mb4": ["\u4e2d".encode(), "\u00e0".encode()],
    "latin1": [b"\xe9"],
    "swe7": [b"`", b"[", b"]", b"\\"],
}
WIDE |= {"gb18030": [*WIDE["gbk"], b"\x81\x30\x81\x30"], "cp932": WIDE["sjis"]}
AWKWARD = [
    *(b"'", b"'", b'"', b"`", b"\\", b"\\", b"[", b"]", b"$a$", b"#", b"#", b"-- ", b"\n", b"/*", b"*/"),
    *(b",", b" ", b"\x9a", b"\xb3", b"\xa0", b"\xfd"),
]
OPENINGS = [b"/*", b"/*+", b"/*!", b"/*M!", b"/*!50000", b"/*!80000", b"/*!99998", b"/*!99999"]
OPENINGS += [b"/*!100100", b"/*M!100100", b"/*M!99999", b"/*M!999999"]


class Writer:
    """Writes statements that are likely to be valid in one mode and character set."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.secrets = 0
        self.mode, self.wide = "", []

    def secret(self, form):
        self.secrets += 1
        return form % (self.secrets % 10**6)

    def pieces(self, *more):
        choices = [*AWKWARD, *self.wide, *self.wide, *more]
        return self.random.choices(choices, k=self.random.randrange(4))

    def string(self):
        quote = self.random.choice(
            [b"'"] if re.search("ANSI|MSSQL|ORACLE", self.mode) else [b"'", b"'", b'"']
        )
        escaped = {quote: quote * 2}
        if "NO_BACKSLASH" not in self.mode:
            escaped = {quote: self.random.choice([quote * 2, b"\\" + quote]), b"\\": b"\\\\"}
        pieces = [*self.pieces(quote, b"\\"), self.secret(b" zq%dz "), *self.pieces(quote, b"#")]
        prefix = self.random.choice([b"", b"", b"_binary"])
        return prefix + quote + b"".join(escaped.get(piece, piece) for piece in pieces) + quote

    def alias(self):
        forms = [b"``"] + [b"[]"] * 3 * ("MSSQL" in self.mode) + [b'""'] * ("ANSI" in self.mode)
        opening, closing = (bytes([byte]) for byte in self.random.choice(forms))
        pieces = [piece for piece in self.pieces(b"'") if piece < b"\x80" or piece in self.wide]
        quoted = opening + b"n" + b"".join(piece * (1 + (piece == closing)) for piece in pieces) + closing
        bare = b" AS n" + self.random.choice(self.wide or [b""])
        return self.random.choice([b"", b"n", b" $a$", bare, b" AS " + quoted, b" AS " + quoted, quoted])

    def gap(self):
        kind = self.random.randrange(8)
        if kind > 2:
            return self.random.choice(
                [b"", b" ", b" ", b" ", b"\xa0" if kind == 3 and not self.wide[1:] else b" "]
            )
        if kind == 0:
            start = self.random.choice([b"#", b"-- ", b"-- ", b"--\xa0", b"--\x7f"])
            return start + b"".join(self.pieces()).replace(b"\n", b"") + b"\n"
        inner = [b"/* */", b"/*!50000 */", b"/*!99998 */", b"/*'*/"]
        return self.random.choice(OPENINGS) + b" " + b"".join(self.pieces(*inner * 3)) + b" */"

    def item(self):
        value = self.string() if self.random.randrange(5) else self.secret(b"7%06d")
        return self.gap() * self.random.randrange(2) + value + self.alias()

    def statement(self):
        items = b",".join(self.item() for _ in range(self.random.randint(1, 3)))
        return b"SELECT " + items + self.gap()


def sessions(server, client):
    """Each character set and mode, and how many shares of the statements they get."""
    sets = [row[0].decode() for row in client.query("SHOW CHARACTER SET").rows]
    sets = sorted(name for name in sets if not client.query(f"SET NAMES {name}").error_code)
    modes = SPLITTING + MARIADB_SPLITTING * (server.flavour == "mariadb")
    found = [(name, mode, 10 if name in WIDE else 1) for name in sets for mode in modes]
    # A number stands for the modes whose bits it has.
    for bit in range(64):
        if not client.query(f"SET sql_mode = {1 << bit}").error_code:
            found.append(("utf8mb4", client.query("SELECT @@sql_mode").rows[0][0].decode(), 1))
    return found


def plant(server, client, share):
    """Returns, for each place in the client's history that has a valid statement, that and its secrets."""
    writer, planted = Writer(seed=1), {}
    for name, mode, shares in sessions(server, client):
        client.query(f"SET NAMES {name}, character_set_results = NULL, sql_mode = '{mode}'", check=True)
        writer.mode, writer.wide = mode, WIDE.get(name, [])
        for _ in range(shares * share):
            text = writer.statement()
            reply = client.query(text)
            if not reply.error_code:
                values = b" ".join(value or b"" for row in reply.rows for value in row)
                planted[len(client.history) - 1] = name, mode, text, set(SECRET.findall(values))
    return planted


@pytest.mark.parametrize("share", [15, pytest.param(150, marks=pytest.mark.long)])
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_no_secret_that_the_server_sends_back_is_shown(cgroup, flavour, share):
    options = [
        "mysql",
        "--cgroup",
        cgroup,
        "--json",
        "-o",
        "mysql.decode_tls=no",
        "-o",
        "mysql.ring_size=32M",
    ]
    with (
        Server(flavour, cgroup, general_log=False) as server,
        Daemon(["mysql"], cgroup, {"mysql.max_digests": 20_000, "mysql.decode_tls": "no"}) as sonde,
        Trace(*options) as whole,
        Trace(*options, "-o", "mysql.max_statement_bytes=48") as cut,
        server.connect("unix") as client,
    ):
        planted = plant(server, client, share)
        count = len(client.history)
        catch_up(client)
        scrape = sonde.metrics().text.encode()
    for trace in (whole, cut):
        shown = [record["statement"] for record in trace.records() if record["command"] == "query"]
        assert len(shown) == count
        leaks = [
            (name, mode, text, shown[place])
            for place, (name, mode, text, secrets) in planted.items()
            if secrets & set(SECRET.findall(shown[place].encode()))
        ]
        assert not leaks, f"{len(leaks)} leaks:\n" + "\n".join(
            map(ascii, sorted(leaks, key=lambda leak: len(leak[2]))[:12])
        )
    labels = b" ".join(re.findall(rb'statement="(.*)"', scrape))
    assert not set(SECRET.findall(labels)) & set().union(*(secrets for *_, secrets in planted.values()))

    # Enough were valid everywhere, and hiding everything is no way to pass.
    valid = collections.Counter(name for name, *_, secrets in planted.values() if secrets)
    assert len(valid) > 30
    assert min(valid.values()) > share / 2
    records = whole.records()
    assert sum(not records[place]["statement"].endswith("...") for place in planted) > len(planted) / 3
