"""Runs the example commands of the README and the docs, and follows their links."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import IS_ROOT, ROOT, WORKLOADS, start

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# What these need is tested in guests, on made-up machines and with servers of the tests' own.
NOT_HERE = re.compile(r"hardware\.md|fleet\.md|msr|-e \S*cycles|^(test|bench)\b")
MEASURES = {"record", "stat", "top", "trace", "lock", "mem", "c2c"}
NEEDS_ROOT = re.compile(r"^(trace|probe|lock)|syscalls:|probe_|--off-cpu")
PROGRAMS = "./program", "./app", "./server", "make", "sleep"


def examples(page):
    """The words of each perch command in a block of code."""
    in_block = False
    for line in page.read_text().splitlines():
        in_block ^= line.startswith("```")
        if in_block or line.startswith("    "):
            for text in re.findall(
                r"(?:^ *|\$ |; |&& |\|\| )perch (?=[a-z-])((?:'.*?'|[^#;&|>])*)", line
            ):
                yield shlex.split(text)


def watches_machine(words):
    """Errs on the side of yes: only a guest may do that."""
    if {"-a", "-C", "-G", "--all-cpus"} & set(words) and words[0] != "buildid-cache":
        return True
    has_target = {"-p", "-i", *PROGRAMS} & set(words)
    return words[0] == "sched" or (words[0] in MEASURES and not has_target)


def check_flags(perch, words):
    if words[0].startswith("-"):
        return
    is_nested = words[1:2] and words[1] in perch(words[0], "--list-cmds").stdout.split()
    command = words[: 1 + bool(is_nested)]
    help = perch("help", *(["record"] if command[-1] == "record" else [])).stdout
    help += perch("help", *command).stdout
    for word in words[: words.index("--")] if "--" in words else words:
        if flag := re.match(r"--(?:no-)?[a-z][\w-]*|-[a-zA-Z]", word):
            assert re.search(
                f"[ [](--no-)?-*{flag[0].lstrip('-').removeprefix('no-')}\\b", help
            ), words


@pytest.fixture
def stage(perch, build, monkeypatch):
    """The programs and recordings that the examples name."""
    program = build(WORKLOADS / "example.c", "-D_GNU_SOURCE", "-pthread", name="server")
    Path("bin").mkdir()
    for name in *PROGRAMS, "server.debug":
        shutil.copy(program, name if name.startswith(("./", "server")) else f"bin/{name}")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=":")
    perch("record", "-g", "--sample-cpu", "-e", "cpu-clock,page-faults:u", "--", "./server")
    for name in "old new a b a1 a2 a3 b1 b2 b3".split():
        shutil.copy("perf.data", f"{name}.data")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name
)
def test_examples(perch, page, stage):
    try:
        for words in examples(page):
            check_flags(perch, words)
            text = " ".join(words)
            if (
                watches_machine(words)
                or NOT_HERE.search(page.name)
                or NOT_HERE.search(text)
                or (NEEDS_ROOT.search(text) and not IS_ROOT)
            ):
                continue
            with start("./server", env={"EXAMPLE_ROUNDS": 20 * ("1234" in words)}) as target:
                words = [target.pid if word == "1234" else word for word in words]
                # The gate's verdict on two real runs is not the point here.
                result = perch(*words, status=None)
                assert result.returncode <= ("--fail-above" in words), (text, result.stderr)
    finally:
        if page.name == "probe.md" and IS_ROOT:
            perch("probe", "--del", "probe_server:handle", status=None)


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }, f"{target}#{anchor}"
