"""A simulated machine, which writes what `sched record` would, and knows each task's times."""

import random
import re
from dataclasses import dataclass, field

from perfdata import CONTEXT_KERNEL, KERNEL, USUAL, Event, Field, Recording, Type

COMMON = [
    ("unsigned short", "common_type", "H"),
    ("unsigned char", "common_flags", "B"),
    ("unsigned char", "common_preempt_count", "B"),
    ("int", "common_pid", "i"),
]
TASK = [("char", "comm[16]", "16s"), ("pid_t", "pid", "i")]
WAKING = [*TASK, ("int", "prio", "i"), ("int", "target_cpu", "i")]
SCHED = {
    "sched_switch": [
        ("char", "prev_comm[16]", "16s"),
        ("pid_t", "prev_pid", "i"),
        ("int", "prev_prio", "i"),
        ("long", "prev_state", "q"),
        ("char", "next_comm[16]", "16s"),
        ("pid_t", "next_pid", "i"),
        ("int", "next_prio", "i"),
    ],
    "sched_waking": WAKING,
    "sched_wakeup": WAKING,
    "sched_stat_runtime": [*TASK, ("int", "unused", "i"), ("u64", "runtime", "Q")],
    "sched_migrate_task": [
        *TASK,
        ("int", "prio", "i"),
        ("int", "orig_cpu", "i"),
        ("int", "dest_cpu", "i"),
    ],
}
STATES = (
    '"%s", __print_flags(REC->prev_state, "|", { 1, "S" }, { 2, "D" }, { 4, "T" }, '
    '{ 8, "t" }, { 16, "X" }, { 32, "Z" }, { 64, "P" }, { 128, "I" })'
)
KERNEL_START = 0xFFFFFFFF81000000
FUNCTIONS = (
    "_text __mutex_lock mutex_lock pipe_write _raw_spin_lock queue_work vfs_write end".split()
)


class Tracepoints(Recording):
    """A recording of `layouts`: for each tracepoint, its fields' types, names and packing.

    `texts` has the print formats of some.
    """

    def __init__(self, system, layouts, fields=0, texts=None, **options):
        self.texts = {"sched_switch": STATES} | (texts or {})
        self.layouts = {name: COMMON + own for name, own in layouts.items()}
        self.named = {
            name: Event(
                f"{system}:{name}", 2, 300 + number, USUAL | Field.CPU | Field.RAW | fields, 1
            )
            for number, name in enumerate(layouts)
        }
        super().__init__(*self.named.values(), **options)
        self.tracepoints(system, *map(self.format, layouts))

    def format(self, name):
        text, offset = f"name: {name}\nID: {self.named[name].config}\nformat:\n", 0
        for kind, member, packing in self.layouts[name]:
            size = len(self.pack(packing, b"" if packing.endswith("s") else 0))
            text += (
                f"\tfield:{kind} {member};\toffset:{offset};\tsize:{size};"
                f"\tsigned:{int(packing in 'iq')};\n" + "\n" * (member == "common_pid")
            )
            offset += size
        return text + f"\nprint fmt: {self.texts.get(name, chr(34) * 2)}\n"

    def fire(self, name, *values, root_tid=None, **sample):
        event = self.named[name]
        packing = "".join(each for _, _, each in self.layouts[name])
        values = [value.encode() if isinstance(value, str) else value for value in values]
        root_tid = root_tid or sample.get("tid") or sample["pid"]
        raw = self.pack(packing, event.config, 0, 0, root_tid, *values)
        self.sample(event, misc=KERNEL, raw=raw, **sample)


@dataclass(eq=False)
class Task:
    tid: int
    name: str
    pid: int
    cpu: int = 0
    since: int = 0  # when it began to run, or to wait for a CPU
    runtime: int = 0
    delays: list = field(default_factory=list)


def simulate(
    seed, steps=400, cpus=3, waking="sched_waking", stacks=False, preempts=True, seen=lambda id: id,
    **options
):
    """Gives the recording and the tasks, all of which sleep at the start.

    `seen` gives the id that a task has in the recorder's pid namespace, or 0 if it is outside.
    """
    chance, now = random.Random(seed), 10**9
    layouts = {
        name: fields for name, fields in SCHED.items() if fields is not WAKING or name == waking
    }
    data = Tracepoints("sched", layouts, Field.CALLCHAIN * stacks, **options)
    data.features[7] = data.pack("II", cpus, cpus)
    tasks = [Task(100 + number, f"task{number % 5}", 100 + number // 2 * 2) for number in range(7)]
    idle = [Task(0, f"swapper/{cpu}", 0, cpu) for cpu in range(cpus)]
    running, ready, asleep = list(idle), [], list(tasks)
    data.mmap(-1, KERNEL_START, 1 << 20, "[kernel.kallsyms]_text", KERNEL_START, KERNEL)
    for task in tasks:
        pid, tid = seen(task.pid), seen(task.tid)
        data.task(Type.FORK, pid, 1 if tid == pid else pid, tid)
        data.comm(pid, task.name, tid)

    def fire(cpu, name, *values):
        nonlocal now
        now += chance.randrange(1000, 900_000)
        chain = [CONTEXT_KERNEL, *(KERNEL_START + 0x100 * depth + 8 for depth in range(8))]
        data.fire(
            name,
            *values,
            pid=seen(running[cpu].pid),
            tid=seen(running[cpu].tid),
            root_tid=running[cpu].tid,
            cpu=cpu,
            time=now,
            ip=KERNEL_START,
            chain=chain,
        )

    for _ in range(steps):
        cpu = chance.randrange(cpus)
        old = running[cpu]
        if asleep and chance.random() < 0.4:
            ready.append(task := asleep.pop(chance.randrange(len(asleep))))
            fire(cpu, waking, task.name, task.tid, 120, task.cpu)
            task.since = now
            continue
        new = ready.pop(0) if ready else idle[cpu]
        if new is old:
            continue
        if new.cpu != cpu:
            fire(cpu, "sched_migrate_task", new.name, new.tid, 120, new.cpu, cpu)
        if old.tid:
            old.runtime += now - old.since
            fire(cpu, "sched_stat_runtime", old.name, old.tid, 0, now - old.since)
        state = chance.choice([0, 1, 1, 2] if new.tid and preempts else [1, 2]) if old.tid else 0
        fire(cpu, "sched_switch", old.name, old.tid, 120, state, new.name, new.tid, 120)
        new.delays.append(now - new.since)
        running[cpu], new.cpu, new.since, old.since = new, cpu, now, now
        if old.tid:
            (asleep if state else ready).append(old)
    return data, tasks


def nested_waits(fields=0):
    """Two threads wait for a mutex, for 900 and 2,000 ns. One takes a spinlock meanwhile."""
    data = Tracepoints(
        "lock",
        {
            "contention_begin": [("void *", "lock_addr", "Q"), ("unsigned int", "flags", "I")],
            "contention_end": [("void *", "lock_addr", "Q"), ("int", "ret", "i")],
        },
        Field.CALLCHAIN | fields,
    )
    data.mmap(-1, KERNEL_START, 1 << 20, "[kernel.kallsyms]_text", KERNEL_START, KERNEL)
    data.comm(5, "writer")
    mutex, spinlock = "__mutex_lock mutex_lock pipe_write vfs_write", "_raw_spin_lock queue_work"
    for time, tid, name, lock, value, stack in [
        (100, 5, "begin", 0xA0, 33, mutex),
        (200, 5, "begin", 0xB0, 1, spinlock),
        (250, 5, "end", 0xB0, 0, ""),
        (300, 5, "begin", 0xA0, 32, mutex),
        (400, 6, "begin", 0xA0, 32, mutex),
        (1000, 5, "end", 0xA0, 0, ""),
        (2400, 6, "end", 0xA0, 0, ""),
        (2500, 6, "end", 0xC0, 0, ""),
        (2600, 6, "begin", 0xD0, 2, mutex),
    ]:
        chain = [KERNEL_START + 0x100 * FUNCTIONS.index(each) + 0x10 for each in stack.split()]
        data.fire(
            f"contention_{name}",
            lock,
            value,
            pid=tid,
            cgroup=tid,
            time=time,
            ip=KERNEL_START,
            chain=[CONTEXT_KERNEL, *chain],
        )
    return data


def futex_waits():
    """Waits of 100 and 400 ns, between which are a wake and a wait whose value had changed."""
    layouts = {"sys_enter_futex": [("u32 *", "uaddr", "Q"), ("int", "op", "q")],
               "sys_exit_futex": [("long", "ret", "q")]}
    data = Tracepoints("syscalls", layouts)
    for number, (operation, result) in enumerate([(128, 0), (129, 1), (128, -11), (393, -110)], 1):
        data.fire("sys_enter_futex", 0xA0, operation, pid=5, time=1000 * number)
        data.fire("sys_exit_futex", result, pid=5, time=1100 * number)
    return data


def latencies(output):
    """The rows of `sched latency`, by task."""
    return {
        line.split("|")[0].strip(): [
            float(number) for number in re.findall(r"[\d.]+", line.split("|", 1)[1])
        ]
        for line in output.splitlines()
        if "avg:" in line
    }


def turns(output):
    """The lines of `sched timehist`, in words."""
    return [line.split() for line in output.splitlines() if re.match(r" +[\d.]+ \[", line)]


def summaries(output):
    """The lines of its summary, in words and in order of their own."""
    return sorted(
        line.split()
        for line in output.split("-" * 100)[-1].splitlines()[1:]
        if line.strip() and "erminated" not in line
    )
