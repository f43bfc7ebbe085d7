"""What the system's manuals allow, and this machine seldom does."""

import fcntl
import os
import select
import struct
import termios
import time
from pathlib import Path


def waiting_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def test_input_from_a_pipe_that_does_not_block(perch, faults):
    data = Path(faults).read_bytes()
    source, sink = os.pipe()
    os.set_blocking(source, False)
    with perch.start("script", "-f", "-i", "-", stdin=source) as process:
        os.close(source)
        with open(sink, "wb") as pipe:
            os.write(sink, data[:8])
            while waiting_bytes(sink) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.05)
            pipe.write(data[8:])
        assert process.communicate()[0] == perch("script", "-f", "-i", faults).stdout


def test_output_to_a_pipe_that_does_not_block(perch, faults):
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    size = fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 4096)
    expected = perch("script", "-f", "-i", faults, text=False).stdout
    assert len(expected) > size
    with perch.start("script", "-f", "-i", faults, stdout=sink) as process:
        os.close(sink)
        select.select([source], [], [])
        time.sleep(0.05)
        with open(source, "rb") as pipe:
            assert pipe.read() == expected
        assert process.wait() == 0


def test_an_empty_tmpdir_counts_as_none(perch, faults):
    result = perch("script", "-f", "-i", "-", input=Path(faults).read_bytes(), text=False,
                   env={"TMPDIR": ""}, user=True)
    assert result.stdout
