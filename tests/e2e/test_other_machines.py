"""The CPUs and kernels of other machines, through their sysfs trees and the stand-in for a PMU."""

import os
import platform
import re
from pathlib import Path

import pytest

import sysfs
from counting import counts, dry_run, stored
from examples import counting, save
from harness import IS_ROOT, run
from perfdata import USUAL, Event, Feature, Field, Recording

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stand-in is for x86")

BUSY = "--", "sh", "-c", "i=0; while [ $i -lt 40000 ]; do i=$((i + 1)); done"
PRECISE = "a precise event (PEBS or IBS)"


@pytest.fixture
def on(build, monkeypatch, tmp_path):
    """The variables for a machine, with further ones for the stand-in."""
    def variables(machine, pmus=None, **settings):
        Path("opened").touch()
        Path("opened").chmod(0o666)
        return (sysfs.make(tmp_path / "sys", machine, pmus) | sysfs.stand_in(build, monkeypatch)
                | {"OPENED": "opened"} | settings)

    return variables


def opened():
    return {tuple(line.split()) for line in Path("opened").read_text().splitlines()}


@pytest.mark.parametrize("words, precision", [
    ("record", 3), ("record --call-graph fp", 3), ("record --call-graph lbr", 3), ("top", 3),
    ("record -g", 0), ("record --call-graph dwarf", 0), ("top -g", 0),
])
def test_the_default_event_is_not_precise_when_stacks_are_copied(perch, on, words, precision):
    command, *flags = words.split()
    result = perch(command, "--dry-run", *flags, "-p", os.getpid(), env=on("skx"))
    assert re.findall(r'"precise_ip": ?([1-3])', result.stdout) == ["3"] * bool(precision)
    assert '"cycles' in result.stdout and not result.stderr


@pytest.mark.parametrize("machine", ["skx", "amd"])
def test_flame_samples_cycles_without_precision(perch, on, machine):
    result = perch("flame", "-o", "out.html", *BUSY, env=on(machine, TICKING=1))
    assert {pmu for pmu, _, _ in opened()} == {"cpu"}
    assert PRECISE not in result.stderr


@pytest.mark.parametrize("machine, words, is_named", [
    ("skx", "record -g -e cycles:pp", True), ("skx", "record --call-graph dwarf -e cycles:P", True),
    ("skx", "record -e cycles/call-graph=dwarf/p", True), ("skx", "mem record -t load -g", True),
    ("amd", "record -g -e cycles:pp", True), ("amd", "mem record -g", True),
    ("skx", "record -g", False), ("skx", "record --call-graph fp -e cycles:pp", False),
    ("skx", "record -g -e cpu-clock:pp", False), ("big.little", "record -g -e cycles:pp", False),
])
def test_unwinding_precise_samples_is_named_as_a_cause(perch, on, machine, words, is_named):
    result = perch(*words.split(), "-F", "2000", *BUSY, env=on(machine, TICKING=1))
    assert (f"warning: {PRECISE}" in result.stderr) == is_named
    assert (PRECISE in perch("report", "--stdio").stdout) == is_named


@pytest.mark.parametrize("arch, precision, is_named",
                         [("x86_64", 2, True), ("x86_64", 0, False), ("aarch64", 2, False)])
def test_the_build_is_not_blamed_for_perfs_precise_samples(perch, arch, precision, is_named):
    data = Recording(Event("cycles", 0, 0, USUAL | Field.REGS_USER | Field.STACK_USER,
                           flags={"precise_ip": precision}, stack_size=8192,
                           user_registers=2**33 - 1 if arch == "aarch64" else 0xff0fff), arch=arch)
    data.sample(ip=0x1008, registers=[0x1008] * (33 if arch == "aarch64" else 20), stack=bytes(64))
    report = perch("report", "--stdio", "-i", save(data.file())).stdout
    [cause] = re.findall("truncated: (.*)", report)
    assert cause.startswith(PRECISE) == is_named
    assert report.count(PRECISE) == is_named


@pytest.mark.parametrize("words", [
    "-g -I", "-g -Ixmm0,xmm15,ax -e cycles:p",
    "--call-graph dwarf,65528 -I --user-regs -b -R -d -W",
    "-g -I -e {cycles,instructions,branches}:S", "-g -I -e cycles/max-stack=8000/",
])
def test_the_largest_sample_fits_in_a_record(perch, on, words):
    """Linux 6.12 adds the interrupt's registers after it has made the stack fill the record."""
    most = int(Path("/proc/sys/kernel/perf_event_max_stack").read_text())
    for event in dry_run(perch, *words.split(), command="record", env=on("skx")):
        fields = Field(event["sample_type"])
        rest = (8 + 8 * len(fields) + 16
                + 8 * (event.get("sample_max_stack") or most) + 8 * 8
                + 8 * event["sample_regs_user"].bit_count()
                + 8 * event["sample_regs_intr"].bit_count()
                + 8192 * (Field.RAW in fields) + 32 * 24 * (Field.BRANCH_STACK in fields)
                + 3 * 16 * (Field.READ in fields))
        assert 60000 < event["sample_stack_user"] + rest < 65536


def test_mem_record_keeps_its_latencies_on_amd(perch, on):
    perch("mem", "record", "true", env=on("amd"))
    [event] = stored()
    assert event["type"] == 11 and event["sample_type"] & Field.WEIGHT_STRUCT


@pytest.mark.parametrize("words", ["", "-e cycles:pp", "-e r76:p -c 100000", "-e rc1:P"])
def test_amd_is_precise_through_ibs(perch, on, words):
    perch("record", *words.split(), "true", env=on("amd"))
    assert {pmu for pmu, _, _ in opened()} == {"ibs_op"}


@pytest.mark.parametrize("words, settings, cause", [
    ("record -e cycles:ppp", {}, "at most 2"),
    ("record -e instructions:pp", {}, "only cycles, r76 and rc1"),
    ("record -e cycles:pp -c 100003", {}, "multiple of 16.*-c 100016"),
    ("mem record -c 100003", {}, "multiple of 16"),
    ("record -e cycles:upp", {}, "all code alike"),
    ("mem record --all-kernel", {}, "all code alike"),
    ("record -e cycles:pp -b", {}, "no branch stack"),
    ("record -e cycles:pp", {"KERNEL": 601}, "-a"),
    ("record -e cycles:pp", {"PARANOID": 2}, "cannot leave out kernel code.*root"),
    ("mem record", {"PARANOID": 2}, "cannot leave out kernel code.*root"),
])
def test_the_rule_of_ibs_that_was_broken_is_named(perch, on, words, settings, cause):
    message = perch.fails(*words.split(), "true", env=on("amd", **settings),
                          user="PARANOID" in settings)
    assert re.search(f"IBS.*{cause}", message) and "virtual" not in message


def test_an_ordinary_user_on_amd(perch, on):
    ibs = sysfs.IBS_OP | {"format": {"swfilt": "config2:0"}}
    env = on("amd", {"ibs_op": ibs}, PARANOID=2)
    perch("record", "true", env=env, user=True)
    assert [(event["type"], event["precise_ip"]) for event in stored()] == [(0, 0)]
    perch("mem", "record", "true", env=env, user=True)
    assert [(event["type"], event["exclude_kernel"]) for event in stored()] == [(11, 1)]


def kinds(machine):
    return [(name, str(pmu["cpus"])) for name, pmu in sysfs.MACHINES[machine].items()]


two_kinds = pytest.mark.parametrize("machine, kernel", [
    ("big.little", 510), ("big.little", 601), ("big.little", 612), ("apple", 601), ("apple", 612),
])
two_cpus = pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="there is one CPU")


@two_cpus
@two_kinds
@pytest.mark.parametrize("words", ["", "-g", "-e {cycles,instructions}:k"])
def test_cycles_are_sampled_on_each_kind_of_arm_core(perch, on, machine, kernel, words):
    result = perch("record", *words.split(), "true", env=on(machine, KERNEL=kernel))
    assert {(pmu, cpu) for pmu, config, cpu in opened() if config == "0"} == set(kinds(machine))
    assert {event["type"] for event in stored()} == {0}
    assert "cpu-clock" not in result.stderr


@two_kinds
def test_each_kind_of_arm_core_counts_a_thread_once(perch, on, machine, kernel):
    result = perch("stat", "-x,", "-e", "cycles:k,instructions", "true",
                   env=on(machine, KERNEL=kernel, TICKING=1))
    own = {"big.little": ["0x11", "0x8"], "apple": ["0x2", "0x8c"]}[machine]
    assert opened() == {(pmu, config, "-1") for pmu, _ in kinds(machine)
                        for config in (own if kernel < 606 else ["0", "0x1"])}
    assert [type(count) for count in counts(result.stderr).values()] == [float] * 4


@two_cpus
@pytest.mark.parametrize("machine", ["skx", "big.little"])
@pytest.mark.parametrize("words", ["", "-g", "-e cycles"])
def test_a_fall_to_the_timer_is_explained(perch, on, machine, words):
    result = perch("record", *words.split(), *BUSY, env=on(machine, NO_INTERRUPT=1, TICKING=1))
    cores = [name for name in sysfs.MACHINES[machine] if "intel" not in name]
    assert re.findall(r"cpu-clock is sampled .* PMU (\S+) refuses", result.stderr) == cores
    total = len(perch.samples("perf.data"))
    folded = perch("export", "--format", "folded", "--count").stdout
    assert sum(int(line.split()[-1]) for line in folded.splitlines()) == total > 0


@pytest.mark.parametrize("machine, line", [("amd", "AMD IBS"), ("apple", "hardware counters")])
def test_the_doctor_knows_other_cpus(perch, on, machine, line):
    assert re.search(f"^{line} +yes", perch("doctor", env=on(machine)).stdout, re.M)


@pytest.mark.parametrize("words", ["record true", "stat true", "record -g true", "doctor"])
@pytest.mark.parametrize("has_perfmon", [False, True])
def test_level_3_asks_for_cap_sys_admin(perch, on, words, has_perfmon):
    if has_perfmon and not IS_ROOT:
        pytest.skip("only root can give a capability")
    wrapper = ("setpriv --reuid 65534 --inh-caps +perfmon --ambient-caps +perfmon".split()
               * has_perfmon)
    result = run(*wrapper, perch, *words.split(), env=on("skx", PARANOID=3), user=not has_perfmon,
                 status=None)
    said = result.stderr + result.stdout.partition("kernel symbols")[0]
    assert "is 3" in said and "CAP_SYS_ADMIN" in said and "PERFMON" not in said


@pytest.mark.parametrize("mode", ["-o perf.data", "-z -o perf.data", "-o - > perf.data"])
def test_a_file_of_perf_7_draws_no_warning(perch, new_perf, mode):
    run("sh", "-c", f'"$0" record -N --no-bpf-event -e page-faults:u -c 1 {mode} true', new_perf)
    result = perch("report", "--header")
    assert not result.stderr
    lines = re.findall(r"^# +(?:e_machine|e_flags|cacheline size).*", result.stdout, re.M)
    assert len(lines) == 3
    assert set(lines) <= set(new_perf("report", "--header-only").stdout.splitlines())


@pytest.mark.parametrize("order", "<>")
def test_the_newest_features_and_records_are_known(perch, order):
    data = counting(order=order)
    data.features[Feature.PMU_CAPS + 1] = data.pack("II", 17, 0)
    data.features[Feature.PMU_CAPS + 2] = data.pack("II", 183, 5)
    for kind in 84, 85, 86:
        data.add(kind, bytes(528))
    result = perch("report", "--header", "-i", save(data.file()))
    assert "# e_machine : 183\n#   e_flags : 5\n" in result.stdout and not result.stderr


def test_memory_level_7_is_l0(perch):
    data = Recording(Event("loads", 4, fields=USUAL | Field.DATA_SRC))
    data.sample(data_source=2 | 2 << 5 | 7 << 33)
    assert "|LVL L0 hit|" in perch("script", "-F", "data_src", "-i", save(data.file())).stdout
