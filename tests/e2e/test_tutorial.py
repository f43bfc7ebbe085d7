"""Follows docs/tutorial.md: runs the page's own commands, and checks what it says of their output.

The bounds are wide, since the program's speed depends on the CPU and on what else runs.
"""

import re
import shutil
from pathlib import Path

import pytest

from harness import IS_ROOT, ROOT, parse_report, run
from recording import needs_user

PAGE = ROOT / "docs" / "tutorial.md"
HOT_LINE = re.compile(r"Hottest lines\n +[\d.]+ +visitors.c:(\d+)  (.*)  \(inlined find_visitor\)")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.M | re.S)


def changes(table):
    """Each row's change and margin in percent, and whether it is marked as noise, by its name."""
    rows = re.findall(r" ([-+][\d.]+)% +±([\d.]+)% (.*?)(\S+) *$", table, re.M)
    return {name: (float(change), float(margin), "noise" in note)
            for change, margin, note, name in rows}


@pytest.mark.parametrize("who", ["root"] * IS_ROOT + [pytest.param("user", marks=needs_user)])
def test_the_tutorial_finds_the_fault_and_proves_the_fix(perch, monkeypatch, who):
    monkeypatch.setenv("PATH", str(perch.path.parent), prepend=":")
    shutil.copy(ROOT / "examples" / "visitors.c", ".")
    Path("visitors.c").chmod(0o644)
    results = [run("sh", "-ec", block, user=who == "user") for block in blocks("sh")]
    before, report, annotation, after, diff, gate = (result.stdout for result in results)
    shown_before, _, shown_annotation, shown_after, shown_diff, _ = blocks("text")

    assert before == after == shown_after == shown_before.splitlines(True)[0]
    assert re.search(r"^perch: wrote old.data: \d+ samples", results[0].stderr, re.M)

    hottest = parse_report(report)[0].rows[0]
    assert hottest["Symbol"] == "[.] find_visitor (inlined)" and hottest["Overhead"] > 50

    assert annotation.startswith("# main in visitors ")
    number, text = HOT_LINE.search(shown_annotation).groups()
    assert Path("visitors.c").read_text().splitlines()[int(number) - 1].strip() == text
    # The loop has two lines, and the CPU decides on which of them the samples fall.
    assert int(HOT_LINE.search(annotation)[1]) - int(number) in (0, 1), annotation

    for rows in changes(diff), changes(shown_diff):
        for name in "[total]", "find_visitor":
            change, margin, is_noise = rows[name]
            assert change < -max(50, margin) and not is_noise, diff
    # Other load can really change the time of read_batch, so only its mark is certain.
    change, margin, is_noise = changes(diff)["read_batch"]
    assert abs(change) <= margin if is_noise else abs(change) >= margin, diff

    assert gate == "status 1\n" and "find_visitor grew by" in results[-1].stderr
