"""Code that no binary holds: a JIT compiler's, and a binary's own once it has been moved."""

import contextlib
import os
import platform
import re
import shutil
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import probes
from harness import IS_ROOT, WORKLOADS, run, share, start
from perfdata import Recording, Tool

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

RECORD = "record", "-N", "-g", "-F", "999", "-e", "cpu-clock:u", "-o", "perf.data"
CODE = 0x200000000  # where the generator puts its own
UNKNOWN = "[unknown]"
LAST_WEEK = (time.time() - 7 * 86400,) * 2


@pytest.fixture(scope="module")
def generator(build):
    return build(WORKLOADS / "generator.c", name="generator")


@pytest.fixture
def maps():
    """Gives the path of a process's perf map, and removes it after the test."""
    paths = []
    yield lambda pid: paths.append(Path(f"/tmp/perf-{pid}.map")) or paths[-1]
    for path in paths:
        path.unlink(missing_ok=True)


def record(perch, *command, flags=(), **options):
    """Removes the files that the generator wrote, so that only the recording has their names."""
    result = perch(*RECORD, *flags, "--", *command, **options)
    for path in [*map(Path, result.stdout.split()), *Path().glob("jit-*.dump")]:
        path.unlink()
    return result.stderr


def callees(perch, recording="perf.data"):
    """What each run_N() called, which must be the same in nearly all of its samples."""
    found = {}
    for sample in perch.samples(recording, "--no-inline"):
        names = sample.symbols
        for callee, caller in zip(names, names[1:]):
            if re.fullmatch(r"run_\d", caller) and callee != "clock":
                assert "main" in names, names
                found.setdefault(int(caller[4:]), Counter())[callee] += 1
    for counts in found.values():
        assert max(counts.values()) > 0.85 * counts.total(), counts
    return {number: counts.most_common(1)[0][0] for number, counts in found.items()}


def report(perch, recording="perf.data", *flags):
    result = perch("report", "--stdio", "-i", recording, *flags)
    return result.stdout + result.stderr


@contextlib.contextmanager
def waiting(*command, **options):
    """Gives the pid of a generator whose last step is "wait"."""
    with start(*command, **options) as process:
        while not (line := process.stdout.readline().strip()).isdigit():
            assert line
        yield int(line)


def attach(perch, pid, *flags):
    return perch(*RECORD, *flags, "-p", pid, "--", "sleep", "0.3").stderr


def test_a_map_that_is_written_after_the_recording_is_used(perch, generator, maps):
    with waiting(generator, "silent", "private", "0=", "wait") as pid:
        assert "jcmd PID Compiler.perfmap" in attach(perch, pid)
        assert callees(perch) == {0: UNKNOWN}
        maps(pid).write_text(f"{CODE:x} 10 late\n")
        assert callees(perch) == {0: "late"}
    assert "No such file" not in report(perch)
    assert "0.0% of frames without" in perch("archive", "-o", "whole.data").stderr
    maps(pid).unlink()
    assert callees(perch, "whole.data") == {0: "late"}


def test_a_map_that_has_grown_fills_in_but_another_process_s_does_not(perch, generator, maps):
    script = f'echo "{CODE:x} 10 early" >/tmp/perf-$$.map; exec "$0" silent private 0= 1= 0 1'
    record(perch, "sh", "-c", script, generator)
    path = maps(perch("script", "-G", "-F", "pid").stdout.split()[-1])
    time.sleep(0.02)  # files are stamped by a coarse clock
    path.write_text(f"{CODE:x} 10 early\n{CODE + 128:x} 10 late\n")
    assert callees(perch) == {0: "early", 1: "late"}
    path.write_text(f"{CODE:x} 10 other\n{CODE + 128:x} 10 another\n")
    assert callees(perch) == {0: "early", 1: UNKNOWN}


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_a_late_map_of_a_running_process_may_belong_to_its_user(perch, generator, maps):
    with waiting(generator, "silent", "private", "0=", "wait", user=True) as pid:
        attach(perch, pid)
        run("sh", "-c", f"echo {CODE:x} 10 theirs >{maps(pid)}", user=True)
        assert "theirs" in report(perch)
    assert "belongs to another user" in report(perch)
    assert "theirs" in report(perch, "perf.data", "-f")


def test_a_late_map_is_found_in_the_container_of_a_running_process(perch, generator):
    container = "unshare", "--mount", "--pid", "--fork", "--mount-proc"
    if run(*container, "true", status=None).returncode:
        pytest.skip("cannot make namespaces here")
    script = 'exec 3<"$0"; mount -t tmpfs none /tmp; exec /proc/self/fd/3 silent private 0= wait'
    with start(*container, "sh", "-c", script, generator) as process:
        assert process.stdout.readline() == "1\n"
        (pid,) = run("pgrep", "-P", process.pid).stdout.split()
        attach(perch, pid)
        Path(f"/proc/{pid}/root/tmp/perf-1.map").write_text(f"{CODE:x} 10 inside\n")
        assert callees(perch) == {0: "inside"}


@pytest.mark.parametrize("recorder", ["perch", "no names", "perf"])
def test_a_map_that_is_older_than_its_command_names_nothing(perch, perf, generator, maps, recorder):
    script = (f'echo "{CODE:x} 10 stale" >/tmp/perf-$$.map; touch -d "last week" /tmp/perf-$$.map;'
              'echo $$; exec "$0" silent private 0= 0')
    flags = {"perch": [], "no names": ["--no-names"], "perf": ["--no-bpf-event"]}[recorder]
    program = perf if recorder == "perf" else perch
    path = maps(program(*RECORD, *flags, "--", "sh", "-c", script, generator).stdout.strip())
    assert "stale" not in report(perch) and "older than its process" in report(perch)
    time.sleep(0.02)
    path.touch()
    assert "stale" in report(perch)


def test_a_map_that_is_older_than_an_attached_process_names_nothing(perch, generator, maps):
    with waiting(generator, "silent", "private", "0=", "wait") as pid:
        maps(pid).write_text(f"{CODE:x} 10 stale\n")
        attach(perch, pid)
        assert callees(perch) == {0: "stale"}
        os.utime(maps(pid), LAST_WEEK)
        assert "older than its process" in attach(perch, pid)
    assert callees(perch) == {0: UNKNOWN}


def test_an_old_map_that_turns_up_after_the_process_has_gone_names_nothing(perch, generator, maps):
    with waiting(generator, "silent", "private", "0=", "wait") as pid:
        attach(perch, pid)
    maps(pid).write_text(f"{CODE:x} 10 stale\n")
    os.utime(maps(pid), LAST_WEEK)
    assert callees(perch) == {0: UNKNOWN}


def test_a_map_that_is_replaced_while_recording_is_read_anew(perch, generator, maps):
    with waiting(generator, "silent", "private", "0=", "wait") as pid:
        path = maps(pid)
        path.write_text("")
        perch(*RECORD, "-p", pid, "--", "sh", "-c",
              f"sleep 0.2; rm {path}; echo {CODE:x} 10 anew >{path}")
        path.unlink()
    assert callees(perch) == {0: "anew"}


def test_an_unfinished_line_names_nothing(perch, tmp_path):
    path = tmp_path / f"tmp/perf-{probes.PID}.map"
    path.parent.mkdir()
    path.write_text("1000 10 whole\n1010 10 half_a_na")
    probes.write(Path("perf.data"), [probes.mapping("//anon", 0x1000, 0x1000),
                                     probes.sample(0x1000), probes.sample(0x1010)])
    text = report(perch, "perf.data", "--symfs", tmp_path)
    assert "whole" in text and "half_a_na" not in text and "ends in an unfinished line" in text


@pytest.mark.parametrize("length", [0, 20, -1, -80])
def test_a_cut_jitdump_is_called_that(perch, tmp_path, length):
    path = tmp_path / f"jit-{probes.PID}.dump"
    dump = probes.jitdump(probes.jit_load(1, 0x1000, 0x20, "first", 1),
                          probes.jit_load(1, 0x1100, 0x20, "second", 2))[:length]
    path.write_bytes(dump)
    probes.write(Path("perf.data"), [
        probes.mapping(path, length=0x1000), probes.mapping("//anon", 0x1000, 0x1000),
        probes.sample(0x1000), probes.sample(0x1100)])
    perch("archive", "-o", "whole.data")
    for text in report(perch), report(perch, "whole.data"):
        assert f"{path} is cut short at byte {len(dump)}" in text
        assert ("first" in text) == (length < 0) and "second" not in text


def test_a_dump_that_was_still_in_a_buffer_is_read_on_later(perch, generator):
    with waiting(generator, "dump", "private", "1=early", "0=late", "wait") as pid:
        dump = Path(f"jit-{pid}.dump")
        whole = dump.read_bytes()
        os.truncate(dump, len(whole) - 1)
        assert "is cut short" in attach(perch, pid)
    assert callees(perch) == {0: UNKNOWN}
    dump.write_bytes(whole)
    assert callees(perch) == {0: "late"}


def test_a_cut_dump_is_not_continued_by_another_of_its_name(perch, tmp_path):
    path = tmp_path / f"jit-{probes.PID}.dump"
    loads = [probes.jit_load(5, 0x1000, 0x20, "first", 1),
             probes.jit_load(6, 0x1100, 0x20, "next", 2)]
    path.write_bytes(probes.jitdump(*loads)[:-1])
    probes.write(Path("perf.data"), [
        probes.mapping(path, length=0x1000), probes.mapping("//anon", 0x1000, 0x1000),
        probes.sample(0x1000, 10), probes.sample(0x1100, 10)])
    perch("archive", "-o", "whole.data")
    for created, name in (1, "next"), (2, UNKNOWN):
        path.write_bytes(probes.jitdump(*loads, created=created))
        assert perch("script", "-i", "whole.data", "-F", "ip,sym").stdout.split()[1::2] == [
            "first", name]


@pytest.mark.parametrize("form", ["map", "dump"])
@pytest.mark.parametrize("announcement", [[], ["protect"]], ids=["quiet", "announced"])
def test_a_child_has_its_parent_s_code_and_its_own(perch, generator, form, announcement):
    record(perch, generator, form, "private", "0=inherited", "1=parents", "fork", "open",
           "1=childs", "2=new", *announcement, "0", "1", "2", "exit", "1/3")
    assert callees(perch) == {0: "inherited", 1: "childs", 2: "new", 3: "parents"}


@pytest.mark.parametrize("memory, seen", [("private", "parents"), ("memfd", "childs")])
def test_a_child_may_write_to_its_parent_s_dump(perch, generator, memory, seen):
    record(perch, generator, "dump", memory, "0=parents", "fork", "0=childs", "0", "exit", "0/1")
    assert callees(perch) == {0: "childs", 1: seen}


def test_a_child_that_was_born_before_the_recording_has_its_parent_s_dump(perch, generator):
    steps = "0=inherited", "fork", "open", "1=own", "wait"
    with waiting(generator, "dump", "private", *steps) as pid:
        # What the parent generates after the fork is not the child's.
        (dump,) = set(Path().glob("jit-*.dump")) - {Path(f"jit-{pid}.dump")}
        load = bytearray(probes.jit_load(time.monotonic_ns(), CODE, 16, "later", 9))
        load[16:20] = dump.read_bytes()[20:24]
        with dump.open("ab") as file:
            file.write(load)
        attach(perch, pid)
    assert callees(perch) == {0: "inherited"}


@pytest.mark.parametrize("flags", [[], ["--call-graph", "dwarf"]], ids=["live", "copied"])
def test_unwind_records_give_callers(perch, generator, flags):
    record(perch, generator, "dump", "private", "0+frameless", "0", "0=framed", "0/1", "0+again",
           "fork", "0/2", flags=flags)
    assert callees(perch) == {0: "frameless", 1: "framed", 2: "again"}


def test_a_stub_without_a_frame_is_crossed_while_its_process_runs(perch, generator):
    with waiting(generator, "dump", "private", "0~stub", "wait") as pid:
        attach(perch, pid)
    assert callees(perch) == {0: "stub"}


@pytest.mark.parametrize("form", ["map", "dump"])
@pytest.mark.parametrize("memory", ["memfd", "private-memfd"])
def test_code_in_a_memfd_is_generated_code(perch, generator, form, memory):
    record(perch, generator, form, memory, "0=doubly_mapped", "0", user=True)
    assert callees(perch) == {0: "doubly_mapped"}


def test_a_binary_in_a_memfd_is_still_a_binary(perch, generator):
    script = ("import os, sys; fd = os.memfd_create('copy');"
              "os.write(fd, open(sys.argv[1], 'rb').read()); os.execve(fd, sys.argv[1:], {})")
    record(perch, "/usr/bin/python3", "-c", script, generator, "map", "private", "0=named", "0")
    assert callees(perch) == {0: "named"}


@pytest.mark.parametrize("clock", ["monotonic", "realtime"])
def test_a_dump_in_ticks_has_the_name_of_the_moment(perch, generator, clock):
    messages = record(perch, generator, "ticks", "private", "0=first", "0", "0+second", "0/1",
                      "0=third", "0/2", flags=["-k", clock])
    assert "ticks" not in messages
    assert callees(perch) == {0: "first", 1: "second", 2: "third"}


@pytest.mark.parametrize("rest, wrap", [
    (b"", 0), (struct.pack("<QQBB6x", 0, 0, 1, 0), 0),
    (struct.pack("<QQBB6x", 1 << 40, 2**32 - 1, 1, 1), -1 << 40),
], ids=["old", "new", "short counter"])
def test_ticks_are_converted_as_the_recording_says(perch, tmp_path, rest, wrap):
    path, base = tmp_path / f"jit-{probes.PID}.dump", (1 << 40) + wrap
    path.write_bytes(probes.jitdump(probes.jit_load(base + 400, 0x1000, 0x20, "first", 1),
                                    probes.jit_load(base + 800, 0x1000, 0x20, "second", 2),
                                    created=base, flags=1))
    # A tick is a quarter of a nanosecond.
    conversion = Recording().frame(
        Tool.TIME_CONV, struct.pack("<QQq", 10, 256, 1000 - (1 << 38)) + rest)
    probes.write(Path("perf.data"), [
        conversion, probes.mapping(path, length=0x1000), probes.mapping("//anon", 0x1000, 0x1000),
        *(probes.sample(0x1000, moment) for moment in (1099, 1100, 1199, 1200))])
    perch("archive", "-o", "whole.data")
    for recording in "perf.data", "whole.data":
        result = perch("script", "-i", recording, "-F", "ip,sym")
        assert result.stdout.split()[1::2] == [UNKNOWN, "first", "first", "second"]
        assert not result.stderr


HOT_JAVA = """
public class Hot {
    static long mix(long x) { for (int i = 0; i < 1000; i++) x = x * 31 + (x >> 7); return x; }
    public static void main(String[] words) {
        for (long i = 0, x = 1;; i++) if ((x = mix(x)) == 0 || i == 200000) System.out.println(x);
    }
}
"""


@pytest.mark.skipif(not shutil.which("jcmd"), reason="jcmd is not installed")
def test_java_is_named_by_jcmd_afterwards(perch, maps):
    Path("Hot.java").write_text(HOT_JAVA)
    with start("java", "-XX:+PreserveFramePointer", "Hot.java") as java:
        java.stdout.readline()
        attach(perch, java.pid, "--no-runtimes")
        maps(java.pid)
        run("jcmd", java.pid, "Compiler.perfmap")
    samples = [sample for sample in perch.samples("perf.data") if sample.comm == "java"]
    assert share(samples, lambda sample: re.search(r"Hot\.(mix|main)", sample.symbols[0])) > 80


@pytest.fixture(scope="module")
def mover(build):
    """The program, and the arguments that make it move a library's code instead of its own."""
    source = WORKLOADS / "moved_text.c"
    library = build(source, "-DLIBRARY", "-shared", "-fPIC", name="libhot.so")
    return build(source, name="mover"), {"program": [], "library": [library]}


def moved_stacks(perch, mover, how, owner, attaches=False, flags=()):
    program, arguments = mover
    if attaches:
        with start(program, how, 1000, *arguments[owner], user=True) as process:
            assert process.stdout.readline() == "ready\n"
            perch(*RECORD, "-p", process.pid, "--", "sleep", "0.3", user=True)
    else:
        with perch.start(*RECORD, *flags, "--", program, how, 0.2, *arguments[owner], user=True,
                         stdin=subprocess.PIPE) as process:
            assert process.stdout.readline() == "ready\n"
            time.sleep(0.25)
            process.communicate("")
            assert process.returncode == 0
    return [sample.symbols for sample in perch.samples("perf.data", "--no-inline")]


@pytest.mark.parametrize("how, owner, attaches", [
    ("anonymous", "program", False), ("anonymous", "library", False),
    ("anonymous", "program", True), ("anonymous", "library", True),
    ("writable", "program", False), ("memfd", "library", False), ("memfd", "program", True),
])
def test_moved_code_keeps_its_names_and_callers(perch, mover, how, owner, attaches):
    stacks = moved_stacks(perch, mover, how, owner, attaches)
    assert share(stacks, lambda stack: stack[:3] == ["leaf", "middle", "main"]) > 85


@pytest.mark.parametrize("flags", [["--call-graph", "dwarf"], ["--buildid-mmap"]], ids=" ".join)
def test_perf_names_moved_code_in_our_recordings(perch, perf, mover, flags):
    moved_stacks(perch, mover, "anonymous", "program", flags=flags)
    names = perf("script", "-f", "-G", "-F", "ip,sym").stdout.split()[1::2]
    assert share(names, lambda name: name == "leaf") > 85


@pytest.mark.parametrize("how, owner, attaches", [
    ("new", "program", False), ("new", "library", False), ("new", "program", True),
    ("replaced", "program", False),
])
def test_new_code_at_a_binary_s_address_has_none_of_its_names(perch, mover, how, owner, attaches):
    stacks = moved_stacks(perch, mover, how, owner, attaches)
    assert not {"leaf", "middle"} & {name for stack in stacks for name in stack}
    assert share(stacks, lambda stack: stack[0] == UNKNOWN) > 85
