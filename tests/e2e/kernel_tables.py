"""Reads what kmem, kvm stat and timechart write, perf's as well as perch's."""

import re
from pathlib import Path
from xml.etree import ElementTree


def kmem_rows(output):
    rows = [[cell.strip() for cell in line.split(" | ")] for line in output.splitlines()]
    return [row for row in rows if len(row) > 3 and row[1][:1].isdigit()]


def kvm_rows(output):
    rows = re.findall(r"^ *(.*?) +(\d+ +[\d.]+%.*)", output, re.M)
    return {name: figures.split() for name, figures in rows}


def charted(path):
    """The id, name, kind and length of each span of perch's chart. A turn comes twice."""
    titles = ElementTree.parse(path).iterfind(".//{*}rect/{*}title")
    return [re.match(r"(\S+) (.*) (\w+) ([\d.]+ .s)", title.text).groups() for title in titles]


def perf_turns(path):
    """The tid and length of each turn in the CPUs' lanes of perf's chart."""
    turns = re.findall(r"<title>(\d+) .* running +([\d.]+ .s)<", Path(path).read_text())
    return {(tid, time) for tid, time in turns if tid != "0"}


def switched_turns(script):
    """The same, from what `script --ns -F cpu,time,event,trace` says of the switches."""
    turns, latest = set(), {}
    for cpu, time, tid in re.findall(
        r"\[(\d+)\] +([\d.]+): +sched:sched_switch: .*prev_pid=(\d+)", script
    ):
        now = int(time.replace(".", ""))
        if cpu in latest and tid != "0":
            turns.add((tid, chart_time(now - latest[cpu])))
        latest[cpu] = now
    return turns


def chart_time(span):
    return f"{span / 1e3:.1f} us" if span < 1e6 else f"{span / 1e6:.1f} ms"
