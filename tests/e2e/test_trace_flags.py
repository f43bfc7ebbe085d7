"""trace's flags that choose calls by time or by stack, and that shape the summary."""

import os
import re
import struct
import sys
from pathlib import Path

import pytest

from harness import IS_ROOT, Program
from perfdata import SWITCH_OUT, USUAL, Event, Field, Recording, Type
from traces import objects

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can trace system calls")

BTF = Path("/sys/kernel/btf/vmlinux")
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
        return [re.findall(r"^   ([a-z_]+) +(\d+) +\d+ +([\d.]+) ", table, re.M)
                for table in shown.split("syscall ")[1:]]

    for tool in perch, new_perf:
        [rows] = tables(tool, "--summary-mode=total")
        # One getppid is the shell's. On a busy machine, those can take longer than the sleep.
        assert sorted(row[:2] for row in rows) == [("clock_nanosleep", "1"), ("getppid", "11")]
        assert float(rows[0][2]) >= float(rows[1][2])
        [[longest]] = tables(tool, "--summary-mode=total", "--max-summary=1")
        assert tool is new_perf or float(longest[2]) >= 100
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


@pytest.mark.parametrize("start", ["a call on another CPU", "an exec"])
def test_a_first_turn_counts_once(perch, start):
    entry, exit = (Event(f"raw_syscalls:sys_{name}", 2, config, USUAL | Field.RAW | Field.CPU,
                         flags={"sample_id_all": 1, "context_switch": 1})
                   for config, name in enumerate(["enter", "exit"]))
    data, ms = Recording(entry, exit), 10**6
    if start == "an exec":
        data.comm(7, "demo", is_exec=True, time=2 * ms)
    else:
        data.sample(entry, pid=7, cpu=1, time=1 * ms, raw=struct.pack("<8x7q", 59, *[0] * 6))
        data.sample(exit, pid=7, time=2 * ms, raw=struct.pack("<8x2q", 59, 0))
    data.sample(entry, pid=7, time=10 * ms, raw=struct.pack("<8x7q", 35, *[0] * 6))
    data.sample(exit, pid=7, time=11 * ms, raw=struct.pack("<8x2q", 35, 0))
    for when, misc in (12, SWITCH_OUT), (100, 0), (105, SWITCH_OUT):
        data.side_band(Type.SWITCH, b"", misc, 7, time=when * ms)
    Path("perf.data").write_bytes(data.file())
    assert " 15.000 msec" in perch("trace", "-i", "perf.data", "-s", "--sched").stderr


def test_a_recording_must_have_what_the_summary_needs(perch, nested):
    perch("trace", "record", "-N", "--no-names", "--", nested)
    for flag, advice in ("--sched", "--switch-events"), ("--summary-mode=cgroup", "--all-cgroups"):
        assert advice in perch.fails("trace", "-s", "-i", "perf.data", flag)


@pytest.fixture(scope="module")
def landlock(build) -> Path:
    """Its second argument is an enum, which has a name for 1 and none for 77."""
    if not BTF.exists() or b"landlock_rule_type" not in BTF.read_bytes():
        pytest.skip("the kernel has no Landlock, or no BTF")
    return build("#include <unistd.h>\nint main(void) { syscall(445, 11, 1, 16, 45); "
                 "syscall(445, 11, 77, 16, 0); }", "-w", name="landlock")


@pytest.mark.parametrize("flags", [
    "-e syscalls:sys_enter_landlock_add_rule,syscalls:sys_enter_exit_group",
    "--no-comm -e syscalls:sys_enter_exit_group", "--max-events 1 -e landlock_add_rule",
    "--libtraceevent_print -e sched:sched_process_exit",
])
def test_lines_are_perfs_under_its_name(as_perf: Program, new_perf: Program, landlock: Path,
                                        flags: str) -> None:
    ours, theirs = (re.sub(r" *\d+\.\d+|\d+ (?=[slp])|= -1.*", "#",
                           tool("trace", *flags.split(), "--", landlock).stderr)
                    for tool in (as_perf, new_perf))
    assert ours == theirs and "(" in ours


def test_enums_have_names_but_not_in_json(perch: Program, landlock: Path) -> None:
    words = "trace", "-e", "landlock_add_rule,syscalls:sys_enter_landlock_add_rule"
    assert re.findall(r"rule_type: (\w+)", perch(*words, "--", landlock).stderr) == [
        *["LANDLOCK_RULE_PATH_BENEATH"] * 2, "77", "77"]
    assert [line["args"]["rule_type"] for line in objects(perch(*words, "--json", "--", landlock))
            ] == [1, 1, 77, 77]


@pytest.mark.parametrize("flags, variables", [
    ("--hide-times --hide-arg-names", "show_timestamp=no show_arg_names=no args_alignment=0"),
    ("--hide-durations --args-alignment=50", "show_duration=no args_alignment=50"),
])
def test_flags_do_what_perfs_variables_do(perch: Program, new_perf: Program, flags: str,
                                          variables: str) -> None:
    Path("config").write_text("\n".join(["[trace]", *variables.split(), ""]))
    words = "--no-comm", "-e", "exit_group", "--", "false"
    ours, theirs = (re.sub(r"\d+(\.\d+| exit)", "#", shown.stderr) for shown in (
        perch("trace", *flags.split(), *words, status=None),
        new_perf("trace", *words, env={"PERF_CONFIG": Path("config").absolute()}, status=None)))
    assert ours.split() == theirs.split() and "1)" in ours
    assert ("    =" in ours) == ("    =" in theirs) == ("align" in flags)
