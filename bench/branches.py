"""How fast perch sums up and prints branch stacks."""

from functools import partial

from . import growth, workloads
from .measure import ROOT, Bench, Command, Section, Totals, check_totals, measure, output, verdict

SAMPLES, BRANCHES = 1_000_000, 32
SPEED_TARGET, MEMORY_TARGET = 10, 300


def branches_row(command: str, bench: Bench) -> list[str]:
    samples = bench.scaled(SAMPLES)
    path = bench.scratch / "branches.data"
    output([workloads.compiled(bench, ROOT / "bench/generate.c", "gcc", "-O2"), path,
            growth.binary(bench, growth.UNIT_FUNCTIONS), f"samples={samples}",
            f"branches={BRANCHES}"])
    output(["sync", path])
    words: Command = [*command.split(), "-i", path]
    same = check_totals(bench, [bench.perch, *words], Totals(samples, samples * BRANCHES))
    ours = measure([bench.perch, *words], bench.runs)
    cells = [f"`{command}`",
             f"{samples:,} samples of {BRANCHES}, {path.stat().st_size / 1e6:,.0f} MB", same,
             ours.time, ours.memory, verdict(ours.megabytes <= MEMORY_TARGET)]
    if "perf" in bench.peers:
        theirs = measure([bench.perf, *words])
        ratio = theirs.seconds / ours.seconds
        cells += [theirs.time, theirs.memory, f"**{ratio:.1f}x**",
                  f"{SPEED_TARGET}x: {verdict(ratio >= SPEED_TARGET)}" * (words[0] == "report")]
    else:
        cells.append("skipped")
    path.unlink()
    return cells


SECTION = Section(
    "speed", "Branch stacks",
    ["command", "input", "branches, against those written", "perch", "memory",
     f"within {MEMORY_TARGET} MB", "perf", "its memory", "faster by", "target met"],
    {"branches": partial(branches_row, "report --stdio -b"),
     "brstack": partial(branches_row, "script -F ip,brstack")},
    times_perch=True,
)
