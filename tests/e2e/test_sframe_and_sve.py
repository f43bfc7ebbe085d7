"""Unwinding by SFrame, through SVE's frames, and with signed return addresses."""

import os
import re
import struct
from pathlib import Path

import pytest

from harness import run
from perfdata import USUAL, Event, Field, Recording
from test_source import section_range
from test_unwind import PROGRAMS, REGISTER_MASKS, needs_x86, passes_through, step_through

CROSS = "aarch64-linux-gnu-"
VG = 46
ADDRESS_MASK = 243  # the header feature
# Folders with newer `as` and `ld` for x86-64 are tried too. The first must have 2.46 or later.
NEW_BINUTILS = [f"-B{folder}" for folder in os.environ.get("BINUTILS_NEW", "").split()]


def emulate(program, *words, cpu="max"):
    return run("qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", program, *words).stdout


def stacks_of(perch, output, with_vg=False, mask=None, change=lambda word: word):
    """The names in each of the states that state.h printed, after `change` has had each word."""
    fields = USUAL | Field.CALLCHAIN | Field.REGS_USER | Field.STACK_USER
    event = Event("cpu-clock", fields=fields,
                  user_registers=REGISTER_MASKS["aarch64"] | with_vg << VG)
    data = Recording(event, arch="aarch64")
    if mask:
        data.features[ADDRESS_MASK] = data.pack("Q", mask)
    for start, end, offset, path in re.findall(r"^map (\w+)-(\w+) ..x. (\w+) \S+ \S+ +(/\S+)",
                                               output, re.M):
        data.mmap2(1, int(start, 16), int(end, 16) - int(start, 16), path, int(offset, 16), time=1)
    for registers, stack in re.findall(r"^state(.*)\|.*\| (.*)", output, re.M):
        words = [change(word) for word, in struct.iter_unpack("<Q", bytes.fromhex(stack))]
        data.sample(time=2, stack=struct.pack(f"<{len(words)}Q", *words),
                    registers=[change(int(word, 16)) for word in registers.split()][:33 + with_vg])
    Path("states.data").write_bytes(data.file())
    return [sample.symbols for sample in perch.samples("states.data", "--no-inline")]


def rows_respell(rows, count, start_size, is_x86):
    """The same FREs for a flexible function: a control word before each offset."""
    out = b""
    for _ in range(count):
        info = rows[start_size]
        form = "<" + "bhi"[info >> 5 & 3] * (info >> 1 & 15)
        cfa, *saved = struct.unpack_from(form, rows, start_size + 1)
        base = ((6, 7) if is_x86 else (29, 31))[info & 1]
        words = [base << 3 | 1, cfa] + [0] * (is_x86 and len(saved))
        words += [word for offset in saved for word in (2, offset)]
        out += rows[:start_size] + struct.pack(f"<B{len(words)}i", 0x40 | len(words) << 1, *words)
        rows = rows[start_size + 1 + struct.calcsize(form):]
    return out


def sframe_convert(old, version):
    """Debian's assembler writes only version 1. "3f" makes every function flexible."""
    abi, count, _, _, entries_at, rows_at = struct.unpack_from("<4xB3x5I", old)
    rows = old[28 + rows_at:]
    entries, new_rows = b"", b"" if version[0] == "3" else rows
    for number in range(count):
        start, size, at, row_count, info = struct.unpack_from("<i3IB", old,
                                                              28 + entries_at + 17 * number)
        if version == "2":
            entries += struct.pack("<i3IBBH", start, size, at, row_count, info, 16, 0)
            continue
        entries += struct.pack("<qII", start - 28 - len(entries), size, len(new_rows))
        new_rows += struct.pack("<HBBB", row_count, info, version == "3f", 16)
        new_rows += rows[at:] if version == "3" else rows_respell(
            rows[at:], row_count, 1 << (info & 15), abi == 3)
    flags = 1 if version == "2" else 5
    return (old[:2] + bytes([int(version[0]), flags]) + old[4:16]
            + struct.pack("<3I", len(new_rows), 0, len(entries)) + entries + new_rows)


def only_sframe(program, version):
    """A copy without .eh_frame. A converted table goes at the file's end, with the old address."""
    run("llvm-objcopy", "-R", ".eh_frame", "-R", ".eh_frame_hdr", "--strip-debug", program, "bare")
    if version != "1":
        image = bytearray(Path("bare").read_bytes())
        address, offset, size = section_range("bare", ".sframe")
        table = b"" if version == "none" else sframe_convert(image[offset:offset + size], version)
        header = image.rindex(struct.pack("<3Q", address, offset, size))
        struct.pack_into("<2Q", image, header + 8, len(image), len(table))
        Path("bare").write_bytes(image + table)
    return Path("bare").absolute()


@needs_x86
@pytest.mark.parametrize("flags, version", [
    ("-O2", "1"), ("-O0", "2"), ("-O2", "3"), ("-O2", "3f"), ("-fuse-ld=lld", "1"),
    *((flag, "1") for flag in NEW_BINUTILS),
])
def test_sframe_gives_the_true_callers_of_every_instruction(perch, build, flags, version):
    # Only the flexible functions of version 3 can describe a realigned stack.
    plain = [] if flags in NEW_BINUTILS[:1] else ["-D_Alignas(n)="]
    program = build(PROGRAMS / "shapes.c", "-Wa,--gsframe", flags, *plain)
    samples = step_through(perch, build, only_sframe(program, version))
    assert any(passes_through(sample, "touch", "growing", "main") for sample in samples)


@pytest.mark.parametrize("version", ["1", "2", "3", "3f", "none"])
def test_sframe_alone_unwinds_aarch64_without_frame_pointers(perch, build, version):
    program = build(PROGRAMS / "sampler.c", "-fno-builtin", "-fomit-frame-pointer", "-Wa,--gsframe",
                    compiler=f"{CROSS}gcc")
    stacks = stacks_of(perch, emulate(only_sframe(program, version)))
    whole = [names for names in stacks[:40] if ";spin;outer;main;" in ";" + ";".join(names)]
    assert len(whole) == (0 if version == "none" else 40)


@pytest.mark.parametrize("with_vg", [True, False], ids=["sampled", "found"])
@pytest.mark.parametrize("size, flags", [(16, "-O2"), (32, "-mbranch-protection=standard"),
                                         (256, "-O1")])
def test_frames_with_sve_s_vectors_are_unwound(perch, build, size, flags, with_vg):
    program = build(PROGRAMS / "vectors.c", "-march=armv8.2-a+sve", "-static", flags,
                    compiler=f"{CROSS}gcc")
    output = emulate(program, "print", cpu=f"max,sve-default-vector-length={size}")
    assert set(re.findall(r"^state.* (\w+) \| +\|", output, re.M)) == {f"{size // 8:x}"}
    true = ["leaf", "saving", "holding", "holding", "main"]
    stacks = [names for names in stacks_of(perch, output, with_vg) if names[0] in true]
    for names in stacks:
        own = names.index("main") + 1
        assert names[:own] == true[-own:] and names[-1] == "_start" and "[truncated]" not in names
    assert {"leaf", "holding"} <= {names[0] for names in stacks}


def test_the_epilogue_of_a_frame_with_vectors_has_its_callers(perch, build):
    """qemu-user takes no signal there, so a state is moved on to the leaf's last instruction."""
    program = build(PROGRAMS / "vectors.c", "-march=armv8.2-a+sve", "-static", "-O2",
                    compiler=f"{CROSS}gcc")
    output = emulate(program, "print", cpu="max,sve-default-vector-length=32")
    start, size = (int(word, 16) for word in
                   re.search(r"(\w+) (\w+) t leaf", run("nm", "-S", program).stdout).groups())
    sp, pc, stack = next(
        state for state in re.findall(r"^state.* (\w+) (\w+) 4 \| +\| (\w+)", output, re.M)
        if start + 16 < int(state[1], 16) < start + size - 16)
    state = re.search(rf"^(state.*) {sp} {pc} 4 \| +\| {stack}", output, re.M)[1]
    output = (f"{state} {int(sp, 16) + 32:x} {start + size - 4:x} 4 | | {stack[64:]}\n"
              + output[output.index("\nmap "):])
    [names] = stacks_of(perch, output, with_vg=True)
    assert names[:5] == ["leaf", "saving", "holding", "holding", "main"]


def test_the_recorded_mask_strips_a_signature_of_any_size(perch, build):
    """As on a kernel whose addresses have 39 bits. A static program's code lies below that."""
    program = build(PROGRAMS / "sampler.c", "-fno-builtin", "-static",
                    "-mbranch-protection=pac-ret", compiler=f"{CROSS}gcc")
    output = emulate(program)

    def widen(word):
        return word | 0x1FF << 39 if 0 < word >> 48 < 128 and word % 2**48 < 2**24 else word

    expected = stacks_of(perch, output)
    assert all(names[-1] == "_start" for names in expected)
    assert stacks_of(perch, output, mask=2**39 - 1, change=widen) == expected
    piped = perch("inject", "-i", "states.data", text=False).stdout
    Path("piped.data").write_bytes(piped)
    assert [sample.symbols for sample in perch.samples("piped.data", "--no-inline")] == expected
    assert stacks_of(perch, output, change=widen) != expected
