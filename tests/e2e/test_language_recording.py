"""A language's frames in each way of recording: waits, targets, containers, and live commands.

CPython stands for all interpreters here. tests/guest has the whole machine.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import IS_ROOT, WORKLOADS, run, share, start
from languages import (during, is_whole, lines_of, long_test, marked_line, path_of, record,
                       samples_of)
from recording import Control, either_user, needs_bpf, needs_user, wait_for

PYTHON = "/usr/bin/python3.11"
MS = 10**6
WAITING = WORKLOADS / "python" / "waiting.py"
EVALUATOR = "_PyEval_EvalFrameDefault"
accuracy = pytest.mark.accuracy
both_users = pytest.mark.parametrize(
    "user", [False, pytest.param(True, marks=[needs_user, long_test])], ids=["self", "ordinary"])

BUSY = """
import os, sys, threading, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(1000): pass
def work(seconds=0.15): spin(seconds)
def serve():
    print(threading.get_native_id(), flush=True)
    for _ in sys.stdin:
        work()
        print("done", flush=True)
"""
EMBEDDER = r"""
#include <dlfcn.h>
#ifdef LATE
#define CALL(name) ((void (*)())dlsym(dlopen(LATE, RTLD_NOW | RTLD_GLOBAL), #name))
#else
void Py_Initialize(void), PyRun_SimpleString(const char *);
#define CALL(name) name
#endif
__attribute__((noipa)) void script_run(char *text) { CALL(PyRun_SimpleString)(text); asm(""); }
int main(int count, char **words) {
    for (volatile long i = 0; i < 10000000; i++) continue;
    CALL(Py_Initialize)();
    script_run(words[1]);
}
"""


def python(code, program=PYTHON):
    return [program, "-IS", "-c", BUSY + code]


@pytest.fixture(scope="module")
def waiting(new_folder):
    return [PYTHON, "-IS", shutil.copy(WAITING, new_folder())]


@pytest.fixture
def container():
    words = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
    if run(*words, "true", status=None).returncode:
        pytest.skip("needs root, to make namespaces")
    return words


def time_in(samples, *path):
    """Of the samples whose stack is whole, and whose innermost functions are these."""
    return sum(sample.period for sample in samples
               if is_whole(sample) and path_of(sample)[-len(path):] == list(path))


def check_work(samples, threads=1):
    """Each thread's samples have their frames, from the first in work() to the last."""
    tids = {sample.tid for sample in samples if "work" in path_of(sample)}
    assert len(tids) == threads
    for tid in tids:
        own = during([sample for sample in samples if sample.tid == tid], "work")
        assert len(own) > 30
        assert share(own, lambda each: is_whole(each) and "work" in path_of(each)) >= 95


# Waits


@either_user
def test_each_wait_lies_under_its_function_and_line(perch, waiting, user):
    record(perch, *waiting, "scenes", flags=["--wall"], rate=None, user=user)
    samples = samples_of(perch, "--state", "waiting")
    for name in "locking", "reading", "napping":
        assert time_in(samples, "run", name) > 90 * MS
    assert time_in(samples, "scenes", "together", "join", "_wait_for_tstate_lock") > 90 * MS
    assert marked_line(WAITING, "the nap") in lines_of(perch, "napping")


@needs_bpf
@accuracy
@pytest.mark.parametrize("flag", ["--wall", "--off-cpu"])
def test_short_waits_have_their_own_callers(perch, waiting, flag):
    """With --wall, the kernel's frames tell which function has made the call."""
    record(perch, *waiting, "pingpong", flags=[flag], rate=None)
    samples = [sample for sample in samples_of(perch) if not sample.event.startswith("cpu-clock")]
    reads = [sample for sample in samples if {"read", "__GI___libc_read"} & set(sample.symbols)]
    for name in "from_pipe", "from_socket":
        assert time_in(reads, "pingpong", name) > 300 * 20_000
    for sample in reads:
        stack = ";".join(sample.symbols)
        assert not re.search("pipe_read.*from_socket|sock_read.*from_pipe", stack)


@long_test
@accuracy
@either_user
def test_waiting_for_the_global_lock(perch, waiting, user):
    record(perch, *waiting, "rivals", flags=["--wall"], rate=None, user=user)
    samples = samples_of(perch, "--state", "sleep")
    owners = {}
    for name in "left", "right":
        own = [sample for sample in samples if name in path_of(sample)]
        assert time_in(own, "run", name, "compute") > 5 * MS
        [owners[name]] = {sample.tid for sample in own}
    assert owners["left"] != owners["right"]


@long_test
@accuracy
@either_user
def test_two_hundred_threads_that_sleep(perch, waiting, user):
    record(perch, *waiting, "crowd", flags=["--wall"], rate=None, user=user)
    rested = {sample.tid for sample in samples_of(perch, "--state", "waiting")
              if is_whole(sample) and path_of(sample)[-4:] == ["run", "resting", "wait", "wait"]}
    assert len(rested) == 200


@pytest.mark.parametrize("flag, user", [
    pytest.param("--wall", True, marks=needs_user),
    pytest.param("--off-cpu", False, marks=needs_bpf),
])
def test_threads_that_slept_before_perch_came(perch, waiting, flag, user):
    with start(*waiting, "serving", stdin=subprocess.PIPE, user=user) as program:
        program.stdout.readline()
        wait_for(lambda: all(path.read_text().rsplit(") ")[-1][0] == "S"
                             for path in Path(f"/proc/{program.pid}/task").glob("*/stat")))
        perch("record", flag, "-p", program.pid, "--", "sleep", "0.1", user=user)
    samples = samples_of(perch)
    assert time_in(samples, "<module>", "serving")
    assert time_in(samples, "run", "resting", "wait", "wait")


@accuracy
@needs_user
def test_a_stop_for_a_sample_is_no_sleep(perch):
    record(perch, *python("work()"), flags=["--wall"], rate=None, user=True)
    samples = samples_of(perch, "--state", "running")
    check_work(samples)
    stopped, asleep = (samples_of(perch, "--state", state) for state in ("runnable", "sleep"))
    assert time_in(stopped, "work", "spin") > time_in(asleep, "work", "spin")


def test_no_runtimes_holds_for_waits(perch, waiting):
    record(perch, *python("time.sleep(0.05)"), flags=["--wall", "--no-runtimes"], rate=None)
    samples = samples_of(perch)
    assert any(EVALUATOR in sample.symbols for sample in samples)
    assert not any(map(path_of, samples))


# Targets


def record_served(perch, program, *target, user=False):
    """Records a program that is in serve(), while it works once. Gives the messages."""
    control = Control()
    with perch.start("record", "-g", "-F", "999", control.flag, *target, user=user) as recorder:
        control("ping")
        program.stdin.write("\n")
        program.stdin.flush()
        assert program.stdout.readline() == "done\n"
        control("stop")
        assert recorder.wait() == 0
        return recorder.stderr.read()


@accuracy
@both_users
@pytest.mark.parametrize("flag", ["-p", pytest.param("-t", marks=long_test), "--tree"])
def test_attaching(perch, flag, user):
    command = python("threading.Thread(target=serve).start()")
    wrapper = ["sh", "-c", '"$@"; true', "-"] if flag == "--tree" else []
    with start(*wrapper, *command, stdin=subprocess.PIPE, user=user) as program:
        tid = int(program.stdout.readline())
        record_served(perch, program, flag, tid if flag == "-t" else program.pid, user=user)
    check_work(samples_of(perch))


@accuracy
@both_users
def test_after_fork_and_exec(perch, user):
    record(perch, *python(f"""
if not os.fork():
    work()
    os._exit(0)
os.wait()
os.execv({PYTHON!r}, {python("work()")!r})"""), user=user)
    check_work(samples_of(perch), threads=2)


@accuracy
@both_users
@pytest.mark.parametrize("command", ["make", pytest.param("sh job.sh", marks=long_test)])
def test_through_another_program(perch, command, user):
    Path("busy.py").write_text(BUSY + "work()")
    Path("job.sh").write_text(f"{PYTHON} -IS busy.py; true")
    Path("Makefile").write_text("all:\n\tsh job.sh\n")
    record(perch, *command.split(), user=user)
    check_work(samples_of(perch))


@long_test
@accuracy
@both_users
def test_a_hundred_short_interpreters(perch, user):
    record(perch, "sh", "-c", 'for i in $(seq 100); do "$@"; done', "-", *python("work(0.01)"),
           user=user)
    inside = [sample for sample in samples_of(perch, "--native") if EVALUATOR in sample.symbols]
    assert len({sample.tid for sample in inside if "work" in path_of(sample)}) >= 95
    assert share(inside, path_of) >= 90


@accuracy
@both_users
@pytest.mark.parametrize("flags", [
    pytest.param("-lpython3.11", marks=long_test),
    pytest.param("-no-pie -l:libpython3.11.a -lm -lz -lexpat", marks=long_test),
    '-DLATE="libpython3.11.so.1.0"',
], ids=["shared", "static", "late"])
def test_embedded_in_another_program(perch, build, flags, user):
    record(perch, build(EMBEDDER, *flags.split()), BUSY + "work(0.3)", user=user)
    samples = samples_of(perch)
    check_work(samples)
    assert share(during(samples, "work"), lambda sample: re.search(
        r";main;script_run;(.*;)?<module>;work", ";".join(reversed(sample.symbols)))) >= 95


def hidden_python(container, code):
    """Runs a copy of the interpreter that exists only within a container."""
    os.mkdir("inner")
    return [*container, "sh", "-ec", f'mount -t tmpfs none inner; cp {PYTHON} inner; "$@"; true',
            "-", *python(code, "inner/python3.11")]


@needs_bpf
@accuracy
def test_in_a_container(perch, container):
    record(perch, *hidden_python(container, "work(); time.sleep(0.1)"), flags=["--wall"])
    check_work(samples_of(perch, "--state", "running"))
    assert time_in(samples_of(perch, "--state", "sleep"), "<module>") > 50 * MS


@long_test
@needs_bpf
@accuracy
def test_attaching_to_a_container(perch, container):
    with start(*hidden_python(container, "serve()"), stdin=subprocess.PIPE) as program:
        program.stdout.readline()
        record_served(perch, program, "--tree", program.pid)
    check_work(samples_of(perch))


@long_test
@needs_bpf
@accuracy
def test_from_within_a_container(perch, container):
    run(*container, perch, "record", "--wall", "--", *python("work(); time.sleep(0.1)"))
    check_work(samples_of(perch, "--state", "running"))
    assert time_in(samples_of(perch, "--state", "sleep"), "<module>") > 50 * MS


@long_test
@accuracy
@both_users
@pytest.mark.parametrize("part", ["program", "library"])
def test_a_binary_that_was_replaced(perch, build, part, user):
    if part == "program":
        binary = shutil.copy(PYTHON, Path.cwd())
        command = python("serve()", binary)
    else:
        library = run("gcc", "-print-file-name=libpython3.11.so.1.0").stdout.strip()
        binary = shutil.copy(library, Path.cwd())
        command = [build(EMBEDDER, f'-DLATE="{binary}"'), BUSY + "serve()"]
    with start(*command, stdin=subprocess.PIPE, user=user) as program:
        program.stdout.readline()
        os.replace(shutil.copy("/bin/true", "new"), binary)
        messages = record_served(perch, program, "-p", program.pid, user=user)
    if part == "library" and (user or not IS_ROOT):
        assert "libpython3.11.so.1.0 was deleted or replaced" in messages
    else:
        check_work(samples_of(perch))


# Live commands


@both_users
def test_flame_of_a_command(perch, user):
    perch("flame", "-o", "flame.svg", "--", *python("work(0.3)"), user=user)
    assert re.search(r"<title>spin\b", Path("flame.svg").read_text())


@both_users
def test_top(perch, user):
    """The interpreter starts after top has."""
    with start("sh", "-c", 'read go; exec "$@"', "-", *python("work(1000)"), user=user,
               stdin=subprocess.PIPE) as program:
        with perch.start("top", "-g", "-d", "0.1", "-p", program.pid, user=user) as top:
            top.stdout.readline()
            program.stdin.close()
            assert any(re.search(r"%  .*\[python\] +\[\.\] spin$", line.rstrip())
                       for line, _ in zip(top.stdout, range(100_000)))
