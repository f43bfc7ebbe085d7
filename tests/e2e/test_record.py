"""record: its targets, events and outputs, and how it starts and ends."""

import fcntl
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import termios
from pathlib import Path

import pytest

from harness import IS_ROOT, run, share, start
from recording import (
    PARANOIA, SERVANT, WORK, Control, busy_program, either_user, functions, inside, needs_root,
    needs_user, order, wait_for,
)

pytestmark = pytest.mark.threaded

# Names cost time, and have tests of their own.
RECORD = ("record", "-N", "--no-names")
CLOCK = ("-e", "cpu-clock")

TOUCHER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <signal.h>
#include <unistd.h>
int main(int count, char **words) {
    long pages = atol(words[1]), size = getpagesize();
    char *memory = mmap(0, pages * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * size, MADV_NOHUGEPAGE);
    printf("%lx\n", (long)memory);
    if (count > 2) kill(getppid(), SIGSTOP);
    for (long i = 0; i < pages; i++) memory[i * size] = 1;
    if (count > 2) kill(getppid(), SIGCONT);
}
"""


@pytest.fixture
def busy(build):
    return busy_program(build)


@pytest.fixture
def servant(build):
    return build(SERVANT, "-pthread", name="servant")


def summary(result):
    return int(re.search(r"^perch: wrote .*: (\d+) samples?, ", result.stderr, re.M)[1])


def identities(samples):
    return [(s.comm, s.tid, s.time, s.period, s.event, s.frames[0].dso) for s in samples]


@either_user
def test_the_known_profile(perch, truth, user):
    result = perch("record", "--call-graph", "dwarf", "-F", 1000, truth(), user=user)
    samples = perch.samples("perf.data")
    assert len(samples) == summary(result) > 500
    assert share(samples, lambda sample: "heavy" in sample.symbols) == pytest.approx(75, abs=4)
    assert share(samples, lambda sample: "main" in sample.symbols) > 98
    assert os.stat("perf.data").st_mode & 0o777 == 0o600
    restricted = (user or not IS_ROOT) and PARANOIA == 2
    assert result.stderr.count("kernel code is left out") == restricted
    assert samples[0].event.endswith(":u") == restricted


@pytest.mark.parametrize(
    "flags",
    [
        "", "-z", "-c 500000", "--call-graph fp", "--call-graph dwarf,1024 -z3", "--per-thread",
        "-k realtime --sample-cpu", "--no-buildid-mmap", "-e page-faults/period=1/ -d",
        "-e {task-clock,page-faults}:S", "--switch-events", "--all-cgroups",
    ],
)
def test_perf_reads_the_same_samples(perch, perf, busy, flags):
    perch(*RECORD, *CLOCK, *flags.split(), busy, 40)
    words = "-F", "comm,tid,time,period,event,ip,sym,dso", "--ns", "--no-inline"
    ours, theirs = (tool.samples("perf.data", *words) for tool in (perch, perf))
    assert identities(ours) == identities(theirs)
    leaves = [sum(s.symbols[0] == "work" for s in samples) for samples in (ours, theirs)]
    assert leaves[0] == leaves[1] > 10


def test_the_header_describes_the_machine_as_perfs_does(perch, perf):
    wanted = r"# (hostname|os rel|arch|nrcpus|cpuid|total mem|sibling|CPU \d|node\d+ cpu| L\d|mem)"

    def description(tool):
        tool("record", "-N", "--no-bpf-event", "-o", "perf.data", *CLOCK, "true")
        lines = perf("report", "--header-only", "-I").stdout.splitlines()
        return sorted(line for line in lines if re.match(wanted, line))

    assert description(perch) == description(perf)


def test_build_ids_reach_files_pipes_and_the_cache(perch, perf, busy):
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", busy).stdout)[1]
    cached = Path.home() / ".debug" / ".build-id" / build_id[:2] / build_id[2:] / "elf"
    piped = perch(*RECORD, "--no-buildid-mmap", "-o", "-", busy, 20, text=False).stdout
    assert bytes.fromhex(build_id) in piped
    assert not cached.exists()
    perch("record", "--all-user", busy, 20)
    assert f"{build_id} {busy}" in perf("buildid-list").stdout
    assert cached.read_bytes() == busy.read_bytes()


def test_page_faults_have_their_addresses(perch, build):
    result = perch(*RECORD, "-e", "page-faults", "-c", 1, "-d", build(TOUCHER), 300)
    touched = {int(result.stdout, 16) + i * resource.getpagesize() for i in range(300)}
    assert touched <= {int(word, 16) for word in perch("script", "-F", "addr").stdout.split()}


@needs_root
def test_tracepoints_are_exact_and_filtered(perch, perf, truth):
    event = "-e", "syscalls:sys_enter_getppid"
    assert summary(perch(*RECORD, *event, "--exclude-perf", truth(), "calls", 1234)) == 1234
    assert perf("script").stdout.count("syscalls:sys_enter_getppid") == 1234
    assert summary(perch(*RECORD, *event, "--filter", "common_pid == 1", truth(), "calls")) == 0
    assert "no field 'nonsense'" in perch.fails(*RECORD, *event, "--filter=nonsense > 1", "true")


def test_lost_samples_add_up(perch, build):
    """The program stops the recorder while it faults."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 0):
        pytest.skip("this kernel does not count the last losses")
    result = perch(*RECORD, "-e", "page-faults:u", "-c", 1, "-m", 1, build(TOUCHER), 5000, "stop")
    lost = int(re.search(r"lost: (\d+)", result.stderr)[1])
    assert lost > 4000 and 5000 <= lost + summary(result) < 5500
    assert f"{100 * lost / (lost + summary(result)):.1f}% lost" in result.stderr


def test_a_rate_above_the_limit(perch):
    assert "perf_event_max_sample_rate" in perch(*RECORD, "-F", 10**9, "true").stderr
    assert "-F max" in perch.fails(*RECORD, "-F", 10**9, "--strict-freq", "true")
    assert "max_sample_rate" not in perch(*RECORD, "-F", "max", "true").stderr


def test_dry_run_runs_nothing(perch):
    event = json.loads(perch("record", "--dry-run", "-e", "page-faults", "touch", "x").stdout)
    assert (event["type"], os.listdir()) == (1, [])


@pytest.mark.parametrize("flags, follows", [([], True), (["-i"], False)])
def test_children_are_followed(perch, busy, flags, follows):
    perch(*RECORD, *flags, "sh", "-c", f"{busy} 30; true")
    assert ("work" in functions(perch.samples("perf.data"))) == follows


@either_user
@pytest.mark.parametrize("flag", ["-p", "-t"])
def test_attaching(perch, perf, servant, flag, user):
    control = Control()
    with start(servant, stdin=subprocess.PIPE, user=user) as target:
        pid = target.stdout.readline().strip()
        with perch.start(*RECORD, "-g", control.flag, flag, pid, user=user) as recorder:
            control("ping")
            order(target, "1t")
            target.stdin.close()
            assert recorder.wait() == 0
    for tool in perch, perf:
        samples = tool.samples("perf.data")
        assert {sample.comm for sample in samples} == {"servant"}
        assert {"first", "main"} <= functions(samples)
        assert ("threaded" in functions(samples)) == (flag == "-p")


def test_attaching_while_threads_come_and_go(perch, build):
    churn = WORK + """
    DEFINE_WORK(brief)
    static void *thread_run(void *unused) { brief(1); return NULL; }
    int main(void) {
        puts(""), fflush(stdout);
        for (pthread_t threads[8];;) {
            for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, thread_run, NULL);
            for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
        }
    }"""
    with start(build(churn, "-pthread")) as target:
        target.stdout.readline()
        perch(*RECORD, "-p", target.pid, "sleep", 0.3)
        assert target.poll() is None
    assert "brief" in functions(perch.samples("perf.data"))


def test_control_and_delay(perch, servant):
    control = Control()
    with perch.start(*RECORD, "-D", -1, control.flag, servant, stdin=subprocess.PIPE) as recorder:
        pid = int(recorder.stdout.readline())
        order(recorder, "1")
        control("enable")
        order(recorder, "2")
        control("disable\r")
        control("nonsense")
        order(recorder, "3")
        control("stop")
        assert recorder.wait() == 0
        assert "'nonsense' is no control command" in recorder.stderr.read()
    assert not Path(f"/proc/{pid}").exists()
    assert functions(perch.samples("perf.data")) & {"first", "second", "third"} == {"second"}


def test_a_delay_skips_the_start(perch, busy):
    assert summary(perch(*RECORD, "-D", 100000, busy, 20)) == 0
    perch(*RECORD, "-D", 10, busy, 300)
    assert "work" in functions(perch.samples("perf.data"))


def test_the_commands_end_passes_through(perch):
    perch(*RECORD, "sh", "-c", "exit 42", status=42)
    perch(*RECORD, "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
    assert perch(*RECORD, "-q", "true").stderr == ""


def test_the_command_inherits_nothing_of_perchs(perch):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1000))

    for probe in (
        ["grep", "-hE", "^Sig(Blk|Ign)|open files", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        expected = run(*probe, preexec_fn=prepare).stdout
        assert perch(*RECORD, "-g", *probe, preexec_fn=prepare).stdout == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_recording_and_the_command(perch, servant, number):
    with perch.start(*RECORD, servant, stdin=subprocess.PIPE) as recorder:
        pid = int(recorder.stdout.readline())
        order(recorder, "1")
        recorder.send_signal(number)
        assert recorder.wait() == -number
        assert not Path(f"/proc/{pid}").exists()
    result = perch("script")
    assert " first+" in result.stdout and result.stderr == ""


def test_ctrl_c_on_a_terminal_reaches_the_command_once(perch):
    script = "trap 'echo caught; sleep 0.1; exit 7' INT; echo ready; while :; do :; done"
    keyboard, terminal = os.openpty()
    with perch.start(
        *RECORD, "sh", "-c", script, stdin=terminal,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as recorder:
        recorder.stdout.readline()
        os.write(keyboard, b"\x03")
        assert (recorder.wait(), recorder.stdout.read()) == (7, "caught\n")
        assert "wrote perf.data" in recorder.stderr.read()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    "words, message",
    [
        ("no-such-command", "command not found"),
        ("/etc/passwd", "Permission denied"),
        ("-e no-such-event true", "no-such-event"),
        ("-e duration_time true", "perch stat"),
        ("--no-such-flag true", "--no-such-flag"),
        ("--setup-filter=pin true", "perch does not have"),
        ("-o /no/such/folder true", "cannot write /no/such/folder"),
        ("-p 2147483647", "no running process"),
        ("-t x", "no thread id"),
        ("-F 0 true", "from 1 to"),
        ("-F 10 -c 10 true", "use one of them"),
        ("--call-graph guess true", "fp, dwarf"),
        ("--call-graph dwarf,70000 true", "65528"),
        ("-g -m 4 true", "too small for stacks"),
        ("-k sundial true", "monotonic"),
        ("--switch-output=3 true", "neither signal"),
        ("--switch-output -o - true", "no file"),
        ("--control fifo:absent true", "mkfifo"),
        ("--control fd:99 true", "no open descriptor"),
    ],
)
def test_a_failed_start_leaves_all_as_it_was(perch, words, message):
    Path("perf.data").write_text("earlier")
    words = re.sub(r"(\S+)$", r"\1 -- true" if words[:2] in ("-p", "-t") else r"-- \1", words)
    assert message in perch.fails("record", *words.split())
    assert os.listdir() == ["perf.data"] and Path("perf.data").read_text() == "earlier"


def test_an_earlier_file_is_kept(perch):
    Path("perf.data").write_text("earlier")
    perch(*RECORD, "true")
    assert Path("perf.data.old").read_text() == "earlier"


@needs_user
def test_refusals_name_cause_and_remedy(perch):
    def forbid_locking():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))

    if PARANOIA == 2:
        assert "perf_event_paranoid is 2" in perch.fails(
            *RECORD, "-e", "cpu-clock:k", "touch", "ran", user=True
        )
    if PARANOIA >= 0:
        assert "ulimit -l" in perch.fails(
            *RECORD, "-m", "64M", "touch", "ran", user=True, preexec_fn=forbid_locking
        )
    if IS_ROOT:
        with start("sleep", 100) as target:
            assert "another user" in perch.fails(*RECORD, "-p", target.pid, user=True)
    assert os.listdir() == []


@pytest.mark.parametrize("event, cause", [
    ("-e mem:0x1001/8:w", "divides the address"),
    ("--per-thread -e cpu-clock/inherit/", "cannot follow children"),
])
def test_what_the_kernel_calls_invalid_is_explained(perch, event, cause):
    assert cause in perch.fails(*RECORD, *event.split(), "true")


@pytest.mark.parametrize("event, flags", [
    pytest.param("syscalls:sys_enter_getppid", [], marks=needs_root), ("page-faults:u", ["-P"])])
def test_a_period_holds_for_events_that_the_kernel_raises(perch, build, event, flags):
    program = build("#include <stdlib.h>\n#include <unistd.h>\n"
                    "int main(void) { volatile char *at = malloc(10 << 20);"
                    "for (int i = 0; i < 2000; i++) at[i * 4096] = getppid(); }")
    perch(*RECORD, "--per-thread", "-e", event, "-c", 100, *flags, program)
    assert perch("script", "-F", "period").stdout.split() in (["100"] * 20, ["100"] * 21)


@needs_root
def test_a_program_that_changes_its_user_is_named(perch, build):
    program = Path(shutil.copy(build("int main(void) {}"), "changer")).absolute()
    path = {"PATH": f"/nowhere:{program.parent}"}
    assert "its user" not in perch("stat", "changer", user=True, env=path).stderr
    program.chmod(0o4755)
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("the folder for tests is mounted nosuid")
    assert "changer changes its user" in perch("stat", "changer", user=True, env=path).stderr
    assert "its user" not in perch("stat", program).stderr
    assert "its user" not in run("setpriv", "--no-new-privs", perch, "stat", program,
                                 user=True).stderr
    program.write_text("#!/bin/sh\n")
    assert "its user" not in perch("stat", program, user=True).stderr


def test_a_link_to_a_file_that_is_yet_to_be_made(perch):
    os.mkdir("big")
    os.symlink("real.data", "big/link")
    os.symlink("big/link", "link")
    perch.fails(*RECORD, *CLOCK, "-o", "link", "./missing")
    assert os.listdir("big") == ["link"]
    perch(*RECORD, *CLOCK, "-o", "link", "true")
    assert Path("big/real.data").read_bytes()[:9] == b"PERFILE2" + bytes([104])


def test_a_link_to_a_nameless_file_stays_a_link(perch):
    os.symlink("/proc/self/fd/1", "link")
    with tempfile.TemporaryFile() as output:
        perch(*RECORD, *CLOCK, "-o", "link", "true", stdout=output)
        assert output.read(8) == b"PERFILE2"
    assert os.path.islink("link")


@pytest.mark.parametrize("flags", [[], ["-z"], ["-g"]])
def test_a_pipe_carries_only_the_recording(perch, perf, busy, flags):
    result = perch(*RECORD, *flags, "-o", "-", "sh", "-c", f"echo noise; {busy} 30", text=False)
    assert result.stderr.count(b"noise") == 1
    for tool in perch, perf:
        assert b" work+" in tool("script", "-i", "-", input=result.stdout, text=False).stdout


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_a_closed_pipe_ends_the_recording(perch, busy, flags):
    with perch.start(*RECORD, *flags, "-o", "-", busy, 100000, text=False) as recorder:
        recorder.stdout.read(8)
        recorder.stdout.close()
        assert recorder.wait() == 1
        assert b"was reading it has ended" in recorder.stderr.read()


@pytest.mark.parametrize("flags", [[], ["-z"], ["-g"], ["-g", "-z"]])
def test_a_killed_recorder_leaves_its_samples(perch, servant, flags):
    def is_on_disk():
        return " first+" in perch("script", status=None).stdout

    with perch.start(*RECORD, *flags, servant, stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        order(recorder, "1")
        wait_for(is_on_disk)
        recorder.kill()
    samples = inside(perch.samples("perf.data"), "first")
    assert samples and ("main" in samples[0].symbols) == ("-g" in flags)
    assert str(servant) in perch("buildid-list").stdout


@needs_root
@pytest.mark.parametrize("flags", ["", "-g -F 4000"])
def test_a_full_disk_leaves_a_readable_file(perch, busy, flags):
    script = f"""mount -t tmpfs -o size=16k none small || exit 77
        {perch} record -N {flags} -o small/perf.data {busy} 100000
        status=$?; cp small/perf.data .; exit $status"""
    os.mkdir("small")
    result = run("unshare", "--mount", "sh", "-c", script, status=None)
    if result.returncode == 77 or "unshare:" in result.stderr:
        pytest.skip("cannot mount here")
    assert result.returncode == 1 and "No space left" in result.stderr
    assert "the records so far were kept in small/perf.data" in result.stderr
    assert len(inside(perch.samples("perf.data"), "work")) > 20


@pytest.mark.parametrize("flags", [[], ["-g", "-F", 4000]])
def test_max_size(perch, perf, busy, flags):
    result = perch(*RECORD, *flags, "--max-size", "20K", busy, 100000)
    assert "--max-size" in result.stderr
    assert 20 << 10 <= os.path.getsize("perf.data") < 100 << 10
    assert len(perf.samples("perf.data")) == summary(result)


def switched():
    return sorted(Path().glob("perf.data." + "[0-9]" * 16))


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_each_switched_file_stands_alone(perch, perf, servant, flags):
    words = *RECORD, *flags, "--switch-output", "sh", "-c", f"{servant}; true"
    with perch.start(*words, stdin=subprocess.PIPE) as recorder:
        recorder.stdout.readline()
        order(recorder, "1")
        recorder.send_signal(signal.SIGUSR2)
        wait_for(switched)
        order(recorder, "2")
        recorder.stdin.close()
        assert recorder.wait() == 0
    assert len(os.listdir()) == 2
    for tool in perch, perf:
        found = [functions(tool.samples(path)) & {"first", "second"} for path in switched()]
        assert found == [{"first"}, {"second"}]


def test_switching_by_size_keeps_the_latest_files(perch, busy):
    result = perch(*RECORD, "--switch-output=4K", "--switch-max-files=2", busy, 600)
    written = re.findall(r"wrote (\S+):", result.stderr)
    assert len(written) > 2 and sorted(os.listdir()) == written[-2:]


@pytest.mark.parametrize("flags", [[], ["-g", "-F", 4000]])
def test_overwrite_keeps_the_latest_samples(perch, perf, servant, flags):
    perch(*RECORD, *flags, "--overwrite", "--per-thread", "-m", "4K", servant, input="1\n2\n2\n")
    for tool in perch, perf:
        assert functions(tool.samples("perf.data")) & {"first", "second"} == {"second"}
