"""script's fields for memory accesses, registers and branches, and c2c report, against perf."""

import hashlib
import os
import platform
import re
from pathlib import Path

import pytest

import hardware
from harness import Program, run
from perfdata import CONTEXT_USER, USUAL, Event, Feature, Field, Recording


@pytest.fixture(scope="module")
def program(build):
    if platform.machine() != "x86_64":
        pytest.skip("the program is x86 code")
    return build(hardware.PROGRAM, "-nostdlib", "-static", "-g0", "-Wl,--build-id=none",
                 suffix=".s")


def script(tool, data, fields, *words):
    if isinstance(data, Recording):
        Path("perf.data").write_bytes(data.file())
    path = "perf.data" if isinstance(data, Recording) else data
    return tool("script", "-f", "-i", path, *(["-F", fields] if fields else []), *words).stdout


@pytest.mark.parametrize("name, fields, digest", [
    ("lbr-callstack-hwindex-6.12", "brstack", "fdb7492427d5"),
    ("lbr-callstack-hwindex-6.12", "brstackoff,dso", "e03c07e03e8e"),
    ("quipper-branch-4.14", "brstack", "6708e4a82bfe"),
    ("quipper-branch-4.14", "brstacksym", "615b8e9570eb"),
    ("quipper-branch-4.14", "brstackoff,dso", "c18de23a2357"),
    ("quipper-branch_stack_hw_index", "brstack", "e4c1a98df6f3"),
    ("quipper-branch_stack_hw_index", "brstackoff,dso", "6769d63037be"),
    ("quipper-raw_callgraph_branch-3.4", "brstack", "c48247ade331"),
    ("quipper-weight_struct", "addr,data_src", "d0e98dfbf67f"),
    ("quipper-weight_struct", "weight,ins_lat,retire_lat", "e7cf13376e07"),
    ("simpleperf-perf_lbr", "brstack", "e95b85e0cc69"),
    ("simpleperf-perf_lbr", "brstackoff,dso", "39f8aa0978d0"),
    ("simpleperf-perf_no_unwind", "uregs", "b8080db44230"),
    ("simpleperf-perf_with_add_counter", "period", "976de619f741"),
])
def test_public_recordings_are_shown_as_by_perf(perch, corpus, name, fields, digest):
    """Each digest is of what perf 6.12 prints for the same words. perf 6.1 cannot read them all."""
    text = script(perch, corpus / f"{name}.data", f"ip,{fields}", "-G", "--symfs", ".")
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == digest, text[:500]


@pytest.mark.parametrize("fields", [
    "", "+iregs,+brstacksym", "ip,brstack,dso", "brstackoff", "ip,brstackinsn,brcntr",
    "brstackinsnlen,phys_addr",
])
def test_every_field_has_the_layout_of_perf(perch, new_perf, program, fields):
    data = hardware.branch_counters(program)
    ours, theirs = (script(tool, data, fields) for tool in (perch, new_perf))
    # As perf 6.12, perch has the counters before the comment, and no dash where they are 0.
    theirs = re.sub(r"\t# (br_cntr: [\w+]*)-? +", r"\1\t# ", theirs)
    # perf decodes on for 15 bytes after it has missed a branch.
    assert ours == re.sub(r"(\t0+40100[bdf]\t.*\n){3}(?=\tmismatch)", "", theirs)


def test_the_path_between_branches(perch, program):
    """The lines are those of perf 6.12, with the plus by which perf 7 marks a full counter."""
    lines = script(perch, hardware.branch_counters(program), "brstackinsn,brcntr").split("\n")
    assert lines[1:3] + lines[6:12] == [
        "# lead = A", "# miss = B", "\t_start+6:",
        "\t0000000000401006\tinsn: e8 10 00 00 00          \tbr_cntr: A\t# PRED 2 cycles [2]",
        "\twork:", "\t000000000040101b\tinsn: 48 83 c0 01 ", "\t000000000040101f\tinsn: 90 ",
        f"\t0000000000401020\t{'insn: c3':30}\tbr_cntr: AABBB+\t# PRED 3 cycles [5] 1.00 IPC",
    ]
    assert "\t... not reaching sample ..." in lines
    assert lines[-4:-2] == ["\t0000000000401021\tinsn: 0f 05 ", "\t... not reaching sample ..."]
    assert "\tmismatch of LBR data and executable" in lines


def test_the_path_can_be_disassembled(perch: Program, new_perf: Program, program: Path) -> None:
    """Debian's perf has no disassembler, and shows the bytes, so the words are objdump's."""
    data = hardware.branch_counters(program)
    ours, theirs = (script(tool, data, "brstackdisasm", "--max-blocks", 3).split("\n\n")[0]
                    for tool in (perch, new_perf))
    without = re.compile(r"^(\t0\w+)\t[^\t\n]*", re.M)
    assert without.sub(r"\1", ours) == without.sub(r"\1", theirs)
    listing = run("objdump", "-d", "--no-show-raw-insn", program).stdout
    true = re.findall(r"^ +(\w+):\t(mov|\w+)", listing, re.M)
    shown = re.findall(r"^\t0+(\w+)\t(\w+)", ours, re.M)
    assert len(shown) > 8 and set(shown) <= set(true)


def test_xed_gets_what_perf_gives_it(perch: Program, new_perf: Program, program: Path) -> None:
    Path("perf.data").write_bytes(hardware.branch_counters(program).file())
    Path("xed").write_text('#!/bin/sh\necho "$@"; sed s/insn:/text:/\n')
    Path("xed").chmod(0o755)
    env = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    ours, theirs = (tool("script", "-F", "ip,insn", "--xed", env=env).stdout
                    for tool in (perch, new_perf))
    assert ours == theirs and ours.startswith("-F insn: -A -64\n") and " text: 90" in ours
    assert "no program xed" in perch.fails("script", "--xed", env={"PATH": "/no/where"})


def test_the_path_is_cut_to_its_last_blocks(perch, new_perf, program):
    data = hardware.branch_counters(program)
    whole, ours, theirs = (
        script(tool, data, "brstackinsn", "--max-blocks", blocks).split("\n\n")[0]
        for tool, blocks in ((perch, 0), (perch, 1), (new_perf, 1)))
    assert ours == theirs and ours.count("PRED") == 2 < whole.count("PRED")


def test_missing_code_is_said_once(perch):
    Path("perf.data").write_bytes(hardware.branch_counters("/no/such/program").file())
    result = perch("script", "-F", "brstackinsn")
    assert "insn:" not in result.stdout and result.stderr.count("perch: ") == 1


@pytest.mark.parametrize("options, counts", [
    ({}, ["lead=3+ miss=1", "", "", "lead=2 miss=3+", "lead=1"]),
    ({"order": ">"}, ["lead=3+ miss=1", "", "", "lead=2 miss=3+", "lead=1"]),
    ({"hybrid": True}, ["lead=7+", "", "", "lead=6 miss=1", "lead=1"]),
    ({"logs": (False, True, True)}, ["mid=3+ miss=1", "", "", "mid=2 miss=3+", "mid=1"]),
], ids=str)
def test_counters_follow_their_branches(perch, options, counts):
    data = hardware.branch_counters("/program", **options)
    line = script(perch, data, "weight,brstack,brcntr").split("\n")[0]
    assert [part.strip() for part in re.split(r"0x\S+", line)] == ["7", *counts]


def test_without_capabilities_the_branches_remain(perch):
    data = hardware.branch_counters("/program", hybrid=True)
    del data.features[Feature.PMU_CAPS]
    plain = script(perch, data, "brstack")
    result = perch("script", "-F", "brstack,brcntr")
    assert result.stdout == plain
    assert result.stderr.count("branch_counter_width of the PMU cpu_atom are missing") == 1


def test_a_field_that_was_not_recorded_names_its_flag(perch, faults):
    for field, flag in ("brstack", "-b"), ("brcntr", "-j any,counter"), ("weight", "-W"):
        assert f"record with {flag}" in perch.fails("script", "-i", faults(), "-F", field)


@pytest.mark.threaded
def test_data_sources_are_padded_alike_on_any_threads(perch):
    data = hardware.false_sharing("/program", 1500)
    one, four = (script(perch, data, "data_src,weight", "--jobs", jobs) for jobs in "14")
    widths = [len(line) for line in one.splitlines()]
    assert one == four and widths == sorted(widths) and widths[0] < widths[-1]
    assert " |OP LOAD|LVL Remote Cache (1 hop) hit|SNP HitM|TLB N/A|LCK No|BLK  N/A " in one


def test_every_data_source_has_the_words_of_perf(perch, new_perf):
    data = Recording(Event("loads", fields=USUAL | Field.DATA_SRC))
    sources = [1 << bit | 1 << other for bit in range(45) for other in range(min(bit + 1, 43))]
    sources += [number << 33 | 64 for number in range(16) if number != 7]  # perf has no name for L0
    for time, source in enumerate(sources, 1):
        data.sample(time=time, data_source=source)
    assert script(perch, data, "data_src") == script(new_perf, data, "data_src")


def test_batched_samples_are_put_in_order(perch):
    """Two counters share a batch, which comes megabytes after the rounds that it belongs in."""
    flags = {"sample_id_all": 1, "precise_ip": 2}
    data = Recording(*(Event(name, type=4, flags=flags) for name in ("even", "odd")))
    data.sample(time=10)
    for time in range(100, 104):
        data.sample(time=time)
        data.records += [data.frame(9, data.records[-1][8:] + bytes(60000), 2)] * 40
        data.end_round()
    for time in range(11, 21):
        data.sample(data.events[time % 2], time=time)
    Path("perf.data").write_bytes(data.file())
    result = perch("script", "--ns", "-F", "time,event")
    assert result.stdout.split()[:22] == [
        word for time in range(10, 21) for word in (f"0.{time:09}:", ("even:", "odd:")[time % 2])]
    assert result.stdout.count("\n") == 11 + 4 * 41 and not result.stderr


def c2c(tool, *words):
    """The totals, and each line's figures with those of its offsets, in no order."""
    text = tool("c2c", "report", "--stdio", "-f", "--no-source", *words).stdout
    text = re.sub("-?nan%", "0.0%", text)
    totals, lines, offsets = re.split("Shared Data Cache Line Table|Shared Cache Line Dist", text)
    lines = [row.split() for row in re.findall(r"^ +\d+ +(0x.*)", lines, re.M)]
    blocks = re.split(r"-+\n +\d+ (?=.*\n +-+\n)", offsets)[1:]
    has_threads = " Threads\n" in offsets
    blocks = [sorted(row.split()[:-1 if has_threads and "%" in row else None]
                     for row in block.split("\n") if "0x" in row) for block in blocks]
    return (re.findall(r"^  (\w.*?) *: +([\d.]+)%?$", totals, re.M),
            [line[3] for line in lines], sorted(zip(lines, blocks, strict=True)))


@pytest.mark.parametrize("any_source, words", [
    (False, "-c iaddr"), (False, "-c pid,tid,iaddr,dso -N"), (False, "-c iaddr -d lcl -NN"),
    (False, "-c pid -d peer -v"), (True, "-c iaddr -d rmt"), (True, "-c iaddr --show-all"),
])
def test_false_sharing_has_the_figures_of_perf(perch, perf, program, any_source, words):
    Path("perf.data").write_bytes(hardware.false_sharing(program, 700, any_source).file())
    ours, theirs = (c2c(tool, *words.split()) for tool in (perch, perf))
    assert len(ours[0]) == 48 and len(ours[2]) >= 3
    assert ours == theirs


def test_a_public_recording_has_the_figures_of_perf(perch, perf, corpus):
    words = "-i", corpus / "quipper-weight_struct.data", "-c", "tid", "--show-all"
    ours, theirs = (c2c(tool, *words) for tool in (perch, perf))
    assert len(ours[2]) == 14 and ours[0] == theirs[0]
    assert [line for line, _ in ours[2]] == [line for line, _ in theirs[2]]


@pytest.mark.threaded
def test_the_worst_line_shows_its_offsets_code_and_threads(perch, program):
    Path("perf.data").write_bytes(hardware.false_sharing(program, 1500).file())
    one, four = (perch("c2c", "report", "--jobs", jobs).stdout for jobs in "14")
    assert one == four
    worst = one.split("Pareto")[1].split("\n\n")[0]
    assert "0x500040\n" in worst
    assert re.search(r"% +0x8 .* 0x40101b .* \[\.\] work +program .* 1,2\b", worst)


def test_c2c_needs_data_sources(perch, faults):
    assert "perch c2c record" in perch.fails("c2c", "report", "-i", faults())
    assert "needs a subcommand" in perch.fails("c2c")


def save_contended_stacks(program: Path) -> None:
    """Two lines with two users each, whose three stacks have different weights."""
    data = Recording(*(Event(name, type=4, fields=hardware.ACCESS | Field.CALLCHAIN)
                       for name in ("loads", "stores")))
    data.features = hardware.false_sharing("", 0).features | data.features
    data.mmap2(1, hardware.BASE, 0x1000, str(program), 0x1000)
    data.mmap2(1, 0x500000, 0x1000, "//anon")
    for time in range(1, 101):
        is_store, is_other = time % 5 == 0, time % 4 == 0
        chain = [hardware.BASE + each for each in (
            5 if is_other else 0x1B, *[[0xB], [0x1F, 0xB], [0xB, 0x1F]][time % 3])]
        data.sample(data.events[is_store], time=time, cpu=time % 4, ip=chain[0], period=time**2,
                    address=0x500000 + 64 * (time > 70) + 8 * is_other, weight=50,
                    data_source=4 | 10 << 5 if is_store else hardware.LOCAL_HITM,
                    chain=[CONTEXT_USER, *chain])
    Path("perf.data").write_bytes(data.file())


@pytest.mark.parametrize("flags", [
    "", "-g none", "-g fractal", "-g caller", "-g graph,0,callee,function,period",
])
def test_the_stacks_of_false_sharing_are_perfs(as_perf: Program, new_perf: Program, program: Path,
                                               flags: str) -> None:
    save_contended_stacks(program)
    ours, theirs = (
        [re.sub(r".*%  .*", "row", line.rstrip()) for line in tool(
            "c2c", "report", "--stdio", *flags.split()).stdout.split("Pareto")[1].splitlines()
         if line.strip() and not line.startswith("#")] for tool in (as_perf, new_perf))
    assert ours == theirs and ours.count("row") == 4
    assert ("work" in "".join(ours)) == (flags != "-g none")


def test_c2c_shows_stacks_only_if_asked(perch: Program, program: Path) -> None:
    save_contended_stacks(program)
    plain, graphs = (perch("c2c", "report", *flags).stdout for flags in ([], ["-g", "folded"]))
    assert plain != graphs and plain == re.sub(r"^[\d.]+% .*\n", "", graphs, flags=re.M)
    Path("perf.data").write_bytes(hardware.false_sharing(program, 9).file())
    assert "has no stacks" in perch.fails("c2c", "report", "-g")
