"""Runs programs for the end-to-end tests, and parses what perch and perf print.

conftest.py hands these out as fixtures.
"""

import contextlib
import functools
import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"
CORPUS = ROOT.parent / "shared" / "corpus"
TIMEOUT = 120
IS_ROOT = os.geteuid() == 0
NOBODY = 65534
# For perf record: each page fault of user code, into perf.data even though the output is a pipe.
PAGE_FAULTS = "-N --no-bpf-event --user-callchains -e page-faults:u -o perf.data".split()


def check_scope(words):
    """Only tests/guest may watch a whole machine, as these do without a target.

    A command counts only after "--", since a flag could take it for its value.
    """
    if Path(words[0]).name not in ("perch", "perf"):
        return
    if words[2:] in (["--list-cmds"], ["--list-opts"]):
        return
    flags = words[1:words.index("--")] if "--" in words[:-1] else words[1:]
    assert "--help" in words or "help" in words or not re.search(
        r" bench .*\b(all|messaging)\b", " ".join(words)
    ), f"{words} would swamp the machine with hundreds of tasks"
    if flags[:2] == ["sched", "record"]:
        assert "--no-all-cpus" in flags, f"{words} would record the whole machine"
    if flags[:1] == ["ftrace"] or ("record" in flags and flags[0] in ("kmem", "kvm", "timechart")):
        assert {"--help", "--no-such-flag"} & set(flags), f"{words} could watch the whole machine"
    if flags[:1] == ["trace"] or flags[:2] in (["sched", "record"], ["lock", "record"]):
        assert not {"-a", "--all-cpus", "-C", "-G"} & set(flags) and (
            flags != words[1:] or
            {"-p", "-t", "--tree", "-i", "--help", "--no-such-flag"} & set(flags)
        ), f"{words} could trace the whole machine"


@contextlib.contextmanager
def start(*command, user=False, env=None, **options):
    """A Popen with text pipes. Whatever is left of its process group ends with the block.

    `user` drops root, if the tests have it: to nobody for True, or else to that uid. `env` adds to
    the environment.
    """
    environment = dict(os.environ)
    if user and IS_ROOT:
        options.update(user=NOBODY if user is True else user, group=NOBODY, extra_groups=[])
        environment["HOME"] += "-user"
    environment.update({name: str(value) for name, value in (env or {}).items()})
    defaults = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if options.get("text", True):
        defaults.update(encoding="utf-8", errors="surrogateescape")
    words = [str(word) for word in command]
    check_scope(words)
    with subprocess.Popen(
        words, env=environment, start_new_session=True, **(defaults | options)
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run(*command, status=0, input=None, timeout=TIMEOUT, **options):
    """Runs to the end, and returns a CompletedProcess. Bytes as `input` need text=False.

    The exit status must be `status`. None allows any, but not death by a signal.
    """
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with start(*command, **options) as process:
        stdout, stderr = process.communicate(input, timeout)
    code = process.returncode
    assert code >= 0 if status is None else code == status, (
        f"{' '.join(process.args)} ended with {code}:\n{stderr}"
    )
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


class Program:
    """perch or perf. Calling it is run(), with the same options."""

    def __init__(self, path):
        self.path = Path(path)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __call__(self, *words, **options):
        return run(self.path, *words, **options)

    @functools.cached_property
    def version(self):
        return tuple(map(int, re.findall(r"\d+", self("--version").stdout)[:2]))

    def start(self, *words, **options):
        return start(self.path, *words, **options)

    def fails(self, *words, **options):
        """The one message with which perch must refuse."""
        result = self(*words, status=None, **options)
        assert result.returncode != 0, f"{' '.join(result.args)} succeeded"
        assert len(re.findall("^perch: ", result.stderr, re.M)) == 1, result.stderr
        return result.stderr

    def samples(self, recording, *words, **options):
        return parse_script(self("script", "-f", "-i", recording, *words, **options).stdout)

    def report(self, recording, *words, **options):
        output = self("report", "--stdio", "-f", "-i", recording, *words, **options).stdout
        return parse_report(output)


@dataclass(frozen=True)
class Frame:
    address: int
    symbol: str
    offset: int | None
    dso: str  # "inlined" for an inlined function


@dataclass
class Sample:
    comm: str
    pid: int | None
    tid: int
    cpu: int | None
    time: str  # as printed, so that it compares exactly
    period: int | None
    event: str
    rest: str  # what follows the event on the first line
    frames: list[Frame] = field(default_factory=list)  # the leaf first

    @property
    def symbols(self):
        return [frame.symbol for frame in self.frames]


SAMPLE_LINE = re.compile(
    r" *(.*?) +(?:(-?\d+)/)?(-?\d+) +(?:\[(-?\d+)\] +)?(\d+\.\d+): +(?:(\d+) +)?(\S+):(?: +(.*))?"
)
FRAME_LINE = re.compile(r"\s*([0-9a-f]+) (.*?)(?:\+0x([0-9a-f]+))? \(((?:[^()]|\([^()]*\))*)\)")


def parse_frame(line):
    if not (match := FRAME_LINE.fullmatch(line)):
        return None
    address, symbol, offset, dso = match.groups()
    return Frame(int(address, 16), symbol, offset and int(offset, 16), dso)


def parse_script(output):
    """The samples in script's default layout. Any other line is an error."""
    samples = []
    for line in output.split("\n"):
        if not line.strip() or line.startswith("#") or " PERF_RECORD_" in line:
            continue
        if line.startswith("\t"):
            frame = parse_frame(line)
            assert frame, f"not a frame: {line!r}"
            samples[-1].frames.append(frame)
            continue
        match = SAMPLE_LINE.fullmatch(line)
        assert match, f"not a sample: {line!r}"
        comm, pid, tid, cpu, time, period, event, rest = match.groups()
        frame = parse_frame(rest or "")
        samples.append(
            Sample(
                comm, pid and int(pid), int(tid), cpu and int(cpu), time, period and int(period),
                event, rest or "", [frame] if frame else [],
            )
        )
    return samples


class Row(dict):
    """A report's cells by heading. Shares are floats, and "Symbol" keeps its "[.] "."""

    graph: list[str]  # the lines of the call graph under it


@dataclass
class Table:
    event: str
    period: int = 0
    rows: list[Row] = field(default_factory=list)

    def symbol(self, name):
        """The one row of a function."""
        rows = [row for row in self.rows if row["Symbol"][4:] == name]
        assert len(rows) == 1, f"{len(rows)} rows for {name} in {self.rows}"
        return rows[0]


def parse_cell(heading, cell):
    if re.fullmatch(r"[\d.]+%", cell):
        return float(cell[:-1])
    return int(cell) if heading in ("Samples", "Period") else cell


def parse_report(output):
    """A Table for each event in `report --stdio`. The row of dots gives the columns."""
    tables, columns, previous = [], [], ""
    for line in output.split("\n"):
        if match := re.match(r"# Samples: .* of events? '(.*)'", line):
            tables.append(Table(match[1]))
        elif match := re.match(r"# Event count \(approx\.\): (\d+)", line):
            tables[-1].period = int(match[1])
        elif re.fullmatch(r"# \.[. ]+", line) and tables:
            starts = [0] + [dots.start() for dots in re.finditer(r"\.+", line)][1:]
            parts = [slice(*ends) for ends in zip(starts, starts[1:] + [None])]
            columns = [(previous[part].strip("# "), part) for part in parts]
        elif re.match(r" {1,6}[\d.]+%  ", line):
            row = Row({name: parse_cell(name, line[part].strip()) for name, part in columns})
            row.graph = []
            tables[-1].rows.append(row)
        elif line.strip() and not line.startswith("#"):
            assert tables and tables[-1].rows, f"not a row: {line!r}"
            tables[-1].rows[-1].graph.append(line.rstrip())
        previous = line
    return tables


def share(items, condition):
    """The percentage of `items`, of which there must be some, that meet `condition`.

    Samples of the clock count by their periods, since the rate may vary.
    """
    assert items
    is_time = all(isinstance(item, Sample) and item.event.startswith("cpu-clock") and item.period
                  for item in items)
    weights = [item.period if is_time else 1 for item in items]
    found = sum(weight for item, weight in zip(items, weights) if condition(item))
    return 100 * found / sum(weights)
