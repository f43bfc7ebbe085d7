"""The first inputs of the fuzz targets `features`, `sched`, `trace` and `tracing`. See seeds.sh."""

import struct
import sys
from pathlib import Path

import examples
import kernel_events
import scheduling
from perfdata import USUAL, Event, Feature, Field, Recording

TEXTS = [
    examples.PRINT_FORMAT,
    '"%s %s", __print_hex(REC->comm, 8), __print_symbolic(REC->count % 4, { 1, "one" })',
    '"%s", __print_array(__get_dynamic_array(path), __get_dynamic_array_len(path) / 4, 4)',
    '"%pS %pI4 %.*s %03u", (void *)REC->state, REC->comm, 2, REC->comm, (u8)REC->comm[1] >> 1',
]


def calls():
    """Calls with every kind of detail, as perch's BPF program writes them."""
    data = Recording(*(Event(f"perch-call-{side}", 1, 10, USUAL | Field.RAW)
                       for side in ("entry", "return")))
    detail = b"\2\0name\0" * 3
    details = b"".join(struct.pack("<BBH", index, 0, len(detail)) + detail for index in range(3))
    for time, number in enumerate([0, 16, 35, 42, 46, 59, 61, 202, 257, 293, 435, 437]):
        for event, body in zip(data.events, [data.words([1] * 6) + details, data.words([1])]):
            data.sample(event, time=time, raw=struct.pack("<iHxx", number, 8 + len(body)) + body)
    return data


def replies():
    """A server's, about two events and two stacks. See fleet.c."""
    def sized(*texts):
        return b"".join(bytes([len(text)]) + text for text in texts)

    def words(*numbers):
        return struct.pack(f"<{len(numbers)}Q", *numbers)

    events = b"".join(sized(name, b"", b"a:u") + bytes([1, 0, 0, 0, 1, 1])
                      for name in (b"a:u", b"b"))
    tables = [
        [b"\1" + struct.pack("<3I", 9, 9, 12) + sized(events) + words(5, 1, 1, 5, 1) + sized(b"why")
         + b"\1" + sized(b"cause") + words(90, 40) + sized(b"short tasks") + words(1)],
        [struct.pack("<QIQQ", stack ^ 9, 9, 2, 70) for stack in range(3)],
        [words(stack) + sized(event, b"app") + b"\0" + words(2) + b"\3" + words(1, 2, 3)
         for stack, event in [(1, b"a:u"), (2, b"b")]],
        [words(1) + sized(b"m", b"", b"g") + words(0) + b"\0\2",
         words(2) + sized(b"m", b"_Z1fv", b"") + words(0) + b"\0\2",
         words(3) + sized(b"", b"", b"") + words(0) + b"\0\x08"],
    ]
    bodies = [b"".join(b"\xff" + row for row in rows) for rows in tables]
    return b"".join(struct.pack("<H", len(body)) + body for body in bodies)


for is_swapped, order in enumerate("<>"):
    if sys.argv[1] == "fleet":
        Path(f"replies-{is_swapped}").write_bytes(bytes([6 + 48 * is_swapped]) + replies())
        continue
    if sys.argv[1] == "trace":
        Path("calls").write_bytes(calls().file())
        Path(f"tracepoint-{is_swapped}").write_bytes(examples.tracepoint(order=order).file())
        continue
    if sys.argv[1] == "sched":
        data, _ = scheduling.simulate(1, steps=12, stacks=not is_swapped, order=order)
        Path(f"sched-{is_swapped}").write_bytes(data.file())
        Path("locks").write_bytes(scheduling.nested_waits().file())
        Path("futexes").write_bytes(scheduling.futex_waits().file())
        for name in "allocations", "guest_exits", "acquisitions", "power_states", "transfers":
            data = getattr(kernel_events, name)()
            del data.records[30:]
            Path(name).write_bytes(data.file())
        continue
    if sys.argv[1] == "features":
        for number, contents in examples.every_feature(order).features.items():
            Path(f"{number:d}-{is_swapped}").write_bytes(bytes([number, is_swapped]) + contents)
        continue
    for number, text in enumerate(TEXTS):
        data = examples.tracepoint(text, order)
        sample = examples.tracepoint_fields(data).ljust(64, b"\0")
        Path(f"{number}-{is_swapped}").write_bytes(data.features[Feature.TRACING_DATA] + sample)
