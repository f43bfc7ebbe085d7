"""Without BPF, perch stops an interpreter's threads. The program must behave as it does alone."""

import os
import platform
import random
import re
import select
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import TIMEOUT, WORKLOADS, run, share, start
from languages import is_whole, long_test, path_of, record, samples_of
from recording import Control, needs_bpf, needs_root, needs_user, order, wait_for

PYTHON = "/usr/bin/python3.11"

pytestmark = needs_user


@pytest.fixture(scope="module")
def program(new_folder):
    return PYTHON, shutil.copy(WORKLOADS / "python" / "stopped.py", new_folder())


def status_of(pid, label):
    return re.search(rf"^{label}:\s*(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def is_traced(pid):
    return status_of(pid, "TracerPid") != "0"


def inside(samples, function):
    return [sample for sample in samples if function in path_of(sample)]


def seconds_of(samples):
    return sum(sample.period for sample in samples) / 1e9


def finish(process):
    output, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0, errors
    return output


def attach(perch, pid, *flags):
    return perch.start("record", "-g", *flags, "-p", pid, "-o", "perf.data", user=True)


def test_the_program_keeps_its_signals_its_calls_and_its_status(perch, program):
    modes = "traced,handlers,transfers,children,dies"
    with perch.start("record", "-g", "-F", 1999, "-o", "perf.data", "--", *program, modes,
                     user=True) as recorder:
        errors = recorder.communicate(timeout=TIMEOUT)[1]
    assert recorder.returncode == -signal.SIGTERM, errors
    assert "native frames" not in errors
    assert inside(samples_of(perch), "handlers")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 can restart a call")
def test_an_ignored_signal_fails_no_wait(perch, program):
    record(perch, *program, "traced,ignored", user=True)


def test_a_thread_that_blocks_all_signals_has_frames_and_sees_none(perch, program):
    assert record(perch, *program, "traced,masked_thread", user=True).stdout == "pending 0\n"
    assert len(inside(samples_of(perch), "masked")) > 50


@pytest.mark.accuracy
@pytest.mark.parametrize("modes, rate", [
    ("steady", None), ("masked_often", 999), ("short_threads", None),
    pytest.param("masked,masked,steady", 999, marks=long_test),
    pytest.param("steady", 3999, marks=long_test)])
def test_no_time_is_lost_or_counted_twice(perch, program, modes, rate):
    """Each mode runs by the clock of its thread, and spends next to nothing in the kernel."""
    with start(*program, "serve", stdin=-1, user=True) as served:
        pid = int(served.stdout.readline())
        with attach(perch, pid, "-e", "task-clock:u", *(["-F", rate] if rate else [])) as recorder:
            order(served, ["traced"])
            served.stdin.write("\n".join(modes.split(",")) + "\n")
            finish(served)
            finish(recorder)
    due = {"steady": 0.3, "masked": 0.15, "masked_often": 0.3, "short_threads": 0.2}
    samples = samples_of(perch)
    for last in inside(samples, "traced")[-1:]:
        samples = samples[samples.index(last):]
    if modes == "short_threads":
        samples = [sample for sample in samples if sample.tid != pid]
        assert share(samples, lambda sample: "brief" in path_of(sample)) > 60
    expected = sum(due[mode] for mode in modes.split(","))
    assert 0.7 * expected < seconds_of(samples) < 1.5 * expected


@long_test
def test_a_lone_thread_that_blocks_all_signals_is_told_of(perch, program):
    assert "while it blocks SIGURG" in record(perch, *program, "traced,masked,masked,masked",
                                              user=True).stderr


def test_workers_have_frames(perch, program):
    record(perch, *program, "workers", rate=499, user=True)
    samples = inside(samples_of(perch), "steady")
    assert len(samples) > 100
    assert share(samples, lambda sample: is_whole(sample) and "task" in path_of(sample)) > 95


def test_exec_from_any_thread_ends_the_tracing(perch, program):
    result = perch("record", "-g", "-o", "perf.data", "--", *program, "traced,becomes", "/bin/sh",
                   "-c", "grep TracerPid /proc/$$/status; exit 7", user=True, status=7)
    assert result.stdout == "TracerPid:\t0\n"


@needs_root
def test_rights_that_exec_did_not_give_are_told_of(perch, program):
    if os.statvfs(".").f_flag & os.ST_NOSUID:
        pytest.skip("this folder is mounted nosuid")
    os.chmod(shutil.copy("/usr/bin/true", "mighty"), 0o4755)
    assert "mighty runs without its set-user-ID" in record(
        perch, *program, "traced,becomes", "./mighty", user=True).stderr


def test_nothing_is_stopped_with_no_runtimes(perch, program):
    record(perch, *program, "untraced", flags=("-g", "--no-runtimes"), user=True)


def test_events_that_stops_cannot_serve_keep_native_stacks(perch, program):
    result = record(perch, *program, "untraced", flags=("-g", "-d"), user=True)
    assert result.stderr.count("stopping a thread does not serve samples that") == 1
    assert any("_PyEval_EvalFrameDefault" in sample.symbols for sample in samples_of(perch))


@long_test
def test_a_process_that_may_not_be_read_keeps_native_stacks(perch, program):
    assert "perch may not" in record(perch, *program, "traced,secretive", user=True).stderr
    samples = samples_of(perch)
    assert share(samples, lambda sample: "_PyEval_EvalFrameDefault" in sample.symbols) > 50


def test_another_tracer_is_left_alone(perch, program):
    with start(*program, "serve", stdin=-1, user=True) as served:
        pid = int(served.stdout.readline())
        with perch.start("record", "-g", "-p", pid, "-o", "other.data", user=True):
            order(served, ["traced"])
            with attach(perch, pid, (control := Control()).flag) as recorder:
                control("ping")
                order(served, ["first"])
                finish(served)
                assert "a debugger or another tracer" in recorder.communicate(timeout=TIMEOUT)[1]
    assert any("_PyEval_EvalFrameDefault" in sample.symbols for sample in samples_of(perch))


def test_pauses_and_the_end_let_go_without_waking_anyone(perch, program):
    control = Control()
    with start(*program, "sleepers", stdin=-1, user=True) as served:
        pid = int(served.stdout.readline())
        with attach(perch, pid, control.flag, "--delay=-1") as recorder:
            control("ping")
            order(served, ["untraced"])
            control("enable")
            order(served, ["traced", "first"])
            control("disable")
            wait_for(lambda: not is_traced(pid))
            order(served, ["second"])
            control("enable")
            order(served, ["traced"])
            control("stop")
            finish(recorder)
        assert not any(map(is_traced, os.listdir(f"/proc/{pid}/task")))
        finish(served)
    samples = samples_of(perch)
    assert inside(samples, "first") and not inside(samples, "second")


# Runs a command as a shell runs a job: without a parent outside its group, it would ignore Ctrl-Z.
JOB = """import subprocess, sys
job = subprocess.Popen(sys.argv[1:], process_group=0)
print(job.pid, file=sys.stderr, flush=True)
sys.exit(job.wait())"""


def test_the_program_runs_on_while_perch_is_suspended(perch, program):
    with start(*program, "sleepers", stdin=-1, user=True) as served:
        pid = int(served.stdout.readline())
        with start(PYTHON, "-c", JOB, perch, "record", "-g", "-p", pid, "-o", "perf.data",
                   user=True) as shell:
            job = int(shell.stderr.readline())
            order(served, ["traced"])
            os.kill(job, signal.SIGTSTP)
            wait_for(lambda: status_of(job, "State") == "T")
            order(served, ["untraced"])
            os.kill(job, signal.SIGCONT)
            order(served, ["traced", "second"])
            finish(served)
            finish(shell)
    assert inside(samples_of(perch), "second")


def test_job_control_stops_and_continues_a_command(perch, program):
    with start(PYTHON, "-c", JOB, perch, "record", "-g", "-o", "perf.data", "--", *program, "serve",
               stdin=-1, user=True) as shell:
        pid = int(shell.stdout.readline())
        job = os.getpgid(pid)
        order(shell, ["traced"])
        os.kill(pid, signal.SIGSTOP)
        shell.stdin.write("first\n")
        shell.stdin.flush()
        time.sleep(0.2)
        wait_for(lambda: status_of(pid, "State") in "tT")
        assert not select.select([shell.stdout], [], [], 0)[0]
        os.kill(pid, signal.SIGCONT)
        assert shell.stdout.readline() == "done\n"
        os.killpg(job, signal.SIGTSTP)
        wait_for(lambda: status_of(job, "State") == status_of(pid, "State") == "T")
        os.killpg(job, signal.SIGCONT)
        order(shell, ["traced", "second"])
        finish(shell)
    assert inside(samples_of(perch), "second")


@pytest.mark.parametrize("count", [4, pytest.param(200, marks=long_test)])
def test_the_program_runs_on_if_perch_is_killed(perch, program, count):
    with start(*program, "restless", stdin=-1, user=True) as served:
        pid = int(served.stdout.readline())
        for turn in range(count):
            with attach(perch, pid, "-F", 3999) as recorder:
                # One in four is killed as it starts.
                wait_for(lambda: turn % 4 == 3 or is_traced(pid) or served.poll() is not None)
                time.sleep(random.uniform(0, 0.03))
                recorder.kill()
                recorder.wait()
        assert finish(served) == "done\n"


# Runs its arguments in a child, which perch cannot know to be an interpreter; or without ptrace.
STARTER = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW) };
    if (count == 1)
        return !!system(getenv("HIDDEN"));
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, rules });
    return execv(words[1], words + 1);
}"""


def test_a_refusal_of_ptrace_is_told_of(perch, program, build):
    result = run(build(STARTER), perch, "record", "-g", "-o", "perf.data", "--", *program,
                 "untraced", user=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert "may not stop it with ptrace" in result.stderr
    assert any("_PyEval_EvalFrameDefault" in sample.symbols for sample in samples_of(perch))


@needs_bpf
@long_test
def test_root_has_frames_of_threads_that_started_before_the_bpf_program(perch, program, build):
    """Whether they have it is a matter of chance, since the kernel swaps the events of tasks."""
    record(perch, build(STARTER), env={"HIDDEN": f"{PYTHON} {program[1]} first,second; true"})
    assert len(inside(samples_of(perch), "second")) > 30
    record(perch, *program, "untraced")


@needs_bpf
def test_samples_in_the_kernel_do_not_pass_for_whole(perch, program):
    result = run("setpriv", "--bounding-set=-bpf,-sys_admin", perch, "record", "-g", "-o",
                 "perf.data", "--", *program, "traced,transfers")
    assert "samples in the kernel lack the frames" in result.stderr
    calls = [sample for sample in samples_of(perch) if "get_random_bytes_user" in sample.symbols]
    assert calls and share(calls, is_whole) < 30
