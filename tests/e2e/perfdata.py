"""Makes perf.data files for tests, from the format's documentation and the kernel's ABI.

It shares nothing with perch's own writer. For example:

    data = Recording(Event(name="cpu-clock"), order=">")
    data.comm(7, "demo")
    data.mmap2(7, 0x1000, 0x1000, "/bin/demo")
    data.sample(pid=7, time=10, ip=0x1234)
    Path("perf.data").write_bytes(data.file())  # or data.pipe()
"""

import enum
import struct
import subprocess
from dataclasses import dataclass, field
from mmap import MAP_PRIVATE, PROT_EXEC, PROT_READ
from pathlib import Path

Field = enum.IntFlag(
    "Field",
    "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER STACK_USER "
    "WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE "
    "CODE_PAGE_SIZE WEIGHT_STRUCT",
)
Read = enum.IntFlag("Read", "ENABLED RUNNING ID GROUP LOST")
Type = enum.IntEnum(
    "Type",
    "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START LOST_SAMPLES "
    "SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID "
    "CALLCHAIN_DEFERRED",
)
Tool = enum.IntEnum(
    "Tool",
    "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE "
    "AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV FEATURE "
    "COMPRESSED FINISHED_INIT COMPRESSED2",
    start=64,
)
Feature = enum.IntEnum(
    "Feature",
    "TRACING_DATA BUILD_ID HOSTNAME OSRELEASE VERSION ARCH NRCPUS CPUDESC CPUID TOTAL_MEM CMDLINE "
    "EVENT_DESC CPU_TOPOLOGY NUMA_TOPOLOGY BRANCH_STACK PMU_MAPPINGS GROUP_DESC AUXTRACE STAT "
    "CACHE SAMPLE_TIME MEM_TOPOLOGY CLOCKID DIR_FORMAT BPF_PROG_INFO BPF_BTF COMPRESSED "
    "CPU_PMU_CAPS CLOCK_DATA HYBRID_TOPOLOGY PMU_CAPS",
)
ATTR_FLAGS = (
    "disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle mmap "
    "comm freq inherit_stat enable_on_exec task watermark precise_ip mmap_data sample_id_all "
    "exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user mmap2 comm_exec "
    "use_clockid context_switch write_backward namespaces ksymbol bpf_event aux_output cgroup "
    "text_poke build_id inherit_thread remove_on_exec sigtrap defer_callchain"
).split()

USUAL = Field.IP | Field.TID | Field.TIME | Field.PERIOD | Field.IDENTIFIER
SWITCH_OUT = 1 << 13
KERNEL, USER = 1, 2  # a record's `misc`
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_DEFERRED = (2**64 - n for n in (128, 512, 640))
UNWOUND = 0xFFFF  # as max_stack: the chains are perch's, and whole unless they are marked
BRANCH_ANY, BRANCH_CALL_STACK, BRANCH_HW_INDEX, BRANCH_COUNTERS = 1 << 3, 1 << 11, 1 << 17, 1 << 19


@dataclass(eq=False)
class Event:
    name: str | None = None
    type: int = 1
    config: int = 0
    fields: int = USUAL
    period: int = 1000
    read_format: int = 0
    flags: dict = field(default_factory=lambda: {"sample_id_all": 1})
    bp_type: int = 0
    config1: int = 0
    config2: int = 0
    branch_type: int = 0
    user_registers: int = 0
    stack_size: int = 0
    interrupt_registers: int = 0
    ids: list | None = None  # by default, one is made up
    max_stack: int = 0


@dataclass
class Branch:
    source: int
    target: int
    mispredicted: int = 0
    cycles: int = 0
    type: int = 0
    counters: int = 0


def padded(data, alignment=8):
    return data + bytes(-len(data) % alignment)


def c_string(text):
    return (text if isinstance(text, bytes) else text.encode()) + b"\0"


class Recording:
    """`records` and `features` (by number) hold bytes, and may be changed freely."""

    def __init__(self, *events, order="<", attr_size=128, arch="x86_64"):
        self.events = list(events) or [Event("cpu-clock")]
        self.order, self.attr_size = order, attr_size
        self.records, self.features = [], {}
        for index, event in enumerate(self.events):
            event.ids = [100 + index] if event.ids is None else event.ids
        if arch:
            self.features[Feature.HOSTNAME] = self.string("generated")
            self.features[Feature.ARCH] = self.string(arch)
        if all(event.name for event in self.events):
            self.features[Feature.EVENT_DESC] = self.pack("II", len(self.events), attr_size)
            for event in self.events:
                self.features[Feature.EVENT_DESC] += (
                    self.attr(event) + self.pack("I", len(event.ids))
                    + self.string(event.name) + self.words(event.ids)
                )

    # Pieces

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def words(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def bit_fields(self, fields):
        """A word of (width, value) pairs. Big-endian compilers fill it from the top."""
        word = used = 0
        for width, value in fields:
            word |= value << (used if self.order == "<" else 64 - used - width)
            used += width
        return self.pack("Q", word)

    def string(self, text):
        data = padded(c_string(text), 64)
        return self.pack("I", len(data)) + data

    def counted(self, entries):
        """A list in a feature. An entry is bytes, or text for a string."""
        parts = [part if isinstance(part, bytes) else self.string(part) for part in entries]
        return self.pack("I", len(parts)) + b"".join(parts)

    def attr(self, event):
        flags = [(1 + (name == "precise_ip"), event.flags.get(name, 0)) for name in ATTR_FLAGS]
        data = (
            self.pack("IIQ", event.type, self.attr_size, event.config)
            + self.words([event.period, event.fields, event.read_format])
            + self.bit_fields(flags)
            + self.pack("II", 0, event.bp_type)
            + self.words([event.config1, event.config2, event.branch_type, event.user_registers])
            + self.pack("IiQ", event.stack_size, 0, event.interrupt_registers)
            + self.pack("IH", 0, event.max_stack)
        )
        return data.ljust(self.attr_size, b"\0")[:self.attr_size]

    def frame(self, kind, body=b"", misc=0):
        return self.pack("IHH", kind, misc, 8 + len(body)) + body

    # Records

    def add(self, kind, body=b"", misc=0, payload=b""):
        self.records.append(self.frame(kind, body, misc) + payload)

    def side_band(self, kind, body, misc=USER, pid=0, tid=None, time=0, cpu=0, event=None):
        """A record of the kernel's that is no sample, with what sample_id_all adds."""
        event = event or self.events[0]
        identity = self.words(event.ids[:1] or [0])
        trailer = [
            (Field.TID, self.pack("ii", pid, pid if tid is None else tid)),
            (Field.TIME, self.words([time])),
            (Field.ID, identity),
            (Field.STREAM_ID, identity),
            (Field.CPU, self.pack("II", cpu, 0)),
            (Field.IDENTIFIER, identity),
        ]
        fields = event.fields if event.flags.get("sample_id_all") else 0
        self.add(kind, padded(body) + b"".join(data for bit, data in trailer if fields & bit), misc)

    def comm(self, pid, name, tid=None, is_exec=False, **trailer):
        body = self.pack("ii", pid, pid if tid is None else tid) + c_string(name)
        self.side_band(Type.COMM, body, is_exec << 13, pid, tid, **trailer)

    def task(self, kind, pid, parent, tid=None, time=0, **trailer):
        """FORK or EXIT."""
        body = self.pack("iiiiQ", pid, parent, pid if tid is None else tid, parent, time)
        self.side_band(kind, body, 0, pid, tid, time, **trailer)

    def mmap(self, pid, start, length, path, offset=0, misc=USER, **trailer):
        body = self.pack("iiQQQ", pid, pid, start, length, offset) + c_string(path)
        self.side_band(Type.MMAP, body, misc, pid, **trailer)

    def mmap2(
        self, pid, start, length, path, offset=0, build_id=b"", inode=0, device=(0, 0), misc=USER,
        protection=PROT_READ | PROT_EXEC, **trailer,
    ):
        identity = self.pack("IIQQ", *device, inode, 0)
        if build_id:
            identity = self.pack("B3x20s", len(build_id), build_id)
        body = self.pack("iiQQQ", pid, pid, start, length, offset) + identity
        body += self.pack("II", protection, MAP_PRIVATE) + c_string(path)
        self.side_band(Type.MMAP2, body, misc | bool(build_id) << 14, pid, **trailer)

    def deferred_chain(self, cookie, chain, **trailer):
        body = self.words([cookie, len(chain), *chain])
        self.side_band(Type.CALLCHAIN_DEFERRED, body, **trailer)

    def end_round(self):
        self.add(Tool.FINISHED_ROUND)

    def trace(self, data, index=0, tid=-1, cpu=-1):
        body = self.pack("QQQIiiI", len(data), 0, 0, index, tid, cpu, 0)
        self.add(Tool.AUXTRACE, body, payload=data)

    def counters(self, event, values):
        """`values` has one count for each event of the group, which is every event."""
        form = event.read_format
        times = [20] * bool(form & Read.ENABLED) + [10] * bool(form & Read.RUNNING)

        def tail(member):
            return member.ids[:1] * bool(form & Read.ID) + [0] * bool(form & Read.LOST)

        if not form & Read.GROUP:
            return self.words([values[0], *times, *tail(event)])
        members = [[value, *tail(member)] for value, member in zip(values, self.events)]
        return self.words([len(members), *times, *sum(members, [])])

    def branches(self, event, branches, index=0):
        data = self.words([len(branches)] + [index] * bool(event.branch_type & BRANCH_HW_INDEX))
        for branch in branches:
            data += self.words([branch.source, branch.target]) + self.bit_fields(
                [(1, branch.mispredicted), (1, 1 - branch.mispredicted), (2, 0),
                 (16, branch.cycles), (4, branch.type)]
            )
        if event.branch_type & BRANCH_COUNTERS:
            data += self.words([branch.counters for branch in branches])
        return data

    def sample(
        self, event=None, *, misc=USER, ip=0, pid=1, tid=None, time=0, address=0, cpu=0, period=1,
        counts=(0,), chain=(), raw=b"", branches=(), registers=(), stack=b"", weight=0,
        latencies=(0, 0), data_source=0, transaction=0, interrupt_registers=(), physical=0,
        cgroup=0, page_sizes=(0, 0), aux=b"", abi=2, branch_index=0,
    ):
        event = event or self.events[0]
        identity = self.words(event.ids[:1] or [0])
        raw += bytes((4 - len(raw)) % 8)
        room = padded(stack).ljust(event.stack_size if stack else 0, b"\0")
        parts = [
            (Field.IDENTIFIER, identity),
            (Field.IP, self.words([ip])),
            (Field.TID, self.pack("ii", pid, pid if tid is None else tid)),
            (Field.TIME, self.words([time])),
            (Field.ADDR, self.words([address])),
            (Field.ID, identity),
            (Field.STREAM_ID, identity),
            (Field.CPU, self.pack("II", cpu, 0)),
            (Field.PERIOD, self.words([period])),
            (Field.READ, self.counters(event, counts)),
            (Field.CALLCHAIN, self.words([len(chain), *chain])),
            (Field.RAW, self.pack("I", len(raw)) + raw),
            (Field.BRANCH_STACK, self.branches(event, branches, branch_index)),
            (Field.REGS_USER, self.words([abi * bool(registers), *registers])),
            (Field.STACK_USER, self.words([len(room)]) + room
             + self.words([len(stack)] * bool(room))),
            (Field.WEIGHT, self.words([weight])),
            (Field.WEIGHT_STRUCT, self.words([weight | latencies[0] << 32 | latencies[1] << 48])),
            (Field.DATA_SRC, self.words([data_source])),
            (Field.TRANSACTION, self.words([transaction])),
            (Field.REGS_INTR, self.words([2 * bool(interrupt_registers), *interrupt_registers])),
            (Field.PHYS_ADDR, self.words([physical])),
            (Field.CGROUP, self.words([cgroup])),
            (Field.DATA_PAGE_SIZE, self.words(page_sizes[:1])),
            (Field.CODE_PAGE_SIZE, self.words(page_sizes[1:])),
            (Field.AUX, self.words([len(aux)]) + aux),
        ]
        self.add(Type.SAMPLE, b"".join(data for bit, data in parts if event.fields & bit), misc)

    def compress(self, kind=Tool.COMPRESSED, piece=60000):
        """Replaces the records by one zstd frame, cut anywhere into records of `kind`."""
        plain = b"".join(self.records)
        data = subprocess.run(
            ["zstd", "-1", "--no-check"], input=plain, stdout=subprocess.PIPE, check=True
        ).stdout
        self.records = []
        self.features[Feature.COMPRESSED] = self.pack("5I", 0, 1, 1, 1, len(plain) + 4096)
        for start in range(0, len(data), piece):
            part = data[start:start + piece]
            if kind == Tool.COMPRESSED2:
                part = self.words([len(part)]) + padded(part)
            self.add(kind, part)

    # Features

    def build_id(self, path, build_id, misc=USER):
        body = self.pack("i20sB3x", -1, build_id, len(build_id)) + padded(c_string(path), 64)
        entry = self.frame(Tool.BUILD_ID, body, misc | 1 << 15)
        self.features[Feature.BUILD_ID] = self.features.get(Feature.BUILD_ID, b"") + entry

    def tracepoints(self, system, *formats, long_size=8):
        """Stores the texts of `format` files."""

        def sized(text):
            data = text if isinstance(text, bytes) else text.encode()
            return self.words([len(data)]) + data

        page = (
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
            f"\tfield: local_t commit;\toffset:8;\tsize:{long_size};\tsigned:1;\n"
            f"\tfield: char data;\toffset:{8 + long_size};\tsize:4080;\tsigned:1;\n"
        )
        self.features[Feature.TRACING_DATA] = (
            b"\x17\x08\x44tracing0.6\0" + self.pack("?BI", self.order == ">", long_size, 4096)
            + b"header_page\0" + sized(page) + b"header_event\0" + sized("")
            + self.pack("II", 0, 1) + c_string(system) + self.counted(map(sized, formats))
            + self.pack("IIQ", 0, 0, 0)
        )

    # Whole recordings

    def magic(self):
        return self.words([int.from_bytes(b"PERFILE2", "little")])

    def file(self, magic=None, finished=True):
        """Without `finished`, as perf leaves it when it is killed. Sets `data_offset`."""
        ids, attrs = b"", b""
        for event in self.events:
            attrs += self.attr(event) + self.words([104 + len(ids), 8 * len(event.ids)])
            ids += self.words(event.ids)
        data = b"".join(self.records)
        self.data_offset = 104 + len(ids) + len(attrs)
        table, contents = b"", b""
        for _, feature in sorted(self.features.items()):
            start = self.data_offset + len(data) + 16 * len(self.features) + len(contents)
            table += self.words([start, len(feature)])
            contents += feature
        bitmap = sum(1 << number for number in self.features)
        header = (magic or self.magic()) + self.words(
            [104, self.attr_size + 16, 104 + len(ids), len(attrs)]
            + [self.data_offset, len(data) * finished, 0, 0]
            + [bitmap >> shift & 2**64 - 1 for shift in range(0, 256, 64)]
        )
        return header + ids + attrs + data + (table + contents) * finished

    def pipe(self):
        data = self.magic() + self.words([16])
        for event in self.events:
            data += self.frame(Tool.ATTR, self.attr(event) + self.words(event.ids))
        for number, contents in sorted(self.features.items()):
            if number == Feature.TRACING_DATA:
                contents = padded(contents)
                data += self.frame(Tool.TRACING_DATA, self.pack("I", len(contents))) + contents
            elif number == Feature.BUILD_ID:
                data += contents
            else:
                data += self.frame(Tool.FEATURE, self.words([number]) + contents)
        self.data_offset = len(data)
        return data + b"".join(self.records)

    def folder(self, path, streams):
        """As `perf record --threads` makes it. `streams` are lists of records beside `records`."""
        Path(path).mkdir()
        self.features[Feature.DIR_FORMAT] = self.words([1])
        Path(path, "data").write_bytes(self.file())
        for number, records in enumerate(streams):
            Path(path, f"data.{number}").write_bytes(b"".join(records))
