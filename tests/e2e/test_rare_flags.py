"""Seldom used keys, fields and flags of report, script, trace and record, against perf."""

import functools
import http.server
import json
import platform
import random
import re
import shutil
import struct
import threading
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import IS_ROOT, Program, run
from perfdata import CONTEXT_USER, KERNEL, USUAL, Event, Field, Recording, Tool

KERNEL_CODE = 0xFFFFFFFF81000000
MASK_FORMAT = """name: send
ID: 7
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:__data_loc cpumask_t cpumask;\toffset:8;\tsize:4;\tsigned:0;

print fmt: "cpumask=%s", __get_cpumask(cpumask)
"""


def weighed() -> dict[str, list[int]]:
    """Makes perf.data, and gives the first weight of each sample, by its thread's name."""
    chance = random.Random(1)
    data = Recording(Event("cpu-clock", fields=USUAL | Field.WEIGHT_STRUCT | Field.CALLCHAIN))
    weights: dict[str, list[int]] = {}
    for pid in range(1, 5):
        data.comm(pid, f"task{pid}")
        data.mmap2(pid, 0x1000, 0x1000 * (1 + pid % 3), "/absent/one", inode=1)
        data.mmap2(pid, 0x8000, 0x5000, "/absent/two", inode=2)
    for time in range(1, 200):
        pid, ip = chance.randrange(1, 5), chance.choice([0x1010, 0x8010, 0x99999])
        weights.setdefault(f"task{pid}", []).append(chance.randrange(100 * pid))
        data.sample(pid=pid, time=time, ip=ip, chain=[CONTEXT_USER, ip, 0x8100],
                    period=chance.randrange(1, 9999), weight=weights[f"task{pid}"][-1],
                    latencies=(chance.randrange(900), chance.randrange(9)))
    Path("perf.data").write_bytes(data.file())
    return weights


@pytest.mark.parametrize("words", [
    "--no-children -s dso_size", "--no-children -s dso,dso_size", "--no-children -s comm,weight2",
    "--no-children -s weight1,overhead,comm", "--no-children -s dso,weight3 -c task2",
    "--no-children -F overhead,weight1,weight2,weight3,comm", "--children -s dso,weight1",
])
def test_sizes_and_means_are_perfs(perch: Program, new_perf: Program, words: str) -> None:
    weighed()
    ours, theirs = (
        re.findall(r"^(?: +[\d.]+%|# Overhead|# Children).*?(?= *$)",
                   tool("report", "--stdio", "-i", "perf.data", "-g", "none",
                        *words.split()).stdout.partition("# (Tip")[0], re.M)
        for tool in (perch, new_perf))
    assert list(map(str.split, ours)) == list(map(str.split, theirs)) and len(ours) > 2
    assert ours == theirs or "dso," in words  # perf leaves more room after an unknown binary


def test_means_are_of_a_rows_samples(perch: Program) -> None:
    means = {name: sum(each) / len(each) for name, each in weighed().items()}
    rows = json.loads(perch("report", "--json", "-F", "weight1,comm").stdout)["rows"]
    assert {row["comm"]: row["weight1"] for row in rows} == pytest.approx(means, abs=1e-4)
    levels = perch("report", "--stdio", "-H", "-g", "none", "-s", "comm,dso,weight1").stdout
    assert dict(re.findall(r"(\S+) +(task\d)", levels)) == {
        f"{mean:.1f}": name for name, mean in means.items()}
    assert "one recording" in perch.fails("report", "--stdio", "-s", "comm,weight1",
                                          "-i", "perf.data", "-i", "perf.data")


@pytest.mark.parametrize("fields", ["+machine_pid,+vcpu", "vcpu,tid", "machine_pid,tid", "tid"])
def test_injected_guests_are_marked_as_by_perf(perch: Program, new_perf: Program,
                                               fields: str) -> None:
    data = Recording(Event("cpu-clock"), Event("task-clock", config=1))
    data.add(Tool.ID_INDEX, data.words([2, 100, 0, 0, 1, 101, 0, 0, 1, 0, 0, 77, 3]))
    for time, event in enumerate(data.events * 2, 1):
        data.sample(event, time=time)
    Path("perf.data").write_bytes(data.file())
    ours, theirs = (tool("script", "-i", "perf.data", "-F", fields).stdout
                    for tool in (perch, new_perf))
    assert ours == theirs
    assert ours.count("VM:   77 ") == 2 * ("machine_pid" in fields)
    assert ours.count("VCPU:003 ") == 2 * ("vcpu" in fields)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the addresses are those of x86-64")
def test_the_kernels_path_is_perfs(perch: Program, new_perf: Program) -> None:
    Path("code.s").write_text("".join(f".type {name},%function\n{name}: .skip 32\n.size {name},32\n"
                                      for name in ("_text", "work")))
    run("as", "code.s", "-o", "code.o")
    run("ld", f"-Ttext={KERNEL_CODE:#x}", "-e", "0", "code.o", "-o", "image")
    data = Recording()
    data.mmap(-1, KERNEL_CODE, 64, "[kernel.kallsyms]_text", KERNEL_CODE, misc=KERNEL)
    data.sample(misc=KERNEL, ip=KERNEL_CODE + 36, time=1)
    Path("perf.data").write_bytes(data.file())
    image = Path("image").absolute()
    for flags, name in ([], "[kernel.kallsyms]"), (["--show-kernel-path"], image):
        ours, theirs = (tool("script", "-i", "perf.data", "-k", image, *flags).stdout
                        for tool in (perch, new_perf))
        assert ours == theirs and f"work+0x4 ({name})" in ours


@pytest.mark.parametrize("words", ["-a record echo true", "--all-cpus echo true", "echo true"])
def test_a_named_script_is_told_of_all_cpus(perch: Program, perf: Program, words: str) -> None:
    """This script records nothing."""
    folder = Path("core/scripts/python/bin")
    folder.mkdir(parents=True)
    (folder / "echo-record").write_text('echo "$@" >&2')
    (folder / "echo-report").write_text("cat")
    ours, theirs = (tool("script", *words.split(), env={"PERF_EXEC_PATH": "core"}).stderr
                    for tool in (perch, perf))
    assert ours == theirs.replace("-q -o - ", "") == "-a " * words.startswith("-") + "true\n"


def test_masks_of_cpus_are_listed_as_by_perf(perch: Program, new_perf: Program) -> None:
    data = Recording(Event("ipi:send", type=2, config=7, fields=USUAL | Field.RAW | Field.CPU))
    data.tracepoints("ipi", MASK_FORMAT)
    for time, mask in enumerate([0xBD, 1 | 3 << 63], 1):
        data.sample(time=time, raw=struct.pack("<HxxiI", 7, 1, 16 << 16 | 12)
                    + mask.to_bytes(16, "little"))
    Path("perf.data").write_bytes(data.file())
    shown = perch("trace", "-i", "perf.data", "--bitmask-list").stderr
    ours = re.findall(r"cpumask: (.*)\)", shown)
    # perf trace shows no such event of a recording.
    theirs = re.findall(r"cpumask=(.*)", new_perf("script", "-i", "perf.data").stdout)
    assert ours == theirs == ["0,2-5,7", "0,63-64"]


@pytest.mark.skipif(not IS_ROOT, reason="only root can trace system calls")
def test_the_samples_of_calls_are_printed_as_by_perf(perch: Program, new_perf: Program) -> None:
    perch("record", "-N", "--no-names", "--sample-cpu", "-e", "raw_syscalls:*", "--", "true")
    ours, theirs = (re.findall("^ *raw_syscalls:.*", tool("trace", "-i", "perf.data",
                                                          "--print-sample").stderr, re.M)
                    for tool in (perch, new_perf))
    assert ours == theirs and len(ours) > 10
    assert "--json" in perch.fails("trace", "-i", "perf.data", "--print-sample", "--json")


def test_a_recorder_caches_debug_files_as_perf_does(perch: Program, new_perf: Program,
                                                    build: Callable[..., Path]) -> None:
    whole = build("char page[1 << 16]; int main(void) { page[1 << 15] = 1; }", "-Wl,--build-id")
    identity = perch("buildid-list", "-i", whole).stdout.strip()
    Path(f"site/buildid/{identity}").mkdir(parents=True)
    shutil.copy(whole, f"site/buildid/{identity}/debuginfo")
    run("strip", whole, "-o", "app")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")

    def cached(tool: Program, home: str, *flags: str, **variables: str) -> list[bytes]:
        Path(home).mkdir()
        tool("record", "-e", "page-faults:u", "-c", "1", "-o", "perf.data", *flags, "./app",
             env={"HOME": str(Path(home).absolute()), "no_proxy": "*", **variables})
        entry = Path(home, ".debug/.build-id", identity[:2], identity[2:])
        assert (entry / "elf").exists()
        return [path.read_bytes() for path in entry.glob("debug")]

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert (cached(perch, "ours", f"--debuginfod={url}")
                    == cached(new_perf, "theirs", "--no-bpf-event", f"--debuginfod={url}")
                    == cached(perch, "variable", "--debuginfod", DEBUGINFOD_URLS=url)
                    == [whole.read_bytes()])
            assert not cached(perch, "unasked", DEBUGINFOD_URLS=url)
        finally:
            server.shutdown()


@pytest.mark.parametrize("words, flag", [
    ("report --stdio -q -i {} -s comm,dso -g none", "-m"), ("config", "--system"),
    ("stat -x, -e page-faults:u --log-fd 1 -- true", "--no-merge"),
])
def test_a_flag_changes_what_it_changes_in_perf(perch: Program, perf: Program, faults,
                                                words: str, flag: str) -> None:
    (Path.home() / ".perfconfig").write_text("[ui]\nonly-mine = 1\n")
    command, *rest = words.format(faults()).split()
    for tool in perch, perf:
        plain, flagged = (re.sub(r"(?<=,)[\d.]+|^\d+(?=,)|\S?/sec", "",
                                 tool(command, *flags, *rest, status=None).stdout)
                          for flags in ([], [flag]))
        assert plain and flagged == ("" if flag == "--system" else plain)


def test_transactions_are_sampled_as_by_perf(perch: Program, new_perf: Program) -> None:
    def fields(tool: Program) -> set[str]:
        tool("record", "-N", "-e", "page-faults:u", "-c", 1, "--transaction", "-o", "out", "true")
        return set(re.search(r"sample_type: (\S+),", perch("evlist", "-vi", "out").stdout)[1]
                   .split("|"))

    assert "TRANSACTION" in fields(perch) & fields(new_perf)
