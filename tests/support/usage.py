"""What a daemon's processes spend on a piece of work."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.daemon import Daemon


@dataclass
class Usage:
    cpu_ms: float
    peak_mib: float  # above what they held before


def cpu_ms(pid: int) -> float:
    """The id is the one that clock_getcpuclockid() gives, and Python does not offer."""
    return 1000 * time.clock_gettime(~pid << 3 | 2)


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def is_sanitized(daemon: Daemon) -> bool:
    """Such a build holds on to what it frees."""
    return "libasan" in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def measure(daemon: Daemon, work: Callable[[], object]) -> Usage:
    pids = [daemon.process.pid, *daemon.engines]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # starts the peak afresh

    cpu_before, peak_before = sum(map(cpu_ms, pids)), sum(map(peak_mib, pids))
    work()
    return Usage(sum(map(cpu_ms, pids)) - cpu_before, sum(map(peak_mib, pids)) - peak_before)
