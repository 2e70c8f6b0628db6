"""Reads a large scrape, in any format, and checks that it is well formed and each histogram consistent."""

import gzip
import itertools
import re

ACCEPT = {
    "text": "text/plain;version=0.0.4",
    "openmetrics": "application/openmetrics-text;version=1.0.0",
    "protobuf": "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited",
}


def headers(kind, compressed=False):
    return {"Accept": ACCEPT[kind]} | ({"Accept-Encoding": "gzip"} if compressed else {})


def _varint(data, at):
    value = shift = 0
    while data[at] >= 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _fields(data):
    """A protobuf message, as the values of each field number."""
    found, at = {}, 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = (8, at) if tag & 7 == 1 else _varint(data, at)
        if tag & 7:
            value, at = data[at : at + value], at + value
        found.setdefault(tag >> 3, []).append(value)
    assert at == len(data)
    return found


def _from_protobuf(body, family):
    names, at = [], 0
    while at < len(body):
        size, at = _varint(body, at)
        message, at = _fields(body[at : at + size]), at + size
        names.append(message[1][0].decode())
        for series in map(_fields, message[4] if names[-1] == family else ()):
            histogram = _fields(series[7][0])
            native = itertools.accumulate(delta >> 1 ^ -(delta & 1) for delta in histogram.get(13, ()))
            (count,) = histogram[1]
            assert sum(native) + histogram[7][0] == _fields(histogram[3][-1])[1][0] == count
            yield {pair[1][0].decode(): pair[2][0].decode() for pair in map(_fields, series[1])}, count
    assert at == len(body)
    assert len(names) == len(set(names)), "a family comes twice"


def _from_text(body, family):
    names = re.findall(rb"\n# TYPE (\S+)", body)
    assert len(names) == len(set(names)), "a family comes twice"
    ends = rb'le="\+Inf"} (\d+)\n%b_sum\{(.*)\} \S+\n%b_count\{\2\} (\d+)\n' % ((family.encode(),) * 2)
    for infinite, labels, count in re.findall(ends, body):
        assert infinite == count
        yield dict(re.findall(r'(\w+)="([^"]*)"', labels.decode())), int(count)


def histogram_counts(body, kind, compressed, family, *keys):
    """The count of each series of one histogram family, by the labels `keys`, which must tell them apart."""
    body = gzip.decompress(body) if compressed else body
    assert kind == "protobuf" or body.endswith(b"\n# EOF\n" if kind == "openmetrics" else b"\n")
    series = list((_from_protobuf if kind == "protobuf" else _from_text)(body, family))
    counts = {tuple(labels.get(key) for key in keys): count for labels, count in series}
    assert len(counts) == len(series), "a series comes twice"
    return counts
