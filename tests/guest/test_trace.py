"""trace on whole machines, whose kernels have no strings in their tracepoints."""

import re

import pytest

from guest import ROOT
from traces import lacking, parse, texts

IN_CGROUP = ("sh -c 'mkdir -p /sys/fs/cgroup/a; echo $$ > /sys/fs/cgroup/a/cgroup.procs; "
             "exec truth calls 7'")


def test_bpf_gives_every_detail(machine):
    calls = machine.compile(ROOT / "tests/workloads/calls.c", "-w")
    output = machine(f"mkdir HERE; cd HERE; perch trace {calls} variety").stderr
    assert "perch: " not in output and lacking(output.replace("/tmp/HERE", "/HERE")) == []


def test_without_bpf_it_says_that_strings_are_lacking(machine):
    result = machine("perch trace --no-bpf -e openat truth calls 1")
    assert "no strings" in result.stderr and "flags: RDONLY|CLOEXEC) = 3" in result.stderr


def test_without_btf_it_says_so(machine):
    result = machine("unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; "
                     "perch trace -e getppid truth calls 2'")
    assert "CONFIG_DEBUG_INFO_BTF" in result.stderr and len(texts(result)) == 2


@pytest.mark.parametrize("flags, expected", [
    ("-a", 2107), ("-a --no-bpf", 2107), ("-C 3", 2000), ("-G a", 7), ("-G a --no-bpf", 7),
])
def test_whole_cpus_and_cgroups(machine, flags, expected):
    result = machine(f"""mkdir -p /sys/fs/cgroup/a; cat > work <<'END'
taskset -c 0 truth calls 100; taskset -c 3 truth calls 2000; taskset -c 1 {IN_CGROUP}
END
perch trace {flags} -e getppid sh work""")
    assert sum(line.comm == "truth" for line in parse(result.stderr)) == expected


@pytest.mark.parametrize("way", ["", "--no-bpf"])
def test_bare_trace_sees_all_but_itself(machine, way):
    lines = parse(machine(f"""rm -f out; perch trace {way} -o out &
until [ -e out ]; do sleep 1; done
truth calls 30; kill $!; wait $!; cat out""").stdout)
    assert sum(line.comm == "truth" and "getppid" in line.text for line in lines) == 30
    assert "perch" not in {line.comm for line in lines}


def test_tasks_are_found_from_a_pid_namespace(machine):
    lines = parse(machine("unshare -pf --mount-proc perch trace -e getppid truth calls 3").stderr)
    assert len(lines) == 3 and lines[0].text == "getppid() = 1"


def test_msrs_go_by_name_with_a_kernel_stack(x86):
    words = "perch trace -v -e 'msr:*_msr/max-stack=32/' --filter"
    said = x86(f"{words}='msr>=IA32_U_CET && msr<=IA32_INT_SSP_TAB' -a true").stderr
    assert len(re.findall(r"\(msr>=0x6a0 && msr<=0x6a8\) && \(common_pid != \d+\)", said)) >= 2
    result = x86(f"while :; do truth calls 1; sleep 1; done >/dev/null 2>&1 & "
                 f"{words}=msr==FS_BASE --max-events 5; kill $!")
    assert [text[:text.index(", val: ")][-17:] for text in texts(result)] == [
        "_msr(msr: FS_BASE"] * 5
    assert len(re.findall(r"FS_BASE.*\n {39}\w+ \(\[kernel", result.stderr)) == 5


def test_an_unknown_msr_gets_the_nearest_ones(x86):
    said = x86("perch trace -e msr:write_msr --filter msr==FS_BAS", status=1).stderr
    assert "did you mean FS_BASE" in said
