"""What a fleet's samples cost ClickHouse, and how fast they become a flame graph."""

import os
import re
import resource
import time
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from . import clickhouse, growth, workloads
from .measure import ROOT, Bench, Section, lines, measure, output, verdict

HOSTS, HOST_SAMPLES, STACKS = 1000, 10_000, 100_000
FLAME_TARGET = 3
START, HOUR = 1_740_830_400, 3600


def server_seconds(servers: list[clickhouse.Server]) -> float:
    """Of CPU, with that of merges."""
    stats = [Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
             for server in servers if server.process]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def push_all(bench: Bench, url: str, hosts: int) -> tuple[float, float]:
    """One host after another. Returns the time that the pushes took, and their CPU."""
    generator = workloads.compiled(bench, ROOT / "bench/generate.c", "gcc", "-O2")
    binary, path = growth.binary(bench, growth.UNIT_FUNCTIONS), bench.scratch / "host.data"
    elapsed = cpu = 0.0
    for host in range(1, hosts + 1):
        output([generator, path, binary, f"host={host}", f"samples={HOST_SAMPLES}",
                f"stacks={STACKS}", f"functions={growth.UNIT_FUNCTIONS}"])
        os.utime(path, (0, START + host * HOUR // hosts))
        elapsed, cpu = elapsed - time.perf_counter(), cpu - children_seconds()
        output([bench.perch, "push", "--to", url, "--remove", "--label", f"host=host{host}",
                "--label", f"service={host % 10}", path])
        elapsed, cpu = elapsed + time.perf_counter(), cpu + children_seconds()
    return elapsed, cpu


def stored_bytes(servers: list[clickhouse.Server], table: str) -> int:
    return sum(int(server.sql("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND "
                              f"table LIKE 'perch_{table}%'")) for server in servers)


def fleet_row(name: str, count: int, bench: Bench) -> list[str]:
    if not clickhouse.PROGRAM:
        return [name, f"skipped: {clickhouse.MISSING}"]
    hosts = bench.scaled(HOSTS)
    samples = hosts * HOST_SAMPLES
    os.environ["no_proxy"] = "127.0.0.1"
    with clickhouse.started(Path(mkdtemp(dir=bench.scratch)), count) as servers:
        url = servers[0].url
        for server in servers:
            output([bench.perch, "push", "--to", server.url, "--init",
                    *(["--cluster", clickhouse.CLUSTER] if count > 1 else [])])
        before = server_seconds(servers)
        elapsed, cpu = push_all(bench, url, hosts)
        ingest = server_seconds(servers) - before
        total, names = stored_bytes(servers, ""), stored_bytes(servers, "stacks")
        weights = [int(re.sub(".* ", "", line)) for line in lines(
            [bench.perch, "export", "--format", "folded", "--count", "--from", url])]
        flame: list[str | Path] = [bench.perch, "flame", "--from", url, "-o",
                                   bench.scratch / "fleet.html"]
        before = server_seconds(servers)
        whole = measure(flame, bench.runs)
        query = (server_seconds(servers) - before) / bench.runs
        tenth = measure([*flame, "--label", "service=1"], bench.runs)
    return [name, f"{hosts:,} hosts, {samples:,} samples, {len(weights):,} stacks",
            bench.same(sum(weights), samples),
            f"{total / samples:.1f} ({names / samples:.1f} for stacks)",
            f"{samples / elapsed:,.0f}",
            f"{1000 * cpu / hosts:.0f} ms, {1000 * ingest / hosts:.0f} ms",
            f"{whole.time}, {whole.memory}: {verdict(whole.seconds < FLAME_TARGET)}",
            f"{query:.2f} s", tenth.time]


SECTION = Section(
    "fleet", "A fleet in ClickHouse, with the servers on the same machine",
    ["servers", "hold", "samples, against those pushed", "bytes a sample",
     "samples a second, one push at a time", "CPU of a push: host, servers",
     f"`flame` in {FLAME_TARGET} s", "its CPU on the servers", "`flame` of a tenth of the hosts"],
    {name: partial(fleet_row, name, count) for name, count in [("single", 1), ("shards", 2)]},
)
