"""Parses what stat and --dry-run print, perch's and perf's."""

import csv
import json
import re
import struct
from pathlib import Path


def dry_run(perch, *words, command="stat", **options):
    result = perch(command, "--dry-run", *words, "true", **options)
    return [json.loads(line) for line in result.stdout.splitlines()]


def stored(path="perf.data"):
    """The attributes in a file, in the words of --dry-run, without perf's tracking event."""
    data = Path(path).read_bytes()
    size, start, length = struct.unpack_from("3Q", data, 16)
    events = []
    for at in range(start, start + length, size):
        attr = data[at:at + size - 16].ljust(104, b"\0")
        kind, config, rate, fields, _, flags, config1, _, branches, user, interrupt = (
            struct.unpack_from("I4x5Q8x4Q8xQ", attr))
        events.append({
            "type": kind, "config": config, "config1": config1, "sample_type": fields,
            "sample_freq": rate * (flags >> 10 & 1), "sample_period": rate * (~flags >> 10 & 1),
            "exclude_user": flags >> 4 & 1, "exclude_kernel": flags >> 5 & 1,
            "inherit": flags >> 1 & 1, "precise_ip": flags >> 15 & 3,
            "branch_sample_type": branches,
            "sample_regs_user": user, "sample_regs_intr": interrupt,
        })
    return [event for event in events if (event["type"], event["config"]) != (1, 9)]


def rows(text, separator=","):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return list(csv.reader(lines, delimiter=separator, strict=True))


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def counts(text):
    """From the output of -x, to each event's count."""
    return {row[2]: row[0] if row[0].startswith("<") else float(row[0]) for row in rows(text)}


def perf_attributes(text):
    """The attributes that `perf stat -vv` tried, without those of its own probes."""
    blocks = [block.split("-----")[0] for block in text.split("perf_event_attr:")[1:]]
    return [
        {name: int(value, 0) for name, value in re.findall(r"(\w+)(?: })? +(0x\w+|\d+)\b", block)}
        for block in blocks if "IDENTIFIER" in block
    ]
