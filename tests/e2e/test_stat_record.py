"""stat record and stat report, with perf at the other end, and stat's flags for runs and rows."""

import re
import struct
from pathlib import Path
from subprocess import PIPE

import pytest

import sysfs
from counting import counts, dry_run, objects, rows
from harness import Program
from perfdata import Event, Feature, Field, Recording, Tool

EVENTS = "-e", "task-clock:u,faults:u,duration_time"


def fields(text):
    """Of -x: all but the derived figure, which perf 7 does not print."""
    return [[cell.strip() for cell in row[:-2]] for row in rows(text)]


@pytest.mark.parametrize("flags", [[], ["-I", "20"]], ids=["whole", "intervals"])
def test_each_tool_reports_what_the_other_counted(perch, perf, flags):
    for recorder in perch, perf:
        live = recorder("stat", "-x,", "record", "-operf.data", *EVENTS, *flags, "sleep",
                        0.05).stderr
        assert len(fields(live)) >= 3
        for reader in perch, perf:
            assert fields(reader("stat", "-x,", "report").stderr) == fields(live)
        assert sorted(perch("script").stdout.split("\n")) == sorted(
            perf("script").stdout.split("\n"))


def test_a_report_repeats_the_run_and_names_it(perch, perf):
    live = perch("stat", "record", "-os.data", "-etask-clock:u,faults:u,cycles:u", "true").stderr
    ours, theirs = (tool("stat", "report", "-i", "s.data").stderr.split("\n")
                    for tool in (perch, perf))
    assert ours[1] == theirs[1] and "stat record -os.data" in ours[1]
    assert ours[3:8] == live.split("\n")[3:8] and "elapsed" in ours[7]


def test_pipes(perch, each_perf):
    for recorder, reader in (perch, each_perf), (each_perf, perch), (perch, perch):
        piped = recorder("stat", "record", "-e", "faults:u", "-o", "-", "true", text=False)
        text = reader("stat", "report", "-i", "-", input=piped.stdout, text=False).stderr.decode()
        table = perch("script", "-i", "-", input=piped.stdout, text=False).stdout.decode()
        assert "stats for 'pipe':" in text
        assert re.search(r"(\d+) +faults:u", text)[1] == table.split("\n")[1].split()[2] != "0"
    noisy = perch("stat", "record", "-efaults:u", "-o", "-", "echo", "noise", text=False)
    assert noisy.stderr == b"noise\n" and b"noise\n" not in noisy.stdout


def test_a_pipe_shows_each_interval_as_it_comes(perch):
    with perch.start("stat", "record", "-e", "faults:u", "-I", 10, "-o", "-", "cat",
                     stdin=PIPE) as recorder:
        with perch.start("stat", "report", "-x,", "-i", "-", stdin=recorder.stdout) as reader:
            assert ",faults:u," in reader.stderr.readline()


def test_the_summary_of_a_report_is_that_of_the_run(perch):
    live = perch("stat", "record", "-x,", *EVENTS, "-I", 10, "--summary", "sleep", 0.03).stderr
    assert perch("stat", "report", "-x,", "--summary").stderr == live and "summary," in live


def test_a_failed_start_keeps_the_earlier_file(perch):
    perch("stat", "-o", "log", "record", "--quiet", "true")
    before = Path("perf.data").read_bytes()
    perch.fails("stat", "record", "-efaults:u", "no-such-program")
    assert "replace the recording" in perch.fails("stat", "report", "-o", "perf.data")
    assert Path("perf.data").read_bytes() == before and Path("log").read_text() == ""
    assert "perch stat report" in perch.fails("report")


def machine_file(cpu_map, cpus=(0, 1, 2, 3), mode=1, order="<", reading=None):
    """Two sockets, each a node and an L3 with two cores. CPU n counts 10^n, for half the time."""
    data = Recording(Event("cs", config=3, fields=Field.IDENTIFIER, period=0, read_format=3),
                     order=order)
    halves = ["0-1", "2-3"]
    data.features[Feature.NRCPUS] = data.pack("II", 4, 4)
    data.features[Feature.CPU_TOPOLOGY] = (
        data.counted([data.string(each) for each in halves])
        + data.counted([data.string(each) for each in "0123"])
        + b"".join(data.pack("II", cpu % 2, cpu // 2) for cpu in range(4)))
    data.features[Feature.NUMA_TOPOLOGY] = data.counted(
        [data.pack("IQQ", node, 1, 1) + data.string(each) for node, each in enumerate(halves)])
    data.features[Feature.CACHE] = data.pack("I", 1) + data.counted([
        data.pack("4I", level, 64, 1, 1) + data.string("Unified") + data.string("1K")
        + data.string(each) for level, lists in ((2, "0123"), (3, halves)) for each in lists])
    data.features[Feature.STAT] = b""
    data.add(Tool.THREAD_MAP, data.pack("Qq16x", 1, -1))
    data.add(Tool.CPU_MAP, data.pack(*cpu_map))
    data.add(Tool.STAT_CONFIG, data.words([3, 0, mode, 1, 0, 2, 1]))
    for cpu in cpus:
        data.add(Tool.STAT, reading or data.pack("QII3Q", 100, cpu, 0, 10 ** cpu, 2000, 1000))
    data.add(Tool.STAT_ROUND, data.words([1, 2000]))
    Path("perf.data").write_bytes(data.file())


LIST, MASK, RANGE = ("6H4x", 0, 4, 0, 1, 2, 3), ("3HI6x", 1, 1, 4, 15), ("4H", 2, 0, 0, 3)


@pytest.mark.parametrize("cpu_map, order", [(LIST, "<"), (MASK, ">"), (RANGE, "<")])
@pytest.mark.parametrize("flag, expected", [
    ("-A", "CPU0,2 CPU1,20 CPU2,200 CPU3,2000"),
    ("--per-socket", "S0,2,22 S1,2,2200"),
    ("--per-node", "N0,2,22 N1,2,2200"),
    ("--per-cache", "S0-D0-L3-ID0,2,22 S1-D0-L3-ID2,2,2200"),
    ("--per-cache=l2",
     "S0-D0-L2-ID0,1,2 S0-D0-L2-ID1,1,20 S1-D0-L2-ID2,1,200 S1-D0-L2-ID3,1,2000"),
])
def test_rows_come_from_the_recorded_machine(perch, cpu_map, order, flag, expected):
    machine_file(cpu_map, order=order)
    assert re.findall("(.*),,cs", perch("stat", "report", "-x,", flag).stderr) == expected.split()


def test_the_recorded_rows_are_the_default_as_in_perf(perch, perf):
    machine_file(LIST, mode=7)  # per node, as perf 6.1 numbers it
    ours, theirs = (fields(tool("stat", "-x,", "report").stderr) for tool in (perch, perf))
    assert ours == theirs and ours[1][:3] == ["N1", "2", "2200"]


def test_an_old_file_gives_the_positions_of_cpus(perch):
    machine_file(("4H", 0, 2, 1, 3), cpus=(0, 1))
    assert re.findall("(.*),,cs", perch("stat", "report", "-Ax,").stderr) == ["CPU1,2", "CPU3,20"]


@pytest.mark.parametrize("reading, flag, complaint", [
    (None, "--per-cluster", "does not say"), (None, "--per-cache=L4", "does not say"),
    (None, "--per-thread", "not of threads"), (None, "--per-cache=3", "L1 to L4"),
    (struct.pack("QII3Q", 100, 0, 5, 1, 1, 1), "-A", "does not describe"),
    (struct.pack("QII3Q", 100, 1 << 20, 0, 1, 1, 1), "-A", "does not describe"),
    (struct.pack("QII", 100, 0, 0), "-A", "damaged"),
])
def test_what_a_file_cannot_tell_is_refused(perch, reading, flag, complaint):
    machine_file(LIST, reading=reading)
    assert complaint in perch.fails("stat", "report", flag)


def test_samples_are_no_counts(perch, faults):
    assert "perch report" in perch.fails("stat", "report", "-i", faults())


def test_the_table_of_runs(perch, perf):
    ours, theirs = (tool("stat", "-r3", "--table", "-n", "true").stderr for tool in (perch, perf))
    assert len({re.sub(r"[-+]?\d[\d.]*|#+$|\s", "", text, flags=re.M)
                for text in (ours, theirs)}) == 1
    runs = [(float(time), float(off)) for time, off in re.findall(r"([\d.]+) \((\S+)\) #", ours)]
    mean = float(re.search(r"([\d.]+) \+-", ours)[1])
    assert [time - off for time, off in runs] == pytest.approx([mean] * 3, abs=2e-7)


def test_hooks_surround_each_run_and_are_not_counted(perch, perf):
    words = "stat", "-x,", "-efaults:u", "-r2", "--pre", "echo a", "--post", "echo c", "echo", "b"
    ours, theirs = perch(*words), perf(*words)
    assert ours.stdout == theirs.stdout == "a\nb\nc\n" * 2
    assert counts(ours.stderr)["faults:u"] == pytest.approx(counts(theirs.stderr)["faults:u"], 0.3)
    assert "--pre: 'exit 3' failed" in perch.fails("stat", "--pre", "exit 3", "touch", "ran")
    assert not Path("ran").exists()
    assert "elapsed" in perch.fails("stat", "-efaults:u", "--post", "false", "true")


def test_quiet_and_clear(perch, perf):
    # perf loses the status of a command that ends before perf has begun to wait for it.
    for tool, status in (perch, 1), (perf, None):
        assert tool("stat", "--quiet", "false", status=status).stderr == ""
        result = tool("stat", "-efaults", "-I10", "--interval-clear", "sleep", 0.05)
        clears = (result.stdout + result.stderr).count("\033[H\033[2J")
        assert result.stderr.count("counts unit events") == clears > 0


def test_the_summary_can_lose_its_label(perch, perf):
    for flags, width in ([], 8), (["--no-csv-summary"], 7):
        words = "stat", "-x,", "-efaults:u", "-I1000", "--summary", *flags, "true"
        assert [len(rows(tool(*words).stderr)[-1]) for tool in (perch, perf)] == [width] * 2


def test_zeros_can_be_hidden(perch, new_perf):
    words = "stat", "-x,", "--hide-zero-events", "-e", "emulation-faults:u,faults:u", "true"
    for tool in perch, new_perf:
        assert re.findall(r",([\w-]*faults):u,", tool(*words).stderr) == ["faults"]


@pytest.mark.parametrize("flags", ["--no-affinity", "--bpf-counters --bpf-attr-map /no/where",
                                   "--no-merge", "--hybrid-merge", "--percore-show-thread"])
def test_flags_that_change_nothing_for_a_task(perch, flags):
    assert dry_run(perch, *flags.split()) == dry_run(perch)
    assert counts(perch("stat", "-x,", "-efaults:u", *flags.split(), "true").stderr)["faults:u"] > 9


def test_under_perfs_name_the_words_are_perf_7s(perch, new_perf):
    Path("perf").symlink_to(perch)
    linked = Program(Path("perf").absolute())
    words = "stat", "-x,", "--metric-only", "-M", "page_faults_per_second", "true"
    ours, theirs = (rows(tool(*words).stderr)[-2:] for tool in (linked, new_perf))
    assert ours[0] == theirs[0] and ours[1][1:] == theirs[1][1:] == [""]
    table = linked("stat", "-e", "task-clock,faults", "true").stderr
    clock, faults, rate = map(float, re.search(
        r"([\d.]+) msec.*CPUs utilized  CPUs_utilized\n *(\d+) .*# *([\d.]+) faults/sec",
        table).groups())
    assert rate == pytest.approx(1000 * faults / clock, rel=0.1)
    assert linked("stat", "record", "true", text=False).stdout.startswith(b"PERFILE2")
    machine_file(LIST)
    assert objects(linked("stat", "report", "-j", "--per-node").stderr)[0]["counters"] == 2


def test_the_default_metrics_need_no_tables(perch):
    lines = objects(perch("stat", "-jM", "page_faults_per_second", "true").stderr)
    found = {line["event"].split(":")[0]: line for line in lines}
    faults, clock = (float(found[name]["counter-value"]) for name in ("page-faults", "task-clock"))
    assert max(float(line["metric-value"]) for line in lines) == pytest.approx(
        1000 * faults / clock, rel=1e-4)


def test_one_group_of_all(perch, perf):
    words = "-g", "-e", "faults:u", "-e", "cs:u,task-clock:u"
    assert [event["leader"] for event in dry_run(perch, *words)] == [0, 0, 0]
    leaders = re.findall(r"group_fd (-?\d+)", perf("stat", "-vv", *words, "true").stderr)[-3:]
    assert leaders[0] == "-1" != leaders[1] == leaders[2]


def test_kinds_of_core_merge(perch, build, monkeypatch, tmp_path):
    """The stand-in lets both kinds run all the time, so they have twice the task's time."""
    env = sysfs.make(tmp_path / "sys", "hybrid") | sysfs.stand_in(build, monkeypatch)
    words = "stat", "-j", "-e", "cycles:u,task-clock:u", "true"
    env["TICKING"] = 1
    assert len(objects(perch(*words, env=env).stderr)) == 3
    merged, clock = objects(perch("stat", "--hybrid-merge", *words[1:], env=env).stderr)
    assert merged["event"] == "cycles:u" and merged["pcnt-running"] == 100
    assert float(merged["counter-value"]) / 1e6 == pytest.approx(
        2 * float(clock["counter-value"]), rel=0.2)


def test_one_of_several_pmus(perch, tmp_path):
    env = sysfs.make(tmp_path / "sys", "imx8")
    events = dry_run(perch, "-e", "imx8_ddr/cycles/,cs", "--pmu-filter", "imx8_ddr1", env=env)
    assert [event["type"] for event in events] == [121, 1]
    assert "no PMU 'ddr9'" in perch.fails("stat", "--pmu-filter", "ddr9", "true", env=env)


def test_names_of_libpfm(perch, tmp_path):
    env = sysfs.make(tmp_path / "sys", "skx")
    names = "{INST_RETIRED:ANY_P:u,skx::UOPS_ISSUED:ANY:c=1:i}"
    theirs = "{cpu/event=0xc0/u,cpu/event=0xe,umask=1,cmask=1,inv/}"
    ours = dry_run(perch, "--pfm-events", names, env=env)
    assert [event.pop("name") for event in ours] == names[1:-1].split(",")
    assert ours == [{key: value for key, value in event.items() if key != "name"}
                    for event in dry_run(perch, "-e", theirs, env=env)]
    assert "libpfm4 refuses NO:SUCH" in perch.fails("stat", "--pfm-events", "NO:SUCH", "true")


def test_transactions_and_smis(perch, build, monkeypatch, tmp_path):
    """In the stand-in every event is the task's clock, which gives each ratio a known value."""
    core = sysfs.MACHINES["skx"]["cpu"]
    events = {"cycles-t": "event=1", "cycles-ct": "event=2", "tx-start": "event=3"}
    env = sysfs.make(tmp_path / "sys", "skx", {
        "cpu": core | {"events": core["events"] | events, "freeze_on_smi": 0},
        "msr": {"type": 30, "format": {"event": "config:0-63"},
                "events": {"aperf": "event=1", "smi": "event=4"}},
    }) | sysfs.stand_in(build, monkeypatch) | {"TICKING": 1}
    figures = {line["metric-unit"].split()[-1]: float(line["metric-value"])
               for line in objects(perch("stat", "-jT", "true", env=env).stderr)
               if line["metric-unit"]}
    assert figures == {"tsx_transactional_cycles": pytest.approx(100, abs=20),
                       "tsx_aborted_cycles": pytest.approx(0, abs=20),
                       "tsx_cycles_per_transaction": pytest.approx(1, abs=0.2)}
    switch = tmp_path / "sys/devices/cpu/freeze_on_smi"
    result = perch("stat", "-j", "--smi-cost", "cat", switch, env=env)
    assert (result.stdout, switch.read_text()) == ("1\n", "0\n")
    assert [name.split()[-1] for name in objects(result.stderr)[0]] == ["smi_cycles", "smi_num"]


def test_list_of_one_kind_of_core(perch, tmp_path):
    env = sysfs.make(tmp_path / "sys", "hybrid")
    result = perch("list", "--cputype", "atom", "--debug", "pmu", env=env)
    assert "cpu_atom/" in result.stdout and "cpu_core/" not in result.stdout
    assert "cpu_core has the type 4" in result.stderr


@pytest.mark.parametrize("words, complaint", [
    ("record -r2 true", "leave out -r"), ("--table true", "-r"), ("--per-node true", "add -a"),
    ("-e cs report", "leave out -e"), ("record -b 1 true", "perch does not have"),
    ("--for-each-cgroup / -G / true", "use one of them"),
    ("-I10 --interval-clear -o log true", "terminal"),
])
def test_mistakes(perch, words, complaint):
    assert complaint in perch.fails("stat", *words.split())
