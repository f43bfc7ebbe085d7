"""report --json and --csv."""

import csv
import io
import json

import pytest

from examples import counting, save
from perfdata import Event, Feature, Recording


def as_json(perch, recording, *words):
    return json.loads(perch("report", "--json", "-i", recording, *words).stdout)


def as_csv(perch, recording, *words):
    text = perch("report", "--csv", "-i", recording, *words).stdout
    return list(csv.DictReader(io.StringIO(text), strict=True))


def test_the_rows_are_those_of_perf_report(perch, perf, faults):
    words = (faults("-g", "-c", "7"), "--no-children", "-g", "none", "-S", "touch,right",
             "--no-inline")
    [table] = perf.report(*words, "-n", "--show-total-period")
    data = as_json(perch, *words)
    assert [(event["name"], event["unit"], event["period"]) for event in data["events"]] == [
        ("page-faults:u", "count", table.period)]
    assert {(row["comm"], row["symbol"]): (pytest.approx(row["overhead"], abs=0.006),
                                           row["sample"], row["period"]) for row in data["rows"]
            } == {(row["Command"], row["Symbol"][4:]): (row["Overhead"], row["Samples"],
                                                        row["Period"]) for row in table.rows}


@pytest.mark.parametrize("words", [(), ("-s", "tid,cpu,srcline"), ("--percent-limit", "20")],
                         ids=str)
def test_json_csv_and_text_agree(perch, faults, words):
    rows = as_json(perch, faults("-g"), *words)["rows"]
    [table] = perch.report(faults("-g"), "-g", "none", *words)
    assert [row["overhead_children"] for row in rows] == pytest.approx(
        [row["Children"] for row in table.rows], abs=0.006)
    assert [{key: type(row[key])(cell) for key, cell in line.items()}
            for row, line in zip(rows, as_csv(perch, faults("-g"), *words), strict=True)] == rows


def test_fields_choose_the_columns_and_a_filter_hides_none(perch):
    recording = save(counting(2).file())
    assert as_json(perch, recording, "-F", "period,tid,comm,tgid", "--comms", "demo") == {
        "lost": 0,
        "events": [{"name": "cpu-clock", "unit": "nanoseconds", "samples": 2, "period": 2001}],
        "rows": [{"event": "cpu-clock", "period": 2001, "tid": "7:demo", "comm": "demo",
                  "tgid": "7"}]}
    assert as_json(perch, recording, "--comms", "none")["rows"] == []
    assert perch("report", "--csv", "-i", recording, "--comms", "none").stdout == (
        "event,overhead,sample,period,comm,dso,symbol\n")


@pytest.mark.parametrize("grouping", ["--group", "--no-group"])
def test_each_event_has_its_own_rows(perch, grouping):
    data = Recording(Event("a", 1, 2), Event("b", 1, 3))
    data.features[Feature.GROUP_DESC] = data.counted([data.string("g") + data.pack("II", 0, 2)])
    for event, pid, period in (0, 1, 3), (0, 2, 1), (1, 2, 8), (1, 3, 2):
        data.sample(data.events[event], pid=pid, time=1, period=period)
    rows = as_csv(perch, save(data.file()), "-s", "tgid", grouping)
    assert sorted((row["event"], row["tgid"], float(row["overhead"])) for row in rows) == [
        ("a", "1", 75), ("a", "2", 25), ("b", "2", 80), ("b", "3", 20)]


@pytest.mark.parametrize("name, cell", [
    *((name, "'" + name) for name in ["=1+2", "+1", "-1", "@SUM(A1)", " =1"]),
    ('a",=1', 'a",=1'), ("\t=1", r"\x09=1"), ("a\r\n=1", r"a\x0d\x0a=1")])
def test_a_name_stays_text_in_a_spreadsheet(perch, name, cell):
    data = Recording(Event("=event"))
    data.comm(1, name)
    data.sample(time=1)
    [row] = as_csv(perch, save(data.file()))
    assert (row["event"], row["comm"]) == ("'=event", cell)
    assert as_json(perch, "in.data")["rows"][0]["comm"] == cell.lstrip("'")


@pytest.mark.parametrize("flag", ["--csv", "--tui", "-g", "-t,", "--stats", "--total-cycles"])
def test_what_has_no_place_in_a_table_is_refused(perch, faults, flag):
    message = perch.fails("report", "--json", "-i", faults("-g"), flag)
    assert "--json" in message and flag.rstrip(",") in message


def test_kinds_of_core_that_count_as_one_are_both_named(perch):
    data = Recording(*(Event(f"cpu_{kind}/cycles/", 0, number << 32)
                       for kind, number in (("atom", 8), ("core", 4))))
    for event in data.events:
        data.sample(event, time=1, period=2)
    [row] = as_json(perch, save(data.file()), "--hybrid-merge")["rows"]
    assert (row["event"], row["period"]) == ("cpu_atom/cycles/ + cpu_core/cycles/", 4)
