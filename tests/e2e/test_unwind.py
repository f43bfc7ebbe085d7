"""Unwinding, against machine states whose true callers are known."""

import platform
import re
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import WORKLOADS, run, share
from perfdata import USUAL, Event, Feature, Field, Recording

PROGRAMS = WORKLOADS / "unwind"
REGISTER_MASKS = {"x86_64": 0xFF0FFF, "aarch64": 0x1FFFFFFFF}
X86_PC, X86_CS = 8, 10
NO_EH_FRAME = "-fno-asynchronous-unwind-tables"
# gcc-multilib, which would link the kernel's headers into place, conflicts with cross compilers.
X86_32 = "-m32 -idirafter /usr/include/x86_64-linux-gnu"

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="steps through x86-64 code")


def skip_unless_built(command):
    if "musl" in command and not shutil.which("musl-gcc"):
        pytest.skip("musl-tools is not installed")
    if "-m32" in command and not Path("/usr/lib32/libc.a").exists():
        pytest.skip("gcc-12-multilib is not installed")
    if "-m32" in command and not Path("/proc/sys/abi/vsyscall32").exists():
        pytest.skip("this kernel runs no 32-bit programs")


@dataclass
class State:
    registers: list[int]
    callers: list[int]  # the innermost first


def record_states(output, arch):
    """Wraps what state.h printed as states.data."""
    fields = USUAL | Field.CALLCHAIN | Field.REGS_USER | Field.STACK_USER
    data = Recording(Event("cpu-clock", fields=fields, user_registers=REGISTER_MASKS[arch]),
                     arch=arch)
    # So that this machine's vDSO is taken for the recorded one.
    data.features[Feature.OSRELEASE] = data.string(platform.release())
    data.features[Feature.HOSTNAME] = data.string(platform.node())
    for words in map(str.split, re.findall("^map (.*)", output, re.M)):
        if len(words) == 6 and "x" in words[1]:
            start, end = (int(word, 16) for word in words[0].split("-"))
            data.mmap2(1, start, end - start, words[5], int(words[2], 16), time=1)
    states = []
    for *lists, stack in re.findall(r"^state(.*)\|(.*)\|(.*)", output, re.M):
        registers, callers = ([int(word, 16) for word in part.split()] for part in lists)
        states.append(State(registers, callers[::-1]))
        is_32bit = arch == "x86_64" and registers[X86_CS] == 0x23
        data.sample(time=2, registers=registers, stack=bytes.fromhex(stack), abi=2 - is_32bit)
    Path("states.data").write_bytes(data.file())
    return states


def step_through(perch, build, program, extent="marked"):
    """Checks the stack at each instruction of a run. Returns the samples."""
    states = record_states(run(build(PROGRAMS / "stepper.c"), extent, program).stdout, "x86_64")
    samples = perch.samples("states.data", "--no-inline")
    assert len(samples) == len(states)
    # Stepping that starts in main() does not see the calls that led there.
    outer = [frame.address for frame in samples[0].frames[1:]]
    assert "[truncated]" not in samples[0].symbols and len(outer) >= 2 * (extent != "all")
    wrong = []
    for state, sample in zip(states, samples):
        found = [frame.address for frame in sample.frames]
        true = [state.registers[X86_PC]] + state.callers + outer
        # A return address is shown less one, and only the place of a signal as it is.
        if len(found) != len(true) or any(b - a not in (0, 1) for a, b in zip(found, true)):
            wrong.append((sample.frames, [f"{address:x}" for address in true]))
    assert not wrong, f"{len(wrong)} of {len(states)} stacks are wrong: {wrong[:5]}"
    return samples


def passes_through(sample, *names):
    rest = iter(sample.symbols)
    return all(name in rest for name in names)


@needs_x86
@pytest.mark.parametrize(
    "command",
    [
        "gcc",
        "gcc -O0 -no-pie",
        "gcc -fuse-ld=gold",
        "gcc -fuse-ld=lld",
        "gcc -fcf-protection -Wl,-z,ibtplt",
        "gcc -Wl,--no-eh-frame-hdr,--no-ld-generated-unwind-info",
        "gcc -static",
        "gcc -static-pie",
        f"gcc {NO_EH_FRAME}",
        f"gcc {NO_EH_FRAME} -gz -fuse-ld=gold",
        "clang",
        f"clang {NO_EH_FRAME} -fuse-ld=lld",
        "musl-gcc",
        "musl-gcc -static",
        f"gcc {X86_32}",
        f"gcc {X86_32} -static",
        f"gcc {X86_32} -no-pie -fno-pie {NO_EH_FRAME}",
        f"clang {NO_EH_FRAME} -g0",
        f"clang {X86_32} -fuse-ld=lld",
        f"clang {X86_32} {NO_EH_FRAME} -g0",
    ],
)
def test_every_instruction_has_its_true_callers(perch, build, command):
    compiler, *flags = command.split()
    skip_unless_built(command)
    samples = step_through(perch, build, build(PROGRAMS / "shapes.c", *flags, compiler=compiler))
    for names in [
        ("touch", "realigned", "growing", "bare", "shapes", "main"),
        ("on_signal", "shapes", "main"),
        ("leave", "ends_in_call", "shapes", "main"),
    ]:
        assert any(passes_through(sample, *names) for sample in samples), names
    assert any(sample.frames[0].dso == "[vdso]" for sample in samples)
    if "-static" not in command:
        assert any(sample.symbols[0] == "raise@plt" for sample in samples)


@needs_x86
@pytest.mark.parametrize("command", ["gcc", "musl-gcc", "musl-gcc -static"])
def test_stacks_are_whole_from_the_dynamic_linker_s_first_instruction_to_exit(
        perch, build, command):
    compiler, *flags = command.split()
    skip_unless_built(command)
    program = build(PROGRAMS / "shapes.c", *flags, compiler=compiler)
    samples = step_through(perch, build, program, "all")
    assert "-static" in flags or re.search("/ld-|musl", samples[0].frames[0].dso)
    assert {"_init", "__do_global_dtors_aux"} <= {sample.symbols[0] for sample in samples}


@needs_x86
def test_debug_frame_is_found_in_a_separate_file(perch, build):
    program = build(PROGRAMS / "shapes.c", NO_EH_FRAME)
    run("objcopy", "--only-keep-debug", program, "shapes.debug")
    run("objcopy", "--strip-all", "--add-gnu-debuglink=shapes.debug", program, "shapes")
    step_through(perch, build, "./shapes")


@needs_x86
def test_eh_frame_is_found_without_section_headers(perch, build):
    program = Path("shapes")
    image = bytearray(build(PROGRAMS / "shapes.c").read_bytes())
    struct.pack_into("<Q", image, 40, 0)  # e_shoff
    struct.pack_into("<HH", image, 60, 0, 0)  # e_shnum and e_shstrndx
    program.write_bytes(image)
    program.chmod(0o755)
    step_through(perch, build, program.absolute())


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-mbranch-protection=standard",
        "-mbranch-protection=pac-ret+leaf+b-key -static",
        f"{NO_EH_FRAME} -fno-unwind-tables -fuse-ld=gold",
    ],
)
def test_aarch64_stacks_are_whole(perch, build, flags):
    program = build(PROGRAMS / "sampler.c", "-fno-builtin", *flags.split(),
                    compiler="aarch64-linux-gnu-gcc")
    output = run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program).stdout
    states = record_states(output, "aarch64")
    samples = perch.samples("states.data", "--no-inline")
    assert len(samples) == len(states)
    plain = ["spin", "outer", "main"]
    handled = ["spin", "on_signal", "restorer", "interrupted", "signalling", "bare"] + plain[1:]
    seen = []
    for sample in samples:
        names = sample.symbols
        seen.append(names[names.index("spin"): names.index("main") + 1])
        assert seen[-1] in (plain, handled) and names[-1] == "_start", names
        if names[0] in ("leaf", "labs", "labs@plt"):
            assert names[1:3] == ["middle", "spin"], names
    assert plain in seen and handled in seen
    assert "-static" in flags or "labs@plt" in [sample.symbols[0] for sample in samples]


@pytest.mark.parametrize("mode", ["dwarf", "plain"])
def test_a_recorded_signal_handler_has_the_interrupted_callers(perch, truth, mode):
    flags = ["--call-graph", "dwarf,32768"] if mode == "dwarf" else ["-g"]
    perch("record", "-e", "cpu-clock:u", "-F", "999", *flags, "--", truth(), "signal")
    names = "spin", "on_signal", "interrupted", "main", "_start"
    assert share(perch.samples("perf.data"), lambda sample: passes_through(sample, *names)) > 98


@needs_x86
def test_an_interrupted_leaf_gives_back_a_frame_pointer_from_its_red_zone(perch, build):
    program = build(r"""
        #include <signal.h>
        #include <unistd.h>
        volatile int size = 24;
        void leaf(void);
        asm(".text; .type leaf, @function; leaf: .cfi_startproc;"
            "mov %rbp, -8(%rsp); .cfi_offset rbp, -16; xor %ebp, %ebp; 1: jmp 1b;"
            ".cfi_endproc; .size leaf, . - leaf");
        void handler(int number) { for (volatile int i = 0; i < 1e8; i++) continue; _exit(0); }
        __attribute__((noipa)) int caller(void) {
            volatile char room[size];
            room[0] = 1;
            leaf();
            return room[0];
        }
        int main(void) { signal(SIGALRM, handler); ualarm(50000, 0); return caller() + 1; }
    """)
    perch("record", "-e", "cpu-clock:u", "-F", "999", "--call-graph", "dwarf,32768", "--", program)
    handled = [sample for sample in perch.samples("perf.data") if sample.symbols[0] == "handler"]
    assert share(handled, lambda sample: passes_through(sample, "leaf", "caller", "main")) > 98


@needs_x86
def test_a_long_entry_that_two_sections_read_differently_is_two_entries(perch, build):
    program = build("""
        __attribute__((noipa)) void first(void) { for (volatile int i = 0; i < 5e7; i++); }
        __attribute__((noipa)) void second(void) { for (volatile int i = 0; i < 6e7; i++); }
        __attribute__((section(".room"), used)) const char room[4096] = {1};
        asm(".pushsection .debug_frame; .quad 0; .popsection");
        int main(void) { first(); second(); }
    """, "-no-pie", "-fno-toplevel-reorder", "-Wl,--no-eh-frame-hdr")
    first, second = (int(re.search(rf"(\w+) T {name}\n", run("nm", program).stdout)[1], 16)
                     for name in ("first", "second"))
    image = bytearray(Path(program).read_bytes())
    headers = {name: struct.unpack_from("<Q", image, 0x28)[0] + 64 * int(number) for number, name
               in re.findall(r"\[ *(\d+)\] (\S+)", run("readelf", "-SW", program).stdout)}
    offset, = struct.unpack_from("<Q", image, headers[".room"] + 24)

    def entry(size, word, rest):
        return (struct.pack("<II", size - 4, word) + rest).ljust(size, b"\0")

    def common(size, word, encoding):
        return entry(size, word, b"\1zR\0\1\x78\x10\1%c\x0c\7\x08\x90\1" % encoding)

    # The FDE's pointer of 32 leads to a CIE of 8-byte addresses in .debug_frame, and to one of
    # 4-byte addresses in .eh_frame. There it is first(); in the other it covers far more.
    entries = (entry(32, 0x77777777, b"") + common(32, 0xFFFFFFFF, 0x14) + common(28, 0, 0x03) +
               entry(2048, 32, struct.pack("<IIQ", first, second - first, 0x41 << 40)))
    image[offset:offset + len(entries)] = entries
    address = (second - (1 << 40) - first - (second - first << 32) - 100) % 2**64
    struct.pack_into("<QQ", image, headers[".eh_frame"] + 24, offset, len(entries))
    struct.pack_into("<QQQ", image, headers[".debug_frame"] + 16, address, offset, len(entries))
    Path(program).write_bytes(image)
    perch("record", "-e", "cpu-clock:u", "-F", "999", "-g", "--", program)
    stacks = {tuple(sample.symbols[:2]) for sample in perch.samples("perf.data", "--no-inline")}
    assert {("first", "main"), ("second", "main")} <= stacks


@needs_x86
@pytest.mark.parametrize("has_record", [True, False])
def test_nameless_code_without_rules_is_left_only_by_its_own_frame_record(perch, build, has_record):
    program = build(PROGRAMS / "nameless.c", "-fno-omit-frame-pointer", "-rdynamic", "-s",
                    f"-DHAS_RECORD={int(has_record)}")
    perch("record", "-e", "cpu-clock:u", "-F", "999", "-g", "--", program)
    callers = {tuple(sample.symbols[2:4]) for sample in perch.samples("perf.data", "--no-inline")
               if sample.symbols[0] == "spin"}
    assert callers == {("outer", "main") if has_record else ("[truncated]", "main")}


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_stacks_pass_through_v8_s_builtins(perch):
    """They have no call frame information, and some move their return address."""
    script = "for (let i = 0; i < 60000; i++) JSON.parse(JSON.stringify([i, {i}])).join()"
    perch("record", "-e", "cpu-clock:u", "-F", "999", "-g", "--no-runtimes", "--",
          "node", "-e", script)
    samples = perch.samples("perf.data", "--no-inline")
    assert share(samples, lambda sample: "[truncated]" not in sample.symbols) > 90


@pytest.mark.parametrize("flags", [("--call-graph", "dwarf"), ("-g",)], ids=str)
def test_a_coroutine_s_stack_is_whole(perch, build, flags):
    program = build("""
        #include <ucontext.h>
        static char stack[65536];
        static volatile char fresh[50][65536];
        static void task(void) { for (int i = 0; i < 50; i++) fresh[i][0] = 1; }
        int main(void) {
            ucontext_t here, there;
            getcontext(&there);
            there.uc_stack = (stack_t){ stack, 0, sizeof(stack) };
            there.uc_link = &here;
            makecontext(&there, task, 0);
            return swapcontext(&here, &there);
        }""")
    perch("record", "-e", "page-faults:u", "-c", "1", "-m", "16M", *flags, "--", program)
    stacks = [sample.symbols for sample in perch.samples("perf.data", "-S", "task")]
    assert stacks and all(len(stack) == 2 and "[truncated]" not in stack for stack in stacks)
