"""What a script can ask about the current sample. See perf-script-python(1)."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from host import Context

__all__ = [
    "common_flags", "common_lock_depth", "common_pc", "perf_config_get", "perf_sample_insn",
    "perf_sample_srccode", "perf_sample_srcline", "perf_script_context", "perf_set_itrace_options",
]

perf_script_context: Context  # The host sets it.


def common_flags(context: Context) -> int:
    return sum(context.raw[2:3])


def common_pc(context: Context) -> int:
    """The preemption count."""
    return sum(context.raw[3:4])


def common_lock_depth(context: Context) -> int:
    """No kernel has recorded it since Linux 2.6.39."""
    return 0


def perf_sample_insn(context: Context) -> bytes | None:
    return context.about_leaf("instruction") or None


def perf_sample_srccode(context: Context) -> tuple[str | None, int, str | None]:
    """The file, the line's number and its text."""
    return context.about_leaf("source") or (None, 0, None)


def perf_sample_srcline(context: Context) -> tuple[str | None, int]:
    return perf_sample_srccode(context)[:2]


def perf_set_itrace_options(context: Context, letters: str) -> int:
    """Gives 0, or 1 if they are set already. Call it no later than in trace_begin()."""
    return 1 if context.has_begun else int(context.ask(f"itrace {letters}"))


def perf_config_get(name: str) -> str | None:
    value: str | None = perf_script_context.recall(f"config {name}")  # noqa: F821
    return value
