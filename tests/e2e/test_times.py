"""Times of day, relative times, and the samples between two events."""

import time
from datetime import datetime, timezone

import pytest

from examples import save
from perfdata import USUAL, Event, Feature, Field, Recording

SECOND = 10**9
EVENTS = "aabaacaabbacca"
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    monkeypatch.setenv("TZ", "UTC0")


def made(start="2025-03-01 23:59:50", step=2 * SECOND, without=None):
    """Sample N has the address N, and is taken N steps after `start`, which is in UTC."""
    flags = {"sample_id_all": 1, "use_clockid": 1}
    events = {name: Event(name, 1, config, USUAL | Field.CPU, flags=flags)
              for config, name in enumerate("abc", 2)}
    data, first = Recording(*events.values()), 5000 * SECOND
    wall = int(datetime.fromisoformat(start).replace(tzinfo=timezone.utc).timestamp()) * SECOND
    data.features[Feature.NRCPUS] = data.pack("II", 2, 2)
    data.features[Feature.CLOCK_DATA] = data.pack("IIQQ", 1, 1, wall - 1500, first - 1500)
    data.features[Feature.SAMPLE_TIME] = data.words([first, first + 13 * step])
    data.features.pop(without, None)
    data.comm(1, "a long first name"[:15])
    data.comm(2, "second", time=first - 1000)
    for number, name in enumerate(EVENTS):
        data.sample(events[name], pid=1 + (number % 3 == 0), time=first + number * step,
                    cpu=number % 2, ip=number)
    return data


def kept(perch, data, times, **options):
    result = perch("script", "-i", save(data.file()), "-F", "ip", "--time", times, **options)
    numbers = [int(word, 16) for word in result.stdout.split()]
    assert ("lies outside the recording" in result.stderr) == (not numbers)
    return numbers


@pytest.mark.parametrize("times, numbers", [
    ("+2,+6", [1, 2, 3]), (",+0", [0]), ("+23.5,", [12, 13]), ("+24", [12, 13]),
    ("23:59:52,23:59:55.999999999", [1, 2]), ("23:59:52.000000001,23:59:56", [2, 3]),
    ("23:59:58,00:00:02", [4, 5, 6]), ("00:00:14,", [12, 13]), (",00:00", range(6)),
    ("0:00:02,0:00:04", [6, 7]), ("09:00,23:59:51", [0]), ("00:00:15,23:00", [13]),
    ("2025-03-02", range(5, 14)), ("2025-03-01 23:59:58,2025-03-02  00:00:01", [4, 5]),
    ("2025-03-01T23:59:59,00:00:02", [5, 6]), ("23:59:58,2025-03-02", [4, 5]),
    ("01:59:52+02:00,02:00+02:00", range(1, 6)), ("2025-03-01T19:00-05:00,00:00:02Z", [5, 6]),
    ("+0,+1 2025-03-02 00:00,00:00:01 5026,", [0, 5, 13]), ("5022,00:00:14", [11, 12]),
    ("12:00,13:00", []), ("2024-03-02,2024-03-03", []), (",1900-01-01", []), ("9999-01-01,", []),
    ("2,6", []), ("5027,", []), ("+27,+28", []), ("2,5000", [0]),
])
def test_the_ways_to_write_a_time(perch, times, numbers):
    assert kept(perch, made(), times) == list(numbers)


def test_a_range_may_start_on_the_day_before(perch):
    assert kept(perch, made("2025-03-02 00:01:00"), "23:00,00:01:02") == [0, 1]


def test_local_time_follows_the_change_to_summer_time(perch):
    data = made("2025-03-30 00:59:50")
    assert kept(perch, data, "01:59:58,03:00:02", env={"TZ": BERLIN}) == [4, 5, 6]


def test_times_that_cannot_be_used_are_refused(perch):
    def refusal(times, **options):
        return perch.fails("script", "-i", save(made(**options).file()), "--time", times)

    for times in ("25:00,", "10:61", "10:12,10:11", "2025-02-30,", "10:11:12.1234567891", "+",
                  "+x,", "10:11pm", "+3,+2", "-1,", "2025-03-02,2025-03-01"):
        assert f"'{times}' is no range" in refusal(times)
    assert "first sample" in refusal("23:59,+5")
    assert "-k monotonic" in refusal("10:11,", without=Feature.CLOCK_DATA)
    assert "when its samples start" in refusal("+1,", without=Feature.SAMPLE_TIME)
    path = save(made(without=Feature.CLOCK_DATA).file())
    assert "-k monotonic" in perch.fails("script", "-i", path, "-F", "+tod")
    assert "either" in perch.fails("script", "-i", path, "--reltime", "--deltatime")
    assert "no event named q" in perch.fails("report", "-i", path, "--switch-off", "q")


def test_a_pipe_has_the_time_of_day_too(perch):
    pipe = made(without=Feature.SAMPLE_TIME).pipe()
    assert perch("script", "-F", "tod", "--time", "00:00:02,00:00:03", input=pipe,
                 text=False).stdout == b"2025-03-02 00:00:02.000000 \n"


def test_a_real_recording_has_the_machines_time_of_day(perch):
    def now():
        return datetime.fromtimestamp(time.time(), timezone.utc).strftime("%F %T.%f")

    before = now()
    perch("record", "-N", "-e", "page-faults:u", "-c", "1", "--", "true")
    after = now()
    lines = perch("script", "-F", "tod").stdout.splitlines()
    assert lines and before < lines[0] <= lines[-1] < after
    assert perch("script", "-F", "tod", "--time", f"{before},{after}").stdout.splitlines() == lines


SWITCHES = "--switch-on b --switch-off c"


@pytest.mark.parametrize("words", [
    "-F +tod", "-F tod,ip --ns", "-F +tod,+misc --show-task-events", "--reltime", "-L",
    "--reltime --show-task-events --ns", "--deltatime --show-task-events", "--deltatime -C 1",
    "--reltime --comms second", "--reltime --time 0.5,2", "--deltatime --time 5001,",
    SWITCHES, f"{SWITCHES} --show-on-off-events", "--switch-on b --reltime",
    "--switch-on b --switch-off b", f"{SWITCHES} --time 5001,", f"{SWITCHES} --pid 1",
])
def test_script_prints_what_perf_does(perch, new_perf, words):
    path = save(made(step=345_678_901).file())
    ours, theirs = (tool("script", "-i", path, *words.split(), env={"TZ": BERLIN}).stdout
                    for tool in (perch, new_perf))
    assert ours and ours == theirs


def test_switch_off_alone_does_what_perfs_manual_says(perch):
    output = perch("script", "-i", save(made().file()), "-F", "ip", "--switch-off", "c").stdout
    assert output.split() == list("01234")


@pytest.mark.parametrize("words", ["", "--show-on-off-events", "--comms second"])
def test_report_counts_what_perf_does_between_two_events(perch, perf, words):
    path = save(made().file())
    ours, theirs = (sorted(line.split() for line in tool(
        "report", "--stdio", "-i", path, "-s", "sym", *SWITCHES.split(), *words.split()
    ).stdout.splitlines() if "[.]" in line) for tool in (perch, perf))
    assert ours and ours == theirs


def test_the_switch_and_the_times_hold_across_batches(perch):
    events = [Event(name, 1, config) for config, name in enumerate("abc", 2)]
    data = Recording(*events)
    for number in range(5000):
        data.sample(events[{700: 1, 4000: 2}.get(number, 0)], time=1000 + number * 1000)
    output = perch("script", "-i", save(data.file()), "--jobs", "4", "-F", "time", "--deltatime",
                   *SWITCHES.split()).stdout
    assert output.split() == ["0.000000:"] + ["0.000001:"] * 3298


def test_seconds_that_miss_the_recording_get_its_span(perch):
    said = perch("script", "-i", save(made().file()), "--time", "2,6").stderr
    assert "from 5000.000000 to 5026.000000, or from +0 to +26.000000" in said
