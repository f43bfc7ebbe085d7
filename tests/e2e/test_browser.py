"""report's terminal browser, driven through tmux, against the figures of perf report."""

import os
import re
import signal
import unicodedata
from pathlib import Path

import pytest

from harness import WORKLOADS
from perfdata import CONTEXT_USER, UNWOUND, USUAL, Event, Field, Recording
from tmux import terminal

READY = r"\? help"
NAMES = ["main", "処理する関数", "\x1b]0;owned\a", "long_" * 30 + "end"]


@pytest.fixture
def browse(perch, faults):
    def open_browser(*words, recording=None, **options):
        recording = recording or faults("-g")
        return terminal(perch, "report", "-f", "-i", recording, *words, **options)

    return open_browser


@pytest.fixture
def generated():
    """main calls each other name: from two threads of one name, and for a second event."""
    Path("tmp").mkdir()
    Path("tmp/perf-7.map").write_text(
        "".join(f"{0x1000 * (i + 1):x} 100 {name}\n" for i, name in enumerate(NAMES)))
    data = Recording(*(Event(name, fields=USUAL | Field.CALLCHAIN, max_stack=UNWOUND)
                       for name in ("one", "two")))
    data.mmap2(7, 0x1000, 0x10000, "//anon")
    for tid in 7, 8:
        data.comm(7, "日本語", tid=tid)
    for event, tid, name, count in (0, 7, 1, 5), (0, 8, 2, 3), (0, 8, 3, 2), (1, 7, 0, 1):
        for _ in range(count):
            ip = 0x1000 * (name + 1)
            data.sample(data.events[event], pid=7, tid=tid, time=5, ip=ip,
                        chain=[CONTEXT_USER, ip, 0x1008])
    Path("generated.data").write_bytes(data.file())
    return "generated.data"


def rows(text):
    return [" ".join(line[2:].split()) for line in text.splitlines()
            if re.match(r"[-+ ] {1,5}[\d.]+%  +\S", line)]


def perfs_rows(perf, recording, *words):
    output = perf("report", "--stdio", "-f", "-i", recording, "-q", "-g", "none", *words).stdout
    return [re.sub(" - -$", "", " ".join(line.split())) for line in output.splitlines() if line]


def test_the_rows_are_perfs_under_each_sort(browse, perf, faults):
    def assert_same(heading, count, *words):
        expected = perfs_rows(perf, faults("-g"), "--no-children", *words)[:count]
        assert rows(screen.until(f"Overhead +{heading}$", READY))[:count] == expected

    with browse("--no-children", "--no-inline") as screen:
        assert_same("Command .* Symbol", 3, "-s", "comm,dso,symbol")
        screen.press("s", "End", "Enter", "dso", "Enter")
        assert_same("Shared Object", 1, "-s", "dso")
        screen.press("s", "End", "Up", "Up", "Enter", "n")
        assert_same("Samples +Command", 3, "-n", "-s", "comm")
        screen.press("s", "End", "Enter", "srcline", "Enter").until(r"9\d\d  faults.c:28$")
        screen.press("s", "End", "Enter", "smybol", "Enter").until(r"did you mean symbol\?")
        screen.press("s", "End", "Enter", "trace", "Enter").until("start perch with --sort trace")
        assert screen.press("q").ended() == 0


@pytest.mark.parametrize("name, words", [
    ("quipper-branch-4.14", ["-s", "+mispredict"]), ("quipper-group_desc-4.14", ["-n"]),
    ("quipper-weight_struct", ["--mem-mode"]), ("quipper-callgraph-3.8", ["-s", "pid,dso"]),
])
def test_the_rows_are_those_of_the_text(browse, perch, corpus, name, words):
    path = corpus / f"{name}.data"
    text = perch("report", "-f", "-i", path, "-g", "none", *words).stdout.split("\n\n\n")[0]
    with browse(*words, recording=path) as screen:
        screen.until("sample")
        screen.press("P").until("wrote")
    assert rows(Path("perf.hist.0").read_text()) == rows(text) != []


def test_callees_and_callers_expand_and_collapse(browse, perf, faults):
    [table] = perf.report(faults("-g"), "-g", "none", "--comms", "faults")
    share = {name: f"{table.symbol(name)['Children']:.2f}%" for name in ("left", "right", "main")}
    with browse("--no-inline") as screen:
        screen.until("callees")
        screen.press("/", "] main", "Enter").until(rf"^\+ +{share['main']}", without="touch")
        screen.press("Enter").until(rf"\+ {share['left']} left$", rf"\+ {share['right']} right$")
        screen.press("Down", "+").until(rf"- {share['left']} left\n +touch$")
        screen.press("C").until(r"^\+", without="left")
        screen.press("e").until("(recurse\n +){5}touch")
        screen.press("/", "] touch", "Enter", "c", "E").until(
            "callers", rf"- {share['left']} left\n +main$", "worker$")
        screen.press("P").until("wrote perf.hist.0")
        assert rows(Path("perf.hist.0").read_text()) == rows(screen.text())


def test_an_inlined_function_is_called_by_those_that_hold_it(browse, perf, faults):
    [table] = perf.report(faults("-g"), "-g", "none", "--comms", "faults", "--no-inline")
    with browse("--no-children", "--comms", "faults") as screen:
        screen.until("callers")
        screen.press("Enter").until(
            rf"\] poke \(inlined\)\n +\+ {table.symbol('touch')['Self']:.2f}% touch$")


def test_several_recordings_are_browsed_as_one(browse, perch, faults):
    both = "-i", faults("-g", "-d")

    def assert_as_text(heading, *words):
        text = perch("report", "-f", "-i", faults("-g"), *both, "-g", "none", "-n", *words).stdout
        assert rows(screen.until(f"Samples +{heading}$"))[:6] == rows(text)[:6] != []

    with browse(*both, "-n", "-s", "srcline") as screen:
        assert_as_text("Source:Line", "-s", "srcline")
        screen.press("s", "End", "Enter", "comm,dso", "Enter")
        assert_as_text("Command +Shared Object", "-s", "comm,dso")
        screen.press("s", "End", "Enter", "symbol", "Enter")
        assert_as_text("Symbol", "-s", "symbol")
        screen.press("/", "] touch", "Enter", "c", "Enter")
        callers = screen.until(r" 0 +\[\.\] touch", "% left", "% recurse")
        assert callers.count("% recurse") == 1
        screen.press("a").until("annotate one recording")
        screen.press("t").until(r"(?s)(\d:worker.*){2}")
        screen.press("Enter").until(r"\| thread \d+ faults", r" 0 +\[\.\] touch")
        assert screen.press("q").ended() == 0
    with browse(*both) as screen:
        screen.until(READY)
        screen.press("s", "End", "Enter", "srcline", "Enter").until("with --sort srcline")


def test_zooming_into_a_library_and_a_thread(browse, perf, faults):
    [row] = [row for row in perfs_rows(perf, faults(), "-s", "comm,sym") if "worker [.] to" in row]
    with browse(recording=faults()) as screen:
        screen.until("ld-linux")
        screen.press("d").until(r"\| in faults", without="ld-linux|libc")
        screen.press("d").until("ld-linux")
        screen.press("/", "WORKER", "Enter", "t", "Escape").until(
            r"\| thread \d+ worker", row.split()[0], without="/WORKER|child")
        text = screen.press("F").until(r"(9\d|100)\.\d\d%  worker")
        assert sum(float(row.split("%")[0]) for row in rows(text)) == pytest.approx(100, abs=0.1)
        screen.press("k").until("in the kernel", "No row passes")
        screen.press("Escape").until("touch")
        screen.press("Left").until("child", without=r"\| thread")
        screen.press("Enter").until("Annotate touch", "Zoom into faults")
        screen.press("Down", "Down", "Enter").until(r"\| in faults")
        screen.press("m", "d").until(READY, without=r"\| in faults")


def test_threads_of_one_name_and_events(browse, generated):
    with browse("--symfs", ".", recording=generated) as screen:
        screen.until(r"one' \(1 of 2\): 10 samples")
        screen.press("t").until("all threads named", r"50.00% +7:日本語", r"50.00% +8:日本語")
        screen.press("End", "Enter").until("thread 8", "30.00%", without="処理")
        screen.press("t", "Tab").until(r"two' \(2 of 2\): 1 sample", r"100.00% +100.00% .* main")
        screen.press("BTab", "/", "処理x", "BSpace", "Enter").until("/処理 ", "関数", without="main")


def test_annotating(browse, perf, faults):
    with browse(recording=faults()) as screen:
        screen.until(READY)
        screen.press("a").until("touch in faults", r"/\* faults \*/", r"(100|99)\.\d\d.* movb ")
        screen.press("s", "M").until(r"mov +byte ptr", without=r"/\* faults")
        screen.press("t").until(r" 87\d .* mov")
        screen.press("/", "no such text", "Enter").until("no line holds")
        screen.press("?").until("Follow a jump")
        screen.press("Escape").until(without="Follow a jump")
        screen.press("q").until("Overhead")
        screen.press("s", "End", "Up", "Up", "Enter", "a").until("names a function")
    with browse("--no-inline") as screen:
        screen.until(READY)
        screen.press("/", "] left", "Enter", "a").until("left in faults")
        screen.press("/", "<touch>", "Enter", "Enter").until("touch in faults")
        screen.press("q").until("left in faults")


def test_annotating_with_the_flags_of_annotate(browse, faults):
    Path("moved").mkdir()
    Path("moved/faults.c").write_text((WORKLOADS / "faults.c").read_text().replace("/* f", "/* F"))
    with browse("-M", "intel", "--prefix", "moved", "--prefix-strip", len(WORKLOADS.parts) - 1,
                recording=faults()) as screen:
        screen.until(READY)
        screen.press("a").until(r"/\* Faults \*/", r"mov +byte ptr", "faults.c is newer")
        assert screen.press("q", "q").ended() == 0
        screen.until("perch: warning: moved/faults.c is newer")


def test_the_table_behind_annotate_can_be_sorted(perch, faults):
    with terminal(perch, "annotate", "-f", "-i", faults()) as screen:
        screen.until("touch in faults")
        screen.press("q", "s").until("Sort by")
        screen.press("Down", "Enter").until(r"worker +faults +\[\.\] touch")
        assert screen.press("q").ended() == 0


def columns(text):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def test_wide_and_hostile_names_in_80_columns_and_after_resizing(browse, generated):
    with browse("--symfs", ".", "--full-names", recording=generated, width=80, height=24) as screen:
        text = screen.until(READY, "処理する関数$", r"\\x1b\]0;owned\\x07$", without="long_end")
        lines = [line for line in text.splitlines() if "[.]" in line or "Symbol" in line]
        assert len(lines) == 5
        assert len({columns(re.split(r"\[\.\]|Symbol", line)[0]) for line in lines}) == 1
        assert screen.tmux("display", "-p", "#{pane_title}") != "owned\n"
        screen.press(*["Right"] * 20).until("long_end")
        screen.press(*["Left"] * 20, "?").until("Quit")
        for width, height in (3, 2), (20, 5):
            screen.tmux("resize-window", "-x", width, "-y", height)
            screen.until(r"\A e")
        screen.tmux("resize-window", "-x", 250, "-y", 40)
        screen.press("q").until(r"(long_){30}end", r"\A(.*\n){39}\? help")


@pytest.mark.parametrize("variable, is_coloured", [("NO_COLOR=", True), ("NO_COLOR=1", False)])
def test_colour(perch, faults, variable, is_coloured):
    with terminal("env", variable, perch, "report", "-f", "-i", faults()) as screen:
        screen.until(READY)
        assert bool(re.search(r"\x1b\[3[1-6]m", screen.text("-e"))) == is_coloured


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGQUIT", "SIGHUP", "SIGABRT"])
def test_a_signal_leaves_the_terminal_as_it_was(browse, name):
    with browse() as screen:
        screen.until(READY)
        os.kill(screen.pid, signal.Signals[name])
        assert screen.ended() == 128 + signal.Signals[name]


def test_a_recording_from_a_pipe_and_its_header(browse, faults):
    with browse(recording="-", feed=faults()) as screen:
        screen.until(READY, "touch")
        screen.press("i").until("0.0% lost", "os release")
        assert screen.press("q", "q").ended() == 0


@pytest.mark.parametrize("variable, words, status, expected", [
    ("A=", ["--stdio"], 0, "# Overhead"),
    ("TERM=dumb", [], 0, "(?s)# Overhead.*TERM=dumb"),
    ("TERM=dumb", ["--tui"], 1, "TERM=dumb cannot do; --stdio"),
    ("TERM=nothing", ["--tui"], 1, "does not know the terminal"),
    ("A=", ["-i", "empty.data"], 1, "holds no samples"),
])
def test_where_it_does_not_open(perch, faults, variable, words, status, expected):
    Path("empty.data").write_bytes(Recording().file())
    with terminal("env", variable, perch, "report", "-f", "-i", faults(), "--percent-limit", "5",
                  *words, width=200) as screen:
        assert screen.ended() == status
        screen.until(expected)


def test_piped_output_is_plain_text(perch, faults):
    words = "report", "-f", "-i", faults()
    assert perch(*words).stdout == perch(*words, "--stdio").stdout
    assert "needs a terminal" in perch.fails(*words, "--tui")
