"""lock, on programs and recordings whose contention is known."""

import os
import re
from pathlib import Path

import pytest

from harness import WORKLOADS
from kernel_events import acquisitions
from perfdata import Field, Type
from recording import needs_root, wait_for
from scheduling import FUNCTIONS, KERNEL_START, futex_waits, nested_waits


@pytest.fixture(scope="module")
def locks(build):
    return build(WORKLOADS / "locks.c", "-pthread", name="locks")


def table(result):
    return [line.split("; ") for line in result.stderr.splitlines() if re.match(r"\d+; ", line)]


@needs_root
def test_futex_waits_are_counted_under_their_callers(perch, locks):
    result = perch("lock", "contention", "--user", "-x;", "--", locks, "futex", "20")
    [row] = [row for row in table(result) if row[6].startswith("big_lock")]
    assert int(row[0]) == 20 and 20 * 5e6 <= int(row[1]) <= int(result.stdout)
    assert re.search(r"pthread_mutex_lock\S* : queue_up : customer", row[7])


@needs_root
@pytest.mark.skipif(len(os.sched_getaffinity(0)) == 1, reason="threads hardly contend on one CPU")
def test_kernel_waits_equal_perfs(perch, each_perf, locks):
    def contention():
        """On a busy machine, the threads may never run at the same time."""
        perch("lock", "record", "--", locks, "kernel", "100")
        events = each_perf("script", "-G", "--ns", "-F", "tid,time,event,trace").stdout
        return "contention_end" in events and events

    events = wait_for(contention)
    ours = table(perch("lock", "contention", "-t", "-x;"))
    started, expected = {}, {}
    for tid, time, kind, lock in re.findall(
        r"(\d+) +([\d.]+): +lock:contention_(\w+): (\w+)", events
    ):
        time = int(time.replace(".", ""))
        if kind == "begin":
            started.setdefault((tid, lock), time)
        elif (tid, lock) in started:
            expected.setdefault(tid, []).append(time - started.pop((tid, lock)))
    assert ours and {row[4]: row[:3] for row in ours} == {
        tid: [str(figure(waits)) for figure in (len, sum, max)] for tid, waits in expected.items()
    }
    callers = table(perch("lock", "contention", "-x;"))
    assert callers
    assert not [row for row in callers if re.match("_*(raw_spin_lock|down_|rwsem_|mutex_)", row[5])]


@pytest.fixture
def nested():
    Path("perf.data").write_bytes(nested_waits().file())
    Path("symbols").write_text(
        "".join(f"{KERNEL_START + 0x100 * i:x} T {name}\n" for i, name in enumerate(FUNCTIONS))
    )
    return "lock", "contention", "--kallsyms", "symbols"


MUTEX = ["2", "2900", "2000", "1450", "mutex", "pipe_write+0x10"]
SPINLOCK = ["1", "50", "50", "50", "spinlock", "queue_work+0x10"]


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("", [MUTEX, SPINLOCK]),
        ("-E 1", [MUTEX]),
        ("-Y spinlock", [SPINLOCK]),
        ("-S vfs_", [MUTEX]),
        ("-L b0", [SPINLOCK]),
        ("-F wait_min -E 1", [["900", *MUTEX[4:]]]),
        (
            "-t -F contended,wait_total -k contended",
            [["2", "950", "5", "writer"], ["1", "2000", "6", ":6"]],
        ),
        (
            "-l -F contended",
            [["2", "00000000000000a0", "(mutex)"], ["1", "00000000000000b0", "(spinlock)"]],
        ),
        ("-v -Y mutex", [[*MUTEX, "pipe_write+0x10 : vfs_write+0x10"]]),
    ],
)
def test_waits_are_paired_and_summed(perch, nested, flags, expected):
    result = perch(*nested, "-x;", *flags.split())
    assert table(result) == expected
    assert "1 waits had not ended" in result.stderr


def test_a_futex_call_that_did_not_sleep_is_no_wait(perch):
    Path("perf.data").write_bytes(futex_waits().file())
    result = perch("lock", "contention", "--user", "-l", "-x;", "-F", "contended,wait_total")
    assert table(result) == [["2", "500", "5", "00000000000000a0", "(futex)"]]


def test_the_table_has_perfs_layout(perch, nested):
    perch(*nested, "--output", "table")
    assert Path("table").read_text().splitlines()[:3] == [
        " contended   total wait     max wait     avg wait         type   caller",
        "",
        "         2      2.90 us      2.00 us      1.45 us        mutex   pipe_write+0x10",
    ]


def test_bad_input_is_explained(perch, nested):
    assert "lock record --user" in perch.fails(*nested, "--user")
    assert "no type of lock" in perch.fails(*nested, "-Y", "spin")
    assert "wait_total" in perch.fails(*nested, "-k", "total")
    message = perch.fails("lock", "contention", "--", "true", user=True)
    assert "root" in message and "--wall" in message


@pytest.mark.parametrize("flags", ["", "-t", "-c", "-k wait_total -F acquired,wait_max -E 2"])
def test_report_equals_perfs(perch, new_perf, flags):
    Path("perf.data").write_bytes(acquisitions().file())
    ours, theirs = (tool("lock", "report", *flags.split()).stderr for tool in (perch, new_perf))
    assert len(ours.splitlines()) > 3 and ours == theirs


def test_a_reader_that_waits_is_counted_once(perch):
    waits = 6, 0xE0, "reader", 2, "acquire contended acquired release"
    Path("perf.data").write_bytes(acquisitions(waits).file())
    assert re.search(r"reader +1 +1 +100 ns", perch("lock", "report").stderr)


def test_report_and_info_need_no_lockdep(perch, new_perf, nested):
    ours, theirs = (tool("lock", "report").stderr for tool in (perch, new_perf))
    figures = [[line[20:] for line in text.splitlines() if line.endswith("s ")]
               for text in (ours, theirs)]
    assert len(figures[0]) == 2 and figures[0] == figures[1] and " 0xa0 " in ours
    for flags in (), ("-t",), ("-m",):
        ours, theirs = (tool("lock", "info", *flags).stderr for tool in (perch, new_perf))
        listed = ours.partition("perch: warning")[0]
        assert theirs.endswith(listed) and listed.count("\n") > 2
    assert perch("lock", "script").stdout == perch("script").stdout
    assert perch("lock", "report", "-D").stdout == perch("report", "-D").stdout


def test_frames_are_skipped(perch, nested):
    result = perch(*nested, "-x;", "-q", "-Y", "mutex", "--stack-skip", "3", "-M", "64")
    assert result.stderr == "; ".join([*MUTEX[:5], "vfs_write+0x10\n"])


def test_waits_are_summed_and_filtered_by_cgroup(perch, nested):
    assert "--all-cgroups" in perch.fails(*nested, "--lock-cgroup")
    data = nested_waits(Field.CGROUP)
    for tid, path in (6, b"/jobs/batch\0"), (5, b"/\0"):
        data.side_band(Type.CGROUP, data.words([tid]) + path)
    data.records = data.records[-2:] + data.records[:-2]
    Path("perf.data").write_bytes(data.file())
    flags = *nested, "-x;", "-F", "wait_total"
    assert table(perch(*flags, "--lock-cgroup")) == [["2000", "/jobs/batch"], ["950", "/"]]
    assert table(perch(*flags, "-G", "jobs/batch,other")) == [["2000", *MUTEX[4:]]]
