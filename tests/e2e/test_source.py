"""Lines and inlined frames, against addr2line and across the forms that DWARF takes."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from harness import WORKLOADS, run
from perfdata import USUAL, Event, Field, Recording

SOURCE = WORKLOADS / "unwind" / "inlines.cc"


def section_range(program, name):
    """Its address, its file offset and its size."""
    match = re.search(rf" {name} +\w+ +(\w+) (\w+) (\w+)", run("readelf", "-SW", program).stdout)
    return [int(word, 16) for word in match.groups()]


def addresses_in(program):
    """Every third byte of the functions in the source file."""
    symbols = re.findall(r"^(\w+) (\w+) [tTW] (?:_Z|main)", run("nm", "-S", program).stdout, re.M)
    return [int(start, 16) + i for start, size in symbols for i in range(0, int(size, 16), 3)]


def record_addresses(program):
    start, offset, size = section_range(program, ".text")
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    data.mmap2(1, start, size, str(Path(program).absolute()), offset, time=1)
    for address in addresses_in(program):
        data.sample(time=2, ip=address, chain=[address])
    Path("addresses.data").write_bytes(data.file())
    return "addresses.data"


def script(perch, recording, *words):
    return perch("script", "-i", recording, "-F", "ip,sym,srcline", "--inline", *words)


def chains(perch, program, *words):
    """For each address, its (function, "file:line"), the innermost first."""
    result = script(perch, record_addresses(program), *words)
    assert not result.stderr
    return [
        re.findall(r"^\t *\w+ (.*)\n  (\S+)", sample, re.M)
        for sample in result.stdout.strip("\n").split("\n\n")
    ]


def symbolizer_chains(program):
    addresses = "\n".join(map(hex, addresses_in(program)))
    output = run("llvm-symbolizer", "--no-demangle", "-e", program, input=addresses).stdout
    answers = output.strip().split("\n\n")
    return [re.findall(r"^(.*)\n(?:\S*/)?(\S+:\d+):\d+$", answer, re.M) for answer in answers]


def without_outermost_name(found):
    """The compiled function has its symbol's name, which may end in a suffix such as .isra.0."""
    return [chain[:-1] + [chain[-1][1]] for chain in found]


@pytest.mark.parametrize(
    "command",
    [
        "g++",
        "g++ -gdwarf-4 -fdebug-types-section -fuse-ld=gold",
        "g++ -flto",
        "g++ -gdwarf-2 -ffunction-sections -Wl,--gc-sections",
        "clang++ -gdwarf64",
        "clang++ -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        "clang++ -gdwarf-4 -gline-tables-only",
    ],
)
def test_frames_and_lines_agree_with_llvm_symbolizer(perch, build, command):
    compiler, *flags = command.split()
    program = build(SOURCE, *flags, compiler=compiler)
    found, theirs = chains(perch, program, "--no-demangle"), symbolizer_chains(program)
    # For a function without a mangled name, the symbolizer leaves out the enclosing scopes.
    for chain, other in zip(found, theirs):
        for depth, ((name, line), (bare, _)) in enumerate(zip(chain, other)):
            chain[depth] = bare if name.endswith("::" + bare) else name, line
    assert max(map(len, found)) > 4
    assert without_outermost_name(found) == without_outermost_name(theirs)


@pytest.mark.parametrize("target", ["aarch64_be", "aarch64", "i386"])
def test_lines_of_other_processors_agree_with_llvm_symbolizer(perch, target):
    Path("square.h").write_text("static int square(int x)\n{\n\treturn x * x + 3;\n}\n")
    Path("sum.c").write_text('#include "square.h"\nint main(int count, char **words)\n{\n'
                             "\tint sum = 0;\n\twhile (count--)\n"
                             "\t\tsum += square(*words[count]);\n\treturn sum;\n}\n")
    run("clang", f"--target={target}-linux", "-O1", "-g", "-nostdlib", "-shared", "-fuse-ld=lld",
        "sum.c", "-o", "sum")
    found = chains(perch, "sum")
    assert [("square", "square.h:3"), ("main", "sum.c:6")] in found
    assert found == symbolizer_chains("sum")


def test_lines_agree_with_addr2line(perch, build):
    program = build(SOURCE, "-gdwarf-4", compiler="g++")
    output = run("addr2line", "-ise", program, *map(hex, addresses_in(program))).stdout
    found = [line for chain in chains(perch, program) for _, line in chain]
    assert found == [line.split()[0] for line in output.splitlines()]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_inlined_functions_have_qualified_names(perch, build, compiler):
    found = chains(perch, build(SOURCE, compiler=compiler))
    inlined = ["shapes::Square<long>::area", "shapes::(anonymous namespace)::Hidden::measure"]
    names = [[name for name, _ in chain] for chain in found]
    assert inlined + ["shapes::total"] in names
    assert inlined + ["shapes::total(long*, int)::Local::apart"] in names
    assert any(re.fullmatch(r"shapes::total.*::operator\(\)", chain[0]) for chain in names)


def test_stored_names_are_those_of_the_binary(perch, build):
    recording = record_addresses(build(SOURCE, compiler="g++"))
    perch("archive", "-i", recording, "-o", "whole.data")
    assert script(perch, "whole.data").stdout == script(perch, recording).stdout


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections_give_the_same(perch, build, method):
    program = build(SOURCE, compiler="g++")
    run("objcopy", f"--compress-debug-sections={method}", program, "small")
    assert chains(perch, "small") == chains(perch, program)


@pytest.mark.threaded
def test_large_compressed_sections_give_the_same_on_two_threads(perch):
    noise = random.Random(1)
    values = ",".join(f"n{i} = {noise.getrandbits(63)}" for i in range(40_000))
    Path("noise.h").write_text(f"enum noise {{ {values} }} noise;")
    run("g++", "-O2", "-g", "-include", "noise.h", SOURCE, "-o", "plain")
    run("objcopy", "--compress-debug-sections=zlib", "plain", "small")
    assert section_range("small", ".debug_info")[2] > 256 << 10  # enough for a second thread
    assert chains(perch, "small", "--jobs", "2") == chains(perch, "plain", "--jobs", "1")
    with open("small", "r+b") as file:
        for name in ".debug_line", ".debug_info":
            file.seek(section_range("small", name)[1] + 32)
            file.write(bytes(32))
            file.flush()
            result = script(perch, record_addresses("small"), "--jobs", "2")
            assert f"its compressed section {name} is damaged" in result.stderr


@pytest.mark.parametrize("command", ["g++", "g++ -gdwarf-4", "clang++"])
def test_split_dwarf_gives_the_same_and_opens_no_fifo(perch, build, command):
    compiler, *flags = command.split()
    run(compiler, "-O2", "-g", "-gsplit-dwarf", *flags, SOURCE, "-o", "split")
    whole = chains(perch, build(SOURCE, *flags, compiler=compiler))
    assert chains(perch, "split") == whole
    [unit] = Path().glob("*.dwo")
    unit.unlink()
    os.mkfifo(unit)
    assert [chain[0][1] for chain in chains(perch, "split")] == [chain[0][1] for chain in whole]


def share_by_dwz(program, supplement, *flags):
    copies = [shutil.copy(program, f"{supplement}-{number}") for number in (1, 2)]
    run("dwz", *flags, "-m", supplement, *copies)
    return copies[0]


@pytest.mark.parametrize("flags", [[], ["--dwarf-5"]])
def test_only_the_right_dwz_file_is_used(perch, build, flags):
    program = build(SOURCE, compiler="g++")
    shared = share_by_dwz(program, "common", *flags)
    assert chains(perch, shared) == chains(perch, program)
    share_by_dwz(build(SOURCE, "-gdwarf-4", compiler="g++"), "other", *flags)
    for replace in lambda: shutil.copy("other", "common"), lambda: os.mkfifo("common"):
        os.unlink("common")
        replace()
        result = script(perch, record_addresses(shared))
        assert result.stderr.count("its supplementary file common") == 1
        assert "shapes::total" in result.stdout and "(inlined)" not in result.stdout


def test_debuginfod_serves_a_dwz_file(perch, build):
    shared = share_by_dwz(build(SOURCE, compiler="g++"), "common")
    words = "script", "-i", record_addresses(shared), "-F", "ip,sym,srcline", "--inline"
    expected = perch(*words).stdout
    entry = Path("buildid", re.search(r"Build ID: (\w+)", run("readelf", "-n", "common").stdout)[1])
    entry.mkdir(parents=True)
    os.rename("common", entry / "debuginfo")
    result = perch(*words, env={"DEBUGINFOD_URLS": Path.cwd().as_uri()})
    assert "(inlined)" in expected and (result.stdout, result.stderr) == (expected, "")


def test_damaged_dwarf_costs_no_symbol(perch, build):
    program = Path(shutil.copy(build(SOURCE, compiler="g++"), "damaged"))
    recording, sound = record_addresses(program), program.read_bytes()
    headers = run("readelf", "-SW", program).stdout
    sections = re.findall(r"\.debug_\w+ +\w+ +\w+ (\w+) (\w+)", headers)
    assert sections
    generator = random.Random(1)
    for offset, size in sections * 5:
        image = bytearray(sound)
        for _ in range(1 + int(size, 16) // 500):
            image[int(offset, 16) + generator.randrange(int(size, 16))] = generator.randrange(256)
        program.write_bytes(image)
        assert " shapes::total\n" in script(perch, recording).stdout
