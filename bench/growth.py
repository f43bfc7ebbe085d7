"""How time and memory grow with each thing that makes a recording large."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from . import workloads
from .measure import (ROOT, Bench, Command, Cost, Section, Totals, check_totals, measure, output,
                      verdict)
from .speed import EXPORT, REPORT, SCRIPT

PERIOD = 1000  # of each sample that generate.c writes
UNIT_FUNCTIONS = 1000
TIME_TARGET = 12
MEMORY_TARGET = 1.5  # where the distinct stacks stay the same


@dataclass(frozen=True)
class Shape:
    """Settings of generate.c. Those that grow are given at the larger size."""

    growing: dict[str, int]
    fixed: dict[str, int] = field(default_factory=dict)
    has_same_stacks: bool = True
    commands: tuple[str, ...] = (REPORT, SCRIPT)


SHAPES = {
    "samples": Shape({"samples": 16_000_000}),  # 4.1 GB
    "pipe": Shape({"samples": 16_000_000}, {"pipe": 1}),
    "processes": Shape({"processes": 100_000, "samples": 1_000_000}),
    "mappings": Shape({"mappings": 1_000_000, "samples": 100_000}, has_same_stacks=False),
    "stacks": Shape({"stacks": 5_000_000, "samples": 5_000_000}, has_same_stacks=False,
                    commands=(REPORT, SCRIPT, EXPORT)),
    "streams": Shape({"cpus": 512, "samples": 2_000_000}),
    "streams-unmarked": Shape({"cpus": 512, "samples": 2_000_000}, {"rounds": 0}),
    "symbols": Shape({"functions": 1_000_000, "stacks": 100_000, "samples": 100_000},
                     has_same_stacks=False,
                     commands=("report --stdio --sort symbol,srcline", "script --inline")),
}


def binary(bench: Bench, functions: int) -> Path:
    """A program whose functions take 16 bytes each, with lines and debug entries for them all."""
    path = bench.kept / f"functions-{functions}"
    if path.exists():
        return path
    objects = []
    for first in range(0, functions, UNIT_FUNCTIONS):
        source = bench.scratch / f"unit{first}.s"
        names = [f"generated_function_{number}"
                 for number in range(first, min(first + UNIT_FUNCTIONS, functions))]
        body = ".balign 16\n.type {0},%function\n{0}:\n" + "nop\n" * 3 + "ret\n.size {0},16\n"
        source.write_text("".join(f".globl {name}\n{body.format(name)}" for name in names))
        objects.append(source.with_suffix(".o"))
        output(["as", "--gdwarf-5", source, "-o", objects[-1]])
        source.unlink()
    output(["ld", "-z", "separate-code", "-z", "max-page-size=4096", "-e", "generated_function_0",
            *objects, "-o", path])
    return path


def generated(bench: Bench, settings: dict[str, int], name: str = "generated") -> Path:
    generator = workloads.compiled(bench, ROOT / "bench/generate.c", "gcc", "-O2")
    path = bench.scratch / f"{name}.data"
    output([generator, path, binary(bench, settings["functions"]),
            *(f"{name}={value}" for name, value in settings.items())])
    output(["sync", path])  # or the kernel writes it out while perch is timed
    return path


@dataclass(frozen=True)
class Trial:
    path: Path
    run: Callable[[], Cost]
    description: str
    same: str  # the check of its samples


def trial_at(bench: Bench, shape: Shape, words: str, part: float) -> Trial:
    growing = {name: bench.scaled(size * part) for name, size in shape.growing.items()}
    settings = {"functions": UNIT_FUNCTIONS} | shape.fixed | growing
    path = generated(bench, settings, f"part-{part}")
    feed = path if "pipe" in settings else None
    command: Command = [bench.perch, *words.split(), "-i", "-" if feed else path]
    totals = Totals(settings["samples"], settings["samples"] * PERIOD)
    name, size = next(iter(growing.items()))
    return Trial(path, partial(measure, command, 1, feed),
                 f"{size:,} {name}, {path.stat().st_size / 1e6:,.0f} MB",
                 check_totals(bench, command, totals, feed))


def warmed(trial: Trial, megabytes: float) -> Cost:
    """Runs it in memory that was in use a moment ago.

    A virtual machine may give free memory back to its host, and then takes up to a hundred times
    as long to touch it. The smaller input would reuse what the larger has just freed, so only the
    larger would pay: a program that only touches its memory would seem to grow 100-fold.
    """
    pages = int(1.5 * megabytes * 1e6 / mmap.PAGESIZE)
    with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[::mmap.PAGESIZE] = bytes(pages)
    return trial.run()


def growth_row(name: str, words: str, bench: Bench) -> list[str]:
    shape = SHAPES[name]
    tenth, full = (trial_at(bench, shape, words, part) for part in (0.1, 1))
    peak = full.run().megabytes
    # In turns, so that a drift in the machine's speed hits both. The fastest counts, since the
    # host can still take memory away during a run.
    turns = [(warmed(tenth, peak), warmed(full, peak)) for _ in range(bench.runs)]
    small, large = (Cost(min(cost.seconds for cost in costs),
                         max(cost.megabytes for cost in costs)) for costs in zip(*turns))
    tenth.path.unlink()
    full.path.unlink()
    ratio = large.seconds / small.seconds
    is_flat = large.megabytes <= MEMORY_TARGET * small.megabytes
    return [name, full.description, f"`{words}`", full.same if full.same != "same" else tenth.same,
            f"{small.time} → {large.time}", f"{ratio:.1f}x: {verdict(ratio <= TIME_TARGET)}",
            f"{small.memory} → {large.memory}", verdict(is_flat) if shape.has_same_stacks else ""]


SECTION = Section(
    "growth", "From a tenth of the size to all of it: the fastest runs, in warm memory",
    ["what grows", "up to", "command", "samples, against those written", "time",
     f"within {TIME_TARGET}x", "memory", f"same stacks: within {MEMORY_TARGET}x"],
    {f"{name}/{words.split()[0]}": partial(growth_row, name, words)
     for name, shape in SHAPES.items() for words in shape.commands},
    times_perch=True,
)
