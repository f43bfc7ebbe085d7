"""perch script, against perf script and a program whose page faults are known."""

import re
from collections import Counter
from mmap import PROT_READ
from pathlib import Path

import pytest

from harness import WORKLOADS, parse_script, run
from perfdata import (CONTEXT_KERNEL, CONTEXT_USER, KERNEL, USUAL, Event, Field, Recording, Tool,
                      Type)

DWARF = ("--call-graph", "dwarf,2048")
TWO_EVENTS = ("-e", "minor-faults/period=7/u")
# Functions of libc have aliases, among which perch and perf may choose differently.
OWN = ("-S", "touch,right")


def script(program, recording, *words):
    return program("script", "-i", recording, *words).stdout


@pytest.fixture
def comparable(each_perf):
    """Keeps every byte, unless perf is an older one, with other widths and offsets in stacks."""
    if each_perf.version >= (6, 12):
        return str
    return lambda text: re.sub(" +", " ", re.sub(
        r"^ +|(?<=\t) *[0-9a-f]+(?=[0-9a-f]{3}\b)", "", text, flags=re.M))


@pytest.mark.parametrize("options", [(), ("-g",), ("-d",), TWO_EVENTS], ids=str)
def test_the_default_layout_is_perfs(perch, each_perf, faults, comparable, options):
    ours, theirs = (script(tool, faults(*options), "--no-inline", *OWN)
                    for tool in (perch, each_perf))
    assert ours.count("touch+0x") >= 870
    assert comparable(ours) == comparable(theirs)


@pytest.mark.parametrize("options", [(), ("-g",)], ids=str)
@pytest.mark.parametrize("words", [
    "-F comm", "-F pid", "-F tid", "-F pid,tid", "-F cpu", "-F time", "-F period", "-F event",
    "-F misc", "-F ip", "-F ip,sym", "-F ip,dso", "-F ip,sym,symoff", "-F dso,sym,ip,tid,comm",
    "-F +pid", "-F -period", "-F +pid,-cpu,-dso", "-F -ip", "-F sw:comm,ip", "-G", "--ns",
    "--max-stack 2",
])
def test_fields_are_perfs(perch, each_perf, faults, comparable, options, words):
    ours, theirs = (script(tool, faults(*options), "--no-inline", *OWN, *words.split())
                    for tool in (perch, each_perf))
    assert ours.count("\n") >= 970
    assert comparable(ours) == comparable(theirs)


def test_data_addresses_step_by_a_page(perch, faults):
    output = script(perch, faults("-d"), "-F", "addr", "-S", "right")
    addresses = [int(word, 16) for word in output.split()]
    [(step, count)] = Counter(b - a for a, b in zip(addresses, addresses[1:])).most_common(1)
    assert (step, count) == (int(run("getconf", "PAGESIZE").stdout), 99)


@pytest.mark.parametrize("options", [(), ("-g",)], ids=str)
def test_source_lines_name_the_statement(perch, faults, options):
    source = (WORKLOADS / "faults.c").read_text()
    line = source[:source.index("/* faults */")].count("\n") + 1
    output = script(perch, faults(*options), "-F", "ip,srcline", "--no-inline", "-S", "right")
    assert output.count(f"\n  faults.c:{line}\n") == 100


@pytest.mark.parametrize("options", [("-g",), DWARF], ids=str)
def test_every_sample_has_the_frames_that_perf_finds(perch, perf, faults, options):
    ours, theirs = (tool.samples(faults(*options), "--no-inline", "--ns") for tool in (perch, perf))
    assert [(s.comm, s.tid, s.cpu, s.time) for s in ours] == [
        (s.comm, s.tid, s.cpu, s.time) for s in theirs
    ]
    for mine, other in zip(ours, theirs):
        # Older perf shows offsets, which agree with addresses only within a page.
        known = [(f.address % 4096, f.dso) for f in other.frames if f.dso != "[unknown]"]
        rest = ((f.address % 4096, f.dso) for f in mine.frames)
        assert all(frame in rest for frame in known), (mine, other)


@pytest.mark.parametrize("options", [("-g",), DWARF], ids=str)
def test_inlined_frames_come_and_go(perch, faults, options):
    def stacks(*words):
        samples = perch.samples(faults(*options), *words)
        return Counter(tuple(s.symbols[:s.symbols.index("main")]) for s in samples
                       if "main" in s.symbols)

    assert stacks("--no-inline")["touch", "left"] == 400
    assert stacks("--inline")["poke", "touch", "left"] == 400
    assert stacks("--inline")["poke", "right"] == 100
    assert stacks() == stacks("--inline")
    assert re.search(r"\t +[0-9a-f]+ poke\+0x[0-9a-f]+ \(inlined\)\n",
                     script(perch, faults(*options)))


@pytest.mark.parametrize("flag, kinds", [
    ("--show-task-events", {"COMM", "FORK", "EXIT"}),
    ("--show-mmap-events", {"MMAP2"}),
])
def test_other_records_are_shown_in_their_place(perch, each_perf, faults, comparable, flag, kinds):
    ours, theirs = (script(tool, faults(), flag, "-F", "comm,tid,cpu,time,ip")
                    for tool in (perch, each_perf))
    assert kinds <= set(re.findall(r"PERF_RECORD_(\w+)", ours))
    assert comparable(ours) == comparable(theirs)


@pytest.mark.parametrize("flag", ["--comms", "--pid", "--tid", "--cpu", "--dsos", "--symbols"])
def test_a_filter_keeps_just_its_samples(perch, faults, flag):
    value_of = {
        "--comms": lambda s: s.comm, "--pid": lambda s: s.pid, "--tid": lambda s: s.tid,
        "--cpu": lambda s: s.cpu, "--dsos": lambda s: Path(s.frames[0].dso).name,
        "--symbols": lambda s: s.symbols[0],
    }[flag]
    samples = perch.samples(faults(), "-F", "+pid")
    value = value_of(next(s for s in samples if s.comm == "worker" and s.symbols == ["touch"]))
    assert perch.samples(faults(), "-F", "+pid", flag, value) == [
        s for s in samples if value_of(s) == value
    ]


def test_a_time_range_holds_both_its_ends(perch, faults):
    samples = perch.samples(faults(), "--ns")
    first, last = samples[100].time, samples[300].time
    assert perch.samples(faults(), "--ns", "--time", f"{first},{last}") == samples[100:301]
    assert perch.samples(faults(), "--ns", "--time", f",{last}") == samples[:301]
    assert perch.samples(faults(), "--ns", "--time", f"{first},") == samples[100:]


@pytest.mark.parametrize("words", [("-i", "-"), ()], ids=str)
def test_a_pipe_is_read(perch, perf, faults, words):
    stream = perf("inject", "-i", faults("-g"), "-o", "-", text=False).stdout
    output = perch("script", *words, input=stream, text=False).stdout.decode()
    assert parse_script(output) == perch.samples(faults("-g"))


def test_a_reader_that_leaves_early_gets_no_complaint(perch, faults):
    result = run("sh", "-c", '"$0" script -i "$1" | head -n 1', perch, faults(*DWARF))
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


@pytest.mark.parametrize("fields, culprit", [
    ("comm,symbl", "symbl"), ("addr", "addr"), ("+brstackinsn", "brstackinsn"),
    ("comm,+tid", "+"), ("bogus:comm", "bogus"),
])
def test_bad_fields_are_refused_by_name(perch, faults, fields, culprit):
    assert culprit in perch.fails("script", "-i", faults(), "-F", fields)


def test_a_kernel_function_interrupted_at_its_first_byte_keeps_its_name(perch):
    start = 0xFFFFFFFF81000000
    names = ["_text", "handler", "__pfx_entered", "entered", "_etext"]
    Path("kallsyms").write_text("".join(f"{start + 16 * i:x} T {name}\n"
                                        for i, name in enumerate(names)))
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    data.mmap(-1, start, 64, "[kernel.kallsyms]_text", start, misc=KERNEL)
    data.sample(misc=KERNEL, time=1, ip=start + 20, chain=[CONTEXT_KERNEL, start + 20, start + 48])
    Path("perf.data").write_bytes(data.file())
    [sample] = perch.samples("perf.data", "--kallsyms", "kallsyms")
    assert [(f.symbol, f.offset) for f in sample.frames] == [("handler", 4), ("entered", 0)]
    perch("archive", "--kallsyms", "kallsyms", "-i", "perf.data", "-o", "named.data")
    assert perch.samples("named.data") == [sample]
    assert "entered +0" in perch("report", "--kallsyms", "kallsyms", "-g", "callee,address").stdout


@pytest.mark.threaded
@pytest.mark.parametrize("jobs", [1, 2, 7])
def test_text_that_waits_for_the_kernel_s_symbols_comes_out_whole(perch, jobs):
    start, count = 0xFFFFFFFF81000000, 300_000
    Path("kallsyms").write_text(f"{start:x} T _text\n" + "".join(
        f"{start + 16 * i:x} T call{i}\n" for i in range(1, count)))
    data, expected = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN)), []
    data.mmap(-1, start, 16 * count, "[kernel.kallsyms]_text", start, misc=KERNEL)
    for pid in (1, 2):  # One place in the code has an address in each.
        data.mmap2(pid, pid << 32, 0x1000, "/missing")
    for i in range(1, 5000):
        pid, inner = 1 + i % 2, start + 16 * i
        outer = (pid << 32) + i % 7
        data.sample(misc=KERNEL, pid=pid, time=i, ip=inner,
                    chain=[CONTEXT_KERNEL, inner, CONTEXT_USER, outer])
        expected += ["", f"\t{inner:16x} call{i}", f"\t{outer:16x} [unknown]", ""]
    Path("perf.data").write_bytes(data.file())
    text = script(perch, "perf.data", "--kallsyms", "kallsyms", "-F", "ip,sym", "--jobs", jobs)
    assert text.splitlines() == expected


@pytest.mark.threaded
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_fault_in_the_kernel_s_padding_is_not_taken_for_an_interrupt(perch, jobs):
    start, names = 0xFFFFFFFF81000000, ["_text", "__pfx_entered", *["entered"] * 300_000]
    Path("kallsyms").write_text("".join(f"{start + 16 * i:x} T {name}\n"
                                        for i, name in enumerate(names)))
    data = Recording(Event("page-faults", config=2, fields=USUAL | Field.ADDR))
    data.mmap(-1, start, 64, "[kernel.kallsyms]_text", start, misc=KERNEL)
    data.sample(misc=KERNEL, time=1, ip=start, address=start + 31)
    Path("perf.data").write_bytes(data.file())
    text = script(perch, "perf.data", "--kallsyms", "kallsyms", "-F", "addr,ip,sym,symoff",
                  "--jobs", jobs)
    assert text.split()[1] == "__pfx_entered+0xf"


def test_a_mapping_from_before_the_recording_has_its_thread_s_name(perch):
    data = Recording()
    data.comm(7, "demo")
    data.mmap2(7, 0x1000, 0x1000, "/bin/demo")
    data.records[-1] = data.records[-1][:-24] + bytes(24)  # tools leave the trailer empty
    Path("perf.data").write_bytes(data.file())
    assert script(perch, "perf.data", "--show-mmap-events").split()[:2] == ["demo", "0"]


def test_tasks_keep_their_own_mappings_through_fork_exec_exit_and_reuse(perch):
    data, expected = Recording(), []

    def runs(pid, tid, ip, comm, dso):
        data.sample(pid=pid, tid=tid, ip=ip)
        expected.append((comm, tid, dso))

    data.comm(1, "parent")
    data.mmap2(1, 0x1000, 0x1000, "/first")
    data.task(Type.FORK, 2, 1)
    data.mmap2(1, 0x1000, 0x1000, "/second")
    runs(2, 2, 0x1100, "parent", "/first")
    # A thread calls exec(), and so takes over its leader's id.
    data.task(Type.FORK, 2, 2, tid=3)
    data.task(Type.EXIT, 2, 1)
    runs(2, 3, 0x1100, "parent", "/first")
    data.comm(2, "child", is_exec=True)
    data.mmap2(2, 0x5000, 0x1000, "/child")
    runs(2, 2, 0x1100, "child", "[unknown]")
    data.task(Type.EXIT, 2, 1)
    runs(2, 2, 0x5100, "child", "/child")
    for pid in 2, 3:
        data.task(Type.FORK, pid, 1)
        runs(pid, pid, 0x1100, "parent", "/second")
        runs(pid, pid, 0x5100, "parent", "[unknown]")
    Path("perf.data").write_bytes(data.file())
    assert [(s.comm, s.tid, s.frames[0].dso) for s in perch.samples("perf.data")] == expected


@pytest.mark.parametrize("is_former", [False, True])
@pytest.mark.parametrize("start, end", [
    (0x1000, 0x2000), (0x1000, 0x2001), (0x2800, 0x2900), (0x2fff, 0x4000), (0x3000, 0x4000),
    (0x1000, 0x4000), (0x1000, 1 << 64),
])
def test_data_hides_just_the_code_that_it_is_mapped_over(perch, start, end, is_former):
    data, addresses = Recording(Event(fields=USUAL | Field.CALLCHAIN)), [0x2000, 0x2800, 0x2fff]
    data.mmap2(1, 0x2000, 0x1000, "/code")
    if is_former:
        data.comm(1, "next", is_exec=True)
    data.mmap2(1, start, end - start, "/data", protection=PROT_READ)
    for address in addresses:
        data.sample(pid=1, tid=1, ip=1 << 63, misc=KERNEL, chain=[CONTEXT_USER, address])
    Path("perf.data").write_bytes(data.file())
    assert [sample.frames[0].dso for sample in perch.samples("perf.data")] == [
        "[unknown]" if start <= address < end else "/code" for address in addresses]


def test_an_event_that_a_pipe_announces_late_sees_the_data_mapped_before(perch):
    data = Recording(Event("cycles", type=0))
    faults = Event(config=2, fields=USUAL | Field.ADDR, ids=[7])
    data.mmap2(1, 0x3000, 0x1000, "/data", protection=PROT_READ)
    data.sample(ip=0x1000)
    data.records.append(data.frame(Tool.ATTR, data.attr(faults) + data.words(faults.ids)))
    data.sample(faults, ip=0x1000, address=0x3010)
    Path("perf.data").write_bytes(data.pipe())
    assert "3010 (/data)" in script(perch, "perf.data", "-F", "sw:addr,dso")


def test_stacks_stop_at_a_function(perch, each_perf, faults, comparable):
    ours, theirs = (script(tool, faults("-g"), "--no-inline", "--comms", "faults", *OWN,
                           "--stop-bt", "left,right,recurse") for tool in (perch, each_perf))
    assert ours.count("recurse+") == 150 and comparable(ours) == comparable(theirs)


def test_source_lines_follow_their_samples(perch, perf, faults):
    ours, theirs = (script(tool, faults(), "-F", "ip,srccode", "-S", "touch,right,main")
                    for tool in (perch, perf))
    assert "\n|28       \t\tmemory[i * size] = 1;" in ours and ours == theirs


def test_an_address_stands_for_a_symbol(perch, perf, faults):
    address = int(script(perf, faults(), "-F", "ip", "-S", "touch").split()[0], 16)
    for start, length, count in (address, 0, 870), (address - 2, 3, 870), (address - 2, 2, 0):
        words = "-F", "ip", "-S", hex(start), "--addr-range", length
        ours = script(perch, faults(), *words)
        assert ours.count("\n") == count and ours == script(perf, faults(), *words)


def test_each_event_gets_a_file(perch, new_perf, faults):
    def dumps(tool, folder):
        Path(folder).mkdir()
        Path(folder, "in").write_bytes(faults("-e", "minor-faults:u").read_bytes())
        result = tool("script", "-i", "in", "-F", "time,period,event,ip", "--per-event-dump",
                      cwd=folder)
        # perf measures a file before it has flushed it.
        said = re.sub(r"\d+\.\d+ MB", "MB", result.stdout)
        return said, {path.name: path.read_text() for path in Path(folder).glob("*.dump")}

    ours = dumps(perch, "ours")
    assert len(ours[1]) == 2 and ours == dumps(new_perf, "theirs")
    data = Recording(Event("../cpu/x/"))
    data.sample()
    Path("in").write_bytes(data.file())
    perch("script", "-i", "in", "--per-event-dump")
    assert " ../cpu/x/: " in Path("in..._cpu_x_.dump").read_text()


def test_the_output_and_the_records_of_bpf(perch, new_perf):
    data = Recording(Event("bpf-output", 1, 10, USUAL | Field.RAW))
    for raw in b"hello", bytes(range(20)), b"abcd", b"a whole line of text\n", b"a\0b":
        data.sample(raw=raw, time=5)
    data.side_band(Type.KSYMBOL, data.pack("QIHH", 2**64 - 4096, 64, 1, 0) + b"prog\0", time=6)
    data.side_band(Type.BPF_EVENT, data.pack("HHI8x", 1, 0, 7), time=7)
    data.side_band(Type.TEXT_POKE, data.pack("QHH", 2**63, 2, 20) + bytes(range(22)), time=8)
    Path("in").write_bytes(data.file())
    for flag in "--show-bpf-events", "--show-text-poke-events":
        ours = script(perch, "in", flag)
        assert 'BPF string: "hello"' in ours and ours == script(new_perf, "in", flag)


def test_the_order_is_checked_or_left_as_it_is(perch, perf):
    data = Recording()
    for time in 30, 10, 20:
        data.sample(time=time)
    Path("in").write_bytes(data.file())
    for tool in perch, perf:
        result = tool("script", "-i", "in", "-d")
        assert not result.stdout and "Misordered timestamps: 0\n" in result.stderr
        dump = script(tool, "in", "--dump-unsorted-raw-trace")
        assert re.findall(r"^(\d+) .*RECORD_SAMPLE", dump, re.M) == ["30", "10", "20"]


def test_the_cgroup_and_flags_that_change_nothing(perch, new_perf):
    data = Recording(Event("cycles", 0, 0, USUAL | Field.CGROUP | Field.WEIGHT))
    data.side_band(Type.CGROUP, data.words([5]) + b"/my/group\0", time=1)
    for cgroup in 5, 6:
        data.sample(cgroup=cgroup, time=2, weight=3)
    Path("in").write_bytes(data.file())
    words = "-F", "+cgroup,+weight", "--merge-callchains", "--demangle-kernel", "--addr2line", "x"
    ours = script(perch, "in", *words)
    assert " /my/group " in ours and ours == script(new_perf, "in", *words)
