"""Binaries that change under perch, and memory that runs out: each is called what it is."""

import os
import re
import resource
import shutil
from pathlib import Path

import pytest

from harness import run, share, start

# Copies each argument over ./current.so, as cp does, and runs it.
HOST = r"""
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        int out = open("current.so", O_WRONLY | O_CREAT | O_TRUNC, 0755);
        sendfile(out, open(argv[i], O_RDONLY), 0, 1 << 30);
        close(out);
        void *plugin = dlopen("./current.so", RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "run"))();
        dlclose(plugin);
    }
    return 0;
}
"""

# Each build has a frame of its own size, so another's unwind table would give false callers.
PLUGIN = r"""
#include <time.h>
#ifdef BIG
char big[20 << 20] = { 1 };
#endif
__attribute__((noipa)) static void NAME(void) {
    volatile char frame[FRAME];
    for (volatile int i = 0; i < 999999; i++) frame[0] = 0;
}
void run(void) { for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;) NAME(); }
int main(void) { run(); return 0; }
"""
FRAMES = {"alpha": 1000, "bravo": 2000}
RECORD = "record", "-F", "500", "-e", "cpu-clock:u"


def plugins(build, *flags):
    return [build(PLUGIN, f"-DNAME={name}", f"-DFRAME={size}", *flags, name=name)
            for name, size in FRAMES.items()]


def phases(samples):
    """The stacks of the builds' functions, without repeats in a row."""
    stacks = [tuple(sample.symbols[:3]) for sample in samples
              if sample.symbols[0] in FRAMES and "run" in sample.symbols[1:2]]
    return [stack for stack, before in zip(stacks, [None] + stacks) if stack != before]


@pytest.mark.threaded
@pytest.mark.parametrize("build_id, flags", [
    ("none", "-g"), ("none", "--call-graph dwarf"), ("sha1", "-g"),
    ("sha1", "-g --no-buildid-mmap")])
def test_each_build_of_a_plugin_has_its_own_names(perch, build, build_id, flags):
    alpha, bravo = plugins(build, "-shared", "-fPIC", f"-Wl,--build-id={build_id}")
    perch(*RECORD, *flags.split(), build(HOST, "-ldl"), alpha, bravo, alpha)
    samples = perch.samples("perf.data", "--no-inline")
    assert phases(samples) == [(name, "run", "main") for name in ("alpha", "bravo", "alpha")]
    assert share(samples, lambda sample: sample.symbols[:2] in (["alpha", "run"],
                                                                ["bravo", "run"])) > 90
    rows = perch("report", "--stdio", "--no-children", "-g", "none").stdout
    assert len(re.findall(r"\] alpha", rows)) == 1


def test_a_program_that_cp_replaces_with_its_size_and_time(perch, build):
    for program in plugins(build, "-Wl,--build-id=none"):
        os.utime(shutil.copy(program, "."), (1, 1))
        os.truncate(program.name, 1 << 16)
        os.utime(program.name, (1, 1))
    perch(*RECORD, "-g", "sh", "-c", "for p in alpha bravo; do cp -p $p app; ./app; done")
    assert [stack[0] for stack in phases(perch.samples("perf.data"))] == ["alpha", "bravo"]


@pytest.mark.parametrize("flags, extra", [("--no-names", ()), ("-N", ("-DBIG",))])
def test_a_build_that_is_gone_never_has_the_next_ones_names(perch, build, flags, extra):
    alpha, bravo = plugins(build, "-shared", "-fPIC", "-Wl,--build-id=none", *extra)
    perch(*RECORD, flags, build(HOST, "-ldl"), alpha, bravo)
    (rows,) = perch.report("perf.data", "--no-inline")
    assert 30 < rows.symbol("bravo")["Overhead"] < 70


@pytest.mark.threaded
def test_top_tells_the_builds_apart(perch, build):
    alpha, bravo = plugins(build, "-shared", "-fPIC", "-Wl,--build-id=none")
    command = build(HOST, "-ldl"), *[alpha, bravo] * 1000
    with start(*command) as host:
        with perch.start("top", "--stdio", "-e", "cpu-clock:u", "-d", 1, "-p", host.pid) as top:
            seen = set()
            while seen != set(FRAMES):
                line = top.stdout.readline()
                assert line and "refresh 30" not in line
                seen |= set(line.split()) & set(FRAMES)


def test_cp_over_a_large_binary_leaves_the_cached_copy(perch, build):
    alpha, bravo = plugins(build, "-DBIG")
    shutil.copy(alpha, "app")
    perch(*RECORD, "./app")
    shutil.copy(bravo, "app")
    assert "/app\n" not in perch("buildid-cache", "-M", "perf.data").stdout
    assert "alpha" in perch("annotate", "--stdio", "alpha").stdout


def test_a_hard_link_in_the_cache_is_replaced_or_missed(perch, build):
    def link():
        (entry,) = Path.home().glob(".debug/**/app/*/elf")
        entry.unlink()
        os.link("app", entry)
        return entry

    alpha, bravo = plugins(build)
    shutil.copy(alpha, "app")
    perch(*RECORD, "./app")
    entry = link()
    perch(*RECORD, "./app")
    assert entry.stat().st_nlink == 1
    link()
    shutil.copy(bravo, "app")
    assert "/app\n" in perch("buildid-cache", "-M", "perf.data").stdout


def test_a_lack_of_memory_is_not_called_damage(perch, build):
    if re.search(rb"__[at]san_init", perch.path.read_bytes()):
        pytest.skip("a sanitizer needs terabytes of address space")
    program = shutil.copy(plugins(build)[0], "app")
    Path("zeros").write_bytes(bytes(100 << 20))
    run("objcopy", "--add-section", ".debug_ranges=zeros", program)
    run("objcopy", "--compress-debug-sections", program)
    os.truncate(program, 60 << 20)
    perch(*RECORD, "-g", "-z", "--no-names", "-N", "./app")
    lacking = set()
    for megabytes in range(10, 340, 20):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)

        with perch.start("report", "--stdio", preexec_fn=limit) as report:
            output, messages = report.communicate()
        assert not re.search("damaged|invalid|--symfs", messages + output), megabytes
        lacking |= set(re.findall(r"out of memory for (?:\S*/|its section )([\w.]+)", messages))
    assert lacking >= {"app", ".debug_ranges"}
    assert report.returncode == 0 and "memory" not in messages
