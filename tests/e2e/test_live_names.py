"""Names that only the recorder can get: from containers, deleted files and JIT compilers."""

import shutil
from pathlib import Path

import pytest

from harness import WORKLOADS, run, share

# Runs generated code, which it names in a perf map under its own idea of its pid.
JIT = r"""
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <string.h>
__attribute__((noinline)) static void compiled(void) { for (volatile int i = 0; i < 99999; i++); }
int main(void) {
    char path[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\xb9\0\0\1\0\xff\xc9\x75\xfc\xc3", 10);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx a generated\n", (unsigned long)code);
    fclose(map);
    while (clock() < CLOCKS_PER_SEC) { ((void (*)(void))code)(); compiled(); }
}
"""


def leaves(perch):
    return [sample.symbols[0] for sample in perch.samples("perf.data", "--no-inline")
            if sample.frames]


def test_a_container_that_has_ended_keeps_its_names(perch, build):
    container = "unshare", "-rmpf"
    if run("uname", "-m").stdout != "x86_64\n" or run(*container, "true", status=None).returncode:
        pytest.skip("needs x86-64 and user namespaces")
    # The program and its map exist only in the container's own /tmp.
    script = 'exec <"$0" && mount -t tmpfs none /tmp && cat >/tmp/p && chmod +x /tmp/p && /tmp/p'
    perch("record", "-N", "-g", "-e", "cpu-clock:u", "-o", "perf.data", "--", *container,
          "sh", "-c", script, build(JIT))
    assert {"compiled", "generated"} <= set(leaves(perch))


def test_a_deleted_binary_is_named_and_cached(perch, truth):
    shutil.copy(truth(), "doomed")
    perch("record", "-g", "-e", "cpu-clock:u", "-o", "perf.data", "--",
          "sh", "-c", "exec 3<doomed && rm doomed && exec /proc/self/fd/3")
    assert share(leaves(perch), lambda name: name == "spin") > 90
    assert "/doomed\n" in perch("buildid-cache", "-l").stdout


def test_node_code_is_named_after_its_jitdump_is_gone(perch):
    perch("record", "-N", "-g", "-e", "cpu-clock:u", "-o", "perf.data", "--", "node", "--perf-prof",
          "--no-logfile-per-isolate", "--logfile=/dev/null", WORKLOADS / "jit.js", 1)
    (dump,) = Path().glob("jit-*.dump")
    dump.unlink()
    names = {name for sample in perch.samples("perf.data") for name in sample.symbols}
    assert any("grow " in name and "jit.js:2" in name for name in names)
