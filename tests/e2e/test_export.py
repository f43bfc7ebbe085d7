"""perch export, against the stacks that perf script prints."""

from collections import Counter
from pathlib import Path

import pytest

from harness import PAGE_FAULTS, run

DWARF = ("--call-graph", "dwarf,2048")
FOLDED = ("export", "--format", "folded")


def folded(perch, recording, *words):
    lines = perch(*FOLDED, "-i", recording, *words).stdout.splitlines()
    weights = {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}
    assert len(weights) == len(lines), "a stack has two lines"
    return weights


def weight_of(weights, ending):
    return sum(weight for stack, weight in weights.items() if stack.endswith(ending))


@pytest.mark.parametrize("options", [(), ("-g",), ("-g", "-c", "7")], ids=str)
def test_stacks_and_weights_are_those_of_perf_script(perch, perf, faults, options):
    periods, samples = Counter(), Counter()
    for sample in perf.samples(faults(*options), "--no-inline", "-S", "touch,right"):
        stack = ";".join([sample.comm, *reversed(sample.symbols)])
        periods[stack] += sample.period
        samples[stack] += 1
    words = ("--no-inline", "-S", "touch,right")
    assert folded(perch, faults(*options), *words) == periods
    assert folded(perch, faults(*options), *words, "--count") == samples


@pytest.mark.parametrize("options", [("-g",), DWARF], ids=str)
def test_the_known_stacks_are_there_and_no_sample_is_left_out(perch, perf, faults, options):
    weights = folded(perch, faults(*options), "--no-inline")
    assert weight_of(weights, ";main;left;touch") == 400
    assert weight_of(weights, ";main" + ";recurse" * 5 + ";touch") == pytest.approx(150, abs=1)
    assert {stack.split(";")[0] for stack in weights} == {"faults", "worker", "child"}
    assert sum(weights.values()) == len(perf.samples(faults(*options), "-G"))


def test_inlined_functions_are_frames(perch, faults):
    assert weight_of(folded(perch, faults(*DWARF)), ";main;right;poke") == 100


def test_filters_and_the_depth_limit_apply(perch, faults):
    weights = folded(perch, faults("-g"), "--no-inline", "--comms", "worker", "--max-stack", "2")
    assert weights["worker;worker;touch"] == pytest.approx(80, abs=3)
    assert all(stack.startswith("worker;") and stack.count(";") <= 2 for stack in weights)


def test_a_name_cannot_add_frames_or_lines(perch, perf, faults):
    Path("a;b\nc 1").symlink_to(faults.program)
    perf("record", *PAGE_FAULTS, "-c", "1", "./a;b\nc 1")
    weights = folded(perch, "perf.data", "--no-inline")
    assert all(stack.count(";") == 1 for stack in weights)
    assert sum(weights.values()) == perch.report("perf.data")[0].period


def test_the_weights_of_different_events_are_not_added_up(perch, faults):
    recording = faults("-e", "minor-faults/period=7/u")
    weights = folded(perch, recording, "--no-inline", "-S", "right")
    assert 100 in weights.values()


def test_a_file_gets_what_standard_output_would(perch, faults):
    assert perch(*FOLDED, "-i", faults("-g"), "-o", "out").stdout == ""
    assert Path("out").read_text() == perch(*FOLDED, "-i", faults("-g")).stdout


def test_a_failure_leaves_an_earlier_output_alone(perch):
    Path("out").write_text("earlier")
    perch.fails(*FOLDED, "-i", "missing.data", "-o", "out")
    assert Path("out").read_text() == "earlier"


def test_the_recording_is_never_overwritten(perch, faults):
    run("cp", faults(), "perf.data")
    assert "perf.data" in perch.fails(*FOLDED, "-o", "./perf.data")
    assert Path("perf.data").read_bytes() == faults().read_bytes()


def test_bad_formats_and_outputs_are_refused_by_name(perch, faults):
    message = perch.fails("export", "--format", "foldd", "-i", faults())
    assert "foldd" in message and "folded" in message
    assert "no/such" in perch.fails(*FOLDED, "-i", faults(), "-o", "no/such")
