"""The command line as a whole, and what report, script and export have in common."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import IS_ROOT, NOBODY, PAGE_FAULTS, WORKLOADS

analyses = pytest.mark.parametrize(
    "command", [("report", "--stdio"), ("script",), ("export", "--format", "folded")],
    ids=lambda command: command[0],
)


@pytest.mark.parametrize("user", [False, True])
def test_a_copy_of_the_program_runs_alone(perch, user):
    assert re.match(r"perch version \d+\.\d+", perch("version", user=user).stdout)


def test_a_mistyped_command_gets_a_suggestion(perch):
    assert "did you mean report?" in perch.fails("reprot")


def test_a_command_that_only_perf_has_is_refused_by_name(perch):
    for command in "daemon", "kwork":
        assert f"{command} is a command of perf" in perch.fails(*command.split())


def test_every_command_has_help_and_refuses_an_unknown_flag(perch):
    commands = re.findall(r"^  ([a-z-]+)  ", perch("--help").stdout, re.M)
    assert {"record", "report", "script", "export", "evlist"} <= set(commands)
    for command in commands:
        text = perch(command, "--help").stdout
        assert f"perch {command}" in text and text == perch("help", command).stdout
        assert "--no-such-flag" in perch.fails(command, "--no-such-flag")


@pytest.mark.parametrize("command", ["report", "script", "annotate"])
def test_each_flag_of_perfs_is_taken_or_refused_as_perfs(perch, each_perf, command):
    flags = each_perf(command, "--list-opts", status=None).stdout.split()
    assert len(flags) > 25
    unknown = perch.fails(command, "--no-such-flag").split("--no-such-flag")[0]
    results = {flag: perch(command, flag, status=None).stderr for flag in flags}
    assert [flag for flag in flags if results[flag].startswith(f"{unknown}{flag}")] == []


@analyses
@pytest.mark.parametrize("kind, cause", [
    ("missing", "No such file"), ("empty", "empty"), ("text", "not a"), ("folder", "folder"),
])
def test_what_is_no_recording_gets_one_message(perch, command, kind, cause):
    Path("empty.in").touch()
    Path("text.in").write_text("These are words, and no samples.\n" * 10)
    Path("folder.in").mkdir()
    message = perch.fails(*command, "-i", f"{kind}.in")
    assert f"{kind}.in" in message and cause in message.replace(f"{kind}.in", "")
    assert "; " in message, "no remedy"
    assert "with -i" not in message, "diff and libperch, which have no -i, give this message too"


@analyses
def test_the_default_input_is_perf_data(perch, faults, command):
    assert re.search("cannot open perf.data.*with -i", perch.fails(*command))
    shutil.copy(faults(), "perf.data")
    assert "touch" in perch(*command).stdout


@analyses
@pytest.mark.parametrize("flag, value", [
    ("--jobs", "0"), ("--jobs", "99999999999"), ("--pid", "me"), ("--tid", "1,x"),
    ("--cpu", "3-1"), ("--time", "noon"), ("--time", "5,1"), ("--max-stack", "deep"),
    ("--symfs", "missing"), ("--kallsyms", "missing"), ("--comms", "file://missing"),
    ("--max-stack", "0"),
])
def test_a_bad_value_is_refused_with_its_flag(perch, faults, command, flag, value):
    assert flag in perch.fails(*command, "-i", faults(), flag, value)


@analyses
def test_a_full_disk_is_an_error(perch, faults, command):
    with open("/dev/full", "w") as full:
        assert "No space" in perch.fails(*command, "-i", faults(), stdout=full)


@analyses
@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_another_users_file_takes_force(perch, faults, command):
    os.chown(shutil.copy(faults(), "perf.data"), NOBODY, NOBODY)
    assert "-f" in perch.fails(*command)
    assert "touch" in perch(*command, "-f").stdout


@analyses
def test_a_name_cannot_drive_the_terminal(perch, perf, faults, command):
    program = shutil.copy(faults.program, "./\033[2Jevil")
    perf("record", *PAGE_FAULTS, "-c", "1", program)
    result = perch(*command)
    assert "evil" in result.stdout and "\033" not in result.stdout + result.stderr


@pytest.fixture(scope="module")
def busy(perf, new_folder):
    """Many batches of samples, from processes that come and go, with stacks to unwind."""
    folder = new_folder()
    perf("record", *PAGE_FAULTS, "-c", "1", "-m", "4M", "--call-graph", "dwarf,1024", "sh", "-c",
         'for _ in 1 2; do gcc -c "$0" -o /dev/null & done; wait', WORKLOADS / "faults.c",
         cwd=folder)
    return folder / "perf.data"


@pytest.mark.threaded
@pytest.mark.parametrize("words", [
    "report --stdio", "report --stdio --no-inline --no-children -g fractal,0,callee",
    "report --stdio --sort pid,srcline -g none", "script", "script -F +srcline --no-inline",
    "script --show-task-events --show-mmap-events -G", "export --format folded",
])
def test_the_output_is_the_same_for_any_number_of_workers(perch, busy, words):
    one, *others = (perch(*words.split(), "-i", busy, "--jobs", jobs) for jobs in (1, 2, 7))
    assert one.stdout.count("\n") > 100
    for other in others:
        assert other.stdout.splitlines(True) == one.stdout.splitlines(True)
        assert other.stderr == one.stderr
