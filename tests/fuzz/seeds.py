"""The first inputs of the fuzz targets `features`, `sched`, `trace` and `tracing`. See seeds.sh."""

import struct
import sys
from pathlib import Path

import examples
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


for is_swapped, order in enumerate("<>"):
    if sys.argv[1] == "trace":
        Path("calls").write_bytes(calls().file())
        Path(f"tracepoint-{is_swapped}").write_bytes(examples.tracepoint(order=order).file())
        continue
    if sys.argv[1] == "sched":
        data, _ = scheduling.simulate(1, steps=12, stacks=not is_swapped, order=order)
        Path(f"sched-{is_swapped}").write_bytes(data.file())
        Path("locks").write_bytes(scheduling.nested_waits().file())
        Path("futexes").write_bytes(scheduling.futex_waits().file())
        continue
    if sys.argv[1] == "features":
        for number, contents in examples.every_feature(order).features.items():
            Path(f"{number:d}-{is_swapped}").write_bytes(bytes([number, is_swapped]) + contents)
        continue
    for number, text in enumerate(TEXTS):
        data = examples.tracepoint(text, order)
        sample = examples.tracepoint_fields(data).ljust(64, b"\0")
        Path(f"{number}-{is_swapped}").write_bytes(data.features[Feature.TRACING_DATA] + sample)
