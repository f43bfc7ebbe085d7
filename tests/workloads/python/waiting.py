"""Python threads whose waits are known. Usage: waiting.py MODE..."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable


def together(*functions: Callable[[], object]) -> None:
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def scenes() -> None:
    lock, (source, sink) = threading.Lock(), os.pipe()
    ready = threading.Barrier(3)

    def locking() -> None:
        ready.wait()
        lock.acquire()

    def reading() -> None:
        ready.wait()
        os.read(source, 1)

    def napping() -> None:
        ready.wait()
        time.sleep(0.3)  # the nap
        lock.release()
        os.write(sink, b"x")

    lock.acquire()
    together(locking, reading, napping)


def compute() -> None:
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        sum(range(1000))


def left() -> None:
    compute()


def right() -> None:
    compute()


def rivals() -> None:
    """Each waits for the global lock while the other runs."""
    together(left, right)


def resting(done: threading.Event) -> None:
    done.wait()


def crowd() -> None:
    done = threading.Event()
    for _ in range(200):
        threading.Thread(target=resting, args=[done]).start()
    time.sleep(0.4)
    done.set()


def from_pipe(fd: int) -> None:
    os.read(fd, 1)


def from_socket(fd: int) -> None:
    os.read(fd, 1)


def pingpong() -> None:
    """Two functions take turns to make the same system call, with the same registers."""
    (orders, ask), (pipe, to_pipe), (near, far) = os.pipe(), os.pipe(), socket.socketpair()
    if not os.fork():
        os.close(ask)
        while order := os.read(orders, 1):
            time.sleep(50e-6)
            os.write(to_pipe if order == b"p" else far.fileno(), b"x")
        os._exit(0)
    fd = os.dup(pipe)
    for _ in range(500):
        for order, source, read in (b"p", pipe, from_pipe), (b"s", near.fileno(), from_socket):
            os.dup2(source, fd)
            os.write(ask, order)
            read(fd)
    os.close(ask)
    os.wait()


def serving() -> None:
    """Says that it is ready, and waits in two threads for a line."""
    done = threading.Event()
    threading.Thread(target=resting, args=[done]).start()
    print("ready", flush=True)
    sys.stdin.readline()
    done.set()


if __name__ == "__main__":
    for mode in sys.argv[1:]:
        globals()[mode]()
