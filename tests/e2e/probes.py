"""Makes recordings that hold one sample at each chosen address, to ask what it is called."""

import struct

PID = 4242
KERNEL, USER = 1, 2
BASE = 0x7F0000000000


def padded(text):
    raw = text.encode() + b"\0"
    return raw + bytes(-len(raw) % 8)


def record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def trailer(pid, time):
    return struct.pack("<iiQ", pid, pid, time)


def mapping(path, start=BASE, length=1 << 32, offset=0, *, build_id=None, inode=(0, 0, 0, 0),
            pid=PID, time=1, mode=USER):
    """An MMAP2 record. `inode` is the device's major and minor, the inode and its generation."""
    identity = struct.pack("<IIQQ", *inode)
    if build_id:
        identity = struct.pack("<I20s", len(build_id) // 2, bytes.fromhex(build_id))
        mode |= 1 << 14
    body = struct.pack("<iiQQQ", pid, pid, start, length, offset) + identity
    return record(10, mode, body + struct.pack("<II", 5, 2) + padded(str(path)) + trailer(pid, time))


def kernel_mapping(path, start, length, offset=0, build_id=None):
    return mapping(path, start, length, offset, build_id=build_id, pid=-1, mode=KERNEL)


def sample(address, time=2, pid=PID):
    mode = KERNEL if address >> 63 else USER
    return record(9, mode, struct.pack("<Q", address) + trailer(pid, time))


def write(path, records, release=None, hostname=None):
    """A perf.data file of cpu-clock samples with IP, TID and TIME, stamped by CLOCK_MONOTONIC."""
    flags = 1 << 18 | 1 << 25  # sample_id_all and use_clockid
    attr = struct.pack("<IIQQQQQ44xi", 1, 96, 0, 1, 7, 0, flags, 1) + bytes(16)
    data = b"".join(records)
    features = {bit: struct.pack("<I", len(padded(text))) + padded(text)
                for bit, text in [(3, hostname), (4, release)] if text}
    table, place = b"", 104 + len(attr) + len(data) + 16 * len(features)
    for contents in features.values():
        table += struct.pack("<QQ", place, len(contents))
        place += len(contents)
    header = struct.pack("<8s8Q4Q", b"PERFILE2", 104, len(attr), 104, len(attr), 104 + len(attr),
                         len(data), 0, 0, sum(1 << bit for bit in features), 0, 0, 0)
    path.write_bytes(header + attr + data + table + b"".join(features.values()))
    return path
