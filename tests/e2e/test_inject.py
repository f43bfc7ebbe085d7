"""What inject adds to a recording, or changes in it. perf is the judge of the result."""

import platform
import re
import shutil
import struct
from pathlib import Path

import pytest

from examples import save
from harness import WORKLOADS, run
from perfdata import CONTEXT_KERNEL, CONTEXT_USER, KERNEL, USUAL, Event, Field, Recording, Type
from scheduling import SCHED, TASK, WAKING, Tracepoints
from test_rewriting import build_id_of, build_ids

CODE = 0x7000
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def stacks(program, path, *flags):
    return [[(frame.symbol, Path(frame.dso).name) for frame in sample.frames
             if frame.symbol != "[truncated]"]
            for sample in program.samples(path, "--no-inline", *flags)]


def names(program, path):
    return [[symbol for symbol, _ in stack] for stack in stacks(program, path)]


def jit_record(kind, time, body):
    return struct.pack("<IIQ", kind, 16 + len(body), time) + body


def jit_load(time, address, name, code=b"\x90" * 63 + b"\xc3"):
    body = struct.pack("<II4Q", 7, 7, address, address, len(code), time)
    return jit_record(0, time, body + name.encode() + b"\0" + code)


@pytest.fixture
def generated():
    """A process whose JIT replaces a function, covers a part of one and moves one."""
    lines = b"".join(struct.pack("<QII", CODE + 64 + start, line, 0) + file for start, line, file
                     in [(0, 10, b"/src/a.js\0"), (16, 7, b"\xff\0"), (32, 3, b"/src/b.js\0")])
    Path("jit-7.dump").write_bytes(
        struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, 0, 7, 5, 0)
        + jit_record(2, 10, struct.pack("<QQ", CODE, 3) + lines) + jit_load(10, CODE, "first")
        + jit_load(11, CODE + 64, "caller") + jit_load(12, CODE + 256, "never_sampled")
        + jit_load(30, CODE, "second") + jit_load(50, CODE + 32, "inner", b"\xc3" * 8)
        + jit_record(1, 70, struct.pack("<II5Q", 7, 7, 0, CODE + 64, CODE + 512, 64, 11)))
    data = Recording(Event("cpu-clock", fields=USUAL | Field.CALLCHAIN))
    data.comm(7, "demo")
    data.mmap2(7, 0x1000, 0x1000, str(Path("jit-7.dump").absolute()), time=5)
    data.mmap2(7, CODE, 0x1000, "//anon", time=6)

    def sample(time, *offsets, pid=7):
        chain = [CODE + offset for offset in offsets]
        data.sample(pid=pid, time=time, ip=chain[0], chain=[CONTEXT_USER, *chain])

    for offset in 0, 20, 40:
        sample(20 + offset // 20, offset, 70)
    sample(40, 4, 70)
    data.mmap2(7, CODE, 0x1000, "//anon", time=45)  # as after mprotect()
    sample(60, 33, 4, 50)
    data.task(Type.FORK, 8, 7, time=61)
    sample(62, 4, pid=8)
    sample(80, 513)
    return save(data.file())


GENERATED = [["first", "caller"]] * 3 + [
    ["second", "caller"], ["inner", "second", "second"], ["second"], ["caller"]]


@pytest.mark.parametrize("flags", [["--jit"], ["-j", "-B"], ["-j", "--mmap2-buildid-all"]])
def test_both_tools_name_jit_code_as_it_was_at_each_sample(perch, each_perf, generated, flags):
    perch("inject", *flags, "--input", generated, "--output", "jit.data")
    Path("jit-7.dump").unlink()
    assert names(each_perf, "jit.data") == GENERATED
    assert stacks(perch, "jit.data") == stacks(each_perf, "jit.data")
    files = {str(path.absolute()): build_id_of(path) for path in Path().glob("jitted-7-*.so")}
    assert len(files) == 4 and files.items() <= build_ids(perch, "-i", "jit.data").items()


def test_jit_code_passes_through_a_pipe(perch, perf, generated):
    save(perch("inject", "-j", "-i", generated, text=False).stdout, "jit.data")
    assert names(perf, "jit.data") == names(perch, "jit.data") == GENERATED


def test_the_files_of_jit_code_hold_its_lines_and_instructions(perch, perf, generated):
    perch("inject", "-j", "-i", generated, "-o", "jit.data")
    Path("jit-7.dump").unlink()
    for program in perch, perf:
        text = program("script", "-G", "-F", "ip,srcline", "-i", "jit.data").stdout
        assert re.findall(r"\w+\.js:\d+", text) == ["a.js:10", "a.js:7", "b.js:3"]
    code = run("objdump", "-d", stacks(perf, "jit.data")[0][0][1])
    assert code.stdout.count("nop") == 63 and "ret" in code.stdout and not code.stderr


def test_a_link_in_the_place_of_a_function_s_file_is_not_followed(perch, generated):
    perch("inject", "-j", "-i", generated, "-o", "jit.data")
    Path("precious").write_text("kept")
    for path in list(Path().glob("jitted-*")):
        path.unlink()
        path.symlink_to("precious")
    perch("inject", "-j", "-i", generated, "-o", "jit.data")
    assert Path("precious").read_text() == "kept" and names(perch, "jit.data") == GENERATED


@on_x86
def test_stored_names_serve_when_the_jitdump_is_gone(perch, each_perf, build):
    perch("record", "-N", "-g", "-e", "cpu-clock:u", "--", build(
        WORKLOADS / "generator.c", name="generator"), "dump", "private", "0=hot", "0")
    next(Path().glob("jit-*.dump")).unlink()
    Path("out").mkdir()
    perch("inject", "-j", "-i", "perf.data", "-o", "out/jit.data")
    before = [stack[:2] for stack in names(perch, "perf.data")].count(["hot", "run_0"])
    assert before > 5 and list(Path("out").glob("jitted-*.so"))
    for program in perch, each_perf:
        after = [stack[:2] for stack in names(program, "out/jit.data")]
        assert after.count(["hot", "run_0"]) == before


@on_x86
def test_copied_stacks_are_unwound_through_a_function_s_file(perch, perf, build):
    perf("record", "-N", "--no-bpf-event", "-k", "1", "--call-graph", "dwarf,1024", "-F", "499",
         "-e", "cpu-clock:u", "-o", "perf.data", "--",
         build(WORKLOADS / "generator.c", name="generator"), "dump", "private", "0+bare", "0")
    dump = next(Path().glob("jit-*.dump"))
    # Says that the JIT left room for the tables after the code, which is where perf seeks them.
    dump.write_bytes(dump.read_bytes().replace(*(struct.pack("<3Q", 72, 20, n) for n in (0, 72))))
    perch("inject", "-j", "-i", "perf.data", "-o", "jit.data")
    dump.unlink()
    for program in perch, perf:
        found = [stack[:3] for stack in names(program, "jit.data") if stack[:1] == ["bare"]]
        assert len(found) > 5 and found == [["bare", "run_0", "main"]] * len(found)


def mappings(program, path):
    """Each mapping of code: its path, and its build-id if it has one."""
    text = program("script", "--show-mmap-events", "-F", "tid", "-i", path).stdout
    return {path: identity for identity, path in
            re.findall(r"PERF_RECORD_MMAP2 .*?(?:<(\w+)>)?\]: r-x. (\S+)", text)}


@pytest.mark.parametrize("flag", ["-B", "--mmap2-buildid-all"])
def test_mappings_get_build_ids(perch, new_perf, faults, flag):
    perch("inject", flag, "-i", faults("-g"), "-o", "ours.data")
    new_perf("inject", flag, "-i", faults("-g"), "-o", "theirs.data")
    ours = mappings(new_perf, "ours.data")
    assert ours[str(faults.program)] == build_id_of(faults.program)
    is_sampled = "[vdso]" in new_perf("script", "-i", faults("-g")).stdout
    assert ("[vdso]" in ours) == (flag != "-B" or is_sampled)
    theirs = mappings(new_perf, "theirs.data")
    assert {path: ours[path] for path in ours if path[0] == "/"} == {
        path: theirs[path] for path in theirs if path[0] == "/"}
    for program in perch, new_perf:
        assert stacks(program, "ours.data") == stacks(program, faults("-g"))


@pytest.mark.parametrize("flags", [["--convert-callchain"], ["-B"],
                                   ["--convert-callchain", "-B", "--unwind-style=libdw"]])
def test_copied_stacks_keep_their_frames(perch, perf, faults, flags):
    source = faults("--call-graph", "dwarf,2048", "-c", "20", "-I")
    perch("inject", *flags, "-i", source, "-o", "out.data")
    fields = perf("evlist", "-v", "-i", "out.data").stdout
    assert "REGS_INTR" in fields and ("STACK_USER" in fields) == (flags == ["-B"])
    assert stacks(perch, "out.data") == stacks(perch, source)
    before, after = ([stack[:2] for stack in names(perf, path) if stack[:1] == ["touch"]]
                     for path in (source, "out.data"))
    assert before and after == before


@pytest.mark.parametrize("form", ["{} {}", "file://known"])
def test_known_build_ids_take_the_place_of_those_of_the_files(perch, perf, faults, form):
    known = "12" * 20, faults.program
    Path("known").write_text("{} {}\n".format(*known))
    for program in perch, perf:
        result = program("inject", "-b", "-v", "--known-build-ids", form.format(*known), "-i",
                         faults("-B"), "-o", "out.data")
        assert build_ids(perf, "-i", "out.data")[str(faults.program)] == known[0]
        assert program is perf or "{} of {}".format(*known) in result.stderr
    assert "'zz /a' is not a build-id" in perch.fails("inject", "--known-build-ids", "zz /a")


def test_the_kernel_s_build_id_can_come_from_its_image(perch, perf, faults):
    data, start = Recording(), 0xFFFFFFFF81000000
    data.mmap(-1, start, 1 << 20, "[kernel.kallsyms]_text", start, KERNEL)
    data.sample(misc=KERNEL, ip=start)
    shutil.copy(faults.program, "vmlinux")
    Path("kallsyms").write_text(f"{start:x} T _text\n")
    words = "inject", "-b", "-i", save(data.file()), "-o", "out.data", "-k", "vmlinux"
    perch(*words, "--kallsyms", "kallsyms")
    assert build_id_of("vmlinux") in perf("buildid-list", "-i", "out.data").stdout
    perch(*words, "--ignore-vmlinux")
    assert bytes.fromhex(build_id_of("vmlinux")) not in Path("out.data").read_bytes()


def test_a_sleep_has_the_stack_of_its_switch_and_the_period_of_its_length(perch, perf, faults):
    stat = [*TASK, ("int", "unused", "i"), ("u64", "delay", "Q")]
    data = Tracepoints("sched", {
        "sched_stat_sleep": stat, "sched_switch": SCHED["sched_switch"], "sched_stat_wait": stat,
        "sched_process_exit": [*TASK, ("int", "prio", "i")], "sched_waking": WAKING,
    }, Field.CALLCHAIN)
    for time, (name, pid) in enumerate([
        ("stat_sleep", 5), ("switch", 5), ("switch", 6), ("stat_sleep", 5), ("stat_wait", 5),
        ("switch", 5), ("waking", 5), ("stat_sleep", 5), ("process_exit", 6), ("stat_sleep", 6),
    ], 1):
        rest = {"switch": (1, 1, "y", 0, 1), "process_exit": (1,)}.get(name, (0, 11 * time))
        data.fire(f"sched_{name}", "x", pid, *rest, pid=9 if "stat" in name else pid, ip=time,
                  time=1000 * time, period=11 * time, chain=[CONTEXT_KERNEL, time])
    outputs = []
    for program in perch, perf:
        program("inject", "-s", "-i", save(data.file()), "-o", "out.data")
        outputs.append(perf("script", "-F", "tid,time,period,event,ip", "-i", "out.data").stdout)
    assert outputs[0] == outputs[1] and outputs[0].count("sched_switch") == 3
    assert "lacks sched:sched_switch" in perch.fails("inject", "-s", "-i", faults(), "-o", "x")
