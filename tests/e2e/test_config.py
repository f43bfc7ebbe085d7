"""perf's configuration files, the flags before a command, and the pager."""

import fcntl
import json
import os
import pty
import random
import signal
import termios
import time
from pathlib import Path

import pytest

from harness import IS_ROOT, NOBODY, parse_report

SAVED = """\
# A comment.
[Report]
  Sort_order = "sym, dso" ; another
[call-graph] order=callee # one more
[part "Two"]
\tlong = one \\
two
[tui]
  top =
[report]
  percent-limit = 3
"""


def configure(text):
    path = Path.home() / ".perfconfig"
    path.write_bytes(text.encode())
    return path


def variables(**values):
    """variables(report__sort_order="sym") is the file that sets report.sort_order."""
    names = (name.replace("call_graph", "call-graph").split("__") for name in values)
    configure("".join(f"[{section}]\n{name} = {value}\n"
                      for (section, name), value in zip(names, values.values())))


@pytest.mark.parametrize("words", [
    "-l", "", "--user", "report.sort_order no.such call-graph.order",
])
def test_variables_are_listed_as_perf_lists_them(perch, each_perf, words):
    configure(SAVED)
    expected = each_perf("config", *words.split()).stdout
    assert "=sym, dso" in expected and perch("config", *words.split()).stdout == expected
    configure("\ufeff" + SAVED.replace("\n", "\r\n"))
    assert perch("config", *words.split()).stdout == expected


def test_setting_a_variable_keeps_the_rest_of_the_file(perch, perf):
    path = configure(SAVED)
    path.chmod(0o600)
    perch("config", "report.sort_order=comm", "call-graph.threshold=2", "ui.x= a#b\"\\")
    changed = SAVED.replace('Sort_order = "sym, dso"', "sort_order = comm")
    assert path.read_text() == changed.replace(
        "one more", "one more\n\tthreshold = 2") + '[ui]\n\tx = " a#b\\"\\\\"\n'
    assert path.stat().st_mode & 0o777 == 0o600
    assert perf("config", "ui.x").stdout == perch("config", "ui.x").stdout == 'ui.x= a#b"\\\n'
    for word in "x", "x=1", "a.b=", ".b=1", "a.=1", "a b.c=1":
        assert word.rstrip("=1") in perch.fails("config", word)


def test_each_tool_reads_what_the_other_has_set(perch, perf):
    chance, expected = random.Random(1), {}
    for _ in range(30):
        name = f"{chance.choice('abc')}.{chance.choice('xyz')}"
        expected[name] = chance.choice(["1", "two words", "a,b", "x=y"])
        chance.choice([perch, perch, perf])("config", f"{name}={expected[name]}")
    for program in perch, perf:
        lines = program("config").stdout.splitlines()
        assert dict(line.split("=", 1) for line in lines) == expected


@pytest.mark.parametrize("env", [
    {"PERF_CONFIG": "other"}, {"PERF_CONFIG": "/dev/null"}, {"PERF_CONFIG_NOGLOBAL": 1},
    {"PERF_CONFIG_NOGLOBAL": 0},
])
def test_the_environment_chooses_the_file(perch, perf, env):
    configure(SAVED)
    Path("other").write_text("[a]\nb = c\n")
    ours = perch("config", env=env)
    assert (ours.stdout, ours.stderr) == (perf("config", env=env).stdout, "")


@pytest.mark.parametrize("line", ["[open", "= 1", 'a = "open', "a = \\q", "a b"])
def test_a_bad_line_is_named_and_nothing_is_written_over_it(perch, line):
    path = configure(f"[a]\nx = 1\n{line}\n[b]\ny = 2\n")
    result = perch("config")
    assert result.stdout == "a.x=1\nb.y=2\n" and f"{path}:3: " in result.stderr
    assert perch("config", "a.x=3", status=1) and line in path.read_text()


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_another_user_s_file_is_not_used(perch):
    os.chown(configure(SAVED), NOBODY, NOBODY)
    result = perch("config")
    assert not result.stdout and "another user" in result.stderr


@pytest.mark.parametrize("values, flags", [
    ({"report__sort_order": "dso", "report__children": "off"}, "--sort dso --no-children"),
    ({"report__percent-limit": 20, "hist__percentage": "relative"},
     "--percent-limit 20 --percentage relative"),
    ({"call_graph__print-type": "folded", "call_graph__order": "callee"}, "-g folded,callee"),
    ({"call_graph__threshold": 30, "call_graph__print-limit": 1}, "-g 30,1"),
])
def test_a_variable_of_report_stands_for_its_flag(perch, perf, faults, values, flags):
    words = "report", "--stdio", "-q", "-i", faults("-g"), "--dsos", "faults"
    plain = perch(*words).stdout
    expected = [program(*words, *flags.split()).stdout for program in (perch, perf)]
    variables(**values)
    assert [program(*words).stdout for program in (perch, perf)] == expected
    assert expected[0] != plain
    perch("report", "-i", faults())  # which has no stacks


def test_a_flag_comes_before_a_variable(perch, faults):
    variables(report__sort_order="dso", report__children="false", tui__report="off")
    words = "report", "-i", faults("-g"), "-g", "none"
    row = parse_report(perch(*words, "--children", "-s", "+sym").stdout)[0].rows[0]
    assert list(row) == ["Children", "Self", "Shared Object", "Symbol"]
    assert "--stdio prints plain text, and" not in perch.fails(*words, "--tui")


@pytest.mark.parametrize("values, words, flags", [
    ({"annotate__hide_src_code": "true", "annotate__disassembler_style": "intel",
      "annotate__show_nr_samples": 1}, "annotate touch -i", "--no-source -M intel -n"),
    ({"annotate__show_total_period": "yes"}, "annotate touch -i", "--show-total-period"),
    ({"diff__compute": "ratio", "diff__order": 0}, "diff {}", "-c ratio -o 0"),
    ({"report__skip-empty": "false"}, "report --stats -i", "--no-skip-empty"),
])
def test_a_variable_of_another_command_stands_for_its_flag(perch, faults, values, words, flags):
    words = *words.format(faults("-g")).split(), faults()
    plain, expected = perch(*words).stdout, perch(*words, *flags.split()).stdout
    variables(**values)
    assert perch(*words).stdout == expected != plain


def test_a_variable_takes_the_label_off_the_summary_of_stat(perch, perf):
    for value in "false", "true":
        variables(**{"stat__no-csv-summary": value})
        for program in perch, perf:
            said = program("stat", "-x,", "-efaults:u", "-I1000", "--summary", "true").stderr
            assert ("summary," in said) == (value == "false")


def test_the_way_to_record_stacks_holds_only_for_g(perch):
    def attr(*flags):
        return json.loads(perch("record", "--dry-run", "-e", "cs", *flags, "true").stdout)

    plain, dwarf, chains = attr(), attr("--call-graph", "dwarf,512"), attr("--call-graph", "fp")
    for mode in "dwarf", "DWARF":
        variables(**{"call_graph__record-mode": mode, "call_graph__dump-size": 512})
        assert [attr(), attr("-qg"), attr("-g", "--call-graph", "fp")] == [plain, dwarf, chains]


@pytest.mark.skipif(not IS_ROOT, reason="only root can trace")
def test_the_variables_of_trace_shape_its_lines(perch, perf, build):
    program = build("#include <unistd.h>\nint main(void) { return !fchdir(77); }")
    variables(trace__show_arg_names="no", trace__show_duration="no", trace__show_timestamp="no",
              trace__args_alignment=40)
    ours, theirs = (each("trace", "-e", "fchdir", "--", program).stderr for each in (perch, perf))
    assert "fchdir(77)  " in ours and ours.index("=") == theirs.index("=")
    assert ours.split()[1:] == theirs.split()[1:]


def test_the_cache_can_be_moved_or_turned_off(perch):
    record = "record", "-e", "page-faults:u", "-c", "1", "true"
    for values in {"buildid__dir": "/dev/null"}, {"record__build-id": "no-cache"}:
        variables(**values)
        assert "warning" not in perch(*record).stderr and not (Path.home() / ".debug").exists()
    variables(buildid__dir="~/cache")
    perch("--buildid-dir=given", *record)
    assert Path("given/.build-id").is_dir() and not (Path.home() / "cache").exists()
    perch(*record)
    assert (Path.home() / "cache/.build-id").is_dir()


@pytest.mark.parametrize("name", ["children", "percent-limit", "sort_order"])
def test_a_bad_value_is_refused_with_its_place(perch, faults, name):
    path = configure(f"[report]\n\n{name} = perhaps\n")
    message = perch.fails("report", "-i", faults())
    assert f"{path}:3" in message and f"report.{name}" in message and "perhaps" in message


def test_the_flags_before_a_command(perch, new_perf, faults):
    for flag in new_perf("--list-opts").stdout.split():
        assert flag in perch("--list-opts").stdout or "a flag of perf" in perch.fails(flag)
    for program in perch, new_perf:
        assert program("--exec-path=/x", "version").stdout.count("\n") == 1
        assert program("--exec-path", env={"PERF_EXEC_PATH": "/x"}).stdout == "/x\n"
        assert program("--debug", "verbose=1", "version").stdout == program("-vv").stdout
    assert perch("--debug", "verbose", "evlist", "-i", faults()).stdout == perch(
        "evlist", "-v", "-i", faults()).stdout
    assert "kmaps" in perch.fails("--debug", "kmaps", "version")
    Path("tracing/events/made/up").mkdir(parents=True)
    Path("tracing/events/made/up/id").write_text("7\n")
    assert "made:up" in perch("--debugfs-dir", ".", "list", "tracepoint").stdout


@pytest.fixture
def terminal():
    """The options that give a program a terminal for its output."""
    outer, inner = pty.openpty()
    yield dict(stdout=inner, preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY))
    os.close(outer)
    os.close(inner)


@pytest.mark.parametrize("words, values, pages", [
    ("evlist", {}, True), ("report --stdio", {}, True), ("--no-pager evlist", {}, False),
    ("evlist", {"pager__evlist": "false"}, False), ("-p evlist", {"pager__evlist": "false"}, True),
    ("version", {}, False), ("--paginate version", {}, True),
    ("version", {"pager__version": "on"}, True),
])
def test_text_for_a_terminal_goes_through_the_pager(perch, faults, terminal, words, values, pages):
    variables(**values)
    Path("perf.data").symlink_to(faults())
    env = {"PERF_PAGER": 'sleep 0.02; { echo "$LESS"; cat; } >paged', "PAGER": "false", "LESS": "X"}
    expected = perch(*words.split(), env=env).stdout
    assert not Path("paged").exists()
    perch(*words.split(), env=env, **terminal)
    assert Path("paged").read_text() == "X\n" + expected if pages else not Path("paged").exists()


def test_an_interrupt_waits_for_the_pager(perch, terminal):
    env = {"PERF_PAGER": "cat >/dev/null; touch waiting; until rm go; do sleep 0.01; done"}
    with perch.start("-p", "version", env=env, **terminal) as process:
        while not Path("waiting").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        time.sleep(0.05)
        assert process.poll() is None
        Path("go").touch()
        assert process.wait(30) == -signal.SIGINT and not Path("go").exists()
