"""numpy calls back into Python, which enters the kernel. Usage: arrays.py SECONDS"""

import os
import sys
import time

import numpy


def fetch(size):
    return len(os.urandom(size))


def gather(sizes):
    return numpy.frompyfunc(fetch, 1, 1)(sizes)


def order(values):
    return numpy.sort(values)


def compute(seconds):
    sizes, values = numpy.full(4, 4096), numpy.random.default_rng(1).random(1500)
    end = time.process_time() + seconds
    while time.process_time() < end:
        gather(sizes)
        order(values)


compute(float(sys.argv[1]))
