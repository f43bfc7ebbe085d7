"""trace's flags that choose calls by time or by stack, and that shape the summary."""

import os
import re
import sys

import pytest

from harness import IS_ROOT
from traces import objects

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can trace system calls")

PYTHON = ("--", sys.executable, "-IS", "-c")


@pytest.fixture(scope="module")
def nested(build, new_folder):
    """Calls getppid three times from main, and twice from ten calls further down."""
    source = new_folder() / "nested.c"
    source.write_text("""#include <unistd.h>
        void down(int depth) { if (depth) down(depth - 1); else getppid(); }
        int main(void) { getppid(); down(9); getpgrp(); getppid(); down(9); getsid(0); getppid(); }
        """)
    return build(source, "-O0", name="nested")


def test_a_delay_leaves_the_start_out(perch):
    script = "import os, time; os.getsid(0); time.sleep(1); os.getppid()"
    for way in [], ["--no-bpf"]:
        shown = perch("trace", *way, "-D", "700", "-e", "getsid,getppid,execve", *PYTHON, script)
        assert "execve(" not in shown.stderr and "getppid(" in shown.stderr


def test_shallow_stacks_are_left_out_as_by_perf(perch, new_perf, nested):
    for tool in perch, new_perf:
        assert tool("trace", "-e", "getppid", "--min-stack", "10", "--", nested).stderr.count(
            "getppid(") == 2


def test_only_calls_between_two_events_are_shown_as_by_perf(perch, new_perf, nested):
    on, off = "syscalls:sys_enter_getpgrp", "syscalls:sys_enter_getsid"
    for flags in [], ["--show-on-off-events"]:
        ours, theirs = (re.findall(r"(get\w+)\(", tool(
            "trace", "-e", f"{on},{off}", "-e", "getppid", "--switch-on", on, "--switch-off", off,
            *flags, "--", nested).stderr) for tool in (perch, new_perf))
        assert ours == theirs and ours.count("getppid") == 2


def test_the_cpu_is_shown_as_by_perf(perch, new_perf, nested):
    cpu = max(os.sched_getaffinity(0))
    for tool in perch, new_perf:
        shown = tool("trace", "--show-cpu", "-e", "getsid", "--", "taskset", "-c", cpu,
                     nested).stderr
        assert re.search(rf"\d \[{cpu:03}\] \( *[\d.]+ ms\): nested/\d+ getsid", shown)


def test_a_summary_can_be_short_and_in_total(perch, new_perf, nested):
    def tables(tool, *flags):
        shown = tool("trace", "-s", "--no-bpf-summary", "--proc-map-timeout=900", *flags, "-e",
                     "getppid,clock_nanosleep", "--", "sh", "-c",
                     f"{nested}; {nested}; sleep 0.1").stderr
        return [re.findall(r"^   ([a-z_]+) +(\d+) ", table, re.M)
                for table in shown.split("syscall ")[1:]]

    for tool in perch, new_perf:
        assert tables(tool, "--summary-mode=total") == [[("clock_nanosleep", "1"),
                                                         ("getppid", "11")]]  # one is the shell's
        assert tables(tool, "--summary-mode=total", "--max-summary=1") == [
            [("clock_nanosleep", "1")]]
    assert "none of thread" in perch.fails("trace", "--summary-mode=process", "--", "true")


def test_run_times_are_those_of_the_threads_own_clock(perch):
    script = ("import time\nwhile time.thread_time() < 0.1: sum(range(99999))\n"
              "time.sleep(0.4); print(time.thread_time())")
    live = perch("trace", "-s", "--sched", "--json", "-e", "write", *PYTHON, script)
    recorded = perch("trace", "record", "-N", "--no-names", "--switch-events", *PYTHON, script)
    read = perch("trace", "-i", "perf.data", "-s", "--sched")
    times = objects(live)[0]["run_ns"] / 1e9, float(re.search(r"(\S+) msec", read.stderr)[1]) / 1e3
    # Switches also count the time that a hypervisor takes away.
    for time, run in zip(times, (live, recorded)):
        assert 0.8 * float(run.stdout) < time < float(run.stdout) + 0.3


def test_a_recording_must_have_what_the_summary_needs(perch, nested):
    perch("trace", "record", "-N", "--no-names", "--", nested)
    for flag, advice in ("--sched", "--switch-events"), ("--summary-mode=cgroup", "--all-cgroups"):
        assert advice in perch.fails("trace", "-s", "-i", "perf.data", flag)
