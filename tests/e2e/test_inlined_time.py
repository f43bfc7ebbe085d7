"""Self time goes to the innermost function, inlined or not. pprof is the judge."""

import csv
import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from exports import pprof
from harness import WORKLOADS, Program, parse_report, run, start
from tmux import terminal

C_PROGRAM = r"""
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#ifndef SLOW
#define SLOW static inline __attribute__((always_inline))
#endif
#define POKE(pages) \
    volatile char *at = mmap(0, pages * getpagesize(), 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
    madvise((void *)at, pages * getpagesize(), MADV_NOHUGEPAGE); \
    for (int i = 0; i < pages; i++) at[i * getpagesize()] = 1;
SLOW void slow_fn(void) { POKE(800) }
static inline __attribute__((always_inline)) void middle(void) { slow_fn(); POKE(200) }
__attribute__((noipa)) void handle(void) { middle(); POKE(100) }
int main(int count, char **words) {
    for (char c; count > 1 && write(1, "\n", 1) && read(0, &c, 1) == 1;) handle();
    handle();
    _exit(0);
}
"""
GO_PROGRAM = """
package main

func slow_fn(x uint64) uint64 {
    for i := 0; i < 400; i++ { x = (x ^ x>>13) * 0x9e3779b97f4a7c15 }
    return x
}

//go:noinline
func handle(x uint64) uint64 { return slow_fn(x) + 1 }

func main() {
    x := uint64(1)
    for i := 0; i < 150000; i++ { x = handle(x) }
    println(x)
}
"""
FAULTS = "-e", "page-faults:u", "-c", "1"
FP = "--call-graph", "fp"  # small samples, of which none is lost
INLINED = {"slow_fn (inlined)": 800, "middle (inlined)": 200, "handle": 100}


@pytest.fixture(scope="module")
def record(perch, build, new_folder):
    def make(*flags, stacks=FP):
        path = new_folder() / "faults.data"
        perch("record", *FAULTS, *stacks, "-o", path, build(C_PROGRAM, *flags))
        return path

    return make


@pytest.fixture(scope="module")
def faulted(record):
    return record()


@pytest.fixture
def as_perf(perch):
    os.symlink(perch, "perf")
    return Program(Path("perf").absolute())


def counts(table):
    return {row["Symbol"][4:]: row["Samples"] for row in table.rows if row["Samples"] >= 100}


def self_counts(program, recording, *words):
    return counts(program.report(recording, "-n", *words)[0])


@pytest.mark.parametrize("flags", ["", "--no-children", "--no-children -g none", "-g callee",
                                   "--no-children -g none -s symbol,srcline", "--max-stack 1"])
def test_each_function_has_its_own_faults(perch, faulted, flags):
    assert self_counts(perch, faulted, *flags.split()) == INLINED


def test_perf_s_way_stays_at_hand(perch, perf, as_perf, faulted, record):
    theirs = self_counts(perf, faulted, "--no-children", "-g", "none")
    assert theirs == {"handle": 1100}
    assert self_counts(perch, faulted, "--no-inline") == theirs
    assert self_counts(as_perf, faulted, "--no-children") == theirs
    assert "slow_fn (inlined)" in as_perf("report", "-i", faulted).stdout
    assert self_counts(perch, record(stacks=())) == theirs
    assert "slow_fn" not in as_perf("diff", faulted, faulted).stdout


@pytest.mark.parametrize("name, count", [("slow_fn", 1), ("slow_fn (inlined)", 1), ("middle", 2),
                                         ("handle", 3)])
def test_a_filter_takes_a_function_with_what_was_inlined_into_it(perch, faulted, name, count):
    expected = dict(list(INLINED.items())[:count])
    assert self_counts(perch, faulted, "--no-children", "-S", name) == expected
    assert len(perch.samples(faulted, "-S", name)) == sum(expected.values())


def test_json_csv_and_merges_agree(perch, faulted):
    data = json.loads(perch("report", "--json", "--no-children", "-i", faulted).stdout)
    table = csv.DictReader(perch("report", "--csv", "-i", faulted).stdout.splitlines())
    for rows in data["rows"], table:
        assert INLINED.items() <= {row["symbol"]: int(row["sample"]) for row in rows}.items()
    merged = self_counts(perch, faulted, "-i", faulted, "--no-children", "-g", "none")
    assert merged == {name: 2 * count for name, count in INLINED.items()}


def compared(perch, *words):
    [comparison] = json.loads(perch("diff", "--json", *words).stdout)["comparisons"]
    return {row["symbol"]: (row["old"]["samples"], row["new"]["samples"])
            for row in comparison["rows"] if row["old"]["samples"] + row["new"]["samples"] >= 100}


def test_diff_follows_a_function_into_and_out_of_its_caller(perch, faulted, record):
    expected = {"slow_fn": (800, 800), "middle": (200, 200), "handle": (100, 100)}
    assert compared(perch, faulted, record("-DSLOW=__attribute__((noipa))")) == expected
    assert compared(perch, faulted, record(stacks=())) == expected
    assert compared(perch, "--no-inline", faulted, faulted) == {"handle": (1100, 1100)}


def test_diff_moves_no_time_when_one_side_lacks_debug_information(perch, faulted, record):
    bare = record("-g0")
    for sides in (faulted, bare), (bare, faulted):
        assert compared(perch, *sides) == {"handle": (1100, 1100)}
    output = perch("diff", "--fail-above", "20%", faulted, bare).stdout
    assert "program has debug information in only some" in output


def test_top_agrees(perch, build):
    with start(build(C_PROGRAM), "wait", stdin=-1) as puppet:
        puppet.stdout.readline()
        with perch.start("top", "--stdio", *FAULTS, *FP, "-n", "-z", "-d", "0.05", "--no-children",
                         "-p", puppet.pid) as top:
            assert top.stdout.readline()
            puppet.stdin.close()
            total = Counter()
            for table in parse_report(top.stdout.read()):
                for row in table.rows:
                    total[row["Symbol"][4:]] += row["Samples"]
    assert INLINED.items() <= total.items()


@pytest.mark.parametrize("command", ["report --no-children", "annotate"])
def test_the_browser_lists_and_annotates_an_inlined_function(perch, faulted, command):
    with terminal(perch, *command.split(), "-i", faulted) as screen:
        if command == "annotate":
            screen.until("handle", "mov")
            screen.press("q")
        text = screen.until(r"slow_fn \(inlined\)")
        assert re.search(r"slow_fn \(inlined\)\n.*middle \(inlined\)\n.* handle\n", text)
        screen.press("a").until("handle in program", r"72\.73 ")


def build_in(language, build):
    if language == "c":
        return [*FAULTS, build(C_PROGRAM)]
    if language == "rust":
        run("/usr/bin/rustc", "-O", "-g", WORKLOADS / "inlined.rs", "-o", "app")
    else:
        Path("app.go").write_text(GO_PROGRAM)
        run("go", "build", "app.go")
    return ["-e", "cpu-clock:u", "-F", "2000", "./app", "150000"]


@pytest.mark.parametrize("language, hottest", [("c", "slow_fn"), ("go", "main.slow_fn"),
                                               ("rust", "inlined::slow_fn|.*wrapping_mul")])
def test_self_time_is_pprof_s(perch, build, language, hottest):
    perch("record", "-g", *build_in(language, build))
    perch("export", "--format", "pprof", "-o", "out")
    top = pprof("out", "-top", "-sample_index=0", "-nodefraction=0", "-symbolize=none")
    theirs, ours = Counter(), Counter()
    for count, name in re.findall(r"^ *([1-9]\d*) +\S+% +\S+% +\d+ +\S+% +(.*)", top, re.M):
        theirs[re.sub(r" \((partial-)?inline\)$", "", name)] += int(count)
    for row in perch.report("perf.data", "--no-children", "-g", "none", "-n", "-s", "sym")[0].rows:
        ours[row["Symbol"][4:].removesuffix(" (inlined)")] += row["Samples"]
    named = [{name: count for name, count in side.items() if not name.startswith(("0x", "["))}
             for side in (ours, theirs)]
    assert named[0] == named[1]
    assert re.fullmatch(hottest, ours.most_common(1)[0][0])
