"""Real programs on Debian's CPython, beside py-spy."""

import collections
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import WORKLOADS, run, share
from languages import (check_known_profile, check_native_caller, long_test, path_of, record,
                       samples_of)
from recording import HAS_BPF, either_user

PYTHON = "/usr/bin/python3.11"
PY_SPY = shutil.which(os.environ.get("PY_SPY", "py-spy"))

pytestmark = pytest.mark.accuracy


@either_user
def test_numpy_calls_back_into_python_which_enters_the_kernel(perch, user):
    record(perch, PYTHON, shutil.copy(WORKLOADS / "python" / "arrays.py", "."), 0.6, user=user,
           env={"OPENBLAS_NUM_THREADS": 1})
    calls = {"fetch": {"gather"}, "gather": {"compute"}, "order": {"compute"}}
    samples = check_known_profile(samples_of(perch), "compute", calls, {})
    ordering = [sample for sample in samples if "order" in sample.symbols]
    assert share(ordering, lambda sample: "/numpy/" in sample.frames[0].dso) > 50
    fetching = [sample for sample in samples if "fetch" in sample.symbols]
    for sample in fetching:
        between = sample.frames[sample.symbols.index("fetch"):sample.symbols.index("gather")]
        assert any("/numpy/" in frame.dso for frame in between)
    if HAS_BPF and not user:
        check_native_caller(samples, lambda frame: "sys_getrandom" in frame.symbol, "fetch")


@long_test
@either_user
def test_django_has_the_profile_that_py_spy_finds(perch, user):
    if not PY_SPY:
        pytest.skip("py-spy is not installed")
    script = shutil.copy(WORKLOADS / "python" / "site_server.py", ".")
    record(perch, PYTHON, script, 8, rate=None, user=user)
    ours = check_known_profile(samples_of(perch), "serve", {"view": {"_get_response"}}, {})
    # It fails to wait for a command that it has already seen end.
    run(PY_SPY, "record", "-r", 499, "-f", "raw", "-o", "raw", "--", PYTHON, script, 8, status=None)
    theirs = collections.Counter()
    for stack, count in re.findall(r"^(.*;serve .*) (\d+)$", Path("raw").read_text(), re.M):
        theirs.update({frame.split(" (")[0]: int(count) for frame in stack.split(";")})
    large = {name: 100 * count / theirs["serve"] for name, count in theirs.items()
             if count > theirs["serve"] / 20}
    assert len(large) > 20
    for name, expected in large.items():
        assert abs(share(ours, lambda sample: name in path_of(sample)) - expected) < 5, name
