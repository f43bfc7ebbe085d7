"""How often `diff --fail-above` is wrong, over pairs of real runs."""

import functools
import subprocess

from .measure import ROOT, Bench, Section, output, verdict

PAIRS = 50
USUAL = (400, 300, 300)


def gate_row(bench: Bench, title: str, amounts: tuple[int, ...], allowed: range) -> list[str]:
    program, pairs, failures = bench.scratch / "release", bench.scaled(PAIRS), 0
    files = [bench.scratch / "old.data", bench.scratch / "new.data"]
    output(["cc", "-O2", ROOT / "tests" / "workloads" / "release.c", "-o", program])
    for _ in range(pairs):
        for file, work in zip(files, (USUAL, amounts)):
            output([bench.perch, "record", "-N", "-g", "-o", file, "--", program, "time",
                    *map(str, work)])
        result = subprocess.run([bench.perch, "diff", "--fail-above", "20%", *files],
                                capture_output=True, text=True)
        if result.returncode > 1:
            result.check_returncode()
        failures += result.returncode
    return [title, f"{failures} of {pairs}", f"{allowed[0]} to {allowed[-1]} of {PAIRS}",
            verdict(failures in allowed) if pairs == PAIRS else ""]


SECTION = Section(
    "gate", "`diff --fail-above 20%` on pairs of runs",
    ["change", "status 1", "target", "met"],
    {
        "same": functools.partial(gate_row, title="none", amounts=USUAL, allowed=range(3)),
        "slower": functools.partial(gate_row, title="a function that takes 30% is 50% slower",
                                    amounts=(400, 450, 300), allowed=range(48, 51)),
    },
)
