"""Under the name perf, what programs parse is perf's. These are their command lines."""

import ctypes
import os
import platform
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import hardware
from examples import save
from harness import IS_ROOT, PAGE_FAULTS, Program, run, start
from perfdata import BRANCH_ANY, USUAL, Event, Field, Recording

FAULTS = "-e", "page-faults:u", "-c", "1"
PERF2BOLT = Path("/usr/lib/llvm-16/bin/perf2bolt")


def rows(text):
    """The lines without their padding, whose width depends on the rows that are hidden too."""
    return [re.sub(r"(?<=[a-z.])  +|\.{15,}| +$", " ", line) for line in text.splitlines()]


@pytest.mark.parametrize("flags", [
    "", "-c delta", "-c ratio", "-p", "-t ,", "-c delta -p -t ,", "-q", "-o 0 -s symbol", "{third}",
])
def test_diff_has_perfs_columns(as_perf, new_perf, release, flags):
    words = ("diff", "-S", "parse,layout,paint", release(50, 200, 90), release(300, 0, 120),
             *flags.format(third=release(10, 20, 40)).split())
    expected = new_perf(*words).stdout
    assert expected.count("[.]") == 3 and rows(as_perf(*words).stdout) == rows(expected)


def test_the_header_of_a_pipe_has_perfs_date(as_perf, perch, new_perf):
    Path("piped").write_bytes(perch("record", *FAULTS, "-o", "-", "true", text=False).stdout)
    os.utime("piped", (1e9, 1e9))
    theirs, ours, own = (re.findall("# captured on.*", tool("report", "--header-only", "-i",
                                                            "piped").stdout)
                         for tool in (new_perf, as_perf, perch))
    assert theirs and ours == theirs and not own


@pytest.mark.skipif(not IS_ROOT, reason="tracepoints need root")
@pytest.mark.parametrize("suffix", ["/call-graph=fp/", ":k"])
def test_a_tracepoint_is_named_without_its_terms(as_perf, perf, suffix):
    for tool, path in (as_perf, "ours"), (perf, "theirs"):
        tool("record", "-N", "-e", f"sched:sched_process_exec{suffix}", "-o", path, "/bin/true")
    ours, theirs = (perf("evlist", "-i", path).stdout.split()[0] for path in ("ours", "theirs"))
    assert ours == theirs == "sched:sched_process_exec"


def test_the_gate_keeps_its_margins(as_perf, release):
    words = "diff", "--fail-above", "5", release(50, 200, 90), release(300, 0, 120)
    assert "Margin" in as_perf(*words, status=1).stdout


def figures(text):
    """Without the lines of source, which perf does not give their own numbers."""
    return [line for line in text.splitlines() if not re.match(r" +:(?!.*(Disassembly|>:$))", line)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("flags", [
    "", "-n", "--show-total-period", "--asm-raw --no-source", "-P", "--group", "--percent-type "
    "local-hits",
])
def test_annotate_has_perfs_layout(as_perf, new_perf, faults, flags):
    words = "annotate", "--stdio", *flags.split(), "-i", faults("-e", "minor-faults:u"), "touch"
    expected = new_perf(*words).stdout
    assert expected.count("Source code") == 1 + (flags != "--group")
    assert figures(as_perf(*words).stdout) == figures(expected)


def test_annotate_sums_lines_up_on_request(as_perf, perf, faults):
    ours, theirs = (program("annotate", "--stdio", "-l", "-i", faults(), "touch").stdout
                    for program in (as_perf, perf))
    assert ours.partition(" Percent")[0] == theirs.partition(" Percent")[0]
    assert re.findall(r" // .*", ours) == re.findall(r" // .*", theirs) != []


def shape(text):
    """Each line once, with a 9 for each number and the blanks before it."""
    return list(dict.fromkeys(re.sub(r" *\d[\d.]*", "9", line) for line in text.splitlines()))


@pytest.mark.skipif(not IS_ROOT, reason="only root can trace")
def test_the_summary_of_trace_has_perfs_columns(as_perf, perf, build):
    program = build("#include <unistd.h>\nint main(void) { for (int i = 0; i < 500; i++) "
                    'chdir("/no/such"); }', "-w")
    ours, theirs = (each("trace", "-s", "--errno-summary", "-e", "chdir", "--", program).stderr
                    for each in (as_perf, perf))
    assert shape(ours) == shape(theirs) and "\tENOENT: 500\n" in ours
    row, expected = (re.search(r"^   chdir .*", text, re.M)[0] for text in (ours, theirs))
    assert len(row) == len(expected) and row.split()[:3] == expected.split()[:3]
    total, least, mean, most = map(float, row.split()[3:7])
    assert least <= mean <= most and abs(total / 500 - mean) < 0.001 and " 1000 events" in ours


def test_top_has_perfs_heading_and_rows(as_perf, build):
    with start(build("int main(void) { for (;;); }")) as target:
        with as_perf.start("top", "--stdio", "-d", "0.1", "-e", "cpu-clock:u", "-F", "1000", "-p",
                           target.pid) as top:
            lines = []
            while "main" not in "".join(lines[-1:]):
                lines.append(top.stdout.readline() or pytest.fail(top.stderr.read()))
    clear, heading, rule, blank, row = lines[-5:]
    assert (clear, rule, blank) == ("\033[H\033[2J\n", "-" * 79 + "\n", "\n")
    assert re.fullmatch(
        r"   PerfTop: +[1-9]\d* irqs/sec  kernel: 0\.0%  exact:  0\.0% lost: 0/0 drop: 0/0 "
        rf"\[1000Hz cpu-clock:u],  \(target_pid: {target.pid}\)\n", heading)
    assert re.fullmatch(r" +[\d.]+%  program +\[\.] main\n", row)


@pytest.mark.parametrize("flags", ["-o x.data", "-o -", "--timestamp-filename -o x.data"])
def test_record_prints_perfs_lines(as_perf, perf, flags):
    ours, theirs = (program("record", "-N", "--no-bpf-event", *FAULTS, *flags.split(), "true",
                            text=False).stderr.decode() for program in (as_perf, perf))
    assert shape(ours) == shape(theirs)


def test_record_tells_of_compression(as_perf: Program, new_perf: Program) -> None:
    ours, theirs = (tool("record", "-N", "--no-bpf-event", "-z", *FAULTS, "-o", "x.data", "true")
                    .stderr.partition(", compressed")[2] for tool in (as_perf, new_perf))
    assert shape(ours) == shape(theirs) and float(re.search(r"ratio is ([\d.]+)", ours)[1]) > 1


@pytest.mark.parametrize("flags", ["", "--time 0,0.000000004"])
def test_data_convert_prints_perfs_lines(as_perf: Program, new_perf: Program, flags: str) -> None:
    data = Recording()
    for when in range(1, 10):
        data.sample(time=when)
    Path("perf.data").write_bytes(data.file())
    ours, theirs = (re.sub(r"[\d.]+ MB|WARNING.*\n", "", tool(
        "data", "convert", "-f", "-i", "perf.data", "--to-json", "out.json", *flags.split()).stderr)
        for tool in (as_perf, new_perf))
    assert ours == theirs and f"({4 if flags else 9} samples)" in ours


@pytest.mark.parametrize("flags", ["-s symbol", "-s sym", "-H -s dso,symbol", "-s sym --pid 1"])
def test_report_has_perfs_empty_column_and_silence(as_perf: Program, new_perf: Program, release,
                                                   flags: str) -> None:
    words = ("report", "--stdio", "--no-children", "-g", "none", "-i", release(50, 2000, 900),
             "--percent-limit", 20, *flags.split())
    ours, theirs = (tool(*words) for tool in (as_perf, new_perf))
    tables = [re.findall(r"^(?:#.*Overhead| +[\d.]+%).*", each.stdout, re.M)
              for each in (ours, theirs)]
    assert [re.sub(r"(?<=[^#]) +", " ", line).rstrip() for line in tables[0]] == [
        re.sub(r"(?<=[^#]) +", " ", line).rstrip() for line in tables[1]]
    assert tables[0][0].index("Overhead") == tables[1][0].index("Overhead") and not ours.stderr


def test_record_goes_into_a_pipe(as_perf, perch):
    piped = as_perf("record", "-g", *FAULTS, "echo", "hello", text=False)
    assert b"hello" in piped.stderr and not Path("perf.data").exists()
    report = as_perf("report", "-i", "-", "--stdio", input=piped.stdout, text=False)
    assert b" echo " in report.stdout
    as_perf("record", *FAULTS, "true", stdout=subprocess.DEVNULL)
    Path("perf.data").unlink()
    assert not perch("record", *FAULTS, "true").stdout and Path("perf.data").exists()


@pytest.mark.parametrize("line", [
    "script -F pid,event,addr,ip -f -i perf.data",  # perf2bolt goes on only after this one
    "script -F ip,data_src", "script -F ip,weight", "report -i missing",
    "report --stdio -b", "report --stdio -i none.data", "report --nothing", "evlist -Z", "nothing",
    "stat -e nothing true", "record -o x -e nothing true", "stat ./nothing",
])
def test_an_error_starts_in_perfs_words(as_perf, perch, perf, faults, line):
    shutil.copy(faults(), "perf.data")
    if "none.data" in line:
        perf("record", "-N", "--no-bpf-event", "-e", "dummy", "-o", "none.data", "true")
    ours, theirs = (program(*line.split(), status=None) for program in (as_perf, perf))
    words, _, message = ours.stderr.partition("perch: ")
    assert words and words in theirs.stderr and ours.returncode == (theirs.returncode or 255)
    assert perch.fails(*line.split()) == "perch: " + message


def test_asking_for_branches_that_are_not_there_gives_none(as_perf, perf, faults):
    words = "script", "-F", "pid,brstack", "-f", "-i", faults()
    assert as_perf(*words).stdout.split() == perf(*words).stdout.split()


def bolt_profile(reader, program, *flags):
    """The lines that perf2bolt makes of perf.data, with `reader` as its perf."""
    if not PERF2BOLT.exists():
        pytest.skip("perf2bolt is not installed")
    run(PERF2BOLT, *flags, "-p", "perf.data", "-o", "out.fdata", program,
        env={"PATH": f"{reader.path.parent}:{os.environ['PATH']}"})
    return sorted(Path("out.fdata").read_text().splitlines())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_bolt_reads_samples(as_perf, perf, faults):
    as_perf("record", "-N", *FAULTS, "-o", "perf.data", faults.program)
    ours = bolt_profile(as_perf, faults.program, "-nl")
    assert ours == bolt_profile(perf, faults.program, "-nl")
    touches = sum(sample.symbols == ["touch"] for sample in perf.samples("perf.data"))
    assert sum(int(line.split()[3]) for line in ours if " touch" in line) == touches > 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_bolt_reads_branches(as_perf, perf, build):
    program = build(hardware.PROGRAM, "-nostdlib", "-static", "-g0", "-Wl,--build-id=none",
                    suffix=".s")
    data = Recording(Event("cycles", fields=USUAL | Field.BRANCH_STACK, branch_type=BRANCH_ANY))
    data.comm(1, "program")
    data.mmap2(1, hardware.BASE, 0x1000, str(program), 0x1000)
    branches = [hardware.branch("loop", mispredicted=1), *map(hardware.branch, ["return", "call"])]
    for when in range(1, 8):
        data.sample(ip=hardware.BASE + 5, time=when, branches=branches)
    save(data.file(), "perf.data")
    ours = bolt_profile(as_perf, program)
    assert {"1 _start 6 1 work/1 0 0 7", "1 _start d 1 _start 5 7 7"} <= set(ours)
    assert ours == bolt_profile(perf, program)


def test_a_timer_stands_in_for_precise_cycles_without_a_pmu(as_perf, perf):
    if list(Path("/sys/bus/event_source/devices").glob("cpu*")):
        pytest.skip("this machine has a PMU")
    for program in perf, as_perf:
        said = program("record", "-N", "-e", "cycles:up", "-o", "perf.data", "true").stderr
        assert perf("evlist", "-i", "perf.data").stdout.startswith("cpu-clock:u")
    assert "samples cpu-clock instead" in said


def test_the_default_event_serves_a_recording_without_samples(as_perf, perf):
    as_perf("record", "-n", "-o", "perf.data", "true")
    counts = perf("report", "--stats", "-i", "perf.data").stdout
    assert "COMM events" in counts and "SAMPLE events" not in counts


def test_a_number_may_be_in_one_word_with_its_flag(as_perf, perf):
    """As 0x has it."""
    for flags, expected in (["-F 99"], "}: 99,"), (["-c", " 100000", "-m 16"], "}: 100000,"):
        as_perf("record", "-q", *flags, "-g", "-o", "perf.data", "--", "true")
        assert expected in perf("evlist", "-v", "-i", "perf.data").stdout


def test_branch_in_a_call_graph_needs_no_branch_stacks(as_perf, perf, faults):
    """As perfanno has it."""
    words = ("report -g folded,0,caller,srcline,branch,count --no-children --full-source-path "
             "--stdio -i").split()
    for program in as_perf, perf:
        text = program(*words, faults("-g")).stdout
        for count, caller in (400, "left"), (150, "recurse"), (80, "worker"):
            assert re.search(rf"^{count} .*;{caller} /\S+:\d+;touch /.*faults\.c:28\b", text, re.M)
        # It takes all that stands before the path for the function's name.
        text = program(*words, faults("--call-graph", "dwarf,512")).stdout
        assert re.search(r"[ ;]right /\S+:\d+;poke /\S+:28 \(inlined\)$", text, re.M)


@pytest.fixture
def new_names():
    """Gives each name gp.data* that a file has had since the test began, however briefly."""
    libc, created_or_moved_to = ctypes.CDLL(None), 0x180
    with open(libc.inotify_init(), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), b".", created_or_moved_to) >= 0
        yield lambda: {name.decode() for name in re.findall(rb"gp\.data[^\0]*", events.read(65536))}


def test_files_are_switched_by_time_and_by_signal(as_perf, build, new_names):
    """As gProfiler has it. It takes the first gp.data.* that appears, so that must be whole."""
    with start(build("int main(void) { for (;;); }")) as target, as_perf.start(
        "record", "-F", "11", "-g", "-o", "gp.data", "--switch-output=60s,signal",
        "--switch-max-files=1", "-m", "129", "-k", "1", "-p", target.pid,
    ) as recorder:
        while not Path("gp.data").exists():
            assert recorder.poll() is None
            time.sleep(0.01)
        recorder.send_signal(signal.SIGUSR2)
        line = next(line for line in recorder.stderr if "Dump" in line)
        name = re.fullmatch(r"\[ perf record: Dump (gp\.data\.\d{16}) ]\n", line)[1]
        assert [each for each in new_names() if each.startswith("gp.data.")] == [name]
        as_perf("inject", "--jit", "-o", "j.data", "-i", name)
        as_perf("script", "-F", "+pid", "-i", "j.data")


@pytest.fixture
def shipped(perf, build):
    """A recording of a program that is to be deleted. It has no libraries, to pack quickly."""
    program = Path(shutil.copy(build(
        "#include <unistd.h>\nvolatile char a[1 << 16];\n"
        "void touch(void) { a[9999] = 1; _exit(0); }",
        "-static", "-nostartfiles", "-Wl,--build-id,-e,touch"), "shipped")).absolute()
    perf("record", *PAGE_FAULTS, "-c", "1", program)
    Path("there").mkdir()
    return program


def test_archive_makes_the_tar_file_that_perf_reads(as_perf, perf, shipped):
    as_perf("archive")
    shipped.unlink()
    there = {"HOME": Path("there").absolute()}
    assert "touch" not in perf("report", "-i", "perf.data", env=there).stdout
    Path("there/.debug").mkdir(exist_ok=True)
    run("tar", "xf", "perf.data.tar.bz2", "-C", "there/.debug")
    assert "touch" in perf("report", "-i", "perf.data", env=there).stdout


def test_archive_packs_and_unpacks_everything(perch, perf, shipped):
    perch("archive", "--all")
    shipped.unlink()
    path = shutil.move(next(Path().glob("perf.all-*.tar.bz2")), "there")
    assert run("tar", "tf", path).stdout == "perf.data\nperf.symbols.tar.bz2\n"
    Path("there/perf.data").write_text("earlier")
    there = dict(env={"HOME": Path("there").absolute()}, cwd="there")
    perch("archive", "--unpack", **there)
    assert Path("there/perf.data.old").read_text() == "earlier"
    assert "touch" in perf("report", "-i", "perf.data", **there).stdout


def test_another_tar_file_is_not_unpacked(perch):
    Path("notes").touch()
    run("tar", "cjf", "perf.data.tar.bz2", "notes")
    Path("notes").unlink()
    assert "other files" in perch.fails("archive", "--unpack") and not Path("notes").exists()
