"""What `perch top` costs while it runs."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import workloads
from .measure import Bench, Command, Section, verdict

CPU_TARGET = 0.03
WARM_UP, CPU_SECONDS, MEMORY_SECONDS = 10, 64, 600
GROWTH_TARGET = 1.1


@contextlib.contextmanager
def started(command: Command, folder: Path, terminal: int = subprocess.DEVNULL) -> Iterator[int]:
    with subprocess.Popen(command, cwd=folder, stdin=terminal, stdout=terminal, stderr=terminal,
                          env=os.environ | {"TERM": "xterm"}) as process:
        try:
            yield process.pid
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, command, stderr="it ended")
        finally:
            process.kill()


def watch(bench: Bench, top: Command, workload: str, seconds: float) -> list[tuple[float, float]]:
    """The CPU seconds and resident megabytes of a top on a terminal, ten times a second."""
    program: Command = ["/usr/bin/python3.11", workloads.SOURCES / "interpreter.py", "3600"]
    if workload == "churn":
        program = [workloads.compiled(bench, workloads.SOURCES / "churn.c", "gcc", "-O2", "-g")]
    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
    readings: list[tuple[float, float]] = []
    with started(program, bench.scratch) as target, started(
            [*top, "-p", str(target)], bench.scratch, terminal) as pid:
        start = time.monotonic()
        while len(readings) <= 10 * seconds:
            if select.select([screen], [], [], max(0, start + len(readings) / 10
                                                   - time.monotonic()))[0]:
                os.read(screen, 1 << 16)
                continue
            tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
            resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            readings.append((sum(int(path.read_text().split()[0]) for path in tasks) / 1e9,
                             int(resident[1]) * 1024 / 1e6 if resident else 0))
    os.close(screen)
    os.close(terminal)
    return readings


def cpu_share(bench: Bench, top: Command, workload: str) -> float:
    skipped, seconds = bench.scaled(WARM_UP), bench.scaled(CPU_SECONDS)
    readings = watch(bench, top, workload, skipped + seconds)
    return (readings[-1][0] - readings[10 * skipped][0]) / seconds


def cpu_row(workload: str, flags: list[str], bench: Bench) -> list[str]:
    ours = cpu_share(bench, [bench.perch, "top", *flags], workload)
    theirs = "skipped"
    if "perf" in bench.peers:
        peer_flags = ["-F", "999", "--call-graph", "dwarf"] if flags else []
        theirs = f"{cpu_share(bench, [bench.perf, 'top', *peer_flags], workload):.1%}"
    return [" ".join([workload, *flags]), f"{ours:.1%}", theirs, verdict(ours < CPU_TARGET)]


def memory_row(bench: Bench) -> list[str]:
    readings = watch(bench, [bench.perch, "top", "-g"], "churn", bench.scaled(MEMORY_SECONDS))
    fifth = len(readings) // 5
    peaks = [max(size for _, size in readings[i * fifth:][:fifth]) for i in range(5)]
    return ["churn -g", ", ".join(f"{peak:.0f} MB" for peak in peaks),
            verdict(peaks[-1] < GROWTH_TARGET * peaks[1])]


SECTIONS = [
    Section(
        "top", "The share of a core that `top -p` uses, at its default rate",
        ["workload", "perch", "perf", f"under {CPU_TARGET:.0%}"],
        {"cpu/interpreter": partial(cpu_row, "interpreter", []),
         "cpu/stacks": partial(cpu_row, "interpreter", ["-g"]),
         "cpu/churn": partial(cpu_row, "churn", [])},
    ),
    Section(
        "top", "`top`'s memory over ten minutes of processes that come and go",
        ["workload", "the peak of each fifth", "the last within 10% of the second"],
        {"memory": memory_row},
    ),
]
