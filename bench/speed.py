"""How fast perch analyses perf's recordings, and in how much memory."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import workloads
from .measure import (Bench, Command, Cost, Section, check_totals, lines, measure, median_costs,
                      output, raced, verdict)

FOUR = ["compiler", "interpreter", "processes", "jit"]
REPORT = "report --stdio --no-inline"
SCRIPT = "script --no-inline"
EXPORT = "export --format folded --no-inline"
STACKCOLLAPSE = Path("/usr/lib/perf-core/scripts/python/stackcollapse.py")
MEMORY_TARGET = 200


@dataclass(frozen=True)
class Race:
    name: str
    words: str
    inputs: list[str]
    peer: str
    target: int  # how many times faster than the peer


RACES = [
    Race("report", REPORT, FOUR, "perf", 30),
    Race("script", SCRIPT, FOUR, "perf", 20),
    Race("inline", "script --inline", ["interpreter"], "perf", 20),
    Race("inline-new", "script --inline", ["interpreter"], "new perf", 1),
    Race("report", "report --stdio", ["flat"], "perf", 3),
    Race("export", EXPORT, FOUR, "samply", 3),
]


def against(bench: Bench, words: Command, peer: str, peer_words: Command = ()) -> list[Cost]:
    """The cost of perch, and of the peer unless that is missing."""
    theirs = [[bench.peers[peer], *(peer_words or words)]] if peer in bench.peers else []
    return raced(bench, [bench.perch, *words], *theirs)


def race_row(race: Race, name: str, bench: Bench) -> list[str]:
    path = workloads.recording(bench, name)
    totals = workloads.totals(bench.perf, path)
    words: Command = [*race.words.split(), "-i", path]
    same = check_totals(bench, [bench.perch, *words], totals)
    read = measure(["cat", path], bench.runs)
    importing: Command = ["import", "--save-only", "-o", bench.scratch / "profile.json.gz", path]
    ours, *peers = against(bench, words, race.peer, importing if race.peer == "samply" else ())
    cells = [
        f"`{race.words}`", f"{name}, {path.stat().st_size / 1e6:.0f} MB",
        f"{totals.samples:,}, {same}", read.time,
        f"{ours.time} ({ours.seconds / read.seconds:.1f})", ours.memory,
        "" if race.name == "export" else verdict(ours.megabytes <= MEMORY_TARGET), race.peer,
    ]
    if not peers:
        return [*cells, "skipped"]
    theirs = peers[0]
    ratio = theirs.seconds / ours.seconds
    return [*cells, f"{theirs.time} ({theirs.seconds / read.seconds:.0f})", theirs.memory,
            f"**{ratio:.1f}x**", f"{race.target}x: {verdict(ratio >= race.target)}"]


def pprof_row(name: str, words: str, bench: Bench) -> list[str]:
    path = workloads.recording(bench, name)
    totals = workloads.totals(bench.perf, path)
    command: Command = [bench.perch, "export", *words.split(), "-i", path, "--format"]
    profile = bench.scratch / "profile.pb.gz"
    output([*command, "pprof", "-o", profile])
    values = re.findall(r"^ +\d+ +(\d+): ", output(["go", "tool", "pprof", "-raw", profile]), re.M)
    folded, pprof = in_turns(bench, [*command, "folded"], [*command, "pprof"])
    ratio = pprof.seconds / folded.seconds
    return [f"{name} {words}".strip(), bench.same(sum(map(int, values)), totals.period),
            folded.time, pprof.time, f"**{ratio:.2f}**", pprof.memory,
            verdict(ratio <= 2 and pprof.megabytes <= MEMORY_TARGET)]


def python_row(bench: Bench) -> list[str]:
    """Without --no-inline, perf 6.1 takes minutes. perch gets the Python that perf is linked to."""
    if not STACKCOLLAPSE.exists():
        return ["`stackcollapse.py`", "skipped"]
    path = workloads.recording(bench, "compiler")
    words: Command = [*SCRIPT.split(), "-i", path, "-s", STACKCOLLAPSE]
    os.environ["PERCH_PYTHON"] = "/usr/bin/python3"
    counted = sum(int(line.split()[-1]) for line in lines([bench.perch, *words]))
    same = bench.same(counted, workloads.totals(bench.perf, path).samples)
    ours, *peers = against(bench, words, "perf")
    cells = [f"`{SCRIPT} -s stackcollapse.py`, compiler, against perf; samples {same}", ours.time]
    if not peers:
        return [*cells, "skipped"]
    ratio = peers[0].seconds / ours.seconds
    return [*cells, peers[0].time, f"**{ratio:.1f}x**", f"3x: {verdict(ratio >= 3)}"]


def start_row(bench: Bench) -> list[str]:
    words: Command = ["record", "-g", "-o", bench.scratch / "true.data", "true"]
    ours = measure([bench.perch, *words], bench.runs)
    cells = ["`record -g true`, against perf", ours.time]
    if "perf" not in bench.peers:
        return [*cells, "skipped"]
    theirs = measure([bench.perf, *words])
    ratio = theirs.seconds / ours.seconds
    return [*cells, theirs.time, f"**{ratio:.1f}x**", f"10x: {verdict(ratio >= 10)}"]


def annotate_row(bench: Bench) -> list[str]:
    function = "_PyEval_EvalFrameDefault"
    words: Command = ["annotate", "--stdio", "-i", workloads.recording(bench, "python"), function]
    shares = annotated_shares([bench.perch, *words])
    ours, *peers = against(bench, words, "perf")
    cells = [f"`annotate {function}`, against perf", ours.time]
    if not peers:
        return [*cells, "skipped"]
    expected = annotated_shares([bench.perf, *words])
    cells[0] += f"; shares {bench.same(len(shares & expected), len(shares | expected) or 1)}"
    theirs = peers[0]
    ratio = theirs.seconds / ours.seconds
    return [*cells, theirs.time, f"**{ratio:.1f}x**", f"5x: {verdict(ratio >= 5)}"]


def annotated_shares(command: Command) -> set[tuple[str, str]]:
    return set(re.findall(r"^ +(\d+\.\d\d) : +([0-9a-f]+):", output(command), re.M))


def in_turns(bench: Bench, *commands: Command) -> list[Cost]:
    """The median times, taken so that a drift in the machine's speed hits all alike."""
    return median_costs([list(map(measure, commands)) for _ in range(bench.runs ** 2)])


def workers_row(words: str, bench: Bench) -> list[str]:
    path = workloads.recording(bench, "compiler")
    measure(["cat", path])
    command: Command = [bench.perch, *words.split(), "-i", path, "--jobs"]
    # Two whole runs at once share nothing, so they show what the machine's second CPU is worth.
    twice: Command = ["sh", "-c", '"$@" & "$@" && wait $!', "-", *command, "1"]
    one, two, pair = in_turns(bench, [*command, "1"], [*command, "2"], twice)
    ratio = one.seconds / two.seconds
    return [f"`{words}`, compiler, two workers against one", two.time, one.time,
            f"**{ratio:.2f}x** (two runs at once: {2 * one.seconds / pair.seconds:.2f}x)",
            f"1.5x: {verdict(ratio >= 1.5)}"]


def cache_row(bench: Bench) -> list[str]:
    """Without -N, `perf record` leaves the kernel's symbols in ~/.debug. No other row has them."""
    path = workloads.recording(bench, "processes")
    command: Command = [bench.perch, *REPORT.split(), "-i", path]
    measure(["cat", path])
    output([bench.perf, "record", "-e", "cpu-clock", "-o", bench.scratch / "cache.data",
            "dd", "if=/dev/zero", "of=/dev/null", "count=200000"])
    cached, without = in_turns(bench, ["env", *command], ["env", "HOME=/nonexistent", *command])
    return [f"`{REPORT}`, processes, with perf's build-id cache against without", cached.time,
            without.time, f"**{without.seconds / cached.seconds:.2f}x**"]


SECTIONS = [
    Section(
        "speed", "Analysis, with a warm page cache",
        ["command", "input", "samples, against perf", "`cat`", "perch (× `cat`)", "memory",
         f"within {MEMORY_TARGET} MB", "peer", "its time (× `cat`)", "its memory", "faster by",
         "target met"],
        {f"{race.name}/{name}": partial(race_row, race, name)
         for race in RACES for name in race.inputs},
        times_perch=True,
    ),
    Section(
        "speed", "`export --format pprof`",
        ["input", "weight, against perf", "folded", "pprof", "ratio", "memory",
         f"within 2x and {MEMORY_TARGET} MB"],
        {**{f"pprof/{name}": partial(pprof_row, name, "") for name in FOUR},
         "pprof/no-inline": partial(pprof_row, "interpreter", "--no-inline")},
        times_perch=True,
    ),
    Section(
        "speed", "Annotation",
        ["measure", "time", "against", "faster by", "target met"],
        {"annotate": annotate_row},
        times_perch=True,
    ),
    Section(
        "speed", "Python scripts",
        ["measure", "time", "against", "faster by", "target met"],
        {"python": python_row},
        times_perch=True,
    ),
    Section(
        "speed", "Start-up, workers and the cache",
        ["measure", "time", "against", "faster by", "target met"],
        {"start": start_row, "workers/report": partial(workers_row, REPORT),
         "workers/script": partial(workers_row, SCRIPT), "cache": cache_row},
        times_perch=True,
    ),
]
