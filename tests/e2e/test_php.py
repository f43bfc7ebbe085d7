"""PHP's functions in stacks. `make test-runtimes` runs these with each version."""

import contextlib
import functools
import os
import re
import shutil
import signal
import socket
import struct
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import WORKLOADS, run, share, start
from languages import (check_known_profile, check_native_caller, during, is_whole, language_frames,
                       lines_of, long_test, margin, marked_line, path_of, record, samples_of,
                       stack_of)
from recording import needs_user

PHP = os.environ.get("PHP", "/usr/bin/php8.2")
FPM = "/usr/sbin/php-fpm8.2"
KNOWN = WORKLOADS / "php" / "known.php"
SECONDS = 4 if os.environ.get("LONG_TESTS") else 0.3
CALLS = {"heavy": {"alternate"}, "light": {"alternate"}, "compress": {"alternate"},
         "gzcompress": {"compress"}, "spin": {"heavy", "light"}, "alternate": {"php"}}
SHARES = {"heavy": 75, "light": 25}
OPCACHE = ["-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"]
JIT = [*OPCACHE, "-dopcache.jit_buffer_size=16M", "-dopcache.jit=tracing"]
FUNCTION_JIT = [*JIT, "-dopcache.jit=function"]

accuracy = pytest.mark.accuracy
debian_only = pytest.mark.skipif("PHP" in os.environ, reason="only Debian's PHP has this")


def for_users(*marks):
    return pytest.mark.parametrize("user", [False, pytest.param(True, marks=[needs_user, *marks])],
                                   ids=["self", "ordinary"])


either_user = for_users(long_test)


@pytest.fixture
def user():
    return False


@pytest.fixture
def profile(perch, user):
    """Records some modes of the known program in the current folder, and gives the samples."""

    def make(modes, seconds=SECONDS, settings=(), **options):
        record(perch, PHP, *settings, shutil.copy(KNOWN, "."), modes, seconds, user=user, **options)
        return samples_of(perch)

    return make


@functools.cache
def has_extension(name):
    return name in run(PHP, "-m").stdout


def needs_extension(name):
    if not has_extension(name):
        pytest.skip(f"unlike Debian's PHP, this one lacks {name}")


@accuracy
@for_users()
def test_a_known_profile_has_its_shares_callers_and_lines(perch, profile):
    samples = check_known_profile(profile("alternate"), "alternate", CALLS, SHARES)
    if has_extension("zlib"):
        check_native_caller(samples, lambda frame: frame.symbol == "deflate", "gzcompress")
    assert share(samples, lambda sample: "execute_ex" in sample.symbols) < 3
    assert share(lines_of(perch, "heavy"), marked_line(KNOWN, "heavy's call").__eq__) > 95


@accuracy
@either_user
def test_a_line_is_known_before_the_interpreter_stores_it(perch, profile):
    profile("lines")
    lines = lines_of(perch, "halves")
    for mark in "first half", "second half":
        assert share(lines, marked_line(KNOWN, mark).__eq__) > 25


@accuracy
@pytest.mark.parametrize("settings", [JIT, pytest.param(OPCACHE, marks=long_test),
                                      pytest.param(FUNCTION_JIT, marks=long_test)],
                         ids=["tracing", "opcache", "function"])
def test_opcache_and_its_jit_change_no_share(perch, profile, settings):
    needs_extension("OPcache")
    samples = check_known_profile(profile("alternate", settings=settings), "alternate", CALLS,
                                  SHARES)
    check_native_caller(samples, lambda frame: frame.symbol == "deflate", "gzcompress")
    inside = [sample for sample in samples if "spin" in sample.symbols]
    assert share(inside, lambda sample: sample.symbols[0] == "spin") > 80
    assert share(lines_of(perch, "heavy"), marked_line(KNOWN, "heavy's call").__eq__) > 90
    assert share(inside, lambda sample: "[jit]" in sample.symbols) < 5
    if settings != OPCACHE:
        assert share(samples_of(perch, "--native"),
                     lambda sample: sample.symbols[0] == "[stub] JIT code") > 10
        assert share(lines_of(perch, "spin"), "known.php:0".__eq__) > 75, "JIT code tells no line"


def test_callbacks_closures_and_magic_methods_lie_under_their_callers(profile):
    stacks = [stack_of(sample) for sample in profile("call_back")]
    closure = "{closure:" + marked_line(KNOWN, "closure") + "}"
    expected = [f";known.php;call_back;{tail};spin" for tail in [
        "usort;compare", f"array_map;{closure}", "preg_replace_callback;replace", "Work::__call",
        "class@anonymous::nameless"]]
    spins = [stack for stack in stacks if ";spin" in stack]
    assert all(any(part in stack for stack in spins) for part in expected)
    assert share(spins, lambda stack: any(part in stack for part in expected)) >= 97


@accuracy
def test_a_compiled_pattern_is_unwound(perch, profile):
    samples = check_known_profile(profile("matching"), "matching", {"preg_match": {"search"}}, {})
    assert share(samples, lambda sample: ";search;preg_match;" in stack_of(sample)) > 80
    assert share(samples_of(perch, "--native"),
                 lambda sample: sample.symbols[0] == "[stub] compiled pattern") > 30


@debian_only
@pytest.mark.parametrize("settings", [[], pytest.param(JIT, marks=long_test)], ids=["plain", "jit"])
def test_an_extension_that_calls_back_lies_between_the_functions(profile, settings):
    samples = [each for each in profile("foreign", settings=settings) if "order" in each.symbols]
    in_order = re.compile(r";foreign;qsort;.*ffi_call.*;.*qsort.*;order(;|$)")
    assert len(samples) > 100
    assert share(samples, lambda sample: in_order.search(stack_of(sample))) >= 99


@accuracy
@either_user
def test_generators_and_fibers_lie_under_what_resumes_them(perch, profile):
    calls = {"produce": {"relay"}, "relay": {"delegate"}, "delegate": {"next"},
             "next": {"consume"}, "task": {"start", "resume"}, "resume": {"schedule"},
             "schedule": {"switching"}, "spin": {"produce", "task"}}
    check_known_profile(profile("switching"), "switching", calls, {"produce": 50, "task": 50})
    assert share(lines_of(perch, "delegate"), marked_line(KNOWN, "delegation").__eq__) > 95


@accuracy
@either_user
def test_a_depth_of_1000(profile):
    bottom = [sample for sample in profile("deep", SECONDS / 2, rate=299)
              if path_of(sample)[-2:] == ["descend", "spin"]]
    assert len(bottom) > 15
    assert all(path_of(sample).count("descend") == 1000 for sample in bottom)
    assert share(bottom, is_whole) >= 97


def test_a_file_is_named_after_itself_and_a_function_in_any_script(profile):
    stacks = "\n".join(map(stack_of, profile("including,größe_名前", SECONDS / 2)))
    assert re.search(r";known\.php;including;included\w+;spin", stacks)
    assert re.search(r";including;known\.php\(\d+\) : eval\(\)'d code;spin", stacks)
    assert re.search(r";including;(.*;)?compile_file", stacks)
    assert ";größe_名前;spin" in stacks


@accuracy
def test_the_collector_is_a_frame_of_its_own(profile):
    samples = profile("collect,alternate", SECONDS / 2)
    collecting = [sample for sample in samples if "gc_collect_cycles" in sample.symbols]
    assert len(collecting) > 50
    assert share(collecting, lambda sample: "[gc]" in sample.symbols) > 80
    assert share(during(samples, "heavy"), lambda sample: "[gc]" in sample.symbols) < 3


@pytest.mark.parametrize("settings", [JIT, pytest.param(FUNCTION_JIT, marks=long_test)],
                         ids=["tracing", "function"])
def test_the_jit_compiler_is_a_frame_of_its_own(perch, settings):
    needs_extension("OPcache")
    Path("many.php").write_text("<?php\n" + "".join(
        f"function f{number}($a) {{ return $a[1] . $a[2] * $a[3] + $a[0] % $a[1] / $a[3]; }}"
        f"array_map('f{number}', array_fill(0, 9, [1, 2, 3, 4]));" for number in range(900)))
    record(perch, PHP, *settings, "-dopcache.jit_hot_func=2", "many.php", rate=4999)
    assert sum("[jit]" in sample.symbols for sample in samples_of(perch)) > 10


@debian_only
def test_a_thread_that_a_library_starts_gets_none_of_the_functions(perch, build):
    library = build("""
        #include <pthread.h>
        void *labour(void *none) { for (volatile long i = 0; i < 100000000; i++); return none; }
        void hire(void) { pthread_t t; pthread_create(&t, 0, labour, 0); pthread_join(t, 0); }
        """, "-shared", "-fPIC")
    record(perch, PHP, "-r", f"FFI::cdef('void hire(void);', '{library}')->hire();")
    samples = [sample for sample in samples_of(perch) if "labour" in sample.symbols]
    assert len(samples) > 10
    assert share(samples, is_whole) >= 90 and not any(map(path_of, samples))


@accuracy
@either_user
def test_a_wait_lies_under_its_function(perch, profile):
    waits = [each for each in profile("rest", flags=("--wall",), rate=None) if
             "[wait:sleep]" in each.symbols and any("nanosleep" in name for name in each.symbols)]
    assert share(waits, lambda sample: ";known.php;rest;usleep;" in stack_of(sample)) > 50


def request(address, script):
    """Has FPM run a script, and gives all that it answers."""

    def packet(kind, body):
        return struct.pack(">BBHHH", 1, kind, 1, len(body), 0) + body

    fields = {b"SCRIPT_FILENAME": bytes(script), b"REQUEST_METHOD": b"GET"}
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect(str(address))
        peer.sendall(packet(1, struct.pack(">H6x", 1)) + packet(4, b"".join(
            struct.pack(">II", len(name) | 1 << 31, len(value) | 1 << 31) + name + value
            for name, value in fields.items())) + packet(4, b"") + packet(5, b""))
        return peer.makefile("rb").read()


@contextlib.contextmanager
def pool(perch, user, *settings):
    """Records FPM with two workers, which leave root. Gives the socket that it listens on."""
    folder = Path.cwd()
    Path("fpm.conf").write_text(
        f"[global]\nerror_log={folder}/log\npid={folder}/pid\n[pool]\nlisten={folder}/socket\n"
        "user=nobody\ngroup=nogroup\npm=static\npm.max_children=2\n")
    with perch.start("record", "-g", "-F", 1999, "-o", "perf.data", "--", FPM, "-F", "-y",
                     folder / "fpm.conf", *settings, user=user) as recorder:
        log = Path("log")
        while not (log.exists() and "ready to handle" in log.read_text()):
            assert recorder.poll() is None
            time.sleep(0.01)
        try:
            yield folder / "socket"
        finally:
            os.kill(int(Path("pid").read_text()), signal.SIGTERM)
        recorder.communicate(timeout=60)


@accuracy
@debian_only
@either_user
def test_under_fpm_a_freed_function_never_lends_its_name(perch, user):
    """The pages have one shape, so each request's functions get the addresses of the last's."""
    pages = [Path(f"page_{number}.php").absolute() for number in range(100, 130)]
    for number, page in enumerate(pages, 100):
        page.write_text(f"""<?php
            class C{number} {{ static function f{number}() {{ for ($i = 0; $i < 500000; $i++); }} }}
            function g{number}() {{ C{number}::f{number}(); }}
            g{number}(); echo "done";""")
    with pool(perch, user, "-dopcache.enable=0") as address:
        for page in pages * int(10 * SECONDS + 1):
            assert b"done" in request(address, page)
    samples = [sample for sample in samples_of(perch) if language_frames(sample)]
    numbers = [set(re.findall(r"\d+", " ".join(language_frames(sample)))) for sample in samples]
    assert len(samples) > 100
    assert all(len(found) == 1 for found in numbers)
    assert len(set.union(*numbers)) > 20
    assert share(samples, lambda sample: len(language_frames(sample)) == 3) >= 90


def check_against_excimer(samples, folded):
    """Excimer sees only functions that are written in PHP, and stops only at calls and loops."""
    theirs, total = Counter(), 0
    for line in folded.splitlines():
        stack, count = line.rsplit(" ", 1)
        total += int(count)
        theirs.update(dict.fromkeys(stack.split(";"), int(count)))
    samples = [sample for sample in samples if "render_pages" in sample.symbols]
    assert share(samples, is_whole) >= 97
    common = [(name, 100 * count / total) for name, count in theirs.most_common(25)
              if name.startswith("Twig\\")]
    assert len(common) >= 10
    for name, expected in common:
        found = share(samples, lambda sample: name in sample.symbols)
        assert abs(found - expected) <= 3 + margin(expected, total), (name, found, expected)


@long_test
@debian_only
@either_user
@pytest.mark.parametrize("server", [False, True], ids=["cli", "fpm"])
def test_twig_has_the_shares_that_excimer_finds(perch, user, server):
    script = Path(shutil.copy(WORKLOADS / "php" / "twig.php", ".")).absolute()
    Path("excimer.folded").touch()
    Path("excimer.folded").chmod(0o666)
    if server:
        with pool(perch, user, "-dopcache.enable=0") as address:
            for _ in range(8):
                request(address, script)
    else:
        record(perch, PHP, script, 4, user=user)
    check_against_excimer(samples_of(perch), Path("excimer.folded").read_text())


@accuracy
@long_test
@either_user
def test_a_running_process_is_attached_to(perch, user):
    with start(PHP, shutil.copy(KNOWN, "."), "alternate", 60, user=user) as process:
        perch("record", "-g", "-F", 1999, "-o", "perf.data", "-p", process.pid, "--", "sleep",
              SECONDS, user=user)
    check_known_profile(samples_of(perch), "alternate", CALLS, SHARES)


@debian_only
@either_user
def test_a_library_is_read_where_it_was_loaded_last(perch, build, user):
    """So Apache treats its module. The program has the globals, as one that links to it would."""
    program = build("""
        #include <dlfcn.h>
        #include <sys/mman.h>
        #include <unistd.h>
        char executor_globals[4096] __attribute__((aligned(64)));
        int main(int count, char **words)
        {
            void *php = dlopen("libphp8.2.so", RTLD_LAZY), *old = dlsym(php, "execute_ex");
            usleep(100000);
            dlclose(php);
            mmap(old, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            php = dlopen("libphp8.2.so", RTLD_LAZY);
            ((int (*)(int, char **))dlsym(php, "php_embed_init"))(count, words);
            ((int (*)(char *, void *, char *))dlsym(php, "zend_eval_string"))(words[1], 0, "own");
            _exit(old == dlsym(php, "execute_ex"));
        }""", "-rdynamic")
    record(perch, program, "function work() { for ($i = 0; $i < 6e7; $i++); } work();", user=user)
    assert sum(path_of(sample) == ["own", "work"] for sample in samples_of(perch)) > 30


def test_an_unknown_version_is_named_and_keeps_its_native_frames(perch, build):
    program = build("""
        const char header[] = "X-Powered-By: PHP/9.7.1";
        void *zend_execute_ex = &zend_execute_ex;
        __attribute__((noipa)) void execute_ex(void)
        { for (volatile long i = 0; i < 50000000; i++); }
        int main(void) { execute_ex(); }""")
    assert "it is PHP 9.7, and perch reads 8.1," in record(perch, program).stderr
    assert any("execute_ex" in sample.symbols for sample in samples_of(perch))


def test_a_function_named_as_its_evaluator_makes_no_program_a_php(perch, build):
    program = build("""
        __attribute__((noipa)) void execute_ex(void)
        { for (volatile long i = 0; i < 50000000; i++); }
        int main(void) { execute_ex(); }""")
    assert "PHP" not in record(perch, program).stderr


def test_an_evaluator_without_bytes_in_its_file_is_not_read(perch, build):
    program = build("""
        const char header[] = "X-Powered-By: PHP/8.2.1";
        char execute_ex[64], *zend_execute_ex = execute_ex;
        int main(void) { for (volatile long i = 0; i < 50000000; i++); }""")
    assert "hides executor_globals" in record(perch, program).stderr
