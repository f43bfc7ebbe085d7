"""annotate, against perf for its shares and against objdump for its instructions."""

import os
import re
import shutil
import struct
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import probes
from examples import save
from harness import run
from perfdata import (
    BRANCH_ANY, BRANCH_COUNTERS, USUAL, Branch, Event, Feature, Field, Recording,
)
from probes import BASE, PID

PROGRAM = """\
#include <stdio.h>
#include <stdlib.h>
int counter = 1;
static inline __attribute__((always_inline)) int square(int value)
{
    return value * value + counter; /* squared */
}
__attribute__((noinline, cold)) void complain(int value) { printf("%d", value); }
__attribute__((noinline)) int work(volatile int *values, int count)
{
    int sum = 0;
    for (int i = 0; i < count; i++)
        sum += square(values[i]); /* summed */
    if (sum == 12345) { complain(sum); abort(); }
    return sum;
}
int main(int count, char **words) { puts(*words); return work(&counter, count) + 1; }
"""
LOOP = """\
.globl main
.type main, @function
main: xor %eax, %eax
1: inc %eax
   imul %ecx, %ecx
   cmp $100, %eax
   jne 1b
   ret
.size main, . - main
.section .note.GNU-stack, "", @progbits
"""
LOOP_OFFSETS = [0, 2, 4, 7, 10, 12]
KERNEL = 0xFFFFFFFF81000000
CROSS = "aarch64-linux-gnu-"
ROW = re.compile(r"([ \d.+]*) : +([0-9a-f]+):\s+(.*)")


@dataclass
class Function:
    name: str
    text: str
    figures: dict = field(default_factory=dict)  # by address
    code: dict = field(default_factory=dict)

    def hottest(self):
        lines = self.text.split("Hottest lines\n")[1].split("\n\n")[0].split("\n")
        return [line.split(None, 1) for line in lines]


def rows(text):
    return [(int(match[2], 16), match[1].split(), match[3])
            for line in text.split("\n") if (match := ROW.fullmatch(line))]


def annotate(perch, data, *words, **options):
    output = perch("annotate", "--stdio", "-i", data, *words, **options).stdout
    parts = re.split(r"^# (.*) in .* \(percent: .*\)$", output, flags=re.M)[1:]
    functions = [Function(name, text) for name, text in zip(parts[::2], parts[1::2])]
    for function in functions:
        for address, figures, code in rows(function.text):
            function.figures[address] = figures
            function.code[address] = " ".join(code.lstrip(" │┌└─┼┬┴>↑↓→←").split())
    return functions


def symbols(program, tools=""):
    lines = run(tools + "nm", "--defined-only", program).stdout.splitlines()
    return {name: int(address, 16) for address, _, name in map(str.split, lines)}


def objdump(program, *words, tools=""):
    text = run(tools + "objdump", "-dz", "--no-show-raw-insn", *words, program).stdout
    return {int(address, 16): " ".join(code.split())
            for address, code in re.findall(r"^ *([0-9a-f]+):\t(.*)", text, re.M)}


def build_id(program):
    return bytes.fromhex(re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1])


def mapped(program, *events, identify=False):
    data = Recording(*events)
    data.comm(PID, "demo")
    data.mmap2(PID, BASE, 1 << 28, str(program))
    if identify:
        data.build_id(str(program), build_id(program))
    return data


def hit(program, addresses, **options):
    """A recording with a sample at each address of a position-independent program."""
    data = mapped(program, **options)
    for time, address in enumerate(addresses, 1):
        data.sample(pid=PID, ip=BASE + address, time=time)
    return save(data.file())


@pytest.fixture(scope="module")
def program(build):
    return build(PROGRAM)


@pytest.fixture(scope="module")
def work(program):
    return objdump(program, "--disassemble=work")


@pytest.fixture(scope="module")
def loop(build):
    path = build(LOOP, "-g0", suffix=".s")
    return path, [symbols(path)["main"] + offset for offset in LOOP_OFFSETS]


@pytest.fixture
def own(tmp_path):
    """A program and its source that the test may change."""
    Path("src").mkdir()
    Path("src/own.c").write_text(PROGRAM)
    run("gcc", "-O2", "-g", tmp_path / "src/own.c", "-o", "own")
    return tmp_path / "own"


def shares(text):
    return {address: figures for address, figures, _ in rows(text) if any(map(float, figures))}


@pytest.mark.parametrize("words", [
    [], ["-n"], ["--show-total-period"], ["--percent-type", "local-hits"],
    ["--percent-type", "global-period"],
], ids=" ".join)
def test_figures_are_perfs(perch, perf, program, work, words):
    data = mapped(program)
    for number, address in enumerate([symbols(program)["main"], *work, *list(work)[::3]] * 2, 1):
        data.sample(pid=PID, ip=BASE + address, time=number, period=number * number)
    words = ["annotate", "--stdio", "-f", "-i", save(data.file()), *words]
    ours = shares(perch(*words).stdout)
    assert ours == shares(perf(*words).stdout) and len(ours) == len(work) + 1


def test_global_shares_are_of_all_samples_whichever_function_is_shown(perch, program, work):
    data = hit(program, [symbols(program)["main"]] * 3 + [min(work)])
    for kind in "global-hits", "global-period":
        (function,) = annotate(perch, data, "--percent-type", kind, "work")
        assert function.figures[min(work)] == ["25.00"]


@pytest.mark.threaded
def test_a_real_recording_has_perfs_shares_for_any_jobs(perch, perf, faults):
    words = ["annotate", "--stdio", "-f", "-i", faults("-g"), "--dsos", "faults"]
    ours = perch(*words, "--jobs", "1").stdout
    assert shares(ours) and shares(ours) == shares(perf(*words).stdout)
    assert ours == perch(*words, "--jobs", "4").stdout


@pytest.mark.parametrize("tools", ["", CROSS], ids=["x86-64", "aarch64"])
def test_all_of_libc_has_objdumps_boundaries_and_targets(perch, build, tools):
    libc = run(tools + "gcc", "-print-file-name=libc.so.6").stdout.strip()
    run(tools + "objcopy", "-O", "binary", "-j", ".text", libc, "text")
    whole = build(f'.type all, %function\nall: .incbin "{Path("text").absolute()}"\n'
                  ".size all, . - all\n", "-shared", "-nostdlib", "-g0", suffix=".s",
                  compiler=tools + "gcc")
    start = symbols(whole, tools)["all"]
    theirs = objdump(libc, "-j", ".text", tools=tools)
    shift = min(theirs) - start
    text = perch("annotate", "--stdio2", "--no-source", "-i", hit(whole, [start])).stdout
    ours = re.findall(r" : +([0-9a-f]+): (.*)", text)
    assert [int(address, 16) + shift for address, _ in ours] == list(theirs)
    branch = re.compile(r"(?:j\w+|call|b|bl|b\.\w+|[ct]bn?z) (?:\S+, )*([0-9a-f]+) <")
    targets = {address: int(match[1], 16) for address, code in theirs.items()
               if (match := branch.match(code)) and int(match[1], 16) in theirs}
    found = {int(address, 16) + shift: start + shift + int(match[1] or "0", 16)
             for address, code in ours if (match := re.search(r"<all(?:\+(\w+))?>", code))}
    assert len(targets) > 50000 and [found.get(at) for at in targets] == list(targets.values())


INSTRUCTIONS = """\
mov    %rsp,%rbp
movl   $0x1,-0x14(%rbp)
add    $0x10,%rax
lea    0x8(%rax,%rcx,4),%rdx
movzbl (%rdi),%eax
movslq %esi,%rsi
call   *%rax
call   *0x8(%rax)
jmp    *(%rdx,%rax,8)
lock cmpxchg %edx,(%rdi)
mov    %fs:0x28,%rax
vaddps %ymm2,%ymm1,%ymm0
vmovdqu8 (%rsi),%zmm16{%k1}{z}
movsd  (%rax),%xmm1
cvtsi2sdq (%rax),%xmm1
divl   0x8(%rcx)
shlq   %cl,(%rax)
sete   (%rax)
cmovae %esi,%eax
fldl   (%rax)
cltq
endbr64
ret
"""


def test_both_syntaxes_assemble_to_the_same_code(perch, build):
    def assemble(text, name):
        return build(f".type f, @function\nf:\n{text}\n.size f, . - f\n", "-shared", "-nostdlib",
                     "-g0", suffix=".s", name=name)

    path = assemble(INSTRUCTIONS, "att")
    data = hit(path, [symbols(path)["f"]])
    (att,), (intel,) = annotate(perch, data), annotate(perch, data, "-M", "intel")
    assert list(att.code.values()) == [" ".join(line.split()) for line in INSTRUCTIONS.splitlines()]
    again = assemble(".intel_syntax noprefix\n" + "\n".join(intel.code.values()), "intel")
    assert objdump(again) == objdump(path)
    assert "48 89 e5 " in annotate(perch, data, "--asm-raw")[0].text


def test_32_bit_code(perch, build):
    path = build(".type f, @function\nf: inc %eax\npush %ebp\njmp f\n.size f, . - f\n", "-m32",
                 "-shared", "-nostdlib", "-g0", suffix=".s")
    start = symbols(path)["f"]
    assert annotate(perch, hit(path, [start]))[0].code == {
        start: "inc %eax", start + 1: "push %ebp", start + 2: f"jmp {start:#x} <f>"}


def test_aarch64_with_source(perch, build):
    path = build(PROGRAM, compiler=CROSS + "gcc")
    theirs = objdump(path, "--disassemble=main", tools=CROSS)
    (main,) = annotate(perch, hit(path, [min(theirs) + 4]))
    assert [code.split()[0] for code in main.code.values()] == [
        code.split()[0] for code in theirs.values()]
    assert main.figures[min(theirs) + 4] == ["100.00"]
    assert all(part in main.text for part in ("<puts@plt>", "<work>", "program.c:17  int main("))


def test_source_and_inlined_code_and_the_hottest_lines(perch, program, work):
    lines = run("addr2line", "-s", "-e", program, *map(hex, work)).stdout.splitlines()
    counts = Counter(line.split()[0] for line in lines)
    (function,) = annotate(perch, hit(program, work), "-n")
    assert {text.split()[0]: int(count) for count, text in function.hottest()} == counts
    assert [int(count) for count, _ in function.hottest()] == sorted(counts.values())[::-1]
    assert "/* squared */  (inlined square)" in function.text
    assert re.search(r"program.c:13  sum \+= square.*\n.*   inlined square\n"
                     r".*   program.c:6  return value \* value .*\n.* : +[0-9a-f]+: ",
                     function.text)
    assert "program.c:6" not in annotate(perch, "in.data", "--no-inline")[0].text
    assert "program.c" not in annotate(perch, "in.data", "--no-source")[0].text
    assert f"{program}.c:13" in annotate(perch, "in.data", "-P")[0].text


@pytest.mark.parametrize("flag, callee", [("-fplt", "<puts@plt>"), ("-fno-plt", "<puts@got>")])
def test_targets_have_names(perch, build, flag, callee):
    path = build(PROGRAM, flag)
    (main,) = annotate(perch, hit(path, [symbols(path)["main"]]))
    assert re.findall(r"<\S+>", " ".join(main.code.values())) == [callee, "<counter>", "<work>"]


def test_variables_that_start_as_zeros_have_names(perch, build):
    path = build("volatile long zeros[1 << 16]; int main(void) { return zeros[60000]; }")
    (main,) = annotate(perch, hit(path, [symbols(path)["main"]]))
    assert re.findall(r"<\S+>", " ".join(main.code.values())) == [f"<zeros+{8 * 60000:#x}>"]


@pytest.mark.parametrize("locale, gutter", [
    ("C.UTF-8", ["     ", "┌>   ", "│    ", "│    ", "└─  ↑", "    ←"]),
    ("C", ["     ", ",>   ", "|    ", "|    ", "`-  ^", "     "]),
])
def test_a_loop_has_an_arrow(perch, loop, locale, gutter):
    path, at = loop
    (main,) = annotate(perch, hit(path, [at[2], at[2] + 1, at[4], at[4]]), env={"LC_ALL": locale})
    assert re.findall(r" : +[0-9a-f]+: (.....)", main.text) == gutter
    assert "no source: program has no lines for this function; compile it with -g" in main.text
    # A sample within an instruction counts for it.
    assert main.hottest() == [["50.00", f"{at[2]:x}  imul   %ecx,%ecx"],
                              ["50.00", f"{at[4]:x}  jne    {at[1]:#x} <main+0x2>"]]


def test_events_stand_side_by_side(perch, loop):
    path, at = loop
    events = Event("cycles"), Event("dummy", config=9), Event("misses\x1b", config=2)
    data = mapped(path, *events)
    for event, index, period in (0, 1, 30), (0, 2, 10), (2, 2, 7):
        data.sample(events[event], pid=PID, ip=BASE + at[index], time=1, period=period)
    (main,) = annotate(perch, save(data.file()))
    assert [main.figures[at[1]], main.figures[at[2]]] == [["75.00", "0.00"], ["25.00", "100.00"]]
    assert "# [1] cycles: 2 samples" in main.text and "# [2] misses\\x1b: 1 sample," in main.text


def test_which_functions_are_shown(perch, program, work):
    at = symbols(program)
    squared = next(address for address, code in work.items() if code.startswith("imul"))
    data = hit(program, [at["main"]] * 2 + [squared] * 3 + [at["work.cold"], 1 << 27])

    def shown(*words):
        return [function.name for function in annotate(perch, data, *words)]

    assert shown() == ["work", "main", "work.cold"]
    assert shown("--percent-limit", "20") == ["work", "main"]
    assert shown("work") == shown("-s", "work") == ["work", "work.cold"]
    assert shown("work.cold") == ["work.cold"]
    assert shown("square") == ["work"]
    assert "square was inlined" in perch("annotate", "-i", data, "square").stderr
    assert "<work.cold>" in annotate(perch, data, "work")[0].text


def test_overloads_and_namesakes_are_kept_apart(perch, build, tmp_path):
    twin = "static __attribute__((used)) int twin(int x) { return x * %d; }\n"
    Path("other.cc").write_text(twin % 77)
    path = build("namespace n { int f(int x) { return x; } int f(long x) { return -x; } }\n"
                 "int main() {}\n" + twin % 99, tmp_path / "other.cc", compiler="g++", suffix=".cc")
    lines = run("nm", path).stdout.splitlines()
    data = hit(path, [int(line.split()[0], 16) for line in lines if " _Z" in line])
    assert [one.name for one in annotate(perch, data, "n::f")] == ["n::f(int)", "n::f(long)"]
    for name in "n::f(long)", "_ZN1n1fEl":
        assert [one.name for one in annotate(perch, data, name)] == ["n::f(long)"]
    twins = annotate(perch, data, "twin")
    assert sorted("x * 77" in one.text for one in twins) == [False, True]


def test_missing_source_is_named_and_found_under_a_prefix(perch, own):
    data = hit(own, [symbols(own)["work"]])
    Path("src").rename("moved")
    (function,) = annotate(perch, data)
    assert f"no source: cannot open {own.parent}/src/own.c: No such file" in function.text
    assert "own.c:13\n" in function.text and "ret" in function.code.values()
    strip = len(own.parts) - 1
    assert "summed" in annotate(perch, data, "--prefix=moved", f"--prefix-strip={strip}")[0].text
    assert f"open moved{own.parent}/src/own.c" in annotate(perch, data, "--prefix=moved")[0].text


def test_odd_source_files(perch, own):
    data, source = hit(own, [symbols(own)["work"]]), Path("src/own.c")

    def output(contents, age=10):
        source.write_bytes(contents)
        os.utime(source, (0, own.stat().st_mtime - age))
        result = perch("annotate", "-i", data, text=False)
        return result.stdout.decode(), result.stderr.decode()

    plain = output(PROGRAM.encode())
    assert plain[1] == "" and "summed" in plain[0]
    assert output(b"\xef\xbb\xbf" + PROGRAM.replace("\n", "\r\n").encode()) == plain
    assert all("own.c is newer than own" in text for text in output(PROGRAM.encode(), age=-10))
    text, _ = output((b"a\x1b[2J\0\xff\r\tb" + "é".encode() * 5000 + b"\n") * 20)
    assert "a\\x1b[2J\\x00\\xff\\x0d bé" in text and max(map(len, text.split("\n"))) < 300
    assert "own.c:13\n" in output(b"")[0]
    source.unlink()
    os.mkfifo(source)
    assert "own.c: it is not a regular file" in perch("annotate", "-i", data).stdout


def test_a_rebuilt_binary_is_refused_unless_the_cache_has_the_old_one(perch, own):
    data = hit(own, [symbols(own)["work"]], identify=True)
    (before,) = annotate(perch, data)
    perch("archive", "-i", data, "-o", "named.data")
    shutil.copy(own, "old")
    run("gcc", "-O0", "-g", "src/own.c", "-o", own)
    assert "does not match the recorded build-id" in perch.fails("annotate", "-i", "named.data")
    result = perch("annotate", "-i", data, "work", status=1)
    assert "does not match the recorded build-id" in result.stderr and not result.stdout
    perch("buildid-cache", "-a", "old")
    assert annotate(perch, data) == annotate(perch, "named.data") == [before]


def test_stored_names_vouch_for_a_binary_without_a_build_id(perch, build):
    path = shutil.copy(build(PROGRAM, "-Wl,--build-id=none"), Path("bare").absolute())
    data = hit(path, [symbols(path)["work"]])
    perch("archive", "-i", data, "-o", "named.data")
    assert annotate(perch, "named.data") == annotate(perch, data)
    shutil.copy(build(PROGRAM, "-Wl,--build-id=none", "-O0"), path)
    assert "symbols are not the recorded ones" in perch.fails("annotate", "-i", "named.data")


def test_the_kernel_needs_its_vmlinux(perch, build, program):
    vmlinux = build(LOOP, "-no-pie", "-nostdlib", "-static", f"-Wl,-e,main,-Ttext={KERNEL:x}",
                    suffix=".s")
    moved = KERNEL + 0x200000
    Path("kallsyms").write_text(f"{moved:x} T main\n")
    records = [probes.kernel_mapping("[kernel.kallsyms]main", KERNEL, 1 << 24, moved),
               probes.sample(moved + 4)]
    data = probes.write(Path("in.data"), records)
    (main,) = annotate(perch, data, "-k", vmlinux)
    assert main.figures[KERNEL + 4] == ["100.00"] and main.code[KERNEL + 4] == "imul %ecx,%ecx"
    for words in [], ["main"]:
        assert "--vmlinux" in perch.fails("annotate", "-i", data, "--kallsyms", "kallsyms", *words)
    probes.write(data, [*records, probes.mapping(program),
                        probes.sample(BASE + symbols(program)["work"])])
    result = perch("annotate", "-i", data, "--kallsyms", "kallsyms")
    assert "# work in" in result.stdout and "left out" in result.stderr
    assert not perch("annotate", "-i", data, "--kallsyms", "kallsyms", "--skip-missing").stderr


def test_a_kernel_module_names_no_call_that_the_kernel_relocates(perch, build, tmp_path):
    path = shutil.copy(build(PROGRAM, "-c", "-O1", "-fno-reorder-functions"), tmp_path / "m.ko")
    records = [probes.kernel_mapping(path, KERNEL, 0x1000),
               probes.sample(KERNEL + symbols(path)["main"])]
    (main,) = annotate(perch, probes.write(Path("in.data"), records))
    assert list(main.code) == list(objdump(path, "--disassemble=main")) and "<" not in main.text


def test_the_vdso(perch):
    records = [probes.mapping("[vdso]")] + [probes.sample(BASE + at) for at in range(0, 0x2000, 4)]
    data = probes.write(Path("in.data"), records, os.uname().release)
    assert any("clock_gettime" in one.name and one.code for one in annotate(perch, data))


def test_arms_atomic_instructions_are_objdumps(perch, build):
    lines = [f"{name}{order}{size} {register}1, {register}zr, [{base}]"
             for name in ("cas", "swp", "ldadd", "ldumin") for order in ("a", "al")
             for size, register, base in (("b", "w", "x3"), ("h", "w", "sp"), ("", "x", "x30"))]
    path = build(".type f, %function\nf:\n" + "\n".join(lines) + "\n.size f, . - f\n", "-shared",
                 "-nostdlib", "-march=armv8.1-a", suffix=".s", compiler=CROSS + "gcc")
    (function,) = annotate(perch, hit(path, [symbols(path, CROSS)["f"]]))
    assert function.code == objdump(path, tools=CROSS) and len(function.code) == len(lines)


def test_jitted_code_comes_from_its_dump(perch, tmp_path):
    path = tmp_path / f"jit-{PID}.dump"
    Path("a.js").write_text("while (true) count++;\n")
    load = probes.jit_load(10, 0x1000, 4, "spin", 1)[:-4] + bytes.fromhex("ffc0ebfc")
    path.write_bytes(probes.jitdump(probes.jit_lines(10, 0x1000, [(0x1000, 1, "a.js")]), load))
    records = [probes.mapping(path, length=0x1000), probes.mapping("//anon", 0x1000, 0x1000),
               probes.sample(0x1002, 15)]
    (spin,) = annotate(perch, probes.write(Path("in.data"), records))
    assert spin.code == {0x1000: "inc %eax", 0x1002: "jmp 0x1000 <spin>"}
    assert spin.hottest() == [["100.00", "a.js:1  while (true) count++;"]]


def looping(loop, counters=False, capabilities=True):
    """The body takes 2 cycles three times, and 10 once. Entering takes 20."""
    path, at = loop
    kind = BRANCH_ANY | BRANCH_COUNTERS * counters
    events = [Event(name, 4, config, USUAL | Field.BRANCH_STACK, branch_type=kind)
              for config, name in enumerate(["cycles", "misses"][:1 + counters])]
    data = mapped(path, *events)
    data.features[Feature.BRANCH_STACK] = b""
    if counters:
        data.features[Feature.GROUP_DESC] = data.counted(
            [data.string("pair") + struct.pack("<II", 0, 2)])
        data.features[Feature.PMU_MAPPINGS] = data.counted([data.pack("I", 4) + data.string("cpu")])
    if capabilities:
        data.features[Feature.CPU_PMU_CAPS] = data.counted(
            data.string(name) + data.string(value)
            for name, value in (("branch_counter_nr", "4"), ("branch_counter_width", "2")))
    back = [Branch(BASE + at[4], BASE + at[1], cycles=cycles, counters=counts)
            for cycles, counts in ((2, 1), (2, 1), (2, 2), (10, 1 | 3 << 2), (20, 0))]
    data.sample(pid=PID, ip=BASE + at[2], time=1,
                branches=[*back, Branch(1, BASE + at[0], cycles=1)])
    return save(data.file())


def test_cycles_and_ipc_by_block(perch, loop):
    (main,) = annotate(perch, looping(loop))
    # 5 instructions in 20 cycles on entry; with the other runs, 21 in 36.
    assert list(main.figures.values()) == [
        ["0.00", "0.25"], ["0.00", "0.58"], ["100.00", "0.58"], ["0.00", "0.58"],
        ["0.00", "0.58", "7.2"], ["0.00"]]


def test_branch_counters(perch, loop):
    (main,) = annotate(perch, looping(loop, counters=True))
    assert main.figures[loop[1][4]][-2:] == ["1.00", "0.60+"]
    assert "# [A] cycles" in main.text and "# [B] misses" in main.text
    result = perch("annotate", "-i", looping(loop, counters=True, capabilities=False))
    assert "branch_counter_width" in result.stderr and "IPC" in result.stdout


@pytest.mark.parametrize("words, message", [
    (["wrok"], "no sample in in.data fell in a function named 'wrok'; did you mean 'work'?"),
    (["main"], "'perch report --no-children' lists"),
    ([""], "empty"),
    (["work", "main"], "one function"),
    (["-M", "masm"], "neither att nor intel"),
    (["--percent-type", "local"], "local-period"),
    (["--percent-limit", "101"], "only 100.00%"),
    (["--prefix-strip", "1"], "needs --prefix"),
    (["--tui"], "terminal"),
    (["--dsos", "other"], "passes the filters"),
    (["--data-type"], "a flag of perf annotate"),
])
def test_bad_words_get_one_message(perch, program, work, words, message):
    assert message in perch.fails("annotate", "-i", hit(program, work), *words)


def test_bad_input_and_output_get_one_message(perch, program, work):
    assert "holds no samples" in perch.fails("annotate", "-i", hit(program, []))
    assert "cannot open /no/such" in perch.fails("annotate", "-i", hit("/no/such", [1]))
    with open("/dev/full", "w") as full:
        assert "No space left" in perch.fails("annotate", "-i", hit(program, work), stdout=full)
    foreign = bytearray(program.read_bytes())
    foreign[18] = 243  # RISC-V
    Path("foreign").write_bytes(foreign)
    assert "only x86 and aarch64" in perch.fails(
        "annotate", "-i", hit(Path("foreign").absolute(), work))
