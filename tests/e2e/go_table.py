"""A tiny ELF file with Go's table of functions, to damage, and as the fuzzer's seed."""

import struct

BASE, TEXT, TABLE, MODULE = 0x400000, 0x200, 0x300, 0x800
SIZE = 0x20  # of each function
# main.outer has main.inlined in its second half. Each is a name and the table's flags.
FUNCTIONS = [("main.outer", 0), ("main.outer.func1", 0), ("runtime.systemstack", 6),
             ("runtime.goexit", 5)]


def values(*pairs, quantum):
    """Each pair is a value, and for how many bytes it holds."""
    out, last = b"", -1
    for value, size in pairs:
        change, last = value - last, value
        out += bytes([2 * change if change >= 0 else -2 * change - 1, size // quantum])
    return out + b"\0"


def tiny_program(is_1_20=True, is_arm=False):
    quantum = 4 if is_arm else 1
    names = b"\0".join(name.encode() for name, _ in FUNCTIONS) + b"\0main.inlined\0"
    tables = [values(*pairs, quantum=quantum) for pairs in (
        [(0, 4), (16, 28)], [(0, SIZE)], [(7, 16), (3, 16)], [(-1, 16), (0, 16)])]
    places = [1 + sum(map(len, tables[:i])) for i in range(4)]
    index, records = b"", b""
    for number, (name, flags) in enumerate(FUNCTIONS):
        index += struct.pack("<II", SIZE * number, 8 * (len(FUNCTIONS) + 1) + len(records))
        records += struct.pack("<9I", SIZE * number, names.index(name.encode() + b"\0"), 0, 0,
                               *places[:3], 3, 0) + bytes(4 * is_1_20) + bytes([0, flags, 0, 4])
        records += struct.pack("<7I", 0, 0, 0 if number else places[3], 0, 0, 0, 0)
    index += struct.pack("<II", SIZE * len(FUNCTIONS), 0)
    call = bytes(4 if is_1_20 else 12) + struct.pack("<III", names.index(b"main.inlined"), 8, 0)
    header = struct.pack("<IHBBQ", 0xFFFFFFF0 + is_1_20, 0, quantum, 8, len(FUNCTIONS))
    parts = [header, names, bytes(4), b"/src/main.go\0", b"\0" + b"".join(tables), index + records,
             call]
    starts = [BASE + TABLE + sum(map(len, parts[:i])) for i in range(len(parts))]
    words = [starts[0]]
    for start, part in zip(starts[1:6], parts[1:]):
        words += [start, len(part), len(part)]
    words += [starts[5], len(index) // 8, len(index) // 8, 0]
    words += [BASE + TEXT, BASE + TEXT + SIZE * len(FUNCTIONS), BASE + TEXT]
    words += [0] * (15 + 2 * is_1_20) + [starts[6], 0, 0]
    # main.outer calls runtime.systemstack from its ninth byte.
    code = bytes(8) + (struct.pack("<I", 0x94000000 + 14) if is_arm else b"\xe8\x33\0\0\0")
    size = MODULE + 8 * len(words)
    image = (b"\x7fELF\2\1\1".ljust(16, b"\0") +
             struct.pack("<HHIQQQIHHHHHH", 2, 183 if is_arm else 62, 1, 0, 64, 0, 0, 64, 56, 1, 0,
                         0, 0) +
             struct.pack("<IIQQQQQQ", 1, 7, 0, BASE, BASE, size, size, 0x1000))
    for place, part in (TEXT, code), (TABLE, b"".join(parts)):
        image = image.ljust(place, b"\0") + part
    return image.ljust(MODULE, b"\0") + struct.pack(f"<{len(words)}Q", *words)
