"""sched stats on made recordings, against perf. Recording needs a guest."""

import random
import re
import struct
from pathlib import Path

import pytest

LEVELS = [["SMT", "MC"]] * 3


def text(words):
    return struct.pack("<I64s", 64, words.encode())


def snapshot(jiffies, value, version=17, levels=LEVELS):
    """The records of all CPUs. `value` gives a counter from its CPU, level and place."""
    records = []
    for cpu, names in enumerate(levels):
        records.append(struct.pack("<IHHQIHH6I3Q", 85, 0, 72, jiffies, cpu, version, 0,
                                   *(value(cpu, None, place) for place in range(9))))
        records += [struct.pack("<IHHQIHH45I4x", 86, 0, 208, jiffies, cpu, version, level,
                                *(value(cpu, level, place) for place in range(45)))
                    for level in range(len(names))]
    return records


def write(path, records, version=17, levels=LEVELS):
    domains = struct.pack("<II", version, max(map(len, levels)))
    for cpu, names in enumerate(levels):
        domains += struct.pack("<II", cpu, len(names))
        for level, name in enumerate(names):
            domains += struct.pack("<I", level) + (text(name) if version > 16 else b"")
            domains += text("7") + text(f"{cpu}-2")
    data, cpus = b"".join(records), struct.pack("<II", len(levels), len(levels))
    end = 104 + len(data) + 32
    Path(path).write_bytes(
        struct.pack("<8s12Q", b"PERFILE2", 104, 144, 104, 0, 104, len(data), 0, 0,
                    1 << 7 | 1 << 32, 0, 0, 0)
        + data + struct.pack("<4Q", end, len(cpus), end + len(cpus), len(domains)) + cpus + domains)


def measurement(path, version, seed):
    """Random gains, in which the attempts to balance outnumber their two outcomes."""
    rng, step = random.Random(seed), 11 if version > 16 else 8

    def gain(cpu, level, place):
        return 7 + rng.choice([0, rng.randrange(999)]) + (3000 if place % step == 0 else 0)

    write(path, snapshot(50, lambda *_: 7, version) + snapshot(2050 + 24 * seed, gain, version),
          version)


def tables(result):
    """What follows the legend. For version 16 alone, perf names one row otherwise."""
    return result.stdout.split("\n\n", 1)[1].replace("avg_count ", "avg_pulled")


@pytest.mark.parametrize("version", [15, 16, 17])
def test_reports_and_comparisons_are_perfs(perch, new_perf, version):
    measurement("perf.data.old", version, 1)
    measurement("perf.data", version, 2)
    # Without -C, perf reports only on the CPUs that this machine has too.
    for words in ("report -C 0-2", "report -C 1,2 -i perf.data.old", "diff",
                  "diff perf.data perf.data.old"):
        ours, theirs = (tables(each("sched", "stats", *words.split()))
                        for each in (perch, new_perf))
        assert ours == theirs


def test_a_counter_may_wrap(perch):
    write("perf.data", snapshot(1, lambda *_: 2**32 - 2) + snapshot(9, lambda *_: 3))
    assert re.search(r"^ttwu_count +: +5$", perch("sched", "stats", "report").stdout, re.M)
    assert re.search(r"^wakeups +: +5$", perch("sched", "stats", "report", "-v").stdout, re.M)


def test_domains_are_summed_by_name_where_cores_differ(perch):
    levels = [["SMT", "MC"], ["MC"]]
    gains = {(0, 0): 10, (0, 1): 200, (1, 0): 400}
    write("perf.data", snapshot(1, lambda *_: 0, levels=levels)
          + snapshot(9, lambda *place: gains.get(place[:2], 0), levels=levels), levels=levels)
    output = perch("sched", "stats", "report").stdout
    assert re.findall(r"SUMMARY> \| DOMAIN: (\w+).*?busy_lb_count +: +(\d+)", output, re.S) == [
        ("SMT", "10"), ("MC", "300")]


def test_snapshots_that_do_not_match_are_refused(perch):
    before, after = snapshot(1, lambda *_: 1), snapshot(9, lambda *_: 2)
    for records in (before, before + after[:-1], before[3:] + after[:-3], after + before,
                    before + after[::-1], (before + after) * 2,
                    before + snapshot(9, lambda *_: 2, 16)):
        write("perf.data", records)
        assert "incomplete schedstat snapshots" in perch.fails("sched", "stats", "report")
    write("perf.data", snapshot(1, lambda *_: 1, 18) * 2)
    assert "version 18" in perch.fails("sched", "stats", "report")


def test_versions_are_not_compared(perch):
    measurement("perf.data.old", 16, 1)
    measurement("perf.data", 17, 1)
    assert "different versions" in perch.fails("sched", "stats", "diff")


def test_other_commands_name_the_one_that_reads_it(perch, faults):
    measurement("perf.data", 17, 1)
    assert "sched stats report" in perch.fails("script")
    assert "sched stats record" in perch.fails("sched", "stats", "report", "-f", "-i", faults())
