"""Python programs whose profiles are known. Usage: known.py MODE SECONDS"""

import asyncio
import ctypes
import gc
import os
import random
import sys
import threading
import time
import zlib

DATA = random.Random(1).randbytes(1500)


def spin(count):
    total = 0
    for number in range(count):  # loop
        total += number * number  # body
    return total


def repeat(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        yield from range(20)


class Work:
    def heavy(self, count):
        return spin(3 * count)  # heavy's call


def light(count):
    return spin(count)


def compress():
    return zlib.compress(DATA)


def alternate(seconds):
    """Each function runs for about 50 µs at a time."""
    work, counts = Work(), random.Random(1)
    for _ in repeat(seconds):
        count = counts.randrange(400, 600)
        work.heavy(count)
        light(count)
        compress()


def compare(first, second):
    spin(300)
    return first[0] - second[0]


def sort(array, callback, libc=ctypes.CDLL(None)):
    libc.qsort(array, len(array), ctypes.sizeof(ctypes.c_int), callback)


def call_back(seconds):
    pointer = ctypes.POINTER(ctypes.c_int)
    callback = ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer)(compare)
    for _ in repeat(seconds):
        sort((ctypes.c_int * 8)(5, 1, 7, 3, 8, 2, 6, 4), callback)


def produce():
    while True:
        yield spin(1500)


def consume(values):
    return next(values)


async def inner():
    spin(500)
    await asyncio.sleep(0)


async def outer(seconds):
    values = produce()
    for _ in repeat(seconds):
        consume(values)
        await inner()


def resume(seconds):
    asyncio.run(outer(seconds))


def descend(depth, seconds):
    if depth > 1:
        return descend(depth - 1, seconds)
    for _ in repeat(seconds):
        spin(1000)


def deep(seconds):
    sys.setrecursionlimit(2000)
    descend(1000, seconds)


def crowd(seconds):
    """The oldest and the newest of 200 threads work, while the others sleep."""
    done = threading.Event()
    threads = [threading.Thread(target=done.wait) for _ in range(198)]
    threads.append(threading.Thread(target=deep, args=[seconds / 2]))
    for thread in threads:
        thread.start()
    threads.pop().join()
    alternate(seconds / 2)
    done.set()


def unload(seconds):
    """Each pair of functions is freed before the next, which then has its addresses."""
    for number, _ in enumerate(repeat(seconds)):
        space = {"spin": spin}
        exec(compile(f"def callee_{number}(): spin(10000)\n"
                     f"def caller_{number}(): callee_{number}()", f"made_{number}", "exec"), space)
        space[f"caller_{number}"]()
        space.clear()


def collect(seconds):
    kept = [[] for _ in range(20000)]
    for _ in repeat(seconds):
        gc.collect()
    return kept


def größe_名前(seconds):
    def nested():
        spin(1000)

    for _ in repeat(seconds):
        nested()


def fork(seconds):
    if not os.fork():
        alternate(seconds)
        os._exit(0)
    os.wait()


if __name__ == "__main__":
    for mode in sys.argv[1].split(","):
        globals()[mode](float(sys.argv[2]))
