"""perch top, on processes that the tests start. The whole machine is for tests/guest."""

import contextlib
import itertools
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

import probes
import sysfs
from harness import IS_ROOT, WORKLOADS, Program, parse_report, run, start
from perfdata import BRANCH_ANY, BRANCH_COUNTERS, USUAL, Branch, Event, Field, Recording
from tmux import terminal

# For each byte of input, faults pages in the function that it names: exactly, and at once.
PUPPET = r"""
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define POKE(pages) \
    volatile char *at = mmap(0, pages * getpagesize(), 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
    madvise((void *)at, pages * getpagesize(), MADV_NOHUGEPAGE); \
    for (int i = 0; i < pages; i++) at[i * getpagesize()] = 1;
FRAME void apple(void) { POKE(300) }
FRAME void berry(void) { POKE(100) }
FRAME void both(void) { apple(); berry(); }
FRAME void store(volatile char *at) { *at = 1; }
FRAME void generated(long address) {
    char *code = mmap((void *)address, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(code, store, 32);
    __builtin___clear_cache(code, code + 32);
    ((void (*)(char *))code)(mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}
int main(void) {
    for (char c = 0; write(1, "\n", 1) && read(0, &c, 1) == 1;)
        c == 'a' ? apple() : c == 'b' ? berry() : c == '2' ? both() : generated((long)c << 32);
}
"""
FAULTS = "-e page-faults:u -c 1 -n -d 0.05".split()
HYBRID = ("{cpu_core/cpu-cycles/,cpu_core/event=0xc6,umask=0x3,frontend=0x11,"
          "name=frontend_retired_dsb_miss/}")


@pytest.fixture
def puppet(build):
    def obey(command):
        process.stdin.write(command)
        process.stdin.flush()
        for _ in command:
            process.stdout.readline()

    with start(build(PUPPET, "-Wl,-z,now", name="puppet"), stdin=-1) as process:
        process.stdout.readline()
        process.obey = obey
        obey("ab2")
        yield process


def refreshes(top):
    """The text of each."""
    text = ""
    for line in top.stdout:
        if line.startswith("# top, ") and text:
            yield text
            text = ""
        text += line
    yield text


def samples(text):
    return {row["Symbol"][4:]: row["Samples"] for table in parse_report(text) for row in table.rows}


@pytest.mark.threaded
@pytest.mark.parametrize("target", ["-p", "-t"])
def test_with_zeroing_each_sample_is_shown_once(perch, puppet, target):
    with perch.start("top", *FAULTS, "-z", target, puppet.pid) as top:
        texts = refreshes(top)
        seen = [next(texts)]
        # Long enough for the tasks to be described anew.
        for _ in range(20):
            puppet.obey("2")
            seen.append(next(texts))
        puppet.stdin.close()
        seen += texts
        assert top.wait() == 0 and "the target has ended" in top.stderr.read()
    assert [sum(samples(text).get(name, 0) for text in seen)
            for name in ("apple", "berry")] == [6000, 2000]
    assert re.search(r"80\d\d samples, 0.0% lost", seen[-1])


def test_an_event_switches_the_samples_on(perch, puppet):
    """The first fault is counted as one before it is known to be minor, and so is left out."""
    with perch.start("top", *FAULTS, "-e", "minor-faults:u", "--switch-on", "minor-faults:u", "-z",
                     "-p", puppet.pid) as top:
        texts = refreshes(top)
        next(texts)
        puppet.obey("a")
        puppet.stdin.close()
        assert sum(row["Samples"] for text in texts for table in parse_report(text)
                   for row in table.rows if row["Symbol"] == "[.] apple") == 2 * 299


def test_samples_fade_by_an_eighth_and_keep_their_shares(perch, puppet):
    with perch.start("top", *FAULTS, "-p", puppet.pid, "-E", "2") as top:
        texts = refreshes(top)
        next(texts)
        puppet.obey("2222")
        counts = (count for count in map(samples, texts) if "berry" in count)
        series = list(itertools.takewhile(lambda count: count["berry"] > 60, counts))[-8:]
        top.send_signal(signal.SIGINT)
        assert top.wait() == 0
    assert len(series) == 8
    for before, after in itertools.pairwise(series):
        assert list(after) == ["apple", "berry"]
        assert after["apple"] == pytest.approx(before["apple"] * 7 / 8, abs=1)
        assert after["apple"] / after["berry"] == pytest.approx(3, rel=0.1)


@pytest.mark.skipif(not IS_ROOT, reason="sampling the kernel needs root")
@pytest.mark.parametrize("flag, kept", [("-K", "."), ("-U", "k")])
def test_the_kernel_or_user_code_is_hidden(perch: Program, flag: str, kept: str) -> None:
    with start("dd", "if=/dev/zero", "of=/dev/null", "bs=1") as copier, perch.start(
        "top", "-e", "cpu-clock", "-d", "0.1", "-E", "0", "-n", flag, "-p", copier.pid
    ) as top:
        rows = next(table.rows for text in refreshes(top) for table in parse_report(text)
                    if sum(row["Samples"] for row in table.rows) > 100)
    assert {row["Symbol"][1] for row in rows} == {kept}
    assert sum(row["Overhead"] for row in rows) == pytest.approx(100, abs=1)


@pytest.mark.parametrize("words, expected", [
    ("-f 150", r"% +300 +puppet +\[\.\] apple\n\n"),
    ("-H -w 0,0,3", r"% +40\d +pup\n +7[\d.]+% +300 +\[\.\] apple\n +2[\d.]+% +100 +\[\.\] berry"),
    ("--fields sample,sym", r"\n +300  \[\.\] apple\n +100  \[\.\] berry"),
    ("-v", r"300 +/\S+/puppet +0x\w+ +\[\.\] apple"),
    ("-g --no-children --ignore-callees both", r"% +40\d +puppet +\[\.\] both"),
    ("--sym-annotate berry", r"berry in puppet[\s\S]*100\.00 .* (movb|strb)"),
])
def test_flags_that_shape_the_table(perch: Program, puppet: subprocess.Popen, words: str,
                                    expected: str) -> None:
    with perch.start("top", *FAULTS, "-z", "-m", "64M", *words.split(), "-p", puppet.pid) as top:
        texts = refreshes(top)
        next(texts)
        # A refresh may cut a round of faults in two, and then the next round counts.
        for _ in range(20):
            puppet.obey("2")
            if any(re.search(expected, text) for text in itertools.islice(texts, 4)):
                return
    pytest.fail(f"no refresh matches {expected}")


FAULTER = PUPPET.split("int main")[0].replace(
    "] = 1;", "] = 1; munmap((void *)at, pages * getpagesize());", 1) + """
int main(void) {
    for (char *page;; usleep(50000), munmap(page, 4096)) {
        both();
        getcwd(page = mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    }
}
"""
SHARE = r" +[\d.]+% +"


@pytest.mark.skipif(not IS_ROOT, reason="sampling the kernel needs root")
def test_whole_refreshes_are_perfs(as_perf: Program, new_perf: Program, build) -> None:
    """perf refreshes once a second, and only to a terminal, so all of these run together."""
    refreshes = {
        "-K": rf"{SHARE}puppet +\[\.] apple\n{SHARE}puppet +\[\.] berry\n",
        "-U": rf"({SHARE}\S+ +\[k] \S+\n)+",
        "-K --fields sample,sym": r" +\d+  \[\.] apple\n +\d+  \[\.] berry\n",
        "-K -H": rf"{SHARE}puppet *\n   {SHARE}\[\.] apple\n   {SHARE}\[\.] berry\n",
    }
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(start(build(FAULTER, "-w", "-Wl,-z,now", name="puppet")))
        runs = []
        for tool, (flags, rows) in itertools.product((as_perf, new_perf), refreshes.items()):
            ends = [stack.enter_context(open(end, "r+b", 0)) for end in pty.openpty()]
            stack.enter_context(tool.start(
                "top", "--stdio", "-d", 1, "-z", "-e", "page-faults", "-c", 1, "-p", target.pid,
                *flags.split(), stdin=ends[1], stdout=ends[1], env={"PERF_PAGER": "cat"}))
            runs.append((ends[0], rf"-{{79}}\n\n{rows}\n*\033\[H"))
        for screen, expected in runs:
            shown = ""
            while not re.search(expected, re.sub(r"\033\[\d*m|\r", "", shown)):
                assert shown.count("PerfTop") < 60, shown
                assert select.select([screen], [], [], 120)[0], shown
                shown += screen.read(65536).decode()


@pytest.mark.parametrize("flag, expected", [("--switch-on", 0), ("--switch-off", 300)])
def test_an_event_that_never_comes_switches_nothing(perch: Program, puppet: subprocess.Popen,
                                                    flag: str, expected: int) -> None:
    with perch.start("top", *FAULTS, "-e", "alignment-faults:u", "-z", flag, "alignment-faults:u",
                     "-p", puppet.pid) as top:
        texts = refreshes(top)
        next(texts)
        puppet.obey("a")
        puppet.stdin.close()
        assert sum(samples(text).get("apple", 0) for text in texts) == expected
        assert top.wait() == 0


def test_stacks_are_unwound_and_a_closed_pipe_ends_it(perch, truth):
    with start("sh", "-c", f"while {truth()} deep 3; do :; done") as loop, perch.start(
        "top", "-g", "-d", "0.1", "-F", "500", "-s", "comm,sym", "-p", loop.pid
    ) as top:
        for text in refreshes(top):
            if re.search(r"(?s)\[\.\] main\n.*?descend\s+descend\s+descend\s+spin", text):
                break
        top.stdout.close()
        assert top.wait() == -signal.SIGPIPE
    [table] = parse_report(text)
    assert table.symbol("spin")["Command"] == "truth"


def test_lost_samples_are_shown(perch, puppet):
    with perch.start("top", *FAULTS, "-m", "1", "-p", puppet.pid) as top:
        texts = refreshes(top)
        next(texts)
        top.send_signal(signal.SIGSTOP)
        os.waitpid(top.pid, os.WUNTRACED)
        puppet.obey("2222")
        top.send_signal(signal.SIGCONT)
        puppet.stdin.close()
        *_, last = texts
    kept, lost = map(int, re.search(r"(?s)(\d+) samples, .* lost: (\d+)", last).groups())
    assert lost > 1000 and kept + lost == pytest.approx(1600, abs=20)


def test_binaries_that_have_gone_are_let_go(perch, build):
    """They are too large to be copied, so top maps them."""
    with start(build(WORKLOADS / "churn.c"), 20 << 20) as churn, perch.start(
        "top", "-d", "0.02", "-z", "-p", churn.pid
    ) as top:
        first = None
        for text in refreshes(top):
            held = set(re.findall(r"churn-\d+", Path(f"/proc/{top.pid}/maps").read_text()))
            first = first or held
            if first and not first & held and re.search(r"churn-\d+ +\[\.\] visit", text):
                break
        else:
            pytest.fail(top.stderr.read())


def test_debug_data_that_was_closed_gives_old_and_new_names(perch, build):
    source = PUPPET.replace("FRAME void apple", "[[gnu::always_inline]] inline void apple")
    source = source.replace("FRAME void berry", "[[gnu::always_inline]] inline void berry")
    with start(build(source, "-Wl,-z,now"), stdin=-1) as process, perch.start(
        "top", *FAULTS, "-g", "-m", "64M", "-p", process.pid
    ) as top:
        texts = refreshes(top)
        next(texts)
        for key, name in ("a", "apple"), ("b", "berry"), ("a", "apple"):
            process.stdin.write(key)
            process.stdin.flush()
            # Fading leaves some of the samples for longer than this.
            seen = (text for text in itertools.islice(texts, 400) if f"{name} (inlined)" in text)
            assert len(list(itertools.islice(seen, 6))) == 6


def test_a_perf_map_is_read_again_as_it_grows(perch, puppet):
    path = Path(f"/tmp/perf-{puppet.pid}.map")
    with perch.start("top", *FAULTS, "-z", "-p", puppet.pid) as top, path.open("x") as names:
        try:
            texts = refreshes(top)
            next(texts)
            for key, name in ("x", "earlier"), ("y", "later"):
                print(f"{ord(key) << 32:x} 20 {name}", file=names, flush=True)
                puppet.obey(key)
                assert name in samples(next(text for text in texts if "[JIT]" in text))
        finally:
            path.unlink()


@pytest.mark.threaded
def test_the_browser_pauses_annotates_and_outlasts_its_target(perch, puppet):
    with terminal(perch, "top", *FAULTS, "-g", "-m", "64M", "--symbols", "apple,berry", "-d", "0.2",
                  "-p", puppet.pid) as screen:
        screen.until("since the start")
        puppet.obey("a")
        screen.until("apple", "0.0% lost")
        screen.press("f").until("PAUSED")
        puppet.obey("b")
        screen.press("/", "apple", "Enter", "a").until("apple in puppet", "100.00 .* (movb|strb)")
        screen.press("z", "f").until("^# page-faults:u: 0 samples", without="PAUSED")
        screen.press("z", "?").until("Follow a jump")
        screen.press("q")
        puppet.obey("a")
        screen.until("^# page-faults:u: [1-9]")
        puppet.stdin.close()
        screen.until("the target has ended")
        screen.press("q").until(r"\[\.\] apple")
        assert screen.press("q").ended() == 0


def test_a_menu_keeps_to_its_row_while_others_pass_it(perch, puppet):
    with terminal(perch, "top", *FAULTS, "-m", "8M", "-d", "0.5", "-p", puppet.pid) as screen:
        screen.until("since the start")
        puppet.obey("a" * 5)
        screen.until("apple")
        screen.press("m").until("Annotate apple")
        puppet.obey("b" * 30)
        screen.until(r"\] berry\n.*\] apple")
        screen.press("Enter").until("apple in puppet")


def test_a_signal_leaves_the_terminal_as_it_was(perch, puppet):
    with terminal(perch, "top", "-p", puppet.pid) as screen:
        screen.until("f pause")
        os.kill(screen.pid, signal.SIGTERM)
        assert screen.ended() == 128 + signal.SIGTERM


def test_it_asks_for_what_record_asks_for(perch, tmp_path):
    machine = sysfs.make(tmp_path / "sys", "hybrid")
    for words in ["-g"], ["-b", "-F", "99"], ["-e", HYBRID, "-j", "any,counter"]:
        ours, theirs = (perch(command, "--dry-run", "-p", os.getpid(), *words, env=machine).stdout
                        for command in ("top", "record"))
        assert ours and ours == theirs


@pytest.mark.parametrize("has_counters", [True, False])
def test_branch_counters_on_a_hybrid_cpu(perch, build, puppet, tmp_path, has_counters):
    """The command that crashed perf. Each block takes 7 cycles, and logs 1 and 2 events."""
    core = sysfs.MACHINES["hybrid"]["cpu_core"]
    machine = sysfs.make(tmp_path / "sys", "hybrid",
                         {} if has_counters else {"cpu_core": core | {"caps": {"branches": 32}}})
    program = build(PUPPET, "-no-pie", "-static", name="other")
    apple, berry = (int(re.search(rf"(\w+) T {name}", run("nm", program).stdout)[1], 16)
                    for name in ("apple", "berry"))
    data = Recording(*(Event(fields=USUAL | Field.BRANCH_STACK, ids=[0],
                             branch_type=BRANCH_ANY | BRANCH_COUNTERS * has_counters)
                       for _ in range(2)))
    data.mmap2(probes.PID, 0x400000, 1 << 20, str(program), time=1)
    for time in range(2, 302):
        data.sample(pid=probes.PID, time=time, ip=apple, branches=[
            Branch(apple, apple, cycles=7, counters=0b1001)] * 2 + [Branch(berry, apple)])
    Path("records").write_bytes(b"".join(data.records))
    fakes = [build(WORKLOADS / name, "-shared", "-fPIC") for name in ("pmu.c", "ring.c")]
    variables = machine | {"LD_PRELOAD": ":".join(map(str, fakes)),
                           "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    with terminal("env", *(f"{name}={value}" for name, value in variables.items()), perch, "top",
                  "-e", HYBRID, "-j", "any,counter", "-d", "1000", "-p", puppet.pid,
                  width=160) as screen:
        screen.until("since the start")
        puppet.stdin.close()
        screen.until("has ended", r"6[67]\.\d\d% .*apple .*apple +7$",
                     r"3[23]\.\d\d% .*berry .*apple")
        if not has_counters:
            screen.press("i").until("branch_counter_nr")
            screen.press("q")
        text = screen.press("a").until("apple in other")
        assert ("[B] frontend_retired_dsb_miss" in text) == has_counters
        assert re.search(r" 7\.0 +" + r"1\.00 +2\.00 +" * has_counters + f"{apple:x}:", text)
        assert screen.press("q", "q").ended() == 0


@pytest.mark.parametrize("words, cause", [
    (["-d", "0"], "-d"), (["-s", "nothing"], "no sort key"), (["-e", "nothing"], "nothing"),
    (["--tui"], "needs a terminal"), (["--dump-symtab"], "flag of perf top"),
    (["-s", "symbol,weight1"], "no weight1"),
])
def test_bad_flags_get_one_message(perch, puppet, words, cause):
    assert cause in perch.fails("top", "-p", puppet.pid, *words)


def test_a_target_that_is_gone_and_a_full_disk_get_one_message(perch, puppet):
    with open("/dev/full", "w") as full:
        assert "No space left" in perch.fails("top", *FAULTS, "-p", puppet.pid, stdout=full)
    puppet.stdin.close()
    puppet.wait()
    assert str(puppet.pid) in perch.fails("top", "-p", puppet.pid)
