"""Forks argv[1] workers, which all live on, and lets them work in turns for argv[2] rounds."""

import json
import os
import sys
import time


def handle(number: int) -> None:
    end = time.process_time() + 0.01
    while time.process_time() < end:
        json.dumps({str(key): [number] for key in range(50)}, indent=1)


answers, answer = os.pipe()
orders: list[int] = []
for number in range(int(sys.argv[1])):
    source, sink = os.pipe()
    orders.append(sink)
    if not os.fork():
        for each in orders:
            os.close(each)
        while os.read(source, 1):
            handle(number)
            os.write(answer, b"x")
        os._exit(0)
    os.close(source)
for order in orders * int(sys.argv[2]):
    os.write(order, b"x")
    os.read(answers, 1)
for order in orders:
    os.close(order)
    os.wait()
