"""How long the shortest use of perch takes."""

import statistics

from .measure import Bench, Command, Section, in_pairs, time_once, verdict

RUNS_FACTOR = 20
TARGET = 3


def milliseconds(command: Command, runs: int) -> float:
    """The median. Unlike measure(), it starts no other program, which would take as long."""
    return 1000 * statistics.median(in_pairs(time_once, command).seconds for _ in range(runs))


def stat_row(bench: Bench) -> list[str]:
    runs = RUNS_FACTOR * bench.runs
    ours = milliseconds([bench.perch, "stat", "true"], runs)
    theirs = {name: milliseconds([path, "stat", "true"], runs)
              for name, path in bench.peers.items() if "perf" in name}
    cells = [f"{theirs[name]:.1f} ms, {theirs[name] / ours:.1f}x" if name in theirs else "skipped"
             for name in ("perf", "new perf")]
    return ["`stat true`", f"{milliseconds(['true'], runs):.1f} ms", f"{ours:.1f} ms", *cells,
            verdict(min(theirs.values()) >= TARGET * ours) if theirs else ""]


SECTION = Section(
    "startup", "Counting a command that does nothing",
    ["command", "`true` alone", "perch", "perf", "new perf", f"{TARGET} times faster"],
    {"stat": stat_row},
    times_perch=True,
)
