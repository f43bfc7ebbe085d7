"""stat on the parts of a machine, and what else needs a machine of its own."""

import re

import pytest

from counting import objects, rows
from guest import X86_64, boot, prepare

GETPPID = "syscalls:sys_enter_getppid"
CALLS = f"-e {GETPPID} --filter 'comm == \"truth\"'"
ON_CPUS = "sh -c 'taskset -c 0 truth calls 100; taskset -c 1 truth calls 2000'"
NODES = " ".join(f"-object memory-backend-ram,id=m{node},size=384M "
                 f"-numa node,memdev=m{node},cpus={node}" for node in (0, 1))


@pytest.fixture(scope="module")
def numa():
    """Two sockets. Each is a node with one CPU."""
    with boot(X86_64, prepare(X86_64), f"-smp 2,sockets=2 {NODES}") as guest:
        yield guest


def labelled(result):
    return [",".join(row[:row.index(GETPPID) - 1]) for row in rows(result.stderr)]


def test_the_threads_of_a_core_are_summed():
    """It comes first, so that its guest has ended before the other one boots."""
    with boot(X86_64, prepare(X86_64), "-smp 2,threads=2") as guest:
        for flag in "--per-core", "--per-cache", "--per-cluster", "--per-node":
            [row] = labelled(guest(f"perch stat -ax, {flag} {CALLS} {ON_CPUS}"))
            assert row.endswith(",2,2100")
        for flag in "", "--percore-show-thread":
            ours, theirs = (rows(guest(
                f"{tool} stat -aAx, {flag} -e software/config=0,percore,name=clock/ sleep 1"
            ).stderr) for tool in ("perch", "perf"))
            assert [row[0] for row in ours] == [row[0] for row in theirs]
            [(count, ran)] = {(float(row[1]), int(row[4])) for row in ours}
            assert count == pytest.approx(ran, 0.01) and count > 2e9


@pytest.mark.parametrize("flag, expected", [
    ("--per-node", "N0,1,100 N1,1,2000"),
    ("--per-cache", "S0-D0-L3-ID0,1,100 S1-D1-L3-ID1,1,2000"),
    ("--per-cache=L1", "S0-D0-L1-ID0,1,100 S1-D1-L1-ID1,1,2000"),
    ("--no-merge", "CPU0,100 CPU1,2000"),
    ("--per-core", "S0-D0-C0,1,100 S1-D1-C0,1,2000"),
])
def test_rows_live_and_from_the_file(numa, flag, expected):
    assert labelled(numa(f"perch stat record -ax, {flag} {CALLS} {ON_CPUS}")) == expected.split()
    assert labelled(numa("perch stat report -x,")) == expected.split()


def test_clusters(numa):
    assert re.fullmatch(r"S0-D0-CLS\d+,1,100 S1-D1-CLS\d+,1,2000", " ".join(
        labelled(numa(f"perch stat -ax, --per-cluster {CALLS} {ON_CPUS}"))))


@pytest.mark.parametrize("recorder", ["perch", "perf"])
def test_files_of_some_cpus_go_both_ways(numa, recorder):
    numa(f"{recorder} stat record -C 1 {CALLS} {ON_CPUS}")
    # perf cannot read its own file of a tracepoint.
    for reader in ["perch", "perf"] if recorder == "perch" else ["perch"]:
        assert labelled(numa(f"{reader} stat -x, report -A")) == ["CPU1,2000"]
        assert labelled(numa(f"{reader} stat -x, report --per-node")) == ["N1,1,2000"]


def test_each_cgroup(numa):
    (numa.share / "both").write_text("".join(
        f"mkdir -p /sys/fs/cgroup/{name}\n"
        f"sh -c 'echo $$ > /sys/fs/cgroup/{name}/cgroup.procs; exec truth calls {count}'\n"
        for name, count in (("web1", 30), ("web2", 500), ("other", 7))))
    numa("sh /share/both")
    words = f"-ax, {CALLS} -e cpu-clock --for-each-cgroup '^web' sh /share/both"
    for command in f"perf stat {words}", f"perch stat record {words}", "perch stat report -x,":
        found = sorted(rows(numa(command).stderr), key=lambda row: row[3])
        assert [(row[0], row[3]) for row in found[::2]] == [("30", "web1"), ("500", "web2")]
        assert [row[2:4] for row in found[1::2]] == [["cpu-clock", "web1"], ["cpu-clock", "web2"]]
    (numa.share / "tables").mkdir()
    (numa.share / "tables/calls.json").write_text(
        '[{"MetricName": "twice", "MetricExpr": "2 * syscalls:sys_exit_getppid"}]')
    lines = objects(numa("PERCH_EVENTS_PATH=/share/tables/calls.json perch stat -j -M twice "
                         "--for-each-cgroup web2,other,web2 sh /share/both").stderr)
    assert [(line["cgroup"], float(line["metric-value"]) // 10) for line in lines] == [
        ("web2", 100), ("other", 1)]


@pytest.mark.parametrize("flags", ["", "-p -t"])
def test_messaging_moves_every_message(numa, flags):
    words = f"bench sched messaging -g 2 -l 3 {flags}"
    ours, theirs = (numa("perch stat -x, -e syscalls:sys_enter_write --filter 'count == 100' "
                         f"{tool} {words}") for tool in ("perch", "perf"))
    assert re.sub(r"\d+\.\d+", "", ours.stdout) == re.sub(r"\d+\.\d+", "", theirs.stdout)
    assert rows(ours.stderr)[0][0] == rows(theirs.stderr)[0][0] == str(2 * 20 * 20 * 3)


def test_a_pipe_between_cgroups(numa):
    numa("mkdir -p /sys/fs/cgroup/near /sys/fs/cgroup/far")
    result = numa("perch stat -x, -e syscalls:sys_enter_write --filter 'count == 4' "
                  "--for-each-cgroup near,far perch bench sched pipe -l 300 -G near,far")
    assert [row[0] for row in rows(result.stderr)] == ["300", "300"]


def test_modules(numa):
    ours, theirs = (numa(f"{tool} kallsyms p9_client_rpc").stdout.split()
                    for tool in ("perch", "perf"))
    assert ours[:2] == theirs[:2] and ours[3].split("-")[0] == theirs[3].split("-")[0]
    ours, theirs = ({tuple(line.split()[:2]) for line in numa(
        f"{tool} buildid-list -m").stdout.splitlines()} for tool in ("perch", "perf"))
    assert ours == theirs and len(ours) > 3
    assert "p9_client_rpc\n" in numa("perch probe -m 9pnet -F").stdout
    numa("perch probe -m 9pnet p9_client_rpc")
    assert " 9pnet:p9_client_rpc" in numa("cat /sys/kernel/tracing/kprobe_events").stdout
    assert int(rows(numa("perch stat -x, -e probe:p9_client_rpc ls /share").stderr)[0][0]) > 0
    numa("perch probe -d p9_client_rpc")
    assert "no function" in numa("perch probe -m 9pnet schedule", status=1).stderr
