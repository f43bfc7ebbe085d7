"""Names are stored as they become known, so a pipe and a killed recorder's file have them too.

Each test removes what the names came from before it reads, and records without the cache.
"""

import platform
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import TIMEOUT, WORKLOADS, parse_script, share
from recording import wait_for
from test_live_names import REUSING_JIT

# Works in early(), then in late(). With an argument, it goes on until it is killed.
PHASES = r"""
#include <time.h>
static volatile long sum;
static inline void inlined(void) { for (int i = 0; i < 99999; i++) sum++; }
#define PHASE(name) __attribute__((noipa)) static void name(int forever) { \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end || forever;) inlined(); }
PHASE(early) PHASE(late)
int main(int argc, char **argv) { early(0); late(argc > 1); return 0; }
"""
RECORD = "record", "-N", "-F", "500", "-e", "cpu-clock:u"
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


@pytest.fixture
def program(build):
    """Without a build-id, so that no reader takes it from its running process."""
    return Path(shutil.copy(build(PHASES, "-Wl,--build-id=none"), "phases")).absolute()


def piped(perch, *words):
    result = perch(*RECORD, "-o", "-", *words, text=False)
    Path("pipe.data").write_bytes(result.stdout)
    return result


def streamed(perch, data, *words):
    """Read from a real pipe, in which nothing can be looked for ahead."""
    return parse_script(perch("script", "-i", "-", *words, input=data, text=False).stdout.decode())


def own_stacks(samples):
    return {tuple(name for name in sample.symbols if name in ("early", "late", "main"))
            for sample in samples if sample.symbols[:1] == ["inlined"]}


WHOLE = {("early", "main"), ("late", "main")}


@pytest.mark.threaded
@pytest.mark.parametrize("flags", ["-g", "-g -z", "--call-graph dwarf", "-g --overwrite"])
def test_a_pipe_has_its_names_ahead_of_its_samples(perch, program, flags):
    data = piped(perch, *flags.split(), program).stdout
    program.unlink()
    samples = streamed(perch, data)
    assert own_stacks(samples) == WHOLE
    assert not [sample for sample in samples for frame in sample.frames
                if frame.dso == str(program) and frame.symbol == "[unknown]"]
    assert perch.samples("pipe.data") == samples


def test_names_pass_through_other_commands(perch, program):
    data = piped(perch, "-g", program).stdout
    program.unlink()
    expected = streamed(perch, data)
    assert own_stacks(expected) == WHOLE
    for words in ["inject"], ["inject", "-b"], ["repair", "-i", "-"]:
        assert streamed(perch, perch(*words, "-o", "-", input=data, text=False).stdout) == expected
        perch(*words, "-o", "copy.data", input=data, text=False)
        assert perch.samples("copy.data") == expected
    perch("archive", "-i", "pipe.data", "-o", "archive.data")
    assert perch.samples("archive.data") == expected
    assert streamed(perch, perch("inject", "-i", "archive.data", text=False).stdout) == expected


def test_a_pipe_has_the_recorders_figures(perch, program):
    result = piped(perch, "-g", program)
    figure = result.stderr.decode().split("lost, ")[1].split(",")[0]
    assert "of stacks truncated" in figure or "CPU time" in figure
    report = perch("report", "--stdio", "-g", "none", "--no-children", "-i", "-",
                   input=result.stdout, text=False).stdout.decode()
    assert figure in report


@pytest.mark.threaded
@pytest.mark.parametrize("flags", ["", "-g", "-g -z", "--call-graph dwarf", "-g --switch-output",
                                   "-g -o -"])
def test_a_killed_recorder_leaves_its_names(perch, program, flags):
    expected = WHOLE if flags else {("early",), ("late",)}

    def stacks(path):
        script = perch("script", "-i", path, status=None).stdout
        if flags:
            return own_stacks(parse_script(script))
        return {tuple(sample.symbols) for sample in parse_script(script)} & expected

    path = "pipe.data" if "-o" in flags.split() else "perf.data"
    with open("pipe.data", "wb") as pipe, \
            perch.start(*RECORD, *flags.split(), program, "forever", stdout=pipe) as recorder:
        wait_for(lambda: "phases" in perch("script", "-i", path, "-F", "comm", status=None).stdout)
        program.unlink()
        wait_for(lambda: stacks(path) == expected)
        recorder.kill()
        recorder.wait(TIMEOUT)
    assert stacks(path) == expected
    for command in "repair", "archive":
        perch(command, "-i", path, "-o", "whole.data")
        assert stacks("whole.data") == expected


@x86
def test_a_pipe_names_a_reused_address_as_it_was(perch, build):
    result = piped(perch, "-g", build(REUSING_JIT))
    Path(result.stderr.decode().split(".map")[0] + ".map").unlink()
    for samples in streamed(perch, result.stdout), perch.samples("pipe.data"):
        pairs = [sample.symbols[:2] for sample in samples]
        for name in "first", "second", "third":
            callees = [callee for callee, *caller in pairs if caller == ["call_" + name]]
            assert share(callees, lambda callee: callee == name) > 90


def test_a_pipe_has_the_names_of_a_jitdump(perch):
    piped(perch, "-g", "--no-runtimes", "--", "node", "--perf-prof", "--no-logfile-per-isolate",
          "--logfile=/dev/null", WORKLOADS / "jit.js", 1)
    (dump,) = Path().glob("jit-*.dump")
    expected = perch.samples("pipe.data")
    dump.unlink()
    samples = perch.samples("pipe.data")
    assert samples == expected
    # node writes its dump when it ends, long after the first samples have gone down the pipe.
    assert streamed(perch, Path("pipe.data").read_bytes()) == expected
    assert any("grow " in name and "jit.js:2" in name for each in samples for name in each.symbols)


@x86
def test_a_killed_recorder_leaves_the_names_of_a_perf_map(perch, build):
    def has_names():
        script = perch("script", "-F", "ip,sym", status=None).stdout
        return {"first", "second", "third"} <= set(script.split())

    # The map is moved away at the end, so then only the recording has its names.
    shell = 'mv "$("$0")" moved.map; echo; exec sleep 1000'
    with perch.start(*RECORD, "--", "sh", "-c", shell, build(REUSING_JIT), stdout=PIPE) as recorder:
        recorder.stdout.readline()
        wait_for(has_names)
        recorder.kill()
        recorder.wait(TIMEOUT)
    assert has_names()
