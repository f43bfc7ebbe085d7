"""The rule that an unexpected skip fails the run."""

import re
import sys
from pathlib import Path

import pytest

from harness import ROOT, run

HERE = ROOT / "tests" / "e2e"
CALL = "def test(): pytest.skip(REASON)"
MARK = "@pytest.mark.skipif(True, reason=REASON)\ndef test(): pass"
FIXTURE = "@pytest.fixture\ndef tool(): pytest.skip(REASON)\ndef test(tool): pass"
MODULE = "pytest.skip(REASON, allow_module_level=True)"


@pytest.mark.parametrize("source", [CALL, MARK, FIXTURE, MODULE],
                         ids=["call", "mark", "fixture", "module"])
def test_only_a_listed_cause_skips_a_test(source):
    for name, reason in ("listed", "go is not installed"), ("other", "perch says that it cannot"):
        Path(f"test_{name}.py").write_text(f"import pytest\nREASON = {reason!r}\n{source}")
    output = run(sys.executable, "-B", "-m", "pytest", "-p", "skips", "-rs",
                 "--continue-on-collection-errors", status=1,
                 env={"PYTHONPATH": HERE, "PACKAGES": "no"}).stdout
    assert re.findall("Unexpected skip: (.*)", output) == ["perch says that it cannot"]
    assert re.search("SKIPPED .*go is not installed", output)


def test_a_unit_test_is_held_to_the_same_list(build):
    unit = build("""#include <criterion/criterion.h>
        Test(tool, is_there) { cr_skip_test("go is not installed"); }""", "-lcriterion")
    run(unit, "--tap=unit.tap")
    check = sys.executable, "-B", HERE / "skips.py", "unit.tap"
    run(*check, env={"PACKAGES": "no"})
    Path("apt-get").touch(0o755)
    result = run(*check, env={"PACKAGES": "", "PATH": "."}, status=1)
    assert "Unexpected skip: go is not installed" in result.stderr
