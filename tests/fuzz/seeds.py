"""The first inputs of the fuzz targets `features` and `tracing`. See seeds.sh."""

import sys
from pathlib import Path

import examples
from perfdata import Feature

TEXTS = [
    examples.PRINT_FORMAT,
    '"%s %s", __print_hex(REC->comm, 8), __print_symbolic(REC->count % 4, { 1, "one" })',
    '"%s", __print_array(__get_dynamic_array(path), __get_dynamic_array_len(path) / 4, 4)',
    '"%pS %pI4 %.*s %03u", (void *)REC->state, REC->comm, 2, REC->comm, (u8)REC->comm[1] >> 1',
]

for is_swapped, order in enumerate("<>"):
    if sys.argv[1] == "features":
        for number, contents in examples.every_feature(order).features.items():
            Path(f"{number:d}-{is_swapped}").write_bytes(bytes([number, is_swapped]) + contents)
        continue
    for number, text in enumerate(TEXTS):
        data = examples.tracepoint(text, order)
        sample = examples.tracepoint_fields(data).ljust(64, b"\0")
        Path(f"{number}-{is_swapped}").write_bytes(data.features[Feature.TRACING_DATA] + sample)
