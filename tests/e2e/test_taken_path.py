"""An output survives what happens to its path while it is being written."""

import contextlib
import os
import re
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import TIMEOUT
from recording import SERVANT, functions, needs_root, order, wait_for

STEPS = {"first", "second", "third"}


@pytest.fixture
def recording(perch, build):
    """Runs perch on a program that does one step before the block, and after it."""

    @contextlib.contextmanager
    def begin(step, *flags, command="record -N", path="perf.data", status=0, **options):
        earlier = os.path.exists(path) and os.stat(path).st_ino
        with perch.start(*command.split(), "-o", path, *flags, "--",
                         build(SERVANT, "-pthread", name="servant"), stdin=PIPE,
                         **options) as process:
            process.stdout.readline()
            wait_for(lambda: os.path.exists(path) and os.stat(path).st_ino != earlier)
            order(process, step)
            yield process
            order(process, step)
            process.said = process.communicate(timeout=TIMEOUT)[1]
            assert process.returncode == status, process.said
        process.names = re.findall(r"wrote (.*?): ", process.said)

    return begin


def steps(perch, path):
    assert perch("script", "-i", path).stderr == ""
    return functions(perch.samples(path)) & STEPS


def test_three_recorders_at_once_each_name_their_own_file(perch, recording):
    with recording("1") as first, recording("2") as second, recording("3") as third:
        pass
    assert third.names == ["perf.data"]
    perch("record", "-N", "true")
    assert steps(perch, "perf.data.old") == {"third"}
    for process, step in (first, "first"), (second, "second"):
        assert process.names == [f"perf.data.{process.pid}"]
        assert steps(perch, *process.names) == {step}
        assert os.stat(*process.names).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("harm, name", [
    (lambda: os.unlink("out/perf.data"), "out/perf.data"),
    (lambda: os.rename("out/perf.data", "saved"), "{here}/saved"),
    (lambda: os.rename("out", "moved"), "{here}/moved/perf.data"),
    (lambda: shutil.rmtree("out"), "perf.data"),
], ids=["deleted", "renamed", "folder-renamed", "folder-deleted"])
def test_a_recording_is_where_perch_says(perch, recording, harm, name):
    os.mkdir("out")
    with recording("1", "-g", path="out/perf.data") as process:
        harm()
    assert process.names == [name.format(here=os.getcwd())]
    assert steps(perch, *process.names) == {"first"}
    assert sum(path.is_file() for path in Path().rglob("*")) == 1


def test_the_scratch_folder_stands_in_for_a_deleted_working_folder(perch, recording, tmp_path):
    os.mkdir("work")
    os.chdir("work")
    with recording("1", env={"TMPDIR": tmp_path}) as process:
        os.chdir(tmp_path)
        shutil.rmtree("work")
    assert process.names == [f"{tmp_path}/perf.data"] and steps(perch, "perf.data") == {"first"}


def test_a_file_that_is_overwritten_in_place_is_an_error(perch):
    with perch.start("record", "-N", "cat", stdin=PIPE) as process:
        wait_for(Path("perf.data").exists)
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        Path("perf.data").write_text("other")
        process.send_signal(signal.SIGCONT)
        said = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == 1 and "overwritten perf.data" in said and "wrote" not in said


def test_switching_neither_takes_nor_replaces_another_recorders_file(perch, recording):
    with recording("1", "--switch-output") as switching:
        with recording("2"):
            pass
        switching.send_signal(signal.SIGUSR2)
        wait_for(lambda: list(Path().glob("perf.data.2*")))
    assert [steps(perch, name) for name in switching.names] == [{"first"}] * 2
    assert steps(perch, "perf.data.old") == {"second"}


@pytest.mark.parametrize("command, content", [
    ("stat", b"task-clock"), pytest.param("trace", b"exit_group", marks=needs_root),
    pytest.param("trace record", b"PERFILE2", marks=needs_root)])
def test_other_outputs_are_kept_too(recording, command, content):
    with recording("1", command=command, path="out") as process:
        os.unlink("out")
        Path("out").write_text("other")
    assert f"this output is in out.{process.pid}" in process.said
    assert content in Path(f"out.{process.pid}").read_bytes()
    assert Path("out").read_text() == "other"
