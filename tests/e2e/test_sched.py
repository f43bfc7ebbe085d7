"""sched, on a simulated machine and on real processes. tests/guest records whole CPUs."""

import os
import re
from pathlib import Path

import pytest

from recording import needs_root
from scheduling import latencies, simulate, summaries, turns


def save(data):
    Path("perf.data").write_bytes(data.file())


@pytest.mark.parametrize("seed, order", [(1, "<"), (2, "<"), (3, ">")])
def test_latency_gives_what_the_tasks_went_through(perch, seed, order):
    data, tasks = simulate(seed, order=order)
    save(data)
    result = perch("sched", "latency", "-p")
    found = latencies(result.stdout)
    assert result.stderr == "" and len(found) == len(tasks)
    for task in tasks:
        expected = [
            task.runtime / 1e6,
            len(task.delays),
            sum(task.delays) / len(task.delays) / 1e6,
            max(task.delays) / 1e6,
        ]
        assert found[f"{task.name}:{task.tid}"][:4] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("flags", [[], ["-p"], ["-s", "runtime"], ["-s", "max,switch"]])
def test_latency_equals_perfs(perch, perf, flags):
    save(simulate(4, waking="sched_wakeup")[0])
    ours, theirs = (
        latencies(tool("sched", "-i", "perf.data", "latency", *flags).stdout)
        for tool in (perch, perf)
    )
    assert list(ours.items()) == list(theirs.items()) and len(ours) >= 5


@pytest.mark.parametrize("flags", [[], ["-w"], ["-M"], ["-p", "102"], ["-t", "101"], ["-C", "1"]])
def test_timehist_equals_perfs(perch, perf, flags):
    # perf 6.1 shows no delay for a task that was preempted; later ones do.
    save(simulate(5, preempts=False)[0])
    ours, theirs = (
        [line for line in turns(tool("sched", "timehist", *flags).stdout) if "<idle>" not in line]
        for tool in (perch, perf)
    )
    assert ours == theirs and len(ours) > 10


def test_timehist_sums_equal_perfs(perch, perf):
    save(simulate(6, preempts=False)[0])
    for flags in ["-s", "-M"], ["-s", "--state"], ["-s", "--state", "--time", "1.1,1.2"]:
        ours, theirs = (
            summaries(tool("sched", "timehist", *flags).stdout) for tool in (perch, perf)
        )
        assert ours == theirs and len(ours) > 10


def test_timehist_shows_each_delay(perch):
    data, tasks = simulate(7)
    save(data)
    for task in tasks:
        shown = [
            float(line[4]) for line in turns(perch("sched", "timehist", "-t", task.tid).stdout)
        ]
        assert len(shown) >= len(task.delays) - 1
        assert shown == pytest.approx(
            [delay / 1e6 for delay in task.delays[: len(shown)]], abs=0.001
        )


def test_map_equals_perfs(perch, perf):
    save(simulate(8)[0])
    ours, theirs = (
        [line.split() for line in tool("sched", "map", "--compact").stdout.splitlines()]
        for tool in (perch, perf)
    )
    assert ours == theirs and len(ours) > 100


def test_stacks_start_below_the_scheduler(perch):
    save(simulate(9, stacks=True)[0])
    Path("symbols").write_text(
        "".join(
            f"{0xffffffff81000000 + 0x100 * i:x} T {name}\n"
            for i, name in enumerate("__schedule schedule nap read main x y z end".split())
        ).replace("T __schedule", "T _text\nffffffff81000000 T __schedule")
    )
    assert re.search(
        r"\d    nap <- read\n",
        perch("sched", "timehist", "--kallsyms", "symbols", "--max-stack", "2").stdout,
    )


@needs_root
def test_real_processes_tell_who_woke_whom(perch):
    perch(
        "sched", "record", "--no-all-cpus", "-m", "64", "--",
        "sh", "-c", "(sleep 0.3; echo done) | cat"
    )
    result = perch("sched", "timehist", "--wakeups", "--state")
    assert re.search(r" sleep\[\d+\] .* S\n", result.stdout)
    is_contained = os.readlink("/proc/self/ns/pid") != "pid:[4026531836]"  # the kernel's first
    assert ("pid namespace" in result.stderr) == is_contained
    assert is_contained or re.search(r" sh\[\d+\] +awakened: cat\[\d+\]", result.stdout)


def test_bad_input_is_explained(perch, faults):
    assert "perch sched record" in perch.fails("sched", "latency", "-i", faults())
    assert "sort key" in perch.fails("sched", "latency", "-s", "age")
    assert "replay is a command of perf" in perch.fails("sched", "replay")
    assert "needs a subcommand" in perch.fails("sched")
    data = simulate(1)[0]
    data.features[1] = data.features[1].replace(b"next_pid", b"next_tid")
    save(data)
    assert "no field next_pid" in perch.fails("sched", "map")


def test_missing_switches_are_stated(perch):
    data = simulate(1)[0]
    del data.records[100:200]
    save(data)
    assert "follow one that was not recorded" in perch("sched", "latency").stderr
