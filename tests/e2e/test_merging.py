"""Several -i as one profile, in report and export."""

import json
import shutil
from pathlib import Path

import pytest

from examples import save
from exports import READERS, exported, summed
from harness import run
from perfdata import Event, Recording

SOURCE = """
#define DEFINE(name, symbol) void name(void) __asm__(symbol); void name(void) {{ __asm__("nop"); }}
{padding}
DEFINE(work, "{work}")
DEFINE(other, "other")
int main(void) {{ return 0; }}
"""
every_format = pytest.mark.parametrize("form", READERS)


@pytest.fixture
def recorded(build):
    """A recording of a program that is built and put at `path`, with periods by function."""

    def record(name, periods, path="old/demo", work="work", event=None, padding=""):
        program = build(SOURCE.format(work=work, padding=padding), "-no-pie", "-O0", "-g0")
        Path(path).parent.mkdir(exist_ok=True)
        shutil.copy(program, path)
        addresses = {line.split()[-1]: int(line.split()[0], 16)
                     for line in run("nm", "--defined-only", path).stdout.splitlines()}
        data = Recording(event or Event("cpu-clock"))
        data.comm(1, "demo")
        data.mmap2(1, 0x400000, 0x10000, str(Path(path).resolve()))
        for time, (function, period) in enumerate(periods.items(), 1):
            data.sample(ip=addresses[function], time=1000 * time, period=period)
        return "-i", save(data.file(), name)

    return record


@pytest.fixture
def rebuilt(recorded):
    """Two builds in different folders, with other addresses and another suffix."""
    return (*recorded("a.data", {"work": 10, "other": 30}),
            *recorded("b.data", {"work.isra.0": 50, "main": 10}, "new/demo", "work.isra.0",
                      padding='DEFINE(first, "first")'))


def shares(perch, *words, key="symbol"):
    rows = json.loads(perch("report", "--json", *words).stdout)["rows"]
    assert len({row[key] for row in rows}) == len(rows)
    return {row[key]: row["overhead"] for row in rows}


def test_shares_are_of_all_the_recordings_and_suffixes_do_not_matter(perch, rebuilt):
    [table] = perch.report(*rebuilt[1:], "-n")
    assert table.period == 100
    assert [(row["Overhead"], row["Samples"], row["Symbol"]) for row in table.rows] == [
        (60, 2, "[.] work"), (30, 1, "[.] other"), (10, 1, "[.] main")]
    assert perch("report", *rebuilt).stdout == perch("report", *rebuilt[2:], *rebuilt[:2]).stdout


def test_filters_apply_to_each_recording(perch, rebuilt):
    assert shares(perch, *rebuilt, "-S", "other,main") == {"other": 30, "main": 10}
    assert shares(perch, *rebuilt, "-S", "other,main", "--percentage", "relative") == {
        "other": 75, "main": 25}


def test_a_renamed_binary_has_its_own_rows_unless_only_symbols_count(perch, recorded):
    both = (*recorded("a.data", {"work": 1}), *recorded("b.data", {"work": 3}, "old/renamed"))
    assert shares(perch, *both, key="dso") == {"renamed": 75, "demo": 25}
    assert shares(perch, *both, "-s", "symbol") == {"work": 100}
    assert summed(exported(perch, "folded", *both)) == {("work",): 4}


@every_format
def test_export_merges(perch, rebuilt, form):
    samples = exported(perch, form, *rebuilt)
    works = {("work",): 10, ("work.isra.0",): 50} if form == "jsonl" else {("work",): 60}
    assert summed(samples) == works | {("other",): 30, ("main",): 10}
    if form not in ("folded", "pprof"):
        assert [sample.weight for sample in samples] == [10, 30, 50, 10]


@every_format
def test_a_recording_twice_is_twice_its_stacks(perch, faults, form):
    words = ("-i", faults("--call-graph", "dwarf,2048"))
    once = summed(exported(perch, "folded", *words))
    assert summed(exported(perch, form, *words, *words)) == once + once


@pytest.mark.parametrize("command", ["report", *(f"export -o out --format {each}"
                                                 for each in READERS)])
def test_different_events_are_refused(perch, recorded, command):
    Path("out").write_text("earlier")
    message = perch.fails(*command.split(), *recorded("a.data", {"work": 1}),
                          *recorded("b.data", {"work": 1}, event=Event("page-faults", 1, 2)))
    assert all(word in message for word in ("a.data", "b.data", "page-faults"))
    assert Path("out").read_text() == "earlier"


@every_format
def test_events_match_by_name_whatever_their_order(perch, form):
    events = [("cpu-clock", 1, 0), ("page-faults", 1, 2)]
    for name in "a.data", "b.data":
        data = Recording(*(Event(*event) for event in events))
        for event in data.events:
            data.sample(event, time=1, period=100 if event.config else 1)
        save(data.file(), name)
        events.reverse()
    samples = exported(perch, form, "-i", "a.data", "-i", "b.data", "-e", "page-faults")
    assert summed(samples).total() == (2 if form == "firefox" else 200)


@every_format
def test_the_output_is_never_one_of_the_inputs(perch, rebuilt, form):
    Path("link").symlink_to("b.data")
    before = Path("b.data").read_bytes()
    for output in "a.data", "b.data", "link":
        assert "recording itself" in perch.fails("export", "--format", form, *rebuilt, "-o", output)
    assert Path("b.data").read_bytes() == before
