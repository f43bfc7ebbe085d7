"""evlist, report --header, -D and --stats, tracepoint fields and version, mostly against perf."""

import itertools
import random
import re

import pytest

import examples
from examples import save
from perfdata import Event, Feature, Recording

SHARED = "quipper-hybrid_topology", "quipper-intel_pt-4.14", "quipper-lost_samples-4.4"


def comparable(output):
    """Without what differs between versions of perf: the meanings after numbers, and zeros."""
    output = re.sub(r"(?<=[0-9a-f]) \((PERF_[A-Z_]+|[a-z]+)\)(?=,)", "", output)
    output = re.sub(r"\b(type|config)( =|:) 0, ", "", output)
    skipped = "# missing features", "# Tip", "# cpu pmu capabilities: not"
    return [line for line in output.splitlines() if not line.startswith(skipped)]


def test_every_header_feature_is_shown_as_perf_shows_it(perch, perf):
    command = "report", "--header-only", "-I", "-i"
    expected = comparable(perf(*command, save(examples.every_feature().file())).stdout)
    assert len(expected) > 40
    for order in "<>":
        output = perch(*command, save(examples.every_feature(order).file())).stdout
        assert comparable(output)[2:] == expected[2:]  # after the file's date


@pytest.mark.parametrize("order", "<>")
def test_the_features_that_perf_may_be_built_without(perch, order):
    data = examples.counting(order=order)
    program = data.pack("IIQ", 80, 8, 0) + data.pack("II56x16s8x", 1, 31, b"filter")
    data.features[Feature.BPF_PROG_INFO] = data.counted([program, program])
    data.features[Feature.BPF_BTF] = data.counted([data.pack("II3x", 5, 3)])
    data.features[Feature.STAT] = b""
    output = perch("report", "--header-only", "-I", "-i", save(data.file())).stdout
    assert "# bpf_prog_info 31: filter\n" * 2 + "# btf info of id 5\n" in output
    assert "# contains stat data\n" in output


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize(
    "command",
    ["report --header-only", "report --header-only -I", "evlist", "evlist -v", "evlist -F",
     "evlist -g"],
)
def test_public_headers_are_shown_as_perf_shows_them(perch, perf, corpus, name, command):
    words = *command.split(), "-f", "-i", corpus / f"{name}.data"
    assert comparable(perch(*words).stdout) == comparable(perf(*words).stdout)


def test_events_without_names_are_named_as_perf_names_them(perch, perf):
    events = [Event(type=0, config=config) for config in range(10)]
    events += [Event(type=1, config=config) for config in range(10)]
    events += [Event(type=3, config=config) for config in (0, 0x10000, 0x102, 0x10203, 0x10005)]
    events += [Event(type=4, config=0x1A8), Event(type=5, bp_type=3, config1=0x1000)]
    names = "exclude_user exclude_kernel exclude_hv exclude_host exclude_guest precise_ip".split()
    for values in itertools.product([0, 1], repeat=len(names)):
        events.append(Event(type=0, flags=dict(zip(names, values), sample_id_all=1)))
    data = Recording(*events)
    data.sample()
    path = save(data.file())
    assert perch("evlist", "-i", path).stdout == perf("evlist", "-i", path).stdout


@pytest.mark.parametrize(
    "name, events",
    [("simpleperf-perf_with_add_counter", ["cpu-cycles", "instructions"]),
     ("quipper-piped.target.throttled-3.4", ["cycles"]),
     ("lpd-sleep.compressed2.pipe", ["cycles:P"])],
)
def test_names_from_other_places(perch, corpus, name, events):
    result = perch("evlist", "-f", "-i", corpus / f"{name}.data")
    assert (result.stdout.split(), result.stderr) == (events, "")


def test_records_are_dumped_as_perf_dumps_them(perch, perf):
    record = "record", "-N", "-e", "page-faults:u", "-gd", "--switch-events", "-o", "perf.data"
    perf(*record, "sh", "-c", "ls; ls")

    def lines(program):
        kinds = "MMAP|COMM|FORK|EXIT|SWITCH|SAMPLE"
        wanted = rf"^\d+ 0x\w+ \[0x\w+\]: PERF_RECORD_(?:{kinds}).*|^\.{{5}} +\d+: \w+$"
        return sorted(re.findall(wanted, program("report", "-D").stdout, re.M))

    expected = lines(perf)
    assert len(expected) > 30 and lines(perch) == expected
    assert perch("script", "-D").stdout == perch("report", "-D").stdout


def test_every_sample_field_is_dumped(perch):
    data = Recording(examples.random_event(random.Random(1), "all"))
    data.events[0].fields = 2**24 - 1
    data.sample(
        counts=[77], registers=[1, 2, 3], interrupt_registers=[4, 5], stack=bytes(16), weight=6,
        data_source=7, transaction=8, physical=9, cgroup=10, page_sizes=(11, 12), aux=bytes(24),
    )
    output = perch("report", "-D", "-i", save(data.file())).stdout
    for text in (
        "value 000000000000004d", "r3    0x0000000000000003", "r2    0x0000000000000005",
        "ustack: size 16", "weight: 6", "data_src: 0x7", "transaction: 0x8", "phys_addr: 0x9",
        "cgroup: 10", "data page size: 11", "code page size: 12", "aux: size 24",
    ):
        assert text in output


def test_stats_count_as_perf_does(perch, perf, corpus):
    words = "report", "--stats", "-f", "-i", corpus / "quipper-lost_samples-4.4.data"
    assert perch(*words).stdout.split() == perf(*words).stdout.split()


def trace(perch, data):
    result = perch("script", "-F", "event,trace", "-i", save(data.file()))
    return result.stdout.strip(), result.stderr


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("long_size", [4, 8])
def test_tracepoint_fields(perch, order, long_size):
    data = examples.tracepoint(order=order, long_size=long_size)
    assert trace(perch, data) == ("test:demo: comm=sh count=-5 path=/etc state=S|D (3)", "")
    fields = perch("evlist", "--trace-fields", "-i", "in.data").stdout
    assert fields == "test:demo: trace_fields: comm,count,path,state\n"


def test_public_tracepoints_are_shown_as_perf_shows_them(perch, perf, corpus):
    # The copy has smaller attributes, without which perf 6.1 refuses it.
    original = corpus / "tracepoints-perf.data"
    perch("repair", "-f", "-i", original, "-o", "copy")
    words = "script", "-f", "-F", "trace:event,trace", "-i"
    expected = perf(*words, "copy").stdout.split()
    assert "prev_state=S" in expected and perch(*words, original).stdout.split() == expected


@pytest.mark.parametrize(
    "text",
    [
        '"%d", REC->count / 0',
        '"%d", 7 % (REC->count + 5)',
        '"%s", __print_flags(REC->state, "|", { 1 / 0, "S" })',
        '"%d", REC->comm[REC->count]',
        '"%s", __print_hex(REC->comm, 2000000000)',
        '"%s", __print_array(REC->comm, REC->count, 8)',
        '"%999999999d", REC->count',
        '"%*d", 2000000000, REC->count',
        '"%d", REC->absent',
        '"%s", unknown_helper(REC->count)',
        '"%d", ' + "(" * 60000 + "1",
        '"unfinished',
    ],
    ids=lambda text: text[:40],
)
def test_a_hostile_print_format_gives_the_plain_fields(perch, text):
    output, errors = trace(perch, examples.tracepoint(text))
    assert (output, errors) == ("test:demo: comm=sh count=-5 path=/etc state=0x3", "")


def test_fields_outside_the_sample_are_not_read(perch):
    output, errors = trace(perch, examples.tracepoint(edit=("offset:16", "offset:2000000000")))
    assert output == "test:demo:" and "tracepoint demo is damaged" in errors
    open_ended = examples.tracepoint(edit=("offset:8;\tsize:8", "offset:60000;\tsize:0"))
    assert "comm= count=-5" in trace(perch, open_ended)[0]
    assert "path= state" in trace(perch, examples.tracepoint(path_at=0xFFF0))[0]
    short = examples.tracepoint(edit=("offset:20;\tsize:4", "offset:20;\tsize:2"), path_at=0xFFF0)
    assert "tracepoint demo is damaged" in trace(perch, short)[1]


def test_version_lists_the_libraries(perch):
    output = perch("version", "--build-options").stdout
    assert output.startswith(perch("version").stdout) and output == perch("-vv").stdout
    assert re.search(r"^ +libzstd: \[ on  \]  # \d", output, re.M)
