"""`record -g` on real programs, against the kernel's CPU time and against `perf record -g`."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import TIMEOUT, WORKLOADS
from recording import needs_root
from zoo import ZOO

# Only root can sample the kernel's part of the time.
pytestmark = [needs_root, pytest.mark.accuracy]

ATTEMPTS = 3
# Where there is a PMU, the default event counts cycles, which the kernel has no account of.
HAS_PMU = any(Path("/sys/bus/event_source/devices").glob("*/events/cpu?cycles"))
FLAGS = ["-g"] + ["-e", "cpu-clock"] * HAS_PMU
# perf's chains end there.
DEEPEST = 127


@dataclass
class Outcome:
    sampled: float  # as a share of the CPU time
    depth: float  # the mean number of frames in user code
    whole: float  # as a share of the sampled time


def depth_of(sample):
    """Where code has no frame pointers, perf's callers are mostly addresses of no code."""
    return min(DEEPEST, sum(not frame.address >> 63 and frame.dso != "[unknown]"
                            for frame in sample.frames))


def is_whole(sample):
    return "[truncated]" not in sample.symbols


def outcome_of(tool, timed, job, *flags):
    with (open("output", "w") as output,
          tool.start("record", *FLAGS, *flags, "-o", "perf.data", "--", timed, "used", *job.command,
                     stdout=output, stderr=output) as recorder):
        job.client()
        assert recorder.wait(TIMEOUT) == 0, Path("output").read_text()[-2000:]
    native = ["--native"] * (tool.path.name == "perch")
    samples = tool.samples("perf.data", "--no-inline", *native)
    total = sum(sample.period for sample in samples)
    assert total

    def mean(figure):
        return sum(sample.period * figure(sample) for sample in samples) / total

    return Outcome(total / int(Path("used").read_text()), mean(depth_of), mean(is_whole))


def faults_of(job, ours, perfs):
    checks = {
        "less of the time than perf": ours.sampled >= min(perfs.sampled, 1) - 0.07,
        "less time than the kernel booked": ours.sampled >= (0.9 if job.has_long_tasks else 0.5),
        "more time than the kernel booked": ours.sampled <= 1.15,
        "shallower stacks than perf's": ours.depth >= 0.9 * perfs.depth,
        "stacks that are cut": ours.whole >= job.whole,
    }
    return [fault for fault, is_fine in checks.items() if not is_fine]


@pytest.mark.parametrize("name", ZOO)
def test_no_less_time_and_no_shallower_stacks(perch, perf, build, name):
    """On a busy machine two runs differ by chance, but a fault shows in every attempt."""
    if not shutil.which("redis-server"):
        pytest.skip("the programs of the group zoo in packages.txt are not installed")
    job, timed, attempts = ZOO[name](build), build(WORKLOADS / "timed.c", name="timed"), []
    for _ in range(ATTEMPTS):
        ours = outcome_of(perch, timed, job)
        perfs = outcome_of(perf, timed, job, "-N", "--no-bpf-event")
        print(f"{name}: perch {ours}, perf {perfs}")
        if not (faults := faults_of(job, ours, perfs)):
            return
        attempts.append(faults)
    pytest.fail(f"perch gave {attempts}")
