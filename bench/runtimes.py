"""What reading the frames of a language runtime costs the program, and the recorder."""

import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from .measure import Bench, Command, Section, output, verdict
from .recording import (MEMORY_TARGET, NO_ROOT, folded_share, in_turns, record_command,
                        recorder_peak, slowdown, slowdown_share)
from .workloads import SOURCES

RATE = "499"
TARGET = 0.05
WORKERS = 300
PYTHON = "/usr/bin/python3.11"
# The command, and the rounds that take it about half a second.
PROGRAMS = {
    "python": ([PYTHON, "fixed.py"], 800),
    "java": (["java", "Fixed"], 12_000),
    "node": (["node", "fixed.js"], 10_000),
    "ruby": (["ruby", "fixed.rb"], 800),
    "php": (["php", "fixed.php"], 6000),
}
USERS = {"root": "root", "user": "an ordinary user"}


@contextmanager
def as_user(bench: Bench, who: str) -> Iterator[tuple[Bench, list[str]]]:
    """A folder with perch and the programs, and the words that run a command there as `who`."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(SOURCES / "fixed", name, dirs_exist_ok=True)
        shutil.copy(SOURCES / "python/workers.py", name)
        os.chmod(name, 0o777)
        drop = "setpriv --reuid=65534 --regid=65534 --clear-groups".split()
        yield (replace(bench, scratch=Path(name), perch=Path(shutil.copy(bench.perch, name))),
               [*(drop if who == "user" and not os.geteuid() else []),
                "env", "-C", name, f"HOME={name}"])


def share_under(bench: Bench, function: str, *options: str) -> float:
    """Of the last recording's time. It shows that the frames were read."""
    return folded_share(bench, bench.scratch / "perch.data", function, *options)


def py_spy_run(command: Command) -> None:
    """It now and then fails to collect a program that has ended, once its file is written."""
    result = subprocess.run(command, capture_output=True, text=True)
    if "Wrote raw" not in result.stdout:
        raise subprocess.CalledProcessError(result.returncode, command, stderr=result.stderr)


def slowdown_row(name: str, who: str, py_spy: bool, bench: Bench) -> list[str]:
    (words, rounds), cells = PROGRAMS[name], [name, USERS[who]]
    peer = shutil.which(os.environ.get("PY_SPY", "py-spy"))
    if who == "root" and os.geteuid():
        return [*cells, NO_ROOT]
    if not shutil.which(words[0]):
        return [*cells, f"skipped: {words[0]} is not installed"]
    if py_spy and not (peer and bench.wants_peers):
        return [*cells, "skipped: " + ("--no-peers" if peer else "py-spy is not on PATH")]
    with as_user(bench, who) as (bench, prefix):
        elapsed, raw = bench.scratch / "elapsed", bench.scratch / "raw"
        program: Command = [*words, str(bench.scaled(rounds)), elapsed]
        if name == "java":
            output([*prefix, "javac", "Fixed.java"])
        runners: dict[str, Callable[[], object]] = {
            "alone": partial(output, [*prefix, *program]),
            "perch": lambda: output([*prefix, *record_command(bench, program, "-F", RATE)[0]]),
        }
        if py_spy and peer:
            runners["py-spy"] = partial(py_spy_run, [
                *prefix, shutil.copy(peer, bench.scratch), "record", "--native", "-r", RATE,
                "-f", "raw", "-o", raw, "--", *program])
        times = in_turns(bench, runners, elapsed)
        alone, ours = times["alone"], slowdown_share(times["alone"], times["perch"])
        cells += [f"{len(alone)} of {statistics.fmean(alone):.2f} s",
                  f"{share_under(bench, 'descend'):.0%}", slowdown(alone, times["perch"])]
        if not py_spy:
            return [*cells, verdict(ours <= TARGET)]
        count = sum(int(line.split()[-1]) for line in raw.read_text().splitlines())
        return [*cells, slowdown(alone, times["py-spy"]), f"{count / times['py-spy'][-1]:.0f} Hz",
                verdict(ours < slowdown_share(alone, times["py-spy"]))]


def memory_row(who: str, flag: str, bench: Bench) -> list[str]:
    cells = [f"`{flag}`", USERS[who]]
    if who == "root" and os.geteuid():
        return [*cells, NO_ROOT]
    with as_user(bench, who) as (bench, prefix):
        program = [PYTHON, "workers.py", str(bench.scaled(WORKERS)), "3"]
        size, lost = recorder_peak(bench, program, flag, prefix=prefix)
        share = share_under(bench, ";handle", *(["--state", "running"] if flag == "--wall" else []))
        return [*cells, f"{size:.0f} MB, {lost:,} lost", f"{share:.0%}",
                verdict(size < MEMORY_TARGET)]


TURNS = ["runtime", "as", "turns", "time with its frames", "slow-down ± standard error"]
SECTIONS = [
    Section(
        "runtimes", f"Slow-down of a language's program under `record -g -F {RATE}`",
        [*TURNS, f"at most {TARGET:.0%}"],
        {f"slowdown/{name}/{who}": partial(slowdown_row, name, who, False)
         for name in PROGRAMS for who in USERS},
    ),
    Section(
        "runtimes", f"Python beside py-spy, both at {RATE} Hz",
        [*TURNS, "with `py-spy --native`", "which reaches", "less than py-spy"],
        {f"py-spy/{who}": partial(slowdown_row, "python", who, True) for who in USERS},
    ),
    Section(
        "runtimes", f"The recorder's peak memory with {WORKERS} forked Python workers",
        ["recorded with", "as", "memory", "CPU time with frames", f"under {MEMORY_TARGET} MB"],
        {f"memory/{name}/{who}": partial(memory_row, who, flag)
         for name, flag in (("cpu", "-g"), ("wall", "--wall")) for who in USERS},
    ),
]
