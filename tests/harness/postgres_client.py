"""A PostgreSQL protocol client that sends just the messages that a test asks for."""

import ssl
import struct

from .util import TIMEOUT

TLS_REQUEST, CANCEL_REQUEST = 80877103, 80877102


def _text(*strings):
    return b"".join(string.encode() + b"\0" for string in strings)


def message(kind, body=b""):
    return kind.encode() + struct.pack("!I", 4 + len(body)) + body


def query(text):
    return message("Q", _text(text))


def parse(text, name=""):
    return message("P", _text(name, text) + bytes(2))


def bind(*values, statement="", portal=""):
    packed = b"".join(struct.pack("!I", len(value)) + value.encode() for value in values)
    return message("B", _text(portal, statement) + struct.pack("!HH", 0, len(values)) + packed + bytes(2))


def execute(portal="", rows=0):
    return message("E", _text(portal) + struct.pack("!I", rows))


def run(text, *values):
    """What libpq sends for a statement with parameters, but for the Sync."""
    return parse(text) + bind(*values) + message("D", b"P\0") + execute()


SYNC, FLUSH, COPY_DONE = message("S"), message("H"), message("c")


def state_of(replies):
    """The SQLSTATE of the first error among them, or None."""
    fields = [field for kind, body in replies if kind == "E" for field in body.split(b"\0")]
    return next((field[1:].decode() for field in fields if field[:1] == b"C"), None)


class Client:
    """`transport` is tcp, unix, tls or direct (TLS at once). `drip` is called after each byte sent."""

    def __init__(self, server, transport, user, database, *, password="", minor=0, drip=None, **parameters):
        self.server, self.drip, self.key = server, drip, b""
        self.link = server.dial(transport)
        self.link.settimeout(TIMEOUT)
        if transport == "tls":
            self.link.sendall(struct.pack("!II", 8, TLS_REQUEST))
            assert self.link.recv(1) == b"S"
        if transport in ("tls", "direct"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            context.set_alpn_protocols(["postgresql"])
            self.link = context.wrap_socket(self.link)
        self._input = self.link.makefile("rb")
        pairs = {"user": user, "database": database} | parameters
        body = struct.pack("!HH", 3, minor) + _text(*(word for pair in pairs.items() for word in pair), "")
        self.send(struct.pack("!I", 4 + len(body)) + body)
        replies = self.receive("RE")
        if replies[-1] == ("R", struct.pack("!I", 3)):
            self.send(message("p", _text(password)))
        if replies[-1][0] != "E":
            replies = self.receive("ZE")
        self.refusal = state_of(replies)
        self.key = dict(replies).get("K", bytes(4))
        self.pid = int.from_bytes(self.key[:4], "big")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._input.close()
        self.link.close()

    def send(self, *messages):
        data = b"".join(messages)
        if not self.drip:
            self.link.sendall(data)
            return
        for at in range(len(data)):
            self.link.sendall(data[at : at + 1])
            self.drip()

    def receive(self, until="Z"):
        """The (type, body) of each message, up to the first whose type is in `until`."""
        replies = []
        while not replies or replies[-1][0] not in until:
            kind, length = struct.unpack("!cI", self._input.read(5))
            replies.append((kind.decode(), self._input.read(length - 4)))
        return replies

    def ask(self, *messages, until="Z"):
        self.send(*messages)
        return self.receive(until)

    def query(self, text):
        """The rows of a statement that must succeed, as tuples of text."""
        replies = self.ask(query(text))
        assert not state_of(replies), replies
        return [_row(body) for kind, body in replies if kind == "D"]

    def cancel(self):
        with self.server.dial("tcp") as link:
            link.sendall(struct.pack("!II", 8 + len(self.key), CANCEL_REQUEST) + self.key)
            assert link.recv(1) == b""

    def hang_up(self):
        """Returns once the backend has gone, and so is done with every command."""
        self.send(message("X"))
        self.server.wait_for_end_of(self.pid)


def _row(body):
    values, at = [], 2
    while at < len(body):
        (size,) = struct.unpack_from("!i", body, at)
        values.append(None if size < 0 else body[at + 4 : at + 4 + size].decode())
        at += 4 + max(size, 0)
    return tuple(values)
