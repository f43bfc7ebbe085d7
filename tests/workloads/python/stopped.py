"""Programs that notice whether stopping them changes anything. Usage: stopped.py MODE,MODE...

Each mode asserts what it would see alone.
"""

import ctypes
import multiprocessing
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from typing import Callable

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_DUMPABLE, PR_SET_PTRACER = 4, 0x59616D61


def spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000):
            pass


def is_traced() -> bool:
    with open("/proc/thread-self/status") as status:
        return "TracerPid:\t0\n" not in status.read()


def traced() -> None:
    """Works until this thread is being stopped."""
    end = time.thread_time() + 10
    while not is_traced():
        assert time.thread_time() < end
        spin(0.002)
    spin(0.004)


def untraced() -> None:
    spin(0.1)
    assert not is_traced()


def in_thread(function: Callable[[], None]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def handlers() -> None:
    """Gets its own signals, and no others."""
    seen = []
    for number in signal.SIGURG, signal.SIGWINCH, signal.SIGUSR1:
        signal.signal(number, lambda number, _: seen.append(number))
    sent = [signal.SIGURG, signal.SIGWINCH, signal.SIGUSR1] * 30
    for number in sent:
        spin(0.001)
        signal.raise_signal(number)
    assert seen == sent, seen


def transfers() -> None:
    """No system call is cut short, or fails."""
    data, poller, event = bytes(1 << 20), select.epoll(), ctypes.create_string_buffer(16)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
        for _ in range(20):
            spin(0.001)
            assert os.write(child.stdin.fileno(), data) == len(data)
            assert len(os.getrandom(1 << 18)) == 1 << 18
            assert LIBC.epoll_wait(poller.fileno(), event, 1, 1) == 0


class Sleeper(threading.Thread):
    """Stays in epoll_wait(), which fails with EINTR if its thread is as much as stopped."""

    def __init__(self) -> None:
        super().__init__()
        self.poller, self.bell = select.epoll(), os.pipe()
        self.poller.register(self.bell[0], select.EPOLLIN)
        self.start()

    def run(self) -> None:
        assert LIBC.epoll_wait(self.poller.fileno(), ctypes.create_string_buffer(16), 1, -1) == 1

    def end(self) -> None:
        os.write(self.bell[1], b".")
        self.join()


def ignored() -> None:
    """A signal that is ignored fails no call."""
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    sleeper = Sleeper()
    for number in [signal.SIGUSR2, signal.SIGCHLD] * 3:
        spin(0.005)
        signal.pthread_kill(sleeper.ident, number)
    sleeper.end()


def masked() -> None:
    """Blocks all signals, and then takes whatever is there."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    spin(0.15)
    print("pending", len(signal.sigpending()))
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def masked_thread() -> None:
    in_thread(masked)


def masked_often() -> None:
    for _ in range(30):
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        spin(0.006)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        spin(0.004)


def steady() -> None:
    spin(0.3)


def brief() -> None:
    spin(0.002)


def short_threads() -> None:
    for _ in range(100):
        in_thread(brief)


def task(_: int) -> None:
    traced()
    steady()


def workers() -> None:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(task, range(2), 1)


def children() -> None:
    """One that is about to call exec() is not traced, and so would gain its rights."""
    for options in [{}, {"preexec_fn": os.getpid}] * 5:
        status = subprocess.check_output(["cat", "/proc/self/status"], **options)
        assert b"TracerPid:\t0\n" in status


def becomes() -> None:
    """Runs the rest of its arguments, from a thread that is not the first."""
    Sleeper()
    in_thread(lambda: os.execv(sys.argv[2], sys.argv[2:]))


def secretive() -> None:
    LIBC.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    steady()


def dies() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def times() -> None:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print("time", usage.ru_utime + usage.ru_stime)


def first() -> None:
    spin(0.1)


def second() -> None:
    spin(0.1)


def serve() -> None:
    """Runs the mode that each line of its input names, and then answers."""
    LIBC.prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        globals()[line.strip()]()
        print("done", flush=True)


def sleepers() -> None:
    """Serves, beside threads that sleep."""
    threads = [Sleeper() for _ in range(3)]
    serve()
    for thread in threads:
        thread.end()


def restless() -> None:
    """Starts threads and takes signals until its input ends, and misses none of them."""
    seen = []
    signal.signal(signal.SIGUSR1, lambda number, _: seen.append(number))
    signal.signal(signal.SIGURG, lambda number, _: seen.append(number))
    sleeper = Sleeper()
    LIBC.prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
    print(os.getpid(), flush=True)
    while not select.select([0], [], [], 0)[0]:
        in_thread(lambda: spin(0.0003))
        for _ in range(5):
            spin(0.0001)
            signal.raise_signal(signal.SIGUSR1)
            assert seen == [signal.SIGUSR1], seen
            seen.clear()
    sleeper.end()
    print("done")


if __name__ == "__main__":
    threading.excepthook = lambda _: (sys.excepthook(*sys.exc_info()), os._exit(1))
    for mode in sys.argv[1].split(","):
        globals()[mode]()
