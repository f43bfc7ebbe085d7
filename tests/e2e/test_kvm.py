"""kvm, and the names of guests' code, on made recordings, against perf."""

import re
from pathlib import Path

import pytest

from harness import Program, parse_report, parse_script, run
from kernel_events import guest_exits, names
from kernel_tables import kvm_rows
from perfdata import KERNEL, USER, Feature, Recording
from scheduling import KERNEL_START, Tracepoints

GUEST_KERNEL, GUEST_USER = 4, 5
MODULE = 0xFFFFFFFFC0000000


@pytest.fixture(scope="module")
def exits(tmp_path_factory):
    path = tmp_path_factory.mktemp("kvm") / "perf.data"
    path.write_bytes(guest_exits().file())
    return path


@pytest.mark.parametrize("flags", [
    "", "-k time", "-k max_t", "-k min_t -p 20", "--event mmio -k mean_t",
    "--event ioport -k time", "--event msr -k time",
])
def test_exits_equal_perfs(perch, new_perf, exits, flags):
    ours, theirs = (tool("kvm", "-i", exits, "stat", "report", "--stdio", *flags.split()).stderr
                    for tool in (perch, new_perf))
    assert len(kvm_rows(ours)) == 6 and ours == theirs


def test_one_virtual_cpu_is_chosen(perch, new_perf, exits):
    """perf then gives every row the shortest time 0."""
    ours, theirs = (kvm_rows(tool("kvm", "-i", exits, "stat", "report", "--stdio", "--vcpu", "1")
                             .stderr) for tool in (perch, new_perf))
    assert [row[:3] + row[4:] for row in ours.values()] == [
        row[:3] + row[4:] for row in theirs.values()]
    assert len(ours) == 6 and all(float(row[3][:-2]) >= 1 for row in ours.values())


def test_arm64_exits_are_named_by_their_class(perch):
    text = (f'"%s: HSR_EC: 0x%04x (%s), PC: 0", __print_symbolic(REC->ret, '
            f'{names({0: "IRQ", 2: "TRAP"})}), REC->esr_ec, '
            f'__print_symbolic(REC->esr_ec, {names({0: "UNKNOWN", 1: "WFx"})})')
    data = Tracepoints("kvm", {"kvm_entry": [("unsigned long", "vcpu_pc", "Q")],
                               "kvm_exit": [("int", "ret", "i"), ("unsigned int", "esr_ec", "I")]},
                       texts={"kvm_exit": text}, arch="aarch64")
    for time, reason in enumerate([(0, 0), (2, 1), (0, 0), (2, 1)], 1):
        data.fire("kvm_exit", *reason, pid=5, time=10_000 * time)
        data.fire("kvm_entry", 0, pid=5, time=11_000 * time)
    Path("perf.data.guest").write_bytes(data.file())
    rows = kvm_rows(perch("kvm", "stat", "report").stderr)
    assert {name: (row[0], row[5]) for name, row in rows.items()} == {
        "WFx": ("2", "3.00us"), "IRQ": ("1", "3.00us")}
    assert "does not number" in perch.fails("kvm", "stat", "report", "--vcpu", "0")
    assert "no kvm:kvm_pio" in perch.fails("kvm", "stat", "report", "--event", "ioport")


def guest_files(folder, function):
    folder.mkdir(parents=True)
    (folder / "kallsyms").write_text(
        f"{KERNEL_START:x} T _text\n{KERNEL_START + 0x100:x} T {function}\n"
        f"{KERNEL_START + 0x200:x} T _etext\n{MODULE:x} t {function}_of_disk\t[disk]\n"
        f"{MODULE + 0x100:x} t disk_end\t[disk]\n")
    (folder / "modules").write_text(f"disk 4096 0 - Live {MODULE:#x}\n")


@pytest.fixture
def samples():
    """Two guests. The host's kernel lies at the same addresses as theirs."""
    data = Recording()
    data.features[Feature.NRCPUS] = data.pack("II", 1, 1)
    data.mmap(-1, KERNEL_START, 1 << 20, "[kernel.kallsyms]_text", KERNEL_START, KERNEL)
    data.mmap(0, MODULE, 4096, "[disk]", 0, GUEST_KERNEL)
    data.mmap(0, KERNEL_START, 1 << 20, "[guest.kernel.kallsyms]_text", KERNEL_START, GUEST_KERNEL)
    for pid, mode, address, count in [
        (10, GUEST_KERNEL, KERNEL_START + 0x110, 8), (10, GUEST_KERNEL, MODULE + 8, 5),
        (20, GUEST_KERNEL, KERNEL_START + 0x110, 4), (20, GUEST_USER, 0x1000, 3),
        (10, KERNEL, KERNEL_START + 0x110, 2), (10, USER, 0x1000, 1),
    ]:
        for time in range(count):
            data.sample(pid=pid, misc=mode, ip=address, time=1 + time)
    for name in "guest", "kvm", "host":
        Path(f"perf.data.{name}").write_bytes(data.file())
    guest_files(Path("guests/10/proc"), "first")
    guest_files(Path("guests/20/proc"), "second")
    return data


ONE_GUEST = "--guestkallsyms guests/10/proc/kallsyms --guestmodules guests/10/proc/modules"


def rows(tool, flags):
    output = tool("kvm", *flags.split(), "report", "--stdio", "-n", "-s", "dso,sym").stdout
    [table] = parse_report(output)
    return [(row["Overhead"], row["Samples"], row["Shared Object"], row["Symbol"])
            for row in table.rows]


def test_a_guest_has_perfs_names(perch, new_perf, samples):
    ours = rows(perch, ONE_GUEST)
    assert ours[0] == (60, 12, "[guest.kernel.kallsyms]", "[g] first")
    assert [row[1:] for row in ours] == [row[1:] for row in rows(new_perf, ONE_GUEST)]


def test_each_mounted_guest_has_its_own_names(perch, samples):
    assert rows(perch, "--guestmount guests") == [
        (40, 8, "[guest.kernel.kallsyms.10]", "[g] first"), (25, 5, "[disk]", "[g] first_of_disk"),
        (20, 4, "[guest.kernel.kallsyms.20]", "[g] second"),
        (15, 3, "[unknown]", "[u] 0x0000000000001000")]


def test_copies_may_have_other_line_ends(perch, samples):
    clean = rows(perch, ONE_GUEST)
    for path in Path("guests/10/proc").iterdir():
        path.write_bytes(b"\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert rows(perch, ONE_GUEST) == clean


def test_the_sides_are_chosen_and_marked(perch, samples):
    for flags, marks in ("", "gu"), ("--host", ".gku"), ("--host --no-guest", ".k"):
        assert "".join(sorted({row[3][1] for row in rows(perch, flags)})) == marks
    output = perch("report", "-i", "perf.data.kvm").stdout
    assert "[g] 0x" in output and "give --guestkallsyms" in output
    assert "frame pointers" not in output


def test_script_names_guests_as_perf_does(perch, new_perf, samples):
    ours, theirs = (
        sorted(re.findall(r"\w+ first.*", tool(
            "script", "-i", "perf.data.kvm", *ONE_GUEST.split(), "-F", "ip,sym,symoff,dso"
        ).stdout)) for tool in (perch, new_perf))
    assert len(ours) == 17 and ours == theirs


def test_an_image_is_moved_to_where_the_guest_had_it(perch, build):
    image = build("void _text(void) {} void idle(void) {} int main() {}", "-O0", "-no-pie")
    text, idle = (int(re.search(rf"(\w+) T {name}$", run("nm", image).stdout, re.M)[1], 16)
                  for name in ("_text", "idle"))
    data = Recording()
    data.mmap(0, KERNEL_START, 1 << 20, "[guest.kernel.kallsyms]_text", KERNEL_START, GUEST_KERNEL)
    data.sample(pid=10, misc=GUEST_KERNEL, ip=KERNEL_START + idle - text, time=5)
    Path("perf.data").write_bytes(data.file())
    [sample] = parse_script(perch("script", "--guestvmlinux", image).stdout)
    assert sample.symbols == ["idle"]


def test_guest_code_may_be_the_hosts(perch, build):
    program = build("void idle(void) {} int main() {}", "-O0", "-no-pie")
    idle = int(re.search(r"(\w+) T idle$", run("nm", program).stdout, re.M)[1], 16)
    data = Recording()
    data.mmap2(10, 0x400000, 0x10000, str(program))
    for mode in GUEST_KERNEL, GUEST_USER:
        data.sample(pid=10, misc=mode, ip=idle, time=5)
    Path("perf.data").write_bytes(data.file())
    for flags, name in ((), "[unknown]"), (("--guest-code",), "idle"):
        assert [each.symbols for each in perch.samples("perf.data", *flags)] == [[name]] * 2


def test_bad_input_is_explained(perch, samples):
    assert "--guestkallsyms: cannot read" in perch.fails("kvm", "--guestkallsyms=none", "report")
    Path("hidden").write_text("These are no symbols.\n")
    assert "as its root" in perch("kvm", "--guestkallsyms=hidden", "report").stderr
    assert "vmexit" in perch.fails("kvm", "stat", "report", "--event", "exit")
    assert "does not have" in perch.fails("kvm", "stat", "live")


def test_build_ids_are_listed_as_by_perf(perch, new_perf):
    for flags, name in ([], "guest"), (["--host"], "kvm"):
        data = Recording()
        data.build_id(f"/bin/{name}", bytes([1] * 20))
        data.build_id("[guest.kernel.kallsyms]", bytes([2] * 20), GUEST_KERNEL)
        data.sample()
        Path(f"perf.data.{name}").write_bytes(data.file())
        ours, theirs = (tool("kvm", *flags, "buildid-list").stdout for tool in (perch, new_perf))
        assert ours == theirs and f" /bin/{name}\n" in ours and "[guest." in ours


@pytest.mark.parametrize("flags", ["", "perf.data.host perf.data.kvm"])
def test_diff_compares_the_guests_as_perf_does(as_perf: Program, new_perf: Program,
                                               samples: Recording, flags: str) -> None:
    for time in range(1, 11):
        samples.sample(pid=10, misc=GUEST_KERNEL, ip=MODULE + 8, time=time)
    Path("perf.data.kvm" if flags else "perf.data.guest").write_bytes(samples.file())
    ours, theirs = (sorted(line.split() for line in tool(
        "kvm", *ONE_GUEST.split(), "diff", "--percentage", "relative", *flags.split()
    ).stdout.splitlines() if "[g]" in line) for tool in (as_perf, new_perf))
    assert ours == theirs and ["25.00%", "+25.00%", "[disk]", "[g]", "first_of_disk"] in ours
