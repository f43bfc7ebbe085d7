"""Runs a script of `perch script -s`, and calls its handlers as perf does.

perch sends batches of messages, as ../interpreter.h describes. Each message calls a method of Host.
"""

from __future__ import annotations

import builtins
import gc
import os
import pickle
import select
import signal
import struct
import sys
import types
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False  # Importing typing would take longer than a small recording does.
if TYPE_CHECKING:
    from typing import Any, BinaryIO, Callable, Optional

    from database import Database

    Handler = Optional[Callable[..., Any]]
    # A module's number, a symbol's or -1, the offset, and the mapping's start, end and offset.
    Location = Optional[tuple[int, int, int, int, int, int]]

ANSWER_SIZE_LIMIT = 65536
TIME_ENABLED, TIME_RUNNING = 1, 2
FLAG_LETTERS = "bcrosyiABExgh"
# A tracepoint's handler gets these before the fields: the name, the context and six common_*.
COMMON_ARGUMENTS = 8


class Modules:
    """Imports the modules that perch has sent. It is asked last, so a file of that name wins."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(fullname, loader) if fullname in self.sources else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        exec(compile(self.sources[name], f"<perch {name}>", "exec"), vars(module))

    def load(self, name: str) -> Any:
        """A module that no file can stand in for."""
        module = types.ModuleType(name)
        self.exec_module(module)
        return module


class Context:
    """What scripts pass to the functions of perf_trace_context. It follows the current sample."""

    def __init__(self, questions: int) -> None:
        self.questions = questions
        self.answers: dict[str, Any] = {}
        self.has_begun = False
        self.raw = b""
        self.leaf: Location = None
        self.instruction_length = 0

    def ask(self, question: str) -> Any:
        os.write(self.questions, question.encode(errors="surrogateescape"))
        return pickle.loads(os.read(self.questions, ANSWER_SIZE_LIMIT))

    def recall(self, question: str) -> Any:
        if question not in self.answers:
            self.answers[question] = self.ask(question)
        return self.answers[question]

    def about_leaf(self, topic: str) -> Any:
        leaf = self.leaf
        return leaf and self.recall(f"{topic} {leaf[0]} {leaf[2]} {self.instruction_length}")


class Event:
    def __init__(self, name: str, attr: bytes, handler_name: str, fields: tuple[str, ...]) -> None:
        self.name, self.handler_name, self.fields = name, handler_name, fields
        self.type, size, self.config, self.read_format = struct.unpack_from("IIQ16xQ", attr)
        self.attr = attr[:max(size, 64)]


def argument_count(handler: Callable[..., Any]) -> int:
    code = getattr(handler, "__code__", None)
    return int(code.co_argcount) - isinstance(handler, types.MethodType) if code else -1


def interrupt_outlast(*_: Any) -> None:
    """Ctrl-C ends a recorder that feeds perch, and the script gets the rest. A second ends it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Host:
    def __init__(self, script: dict[str, Any], context: Context) -> None:
        self.script, self.context = script, context
        self.database: Database | None = None
        self.events: list[Event] = []
        self.modules: list[tuple[str, str, str, str]] = []
        self.symbols: list[dict[str, Any]] = []
        self.data_sources: dict[int, str] = {}
        # By a frame's number: the entry and the symbol that scripts get copies of, and its place.
        self.entries: list[tuple[dict[str, Any], dict[str, Any] | None]] = []
        self.frame_modules: list[int] = []
        self.frame_offsets: list[int] = []

    def handler(self, name: str) -> Handler:
        found = self.script.get(name)
        return found if callable(found) else None

    def call(self, name: str, *arguments: Any) -> None:
        if handler := self.handler(name):
            handler(*arguments)

    def pause(self) -> None:
        sys.stdout.flush()
        os.write(self.context.questions, b"idle")

    def end(self) -> None:
        if signal.getsignal(signal.SIGINT) is interrupt_outlast:
            interrupt_outlast()
        if self.database:
            self.database.end()
        self.call("trace_end")

    def event(self, name: str, attr: bytes, system: str = "", tracepoint: str = "",
              fields: tuple[str, ...] = (),
              names: tuple[tuple[str, str | None, int, str], ...] = ()) -> None:
        event = Event(name, attr, f"{system}__{tracepoint}", fields)
        self.events.append(event)
        core = vars(sys.modules["Core"]) if "Core" in sys.modules else {}
        defined = set()

        def define(what: str, *arguments: Any) -> None:
            if function := self.handler(what) or core.get(what):
                function(event.handler_name, *arguments)

        for field, separator, value, word in names:
            kind, extra = ("symbolic", []) if separator is None else ("flag", [separator])
            if (field, kind) not in defined:
                defined.add((field, kind))
                define(f"define_{kind}_field", field, *extra)
            define(f"define_{kind}_value", field, value, word)

    def module(self, dso: str, short_name: str, path: str, build_id: str) -> None:
        self.modules.append((dso, short_name, path, build_id))

    def symbol(self, start: int, end: int, binding: int, name: str) -> None:
        self.symbols.append({"start": start, "end": end, "binding": binding, "name": name})

    def data_source(self, value: int, text: str) -> None:
        self.data_sources[value] = text

    def frame(self, address: int, module: int, number: int, offset: int, name: str | None,
              file: str | None, line: int) -> None:
        """`name` is that of an inlined function, or of a mark such as a thread's state."""
        symbol = self.symbols[number] if number >= 0 else None
        entry: dict[str, Any] = {"ip": address}
        if name is not None:
            symbol = {"start": offset, "end": offset, "binding": 0, **(symbol or {}), "name": name}
        if symbol:
            entry["sym"], entry["sym_off"] = symbol, offset - symbol["start"]
            if file:
                entry["sym_srcline"] = f"{os.path.basename(file)}:{line}"
        if module >= 0:
            entry["dso"] = self.modules[module][0]
        self.entries.append((entry, symbol))
        self.frame_modules.append(module)
        self.frame_offsets.append(offset)

    def callchain(self, frames: bytes, addresses: bytes) -> list[dict[str, Any]]:
        """Scripts change what they are given, so each sample gets dictionaries of its own."""
        chain, entries = [], self.entries
        for number in memoryview(frames).cast("I"):
            entry, symbol = entries[number]
            entry = entry.copy()
            if symbol is not None:
                entry["sym"] = symbol.copy()
            chain.append(entry)
        if addresses:
            for entry, address in zip(chain, memoryview(addresses).cast("Q")):
                entry["ip"] = address
        return chain

    def describe(self, location: Location, into: dict[str, Any]) -> dict[str, Any]:
        if location:
            (module, number, offset, into["dso_map_start"], into["dso_map_end"],
             into["map_pgoff"]) = location
            into["dso"], _, _, into["dso_bid"] = self.modules[module]
            if number >= 0:
                symbol = self.symbols[number]
                into["symbol"], into["symoff"] = symbol["name"], offset - symbol["start"]
        return into

    def branch(self, origin: int, origin_at: Location, target: int, target_at: Location,
               flags: int) -> tuple[dict[str, Any], dict[str, str]]:
        """An entry of brstack, and one of brstacksym."""
        mispredicted, predicted, in_transaction, aborted = (bool(flags & 1 << n) for n in range(4))
        dsos, names = [], []
        for location in origin_at, target_at:
            end = self.describe(location, {})
            dsos.append(end.get("dso", "[unknown]"))
            names.append(f"{end['symbol']}+{end['symoff']:#x}" if "symbol" in end else "[unknown]")
        return {
            "from": origin, "to": target, "mispred": mispredicted, "predicted": predicted,
            "in_tx": in_transaction, "abort": aborted, "cycles": flags >> 4 & 0xffff,
            "from_dsoname": dsos[0], "to_dsoname": dsos[1],
        }, {
            "from": names[0], "to": names[1],
            "pred": "P" if predicted else "M" if mispredicted else "-",
            "in_tx": "X" if in_transaction else "-", "abort": "A" if aborted else "-",
        }

    def sample(
        self, number: int, comm: str, pid: int, tid: int, id: int, stream_id: int, cpu: int,
        ip: int, time: int, period: int, phys_addr: int, addr: int, weight: int, ins_lat: int,
        transaction: int, source: int, mode: int, raw: bytes, leaf: Location, names_addr: bool,
        addr_at: Location, frames: bytes, addresses: bytes, branches: tuple[Any, ...],
        counters: tuple[Any, ...] | None, iregs: str, uregs: str, length: int, flags: int,
        flags_text: str, fields: tuple[Any, ...] | None,
    ) -> None:
        event, context = self.events[number], self.context
        context.raw, context.leaf, context.instruction_length = raw, leaf, length
        if fields is not None:
            own = self.handler(event.handler_name)
            handler = own or self.handler("trace_unhandled")
        elif self.database:
            self.database.sample(
                event, pid, tid, leaf, addr_at, frames, addresses, flags, raw,
                (ip, time, -1 if cpu == 0xffffffff else cpu),
                (addr, period, weight, transaction, source), (id, stream_id, ins_lat))
            return
        else:
            handler = self.handler("process_event")
        if not handler:
            return
        chain = self.callchain(frames, addresses) if frames else []
        arguments: tuple[Any, ...] = ()
        if fields is not None:
            common: tuple[Any, ...] = (cpu - (cpu >> 31 << 32), *divmod(time, 1000000000),
                                       fields[0], comm, chain)
            count = argument_count(handler)
            if own:
                # The manual's handlers have no common_callchain, though perf passes one.
                if count == COMMON_ARGUMENTS + len(event.fields) - 1:
                    common = common[:-1]
                arguments = event.handler_name, context, *common, *fields[1:]
            else:
                names = ("common_cpu", "common_s", "common_ns", "common_pid", "common_comm",
                         "common_callchain", *event.fields)
                arguments = event.handler_name, context, dict(zip(names, common + fields[1:]))
            if count != len(arguments) + 1:
                handler(*arguments)
                return

        details = {
            "id": id, "stream_id": stream_id, "pid": pid, "tid": tid, "cpu": cpu, "ip": ip,
            "time": time, "period": period, "phys_addr": phys_addr, "addr": addr,
            "values": list(counters[2:]) if counters else [(0, 0, 0)], "weight": weight,
            "ins_lat": ins_lat, "transaction": transaction, "cpumode": mode}
        details["datasrc"], details["datasrc_decode"] = source, self.data_sources[source]
        if event.read_format & TIME_ENABLED:
            details["time_enabled"] = counters[0] if counters else 0
        if event.read_format & TIME_RUNNING:
            details["time_running"] = counters[1] if counters else 0
        if names_addr:
            details["addr_correlates_sym"] = True
            for key, value in self.describe(addr_at, {}).items():
                details["addr_" + key] = value
        if flags:
            details["flags"] = "".join(x for n, x in enumerate(FLAG_LETTERS) if flags >> n & 1)
            details["flags_disp"] = flags_text
        whole = self.describe(leaf, {
            "ev_name": event.name, "attr": event.attr, "sample": details, "raw_buf": raw,
            "comm": comm, "callchain": chain, "brstack": [], "brstacksym": [], "iregs": iregs,
            "uregs": uregs})
        if branches:
            whole["brstack"], whole["brstacksym"] = map(
                list, zip(*(self.branch(*each) for each in branches)))
        handler(*arguments, whole)

    def switch(self, time: int, cpu: int, pid: int, tid: int, other_pid: int, other_tid: int,
               is_out: bool, is_preempted: bool) -> None:
        if self.database:
            self.database.switch(time, cpu, (pid, tid), (other_pid, other_tid), is_out,
                                 is_preempted)
        else:
            self.call("context_switch", time, cpu, pid, tid, other_pid, other_tid, -1, is_out,
                      is_preempted, 0, -1)

    def throttle(self, time: int, cpu: int, pid: int, tid: int, id: int, stream_id: int,
                 begins: bool) -> None:
        self.call("throttle" if begins else "unthrottle", time, id, stream_id, cpu, pid, tid)

    def trace_error(self, time: int, cpu: int, pid: int, tid: int, kind: int, code: int, ip: int,
                    message: str) -> None:
        self.call("auxtrace_error", kind, code, cpu, pid, tid, ip, time, message, 0, 0, 0)

    def rename(self, time: int, cpu: int, pid: int, tid: int, name: str, is_exec: bool) -> None:
        if self.database:
            self.database.rename(time, pid, tid, name, is_exec)

    def fork(self, time: int, cpu: int, pid: int, tid: int, parent_tid: int) -> None:
        if self.database:
            self.database.fork(time, pid, tid, parent_tid)


def script_run(modules: Modules, messages: BinaryIO, questions: int, words: list[str]) -> None:
    if "PERCH_READS_PIPE" in os.environ and (
            signal.getsignal(signal.SIGINT) is signal.default_int_handler):
        signal.signal(signal.SIGINT, interrupt_outlast)
    interface = sys.modules["perf_trace_context"] = modules.load("perf_trace_context")
    context = interface.perf_script_context = Context(questions)
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(script).update(__file__=words[0], __builtins__=builtins)
    sys.argv = words
    sys.path.insert(0, os.path.dirname(os.path.realpath(words[0])))
    with open(words[0], "rb") as file:
        code = compile(file.read(), words[0], "exec", dont_inherit=True)
    exec(code, vars(script))

    host = Host(vars(script), context)
    host.call("trace_begin")
    context.has_begun = True
    if vars(script).get("perf_db_export_mode"):
        host.database = modules.load("database").Database(host)
    # The tables of frames only grow, and by default Python searches them for cycles too often.
    gc.set_threshold(gc.get_threshold()[0] and 50_000)
    methods = {name: getattr(host, name) for name in dir(host)}
    while size := int.from_bytes(messages.read(8), sys.byteorder):
        if len(batch := messages.read(size)) < size:
            return
        for message in pickle.loads(batch):
            methods[message[0]](*message[1:])


def output_is_closed() -> bool:
    poll = select.poll()
    poll.register(1, 0)
    return bool(poll.poll(0))


def die_by(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def main(sources: dict[str, str], messages: BinaryIO, questions: int, words: list[str]) -> None:
    for descriptor in messages.fileno(), questions:
        os.set_inheritable(descriptor, False)
    output: Any = sys.stdout
    output.reconfigure(errors="surrogateescape")
    modules = Modules(sources)
    sys.meta_path.append(modules)
    try:
        script_run(modules, messages, questions, words)
        output.closed or output.flush()
    except KeyboardInterrupt:
        die_by(signal.SIGINT)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and output_is_closed():
            die_by(signal.SIGPIPE)
        # The traceback starts in the script.
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename.startswith("<perch "):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)
    finally:
        # Threads of the script may run on, and perch need not wait for them to read.
        messages.close()
