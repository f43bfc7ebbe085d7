"""Generated recordings of branch stacks and of false sharing, for tests and for fuzzing."""

import random

from perfdata import BRANCH_ANY, BRANCH_COUNTERS, USUAL, Branch, Event, Feature, Field, Recording

BASE = 0x401000
# The addresses that BRANCHES use are those of this program, linked by itself.
PROGRAM = """
        .globl _start
        .type _start, @function
_start: mov $3, %ecx
1:      nop
        call work
        dec %ecx
        jne 1b
        movabs $0x1122334455667788, %rax
        nop
        hlt
        .size _start, . - _start
        .type work, @function
work:   add $1, %rax
        nop
        ret
        syscall
        nop
        .size work, . - work
"""
BRANCHES = {"call": (0x6, 0x1B), "return": (0x20, 0xB), "loop": (0xD, 0x5)}
ACCESS = USUAL | Field.ADDR | Field.CPU | Field.WEIGHT_STRUCT | Field.DATA_SRC | Field.PHYS_ADDR


def branch(kind, **flags):
    return Branch(*(BASE + offset for offset in BRANCHES[kind]), **flags)


def capabilities(data, width):
    values = ["branch_counter_nr", "4", "branch_counter_width", str(width)]
    return data.pack("I", 2) + b"".join(map(data.string, values))


def branch_counters(program, logs=(True, False, True), hybrid=False, order="<"):
    """A group of three. With `hybrid`, its counters are 3 bits wide, and the other core's 2."""
    fields = ACCESS | Field.BRANCH_STACK | Field.REGS_INTR | Field.DATA_PAGE_SIZE
    data = Recording(*(
        Event(name, type=10 if hybrid else 4, fields=fields, interrupt_registers=0x10103,
              branch_type=BRANCH_ANY | BRANCH_COUNTERS * is_logged)
        for name, is_logged in zip(["lead", "mid", "miss"], logs)
    ), order=order)
    data.features[Feature.GROUP_DESC] = data.counted([data.string("g") + data.pack("II", 0, 3)])
    pmus = {"cpu_core": 4, "cpu_atom": 10} if hybrid else {"cpu": 4}
    data.features[Feature.PMU_MAPPINGS] = data.counted(
        [data.pack("I", number) + data.string(name) for name, number in pmus.items()])
    if hybrid:
        data.features[Feature.PMU_CAPS] = data.counted(
            [capabilities(data, width) + data.string(name) for width, name in zip((2, 3), pmus)])
    else:
        data.features[Feature.CPU_PMU_CAPS] = capabilities(data, 2)
    data.comm(1, "program")
    data.mmap2(1, BASE, 0x1000, str(program), 0x1000)
    # The leader's samples have the counters, even if only others log.
    own, data.events[0].branch_type = data.events[0].branch_type, BRANCH_COUNTERS
    kernel = 0xFFFFFFFF81000000
    for time, (ip, oldest_first) in enumerate([
        (0x1A, [branch("call", cycles=2, type=4, counters=0b0001),
                branch("return", cycles=3, counters=0b1110),
                branch("loop", mispredicted=1, cycles=7), branch("call"),
                branch("return", cycles=1, counters=0b0111)]),
        (0xB, [branch("call"), Branch(BASE + 0x20, 0x9000), Branch(0x9010, BASE + 7),
               branch("loop"), Branch(BASE + 1, BASE + 0x1B), Branch(BASE + 0x20, kernel),
               Branch(kernel + 16, BASE + 5), Branch(0, 0), branch("return")]),
        (0x5, []), (0x1B, [branch("loop")]), (0x5, [branch("call")]),
        (0x1F, [branch("loop"), Branch(BASE + 8, 0x9000)]),
        (0xB, [branch("call"), Branch(kernel, BASE + 0x1F), branch("return", cycles=4)]),
        (0x23, [Branch(BASE + 0x20, BASE + 0x21)]),
    ], 1):
        data.sample(ip=BASE + ip, time=time, branches=oldest_first[::-1], address=BASE + time,
                    weight=7, latencies=(8, 9), physical=0x1234, page_sizes=(2 << 20, 0),
                    interrupt_registers=[1, 2, 3, 4], data_source=0x268100142)
    data.events[0].branch_type = own
    return data


def load(level, snoop=2):
    return 2 | (level | 2) << 5 | snoop << 19


LOCAL_HITM, REMOTE_HITM = load(0x40, 16), load(0x400, 16)
USUAL_SOURCES = [load(8), load(0x10), LOCAL_HITM, LOCAL_HITM, REMOTE_HITM, load(0x80, 4),
                 load(0x20) | 2 << 38, load(0x800, 0) | 2 << 38, 4 | 10 << 5, 4 | 12 << 5, 4 | 32]


def false_sharing(program, count, any_source=False):
    """Two processes on two nodes, with memory of their own, and a file that they share."""
    data = Recording(*(Event(name, type=4, fields=ACCESS) for name in ("loads", "stores")))
    data.features[Feature.NRCPUS] = data.pack("II", 4, 4)
    data.features[Feature.NUMA_TOPOLOGY] = data.counted(
        [data.pack("IQQ", node, 1000, 100) + data.string(cpus)
         for node, cpus in enumerate(["0-1", "2-3"])])
    data.features[Feature.MEM_TOPOLOGY] = data.words([1, 0x1000, 2, 0, 4, 4, 3, 1, 4, 4, 12])
    for pid in 1, 5:
        data.comm(pid, "program")
        data.mmap2(pid, BASE, 0x1000, str(program), 0x1000)
        data.mmap2(pid, 0x500000, 0x1000, "//anon")
        data.mmap2(pid, 0x700000 + pid * 0x1000, 0x1000, "/dev/shm/ring", inode=77)
    data.comm(1, "worker", tid=2)
    dice = random.Random(1)
    for time in range(1, count + 1):
        pid, tid = dice.choice([(1, 1), (1, 2), (1, 2), (5, 5)])
        source = dice.choice(USUAL_SOURCES)
        if any_source:  # but of one level, as hardware gives them
            level = 1 << dice.randrange(8, 19)
            source = dice.getrandbits(46) & ~(0x7FF << 8 | (level == 0x1000) << 37) | level
        address = dice.choice([0x500040, 0x500048, 0x500048, 0x500000, 0x600000,
                               0x700010 + pid * 0x1000] + [0] * any_source)
        data.sample(data.events[source >> 2 & 1], pid=pid, tid=tid, time=time,
                    cpu=dice.randrange(4), ip=BASE + dice.choice([5, 0x1B]), address=address,
                    physical=address % 0x1000 + dice.choice([0x1000, 0x1000, 0x2000]),
                    weight=dice.randrange(30, 300), data_source=source)
    return data
