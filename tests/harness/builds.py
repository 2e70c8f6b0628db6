"""Builds of sonde with other tools or libraries, and the guests' checks on them."""

import os
import re
import runpy

from harness import guest
from harness.sonde import SETS
from harness.util import ROOT, command

SET_CHECKS = [ROOT / f"tests/vm/guest/check_{name}.py" for name in ("kernel", *SETS)]
GUEST_TIMEOUT = 1800


def build(name, *options, env=None):
    """Returns the directory build-NAME. It is kept, so the next run compiles only what has changed."""
    directory = ROOT / f"build-{name}"
    command("cmake", "-S", ROOT, "-B", directory, "-DSONDE_WERROR=ON", *options, env=env)
    command("cmake", "--build", directory, "--parallel", os.cpu_count(), env=env)
    return directory


def assert_sets_pass(kernel, *arguments, **environment):
    """Runs each set's checks in a guest. SONDE, or SONDE_BUILD for the workloads too, names the build."""
    for check in SET_CHECKS:
        if prepare := runpy.run_path(str(check)).get("prepare"):
            prepare()
    argv = guest.pytest_command("--durations=5", *arguments, *SET_CHECKS)
    outcome = guest.run(kernel, argv, timeout=GUEST_TIMEOUT, environment=environment)
    print(outcome)
    assert (outcome.status, outcome.kernel_faults) == (0, [])
    for check in SET_CHECKS:
        assert re.search(rf"{check.name}::.* PASSED", outcome.output), f"nothing in {check.name} ran"
