"""--stitch-lbr, on the samples of a simulated CPU, against the true stacks and against perf."""

import random
import re
from pathlib import Path

import pytest

import hardware
from harness import Program
from perfdata import (
    BRANCH_CALL_STACK, BRANCH_HW_INDEX, CONTEXT_USER, USUAL, Branch, Event, Feature, Field,
    Recording,
)

RING = 8


def simulate(steps: int = 300) -> list[list[int]]:
    """Two threads call and return. Each call has an address of its own. Gives the true callers."""
    data = Recording(Event("cycles", type=4,
                           fields=hardware.ACCESS | USUAL | Field.CALLCHAIN | Field.BRANCH_STACK,
                           branch_type=BRANCH_CALL_STACK | BRANCH_HW_INDEX))
    data.features[Feature.CPU_PMU_CAPS] = data.pack("I", 1) + data.string("branches") + data.string(
        str(RING))
    dice, truth = random.Random(1), []
    stacks, kept = {1: [], 2: []}, {1: 0, 2: 0}
    for time in range(1, steps + 1):
        tid = dice.choice([1, 2])
        stack = stacks[tid]
        returns = min(dice.randrange(3), max(kept[tid] - 2, 0))
        calls = dice.randrange(1, 4)
        if len(stack) > 40:
            returns = len(stack)
        stack[len(stack) - returns:] = [0x10000 * time + 0x100 * each for each in range(calls)]
        kept[tid] = min(max(kept[tid] - returns, 0) + calls, RING)
        truth.append(stack[::-1])
        data.sample(tid=tid, time=time, ip=stack[-1] + 1, chain=[CONTEXT_USER, stack[-1] + 1],
                    branches=[Branch(each, each + 1) for each in truth[-1][:kept[tid]]],
                    branch_index=len(stack) % RING, address=0x1000,
                    data_source=hardware.LOCAL_HITM)
    Path("perf.data").write_bytes(data.file())
    return truth


def callers(tool: Program, *flags: str) -> list[list[int]]:
    return [[int(word, 16) for word in block.split()[1:]]
            for block in tool("script", "-F", "ip", *flags).stdout.strip().split("\n\n")]


def test_stacks_become_whole_and_hold_perfs(perch: Program, new_perf: Program) -> None:
    truth = simulate()
    assert max(map(len, callers(perch))) == RING < max(map(len, truth))
    assert callers(perch, "--stitch-lbr", "--jobs", "4") == truth
    theirs = callers(new_perf, "--stitch-lbr")
    # perf misses some, by where they lie in the ring.
    assert sum(map(len, theirs)) > 0.9 * sum(map(len, truth))
    assert theirs == [true[:len(stack)] for true, stack in zip(truth, theirs, strict=True)]


@pytest.mark.parametrize("command", ["report --no-children", "mem report", "c2c report"])
def test_reports_show_the_stitched_stacks(perch: Program, command: str) -> None:
    longest = max(map(len, simulate()))
    for flags, expected in ([], RING), (["--stitch-lbr"], longest):
        shown = perch(*command.split(), "--stdio", "-g", "folded,0,count", *flags).stdout
        assert max(line.count(";") for line in re.findall(r"^\d+ .*", shown, re.M)) == expected


def test_a_call_that_differs_is_not_stitched(perch: Program) -> None:
    simulate(40)
    data = Path("perf.data").read_bytes()
    *_, last = callers(perch)
    place = data.rindex((last[-1] + 1).to_bytes(8, "little"))
    Path("perf.data").write_bytes(data[:place] + b"\2" + data[place + 1:])
    assert callers(perch, "--stitch-lbr")[-1] == last


def test_other_recordings_get_a_warning(perch: Program, faults) -> None:
    result = perch("script", "-i", faults(), "--stitch-lbr")
    assert "has no effect" in result.stderr
    assert result.stdout == perch("script", "-i", faults()).stdout
