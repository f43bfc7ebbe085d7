"""Decoding Intel BTS and Intel PT. The truth is a single-stepped program."""

import platform
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

import stepping
from examples import save
from harness import WORKLOADS
from perfdata import Type
from stepping import (
    CYC, MTC, MTC_PERIOD, NORETCOMP, PID, PSB, START, TSC, Encoder, Traced, branches_of, bts_of,
    time_of,
)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="single-steps x86-64 code")
TIMED = TSC | MTC | MTC_PERIOD


@pytest.fixture(scope="module")
def program(build):
    return build(WORKLOADS / "branches.c", *stepping.FLAGS, name="branches")


@pytest.fixture(scope="module")
def steps(program):
    return stepping.steps_of(program)


def recording(program, encoder, **options):
    return Traced(encoder.config, **options).launch(program).piece(encoder.data)


def script(tool, path, *words, **options):
    output = tool("script", "-f", "-i", path, *words, **options).stdout
    return [" ".join(line.split()) for line in output.splitlines()]


def flow(tool, path, *words):
    """Each branch, and in its place among them the message of each error."""
    return [
        line.split(": ")[1] if "error" in line else tuple(int(x, 16) for x in line.split(" => "))
        for line in script(tool, path, "--itrace=be", "-F", "ip,addr", *words)
    ]


def assert_same(perch, perf, path, *words):
    ours = script(perch, path, *words)
    assert ours and ours == script(perf, path, *words)
    return ours


def test_bts_gives_the_taken_branches(perch, perf, program, steps):
    path = save(Traced().launch(program).piece(bts_of(steps)).file())
    assert flow(perch, path) == branches_of(steps) == flow(perf, path)
    assert_same(perch, perf, path)
    assert_same(perch, perf, path, "--itrace=b", "-F", "flags,ip,addr,sym,insn,insnlen")
    (table,) = perch.report(path)
    assert (table.event, table.period) == ("branches:u", len(branches_of(steps)))
    assert "only branches" in perch.fails("script", "-i", path, "--itrace=i")


@pytest.mark.parametrize("options", [
    {}, {"config": 0}, {"config": TSC | NORETCOMP}, {"long_tnt": True, "defers": True},
    {"psb_period": 40}, {"config": TIMED | CYC},
], ids=str)
def test_pt_gives_each_branch_and_instruction(perch, perf, program, steps, options):
    path = save(recording(program, Encoder(**options).run(steps)).file())
    assert flow(perch, path) == branches_of(steps)
    lines = script(perch, path, "--itrace=i1ie", "-F", "ip,insn")
    assert lines == [f"{step.ip:x} insn: {step.code.hex(' ')}" for step in steps]
    # perf paces CYC packets by the next timing packet, and perch by the core's frequency.
    time = "time," * (options.get("config", TSC) & (TSC | CYC) == TSC)
    assert_same(perch, perf, path, "--itrace=be", "--ns", "-F", f"{time}flags,ip,addr,sym,symoff")


def test_pt_of_32_bit_code(perch, build):
    program = build(WORKLOADS / "branches.c", "-m32", *stepping.FLAGS, name="branches")
    try:
        steps = stepping.steps_of(program)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    assert flow(perch, save(recording(program, Encoder(bits=32).run(steps)).file())) == (
        branches_of(steps))


@pytest.mark.parametrize("words", [
    "", "--itrace=cr", "--itrace=r -F +flags", "--call-trace", "--call-ret-trace",
    "--itrace=i0ns --ns -F time,period,flags,ip,addr,insnlen", "--itrace=i37i --ns",
    "--itrace=i300ns --ns", "--itrace=i400t --ns",
], ids=lambda words: words or "default")
def test_script_agrees_with_perf(perch, perf, program, steps, words):
    encoder = Encoder(psb_period=100).run(steps[:100])
    encoder.interrupt(steps[100].ip)
    path = save(recording(program, encoder.run(steps[100:])).file())
    assert_same(perch, perf, path, *words.split())


def test_a_graph_has_the_calls_of_its_functions_and_all_their_returns(perch, perf, program, steps):
    path = save(recording(program, Encoder().run(steps)).file())
    words = "--graph-function", "choose,collatz"
    calls = assert_same(perch, perf, path, "--call-trace", *words)
    lines = script(perch, path, "--call-ret-trace", *words)
    kinds = Counter(line.split()[3] for line in lines)
    assert kinds == {"call": len(calls), "return": len(calls)}


def test_call_chains_agree_with_perf(perch, perf, program, steps):
    path = save(recording(program, Encoder().run(steps)).file())
    ours, theirs = (tool.samples(path, "--itrace=i13ig5", "--no-inline") for tool in (perch, perf))
    assert [sample.symbols for sample in ours] == [sample.symbols for sample in theirs] != []


def test_instruction_trace(perch, program, steps):
    path = save(recording(program, Encoder().run(steps)).file())
    lines = script(perch, path, "--insn-trace")
    assert [line.split(" insn: ")[1] for line in lines] == [step.code.hex(" ") for step in steps]
    assert lines[0].startswith(
        f"branches {PID} 1.000000000: {steps[0].ip:x} _start+0x0 ({program})")
    lines = script(perch, path, "--insn-trace=disasm")
    assert [line.endswith(") ret") for line in lines] == [step.kind == "return" for step in steps]


def test_call_chains_and_last_branches_are_the_true_ones(perch, program, steps):
    path = save(recording(program, Encoder().run(steps)).file())
    chains, returns = [], []
    for step in steps:
        chains.append([step.ip, *reversed(returns)])
        returns += [step.ip + len(step.code)] * (step.kind == "call")
        returns = returns[:-1] if step.kind == "return" else returns
    samples = perch.samples(path, "--itrace=i1ig100", "--no-inline")
    assert [[frame.address for frame in sample.frames] for sample in samples] == chains

    lines = script(perch, path, "--itrace=i100il3", "-F", "brstack")
    assert len(lines) == len(steps) // 100
    for number, line in enumerate(lines, 1):
        shown = [tuple(int(x, 16) for x in entry.split("/")[:2]) for entry in line.split()]
        assert shown == branches_of(steps[:100 * number - 1])[:-4:-1]


def test_report_and_export_see_the_samples(perch, perf, program, steps):
    path = save(recording(program, Encoder(pace=3000).run(steps)).file())

    def shares(tool, *words):
        tables = tool.report(path, "--no-children", "-g", "none", "-s", "sym", *words)
        (table,) = (table for table in tables if table.event == "instructions:u")
        return table.period, {row["Symbol"]: row["Overhead"] for row in table.rows}

    assert shares(perch) == shares(perf)
    assert shares(perch, "--itrace=i1i") == shares(perf, "--itrace=i1i")
    folded = perch("export", "--format", "folded", "-i", path, "--itrace=i1ig100").stdout
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == len(steps)
    assert "_start;" + "descend;" * 71 + "draw " in folded
    assert "--no-itrace" in perch.fails("report", "-i", path, "--no-itrace")


def two_processes(program, steps):
    """Process 1 runs on CPU 0, and ends on CPU 1. Process 2, which has other code, takes over."""
    data = Traced(TIMED, per_cpu=True).launch(program, 1, "one")
    data.launch(program, 2, "two", shutil.copy(program, Path("other").absolute()))
    first, second = Encoder(), Encoder()
    data.switch(1, 0, START - 10)
    first.run(steps[:900]).interrupt(steps[900].ip)
    data.switch(2, 0, first.tsc + 100)
    data.switch(1, 1, first.tsc + 100)
    second.tsc = first.tsc = first.tsc + 200
    first.returns = []
    data.piece(second.run(steps[900:]).data, 1, -1, 1)
    for piece in first.run(steps).data.split(PSB)[1:]:
        data.piece(PSB + piece, 0, -1, 0)
        data.end_round()
    return data


@pytest.mark.threaded
def test_context_switches_tell_whose_code_a_cpu_ran(perch, perf, program, steps):
    data = two_processes(program, steps)
    path = save(data.file())
    words = "--itrace=i1ie", "--ns", "-F", "comm,tid,cpu,time,ip,dso"
    lines = script(perch, path, *words, "--jobs", "3")
    assert lines == script(perch, path, *words, "--jobs", "1")
    assert Counter(lines) == Counter(script(perf, path, *words))
    rows = [line.split() for line in lines]
    assert [row[3] for row in rows] == sorted(row[3] for row in rows)
    for comm, dso in ("one", program), ("two", Path("other").absolute()):
        assert [row[4:] for row in rows if row[0] == comm] == [
            [f"{step.ip:x}", f"({dso})"] for step in steps]
    piped = perch("script", "-i", "-", *words, input=data.pipe(), text=False).stdout.decode()
    assert [" ".join(line.split()) for line in piped.splitlines()] == lines


@pytest.mark.threaded
def test_a_trace_of_many_jobs(perch, program):
    data = stepping.repeated(program, 150_000, 3)
    path = save(data.file())
    one, three = (perch("report", "-i", path, "--itrace=bi7i", "-s", "pid,sym", "--jobs", jobs)
                  for jobs in "13")
    assert one.stdout == three.stdout and not one.stderr
    laps = b"".join(data.records).count(PSB)
    assert str(laps * len(branches_of(stepping.steps_of(program)))) in one.stdout


def test_packets_across_pieces_and_their_padding(perch, program, steps):
    trace, data = Encoder().run(steps).data, Traced(TIMED).launch(program)
    for start in range(0, len(trace), 13):
        data.piece(trace[start:start + 13])
    assert flow(perch, save(data.file())) == branches_of(steps)


def test_overflow(perch, perf, program, steps):
    encoder = Encoder().run(steps[:200])
    encoder.overflow(steps[300].ip)
    path = save(recording(program, encoder.run(steps[300:])).file())
    found = flow(perch, path)
    gap = found.index("Overflow packet")
    assert found[:gap] == branches_of(steps)[:gap] and found[gap + 1:] == branches_of(steps[300:])
    assert found == flow(perf, path)
    result = perch("script", "-i", path, "--itrace=be-o")
    assert "Overflow" not in result.stdout and "could not keep up" in result.stderr


def test_an_overflow_forgets_the_last_address(perch, program, steps):
    encoder = Encoder().run(steps[:200])
    encoder.flush()
    encoder.address("fup", steps[200].ip)
    encoder.address("pgd", 0x7f0000001000)
    encoder.overflow(steps[300].ip)
    found = flow(perch, save(recording(program, encoder.run(steps[300:])).file()))
    assert found[found.index("Overflow packet") + 1:] == branches_of(steps[300:])


def assert_one_gap(found, steps, lost):
    """All is true that precedes the first error or follows the last, and little is lost."""
    truth = branches_of(steps)
    errors = [index for index, entry in enumerate(found) if isinstance(entry, str)]
    before, after = found[:errors[0]], found[errors[-1] + 1:]
    assert before == truth[:len(before)] and after == truth[-len(after):]
    assert len(truth) - lost < len(before) + len(after) < len(truth)


@pytest.mark.parametrize("damage", [b"\x02\xff\xff", b"\xcd"], ids=["unknown", "runs-into-psb"])
def test_damage_costs_only_up_to_the_next_psb(perch, program, steps, damage):
    encoder = Encoder(psb_period=100).run(steps)
    third = [match.start() for match in re.finditer(re.escape(PSB), encoder.data)][2]
    encoder.data[third - 10 * (len(damage) > 1):third] = damage
    path = save(recording(program, encoder).file())
    found = flow(perch, path)
    assert "Bad packet" in found and "damaged" in perch("script", "-i", path).stderr
    if len(damage) > 1:
        assert_one_gap(found, steps, 60)
    else:
        assert [entry for entry in found if entry != "Bad packet"] == branches_of(steps)


def test_lost_data(perch, program, steps):
    trace, data = Encoder(psb_period=100).run(steps).data, Traced(TIMED).launch(program)
    data.piece(trace[:160]).piece(trace[200:], offset=200)
    found = flow(perch, save(data.file()))
    assert "Lost trace data" in found
    assert_one_gap(found, steps, 200)

    data = recording(program, Encoder().run(steps))
    data.side_band(Type.AUX, data.words([0, 8, 1]), 0, PID, time=time_of(START + 3000))
    result = perch("script", "-i", save(data.file(), "truncated"))
    assert "code 8: Lost trace data" in result.stdout and "-m" in result.stderr


@pytest.mark.parametrize("kind", ["pt", "bts"])
def test_snapshots_that_overlap_count_once(perch, program, steps, kind):
    trace = bts_of(steps) if kind == "bts" else Encoder().run(steps).data
    data = Traced(None if kind == "bts" else TIMED, snapshots=True).launch(program)
    part = len(trace) // 96 * 24 + (kind == "pt")
    for start, end in (0, part), (0, 2 * part), (part, 3 * part), (2 * part, None):
        data.piece(trace[start:end], offset=0)
    assert flow(perch, save(data.file())) == branches_of(steps)


def test_missing_or_other_code_is_told_and_not_guessed(perch, build, program, steps):
    trace = Encoder(psb_period=100).run(steps).data
    path = save(Traced(TIMED).launch(program, path="/gone/branches").piece(trace).file())
    found = flow(perch, path)
    assert found.count("Failed to get instruction") == 1
    assert all(isinstance(entry, str) or entry[0] == 0 for entry in found)
    assert "/gone/branches" in perch("script", "-i", path).stderr

    other = build(WORKLOADS / "branches.c", *stepping.FLAGS, "-O0", name="branches")
    path = save(Traced(TIMED).launch(other).piece(trace).file(), "other")
    assert "does not fit the code" in perch("script", "-i", path).stderr


def with_detours(steps, address, switches=None):
    """Now and then an interrupt runs code at `address`, which the recording lacks."""
    encoder = Encoder(psb_period=1 << 20)
    for start in range(0, len(steps), 200):
        if start and encoder.is_on:
            encoder.address("fup", steps[start].ip)
            encoder.address("tip", address)
            encoder.bit(True)
            encoder.flush()
            encoder.elapse(2000)
            if switches:
                switches.switch(PID, 0, encoder.tsc - 1000)
            encoder.address("tip", steps[start].ip)
        encoder.run(steps[start:start + 200])
    return encoder


def within(program_steps, found):
    ips = {0} | {step.ip for step in program_steps}
    return [entry for entry in found if isinstance(entry, tuple) and set(entry) <= ips and entry[0]]


def test_a_kernel_without_its_code_costs_no_user_branch(perch, perf, program, steps):
    path = save(recording(program, with_detours(steps, 0xFFFFFFFF81000000)).file())
    assert within(steps, flow(perch, path)) == within(steps, branches_of(steps))
    assert flow(perch, path) == flow(perf, path)
    # By name, since perf 6.1 shows a chain's offsets in the file.
    ours, theirs = (tool.samples(path, "--itrace=i13ig", "--no-inline") for tool in (perch, perf))
    assert [sample.symbols for sample in ours] == [sample.symbols for sample in theirs] != []
    assert_same(perch, perf, path, "--itrace=i300ns", "-F", "period,ip")


@pytest.mark.parametrize("address", [0x7F0000000000, 0xFFFFFFFF81000000], ids=["library", "switch"])
def test_a_return_to_an_unseen_call_is_no_damage(perch, program, steps, address):
    """Nor is its target guessed. Decoding goes on at the next address, long before a PSB."""
    data = Traced(TIMED, per_cpu=True).launch(program)
    data.switch(PID, 0, START - 10)
    path = save(data.piece(with_detours(steps, address, data).data, cpu=0).file())
    found, truth = flow(perch, path), iter(branches_of(steps))
    assert all(branch in truth for branch in within(steps, found))
    assert within(steps, found[found.index("Return to an unseen call"):])
    assert "damaged" not in perch("script", "-i", path).stderr


def test_an_endless_loop_ends(perch, build):
    program = build("void _start(void) { for (;;); }", *stepping.FLAGS)
    encoder = Encoder()
    encoder.synchronise(0)
    encoder.address("pge", 0x401000)
    encoder.packet("tnt8", "QQ", 1, 1)
    assert flow(perch, save(recording(program, encoder).file()))[-1] == "Never-ending loop"


@pytest.mark.parametrize("alone", [False, True], ids=["with-ids", "without-ids"])
def test_inject_replaces_the_trace(perch, perf, program, steps, alone):
    data = recording(program, Encoder().run(steps), alone=alone)
    data.sample(pid=PID, ip=steps[0].ip, time=time_of(START))
    path, fields = save(data.file()), ("--ns", "-F", "comm,tid,time,period,event,ip,sym")
    perch("inject", "--itrace=bi50il4", "-i", path, "-o", "all")
    perch("inject", "--itrace=bi50il4", "--strip", "-i", path, "-o", "stripped")
    lines = script(perch, path, "--itrace=bi50il4", *fields)
    assert assert_same(perch, perf, "all", *fields) == lines
    assert script(perf, "stripped", *fields) == [x for x in lines if "intel_pt" not in x] != lines
    assert "samples with branch stack" in perf("report", "--header-only", "-i", "all").stdout
    assert PSB not in Path("all").read_bytes()
    assert "no trace" in perch.fails("inject", "--itrace", "-i", "all", "-o", "again")


def test_public_recording(perch, perf, corpus):
    path = corpus / "quipper-intel_pt-4.14.data"
    Path("empty").mkdir()
    for letters in "--itrace", "--itrace=be":
        words = "--symfs", "empty", letters, "--ns", "-F", "comm,tid,time,event,flags,ip,dso"
        ours, theirs = script(perch, path, *words), script(perf, path, *words)
        # perf tells of some missing binaries twice.
        repeats = Counter(theirs) - Counter(ours)
        assert len(repeats) <= 4 and all("Failed to get instruction" in line for line in repeats)
        assert ours == [line for line in theirs if line not in repeats] and len(ours) > 100


@pytest.mark.parametrize("letters, message", [
    ("y", "does not have"), ("k", "no letter"), ("g2000", "from 1 to 1024"),
])
def test_bad_letters(perch, letters, message):
    assert message in perch.fails("script", f"--itrace={letters}")
