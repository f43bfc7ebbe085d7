"""The times that chrome and firefox give to samples of events that are no clocks."""

from collections import Counter

import pytest

from examples import save
from exports import exported, load, summed
from perfdata import USUAL, Event, Feature, Field, Read, Recording

MS = 10**6
both_formats = pytest.mark.parametrize("form", ["chrome", "firefox"])


def milliseconds(perch, form, *words):
    """What a viewer shows for each outermost function."""
    samples, found = exported(perch, form, *words), Counter()
    if form == "firefox":
        assert {sample.unit for sample in samples} == {"nanoseconds"}
        for stack, weight in summed(samples).items():
            found[stack[0]] += weight / MS
        return found
    depths = Counter()
    for event in load("out")["traceEvents"]:
        step = {"B": 1, "E": -1}.get(event["ph"], 0)
        depths[event["tid"]] += step
        if step and depths[event["tid"]] == (step > 0):
            found[event["name"]] -= step * float(event["ts"]) / 1000
    return found


def simulated(name, kind, config, threads, frequency=4000):
    """Each thread is (its module, events in a nanosecond, a burst, a sleep, the bursts).

    As in the kernel, the period starts at 1, and each sample moves it towards the frequency by the
    time on the wall since the one before. So threads that sleep get short periods.
    """
    data = Recording(Event(name, kind, config, period=frequency,
                           flags={"sample_id_all": 1, "freq": 1}))
    for tid, (module, rate, burst, sleep, bursts) in enumerate(threads, 1):
        data.mmap2(tid, 0x1000, 0x1000, f"/no/{module}")
        ran, period, before = 0, 1, 0
        while (ran := ran + period / rate) < burst * bursts:
            now = ran + ran // burst * sleep
            data.sample(pid=tid, time=MS + round(now), period=period, ip=0x1008)
            if now - before < 8 * MS:
                aim = period * 10**9 / frequency / (now - before)
                period = max(1, round(period + (aim - period) / 8))
            before = now
    return save(data.file())


@both_formats
@pytest.mark.parametrize("name, kind, config, rate", [
    ("cycles", 0, 0, 3.1), ("armv8_pmuv3_0/cpu_cycles/", 8, 0x11, 0.8),
    ("instructions", 0, 1, 5.5), ("cache-misses", 0, 3, 0.002),
])
@pytest.mark.parametrize("burst, sleep", [(120, 0), (3, 22), (2, 5), (10, 300)])
def test_sleeps_are_not_drawn_as_running(perch, form, name, kind, config, rate, burst, sleep):
    path = simulated(name, kind, config, [("a", rate, burst * MS, sleep * MS, 120 // burst)])
    assert milliseconds(perch, form, "-i", path) == {"[a]": pytest.approx(120, rel=0.03)}


@both_formats
def test_cycles_show_sleeps_that_are_shorter_than_a_period(perch, form):
    path = simulated("cycles", 0, 0, [("a", 3, 120 * MS, 0, 1), ("b", 3, 20000, 80000, 2000)])
    assert milliseconds(perch, form, "-i", path) == pytest.approx({"[a]": 120, "[b]": 40}, rel=0.05)


@both_formats
def test_threads_keep_their_times_though_their_rates_differ(perch, form):
    path = simulated("cache-misses", 0, 3,
                     [("a", 0.1, 6 * MS, 30 * MS, 20), ("b", 0.001, 6 * MS, 30 * MS, 10)])
    assert milliseconds(perch, form, "-i", path) == pytest.approx({"[a]": 120, "[b]": 60}, rel=0.03)


@both_formats
def test_samples_that_are_all_far_apart_last_a_period_of_the_frequency(perch, form):
    data = Recording(Event("cycles", 0, 0, period=1000, flags={"freq": 1}))
    for number in range(1, 121):
        data.sample(time=number * 9 * MS, period=3 * MS)
    assert milliseconds(perch, form, "-i", save(data.file())).total() == pytest.approx(120)


@both_formats
def test_a_groups_member_has_the_frequency_of_its_leader(perch, form):
    reads = dict(fields=USUAL | Field.READ, read_format=Read.GROUP | Read.ID)
    data = Recording(Event("cycles", 0, 0, period=1000, flags={"freq": 1}, **reads),
                     Event("instructions", 0, 1, period=0, **reads))
    data.features[Feature.GROUP_DESC] = data.counted([data.string("g") + data.pack("II", 0, 2)])
    for number in range(1, 121):
        data.sample(time=(number + number // 4 * 15) * MS, counts=(3 * MS * number, MS * number))
    found = milliseconds(perch, form, "-i", save(data.file()), "-e", "instructions")
    assert found.total() == pytest.approx(120)


@both_formats
def test_a_clocks_unequal_periods_are_its_times(perch, form):
    data, now = Recording(Event("cpu-clock", period=499, flags={"freq": 1})), 0
    for period in [2 * MS] * 20 + [MS // 4] * 80 + [2 * MS] * 30:
        data.sample(time=(now := now + period), period=period)
    assert milliseconds(perch, form, "-i", save(data.file())).total() == pytest.approx(120)


@both_formats
@pytest.mark.parametrize("name, least, most", [
    # One thread that runs from its first sample to its last.
    ("fib2-aarch64", 215, 222), ("lbr-callstack-hwindex-6.12", 820, 863),
    ("lunarlake-6.18", 750, 832),  # its time in the kernel was not sampled
    # A machine that is mostly idle: 291 million cycles, at 0.8 to 1.7 GHz.
    ("quipper-callgraph-3.8", 171, 400),
])
def test_the_times_of_real_cycles(perch, corpus, form, name, least, most):
    event = {"fib2-aarch64": ("-e", "cycles")}.get(name, ())
    assert least < milliseconds(perch, form, "-i", corpus / f"{name}.data", *event).total() < most


def test_firefox_counts_a_fixed_periods_sample_once(perch):
    data = Recording(Event("instructions", 0, 1, period=10**6))
    for time in range(1, 41):
        data.sample(time=time * MS, period=10**6)
    samples = exported(perch, "firefox", "-i", save(data.file()))
    assert [(sample.weight, sample.unit) for sample in samples] == [(1, "count")] * 40
