"""Whether perch finds the samples and the frames that perf finds in one recording."""

from collections import Counter
from functools import partial

from . import workloads
from .measure import Bench, Section, Stack, stacks, verdict

PAGE = 4096


def holds_frames(ours: Stack, theirs: Stack) -> bool:
    """True if each frame that perf shows is among perch's, in the same order.

    Names have aliases, and perf 6.1 shows offsets in files where perch shows addresses. The two
    agree within a page. An address in no mapping is no frame: where perf loses its way, it shows
    whatever bytes lay on the stack.
    """
    rest = (frame.address % PAGE for frame in ours.frames)
    return all(frame.address % PAGE in rest for frame in theirs.frames if frame.is_mapped)


def agreement_row(name: str, bench: Bench) -> list[str]:
    if "perf" not in bench.peers:
        return [name, "skipped"]
    path = workloads.recording(bench, name)
    ours, theirs = list(stacks(bench.perch, path)), list(stacks(bench.perf, path))
    unmatched = Counter(stack.sample for stack in ours)
    unmatched.subtract(stack.sample for stack in theirs)
    differing = sum(abs(count) for count in unmatched.values())
    by_sample = {stack.sample: stack for stack in ours}
    pairs = [(by_sample[stack.sample], stack) for stack in theirs if stack.sample in by_sample]
    holding = sum(holds_frames(*pair) for pair in pairs) / len(theirs)
    deeper = sum(len(mine.frames) > len(other.frames) for mine, other in pairs) / len(theirs)
    bench.failed |= differing > 0
    return [name, f"{len(theirs):,}", f"{differing:,}", f"{holding:.2%}", f"{deeper:.2%}",
            verdict(not differing and holding > 0.99)]


SECTION = Section(
    "agreement", "Agreement with `perf script`",
    ["input", "perf's samples", "samples that differ", "with every mapped frame that perf finds",
     "deeper than perf's", "same samples, over 99%"],
    {name: partial(agreement_row, name) for name in ["interpreter", "processes"]},
)
