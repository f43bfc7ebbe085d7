"""Compares two builds of perch: each command that a row times is run by both, in turns."""

import statistics
from dataclasses import replace
from pathlib import Path

from .measure import Bench, Cost, Pairs, Section, median_costs, print_heading, print_row, verdict

LOSS_ALLOWED = 1.05
HEADINGS = ["row", "command", "turns", "baseline", "perch", "ratio (middle half)", "of CPU time",
            "of memory", f"within {LOSS_ALLOWED - 1:.0%}"]


def cells_of(pairs: list[tuple[Cost, Cost]]) -> list[str]:
    """A ratio is the median of those of the turns, so a drift in the machine's speed cancels."""
    old, new = median_costs([list(pair) for pair in pairs])
    times = sorted(ours.seconds / theirs.seconds for theirs, ours in pairs)
    cpu = statistics.median(ours.cpu_seconds / theirs.cpu_seconds for theirs, ours in pairs)
    ratio, quarter = statistics.median(times), len(times) // 4
    return [str(len(pairs)), old.time, new.time,
            f"**{ratio:.3f}** ({times[quarter]:.2f} to {times[-1 - quarter]:.2f})", f"{cpu:.3f}",
            f"{new.megabytes / old.megabytes:.2f}" if old.megabytes else "",
            verdict(ratio <= LOSS_ALLOWED)]


def show(bench: Bench, baseline: Path, chosen: list[tuple[Section, list[str]]]) -> None:
    print_heading("perch against the baseline: a ratio above 1 is a loss", HEADINGS)
    for section, rows in chosen:
        for row in rows:
            name, trial = f"{section.name}/{row}", replace(bench, failed=False)
            with Pairs(bench.perch, baseline) as pairs:
                section.run(trial, row)
            bench.failed |= trial.failed
            if trial.failed:
                print_row([name, "**failed, or left samples out**", *[""] * (len(HEADINGS) - 2)])
                continue
            for words, costs in pairs.costs.items():
                command = " ".join(Path(word).name if word[:1] == "/" else word for word in words)
                print_row([name, f"`{command}`", *cells_of(costs)])
