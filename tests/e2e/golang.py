"""Builds the Go programs of tests/workloads/go, and checks stacks against their machine code.

GO names the toolchain to use.
"""

import functools
import os
import re
from collections import Counter

from harness import WORKLOADS, run, share

GO = os.environ.get("GO", "go")
STRIP = "-ldflags=-s -w"
MAIN = r"^;runtime\.goexit;runtime\.main;main\.main;"
ROOTS = {"runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.rt0_go", "runtime.morestack",
         "runtime.clone", "runtime.gogo", "gogo", "_rt0_amd64_linux", "_rt0_amd64",
         "_rt0_arm64_linux"}
# A signal handler makes these look called by whatever instruction it interrupted.
INJECTED = {"runtime.asyncPreempt", "runtime.sigpanic", "runtime.sigpanic0", "runtime.sigreturn",
            "runtime.sigreturn__sigaction"}


@functools.cache
def go_version():
    return tuple(map(int, re.search(r"go(\d+)\.(\d+)", run(GO, "version").stdout).groups()))


def go_builder(new_folder):
    """Gives a function that builds a workload once: go_build("server", "-race", GOARCH="arm64")."""
    cache = os.environ.get("GOCACHE") or new_folder()

    @functools.cache
    def go_build(name, *flags, **variables):
        output = new_folder() / name
        environment = dict(GOCACHE=cache, GO111MODULE="off", GOPROXY="off", GOTOOLCHAIN="local",
                           GOFLAGS="", CC="gcc", CGO_ENABLED=int("GOARCH" not in variables))
        run(GO, "build", *flags, "-o", output, cwd=WORKLOADS / "go" / name,
            env=environment | variables, timeout=600)
        return output

    return go_build


def user_frames(sample):
    return [frame for frame in sample.frames if not frame.address >> 63]


def path_of(sample):
    """The names in user code, as ";root;...;leaf;"."""
    return ";" + "".join(f"{frame.symbol};" for frame in reversed(user_frames(sample)))


def share_of(samples, within, pattern):
    """Of the stacks that match `within`, the percentage that match `pattern`."""
    paths = [path for path in map(path_of, samples) if re.search(within, path)]
    return share(paths, functools.partial(re.search, pattern))


class Code:
    """The calls and jumps of a program that has symbols, as objdump sees them."""

    def __init__(self, program, objdump="objdump"):
        self.calls, self.jumps, self.program = {}, {}, program
        listing = run(objdump, "-d", "-w", program).stdout
        pattern = (r"^\w+ <(.*)>:$|^ *(\w+):\t([\w ]+?) *\t(call|blr?|jmp|br?)\s+"
                   r"(?:\w+ <(.*?)(?:\+0x\w+)?>$)?")
        for label, address, encoding, verb, target in re.findall(pattern, listing, re.M):
            target = target.removesuffix(".abi0") or None
            if label:
                function = label.removesuffix(".abi0")
            elif verb in ("call", "bl", "blr"):
                self.calls[int(address, 16) + len(encoding.replace(" ", "")) // 2] = target
            else:
                self.jumps.setdefault(function, set()).add(target)

    def leads_to(self, target, name, steps=3):
        # Older tables leave the type arguments out of a name.
        return target is None or target.split("[")[0] == name.split("[")[0] or steps and any(
            self.leads_to(further, name, steps - 1) for further in self.jumps.get(target, ()))

    def is_true(self, callee, caller):
        if callee.symbol in INJECTED or caller.symbol in INJECTED | {"runtime.goexit"}:
            return True
        # The function is known, but not the place in it.
        if caller.offset == 0:
            return True
        returned = caller.address + 1
        if returned not in self.calls:
            return False
        return self.leads_to(self.calls[returned], callee.symbol)

    def false_calls(self, samples):
        """Pairs of frames of which the outer is at no call, or at one of something else."""
        pairs = Counter(pair for sample in samples for frames in [user_frames(sample)]
                        for pair in zip(frames, frames[1:])
                        if pair[0].dso == pair[1].dso and pair[0].dso.endswith(self.program.name))
        assert pairs
        return {pair: count for pair, count in pairs.items() if not self.is_true(*pair)}
