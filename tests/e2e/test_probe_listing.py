"""probe's listings and its other ways to name a binary. Nothing here changes the kernel."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import IS_ROOT, WORKLOADS, run, start

SOURCE = WORKLOADS / "probed.c"
TYPES = """
typedef unsigned long count; enum colour { RED }; union both { int a; };
int main(void) {
    const char *text = ""; int grid[2][3] = { 0 }; count n = 0; enum colour hue = RED;
    union both both = { 0 }; void *any = 0; int (*call)(void) = main;
    struct { int a; } bare = { 0 }; return 0;
}
"""
MODULE = """
int limit = 3;
struct disk { long size; };
__attribute__((section(".init.text"))) int disk_init(int flags) { return flags + limit; }
int disk_other(void) { return 1; }
long disk_read(struct disk *disk, int count)
{
    limit = count;
    return disk->size * count;
}
"""


@pytest.fixture(scope="module")
def plain(build):
    return build(SOURCE, "-O0", name="plain")


def variables(text):
    return set(re.findall(r"^\t\t(?:\[VAL\]\t)?([^\t]+)\t(\w+)", text, re.M))


@pytest.mark.parametrize("lines", [
    "weigh:2+2", "weigh:2-4", "probed.c:20-28", "probed.c:42", "main@probed.c", "weigh:0-7"])
def test_lines_are_perfs(perch, perf, plain, lines):
    ours, theirs = (tool("probe", "-x", plain, "-L", lines).stdout.split("\n")
                    for tool in (perch, perf))
    # perf takes the statement of an opening brace for one of the line before.
    for mine, other in zip(ours, theirs, strict=True):
        assert mine == other or (mine[9:] == other[9:] and re.search(r"^\{$|\(.*\)$", mine[9:]))


@pytest.mark.parametrize("flags, compiler", [([], "gcc"), (["-O0", "-gsplit-dwarf"], "gcc"),
                                             (["-gdwarf-4"], "clang")])
def test_exactly_the_numbered_lines_can_be_probed(perch, build, flags, compiler):
    program = build(SOURCE, *flags, name="probed", compiler=compiler)
    for name, length in ("weigh", 8), ("tally", 4):
        lines = perch("probe", "-x", program, "-L", name).stdout.splitlines()[1:]
        assert len(lines) == length and lines[-1].endswith("}")
        assert [bool(line[:7].strip()) for line in lines] == [
            not perch("probe", "-x", program, "-D", f"{name}:{number}", status=None).returncode
            for number in range(length)]


def test_source_that_has_moved(perch, perf):
    Path("old").mkdir()
    run("gcc", "-g", shutil.copy(SOURCE, "old"), "-o", "program")
    os.rename("old", "new")
    assert "with -s" in perch.fails("probe", "-x", "program", "-L", "weigh")
    for tool in perch, perf:
        assert re.search(r"^ +5  \ttally\(weight\)", tool(
            "probe", "-x", "./program", "-s", Path("new").absolute(), "-L", "weigh").stdout, re.M)


@pytest.mark.parametrize("words", [
    ["-V", "weigh:4"], ["-V", "weigh:4", "--externs"], ["-V", "tally:2"],
    ["-V", "main:3", "--filter", "(f* | l*) & !last"], ["-V", "main:3", "--filter", "none"],
])
def test_variables_are_perfs(perch, perf, plain, words):
    """perf lists each statement of the line, and perch the first, where its probe goes."""
    ours, theirs = (tool("probe", "-x", plain, *words).stdout for tool in (perch, perf))
    assert set(ours.split("\n")) <= set(theirs.split("\n")) and ours.count("\n") >= 3
    assert variables(ours) == variables(theirs)


def test_types_are_spelled_as_by_perf(perch, new_perf, build):
    program = build(TYPES, "-O0")
    ours, theirs = (variables(tool("probe", "-x", program, "-V", "main:3").stdout)
                    for tool in (perch, new_perf))
    assert ours == theirs and len(ours) == 8


def test_a_listed_variable_can_be_fetched_and_no_other(perch, build):
    program = build(SOURCE, name="probed")
    listed = variables(perch("probe", "-x", program, "-V", "weigh").stdout)
    for name in "item", "factor", "bonus":
        result = perch("probe", "-x", program, "-D", f"weigh {name}:x64", status=None)
        assert (name in {each for _, each in listed}) == (not result.returncode)
    assert "\t[INV]\tdouble\tfactor\n" in perch(
        "probe", "-x", program, "-V", "weigh", "--range").stdout


def test_ranges_are_perfs_without_optimisation(perch, perf, plain):
    ours, theirs = (set(tool("probe", "-x", plain, "-V", "weigh:4", "--range").stdout.split("\n"))
                    for tool in (perch, perf))
    assert ours <= theirs and sum("@<weigh+[0-" in line for line in ours) == 4


def test_functions_by_filter_and_by_their_linkers_names(perch, perf, build):
    program = build("namespace shop { int sell(int n) { return n; } } int main() {}", "-xc++",
                    compiler="g++")
    for flag, expected in ("--demangle", "shop::sell"), ("--no-demangle", "_ZN4shop4sellEi"):
        assert perch("probe", "-x", program, flag, "-F", "--filter", "*sell* | ma?n").stdout.split(
        ) == sorted([expected, "main"])
        assert expected in perf("probe", "-x", program, flag, "--funcs=*sell*").stdout


def test_a_module_that_is_not_loaded(perch):
    Path("disk.c").write_text(MODULE)
    run("gcc", "-O2", "-g", "-c", Path("disk.c").absolute(), "-o", "my-disk.ko")
    words = "probe", "-m", "my-disk.ko"
    assert perch(*words, "-F").stdout.split() == ["disk_init", "disk_other", "disk_read"]
    assert perch(*words, "-D", "disk_read disk->size count", "-D", "disk_init flags").stdout == (
        "p:probe/disk_read my_disk:disk_read+0 size=+0(%di):s64 count=%si:s32\n"
        "p:probe/disk_init my_disk:disk_init+0 flags=%di:s32\n")
    assert re.search(r"3 +return disk->size", perch(*words, "-L", "disk_read").stdout)
    assert "limit" in perch.fails(*words, "-D", "disk_read limit")
    assert perch(*words, "--bootconfig", "-D", "disk_read%return $retval").stdout == (
        "ftrace.event.kprobes.disk_read__return.probes = 'my_disk:disk_read+0%return $retval'\n")


def test_a_copy_below_symfs_must_be_the_same_build(perch, plain, build):
    program = Path("program").absolute()
    copy = Path(f"root{program}")
    copy.parent.mkdir(parents=True)
    run("strip", shutil.copy(plain, copy), "-o", program)
    words = "probe", "-x", program, "--symfs", "root", "-D", "weigh bonus"
    assert perch(*words).stdout.split()[2] == "bonus=%si:s32"
    shutil.copy(build(SOURCE, name="probed"), copy)
    assert "build-id" in perch.fails(*words)


@pytest.mark.skipif(not IS_ROOT, reason="a mount namespace needs root")
def test_a_path_in_another_namespace(perch, plain):
    inside = Path("inside").absolute()
    inside.mkdir()
    script = f"mount -t tmpfs none {inside}; cp {plain} {inside}/app; ln -s {inside}/app " \
             f"{inside}/link; echo; exec sleep 60"
    with start("unshare", "-m", "sh", "-ec", script) as process:
        assert process.stdout.readline() == "\n"
        words = "probe", "-x", inside / "link", "-D", "weigh bonus"
        assert "No such file" in perch.fails(*words)
        assert re.fullmatch(
            rf"p:probe_app/weigh /proc/{process.pid}/root{inside}/app:0x\w+ bonus=.*\n",
            perch(*words, "--target-ns", process.pid).stdout)
        for flag, count in ("-a", 1), ("-r", 0), ("-u", 1), ("-p", 0):
            perch("buildid-cache", "--target-ns", process.pid, flag, inside / "link")
            assert perch("buildid-cache", "-l").stdout.count(f" {inside}/app\n") == count


@pytest.mark.parametrize("words, complaint", [
    ("-L weigh:3-1", "FIRST-LAST"), ("-L weigh:x", "FIRST-LAST"), ("-L weigh:2+0", "FIRST-LAST"),
    ("-L nothing", "no code of nothing"), ("-L probed.c:999", "only 45 lines"),
    ("-V nothing", "no function"), ("-V weigh -L weigh", "one of"), ("-F --range", "-V"),
    ("-F --filter (a", "no filter"), ("-F --filter a&", "no filter"), ("-F -m ext4", "-x and -m"),
    ("--bootconfig -D weigh", "no -x"), (f"-F --filter {'(' * 99}a{')' * 99}", "no filter"),
])
def test_mistakes(perch, plain, words, complaint):
    assert complaint in perch.fails("probe", "-x", plain, *words.split())
