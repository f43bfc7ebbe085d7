"""script --dlfilter, with a filter that is built for perf."""

import shutil

import pytest

from harness import WORKLOADS


@pytest.fixture
def keep(build):
    shutil.copy(build(WORKLOADS / "dlfilter.c", "-shared", "-fpic", name="keep.so"), ".")
    return "--dlfilter", "keep.so", "--dlarg", "touch"


@pytest.mark.parametrize("graph, words, kept", [
    ("dwarf,1024", (), 870), ("fp", ("--comms", "worker"), 80),
])
def test_a_filter_learns_and_prints_what_it_does_in_perf(perch, perf, faults, keep, graph, words,
                                                         kept):
    words = "script", "-i", faults("-d", "--call-graph", graph), "-F", "comm,time", *keep, *words
    ours = perch(*words).stdout
    assert ours.endswith(f" {kept}\n") and "faults.c:28" in ours
    assert ours == perf(*words).stdout


def test_it_also_runs_before_a_python_script(perch, faults, keep, tmp_path):
    (tmp_path / "a.py").write_text(
        "import sys\ndef process_event(d): sys.stderr.write(d['symbol'])")
    assert perch("script", "-i", faults("-d"), *keep, "-s", "a.py").stderr == "touch" * 870


@pytest.mark.parametrize("call, lines", [("start", 0), ("filter_event", 2), ("stop", 870)])
def test_an_error_of_the_filter_stops_the_run(perch, faults, keep, call, lines):
    result = perch("script", "-i", faults("-d"), "-F", "event", *keep, "--dlarg", call, status=1)
    assert f"{call}() of the filter keep.so failed, with -5" in result.stderr
    assert result.stdout.count("]page-faults") == lines


def test_a_file_that_is_no_filter_is_named(perch, faults, tmp_path):
    (tmp_path / "text.so").write_text("no shared object\n" * 10)
    for name in "text.so", "absent.so":
        assert name in perch.fails("script", "-i", faults("-d"), "--dlfilter", name)
    assert "--dlfilter" in perch.fails("script", "-i", faults("-d"), "--dlarg", "x")


def test_filters_are_listed_and_found_in_perfs_folder(perch, perf, faults, keep):
    ours, theirs = (tool("script", "--list-dlfilters").stdout for tool in (perch, perf))
    assert "Keeps one function" in ours and sorted(ours.split("\n")) == sorted(theirs.split("\n"))
    verbose = [sorted(tool("script", "-v", "--list-dlfilters").stdout.split("\n"))
               for tool in (perch, perf)]
    assert verbose[0] == verbose[1] and len(verbose[0]) > ours.count("\n") + 1
    words = "script", "-i", faults("-d"), "-F", "time", "--dlfilter", "dlfilter-show-cycles.so"
    assert perch(*words).stdout == perf(*words).stdout
