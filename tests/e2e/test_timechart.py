"""timechart on made recordings, against their own times and perf's chart."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kernel_events import power_states, transfers
from kernel_tables import chart_time, charted, perf_turns
from scheduling import simulate


def draw(perch, *flags):
    perch("timechart", *flags)
    return list(ElementTree.parse("output.svg").iter())


def labels(elements):
    return [each.text for each in elements if each.get("class") == "label"]


def titles(elements, kind=None):
    return [each[0].text for each in elements
            if len(each) == 1 and kind in (None, each.get("class"))]


@pytest.fixture
def tasks():
    data, tasks = simulate(1, steps=150, waking="sched_wakeup")
    Path("perf.data").write_bytes(data.file())
    return tasks


def test_turns_and_waits_are_the_true_ones(perch, new_perf, tasks):
    ours, theirs = (tool("timechart", "-o", name).stderr
                    for tool, name in ((perch, "chart.svg"), (new_perf, "theirs.svg")))
    assert ours == theirs.replace("theirs", "chart")
    spans = charted("chart.svg")
    turns = perf_turns("theirs.svg")
    assert len(turns) > 40 and turns <= {(tid, time) for tid, _, _, time in spans}
    for task in tasks:
        waits = [time for tid, _, kind, time in spans if (int(tid), kind) == (task.tid, "waiting")]
        assert waits[:len(task.delays)] == [chart_time(delay) for delay in task.delays]
    assert "blocked" in {kind for _, _, kind, _ in spans}


@pytest.mark.parametrize("flags, tids", [
    ("", range(100, 107)), ("-p task1", [101, 106]), ("-p 102 -p task0", [100, 102, 103, 105]),
    ("-P", []), ("-n 0", []),
])
def test_threads_are_chosen(perch, tasks, flags, tids):
    shown = labels(draw(perch, *flags.split()))
    assert shown[:3] == ["CPU 0", "CPU 1", "CPU 2"]
    assert sorted(int(re.search(r":(\d+)", label)[1]) for label in shown[3:]) == list(tids)


@pytest.mark.parametrize("flags", ["-p task1", "-p 101", "-P", "-n 0", "--highlight task2"])
def test_threads_are_chosen_and_marked_as_by_perf(perch, new_perf, tasks, flags):
    new_perf("timechart", "-o", "theirs.svg", *flags.split())
    chart, theirs = draw(perch, *flags.split()), Path("theirs.svg").read_text()
    assert {re.search(r":(\d+)", label)[1] for label in labels(chart)[3:]} == set(
        re.findall(r">[^<]*:(\d+) \([^<]*</text>", theirs))
    assert bool(titles(chart, "highlight")) == ('class="sample_hi"' in theirs)


def test_turns_are_highlighted_by_name_or_length(perch, tasks):
    assert {title.split()[1] for title in titles(draw(perch, "--highlight", "task2"), "highlight")
            } == {"task2"}
    chart = draw(perch, "--highlight", "1000000", "-w", "2000")
    assert chart[0].get("width") == "2000"
    for kind, unit in ("highlight", "ms"), ("running", "us"):
        assert {title.split()[4] for title in titles(chart, kind)} == {unit}


def test_power_states_and_topology(perch):
    Path("perf.data").write_bytes(power_states().file())
    chart = draw(perch, "-t")
    assert titles(chart) == [
        "CPU 0 frequency 3.0 ms at 800 MHz", "CPU 0 frequency 7.0 ms at 2400 MHz",
        "CPU 1 idle 2.0 ms in state 1", "CPU 1 idle 5.0 ms in state 3"]
    places = {each.text: float(each.get("y")) for each in chart if each.get("class") == "label"}
    assert sorted(places, key=places.get) == ["CPU 0", "CPU 2", "CPU 1", "CPU 3"]
    assert not titles(draw(perch, "-T"))


def test_calls_are_merged_and_widened(perch):
    Path("perf.data").write_bytes(transfers().file())
    chart = draw(perch)
    assert titles(chart) == [f"5 a<b>&c {rest}" for rest in (
        "read 20.5 us fd=3 error=0 calls=2 bytes=150",
        "read 10.0 us fd=3 error=11 calls=1 bytes=0",
        "write 10.0 us fd=4 error=0 calls=1 bytes=150",
        "sync 10.0 us fd=4 error=0 calls=1 bytes=0")]
    exact = draw(perch, "--io-min-time", "0", "--io-merge-dist", "499", "--io-skip-eagain")
    assert [title.split()[-1] for title in titles(exact, "read")] == ["bytes=100", "bytes=50"]
    assert not titles(exact, "error")
    wide, narrow = (
        [float(each.get("width")) for each in elements if each.get("class") == "write"][-1]
        for elements in (chart, exact))
    assert wide == pytest.approx(100 * narrow, rel=0.001)


def test_bad_input_is_explained(perch, tasks, faults):
    assert "timechart record" in perch.fails("timechart", "-i", faults())
    assert "recording itself" in perch.fails("timechart", "-o", "perf.data")
    assert "no time such as" in perch.fails("timechart", "--io-min-time", "1h")
    assert "--width" in perch.fails("timechart", "-w", "10")
    assert not Path("output.svg").exists()
