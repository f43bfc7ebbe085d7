"""DWARF that needs work before libdw can read it: .dwp packages, and kernel modules."""

import random
import re
import shutil
import struct
from pathlib import Path

import pytest

from harness import WORKLOADS, run
from perfdata import KERNEL, USUAL, Event, Feature, Field, Recording
from test_names import build_id
from test_source import (SOURCE, chains, record_addresses, script, section_range,
                         symbolizer_chains)

MODULE = 0xFFFFFFFFC0000000
# Long enough for an inlined function's offset to pass the address of its unit.
FILLER = """
static inline int twist(int x) { return x % 7 ? x * x + 3 : x / 5; }
static inline int turn(int x, int *p) { while (--x > *p) *p += twist(x); return *p; }
#define F(n) int NAME(n)(int *p) { asm(".skip 1500, 0x90"); return turn(p[n], p) + twist(p[1]); }
F(1) F(2) F(3) F(4)
"""
DRIVER = """
static inline int square(int x) { return x * x + 3; }
__attribute__((section(".init.text"))) int start(int x) { return square(x) / 3; }
static inline int total(int *p) { int n = 0; while (*p) n += square(*p++); return n; }
int first(int *p) { return total(p) + 1; }
int second(int *p) { return total(p + 2) / square(p[1]); }
__attribute__((section(".text.unlikely"))) int rare(int *p) { return total(p) - 1; }
"""


def units_link(name, command, *more):
    """A program of three units, so that each has its own place in every section."""
    compiler, *flags = command.split()
    for unit in "ab":
        Path(f"{unit}.cc").write_text(f"#define NAME(n) {unit}##n\n{FILLER}")
    run(compiler, "-O2", "-g", *flags, *more, "-c", "a.cc", SOURCE, "b.cc")
    run(compiler, "a.o", "inlines.o", "b.o", "-o", name)
    return name


def pack(program, packer):
    units = list(Path().glob("*.dwo"))
    run(packer, "-o", f"{program}.dwp", *units)
    for unit in units:
        unit.unlink()


def lines_of(found):
    return [[line for _, line in chain] for chain in found]


@pytest.mark.parametrize("command, packer", [
    ("g++ -gdwarf-4", "dwp"),
    ("g++ -gdwarf-4 -fdebug-types-section", "llvm-dwp"),
    ("clang++ -gdwarf-4 -fsplit-dwarf-inlining", "dwp"),
    ("clang++ -gdwarf-5", "llvm-dwp"),
    ("clang++ -gdwarf-5 -ffunction-sections", "llvm-dwp"),
])
def test_a_package_gives_the_same_as_unsplit_dwarf(perch, command, packer):
    whole = chains(perch, units_link("whole", command))
    pack(units_link("split", command, "-gsplit-dwarf"), packer)
    assert chains(perch, "split") == whole
    assert lines_of(whole) == lines_of(symbolizer_chains("whole"))
    assert sum(len(chain) > 2 for chain in whole) > 50


def test_a_package_of_gcc_s_dwarf_5_agrees_with_llvm_symbolizer(perch):
    """Debian's llvm-dwp hangs on most of gcc's DWARF 5, and GNU's cannot pack it at all."""
    Path("a.c").write_text(f"#define NAME(n) main##n\n{FILLER}\nint main(void) {{}}")
    run("gcc", "-O2", "-g", "-gdwarf-5", "-gsplit-dwarf", "a.c", "-o", "app")
    expected = symbolizer_chains("app")
    [unit] = Path().glob("*.dwo")
    columns = {1: "info", 3: "abbrev", 6: "str_offsets", 8: "rnglists"}
    sizes = [section_range(unit, f".debug_{name}.dwo")[2] for name in columns.values()]
    [id] = struct.unpack_from("<Q", unit.read_bytes(),
                              section_range(unit, ".debug_info.dwo")[1] + 12)
    Path("index").write_bytes(
        struct.pack("<4IQ13I", 5, len(columns), 1, 1, id, 1, *columns, 0, 0, 0, 0, *sizes))
    run("objcopy", "--add-section", ".debug_cu_index=index", unit, "app.dwp")
    unit.unlink()
    assert chains(perch, "app") == expected and max(map(len, expected)) == 3


@pytest.mark.parametrize("form", ["packed", "unpacked"])
def test_rust_s_split_dwarf_agrees_with_llvm_symbolizer(perch, form):
    run("/usr/bin/rustc", "-O", "-g", "-Zunstable-options", f"-Csplit-debuginfo={form}",
        WORKLOADS / "inlined.rs", "-o", "app", env={"RUSTC_BOOTSTRAP": 1})
    assert Path("app.dwp").exists() == (form == "packed")
    # Most of the program is the standard library, whose DWARF is not split.
    run("objcopy", "--wildcard", "--keep-symbol=*inlined*", "--strip-symbol=_ZN*", "app")
    found = lines_of(chains(perch, "app"))
    theirs = lines_of(symbolizer_chains("app"))
    known = [(ours, other) for ours, other in zip(found, theirs) if ":0" not in " ".join(other)]
    assert sum(len(ours) > 3 for ours, _ in known) > 20
    assert [ours for ours, _ in known] == [other for _, other in known]


def test_a_package_is_found_beside_a_stripped_program(perch):
    pack(units_link("app", "clang++", "-gsplit-dwarf"), "llvm-dwp")
    recording = record_addresses("app")
    expected = script(perch, recording).stdout
    run("objcopy", "--only-keep-debug", "app", "app.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", "app")
    assert "twist" in expected and script(perch, recording).stdout == expected


def test_a_stale_or_damaged_package_is_named_and_costs_no_symbol(perch):
    pack(units_link("app", "clang++", "-gsplit-dwarf"), "llvm-dwp")
    recording, package = record_addresses("app"), Path("app.dwp")
    sound = package.read_bytes()
    pack(units_link("old", "clang++ -O1", "-gsplit-dwarf"), "llvm-dwp")
    shutil.copy("old.dwp", package)
    result = script(perch, recording)
    assert result.stderr.count("app.dwp lacks a unit") == 1 and "::area" not in result.stdout
    package.write_bytes(sound[:1000])
    assert "app.dwp is damaged" in script(perch, recording).stderr
    package.write_bytes(sound)
    headers = run("readelf", "-SW", package).stdout
    sections = re.findall(r"\.debug_\S+ +\w+ +\w+ (\w+) (\w+)", headers)
    generator = random.Random(1)
    assert sections
    for offset, size in sections * 4:
        image = bytearray(sound)
        for _ in range(2 + int(size, 16) // 500):
            image[int(offset, 16) + generator.randrange(int(size, 16))] = generator.randrange(256)
        package.write_bytes(image)
        assert " shapes::total\n" in script(perch, recording).stdout


def module_build(command):
    """Returns each function's section, start and size."""
    Path("driver.c").write_text(DRIVER)
    run(*command.split(), "-O2", "-g", "-c", "driver.c", "-o", "driver.o")
    run("ld.lld", "-r", "--build-id=sha1", "driver.o", "-o", "driver.ko")
    found = re.findall(r"^(\w+) g +F (\S+)\t(\w+) (first|second|rare)$",
                       run("llvm-objdump", "-t", "driver.ko").stdout, re.M)
    return {name: (section, int(start, 16), int(size, 16)) for start, section, size, name in found}


def module_chains(perch, path, offsets, *flags, build_id=""):
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    data.mmap2(-1, MODULE, 0x100000, str(path), 0, bytes.fromhex(build_id), time=1, misc=KERNEL)
    data.features[Feature.OSRELEASE] = data.string("1")
    for offset in offsets:
        data.sample(time=2, misc=KERNEL, ip=MODULE + offset, chain=[2**64 - 128, MODULE + offset])
    Path("module.data").write_bytes(data.file())
    result = script(perch, "module.data", *flags)
    assert not result.stderr
    return [re.findall(r"^\t *\w+ (.*)\n  (\S+)", sample, re.M)
            for sample in result.stdout.strip("\n").split("\n\n")]


def linked_chains(functions):
    """What llvm-symbolizer says of every fourth byte, once a linker has relocated the module."""
    run("ld.lld", "-static", "-e", "first", "driver.ko", "-o", "linked")
    starts = {name: int(at, 16) for at, name in
              re.findall(r"^(\w+) T (\w+)", run("llvm-nm", "linked").stdout, re.M)}
    addresses = [hex(starts[name] + i)
                 for name, (_, _, size) in functions.items() for i in range(0, size, 4)]
    answers = run("llvm-symbolizer", "-e", "linked", *addresses).stdout.strip().split("\n\n")
    return [re.findall(r"^(.*)\n(?:\S*/)?(\S+:\d+):\d+$", answer, re.M) for answer in answers]


@pytest.mark.parametrize("command", [
    "gcc -gdwarf-4", "gcc -gdwarf-5", "aarch64-linux-gnu-gcc", "clang -ffunction-sections",
    "clang --target=i386-linux -fno-pic",
])
def test_a_module_s_lines_follow_the_kernel_s_layout(perch, command):
    functions = module_build(command)
    expected = linked_chains(functions)
    # Unlike the file's order, and with gaps.
    sections = sorted({section for section, _, _ in functions.values()}, reverse=True)
    starts = {name: 0x1000 * sections.index(section) + start
              for name, (section, start, _) in functions.items()}
    Path("kallsyms").write_text("ffffffff81000000 T _text\n" + "".join(
        f"{MODULE + start:x} t {name}\t[driver]\n" for name, start in starts.items()))
    offsets = [starts[name] + i for name, (_, _, size) in functions.items()
               for i in range(0, size, 4)]
    found = module_chains(perch, Path("driver.ko").absolute(), offsets, "--kallsyms", "kallsyms")
    assert any(len(chain) == 3 for chain in found)
    pairs = [(ours, other) for ours, other in zip(found, expected, strict=True)
             if not other[0][1].endswith(":0")]
    assert [ours for ours, _ in pairs] == [other for _, other in pairs]


@pytest.mark.parametrize("packer, suffix", [("gzip", ".gz"), ("xz", ".xz")])
def test_a_stripped_packed_module_has_the_lines_of_its_debug_package(perch, packer, suffix):
    functions = module_build("gcc -fno-reorder-functions")
    _, start, size = functions["second"]
    offsets = range(start, start + size)
    expected = module_chains(perch, Path("driver.ko").absolute(), offsets)
    output = run("addr2line", "-isj", ".text", "-e", "driver.ko", *map(hex, offsets)).stdout
    assert sum(lines_of(expected), []) == [line.split()[0] for line in output.splitlines()]
    for folder in "root/lib/modules/1", "root/usr/lib/debug/lib/modules/1":
        Path(folder).mkdir(parents=True)
        shutil.copy("driver.ko", folder)
    run("objcopy", "--strip-debug", "--compress-debug-sections", "root/lib/modules/1/driver.ko")
    run("objcopy", "--only-keep-debug", "--compress-debug-sections",
        "root/usr/lib/debug/lib/modules/1/driver.ko")
    run(packer, "root/lib/modules/1/driver.ko")
    path = f"/lib/modules/1/driver.ko{suffix}"
    assert module_chains(perch, path, offsets, "--symfs", "root") == expected
    # perch's own recordings have only the module's name.
    Path("root/lib/modules/1/modules.dep").write_text(f"drive.ko:\ndriver.ko{suffix}: drive.ko\n")
    assert module_chains(perch, "[driver]", offsets, "--symfs", "root",
                         build_id=build_id("driver.ko")) == expected
