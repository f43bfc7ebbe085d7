"""Runs the shell tests of Debian's newest perf in the x86-64 guest, on perf and on perch.

The tests come with the package, and run unchanged. They add probes and trace whole CPUs, so they
never run outside the guest. Each outcome is kept beside its log: perf's until the guest's packages
change, and perch's until that test runs again.
"""

import argparse
import dataclasses
import hashlib
import json
import re
import shlex
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from guest import BUILD, TIMEOUT, X86_64, Guest, boot, make_initramfs, make_root, run

# That perf needs a newer libc than Debian 12's, so the whole guest is of its release.
MACHINE = dataclasses.replace(X86_64, suite="trixie", kernel="linux-image-amd64")
PACKAGES = [f"linux-perf/{MACHINE.suite}-backports", *"""
    base-files bash bc binutils bsdextrautils busybox-static coreutils dash debianutils diffutils
    file findutils gawk gcc grep gzip hostname iproute2 iputils-ping jq libc-bin libc6-dev libipt2
    libpfm4 mount perl procps python3 sed tar util-linux xz-utils""".split()]
FOLDER = BUILD / "guest/perf"
ROOT = FOLDER / "root"
RESULTS = FOLDER / "results"
TESTS = "usr/lib/perf-core/tests/shell"
TARGET = 85  # percent of the tests that perf passes
PATIENCE = TIMEOUT - 60  # seconds for one test

# What the packages' installation scripts and a booting system would do.
LINKS = {"awk": "gawk", "cc": "gcc", "which": "which.debianutils"}
FILES = {
    "etc/passwd": "root:x:0:0::/tmp:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
}
START = """
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t debugfs debugfs /sys/kernel/debug
mount -t bpf bpf /sys/fs/bpf
ifconfig lo up
hostname guest
"""

# The tests' workloads are built into perf, and are not what is tested.
STAND_IN = """#!/bin/sh
[ "$1 $2" != "test -w" ] || exec /usr/bin/perf "$@"
exec /opt/perch/bin/perf "$@"
"""

# No test finds the files, probes or processes of an earlier one.
ONE_TEST = """
mkdir /tmp/test; cd /tmp/test
status=0
HOME=/tmp/test PATH={path} PYTHONPYCACHEPREFIX=/tmp/bin/pycache \\
    /usr/bin/timeout -k 10 {patience} {test} >/tmp/log 2>&1 || status=$?
kill -KILL -1 2>/dev/null || true
cp /tmp/log /share/log
cd /; find /tmp -mindepth 1 -maxdepth 1 ! -name bin -exec rm -rf {{}} +
echo >/sys/kernel/tracing/dynamic_events || true
echo $status
"""
PATHS = {"perf": "/usr/bin:/usr/sbin", "perch": "/opt/perch/stand-in:/usr/bin:/usr/sbin"}


@dataclass
class Result:
    outcome: str
    seconds: int
    build: str  # a digest of the program


def prepare() -> None:
    make_root(MACHINE, FOLDER, PACKAGES)
    make_initramfs(MACHINE, ROOT, FOLDER / "initramfs")
    for name, target in LINKS.items():
        (ROOT / "usr/bin" / name).unlink(missing_ok=True)
        (ROOT / "usr/bin" / name).symlink_to(target)
    for name, text in FILES.items():
        (ROOT / name).write_text(text)


def install_perch() -> None:
    """Adds perch as `perf`, and those of its libraries that the guest's release has dropped."""
    home = ROOT / "opt/perch"
    shutil.rmtree(home, ignore_errors=True)
    for folder in "bin", "stand-in":
        (home / folder).mkdir(parents=True)
    shutil.copy(BUILD / "perch", home / "bin/perf")
    (home / "stand-in/perf").write_text(STAND_IN)
    (home / "stand-in/perf").chmod(0o755)
    for library in map(Path, re.findall(r"=> (/\S+)", run("ldd", BUILD / "perch"))):
        if not (copy := ROOT / "usr/lib" / MACHINE.triplet / library.name).exists():
            shutil.copy(library, copy)


def all_tests() -> list[str]:
    """As `perf test` finds them. The other folders hold what the tests include and call."""
    return sorted(str(path.relative_to(ROOT / TESTS).with_suffix(""))
                  for path in (ROOT / TESTS).rglob("*.sh")
                  if not re.fullmatch(r"lib|common|base_.*", path.parent.name))


def digest(tool: str) -> str:
    parts = [FOLDER / "packages", ROOT / "usr/bin/perf"] if tool == "perf" else \
        [ROOT / "opt/perch/bin/perf"]
    return hashlib.sha256(b"".join(part.read_bytes() for part in parts)).hexdigest()[:12]


def kept(tool: str, test: str) -> Result | None:
    path = RESULTS / tool / f"{test}.json"
    return Result(**json.loads(path.read_text())) if path.exists() else None


def has_passed(tool: str, test: str) -> bool:
    return (result := kept(tool, test)) is not None and result.outcome == "pass"


def run_test(guest: Guest, tool: str, test: str) -> None:
    start = time.monotonic()
    status = guest(ONE_TEST.format(path=PATHS[tool], patience=PATIENCE,
                                   test=shlex.quote(f"/{TESTS}/{test}.sh"))).stdout
    outcome = {0: "pass", 2: "skip", 124: "timeout", 137: "timeout"}.get(int(status), "fail")
    result = Result(outcome, round(time.monotonic() - start), digest(tool))
    (RESULTS / tool / test).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(guest.share / "log", RESULTS / tool / f"{test}.log")
    (RESULTS / tool / f"{test}.json").write_text(json.dumps(dataclasses.asdict(result)))


def show(test: str) -> None:
    cells = [f"{result.outcome:8}{result.seconds:4} s" if (result := kept(tool, test)) else "-"
             for tool in PATHS]
    print(f"{test:44}{cells[0]:20}{cells[1]}", flush=True)


def run_tests(tests: list[str], tools: list[str], again: bool, cpus: int) -> None:
    """perch runs only the tests that perf passes."""
    perf = digest("perf")
    with boot(MACHINE, FOLDER, f"-smp {cpus} -m 2048") as guest:
        guest(START)
        for test in tests:
            known = kept("perf", test)
            if "perf" in tools and (again or not known or known.build != perf):
                run_test(guest, "perf", test)
            if "perch" in tools and has_passed("perf", test):
                run_test(guest, "perch", test)
            show(test)


def score(tests: list[str]) -> bool:
    """Prints it, and says whether it meets the target. Skipping a test is not passing it."""
    counted = [test for test in tests if has_passed("perf", test)]
    failed = [test for test in counted if not has_passed("perch", test)]
    share = 100 * (len(counted) - len(failed)) / max(len(counted), 1)
    builds = {result.build for test in counted if (result := kept("perch", test))}
    print(f"\nperf passes {len(counted)} of {len(tests)} tests. perch passes "
          f"{len(counted) - len(failed)} of those: {share:.1f}%, and the target is {TARGET}%.")
    if failed:
        print("It does not pass:", *failed)
    if len(builds) > 1:
        print(f"These outcomes come from {len(builds)} builds of perch.")
    print(f"The logs are in {RESULTS}.")
    return share >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", metavar="TEST", help="such as stat+csv_output")
    parser.add_argument("--only", choices=list(PATHS), help="run the tests on this program alone")
    parser.add_argument("--again", action="store_true", help="run perf even if its outcome is kept")
    parser.add_argument("--kept", action="store_true", help="run nothing; print the kept outcomes")
    parser.add_argument("--cpus", type=int, default=4, help="of the guest; some tests need 4")
    options = parser.parse_args()
    if not options.kept:
        prepare()
    tests = [name.removesuffix(".sh") for name in options.tests] or all_tests()
    if unknown := set(tests) - set(all_tests()):
        parser.error(f"perf has no such test: {' '.join(sorted(unknown))}")
    print(f"{'test':44}{'perf':20}perch")
    if options.kept:
        for test in tests:
            show(test)
    else:
        if options.only != "perf":
            install_perch()
        run_tests(tests, [options.only] if options.only else list(PATHS), options.again,
                  options.cpus)
    sys.exit(0 if score(tests) or options.only == "perf" else 1)


if __name__ == "__main__":
    main()
