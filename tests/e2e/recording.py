"""What the tests of record share."""

import contextlib
import ctypes
import os
import re
import struct
import time
from pathlib import Path

import pytest

from harness import IS_ROOT, TIMEOUT, share

PARANOIA = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
HAS_BPF = IS_ROOT and Path("/sys/kernel/btf/vmlinux").exists()

needs_root = pytest.mark.skipif(not IS_ROOT, reason="needs root")
needs_bpf = pytest.mark.skipif(not HAS_BPF, reason="needs root, and a kernel with BTF")
needs_user = pytest.mark.skipif(PARANOIA > 2, reason="ordinary users may not profile here")
either_user = pytest.mark.parametrize(
    "user", [False, pytest.param(True, marks=needs_user)], ids=["self", "ordinary"]
)

# NAME(ms) uses that much CPU time. Programs built from it name it with -DWORK=NAME.
WORK = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define DEFINE_WORK(name) FRAME void name(long ms) { \
    struct timespec now; long end = -1, at; \
    do { \
        for (volatile int i = 0; i < 20000; i++) continue; \
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now); \
        at = now.tv_sec * 1000000 + now.tv_nsec / 1000; \
        if (end < 0) end = at + 1000 * ms; \
    } while (at < end); }
"""

BUSY = WORK + """
DEFINE_WORK(NAME)
FRAME int main(int count, char **words) { NAME(atol(words[1])); return 0; }
"""

# Runs the function that each line of its input names, and then answers. "t" is in a new thread.
SERVANT = WORK + r"""
DEFINE_WORK(first) DEFINE_WORK(second) DEFINE_WORK(third) DEFINE_WORK(threaded)
static void *thread_run(void *unused) { threaded(60); return NULL; }
FRAME int main(void) {
    char line[8];
    pthread_t thread;
    setbuf(stdout, NULL);
    printf("%d\n", getpid());
    while (fgets(line, sizeof(line), stdin)) {
        if (*line == 't') {
            pthread_create(&thread, NULL, thread_run, NULL);
            pthread_join(thread, NULL);
        } else {
            (*line == '1' ? first : *line == '2' ? second : third)(60);
        }
        puts("done");
    }
    return 0;
}
"""


def busy_program(build, name="work", *flags):
    return build(BUSY, f"-DNAME={name}", *flags, name="busy")


def order(process, orders):
    for letter in orders:
        process.stdin.write(letter + "\n")
        process.stdin.flush()
        assert process.stdout.readline() == "done\n"


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def bpf_programs(pid):
    """The ids of the programs that a process holds. It may close other files meanwhile."""
    ids = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            ids.update(map(int, re.findall(r"prog_id:\s*(\d+)", path.read_text())))
    return ids


def is_loaded(program):
    bpf, get_program_by_id = {"x86_64": 321, "aarch64": 280}[os.uname().machine], 13
    fd = ctypes.CDLL(None).syscall(bpf, get_program_by_id, (ctypes.c_uint * 3)(program), 12)
    return fd >= 0 and not os.close(fd)


class Control:
    """A pair of FIFOs for --control. Calling it returns once the recorder has obeyed."""

    def __init__(self):
        for name in "ctl", "ack":
            os.mkfifo(name)
            os.chmod(name, 0o666)
        self.flag = "--control=fifo:ctl,ack"
        self.commands, self.answers = (open(name, "r+b", buffering=0) for name in ("ctl", "ack"))

    def __call__(self, command):
        os.set_blocking(self.answers.fileno(), False)
        self.commands.write(command.encode() + b"\n")
        assert wait_for(lambda: self.answers.read(5)) == b"ack\n\0"


def functions(samples):
    return {symbol for sample in samples for symbol in sample.symbols}


def inside(samples, function):
    return [sample for sample in samples if function in sample.symbols]


def reaches_main(samples, function):
    """Whether the function was sampled, and nearly always under main."""
    return share(inside(samples, function), lambda sample: "main" in sample.symbols) > 98


def has_feature(path, number):
    with open(path, "rb") as file:
        words = struct.unpack("<4Q", file.read(104)[72:])
    return bool(words[number // 64] >> number % 64 & 1)
