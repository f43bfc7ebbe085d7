"""How perch ends the command that it started: with one signal, and never by force."""

import contextlib
import fcntl
import os
import signal
import termios
from pathlib import Path
from subprocess import PIPE

import pytest

from counting import counts
from harness import TIMEOUT
from recording import WORK, Control, functions, needs_root, wait_for

# Prints each signal that it gets. After the first, a line of input lets it save its state and end.
SAVER = WORK + r"""
#include <signal.h>
DEFINE_WORK(serve) DEFINE_WORK(save)
static void note(int number) { dprintf(1, "signal %d\n", number); }
int main(int count, char **words) {
    if (count > 1) setpgid(0, 0);
    signal(SIGINT, note), signal(SIGTERM, note), signal(SIGHUP, note);
    serve(30);
    dprintf(1, "%d\n", getpid());
    getchar();
    save(100);
    getppid();
    dprintf(1, "saved\n");
    return 7;
}
"""

COMMANDS = [
    "record -N", "stat -o out", "flame -o out.html", pytest.param("trace -o out", marks=needs_root),
]


@pytest.fixture
def saving(perch, build):
    """Starts perch on that program, in the foreground of a terminal. `.press()` types Ctrl-C."""

    @contextlib.contextmanager
    def begin(command, *arguments):
        keyboard, terminal = os.openpty()
        with perch.start(
            *command.split(), "--", build(SAVER, name="saver"), *arguments, stdin=PIPE,
            preexec_fn=lambda: fcntl.ioctl(terminal, termios.TIOCSCTTY, 0),
        ) as process:
            process.press = lambda: os.write(keyboard, b"\x03")
            process.child = int(process.stdout.readline())
            yield process
        os.close(keyboard)
        os.close(terminal)

    return begin


def let_save(process):
    """The rest of the program's output. perch is silent for a second, time for a stray signal."""
    assert any("waiting for" in line for line in process.stderr)
    process.stdin.close()
    return process.stdout.read()


@pytest.mark.parametrize("command", COMMANDS)
def test_ctrl_c_reaches_the_program_once_and_its_shutdown_is_measured(perch, saving, command):
    with saving(command) as process:
        process.press()
        assert let_save(process) == "signal 2\nsaved\n"
        assert process.wait(TIMEOUT) == 7
    if command.startswith("record"):
        assert "save" in functions(perch.samples("perf.data"))
    if command.startswith("trace"):
        assert "getppid" in Path("out").read_text()


def as_timeout_does(pid, number):
    os.kill(pid, number)
    os.killpg(pid, number)


@pytest.mark.parametrize("send, number", [
    (os.kill, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGHUP),
    (os.killpg, signal.SIGTERM), (as_timeout_does, signal.SIGINT)])
def test_a_signal_reaches_the_program_once(saving, send, number):
    with saving("stat -x, -e task-clock -o out") as process:
        send(process.pid, number)
        assert let_save(process) == f"signal {int(number)}\nsaved\n"
        assert process.wait(TIMEOUT) == 7
    assert counts(Path("out").read_text())["task-clock"] > 100


def test_ctrl_c_is_passed_to_a_program_that_left_the_foreground(saving):
    with saving("record -N", "apart") as process:
        process.press()
        assert process.stdout.readline() == "signal 2\n"
        assert process.communicate("\n", TIMEOUT)[0] == "saved\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_second_signal_finishes_the_file_and_leaves_the_program(perch, build, command):
    with perch.start(*command.split(), "--", build(SAVER, name="saver"), stdin=PIPE) as process:
        child = int(process.stdout.readline())
        process.terminate()
        assert process.stdout.readline() == "signal 15\n"
        process.terminate()
        assert process.wait(TIMEOUT) in (-signal.SIGTERM, 128 + signal.SIGTERM)
        process.stdin.close()
        assert process.stdout.read() == "saved\n"
        assert f"keeps running, as process {child}" in process.stderr.read()
    [output] = Path().iterdir()
    assert output.stat().st_size
    if command.startswith("record"):
        assert " serve+" in perch("script").stdout and perch("script").stderr == ""


def test_an_ending_of_perchs_own_asks_once_and_finishes_the_file_first(perch, saving):
    control = Control()
    with saving(f"record -N {control.flag}") as process:
        control("stop")
        assert any("wrote perf.data" in line for line in process.stderr)
        assert let_save(process) == "signal 15\nsaved\n"
        assert process.wait(TIMEOUT) == 0


def test_a_background_job_that_ignores_sigint_still_ends(perch):
    def as_a_shell_does():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    with perch.start("record", "-N", "sleep", 500, preexec_fn=as_a_shell_does) as process:
        wait_for(Path("perf.data").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGTERM
