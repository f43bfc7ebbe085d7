"""A probe counts the calls of a function whose first instruction is the head of a loop."""

import platform
import re

import pytest

from harness import WORKLOADS, run
from recording import needs_root
from test_probe import Prober

SOURCE = WORKLOADS / "looping.c"
FUNCTIONS = "simple", "countdown", "pointed", "exits", "interpret"
CALLS = range(1, 8)


@pytest.fixture(params=[("gcc",), ("gcc", "-g0", "-no-pie", "-fno-pie"), ("clang",)],
                ids=["gcc", "fixed-without-dwarf", "clang"])
def prober(request, perch, build):
    compiler, *flags = request.param
    prober = Prober(perch, build(SOURCE, "-fcf-protection=none", *flags, compiler=compiler))
    prober.has_dwarf = "-g0" not in flags
    yield prober
    perch("probe", "--del", f"{prober.group}:*", status=None)


@needs_root
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_calls_returns_and_arguments_are_right(prober):
    tag, turns = ("tag", "turns") if prober.has_dwarf else ("tag=%si:s64", "turns=%di:s64")
    prober.add(**{name: name for name in FUNCTIONS},
               **{f"{name}_back": f"{name}%return value=$retval:s64" for name in FUNCTIONS},
               tagged=f"simple {tag}", counted=f"countdown {turns}", turn="simple+0",
               inlined="inlined" if prober.has_dwarf else "host")
    found = prober.fields(0)
    assert len(found.pop("turn")) == 70
    assert {name: len(samples) for name, samples in found.items()} == dict.fromkeys(found, 7)
    assert len(found) == 2 * len(FUNCTIONS) + 3
    assert [int(each["tag"]) for each in found["tagged"]] == list(CALLS)
    assert [int(each["value"]) for each in found["simple_back"]] == list(CALLS)
    assert [int(each["turns"]) for each in found["counted"]] == [10 + call for call in CALLS]


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_the_places_are_the_loops_exit_or_the_calls(perch, build, compiler):
    program = build(SOURCE, "-fcf-protection=none", "-falign-loops=1", compiler=compiler)
    listing = run(compiler.replace("gcc", "objdump"), "-d", "--no-show-raw-insn", program).stdout

    def instructions(probe):
        places = re.findall(r":0x(\w+)", perch("probe", "-x", program, "-D", probe).stdout)
        return [re.search(rf"^ +{place}:\s+(.*)", listing, re.M)[1] for place in places]

    assert [each.strip() for each in instructions("countdown")] == ["ret"]
    assert [each.strip() for each in instructions("countdown%return")] == ["ret"]
    (call,) = instructions("countdown turns")
    assert re.fullmatch(r"(call|bl)\s+\w+ <countdown>", call)
    assert instructions("simple tag") == instructions("simple") != instructions("simple+0")
    assert "not all its callers" in perch.fails("probe", "-x", program, "-D", "pointed turns")
