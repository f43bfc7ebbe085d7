"""Reads perf.data recordings: samples with named stacks and tracepoint fields, or columns.

    with perch.open("perf.data") as recording:
        for sample in recording:
            print(sample.comm, sample.period, [frame.function for frame in sample.stack])

    table = pandas.DataFrame(perch.columns("perf.data"))

It calls libperch through ctypes, so it works with any Python from 3.9 on.
"""

from __future__ import annotations

import array
import ctypes
import os
import pathlib
import struct
import threading
import warnings
import weakref
from typing import Any, Iterator, NamedTuple, Union

__all__ = ["Frame", "Recording", "RecordingWarning", "Sample", "columns", "open"]

_Path = Union[str, bytes, "os.PathLike[str]"]
_Value = Union[int, str, bytes, tuple[int, ...]]

_LIBRARY = "libperch.so.0"
# What perch.h declares.
_READ_LINES, _READ_NO_INLINES, _READ_MANGLED, _READ_FIELDS, _READ_NATIVE = 1, 2, 4, 8, 16
_FRAME_INLINED, _FRAME_KERNEL, _FRAME_MARKER = 1, 2, 4
_SAMPLE_TRUNCATED = 1
_FIELD_SIGNED, _FIELD_STRING, _FIELD_ARRAY, _FIELD_BIG_ENDIAN = 1, 2, 4, 8
_FRAME = struct.Struct("NQPPQPQ")
_SAMPLE = struct.Struct("NQPPQQQQqqqNPNP")
_FIELD = struct.Struct("NQPQPNN")
_POINTER_SIZE = struct.calcsize("P")
_ELEMENTS = {2: "H", 4: "I", 8: "Q"}
_KNOWN_STACKS_LIMIT = 100_000


class _Options(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("flags", ctypes.c_uint64), ("symfs", ctypes.c_char_p),
                ("kallsyms", ctypes.c_char_p), ("vmlinux", ctypes.c_char_p)]


def _library_load() -> ctypes.CDLL:
    """The library that was installed with this package, in lib/; or else the loader's."""
    folder = pathlib.Path(__file__).resolve().parent.parent.parent.parent
    own = [*folder.glob(_LIBRARY), *folder.glob(f"{os.uname().machine}-*/{_LIBRARY}")]
    try:
        library = ctypes.CDLL(str(own[0]) if own else _LIBRARY)
    except OSError as error:
        raise ImportError(f"perch needs libperch: {error}") from error
    handle, text = ctypes.c_void_p, ctypes.c_char_p
    signatures: dict[str, list[Any]] = {
        "version": [text],
        "last_error": [text],
        "recording_open": [ctypes.c_int, text, ctypes.c_void_p, ctypes.c_void_p],
        "recording_next": [ctypes.c_int, handle, ctypes.c_void_p],
        "recording_lost": [ctypes.c_uint64, handle],
        "recording_warnings": [text, handle],
        "recording_close": [None, handle],
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"perch_{name}")
        function.restype, function.argtypes = result, arguments
    return library


_library = _library_load()
__version__: str = _library.perch_version().decode()


class RecordingWarning(UserWarning):
    """A problem that did not stop the reading, such as lost samples or a missing binary."""


class Frame(NamedTuple):
    function: str | None
    module: str | None
    address: int
    file: str | None
    line: int
    is_inlined: bool
    is_kernel: bool
    is_marker: bool


class Sample(NamedTuple):
    event: str
    comm: str
    pid: int
    tid: int
    cpu: int
    time: int
    period: int
    ip: int
    data_address: int
    stack: tuple[Frame, ...]
    is_truncated: bool
    fields: dict[str, _Value]


def _decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _encode(path: _Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError("embedded null byte")
    return encoded


def _check(result: int) -> int:
    if result < 0:
        raise OSError(-result, _decode(_library.perch_last_error()))
    return result


def _read(layout: struct.Struct, address: int) -> tuple[Any, ...]:
    return layout.unpack(ctypes.string_at(address, layout.size))


class _Strings(dict[int, Any]):
    """By address. The library's strings stay where they are while the recording is open."""

    def __missing__(self, address: int) -> str | None:
        text = self[address] = _decode(ctypes.string_at(address)) if address else None
        return text


class Recording:
    """An iterator over the samples of a recording, in the order of time. See open()."""

    def __init__(self, path: _Path = "perf.data", *, lines: bool = False, inlines: bool = True,
                 demangle: bool = True, symfs: _Path | None = None, kallsyms: _Path | None = None,
                 vmlinux: _Path | None = None, native: bool = False) -> None:
        flags = (_READ_FIELDS | _READ_LINES * bool(lines) | _READ_NO_INLINES * (not inlines) |
                 _READ_MANGLED * (not demangle) | _READ_NATIVE * bool(native))
        paths = (None if each is None else _encode(each) for each in (symfs, kallsyms, vmlinux))
        options = _Options(ctypes.sizeof(_Options), flags, *paths)
        self._handle, self._sample = ctypes.c_void_p(), ctypes.c_void_p()
        _check(_library.perch_recording_open(_encode(path), ctypes.byref(options),
                                             ctypes.byref(self._handle)))
        self._close = weakref.finalize(self, _library.perch_recording_close, self._handle)
        self._close.atexit = False  # A thread may still be reading then.
        self._lock = threading.RLock()
        self._strings = _Strings()
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[bytes, tuple[Frame, ...]] = {}
        self._has_ended = False
        self.lost = 0
        """How many samples the kernel dropped. It is set once the last sample has been read."""

    def close(self) -> None:
        """Samples and frames stay valid."""
        with self._lock:
            self._close()

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Sample]:
        return self

    def __next__(self) -> Sample:
        with self._lock:
            if not self._close.alive:
                raise ValueError("the recording is closed")
            result = _library.perch_recording_next(self._handle, ctypes.byref(self._sample))
            if result <= 0:
                try:
                    _check(result)
                finally:
                    self._end()
                raise StopIteration
            (_, flags, event, comm, time, period, ip, data_address, pid, tid, cpu, frame_count,
             frames, field_count, fields) = _read(_SAMPLE, self._sample.value or 0)
            return Sample(self._strings[event], self._strings[comm], pid, tid, cpu, time, period,
                          ip, data_address, self._stack(frames, frame_count),
                          bool(flags & _SAMPLE_TRUNCATED),
                          self._fields(fields, field_count) if field_count else {})

    def _end(self) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        self.lost = _library.perch_recording_lost(self._handle)
        for line in _decode(_library.perch_recording_warnings(self._handle)).splitlines():
            warnings.warn(line, RecordingWarning, stacklevel=3)

    def _frame(self, address: int) -> Frame:
        if address not in self._frames:
            _, flags, function, module, place, file, line = _read(_FRAME, address)
            self._frames[address] = Frame(
                self._strings[function], self._strings[module], place, self._strings[file], line,
                *(bool(flags & flag) for flag in (_FRAME_INLINED, _FRAME_KERNEL, _FRAME_MARKER)))
        return self._frames[address]

    def _stack(self, address: int, count: int) -> tuple[Frame, ...]:
        key = ctypes.string_at(address, count * _POINTER_SIZE)
        if key not in self._stacks:
            if len(self._stacks) >= _KNOWN_STACKS_LIMIT:
                self._stacks.clear()
            self._stacks[key] = tuple(map(self._frame, memoryview(key).cast("P")))
        return self._stacks[key]

    def _fields(self, address: int, count: int) -> dict[str, _Value]:
        fields: dict[str, _Value] = {}
        for each in memoryview(ctypes.string_at(address, count * _POINTER_SIZE)).cast("P"):
            _, flags, name, value, start, length, element_size = _read(_FIELD, each)
            if flags & _FIELD_STRING:
                value = _decode(ctypes.string_at(start, length))
            elif flags & _FIELD_ARRAY:
                value = ctypes.string_at(start, length)
                if code := _ELEMENTS.get(element_size):
                    order = ">" if flags & _FIELD_BIG_ENDIAN else "<"
                    code = code.lower() if flags & _FIELD_SIGNED else code
                    value = struct.unpack_from(f"{order}{length // element_size}{code}", value)
            elif flags & _FIELD_SIGNED and value >> 63:
                value -= 1 << 64
            fields[self._strings[name]] = value
        return fields


def open(path: _Path = "perf.data", **options: Any) -> Recording:
    """Opens a file, a folder, a FIFO, or "-" for standard input. Raises OSError.

    lines=True finds files and lines, inlines=False leaves out inlined functions, and
    demangle=False gives names as they are stored. native=True keeps a language runtime's own
    native frames. symfs, kallsyms and vmlinux are paths, as the flags of those names take them.
    """
    return Recording(path, **options)


def _column_of(values: list[Any]) -> Any:
    if all(isinstance(value, int) for value in values):
        return array.array("Q" if max(values) >> 63 == 1 else "q", values)
    return values


def columns(path: _Path = "perf.data", *, event: str | None = None,
            **options: Any) -> dict[str, Any]:
    """The samples as columns, by name: an array.array of numbers, or else a list.

    `function` and `module` are those of the innermost frame. `stack` has all the functions, the
    outermost first, between semicolons. With `event`, only that event's samples are taken, and each
    field of a tracepoint is a column too, with "field_" before its name. For the other options,
    see open().
    """
    numbers = {name: array.array("q" if name in ("pid", "tid", "cpu") else "Q")
               for name in Sample._fields[2:9]}
    texts: dict[str, list[Any]] = {
        name: [] for name in ("event", "comm", "function", "module", "stack")}
    fields: list[dict[str, _Value]] = []
    folded: dict[str, str] = {}
    others = set()
    with open(path, **options) as recording:
        for sample in recording:
            if event is not None and sample.event != event:
                others.add(sample.event)
                continue
            stack = ";".join([frame.function or "[unknown]" for frame in reversed(sample.stack)])
            leaf = sample.stack[0]
            for column, number in zip(numbers.values(), sample[2:9]):
                column.append(number)
            for names, text in zip(texts.values(), (
                    sample.event, sample.comm, leaf.function or "[unknown]",
                    leaf.module or "[unknown]", folded.setdefault(stack, stack))):
                names.append(text)
            if event is not None:
                fields.append(sample.fields)
    if others and not fields:
        raise ValueError(f"no sample is of {event}; the recording has {', '.join(sorted(others))}")
    # Signed times can be subtracted, but perf dates the waits of --off-cpu in the far future.
    if not max(numbers["time"], default=0) >> 63:
        numbers["time"] = array.array("q", numbers["time"].tobytes())
    return {**texts, **numbers, **{
        f"field_{name}": _column_of([each.get(name) for each in fields])
        for name in (fields[0] if fields else ())}}
