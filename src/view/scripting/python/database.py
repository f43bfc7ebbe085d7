"""perf_db_export_mode: a script gets rows of tables, each after the rows that it refers to."""

from __future__ import annotations

import collections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

    from host import Event, Host, Location

BRANCH, CALL, RETURN, CONDITIONAL, SYSTEM, ASYNCHRONOUS, INTERRUPT, ABORT = (
    1 << bit for bit in range(8))
BEGIN, END, IN_TRANSACTION, VM_ENTRY, VM_EXIT = (1 << bit for bit in range(8, 13))
BRANCH_TYPES = {
    0: "no branch",
    BRANCH | CALL: "call",
    BRANCH | RETURN: "return",
    BRANCH | CONDITIONAL: "conditional jump",
    BRANCH: "unconditional jump",
    BRANCH | CALL | INTERRUPT: "software interrupt",
    BRANCH | RETURN | INTERRUPT: "return from interrupt",
    BRANCH | CALL | SYSTEM: "system call",
    BRANCH | RETURN | SYSTEM: "return from system call",
    BRANCH | ASYNCHRONOUS: "asynchronous branch",
    BRANCH | CALL | ASYNCHRONOUS | INTERRUPT: "hardware interrupt",
    BRANCH | ABORT: "transaction abort",
    BRANCH | BEGIN: "trace begin",
    BRANCH | END: "trace end",
    BRANCH | CALL | VM_ENTRY: "vm entry",
    BRANCH | CALL | VM_EXIT: "vm exit",
}
TYPE_SYNTHESIZED = 1 << 31
# The flags of a row of calls.
NO_CALL, NO_RETURN, JUMP = 1, 2, 4


def signed(*numbers: int) -> list[int]:
    """Databases have no unsigned 64-bit numbers."""
    return [number - (1 << 64) if number >> 63 == 1 else number for number in numbers]


class Comm:
    def __init__(self, name: str, time: int, is_exec: bool) -> None:
        self.name, self.time, self.is_exec = name, time, is_exec
        self.id = 0


class Thread:
    def __init__(self, pid: int, tid: int, comm: Comm | None) -> None:
        self.pid, self.tid, self.is_named = pid, tid, comm is not None
        # Its name now, and the name with which it began to run its program.
        self.comm = self.program = comm or Comm(f":{tid}", 0, False)
        self.id = 0


class Call:
    """A function that has been entered, and has not been left."""

    def __init__(self, caller: Call | None, step: tuple[int, int], flags: int,
                 start: tuple[int, int, int]) -> None:
        self.caller, self.step, self.flags = caller, step, flags
        self.time, self.branches, self.sample = start
        self.id = self.path = 0
        self.is_pause = False  # It stands for what ran while the trace was off.


class Strand:
    """What one thread has called. The idle threads of all CPUs have one id, and a strand each."""

    def __init__(self, task: tuple[int, int]) -> None:
        self.task = task
        self.top: Call | None = None
        self.time = self.branches = 0


class Calls:
    """perf_db_export_calls: pairs the calls and the returns among the branches of a trace."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.strands: dict[tuple[int, int], Strand] = {}

    def path(self, call: Call | None) -> int:
        unnumbered = []
        while call and not call.path:
            unnumbered.append(call)
            call = call.caller
        path = call.path if call else self.database.call_path([])
        for call in reversed(unnumbered):
            path = call.path = self.database.call_path([call.step], path)
        return path

    def leave(self, strand: Strand, sample: int, flags: int) -> None:
        call = strand.top
        assert call
        caller = strand.top = call.caller
        path = self.path(call)
        for each in call, caller:
            if each and not each.id:
                each.id = self.database.next_id("call_return")
        self.database.host.call(
            "call_return_table", call.id, *strand.task, path, *signed(call.time, strand.time),
            strand.branches - call.branches, call.sample, sample, self.path(caller),
            call.flags | flags, caller.id if caller else 0, 0, 0)

    def leave_all(self, strand: Strand) -> None:
        while strand.top:
            self.leave(strand, 0, NO_RETURN)

    def go_back(self, strand: Strand, sample: int, target: tuple[int, int]) -> None:
        """A return ends the latest call from its target's function, and all since."""
        call = strand.top
        while call and (call.flags & JUMP or not call.caller or
                        target[0] and call.caller.step[0] != target[0]):
            call = call.caller
        # Then the trace lacks that call, and only the latest function is left.
        if not call:
            call = strand.top
            while call and call.flags & JUMP:
                call = call.caller
        while strand.top is not call:
            self.leave(strand, sample, NO_RETURN)
        self.leave(strand, sample, 0)

    def branch(self, task: tuple[int, int], cpu: int, sample: int, time: int, flags: int,
               origin: tuple[int, int], target: tuple[int, int], enters: bool) -> None:
        """`enters` says that the target is the start of a function."""
        strand = self.strands.setdefault((task[0], cpu), Strand(task))
        if strand.task != task:  # It has run exec().
            self.leave_all(strand)
            strand.task = task
        strand.time = time
        if not strand.top:
            strand.top = Call(None, origin if origin[1] else target, NO_CALL,
                              (time, strand.branches, sample))
        strand.branches += 1
        start = time, strand.branches, sample
        if flags & BEGIN:
            if strand.top.is_pause:
                self.leave(strand, sample, 0)
        elif flags & END:
            strand.top = Call(strand.top, target, 0, start)
            strand.top.is_pause = True
        elif flags & CALL:
            strand.top = Call(strand.top, target, 0, start)
        elif flags & RETURN:
            self.go_back(strand, sample, target)
            if not strand.top:
                strand.top = Call(None, target, NO_CALL, start)
        elif enters and target[0] != origin[0]:
            strand.top = Call(strand.top, target, JUMP, start)


class Database:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.counts: collections.Counter[str] = collections.Counter()
        self.ids: dict[tuple[Any, ...], int] = {}
        self.threads = {0: Thread(0, 0, Comm("swapper", 0, False))}
        self.has_chains = host.script.get("perf_db_export_callchains")
        self.calls = None
        if host.script.get("perf_db_export_calls"):
            self.calls = Calls(self)
        for flags, name in BRANCH_TYPES.items():
            host.call("branch_type_table", flags, name)
        for flags, name in BRANCH_TYPES.items():
            if flags != BRANCH and not flags & (BEGIN | END):
                host.call("branch_type_table", flags | BEGIN, f"trace begin / {name}")
                host.call("branch_type_table", flags | END, f"{name} / trace end")

    def next_id(self, table: str) -> int:
        self.counts[table] += 1
        return self.counts[table]

    def add(self, table: str, *columns: Any) -> int:
        id = self.next_id(table)
        self.host.call(f"{table}_table", id, *columns)
        return id

    def once(self, table: str, *columns: Any) -> int:
        """The id of the row with these columns, which is added if it is new."""
        key = table, *columns
        if key not in self.ids:
            self.ids[key] = self.add(table, *columns)
        return self.ids[key]

    def thread(self, pid: int, tid: int) -> Thread:
        if tid not in self.threads:
            self.threads[tid] = Thread(pid, tid, None)
        return self.threads[tid]

    def rename(self, time: int, pid: int, tid: int, name: str, is_exec: bool) -> None:
        thread = self.thread(pid, tid)
        thread.comm = Comm(name, time, is_exec)
        if is_exec or not thread.is_named:
            thread.program = thread.comm
        thread.is_named = True

    def fork(self, time: int, pid: int, tid: int, parent_tid: int) -> None:
        parent = self.threads.get(parent_tid)
        is_named = parent and parent.is_named
        comm = Comm(parent.comm.name, time, False) if parent and is_named else None
        self.threads[tid] = Thread(pid, tid, comm)

    def comm_add(self, comm: Comm, thread: Thread) -> bool:
        if comm.id:
            return False
        comm.id = self.add("comm", comm.name, thread.id, comm.time, int(comm.is_exec))
        return True

    def task(self, pid: int, tid: int) -> tuple[int, int]:
        """The ids of a thread, and of the name of its process's program."""
        machine = self.once("machine", -1, "")
        leader, thread = self.thread(pid, pid), self.thread(pid, tid)
        if not leader.id:
            leader.id = self.add("thread", machine, self.counts["thread"] + 1, pid, pid)
        if self.comm_add(leader.program, leader):
            self.add("comm_thread", leader.program.id, leader.id)
        if not thread.id:
            thread.id = self.add("thread", machine, leader.id, pid, tid)
            self.add("comm_thread", leader.program.id, thread.id)
        self.comm_add(thread.comm, thread)
        return thread.id, leader.program.id

    def function(self, module: int, symbol: dict[str, Any] | None, offset: int) -> tuple[int, int]:
        """The ids of a module and of a symbol in it. As in perf, code without one gets one."""
        dso = self.once("dso", 1, *self.host.modules[module][1:])
        start, end, binding, name = symbol.values() if symbol else (offset, offset, 0, "unknown")
        return dso, self.once("symbol", dso, *signed(start, end), binding, name)

    def place(self, location: Location) -> tuple[int, ...]:
        """Those two, and the offset in the symbol."""
        if not location:
            return 0, 0, 0
        module, number, offset = location[:3]
        symbol = self.host.symbols[number] if number >= 0 else None
        return *self.function(module, symbol, offset), offset - symbol["start"] if symbol else 0

    def call_path(self, steps: Iterable[tuple[int, int]], parent: int = 0) -> int:
        """Each step is a symbol's id and an address, which counts only if that id is 0."""
        path = parent or self.once("call_path", 0, 0, 0)
        for symbol, address in steps:
            path = self.once("call_path", path, symbol, *signed(0 if symbol else address))
        return path

    def chain_path(self, frames: bytes, addresses: bytes) -> int:
        host, steps = self.host, []
        for number, entry in zip(memoryview(frames).cast("I")[::-1],
                                 reversed(host.callchain(frames, addresses))):
            module, offset = host.frame_modules[number], host.frame_offsets[number]
            symbol = self.function(module, entry.get("sym"), offset)[1] if module >= 0 else 0
            steps.append((symbol, entry["ip"]))
        return self.call_path(steps)

    def sample(self, event: Event, pid: int, tid: int, leaf: Location, target: Location,
               frames: bytes, addresses: bytes, flags: int, raw: bytes, moment: tuple[int, ...],
               costs: tuple[int, ...], ids: tuple[int, ...]) -> None:
        if ("evsel", event) not in self.ids:
            self.ids["evsel", event] = self.add("evsel", event.name)
        task, place = self.task(pid, tid), self.place(leaf)
        path = self.chain_path(frames, addresses) if frames and self.has_chains else 0
        id, target_place = self.next_id("sample"), self.place(target)
        if self.calls and flags:
            names_target = target is not None and target[1] >= 0
            ip, time, cpu = moment
            self.calls.branch(task, -1 if tid else cpu, id, time, flags, (place[1], ip),
                              (target_place[1], costs[0]), names_target and not target_place[2])
        self.host.call("sample_table", id, self.ids["evsel", event], 1, *task, *place,
                       *signed(*moment), *target_place, *signed(*costs), flags & ~IN_TRANSACTION,
                       int(bool(flags & IN_TRANSACTION)), path, 0, 0, flags, *signed(*ids))
        if event.type == TYPE_SYNTHESIZED:
            self.host.call("synth_data", id, event.config, raw)

    def switch(self, time: int, cpu: int, own: tuple[int, int], other: tuple[int, int],
               is_out: bool, is_preempted: bool) -> None:
        """Only a switch from or to a thread that the recording names, and that is not idle."""
        named = [task[1] in self.threads and self.threads[task[1]].is_named
                 for task in (own, other)]
        machine = self.once("machine", -1, "")
        ids = [self.task(*task) if is_named else (0, 0)
               for task, is_named in zip((own, other), named)]
        if named[0] and own[1] or named[1] and other[1]:
            self.add("context_switch", machine, time, cpu, *ids[not is_out], *ids[is_out],
                     is_out | is_preempted << 1)

    def end(self) -> None:
        if self.calls:
            for strand in self.calls.strands.values():
                self.calls.leave_all(strand)
