"""top on whole CPUs, which tests may sample only on a machine of their own."""

import re

import pytest

from harness import parse_report

# The loop runs on CPU 1. top ends when the pipe closes, at its fourth refresh.
WATCH = """taskset -c 1 sh -c 'while :; do truth split; done' & loop=$!
perch top -d 2 -F 200 -z -n -E 0 -s cpu,comm,dso,symbol {} | sed '/refresh 4/q'
kill $loop"""


def rows(x86, flags):
    return [row for table in parse_report(x86(WATCH.format(flags)).stdout) for row in table.rows]


@pytest.mark.parametrize("flags", ["", "-a -g"])
def test_it_sees_every_cpu_and_the_kernel(x86, flags):
    found = rows(x86, flags)
    assert {row["CPU"] for row in found} == {"000", "001"}
    assert {row["CPU"] for row in found if row["Symbol"] == "[.] spin"} == {"001"}
    assert any(row["Command"] == "swapper" and row["Shared Object"] == "[kernel.kallsyms]"
               and re.search("idle|halt", row["Symbol"]) for row in found)
    assert ("[.] heavy" in {row["Symbol"] for row in found}) == ("-g" in flags)


def test_it_keeps_to_the_chosen_cpus(x86):
    found = rows(x86, "-C 1")
    assert {row["CPU"] for row in found} == {"001"}
    assert max(found, key=lambda row: row["Samples"])["Symbol"] == "[.] spin"
