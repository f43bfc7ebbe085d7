"""Small helpers for scripts. See perf-script-python(1)."""

from __future__ import annotations

import errno
import os  # noqa: F401 (scripts get it from here, by "import *")

import perf_trace_context as _interface

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NSECS_PER_SEC = 10**9
FUTEX_WAIT, FUTEX_WAKE, FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME = 0, 1, 128, 256
FUTEX_CMD_MASK = ~(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)


def avg(total: float, n: int) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    return secs * NSECS_PER_SEC + nsecs


def nsecs_secs(nsecs: int) -> int:
    return nsecs // NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    return f"{nsecs_secs(nsecs):5d}.{nsecs_nsecs(nsecs):09d}"


def add_stats(table: dict[Any, tuple[Any, Any, Any, int]], key: Any, value: float) -> None:
    """Keeps the least, the greatest, the mean and the count of the values under a key."""
    least, greatest, mean, count = table.get(key, (value, value, value, 0))
    if count:
        mean += (value - mean) / (count + 1)
    table[key] = min(least, value), max(greatest, value), mean, count + 1


def clear_term() -> None:
    print("\033[H\033[2J")


def syscall_name(id: int) -> str:
    """On the architecture of the recording."""
    return _interface.perf_script_context.recall(f"syscall {id}") or str(id)


def strerror(number: int) -> str:
    return errno.errorcode.get(abs(number), f"Unknown {number} errno")
