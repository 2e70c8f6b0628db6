"""Measures small costs on a noisy machine.

The speed of a whole run swings by far more than the costs in question. So short bursts of the variants take
turns on one core, and a cost is the median of the differences between bursts of the same round.
"""

import contextlib
import os
import random
import statistics
from pathlib import Path

from harness.sonde import SETS

ROUNDS = 101
ALL_SETS = not os.environ.get("BENCH_ONE_SET")
# The measured work gets the last core; tracers and load generators get the first.
WORK_CPU, OTHER_CPU = max(os.sched_getaffinity(0)), min(os.sched_getaffinity(0))


def pinned(cpu, argv=()):
    return ["taskset", "-c", str(cpu), *map(str, argv)]


def running(name):
    """The sets that are on while this one is measured."""
    return SETS if ALL_SETS else [name]


def cpu_ns(pid):
    """The CPU time of all threads of a process. It is exact while they sleep."""
    total = 0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            total += int((task / "schedstat").read_text().split()[0])
    return total


class Samples(dict):
    """For each variant, its cost in each round."""

    def median(self, name):
        return statistics.median(self[name])

    def added(self, name, base):
        return statistics.median(a - b for a, b in zip(self[name], self[base], strict=True))


def paired(variants, rounds=ROUNDS):
    """`variants` maps a name to a function that runs one burst and returns its cost for each operation."""
    samples = Samples({name: [] for name in variants})
    order, shuffler = list(variants), random.Random(1)
    for burst in variants.values():
        burst()
    for _ in range(rounds):
        shuffler.shuffle(order)
        for name in order:
            samples[name].append(variants[name]())
    return samples


def toggled(burst, attach, cycles=10, bursts=10):
    """The cost that a tracer adds, for one whose hooks would tax an unwatched copy as well.

    Bursts inside the context manager `attach()` are paired with those just before and just after it.
    """
    differences = []
    for _ in range(cycles):
        before = [burst() for _ in range(bursts)]
        with attach():
            burst()
            during = [burst() for _ in range(bursts)]
        burst()
        after = [burst() for _ in range(bursts)]
        differences += [b - (a + c) / 2 for a, b, c in zip(before, during, after, strict=True)]
    return statistics.median(differences)


def heading(text):
    print(f"\n{text}", flush=True)


def report(label, value, unit, at_most=None):
    """One line of results, with its target if it has one."""
    line = f"  {label:<66} {value:>10.{0 if abs(value) >= 1000 else 3}f} {unit:<6}"
    if at_most is not None:
        line += f" target <= {at_most:g}: {'met' if value <= at_most else 'MISSED'}"
    print(line.rstrip(), flush=True)
