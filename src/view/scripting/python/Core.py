"""Names for the values of tracepoints' fields, and autodict(). See perf-script-python(1)."""

from __future__ import annotations

from collections import defaultdict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_separators: dict[tuple[str, str], str] = {}
_flags: dict[tuple[str, str], dict[int, str]] = {}
_symbols: dict[tuple[str, str], dict[int, str]] = {}
trace_flags = {0: "NONE", 1: "IRQS_OFF", 2: "IRQS_NOSUPPORT", 4: "NEED_RESCHED", 8: "HARDIRQ",
               16: "SOFTIRQ"}


def autodict() -> defaultdict[Any, Any]:
    """A dictionary in which a missing key gives another such dictionary."""
    return defaultdict(autodict)


def define_flag_field(event_name: str, field_name: str, separator: str) -> None:
    _separators[event_name, field_name] = separator


def define_flag_value(event_name: str, field_name: str, value: int, name: str) -> None:
    _flags.setdefault((event_name, field_name), {})[value] = name


def define_symbolic_field(event_name: str, field_name: str) -> None:
    _symbols.setdefault((event_name, field_name), {})


def define_symbolic_value(event_name: str, field_name: str, value: int, name: str) -> None:
    _symbols.setdefault((event_name, field_name), {})[value] = name


def _bits_named(names: dict[int, str], value: int, separator: str) -> str:
    if not value:
        return names.get(0, "")
    found = []
    for bits in sorted(names):
        if bits and value & bits == bits:
            found.append(names[bits])
            value &= ~bits
    return (f" {separator} " if separator else "").join(found)


def flag_str(event_name: str, field_name: str, value: int) -> str:
    key = event_name, field_name
    return _bits_named(_flags.get(key, {}), value, _separators.get(key, ""))


def symbol_str(event_name: str, field_name: str, value: int) -> str:
    return _symbols.get((event_name, field_name), {}).get(value, "")


def trace_flag_str(value: int) -> str:
    """For what common_flags() gives."""
    return _bits_named(trace_flags, value, "|")


def taskState(state: int) -> str:
    return {0: "R", 1: "S", 2: "D", 64: "DEAD"}.get(state, "Unknown")


class EventHeaders:
    """The common arguments of a tracepoint's handler, as one value."""

    def __init__(self, common_cpu: int, common_secs: int, common_nsecs: int, common_pid: int,
                 common_comm: str, common_callchain: list[Any]) -> None:
        self.cpu, self.secs, self.nsecs = common_cpu, common_secs, common_nsecs
        self.pid, self.comm, self.callchain = common_pid, common_comm, common_callchain

    def ts(self) -> int:
        return self.secs * 10**9 + self.nsecs

    def ts_format(self) -> str:
        return f"{self.secs}.{self.nsecs // 1000:06d}"
