"""script -s, -g, -l, record and report: Python scripts, against what they get from perf."""

import ast
import json
import os
import platform
import random
import shutil
import signal
import sqlite3
import struct
import sys
import textwrap
import time
from pathlib import Path

import pytest

import stepping
from examples import save
from harness import WORKLOADS
from perfdata import USUAL, Branch, Event, Field, Recording
from scheduling import Tracepoints, simulate

SCRIPTS = Path("/usr/lib/perf-core/scripts/python")
TABLES = """
    import sys
    perf_db_export_mode = True
    perf_db_export_calls, perf_db_export_callchains = 'calls' in sys.argv, 'chains' in sys.argv
    for name in ('evsel machine thread comm comm_thread dso symbol branch_type sample call_path '
                 'call_return context_switch').split():
        globals()[name + '_table'] = lambda *row, name=name: print(name, *row)
"""
IMPORTS = """
    import os, sys
    sys.path.append(os.environ['PERF_EXEC_PATH'] + '/scripts/python/Perf-Trace-Util/lib/Perf/Trace')
    from perf_trace_context import *
    from Core import *
"""


@pytest.fixture(autouse=True)
def python(monkeypatch):
    monkeypatch.setenv("PERCH_PYTHON", os.environ.get("PERCH_PYTHON", sys.executable))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("PERF_EXEC_PATH", raising=False)


@pytest.fixture
def without_perf(monkeypatch, tmp_path):
    monkeypatch.setenv("PERF_EXEC_PATH", str(tmp_path / "core"))


@pytest.fixture
def newer(new_perf):
    """The newer perf with its own Python, and the folder of its scripts."""
    prefix = new_perf.path.resolve().parent / "root/usr"

    def call(*words):
        return new_perf(*words, env={"PYTHONHOME": prefix,
                                     "PERF_EXEC_PATH": prefix / "lib/perf-core"})

    call.scripts = prefix / "lib/perf-core/scripts/python"
    return call


@pytest.fixture(scope="module")
def program(build):
    """Every frame of its stacks is its own, so perf and perch name them alike."""
    return build(WORKLOADS / "branches.c", *stepping.FLAGS, "-static", "-no-pie", name="branches")


@pytest.fixture(scope="module")
def made(program, new_folder):
    """Samples with most fields, of a process that has a thread, a child and several names."""
    fields = (USUAL | Field.CPU | Field.ADDR | Field.CALLCHAIN | Field.WEIGHT | Field.DATA_SRC
              | Field.PHYS_ADDR | Field.TRANSACTION | Field.BRANCH_STACK)
    data, chance = Recording(Event("cycles", 0, 0, fields)), random.Random(1)
    data.features[7] = data.pack("II", 2, 2)
    start = struct.unpack_from("Q", program.read_bytes(), 24)[0]
    data.comm(7, "first name", is_exec=True, time=1)
    data.mmap(7, start & ~0xFFF, 4096, str(program), start & 0xF000, time=2)
    data.task(7, 7, 7, tid=8, time=3)
    data.task(7, 9, 7, time=4)
    for step in range(60):
        pid, tid = chance.choice([(7, 7), (7, 8), (9, 9)])
        if step % 20 == 19:
            data.comm(pid, f"name;{step}", tid=tid, time=10**9 + step * 10**6 - 1)
        chain = [chance.choice([start + 5, start + 50, start & ~0xFFF | 9, 0x10])
                 for _ in range(chance.randint(1, 4))]
        data.sample(ip=chain[0], pid=pid, tid=tid, time=10**9 + step * 10**6, cpu=step % 2,
                    period=step + 1, chain=[2**64 - 512, *chain], address=2**63 + step, weight=step,
                    data_source=0x68100142, physical=step, transaction=step,
                    branches=[Branch(start + 5, chain[0])])
    path = new_folder() / "made.data"
    path.write_bytes(data.file())
    return path


def write(*parts, name="mine.py"):
    Path(name).write_text("\n".join(map(textwrap.dedent, parts)))
    return name


def both(perch, perf, path, *words):
    ours = perch("script", "-i", path, *words).stdout
    assert ours and ours == perf("script", "-i", path, *words).stdout
    return ours


def test_process_event_gets_what_it_gets_in_perf(perch, newer, made):
    script = write(IMPORTS, """
        def process_event(given):
            given['attr'] = given['attr'][8:48]
            given['sample']['values'] = [value[:2] for value in given['sample']['values']]
            given['more'] = perf_sample_insn(perf_script_context), sys.argv, __name__
            print(given)
    """)
    ours, theirs = (list(map(ast.literal_eval, tool(
        "script", "-i", made, "--no-inline", "-s", script, "a", "-b").stdout.splitlines()))
        for tool in (perch, newer))
    assert len(ours) == 60 and any(each.get("symbol") == "_start" for each in ours)
    for our, their in zip(ours, theirs):
        our["sample"].pop("ins_lat"), their["sample"].pop("ins_lat", None)
        assert {key: our[key] for key in their} == their
        assert {"symbol", "dso"} & set(our) <= set(their)


def test_a_real_program_has_its_known_stacks_lines_and_registers(perch, perf, faults):
    script = write(IMPORTS, """
        def process_event(given):
            if given.get('symbol') == 'touch':
                names = [frame['sym']['name'] for frame in given['callchain'][:3]]
                print(*names, perf_sample_srccode(perf_script_context)[1:],
                      given['uregs'].endswith(f":{given['sample']['ip']:#x} "),
                      given['sample']['addr_dso'], given['sample']['addr'], given['symoff'])
    """)
    counter = "ip" if platform.machine() == "x86_64" else "pc"
    path = faults("-g", "-d", f"--user-regs={counter}")
    ours = perch("script", "-i", path, "-s", script).stdout.splitlines()
    line = (28, "\t\tmemory[i * size] = 1; /* faults */")
    assert sum(each.startswith(f"poke touch left {line} True") for each in ours) == 400
    theirs = perf("script", "-i", path, "--no-inline", "-s", script).stdout.splitlines()
    assert [each.split()[-3:] for each in ours] == [each.split()[-3:] for each in theirs]


def test_what_a_script_changes_or_keeps_is_its_own(perch, made):
    script = write("""
        kept = []
        def process_event(given):
            for frame in given['callchain']:
                frame['ip'] += 1
                if 'sym' in frame:
                    frame['sym']['name'] += '!'
                    kept.append(frame)
        def trace_end():
            print(*sorted({frame['sym']['name'] for frame in kept}))
    """)
    assert perch("script", "-i", made, "--no-inline", "-s", script).stdout == "_start! draw!\n"


def test_a_frame_has_the_address_of_each_process(perch, program):
    data = Recording(Event("cycles", 0, 0, USUAL | Field.CALLCHAIN))
    for pid in 1, 2:
        data.mmap(pid, pid << 20, 4096, str(program), 4096)
    for pid in 1, 2, 1:
        data.sample(ip=pid << 20, pid=pid, chain=[2**64 - 512, pid << 20])
    script = write("def process_event(given): print(given['callchain'][0]['ip'] >> 20)")
    assert perch("script", "-i", save(data.file()), "-s", script).stdout == "1\n2\n1\n"


def odd_tracepoint(**options):
    data = Tracepoints("odd", {"one": [
        ("char", "text[8]", "8s"), ("unsigned long", "words[2]", "16s"), ("long", "from", "q"),
        ("u64", "big", "Q"), ("__data_loc char[]", "path", "I"), ("int", "small", "i"),
    ], "two": [("int", "value", "i")]}, **options)
    for text in b"abc", b"a\x01", b"\xc3\xa9", b"", b"abcdefgh":
        data.fire("one", text, bytes(range(16)), -1, 2**64 - 1, 4 << 16 | 8, 3, pid=5, root_tid=55,
                  time=10**9 + 5, cpu=1)
    data.fire("two", 7, pid=5, time=2 * 10**9)
    data.features[7] = data.pack("II", 2, 2)
    return save(data.file())


@pytest.mark.parametrize("order", "<>")
def test_a_tracepoint_has_its_handler_or_else_trace_unhandled(perch, perf, order):
    script = write(IMPORTS, """
        def odd__one(name, context, *rest):
            print(name, rest, common_pc(context), common_flags(context))
        def trace_unhandled(name, context, fields, given):
            print(name, fields, given['sample']['time'], given['ev_name'])
    """)
    ours = perch("script", "-i", odd_tracepoint(order=order), "-s", script).stdout
    assert ours == perf("script", "-i", odd_tracepoint(), "-s", script).stdout
    assert ours.count("odd__one") == 5 and "'value': 7" in ours


def test_a_handler_may_be_written_as_the_manual_has_it(perch):
    data = Tracepoints("odd", {"two": [("int", "value", "i")]})
    data.fire("two", -7, pid=5)
    script = write("def odd__two(name, context, cpu, s, ns, pid, comm, value): print(pid, value)")
    assert perch("script", "-s", script, input=data.pipe(), text=False).stdout == b"5 -7\n"


@pytest.mark.parametrize("recording", [odd_tracepoint, lambda: save(simulate(1, 20)[0].file())])
def test_a_generated_script_prints_what_perfs_does(perch, perf, recording, monkeypatch):
    path = recording()
    perf("script", "-i", path, "-g", "python")
    Path("theirs.py").write_text(Path("perf-script.py").read_text().replace(" from,", " from_,"))
    assert "perf-script.py" in perch("script", "-i", path, "-g", "python").stderr

    def events(tool, script):
        lines = tool("script", "-i", path, "-s", script).stdout.splitlines()
        return [line for line in lines if not line.startswith("Sample:")]

    theirs = events(perf, "theirs.py")
    monkeypatch.setenv("PERF_EXEC_PATH", "/nowhere")
    assert len(theirs) > 10 and events(perch, "perf-script.py") == theirs


def test_names_from_a_recording_become_no_code(perch, made):
    data = Tracepoints("x():pass\nprint('run')#", {"two": [("int", "value", "i")]})
    data.comm(5, "a\udcff'é".encode(errors="surrogateescape"))
    data.fire("two", 7, pid=5)
    path = save(data.file())
    perch("script", "-i", path, "-g", "out.py")
    assert "run" not in Path("out.py").read_text()
    assert "common_comm=a\udcff'é " in perch("script", "-i", path, "-s", "out.py").stdout
    perch("script", "-i", made, "-g", "out.py")
    assert perch("script", "-i", made, "-s", "out.py").stdout.count("param_dict") == 60


def test_perchs_own_modules_serve_where_perf_is_not_installed(perch, without_perf):
    script = write(IMPORTS, """
        from EventClass import *
        from Util import *
        def trace_begin():
            counts = autodict()
            counts['a']['b'] = 1
            print(counts['a']['b'], avg(7, 2), nsecs(1, 5), nsecs_secs(10**9 + 5),
                  nsecs_nsecs(10**9 + 5), nsecs_str(10**9 + 5), syscall_name(0), syscall_name(9999),
                  strerror(-2), taskState(2), trace_flag_str(9), perf_config_get('no.such'))
    """)
    assert perch("script", "-i", odd_tracepoint(), "-s", script).stdout == (
        "1 3.5 1000000005 1 5     1.000000005 read 9999 ENOENT D IRQS_OFF | HARDIRQ None\n")


def test_a_script_reads_the_configuration(perch, newer, made, monkeypatch):
    monkeypatch.setenv("PERF_CONFIG", write("[mine]\nword = two words\n", name="config"))
    script = write(IMPORTS, "print(perf_config_get('mine.word'), perf_config_get('mine.other'))")
    assert both(perch, newer, made, "-s", script) == "two words None\n"


@pytest.mark.parametrize("words", [(), ("--", "--include-pid", "--include-tid")])
def test_stackcollapse(perch, perf, made, words):
    output = both(perch, perf, made, "--no-inline", "-s", SCRIPTS / "stackcollapse.py", *words)
    assert sum(int(line.split()[-1]) for line in output.splitlines()) == 60


@pytest.mark.parametrize("name, words", [
    ("flamegraph", ("-f", "json", "-o")), ("gecko", ("--save-only",)),
])
def test_flamegraph_and_gecko(perch, newer, made, name, words):
    for tool, output in (perch, "ours.json"), (newer, "theirs.json"):
        tool("script", "-i", made, "--no-inline", "-s", newer.scripts / f"{name}.py", "--", *words,
             output)
    assert "_start" in Path("ours.json").read_text()
    assert Path("ours.json").read_text() == Path("theirs.json").read_text()


def test_syscall_counts(perch, perf):
    data = Tracepoints("raw_syscalls", {
        "sys_enter": [("long", "id", "q"), ("unsigned long", "args[6]", "48s")]})
    for number in 0, 1, 1, 3, 3, 3:
        data.fire("sys_enter", number, b"", pid=5)
    output = both(perch, perf, save(data.file()), "-s", SCRIPTS / "syscall-counts.py")
    assert [line.split()[-1] for line in output.splitlines()[-3:]] == ["3", "2", "1"]


def test_task_analyzer_by_name(perch, newer, monkeypatch):
    save(simulate(2, 100)[0].file(), "perf.data")
    theirs = newer("script", "-s", newer.scripts / "task-analyzer.py", "--", "--summary").stdout
    monkeypatch.setenv("PERF_EXEC_PATH", str(newer.scripts.parents[1]))
    assert perch("script", "report", "task-analyzer", "--summary").stdout == theirs
    assert "task3" in theirs


def test_export_to_sqlite(perch, perf, made):
    def rows(tool, name):
        tool("script", "-i", made, "--no-inline", "-s", SCRIPTS / "export-to-sqlite.py", name,
             "all", "calls", "callchains")
        return list(sqlite3.connect(name).iterdump())

    ours = rows(perch, "ours.db")
    assert sum('INTO "samples"' in row for row in ours) == 61 and ours == rows(perf, "theirs.db")


def test_switches_go_to_their_handler_or_their_table(perch, perf, faults):
    path = faults("--switch-events")
    script = write("def context_switch(*row): print(row[:9])")
    assert "True" in both(perch, perf, path, "-s", script)
    script = write(TABLES)
    ours, theirs = ([row for row in tool("script", "-i", path, "-s", script).stdout.split("\n")
                     if row.startswith(("co", "thread"))] for tool in (perch, perf))
    assert any(row.startswith("context_switch") for row in ours) and ours == theirs


@pytest.mark.skipif(platform.machine() != "x86_64", reason="single-steps x86-64 code")
def test_the_calls_of_a_trace(perch, perf, program):
    trace = stepping.bts_of(stepping.steps_of(program))
    path = save(stepping.Traced().launch(program).piece(trace).file())
    script = write(TABLES, """
        from perf_trace_context import *
        def trace_begin(): perf_set_itrace_options(perf_script_context, 'b')
    """)
    ours, theirs = ([row.split()[:25] for row in tool(
        "script", "-i", path, "-s", script, "calls").stdout.splitlines() if row[:4] != "comm"]
        for tool in (perch, perf))
    assert sum(row[0] == "call_return" for row in ours) > 100 and ours == theirs


@pytest.mark.parametrize("code, status, message", [
    ("def process_event(given):\n  print('one')\n  1 / 0", 1, 'line 3, in process_event'),
    ("def trace_begin(): {}['key']", 1, "KeyError"),
    ("def process_event(given): pass\ndef process_event(): pass", 1, "TypeError"),
    ("def broken(", 1, "SyntaxError"),
    ("def process_event(given): raise SystemExit(3)", 3, ""),
    ("def process_event(given): raise SystemExit", 0, ""),
    ("import os\ndef process_event(given): os.kill(os.getpid(), 9)", 137, "Python died"),
])
def test_a_script_that_fails_stops_the_run(perch, faults, code, status, message):
    script = write(code, "def trace_end(): print('end')")
    result = perch("script", "-i", faults("-g"), "-s", script, status=status)
    assert message in result.stderr and bool(message) == bool(result.stderr)
    assert result.stdout in ("", "one\n") and "perch host" not in result.stderr


def test_an_error_in_trace_end_fails_too(perch, made):
    result = perch("script", "-i", made, "-s", write("def trace_end(): 1 / 0"), status=1)
    assert result.stderr.startswith("Traceback") and "ZeroDivisionError" in result.stderr


def test_a_closed_output_ends_it_quietly(perch, faults):
    script = write("def process_event(given): print('x' * 5000)")
    with perch.start("script", "-i", faults("-g"), "-s", script) as process:
        process.stdout.close()
        assert process.stderr.read() == "" and process.wait() == -signal.SIGPIPE


def test_refusals(perch, made, without_perf):
    for words in ("-s", "a.pl"), ("-s", "perl:a"), ("-g", "perl"):
        assert "Perl" in perch.fails("script", "-i", made, *words)
    assert "absent.py" in perch.fails("script", "-i", made, "-s", "absent.py")
    assert "language" in perch.fails("script", "-i", made, "-s", "a.rb")
    assert "script -l" in perch.fails("script", "report", "nothing")
    assert "script -l" in perch.fails("script", "report")
    assert "Perl" in perch.fails("script", "report", "rwtop",
                                 env={"PERF_EXEC_PATH": SCRIPTS.parents[1]})
    assert "PERCH_PYTHON" in perch.fails("script", "-i", made, "-s", write(""),
                                         env={"PERCH_PYTHON": "/no/python"})


def test_no_file_of_the_current_folder_stands_in_for_a_module_of_the_host(perch, made):
    for name in "pickle", "struct", "database", "perf_trace_context":
        write("raise SystemExit('it ran')", name=f"{name}.py")
    Path("elsewhere").mkdir()
    script = write(TABLES, name="elsewhere/mine")
    assert "sample 60 " in perch("script", "-i", made, "-s", f"python:{script}").stdout


def test_the_list_has_perfs_python_scripts(perch, perf):
    ours, theirs = (set(tool("script", "-l").stdout.splitlines()) for tool in (perch, perf))
    names = {path.name.removesuffix("-report") for path in SCRIPTS.glob("bin/*-report")}
    assert {line for line in theirs if line.split()[0] in names} < ours
    assert {line.split()[0] for line in ours} == names | {"List", "gecko"}


def test_stand_ins_use_perchs_exports(perch, faults, without_perf):
    perch("script", "record", "stackcollapse", "-N", "-e", "page-faults:u", "-c", "1", "-m", "4M",
          "--call-graph", "fp", "--", faults.program)
    folded = perch("script", "report", "stackcollapse").stdout
    assert "main;left;touch;poke 400\n" in folded.replace("_[i]", "")
    shutil.move("perf.data", "it's.data")
    perch("script", "-i", "it's.data", "report", "gecko", "--save-only", "g.json")
    assert json.loads(Path("g.json").read_text())["threads"]
    perch("script", "report", "flamegraph", "-i", "it's.data")
    assert Path("flamegraph.html").read_text().lower().startswith("<!doctype html")


@pytest.fixture
def counting(without_perf):
    """A script by the name of `count`, which has one argument."""
    Path("core/scripts/python/bin").mkdir(parents=True)
    write('perf record -N -e page-faults:u -c 1 -m 4M "$@"',
          name="core/scripts/python/bin/count-record")
    write('# args: <function>\nperf script -s count.py "$@"',
          name="core/scripts/python/bin/count-report")
    write("""
        import sys
        found = []
        def trace_begin(): print('begun')
        def process_event(given): found.append(given.get('symbol'))
        def trace_end(): print(found.count(sys.argv[1]))
    """, name="core/scripts/python/count.py")


def test_a_script_records_and_reports_at_once(perch, faults, counting):
    assert perch("script", "count", "touch", "--", faults.program).stdout == "begun\n870\n"
    assert not Path("perf.data").exists()


def test_ctrl_c_ends_the_recording_and_the_script_reports(perch, faults, counting):
    with perch.start("script", "count", "touch", "--", "sh", "-c",
                     f"{faults.program}; : >done; exec sleep 100") as process:
        assert process.stdout.readline() == "begun\n"
        while not Path("done").exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read() == "870\n" and process.wait() == 0
