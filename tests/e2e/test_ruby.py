"""Ruby's methods in stacks. `make test-runtimes` runs these with each version."""

import os
import re
import shutil
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from harness import WORKLOADS, run, share
from languages import (check_known_profile, check_native_caller, during, is_whole, language_frames,
                       last_part, lines_of, long_test, marked_line, path_of, record, samples_of,
                       stack_of)
from recording import needs_user

RUBY = os.environ.get("RUBY", "/usr/bin/ruby3.1")
KNOWN = WORKLOADS / "ruby" / "known.rb"
RDOC = KNOWN.with_name("document.rb")
SECONDS = 2 if os.environ.get("LONG_TESTS") else 0.3
CALLS = {"heavy": {"alternate"}, "light": {"alternate"}, "compress": {"alternate"},
         "work": {"compress"}, "spin": {"heavy", "light"}}
SHARES = {"heavy": 75, "light": 25}

RBSPY = shutil.which(os.environ.get("RBSPY", "rbspy"))
# `make test` has time for the other two only in the first test.
WAYS = ["self", pytest.param("ordinary", marks=[needs_user, long_test]),
        pytest.param("stripped", marks=long_test)]

accuracy = pytest.mark.accuracy


def evaluate(code):
    return run(RUBY, "--disable-gems", "-rrbconfig", "-e", f"print({code})").stdout


@pytest.fixture(scope="module")
def script(build, new_folder):
    """The known program, in a folder with its extension."""
    headers = evaluate("RbConfig::CONFIG.values_at('rubyhdrdir', 'rubyarchhdrdir') * ' '").split()
    folder = new_folder()
    shutil.copy(build(KNOWN.with_name("extension.c"), "-shared", "-fPIC", "-w",
                      *(f"-I{each}" for each in headers), name="extension.so"), folder)
    return shutil.copy(KNOWN, folder)


@pytest.fixture(scope="module")
def stripped(new_folder):
    """An environment in which Ruby loads a stripped copy of its library."""
    library = Path(evaluate(r"File.read('/proc/self/maps')[%r{/\S*libruby\S*}]"))
    if ".symtab" not in run("readelf", "-S", library).stdout:
        pytest.skip("this Ruby is stripped already")
    copy = new_folder() / library.name
    run("strip", "-o", copy, library)
    # It finds its standard library from its own path, which the copy has lost.
    return {"LD_PRELOAD": str(copy), "RUBYLIB": evaluate("$:.join(':')"),
            "LD_LIBRARY_PATH": str(library.parent)}


@pytest.fixture(params=WAYS)
def profile(request, perch, script):
    """Records some modes of the known program in the current folder, and gives the samples."""
    env = request.getfixturevalue("stripped") if request.param == "stripped" else None

    def make(modes, *ruby_flags, seconds=SECONDS, **options):
        make.result = record(perch, RUBY, "--disable-gems", *ruby_flags, script, modes, seconds,
                             user=request.param == "ordinary", env=env, **options)
        return samples_of(perch)

    return make


@pytest.fixture(scope="module")
def yjit():
    if "+YJIT" not in run(RUBY, "--yjit", "-v").stdout:
        pytest.skip("this Ruby has no YJIT")
    return "--yjit", "--yjit-exec-mem-size=16"


def method_of(label):
    return last_part(label.split()[-1])


def check_alternation(samples):
    samples = check_known_profile(samples, "alternate", CALLS, SHARES)
    check_native_caller(samples, lambda frame: frame.symbol == "extension_loop", "work")
    assert share(samples, lambda each: each.symbols[0] in ("Object#spin", "extension_loop")) > 80
    assert share(samples, lambda sample: any("libruby" in each.dso for each in sample.frames)) < 1


def check_callbacks(samples):
    samples = during(samples, "outer")
    work = ";Extension.work;extension_work;extension_loop"
    paths = [";Object#outer;Extension.visit;extension_visit;block in Object#outer;Object#inner;"
             "Extension.relay;extension_send;Extension.answer" + work,
             # A C function that an extension calls has only its native frames.
             ";Object#direct;Extension.relay;extension_send;extension_work;extension_loop"]
    tails = [re.search(r"(;Object#(outer|direct).*?)(;extension_loop.*|$)", stack_of(sample))
             for sample in samples if "[kernel" not in sample.frames[0].dso]
    # The loader's and the C library's helpers may lie on top of any of them.
    found = [re.sub(r";(_|[a-z0-9_]*@plt|rb_)[^;]*$", "", tail[1]) for tail in tails if tail]
    wrong = [each for each in found if not any(path.startswith(each) for path in paths)
             and not each.endswith(";Extension.work")]
    assert len(found) > 200
    assert len(wrong) <= max(0.01 * len(found), 4), Counter(wrong).most_common(5)
    assert all(any(path in stack_of(sample) for sample in samples) for path in paths)


@accuracy
@pytest.mark.parametrize("profile", ["self", pytest.param("ordinary", marks=needs_user), WAYS[2]],
                         indirect=True)
def test_a_known_profile_has_its_shares_callers_and_lines(perch, profile):
    check_alternation(profile("alternate"))
    assert share(lines_of(perch, "heavy"), marked_line(KNOWN, "heavy's call").__eq__) > 95
    loop = {marked_line(KNOWN, mark) for mark in ("loop", "body", "step")}
    assert share(lines_of(perch, "spin"), loop.__contains__) > 95
    assert loop <= set(lines_of(perch, "spin"))


@accuracy
def test_an_extension_that_calls_back_lies_between_the_methods(profile):
    check_callbacks(profile("call_back"))


def test_the_c_library_sorts_under_the_method_that_asks_it_to(profile):
    sorting = [stack for stack in map(stack_of, profile("order")) if "qsort" in stack]
    assert len(sorting) > 30
    assert share(sorting, lambda stack: re.search(r"order;Array#sort;[^;]*qsort", stack)) > 95


@accuracy
def test_stacks_through_yjit_are_whole_and_in_order(perch, profile, yjit):
    samples = profile("alternate,call_back", *yjit)
    check_alternation(samples)
    check_callbacks(samples)
    assert share(lines_of(perch, "heavy"), marked_line(KNOWN, "heavy's call").__eq__) > 95
    # Its code does not say at which line it is, until it calls something.
    assert share(lines_of(perch, "spin"), "known.rb:0".__eq__) > 50


@long_test
def test_yjit_may_keep_frame_pointers(profile, yjit):
    if evaluate("RUBY_VERSION") < "3.3":
        pytest.skip("this Ruby has no --yjit-perf")
    check_alternation(profile("alternate", *yjit, "--yjit-perf=fp"))


def test_names_and_lines_are_those_of_a_backtrace(perch, profile):
    samples = [sample for sample in profile("names") if "spin" in path_of(sample)]
    names = Counter(tuple(language_frames(sample)) for sample in samples).most_common(1)[0][0]
    names = names[names.index("Object#names"):names.index("Object#tell")]
    assert names == (
        "Object#names", "Kernel#eval", "Object#names", "block in <class:Inner>",
        "Größe::Inner#original", "Größe::Mixin#mixed", "rescue in Größe::Mixin#mixed",
        "Array#each", "block in Größe::Mixin#mixed", "Array#each",
        "block (2 levels) in Größe::Mixin#mixed", "Größe.名前", "nameless")
    told = [line.split(" ", 1) for line in profile.result.stdout.splitlines()]
    checked = [(line, name) for line, label in told
               for name in ("names", "original", "名前", "nameless") if label.endswith(name)]
    assert ["long.rb:201", "names"] in map(list, checked) and len(checked) == 5
    assert all(line in lines_of(perch, name) for line, name in checked)


@accuracy
def test_each_fiber_has_a_stack_of_its_own(profile):
    samples = during(profile("fibers"), "consume")
    working = [sample for sample in samples if path_of(sample)[-1:] == ["spin"]]
    assert share(samples, is_whole) >= 97 and len(working) > 200
    assert all(("produce" in path_of(each)) != ("consume" in path_of(each)) for each in working)
    assert 35 < share(working, lambda sample: "produce" in path_of(sample)) < 65


@accuracy
def test_a_depth_of_1000_among_200_threads(profile):
    samples = profile("crowd", seconds=0.6, rate=499)
    bottom = [sample for sample in samples if path_of(sample)[-2:] == ["descend", "spin"]]
    assert len(bottom) > 50
    assert all(path_of(sample)[:-1] == ["crowd"] + ["descend"] * 1000 for sample in bottom)
    assert share(bottom, is_whole) >= 97
    assert share(during(samples, "heavy"), lambda each: path_of(each)[-1:] == ["spin"]) > 30


@long_test
def test_a_stack_beyond_the_limit_keeps_its_inner_frames_and_is_marked(profile):
    bottom = [each for each in profile("abyss", seconds=0.5, rate=99) if "spin" in path_of(each)]
    assert len(bottom) > 10
    assert all(path_of(each).count("descend") > 3900 and not is_whole(each) for each in bottom)


@long_test
def test_other_ractors_and_forked_children_are_read(profile):
    samples = profile("ractor,child", seconds=SECONDS / 2)
    assert share(during(samples, "descend"), lambda each: path_of(each).count("descend") == 3) > 97
    check_known_profile(samples, "alternate", CALLS, SHARES)


@accuracy
@pytest.mark.parametrize("mode", ["unload", pytest.param("compact", marks=long_test)])
def test_freed_or_moved_code_never_lends_its_name(profile, mode):
    named = [[int(number) for number in re.findall(r"(?:Made|calle[re]_)(\d+)", stack_of(sample))]
             for sample in profile(mode) if "spin" in path_of(sample)]
    assert sum(len(numbers) == 6 for numbers in named) > 20, profile.result.stderr
    assert all(len(set(numbers)) <= 1 for numbers in named)
    firsts = [numbers[0] for numbers in named if numbers]
    # Each round of `compact` counts anew.
    assert sum(a > b for a, b in zip(firsts, firsts[1:])) <= (3 if mode == "compact" else 0)


@accuracy
def test_the_collector_is_a_frame_of_its_own(profile):
    samples = profile("collect,alternate", seconds=SECONDS / 2)
    assert share(during(samples, "collect"), lambda sample: "[gc]" in sample.symbols) > 80
    assert share(during(samples, "heavy"), lambda sample: "[gc]" in sample.symbols) < 3


@long_test
def test_the_compiler_is_a_frame_of_its_own(profile, yjit):
    samples = profile("compile,alternate", *yjit, "--yjit-call-threshold=1", seconds=1.5)
    fresh = [sample for sample in samples if path_of(sample)[-1:] == ["fresh"]]
    assert len(fresh) > 100
    assert share(fresh, lambda sample: sample.symbols.count("[jit]") == 1) > 80
    assert share(during(samples, "heavy"), lambda sample: "[jit]" in sample.symbols) < 3


@long_test
def test_each_sleeping_thread_has_its_methods(perch, profile):
    profile("rest", seconds=0.2, flags=["--wall"], rate=None)
    waits = samples_of(perch, "--state", "waiting")
    napping = {each.tid for each in waits
               if is_whole(each) and language_frames(each)[-2:] == ["Object#nap", "Kernel#sleep"]}
    assert len(napping) == 200, profile.result.stderr


@long_test
def test_rdoc_has_the_shares_of_its_own_clock(perch):
    told = float(record(perch, RUBY, RDOC).stdout)
    calls = {"parse_file": {"parse_files"}}
    samples = check_known_profile(samples_of(perch), "document", calls, {})
    assert abs(share(samples, lambda sample: "generate" in path_of(sample)) - told) < 3


@long_test
def test_rdoc_makes_the_calls_that_rbspy_finds(perch):
    """rbspy goes by the wall clock and stops the program, so its shares depend on the load."""
    if not RBSPY:
        pytest.skip("rbspy is not installed")
    record(perch, RUBY, RDOC)
    ours = {pair for sample in samples_of(perch)
            for pair in pairwise(map(method_of, language_frames(sample)))}
    run(RBSPY, "record", "-s", "-r", 99, "--format", "collapsed", "-f", "theirs", "--raw-file",
        "raw", "--", RUBY, RDOC)
    theirs, total = Counter(), 0
    for stack, count in re.findall(r"^(.*) (\d+)$", Path("theirs").read_text(), re.M):
        labels = [frame.split(" - ")[0] for frame in stack.split(";") if frame]
        theirs.update({tuple(map(method_of, pair)): int(count) for pair in pairwise(labels)
                       if "[c function]" not in "".join(pair)})
        total += int(count)
    common = {pair for pair, count in theirs.items() if count > total / 20}
    assert len(common) > 20
    assert not common - ours


@accuracy
def test_a_running_process_is_read(perch, script):
    with subprocess.Popen([RUBY, "--disable-gems", script, "wait", "60"],
                          stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            record(perch, "sleep", SECONDS, flags=("-g", "-p", process.pid))
        finally:
            process.kill()
    samples = during(samples_of(perch), "alternate")
    assert share(samples, lambda sample: {"wait", "alternate"} <= set(path_of(sample))) > 90


def test_an_unknown_version_is_named_and_keeps_its_native_frames(perch, build):
    program = build("""
        const int ruby_api_version[] = { 2, 7, 0 };
        __attribute__((noipa)) void ruby_run_node(void)
        { for (volatile long i = 0; i < 50000000; i++); }
        int main(void) { ruby_run_node(); }""")
    assert "it is Ruby 2.7, and perch reads 3.1 to" in record(perch, program).stderr
    assert any("ruby_run_node" in sample.symbols for sample in samples_of(perch))
