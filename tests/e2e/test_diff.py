"""perch diff, against perf's figures and programs whose changes are known."""

import json
import math
import random
import re
import shutil
from pathlib import Path

import pytest

from harness import PAGE_FAULTS, WORKLOADS
from perfdata import Event, Recording

OURS = ("-S", "parse,layout,paint")


def rows(perch, *words, key="symbol", **options):
    [comparison] = json.loads(perch("diff", "--json", *words, **options).stdout)["comparisons"]
    found = {row[key]: row for row in comparison["rows"]}
    return found | {"total": comparison["total"]}


def weights(row):
    return row["old"]["weight"], row["new"]["weight"]


def lines(output):
    """The words of each row of a table, by its last one."""
    return {line.split()[-1]: line.split()[:-1]
            for line in output.splitlines() if line.strip() and not line.startswith("#")}


@pytest.mark.parametrize("flags", ["", "-c delta", "-c ratio", "-p -o 0", "-s comm,sym",
                                   "-S parse,paint --percentage relative -c delta",
                                   "-d release -C release"])
def test_the_columns_that_perf_has_are_perfs(perch, perf, release, flags):
    files = release(400, 200, 100), release(450, 900, 50)
    ours, theirs = (
        [[cell.strip() for cell in line.split(";")]
         for line in tool("diff", "-q", "-t", ";", *flags.split(), *files).stdout.splitlines()
         if re.search(r"\] (parse|layout|paint)\b", line)]
        for tool in (perch, perf))
    # perf drops a column that a filter leaves only one value for.
    if "-d" in flags:
        ours = [[cell for cell in row if cell != "release"] for row in ours]
    assert len(ours) > 1 and [row[:-2] for row in ours] == theirs


def test_doubled_work_shows_in_absolute_terms_only(perch, release):
    files = release(400, 200, 100), release(800, 400, 200)
    table = lines(perch("diff", "--absolute", *OURS, *files).stdout)
    assert table["[total]"][:3] == ["700", "1400", "+100%"]
    assert table["parse"][:3] == ["400", "800", "+100%"] and "noise" not in table["parse"]
    shares = lines(perch("diff", *OURS, "--percentage", "relative", *files).stdout)
    assert shares["parse"][:2] == ["57.14%", "+0.00%"] and "noise" in shares["parse"]


def test_the_default_files_are_perfs(perch, release):
    shutil.copy(release(400, 200, 100), "perf.data.old")
    shutil.copy(release(800, 400, 200), "perf.data")
    assert weights(rows(perch)["parse"]) == (400, 800)
    assert weights(rows(perch, release(450, 900, 50))["parse"]) == (450, 800)


def test_further_files_get_columns_of_their_own(perch, release):
    files = release(400, 200, 100), release(800, 400, 200), release(450, 900, 50)
    table = lines(perch("diff", "-c", "ratio", "-o", "2", *OURS, *files).stdout)
    assert [(name, [cell for cell in cells if re.fullmatch(r"\d\.\d+", cell)])
            for name, cells in table.items()] == [
        ("layout", ["2.000000", "4.500000"]), ("parse", ["2.000000", "1.125000"]),
        ("paint", ["2.000000", "0.500000"])]


@pytest.mark.parametrize("suffix", [".isra.0", ".constprop.1.part.0", ".llvm.8841", ".cold"])
def test_functions_match_across_renamed_binaries_and_suffixes(perch, release, suffix):
    files = release(400, 200, 100), release(600, 200, 100, name="release-2", suffix=suffix)
    for keys in "dso,symbol", "comm,dso,symbol", "symbol":
        found = rows(perch, "-s", keys, *files)
        assert weights(found["parse"]) == (400, 600) and found["parse"]["status"] == "matched"
    assert "# release-2 is taken for release\n" in perch("diff", *files).stdout


def test_new_and_vanished_functions_say_so(perch, release):
    files = release(400, 0, 100), release(400, 200, 0)
    assert {name: row["status"] for name, row in rows(perch, *OURS, *files).items()} == {
        "parse": "matched", "layout": "new", "paint": "vanished", "total": "matched"}
    table = lines(perch("diff", "--absolute", *files).stdout)
    assert "new" in table["layout"] and {"-100%", "vanished"} < set(table["paint"])
    assert "layout" not in lines(perch("diff", "-b", *files).stdout)


def test_children_compares_totals(perch, release):
    files = release(400, 200, 100), release(450, 900, 50)
    assert weights(rows(perch, "--children", *files)["render"]) == pytest.approx((300, 950), abs=5)
    assert "render" not in rows(perch, *files)


def test_one_run_has_poissons_margin(perch, release):
    found = rows(perch, "--absolute", "-S", "parse", release(400, 200, 100), release(450, 900, 50))
    assert found["parse"]["change_margin"] == pytest.approx(1.96 * math.sqrt(850) / 4, rel=0.002)
    assert found["parse"]["change_percent"] == 12.5 and found["parse"]["noise"]


def test_several_runs_have_the_margin_of_their_spread(perch, release):
    def parse(old, new):
        return rows(perch, "--absolute", "-S", "parse",
                    *(f"--old={release(count, 0, 0)}" for count in old),
                    *(f"--new={release(count, 0, 0)}" for count in new))["parse"]

    steady, scattered = parse([1000] * 3, [1500] * 3), parse([500, 1000, 1500], [1000, 1500, 2000])
    assert weights(steady) == weights(scattered) == (1000, 1500)
    assert steady["change_margin"] == pytest.approx(1.96 * math.sqrt(2500 / 3) / 10, rel=0.002)
    # Student's t for 4 degrees of freedom, from a printed table.
    assert scattered["change_margin"] == pytest.approx(2.776 * 50 * math.sqrt(2 / 3), rel=0.002)
    assert scattered["noise"] and not steady["noise"]


def test_a_long_wait_has_the_margin_of_as_much_running_time(perch):
    for name, slept in ("old", 200), ("new", 400):
        data = Recording(Event("wall-clock", config1=0x6C6C6177, period=10**6))
        data.comm(1, "napping")
        data.sample(ip=0x1000, time=1, period=slept * 10**6)
        Path(name).write_bytes(data.file())
    found = rows(perch, "--fail-above", "20%", "-s", "comm", "old", "new", key="comm", status=1)
    assert found["napping"]["change_margin"] == pytest.approx(1.96 * math.sqrt(600) / 2, rel=0.002)
    perch("flame", "--diff", "old", "new", "-o", "diff.svg")
    assert "+100%)" in Path("diff.svg").read_text()


def test_margins_hold_for_all_rows_together(perch):
    """Twenty threads whose counts scatter by chance alone, in 60 pairs of made-up recordings."""
    chance, alarms = random.Random(1), 0
    for _ in range(60):
        for name in "old", "new":
            data = Recording(Event())
            for tid in range(1, 21):
                data.comm(tid, f"t{tid}")
            for time in range(1000):
                data.sample(ip=0x1000, pid=chance.randint(1, 20), time=time + 1, period=1)
            Path(name).write_bytes(data.file())
        found = rows(perch, "--absolute", "-s", "comm", "old", "new", key="comm")
        assert len(found) == 21
        alarms += not all(row["noise"] for row in found.values())
    assert alarms <= 6


@pytest.mark.parametrize("new, flags, failing", [
    ((4000, 2000, 20), [], []),
    ((4000, 3000, 20), [], ["layout"]),
    ((6000, 3000, 20), [], ["the total", "parse", "layout"]),
    ((4000, 2300, 20), [], []),  # beyond the noise, but not beyond 20%
    ((4000, 2000, 28), ["--percent-limit", "0"], []),  # beyond 20%, but not beyond the noise
    ((4000, 2000, 70), [], []),  # beyond both, but under 1% of the whole
    ((4000, 2000, 70), ["--percent-limit", "0.1"], ["paint"]),
    ((2000, 1000, 20), ["-c", "delta"], []),
    ((2000, 2000, 20), ["-c", "delta"], []),  # a larger share is no regression
])
def test_the_gate(perch, release, new, flags, failing):
    result = perch("diff", "--fail-above", "20%", *flags, release(4000, 2000, 20), release(*new),
                   status=1 if failing else 0)
    assert re.findall(r"(the total|\w+) grew by", result.stderr) == failing


def test_different_events_are_not_compared(perch, release):
    faults, other = release(400, 200, 100), release(400, 200, 100, events="minor-faults:u")
    result = perch("diff", faults, other, status=2)
    assert "page-faults" in result.stderr and "minor-faults" in result.stderr and not result.stdout
    both = release(800, 400, 200, events="minor-faults:u,page-faults:u")
    for files in (faults, both), (both, faults):
        result = perch("diff", *files)
        assert result.stdout.count("# Event") == 1 and "minor-faults" in result.stderr
    assert perch("diff", both, both).stdout.count("# Event") == 2
    assert perch("diff", "-e", "page-faults:u", both, faults).stderr == ""


def test_perfs_recordings_compare_with_perchs(perch, perf, release, build):
    program = build(WORKLOADS / "release.c", "-O1", name="release")
    perf("record", *PAGE_FAULTS, "-c", "1", "--", program, "faults", 800, 0, 0)
    assert weights(rows(perch, release(400, 200, 100), "perf.data")["parse"]) == (400, 800)


def test_colons_separate_the_times_of_the_recordings(perch, release):
    file = release(400, 200, 100)
    first = next(sample.time for sample in perch.samples(file, "--ns") if "paint" in sample.symbols)
    found = rows(perch, "--time", f":{first},", *OURS, file, file)
    assert weights(found["total"]) == (700, 100)


@pytest.mark.parametrize("words, message", [
    ("missing", "No such file"), ("--fail-above fast", "not a percentage"),
    ("--no-such-flag", "no flag"), ("-c cycles", "mode of perf"), ("--stream", "flag of perf"),
    ("-c ratio --absolute", "choose one"), ("--old x", "--old or --new"), ("-o 2", "no file 2"),
    ("-s symbol_from", "cannot match"), ("-e cycles", "no event named"),
])
def test_an_error_has_status_2(perch, release, words, message):
    file = release(400, 200, 100)
    result = perch("diff", file, file, *words.split(), status=2)
    assert message in result.stderr and not result.stdout


def test_names_stay_text(perch, release):
    files = release(400, 200, 100), release(400, 200, 100, name='"\033[2J')
    assert "\033" not in perch("diff", "-s", "comm,dso", *reversed(files)).stdout
    assert '"\\x1b[2J' in rows(perch, "-s", "dso", *reversed(files), key="dso")


@pytest.mark.threaded
def test_the_output_is_the_same_for_any_number_of_workers(perch, release):
    files = release(4000, 2000, 20), release(6000, 3000, 20)
    assert len({perch("diff", "--children", "--jobs", n, *files).stdout for n in (1, 4)}) == 1
