"""The flags of record, top and trace that take a user's processes, or need /proc/kcore."""

import re

from harness import parse_script

# Two programs that call getppid until they are killed: one of the user 4321, and one of root.
CALLERS = """
cp /usr/local/bin/truth mine; cp mine roots
/share/as ./mine calls 2000000000 >/dev/null 2>&1 & mine=$!
./roots calls 2000000000 >/dev/null 2>&1 & roots=$!
trap 'kill $mine $roots; wait; rm mine roots' EXIT
until grep -q mine /proc/$mine/comm; do sleep 0.1; done
"""
AS_USER = """
#include <unistd.h>
int main(int count, char **words)
{ return setgid(4321) || setuid(4321) || execv(words[1], words + 1); }
"""


def test_a_users_processes_are_the_target(x86, tmp_path):
    (tmp_path / "as.c").write_text(AS_USER)
    x86.compile(tmp_path / "as.c")
    x86("mount -t tmpfs none /etc; echo mine:x:4321:4321::/:/bin/sh > /etc/passwd")
    for tool in "perch", "perf":
        shown = x86(f"{CALLERS} {tool} record -q -N -e cpu-clock -F 99 -u mine -o u sleep 2\n"
                    "perch script -i u").stdout
        assert {sample.comm for sample in parse_script(shown)} == {"mine"}
    shown = x86(f"{CALLERS} perch trace -u 4321 -e getppid --max-events 50").stderr
    assert re.findall(r"(\w+)/\d+ getppid", shown) == ["mine"] * 50
    shown = x86(f"{CALLERS} timeout 6 perch top --stdio -d 1 -u 4321 -s comm || true").stdout
    assert "mine" in shown and "roots" not in shown
    assert "has no running process" in x86("perch record -u 4321 true", status=1).stderr


def test_root_has_the_kernels_threads_too(x86):
    x86("perch record -a -u 0 --namespaces --no-names -F 99 -o u truth calls 100000")
    assert "truth" in {sample.comm for sample in parse_script(x86("perf script -i u").stdout)}
    shown = x86("perf script -i u --show-task-events --show-namespace-events").stdout
    assert "kthreadd" in shown and "PERF_RECORD_NAMESPACES 1/1" in shown


def test_kcore_has_the_code_that_perf_copies(x86):
    for tool in "perch", "perch", "perch", "perf":
        x86(f"{tool} record -q -N --kcore -a -e cpu-clock -F 99 -o {tool}.kc sleep 0.5")
    assert x86("cd perch.kc.old; find . -type f | sort").stdout.split() == [
        "./data", "./kcore_dir/kallsyms", "./kcore_dir/kcore", "./kcore_dir/modules"]
    x86("cp perch.kc/kcore_dir/kcore /share/ours; cp perf.kc/kcore_dir/kcore /share/theirs")
    ours, theirs = ((x86.share / name).read_bytes() for name in ("ours", "theirs"))
    assert ours[:4] == b"\x7fELF" and theirs[0x10000:0x20000] in ours
    assert "perch.kc/kcore_dir/kcore for kernel" in x86("perf script -vv -i perch.kc").stderr
    # Only the copies can name the code once the kernel's own list is gone.
    hidden = "unshare -m sh -c 'mount --bind /dev/null /proc/kallsyms; {}'"
    for command in "perf script -i perch.kc", "perch script -i perf.kc", "perch script -i perch.kc":
        assert re.search(r"(idle|halt)\w*\+0x", x86(hidden.format(command)).stdout)


def test_calls_are_summed_by_cgroup(x86):
    (x86.share / "both").write_text("".join(
        f"sh -c 'mkdir /sys/fs/cgroup/{name}; echo $$ > /sys/fs/cgroup/{name}/cgroup.procs; "
        f"exec truth calls {count}'\n" for name, count in [("a", 30), ("b", 500)]))
    shown = x86("perch trace -as --summary-mode cgroup -e getppid sh /share/both").stderr
    assert {("/a", "30"), ("/b", "500")} <= {*re.findall(r"cgroup (\S+), (\d+) events", shown)}
