"""How many cores other processes leave free."""

import time
from dataclasses import dataclass
from functools import cache

import joblib
import psutil

# Seconds. The system counts in ticks, so a shorter window is noise; a longer one is old news.
SHORTEST_WINDOW = 0.1
LONGEST_WINDOW = 3.0
_BUSY_FIELDS = ("user", "nice", "system")


@dataclass(frozen=True)
class _LoadSample:
    clock: float
    n_cores: int  # on which this process may run
    used_by_others: float  # their seconds on those cores, up to a constant
    free: int | None = None  # cores, in the window that ended here


_last = _LoadSample(-float("inf"), 0, 0.0)


def free_cores(may_wait: bool) -> int:
    """Measured since the previous call. If that was long ago, wait a moment or else answer 1."""
    global _last
    last = _last  # another thread may replace it, which does no harm
    if time.monotonic() - last.clock > LONGEST_WINDOW:
        last = _last = _read()
    remaining = last.clock + SHORTEST_WINDOW - time.monotonic()
    if remaining > 0:
        if last.free is not None or not may_wait:
            return last.free or 1
        time.sleep(remaining)
    now = _read()
    busy = (now.used_by_others - last.used_by_others) / (now.clock - last.clock)
    free = max(1, min(now.n_cores - max(0, round(busy)), _quota()))
    _last = _LoadSample(now.clock, now.n_cores, now.used_by_others, free)
    return free


def _read() -> _LoadSample:
    try:
        by_core = psutil.cpu_times(percpu=True)
        process = psutil.Process()
        allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None  # not macOS
    except (OSError, psutil.Error):  # a sandbox may hide the counters
        return _LoadSample(time.monotonic(), _quota(), 0.0)
    if allowed and max(allowed) < len(by_core):
        by_core = [by_core[core] for core in allowed]
    used = sum(getattr(core, field, 0.0) for core in by_core for field in _BUSY_FIELDS)
    return _LoadSample(time.monotonic(), len(by_core), used - time.process_time())


@cache
def _quota() -> int:
    """A container may have fewer cores than it sees."""
    return joblib.cpu_count()
