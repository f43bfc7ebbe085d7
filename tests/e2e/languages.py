"""What the tests of every language runtime check.

A runtime's workloads call their functions by the same names, so a name is compared by its last
part: `Known.heavy`, `Known#heavy` and `Known::heavy` are all `heavy`.
"""

import os
import re
from pathlib import Path

import pytest

from harness import share

# `make test-runtimes` sets it. `make test` has no time for these.
long_test = pytest.mark.skipif(not os.environ.get("LONG_TESTS"),
                               reason="runs with 'make test-runtimes'")
MODULES = {"[python]", "[java]", "[javascript]", "[ruby]", "[php]"}
SERVICES = {"[gc]", "[jit]"}
TRUNCATED = "[truncated]"


def record(perch, *command, flags=("-g",), rate=1999, folder=".", user=False, env=None):
    """Records into perf.data, and returns the CompletedProcess. A rate of None is the default."""
    return perch("record", *flags, *(["-F", rate] if rate else []), "-o", "perf.data", "--",
                 *command, cwd=folder, user=user, env=env)


def samples_of(perch, *flags, folder="."):
    return perch.samples(Path(folder, "perf.data"), *flags)


def last_part(name):
    return re.split(r"\.|#|::|->", name)[-1]


def language_frames(sample):
    """The language's functions, inlined ones too, the outermost first."""
    names, is_language = [], False
    for frame in reversed(sample.frames):
        is_language = is_language if frame.dso == "inlined" else frame.dso in MODULES
        if is_language and frame.symbol not in SERVICES:
            names.append(frame.symbol)
    return names


def path_of(sample):
    return [last_part(name) for name in language_frames(sample)]


def stack_of(sample):
    return ";".join(reversed(sample.symbols))


def is_whole(sample):
    return TRUNCATED not in sample.symbols


def during(samples, function):
    """All samples of the threads that run a function, from its first sample to its last."""
    inside = [index for index, sample in enumerate(samples) if function in path_of(sample)]
    assert inside, f"no sample is in {function}"
    threads = {samples[index].tid for index in inside}
    return [sample for sample in samples[inside[0]:inside[-1] + 1] if sample.tid in threads]


def has_false_call(sample, calls):
    """`calls` gives each function's callers. Those that it does not list may be called by any."""
    path = path_of(sample)
    pairs = zip([None] + path, path)
    return is_whole(sample) and any(
        callee in calls and caller not in calls[callee] for caller, callee in pairs)


def margin(percent, count):
    """Four standard errors of a share that `count` independent samples give."""
    return 4 * (percent * (100 - percent) / count) ** 0.5


def check_known_profile(samples, root, calls, shares):
    """Checks the samples from while `root` ran, and returns them.

    `shares` gives the percentages in which some functions divide the time that they take together.
    A short recording is allowed the error of sampling, where that is more than the limit.
    """
    samples = during(samples, root)
    count = len(samples)
    assert count > 200
    whole = share(samples, lambda sample: is_whole(sample) and root in path_of(sample))
    assert whole >= 97, f"{whole:.1f}% of {count} stacks are whole"
    false = [path_of(sample) for sample in samples if has_false_call(sample, calls)]
    assert len(false) <= max(0.002 * count, 3), f"{len(false)} of {count}: {false[:5]}"
    shared = [sample for sample in samples if shares.keys() & set(path_of(sample))]
    for function, expected in shares.items():
        found = share(shared, lambda sample: function in path_of(sample))
        assert abs(found - expected) <= max(3, margin(expected, len(shared))), (function, found)
    return samples


def check_native_caller(samples, is_native, caller):
    """In the samples with a frame that `is_native`, the nearest function above it is `caller`."""
    callers = []
    for sample in samples:
        for index, frame in enumerate(sample.frames):
            if is_native(frame):
                above = type(sample)(**vars(sample) | {"frames": sample.frames[index + 1:]})
                callers.append(path_of(above)[-1:])
                break
    wrong = [found for found in callers if found != [caller]]
    assert len(callers) >= 30
    assert len(wrong) <= max(0.01 * len(callers), 2), f"{len(wrong)} of {len(callers)}: {wrong[:5]}"


def lines_of(perch, function, folder="."):
    """FILE:LINE, without the folder, of each frame of a function in any stack."""
    output = perch("script", "-f", "-F", "ip,sym,srcline", "-i", Path(folder, "perf.data")).stdout
    found = re.findall(r"^\s*[0-9a-f]+ (.*?)(?: \(inlined\))?\n\s+(\S+:\d+)", output, re.M)
    return [Path(line).name for name, line in found if last_part(name) == function]


def marked_line(source, mark):
    """FILE:LINE of the one line that ends in a comment of `mark`."""
    [number] = [number for number, line in enumerate(source.read_text().splitlines(), 1)
                if line.endswith(f" {mark}")]
    return f"{source.name}:{number}"
