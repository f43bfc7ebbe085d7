"""What the system's manuals allow, and this machine seldom does."""

import fcntl
import os
import select
import struct
import termios
import time
from pathlib import Path

import pytest

import sysfs
from counting import dry_run
from harness import WORKLOADS

PARANOIA = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def waiting_bytes(pipe):
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]


def test_input_from_a_pipe_that_does_not_block(perch, faults):
    data = faults().read_bytes()
    source, sink = os.pipe()
    os.set_blocking(source, False)
    with perch.start("script", "-f", "-i", "-", stdin=source) as process:
        os.close(source)
        with open(sink, "wb") as pipe:
            os.write(sink, data[:8])
            while waiting_bytes(sink) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.05)
            pipe.write(data[8:])
        assert process.communicate()[0] == perch("script", "-f", "-i", faults()).stdout


def test_output_to_a_pipe_that_does_not_block(perch, faults):
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    size = fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, 4096)
    expected = perch("script", "-f", "-i", faults(), text=False).stdout
    assert len(expected) > size
    with perch.start("script", "-f", "-i", faults(), stdout=sink) as process:
        os.close(sink)
        select.select([source], [], [])
        time.sleep(0.05)
        with open(source, "rb") as pipe:
            assert pipe.read() == expected
        assert process.wait() == 0


def test_an_empty_tmpdir_counts_as_none(perch, faults):
    result = perch("script", "-f", "-i", "-", input=faults().read_bytes(), text=False,
                   env={"TMPDIR": ""}, user=True)
    assert result.stdout


@pytest.fixture
def old_kernel(build, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
    return {"LD_PRELOAD": build(WORKLOADS / "old_kernel.c", "-shared", "-fPIC", name="old.so")}


@pytest.mark.parametrize("flags", [[], ["-g"], ["-W"], ["--buildid-mmap"]])
def test_an_old_kernel_records_and_keeps_a_weak_group(perch, old_kernel, flags):
    perch("record", "-e", "{page-faults,cs}:uW", "-c", 1, *flags, "--", "true", env=old_kernel)
    assert perch("evlist", "-g").stdout.startswith("{page-faults")
    assert perch.samples("perf.data")


@pytest.mark.parametrize("flag, release", [
    ("--all-cgroups", "5.7"), ("--data-page-size", "5.11"), ("--code-page-size", "5.11"),
])
def test_a_flag_that_is_newer_than_the_kernel_is_named(perch, old_kernel, flag, release):
    message = perch.fails("record", "-e", "page-faults", flag, "--", "true", env=old_kernel)
    assert f"{flag} needs Linux {release}, and this is 4.19.0" in message


@pytest.mark.skipif(PARANOIA != 2, reason="only this level allows events but not these addresses")
def test_physical_addresses_need_privilege(perch):
    message = perch.fails("record", "-e", "page-faults", "--phys-data", "--", "true", user=True)
    assert "is 2, which forbids sampling physical addresses" in message


def test_an_arm_cpu_is_known_while_the_first_is_offline(perch, tmp_path):
    env = sysfs.make(tmp_path / "sys", "", {
        "armv8_pmuv3": {"type": 8, "cpus": "0-1", "format": {"event": "config:0-15"}}})
    sysfs.write(Path(env["SYSFS_PATH"]) / "devices/system/cpu", {
        "online": "1", "cpu1/regs/identification": {"midr_el1": "0x00000000410fd083"}})
    sysfs.write(tmp_path / "tables", {
        "mapfile.csv": "0x00000000410fd080,v1,a72,core",
        "a72": {"a.json": '[{"EventName": "mine", "EventCode": "7"}]'}})
    env |= {"PERF_CPUID": "", "PERCH_EVENTS_PATH": tmp_path / "tables"}
    assert dry_run(perch, "-e", "mine", env=env)[0]["config"] == 7
