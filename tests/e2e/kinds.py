"""Each kind of file that perch writes, of workloads/nested.c, whose stacks are known.

KINDS[name](perch, program) writes one in the working folder and returns its path.
"""

import contextlib
import os
import signal
import struct
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import TIMEOUT, WORKLOADS, start
from recording import Control, needs_bpf, order, wait_for

ROUNDS = 3
FILE = "perf.data"
RUNNING = {("spin", "middle", "outer", "main"), ("spin", "middle", "worker")}
NAPPING = "nap", "outer", "main"


def nested(build, kind, *flags):
    """Without frame pointers, unless the kind depends on them."""
    pointers = "-fno-omit-frame-pointer" if "fp" in kind.split() else "-fomit-frame-pointer"
    return build(WORKLOADS / "nested.c", "-pthread", "-fno-optimize-sibling-calls", pointers,
                 *flags, name="nested")


def plain(flags):
    def make(perch, program):
        perch("record", *flags.split(), "--", program, ROUNDS)
        return FILE

    return make


def piped(flags):
    def make(perch, program):
        with open(FILE, "wb") as output:
            perch("record", *flags.split(), "-o", "-", "--", program, ROUNDS, stdout=output)
        return FILE

    return make


@contextlib.contextmanager
def attachment(perch, program, flags):
    """Yields the recorder, once it has seen the rounds of a program that was running already."""
    with start(program, 0, stdin=PIPE) as process:
        order(process, "1")
        control = Control()
        with perch.start("record", *flags.split(), control.flag, "-p", process.pid) as recorder:
            control("ping")
            order(process, "1" * ROUNDS)
            yield recorder


def stop(recorder):
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(TIMEOUT) == 0, recorder.stderr.read()


def attached(flags):
    def make(perch, program):
        with attachment(perch, program, flags) as recorder:
            stop(recorder)
        return FILE

    return make


def switched(flags):
    """The second file, which has to describe the process anew."""

    def make(perch, program):
        control = Control()
        words = *flags.split(), "--switch-output", control.flag, "--", program, 0
        with perch.start("record", *words, stdin=PIPE) as recorder:
            order(recorder, "1")
            control("snapshot")
            wait_for(lambda: list(Path().glob(f"{FILE}.2*")))
            order(recorder, "1" * ROUNDS)
            recorder.communicate(timeout=TIMEOUT)
            assert recorder.returncode == 0
        _, second = sorted(Path().glob(f"{FILE}.2*"))
        return str(second)

    return make


def killed(flags):
    def make(perch, program):
        def has_the_rounds():
            script = perch("script", "-F", "tid,ip,sym", "--no-inline", status=None).stdout
            return len({sample.split()[0] for sample in script.split("\n\n") if "worker" in sample})

        def is_flushed():
            """perf reads only as far as the header says."""
            data = Path(FILE).read_bytes()
            return sum(struct.unpack_from("<2Q", data, 40)) == len(data)

        with attachment(perch, program, flags) as recorder:
            wait_for(lambda: has_the_rounds() == ROUNDS)
            wait_for(is_flushed)
            recorder.kill()
            recorder.wait(TIMEOUT)
        return FILE

    return make


def rewritten(command, source):
    def make(perch, program):
        os.rename(source(perch, program), "source.data")
        perch(*command.split(), "-i", "source.data", "-o", FILE)
        return FILE

    return make


def injected_pipe(source):
    def make(perch, program):
        data = Path(source(perch, program)).read_bytes()
        Path(FILE).write_bytes(perch("inject", "-b", input=data, text=False).stdout)
        return FILE

    return make


MODES = {"-g": "-g", "fp": "--call-graph fp", "dwarf": "--call-graph dwarf"}
KINDS = {}
for mode, flag in MODES.items():
    KINDS[mode] = plain(flag)
    KINDS[f"{mode} pipe"] = piped(flag)
    KINDS[f"{mode} -p"] = attached(flag)
for mode in "-g", "dwarf":
    flag = MODES[mode]
    KINDS |= {
        f"{mode} -z": plain(f"{flag} -z"),
        f"{mode} -z pipe": piped(f"{flag} -z"),
        f"{mode} --no-buildid-mmap": plain(f"{flag} --no-buildid-mmap"),
        f"{mode} --switch-output": switched(flag),
        f"{mode} --overwrite": plain(f"{flag} --overwrite -m 16M"),
        f"{mode} killed": killed(flag),
        f"{mode} -z killed repair": rewritten("repair", killed(f"{flag} -z")),
        f"{mode} pipe repair": rewritten("repair", piped(flag)),
        f"{mode} inject": rewritten("inject -b", plain(f"{flag} --no-buildid-mmap")),
        f"{mode} pipe inject": injected_pipe(piped(f"{flag} --no-buildid-mmap")),
        f"{mode} archive": rewritten("archive", plain(flag)),
    }
KINDS |= {
    "-g --wall": plain("-g --wall"),
    "-g --wall --all-user": plain("-g --wall --all-user"),
    "-g --wall pipe": piped("-g --wall"),
    "-g --wall -p": attached("-g --wall"),
    "-g --wall archive": rewritten("archive", plain("-g --wall")),
    "-g two events": plain("-g -e cpu-clock,page-faults"),
    "-g --off-cpu": plain("-g --off-cpu"),
}

each_kind = pytest.mark.parametrize(
    "kind", [pytest.param(name, marks=[needs_bpf] * ("--off-cpu" in name)) for name in KINDS])


def own_stack(sample):
    """The frames in the program's own functions, the leaf first."""
    return tuple(frame.symbol for frame in sample.frames
                 if frame.dso.endswith("/nested") and frame.symbol != "_start")


def is_spinning(sample):
    """Only perch shows a wait's state, as one more frame."""
    return [name for name in sample.symbols if not name.startswith("[wait:")][:1] == ["spin"]


def assert_known_stacks(samples, kind):
    """Each sample in spin() has its true callers, and so has each wait in nap()."""
    assert {own_stack(sample) for sample in samples if is_spinning(sample)} == RUNNING
    if "--wall" in kind or "--off-cpu" in kind:
        assert {stack for stack in map(own_stack, samples) if "nap" in stack} == {NAPPING}
