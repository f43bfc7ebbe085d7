"""How fast perch decodes Intel PT: a single-stepped program's trace, repeated on some CPUs."""

import re
import sys
from functools import partial

from .measure import ROOT, Bench, Command, Section, measure, output, verdict

SIZE = 100_000_000
MEMORY_TARGET = 300
SPEED_TARGET = 2
# The letters of --itrace, and the number of rings.
ROWS = {"report": ("i100usge", 2), "one-ring": ("i100usge", 1), "instructions": ("i1000i", 2)}


def instructions(command: Command) -> int:
    return sum(map(int, re.findall(r"^# Event count.* (\d+)$", output(command), re.M)))


def row(letters: str, rings: int, bench: Bench) -> list[str]:
    program, path = bench.scratch / "branches", bench.scratch / "trace.data"
    output(["gcc", "-O1", "-static", "-nostdlib", "-fno-pie", "-DROUNDS=1000",
            ROOT / "tests/workloads/branches.c", "-o", program])
    output([sys.executable, "-B", ROOT / "tests/e2e/stepping.py", program, str(bench.scaled(SIZE)),
            str(rings), path])
    words: Command = ["report", "--stdio", f"--itrace={letters}", "-i", path]
    count = instructions([bench.perch, *words])
    ours = measure([bench.perch, *words], bench.runs)
    cells = [f"`report --itrace={letters}`", f"{path.stat().st_size / 1e6:.0f} MB in {rings} rings",
             ours.time, ours.memory, verdict(ours.megabytes <= MEMORY_TARGET)]
    peer = bench.peers.get("new perf") or bench.peers.get("perf")
    if not peer:
        return [*cells, f"{count:,}", "skipped"]
    same = bench.same(count, instructions([peer, *words]))
    theirs = measure([peer, *words])
    ratio = theirs.seconds / ours.seconds
    return [*cells, f"{count:,}, {same}", theirs.time, theirs.memory, f"**{ratio:.1f}x**",
            f"{SPEED_TARGET}x: {verdict(ratio >= SPEED_TARGET)}"]


SECTION = Section(
    "speed", "Decoding Intel PT",
    ["command", "trace", "perch", "memory", f"within {MEMORY_TARGET} MB",
     "instructions, against perf", "perf", "its memory", "faster by", "target met"],
    {f"pt/{name}": partial(row, *settings) for name, settings in ROWS.items()},
    times_perch=True,
)
