"""Both perfs show the true stacks in each kind of file that perch writes."""

from kinds import KINDS, assert_known_stacks, each_kind, nested, own_stack

FIELDS = "-F", "comm,tid,time,period,event,ip,sym,dso", "--ns", "--no-inline"


def in_program(samples):
    return sorted((sample.time, sample.tid, sample.period, own_stack(sample)) for sample in samples
                  if sample.symbols[:1] == ["spin"] or "nap" in sample.symbols[1:])


@each_kind
def test_perf_shows_the_true_stacks(perch, perf, new_perf, build, kind):
    path = KINDS[kind](perch, nested(build, kind))
    ours = perch.samples(path, *FIELDS)
    assert_known_stacks(ours, kind)
    for tool in perf, new_perf:
        theirs = tool.samples(path, *FIELDS)
        assert len(theirs) == len(ours), tool
        assert_known_stacks(theirs, kind)
        assert in_program(theirs) == in_program(ours), tool
