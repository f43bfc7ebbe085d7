"""A profiled program cannot have root read, in its place, what it may not read itself."""

import os
import platform
import shutil
import struct
from pathlib import Path
from subprocess import PIPE

import pytest

import probes
from harness import NOBODY, TIMEOUT, run, start
from recording import needs_root, wait_for

pytestmark = needs_root
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
RECORD = "record", "-e", "cpu-clock:u", "-F", "2000", "-o", "perf.data"
DROP = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
LINE = "10000000 10 ROOT_ONLY\n"
# Spins in anonymous memory, and lives on for a while and until its input ends.
JIT = r"""
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
    char *code = mmap((void *)0x10000000, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memcpy(code, "\x48\xff\xcf\x75\xfb\xc3", 6);
    ((void (*)(long))code)(50000000);
    usleep(300000);
    return read(0, code, 1);
}
"""
BUSY = """
#include <unistd.h>
__attribute__((noipa)) static void private_name(void) { for (volatile int i = 0; i < 2e7; i++); }
int main(void) { private_name(); usleep(300000); }
"""


def private(path, text=None, mode=0o600):
    if text:
        Path(path).write_text(text)
    os.chmod(path, mode)
    return Path(path).absolute()


def link_as_user(target, name):
    os.symlink(target, name)
    os.lchown(name, NOBODY, NOBODY)


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def record_with_map(perch, build, as_root="true", as_user="true", drop=DROP, until=lambda: True):
    """The script of a program whose perf map, $MAP, these commands have made.

    A map that is older than its process names nothing, so the files are touched first.
    """
    script = (f'export MAP=/tmp/perf-$$.map; echo $MAP >name; touch -c * */*; {as_root};'
              'exec "$@"')
    try:
        with perch.start(*RECORD, "-N", "--", "sh", "-c", script, "sh", *drop, "sh", "-c",
                         f"{as_user}; exec {build(JIT)}", stdin=PIPE) as recorder:
            wait_for(until)
            said = recorder.communicate(timeout=TIMEOUT)[1]
        assert recorder.returncode == 0, said
        return perch("script", "-f").stdout
    finally:
        Path(Path("name").read_text().strip()).unlink(missing_ok=True)


@needs_x86
@pytest.mark.parametrize("as_root, as_user", [
    ("true", 'ln -s "$PWD/secret" $MAP'),
    ("true", 'ln -s "$PWD/closed/open" $MAP'),
    ("true", 'ln -s /proc/self/cwd/secret $MAP'),
    ("true", 'ln -s "$PWD/denied" $MAP'),
    ("true", "mkfifo $MAP"),
    ("cp -p secret /tmp/$$.secret; ln /tmp/$$.secret $MAP; rm /tmp/$$.secret", "true"),
])
def test_a_perf_map_is_read_with_the_programs_rights(perch, build, as_root, as_user):
    private("secret", LINE)
    os.mkdir("closed", 0o700)
    private("closed/open", LINE, 0o644)
    if "denied" in as_user:
        os.setxattr(private("denied", LINE), "system.posix_acl_access",
                    acl((1, 6, -1), (2, 0, NOBODY), (4, 4, -1), (16, 4, -1), (32, 4, -1)))
    script = record_with_map(perch, build, as_root, as_user)
    assert "/tmp/perf-" in script and "ROOT_ONLY" not in script


@needs_x86
@pytest.mark.parametrize("as_user", ['cp public $MAP', 'ln -s "$PWD/public" $MAP'])
def test_a_perf_map_that_the_program_may_read_is_used(perch, build, as_user):
    """Only a living process tells its groups."""
    def is_stored():
        return " shared+" in perch("script", "--symfs", ".", status=None).stdout

    os.chown(private("public", "10000000 10 shared\n", 0o640), 0, 4242)
    drop = *DROP[:-1], "--groups=4242"
    assert " shared+" in record_with_map(perch, build, as_user="umask 77; " + as_user, drop=drop,
                                         until=is_stored)


@needs_x86
@pytest.mark.threaded
@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_top_reads_a_perf_map_with_the_programs_rights(perch, build, mode):
    secret = private("secret", LINE, mode)
    with start(*DROP, "sh", "-c", f"ln -s {secret} /tmp/perf-$$.map; read x; exec {build(JIT)}",
               stdin=PIPE) as target:
        secret.touch()
        try:
            with perch.start("top", "--stdio", "-e", "cpu-clock:u", "-d", 60,
                             "-p", target.pid) as top:
                wait_for(lambda: len(os.listdir(f"/proc/{top.pid}/task")) > 1)
                target.communicate("\n")
                shown = top.communicate()[0]
        finally:
            Path(f"/tmp/perf-{target.pid}.map").unlink()
    assert "[JIT]" in shown and ("ROOT_ONLY" in shown) == (mode == 0o644)


@needs_x86
def test_a_container_cannot_mount_or_link_a_private_file_as_its_map(perch, build):
    if run(*DROP, "unshare", "-rm", "true", status=None).returncode:
        pytest.skip("needs user namespaces")
    private("secret", LINE)
    script = record_with_map(perch, build, as_user="touch $MAP; mount --bind secret $MAP",
                             drop=(*DROP, "unshare", "-rm"))
    assert "/tmp/perf-" in script and "ROOT_ONLY" not in script


@pytest.mark.parametrize("kind", ["map", "jitdump", "binary"])
@pytest.mark.parametrize("how", ["link", "hard link", "folder's link"])
def test_a_report_follows_no_other_users_link_to_a_private_file(perch, build, kind, how):
    name, contents, address = {
        "map": (f"perf-{probes.PID}.map", f"{probes.BASE:x} 10 private_name\n".encode(), 0),
        "jitdump": (f"jit-{probes.PID}.dump",
                    probes.jitdump(probes.jit_load(1, 0x1000, 16, "private_name", 1)), None),
        "binary": ("program", build(BUSY).read_bytes(), None),
    }[kind]
    if kind == "binary":
        (address,) = [int(line[:16], 16) for line in run("nm", build(BUSY)).stdout.splitlines()
                      if line.endswith(" private_name")]
    probes.write(Path("perf.data"), [
        probes.mapping("//anon" if kind == "map" else f"/tmp/{name}"),
        probes.sample(0x1000 if address is None else probes.BASE + address),
    ])
    os.makedirs("root/real")
    secret = Path("root/real", name).absolute()
    secret.write_bytes(contents)
    if how == "folder's link":
        link_as_user("real", "root/tmp")
    else:
        os.mkdir("root/tmp")
        os.chmod("root/tmp", 0o1777)
        (link_as_user if how == "link" else os.link)(secret, f"root/tmp/{name}")
    assert "private_name" in perch("script", "-f", "--symfs", "root").stdout
    private(secret)
    result = perch("report", "--stdio", "-f", "--symfs", "root")
    assert "private_name" not in result.stdout and "is not used" in result.stdout + result.stderr


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_a_debug_link_leads_only_to_what_the_program_may_read(perch, build, mode):
    run("objcopy", "--only-keep-debug", build(BUSY), "theirs.debug")
    run("objcopy", "-S", "--add-gnu-debuglink=theirs.debug", build(BUSY), "theirs")
    os.chown("theirs", NOBODY, NOBODY)
    private("theirs.debug", mode=mode)
    perch(*RECORD, "--", *DROP, "./theirs")
    assert ("private_name" in perch("script").stdout) == (mode == 0o644)


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_annotate_shows_only_source_that_the_binarys_owner_may_read(perch, mode):
    private("busy.c", BUSY, mode)
    run("gcc", "-O1", "-g", "busy.c", "-o", "theirs")
    os.chown("theirs", NOBODY, NOBODY)
    perch(*RECORD, "--", *DROP, "./theirs")
    for place in "its path", "the cache":
        listing = perch("annotate", "--stdio", "private_name").stdout
        assert "private_name" in listing and ("volatile" in listing) == (mode == 0o644), place
        Path("theirs").unlink(missing_ok=True)


def test_a_program_that_gave_up_root_keeps_its_names(perch, build):
    os.mkdir("closed", 0o700)
    program = build(BUSY.replace("{ private_name();", f"{{ setuid({NOBODY}); private_name();"),
                    "-w")
    perch(*RECORD, "-N", "--", private(shutil.copy(program, "closed/server"), mode=0o700))
    assert "private_name" in perch("script").stdout
