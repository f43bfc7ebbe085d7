"""report on branches, memory accesses, groups and hybrid CPUs: against perf, and known answers."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import PAGE_FAULTS, run
from perfdata import (
    BRANCH_ANY, BRANCH_CALL_STACK, BRANCH_COUNTERS, CONTEXT_USER, USER, USUAL, Branch, Event,
    Feature, Field, Read, Recording, Type, c_string,
)

# Each byte of code has a line of its own.
SOURCE = "".join(
    f".type {name},%function\n{name}:\n" + "nop\n" * 64 + f".size {name},64\n"
    for name in ("outer", "inner", "cold")
) + """
.data
.type table,%object
table: .zero 256
.size table,256
"""
OUTER, INNER, COLD, TABLE = 0x401000, 0x401040, 0x401080, 0x402000
COND, CALL, RETURN = 1, 4, 6
L1_HIT, RAM_HIT = 0x268100142, 0x1a68101042
MEMORY = (USUAL | Field.ADDR | Field.WEIGHT_STRUCT | Field.DATA_SRC | Field.PHYS_ADDR
          | Field.DATA_PAGE_SIZE | Field.CODE_PAGE_SIZE)


@pytest.fixture(scope="module")
def program(new_folder):
    if run("uname", "-m").stdout != "x86_64\n":
        pytest.skip("the program's addresses are those of x86-64")
    folder = new_folder()
    (folder / "code.s").write_text(SOURCE)
    run("as", "--gdwarf-5", "code.s", "-o", "code.o", cwd=folder)
    run("ld", "--build-id", "-z", "separate-code", "-e", "0", "code.o", "-o", "demo", cwd=folder)
    return folder / "demo"


def start(program, *events, group=False, pids=(1,)):
    data = Recording(*events)
    if events[0].fields & Field.BRANCH_STACK:
        data.features[Feature.BRANCH_STACK] = b""
    if group:
        data.features[Feature.GROUP_DESC] = data.counted(
            [data.string("{anon_group}") + data.pack("II", 0, len(events))])
    for pid in pids:
        data.comm(pid, "demo")
        data.mmap2(pid, OUTER, 0x1000, str(program), 0x1000, inode=5)
        body = data.pack("iiQQQIIQQII", pid, pid, TABLE, 0x1000, 0x2000, 0, 0, 5, 0, 3, 2)  # rw-
        data.side_band(Type.MMAP2, body + c_string(str(program)), USER | 1 << 13, pid)
    return data


def branch_event(name="cycles", fields=0, branch_type=BRANCH_ANY, **more):
    return Event(name, type=0, fields=USUAL | Field.BRANCH_STACK | fields, branch_type=branch_type,
                 **more)


def save(data):
    Path("perf.data").write_bytes(data.file())
    return "perf.data"


def report(tool, recording, *words):
    return tool("report", "--stdio", "-f", "-i", recording, *words).stdout


def tables(output):
    """For each title, the rows as lists of cells, without a mode's letter or an address's zeros."""
    found, spans, previous = {}, [], ""
    for line in output.splitlines():
        if line.startswith("# Samples: "):
            title = " ".join(line.split()[2:])
            rows = found[title + "+" * len(found) * (title in found)] = []
        elif re.fullmatch(r"# \.[. ]+", line) and found:
            starts = [0] + [dots.start() for dots in re.finditer(r"\.+", line)][1:]
            spans = [slice(*ends) for ends in zip(starts, starts[1:] + [None])]
            spans = [span for span in spans if "IPC" not in previous[span]]
        elif re.match(r" +[\d.]+%  ", line):
            cells = [" ".join(line[span].split()) for span in spans]
            rows.append([re.sub(r"^\[.\] (0x0*|0{15})?", "", cell) or "0" for cell in cells])
        previous = line
    return found


def rows_of(tool, recording, *words):
    [rows] = tables(report(tool, recording, *words)).values()
    return rows


def periods(output):
    """Rows of -F period,..., joined where they look alike: perf tells some apart by process."""
    joined = {}
    for title, rows in tables(output).items():
        total = joined[title] = Counter()
        for _, numbers, *cells in rows:
            for member, number in enumerate(numbers.split()):
                total[member, *cells] += int(number)
    return joined


def assert_same_rows(perch, perf, recording, *words, widths=()):
    ours = report(perch, recording, "--show-total-period", *words)
    theirs = report(perf, recording, "--show-total-period", *widths, *words)
    # perf prints cycles as signed, and calls a group's leader "events" even on its own.
    theirs = theirs.replace(" -23395", " 42141 ")
    lone_event = re.compile(r"of events? '[^,{\n]*$", re.M)
    ours, theirs = lone_event.sub("", ours), lone_event.sub("", theirs)
    if perf.version >= (7, 0):  # its title counts samples, where perch's and 6.12's count branches
        ours, theirs = (re.sub(r"# Samples: \S+", "# Samples: N", text) for text in (ours, theirs))
    assert list(periods(ours)) == list(periods(theirs)) and any(periods(ours).values())
    for mine, other in zip(periods(ours).values(), periods(theirs).values()):
        assert (mine - other, other - mine) == ({}, {})
    total = re.compile(r"^# (?:Event count|Total weight).*", re.M)
    assert total.findall(ours) == total.findall(theirs)
    for rows, others in zip(tables(ours).values(), tables(theirs).values()):
        if len(rows) == len(others):
            assert sorted(rows) == sorted(others)
            assert [row[0].split()[0] for row in rows] == [row[0].split()[0] for row in others]


BRANCH_FILES = ["quipper-branch-4.14", "quipper-branch_stack_hw_index", "simpleperf-perf_lbr",
                "quipper-raw_callgraph_branch-3.4"]
FLAT = "--no-children -g none"


@pytest.mark.parametrize("name, words", [
    # perf does not read the names that simpleperf stores.
    *((name, "") for name in BRANCH_FILES if "simpleperf" not in name),
    *((name, "-s dso_from,dso_to,mispredict,abort,in_tx,cycles") for name in BRANCH_FILES),
    ("quipper-branch-4.14", "-s pid,addr_from,addr_to"),
    ("quipper-branch-4.14", "--no-branch-stack"),
    ("quipper-branch-4.14", "--branch-history -s dso,symbol"),
    ("lbr-callstack-hwindex-6.12", FLAT), ("lbr-callstack-hwindex-6.12", "-b"),
    ("quipper-weight_struct", "--mem-mode -s symbol,dso,symbol_daddr,dso_daddr,local_weight"),
    ("quipper-weight_struct", "--mem-mode -s snoop,tlb,locked,blocked"),
    ("quipper-weight_struct", "-s weight,local_ins_lat"),
    ("quipper-group_desc-4.14", ""), ("quipper-group_desc-4.14", "--no-group"),
    ("quipper-lost_samples-4.4", ""), ("quipper-i686-3.4", "--group -s comm,dso"),
    ("quipper-hybrid_topology", ""), ("lunarlake-6.18", FLAT),
    ("simpleperf-perf_with_add_counter", FLAT + " -s comm,dso"),
])
def test_public_recordings_give_perfs_rows(perch, perf, new_perf, corpus, name, words):
    if re.search("lbr|lunarlake|simpleperf|history", name + words):
        perf = new_perf  # perf 6.1 refuses these, or crashes
    assert_same_rows(perch, perf, corpus / f"{name}.data", "--symfs", ".", *words.split(),
                     widths=("-w", "0,0" + ",60" * 6))  # or perf cuts names


@pytest.mark.parametrize("name, words, rows", [
    ("simpleperf-perf_lbr", "-s dso_from", ["99.74% 385 lbr_test_loop", "0.26% 1 [unknown]"]),
    ("lbr-callstack-hwindex-6.12", "-b -s dso_to", ["100.00% 4002 sqlite-bench"]),
    ("lbr-callstack-hwindex-6.12", "-g none -s dso --percent-limit 0.3", [
        "100.00% 99.62% 2019820970 sqlite-bench", "0.38% 0.38% 7704505 [kernel.kallsyms]"]),
    ("lunarlake-6.18", FLAT + " -s dso --hybrid-merge --percent-limit 3", [
        "93.12% 3246242090 kl_profile", "4.11% 143330276 libstdc++.so.6.0.34"]),
])
def test_newer_recordings_give_the_rows_of_perf_6_12(perch, corpus, name, words, rows):
    shown = rows_of(perch, corpus / f"{name}.data", "--show-total-period", *words.split())
    assert [" ".join(row) for row in shown] == rows


def test_a_public_recording_has_the_levels_that_perf_6_12_shows(perch, corpus):
    output = perch("mem", "report", "-f", "-i", corpus / "quipper-weight_struct.data", "-s", "mem")
    assert list(tables(output.stdout).values()) == [[
        ["42.26%", "5", "LFB/MAB hit"], ["29.39%", "4", "L3 hit"], ["23.88%", "4", "L1 hit"],
        ["4.46%", "1", "L2 hit"],
    ]]


@pytest.fixture
def walk(program):
    """A random walk, long enough for several workers."""
    data, chance = start(program, branch_event(), pids=(1, 2)), random.Random(1)
    data.comm(2, "other")
    for time in range(1, 1200):
        branches, at = [], OUTER
        for _ in range(4):
            source = at + chance.choice([3, 9])
            at = chance.choice([OUTER, OUTER + 20, INNER, INNER, COLD + 8])
            branches.insert(0, Branch(source, at, chance.random() < 0.2, chance.choice([1, 2, 40])))
        data.sample(ip=at, pid=1 + time % 2, time=time, period=7, branches=branches)
    return save(data)


@pytest.mark.parametrize("words", [
    "", "-s symbol,dso", "-s addr_from,addr_to,mispredict", "-s srcline_from,srcline_to,dso_to",
    "-s comm,addr_to --comms other", "-s comm,addr_from --time ,0.0000006",
])
def test_branches_in_named_code_are_perfs(perch, perf, new_perf, walk, words):
    for tool in [new_perf] if "symbol" in words else [perf, new_perf]:  # perf 6.1 would crash
        assert_same_rows(perch, tool, walk, *words.split())


@pytest.mark.threaded
@pytest.mark.parametrize("words", ["", "-s pid,addr_from", "--total-cycles", "--branch-history"])
def test_workers_change_no_byte(perch, walk, words):
    assert len({report(perch, walk, "--jobs", jobs, *words.split()) for jobs in "14"}) == 1


def test_a_pipe_shows_branches_only_on_request(perch, program):
    data = start(program, branch_event())
    data.sample(ip=OUTER, time=1, branches=[Branch(OUTER, INNER)])
    assert [b"Source Symbol" in perch("report", "-i-", *words, input=data.pipe(), text=False).stdout
            for words in ([], ["-b"])] == [False, True]


def test_branches_and_variables_keep_their_names_without_the_binary(perch, program):
    Path("demo").write_bytes(program.read_bytes())
    data = start(Path("demo").absolute(), branch_event(fields=Field.ADDR))
    data.sample(ip=OUTER, time=1, address=TABLE + 8, branches=[Branch(COLD + 1, INNER)])
    perch("archive", "-f", "-i", save(data), "-o", "named.data")
    Path("demo").unlink()
    assert rows_of(perch, "named.data", "-s", "symbol_from,symbol_to,srcline_from") == [
        ["100.00%", "cold", "inner", "code.s:138"]]
    assert rows_of(perch, "named.data", "--no-branch-stack", "-s", "symbol_daddr") == [
        ["100.00%", "table+0x8"]]


def test_blocks_are_perfs(perch, new_perf, walk):
    ours, theirs = (rows_of(tool, walk, "--total-cycles") for tool in (perch, new_perf))
    # In this share, perf counts a function's averages once for each row that -b gives it.
    averages = sum(int(row[3]) for row in theirs)
    for row in theirs:
        row[2] = f"{100 * int(row[3]) / averages:.2f}%"
    assert len(ours) == 8 and sorted(ours) == sorted(theirs)


def counted_blocks(program, capabilities):
    events = [branch_event(name, branch_type=BRANCH_ANY | BRANCH_COUNTERS, config=config)
              for config, name in enumerate(["cycles", "loads", "misses"])]
    data = start(program, *events, group=True)
    if capabilities:
        data.features[Feature.CPU_PMU_CAPS] = data.pack("I", 2) + b"".join(
            map(data.string, ["branch_counter_nr", "4", "branch_counter_width", "2"]))
    for time, (cycles, counters) in enumerate([(5, 0b0111), (5, 1), (2500, 0)], 1):
        data.sample(ip=OUTER, time=time, branches=[
            Branch(INNER + 6, OUTER, 0, cycles, 0, counters),
            Branch(OUTER + 3, INNER + 4, 0, 10, 0, 0b100001)])
    return save(data)


def test_blocks_show_the_average_of_each_branch_counter(perch, program):
    recording = counted_blocks(program, True)
    assert "# loads = B\n" in report(perch, recording, "--total-cycles")
    # perf 6.12 gives the same, but without -v also marks B, which was never full.
    assert rows_of(perch, recording, "--total-cycles") == [
        ["98.82%", "2.5K", "98.82%", "836", "|AA+ |B |- |", "[code.s:74 -> code.s:76]", "demo"],
        ["1.18%", "30", "1.18%", "10", "|A |- |CC |", "[code.s:3 -> code.s:6]", "demo"]]
    assert [row[4] for row in rows_of(perch, recording, "--total-cycles", "-v")] == [
        "A=2+,B=1 ,C=-", "A=1 ,B=- ,C=2"]


def test_blocks_go_on_without_the_counters_capabilities(perch, program):
    result = perch("report", "--total-cycles", "-f", "-i", counted_blocks(program, False))
    assert "branch_counter_width" in result.stderr
    assert "98.82%" in result.stdout and "Branch Counter" not in result.stdout


def test_a_history_goes_back_through_branches_loops_and_callers(perch, program):
    data = start(program, branch_event(fields=Field.CALLCHAIN))
    for time, rounds in enumerate([2, 4, 2, 4], 1):
        loop = [Branch(INNER + 6, INNER + 1, time == 1, 2 * time, COND)] * rounds
        data.sample(ip=INNER + 2, time=time, chain=[CONTEXT_USER, INNER + 2, OUTER + 21, COLD + 9],
                    branches=[*loop, Branch(OUTER + 16, INNER, 0, 11, CALL), Branch(0, 0)])
    lines = [line.strip() for line in report(perch, save(data), "--branch-history").splitlines()]
    assert [" ".join(line.split()) for line in lines if line and line[0] != "#"] == [
        "100.00% code.s:72 [.] inner demo", "|", "---inner code.s:71 (COND_BWD predicted:75.0%)",
        "inner code.s:76 (cycles:5 iter:3)", "inner code.s:70 (CALL)",
        "outer code.s:19 (cycles:11)", "cold code.s:145", "[truncated]"]


def test_call_stacks_in_branch_records_are_no_branch_profile(perch, program):
    event = branch_event(fields=Field.CALLCHAIN, branch_type=BRANCH_CALL_STACK)
    data = start(program, event)
    data.sample(ip=INNER + 2, time=1, period=9, chain=[CONTEXT_USER, INNER + 2],
                branches=[Branch(OUTER + 16, INNER), Branch(COLD + 4, OUTER)])
    [table] = perch.report(save(data))
    assert [table.symbol(name)["Children"] for name in ("cold", "outer", "inner")] == [100] * 3
    folded = perch("export", "--format", "folded", "-f").stdout
    assert folded == "demo;[truncated];cold;outer;inner 9\n"


@pytest.fixture
def accesses(program):
    data = start(program, Event("loads", type=4, fields=MEMORY), pids=(1, 2))
    for time, (pid, address, weight) in enumerate([
        (1, TABLE + 0x48, 400), (2, TABLE + 0x48, 400), (1, TABLE + 0x50, 90),
        (1, TABLE + 0x88, 50), (1, 0x999048, 30), (2, 0x999048, 29), (1, 0, 0),
    ], 1):
        data.sample(ip=INNER + 4 if weight > 60 else OUTER, pid=pid, time=time, period=1000,
                    address=address, weight=weight, latencies=(weight // 10, 3),
                    data_source=RAM_HIT if weight > 100 else L1_HIT, physical=address * 2,
                    page_sizes=(4096, 2 << 20))
    return save(data)


@pytest.mark.parametrize("keys", [
    "symbol,symbol_daddr,dso_daddr", "phys_daddr,data_page_size,code_page_size", "symbol_iaddr",
    "weight,local_weight,ins_lat,local_ins_lat", "snoop,tlb,locked,blocked",
])
def test_accesses_are_weighed_as_by_perf(perch, perf, accesses, keys):
    assert_same_rows(perch, perf, accesses, "--mem-mode", "-s", keys)


def test_processes_share_the_cache_lines_of_a_file_only(perch, accesses):
    assert rows_of(perch, accesses, "--mem-mode", "-s", "dcacheline") == [
        ["89.00%", "table+0x40"], ["5.00%", "table+0x80"], ["3.00%", "999040"],
        ["2.90%", "999040"], ["0.10%", "0"]]


def test_mem_report_takes_flags_on_both_sides(perch, accesses):
    [rows] = tables(perch("mem", "-t", "store", "-f", "report", "-p", "--stdio").stdout).values()
    assert rows[0] == ["80.00%", "2", "RAM hit", "inner", "demo", "table+0x48", "demo",
                       "L1 or L2 hit", "No", "804090"]
    assert "Local Weight" in perch("mem", "rep", "-f").stdout


def test_a_real_programs_variables_are_named_beyond_their_first_page(perch, perf, build):
    source = "char big[1 << 16]; int main(void) { ((volatile char *)big)[40000] = 1; }"
    perf("record", *PAGE_FAULTS, "-c", "1", "-d", build(source))
    assert ["main", "big+0x9c40"] in [
        row[1:] for row in rows_of(perch, "perf.data", "--mem-mode", "-s", "symbol,symbol_daddr")]


def test_snapshots_give_each_members_increase_on_each_thread(perch, program):
    form = dict(fields=USUAL | Field.READ, read_format=Read.GROUP | Read.ID,
                flags=dict(sample_id_all=1, inherit=1))
    data = start(program, Event("cycles", **form), Event("misses", config=1, **form), group=True)
    for time, (tid, ip, counts) in enumerate([
        (1, OUTER, (100, 10)), (2, INNER, (500, 1)), (1, OUTER, (200, 10)), (2, INNER, (600, 4)),
        (1, COLD, (400, 36)),
    ], 1):
        data.sample(ip=ip, tid=tid, time=time, counts=counts)
    assert tables(report(perch, save(data), "-F", "overhead,period,symbol")) == {
        "9 of events 'anon group { cycles, misses }'": [
            ["60.00% 10.00%", "600 4", "inner"], ["20.00% 65.00%", "200 26", "cold"],
            ["20.00% 25.00%", "200 10", "outer"]]}


def test_real_snapshots_are_perfs(perch, perf, faults):
    perf("record", "-N", "--no-bpf-event", "-o", "perf.data", "--sample-cpu", "-e",
         "{page-faults/period=5/,minor-faults,task-clock}:Su", faults.program)
    for words in "-s cpu,dso", "-s pid --no-group":
        assert_same_rows(perch, perf, "perf.data", *words.split())


def test_kinds_of_core_are_shown_apart_together_or_merged(perch, program):
    events = [Event(f"cpu_{kind}/cycles/P", type=0, config=pmu << 32)
              for kind, pmu in [("atom", 8), ("core", 4)]]
    data = start(program, *events)
    for time, (event, ip, period) in enumerate([(0, OUTER, 1), (1, OUTER, 2), (1, INNER, 7)], 1):
        data.sample(events[event], ip=ip, time=time, period=period)

    def shown(*words):
        return tables(report(perch, save(data), "-s", "symbol", *words))

    assert shown() == {"1 of event 'cpu_atom/cycles/P'": [["100.00%", "outer"]],
                       "2 of event 'cpu_core/cycles/P'": [["77.78%", "inner"], ["22.22%", "outer"]]}
    assert shown("--group") == {"3 of events 'cpu_atom/cycles/P, cpu_core/cycles/P'": [
        ["100.00% 22.22%", "outer"], ["0.00% 77.78%", "inner"]]}
    assert shown("--hybrid-merge") == {"3 of event 'cpu_atom/cycles/P + cpu_core/cycles/P'": [
        ["70.00%", "inner"], ["30.00%", "outer"]]}


def test_batched_samples_count_once_in_the_order_of_their_times(perch, program):
    """Two counters share a buffer, which is emptied many rounds after its oldest sample."""
    events = [Event(name, type=4, config=config, fields=USUAL & ~Field.PERIOD, period=period,
                    flags=dict(sample_id_all=1, precise_ip=2))
              for name, config, period in [("loads", 0x81d0, 3), ("stores", 0x82d0, 5)]]
    data = start(program, *events)
    data.comm(1, "later", time=500)
    for time in range(600, 640):
        data.comm(9, "x" * 30000, time=time)
        data.comm(9, "x" * 60000, time=time)
        data.comm(9, "x" * 60000, time=time)
        data.end_round()
    for index, event in enumerate(events):
        for time in range(1 + index, 1000, 2 + index):
            data.sample(event, ip=OUTER, time=time)
    times = [sample.time for sample in perch.samples(save(data), "--ns")]
    assert len(times) == 833 and times == sorted(times)
    assert [{row[2]: row[1] for row in rows} for rows in
            tables(report(perch, "perf.data", "-F", "overhead,period,comm")).values()] == [
        {"demo": "750", "later": "750"}, {"demo": "830", "later": "835"}]


@pytest.mark.parametrize("words", ["-U", "-F overhead,period,dso -s symbol", "-F +sample"])
def test_fields_and_hiding_are_perfs(perch, perf, program, words):
    data = start(program, Event("cycles"))
    for time, ip in enumerate([OUTER, INNER, INNER, 0x999], 1):
        data.sample(ip=ip, time=time, period=time)
    ours, theirs = (sorted(rows_of(tool, save(data), *words.split())) for tool in (perch, perf))
    assert ours and ours == theirs


@pytest.mark.parametrize("has_branches, words, advice", [
    (False, "report -b", "record with -b"), (False, "report --total-cycles", "record with -b"),
    (False, "report -s symbol_to", "add -b"), (False, "mem report", "perch mem record"),
    (False, "mem", "needs a subcommand"), (False, "mem report -t stroe", "stroe"),
    (True, "report -s mem", "--no-branch-stack"), (True, "report --total-cycles", "no cycle"),
    (True, "report -b --mem-mode", "choose one"), (True, "report --branch-history -G", "newest"),
])
def test_what_a_recording_lacks_is_named(perch, program, has_branches, words, advice):
    data = start(program, branch_event() if has_branches else Event("cycles"))
    data.sample(ip=OUTER, time=1, branches=[Branch(OUTER, INNER)])
    assert advice in perch.fails(*words.split(), *["-f", "-i", save(data)] * (words != "mem"))
