"""The parsers and the address spaces against simple models, on inputs that Hypothesis makes."""

import json
import operator
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import sysfs
from counting import dry_run
from perfdata import CONTEXT_USER, USER, USUAL, Event, Field, Recording, Type

# The same inputs in every run, and no failure for being slow on a loaded machine.
seeded = settings(max_examples=30, derandomize=True, database=None, deadline=None,
                  suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large])
PAGE, PAGES, BASE = 0x1000, 24, 0x100000
U64 = st.integers(0, 2**64 - 1)
# A first page, and a number of them.
RANGES = st.tuples(st.integers(0, PAGES - 1), st.integers(1, 4) | st.integers(1, PAGES))


def save(data):
    Path("perf.data").write_bytes(data)
    return "perf.data"


@seeded
@given(st.lists(st.tuples(st.sampled_from(["map"] * 6 + ["fork", "fork", "exec"]),
                          st.integers(0, 7), RANGES, st.integers(1, 999)),
                min_size=15, max_size=60), st.sampled_from([1, 3]))
def test_each_sample_sees_the_address_space_of_its_moment(perch, steps, jobs):
    """After each step, every page of every process is sampled."""
    data, spaces, expected = Recording(), {1: {}}, []
    data.comm(1, "first")
    for number, (action, which, (first, count), offset) in enumerate(steps, 1):
        pid, time = 1 + which % len(spaces), 2 * number
        if action == "fork":
            spaces[len(spaces) + 1] = dict(spaces[pid])
            data.task(Type.FORK, len(spaces), pid, time=time)
        elif action == "exec":
            spaces[pid] = {}
            data.comm(pid, "next", is_exec=True, time=time)
        else:
            path = f"/missing/{number}"
            spaces[pid] |= {first + i: f"{path}+{(offset + i) * PAGE:#x}" for i in range(count)}
            data.mmap2(pid, BASE + first * PAGE, count * PAGE, path, offset * PAGE, time=time)
        for pid, space in spaces.items():
            for page in range(PAGES):
                # The usual fields. Recording.sample() would take most of the test's time.
                data.add(Type.SAMPLE, data.pack("QQiiQQ", *data.events[0].ids, BASE + page * PAGE,
                                                pid, pid, time + 1, 1), USER)
                expected.append(space.get(page, "[unknown]"))
    text = perch("script", "-i", save(data.file()), "-F", "ip,dso,dsoff", "--jobs", jobs).stdout
    assert re.findall(r"\((.*)\)", text) == expected


EXTRAS = [Field.ADDR, Field.ID, Field.STREAM_ID, Field.READ, Field.RAW, Field.WEIGHT,
          Field.DATA_SRC, Field.TRANSACTION, Field.PHYS_ADDR, Field.CGROUP, Field.DATA_PAGE_SIZE]
SAMPLES = st.lists(st.fixed_dictionaries(dict(
    pid=st.integers(1, 2**31 - 1), tid=st.integers(1, 2**31 - 1), cpu=st.integers(0, 4095),
    period=st.integers(1, 2**56), chain=st.lists(st.integers(1, 2**47), min_size=1, max_size=5),
    address=U64, weight=U64, raw=st.binary(max_size=20),
)), min_size=1, max_size=8)


def recording_of(samples, extras=(), order="<"):
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CPU | Field.CALLCHAIN | sum(extras)),
                     order=order)
    for time, sample in enumerate(samples, 1):
        data.sample(**sample | dict(time=time, ip=sample["chain"][0],
                                    chain=[CONTEXT_USER, *sample["chain"]]))
    return data


@seeded
@given(SAMPLES, st.sets(st.sampled_from(EXTRAS)), st.sampled_from("<>"), st.booleans())
def test_samples_are_read_in_any_layout(perch, samples, extras, order, is_pipe):
    data = recording_of(samples, extras, order)
    text = perch("script", "-i", save(data.pipe() if is_pipe else data.file()),
                 "-F", "pid,tid,cpu,period,ip").stdout
    # The frame at 0 is the marker of a stack whose callers are missing.
    assert re.sub(r"[][/]|\t +0\n", " ", text).split() == [
        word for s in samples for word in [str(s["pid"]), str(s["tid"]), f"{s['cpu']:03}",
                                           str(s["period"]), *(f"{ip:x}" for ip in s["chain"])]]


@seeded
@given(SAMPLES, st.data())
def test_a_recording_that_is_cut_gives_its_whole_samples(perch, samples, choices):
    data = recording_of(samples)
    whole = data.file()
    kept = choices.draw(st.integers(0, len(samples) - 1))
    end = data.data_offset + sum(map(len, data.records[:kept]))
    end += choices.draw(st.integers(0, len(data.records[kept]) - 1))
    result = perch("script", "-i", save(whole[:end]), "-G", "-F", "period", status=None)
    assert result.stdout.split() == [str(sample["period"]) for sample in samples[:kept]]
    assert "perch: " in result.stderr


@seeded
@given(st.binary(min_size=1, max_size=15).filter(lambda name: 0 not in name)
       | st.text('"\\\n\x1b é€a', min_size=1, max_size=5).map(str.encode))
@example(b'"a\\"\xff\\')
def test_any_name_stays_one_json_string(perch, name):
    data = Recording()
    data.comm(1, name)
    data.sample(time=1, ip=1)
    sample = json.loads(perch("export", "--format", "jsonl", "-i", save(data.file())).stdout)
    assert sample["comm"] == re.sub(
        "[\0-\x1f\x7f-\x9f]", lambda match: "".join(f"\\x{byte:02x}" for byte in match[0].encode()),
        name.decode(errors="backslashreplace"))


@seeded
@given(st.lists(st.tuples(RANGES, st.sampled_from(["{:x}", "0x{:x}", "{:X}", "{:016x}"]),
                          st.sampled_from(["\n", "\r\n", "\n\n"])), min_size=1, max_size=12),
       st.sampled_from(["", "\ufeff"]))
def test_the_last_line_of_a_perf_map_that_covers_an_address_names_it(perch, lines, text):
    names = {}
    for number, ((first, count), form, end) in enumerate(lines):
        text += f"{form.format(BASE + 16 * first)} {form.format(16 * count)} f {number}{end}"
        names |= {first + i: f"f {number}" for i in range(count)}
    Path("tmp").mkdir(exist_ok=True)
    Path("tmp/perf-1.map").write_bytes(text.encode())
    data = Recording()
    data.mmap2(1, BASE, PAGE, "//anon")
    for slot in range(2 * PAGES):
        data.sample(time=1 + slot, ip=BASE + 16 * slot + 15 * (slot % 2))
    text = perch("script", "-i", save(data.file()), "-F", "ip,sym", "--symfs", ".").stdout
    assert [line.split(None, 1)[1] for line in text.splitlines()] == [
        names.get(slot, "[unknown]") for slot in range(2 * PAGES)]


TERMS = st.dictionaries(st.sampled_from(["config1", "config2"]),
                        st.tuples(U64, st.sampled_from(["{}", "{:#x}"])))


@seeded
@given(st.lists(st.tuples(st.booleans(), st.lists(st.tuples(TERMS, st.sampled_from(["", *"uk"])),
                                                  min_size=1, max_size=3)), min_size=1, max_size=3))
def test_a_list_of_events_is_parsed_into_its_groups_terms_and_modifiers(perch, parts):
    words, expected = [], []
    for is_group, members in parts:
        leader, spelt = len(expected), []
        for terms, modifier in members:
            spelt.append("software/config=2" + "".join(
                f",{name}={form.format(value)}" for name, (value, form) in terms.items())
                + f"/{modifier}")
            expected.append((leader if is_group else len(expected), modifier == "k",
                             *(terms.get(name, [0])[0] for name in ("config1", "config2"))))
        words.append(("{%s}" if is_group else "%s") % ",".join(spelt))
    fields = operator.itemgetter("leader", "exclude_user", "config1", "config2")
    assert list(map(fields, dry_run(perch, "-e", ",".join(words)))) == expected


@seeded
@given(st.lists(st.sampled_from([*"{}/,:=u'", "faults", "software", "config", "r1", "mem", "0x"]),
                min_size=1, max_size=8).map("".join))
def test_any_text_gives_events_or_one_message(perch, text):
    result = perch("stat", "--dry-run", "-e", text, "true", status=None)
    if result.returncode:
        assert not result.stdout and len(re.findall("^perch: ", result.stderr, re.M)) == 1
    else:
        assert [json.loads(line)["name"] for line in result.stdout.splitlines()]


# A formula is its text, its value, and how tightly its outermost operator binds.
OPERATORS = {"<": (1, operator.lt), ">": (1, operator.gt), "+": (2, operator.add),
             "-": (2, operator.sub), "*": (3, operator.mul)}
FUNCTIONS = {"min": min, "max": max, "d_ratio": lambda a, b: a / b if b else 0}


def operand(formula, level):
    return formula[0] if formula[2] >= level else f"({formula[0]})"


def combined(name, a, b, c):
    """With only the brackets that it needs."""
    if name == "if":
        return f"{operand(a, 1)} if {operand(c, 1)} else {operand(b, 1)}", (a if c[1] else b)[1], 0
    if name in FUNCTIONS:
        return f"{name}({a[0]}, {b[0]})", FUNCTIONS[name](a[1], b[1]), 4
    level, function = OPERATORS[name]
    return f"{operand(a, level)} {name} {operand(b, level + 1)}", function(a[1], b[1]), level


FORMULAS = st.recursive(
    st.integers(0, 40).map(lambda n: (f"{n / 4:g}", n / 4, 4)),
    lambda parts: st.builds(combined, st.sampled_from([*OPERATORS, *FUNCTIONS, "if"]),
                            parts, parts, parts), max_leaves=15)


@pytest.fixture(scope="module")
def machine(new_folder):
    return sysfs.make(new_folder() / "sys", "") | {"PERCH_EVENTS_PATH": "metrics.json"}


@settings(seeded, max_examples=15)
@given(st.lists(FORMULAS, min_size=4, max_size=4))
def test_formulas_follow_the_precedence_of_their_operators(perch, machine, formulas):
    Path("metrics.json").write_text(json.dumps([
        {"MetricName": f"m{number}", "MetricExpr": text, "MetricGroup": "mine"}
        for number, (text, _, _) in enumerate(formulas)]))
    text = perch("stat", "-j", "-M", "mine", "true", env=machine).stderr
    values = {row["metric-unit"].strip(): float(row["metric-value"])
              for row in map(json.loads, text.splitlines())}
    assert values == pytest.approx(
        {f"m{number}": float(value) for number, (_, value, _) in enumerate(formulas)}, abs=1e-6)
