"""What `record --wall` and `record --off-cpu` give, and what they cost."""

import os
import statistics
from functools import partial

from . import workloads
from .measure import Bench, Command, Section, output, verdict
from .recording import NO_ROOT, folded_share, record_command

# --all-user makes root record as an ordinary user does.
MODES = {
    "user": ("`--wall`, user code only", ["--wall", "--all-user"]),
    "root": ("`--wall`, as root", ["--wall"]),
    "off-cpu": ("`--off-cpu`", ["--off-cpu"]),
}


def share_under(bench: Bench, program: Command, mode: str, comms: str, caller: str) -> float:
    """Records the program, and gives the share of some threads' weight that is under `caller`."""
    command, path = record_command(bench, program, *MODES[mode][1])
    output(command)
    event = "offcpu-time" if mode == "off-cpu" else "wall-clock"
    return folded_share(bench, path, caller, "-e", event, "--comms", comms)


def truth_row(mode: str, bench: Bench) -> list[str]:
    if mode != "user" and os.geteuid():
        return [MODES[mode][0], NO_ROOT]
    share = share_under(bench, [workloads.truth(bench), "wait"], mode, "truth", "main;napping")
    return [MODES[mode][0], f"{share:.1%}", verdict(abs(share - 0.67) <= 0.05)]


def switching_row(mode: str, bench: Bench) -> list[str]:
    if mode != "user" and os.geteuid():
        return [MODES[mode][0], NO_ROOT]
    elapsed, rounds = bench.scratch / "elapsed", bench.scaled(100_000)
    waits = workloads.compiled(bench, workloads.SOURCES / "waits.c", "gcc", "-O2", "-pthread")
    # On one CPU a switch is at its cheapest, and its cost does not depend on waking another.
    program = workloads.timed(elapsed, "taskset", "-c", str(min(os.sched_getaffinity(0))), waits,
                              "pingpong", str(rounds))
    alone, recorded, shares = [], [], []
    for _ in range(bench.runs):
        output(program)
        alone.append(float(elapsed.read_text()))
        shares.append(share_under(bench, program, mode, "pinging,ponging", "start_thread;"))
        recorded.append(float(elapsed.read_text()))
    before, after = max(statistics.median(alone), 0.01), statistics.median(recorded)
    return [MODES[mode][0], f"{before:.2f} s", f"{after:.2f} s", f"{after / before:.1f}x",
            f"{(after - before) / rounds / 2 * 1e6:.1f} µs", f"{statistics.median(shares):.0%}"]


SECTIONS = [
    Section(
        "waiting", "`truth wait`, which sleeps for two thirds of its time",
        ["recorded with", "`main;napping`", "67% ± 5"],
        {f"truth/{mode}": partial(truth_row, mode) for mode in ("user", "root")},
    ),
    Section(
        "waiting", "Two threads that do nothing but wake each other",
        ["recorded with", "alone", "recorded", "slow-down", "for each switch", "time with callers"],
        {f"switching/{mode}": partial(switching_row, mode) for mode in MODES},
    ),
]
