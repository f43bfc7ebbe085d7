"""sched, on a simulated machine and on real processes. tests/guest records whole CPUs."""

import re
from pathlib import Path

import pytest

from harness import run
from recording import needs_root
from scheduling import latencies, simulate, summaries, turns


def save(data):
    Path("perf.data").write_bytes(data.file())


@pytest.mark.parametrize("seed, order", [(1, "<"), (2, "<"), (3, ">")])
def test_latency_gives_what_the_tasks_went_through(perch, seed, order):
    data, tasks = simulate(seed, order=order)
    save(data)
    result = perch("sched", "latency", "-p")
    found = latencies(result.stdout)
    assert result.stderr == "" and len(found) == len(tasks)
    for task in tasks:
        expected = [
            task.runtime / 1e6,
            len(task.delays),
            sum(task.delays) / len(task.delays) / 1e6,
            max(task.delays) / 1e6,
        ]
        assert found[f"{task.name}:{task.tid}"][:4] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("flags", [[], ["-p"], ["-s", "runtime"], ["-s", "max,switch"]])
def test_latency_equals_perfs(perch, perf, flags):
    save(simulate(4, waking="sched_wakeup")[0])
    ours, theirs = (
        latencies(tool("sched", "-i", "perf.data", "latency", *flags).stdout)
        for tool in (perch, perf)
    )
    assert list(ours.items()) == list(theirs.items()) and len(ours) >= 5


@pytest.mark.parametrize("flags", [[], ["-w"], ["-M"], ["-p", "102"], ["-t", "101"], ["-C", "1"]])
def test_timehist_equals_perfs(perch, perf, flags):
    # perf 6.1 shows no delay for a task that was preempted; later ones do.
    save(simulate(5, preempts=False)[0])
    ours, theirs = (
        [line for line in turns(tool("sched", "timehist", *flags).stdout) if "<idle>" not in line]
        for tool in (perch, perf)
    )
    assert ours == theirs and len(ours) > 10


def test_timehist_sums_equal_perfs(perch, perf):
    save(simulate(6, preempts=False)[0])
    for flags in ["-s", "-M"], ["-s", "--state"], ["-s", "--state", "--time", "1.1,1.2"]:
        ours, theirs = (
            summaries(tool("sched", "timehist", *flags).stdout) for tool in (perch, perf)
        )
        assert ours == theirs and len(ours) > 10


def test_timehist_shows_each_delay(perch):
    data, tasks = simulate(7)
    save(data)
    for task in tasks:
        shown = [
            float(line[4]) for line in turns(perch("sched", "timehist", "-t", task.tid).stdout)
        ]
        assert len(shown) >= len(task.delays) - 1
        assert shown == pytest.approx(
            [delay / 1e6 for delay in task.delays[: len(shown)]], abs=0.001
        )


def test_map_equals_perfs(perch, perf):
    save(simulate(8)[0])
    ours, theirs = (
        [line.split() for line in tool("sched", "map", "--compact").stdout.splitlines()]
        for tool in (perch, perf)
    )
    assert ours == theirs and len(ours) > 100


@pytest.mark.parametrize("flags", ["-H", "--hist-mode linear", "-H --time 1.05,1.15"])
def test_the_histogram_of_delays_equals_perfs(perch, new_perf, flags):
    save(simulate(11)[0])
    ours, theirs = (tool("sched", "latency", *flags.split()).stdout.partition("CPU Wait")[2]
                    for tool in (perch, new_perf))
    assert ours == theirs and ours.count("#\n") > 2


def test_the_latencies_of_cpus_and_of_times_add_up(perch):
    data, tasks = simulate(12)
    save(data)
    for parts in [("-C", "0,2"), ("-C", "1")], [("--time", ",1.1"), ("--time", "1.100000001,")]:
        found = [latencies(perch("sched", "latency", "-p", *part).stdout) for part in parts]
        for task in tasks:
            rows = [each[f"{task.name}:{task.tid}"] for each in found]
            assert sum(row[1] for row in rows) == len(task.delays)
            assert sum(row[0] for row in rows) == pytest.approx(task.runtime / 1e6, abs=0.002)


@pytest.mark.parametrize("flags", ["-I -w", "-P", "--prio 0,110-120", "--prio 100 -w"])
def test_timehists_newer_flags_equal_perfs(perch, new_perf, flags):
    save(simulate(13, cpus=5)[0])
    ours, theirs = (turns(tool("sched", "timehist", *flags.split()).stdout)
                    for tool in (perch, new_perf))
    assert ours == theirs and len(ours) > 10


def test_idle_time_is_summed_as_by_perf(perch, new_perf):
    save(simulate(14, cpus=5, stacks=True)[0])
    ours, theirs = (summaries(re.sub(r"  \S+ <- .*", "", tool("sched", "timehist", "-Is").stdout))
                    for tool in (perch, new_perf))
    assert ours == theirs and ["Idle", "stats", "by", "callchain:"] in ours


@pytest.mark.parametrize("flags", ["--task-name task1,task3", "--task-name k2 --fuzzy-name"])
def test_a_map_of_some_names_equals_perfs(perch, new_perf, flags):
    save(simulate(15, cpus=5)[0])
    ours, theirs = (tool("sched", "map", "--compact", *flags.split()).stdout.split()
                    for tool in (perch, new_perf))
    assert ours == theirs and len(ours) > 100


def test_a_map_is_coloured_as_perfs_on_a_terminal(perch, new_perf):
    save(simulate(16, steps=60)[0])
    words = "sched map --compact --color-cpus 1 --color-pids 101"
    ours, theirs = (run("script", "-qec", f"{tool} {words}", "/dev/null",
                        env={"PERF_PAGER": "cat", "TERM": "xterm"}).stdout
                    for tool in (perch, new_perf))
    assert ours.split() == theirs.split() and "\033[41m*" in ours and "\033[34m" in ours
    assert "\033" not in perch(*words.split()).stdout


def test_a_recording_can_be_dumped_and_counted(perch):
    data, tasks = simulate(17)
    save(data)
    assert perch("sched", "timehist", "-SD").stdout == perch("report", "-D").stdout
    switches = perch("script").stdout.count("sched_switch:")
    assert f"{switches} switches of {len(tasks)} threads on 3 CPUs" in perch(
        "sched", "latency", "-v").stderr


def test_stacks_start_below_the_scheduler(perch):
    save(simulate(9, stacks=True)[0])
    Path("symbols").write_text(
        "".join(
            f"{0xffffffff81000000 + 0x100 * i:x} T {name}\n"
            for i, name in enumerate("__schedule schedule nap read main x y z end".split())
        ).replace("T __schedule", "T _text\nffffffff81000000 T __schedule")
    )
    assert re.search(
        r"\d    nap <- read\n",
        perch("sched", "timehist", "--kallsyms", "symbols", "--max-stack", "2").stdout,
    )


@pytest.mark.parametrize("order", "<>")
def test_a_pid_namespace_changes_only_the_ids(perch, order):
    # The ids inside are those of other tasks outside, and two tasks cannot be seen from inside.
    inside = {100: 104, 101: 105, 102: 100, 103: 101, 106: 102}

    def lines(*flags, **options):
        save(simulate(10, order=order, **options)[0])
        return turns(perch("sched", "timehist", "-wMn", *flags).stdout)

    def is_same(ours, true):
        """Nothing is wrong, though an id may not be known."""
        true = re.sub(r"(?<=[\[/])10\d", lambda id: str(inside.get(int(id[0]), 0)), true)
        return ours in (true, re.sub(r"(?<=task.)\[.*", "[-1]", true))

    def seen(id):
        return inside.get(id, 0)

    host, contained = lines(), lines(seen=seen)
    assert len(host) == len(contained) > 400
    for true, ours in zip(host, contained):
        assert len(true) == len(ours) and all(map(is_same, ours, true)), (ours, true)
    assert not any("[-1]" in word and word[4] in "23" for line in contained[-100:] for word in line)
    chosen = [line[0] for line in lines("-p", 102)]
    found = [line[0] for line in lines("-p", 100, seen=seen)]
    assert found[-50:] == chosen[-50:] and set(found) <= set(chosen)


@needs_root
@pytest.mark.parametrize("container", [[], ["unshare", "-pf", "--mount-proc"]])
def test_real_processes_tell_who_woke_whom(perch, container):
    if run(*container, "true", status=None).returncode:
        pytest.skip("needs a pid namespace")
    script = "(sleep 0.3; read me rest </proc/self/stat; echo $me; sleep 0.1) | cat & wait; echo $!"
    writer, reader = run(*container, perch, "sched", "record", "--no-all-cpus", "-m", "64",
                         "-o", "perf.data", "--", "sh", "-c", script).stdout.split()
    shown = perch("sched", "timehist", "--wakeups", "--state").stdout
    assert re.search(r" sleep\[\d+\] .* S\n", shown)
    assert re.search(rf" sh\[{writer}\] +awakened: cat\[{reader}\]", shown)
    chosen = turns(perch("sched", "timehist", "--pid", reader).stdout)
    assert chosen and all(line[2] in (f"sh[{reader}]", f"cat[{reader}]") for line in chosen)


def test_bad_input_is_explained(perch, faults):
    assert "perch sched record" in perch.fails("sched", "latency", "-i", faults())
    assert "sort key" in perch.fails("sched", "latency", "-s", "age")
    assert "no list of priorities" in perch.fails("sched", "timehist", "--prio", "high")
    assert "neither log nor linear" in perch.fails("sched", "latency", "--hist-mode", "cubic")
    assert "replay is a command of perf" in perch.fails("sched", "replay")
    assert "needs a subcommand" in perch.fails("sched")
    data = simulate(1)[0]
    data.features[1] = data.features[1].replace(b"next_pid", b"next_tid")
    save(data)
    assert "no field next_pid" in perch.fails("sched", "map")


def test_missing_switches_are_stated(perch):
    data = simulate(1)[0]
    del data.records[100:200]
    save(data)
    assert "follow one that was not recorded" in perch("sched", "latency").stderr


@needs_root
def test_exclude_perf_in_a_pid_namespace_takes_no_other_task_for_perch(perch):
    container = "unshare", "-pf", "--mount-proc"
    if run(*container, "true", status=None).returncode:
        pytest.skip("needs a pid namespace")
    words = "record", "-e", "sched:sched_switch", "--exclude-perf", "-o", "perf.data"
    planned = run(*container, perch, *words, "--dry-run", "--", "true").stdout
    assert r'comm != \"perch\"' in planned and "common_pid" not in planned
    run(*container, perch, *words, "--", "sleep", "0.01")
    assert "prev_comm=sleep" in perch("script").stdout
