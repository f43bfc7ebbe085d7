"""The guests. Each boots once for a file of tests, since only one should run at a time."""

import functools
import sys

import pytest

from guest import ARM64, ROOT, X86_64, X86_64_OLD, boot, prepare

sys.path.append(str(ROOT / "tests" / "e2e"))  # for its parsers
from skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: E402, F401

# Those on which whole CPUs are measured.
ARCHITECTURES = [ARM64, X86_64]

prepared = functools.cache(prepare)


@pytest.fixture(scope="module")
def exact():
    """One arm64 CPU that takes a nanosecond for each instruction, so that counts are exact."""
    with boot(ARM64, prepared(ARM64), "-smp 1 -icount shift=0") as guest:
        yield guest


@pytest.fixture(scope="module")
def modern():
    """One arm64 CPU that signs return addresses, and has SVE."""
    with boot(ARM64, prepared(ARM64), "-smp 1 -cpu max,pauth-impdef=on,sve512=on") as guest:
        yield guest


@pytest.fixture(scope="module", params=ARCHITECTURES, ids=lambda each: each.debian)
def machine(request):
    """Four CPUs: two cores with two threads each."""
    with boot(request.param, prepared(request.param), "-smp 4,cores=2,threads=2") as guest:
        yield guest


@pytest.fixture(scope="module")
def x86():
    """Two x86-64 CPUs under Linux 6.12, with kprobes, BTF and the tracepoints of MSRs."""
    with boot(X86_64, prepared(X86_64), "-smp 2") as guest:
        yield guest


@pytest.fixture(scope="module", params=[X86_64_OLD, X86_64, ARM64],
                ids=lambda each: each.debian + each.variant)
def each_kernel(request):
    """Two CPUs, under each kernel in turn."""
    with boot(request.param, prepared(request.param), "-smp 2") as guest:
        yield guest
