"""Two days of steady faults and floods, on a test clock: see tests/rigs/kept_day.c."""

import json

from harness.sonde import events_in
from harness.util import command, workload

MIB = 1 << 20
DAY = 24 * 60


def run_days(*settings):
    lines = [json.loads(line) for line in command(workload("kept_day"), *settings).splitlines()]
    return lines[:48], lines[48:]


def minutes_of(records):
    return {record["time"][:16] for record in records}


def test_every_minute_of_a_day_is_kept_in_flat_memory():
    hours, records = run_days()
    resident = [hour["resident"] for hour in hours]
    print(f"{len(records)} records; resident MiB by hour: {[round(size / MIB, 2) for size in resident]}")

    assert len(minutes_of(records)) == DAY and min(minutes_of(records)) == "2025-03-02T00:00"
    rare = [record for record in records if record["unit"] == "rare.service"]
    assert len(minutes_of(rare)) == events_in(rare) == DAY
    failures = [record for record in records if record.get("error") or record.get("error_code")]
    assert events_in(failures) == sum(hour["failures"] for hour in hours[24:])

    assert hours[-1]["lost"] == 0
    assert 5 * MIB < max(hour["bytes"] for hour in hours) <= 6 * MIB
    assert max(resident) - resident[0] < 8 * MIB
    assert max(resident[24:]) - resident[23] < MIB / 4


def test_with_too_little_memory_the_oldest_minutes_go_last():
    hours, records = run_days("events.memory=1M")
    minutes = sorted(minutes_of(records))

    assert minutes[-1] == "2025-03-02T23:59" and 300 < len(minutes) < DAY
    assert hours[-1]["lost"] > 0 and max(hour["bytes"] for hour in hours) <= MIB
    # Failed opens, failed and slow statements, and fast I/O: each is down to one record a minute.
    assert len(records) <= 5 * len(minutes)
