"""How fast perch analyses the scheduler's events."""

import os
import re

from .measure import Bench, Command, Section, measure, output, verdict

EVENTS = ",".join(
    f"sched:sched_{name}"
    for name in ("switch", "wakeup", "stat_runtime", "migrate_task", "process_fork")
)
TARGET = 5


def latency_row(bench: Bench) -> list[str]:
    """Only the benchmark's own processes are recorded. On one CPU, they switch to each other."""
    path = bench.scratch / "sched.data"
    output([bench.perch, "record", "-q", "-R", "-c", "1", "-m", "32M", "-e", EVENTS, "-o", path,
            "--", "taskset", "-c", str(min(os.sched_getaffinity(0))),
            bench.perf, "bench", "sched", "pipe", "-l", str(bench.scaled(300_000))])
    words: Command = ["sched", "latency", "-i", path]
    ours = measure([bench.perch, *words], bench.runs)
    cells = [f"`sched latency`, {path.stat().st_size / 1e6:.0f} MB", ours.time, ours.memory]
    runtimes = [
        re.findall(r"TOTAL:\s+\|\s+(\d+)\.", output([tool, *words]))
        for tool in (str(bench.perch), bench.perf)
    ]
    cells.append(bench.same(int(runtimes[0][0]), int(runtimes[1][0])))
    for name in "perf", "perf 6.12":
        if name in bench.peers:
            theirs = measure([bench.peers[name], *words])
            ratio = theirs.seconds / ours.seconds
        cells.append(
            f"{theirs.time}, **{ratio:.1f}x**: {verdict(ratio >= TARGET)}"
            if name in bench.peers
            else "skipped"
        )
    path.unlink()
    return cells


SECTION = Section(
    "sched",
    "The scheduler",
    [
        "command",
        "perch",
        "memory",
        "total run time, against perf",
        f"perf; {TARGET}x",
        f"perf 6.12; {TARGET}x",
    ],
    {"latency": latency_row},
)
