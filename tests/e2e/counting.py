"""Parses what stat and --dry-run print, perch's and perf's."""

import csv
import json
import re


def dry_run(perch, *words, command="stat", **options):
    result = perch(command, "--dry-run", *words, "true", **options)
    return [json.loads(line) for line in result.stdout.splitlines()]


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
