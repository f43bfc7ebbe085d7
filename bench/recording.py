"""What `perch record -g` gives, and what it costs."""

import re
import statistics
import struct
import subprocess
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from . import workloads
from .measure import Bench, Command, Section, lines, output, stacks, verdict

WORKLOADS = ["compiler", "interpreter", "processes", "jit", "rust"]
FIXED_WORK = ["compiler", "processes", "shell", "rust"]  # the others run for a fixed time
PERF_MODES = ["fp", "dwarf", "dwarf,65528"]
NO_ROOT = "skipped: needs root"
NO_RUST = ["rust", "skipped: rustc is not on PATH"]
KERNEL_START = 2**63
# A stripped program's own entry point has no name, so libc's frames above main() count too.
ENTRY_POINT = re.compile(r"_start$|_dl_start|__libc_start_|start_thread|(__GI_)?_*clone3?$")
MEMORY_TARGET = 150


def record_command(bench: Bench, program: Command, *options: str) -> tuple[Command, Path]:
    path = bench.scratch / "perch.data"
    path.unlink(missing_ok=True)
    return [bench.perch, "record", "-g", "-o", path, *options, "--", *program], path


def record(bench: Bench, program: Command) -> Path:
    command, path = record_command(bench, program)
    output(command)
    return path


def folded_share(bench: Bench, path: Path, frames: str, *options: str) -> float:
    """The share of a recording's weight whose folded stacks hold that text."""
    folded = [line.rsplit(" ", 1) for line in lines(
        [bench.perch, "export", "--format", "folded", "-f", "-i", path, *options])]
    return (sum(int(weight) for stack, weight in folded if frames in stack)
            / sum(int(weight) for _, weight in folded))


def whole_share(program: str | Path, path: Path) -> float:
    """The share of user stacks that reach the entry point of the program or of a thread."""
    whole = []
    for stack in stacks(program, path, "--max-stack", "8192"):
        user = [name for address, name, _ in stack.frames
                if address < KERNEL_START or name == "[truncated]"]
        if user:
            whole.append(user[-1] != "[truncated]" and any(map(ENTRY_POINT.match, user[-2:])))
    return statistics.fmean(whole or [False])


def lost_samples(path: Path) -> int:
    """From the file's own records, which may give one loss both as LOST and as LOST_SAMPLES."""
    data = path.read_bytes()
    at, size = struct.unpack_from("<QQ", data, 40)
    end, count_offsets, lost = at + size, {2: 16, 13: 8}, {2: 0, 13: 0}
    while at < end:
        kind, _, size = struct.unpack_from("<IHH", data, at)
        assert size and kind not in (81, 83), "the recording is damaged or compressed"
        if kind in lost:
            lost[kind] += struct.unpack_from("<Q", data, at + count_offsets[kind])[0]
        at += size
    return max(lost.values())


def size_row(mode: list[str], bench: Bench) -> list[str]:
    path = record(bench, [workloads.truth(bench), *mode])
    reach = [any(frame.function == "main" for frame in stack.frames)
             for stack in stacks(bench.perch, path, "--max-stack", "8192")]
    share, size = statistics.fmean(reach), path.stat().st_size / len(reach)
    # Each of the 200 frames of a deep stack takes 8 bytes, so the size has no target there.
    is_met = share > 0.98 and (size < 400 or mode[0] == "deep")
    return [f"`truth {' '.join(mode)}`", f"{len(reach):,}", f"{share:.2%}", f"{size:,.0f}",
            verdict(is_met)]


def whole_row(name: str, bench: Bench) -> list[str]:
    if not workloads.is_available(name):
        return NO_RUST
    program = workloads.command(bench, name)
    shares, lost = [], 0
    for _ in range(bench.runs):
        path = record(bench, program)
        shares.append(whole_share(bench.perch, path))
        lost += lost_samples(path)
    cells = [name, ", ".join(f"{share:.2%}" for share in shares), f"{lost:,}",
             verdict(min(shares) >= 0.99 and not lost)]
    if "perf" not in bench.peers:
        return [*cells, "skipped"]
    for mode in PERF_MODES:
        path = bench.scratch / "perf.data"
        workloads.perf_record(bench, path, ["-F", "499", "--call-graph", mode], program)
        cells.append(f"{whole_share(bench.perf, path):.2%}")
        path.unlink()
    return cells


def slowdown_share(alone: list[float], recorded: list[float]) -> float:
    return statistics.fmean(recorded) / statistics.fmean(alone) - 1


def slowdown(alone: list[float], recorded: list[float]) -> str:
    usual = statistics.fmean(alone)
    changes = [(after - before) / usual for before, after in zip(alone, recorded)]
    error = statistics.stdev(changes) / len(changes) ** 0.5
    return f"{slowdown_share(alone, recorded):+.1%} ± {error:.1%}"


def in_turns(bench: Bench, runners: Mapping[str, Callable[[], object]],
             elapsed: Path) -> dict[str, list[float]]:
    """The seconds that each runner, of which one is "alone", leaves in `elapsed`."""
    times: dict[str, list[float]] = {who: [] for who in runners}
    alone = times["alone"]
    # The machine's speed drifts by more than is to be measured, so in many short turns.
    while len(alone) < max(bench.runs, 2) or sum(alone) < 10 * bench.runs * bench.scale:
        for who, runner in runners.items():
            runner()
            times[who].append(float(elapsed.read_text()))
    return times


def slowdown_row(name: str, bench: Bench) -> list[str]:
    if not workloads.is_available(name):
        return NO_RUST
    elapsed = bench.scratch / "elapsed"
    program = workloads.timed(elapsed, *workloads.command(bench, name, 0.1))
    runners: dict[str, Callable[[], object]] = {
        "alone": partial(output, program), "perch": partial(record, bench, program)}
    if "perf" in bench.peers:
        runners["perf"] = partial(output, [bench.perf, "record", "-q", "-N", "--no-bpf-event", "-g",
                                           "-o", bench.scratch / "perf.data", "--", *program])
    times = in_turns(bench, runners, elapsed)
    alone = times["alone"]
    return [name, str(len(alone)), f"{statistics.fmean(alone):.3f} s",
            *(slowdown(alone, times[who]) if who in times else "skipped"
              for who in ("perch", "perf"))]


def recorder_peak(bench: Bench, program: Command, *options: str,
                  prefix: Command = ()) -> tuple[float, int]:
    """Megabytes, and lost samples. Polled, since wait() would count the profiled program too."""
    command, path = record_command(bench, program, *options)
    log, peak = bench.scratch / "log", 0
    with log.open("w") as errors:
        process = subprocess.Popen([*prefix, *command], stdout=subprocess.DEVNULL, stderr=errors)
    while process.poll() is None:
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(match[1])
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, stderr=log.read_text())
    return peak * 1024 / 1e6, lost_samples(path)


def memory_row(name: str, options: list[str], bench: Bench) -> list[str]:
    if not workloads.is_available(name):
        return NO_RUST
    peaks = [recorder_peak(bench, workloads.command(bench, name, length), *options)
             for length in (1, 10)]
    return [" ".join([name, *options]), *(f"{size:.0f} MB, {lost:,} lost" for size, lost in peaks),
            verdict(all(size < MEMORY_TARGET for size, _ in peaks))]


SECTIONS = [
    Section(
        "record", "`record -g` on a program without frame pointers",
        ["program", "samples", "reach `main`", "bytes a sample, names included",
         "over 98%; `split` under 400 bytes"],
        {f"size/{mode[0]}": partial(size_row, mode) for mode in (["split"], ["deep", "200"])},
    ),
    Section(
        "record", "Whole user stacks",
        ["workload", "`perch record -g`, each run", "samples lost", "99%, none lost",
         *(f"perf, `{mode}`" for mode in PERF_MODES)],
        {f"whole/{name}": partial(whole_row, name) for name in WORKLOADS},
    ),
    Section(
        "record", "Slow-down under `record -g`",
        ["workload", "turns", "alone", "slow-down ± standard error", "with `perf record -g`"],
        {f"slowdown/{name}": partial(slowdown_row, name) for name in FIXED_WORK},
    ),
    Section(
        "record", "The recorder's peak memory",
        ["workload", "usual length", "ten times as long", f"under {MEMORY_TARGET} MB"],
        {f"memory/{name}": partial(memory_row, name, []) for name in WORKLOADS}
        | {"memory/overload": partial(memory_row, "interpreter", ["-F", "max"])},
    ),
]
