"""libperch, as installed: its examples, and library_user.c, are built with pkg-config."""

import errno
import os
import re
import shlex
import shutil
import struct
import tempfile
from collections import Counter, namedtuple
from pathlib import Path

import pytest

from harness import IS_ROOT, ROOT, WORKLOADS, parse_script, run
from perfdata import Event, Recording, Type

CC = shlex.split(os.environ.get("CC", "cc"))
LINES, NO_INLINES = 1, 2
FAULTS = "-N -e page-faults:u -c 1 -m 8M".split()
Reading = namedtuple("Reading", "code samples named inlined lines peak_kb message")


@pytest.fixture(scope="module")
def place(installed):
    """A folder that any user can reach, with a copy of the library."""
    with tempfile.TemporaryDirectory(prefix="perch-") as name:
        os.chmod(name, 0o755)
        shutil.copy(installed / "lib" / "libperch.so.0", name)
        yield Path(name)


@pytest.fixture(scope="module")
def flags(installed):
    return run("pkg-config", "--cflags", "--libs", "perch",
               env={"PKG_CONFIG_LIBDIR": installed / "lib" / "pkgconfig"}).stdout.split()


@pytest.fixture(scope="module")
def programs(place, flags):
    for source in *ROOT.glob("examples/*.c"), Path(__file__).with_name("library_user.c"):
        run(*CC, "-O2", "-Wall", "-Werror", "-pthread", source, *flags, f"-Wl,-rpath,{place}",
            "-o", place / source.stem)
    run("gcc", "-O1", "-g", "-fno-omit-frame-pointer", "-pthread", WORKLOADS / "faults.c",
        "-o", place / "faults")
    return place


@pytest.fixture(scope="module")
def recording(perch, programs):
    perch("record", *FAULTS, "--call-graph", "fp", "-o", programs / "perf.data", "--",
          programs / "faults")
    return programs / "perf.data"


@pytest.fixture
def use(programs):
    """Runs library_user.c, which must be silent, and gives its result."""

    def use(*words):
        result = run(programs / "library_user", *words)
        assert result.stdout + result.stderr == ""
        return Path("result").read_text()

    return use


@pytest.fixture
def read(use):
    def read(path, *shrinks, flags=0):
        *numbers, message = use("read", flags, path, *shrinks).split(" ", 6)
        return Reading(*map(int, numbers), message)

    return read


def test_it_exports_what_the_header_declares_and_nothing_else(installed):
    library = installed / "lib" / "libperch.so"
    header = (installed / "include" / "perch.h").read_text()
    declared = re.findall(r"^\w.*\b(perch_\w+)\(", header, re.M)
    symbols = run("nm", "-D", "--defined-only", "-j", library).stdout.split()
    assert sorted(symbols) == ["PERCH_0.1"] + sorted(f"{name}@@PERCH_0.1" for name in declared)
    assert "[libperch.so.0]" in run("readelf", "-d", library).stdout
    assert "libperch" not in run("readelf", "-d", installed / "bin" / "perch").stdout


def test_it_has_no_means_to_print_exit_or_take_signals(installed):
    listing = run("nm", "-D", "--undefined-only", installed / "lib" / "libperch.so").stdout
    imports = set(re.findall(r" [Uw] (\w+)", listing))
    assert "calloc" in imports
    assert not imports & set("stdout stderr printf puts perror exit _exit abort sigaction signal "
                             "fork mallopt setlocale tep_alloc libbpf_set_print".split())


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "clang -xc -std=c99", "g++ -std=c++11"])
def test_the_header_stands_alone(compiler, flags, installed, perch):
    Path("main.cc").write_text("#include <perch.h>\n#include <stdio.h>\n"
                               "int main(void) { return puts(perch_version()) < 0; }\n")
    run(*compiler.split(), "-Wall", "-Wextra", "-pedantic", "-Werror", "main.cc", *flags)
    version = run("./a.out", env={"LD_LIBRARY_PATH": installed / "lib"}).stdout.strip()
    assert version in perch("version").stdout.split()


def test_programs_of_the_first_release_find_their_fields(flags):
    layouts = {
        "recording_options": "size flags symfs kallsyms vmlinux",
        "frame": "size flags function module address file line",
        "sample": "size flags event comm time period ip data_address pid tid cpu frame_count "
                  "frames",
        "counters_options": "size flags",
        "count": "size state event value time_enabled time_running scale unit",
    }
    Path("layout.c").write_text("#include <perch.h>\n" + "".join(
        f'_Static_assert(offsetof(struct perch_{name}, {field}) == {8 * i}, "{field}");\n'
        for name, fields in layouts.items() for i, field in enumerate(fields.split())))
    run("gcc", "-fsyntax-only", "layout.c", *flags)


def stacks(programs, path, **options):
    text = run(programs / "stacks", path, **options).stdout
    return text, parse_script(re.sub(r"\) at .*", ")", text))


def essence(sample):
    return (sample.comm, sample.pid, sample.tid, sample.time, sample.period, sample.event,
            [(frame.symbol, frame.dso) for frame in sample.frames])


@pytest.mark.parametrize("options", ["--call-graph fp", "--call-graph dwarf,4096 -z"])
def test_the_stacks_example_agrees_with_script(perch, programs, options):
    perch("record", *FAULTS, *options.split(), "-o", "perf.data", "--", programs / "faults")
    text, samples = stacks(programs, "perf.data")
    expected = perch.samples("perf.data", "--ns", "-F", "+pid")
    assert list(map(essence, samples)) == list(map(essence, expected))
    assert stacks(programs, "-", stdin=open("perf.data"))[0] == text

    callers = Counter(tuple(sample.symbols[1:3]) for sample in samples if "poke" in sample.symbols)
    assert [callers["touch", name] for name in ("left", "right", "recurse", "worker", "child")] == [
        400, 200, 150, 80, 40]
    assert callers["right", "main"] == 100
    source = WORKLOADS / "faults.c"
    line = source.read_text().split("/* faults */")[0].count("\n") + 1
    assert text.count(f" poke (inlined) at {source}:{line}\n") == 970


@pytest.mark.parametrize("lost", [0, 10])
def test_lost_samples_are_a_warning(programs, lost):
    data = Recording(Event("cpu-clock"))
    for time in range(30):
        data.sample(ip=0x1000, time=time)
    data.side_band(Type.LOST, data.words([100, lost]), time=30)
    Path("perf.data").write_bytes(data.file())
    said = run(programs / "stacks", "perf.data").stderr
    assert ("30 samples, 25.0% lost" in said) if lost else ("lost" not in said)


def test_lines_and_inlined_functions_are_chosen(read, recording):
    usual, lines, bare = (read(recording, flags=flags) for flags in (0, LINES, NO_INLINES))
    assert usual.inlined == lines.inlined >= 970 and bare.inlined == 0
    assert usual.lines == 0 and lines.lines >= 3 * 970
    assert bare.named == usual.named - usual.inlined


def test_without_inlined_functions_lines_agree_with_script(perch, use, recording):
    source = WORKLOADS / "faults.c"
    line = source.read_text().split("/* faults */")[0].count("\n") + 1
    text = perch("script", "-i", recording, "-G", "--no-inline", "--full-source-path",
                 "-F", "ip,sym,srcline").stdout
    expected = [" ".join(pair) for pair in re.findall(rf" (\S+)\n  ({source}:\d+)", text)]
    found = use("leaves", LINES | NO_INLINES, recording).splitlines()
    assert [leaf for leaf in found if str(source) in leaf] == expected
    assert [expected.count(f"{name} {source}:{line}") for name in ("touch", "right")] == [870, 100]


@pytest.mark.parametrize("user", [False, True])
def test_the_count_example_is_exact(programs, user):
    paranoia = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    if user and IS_ROOT and paranoia > 2:
        pytest.skip("perf_event_paranoid lets only root count")
    events = "{page-faults,major-faults},task-clock,context-switches,instructions"
    result = run(programs / "count", events, user=user, env={"HOME": programs}, cwd=programs)
    counts = dict(re.findall(r"^([\w-]+)(?::u)?: (.*)", result.stdout, re.M))
    assert (counts["page-faults"], counts["major-faults"]) == ("1000", "0")
    assert int(counts["task-clock"]) > 0
    assert re.fullmatch(r"\d+|about .*|not (supported|counted)", counts["instructions"])
    is_limited = (user or not IS_ROOT) and paranoia == 2
    assert ("page-faults:u" in result.stdout) == is_limited
    if is_limited:
        assert counts["context-switches"] == "not counted"
        assert "kernel code is left out" in result.stderr


def test_each_region_counts_from_zero_on_the_chosen_threads(use):
    if not Path("/sys/bus/event_source/devices/breakpoint").exists():
        pytest.skip("this machine has no breakpoints")
    use("regions")


@pytest.mark.parametrize("events, code, words", [
    ("page-fault", errno.EINVAL, "page-faults"),
    ("", errno.EINVAL, "event"),
    ("{task-clock", errno.EINVAL, "}"),
    ("user_time", errno.EOPNOTSUPP, "getrusage"),
])
def test_bad_events_are_errors(use, events, code, words):
    given, message = use("open", events).split(" ", 1)
    assert int(given) == code and words in message


def test_what_is_no_recording_is_an_error(read, recording):
    Path("empty").touch()
    Path("text").write_text("no recording\n" * 100)
    Path("header").write_bytes(recording.read_bytes()[:50])
    for name in "missing", "empty", "text", "header":
        reading = read(name)
        assert reading.code == (errno.ENOENT if name == "missing" else errno.EBADMSG)
        assert reading.samples == 0 and name in reading.message


def test_a_cut_or_damaged_recording_gives_what_is_whole_and_then_an_error(perch, read, recording):
    whole = recording.read_bytes()
    offset, size = struct.unpack_from("QQ", whole, 40)
    middle = offset + size // 2
    Path("cut").write_bytes(whole[:middle])
    Path("damaged").write_bytes(whole[:middle] + b"\xff" * 1000 + whole[middle + 1000:])
    for name in "cut", "damaged":
        reading = read(name)
        assert reading.code == errno.EBADMSG and "cut short or damaged" in reading.message
        assert 0 < reading.samples == len(perch.samples(name)) < read(recording).samples


@pytest.fixture(scope="module")
def long_recording(perch, programs):
    """200 MB: one recording's records many times over."""
    path = programs / "long.data"
    perch("record", *FAULTS, "--call-graph", "dwarf,4096", "-o", path, "--", programs / "faults")
    count, whole = len(perch.samples(path)), path.read_bytes()
    offset, size = struct.unpack_from("QQ", whole, 40)
    times = 200_000_000 // size
    features = bytearray(whole[offset + size:])
    for i in range(int.from_bytes(whole[72:104], "little").bit_count()):
        [place] = struct.unpack_from("Q", features, 16 * i)
        struct.pack_into("Q", features, 16 * i, place + size * (times - 1))
    with path.open("wb") as file:
        file.write(whole[:48] + struct.pack("Q", size * times) + whole[56:offset])
        file.writelines([whole[offset:offset + size]] * times + [features])
    return path, count * times


def test_memory_does_not_follow_the_file(read, long_recording):
    path, count = long_recording
    reading = read(path, flags=NO_INLINES)
    assert (reading.code, reading.samples) == (0, count) and reading.peak_kb < 100_000


def test_a_recording_that_shrinks_is_an_error(read, long_recording):
    shutil.copy(long_recording[0], "shrinks")
    reading = read("shrinks", "shrinks")
    assert reading.code == errno.EBADMSG and "shrank" in reading.message


@pytest.mark.parametrize("padding", [0, 100 << 20])
def test_a_binary_that_shrinks_does_no_harm(perch, read, programs, padding):
    program = Path(shutil.copy(programs / "faults", ".")).resolve()
    os.truncate(program, program.stat().st_size + padding)
    perch("record", *FAULTS, "--call-graph", "dwarf,4096", "--no-names", "-N", "--", program)
    before = read("perf.data", flags=LINES)
    assert read("perf.data", program, flags=LINES)[:5] == before[:5]


def test_lack_of_memory_is_an_error(use, recording):
    assert int(use("memory", recording)) > 0


def test_options_of_earlier_and_later_releases(use, recording):
    use("options", recording)


def test_threads_use_their_own_handles_side_by_side(use, recording):
    use("threads", recording)


def test_the_process_is_left_as_it_was(use, recording):
    os.mkdir("folder")
    shutil.copy(recording, "folder/data")
    use("process", "folder")
