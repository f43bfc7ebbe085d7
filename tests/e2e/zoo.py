"""Real programs of different build and habit, each with about half a second of work.

ZOO[name](build) prepares one in the working folder, and returns a Job that can run many times.
"""

import os
import random
import shutil
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import NOBODY, WORKLOADS, run
from recording import wait_for

POSTGRES = Path("/usr/lib/postgresql/15/bin")
ZOO = {}


@dataclass
class Job:
    command: list
    # Gives a server its work, and then ends it. It is not recorded.
    client: Callable = lambda: None
    # Its tasks live long enough for a timer, so nearly all of its CPU time can be sampled.
    has_long_tasks: bool = True
    # The least share of its time whose stacks are whole.
    whole: float = 0.95


def animal(prepare):
    ZOO[prepare.__name__] = prepare
    return prepare


def words_file(lines):
    dice = random.Random(1)
    words = [f"{dice.getrandbits(dice.randrange(8, 40)):x}" for _ in range(5000)]
    Path("words").write_text(
        "".join(" ".join(dice.choices(words, k=8)) + "\n" for _ in range(lines)))
    return "words"


def processes(*command):
    return Job(list(command), has_long_tasks=False)


@animal
def dash(build):
    return processes("dash", "-c", "for i in $(seq 150); do echo $i | sed s/1/2/; /bin/true; done")


@animal
def bash(build):
    return Job(["bash", "-c", "f() { (($1 < 2)) || { f $(($1 - 1)); f $(($1 - 2)); }; }; f 22"])


@animal
def make(build):
    for number in range(10):
        Path(f"{number}.c").write_text(
            f'#include <stdio.h>\nint f{number}(int n) {{ return printf("%d", n * n); }}\n')
    Path("Makefile").write_text("all.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n")
    return processes("env", "-u", "MAKEFLAGS", "make", "-Bj2", "CC=/usr/bin/gcc", "CFLAGS=-O2")


@animal
def git(build):
    shutil.copytree("/usr/include/linux", "tree")
    return Job(["sh", "-c", """cd tree && rm -rf .git && git init -q && git add . &&
        git -c user.name=a -c user.email=a@localhost commit -qm all && git repack -adfq"""])


@animal
def sqlite(build):
    return Job(["sqlite3", ":memory:", """CREATE TABLE t AS
        SELECT value AS n, hex(randomblob(8)) AS name FROM generate_series(1, 200000);
        CREATE INDEX names ON t(name); SELECT count(*) FROM t a JOIN t b USING (name)"""])


@animal
def postgres(build):
    """A process for each client."""
    run(POSTGRES / "initdb", "-N", "-A", "trust", "-U", "zoo", "cluster", user=True)
    here = "-h", Path.cwd(), "-U", "zoo"

    def client():
        wait_for(lambda: not run(POSTGRES / "pg_isready", *here, "-d", "postgres",
                                 status=None).returncode)
        run(POSTGRES / "pgbench", *here, "-i", "postgres")
        run(POSTGRES / "pgbench", *here, "-c", 3, "-t", 300, "postgres")
        run(POSTGRES / "pg_ctl", "stop", "-W", "-D", "cluster", user=True)

    return Job(["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                POSTGRES / "postgres", "-F", "-D", "cluster", "-h", "", "-k", Path.cwd(),
                "-c", "shared_buffers=16MB", "-c", "shared_memory_type=mmap"], client)


@animal
def redis(build):
    """One thread in an event loop."""
    def client():
        wait_for(lambda: "PONG" in run("redis-cli", "-s", "socket", "ping", status=None).stdout)
        run("redis-benchmark", "-s", "socket", *"-q -c 4 -P 16 -n 50000 -r 50000".split(),
            "-t", "set,get,zadd")
        run("redis-cli", "-s", "socket", "shutdown", "nosave")

    return Job(["redis-server", "--port", 0, "--unixsocket", "socket", "--save", ""], client)


@animal
def nginx(build):
    """Workers that change their user, and never exec."""
    here = Path.cwd()
    words_file(300)
    folders = "".join(f"{use}_temp_path {here}/{use};"
                      for use in "client_body proxy fastcgi uwsgi scgi".split())
    Path("nginx.conf").write_text(f"""daemon off; worker_processes 2; pid {here}/pid; events {{}}
        http {{ {folders} access_log {here}/log; gzip on; gzip_types *;
                server {{ listen unix:{here}/socket; root {here}; }} }}""")

    def client():
        wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        run("curl", "-qsf", "--noproxy", "*", "--compressed", "--unix-socket", "socket",
            "http://localhost/words?[1-800]")
        os.kill(int(Path("pid").read_text()), signal.SIGQUIT)

    return Job(["/usr/sbin/nginx", "-e", "stderr", "-c", here / "nginx.conf"], client)


@animal
def xz(build):
    return Job(["xz", "-kf", "-T3", "--block-size=256K", words_file(15000)])


@animal
def zstd(build):
    return Job(["zstd", "-qf", "-T2", "-17", words_file(15000)])


@animal
def gofmt(build):
    source = Path(run("go", "env", "GOROOT").stdout.strip(), "src", "net", "http")
    return Job(["gofmt", "-l", source], whole=0.99)


@animal
def perl(build):
    return Job(["perl", "-ne", r"$n{$_}++ for /\w+/g; END { print sort keys %n }",
                words_file(100000)])


@animal
def python(build):
    return Job(["/usr/bin/python3.11", WORKLOADS / "interpreter.py", 0.5])


@animal
def lua(build):
    return Job(["lua5.4", "-e", """local t = {}
        for i = 1, 200000 do t[i] = tostring(i * 7919 % 100003) end
        table.sort(t, function(a, b) return a < b end)"""])


@animal
def node(build):
    """It compiles as it runs, on several threads."""
    return Job(["node", "-e", "const f = n => n < 2 ? JSON.stringify([n]).length : f(n-1) + f(n-2);"
                "f(30)"])


@animal
def gawk(build):
    return Job(["gawk", '{ for (i = 1; i <= NF; i++) { gsub(/[a-f]+/, "x", $i); n[$i]++ } }',
                words_file(40000)])


@animal
def clang(build):
    """C++, in libraries of over 100 MB."""
    Path("uses.cc").write_text("#include <map>\n#include <string>\nstd::map<int, std::string> m;\n"
                               "auto f(int n) { return m[n] + std::to_string(n); }\n")
    return Job(["/usr/bin/clang++", "-O2", "-c", "uses.cc"])


@animal
def busybox(build):
    """Static, stripped and without unwind rules."""
    return Job(["busybox", "sh", "-c", f"sort {words_file(50000)} | bzip2 >sorted"])


@animal
def musl(build):
    """Static, with a C library that has no unwind rules."""
    program = build(WORKLOADS / "nested.c", "-static", "-fno-omit-frame-pointer",
                    "-fno-optimize-sibling-calls", compiler="musl-gcc")
    return Job([program, 10])
