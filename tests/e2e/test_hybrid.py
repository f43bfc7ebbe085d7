"""Readers count one event on all kinds of core together, and otherwise choose the busiest."""

import json
import os
import re
from pathlib import Path

import pytest

import sysfs
from exports import READERS, exported, pprof
from fleet import fleet, servers  # noqa: F401
from harness import WORKLOADS, run, start
from perfdata import Event, Recording
from tmux import terminal

# flake8: noqa: F811

INTEL = "cpu_atom/cycles/P", "cpu_core/cycles/P"
PROGRAM = """
__attribute__((noipa)) void rare(void) {}
__attribute__((noipa)) void usual(void) {}
int main(void) { rare(); usual(); }
"""


def made(name, names, counts, configs=None):
    """Each event has so many samples of the thread "app"."""
    data = Recording(*(Event(each, type=0, config=config)
                       for each, config in zip(names, configs or [0] * len(names))))
    data.comm(1, "app")
    for event, count in zip(data.events, counts):
        for _ in range(count):
            data.sample(event, ip=0x1000, time=len(data.records), period=1000)
    Path(name).write_bytes(data.file())
    return name


def count(perch, *words, form="folded"):
    return sum(sample.weight for sample in exported(perch, form, "--count", *words))


def comparisons(perch, *words):
    return json.loads(perch("diff", "--json", *words).stdout)["comparisons"]


@pytest.mark.parametrize("form", READERS)
def test_an_export_has_all_kinds_of_core_or_the_chosen_one(perch, form):
    made("perf.data", INTEL, (3, 40))
    assert count(perch, form=form) == count(perch, "-e", "cycles", form=form) == 43
    if form == "pprof":
        assert "samples/count[dflt] cycles/count\n" in pprof("out", "-raw")
    assert count(perch, "-e", "cpu_atom/cycles/", form=form) == 3
    assert count(perch, "-e", "cpu_core/cycles/P", form=form) == 40
    assert count(perch, "-e", "cycles", "-i", "perf.data", "-i", made("plain", ["cycles:P"], [7]),
                 form=form) == 50


@pytest.mark.parametrize("names, configs, expected", [
    (["cpu_core/cycles:ppp/", "cpu_atom/cycles:pp/", "dummy"], None, 12),
    (["cpu_atom/cpu-cycles,period=9/", "cpu_core/cycles/", "cpu_lowpower/cycles/"], None, 14),
    (["armv8_cortex_a53/cycles/u", "armv8_cortex_a72/cycles/u", "instructions"], None, 12),
    (["apple_icestorm_pmu/cycles/", "apple_firestorm_pmu/cycles/", "faults"], None, 12),
    (["cycles:P", "cycles:P", "instructions"], [10 << 32, 4 << 32, 1], 12),
    (["cpu_atom/cycles/", "cpu_atom/instructions/", "cpu_core/cycles/"], None, 7),
    # None of these is one event on two kinds of core.
    (["cycles", "instructions", "branches"], None, 7),
    (["cpu_atom/cycles/", "cpu_core/instructions/", "branches"], None, 7),
    (["cpu_core/cycles/", "cpu_core/cycles/", "branches"], None, 7),
    (["cycles", "armv8_pmuv3_0/cycles/", "branches"], None, 7),
    (["ibs_op/l3missonly=1/", "ibs_fetch/l3missonly=1/", "branches"], None, 7),
])
def test_the_default_is_the_event_with_the_most_samples(perch, names, configs, expected):
    assert count(perch, "-i", made("in", names, (5, 7, 2), configs)) == expected
    perch("flame", "-i", "in", "-o", "out.svg")
    assert f": {expected} drawn" in Path("out.svg").read_text()


def test_real_recordings_are_whole_and_a_kind_can_be_chosen(perch, corpus):
    for name in "lunarlake-6.18", "quipper-hybrid_topology":
        file = "-f", "-i", corpus / f"{name}.data"
        samples = len(perch("script", "-F", "tid", "-G", *file).stdout.splitlines())
        for event in [], ["-e", "cycles"], ["-e", "cpu_core/cycles/"]:
            assert count(perch, *file, *event) == samples


def test_work_that_moved_to_the_other_kind_of_core_has_not_changed(perch):
    old, new = made("old", INTEL, (500, 0)), made("new", INTEL, (10, 490))
    for files in (old, new), (new, old), (old, made("plain", ["cycles"], [500])), ("plain", new):
        [comparison] = comparisons(perch, "--fail-above", "20%", *files)
        assert [(row["status"], row["change_percent"]) for row in comparison["rows"]] == [
            ("matched", 0)]
    [comparison] = comparisons(perch, "-e", "cpu_atom/cycles/", old, new)
    assert comparison["total"]["change_percent"] == -98
    perch("flame", "--diff", old, new, "-o", "out.svg")
    assert "app (500 samples, 100.00%, +0%, noise)" in Path("out.svg").read_text()


def test_plain_reports_keep_a_table_for_each_kind_and_the_browser_merges_them(perch):
    made("perf.data", [*INTEL, "faults"], (3, 40, 9))
    assert [table.event for table in perch.report("perf.data")] == [*INTEL, "faults"]
    with terminal(perch, "report") as screen:
        screen.until(r"'cpu_atom/cycles/P \+ cpu_core/cycles/P' \(1 of 2\): 43 samples")
    with terminal(perch, "report", "--no-hybrid-merge") as screen:
        screen.until(r"'cpu_core/cycles/P' \(2 of 3\): 40 samples")
        screen.press("BTab").until(r"'cpu_atom/cycles/P' \(1 of 3\): 3 samples")


def test_top_merges_the_kinds_of_core(perch, build, tmp_path):
    """Stand-ins give it a hybrid CPU, and a ring with samples in it."""
    data = Recording(Event(ids=[0]))
    for time in range(1, 10):
        data.sample(time=time)
    Path("records").write_bytes(b"".join(data.records))
    fakes = [build(WORKLOADS / name, "-shared", "-fPIC") for name in ("pmu.c", "ring.c")]
    env = sysfs.make(tmp_path / "sys", "hybrid") | {
        "LD_PRELOAD": ":".join(map(str, fakes)),
        "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}

    def first_table(*words):
        with (start("sleep", "20") as target,
              perch.start("top", "--stdio", "-d", "0.1", "-p", target.pid, *words, env=env) as top):
            return next(line for line in top.stdout if line.startswith("# Samples"))

    assert re.search(r"'cpu_atom/cycles/\w* \+ cpu_core/cycles/", first_table())
    assert "+" not in first_table("--no-hybrid-merge")


def test_annotate_ranks_functions_by_all_kinds_of_core(perch, build):
    program = build(PROGRAM, "-no-pie")
    rare, usual = (int(re.search(rf"(\w+) T {name}", run("nm", program).stdout)[1], 16)
                   for name in ("rare", "usual"))
    data = Recording(*(Event(name, type=0) for name in INTEL))
    data.mmap2(1, 0x400000, 1 << 20, str(program))
    for time, (kind, ip) in enumerate([(0, rare)] * 2 + [(1, rare)] * 3 + [(1, usual)] * 15, 1):
        data.sample(data.events[kind], ip=ip, time=time)
    Path("perf.data").write_bytes(data.file())
    legend = r"^# (?:\[\d\] )?(cpu_.*): (\d+) samples?, ([\d.]+)%"
    assert re.findall(legend, perch("annotate", "--stdio").stdout, re.M) == [
        (" + ".join(INTEL), "15", "75.00"), (" + ".join(INTEL), "5", "25.00")]
    apart = perch("annotate", "--stdio", "--no-hybrid-merge", "rare").stdout
    assert re.findall(legend, apart, re.M) == [(INTEL[0], "2", "100.00"), (INTEL[1], "3", "16.67")]


def test_a_fleet_counts_hybrid_machines_with_the_others(perch, fleet):
    perch("push", "--to", fleet, made("hybrid", INTEL, (3, 40)), made("plain", ["cycles:P"], [7]))
    assert count(perch, "--from", fleet) == 50
    assert count(perch, "--from", fleet, "-e", "cpu_atom/cycles/") == 3
