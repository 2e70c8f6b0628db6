"""Which of the shipped alerts would fire, if what happened between two scrapes went on for 20 minutes.

promtool evaluates the rules as they are, with their windows and their `for`.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from harness.metrics import LABEL
from harness.util import ROOT

MINUTES = 20


def _selector(sample):
    labels = sample.labels | {"job": "sonde", "instance": "host"}
    return f"{sample.name}{{{','.join(f'{name}={json.dumps(value)}' for name, value in labels.items())}}}"


def _series(before, after, seconds):
    gauges = set(re.findall(r"(?m)^# TYPE (\S+) gauge", after.text))
    earlier = {_selector(sample): sample.value for sample in before.samples}
    for sample in after.samples:
        name = _selector(sample)
        # An age grows as a counter does.
        if sample.name in gauges and "_oldest_" not in sample.name:
            yield {"series": name, "values": f"{sample.value:f}+0x{MINUTES}"}
        # One loss is no rate: some kernels skip a hook now and then.
        elif sample.name == "sonde_events_lost_total" and sample.value - earlier.get(name, 0) == 1:
            yield {"series": name, "values": f"0 1+0x{MINUTES - 1}"}
        else:
            step = max(sample.value - earlier.get(name, 0), 0) * 60 / seconds
            yield {"series": name, "values": f"0+{step:f}x{MINUTES}"}


def foreseen(before, after, seconds, state="firing"):
    """The labels of each alert that would reach a state that matches `state`."""
    query = f'group without (alertstate) (count_over_time(ALERTS{{alertstate=~"{state}"}}[{MINUTES}m]))'
    test = {
        "interval": "1m",
        "input_series": list(_series(before, after, seconds)),
        "promql_expr_test": [{"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": []}],
    }
    rules = [str(ROOT / "packaging/prometheus/alerts.yml")]
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "test.yml")
        file.write_text(json.dumps({"rule_files": rules, "evaluation_interval": "1m", "tests": [test]}))
        done = subprocess.run(
            ["promtool", "test", "rules", file], capture_output=True, text=True, check=False
        )
    # promtool shows a result only when it is not the expected one, which here is none.
    output = done.stdout + done.stderr
    found = re.findall(r'\{((?:\w+="(?:[^"\\]|\\.)*",? ?)+)\} 1E\+00', output.partition("got:")[2])
    assert bool(found) == bool(done.returncode), output
    return [dict(LABEL.findall(labels)) for labels in found]
