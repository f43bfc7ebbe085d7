"""Hardware counters, on QEMU's emulated arm64 PMU."""

import json
import re
import shutil

import pytest

from counting import counts, objects, rows
from guest import BUILD, run
from harness import WORKLOADS, parse_report, parse_script

LOOP = 200_000_004  # instructions


def test_a_loop_gives_its_instructions(exact):
    table = rows(exact("perch stat -x, -e '{cycles,instructions}:u,inst_retired:u' loop").stderr)
    assert [int(row[0]) for row in table] == [LOOP] * 3
    assert table[1][4:] == ["100.00", "1.00", "insn per cycle"]


def test_the_default_events(exact):
    text = exact("perch stat loop").stderr
    assert "GHz" in text and "insn per cycle" in text
    assert "cycles" in exact("perch list hw").stdout


@pytest.mark.parametrize("form", ["{}", "{{{}}}:W"], ids=["apart", "weak group"])
def test_twelve_events_multiplex_and_scale(exact, form):
    events = form.format(",".join(["instructions:u", "cycles:u"] * 6))
    table = rows(exact(f"perch stat -x, -e '{events}' loop").stderr)
    assert [int(row[0]) for row in table] == pytest.approx([LOOP] * 12, rel=0.05)
    assert all(30 < float(row[4]) < 90 for row in table)


def test_libperch_scales_what_is_multiplexed_and_says_so(exact):
    build = BUILD / "guest/arm64/build"
    run("ninja", "-C", build, "examples/count")
    shutil.copy(build / "examples/count", exact.share)
    shutil.copy(build / "src/library/libperch.so.0", exact.share)

    def count(times):
        events = ",".join(["instructions"] * times)
        return exact(f"LD_LIBRARY_PATH=/share /share/count {events} 50000").stdout

    truth = int(count(1).removeprefix("instructions: "))
    estimates = re.findall(r"about (\d+), from ([\d.]+)%", count(12))
    assert [int(value) for value, _ in estimates] == pytest.approx([truth] * 12, rel=0.05)
    assert all(30 < float(share) < 90 for _, share in estimates)


def test_counts_can_be_left_unscaled(exact):
    events = ",".join(["instructions:u"] * 12)
    for row in rows(exact(f"perch stat -x, --no-scale -e {events} loop").stderr):
        assert int(row[0]) == pytest.approx(LOOP * float(row[4]) / 100, rel=0.05)


def test_a_metric_too_large_for_a_group(exact):
    events = [f"inst_retired@config2\\={number}@u" for number in range(9)]
    (exact.share / "m.json").write_text(json.dumps(
        [{"MetricName": "mean", "MetricExpr": f"({' + '.join(events)}) / 9"}]))
    script = "PERCH_EVENTS_PATH=/share/m.json perch stat -j --metric-only -M mean loop"
    assert float(objects(exact(script).stderr)[0]["mean"]) == pytest.approx(LOOP, rel=0.05)


def test_a_delay_counts_all_the_rest(exact):
    found = counts(exact("perch stat -x, -D 50 -e instructions:u loop").stderr)
    assert found["instructions:u"] == pytest.approx(LOOP - 50e6, rel=0.05)


def test_record_finds_heavy(exact):
    exact("perch record -g -e cycles truth split")
    [table] = parse_report(exact("perch report --stdio -g none").stdout)
    assert table.event == "cycles"
    assert table.symbol("heavy")["Children"] == pytest.approx(75, abs=4)
    assert table.symbol("main")["Children"] > 98


@pytest.mark.parametrize("shape", ["300 900 300", "100 3000 1000"])
def test_short_threads_have_their_share_of_the_cycles(exact, shape):
    """The counter stands still while a sample is taken, so it follows work, not CPU time."""
    program = exact.compile(WORKLOADS / "requests.c")
    result = exact(f"perch record -g {program} {shape}")
    samples = parse_script(exact("perch script").stdout)
    assert {sample.event for sample in samples} == {"cycles"} and "missing" not in result.stderr
    request, accepting = (sum(sample.period for sample in samples if name in sample.symbols)
                          for name in ("request", "accepting"))
    true = list(map(int, re.search(r"turns: (.*)", result.stderr)[1].split()))
    assert request / (request + accepting) == pytest.approx(true[0] / sum(true), abs=0.02)
    assert len({sample.tid for sample in samples}) > 0.95 * int(shape.split()[0])
