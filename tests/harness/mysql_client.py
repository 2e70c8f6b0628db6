"""A MySQL protocol client that can do what the stock ones will not, and that keeps its own account of
each command: the independent answer that sonde's records are compared with.
"""

import contextlib
import dataclasses
import enum
import hashlib
import io
import struct
import time
import zlib

PACKET_MAX = 0xFFFFFF
LAST_PREPARED = 0xFFFFFFFF
_MORE_RESULTS = 0x08
_CURSOR_OPEN = 0x40
_PROGRESS_REPORT = 0xFFFF
_SEND_PASSWORD = b"\1\4"  # from caching_sha2_password, until a first login over TLS or a Unix socket


class Capability(enum.IntFlag):
    MYSQL = 1 << 0
    WITH_DATABASE = 1 << 3
    COMPRESS = 1 << 5
    LOCAL_FILES = 1 << 7
    PROTOCOL_41 = 1 << 9
    TLS = 1 << 11
    TRANSACTIONS = 1 << 13
    SECURE_CONNECTION = 1 << 15
    MULTI_STATEMENTS = 1 << 16
    MULTI_RESULTS = 1 << 17
    PREPARED_MULTI_RESULTS = 1 << 18
    PLUGIN_AUTH = 1 << 19
    SESSION_TRACK = 1 << 23
    DEPRECATE_EOF = 1 << 24
    OPTIONAL_METADATA = 1 << 25
    QUERY_ATTRIBUTES = 1 << 27
    # MariaDB's extended set.
    PROGRESS = 1 << 32
    BULK = 1 << 34
    CACHE_METADATA = 1 << 36


BASIC = (
    Capability.WITH_DATABASE
    | Capability.LOCAL_FILES
    | Capability.PROTOCOL_41
    | Capability.TRANSACTIONS
    | Capability.SECURE_CONNECTION
    | Capability.MULTI_STATEMENTS
    | Capability.MULTI_RESULTS
    | Capability.PREPARED_MULTI_RESULTS
    | Capability.PLUGIN_AUTH
)
# What each server's current client library asks for. Only those that the server has take effect.
MODERN = (
    Capability.DEPRECATE_EOF
    | Capability.SESSION_TRACK
    | Capability.QUERY_ATTRIBUTES
    | Capability.PROGRESS
    | Capability.BULK
    | Capability.CACHE_METADATA
)

COMMANDS = {
    "quit": 0x01,
    "init_db": 0x02,
    "query": 0x03,
    "field_list": 0x04,
    "statistics": 0x09,
    "ping": 0x0E,
    "change_user": 0x11,
    "prepare": 0x16,
    "execute": 0x17,
    "send_long_data": 0x18,
    "close": 0x19,
    "reset": 0x1A,
    "set_option": 0x1B,
    "fetch": 0x1C,
    "reset_connection": 0x1F,
    "bulk_execute": 0xFA,
}
NO_REPLY = ("quit", "send_long_data", "close")
_STRING_TYPE = b"\xfe\x00"


@dataclasses.dataclass
class Reply:
    command: str
    sent_at: float
    seconds: float = 0
    rows: list = dataclasses.field(default_factory=list)  # of all results; binary rows stay undecoded
    affected: int = 0
    results: int = 0
    error_code: int | None = None
    sql_state: str | None = None
    statement_id: int | None = None
    progress_reports: int = 0
    skipped_metadata: bool = False


class LoginError(Exception):
    def __init__(self, packet):
        super().__init__(packet[3:])
        self.code = int.from_bytes(packet[1:3], "little")


def _text(value):
    data = value if isinstance(value, bytes) else str(value).encode()
    return (bytes([len(data)]) if len(data) < 0xFB else b"\xfe" + struct.pack("<Q", len(data))) + data


def _read_number(stream):
    first = stream.read(1)[0]
    if first <= 0xFB:
        return None if first == 0xFB else first
    return int.from_bytes(stream.read({0xFC: 2, 0xFD: 3, 0xFE: 8}[first]), "little")


def _read_row(packet):
    stream, row = io.BytesIO(packet), []
    while stream.tell() < len(packet):
        size = _read_number(stream)
        row.append(None if size is None else stream.read(size))
    return tuple(row)


def _scramble(password, salt):
    once = hashlib.sha1(password.encode()).digest()
    mask = hashlib.sha1(salt + hashlib.sha1(once).digest()).digest()
    return bytes(a ^ b for a, b in zip(once, mask, strict=True))


def _scramble_sha2(password, salt):
    once = hashlib.sha256(password.encode()).digest()
    mask = hashlib.sha256(hashlib.sha256(once).digest() + salt).digest()
    return bytes(a ^ b for a, b in zip(once, mask, strict=True))


class _Compressed:
    """A link that carries packets inside compressed frames, which have a numbering of their own."""

    def __init__(self, link):
        self._link, self._input, self.sequence = link, b"", 0

    def __getattr__(self, name):
        return getattr(self._link, name)

    def send(self, data):
        for at in range(0, len(data), 1 << 20):
            part = data[at : at + (1 << 20)]
            body, unpacked = (zlib.compress(part), len(part)) if len(part) > 50 else (part, 0)
            self._link.send(struct.pack("<II", len(body) | self.sequence % 256 << 24, unpacked)[:7] + body)
            self.sequence += 1

    def receive(self):
        while len(self._input) < (end := 7 + int.from_bytes(self._input[:3], "little")):
            if not (data := self._link.receive()):
                return b""
            self._input += data
        head, body, self._input = self._input[:7], self._input[7:end], self._input[end:]
        self.sequence = head[3] + 1
        return zlib.decompress(body) if any(head[4:]) else body


def frame(payload, sequence=0):
    """A payload as packets."""
    parts = [payload[at : at + PACKET_MAX] for at in range(0, len(payload) + 1, PACKET_MAX)]
    return b"".join(
        struct.pack("<I", len(part) | (sequence + i) % 256 << 24) + part for i, part in enumerate(parts)
    )


class Client:
    """`history` has a Reply for every command sent."""

    def __init__(self, link, user, password, database, *, tls=False, capabilities=MODERN, collation=45):
        self.link = link
        self.history = []
        self._account = user, password, database
        self._input = bytearray()
        self._sequence = 0
        self._batch = None

        greeting = self._read()
        if greeting[0] == 0xFF:
            raise LoginError(greeting)
        fields = struct.unpack_from("<I8sxH3xH7xI12s", greeting, greeting.index(0) + 1)
        self.connection_id, salt, low, high, extended, more_salt = fields
        self._salt = salt + more_salt
        offered = low | high << 16 | (0 if low & Capability.MYSQL else extended << 32)
        self.capabilities = offered & (BASIC | Capability.MYSQL | capabilities | tls * Capability.TLS)

        high, low = divmod(self.capabilities, 1 << 32)
        opening = struct.pack("<IIB19xI", low, 1 << 30, collation, high)
        if tls:
            self._write(opening)
            link.start_tls()
        self._write(opening + self._credentials() + b"mysql_native_password\0")
        if (answer := self._authenticate())[0] == 0xFF:
            raise LoginError(answer)
        if self.has(Capability.COMPRESS):
            self.link = _Compressed(link)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self.command("quit")
        self.link.close()

    def has(self, capability):
        return bool(self.capabilities & capability)

    def _credentials(self):
        user, password, database = self._account
        return f"{user}\0".encode() + _text(_scramble(password, self._salt)) + f"{database}\0".encode()

    def _authenticate(self):
        password = self._account[1]
        while (packet := self._read())[0] in (0xFE, 0x01):
            if packet == _SEND_PASSWORD:
                self._write(f"{password}\0".encode())
            elif packet[0] == 0xFE:
                self._salt = packet[packet.index(0) + 1 :][:20]
                self._write(
                    (_scramble_sha2 if b"caching_sha2" in packet else _scramble)(password, self._salt)
                )
        return packet

    # ---- Packets ----

    def _take(self, size):
        while len(self._input) < size:
            if not (data := self.link.receive()):
                raise ConnectionResetError("the server closed the connection")
            self._input += data
        data = bytes(self._input[:size])
        del self._input[:size]
        return data

    def _read(self):
        header = self._take(4)
        size, self._sequence = int.from_bytes(header[:3], "little"), header[3] + 1
        return self._take(size) + (self._read() if size == PACKET_MAX else b"")

    def _write(self, payload):
        self.link.send(frame(payload, self._sequence))
        self._sequence += 1

    # ---- Replies ----

    def _next(self, reply):
        """The next packet, or None after an error, which ends the reply."""
        while (packet := self._read())[:1] == b"\xff":
            code = int.from_bytes(packet[1:3], "little")
            if code != _PROGRESS_REPORT:
                reply.error_code, reply.sql_state = code, packet[4:9].decode()
                return None
            reply.progress_reports += 1
        return packet

    def _status(self, packet, reply):
        if packet[0] == 0xFE and not self.has(Capability.DEPRECATE_EOF):
            return packet[3]
        stream = io.BytesIO(packet[1:])
        affected, _ = _read_number(stream), _read_number(stream)
        reply.affected += affected if packet[0] == 0 else 0
        return stream.read(1)[0]

    def _read_rows(self, reply):
        while (packet := self._next(reply)) is not None:
            if packet[0] == 0xFE and len(packet) < PACKET_MAX:
                return self._status(packet, reply)
            reply.rows.append(_read_row(packet) if reply.command == "query" else packet)
        return 0

    def _read_definitions(self, count, reply):
        for _ in range(count):
            self._read()
        return 0 if self.has(Capability.DEPRECATE_EOF) else self._status(self._read(), reply)

    def _read_result(self, reply, upload):
        """Returns the server's status flags."""
        if (packet := self._next(reply)) is None:
            return 0
        if packet[0] == 0xFB:
            for part in (*upload, b""):
                self._write(part)
            return self._read_result(reply, ())
        if packet[0] in (0x00, 0xFE):
            return self._status(packet, reply)

        reply.results += 1
        stream = io.BytesIO(packet)
        columns = _read_number(stream)
        reply.skipped_metadata = stream.read(1) == b"\0"
        flags = self._read_definitions(0 if reply.skipped_metadata else columns, reply)
        return flags if flags & _CURSOR_OPEN else self._read_rows(reply)

    def _read_prepared(self, reply):
        if (packet := self._next(reply)) is None:
            return
        reply.statement_id, columns, parameters = struct.unpack_from("<IHH", packet, 1)
        reply.skipped_metadata = packet[12:] == b"\0"
        for count in (parameters, columns):
            if count:
                self._read_definitions(0 if reply.skipped_metadata else count, reply)

    def _finish(self, reply, upload=()):
        if reply.command == "prepare":
            self._read_prepared(reply)
        elif reply.command in ("fetch", "field_list"):
            self._read_rows(reply)
        elif reply.command == "statistics":
            self._read()
        elif reply.command == "change_user":
            assert self._authenticate()[0] == 0
        elif reply.command not in NO_REPLY:
            while self._read_result(reply, upload) & _MORE_RESULTS:
                pass
        reply.seconds = time.monotonic() - reply.sent_at

    # ---- Commands ----

    def _start_command(self):
        if self.has(Capability.COMPRESS):
            self.link.sequence = 0

    def command(self, name, body=b"", upload=()):
        reply = Reply(name, time.monotonic())
        self.history.append(reply)
        packets = frame(bytes([COMMANDS[name]]) + body)
        if self._batch is None:
            self._start_command()
            self.link.send(packets)
            self._finish(reply, upload)
        else:
            self._batch.append((packets, reply))
        return reply

    @contextlib.contextmanager
    def pipeline(self, sent=lambda: None):
        """Sends the commands made inside in one write, calls `sent`, and only then reads the replies."""
        self._batch = batch = []
        yield
        self._batch = None
        self._start_command()
        self.link.send(b"".join(packets for packets, _ in batch))
        sent()
        for _, reply in batch:
            self._finish(reply)

    def _bind(self, values, names=None):
        """Everything is bound as a string. None stands for a value that was sent ahead as long data."""
        types = [_STRING_TYPE] * len(values)
        if self.has(Capability.QUERY_ATTRIBUTES):
            types = [_STRING_TYPE + _text(name) for name in names or [""] * len(values)]
        data = [_text(value) for value in values if value is not None]
        return b"".join([bytes((len(values) + 7) // 8), b"\1", *types, *data]) if values else b""

    def _query_body(self, sql, attributes=None):
        body = sql if isinstance(sql, bytes) else sql.encode()
        if not self.has(Capability.QUERY_ATTRIBUTES):
            return body
        names, values = list(attributes or {}), list((attributes or {}).values())
        return bytes([len(names), 1]) + self._bind(values, names) + body

    def send_query(self, sql):
        """Does not wait. Returns a function that reads the reply."""
        reply = Reply("query", time.monotonic())
        self.history.append(reply)
        self._start_command()
        self.link.send(frame(b"\3" + self._query_body(sql)))
        return lambda: self._finish(reply) or reply

    def query(self, sql, *, attributes=None, upload=(), check=False):
        reply = self.command("query", self._query_body(sql, attributes), upload)
        assert not (check and reply.error_code), f"error {reply.error_code} from {sql[:200]}"
        return reply

    def prepare(self, sql):
        return self.command("prepare", sql.encode()).statement_id

    def execute(self, statement, *values, cursor=False):
        count = bytes([len(values)]) if values and self.has(Capability.QUERY_ATTRIBUTES) else b""
        return self.command("execute", struct.pack("<IBI", statement, cursor, 1) + count + self._bind(values))

    def bulk_execute(self, statement, rows):
        send_types = 128
        data = b"".join(b"\0" + _text(value) for row in rows for value in row)
        head = struct.pack("<IH", statement, send_types) + _STRING_TYPE * len(rows[0])
        return self.command("bulk_execute", head + data)

    def on_statement(self, name, statement, body=b""):
        return self.command(name, struct.pack("<I", statement) + body)

    def fetch(self, statement, count):
        return self.on_statement("fetch", statement, struct.pack("<I", count))

    def change_user(self, user=None, database=None):
        self._account = user or self._account[0], self._account[1], database or self._account[2]
        return self.command("change_user", self._credentials() + b"\x2d\0mysql_native_password\0")
