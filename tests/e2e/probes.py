"""Makes recordings that hold one sample at each chosen address, to ask what it is called."""

import struct

from perfdata import KERNEL, USER, Feature, Recording

PID = 4242
BASE = 0x7F0000000000


def mapping(path, start=BASE, length=1 << 32, offset=0, build_id="", pid=PID, time=1, **more):
    data = Recording()
    data.mmap2(pid, start, length, str(path), offset, bytes.fromhex(build_id), time=time, **more)
    return data.records[0]


def kernel_mapping(path, start, length, offset=0, build_id=""):
    return mapping(path, start, length, offset, build_id, pid=-1, misc=KERNEL)


def sample(address, time=2):
    data = Recording()
    data.sample(misc=KERNEL if address >> 63 else USER, ip=address, pid=PID, time=time)
    return data.records[0]


def write(path, records, release=None, hostname=None):
    data = Recording()
    data.records = records
    for feature, text in (Feature.OSRELEASE, release), (Feature.HOSTNAME, hostname):
        if text:
            data.features[feature] = data.string(text)
    path.write_bytes(data.file())
    return path


def jit_record(kind, time, body):
    return struct.pack("<IIQ", kind, 16 + len(body), time) + body


def jit_load(time, address, size, name, index):
    fields = struct.pack("<II4Q", PID, PID, address, address, size, index)
    return jit_record(0, time, fields + name.encode() + bytes(1 + size))


def jit_move(time, address, size, index):
    return jit_record(1, time, struct.pack("<II5Q", PID, PID, address, 0, address, size, index))


def jit_lines(time, address, lines):
    """`lines` holds the address, line and file of each."""
    entries = [struct.pack("<QII", at, line, 0) + file.encode() + b"\0" for at, line, file in lines]
    return jit_record(2, time, struct.pack("<QQ", address, len(lines)) + b"".join(entries))


def jitdump(*records, created=1, flags=0):
    return struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, 0, PID, created, flags) + b"".join(records)
