"""Where names come from. Most tests ask about chosen addresses, through a made-up recording."""

import os
import re
import shutil
import socket
import sys
import time
from functools import partial
from mmap import PROT_EXEC, PROT_READ
from pathlib import Path

import pytest

import probes
from harness import IS_ROOT, NOBODY, run, start
from perfdata import Recording
from probes import BASE, PID, kernel_mapping, mapping, sample

UNKNOWN = "[unknown]"
KERNEL = 0xFFFFFFFF81000000
PROGRAM = """
__attribute__((noinline)) static int hidden(int x) { return x * x + 3; }
int main(int count, char **words) { return hidden(count) + 1; }
"""
REBUILT = PROGRAM.replace("hidden", "impostor").replace("3", "4")


def ask(program, records, *flags, release=None, hostname=None, fields="ip,sym", **options):
    """What `script` prints after each sample's address, and its warnings."""
    path = probes.write(Path("probes.data"), records, release, hostname)
    result = program("script", "-i", path, "-F", fields, *flags, **options)
    answers = [line.split(None, 1)[1].strip() for line in result.stdout.splitlines()]
    return answers, result.stderr.splitlines()


def source_lines(perch, records, *flags):
    path = probes.write(Path("probes.data"), records)
    output = perch("script", "-i", path, "-F", "ip,srcline", *flags).stdout
    return re.findall(r"\w+\.\w+:\d+", output)


def code_sections(binary):
    """The name, address, file offset and size of each."""
    found = re.findall(r"\] (\S+) +PROGBITS +(\w+) (\w+) (\w+) \w+ +AX",
                       run("readelf", "-SW", binary).stdout)
    return [(name, *(int(number, 16) for number in numbers)) for name, *numbers in found]


def place(sections, address):
    return next(BASE + address - at + offset for _, at, offset, size in sections
                if at <= address < at + size)


def addresses(binary):
    found = re.findall(r"^(\w+) [tT] (\S+)", run("nm", binary).stdout, re.M)
    return {name: int(address, 16) for address, name in found}


def build_id(binary):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", binary).stdout)[1]


class Subject:
    """A copy of PROGRAM, and a recording with a sample in its static function."""

    def __init__(self, original, folder):
        self.original = original
        self.path = Path(shutil.copy(original, folder / "program"))
        self.address = place(code_sections(original), addresses(original)["hidden"])
        self.id = build_id(original)
        self.records = [mapping(self.path, build_id=self.id), sample(self.address)]

    def split(self, debug, *flags):
        debug.parent.mkdir(parents=True, exist_ok=True)
        run("objcopy", "--only-keep-debug", *flags, self.original, debug)
        run("strip", self.path)
        return debug


@pytest.fixture
def subject(build, tmp_path):
    return Subject(build(PROGRAM), tmp_path)


LINKS = {
    "bfd": ("gcc",),
    "ibt": ("gcc", "-fcf-protection", "-Wl,-z,ibtplt"),
    "gold": ("gcc", "-fuse-ld=gold"),
    "lld": ("gcc", "-fuse-ld=lld"),
    "no-pie": ("gcc", "-no-pie"),
    "aarch64": ("aarch64-linux-gnu-gcc",),
    "aarch64-bti": ("aarch64-linux-gnu-gcc", "-no-pie", "-Wl,-z,force-bti,-z,pac-plt"),
}


@pytest.mark.parametrize("link", LINKS)
def test_functions_and_plt_entries_are_those_of_binutils(perch, truth, link):
    compiler, *flags = LINKS[link]
    binary = truth(*flags, compiler=compiler)
    sections, expected = code_sections(binary), {}
    for address, size, name in re.findall(r"^(\w+) (\w+) [tT] (\S+)",
                                          run("nm", "-S", binary).stdout, re.M):
        expected[int(address, 16)] = expected[int(address, 16) + int(size, 16) - 1] = name
    listing = run(compiler.replace("gcc", "objdump"), "-d", binary).stdout
    stubs = re.findall(r"^(\w+) <(\w+@plt)>:", listing, re.M)
    assert len(stubs) > 5 and "heavy" in expected.values()
    expected.update({int(address, 16) + step: name for address, name in stubs for step in (0, 7)})
    records = [mapping(binary)] + [sample(place(sections, address)) for address in expected]
    assert ask(perch, records) == (list(expected.values()), [])


def test_aliases_are_chosen_as_perf_does(perch, perf, truth):
    libc = Path(run("gcc", "-print-file-name=libc.so.6").stdout.strip()).resolve()
    for binary in libc, truth("-static"):
        offset, size = next(row[2:] for row in code_sections(binary) if row[0] == ".text")
        records = [mapping(binary)] + [sample(BASE + offset + at) for at in range(0, size, 208)]
        names, _ = ask(perch, records)
        assert names == ask(perf, records)[0]
        assert names.count(UNKNOWN) < len(names) / 10


def test_an_indirect_plt_entry_is_named_after_its_function(perch, build):
    binary = build("""
        static int plain(void) { return 1; }
        static void *resolve_it(void) { return plain; }
        int chosen(void) __attribute__((ifunc("resolve_it")));
        int main(void) { return chosen(); }""")
    address = re.search(r"^(\w+) <.ABS.*plt>", run("objdump", "-d", binary).stdout, re.M)[1]
    records = [mapping(binary), sample(place(code_sections(binary), int(address, 16)))]
    assert ask(perch, records) == (["chosen@plt"], [])


def test_stripped_and_missing_binaries_give_no_name_and_no_warning(perch, build, tmp_path):
    subject = Subject(build(PROGRAM, "-rdynamic"), tmp_path)
    run("strip", subject.path)
    main = place(code_sections(subject.path), addresses(subject.original)["main"])
    assert ask(perch, subject.records + [sample(main)]) == ([UNKNOWN, "main"], [])
    subject.path.unlink()
    assert ask(perch, subject.records) == ([UNKNOWN], [])
    os.mkfifo(subject.path)
    assert ask(perch, subject.records) == ([UNKNOWN], [])


def test_a_rebuilt_binary_is_not_used(perch, build, subject, tmp_path):
    shutil.copy(build(REBUILT), subject.path)
    names, (warning,) = ask(perch, subject.records * 2)
    assert names == [UNKNOWN] * 2
    assert str(subject.path) in warning and subject.id in warning and "--symfs" in warning

    copy = Path(f"{tmp_path}/root{subject.path}")
    copy.parent.mkdir(parents=True)
    shutil.copy(subject.original, copy)
    assert ask(perch, subject.records, "--symfs", "root") == (["hidden"], [])
    perch("buildid-cache", "-a", copy)
    assert ask(perch, subject.records) == (["hidden"], [])


def test_without_a_build_id_an_inode_counts_only_on_the_recorded_machine(perch, subject):
    status, host = subject.path.stat(), os.uname()

    def name(inode, hostname):
        device = os.major(status.st_dev), os.minor(status.st_dev)
        records = [mapping(subject.path, inode=inode, device=device), sample(subject.address)]
        names, warnings = ask(perch, records, release=host.release, hostname=hostname)
        return names[0], len(warnings)

    assert name(status.st_ino, host.nodename) == ("hidden", 0)
    assert name(status.st_ino + 1, host.nodename) == (UNKNOWN, 1)
    assert name(status.st_ino + 1, "another-machine") == ("hidden", 0)
    os.utime(subject.path, (0, time.time() + 60))
    assert name(status.st_ino, host.nodename) == (UNKNOWN, 1)


@pytest.mark.parametrize("folder", [".", ".debug"])
def test_a_debug_link_is_checked_by_its_crc(perch, subject, folder):
    run("objcopy", "-R", ".note.gnu.build-id", subject.path)
    debug = subject.split(Path(folder, "program.dbg"), "--compress-debug-sections")
    run("objcopy", f"--add-gnu-debuglink={debug}", subject.path)
    records = [mapping(subject.path), sample(subject.address)]
    assert ask(perch, records) == (["hidden"], [])
    assert source_lines(perch, records) == ["program.c:2"]
    debug.write_bytes(debug.read_bytes() + b"\0")
    names, (warning,) = ask(perch, records)
    assert names == [UNKNOWN] and "program.dbg" in warning


def test_a_debug_file_is_found_by_build_id(perch, subject):
    subject.split(Path(f"usr/lib/debug/.build-id/{subject.id[:2]}/{subject.id[2:]}.debug"))
    records = [mapping("/program", build_id=subject.id), sample(subject.address)]
    assert ask(perch, records, "--symfs", ".") == (["hidden"], [])


def test_mini_debug_info(perch, subject):
    subject.split(Path("mini"))
    run("objcopy", "-S", "--keep-symbol=hidden", "mini")
    run("xz", "mini")
    run("objcopy", "--add-section", ".gnu_debugdata=mini.xz", subject.path)
    assert ask(perch, subject.records) == (["hidden"], [])


@pytest.mark.parametrize("keep", [0, 3, 40, 2000, -100])
def test_a_damaged_binary_costs_one_warning(perch, subject, keep):
    subject.path.write_bytes(subject.path.read_bytes()[:keep])
    intact = [mapping(subject.original, time=3), sample(subject.address, time=4)]
    names, (warning,) = ask(perch, subject.records + intact)
    assert names == [UNKNOWN, "hidden"] and str(subject.path) in warning


def test_thousands_of_binaries_need_few_descriptors(perch, subject):
    records = []
    for number in range(1, 2001):
        records += [mapping(subject.path, inode=number, time=2 * number),
                    sample(subject.address, time=2 * number + 1)]

    def limited(*words):
        return run("prlimit", "--nofile=32", perch, *words)

    assert ask(limited, records, "--jobs", "2") == (["hidden"] * 2000, [])


def test_the_cache_is_perfs(perch, perf, subject):
    entry = f"{subject.id} {subject.path}\n"
    perch("buildid-cache", "-a", "program")
    assert perf("buildid-cache", "-l").stdout == perch("buildid-cache", "-l").stdout == entry
    subject.path.write_bytes(b"overwritten in place")
    assert ask(perf, subject.records)[0] == ask(perch, subject.records)[0] == ["hidden"]
    subject.path.unlink()
    perch("buildid-cache", "-p", "program")
    assert perch("buildid-cache", "-l").stdout == ""
    perf("buildid-cache", "-a", subject.original)
    assert ask(perch, subject.records) == (["hidden"], [])
    perch("buildid-cache", "-r", subject.original)
    assert ask(perch, subject.records) == ([UNKNOWN], [])


def test_the_cache_keeps_a_binary_with_its_debug_file(perch, subject):
    subject.split(Path("program.dbg"))
    perch("buildid-cache", "-a", "program,program.dbg")
    subject.path.unlink()
    assert ask(perch, subject.records) == (["hidden"], [])
    perch("buildid-cache", "-P")
    assert not [path for path in Path.home().rglob("*") if not path.is_dir()]


def test_the_cache_lists_what_it_lacks_and_names_what_it_refuses(perch, truth):
    data = Recording()
    data.comm(PID, "truth")
    data.build_id(str(truth()), bytes.fromhex(build_id(truth())))
    Path("perf.data").write_bytes(data.file())
    environment = {"PERF_BUILDID_DIR": Path("cache [1]").absolute()}
    entry = f"{build_id(truth())} {truth()}\n"
    assert entry in perch("buildid-cache", "-M", "perf.data", env=environment).stdout
    assert "absent" in perch.fails("buildid-cache", "-a", f"absent,{truth()}", env=environment)
    assert entry not in perch("buildid-cache", "-M", "perf.data", env=environment).stdout
    assert perch("buildid-cache", "-l", env=environment).stdout == entry
    Path("notes").write_text("neither a binary nor a recording\n" * 9)
    assert "not an ELF file" in perch.fails("buildid-cache", "-a", "notes")
    assert "not in the build-id cache" in perch.fails("buildid-cache", "-r", truth())


def test_a_debuginfod_server_that_is_down_costs_one_warning(perch, subject):
    subject.path.unlink()
    records = subject.records + [mapping("/other", build_id="ab" * 20, time=3), sample(BASE, 4)]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        names, (warning,) = ask(perch, records, env={"DEBUGINFOD_URLS": url, "no_proxy": "*"})
    assert names == [UNKNOWN] * 2 and url in warning and "DEBUGINFOD_URLS" in warning


def test_a_download_that_is_too_large_does_not_stop_the_others(perch, subject):
    Path(f"buildid/{'ab' * 20}").mkdir(parents=True)
    Path(f"buildid/{'ab' * 20}/executable").write_bytes(bytes(1 << 20))
    Path(f"buildid/{subject.id}").mkdir()
    subject.path.rename(f"buildid/{subject.id}/executable")
    records = [mapping("/other", build_id="ab" * 20), sample(BASE, 2),
               mapping(subject.path, build_id=subject.id, time=3), sample(subject.address, 4)]
    # libdebuginfod 0.188 leaks a buffer of stdio when it refuses a file.
    environment = {"DEBUGINFOD_URLS": Path.cwd().as_uri(), "DEBUGINFOD_MAXSIZE": "500000",
                   "LSAN_OPTIONS": "detect_leaks=0"}
    names, (warning,) = ask(perch, records, env=environment)
    assert names == [UNKNOWN, "hidden"] and "DEBUGINFOD_MAXSIZE" in warning


# debuginfod listens on every interface, so it gets a network that has only loopback.
SERVE = """
import fcntl, os, socket, struct
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
print("up", flush=True)
os.execvp("debuginfod", ["debuginfod", "-F", "-p", "8002", "-d", ":memory:", "served"])
"""


def test_debuginfod_serves_a_binary_and_its_debug_file(perch, subject):
    subject.split(Path("served/program.debug"))
    subject.path.rename("served/program")
    with start("unshare", "-rn", sys.executable, "-c", SERVE) as server:
        if not server.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {server.stderr.read()}")

        def client(*words):
            # The client remembers misses, and the server takes a moment to find its files.
            environment = {"DEBUGINFOD_URLS": "http://127.0.0.1:8002", "no_proxy": "*",
                           "DEBUGINFOD_CACHE_PATH": Path.home() / f"cache-{time.monotonic()}"}
            return run("nsenter", "-t", server.pid, "-U", "-n", "--preserve-credentials", perch,
                       *words, env=environment)

        deadline = time.monotonic() + 60
        while (answer := ask(client, subject.records))[0] == [UNKNOWN]:
            assert time.monotonic() < deadline, answer
            time.sleep(0.1)
        assert answer == (["hidden"], [])


KALLSYMS = """\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000100 t first_alias
ffffffff81000100 T last_alias
ffffffff81000200 W weak
ffffffff81000300 T _etext
ffffffffc0001040 t late\t[snd_pcm]
ffffffffc0001000 T early\t[snd_pcm]
"""


@pytest.mark.parametrize("text", [
    KALLSYMS, KALLSYMS.replace("ffffffff", "FFFFFFFF"), "\ufeff" + KALLSYMS.replace("\n", "\r\n\n"),
], ids=["plain", "capitals", "windows"])
def test_kallsyms_are_moved_to_the_recorded_addresses(perch, text):
    Path("kallsyms").write_text(text)
    moved, module = KERNEL + 0x1E000000, 0xFFFFFFFFC0001000
    records = [kernel_mapping("[kernel.kallsyms]_text", moved, 0x300, moved),
               kernel_mapping("/lib/modules/1/snd-pcm.ko.xz", module, 0x1000)]
    records += [sample(moved + at) for at in (0xFF, 0x100, 0x2FF)]
    records += [sample(module + at) for at in (0x3F, 0x40)]
    assert ask(perch, records, "--kallsyms", "kallsyms") == (
        ["_text", "last_alias", "weak", "early", "late"], [])
    rows = perch.report("probes.data", "--sort", "dso")[0].rows
    assert [row["Shared Object"] for row in rows] == ["[kernel.kallsyms]", "[snd_pcm]"]


def test_hidden_kernel_addresses_are_explained(perch):
    Path("kallsyms").write_text(re.sub("(?m)^[0-9a-f]+", "0" * 16, KALLSYMS))
    records = [kernel_mapping("[kernel.kallsyms]_text", KERNEL, 0x300, KERNEL), sample(KERNEL)]
    names, (warning,) = ask(perch, records, "--kallsyms", "kallsyms")
    assert names == [UNKNOWN] and "kptr_restrict" in warning


@pytest.fixture(scope="module")
def running_kernel():
    """The address of _stext, and those of all functions."""
    lines = [line.split() for line in Path("/proc/kallsyms").read_text().splitlines()]
    anchor = next(int(line[0], 16) for line in lines if line[2] == "_stext")
    if not anchor:
        pytest.skip("the kernel's addresses are hidden")
    return anchor, [int(line[0], 16) for line in lines if line[1] in "tT" and len(line) == 3]


def test_only_the_running_kernel_is_named_by_proc_kallsyms(perch, perf, running_kernel):
    anchor, code = running_kernel
    release, samples = os.uname().release, [sample(address + 1) for address in code[:-9:97]]

    def records(**identity):
        kernel = kernel_mapping("[kernel.kallsyms]_stext", anchor, 1 << 28, anchor, **identity)
        return [kernel] + samples

    expected, _ = ask(perf, records(), "--kallsyms", "/proc/kallsyms", release=release)
    assert ask(perch, records(), release=release) == (expected, [])
    assert UNKNOWN not in expected
    assert set(ask(perch, records(), release="2.6.1")[0]) == {UNKNOWN}
    assert set(ask(perch, records(build_id="ab" * 20), release=release)[0]) == {UNKNOWN}


def test_the_running_kernel_s_functions_have_the_edges_of_the_whole_list(perch, running_kernel):
    anchor, code = running_kernel
    code = code[:5000] + code[-15000:]
    records = [kernel_mapping("[kernel.kallsyms]_stext", anchor, 1 << 28, anchor),
               *(sample(address + step) for address in code for step in (-1, 0))]
    flags = dict(release=os.uname().release, fields="ip,sym,symoff")
    expected = ask(perch, records, "--kallsyms", "/proc/kallsyms", **flags)
    assert ask(perch, records, **flags) == expected and len(set(expected[0])) > len(code)


def test_a_running_kernel_whose_list_is_not_in_order_is_named_past_its_code(perch):
    names = ["_stext", *(f"early{i}" for i in range(500)), "_etext", "late"]
    lines = [f"{KERNEL + 16 * i:x} T {name}\n" for i, name in enumerate(names)]
    Path("kallsyms").write_text("".join(lines[:-2][::-1] + lines[-2:]))
    replaced = "unshare", "-rm", "sh", "-c", 'mount -B kallsyms /proc/kallsyms && exec "$@"', "-"
    if run(*replaced, "true", status=None).returncode:
        pytest.skip("needs user namespaces")
    records = [kernel_mapping("[kernel.kallsyms]_stext", KERNEL, 1 << 20, KERNEL),
               sample(KERNEL + 17), sample(KERNEL + 16 * 502 + 1)]
    found = ask(partial(run, *replaced, perch), records, release=os.uname().release)
    assert found == (["early0", "late"], [])


@pytest.mark.skipif(not IS_ROOT, reason="only root has a capability to give up")
def test_root_sees_no_more_of_the_kernel_than_proc_kallsyms_shows(perch, running_kernel):
    anchor, code = running_kernel
    limited = "setpriv", "--bounding-set=-syslog", "--inh-caps=-syslog"
    if int(run(*limited, "grep", "-m1", " _stext", "/proc/kallsyms").stdout.split()[0], 16):
        pytest.skip("everyone may see the kernel's addresses")
    records = [kernel_mapping("[kernel.kallsyms]_stext", anchor, 1 << 28, anchor),
               sample(code[99] + 1)]
    assert ask(perch, records, release=os.uname().release)[0] != [UNKNOWN]
    assert ask(partial(run, *limited, perch), records, release=os.uname().release)[0] == [UNKNOWN]


@pytest.mark.skipif(not IS_ROOT, reason="only root has a capability to give up")
def test_the_cache_names_all_of_a_running_kernel_that_hides_its_addresses(perch, perf):
    limited = "setpriv", "--bounding-set=-syslog", "--inh-caps=-syslog"
    if int(run(*limited, "grep", "-m1", " _stext", "/proc/kallsyms").stdout.split()[0], 16):
        pytest.skip("everyone may see the kernel's addresses")
    perf("record", "-e", "cpu-clock:k", "-o", "perf.data",
         "dd", "if=/dev/zero", "of=/dev/null", "count=200000")
    copy = next(Path.home().glob(".debug/*/*/kallsyms"), None)
    if not copy:
        pytest.skip("perf keeps no copy of the kernel's symbols here")
    copy.write_text("".join(f"{KERNEL + 16 * i:x} T {name}\n"
                            for i, name in enumerate(["_stext", "early", "_etext", "late"])))
    records = [kernel_mapping("[kernel.kallsyms]_stext", KERNEL, 64, KERNEL,
                              build_id=copy.parent.name), sample(KERNEL + 17), sample(KERNEL + 49)]
    assert ask(partial(run, *limited, perch), records) == (["early", "late"], [])


def test_a_sound_copy_in_the_cache_names_the_running_kernel_s_code(perch, perf, running_kernel):
    anchor, code = running_kernel
    perf("record", "-e", "cpu-clock:k", "-o", "perf.data",
         "dd", "if=/dev/zero", "of=/dev/null", "count=200000")
    copy = next(Path.home().glob(".debug/*/*/kallsyms"), None)
    if not copy:
        pytest.skip("perf keeps no copy of the kernel's symbols here")
    records = [kernel_mapping("[kernel.kallsyms]_stext", anchor, 1 << 28, anchor,
                              build_id=copy.parent.name),
               *(sample(address + 1) for address in code[9:-9:97])]
    expected, _ = ask(perf, records, "--kallsyms", "/proc/kallsyms")
    text = copy.read_text()
    end = int(re.search(r"(\w+) . _etext\n", text)[1], 16)

    def names(text):
        copy.write_text(text)
        return ask(perch, records)

    # As after another boot, and with names that show where they came from.
    moved = re.sub(r"(?m)^(\w+) (.) (?!_[se]text$)", r"\1 \2 copied_", text)
    moved = re.sub(r"(?m)^ffff\w+", lambda word: f"{int(word[0], 16) - 0x200000:x}", moved)
    assert names(moved) == ([("copied_" if address + 1 < end else "") + name
                             for address, name in zip(code[9:-9:97], expected)], [])
    lines = moved[:moved.index(" _etext\n") + len(" _etext\n")].splitlines(True)
    for unsound in ("".join(lines[-2::-1] + lines[-1:]),
                    moved[:len(moved) // 100], moved.replace(" _stext\n", " other\n"),
                    re.sub(r"(?m)^\w+", "0" * 16, moved), ""):
        assert names(unsound) == (expected, [])


def test_vmlinux_gives_names_and_lines(perch, build):
    vmlinux = build(PROGRAM, "-mcmodel=kernel", "-fno-pie", "-no-pie", "-nostdlib", "-static",
                    f"-Wl,-e,main,-Ttext={KERNEL:x}")
    moved = {name: address + 0x200000 for name, address in addresses(vmlinux).items()}

    def records(identity):
        return [kernel_mapping("[kernel.kallsyms]main", KERNEL, 1 << 24, moved["main"], identity),
                sample(moved["hidden"])]

    assert ask(perch, records(build_id(vmlinux)), "--vmlinux", vmlinux) == (["hidden"], [])
    assert source_lines(perch, records(build_id(vmlinux)), "--vmlinux", vmlinux) == ["program.c:2"]
    names, (warning,) = ask(perch, records("ab" * 20), "--vmlinux", vmlinux)
    assert names == [UNKNOWN] and "does not match" in warning


@pytest.mark.parametrize("packer, suffix", [("true", ""), ("xz", ".xz"), ("zstd", ".zst"),
                                            ("zstd --no-content-size", ".zst")])
def test_a_kernel_module_is_named_by_its_file(perch, build, tmp_path, packer, suffix):
    compiled = build(PROGRAM, "-c", "-fno-reorder-functions")
    run(*packer.split(), shutil.copy(compiled, "driver.ko"))
    records = [kernel_mapping(tmp_path / f"driver.ko{suffix}", KERNEL, 0x1000)]
    records += [sample(KERNEL + addresses(compiled)[name]) for name in ("hidden", "main")]
    assert ask(perch, records) == (["hidden", "main"], [])


def test_the_vdso_is_used_only_for_this_kernel(perch):
    records = [mapping("[vdso]")] + [sample(BASE + at) for at in range(0, 0x2000, 4)]
    names, _ = ask(perch, records, release=os.uname().release)
    assert any("clock_gettime" in name for name in names)
    assert set(ask(perch, records, release="2.6.1")[0]) == {UNKNOWN}


@pytest.fixture
def perf_map(tmp_path):
    """Asks about a perf map that lies under --symfs, so that tests do not share /tmp."""
    path = tmp_path / f"tmp/perf-{PID}.map"
    path.parent.mkdir()

    def ask_map(program, text, offsets, *flags):
        path.write_bytes(text.encode())
        records = [mapping("//anon", 0x1000, 0x1000)] + [sample(0x1000 + at) for at in offsets]
        return ask(program, records, "--symfs", tmp_path, *flags)

    ask_map.path = path
    return ask_map


def test_later_lines_of_a_perf_map_win(perch, perf_map):
    text = "\ufeff1000 100 old code\r\n\r\n0x1040 0X10 JS:*new a.js:1\r\n10F0 20 last\r\n11"
    assert perf_map(perch, text, [0, 0x50, 0x100, 0x110]) == (
        ["old code", "old code", "last", UNKNOWN], [])
    names, (warning,) = perf_map(perch, text, [0x40, 0xF0])
    assert names == ["JS:*new a.js:1", "last"] and "more than once" in warning
    assert perf_map(perch, "1000 10 same\n1000 10 same\n", [0]) == (["same"], [])


def test_a_damaged_perf_map_costs_one_warning(perch, perf_map):
    names, (warning,) = perf_map(perch, "what\n1000 10 good\n\0\0\0\n", [0])
    assert names == ["good"] and "2 lines" in warning


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_another_users_perf_map_needs_force(perch, perf_map):
    perf_map.path.touch()
    os.chown(perf_map.path, NOBODY, NOBODY)
    names, (warning,) = perf_map(perch, "1000 10 theirs\n", [0])
    assert names == [UNKNOWN] and "-f" in warning
    assert perf_map(perch, "1000 10 theirs\n", [0], "-f") == (["theirs"], [])


def test_jitdump_code_has_the_name_of_its_time(perch, tmp_path):
    path = tmp_path / f"jit-{PID}.dump"
    dump = probes.jitdump(
        probes.jit_lines(10, 0x1000, [(0x1000, 7, "a.js"), (0x1010, 9, "b.js")]),
        probes.jit_load(10, 0x1000, 0x20, "first", 1),
        probes.jit_move(20, 0x1800, 0x20, 1),
        probes.jit_load(30, 0x1000, 0x10, "second", 2))
    path.write_bytes(dump + dump[40:60])
    records = [mapping(path, length=0x1000, time=1), mapping("//anon", 0x1000, 0x1000)]
    records += [sample(0x1000, 5), sample(0x1000, 15), sample(0x181F, 25), sample(0x1000, 35)]
    assert ask(perch, records) == ([UNKNOWN, "first", "first", "second"], [])
    assert source_lines(perch, records) == ["a.js:7", "b.js:9"]
    path.write_bytes(dump + bytes(16))
    names, (warning,) = ask(perch, records)
    assert names[-1] == "second" and f"{path} is damaged" in warning


def test_data_hides_generated_code_that_no_sample_has_met_yet(perch, tmp_path):
    path = tmp_path / f"jit-{PID}.dump"
    path.write_bytes(probes.jitdump(probes.jit_load(2, 0x5000, 0x40, "gone", 1)))
    for protection, name in (PROT_READ | PROT_EXEC, "gone"), (PROT_READ, UNKNOWN):
        data = Recording()
        data.mmap2(PID, 0x1000, 0x1000, str(path))
        data.mmap2(PID, 0x5000, 0x1000, "//anon", protection=protection)
        data.sample(pid=PID, ip=0x5010, time=100)
        Path("perf.data").write_bytes(data.file())
        assert perch("script", "-F", "ip,sym").stdout.split() == ["5010", name]


@pytest.mark.parametrize("created, mapped", [(7000, 100), (1 << 60, 150)], ids=["same", "other"])
def test_a_jitdump_is_dated_by_a_header_on_its_own_clock(perch, tmp_path, created, mapped):
    path = tmp_path / f"jit-{PID}.dump"
    path.write_bytes(probes.jitdump(probes.jit_load(7050, 0x1000, 0x20, "first", 1),
                                    probes.jit_load(7100, 0x1000, 0x20, "second", 2),
                                    created=created))
    records = [mapping("//anon", 0x1000, 0x1000), mapping(path, length=0x1000, time=mapped)]
    records += [sample(0x1000, time) for time in (160, 190, 210)]
    assert ask(perch, records) == (["first", "first", "second"], [])
    perch("archive", "-i", "probes.data", "-o", "whole.data")
    path.unlink()
    assert perch("script", "-i", "whole.data", "-F", "ip,sym").stdout.split()[1::2] == [
        "first", "first", "second"]


def test_a_jitdump_in_ticks_gives_its_last_names(perch, tmp_path):
    path = tmp_path / f"jit-{PID}.dump"
    path.write_bytes(probes.jitdump(probes.jit_load(3 << 40, 0x1000, 0x20, "first", 1),
                                    probes.jit_move(4 << 40, 0x1800, 0x20, 1),
                                    probes.jit_load(5 << 40, 0x1000, 0x20, "second", 2),
                                    created=2 << 40, flags=1))
    records = [mapping(path, length=0x1000, time=1), mapping("//anon", 0x1000, 0x1000)]
    names, (warning,) = ask(perch, records + [sample(0x1800, 50), sample(0x1000, 60)])
    assert names == ["first", "second"] and "JITDUMP_USE_ARCH_TIMESTAMP" in warning


def test_long_names_are_shortened_on_a_terminal_and_stay_apart(perch, build):
    program = build("""
        #include <map>
        #include <string>
        template <class T> using Table = std::map<std::string, std::map<T, std::string>>;
        __attribute__((noipa)) int visit(Table<int> *) { return 1; }
        __attribute__((noipa)) int visit(Table<long> *) { return 2; }
        int main() {}""", "-x", "c++", compiler="g++")
    hits = [sample(place(code_sections(program), address))
            for name, address in addresses(program).items() if "visit" in name]
    path = probes.write(Path("probes.data"), [mapping(program), *hits])

    def rows(*flags, command=("report", "-i", path, "--stdio")):
        screen, terminal = os.openpty()
        perch(*command, "-q", "-s", "sym", *flags, stdout=terminal,
              env={**os.environ, "PAGER": "cat"})
        os.close(terminal)
        with open(screen, "rb", buffering=0) as shown:
            return set(re.findall(r"visit.*\S", shown.read(1 << 16).decode()))

    assert [len(row) < 100 and "<...>" in row for row in rows()] == [True, True]
    assert ["std::allocator" in row for row in rows("--full-names")] == [True, True]
    diff = ("diff", path, path)
    assert [len(row) < 100 and "<...>" in row for row in rows(command=diff)] == [True, True]
    for flag in "--full-names", "--json", "-t;":
        assert {"std::allocator" in row for row in rows(flag, command=diff)} == {True}
    assert perch("export", "--format", "folded", "-i", path).stdout.count(";visit(std::map<") == 2


def test_an_unidentified_kernel_is_not_called_another(perch):
    records = [kernel_mapping("[kernel.kallsyms]_text", KERNEL, 1 << 24, KERNEL), sample(KERNEL)]
    for release, cause in (None, "does not say which kernel"), ("1.0", "not the running one"):
        path = probes.write(Path("probes.data"), records, release)
        assert cause in perch("report", "--stdio", "-i", path).stdout
