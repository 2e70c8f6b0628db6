"""Made-up scrapes from the recent past, as a remote-write request, for queries whose answers are known."""

import collections
import itertools
import math
import struct
import time

import snappy

INTERVAL = 15
SCRAPES = 60
# What a server stores for a series at the first scrape that lacks it.
STALE = struct.pack("<Q", 0x7FF0000000000002)
NATIVE_SCHEMA = 4


def _varint(value):
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def _signed(value):
    return 2 * value if value >= 0 else -2 * value - 1


def _number(field, value):
    return _varint(field << 3) + _varint(value)


def _bytes(field, data):
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _native(counts):
    """`counts` has the number of events of each duration."""
    buckets = sorted((math.ceil(math.log2(seconds) * 2**NATIVE_SCHEMA), n) for seconds, n in counts.items())
    out = _number(1, sum(counts.values())) + _number(4, _signed(NATIVE_SCHEMA)) + _number(6, 0)
    deltas = b""
    for (last, before), (index, count) in itertools.pairwise([(-1, 0), *buckets]):
        out += _bytes(11, _number(1, _signed(index - last - 1)) + _number(2, 1))
        deltas += _varint(_signed(count - before))
    return out + _bytes(12, deltas)


def growing(rate):
    """The values of a counter that is a day old."""
    return [rate * (86400 + INTERVAL * scrape) for scrape in range(SCRAPES)]


def constant(value):
    return [value] * SCRAPES


class History:
    """A list of values has one for each scrape, or None where the series is absent."""

    def __init__(self, classic=True, native=False):
        self._classic, self._native, self._request = classic, native, b""
        # VictoriaMetrics is slow to show the latest samples.
        self.end = (int(time.time()) // INTERVAL - 4) * INTERVAL
        self.times = [self.end - INTERVAL * ago for ago in reversed(range(SCRAPES))]

    def _series(self, name, labels, points):
        pairs = sorted({"__name__": name, "job": "sonde", **labels}.items())
        names = b"".join(_bytes(1, _bytes(1, key.encode()) + _bytes(2, text.encode())) for key, text in pairs)
        self._request += _bytes(1, names + b"".join(points))

    def add(self, name, values, **labels):
        points = [
            _bytes(2, b"\x09" + (STALE if now is None else struct.pack("<d", now)) + _number(2, at * 1000))
            for at, (before, now) in zip(self.times, itertools.pairwise([None, *values]), strict=True)
            if (before, now) != (None, None)
        ]
        self._series(name, labels, points)

    def add_histogram(self, name, counts, durations, **labels):
        """`counts` has the values for some of the `durations`, each of which has a classic bucket 1% wide."""
        present = next(iter(counts.values()))
        if self._classic:
            for bound in (*sorted(each * part for each in durations for part in (0.99, 1)), math.inf):
                values = collections.Counter()
                for seconds in (seconds for seconds in counts if seconds <= bound):
                    values.update({scrape: count or 0 for scrape, count in enumerate(counts[seconds])})
                sums = [None if one is None else values[scrape] for scrape, one in enumerate(present)]
                self.add(f"{name}_bucket", sums, le=str(bound).replace("inf", "+Inf"), **labels)
        if self._native:
            points = [
                _bytes(4, _native({key: counts[key][scrape] for key in counts}) + _number(15, at * 1000))
                for scrape, at in enumerate(self.times)
                if present[scrape] is not None
            ]
            self._series(name, labels, points)

    def request(self):
        return snappy.compress(self._request)
