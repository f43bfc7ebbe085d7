"""ftrace, kmem, timechart, lock report and kvm, against perf and programs of known behaviour."""

import re

import pytest

from guest import ROOT
from harness import parse_script
from kernel_tables import charted, kmem_rows, kvm_rows, perf_turns, switched_turns

READS = "dd if=/dev/zero of=/dev/null count=25 status=none"
TRACING = "/sys/kernel/tracing"
STATE = f"""(cd {TRACING}; ls instances; grep -r . current_tracer tracing_on tracing_thresh \\
    tracing_cpumask max_graph_depth set_ftrace_* set_graph_* options)"""
# What another user of ftrace might have left.
DISTURB = f"""cd {TRACING}; echo vfs_write >set_graph_function; echo 7 >max_graph_depth
    echo 0 >options/funcgraph-irqs; echo 'vfs_open p9_client_rpc' >set_ftrace_filter
    echo 1 >tracing_cpumask; echo 1 >set_ftrace_pid"""
CALM = f"""cd {TRACING}; echo 0 >max_graph_depth; echo 1 >options/funcgraph-irqs
    echo 3 >tracing_cpumask; for file in set_graph_function set_ftrace_filter set_ftrace_pid
    do echo >$file; done"""


def test_ftrace_shows_each_call_as_perf_does(x86):
    for flags, pattern in [
        ("-T vfs_read", r"dd-\d+ +\[00\d\] +[\d.]+: vfs_read <-ksys_read$"),
        ("-G vfs_read --graph-opts depth=2,noirqs", r"^ \d\) .* us +\|    read_zero\(\);$"),
    ]:
        for tool in "perch", "perf":
            output = x86(f"{tool} ftrace {flags} {READS}").stdout
            assert output.startswith("# tracer: function")
            assert len(re.findall(pattern.replace("dd-", "-"), output, re.M)) == 25, output
    listed = [x86(f"{tool} ftrace -F 'vfs_re*'").stdout for tool in ("perch", "perf")]
    assert "vfs_read\n" in listed[0] and listed[0] == listed[1]


def test_ftrace_follows_children_only_if_asked(x86):
    for flag, count in ("", 0), ("--inherit", 25), ("-a", 25):
        output = x86(f"perch ftrace {flag} -T read_zero sh -c '{READS}; exit 3'", status=3).stdout
        assert output.count(": read_zero <-") == count
    output = x86(f"perch ftrace -D 60000 -T read_zero {READS}").stdout
    assert "read_zero" not in output
    output = x86(f"perch ftrace -C 1 -T read_zero sh -c 'taskset 1 {READS}; taskset 2 {READS}'")
    assert re.findall(r"\[(\d+)\].*: read_zero <-", output.stdout) == ["001"] * 25


def test_ftrace_times_calls_of_a_known_length(x86):
    """Each sleep takes at least 140 ms, which is above the bound of 131,072 microseconds."""
    naps = "--inherit sh -c 'for i in 1 2 3; do usleep 140000; done'"
    output = x86(f"perch ftrace latency -T do_nanosleep {naps}").stdout
    counts = [int(count) for count in re.findall(r"\| +(\d+) \|", output)]
    assert len(counts) == 22 and sum(counts[18:]) == 3 and not any(counts[:18]), output
    assert int(re.search(r"min time: +(\d+)", output)[1]) >= 139000
    theirs = x86(f"perf ftrace latency -T vfs_read {READS}").stdout
    assert [line[:17].split() for line in output.splitlines()[:23]] == [
        line[:17].split() for line in theirs.splitlines()[:23]]
    output = x86(f"perch ftrace latency --bucket-range 100000 --max-latency 100000 -b "
                 f"-T do_nanosleep --hide-empty {naps}").stdout
    assert re.findall(r"^ +(.*?) \| +(\d+) \|", output, re.M) == [("100.00 - ...  ms", "3")]
    output = x86(f"perch ftrace profile -G do_nanosleep --graph-opts thresh=100000 {naps}").stdout
    total, mean, longest, count = map(float, re.search(r"(.*) do_nanosleep", output)[1].split())
    assert count == 3 and 139000 <= mean <= longest and total == pytest.approx(3 * mean, abs=0.01)
    output = x86(f"perch ftrace profile -s name -T vfs_read -T read_zero {READS}").stdout
    assert [line.split()[3:] for line in output.splitlines()[1:]] == [
        ["25", "read_zero"], ["25", "vfs_read"]]


def test_ftrace_leaves_out_and_adds_what_perf_does(x86):
    for flags, pattern, count in [
        ("-T vfs_read -T read_zero -N 'vfs_*'", r": (?:vfs_read|read_zero) <-", 25),
        ("-G vfs_read -g read_zero --graph-opts depth=2", r"\| +(?:vfs_read|read_zero)\(", 25),
        ("-T read_zero --func-opts call-graph", r"=> ksys_read", 25),
        ("-T read_zero --func-opts irq-info", r"\] [.\w]{5} +[\d.]+: read_zero", 25),
    ]:
        for tool in "perch", "perf":
            output = x86(f"{tool} ftrace {flags} {READS}").stdout
            assert len(re.findall(pattern, output)) == count, (tool, flags, output)


def test_ftrace_attaches_to_a_running_process(x86):
    for flag in "-p", "--tid":
        output = x86(f"""rm -f out; sh -c 'until [ -s out ]; do sleep 0.1; done; sleep 0.5
            exec {READS}' & perch ftrace -T read_zero {flag} $! >out; cat out""").stdout
        assert output.count(": read_zero <-") == 25


def test_ftrace_explains_bad_input(x86):
    for words, cause in [
        ("-T vfs_read:traceoff", "no pattern"), ("--graph-opts deep", "deep"),
        ("latency", "with -T"), ("latency -T vfs_read --min-latency 5", "--bucket-range"),
        ("profile -s size", "total, avg"),
    ]:
        assert cause in x86(f"perch ftrace {words} true", status=1).stderr


def test_ftrace_tells_of_lost_events(x86):
    result = x86("perch ftrace profile -m 4K -T read_zero -- sh -c 'kill -STOP $PPID; "
                 "(sleep 3; kill -CONT $PPID) & exec dd if=/dev/zero of=/dev/null count=5000'")
    assert "events were lost" in result.stderr


@pytest.fixture(params=["instance", "top level"])
def disturbed(x86, request):
    """The state of ftrace. An older kernel's lack of instances is made by hiding their folder."""
    hides = request.param == "top level"
    x86(DISTURB + f"\nmount -t tmpfs -o ro none {TRACING}/instances" * hides)
    yield x86(STATE).stdout
    x86(CALM + f"\numount {TRACING}/instances" * hides)


def test_ftrace_leaves_all_as_it_was(x86, disturbed):
    flags = "-G vfs_read -N 'irq*' -m 2M --graph-opts depth=2,nosleep-time,verbose"
    assert x86(f"perch ftrace {flags} {READS}").stdout.count("read_zero();") == 25
    assert x86(STATE).stdout == disturbed
    assert "no function" in x86(f"perch ftrace {flags} -G nonsense true", status=1).stderr
    assert x86(STATE).stdout == disturbed
    for signal in "TERM", "KILL":
        x86(f"""rm -f out; setsid perch ftrace {flags} >out & until [ -s out ]; do sleep 0.1; done
            ! perch ftrace -T vfs_read true 2>refusal; grep -q 'another perch' refusal
            kill -{signal} -$!; wait $! || true; while pidof perch; do sleep 0.1; done""")
        assert x86(STATE).stdout == disturbed, signal


def test_ftrace_spares_another_tracer(x86):
    x86(f"cd {TRACING}; echo vfs_write >set_ftrace_filter; echo function_graph >current_tracer")
    try:
        before = x86(STATE).stdout
        assert "something else" in x86("perch ftrace -G vfs_read true", status=1).stderr
        assert x86(STATE).stdout == before
    finally:
        x86(f"cd {TRACING}; echo nop >current_tracer; echo >set_ftrace_filter")


@pytest.mark.parametrize("recorder", ["perch", "perf"])
def test_kmem_equals_perfs(x86, recorder):
    x86(f"{recorder} kmem --slab --page record -- {READS}")
    ours, theirs = (
        x86(f"{tool} kmem --slab --caller --page stat").stdout for tool in ("perch", "perf"))
    totals = [re.findall(r"^Total (?:bytes [ra]|allocation|free req).*", text, re.M)
              for text in (ours, theirs)]
    assert len(totals[0]) == 5 and totals[0] == totals[1]
    slabs = [sorted(row[:4] for row in kmem_rows(text) if "/" in row[1]) for text in (ours, theirs)]
    assert slabs[0] and slabs[0] == slabs[1]
    assert re.search(r"MOVABLE \| HUM\|C\|Z +\| do_anonymous_page\+", ours)


def test_timechart_has_the_true_turns(x86):
    x86("perch timechart record -g -- sh -c 'sleep 0.1; ls /proc >/dev/null'")
    x86("perch timechart -o /share/ours.svg; perf timechart -o /share/theirs.svg")
    ours = charted(x86.share / "ours.svg")
    turns = {(tid, time) for tid, _, kind, time in ours if kind == "running"}
    theirs = perf_turns(x86.share / "theirs.svg")
    true = switched_turns(x86("perf script -G --ns -F cpu,time,event,trace").stdout)
    # The last turn of each CPU has no switch to end it.
    assert true <= turns and len(turns - true) <= 2
    assert len(theirs & true) > max(5, len(theirs) / 2)
    assert "do_nanosleep" in (x86.share / "ours.svg").read_text()
    x86(f"perch timechart record -I {READS}; perch timechart -p dd -o /share/ours.svg")
    writes = re.findall(r"dd write .* fd=1 .* bytes=(\d+)", (x86.share / "ours.svg").read_text())
    assert sum(map(int, writes)) == 25 * 512


def test_lock_report_and_cgroups(x86):
    locks = x86.compile(ROOT / "tests/workloads/locks.c")
    job = f"sh -c 'echo $$ >/sys/fs/cgroup/job/cgroup.procs; exec {locks} kernel 40'"
    x86(f"mkdir /sys/fs/cgroup/job; perch lock record -- {job}")
    ours, theirs = (
        sorted(x86(f"{tool} lock report -t -F acquired,wait_total 2>&1 | cut -c21-").stdout.split())
        for tool in ("perch", "perf"))
    assert len(ours) > 3 and ours == theirs
    table = x86(f"perch lock con -ab -q --lock-cgroup -G job -F contended -- {job}").stderr
    assert re.fullmatch(r" +\d+   /job\n", table)
    x86("rmdir /sys/fs/cgroup/job")


@pytest.fixture(scope="module")
def hypervisor(x86):
    """QEMU emulates AMD's extensions, so the guest can run a guest of its own."""
    x86("cd /lib/modules/*/kernel; for name in virt/lib/irqbypass arch/x86/kvm/kvm "
        "drivers/crypto/ccp/ccp arch/x86/kvm/kvm-amd; do "
        "[ ! -e $name.ko* ] || insmod $name.ko*; done")
    return x86.compile(ROOT / "tests/workloads/hypervisor.c")


def test_kvm_stat_counts_a_known_guest(x86, hypervisor):
    x86(f"perch kvm stat record {hypervisor}")
    for event, known in [
        ("vmexit", {"io": 50}),
        ("ioport", {"0x10:POUT": 30, "0x20:PIN": 20}),
        ("mmio", {"0x8000:W": 10, "0x8000:R": 5}),
    ]:
        ours, theirs = (kvm_rows(x86(f"{tool} kvm stat report --event {event}").stderr)
                        for tool in ("perch", "perf"))
        assert ours == theirs and {name: int(ours[name][0]) for name in known} == known


def test_kvm_record_names_a_guests_code(x86, hypervisor):
    x86("printf '0000000000000001 T _text\\n0000000000000002 T guest_code\\n' >symbols; "
        f"perch kvm --guestkallsyms symbols record -e cpu-clock -F 1000 {hypervisor} spin")
    assert re.search(r"\[guest.kernel.kallsyms\] +\[g\] guest_code", x86("perch kvm report").stdout)
    samples = parse_script(x86("perch script -i perf.data.guest").stdout)
    count = sum(sample.symbols == ["guest_code"] for sample in samples)
    theirs = x86("perf kvm --guestkallsyms symbols report -n --stdio -s sym").stdout
    assert int(re.search(r"(\d+) +\[g\] guest_code", theirs)[1]) == count


def test_kvm_top_shows_only_a_guests_code(x86, hypervisor):
    shown = x86(f"""printf '0000000000000001 T _text\\n0000000000000002 T guest_code\\n' >symbols
        perch kvm --guestkallsyms symbols top -e cpu-clock -F 200 >out &
        for i in $(seq 100); do grep -q guest_code out || {hypervisor} spin; done
        kill $!; cat out""").stdout
    assert re.search(r"\[guest.kernel.kallsyms\] +\[g\] guest_code", shown)
    assert not re.search(r"\[[k.]\]", shown)


def test_ftrace_takes_its_rarer_flags_as_perf_does(x86):
    def outputs(flags):
        return [x86(f"{tool} ftrace {flags}").stdout for tool in ("perch", "perf")]

    for flags, count in ("-v -m 2M --inherit", 25), ("", 0):
        ours, theirs = outputs(f"-t function -T read_zero {flags} sh -c '{READS}; true'")
        assert ours.count(": read_zero <-") == theirs.count(": read_zero <-") == count
    ours, theirs = ([line.split("|")[0].split() for line in output.splitlines()[1:22]]
                    for output in outputs(f"latency -n -T read_zero {READS}"))
    assert ours == theirs and ours[0][-1] == "ns"


def test_kvm_events_count_on_the_chosen_sides(x86):
    for command in "record", "stat":
        for flags, excluded in ("", ["host"]), ("--host", []), ("--host --no-guest", ["guest"]):
            output = x86(f"perch kvm {flags} {command} --dry-run -e cpu-clock true").stdout
            assert re.findall(r'"exclude_(host|guest)": 1', output) == excluded, output


def test_kvm_record_keeps_the_guests_mappings(x86):
    listed = x86("""for pid in 10 20; do mkdir -p guests/$pid/proc
        echo 'ffffffff81000000 T _text' >guests/$pid/proc/kallsyms
        echo 'disk 4096 0 - Live 0xffffffffc0000000' >guests/$pid/proc/modules; done
        perch kvm --guestmount guests record -e cpu-clock:u true
        perch script -i perf.data.guest --show-mmap-events""").stdout
    assert re.findall(r"MMAP (\d+)/0: .* (\S+)$", listed, re.M) == [
        (pid, name) for pid in ("10", "20")
        for name in ("[disk]", f"[guest.kernel.kallsyms.{pid}]_text")]
