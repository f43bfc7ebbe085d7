"""A language's frames under older kernels, on a whole machine, and where Yama forbids reading."""

import re

import pytest

from harness import parse_report

MS = 10**6
USER = "/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups"
# The guest has little entropy to seed the hashes with.
PYTHON = "env PYTHONHASHSEED=0 python3.11 -S /tmp/program.py"
PROGRAM = """
import _thread, sys, time
def napping(seconds): time.sleep(seconds)
def resting(): time.sleep(1000)
def spin():
    for _ in range(10000): pass
def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: spin()
def dozing():
    for _ in range(100): time.sleep(1e-4)
_thread.start_new_thread(resting, ())
napping(0.5)
dozing()
open("ready", "w").close()
work(float(sys.argv[1]))
"""
# Starts the program in the background, and waits until it works.
START = f"{{}} {PYTHON} 1000 & until test -e ready; do kill -0 $!; sleep 0.2; done"


@pytest.fixture
def guest(each_kernel):
    """Runs a script in an empty folder, which any user may write to."""
    (each_kernel.share / "program.py").write_text(PROGRAM)
    each_kernel("cp /share/program.py /tmp; chmod 644 program.py; "
                "echo 2 >/proc/sys/kernel/perf_event_paranoid; "
                "echo 1 >/proc/sys/kernel/yama/ptrace_scope")
    return lambda script: each_kernel(f"cd $(mktemp -d); chmod 777 .; export HOME=$PWD; {script}")


@pytest.fixture
def with_bpf(guest):
    return guest("uname -m").stdout == "x86_64\n"


def under(folded, pattern):
    return sum(int(line.rsplit(" ", 1)[1]) for line in folded.splitlines()
               if re.search(pattern, line))


@pytest.mark.parametrize("prefix", ["", USER], ids=["root", "ordinary"])
def test_a_command_runs_and_waits(guest, with_bpf, prefix):
    folded = guest(f"{prefix} perch record -N --wall -F 200 -- {PYTHON} 1; "
                   "perch export -f --format folded").stdout
    assert under(folded, r";<module>[^;]*;work;spin \d") > 100 * MS
    assert under(folded, r";<module>[^;]*;napping;.*\[wait:sleep\] ") > 400 * MS
    assert under(folded, r";resting;.*\[wait:sleep\] ") > 1000 * MS
    if with_bpf and not prefix:
        assert under(folded, r";<module>[^;]*;dozing;.*\[wait:sleep\] ") > 5 * MS


def test_bpf_reads_the_frames_and_nothing_is_stopped(guest, with_bpf):
    tracer = guest(f"{START.format('')}; perch record -N -g -F 200 -p $! -- "
                   "sh -c \"sleep 2; grep TracerPid /proc/$!/status\"; kill $!; "
                   "perch export --format folded").stdout.split("\n", 1)
    assert (tracer[0] == "TracerPid:\t0") == with_bpf
    assert under(tracer[1], ";<module>[^;]*;work") > 0.8 * under(tracer[1], "")


def test_all_cpus(guest):
    """One program is there before perch, and one starts later."""
    result = guest(f"{START.format('')}; perch record -N -a -g --off-cpu -F 100 -- {PYTHON} 1; "
                   "kill $!; perch script -F pid,event,ip,sym")
    working, napping = ({sample.split()[0] for sample in result.stdout.split("\n\n")
                         if re.search(rf" {name}\n.* <module>\n", sample, re.S)}
                        for name in ("spin", "napping"))
    assert len(working) == 2 and len(napping) == 1


def test_top_of_the_whole_machine(guest):
    text = guest(f"{START.format('')}; perch top -g -d 2 -F 100 -z -E 0 -s dso,symbol | "
                 "sed '/refresh 4/q'; kill $!").stdout
    assert {"[.] spin", "[.] work"} <= {
        row["Symbol"] for table in parse_report(text) for row in table.rows
        if row["Shared Object"] == "[python]"}


def test_yama_leaves_a_stranger_its_native_frames(guest):
    result = guest(f"{START.format(USER)}; {USER} perch record -N -g -F 200 -p $! -- sleep 2; "
                   "kill $!; perch export -f --format folded")
    assert "ptrace_scope" in result.stderr
    assert under(result.stdout, "_PyEval_EvalFrameDefault") > 0.8 * under(result.stdout, "")
