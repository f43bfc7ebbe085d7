"""Fixtures for the tests of installing. Each build is of a fresh clone: commit first."""

import os
import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import ROOT, Program, run  # noqa: E402
from skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: E402, F401

BUILD_TIMEOUT = 900


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DEBUGINFOD_URLS", "")


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """Gives a new clone, and a function that runs make there."""

    def clone():
        tree = tmp_path_factory.mktemp("clone") / "perch"
        run("git", "clone", "-q", ROOT, tree)
        for variable in "MAKEFLAGS", "BUILD":
            os.environ.pop(variable, None)
        return tree, lambda *words: run("make", "-C", tree, *words, timeout=BUILD_TIMEOUT)

    return clone


@pytest.fixture(scope="session")
def installed(clone, tmp_path_factory):
    """A prefix, whose clone is gone. Beside it, "staged" has the same under a DESTDIR."""
    prefix = tmp_path_factory.mktemp("installed") / "prefix"
    tree, make = clone()
    make("install", f"PREFIX={prefix}", f"DESTDIR={prefix.with_name('staged')}")
    assert not prefix.exists()
    make("install", f"PREFIX={prefix}")
    assert not (tree / "build/tests/unit/unit").exists(), "installing needs no tests"
    shutil.rmtree(tree)
    return prefix


@pytest.fixture(scope="session")
def perch(installed):
    return Program(installed / "bin" / "perch")
