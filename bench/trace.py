"""How long it takes to print a burst of system calls."""

import shutil

from . import workloads
from .measure import Bench, Command, Section, measure, verdict

CALLS = 100_000
TARGET = 10


def burst_row(bench: Bench) -> list[str]:
    count, truth, out = bench.scaled(CALLS), workloads.truth(bench), bench.scratch / "calls.txt"

    def run(tracer: Command, runs: int) -> tuple[float, int]:
        out.unlink(missing_ok=True)
        seconds = measure([*tracer, "-o", out, "--", truth, "calls", str(count)], runs).seconds
        return seconds, out.read_text(errors="replace").count("getppid(")

    ours, lines = run([bench.perch, "trace"], bench.runs)
    peers: dict[str, Command] = {name: [path, "trace"] for name, path in bench.peers.items()
                                 if "perf" in name}
    if bench.wants_peers and shutil.which("strace"):
        peers["strace"] = ["strace", "-f"]
    theirs = {name: run(tracer, 1) for name, tracer in peers.items()}
    cells = [f"{theirs[name][0]:.2f} s, {theirs[name][0] / ours:.1f}x, {theirs[name][1]:,} lines"
             if name in theirs else "skipped" for name in ("strace", "perf", "new perf")]
    return [f"`truth calls {count}`", measure([truth, "calls", str(count)], bench.runs).time,
            f"{ours:.3f} s", bench.same(lines, count), *cells,
            verdict(theirs["strace"][0] >= TARGET * ours) if "strace" in theirs else ""]


SECTION = Section(
    "trace", "Tracing a burst of system calls into a file",
    ["command", "untraced", "perch", "lines and calls", "strace", "perf", "new perf",
     f"{TARGET} times faster than strace"],
    {"burst": burst_row},
    times_perch=True,
)
