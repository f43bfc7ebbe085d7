"""inject, repair and buildid-list, and through them the writer."""

import os
import random
import re
import resource
import struct
import time
from pathlib import Path

import pytest

import examples
from examples import save
from harness import run
from perfdata import Feature, Recording, Tool

RECORD = "record", "-q", "-N", "-e", "page-faults:u", "-c", "1"
PERIODS = [str(number) for number in range(1000, 1040)]


def periods(program, path, **options):
    output = program("script", "-F", "period", "-i", path, text=False, **options).stdout
    return output.decode().split()


def section(contents, at):
    offset, size = struct.unpack_from("<QQ", contents, at)
    return contents[offset:offset + size]


def build_ids(program, *words):
    lines = program("buildid-list", *words).stdout.splitlines()
    return {line[41:]: line[:40].strip() for line in lines}


def build_id_of(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


@pytest.mark.parametrize("seed", range(8))
def test_records_pass_through_unchanged_from_either_byte_order(perch, seed):
    expected = examples.random_recording(random.Random(seed))
    for order in "<>":
        data = examples.random_recording(random.Random(seed), order)
        piped = perch("inject", input=data.pipe() if seed % 2 else data.file(), text=False).stdout
        perch("inject", "-o", "out.data", input=piped, text=False)
        assert section(Path("out.data").read_bytes(), 40) == b"".join(expected.records)
        listings = [perch("evlist", "-v", "-i", path).stdout for path in
                    ("out.data", save(expected.file()))]
        assert listings[0] == listings[1].replace("size: 128", "size: 104")


def test_perf_reads_random_samples_the_same_after_a_copy(perch, perf):
    fields = "script", "-F", "comm,tid,time,event,ip", "--ns", "-i"
    expected = perf(*fields, save(examples.random_recording(random.Random(1)).file())).stdout
    perch("repair", "-i", save(examples.random_recording(random.Random(1), ">").file()), "-o", "b")
    assert expected and perf(*fields, "b").stdout == expected


@pytest.fixture(scope="module")
def program(build):
    return build("char a[1 << 16]; int main(void) { return ((volatile char *)a)[9999]++; }")


@pytest.mark.parametrize("source", ["-", "in.data"])
@pytest.mark.parametrize("target", ["-", "out.data"])
def test_inject_adds_build_ids_that_perf_reads(perch, perf, program, source, target):
    piped = perf(*RECORD, "-B", "-o", source, program, text=False).stdout
    result = perch("inject", "-b", "-i", source, "-o", target, input=piped, text=False)
    if source == "-":
        save(piped)
    if target == "-":
        save(result.stdout, "out.data")
        identity = bytes.fromhex(build_id_of(program))
        assert identity in result.stdout and identity not in piped
        dump = perch("report", "-D", "-i", "out.data").stdout
        start, length = re.search(rf"\[(\w+)\((\w+)\).*r-xp {program}", dump).groups()
        before = dump[:dump.index(f"BUILD_ID {identity.hex()}")]
        addresses = re.findall(r"SAMPLE\(.*: (0x\w+) period", before)
        assert addresses and not any(0 <= int(a, 16) - int(start, 16) < int(length, 16)
                                     for a in addresses)
    for reader in perch, perf:
        assert build_ids(reader, "-i", "out.data")[str(program)] == build_id_of(program)
    fields = "script", "-F", "comm,tid,time,event,ip,sym,dso", "-i"
    assert perf(*fields, "out.data").stdout == perf(*fields, "in.data").stdout


def test_only_buildid_all_lists_what_was_not_hit(perch, program):
    data = Recording()
    data.mmap2(1, 0x10000, 0x10000, str(program))
    data.mmap2(1, 0x20000, 0x10000, "/bin/sh")
    data.sample(time=1, ip=0x11000)
    perch("inject", "-b", "-i", save(data.pipe()), "-o", "hit")
    perch("inject", "--buildid-all", "-i", "in.data", "-o", "all")
    hit = {str(program): build_id_of(program)}
    assert build_ids(perch, "-i", "hit") == build_ids(perch, "-H", "-i", "all") == hit
    assert build_ids(perch, "-i", "all") == hit | {"/bin/sh": build_id_of("/bin/sh")}


@pytest.mark.parametrize("flag", ["-b", "--buildid-all"])
def test_an_mmap2_with_a_build_id_is_passed_on(perch, perf, program, flag):
    piped = perf(*RECORD, "--buildid-mmap", "-o", "-", program, text=False).stdout
    save(perch("inject", flag, input=piped, text=False).stdout, "out.data")
    for reader in perch, perf:
        output = reader("script", "--show-mmap-events", "-i", "out.data").stdout
        assert f"<{build_id_of(program)}>]: r-xp {program}" in output
        assert re.search(rf" main\+0x\w+ \({program}\)", output)


def test_buildid_list_of_a_binary_and_the_kernel(perch, perf, program):
    assert perch("buildid-list", "-i", program).stdout == build_id_of(program) + "\n"
    assert perch("buildid-list", "-k").stdout == perf("buildid-list", "-k").stdout


def test_buildid_list_agrees_with_perf(perch, perf, corpus):
    words = "-f", "-i", corpus / "quipper-callgraph-3.8.data"
    assert set(build_ids(perch, *words).values()) == set(build_ids(perf, *words).values())


def broken_input(kind):
    data = examples.counting(order=">" if kind == "big-endian" else "<")
    if kind == "folder":
        samples, data.records = data.records[2:], data.records[:2]
        data.folder("in.data", [samples[1::2], samples[::2]])
        return "in.data"
    if kind == "compressed":
        data.compress(Tool.COMPRESSED2, piece=99)
    if kind == "damaged":
        data.records.insert(20, b"\xff" * 50)
        data.records[9:9] = data.frame(200, bytes(8)), data.frame(9, data.words([100]))
    return save(data.pipe() + b"\x09\0\0" if kind == "pipe" else data.file(finished=False))


@pytest.mark.parametrize("kind", "killed big-endian folder compressed damaged pipe".split())
def test_perf_reads_what_repair_writes(perch, perf, kind):
    result = perch("repair", "-i", broken_input(kind), "-o", "whole")
    assert "wrote 40 samples to whole" in result.stderr
    assert periods(perf, "whole") == PERIODS
    assert not perch("script", "-F", "period", "-i", "whole").stderr
    assert Path("whole").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flags", [[], ["-z"]])
def test_repair_of_a_perf_that_was_killed(perch, perf, flags):
    work = "sh", "-c", "for i in $(seq 20000); do /bin/true; done"
    with perf.start(*RECORD, *flags, "-m", "4", "-o", "perf.data", *work) as recorder:
        while not os.path.exists("perf.data") or os.path.getsize("perf.data") < 100_000:
            assert recorder.poll() is None
            time.sleep(0.01)
    assert "not finished" in perch("repair", "-o", "whole").stderr
    expected = periods(perch, "perf.data")
    assert len(expected) > 100 and periods(perf, "whole") == expected


def test_perf_reads_tracepoints_whose_formats_were_lost(perch, perf):
    save(examples.tracepoint().file(finished=False))
    assert "formats of the tracepoints" in perch("repair", "-i", "in.data", "-o", "whole").stderr
    for reader in perf, perch:
        assert "[format lost]" in reader("script", "-i", "whole").stdout


def test_the_index_of_trace_data_stays_right(perch):
    data = examples.counting()
    for size in 24, 100_000, 8:
        data.trace(bytes([size % 251]) * size)
        data.sample(time=size)
    data.features = {}
    perch("repair", "-i", save(data.pipe()), "-o", "whole")
    contents = Path("whole").read_bytes()
    offset, size, bitmap = struct.unpack_from("<QQ16xQ", contents, 40)
    assert bitmap == 1 << Feature.EVENT_DESC | 1 << Feature.AUXTRACE
    count, *entries = struct.unpack("<7Q", section(contents, offset + size + 16))
    assert count == 3 and entries[1::2] == [48] * 3
    found = [struct.unpack_from("<I4xQ", contents, at) for at in entries[::2]]
    assert found == [(Tool.AUXTRACE, size) for size in (24, 100_000, 8)]


def test_perf_decodes_a_trace_the_same_after_a_copy(perch, perf, corpus):
    name = "quipper-intel_pt-4.14"

    def output(path):
        return perf("script", "-f", "--ns", "--itrace=i10us", "-i", path).stdout

    perch("repair", "-f", "-i", corpus / f"{name}.data", "-o", "whole")
    assert output("whole") == output(corpus / f"{name}.data") != ""


@pytest.mark.parametrize("command", ["repair", "inject"])
def test_the_input_is_never_changed(perch, command):
    contents = examples.counting().file(finished=False)
    os.link(save(contents), "hard")
    os.symlink("in.data", "soft")
    for output in "in.data", "./in.data", "hard", "soft":
        assert "recording itself" in perch.fails(command, "-i", "in.data", "-o", output)
    with open("in.data", "r+b") as file:
        assert "itself" in perch.fails(command, "-i", "-", "-o", "in.data", stdin=file)
        assert "itself" in perch.fails(command, "-i", "in.data", "-o", "-", stdout=file)
    save(b"earlier", "out")
    perch(command, "-i", save(contents, "out.old"), "-o", "out")
    assert Path("in.data").read_bytes() == Path("out.old").read_bytes() == contents
    examples.counting().folder("folder", [[]])
    assert "recording itself" in perch.fails(command, "-i", "folder", "-o", "folder/data.0")


def test_an_output_that_fails_is_explained_and_spares_the_earlier_file(perch):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    save(examples.counting().file())
    save(b"earlier", "out")
    assert "make room" in perch.fails("repair", "-i", "in.data", "-o", "out", preexec_fn=limit)
    assert Path("out").read_bytes() == b"earlier" and sorted(os.listdir()) == ["in.data", "out"]
    assert "No space left" in perch.fails("inject", "-i", "in.data", "-o", "/dev/full")
    reading, writing = os.pipe()
    os.close(reading)
    assert "has ended" in perch.fails("inject", "-i", "in.data", stdout=writing)
    os.close(writing)
    assert "-o" in perch.fails("repair", "-i", "in.data")
