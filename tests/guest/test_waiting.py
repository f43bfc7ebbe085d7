"""Waiting on a whole machine, and under an older kernel."""

import re

from harness import WORKLOADS, parse_script

MS = 10**6


def under(folded, pattern):
    return sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines()
               if re.search(pattern, line))


def test_off_cpu_of_all_tasks(x86):
    sleeper = int(x86("cd /tmp; sleep 1000 & sleep 1; perch record -N --off-cpu -a truth wait; "
                      "kill $!; echo $!").stdout)
    samples = parse_script(x86("cd /tmp; perf script").stdout)
    waits = [sample for sample in samples if sample.event == "offcpu-time"]
    naps = [sample for sample in waits if {"main", "napping"} < set(sample.symbols)]
    assert any(sample.period > 599 * MS for sample in naps)
    # This one sleeps from before the start until after the end.
    assert sum(sample.period for sample in waits if sample.tid == sleeper) > 900 * MS
    assert not [sample for sample in waits if re.match("kworker|ksoftirqd|swapper", sample.comm)]


def test_off_cpu_of_a_cgroup(x86):
    (x86.share / "both").write_text(
        "sleep 0.3; echo $$ > /sys/fs/cgroup/waits/cgroup.procs; exec truth wait")
    folded = x86("cd /tmp; mkdir /sys/fs/cgroup/waits; "
                 "perch record -N --off-cpu -e cpu-clock -G waits sh /share/both; "
                 "perch export --format folded -e offcpu-time").stdout
    assert under(folded, "^truth;.*main;napping") > 599 * MS
    assert not under(folded, "^(sleep|perch)")


def test_wall(x86):
    program = x86.compile(WORKLOADS / "waits.c")
    folded = x86(f"cd /tmp; perch record -N --wall {program} scenes; "
                 "perch export --format folded").stdout
    for name in "locking", "reading", "polling", "holding":
        assert under(folded, rf";{name};.*\[wait:sleep\] ") > 200 * MS
    assert under(folded, r"^vforking;.*\[wait:disk\] ") > 200 * MS


def test_wall_by_looks_alone(x86):
    folded = x86("cd /tmp; sleep 1000 & sleep 1; "
                 "perch record -N --wall --all-user -p $! sleep 2; kill $!; "
                 "perch export --format folded").stdout
    assert under(folded, r";\[wait:sleep\] ") == under(folded, "") > 2000 * MS
    assert under(folded, r"^[^;]*;.+;\[wait:sleep\] ") > 1000 * MS
