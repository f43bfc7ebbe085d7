"""kmem stat on made recordings, against perf."""

import re
from pathlib import Path

import pytest

from kernel_events import ALLOCATING, allocations, allocator
from kernel_tables import kmem_rows
from perfdata import CONTEXT_KERNEL, Feature
from scheduling import KERNEL_START


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("kmem") / "perf.data"
    path.write_bytes(allocations().file())
    return path


def without_page_callers(output):
    """perf gives every page the same one."""
    return re.sub(r"\| [0-9a-f]{16}$", "|", output, flags=re.M).splitlines()


@pytest.mark.parametrize("flags, is_ordered", [
    ("", True),
    ("--caller --alloc --raw-ip", True),
    ("--raw-ip --caller -s pingpong,callsite -l 3 --alloc -s ptr -l 2", True),
    ("--alloc -s hit,bytes,ptr --time 1.5,4", True),
    ("--page --caller --alloc", False),
    ("--page --caller -s order,migtype,gfp -l 9", True),
    ("--page --live --caller", False),
])
def test_tables_equal_perfs(perch, new_perf, recording, flags, is_ordered):
    ours, theirs = (
        without_page_callers(tool("kmem", "-i", recording, *flags.split(), "stat").stdout)
        for tool in (perch, new_perf))
    assert ours == theirs if is_ordered else sorted(ours) == sorted(theirs)
    assert len(ours) > 8


def test_verbose_changes_no_table(perch, new_perf, recording):
    ours, theirs = (tool("kmem", "-v", "-i", recording, "--slab", "stat").stdout
                    for tool in (perch, new_perf))
    assert ours == theirs and "SUMMARY" in ours


def test_pages_have_their_callers_and_the_kernels_types(perch):
    data = allocator()
    chain = [CONTEXT_KERNEL, *(KERNEL_START + 0x100 * depth + 8 for depth in range(1, 5))]
    for frame, migrate_type in enumerate([1, 1, 2]):
        data.fire("mm_page_alloc", frame, 0, migrate_type, 64, pid=5, time=1 + frame, chain=chain)
    Path("perf.data").write_bytes(data.file())
    Path("symbols").write_text(
        "".join(f"{KERNEL_START + 0x100 * i:x} T {name}\n" for i, name in enumerate(ALLOCATING)))
    output = perch("kmem", "stat", "--page", "--caller", "--kallsyms", "symbols").stdout
    assert kmem_rows(output) == [
        ["8", "2", "0", "MOVABLE", "K", "pipe_write+8"],
        ["4", "1", "0", "RECLAIM", "K", "pipe_write+8"],
    ]


def test_memory_is_freed_once_and_nodes_are_the_recorded_ones(perch):
    data = allocator()
    data.features[Feature.NUMA_TOPOLOGY] = data.counted(
        data.pack("IQQ", node, 0, 0) + data.string(str(node)) for node in range(2))
    for time, event in enumerate([
        ("kmalloc", 1, 0x100, 20, 32, 1), ("kmalloc", 1, 0x200, 20, 32, 0), ("kfree", 1, 0x100),
        ("kfree", 1, 0x100), ("kmalloc", 1, 0, 900, 1024, -1), ("kfree", 1, 0),
    ], 1):
        data.fire(*event, pid=5, time=time)
    Path("perf.data").write_bytes(data.file())
    summary = dict(re.findall("(.*): +(.*)", perch("kmem", "stat").stdout))
    assert [summary[key] for key in ("Total bytes allocated", "Total bytes freed",
                                     "Cross CPU allocations", "Failed allocations")] == [
        "64", "32", "1/2", "1"]


def test_bad_input_is_explained(perch, recording, faults):
    assert "no sort key of --page" in perch.fails("kmem", "--page", "-s", "frag", "stat")
    assert "add --page" in perch.fails("kmem", "stat", "--live", "-i", recording)
    assert "kmem record --slab" in perch.fails("kmem", "stat", "-i", faults())
