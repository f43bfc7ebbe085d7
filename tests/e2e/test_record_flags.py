"""record's flags for counts, tasks and the parts of a sample, against perf's."""

import os
import re
import struct
from collections import Counter
from pathlib import Path

import pytest

from harness import WORKLOADS, start
from perfdata import CONTEXT_USER, KERNEL, USUAL, Event, Field, Recording
from recording import SERVANT, busy_program, needs_root, needs_user, order, wait_for

RECORD = ("record", "-N", "--no-names", "-o", "perf.data")
FAULTS = ("-e", "page-faults:u", "-c", "1")


@pytest.fixture
def faulter(build):
    return build(WORKLOADS / "faults.c", "-O1", "-fno-omit-frame-pointer", "-pthread",
                 name="faults")


def attributes(tool, reader, *flags):
    """The settings of the first event, with each bit of a mask as one of its own."""
    tool("record", "-N", "--no-bpf-event", "-o", "perf.data", *flags, "true")
    line = reader("evlist", "-v").stdout.splitlines()[0]
    return {f"{name}={bit}" for name, value in re.findall(r"(\w+)(?: })?: ([\w|]+)", line)
            for bit in value.split("|")} - {"read_format=LOST"}


@pytest.mark.parametrize("base, flags", [
    ("", "-s --latency --sample-mem-info --data-mmap"),
    ("", "-n"),
    ("", "--no-period --no-timestamp --running-time"),
    ("-d", "--no-data-mmap"),
    pytest.param("--call-graph fp", "--user-callchains --namespaces", marks=needs_root),
    ("--call-graph fp", "--kernel-callchains"),
])
def test_flags_change_the_attributes_as_in_perf(perch, new_perf, base, flags):
    def changes(tool):
        before, after = (attributes(tool, new_perf, "-e", "cpu-clock", *words.split())
                         for words in (base, f"{base} {flags}"))
        return before - after, after - before

    assert changes(perch) == changes(new_perf) != (set(), set())


def test_transactions_are_asked_for(perch):
    perch(*RECORD, "--transaction", "true")
    assert "TRANSACTION" in perch("evlist", "-v").stdout


def test_all_events_can_form_one_group(perch, perf):
    perch(*RECORD, "--group", *FAULTS, "-e", "minor-faults:u", "true")
    assert "{page-faults:u,minor-faults:u}" in perf("evlist", "-g").stdout


def test_the_counts_of_threads_are_their_faults(perch, perf, faulter):
    """On one CPU, where the kernel would swap the events of the shell and its child."""
    perch(*RECORD, "-s", *FAULTS, "taskset", "-c", max(os.sched_getaffinity(0)), "sh", "-c",
          f"{faulter}; :")
    counts = Counter()
    for tid, count in re.findall(r"PERF_RECORD_READ: \d+ (\d+) \S+ (\d+)",
                                 perf("report", "-D").stdout):
        counts[int(tid)] += int(count)
    assert len(counts) == 3 and counts == Counter(
        sample.tid for sample in perf.samples("perf.data") if sample.tid in counts)
    perch(*RECORD, "-sn", *FAULTS, faulter)
    shown = perf("report", "-D").stdout
    assert "PERF_RECORD_READ:" in shown and "PERF_RECORD_SAMPLE" not in shown


@needs_root
@pytest.mark.parametrize("flag, is_kernel", [("--user-callchains", False),
                                             ("--kernel-callchains", True)])
def test_stacks_can_leave_one_side_out(perch, perf, flag, is_kernel):
    perch(*RECORD, "-g", flag, "-e", "cs", "-c", "1", "sleep", "0.01")
    for tool in perch, perf:
        frames = [frame for sample in tool.samples("perf.data") for frame in sample.frames]
        assert len(frames) > 2 and {frame.address >> 63 for frame in frames} == {is_kernel}


def test_without_times_each_sample_keeps_its_name(perch, perf, faulter):
    def names(reader, *flags):
        perch("record", "-N", *FAULTS, *flags, "sh", "-c", f"{faulter}; exec {faulter}")
        [table] = reader.report("perf.data", "-n", "-s", "comm,sym", "-d", "faults")
        return {(row["Command"], row["Symbol"]): row["Samples"]
                for row in table.rows if row["Samples"] > 20}

    expected = names(perf)
    assert expected and names(perf, "--no-timestamp") == names(perch, "--no-timestamp") == expected
    perch("record", "-N", "-g", "-e", "page-faults:u", "-c", "100", "--no-timestamp", faulter)
    assert re.search(r" touch .*\n(\t.*\n)*?.* main ", perf("script", "-F", "ip,sym,dso").stdout)


@needs_root
def test_namespaces_are_those_of_proc(perch, perf):
    script = "readlink /proc/self/ns/uts; unshare -u readlink /proc/self/ns/uts"
    inodes = re.findall(r"\d+", perch(*RECORD, "--namespaces", "sh", "-c", script).stdout)
    shown = re.findall(r"uts: \d+/(\w+)", perf("script", "--show-namespace-events").stdout)
    assert [int(shown[0], 16), int(shown[-1], 16)] == list(map(int, inodes))


def test_synthesis_can_be_left_out(perch, perf):
    with start("sleep", "60") as sleeper:
        for kind, expected in ("no", []), ("task", ["COMM"]), ("mmap,cgroup", ["COMM", "MMAP2"]):
            perch(*RECORD, f"--synth={kind}", "-p", sleeper.pid, "true")
            shown = perf("script", "--show-task-events", "--show-mmap-events").stdout
            assert sorted({*re.findall(r"PERF_RECORD_(COMM|MMAP2)", shown)}) == expected


@needs_root
def test_an_event_switches_the_output(perch, build):
    servant = build(SERVANT, "-pthread", name="servant")
    with perch.start(*RECORD, "--switch-output-event", "sched:sched_process_fork",
                     servant, stdin=-1) as recorder:
        recorder.stdout.readline()
        order(recorder, "1t")
        wait_for(lambda: list(Path().glob("perf.data.2*")))
        order(recorder, "2")
        recorder.communicate()
    first, second = ({sample.symbols[0] for sample in perch.samples(path)} & {"first", "second"}
                     for path in sorted(Path().glob("perf.data.2*")))
    assert (first, second) == ({"first"}, {"second"})
    assert "sched" not in perch("evlist", "-i", min(Path().glob("perf.data.2*"))).stdout


@needs_root
def test_only_the_recorder_gets_a_real_time_priority(perch):
    try:
        perch(*RECORD, "-r", "3", "true")
    except AssertionError:
        pytest.skip("needs the right to real-time priorities")
    shown = perch(*RECORD, "-r", "3", "sh", "-c", "chrt -p $PPID; chrt -p $$").stdout
    assert re.findall(r"SCHED_(FIFO|OTHER)|priority: (\d+)", shown) == [
        ("FIFO", ""), ("", "3"), ("OTHER", ""), ("", "0")]


def test_the_spellings_and_tuning_of_perfs_clients_are_taken(perch, perf, build):
    perch(*RECORD, "-F", "999", "-e", "cpu-clock", "-sdg", "--aio", "--threads=package",
          "--affinity=cpu", "--mmap-flush=4K", "--num-thread-synthesize=2", "--tail-synthesize",
          "--proc-map-timeout=100", "--timestamp-boundary", "--switch-output=1h,signal",
          busy_program(build), "30")
    [path] = Path().glob("perf.data.2*")
    samples = perf.samples(path)
    first = re.search(r"time of first sample : (\S+)", perf("report", "--header-only", "-i",
                                                            path).stdout)[1]
    assert len(samples) > 10 and first == samples[0].time


@pytest.mark.parametrize("flags, complaint", [
    ("--user-callchains --kernel-callchains", "leave nothing"),
    ("--wall -n", "leave -n"),
    ("--wall --no-timestamp", "leave --no-timestamp out"),
    ("--synth=task,all2", "'all2' is none of"),
    ("--affinity=socket", "neither node nor cpu"),
    ("--threads=many", "'many' is none of"),
    ("--switch-output=1s,often", "'often' is neither"),
    ("--switch-output-event=nothing", "--switch-output-event"),
    ("--kcore -o -", "a pipe cannot take a folder"),
    ("--vmlinux=/no/vmlinux", "cannot read /no/vmlinux"),
    ("--latency --dry-run -a", "not whole CPUs"),
    ("-r 100", "from 1 to 99"),
    ("-u no-such-user", "there is no user"),
    (f"-u no-such-user -p {os.getpid()}", "chooses the tasks by their user"),
], ids=lambda value: value[:18])
def test_bad_flags_are_explained(perch, flags, complaint):
    assert complaint in perch.fails("record", *flags.split(), "true")
    assert not Path("perf.data").exists()


@needs_user
def test_namespaces_need_a_privilege(perch):
    assert "needs CAP_PERFMON" in perch.fails("record", "--namespaces", "true", user=True)


def test_the_waits_of_perf_7_are_taken_from_the_raw_data(perch, new_perf):
    """A long wait is written by the task that runs before the waiter, from the kernel."""
    event = Event("offcpu-time", config=10, fields=USUAL | Field.CPU | Field.RAW, period=1)
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CPU), event)
    data.comm(7, "waiter", tid=8)
    data.comm(9, "other")
    data.mmap2(7, 0x1000, 0x1000, "/no/demo")
    for time, period in (1000, 600_000_000), (2**63, 70):
        data.sample(event, pid=9, time=time, misc=KERNEL, ip=2**64 - 2**30,
                    raw=struct.pack("<II6Q", 7, 8, period, 3, CONTEXT_USER, 0x1020, 0x1030, 1))
    Path("perf.data").write_bytes(data.file())
    ours, theirs = ([(each.comm, each.tid, each.period, [frame.dso for frame in each.frames])
                     for each in tool.samples("perf.data")] for tool in (perch, new_perf))
    assert ours == theirs and ours[0] == ("waiter", 8, 600_000_000, ["/no/demo"] * 2)
    table = perch.report("perf.data", "--no-children", "-g", "none", "-s", "comm,dso")[-1]
    assert (table.period, table.rows[0]["Shared Object"]) == (600_000_070, "demo")
    data.sample(event, pid=9, time=2**63 + 1, raw=struct.pack("<IIQQ", 7, 8, 5, 99))
    Path("perf.data").write_bytes(data.file())
    assert re.search("malformed|damaged|too short", perch("report", "--stdio").stderr)
