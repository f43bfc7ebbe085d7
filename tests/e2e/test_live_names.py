"""Names that only the recorder can get: from containers, deleted files and JIT compilers."""

import platform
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

# Generates a function, spins under it, and only then generates a second one.
GROWING_JIT = r"""
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <string.h>
static void spin(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 0.6; clock() < end;)
        for (volatile int i = 0; i < 99999; i++);
}
int main(void) {
    char path[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int i = 0; i < 2; i++, code += 64) {
        memcpy(code, "\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8);
        fprintf(map, "%lx 8 generated%d\n", (unsigned long)code, i);
        fflush(map);
        ((void (*)(void (*)(void)))code)(spin);
    }
    printf("%s", path);
}
"""

# Puts three functions at one address in turn. Each has a caller of the same name.
REUSING_JIT = r"""
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <string.h>
static char *code;
static FILE *map;
#define PHASE(name) __attribute__((noipa)) static void call_##name(void) { \
    fprintf(map, "%lx f " #name "\n", (unsigned long)code); \
    fflush(map); \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;) ((void (*)(void))code)(); \
    usleep(20000); }
PHASE(first) PHASE(second) PHASE(third)
int main(void) {
    char path[64];
    code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x55\x48\x89\xe5\xb9\0\0\1\0\xff\xc9\x75\xfc\x5d\xc3", 15);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    map = fopen(path, "w");
    call_first(), call_second(), call_third();
    fputs(path, stdout);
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
    perch("record", "-N", "-g", "-e", "cpu-clock:u", "-o", "perf.data", "--no-runtimes", "--",
          "node", "--perf-prof", "--no-logfile-per-isolate", "--logfile=/dev/null",
          WORKLOADS / "jit.js", 1)
    (dump,) = Path().glob("jit-*.dump")
    dump.unlink()
    names = {name for sample in perch.samples("perf.data") for name in sample.symbols}
    assert any("grow " in name and "jit.js:2" in name for name in names)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_a_perf_map_that_reuses_an_address_has_the_name_of_the_moment(perch, build):
    result = perch("record", "-N", "-g", "-e", "cpu-clock:u", build(REUSING_JIT))
    Path(result.stdout).unlink()
    assert "more than once" not in result.stderr
    pairs = [sample.symbols[:2] for sample in perch.samples("perf.data", "--no-inline")]
    for name in "first", "second", "third":
        callees = [callee for callee, *caller in pairs if caller == ["call_" + name]]
        assert share(callees, lambda callee: callee == name) > 90


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_code_that_is_generated_late_has_its_name(perch, build):
    Path(perch("record", "-N", "-g", "-e", "cpu-clock:u", build(GROWING_JIT)).stdout).unlink()
    stacks = [sample.symbols for sample in perch.samples("perf.data", "--no-inline")]
    assert {stack[1] for stack in stacks if stack[0] == "spin"} == {"generated0", "generated1"}
