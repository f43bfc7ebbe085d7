"""data convert, kallsyms, check, and the flags of buildid-list, buildid-cache and help."""

import functools
import html
import http.server
import json
import os
import platform
import random
import re
import shutil
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import IS_ROOT, PAGE_FAULTS, Program, run
from perfdata import Recording

needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root may see into the kernel")


def converted(tool, *words, **options):
    tool("data", "convert", "-f", "--to-json", "out.json", *words, **options)
    return json.loads(Path("out.json").read_text())


@pytest.mark.parametrize("flags", [[], ["-g", "-k", "mono"]], ids=["flat", "stacks"])
def test_json_is_perfs(perch, perf, faults, flags):
    perf("record", *PAGE_FAULTS, "-c", 1, "--sample-cpu", *flags, faults.program)
    ours, theirs = converted(perch), converted(perf)
    assert ours["headers"] == theirs["headers"] and list(ours) == list(theirs)

    def essence(document):
        """The C library's functions have several names, and perf 6.1 does not give the CPU."""
        return [(sample["timestamp"], sample["pid"], sample["tid"], sample["comm"],
                 [frame if frame.get("dso") == faults.program.name else frame["ip"]
                  for frame in sample["callchain"]]) for sample in document["samples"]]

    assert essence(ours) == essence(theirs) and "touch" in str(essence(ours))
    assert converted(perch, "--jobs", 3) == ours


@needs_root
def test_json_has_a_tracepoints_fields(perch, new_perf):
    perch("record", "-e", "sched:sched_process_exec", "/bin/true")
    [ours], [theirs] = (converted(tool)["samples"] for tool in (perch, new_perf))
    assert ours.pop("pid_") == str(ours.pop("pid")) == theirs.pop("pid")
    assert ours | {"callchain": 0} == theirs | {"callchain": 0}
    assert converted(perch, "--tod")["samples"][0]["timestamp"] / 1e9 == pytest.approx(
        time.time(), abs=600)


def test_json_of_a_pipe_of_odd_names_and_of_nothing(perch):
    data = Recording()
    data.comm(1, b'a"\\\n\xff')
    data.sample(ip=0x1000, pid=1, time=5)
    [sample] = converted(perch, "-i", "-", input=data.pipe(), text=False)["samples"]
    assert sample["comm"].startswith('a"\\') and sample["callchain"] == [{"ip": "0x1000"}]
    Path("perf.data").write_bytes(data.file())
    assert converted(perch, "--time", "1,2")["samples"] == []
    assert "--force" in perch.fails("data", "convert", "--to-json", "out.json")
    assert "time of day" in perch.fails("data", "convert", "--to-json", "-", "--tod")
    perch.fails("data", "convert", "-f", "--to-json", "perf.data")
    assert Path("perf.data").read_bytes() == data.file()


@needs_root
def test_the_running_kernel(perch, perf, new_perf):
    words = "kallsyms", "schedule", "no_such_symbol", "vfs_read"
    assert perch(*words).stdout == perf(*words).stdout
    assert perch("kallsyms", ",".join(words[1:])).stdout == perf(*words).stdout
    ours, theirs = (tool("buildid-list", "-m").stdout.split("\n")[0] for tool in (perch, new_perf))
    assert ours == theirs


def test_features_by_perfs_names(perch, new_perf):
    for names, status in ("libtraceevent,ZSTD,HAVE_LIBDW_SUPPORT", 0), ("libpython,libbfd", 1):
        ours, theirs = (tool("check", "feature", names, status=status).stdout
                        for tool in (perch, new_perf))
        assert ours == re.sub(r" \( tip.*", "", theirs)
    quiet = perch("check", "-q", "feature", "zlib,nothing", status=1)
    assert quiet.stdout + quiet.stderr == ""
    known = re.findall(r"^ *(\S+): \[", new_perf("version", "--build-options").stdout, re.M)
    assert perch("check", "feature", ",".join(known), status=1).stderr == ""


def test_a_recordings_binaries_are_cached_or_downloaded(perch, build):
    program = Path(shutil.copy(build("int main() { return 0; }"), "app")).absolute()
    identity = perch("buildid-list", "-i", program).stdout.strip()
    data = Recording()
    data.build_id(str(program), bytes.fromhex(identity))
    data.sample()
    Path("perf.data").write_bytes(data.file())
    assert "the file is this build, and it is not in" in perch("buildid-list", "-v").stderr
    served = Path(f"site/buildid/{identity}/executable")
    served.parent.mkdir(parents=True)
    perch("buildid-cache", "-a", "perf.data")
    os.rename(program, served)
    assert "not at that path, and it is in the cache" in perch("buildid-list", "-v").stderr
    perch("buildid-cache", "-P")
    assert "try --debuginfod" in perch.fails("buildid-cache", "-a", "perf.data")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            perch("buildid-cache", f"--debuginfod=http://127.0.0.1:{server.server_port}", "-a",
                  "perf.data", env={"no_proxy": "*"})
        finally:
            server.shutdown()
    assert perch("buildid-cache", "-l").stdout == f"{identity} {program}\n"


def test_help_in_other_programs(perch):
    Path("page.1").write_text(perch("help", "--roff", "kallsyms").stdout)
    assert perch("help", "-m", "kallsyms").stdout == run("man", "-l", "page.1").stdout
    Path("xdg-open").write_text('#!/bin/sh\nexec /bin/cat "$1"\n')
    os.chmod("xdg-open", 0o755)
    page = perch("help", "-w", "probe", env={"PATH": Path.cwd(), "TMPDIR": Path.cwd()}).stdout
    assert perch("help", "probe").stdout in html.unescape(page) and "->" not in page
    assert "cannot run man" in perch.fails("help", "-m", env={"PATH": "/no/where"})


def test_help_in_info(perch: Program) -> None:
    env = {"TMPDIR": Path.cwd()}
    assert perch("help", "probe").stdout in perch("help", "-i", "probe", env=env).stdout
    assert re.findall(r"^\* ([a-z].*?)::", perch("help", "-i", env=env).stdout, re.M) == perch(
        "--list-cmds").stdout.split()


def kernel_root(module: int) -> bytes:
    """Makes the files of a kernel with one module, and gives the kernel's code."""
    start, code = 0xFFFFFFFF81000000, random.Random(1).randbytes(0x10000)
    for folder in "root/proc", "root/sys/kernel":
        Path(folder).mkdir(parents=True, exist_ok=True)
    Path("root/sys/kernel/notes").write_bytes(struct.pack("III4s", 4, 20, 3, b"GNU") + b"\xab" * 20)
    Path("root/proc/modules").write_text(f"disk 4096 0 - Live {start + module:#x}\n")
    Path("root/proc/kallsyms").write_text(
        f"{start:x} T _text\n{start:x} T _stext\n{start + 0x3000:x} T _etext\n"
        f"{start + module:x} t disk_read\t[disk]\n")
    header = b"\x7fELF\2\1\1" + struct.pack("<9xHHIQQQIHHH6x", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1)
    segment = struct.pack("II6Q", 1, 7, 0x1000, start, 0, len(code), len(code), 0x1000)
    Path("root/proc/kcore").write_bytes((header + segment).ljust(0x1000, b"\0") + code)
    return code[:0x3000]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the made kernel is of x86-64")
def test_a_kernels_code_is_cached_as_by_perf(perch: Program, new_perf: Program) -> None:
    for tool, cache in (perch, "ours"), (new_perf, "theirs"):
        for module, flags, count in (0x8000, "", 1), (0x8000, "", 1), (0x9000, "", 2), (
                0x9000, "-f", 3):
            code = kernel_root(module)
            time.sleep(0.01)  # the names of the copies count hundredths of a second
            tool("--buildid-dir", Path(cache).absolute(), "buildid-cache", "-k", "root/proc/kcore",
                 *flags.split())
            copies = sorted(Path(cache, "[kernel.kcore]", "ab" * 20).iterdir())
            assert len(copies) == count and re.fullmatch(r"\d{16}", copies[-1].name), cache
            for name in "kallsyms", "modules":
                assert (copies[-1] / name).read_text() == Path("root/proc", name).read_text()
            core = copies[-1] / "kcore"
            segments = run("readelf", "-lW", core).stdout
            offset = re.search(r"LOAD +(\w+) 0xffffffff81000000", segments)
            assert core.read_bytes()[int(offset[1], 16):].startswith(code)
    assert "is no ROOT/proc/kcore" in perch.fails("buildid-cache", "-k", "root/proc/modules")
    Path("root/proc/kcore").write_bytes(bytes(100))
    assert "no core file" in perch.fails("buildid-cache", "-f", "-k", "root/proc/kcore")
