"""What the benchmarks share: a line of a report, and the cost of a command."""

import subprocess
import sys

# A fresh, small parent is needed: a child's peak memory starts from what its parent held.
_COST_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""


def cost(command, folder=None, env=None) -> tuple[float, float]:
    """Return a command's CPU seconds, and the peak MB of its largest process."""
    printed = subprocess.check_output(
        [sys.executable, "-c", _COST_OF, *command], cwd=folder, env=env
    )
    seconds, peak_mb = map(float, printed.split())
    return seconds, peak_mb


def report(what: str, measured: str, target: str, met: bool) -> bool:
    print(f"{what:44} {measured:34} {target:14} {'met' if met else 'MISSED'}", flush=True)
    return met
