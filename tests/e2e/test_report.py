"""perch report, against perf report and programs whose profiles are known."""

import re
import shutil
from collections import Counter
from mmap import PROT_READ
from pathlib import Path

import pytest

from harness import PAGE_FAULTS, WORKLOADS, parse_report
from perfdata import USUAL, Event, Field, Recording

DWARF = ("--call-graph", "dwarf,2048")
TWO_EVENTS = ("-e", "minor-faults/period=7/u")
# Leaves out the start-up's faults, whose rows tie and whose functions have aliases.
LIMIT = ("--percent-limit", "7")


def report(program, recording, *words):
    return program("report", "--stdio", "-i", recording, *words).stdout


def body(output):
    """The headings, rows and graphs. Widths follow the longest name, and so the aliases chosen."""
    lines = []
    for line in output.splitlines():
        if re.match(r"# (Samples|Event count|Overhead|Children)| {1,6}[\d.]+%  ", line):
            # Older perf has an empty column for instructions a cycle.
            lines.append(re.sub(r" (IPC \[IPC Coverage\]|- -)$", "", " ".join(line.split())))
        elif not line.startswith("#") and line.strip():
            # Older perf takes the remainder of a fractal graph for an inlined function.
            lines.append(line.rstrip().replace("[...] (inlined)", "[...]"))
    return lines


def assert_same_as_perf(perch, perf, recording, *words):
    ours, theirs = (body(report(tool, recording, "--no-inline", *words)) for tool in (perch, perf))
    assert any("%" in line for line in ours)
    assert ours == theirs


def counts(perch, recording, heading, *words):
    [table] = perch.report(recording, "-n", "--no-children", "-g", "none", *words)
    total = Counter()
    for row in table.rows:
        total[row[heading]] += row["Samples"]
    return total


def test_the_columns_are_perfs_to_the_byte(perch, perf, faults):
    ours, theirs = (report(tool, faults(), "-n", "-s", "comm,cpu,dso") for tool in (perch, perf))
    # perch leaves out the spaces that perf puts at the end of a row.
    table = re.compile(r"^# Total Lost.*?%.*?(?= *\n)", re.S | re.M)
    assert table.search(ours)[0] == table.search(theirs)[0]


@pytest.mark.parametrize("keys", ["comm", "dso", "symbol", "sym", "comm,dso,symbol", "dso,comm"])
def test_sort_keys_are_perfs(perch, perf, faults, keys):
    words = ("-n", "--sort", keys, *LIMIT)
    assert_same_as_perf(perch, perf, faults(), *words)
    assert_same_as_perf(perch, perf, faults("-g"), *words, "--no-children", "-g", "graph,5")


def test_each_cpu_gets_its_samples(perch, perf, faults):
    assert counts(perch, faults(), "CPU", "--sort", "cpu") == Counter(
        f"{sample.cpu:03}" for sample in perf.samples(faults()))


def test_the_known_faults_are_counted(perch, faults):
    [table] = perch.report(faults(), "-n", "-S", "touch,right")
    found = {(row["Command"], row["Symbol"]): row["Samples"] for row in table.rows}
    # A new thread or process may also fault on its stack and its code there.
    assert found == pytest.approx({
        ("faults", "[.] touch"): 750, ("faults", "[.] right"): 100,
        ("worker", "[.] touch"): 80, ("child", "[.] touch"): 40,
    }, abs=3)


@pytest.mark.parametrize("key", ["pid", "tid"])
def test_pid_and_tid_both_mean_the_thread(perch, perf, faults, key):
    [table] = perch.report(faults(), "-n", "--sort", key)
    found = Counter()
    for row in table.rows:
        found[int(list(row.values())[-1].split(":")[0])] += row["Samples"]
    assert found == Counter(sample.tid for sample in perf.samples(faults()))


def test_a_thread_is_one_row_under_its_last_name(perch, perf):
    perf("record", "-e", "minor-faults:u", "-c1", "-o", "exec.data", "sh", "-c", "exec env true")
    assert len(counts(perch, "exec.data", "Command", "-s", "comm")) == 3
    [thread] = counts(perch, "exec.data", "Pid:Command", "-s", "pid")
    assert thread.endswith(":true")
    assert_same_as_perf(perch, perf, "exec.data", "-n", "-s", "pid")


def test_source_keys_name_the_statement(perch, faults):
    source = (WORKLOADS / "faults.c").read_text()
    line = source[:source.index("/* faults */")].count("\n") + 1
    assert counts(perch, faults(), "Source:Line", "--sort", "srcline")[f"faults.c:{line}"] == 970
    own = counts(perch, faults(), "Shared Object", "--sort", "dso")["faults"]
    assert 970 <= counts(perch, faults(), "Source File", "--sort", "srcfile")["faults.c"] <= own


def test_the_lines_of_a_function_are_one_frame_of_a_call_graph(perch, faults):
    def first_graph(keys):
        text = perch("report", "-i", faults("-g"), "-q", "--no-children", "--no-inline", "-s", keys,
                     "-g", "graph,1,caller").stdout
        return text.split("\n\n")[0].splitlines()[1:]

    assert first_graph("symbol,srcline") == first_graph("symbol")
    assert [line.endswith(" main") for line in first_graph("symbol,srcline")].count(True) == 1


@pytest.mark.parametrize("children", ["--children", "--no-children"])
@pytest.mark.parametrize("graph", [
    "", "none", "graph", "graph,0.5,callee", "graph,20,caller", "fractal", "fractal,5,callee",
    "flat,5,callee", "folded", "folded,5,callee", "folded,5,caller,count",
    "graph,5,caller,period", "callee",
])
def test_call_graphs_are_perfs(perch, perf, faults, children, graph):
    words = ("-g", graph) if graph else ()
    assert_same_as_perf(perch, perf, faults("-g"), children, *words, "--percent-limit", "9")


def test_flat_graphs_count_each_sample_once(perch, perf, faults):
    assert_same_as_perf(perch, perf, faults("-g"), "--no-children", "-g", "flat", "-S", "right")
    # perf adds to a stack the samples of those that go on from it.
    [table] = perch.report(faults("-g"), "--no-inline", "-s", "sym", "-g", "flat,0,caller,count")
    assert [int(line) for line in table.symbol("right").graph if line.strip().isdigit()] == [
        200, 100]


@pytest.mark.parametrize("options", [("-g",), DWARF], ids=str)
def test_children_count_a_recursive_function_once(perch, faults, options):
    [table] = perch.report(faults(*options), "--sort", "symbol", "-g", "none", "--no-inline")
    for name, total, own in [("recurse", 150, 0), ("left", 400, 0), ("right", 300, 100)]:
        row = table.symbol(name)
        assert row["Children"] * table.period / 100 == pytest.approx(total, abs=1.5)
        assert row["Self"] * table.period / 100 == pytest.approx(own, abs=1.5)


@pytest.mark.parametrize("keys", ["comm", "dso", "symbol"])
def test_children_are_perfs(perch, perf, faults, keys):
    assert_same_as_perf(perch, perf, faults("-g"), "--sort", keys, "-g", "none", "-n",
                        "--percent-limit", "9")


def test_inlined_functions_get_rows_of_their_own(perch, faults):
    [table] = perch.report(faults(*DWARF), "--sort", "symbol", "-g", "none")
    assert table.symbol("poke (inlined)")["Children"] * table.period / 100 == pytest.approx(
        970, abs=4)
    assert "poke" not in report(perch, faults(*DWARF), "--no-inline")


def test_the_limit_hides_rows_and_changes_no_share(perch, faults):
    [everything], [limited] = perch.report(faults()), perch.report(faults(), *LIMIT)
    assert limited.rows == [row for row in everything.rows if row["Overhead"] >= 5]
    assert len(limited.rows) < len(everything.rows)
    assert sum(row["Overhead"] for row in everything.rows) == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize("words", [
    "--comms worker", "--comms worker,child", "-c faults", "--dsos faults", "-d faults,libc.so.6",
    "--symbols touch", "-S right,touch", "--pid {pid}", "--tid {tid}", "--cpu {cpu}",
    "--time {start},{end}", "--time 50%/1", "--time 25%-100%", "-c worker -S touch",
])
def test_filters_are_perfs(perch, perf, faults, words):
    samples = perf.samples(faults(), "-F", "+pid", "--ns")
    worker = next(s for s in samples if s.comm == "worker")
    words = words.format(pid=worker.pid, tid=worker.tid, cpu=worker.cpu, start=samples[200].time,
                         end=samples[900].time).split()
    ours, theirs = (tool.report(faults(), "-n", *words) for tool in (perch, perf))

    def own_rows(tables):
        return sorted(sorted(row.items()) for row in tables[0].rows if row["Samples"] >= 30)

    assert ours[0].period == theirs[0].period
    assert own_rows(ours) == own_rows(theirs)


def test_a_list_of_names_may_be_a_file_as_people_save_it(perch, faults):
    Path("names").write_bytes(b"\xef\xbb\xbfworker\r\n\r\nchild\r\n")
    assert set(counts(perch, faults(), "Command", "--comms", "file://names")) == {"worker", "child"}


@pytest.mark.parametrize("separator", [",", ";"])
def test_a_separator_gives_perfs_fields(perch, perf, faults, separator):
    ours, theirs = (
        [[cell.strip() for cell in line.split(separator)]
         for line in report(tool, faults(), "-n", "-t", separator, *LIMIT).splitlines()
         if line.startswith((" ", "# Overhead"))]
        for tool in (perch, perf)
    )
    assert len(ours) >= 4
    assert ours == theirs


def test_each_event_gets_its_table(perch, perf, faults):
    tables = perch.report(faults(*TWO_EVENTS), "-n")
    samples = perf.samples(faults(*TWO_EVENTS))
    assert [table.event for table in tables] == ["page-faults:u", "minor-faults/period=7/u"]
    for table in tables:
        periods = [sample.period for sample in samples if sample.event == table.event]
        assert table.period == sum(periods)
        assert sum(row["Samples"] for row in table.rows) == len(periods)


def test_shares_follow_periods_and_not_counts(perch, perf, truth):
    # With a frequency, the kernel varies the period of page faults from sample to sample.
    perf("record", *PAGE_FAULTS, "-F", "10000", truth(), "calls")
    periods = Counter()
    for sample in perf.samples("perf.data"):
        periods[Path(sample.frames[0].dso).name] += sample.period
    [table] = perch.report("perf.data", "--sort", "dso")
    assert {row["Shared Object"]: row["Overhead"] for row in table.rows} == pytest.approx(
        {dso: 100 * period / sum(periods.values()) for dso, period in periods.items()}, abs=0.01)


def test_the_header_comes_before_the_table_or_alone(perch, faults):
    alone, both = report(perch, faults(), "--header-only"), report(perch, faults(), "--header")
    assert "# cmdline : " in alone and not parse_report(alone)
    assert both.startswith(alone) and parse_report(both) == perch.report(faults())
    assert "sibling" in report(perch, faults(), "--header-only", "-I") and "sibling" not in alone


def test_stats_count_the_records_that_perf_counts(perch, perf, faults):
    ours, theirs = (re.findall(r"(SAMPLE|MMAP2|COMM|FORK|EXIT) events: +(\d+)",
                               report(tool, faults(), "--stats")) for tool in (perch, perf))
    assert len(ours) >= 5
    assert ours == theirs


def test_symfs_finds_a_binary_that_has_moved(perch, perf, faults, tmp_path):
    program = shutil.copy(faults.program, tmp_path)
    perf("record", *PAGE_FAULTS, "-c", "1", program)
    moved = Path(f"root{program}")
    moved.parent.mkdir(parents=True)
    Path(program).rename(moved)
    assert "[.] touch" not in counts(perch, "perf.data", "Symbol")
    assert counts(perch, "perf.data", "Symbol", "--symfs", "root")["[.] touch"] >= 870


def test_kallsyms_names_another_machines_kernel(perch, perf, corpus):
    recording = corpus / "quipper-hw_and_sw-3.4.data"
    mappings = perf("script", "-f", "-i", recording, "--show-mmap-events", "-F", "ip").stdout
    start, anchor = re.search(r"@ (0x\w+)\]: x \[kernel.kallsyms\](\w+)", mappings).groups()
    Path("kallsyms").write_text(
        f"{int(start, 16):x} T {anchor}\nffffffff81019700 T made_up\nffffffff81019800 T next\n")
    table = perch.report(recording, "-n", "--kallsyms", "kallsyms", "--sort", "symbol")[0]
    assert table.symbol("made_up")["Samples"] == sum(
        sample.event == table.event and sample.frames[0].address >> 8 == 0xffffffff810197
        for sample in perf.samples(recording))


@pytest.mark.parametrize("words, culprit", [
    ("--sort comm,symbl", "symbl"), ("--sort typeoff", "typeoff"), ("-g grahp", "grahp"),
    ("--percent-limit much", "much"), ("--percent-limit -1", "-1"),
])
def test_bad_values_are_refused_by_name(perch, faults, words, culprit):
    assert culprit in perch.fails("report", "--stdio", "-i", faults("-g"), *words.split())


@pytest.mark.parametrize("keys", ["dso", "dso,symbol_daddr"])
def test_tied_binaries_are_in_the_order_in_which_any_part_was_first_mapped(perch, keys):
    data = Recording(Event("cpu-clock", fields=USUAL | Field.ADDR))
    data.mmap2(1, 0x3000, 0x1000, "/b", protection=PROT_READ)
    data.mmap2(1, 0x1000, 0x1000, "/a")
    data.mmap2(1, 0x2000, 0x1000, "/b")
    data.sample(ip=0x1000)
    data.sample(ip=0x2000)
    Path("perf.data").write_bytes(data.file())
    rows = perch.report("perf.data", "--sort", keys)[0].rows
    assert [row["Shared Object"] for row in rows] == ["b", "a"]
