"""Progress and Ctrl-C, on a pseudo-terminal. A stalled pipe makes the work last."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import subprocess
import termios
import tty
from pathlib import Path

import pytest

from harness import TIMEOUT
from perfdata import Recording

CLEAR = b"\r\033[K"
FOLDED = ("export", "--format", "folded")


@pytest.fixture(scope="module")
def recording():
    data = Recording()
    data.comm(1, "demo")
    for time in range(1, 20000):
        data.sample(time=time, ip=0x1000)
    return data


@contextlib.contextmanager
def on_terminal(perch, *words, **options):
    """Starts perch in the foreground of a terminal, which is its standard error."""
    master, slave = pty.openpty()
    with open(master, "r+b", buffering=0) as terminal, perch.start(
        *words, text=False, stderr=slave, preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
        **options,
    ) as process:
        os.close(slave)
        yield process, terminal


def read_until(terminal, ending=None):
    """Without `ending`, until perch has gone."""
    text = b""
    with contextlib.suppress(OSError):
        while not (ending and ending in text):
            assert select.select([terminal], [], [], TIMEOUT)[0], text
            text += terminal.read(4096)
    return text


def test_long_work_shows_its_share_and_clears_it(perch, recording):
    Path("perf.data").write_bytes(recording.file())
    with on_terminal(perch, "script") as (process, terminal):
        assert read_until(terminal, b"%").startswith(b"\rperch: reading: ")
        assert process.stdout.read().decode() == perch("script").stdout
        assert read_until(terminal).endswith(CLEAR)
        assert process.wait() == 0


def test_a_pager_s_screen_is_left_alone(perch, recording):
    Path("perf.data").write_bytes(recording.file())
    with on_terminal(perch, "script") as (process, terminal):
        read_until(terminal, b"%\033[K")
        tty.setcbreak(terminal)
        process.stdout.read()
        assert CLEAR not in read_until(terminal)


@pytest.mark.parametrize("words", [("report", "--stdio"), ("script",), (*FOLDED, "-o", "out"),
                                   ("inject", "-b", "-o", "out")], ids=lambda words: words[0])
def test_ctrl_c_stops_the_work_and_leaves_nothing(perch, recording, words):
    Path("out").write_text("earlier")
    options = dict(stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with on_terminal(perch, *words, "-i", "-", **options) as (process, terminal):
        process.stdin.write(recording.pipe())
        process.stdin.flush()
        if words[0] == "report":
            assert read_until(terminal, b"\033[K") == b"\rperch: reading\033[K"
        terminal.write(b"\x03")
        assert process.wait(TIMEOUT) == -signal.SIGINT
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"out": "earlier"}
