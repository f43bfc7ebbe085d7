"""stat, on programs whose counts are known. Whole CPUs and real counters are tested in a guest."""

import json
import os
import re
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import sysfs
from counting import counts, objects, rows
from harness import IS_ROOT, run, start

GETPPID = "syscalls:sys_enter_getppid"
needs_root = pytest.mark.skipif(not IS_ROOT, reason="tracepoints need root")

# Each operand is a number of writes to `watched`, or "-" to wait for a line and answer it.
WRITER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
volatile long watched = 1, other = 1;
int main(int count, char **words) {
    while (*++words) {
        if (!strcmp(*words, "-")) {
            puts("waiting");
            fflush(stdout);
            getchar();
        }
        for (int left = atoi(*words); left > 0; left--)
            watched = left;
    }
    for (int i = 0; i < 10; i++)
        other = i;
}
"""


@pytest.fixture(scope="module")
def writer(build):
    return build(WRITER, "-no-pie")


@pytest.fixture(scope="module")
def breakpoints(writer):
    symbols = run("nm", writer).stdout
    return [f"mem:0x{re.search(rf'(.*) D {name}', symbols)[1]}/8:w:u"
            for name in ("watched", "other")]


@pytest.fixture(scope="module")
def hits(breakpoints):
    return breakpoints[0]


def step(process):
    """Lets the writer go on to its next wait."""
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "waiting\n"


@needs_root
def test_a_tracepoint_counts_exactly(perch, truth):
    events = f"{GETPPID},syscalls:sys_e*_execve"
    assert counts(perch("stat", "-x,", "-e", events, truth(), "calls", 1234).stderr) == {
        GETPPID: 1234, "syscalls:sys_enter_execve": 0, "syscalls:sys_exit_execve": 1}


@needs_root
def test_a_filter(perch):
    result = perch("stat", "-x,", "-e", "syscalls:sys_enter_write", "--filter", "count == 3",
                   "sh", "-c", "echo a; echo ab; echo cd; echo abc")
    assert list(counts(result.stderr).values()) == [2]
    assert "filter" in perch.fails("stat", "-e", GETPPID, "--filter", "nothing == 1", "true")


@pytest.mark.parametrize("user", [False, True])
def test_a_breakpoint_counts_its_hits(perch, writer, hits, user):
    result = perch("stat", "-x,", "-e", f"{{{hits},{hits}}}", writer, 321, user=user)
    assert [row[0] for row in rows(result.stderr)] == ["321", "321"]


def test_children_count_unless_told_otherwise(perch, writer, hits):
    command = "sh", "-c", f"{writer} 5; {writer} 7; true"
    assert counts(perch("stat", "-x,", "-e", hits, *command).stderr) == {hits: 12}
    assert counts(perch("stat", "-ix,", "-e", hits, *command).stderr) == {hits: 0}


def test_the_default_table(perch):
    text = perch("stat", "-d", "true").stderr
    assert "Performance counter stats for 'true':" in text
    assert re.search(r"[\d.]+ msec task-clock(:u)? +# +[\d.]+ CPUs utilized", text)
    for name in "page-faults", "cycles", "instructions", "branch-misses", "LLC-load-misses":
        assert re.search(rf"(\d|<not supported>|<not counted>) +(cpu_\w+/)?{name}", text)
    assert re.search(r"seconds time elapsed\n\n.*seconds user\n.*seconds sys", text)


@pytest.mark.parametrize("flags", ["", "-r2", "-I100"])
def test_columns_and_keys_are_perfs(perch, perf, flags):
    words = *flags.split(), "-e", "task-clock:u,faults:u", "sleep", 0.15 if "I" in flags else 0
    ours, theirs = (
        [[re.sub(r"^ *[\d.]+|^[KMG](?=/)", "", cell) for cell in row]
         for row in rows(tool("stat", "-x,", *words).stderr)[:2]] for tool in (perch, perf))
    assert ours == theirs and len(ours) == 2
    mine = objects(perch("stat", "-j", *words).stderr)[0]
    other = json.loads(perf("stat", "-j", *words).stderr.splitlines()[0])
    assert list(mine) == list(other)
    assert float(mine["counter-value"]) == pytest.approx(mine["event-runtime"] / 1e6, rel=0.5)


@pytest.mark.parametrize("separator", [",", ";", ".", "\t", "-"])
def test_names_with_separators_parse(perch, separator):
    names = ["software/config=2,period=1/u", 'a;"b"\\.-c']
    words = "-e", f"{names[0]},task-clock/name='{names[1]}'/", "true"
    table = rows(perch("stat", "-x", separator, *words).stderr, separator)
    assert [(row[2], len(row)) for row in table] == [(name, 7) for name in names]
    assert [line["event"] for line in objects(perch("stat", "-j", *words).stderr)] == names


def test_only_the_table_follows_the_locale(perch, writer, hits, tmp_path):
    source = ('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3;3\nEND LC_NUMERIC\n')
    run("localedef", "-c", tmp_path / "comma", input=source, status=None)
    if not (tmp_path / "comma/LC_NUMERIC").exists():
        pytest.skip("localedef cannot make a locale")
    # glibc does not free what it makes of LOCPATH.
    env = {"LOCPATH": tmp_path, "LC_ALL": "comma", "LSAN_OPTIONS": "detect_leaks=0"}
    words = "-e", f"{hits},task-clock", writer, 1234
    assert " 1.234 " in perch("stat", *words, env=env).stderr
    assert " 1234 " in perch("stat", "--no-big-num", *words, env=env).stderr
    assert counts(perch("stat", "-x,", *words, env=env).stderr)[hits] == 1234
    assert objects(perch("stat", "-j", *words, env=env).stderr)[0]["counter-value"] == "1234.000000"


def test_repeats_give_the_mean_and_its_standard_error(perch, writer, hits):
    script = f"echo 100 >> list; exec {writer} $(cat list)"
    [row] = rows(perch("stat", "-x,", "-r3", "-e", hits, "sh", "-c", script).stderr)
    assert (row[0], row[3]) == ("200", f"{100 * 100 / 3**0.5 / 200:.2f}%")


def test_a_run_in_which_the_task_slept_is_part_of_the_mean(perch, writer, hits):
    with start(writer, "-", 60, "-", stdin=PIPE) as target:
        target.stdout.readline()
        pipes = f"/proc/{target.pid}/fd"
        script = f"test -e woken || {{ echo > woken; echo > {pipes}/0; read _ < {pipes}/1; }}"
        result = perch("stat", "-x,", "-r4", "-p", target.pid, "-e", hits, "sh", "-c", script)
    assert counts(result.stderr) == {hits: 15}


def test_intervals_add_up(perch, writer, hits):
    with perch.start("stat", "-x,", "-I", 10, "--summary", "-e", hits, writer, 30, "-", 12,
                     stdin=PIPE) as process:
        assert process.stdout.readline() == "waiting\n"
        early = "".join(process.stderr.readline() for _ in range(3))
        process.stdin.close()
        *intervals, summary = rows(early + process.stderr.read())
    times = [float(row[0]) for row in intervals]
    assert times == sorted(times) and times[2] >= 0.03
    assert sum(int(row[1]) for row in intervals if row[1] != "<not counted>") == 42
    assert summary[:2] == ["summary", "42"]


@pytest.mark.parametrize("flags, lines", [("-I 10 --interval-count 3", 3), ("--timeout 20", 1)])
def test_a_limit_ends_the_command(perch, flags, lines):
    assert len(rows(perch("stat", "-x,", *flags.split(), "-e", "cs", "sleep", 500).stderr)) == lines


def test_a_delay_counts_all_the_rest(perch, writer, hits):
    """The first interval is printed once counting has begun."""
    with perch.start("stat", "-x,", "-D", 20, "-I", 10, "--summary", "-e", hits,
                     writer, "-", 77, stdin=PIPE) as process:
        process.stderr.readline()
        process.stdin.close()
        assert rows(process.stderr.read())[-1][:2] == ["summary", "77"]


def test_a_delay_leaves_the_start_out(perch, writer, hits):
    for delay in 500000, -1:
        result = perch("stat", "-x,", "-D", delay, "-e", f"{hits},duration_time", writer, 5)
        assert set(counts(result.stderr).values()) == {"<not counted>"}


def test_control_counts_only_what_is_enabled(perch, writer, hits):
    (commands, to_perch), (from_perch, answers) = os.pipe(), os.pipe()
    with perch.start("stat", "-x,", "-D", -1, "--control", f"fd:{commands},{answers}", "-e", hits,
                     writer, 1, "-", 20, "-", 300, "-", 4000, "-", stdin=PIPE,
                     pass_fds=(commands, answers)) as process:
        process.stdout.readline()
        for verb in b"enable\n", b"disable\n", b"enable\n":
            os.write(to_perch, verb)
            assert os.read(from_perch, 5) == b"ack\n\0"
            step(process)
        assert counts(process.communicate()[1]) == {hits: 4020}
    for fd in commands, to_perch, from_perch, answers:
        os.close(fd)


@pytest.mark.parametrize("flag", ["-p", "-t"])
def test_attaching(perch, writer, hits, flag):
    with start(writer, 5, "-", 60, "-", stdin=PIPE) as target:
        target.stdout.readline()
        with perch.start("stat", "-x,", "--per-thread", flag, target.pid, "-e", hits,
                         writer, 1000, "-", stdin=PIPE) as process:
            process.stdout.readline()
            step(target)
            [row] = rows(process.communicate()[1])
    assert row[:2] == [f"program-{target.pid}", "60"]


def test_threads_are_shown_apart(perch):
    script = ("import threading as t, time\n"
              "for _ in 1, 2: t.Thread(target=time.sleep, args=[500]).start()\nprint(flush=True)")
    with start(sys.executable, "-c", script) as target:
        target.stdout.readline()
        result = perch("stat", "-j", "--per-thread", "-p", target.pid, "-e", "cs", "true")
        tids = sorted(os.listdir(f"/proc/{target.pid}/task"))
    assert sorted(line["thread"].split("-")[-1] for line in objects(result.stderr)) == tids


def test_interruption_prints_the_counts(perch, writer, hits):
    with perch.start("stat", "-x,", "-e", hits, writer, 8, "-", stdin=PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 128 + signal.SIGINT
        assert counts(process.stderr.read()) == {hits: 8}


def test_tool_events(perch):
    events = "duration_time,user_time,system_time,task-clock"
    found = counts(perch("stat", "-x,", "-e", events, "sleep", 0.05).stderr)
    assert found["duration_time"] >= 50e6 and found["user_time"] + found["system_time"] > 0


def test_units_scales_and_instances(perch, tmp_path):
    """The kernel's software PMU plays two instances of another, and one that it lacks."""
    pmu = {"type": 1, "format": {"event": "config:0-7"},
           "events": {"pages": "event=2", "pages.scale": 0.25, "pages.unit": "KiB"}}
    env = sysfs.make(tmp_path, "", {"soft_0": pmu, "soft_1": pmu, "absent": {"type": 9999}})
    events = "faults:u,soft/pages/u,absent//"
    faults, pages, absent = rows(perch("stat", "-x,", "-e", events, "true", env=env).stderr)
    assert (float(pages[0]), pages[1]) == (int(faults[0]) / 2, "KiB")
    assert absent[0] == "<not supported>"


def test_a_count_that_needs_privilege_is_marked(perch):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) != 2:
        pytest.skip("perf_event_paranoid is not 2")
    text = perch("stat", "sleep", 0.01, user=True).stderr
    assert re.search("<not counted> +context-switches:u +# needs privilege", text)
    assert text.count("perf_event_paranoid") == 1
    switches, faults = rows(perch("stat", "-x,", "-e", "cs,faults", "true", user=True).stderr)
    assert "privilege" in switches[6] and int(faults[0]) > 0


@pytest.fixture
def metrics(tmp_path, breakpoints):
    """Writes a table, in whose formulas A and B count the writer's two variables."""
    env = sysfs.make(tmp_path / "sys", "") | {"PERCH_EVENTS_PATH": "m.json"}
    a, b = (name.replace("/", "\\/") for name in breakpoints)

    def write(*entries, **formulas):
        listed = [*entries, *({"MetricName": name, "MetricExpr": formula, "MetricGroup": "mine"}
                              for name, formula in formulas.items())]
        text = json.dumps(listed, indent=1)
        Path("m.json").write_text(re.sub(r"\b[AB]\b", lambda match: json.dumps(
            a if match[0] == "A" else b)[1:-1], text))
        return env

    return write


def test_metrics_are_computed(perch, writer, metrics):
    env = metrics(ratio="A / B", twice="2 * RATIO", none="A / (B - 10)", safe="d_ratio(A, B - 10)",
                  pick="min(A, B) if A > B & has_event(cs) else 0", later="none + 1",
                  machine="#num_cpus_online * 100 + #num_packages * 10 + source_count(A)",
                  seconds="duration_time > 0 & duration_time < 1000")
    result = perch("stat", "-j", "--metric-only", "-M", "mine", writer, 25, env=env)
    [found] = objects(result.stderr)
    assert {name: value if "<" in value else float(value) for name, value in found.items()} == dict(
        ratio=2.5, twice=5, none="<division by zero>", safe=0, pick=10, later="<division by zero>",
        machine=211, seconds=1)
    table = rows(perch("stat", "-x,", "-M", "ratio,none", writer, 25, env=env).stderr)
    assert [[row[0], *row[5:]] for row in table] == [
        ["25", "2.500000", "ratio"], ["", "<division by zero>", "none"], ["10", "", ""]]


def test_a_metric_has_a_unit_and_a_threshold(perch, writer, metrics):
    env = metrics({"MetricName": "share", "MetricExpr": "A / 200", "ScaleUnit": "100%",
                   "MetricThreshold": "share > 0.2 & tens > 0"}, tens="B")
    for writes, verdict in (50, "bad"), (20, "good"):
        line = objects(perch("stat", "-j", "-M", "share", writer, writes, env=env).stderr)[0]
        assert (float(line["metric-value"]), line["metric-unit"], line["metric-threshold"]) == (
            writes / 2, "%  share", verdict)
    table = perch("stat", "-M", "share", writer, 50, env=env).stderr
    assert re.search(r"# +25.00 %  share +\(over", table)


@pytest.mark.parametrize("formulas, message", [
    (dict(a="b + 1", b="c", c="cs / a"), "circle: a -> b -> c -> a"),
    (dict(a="a"), "circle: a -> a"),
    (dict(a="nothing / cs"), "m.json:2: cannot compute a: there is no event 'nothing'"),
    (dict(a="#nothing"), "no literal #nothing"),
    (dict(a="cs\\,cs"), "not one event"),
    (dict(aa="1"), "did you mean aa?"),
    (dict(a="m0") | {f"m{n}": f"m{n + 1}" for n in range(99)}, "deep"),
])
def test_a_metric_that_cannot_work_is_refused(perch, metrics, formulas, message):
    assert message in perch.fails("stat", "-M", "a", "touch", "ran", env=metrics(**formulas))
    assert not Path("ran").exists()


def test_references_do_not_multiply_the_work(perch, metrics):
    env = metrics(m30="1", **{f"m{n}": " + ".join([f"m{n + 1}"] * 3) for n in range(30)})
    [row] = rows(perch("stat", "-x,", "-M", "m0", "true", env=env).stderr)
    assert float(row[5]) == 3**30


def test_output_files(perch):
    Path("out").write_text("earlier")
    assert "not found" in perch("stat", "-o", "out", "no-such-command", status=127).stderr
    assert Path("out").read_text() == "earlier" and os.listdir() == ["out"]
    for more in [], ["--append"]:
        result = perch("stat", "-x,", "-e", "faults:u", "-o", "out", *more, "sh", "-c", "exit 3",
                       status=3)
        assert not result.stderr
    assert len(rows(Path("out").read_text())) == 2
    assert "faults" in perch("stat", "--log-fd", 1, "true").stdout


@pytest.mark.parametrize("words, message", [
    ("-o /no/such/file", "cannot write"), ("-o /dev/full", "No space"), ("-A", "add -a"),
    ("--per-thread", "add -p"), ("--per-core --per-socket", "one of them"), ("-j -x,", "one of"),
    ("--interval-count 2", "-I"), ("-r2 -I10", "-I"), ("-D soon", "milliseconds"),
    ("--filter x", "-e before it"), ("-e cs --filter x", "for tracepoints"),
    ("-p 2147483647", "no running process"), ("--iostat", "flag of perf"),
    ("--dry-run -C 8000", "not online"), ("--cputype tiny", "no kind of core"),
])
def test_bad_flags(perch, words, message):
    assert message in perch.fails("stat", *words.split(), "--", "true")
