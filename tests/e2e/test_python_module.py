"""import perch, from the source tree with the library of the build. tests/install has it installed.

PYTHONS may name more interpreters to try it with, between spaces.
"""

import ast
import os
import re
import struct
import sys
import textwrap

import pytest

from conftest import PERCH
from examples import save
from harness import ROOT, run
from perfdata import USUAL, Event, Recording
from scheduling import Tracepoints, simulate


@pytest.fixture(params=[sys.executable, *os.environ.get("PYTHONS", "").split()])
def python(request):
    """Runs code after `import perch`, and gives the value that it prints."""
    if re.search(rb"__[at]san_init", PERCH.read_bytes()):
        pytest.skip("Python cannot load a library that was built with a sanitizer")
    env = {"PYTHONPATH": ROOT / "src/library/python",
           "LD_LIBRARY_PATH": PERCH.parent / "src/library"}
    return lambda code, *words: ast.literal_eval(run(
        request.param, "-B", "-c", "import perch, sys\n" + textwrap.dedent(code), *words,
        env=env).stdout)


def test_samples_are_those_of_perf(python, perf, faults):
    path = faults("-g")
    ours, inlined = python("""
        with perch.open(sys.argv[1], inlines=False) as recording:
            samples = list(recording)
        leaves = [s.stack[0] for s in perch.open(sys.argv[1], lines=True) if s.stack[0].is_inlined]
        print(([(s.comm, s.pid, s.tid, s.cpu, s.time, s.period, s.event, s.ip,
                 [f.function for f in s.stack[:2]]) for s in samples],
               [(f.function, f.file.split('/')[-1], f.line) for f in leaves]))
    """, path)
    theirs = perf("script", "-i", path, "-G", "--ns", "-F", "comm,pid,tid,cpu,time,period,event,ip")
    assert [line.split() for line in theirs.stdout.splitlines()] == [
        [comm, f"{pid}/{tid}", f"[{cpu:03}]", f"{time // 10**9}.{time % 10**9:09}:", str(period),
         f"{event}:", f"{ip:x}"] for comm, pid, tid, cpu, time, period, event, ip, _ in ours]
    assert [sample[-1] for sample in ours].count(["touch", "left"]) == 400
    assert inlined.count(("poke", "faults.c", 28)) == 970


@pytest.mark.parametrize("order, form", [("<", "file"), (">", "file"), ("<", "pipe")])
def test_fields_of_tracepoints(python, order, form):
    data = Tracepoints("odd", {"one": [
        ("char", "text[8]", "8s"), ("unsigned long", "words[2]", "16s"), ("int", "small", "i"),
        ("u64", "big", "Q"), ("__data_loc char[]", "path", "I"), ("u8", "bytes[2]", "2s"),
        ("const char *", "name", "Q"), ("__data_loc char[]", "outside", "I"),
    ]}, order=order)
    data.fire("one", b"a\xffc", struct.pack(order + "QQ", 1, 2**63), -3, 2**64 - 1, 2 << 16 | 10,
              b"\0\1", 5, 9 << 16 | 5000, pid=5)
    assert python("print([s.fields for s in perch.open(sys.argv[1])])",
                  save(getattr(data, form)())) == [
        {"text": "a\udcffc", "words": (1, 2**63), "small": -3, "big": 2**64 - 1, "path": "c",
         "bytes": b"\0\1", "name": 5, "outside": ""}]


@pytest.mark.parametrize("python", [sys.executable], indirect=True)
def test_numpy_and_pandas_take_the_columns(python, perf, faults):
    path = save(simulate(3, 100)[0].file())
    heaviest, kinds, turns = python("""
        import numpy, pandas
        table = pandas.DataFrame(perch.columns(sys.argv[1]))
        stacks = table.groupby('stack').period.sum()
        switches = perch.columns(sys.argv[2], event='sched:sched_switch')
        print(((stacks.idxmax(), int(stacks.max())),
               [str(numpy.asarray(switches[name]).dtype)
                for name in ('time', 'ip', 'field_next_pid')],
               pandas.DataFrame(switches).field_prev_state.tolist().count(2)))
    """, faults("-g"), path)
    assert heaviest[0].endswith(";main;left;touch;poke") and heaviest[1] == 400
    assert kinds == ["int64", "uint64", "int64"]
    assert 0 < turns == perf("script", "-i", path, "-F", "trace").stdout.split().count("D")


def test_columns_hold_the_far_future_of_perfs_waits(python):
    data = Recording(Event("offcpu-time", 1, 10, USUAL))
    times = [5, 2**64 - 2**32]
    for time in times:
        data.sample(pid=7, time=time)
    assert python("print(list(perch.columns(sys.argv[1])['time']))", save(data.file())) == times


def test_problems_are_exceptions_and_warnings(python, faults):
    whole = faults("-g").read_bytes()
    assert python("""
        import warnings
        found = []
        def attempt(action):
            try:
                action()
            except (OSError, ValueError) as error:
                found.append(type(error).__name__)
        attempt(lambda: perch.open('absent'))
        attempt(lambda: perch.open(sys.executable))
        attempt(lambda: perch.columns(sys.argv[1], event='cycles'))
        with perch.open(sys.argv[1]) as recording:
            next(recording)
        attempt(lambda: next(recording))
        samples = []
        with warnings.catch_warnings(record=True) as caught:
            attempt(lambda: samples.extend(perch.open(sys.argv[2])))
        print((found, len(samples) > 100, {each.category.__name__ for each in caught}))
    """, faults("-g"), save(whole[:len(whole) // 2])) == (
        ["FileNotFoundError", "OSError", "ValueError", "ValueError", "OSError"], True,
        {"RecordingWarning"})
