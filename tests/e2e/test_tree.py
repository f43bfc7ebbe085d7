"""--tree, and what -p says of the children that it leaves out."""

import collections
import contextlib
import os
import re
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from counting import counts
from harness import TIMEOUT, WORKLOADS, run, start
from recording import (
    SERVANT, Control, either_user, functions, needs_root, needs_user, order, wait_for,
)

WORKERS = 120


@pytest.fixture
def family(build):
    return build(WORKLOADS / "family.c", "-no-pie", "-pthread", name="family")


@pytest.fixture
def hits(family):
    return "mem:0x%s/8:w:u" % re.search(r"(\w+) B hit\n", run("nm", family).stdout)[1]


@contextlib.contextmanager
def forking(family, **options):
    with start(family, stdin=PIPE, **options) as root:
        assert root.stdout.readline() == "ready\n"
        yield root


def finish(root):
    assert root.communicate("\n", TIMEOUT)[0] == f"{WORKERS}\n"


@contextlib.contextmanager
def server(build, **options):
    """A shell that only waits, as a server's parent does, and its grandchild that takes orders."""
    servant = build(SERVANT, "-pthread", name="servant")
    with start("sh", "-c", f"({servant}; true); true", stdin=PIPE, **options) as root:
        root.worker = int(root.stdout.readline())
        yield root


@either_user
def test_stat_counts_each_task_of_a_forking_tree_once(perch, family, hits, user):
    control = Control()
    for _ in range(3):
        with forking(family, user=user) as root, perch.start(
            "stat", control.flag, "-e", f"{{{hits},faults:u}}", "-x,", "-o", "out", "--tree",
            root.pid, user=user
        ) as stat:
            control("ping")
            finish(root)
            assert "missed" not in stat.communicate(timeout=TIMEOUT)[1]
        assert counts(Path("out").read_text())[hits] == 10 * WORKERS


@either_user
def test_record_samples_and_names_each_task_of_a_forking_tree_once(perch, family, hits, user):
    control = Control()
    with forking(family, user=user) as root, perch.start(
        "record", "-N", control.flag, "-e", hits, "-c", 1, "--tree", root.pid, user=user
    ) as recorder:
        control("ping")
        finish(root)
        assert recorder.wait(TIMEOUT) == 0
    samples = perch.samples("perf.data")
    assert list(collections.Counter(sample.tid for sample in samples).values()) == [10] * WORKERS
    assert {(sample.comm, *sample.symbols) for sample in samples} == {("family", "member_run")}


@needs_root
@pytest.mark.parametrize("flags", [[], ["--no-bpf"]])
def test_trace_shows_each_call_of_a_forking_tree_once(perch, family, flags):
    with forking(family) as root, perch.start(
        "trace", *flags, "-e", "getppid", "-o", "out", "--tree", root.pid
    ) as tracer:
        wait_for(Path("out").exists)
        finish(root)
        assert tracer.wait(TIMEOUT) == 0
    tids = re.findall(r"/(\d+) getppid", Path("out").read_text())
    assert list(collections.Counter(tids).values()) == [10] * WORKERS


@either_user
def test_wall_has_the_descendants_that_wait_and_work(perch, build, user):
    control = Control()
    with server(build, user=user) as root, perch.start(
        "record", "-N", "--wall", control.flag, "--tree", root.pid, user=user
    ) as recorder:
        control("ping")
        order(root, "1t")
        control("stop")
        assert recorder.wait(TIMEOUT) == 0
    samples = perch.samples("perf.data")
    lives = collections.Counter()
    for sample in samples:
        lives[sample.tid] += sample.period
    assert len(lives) == 4
    assert [life for _, life in lives.most_common(3)] == pytest.approx([lives[root.pid]] * 3, 0.05)
    assert {"first", "threaded"} <= functions(samples)


def test_top_and_flame_see_a_busy_child(perch):
    with start("sh", "-c", "(echo; while :; do :; done); true") as root:
        root.stdout.readline()
        perch("flame", "--tree", root.pid, "--duration", 0.3, "-o", "out.svg")
        assert ">sh<" in Path("out.svg").read_text()
        with perch.start("top", "--stdio", "-d", 0.1, "--sort", "comm", "--tree", root.pid) as top:
            assert any(re.match(r" +100.00% +sh", line) for line in top.stdout)


def test_a_tree_lasts_as_long_as_an_orphan_that_was_born_later(perch, build):
    servant = build(SERVANT, "-pthread", name="servant")
    control = Control()
    with start("sh", "-c", f"read line; exec 3<&0; {servant} <&3 &", stdin=PIPE) as root, \
            perch.start("record", "-N", control.flag, "--tree", root.pid) as recorder:
        control("ping")
        print(file=root.stdin, flush=True)
        root.stdout.readline()
        root.wait()
        order(root, "1112")
        root.stdin.close()
        assert recorder.wait(TIMEOUT) == 0
    assert "second" in functions(perch.samples("perf.data"))


def test_cpu_times_of_a_tree_count_a_child_that_ends_once(perch, build):
    servant = build(SERVANT, "-pthread", name="servant")
    control = Control()
    with start("sh", "-c", f"{servant}; echo; exec sleep 100", stdin=PIPE) as root:
        root.stdout.readline()
        order(root, "111")
        with perch.start("stat", "-x,", control.flag, "-e", "user_time,system_time,task-clock",
                         "--tree", root.pid) as stat:
            control("ping")
            order(root, "111")
            root.stdin.close()
            root.stdout.readline()
            control("stop")
            found = counts(stat.communicate(timeout=TIMEOUT)[1])
    assert (found["user_time"] + found["system_time"]) / 1e6 == pytest.approx(180, abs=50)


def test_perch_is_not_part_of_its_parents_tree(perch):
    result = run("sh", "-c", f"{perch} stat -x, --per-thread -e faults --tree $$ -- true; true")
    assert re.findall(r"^(\w+)-\d+,", result.stderr, re.M) == ["sh"]


@needs_root
@needs_user
def test_descendants_of_another_user_are_left_out_with_a_warning(perch, build):
    source = """#include <unistd.h>
    int main(void) {
        if (!fork()) return pause();
        if (setgid(65534) || setuid(65534)) return 1;
        execlp("sh", "sh", "-c", "echo; sleep 100", NULL);
    }"""
    with start(build(source)) as root:
        root.stdout.readline()
        assert "another user" in perch("stat", "--tree", root.pid, "true", user=True).stderr
    with start("sleep", 100) as root:
        assert "another user" in perch.fails("stat", "--tree", root.pid, "true", user=True)


@pytest.mark.parametrize("command", [
    "record -N", "stat", "flame -o out.svg", pytest.param("trace", marks=needs_root)])
def test_p_names_the_children_that_it_leaves_out(perch, build, command):
    with server(build) as root:
        said = perch(*command.split(), "-p", root.pid, "--", "true", status=None).stderr
        assert re.search(rf"out .*sh \d+, servant {root.worker}; use --tree {root.pid} ", said)
        assert "higher -F" not in said
        said = perch(*command.split(), "-p", root.worker, "--", "true", status=None).stderr
        assert "--tree" not in said


@pytest.mark.parametrize("flag", ["-p", "-t", "--tree"])
def test_a_task_of_a_list_that_has_ended_is_skipped(perch, flag):
    with start("sleep", 100) as living, start("sleep", 100) as zombie:
        os.kill(zombie.pid, signal.SIGTERM)
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        result = perch("stat", flag, f"2147483647,{living.pid},{zombie.pid}", "true")
        assert re.findall(r"task (\d+) is not running", result.stderr) == sorted(
            ["2147483647", str(zombie.pid)])
        assert "no running" in perch.fails("stat", flag, f"2147483647,{zombie.pid}", "true")


@pytest.mark.parametrize("words, cause", [("-p 1", "place of -p"), ("-t 1", "place of -t")])
def test_tree_goes_with_no_other_target(perch, words, cause):
    assert cause in perch.fails("stat", "--tree", os.getpid(), *words.split(), "true")


def test_higher_rates_leave_a_tree_the_descriptors_that_it_needs(perch):
    threads = 100
    script = (f"import sys, threading\nfor _ in range({threads - 1}):\n"
              "    threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
              "print(flush=True); sys.stdin.read()")
    limit = threads * (os.sysconf("SC_NPROCESSORS_ONLN") * 4 + 2) + 200
    with start("/usr/bin/python3", "-c", script, stdin=PIPE) as root:
        root.stdout.readline()
        run("prlimit", f"--nofile={limit}", perch.path, "record", "-N", "-g", "--tree", root.pid,
            "--", "true")
        root.communicate("")
