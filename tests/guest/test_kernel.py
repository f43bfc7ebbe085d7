"""The kernel's names, probes, scheduler and locks, against perf in the same guest."""

import re

import pytest

from counting import rows
from guest import ROOT
from harness import parse_script
from scheduling import latencies, turns


def test_the_kernel_and_its_modules_have_perfs_names(x86):
    for flags in "", "--no-names":
        x86(
            f"perch record {flags} -a -e cpu-clock -F 500 -- "
            "sh -c 'for i in $(seq 300); do echo > /share/file; done'"
        )
        ours, theirs = (
            [
                (frame.symbol, frame.offset, frame.dso)
                for sample in parse_script(x86(f"{tool} script").stdout)
                for frame in sample.frames
                if frame.address >> 63
            ]
            for tool in ("perch", "perf")
        )
        assert [frame[:2] for frame in ours] == [frame[:2] for frame in theirs]
        assert any(name.startswith("p9_") and "9pnet" in dso for name, _, dso in ours)


def test_a_kernel_probe_counts_each_call(x86):
    x86(
        "perch probe -a __x64_sys_getppid -a 'do_sys_openat2 filename:ustring' "
        "-a 'do_sys_openat2%return $retval:s64'"
    )
    assert len(re.findall("probe:", x86("perch probe --list").stdout)) == 3
    for tool in "perch", "perf":
        assert (
            rows(x86(f"{tool} stat -x, -e probe:__x64_sys_getppid truth calls 1234").stderr)[0][0]
            == "1234"
        )
    x86("perch record -e 'probe:do_sys_openat2*' cat /no/such/file", status=1)
    assert re.search(r'filename="/no/such/file"\n.*arg1=-2\n', x86("perch script -F trace").stdout)
    x86("perch probe --del 'probe:*'")
    assert x86("cat /sys/kernel/tracing/kprobe_events").stdout == ""
    assert "did you mean do_sys_openat2?" in x86("perch probe do_sys_openat3", status=1).stderr


@pytest.mark.parametrize("recorder", ["perch", "perf"])
def test_the_scheduler_has_perfs_figures(x86, recorder):
    """perf 6.1 measures delays otherwise than later ones, so those are left to tests/e2e."""
    # perf's recorder would take minutes to list the modules, over 9p.
    x86(f"mount -t tmpfs none /lib/modules; {recorder} sched record -- "
        "sh -c 'for i in 1 2 3; do ls /usr | cat & done; wait'; umount /lib/modules")
    ours, theirs = (
        [(line[0], line[1], line[-1]) for line in turns(x86(f"{tool} sched timehist").stdout)]
        for tool in ("perch", "perf")
    )
    assert ours == theirs and len(ours) > 20
    ours, theirs = (
        {
            task.split(":")[-1]: row[0]
            for task, row in latencies(x86(f"{tool} sched latency -p").stdout).items()
        }
        for tool in ("perch", "perf")
    )
    assert ours.items() >= theirs.items() and theirs


def test_lock_contention_covers_all_cpus(x86):
    locks = x86.compile(ROOT / "tests/workloads/locks.c")
    result = x86(f"perch lock contention -a -Y rwsem -- {locks} kernel 300")
    assert re.search(r"rwsem:W   (vm_mmap_pgoff|__vm_munmap)\+0x", result.stderr)


@pytest.mark.parametrize("words", ["-g", "--call-graph dwarf,65528"])
def test_the_interrupts_registers_fit_beside_a_whole_stack(x86, words):
    x86(f"perch record {words} -I -e cpu-clock:u -F 99 -- "
        "sh -c 'i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done'")
    ours, theirs = (x86(f"{tool} script -G -F tid,iregs").stdout for tool in ("perch", "perf"))
    assert ours.split() == theirs.split() and ours.count("R15:") > 10


def test_the_schedulers_counters_are_the_kernels(x86):
    """Those of perch's two snapshots lie between those of the ones around and within them."""
    def switches(name):
        return int((x86.share / name).read_text().split("cpu1")[1].split()[2])

    x86("cat /proc/schedstat >/share/a; perch sched stats record -C 1 -- sh -c "
        "'cat /proc/schedstat >/share/b; for i in $(seq 50); do taskset -c 1 true; done; "
        "cat /proc/schedstat >/share/c'; cat /proc/schedstat >/share/d")
    count = int(re.search(r"sched_count +: +(\d+)", x86("perch sched stats report").stdout)[1])
    assert 50 <= switches("c") - switches("b") <= count <= switches("d") - switches("a")
    assert x86("cat /proc/sys/kernel/sched_schedstats").stdout == "0\n"
