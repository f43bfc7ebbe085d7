"""Runs and times commands, and prints the tables."""

import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
Command = Sequence[str | Path]
RACE_SECONDS = 10


@dataclass
class Bench:
    perch: Path
    perf: str  # makes the inputs and counts their samples, even where it is not timed
    wants_peers: bool
    peers: dict[str, str]  # those to time
    runs: int
    scale: float
    recordings: Path | None
    kept: Path  # for inputs that later runs reuse
    scratch: Path
    failed: bool = False

    def scaled(self, count: float) -> int:
        return max(1, round(count * self.scale))

    def same(self, counted: int, expected: int) -> str:
        if counted == expected:
            return "same"
        self.failed = True
        return f"**{counted:,}, not {expected:,}**"


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    headings: list[str]
    rows: dict[str, Callable[[Bench], list[str]]]  # each gives its cells
    times_perch: bool = False  # with measure() or in_pairs(), so that builds can be compared

    def run(self, bench: Bench, row: str) -> list[str]:
        shutil.rmtree(bench.scratch / ".debug", ignore_errors=True)  # an earlier row's cache
        try:
            return self.rows[row](bench)
        except subprocess.CalledProcessError as error:
            print(f"bench: {shlex.join(map(str, error.cmd))}: status {error.returncode}\n"
                  f"{error.stderr}", file=sys.stderr)
            bench.failed = True
            return [row, "**failed**"]

    def show(self, bench: Bench, rows: list[str]) -> None:
        if rows:
            print_heading(self.title, self.headings)
        for row in rows:
            cells = self.run(bench, row)
            print_row(cells + [""] * (len(self.headings) - len(cells)))


def print_heading(title: str, headings: list[str]) -> None:
    print(f"\n### {title}\n")
    print_row(headings)
    print_row(["---"] * len(headings))


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def lines(command: Command, feed: Path | None = None) -> Iterator[str]:
    """The output, which may be gigabytes, a line at a time. `feed` is piped to the command."""
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        with subprocess.Popen(piped(command, feed), stdin=subprocess.DEVNULL, stderr=errors,
                              stdout=subprocess.PIPE, errors="replace") as process:
            assert process.stdout
            yield from process.stdout
        if process.returncode:
            errors.seek(0)
            raise subprocess.CalledProcessError(process.returncode, command, stderr=errors.read())


def output(command: Command) -> str:
    return "".join(lines(command))


def piped(command: Command, feed: Path | None) -> Command:
    return ["sh", "-c", 'cat "$0" | "$@"', feed, *command] if feed else command


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak resident memory, mapped pages included
    cpu_seconds: float = 0  # only of a single run

    @property
    def time(self) -> str:
        return f"{self.seconds:.{3 if self.seconds < 1 else 2}f} s"

    @property
    def memory(self) -> str:
        return f"{self.megabytes:,.0f} MB"


@dataclass
class Pairs:
    """Within `with`, each timed run of perch is paired with one of the baseline."""

    perch: Path
    baseline: Path
    costs: dict[tuple[str, ...], list[tuple[Cost, Cost]]] = field(default_factory=dict)
    active: ClassVar["Pairs | None"] = None

    def __enter__(self) -> "Pairs":
        Pairs.active = self
        return self

    def __exit__(self, *_: object) -> None:
        Pairs.active = None


def in_pairs(run: Callable[[Command], Cost], command: Command) -> Cost:
    """Runs it once. While builds are compared, also runs the baseline: first every other time."""
    pairs = Pairs.active
    if not pairs or pairs.perch not in command:
        return run(command)
    costs = pairs.costs.setdefault(tuple(map(str, command)), [])
    other = [pairs.baseline if word == pairs.perch else word for word in command]
    if len(costs) % 2:
        theirs, ours = run(other), run(command)
    else:
        ours, theirs = run(command), run(other)
    costs.append((theirs, ours))
    return ours


def time_once(command: Command) -> Cost:
    """Without the memory."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                   stderr=subprocess.PIPE, errors="replace")
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(seconds, 0, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def measure(command: Command, runs: int = 1, feed: Path | None = None) -> Cost:
    """The median time and the highest memory, with the output thrown away."""
    with tempfile.NamedTemporaryFile("r") as peak:
        def run(words: Command) -> Cost:
            # A child of Python would inherit Python's own peak; GNU time is small.
            cost = time_once(piped(["/usr/bin/time", "-f", "%M", "-o", peak.name, *words], feed))
            return replace(cost, megabytes=int(Path(peak.name).read_text()) * 1024 / 1e6)

        return median_costs([[in_pairs(run, command)] for _ in range(runs)])[0]


def median_costs(turns: list[list[Cost]]) -> list[Cost]:
    return [Cost(statistics.median(cost.seconds for cost in costs),
                 max(cost.megabytes for cost in costs)) for costs in zip(*turns)]


def raced(bench: Bench, ours: Command, *theirs: Command) -> list[Cost]:
    """perch and its peers take turns, so that a drift in the machine's speed hits all alike.

    A turn is several of perch's runs and one of each peer's. A slow peer gets fewer turns.
    """
    turns: list[list[Cost]] = []
    end = time.monotonic() + RACE_SECONDS
    while len(turns) < bench.runs and time.monotonic() < end:
        turns.append([measure(ours, bench.runs), *map(measure, theirs)])
    return median_costs(turns)


@dataclass(frozen=True)
class Totals:
    samples: int
    period: int


def check_totals(bench: Bench, command: Command, totals: Totals, feed: Path | None = None) -> str:
    """Runs a report, script or export of perch's, and checks that it accounts for every sample."""
    if command[1] == "script":
        # grep keeps up with perch, and Python does not.
        counter: Command = ["bash", "-c", r'set -o pipefail; "$@" | grep -cP "^[^\t]"', "-"]
        return bench.same(int("".join(lines([*counter, *command], feed))), totals.samples)
    weight = re.compile(r"# Event count.* (\d+)$" if command[1] == "report" else r".* (\d+)$")
    period = sum(int(match[1]) for line in lines(command, feed) if (match := weight.match(line)))
    return bench.same(period, totals.period)


class Frame(NamedTuple):
    address: int
    function: str
    is_mapped: bool


@dataclass(frozen=True)
class Stack:
    sample: str  # its thread and time
    frames: list[Frame]  # the leaf first


def stacks(program: str | Path, recording: Path, *options: str) -> Iterator[Stack]:
    """What the `script` of perch or of perf shows, without inlined frames."""
    stack = None
    for line in lines([program, "script", "-i", recording, "--no-inline", "--ns",
                       "-F", "tid,time,ip,sym,dso", *options]):
        if line.startswith("\t") and stack:
            address, _, rest = line.strip().partition(" ")
            function, _, module = rest.rpartition(" (")
            stack.frames.append(Frame(int(address, 16), function, module != "[unknown])"))
        elif line.strip():
            if stack:
                yield stack
            stack = Stack(" ".join(line.split()), [])
    if stack:
        yield stack
