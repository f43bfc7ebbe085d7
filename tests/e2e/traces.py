"""Parses what trace prints, and knows what it must print for workloads/calls.c."""

import collections
import json
import re

LINE = re.compile(r" *(\d+\.\d{3}) \((?: *(\d+\.\d{3}) ms| +)\): (.*?)/(\d+) (.*)")
Line = collections.namedtuple("Line", "time duration comm tid text")
MISSING = ('openat(dfd: CWD, filename: "/no/such/file", flags: RDONLY|CLOEXEC) = -1 ENOENT '
           "(No such file or directory)")


def parse(output):
    """Any line but an event's, a frame or a warning is an error."""
    rows = [row for row in output.splitlines() if not row.startswith(("perch: ", " " * 39))]
    return [Line(*LINE.fullmatch(row).groups()) for row in rows]


def texts(result):
    return [line.text for line in parse(result.stderr)]


def objects(result):
    return [json.loads(row) for row in result.stderr.splitlines() if not row.startswith("perch: ")]


# The ends of lines of `calls variety`. "#" stands for a number, and "*" for anything.
KNOWN = [
    MISSING,
    'openat(dfd: CWD, filename: "made", flags: RDWR|CREAT|TRUNC, mode: 0640) = 3',
    r'write(fd: 3</HERE/made>, buf: "one\ntwo", count: 7) = 7',
    f'write(fd: 3</HERE/made>, buf: "{"x" * 32}"..., count: 100) = 100',
    'pread64(fd: 3</HERE/made>, buf: "two", count: 3, pos: 4) = 3',
    "fcntl(fd: 3</HERE/made>, cmd: SETFL, arg: RDONLY|APPEND|NONBLOCK) = 0",
    "fcntl(fd: 3</HERE/made>, cmd: GETFD) = 0",
    *(f"ioctl(fd: 3</HERE/made>, cmd: {command}, arg: 0) = -1 ENOTTY (Inappropriate ioctl for "
      "device)" for command in ["TIOCGWINSZ", "KVM_CREATE_VM", "VHOST_GET_FEATURES",
                                "VHOST_SET_FEATURES", "_IOWR(0x7a, 0x1, 8)"]),
    "lseek(fd: 40</HERE/made>, offset: -2, whence: END) = 105",
    "close(fd: 3</HERE/made>) = 0",
    "close(fd: 3) = -1 EBADF (Bad file descriptor)",
    "close(fd: 3</memfd:cold>) = 0",
    r'filename: "\x1b[2J\"\\\n\xff", mode: X_OK|R_OK) = -1 ENOENT (No such file or directory)',
    'filename: "/cold", mode: F_OK) = -1 ENOENT (No such file or directory)',
    f'filename: "{"n" * 3000}", mode: F_OK) = -1 ENAMETOOLONG (File name too long)',
    "filename: 0x10, mode: F_OK) = -1 EFAULT (Bad address)",
    '"link", buf: "there", bufsiz: 100) = 5',
    "mmap(addr: NULL, len: 12345, prot: READ|WRITE, flags: PRIVATE|ANONYMOUS, fd: -1, off: 0) = #",
    "futex(uaddr: #, op: WAKE|PRIVATE_FLAG, val: 3) = 0",
    "futex(uaddr: #, op: WAIT, val: 0, utime: { tv_sec: 1, tv_nsec: 2 }) = -1 EAGAIN (Resource "
    "temporarily unavailable)",
    "kill(pid: #, sig: USR1) = 0",
    "pipe2(fildes: [3, 4], flags: CLOEXEC) = 0",
    "close(fd: 3<pipe:[#]>) = 0",
    "socket(family: UNIX, type: DGRAM|CLOEXEC, protocol: 0) = 3",
    'bind(fd: 3<socket:[#]>, umyaddr: { family: UNIX, path: "socket" }, addrlen: 110) = 0',
    'usockaddr: { family: UNIX, path: "socket" }, usockaddr_len: #) = 0',
    "level: SOCKET, optname: PASSCRED, optval: #, optlen: 4) = 0",
    'msg: { name: { family: UNIX, path: "socket" } }, flags: DONTWAIT) = 0',
    "{ family: INET, port: 8080, addr: 127.0.0.1 }, addrlen: 16) = -1 EBADF (Bad file descriptor)",
    "{ family: INET6, port: 443, addr: ::1 }, addrlen: 28) = -1 EBADF (Bad file descriptor)",
    "syscall_1000(arg0: 0x1, arg1: 0x2, arg2: 0x3, arg3: 0x4, arg4: 0x5, arg5: 0x6) = -1 ENOSYS "
    "(Function not implemented)",
    "clone(clone_flags: SIGCHLD|CHILD_CLEARTID|CHILD_SETTID, newsp: NULL, parent_tidptr: NULL, "
    "*) = #",
    'execve(filename: "/proc/self/exe", argv: ["again", "exit", "a b"], envp: #) = 0',
    "exit_group(error_code: 7) = ?",
    "wait4(upid: -1, stat_addr: { exited: 7 }, options: 0, ru: NULL) = #",
    'prctl(option: SET_NAME, arg2: "renamed", arg3: 0, arg4: 0, arg5: 0) = 0',
]


def lacking(output):
    return [line for line in KNOWN if not re.search(
        re.escape(line).replace(r"\#", "(0x[0-9a-f]+|[0-9]+)").replace(r"\*", ".*") + "$",
        output, re.M)]
