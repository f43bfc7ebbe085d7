"""probe, on a program whose calls and arguments are known."""

import itertools
import os
import re
import shutil
from pathlib import Path

import pytest

from counting import rows
from harness import WORKLOADS, run
from recording import needs_root

SOURCE = WORKLOADS / "probed.c"
LINE = 1 + next(i for i, line in enumerate(SOURCE.read_text().split("\n")) if "weighed" in line)
BUILDS = {
    "optimised": ([], "gcc"),
    "plain": (["-O0"], "gcc"),
    "clang": ([], "clang"),
    "clang-plain": (["-O0", "-gdwarf-4"], "clang"),
    "fixed": (["-no-pie", "-gsplit-dwarf"], "gcc"),
}
numbers = itertools.count()


class Prober:
    """Its events have a group of their own, since all tests share the kernel's list."""

    def __init__(self, perch, program):
        self.perch, self.group = perch, f"test{os.getpid()}_{next(numbers)}"
        self.program = shutil.copy(program, Path("probed").absolute())

    def add(self, *flags, **probes):
        words = [f"--add={self.group}:{name}={probe}" for name, probe in probes.items()]
        return self.perch("probe", "-x", self.program, *flags, *words)

    def listed(self):
        return self.perch("probe", "--list", f"{self.group}:*").stdout

    def fields(self, calls):
        """For each event, the fields of each of its samples."""
        self.perch("record", "-N", "-e", f"{self.group}:*", "--", self.program, calls)
        found = {}
        for name, rest in re.findall(
            r":(\w+): (.*)", self.perch("script", "-F", "event,trace").stdout
        ):
            found.setdefault(name, []).append(dict(re.findall(r'(\w+)="?([^ "]+)', rest)))
        return found


@pytest.fixture
def prober(request, perch, build):
    flags, compiler = BUILDS[getattr(request, "param", "optimised")]
    prober = Prober(perch, build(SOURCE, *flags, name="probed", compiler=compiler))
    yield prober
    perch("probe", "--del", f"{prober.group}:*", status=None)


@needs_root
def test_a_probe_counts_each_call_until_it_is_removed(perch, prober):
    prober.add(called="weigh", inlined="tally")
    assert re.findall(r"\(on (\w+)", prober.listed()) == ["weigh", "main", "weigh"]
    result = perch(
        "stat", "-x,", "-e", f"{prober.group}:called,{prober.group}:inlined", prober.program, "1234"
    )
    assert [row[0] for row in rows(result.stderr)] == ["1234", "2468"]
    assert "exists" in perch.fails("probe", "-x", prober.program, f"{prober.group}:called=main")
    prober.add("-f", called="main")
    assert ":called_1 " in prober.listed()
    perch("probe", "--del", f"{prober.group}:*")
    assert prober.listed() == ""
    assert "no probe matches" in perch.fails("probe", "--del", f"{prober.group}:*")


@needs_root
@pytest.mark.parametrize("prober", BUILDS, indirect=True)
def test_arguments_have_their_values(prober):
    prober.add(
        entry="weigh bonus item->name:string item->sizes[1] item->high stock "
        "after=item->next->id",
        line=f"probed.c:{LINE} weight",
        result="weigh%return value=$retval:s32",
        marker="%shop:sold",
    )
    fields = prober.fields(3)
    assert fields["entry"] == [
        dict(bonus=str(i), name="first", sizes="-2", high="99", stock="42", after="9")
        for i in range(3)
    ]
    assert fields["line"] == [dict(weight=str(-2 * i)) for i in range(3)]
    assert fields["result"] == [dict(value=str(2 * i)) for i in range(3)]
    assert fields["marker"] == [dict(arg1=str(i), arg2="7", arg3="-5") for i in range(3)]


@pytest.fixture(scope="module")
def awkward(build):
    other = build("int elsewhere = 99;", "-c", name="other.o")
    return lambda *flags, **options: build(WORKLOADS / "awkward.c", other, *flags, **options)


@needs_root
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_values_on_the_stack_in_grids_and_in_other_units(prober, awkward, compiler):
    shutil.copy(awkward("-O0", compiler=compiler), prober.program)
    prober.add(entry="crowded f seventh eighth ninth->grid[2][1][1] elsewhere"
               + ":s32" * (compiler == "clang"))  # which does not declare it
    assert prober.fields(1)["entry"] == [
        dict(f="6", seventh="7", eighth="-8", grid="12", elsewhere="99")]


def test_what_would_mislead_or_harm_is_said(perch, awkward):
    words = "probe", "-x", awkward(), "-D"
    assert "starts with a loop" in perch(*words, "count_down").stderr
    assert perch(*words, "crowded a").stderr == ""
    assert "without its sign" in perch(*words, "crowded sheet.sign").stderr
    assert "no integer" in perch.fails(*words, "crowded sheet.grid[1]")
    starts = [int(address, 16) for address in re.findall(
        r"^ +(\w+):\t", run("objdump", "--disassemble=count_down", "--no-show-raw-insn",
                            awkward()).stdout, re.M)]
    second = f"count_down+{starts[1] - starts[0]}"
    assert f"the next one is at {second}" in perch.fails(*words, "count_down+1")
    assert perch(*words, second).stderr == ""


@pytest.mark.parametrize("version", ["-gdwarf-2", "-gdwarf-5"])
def test_constants_and_members_in_each_form(perch, build, version):
    program = build("""
    struct pair { long first, second; };
    struct derived : virtual pair { long own; };
    extern "C" __attribute__((noipa)) long sum(pair *two, derived *far)
    { const int high = 200, low = -3; return two->second * high + far->second * low; }
    int main() { derived it{}; return sum(&it, &it); }
    """, "-x", "c++", version, compiler="g++")
    words = "probe", "-x", program, "-D"
    high, low, second = perch(*words, "sum high low two->second").stdout.split()[2:]
    assert (high, low) == (r"high=\200:s32", r"low=\-3:s32") and second.startswith("second=+8(")
    assert "no member" in perch.fails(*words, "sum far->second")


def test_a_kernels_place_goes_by_a_name_that_only_one_function_has(perch, build):
    twin = "[[gnu::used]] static int twin(void) { return 1; }\n"
    vmlinux = build(
        twin + "extern long ticks; long _text(int n) { return n + ticks; }\n"
        "long tick(int n) { return n * ticks; }",
        build(twin + "long ticks;", "-c", name="other.o"), "-nostdlib", "-static", "-Wl,-e,tick")
    symbols = [line.split() for line in run("nm", vmlinux).stdout.splitlines()]
    text, ticks, *twins = (int(address, 16) for wanted in ("_text", "ticks", "twin")
                           for address, _, name in symbols if name == wanted)
    assert perch("probe", "-k", vmlinux, "-D", "tick ticks").stdout == (
        f"p:probe/tick tick+0 ticks=@_text+{ticks - text}:s64\n")
    assert sorted(perch("probe", "-k", vmlinux, "-D", "twin").stdout.splitlines()) == sorted(
        f"p:probe/twin _text+{(address - text) % 2**64}" for address in twins)


@needs_root
def test_a_probe_that_the_kernel_refuses_leaves_none_behind(perch, prober):
    message = perch.fails(
        "probe",
        "-x",
        prober.program,
        "-a",
        f"{prober.group}:good=weigh",
        "-a",
        f"{prober.group}:bad=main %nothing",
    )
    assert "register" in message and prober.listed() == ""


@pytest.mark.parametrize(
    "probe, compiler",
    [
        ("weigh", "gcc"),
        ("weigh bonus item->id", "gcc"),
        ("weigh%return $retval", "gcc"),
        (f"probed.c:{LINE + 1} weight", "gcc"),
        ("weigh:4", "gcc"),
        ("weigh:4", "aarch64-linux-gnu-gcc"),
    ],
)
def test_definitions_equal_perfs(perch, perf, build, probe, compiler):
    program = build(
        SOURCE,
        "-O0" if ":" in probe else "-O2",
        "-gno-column-info",
        "-idirafter",
        "/usr/include",
        "-idirafter",
        "/usr/include/x86_64-linux-gnu",
        name="probed",
        compiler=compiler,
    )
    ours, theirs = (tool("probe", "-x", program, "-D", probe).stdout for tool in (perch, perf))
    assert ours == theirs


def test_a_stripped_library_is_probed_by_its_symbols_or_its_debug_file(perch):
    libc = os.path.realpath(run("gcc", "-print-file-name=libc.so.6").stdout.strip())
    [address] = re.findall(r"0*(\w+) T malloc@", run("nm", "-D", libc).stdout)
    assert re.search(
        rf"^p:probe_libc/malloc {libc}:0x{address} bytes=%\w+:u64$",
        perch("probe", "-x", libc, "-D", "malloc bytes").stdout,
        re.M,
    )
    assert "several implementations" in perch.fails("probe", "-x", libc, "-D", "strlen")


@pytest.mark.parametrize("form", ["zstd", "moved-dwo"])
def test_debug_data_is_found_as_for_a_report(perch, form):
    def definition(program):
        return perch("probe", "-x", program, "-D", "weigh:4 item->id").stdout.split(":0x")[1]

    os.mkdir("made")
    split = ["-gsplit-dwarf"] * (form == "moved-dwo")
    run("gcc", "-g", "-O2", *split, "-c", SOURCE, cwd="made")
    run("gcc", "probed.o", "-o", "probed", cwd="made")
    expected = definition("made/probed")
    if form == "zstd":
        run("objcopy", "--compress-debug-sections=zstd", "made/probed")
    os.rename("made", "moved")
    assert definition("moved/probed") == expected


def test_cxx_functions_go_by_their_readable_names(perch, build):
    program = build(
        "namespace shop { [[gnu::noipa]] int sell(int n) { return n; }\n"
        "[[gnu::noipa]] int sell(long n) { return n; } }\n"
        "int main() { return shop::sell(0) + shop::sell(0L); }",
        compiler="g++",
        suffix=".cc",
    )
    assert "shop::sell\n" in perch("probe", "-x", program, "-F").stdout
    lines = perch("probe", "-x", program, "-D", "shop::sell n").stdout.splitlines()
    assert sorted(line.split(":")[-1] for line in lines) == ["s32", "s64"]


@pytest.mark.parametrize(
    "probe, cause",
    [
        ("wiegh", "did you mean weigh?"),
        ("weigh bonsu", "did you mean bonus?"),
        ("weigh item->size", "no member 'size'"),
        ("weigh factor", "no general register"),
        ("weigh%return bonus", "$retval"),
        ("probed.c:1", "no code"),
        ("%shop:sodl", "did you mean sold?"),
        ("weigh+9999", "shorter"),
        ("weigh:x", "expected"),
        ("weigh;a=*", "lazy"),
    ],
)
def test_bad_probes_are_explained(perch, build, probe, cause):
    assert cause in perch.fails("probe", "-x", build(SOURCE, name="probed"), "-D", probe)


def test_what_is_missing_is_named(perch, build):
    program = build(SOURCE, "-g0", name="probed")
    assert "debug information" in perch.fails("probe", "-x", program, "-D", "weigh bonus")
    assert "No such file" in perch.fails("probe", "-x", "missing", "-D", "main")
    assert "probed.c" in perch.fails("probe", "-x", SOURCE, "-D", "main")
    assert "root" in perch.fails("probe", "-x", program, "weigh", user=True)
