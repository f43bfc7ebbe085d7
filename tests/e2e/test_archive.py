"""An archive is for sharing: it gives the same reports, and holds no data of the programs."""

import os
import shutil
from pathlib import Path

import pytest

from perfdata import Recording
from recording import needs_root

SECRET = "hunter2hunter2"
# Has the secret in a register too, and is interrupted by a signal, whose frame makes no call.
PROGRAM = r"""
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#define NEVER_INLINED __attribute__((noipa))
static long word;
static inline void touch(char *page) { asm volatile("" : : "r"(word)); *page = 1; }
NEVER_INLINED static void leaf(int signal) {
    char *pages = mmap(0, 40 << 12, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long i = 0, kept = word; i < 40; i++) { touch(pages + (i << 12)); asm("" : "+r"(kept)); }
}
NEVER_INLINED static int deep(int depth) {
    volatile char room[1000];
    room[0] = depth ? deep(depth - 1) : (leaf(0), 0);
    return room[0];
}
int main(void) {
    memcpy(&word, getenv("TOKEN"), sizeof(word));
    signal(SIGUSR1, leaf);
    raise(SIGUSR1);
    return deep(2) + deep(40);
}
"""
FAULTS = "record", "-N", "-e", "page-faults:u", "-c", "1", "-m", "4M"
VIEWS = [
    ["script", "-F", "+srcline"],
    ["report", "--stdio"],
    ["report", "--stdio", "--no-children", "-s", "srcline"],
    ["export", "--format", "folded", "-o", "-"],
]


def holds_secret(path):
    return SECRET[:8].encode() in Path(path).read_bytes()


@pytest.mark.parametrize("recorder, flags", [
    ("perch", []), ("perch", ["-z"]), ("perch", ["-I", "-d", "-e", "minor-faults:u"]),
    ("perf", ["--no-bpf-event"]), ("perf", ["--no-bpf-event", "-o", "-"]),
])
def test_copied_stacks_become_call_chains(request, perch, perf, build, recorder, flags):
    shutil.copy(build(PROGRAM), "p")
    result = request.getfixturevalue(recorder)(
        *FAULTS, "-o", "perf.data", "--call-graph", "dwarf", *flags, "./p", "--token", SECRET,
        env={"TOKEN": SECRET}, text=False)
    if result.stdout:
        Path("perf.data").write_bytes(result.stdout)
    before = [perch(*view).stdout for view in VIEWS]
    assert " deep+" in before[0] and "[truncated]" in before[3]
    perch("archive", "--keep-data", "-o", "private.data")
    perch("archive", "-o", "shared.data")
    assert holds_secret("private.data") and not holds_secret("shared.data")
    assert " deep+" in perf("script", "-i", "shared.data").stdout
    header = perch("report", "--header-only", "-i", "shared.data").stdout
    assert " --call-graph dwarf " in header and (" ./p \n" in header or recorder == "perf")
    os.unlink("p")
    os.rename("shared.data", "perf.data")
    assert [perch(*view).stdout for view in VIEWS] == before


def test_registers_are_left_out(perch, build):
    perch(*FAULTS, "-I", "--user-regs", "--call-graph", "fp", "-W", build(PROGRAM),
          env={"TOKEN": SECRET})
    assert "registers" in perch("archive", "-o", "shared.data").stderr
    assert holds_secret("perf.data") and not holds_secret("shared.data")
    assert perch.samples("shared.data", "-F", "-iregs,-uregs") == perch.samples(
        "perf.data", "-F", "-iregs,-uregs")


@pytest.mark.parametrize("line, kept", [
    ("perf record -F 99 -g ./server -- -p SECRET", "perf record -F 99 -g ./server"),
    ("perf record --output x -- env -i TOKEN=SECRET ls", "perf record --output x -- env"),
    ("perf record -p 7 -- -odd -SECRET", "perf record -p 7 -- -odd"),
    ("perf mem record -p ./server SECRET", "perf mem record -p ./server"),
    ("perf record record SECRET", "perf record record"),
])
def test_the_command_keeps_its_name_and_loses_its_arguments(perch, line, kept):
    data = Recording()
    data.sample(pid=1, time=1, ip=1)
    data.features[11] = data.pack("I", len(line.split())) + b"".join(map(data.string, line.split()))
    Path("perf.data").write_bytes(data.file())
    perch("archive", "-o", "shared.data")
    assert b"SECRET" not in Path("shared.data").read_bytes()
    assert f"# cmdline : {kept} \n" in perch("report", "--header-only", "-i", "shared.data").stdout


@needs_root
@pytest.mark.parametrize("how", [["trace", "record"], ["record", "-e", "syscalls:sys_enter_write"]])
def test_traced_calls_keep_their_paths_and_lose_their_data(perch, how):
    perch(*how, "-o", "perf.data", "--", "sh", "-c", f"/bin/echo {SECRET} >note; cat note")
    perch("archive", "-o", "shared.data")
    assert holds_secret("perf.data") and not holds_secret("shared.data")
    if how[0] == "trace":
        before, after = (perch("trace", "-i", name).stdout.splitlines()
                         for name in ("perf.data", "shared.data"))
        assert len(before) == len(after) and any('"note"' in line for line in after) == any(
            '"note"' in line for line in before)
