"""Both perfs show the true stacks in each kind of file that perch writes, and the reverse."""

from pathlib import Path

import pytest

from harness import share
from kinds import (FILE, KINDS, ROUNDS, RUNNING, assert_known_stacks, each_kind, is_spinning,
                   nested, own_stack)
from recording import needs_root

FIELDS = "-F", "comm,tid,time,period,event,ip,sym,dso", "--ns", "--no-inline"


def in_program(samples, with_naps=True):
    return sorted((sample.time, sample.tid, sample.period, own_stack(sample)) for sample in samples
                  if is_spinning(sample) or with_naps and "nap" in sample.symbols)


@each_kind
def test_perf_shows_the_true_stacks(perch, perf, new_perf, build, kind):
    path = KINDS[kind](perch, nested(build, kind))
    ours = perch.samples(path, *FIELDS)
    assert_known_stacks(ours, kind)
    for tool in perf, new_perf:
        theirs = tool.samples(path, *FIELDS)
        assert len(theirs) == len(ours), tool
        assert_known_stacks(theirs, kind)
        # Now and then a sample falls below nap(), and perf's unwinder does not reach nap().
        with_naps = "dwarf" not in kind
        assert in_program(theirs, with_naps) == in_program(ours, with_naps), tool


@pytest.mark.parametrize("kind", ["dwarf", "dwarf pipe", "dwarf killed"])
def test_perf_unwinds_through_the_vdso(perch, perf, new_perf, build, kind):
    """It takes the vDSO from the build-id cache, so even a killed recorder must put it there."""
    path = KINDS[kind](perch, nested(build, kind, "-DREADS_CLOCK"))
    for tool in perch, perf, new_perf:
        samples = [sample for sample in tool.samples(path, *FIELDS)
                   if not sample.frames or "[vdso]" in [frame.dso for frame in sample.frames]]
        assert share(samples, lambda sample: own_stack(sample) in RUNNING) > 95, tool


@needs_root  # since perf records no stacks without it on new kernels
@pytest.mark.parametrize("flags", ["fp", "dwarf", "dwarf -z", "dwarf -o -"])
def test_perch_shows_the_true_stacks_in_perfs_files(perch, each_perf, build, flags):
    piped = each_perf("record", "--no-bpf-event", "-o", FILE, "--call-graph", *flags.split(), "--",
                      nested(build, flags), ROUNDS, text=False).stdout
    if piped:
        Path(FILE).write_bytes(piped)
    assert_known_stacks(perch.samples(FILE, *FIELDS), flags)
