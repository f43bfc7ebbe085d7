"""Generated recordings that use all of the format, for several tests and for the fuzzers' seeds."""

from pathlib import Path

from perfdata import (
    BRANCH_ANY, BRANCH_HW_INDEX, CONTEXT_USER, USUAL, Branch, Event, Feature, Field, Read,
    Recording, Type,
)

TRACEPOINT = """\
name: demo
ID: 7
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:char comm[8];\toffset:8;\tsize:8;\tsigned:0;
\tfield:int count;\toffset:16;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] path;\toffset:20;\tsize:4;\tsigned:0;
\tfield:unsigned long state;\toffset:24;\tsize:{long_size};\tsigned:0;

print fmt: {text}
"""
PRINT_FORMAT = (
    '"comm=%s count=%d path=%s state=%s (%lx)", REC->comm, REC->count, __get_str(path), '
    'REC->state ? __print_flags(REC->state, "|", { 1, "S" }, { 2, "D" }) : "R", REC->state'
)


def save(contents, name="in.data"):
    Path(name).write_bytes(contents)
    return name


def tracepoint_fields(data, long_size=8, count=-5, path_at=32):
    state = data.pack("Q", 3) if long_size == 8 else data.pack("II", 3, 0xFFFF)
    return data.pack("HBBi8siI", 7, 0, 0, 9, b"sh", count, 5 << 16 | path_at) + state + b"/etc\0"


def tracepoint(text=PRINT_FORMAT, order="<", long_size=8, edit=("", ""), **fields):
    data = Recording(Event(type=2, config=7, fields=USUAL | Field.RAW | Field.CPU), order=order)
    form = TRACEPOINT.format(long_size=long_size, text=text).replace(*edit)
    data.tracepoints("test", form, long_size=long_size)
    data.sample(pid=9, time=1, raw=tracepoint_fields(data, long_size, **fields))
    return data


def counting(count=40, **options):
    """Sample N of the task "demo" has the time, period and address 1000 + N."""
    data = Recording(**options)
    data.comm(7, "demo")
    data.mmap2(7, 0, 0x100000, "/no/demo")
    for number in range(1000, 1000 + count):
        data.sample(pid=7, time=number, ip=number, period=number)
    return data


def every_feature(order="<"):
    events = Event("cycles:u", 0, 0), Event("faults", 1, 2), Event("test:demo", 2, 7, ids=[102, 9])
    data = Recording(*events, order=order, arch="s390x")
    pack, string, counted, words = data.pack, data.string, data.counted, data.words
    capabilities = counted([string("branches") + string("32"), string("pmu_name") + string("lake")])
    data.features.update({
        Feature.OSRELEASE: string("6.1.0"),
        Feature.VERSION: string("6.1"),
        Feature.NRCPUS: pack("II", 2, 1),
        Feature.CPUDESC: string("A processor"),
        Feature.CPUID: string("IBM,8561"),
        Feature.TOTAL_MEM: words([123456]),
        Feature.CMDLINE: counted(["perf", "record", "ls"]),
        Feature.CPU_TOPOLOGY: counted(["0-1"]) + counted(["0", "1"]) + pack("4I", 4, 0, 5, 1)
        + counted(["0-1"]) + pack("II", 2, 3),
        Feature.NUMA_TOPOLOGY: counted([pack("IQQ", 0, 900, 800) + string("0-1")]),
        Feature.BRANCH_STACK: b"",
        Feature.PMU_MAPPINGS: counted([pack("I", 4) + string("cpu"), pack("I", 8) + string("msr")]),
        Feature.GROUP_DESC: counted([string("pair") + pack("II", 0, 2)]),
        Feature.AUXTRACE: words([0]),
        Feature.CACHE: pack("I", 1)
        + counted([pack("4I", 1, 64, 64, 8) + string("Data") + string("32K") + string("0-1")]),
        Feature.SAMPLE_TIME: words([1_000_001_000, 3_500_000_000]),
        Feature.MEM_TOPOLOGY: words([1, 1 << 27, 1, 0, 70, 70, 0b101111, 0b110]),
        Feature.CLOCKID: words([1]),
        Feature.COMPRESSED: pack("5I", 0, 1, 3, 5, 4096),
        Feature.CPU_PMU_CAPS: capabilities,
        Feature.CLOCK_DATA: pack("IIQQ", 1, 4, 1_700_000_000_123_456_789, 42_000_000_001),
        Feature.HYBRID_TOPOLOGY: counted([string("cpu_core") + string("0-1")]),
        Feature.PMU_CAPS: counted([capabilities + string("cpu_atom")]),
    })
    data.tracepoints("test", TRACEPOINT.format(long_size=8, text=PRINT_FORMAT))
    data.build_id("/no/demo", bytes(range(20)))
    data.sample(time=1)
    return data


def random_event(random, name):
    fields = sum(bit for bit in Field if random.random() < 0.5) | USUAL
    if fields & Field.WEIGHT:
        fields &= ~Field.WEIGHT_STRUCT
    return Event(
        name, 1, random.randrange(9), fields, random.randrange(1, 2**40),
        random.randrange(32) & ~Read.GROUP | Read.ID,
        {"sample_id_all": 1, "precise_ip": random.randrange(4), "mmap2": random.randrange(2)},
        branch_type=BRANCH_ANY | random.choice([0, BRANCH_HW_INDEX]),
        user_registers=0b1011, stack_size=64, interrupt_registers=0b110,
    )


def random_recording(random, order="<", count=30):
    """The same `random` gives the same contents in either byte order."""
    data = Recording(*(random_event(random, f"event{n}") for n in range(3)), order=order)

    def numbers(length):
        return [random.getrandbits(47) for _ in range(length)]

    for time in range(1, count + 1):
        event, pid = random.choice(data.events), random.randrange(1, 5)
        at = dict(event=event, time=time, cpu=random.randrange(64))
        a, b, c = numbers(3)
        kind = random.randrange(12)
        if kind == 0:
            data.comm(pid, f"task{time}", pid + 9, **at)
        elif kind == 1:
            data.mmap(pid, a, b, f"/no/{time}", c, **at)
        elif kind == 2:
            data.mmap2(pid, a, b, "/no/two", c, random.randbytes(random.choice([0, 20])), a, **at)
        elif kind == 3:
            data.task(random.choice([Type.FORK, Type.EXIT]), pid + 5, pid, **at)
        elif kind == 4:
            data.side_band(Type.KSYMBOL, data.pack("QIHH", a, 9, 1, 0) + b"bpf_prog\0", **at)
        elif kind == 5:
            data.side_band(Type.THROTTLE, data.words([a, b, c]), **at)
        else:
            data.sample(
                ip=a, pid=pid, tid=pid + 9, address=b, period=time, counts=[time], **at,
                chain=[CONTEXT_USER, *numbers(random.randrange(4))], raw=random.randbytes(time % 9),
                branches=[Branch(a, b, time % 2, c % 65536, time % 8)] * random.randrange(3),
                registers=numbers(random.choice([0, 3])), stack=random.randbytes(8 * (time % 3)),
                weight=c % 2**32, latencies=(a % 999, b % 999), data_source=a, transaction=b,
                interrupt_registers=numbers(2), physical=c, cgroup=a, page_sizes=(4096, 2**21),
                aux=random.randbytes(8),
            )
    return data
