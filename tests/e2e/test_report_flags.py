"""The flags of report that lay a table out or divide it: against perf, and known answers."""

import json
import platform
import random
import re
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Program, run
from perfdata import (
    CONTEXT_KERNEL, CONTEXT_USER, KERNEL, SWITCH_OUT, USER, USUAL, Event, Feature, Field, Read,
    Recording, Type, c_string,
)
from tmux import terminal

SIZES = {"main": 64, "work_a": 32, "work_b": 48, "leaf": 16}
CODE, KERNEL_CODE = 0x401000, 0xFFFFFFFF81000000
STACKS = ["leaf work_a main", "leaf work_b main", "work_a main", "leaf work_b work_a main", "main",
          "work_b main", "sys_read leaf work_a main", "copy sys_read work_b main"]
# The process and the name of each thread.
THREADS = {100: (100, "server"), 101: (100, "pool-1"), 102: (100, "pool-22"), 200: (200, "client")}
CGROUPS = {11: "/", 12: "/web"}


@dataclass
class Fact:
    """What a made sample stands for."""

    event: int
    tid: int
    stack: list[str]
    period: int
    running: int


@dataclass
class Made:
    path: Path
    facts: list[Fact]


@pytest.fixture(scope="module")
def program(new_folder: Callable[[], Path]) -> Path:
    if platform.machine() != "x86_64":
        pytest.skip("the program's addresses are those of x86-64")
    folder = new_folder()
    (folder / "code.s").write_text("".join(
        f".type {name},%function\n{name}:\n" + "nop\n" * size + f".size {name},{size}\n"
        for name, size in SIZES.items()))
    run("as", "--gdwarf-5", "code.s", "-o", "code.o", cwd=folder)
    run("ld", "--build-id", "-z", "separate-code", "-e", "0", "code.o", "-o", "demo", cwd=folder)
    shutil.copy(folder / "demo", folder / "other")
    (folder / "kallsyms").write_text("".join(
        f"{KERNEL_CODE + 256 * index:x} T {name}\n"
        for index, name in enumerate(["_text", "sys_read", "copy", "_etext"])))
    return folder / "demo"


def chain_of(stack: list[str]) -> list[int]:
    starts = {"sys_read": KERNEL_CODE + 256, "copy": KERNEL_CODE + 512}
    for index, name in enumerate(SIZES):
        starts[name] = CODE + sum(list(SIZES.values())[:index])
    kernel = [starts[name] + 4 for name in stack if name not in SIZES]
    user = [starts[name] + 4 for name in stack if name in SIZES]
    return [CONTEXT_KERNEL] * bool(kernel) + kernel + [CONTEXT_USER] + user


def describe(data: Recording, program: Path, flags: list[str]) -> None:
    """Four CPUs in two sockets, and the tasks."""
    data.features[Feature.NRCPUS] = data.pack("II", 4, 4)
    data.features[Feature.CPU_TOPOLOGY] = (
        data.counted(["0-1", "2-3"]) + data.counted(list("0123"))
        + b"".join(data.pack("II", cpu % 2, cpu // 2) for cpu in range(4)))
    data.features[Feature.CMDLINE] = data.counted(["perf", "record", *flags, "demo"])
    data.mmap(-1, KERNEL_CODE, 0x300, "[kernel.kallsyms]_text", KERNEL_CODE, misc=KERNEL)
    for number, path in CGROUPS.items():
        data.side_band(Type.CGROUP, data.words([number]) + c_string(path))
    for tid, (pid, name) in THREADS.items():
        if tid != 100:
            data.task(Type.FORK, pid, 100, tid)
        data.comm(pid, name, tid, is_exec=tid == 100)
        if tid == pid:
            path = program if pid == 100 else program.with_name("other")
            data.mmap2(pid, CODE, 0x1000, str(path), 0x1000, inode=pid)
        links = [0, 0] * 6 + [4, 0xF0000000 + pid]
        data.side_band(Type.NAMESPACES, data.pack("ii", pid, tid) + data.words([7, *links]),
                       pid=pid, tid=tid)


def make(program: Path, *, stacks: bool = False, events: int = 1, group: bool = False,
         flags: list[str] | None = None, seed: int = 1, path: str = "perf.data") -> Made:
    """Random periods leave no two rows tied. Each is a multiple of any number of threads."""
    chance = random.Random(seed)
    fields = USUAL | Field.CPU | Field.CGROUP | Field.TRANSACTION | Field.CALLCHAIN * stacks
    data = Recording(*(
        Event(name, config=number, fields=fields, read_format=Read.ID,
              flags={"sample_id_all": 1, "context_switch": flags is not None, "inherit_stat": 1})
        for number, name in enumerate(["cpu-clock", "task-clock", "page-faults"][:events])))
    if group:
        data.features[Feature.GROUP_DESC] = data.counted(
            [data.string("{anon_group}") + data.pack("II", 0, events)])
    describe(data, program, flags or [])
    running, facts = {100}, []
    for time in range(10**9, 10**9 + 700 * 10**6, 10**6):
        tid = chance.choice(list(THREADS))
        where = {"pid": THREADS[tid][0], "tid": tid, "time": time, "cpu": chance.randrange(4)}
        if tid not in running or chance.random() < 0.3:
            if flags is not None:
                data.side_band(Type.SWITCH, b"", SWITCH_OUT * (tid in running), **where)
            running ^= {tid}
            continue
        fact = Fact(chance.randrange(events), tid, chance.choice(STACKS).split(),
                    12 * chance.randrange(1000, 90000), len(running))
        chain = chain_of(fact.stack)
        data.sample(data.events[fact.event], misc=USER if fact.stack[0] in SIZES else KERNEL,
                    ip=chain[1], chain=chain, period=fact.period, cgroup=11 + (tid == 200),
                    transaction=chance.choice([0, 2, 6, 0x12 | 7 << 32]), **where)
        facts.append(fact)
    for tid, (pid, _) in THREADS.items():
        for number, event in enumerate(data.events * 2):
            body = data.pack("ii", pid, tid) + data.counters(event, [tid * 1000 + number])
            data.side_band(Type.READ, body, pid=pid, tid=tid, time=2 * 10**9, event=event)
    Path(path).write_bytes(data.file())
    shutil.copy(program.with_name("kallsyms"), "kallsyms")
    return Made(Path(path), facts)


def report(tool: Program, *words: str) -> str:
    return tool("report", "--stdio", "-i", "perf.data", "--kallsyms", "kallsyms", *words).stdout


def lines(output: str) -> list[str]:
    """The headings, rows and graphs, without perf's empty column for instructions a cycle."""
    output = output[output.index("# Samples: "):]
    output = re.sub(r" +IPC   \[IPC Coverage\]| +-      -|, show reference callgraph", "", output)
    return [" ".join(line.split()) for line in output.splitlines()
            if re.search(r"\w", line) and not re.match(r"# \(Tip|# \(Cannot| +no entry", line)]


def assert_same(perch: Program, perf: Program, words: str) -> None:
    ours, theirs = (lines(report(tool, "--no-inline", *words.split())) for tool in (perch, perf))
    assert any("%" in line for line in ours)
    assert ours == theirs


@pytest.mark.parametrize("words", [
    "--hierarchy", "--hierarchy -n -s dso,comm", "--hierarchy -s cpu,pid,sym --percent-limit 2",
    "--hierarchy -c server,client", "--hierarchy -s time,comm --time-quantum 200ms",
    "-s time,comm", "-s time,overhead,comm --time-quantum 250ms --ns", "-s comm,period",
    "-s sample,comm", "-s socket,comm", "-s cpu,comm --socket-filter 1", "-s cgroup",
    "-s cgroup_id",
    "-s dso,sym,symbol_size", "-s transaction", "-w 10,4,6", "--showcpuutilization -s comm",
    "--show-cpu-utilization", "-F overhead,overhead_us,overhead_guest_sys,comm",
    "--symbol-filter work", "--stdio-color always", "--stdio-color never", "-m --demangle-kernel",
    "--ignore-vmlinux --objdump none --disable-order --skip-empty --asm-raw",
    "--percent-type global-hits",
])
def test_tables_are_perfs(perch: Program, each_perf: Program, program: Path, words: str) -> None:
    make(program)
    assert_same(perch, each_perf, words)


@pytest.mark.parametrize("words", [
    "-H -s {comm,dso},sym", "-s comm_nodigit",
    "--addr2line none --addr2line-style libdw --unwind-style libdw",
])
def test_newer_tables_are_perfs(perch: Program, new_perf: Program, program: Path,
                                words: str) -> None:
    make(program)
    assert_same(perch, new_perf, words)


@pytest.mark.parametrize("words", ["--hierarchy", "-H -s pid,cpu", "-w 10,4,6,20",
                                   "--stdio-color always -s dso"])
def test_the_layout_is_perfs_to_the_byte(perch: Program, new_perf: Program, program: Path,
                                         words: str) -> None:
    make(program)
    ours, theirs = (
        re.search(r"^# Samples.*%[^\n]*", re.sub(" +\n", "\n", report(tool, *words.split())),
                  re.S | re.M)[0].partition("\n\n\n")[0] for tool in (perch, new_perf))
    assert ours == theirs


@pytest.mark.parametrize("words", [
    "-p work -g none --no-children", "-s parent -p work -g none", "-s parent -g none --no-children",
    "-x -p work_a -s dso -g none --no-children", "--ignore-callees work --no-children",
    "--show-ref-call-graph --no-children -g none",
])
def test_stacks_divide_samples_as_in_perf(perch: Program, new_perf: Program, program: Path,
                                          words: str) -> None:
    make(program, stacks=True)
    assert_same(perch, new_perf, words)


def test_a_hierarchy_has_graphs_at_its_last_level(perch: Program, perf: Program,
                                                  program: Path) -> None:
    """The newer perf adds a column of Children that is less than Self."""
    make(program, stacks=True)
    assert_same(perch, perf, "--hierarchy -s comm,dso,sym -g graph,0.5,callee")


@pytest.mark.parametrize("words", ["--group-sort-idx 1", "--hierarchy -s comm,dso",
                                   "--hierarchy --group-sort-idx 1 -s comm,dso"])
def test_groups_are_perfs(perch: Program, new_perf: Program, program: Path, words: str) -> None:
    make(program, events=2, group=True)
    assert_same(perch, new_perf, words)


@pytest.mark.parametrize("stacks, words", [
    (False, ""), (False, "--latency"), (False, "-s parallelism"), (False, "-s latency,comm"),
    (False, "-s comm --parallelism 1-2,4"), (False, "-H --latency -s parallelism,comm"),
    (False, "-F latency,overhead,comm"), (True, "-g none -s comm,dso,sym --percent-limit 19"),
    (True, "-g none --latency --percent-limit 19"),
])
def test_latency_is_perfs(perch: Program, new_perf: Program, program: Path, stacks: bool,
                          words: str) -> None:
    make(program, stacks=stacks, flags=["--latency"])
    assert_same(perch, new_perf, words)


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_latency_divides_each_period_by_the_threads_that_ran(perch: Program, program: Path,
                                                             jobs: str) -> None:
    made = make(program, stacks=True, flags=["--switch-events"])
    own, total = Counter(), Counter()
    for fact in made.facts:
        own[fact.stack[0]] += fact.period / fact.running
        total.update(dict.fromkeys(fact.stack, fact.period / fact.running))
    assert "Latency" not in report(perch)
    for words in ["--latency"], ["-F", "+latency,latency_children"]:
        found = Counter()
        for row in json.loads(report(perch, "--json", "--jobs", jobs, *words))["rows"]:
            found[row["symbol"], "own"] += row["latency"]
            found[row["symbol"], "total"] += row["latency_children"]
        for name in total:
            assert (found[name, "own"], found[name, "total"]) == pytest.approx(
                (100 * own[name] / own.total(), 100 * total[name] / own.total()), abs=0.001)


def test_parallelism_of_a_real_program_is_perfs(perch: Program, new_perf: Program,
                                                faults: Callable[..., Path]) -> None:
    shutil.copy(faults("--switch-events"), "perf.data")
    ours, theirs = (
        {row["Parallelism"]: row["Samples"]
         for row in tool.report("perf.data", "-n", "-s", "parallelism", "-S", "touch")[0].rows}
        for tool in (perch, new_perf))
    assert sum(ours.values()) >= 870 and ours == theirs


def test_tgid_names_the_process_under_perfs_name(perch: Program, as_perf: Program,
                                                 new_perf: Program, program: Path) -> None:
    make(program)
    assert_same(as_perf, new_perf, "-s tgid")
    assert [line.split()[1] for line in lines(report(perch, "-s", "tgid"))[3:]] == ["100", "200"]


def test_verbose_shows_paths_and_addresses(perch: Program, new_perf: Program,
                                           program: Path) -> None:
    make(program)
    row = re.compile(r"([\d.]+%) +(\S+) +0x(\w+) +(?:\w )?\[.\] (\w+)")
    ours, theirs = (row.findall(report(tool, "-v", "-s", "dso,sym")) for tool in (perch, new_perf))
    assert len(ours) == 10
    assert [(*row[:2], row[3]) for row in ours] == [(*row[:2], row[3]) for row in theirs]
    assert {address for _, _, address, name in ours if name == "main"} == {f"{CODE:x}"}


@pytest.mark.parametrize("words", ["--tasks", "--mmaps", "-T", "-T --pretty raw"])
def test_threads_are_perfs(perch: Program, perf: Program, program: Path, words: str) -> None:
    make(program, events=2)
    ours, theirs = (re.search(r"^# +(pid|PID)[^#]*", report(tool, *words.split()), re.M)[0].strip()
                    for tool in (perch, perf))
    assert ours.count("\n") >= 4
    # perf ends no line of the raw form.
    assert ours.replace("\n", "") == theirs.replace("\n", "")


def test_empty_counts_are_listed_on_request(perch: Program, perf: Program, program: Path) -> None:
    make(program)
    ours, theirs = (dict(re.findall(r"(\w+) events: +(\d+)", report(
        tool, "--stats", "--no-skip-empty"))) for tool in (perch, perf))
    assert ours["THROTTLE"] == "0" and theirs.items() <= ours.items()
    assert "THROTTLE" not in report(perch, "--stats", "--skip-empty")


def test_raw_traces_are_perfs(perch: Program, new_perf: Program) -> None:
    data = Recording(Event("demo:step", type=2, config=7, fields=USUAL | Field.RAW | Field.CPU))
    data.tracepoints("demo", "name: step\nID: 7\nformat:\n"
                     "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
                     "\tfield:int count;\toffset:4;\tsize:4;\tsigned:1;\n\n"
                     'print fmt: "took %d steps", REC->count\n')
    for count in 3, 3, 5:
        data.sample(time=count, raw=data.pack("HHi", 7, 0, count))
    Path("perf.data").write_bytes(data.file())
    Path("kallsyms").touch()
    assert_same(perch, new_perf, "--raw-trace -s trace")
    assert "66.67%  count=3" in re.sub("% +", "%  ", report(perch, "--raw-trace"))


def test_the_browser_opens_a_hierarchy_level_by_level(perch: Program, program: Path) -> None:
    make(program)
    rows = [line.split(None, 1) for line in lines(report(perch, "-H"))[3:6]]
    first, second, third = (rf"{share} +{re.escape(name)}" for share, name in rows)
    with terminal(perch, "report", "-i", "perf.data", "--kallsyms", "kallsyms", "-H") as screen:
        screen.until("Command / Shared Object / Symbol", first, without=second)
        screen.press("Enter").until(first, second, without=third)
        screen.press("Down", "Enter").until(first, second, third)
        screen.press("C").until(first, without=second)
        screen.press("E").until(third)
        assert screen.press("q").ended() == 0


@pytest.mark.parametrize("words", ["-F", "-F -c ratio", "-F -c wdiff:2,3", "-c wdiff:1,1 -p -m"])
def test_formulas_of_diff_are_perfs(perch: Program, each_perf: Program, program: Path,
                                    words: str) -> None:
    make(program, path="old.data", seed=2)
    make(program)
    ours, theirs = (
        [[cell.strip() for cell in line.split(",")] for line in tool(
            "diff", "-q", "-t,", "--kallsyms", "kallsyms", *words.split(), "old.data", "perf.data"
        ).stdout.splitlines() if line] for tool in (perch, each_perf))
    assert len(ours) == 10 and [row[:len(theirs[0])] for row in ours] == theirs


def test_formulas_have_perfs_layout_under_its_name(as_perf: Program, new_perf: Program,
                                                   program: Path) -> None:
    make(program, path="old.data", seed=2)
    make(program)
    ours, theirs = (re.sub(" +\n", "\n", tool(
        "diff", "-F", "-c", "wdiff:2,3", "-s", "comm", "old.data", "perf.data").stdout).strip()
        for tool in (as_perf, new_perf))
    assert "* 3) - (" in ours and ours == theirs


def test_annotate_and_diff_dump_records_as_report_does(perch: Program, program: Path) -> None:
    made = make(program)
    dump = report(perch, "-D")
    assert dump.count("PERF_RECORD_SAMPLE") == len(made.facts)
    assert perch("annotate", "-D", "-i", "perf.data").stdout == dump
    assert perch("diff", "-D", "perf.data", "perf.data").stdout == 2 * dump


def test_annotate_takes_perfs_flags_for_its_helpers(perch: Program, program: Path) -> None:
    make(program)
    plain = perch("annotate", "-i", "perf.data", "-P", "leaf").stdout
    assert str(program) in plain
    assert plain == perch("annotate", "-i", "perf.data", "-v", "-m", "--objdump=none",
                          "--addr2line=none", "--demangle-kernel", "--ignore-vmlinux",
                          "leaf").stdout


@pytest.mark.parametrize("words, complaint", [
    ("report --latency", "record with --latency"), ("report -s parallelism", "with --latency"),
    ("report --parallelism 1", "with --latency"), ("report --parallelism 0", "such as 1,4-8"),
    ("report --parallelism x", "such as 1,4-8"), ("report --time-quantum 5", "such as 100ms"),
    ("report --time-quantum 0s", "such as 100ms"), ("report --time-quantum nans", "such as 100ms"),
    ("report -p (", "no regular expression"), ("report -w 5,x", "not a width"),
    ("report -w 99999", "not a width"), ("report --socket-filter x", "number of a socket"),
    ("report --stdio-color pink", "always, never or auto"), ("report --pretty x", "normal nor raw"),
    ("report -H --json", "--hierarchy"), ("report --tasks --csv", "--tasks"),
    ("report -s comm --symbol-filter a", "add symbol"), ("report -H -s {}", "empty"),
    ("report -i perf.data -i perf.data -s time", "cannot be merged"),
    ("report -i perf.data -i perf.data -v", "give one -i"),
    ("report -i perf.data -i perf.data --tasks", "give one -i"),
    ("diff -c wdiff", "wdiff:1,2"), ("diff -c wdiff:1", "wdiff:1,2"),
    ("diff -s time perf.data perf.data", "cannot match rows by time"),
])
def test_bad_requests_are_refused(perch: Program, program: Path, words: str,
                                  complaint: str) -> None:
    make(program)
    command, *rest = words.split()
    source = ["-i", "perf.data"] * (command == "report" and "-i" not in rest)
    assert complaint in perch.fails(command, *source, *rest)
