"""How fast perch analyses the scheduler's events."""

import os
import re

from .measure import Bench, Command, Section, output, raced, verdict

EVENTS = ",".join(
    f"sched:sched_{name}"
    for name in ("switch", "wakeup", "stat_runtime", "migrate_task", "process_fork")
)
TARGET = 5
PEERS = "perf", "new perf"


def latency_row(bench: Bench) -> list[str]:
    """Only the benchmark's own processes are recorded. On one CPU, they switch to each other."""
    path = bench.scratch / "sched.data"
    output([bench.perch, "record", "-q", "-R", "-c", "1", "-m", "32M", "-e", EVENTS, "-o", path,
            "--", "taskset", "-c", str(min(os.sched_getaffinity(0))),
            bench.perf, "bench", "sched", "pipe", "-l", str(bench.scaled(300_000))])
    words: Command = ["sched", "latency", "-i", path]
    peers = [name for name in PEERS if name in bench.peers]
    output(["sync", path])  # or the kernel writes it out while perch is timed
    ours, *costs = raced(bench, [bench.perch, *words],
                         *([bench.peers[name], *words] for name in peers))
    cells = [f"`sched latency`, {path.stat().st_size / 1e6:.0f} MB", ours.time, ours.memory]
    runtimes = [
        re.findall(r"TOTAL:\s+\|\s+(\d+)\.", output([tool, *words]))
        for tool in (str(bench.perch), bench.perf)
    ]
    cells.append(bench.same(int(runtimes[0][0]), int(runtimes[1][0])))
    results = {
        name: f"{theirs.time}, **{theirs.seconds / ours.seconds:.1f}x**: "
              f"{verdict(theirs.seconds / ours.seconds >= TARGET)}"
        for name, theirs in zip(peers, costs)
    }
    cells += [results.get(name, "skipped") for name in PEERS]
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
        f"new perf; {TARGET}x",
    ],
    {"latency": latency_row},
    times_perch=True,
)
