"""perch export, against the stacks that perf script prints."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from examples import counting, save
from exports import READERS, exported, load, pprof, rows, summed
from harness import PAGE_FAULTS, WORKLOADS, run
from perfdata import CONTEXT_USER, USUAL, Event, Field, Recording

DWARF = ("--call-graph", "dwarf,2048")
FOLDED = ("export", "--format", "folded")
OF_SAMPLES = ["jsonl", "speedscope", "firefox", "chrome"]
every_format = pytest.mark.parametrize("form", READERS)


def folded(perch, recording, *words):
    lines = perch(*FOLDED, "-i", recording, *words).stdout.splitlines()
    weights = {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}
    assert len(weights) == len(lines), "a stack has two lines"
    return weights


def weight_of(weights, ending):
    return sum(weight for stack, weight in weights.items() if stack.endswith(ending))


@pytest.mark.parametrize("options", [(), ("-g",), ("-g", "-c", "7")], ids=str)
def test_stacks_and_weights_are_those_of_perf_script(perch, perf, faults, options):
    periods, samples = Counter(), Counter()
    for sample in perf.samples(faults(*options), "--no-inline", "-S", "touch,right"):
        stack = ";".join([sample.comm, *reversed(sample.symbols)])
        periods[stack] += sample.period
        samples[stack] += 1
    words = ("--no-inline", "-S", "touch,right")
    assert folded(perch, faults(*options), *words) == periods
    assert folded(perch, faults(*options), *words, "--count") == samples


@pytest.mark.parametrize("options", [("-g",), DWARF], ids=str)
def test_the_known_stacks_are_there_and_no_sample_is_left_out(perch, perf, faults, options):
    weights = folded(perch, faults(*options), "--no-inline")
    assert weight_of(weights, ";main;left;touch") == 400
    assert weight_of(weights, ";main" + ";recurse" * 5 + ";touch") == pytest.approx(150, abs=1)
    assert {stack.split(";")[0] for stack in weights} == {"faults", "worker", "child"}
    assert sum(weights.values()) == len(perf.samples(faults(*options), "-G"))


def test_inlined_functions_are_frames(perch, faults):
    assert weight_of(folded(perch, faults(*DWARF)), ";main;right;poke") == 100


def test_filters_and_the_depth_limit_apply(perch, faults):
    weights = folded(perch, faults("-g"), "--no-inline", "--comms", "worker", "--max-stack", "2")
    assert weights["worker;worker;touch"] == pytest.approx(80, abs=3)
    assert all(stack.startswith("worker;") and stack.count(";") <= 2 for stack in weights)


def test_a_name_cannot_add_frames_or_lines(perch, perf, faults):
    Path("a;b\nc 1").symlink_to(faults.program)
    perf("record", *PAGE_FAULTS, "-c", "1", "./a;b\nc 1")
    weights = folded(perch, "perf.data", "--no-inline")
    assert all(stack.count(";") == 1 for stack in weights)
    assert sum(weights.values()) == perch.report("perf.data")[0].period


def test_the_weights_of_different_events_are_not_added_up(perch, faults):
    recording = faults("-e", "minor-faults/period=7/u")
    weights = folded(perch, recording, "--no-inline", "-S", "right")
    assert 100 in weights.values()


def test_a_file_gets_what_standard_output_would(perch, faults):
    assert perch(*FOLDED, "-i", faults("-g"), "-o", "out").stdout == ""
    assert Path("out").read_text() == perch(*FOLDED, "-i", faults("-g")).stdout


@every_format
def test_a_failure_leaves_an_earlier_output_alone(perch, faults, form):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    Path("out").write_text("earlier")
    words = ("export", "--format", form, "-o", "out", "-i", faults("-g"))
    assert "missing.data" in perch.fails(*words, "-i", "missing.data")
    empty = Recording(Event("page-faults", 1, 2, flags={"exclude_kernel": 1}))
    empty.end_round()
    assert "no samples" in perch.fails(*words, "-i", save(empty.file()))
    assert "too large" in perch.fails(*words, preexec_fn=fill_the_disk)
    assert Path("out").read_text() == "earlier"
    assert sorted(os.listdir()) == ["in.data", "out"]


def test_the_recording_is_never_overwritten(perch, faults):
    run("cp", faults(), "perf.data")
    assert "perf.data" in perch.fails(*FOLDED, "-o", "./perf.data")
    assert Path("perf.data").read_bytes() == faults().read_bytes()


def test_bad_formats_and_outputs_are_refused_by_name(perch, faults):
    message = perch.fails("export", "--format", "foldd", "-i", faults())
    assert "foldd" in message and "folded" in message
    assert "no/such" in perch.fails(*FOLDED, "-i", faults(), "-o", "no/such")


@every_format
def test_every_format_has_the_stacks_of_perf_script(perch, perf, faults, form):
    recording, words = faults("-g", "-c", "7"), ("--no-inline", "-S", "touch,right")
    theirs = perf.samples(recording, *words)
    expected = Counter()
    for sample in theirs:
        expected[tuple(reversed(sample.symbols))] += 1 if form == "firefox" else sample.period
    ours = exported(perch, form, "-i", recording, *words)
    assert summed(ours) == expected
    if form != "folded":
        assert {(each.tid, each.unit) for each in ours} == {(each.tid, "count") for each in theirs}
    if form in OF_SAMPLES:
        assert len(ours) == len(theirs)
    assert summed(exported(perch, form, "-i", recording, "--count", *words)).total() == len(theirs)


@pytest.mark.parametrize("form", list(READERS)[1:])
@pytest.mark.parametrize("words", [(), ("--max-stack", "2", "--comms", "faults,child")], ids=str)
def test_inlined_frames_and_filters_are_the_same_in_every_format(perch, faults, form, words):
    weights = summed(exported(perch, form, "-i", faults(*DWARF), *words))
    assert weights == summed(exported(perch, "folded", "-i", faults(*DWARF), *words))
    assert sum(weights[stack] for stack in weights if stack[-2:] == ("right", "poke")) == 100


@every_format
@pytest.mark.threaded
def test_the_bytes_do_not_depend_on_the_workers(perch, form):
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    for pid in range(1, 4):
        data.mmap2(pid, 0, 0x100000, f"/no/{pid}")
    for n in range(12000):
        chain = [n * 7 % 101 + 1, n % 13 + 1, n // 1500 + 1]
        data.sample(pid=1 + n % 3, time=1 + n // 9, period=1 + n % 5, ip=chain[n % 2],
                    chain=[CONTEXT_USER, *chain, *[9] * 8])
    words = ("export", "--format", form, "-i", save(data.file()), "--jobs")
    assert len({perch(*words, jobs, text=False).stdout for jobs in (1, 2, 5)}) == 1


@every_format
def test_a_clocks_weights_are_exact_nanoseconds(perch, form):
    samples = exported(perch, form, "-i", save(counting().file()))
    assert summed(samples) == {("[demo]",): sum(range(1000, 1040))}
    assert {sample.unit for sample in samples} == {None if form == "folded" else "nanoseconds"}
    if form in OF_SAMPLES:
        assert [sample.weight for sample in samples] == list(range(1000, 1040))
    if form in ("jsonl", "firefox"):
        assert [sample.time - samples[0].time for sample in samples] == list(range(40))


@every_format
def test_samples_without_a_time_a_thread_or_a_stack_count(perch, form):
    data = Recording(Event("cpu-clock", fields=Field.IP | Field.CALLCHAIN, period=5))
    for _ in range(3):
        data.sample(ip=7)
    assert summed(exported(perch, form, "-i", save(data.file()))) == {("[unknown]",): 15}


@every_format
def test_a_filter_that_passes_nothing_gives_a_warning_and_a_valid_file(perch, form):
    result = perch("export", "--format", form, "-i", save(counting().file()), "-c", "x", "-o", "o")
    assert "passes the filters" in result.stderr
    assert list(READERS[form]("o")) == []


@every_format
def test_an_event_is_chosen_by_name(perch, form):
    data = Recording(Event("cpu-clock"), Event("faults", 1, 2))
    for event, period in zip(data.events, (3, 40)):
        data.sample(event, time=period, period=period)
    chosen = exported(perch, form, "-i", save(data.file()), "-e", "faults")
    assert summed(chosen).total() == (1 if form == "firefox" else 40)
    assert summed(exported(perch, form, "-i", "in.data")).total() == (43 if form == "jsonl" else 3)
    assert "cycles" in perch.fails("export", "--format", form, "-i", "in.data", "-e", "cycles")


@pytest.mark.parametrize("form", list(READERS)[1:])
def test_names_stay_text(perch, form):
    data = Recording()
    data.comm(1, b'"]}\\\n\xff')
    data.mmap2(1, 0, 0x1000, b'/no/a"\\\n\xff\xc3\xa9')
    data.sample(ip=1, time=1)
    assert summed(exported(perch, form, "-i", save(data.file()))) == {('[a"\\\\x0a\\xffé]',): 1}


def test_waits_are_nanoseconds_with_their_states(perch):
    data = Recording(Event("wall-clock", config1=0x6c6c6177,
                           fields=USUAL | Field.CALLCHAIN | Field.RAW))
    data.sample(time=1000, period=30, raw=b"\0")
    data.sample(time=2000, period=70, raw=b"\1")
    for form in READERS:
        samples = exported(perch, form, "-i", save(data.file()))
        assert summed(samples) == {("[running]",): 30, ("[wait:sleep]",): 70}
        assert form == "folded" or samples[0].unit == "nanoseconds"
        assert summed(exported(perch, form, "-i", "in.data", "--state", "sleep")).total() == 70
        if form == "jsonl":
            assert load("out")["state"] == "sleep"
        if form == "pprof":
            assert re.search(r"state: Total 70.*\n.*: sleep", pprof("out", "-tags"))


def test_pprof_has_mappings_lines_addresses_and_labels(perch, faults):
    exported(perch, "pprof", "-i", faults(*DWARF))
    assert Path("out").read_bytes()[:2] == b"\x1f\x8b"
    source = (WORKLOADS / "faults.c").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if "/* faults */" in text)
    top = pprof("out", "-top", "-lines", "-tagfocus=comm=worker")
    assert re.search(rf"^ +80 .* poke \S*faults.c:{line} \(inline\)", top, re.M)
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", faults.program).stdout)[1]
    raw = pprof("out", "-raw")
    mapping = re.search(rf"^(\d+): \S+ {faults.program} {build_id} ", raw, re.M)[1]
    locations = re.findall(rf": (0x\w+) M={mapping} poke (\S+)", raw)
    assert locations
    for address, position in locations:
        assert run("addr2line", "-e", faults.program, address).stdout.split()[0] == position


def test_pprof_is_not_written_to_a_terminal(perch, faults):
    with open((ends := pty.openpty())[0]), open(ends[1]) as terminal:
        assert "-o" in perch.fails("export", "--format", "pprof", "-i", faults(), stdout=terminal)


def test_firefox_has_files_lines_and_modules(perch, faults):
    exported(perch, "firefox", "-i", faults(*DWARF))
    shared = load("out")["shared"]
    strings = shared["stringArray"]
    [(number, poke)] = [(number, row) for number, row in enumerate(rows(shared["funcTable"]))
                        if strings[row["name"]] == "poke"]
    assert strings[shared["resourceTable"]["name"][poke["resource"]]] == "faults"
    source = Path(strings[shared["sources"]["filename"][poke["source"]]]).read_text().splitlines()
    assert any("/* faults */" in source[row["line"] - 1]
               for row in rows(shared["frameTable"]) if row["func"] == number)


def test_a_chrome_slice_lasts_as_long_as_its_samples_weigh(perch):
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    for start, name in (0x1000, "/no/main"), (0x2000, "/no/work"):
        data.mmap2(1, start, 0x1000, name)
    for time, chain in (5000, [0x2001]), (6100, [0x2002]), (6900, []), (20000, []):
        data.sample(time=time, period=1000, ip=1, chain=[CONTEXT_USER, *chain, 0x1008])
    exported(perch, "chrome", "-i", save(data.file()))
    assert [f"{event['ph']} {event['name']} {event['ts']}" for event in load("out")["traceEvents"]
            if event["ph"] in "BE"] == ["B [main] 4", "B [work] 4", "E [work] 6", "E [main] 7",
                                        "B [main] 19", "E [main] 20"]


def test_a_chrome_slice_does_not_end_like_the_one_that_begins(perch):
    """speedscope's reader would swap the two."""
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    data.mmap2(1, 0x1000, 0x1000, "/no/work")
    data.sample(time=1000, period=1000, chain=[CONTEXT_USER, 0x1001, 8])
    data.sample(time=2000, period=1000, chain=[CONTEXT_USER, 0x1001])
    exported(perch, "chrome", "-i", save(data.file()))
    assert [(event["ph"], event.get("args")) for event in load("out")["traceEvents"]
            if (event["name"], event["ts"]) == ("[work]", 1)] == [("E", {}), ("B", None)]


def test_jsonl_has_the_fields_of_perf_script(perch, perf, faults):
    lines = map(json.loads, perch("export", "--format", "jsonl", "-i", faults("-g")).stdout
                .splitlines())
    assert [tuple(line[key] for key in "time event comm pid tid cpu weight".split())
            for line in lines] == [
        (int(each.time.replace(".", "")), each.event, each.comm, each.pid, each.tid, each.cpu,
         each.period)
        for each in perf.samples(faults("-g"), "--ns", "-G", "-F", "+pid")]


def test_jsonl_writes_before_its_input_ends(perch):
    data = Recording()
    for time in range(1, 200):
        data.sample(time=time)
        data.records[-1] *= 1000
        data.end_round()
    with perch.start("export", "--format", "jsonl", "-i", "-", stdin=subprocess.PIPE) as process:
        with subprocess.Popen(["cat", save(data.pipe())], stdout=process.stdin) as feeder:
            assert json.loads(process.stdout.readline())["time"] == 1
            feeder.kill()


@pytest.mark.parametrize("form", ["jsonl", "firefox", "chrome"])
def test_formats_of_single_samples_refuse_a_fleets_sums(perch, form):
    message = perch.fails("export", "--format", form, "--from", "unused")
    assert "only sums" in message and "pprof" in message
