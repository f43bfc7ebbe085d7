"""The build-id cache forgets what perch's recorders added and nobody uses, and nothing else."""

import contextlib
import os
import time
from pathlib import Path

import pytest

from harness import PAGE_FAULTS, run

DAY = 24 * 3600
RECORD = "record", "-e", "page-faults:u", "-c", "1"
SOURCE = "char room[1 << 16];\nint main(void) { for (int i = 0; i < 1 << 16; i++) room[i] = i; }"


@pytest.fixture
def program(build):
    """Makes ./NAME, with a build-id of its own."""

    def make(name):
        original = build(SOURCE, "-Wl,--build-id=0x" + "5a" * 20).read_bytes()
        Path(name).write_bytes(original.replace(b"\x5a" * 20, name.encode().ljust(20, b".")))
        os.chmod(name, 0o755)
        return f"./{name}"

    return make


def cache():
    return Path.home() / ".debug"


def age(seconds):
    for path in cache().rglob("*"):
        then = path.lstat().st_mtime - seconds
        os.utime(path, (then, then), follow_symlinks=False)


def listed(perch):
    lines = perch("buildid-cache", "-l").stdout.splitlines()
    return {Path(line).name for line in lines if os.getcwd() in line}


def test_unused_entries_go_and_their_recordings_keep_their_names(perch, program):
    for name in "unused", "recorded", "reported":
        perch(*RECORD, "-o", f"{name}.data", program(name))
    age(20 * DAY)
    perch(*RECORD, "./recorded")
    os.unlink("reported")
    assert "main" in perch("annotate", "--stdio", "-i", "reported.data", "main").stdout
    assert listed(perch) == {"unused", "recorded", "reported"}
    age(20 * DAY)
    perch(*RECORD, program("new"))
    assert listed(perch) == {"recorded", "reported", "new"}
    assert not list(cache().rglob("unused"))
    os.unlink("unused")
    assert " main+" in perch("script", "-i", "unused.data").stdout


def test_what_perf_or_the_user_wanted_stays(perch, perf, program):
    def perf_record(path):
        perf("record", *PAGE_FAULTS[1:], "-c", "1", path)

    def copy_record(path):
        run("cp", path, "copy")
        perf_record("./copy")

    wishes = {
        "perf": perf_record,
        "perf-add": lambda path: perf("buildid-cache", "-a", path),
        "add": lambda path: perch("buildid-cache", "-a", path),
        "update": lambda path: perch("buildid-cache", "-u", path),
    }
    for name, wish in wishes.items():
        wish(program(f"{name}-first"))
        perch(*RECORD, f"./{name}-first")
    for name, wish in (wishes | {"copy": copy_record}).items():
        perch(*RECORD, program(f"{name}-last"))
        wish(f"./{name}-last")
    kept = listed(perch)
    perch(*RECORD, program("unwanted"))
    age(1000 * DAY)
    perch(*RECORD, program("new"))
    assert len(kept) == 9 and listed(perch) == kept | {"new"}


def test_past_its_size_the_least_recently_used_go(perch, program):
    for name in "first", "second", "third":
        perch(*RECORD, program(name))
        (copy,) = cache().rglob(f"{name}/*/elf")
        os.truncate(copy, 900 << 20)  # which takes no room
        age(DAY)
    perch(*RECORD, "./first")
    assert listed(perch) == {"first", "third"}


def test_recorders_at_once_leave_whole_entries_that_can_expire(perch, program):
    names = [f"program{number}" for number in range(3)]
    for name in names:
        perch(*RECORD, program(name))
    age(40 * DAY)
    with contextlib.ExitStack() as stack:
        recorders = [stack.enter_context(perch.start(*RECORD, "-o", f"{number}.data", f"./{name}"))
                     for number, name in enumerate(2 * names)]
        assert not any("cache" in each.communicate()[1] or each.returncode for each in recorders)
    for name in names:
        (copy,) = cache().glob(f"{os.getcwd()[1:]}/{name}/*/elf")
        assert copy.read_bytes() == Path(name).read_bytes()
    assert listed(perch) == set(names)
    age(time.time() / 2)
    perch(*RECORD, program("new"))
    assert listed(perch) == {"new"}
