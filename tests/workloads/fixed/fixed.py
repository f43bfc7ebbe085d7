"""Does argv[1] rounds of work, 20 calls deep, and writes its seconds to the file argv[2]."""

import sys
import time


def descend(depth: int) -> int:
    if depth:
        return descend(depth - 1) + 1
    total = 0
    for number in range(10000):
        total = (total + number * number) % 1009
    return total


start = time.monotonic()
for _ in range(int(sys.argv[1])):
    descend(20)
with open(sys.argv[2], "w") as file:
    print(time.monotonic() - start, file=file)
