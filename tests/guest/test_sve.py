"""Unwinding on an arm64 CPU with SVE and signed return addresses."""

import pytest

from harness import WORKLOADS, parse_script, share

TRUE = ["leaf", "saving", "holding", "holding", "main"]


@pytest.mark.parametrize("event, stacks, has_vg", [
    ("cycles:u -c 3000000", "-g", False), ("cycles:u -c 3000000", "--call-graph dwarf", True),
    ("cpu-clock:u", "-g", False), ("cpu-clock:u -F 200", "--call-graph dwarf", False),
])
def test_stacks_are_whole(modern, event, stacks, has_vg):
    program = modern.compile(WORKLOADS / "unwind/vectors.c", "-march=armv8.3-a+sve",
                             "-mbranch-protection=standard")
    modern(f"perch record -e {event} {stacks} {program}")
    samples = [sample for sample in parse_script(modern("perch script --no-inline").stdout)
               if sample.symbols[0] in TRUE]
    assert len(samples) > 30

    def is_true(sample):
        names = sample.symbols
        own = names.index("main") + 1 if "main" in names else 0
        return own and names[:own] == TRUE[-own:] and names[-1] == "_start"

    assert share(samples, is_true) == 100, [each.symbols for each in samples if not is_true(each)]
    assert ("sample_regs_user: 0x4001ffffffff" in modern("perch evlist -v").stdout) == has_vg
