"""The programs that are profiled, and perf's recordings of them."""

import functools
import shutil
from pathlib import Path

from .measure import ROOT, Bench, Command, Totals, lines, output

SOURCES = ROOT / "tests/workloads"
DWARF = ["-F", "4000", "--call-graph", "dwarf"]
# The workload of each recording, its length as a multiple of the usual one, and perf's options.
RECORDINGS = {
    "compiler": ("compiler", 1, DWARF),  # one large stripped program: deep DWARF stacks
    "interpreter": ("interpreter", 1, DWARF),  # inlined frames from a separate debug file
    "python": ("interpreter", 1, ["-F", "4000"]),  # the same without call graphs
    "processes": ("processes", 1, DWARF),  # fork, exec and mmap records dominate
    "jit": ("jit", 4, ["-F", "20000", "-g"]),  # many frame-pointer stacks through JIT code
    "flat": ("jit", 4, ["-F", "20000"]),  # 400,000 samples without call graphs
}


def compiled(bench: Bench, source: Path, *compiler: str) -> Path:
    program = bench.scratch / source.stem
    if not program.exists():
        output([*compiler, source, "-o", program])
    return program


def truth(bench: Bench) -> Path:
    return compiled(bench, SOURCES / "truth.c", "gcc", "-O2", "-g", "-pthread",
                    "-fomit-frame-pointer")


def is_available(workload: str) -> bool:
    return workload != "rust" or shutil.which("rustc") is not None


def repeated(count: int, *command: str | Path) -> Command:
    loop = ["sh", "-c", 'for _ in $(seq "$0"); do "$@" || exit; done', str(count)]
    return [*loop, *command] if count > 1 else command


def timed(elapsed: Path, *command: str | Path) -> Command:
    """Writes the command's own seconds to a file, without those of a recorder around it."""
    return ["bash", "-c", 'TIMEFORMAT=%3R; { time "$@" 2>&1; } 2>"$0"', elapsed, *command]


def command(bench: Bench, workload: str, length: float = 1) -> Command:
    seconds = f"{5 * length * bench.scale:g}"
    match workload:
        case "compiler":
            return repeated(bench.scaled(length), "g++", "-std=c++17", "-O2", "-c",
                            SOURCES / "templates.cc", "-o", "/dev/null")
        case "interpreter":
            return ["/usr/bin/python3.11", SOURCES / "interpreter.py", seconds]
        case "processes":
            return repeated(bench.scaled(100 * length), "gcc", "-O0", "-c", SOURCES / "truth.c",
                            "-o", "/dev/null")
        case "shell":
            return repeated(bench.scaled(3000 * length), "/bin/true")
        case "jit":
            return ["node", "--perf-basic-prof", "--no-logfile-per-isolate", "--logfile=/dev/null",
                    SOURCES / "jit.js", seconds]
        case "rust":
            program = compiled(bench, SOURCES / "words.rs", "rustc", "--edition=2021", "-O", "-g")
            return [program, str(bench.scaled(200 * length))]
    raise KeyError(workload)


def perf_record(bench: Bench, path: Path, options: list[str], program: Command) -> None:
    output([bench.perf, "record", "-q", "-N", "-e", "cpu-clock", "-m", "2048", "-o", path,
            *options, "--", *program])


def recording(bench: Bench, name: str) -> Path:
    if bench.recordings and (path := bench.recordings / f"{name}.data").exists():
        return path
    path = bench.kept / (f"{name}.data" if bench.scale == 1 else f"{name}-{bench.scale:g}.data")
    if not path.exists():
        workload, length, options = RECORDINGS[name]
        unfinished = bench.scratch / path.name
        perf_record(bench, unfinished, options, command(bench, workload, length))
        unfinished.rename(path)
    return path


@functools.cache
def totals(perf: str, path: Path) -> Totals:
    """As perf counts them. Reading the file also brings it into the page cache."""
    periods = [int(line) for line in lines([perf, "script", "-i", path, "-G", "-F", "period"])]
    return Totals(len(periods), sum(periods))
