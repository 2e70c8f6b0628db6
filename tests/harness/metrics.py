"""A parsed scrape in the text format."""

import re
from collections import Counter
from typing import NamedTuple

SAMPLE = re.compile(r"([a-zA-Z_][a-zA-Z0-9_]*)(?:\{(.*)\})? (\S+)", re.DOTALL)
LABEL = re.compile(r'([a-z_]+)="((?:[^"\\]|\\.)*)"', re.DOTALL)


class Sample(NamedTuple):
    name: str
    labels: dict
    value: float


def _unescape(text):
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text)


class Metrics:
    """In the look-ups, a label given as None must be absent."""

    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.split("\n"):
            if line and not line.startswith("#"):
                name, labels, value = SAMPLE.fullmatch(line).groups()
                pairs = {key: _unescape(text) for key, text in LABEL.findall(labels or "")}
                self.samples.append(Sample(name, pairs, float(value)))

    def find(self, name, /, **labels):
        wanted = {key: None if value is None else str(value) for key, value in labels.items()}
        return [
            sample
            for sample in self.samples
            if sample.name == name and all(sample.labels.get(key) == value for key, value in wanted.items())
        ]

    def total(self, name, /, **labels):
        return sum(sample.value for sample in self.find(name, **labels))

    def by(self, name, /, *keys, **labels):
        """Sums by one label (keyed by its value) or by several (keyed by a tuple)."""
        sums = Counter()
        for sample in self.find(name, **labels):
            values = tuple(sample.labels.get(key) for key in keys)
            sums[values[0] if len(keys) == 1 else values] += sample.value
        return sums

    def lost(self, probe_set):
        """The losses that are not zero, by reason."""
        return dict(+self.by("sonde_events_lost_total", "reason", set=probe_set))
