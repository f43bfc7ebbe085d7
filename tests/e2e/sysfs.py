"""sysfs trees of machines that have PMUs, for perch and perf alike.

They follow the kernel's sysfs ABI, and are not dumps of real machines.
"""

from pathlib import Path

from harness import WORKLOADS

CPU_IDS = {
    "skx": "GenuineIntel-6-55-4", "icx": "GenuineIntel-6-6A-6", "hybrid": "GenuineIntel-6-AA-4",
    "imx8": "0x00000000410fd034", "amd": "AuthenticAMD-25-11-1",
    "big.little": "0x00000000410fd034", "apple": "0x00000000610f0220",
}
CORE_FORMAT = {
    "event": "config:0-7", "umask": "config:8-15", "edge": "config:18", "pc": "config:19",
    "inv": "config:23", "cmask": "config:24-31", "offcore_rsp": "config1:0-63",
    "ldlat": "config1:0-15",
}
BIG_CORE_FORMAT = CORE_FORMAT | {"frontend": "config1:0-23"}
CORE_EVENTS = {
    "cpu-cycles": "event=0x3c", "instructions": "event=0xc0", "branch-instructions": "event=0xc4",
    "branch-misses": "event=0xc5", "cache-misses": "event=0x2e,umask=0x41",
    "cache-references": "event=0x2e,umask=0x4f", "mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "mem-stores": "event=0xd0,umask=0x82",
}
HYBRID_CAPS = {
    "branches": 32, "max_precise": 3, "pmu_name": "meteorlake_hybrid",
    "branch_counter_nr": 4, "branch_counter_width": 2,
}
TRACE_PMUS = {
    "intel_bts": {"type": 100},
    "intel_pt": {
        "type": 101, "nr_addr_filters": 2, "max_nonturbo_ratio": 24, "tsc_art_ratio": "2:200",
        "format": {
            "pt": "config:0", "cyc": "config:1", "pwr_evt": "config:4", "fup_on_ptw": "config:5",
            "mtc": "config:9", "tsc": "config:10", "noretcomp": "config:11", "ptw": "config:12",
            "branch": "config:13", "mtc_period": "config:14-17", "cyc_thresh": "config:19-22",
            "psb_period": "config:24-27", "notnt": "config:55",
        },
        "caps": {
            "mtc": 1, "mtc_periods": 249, "psb_cyc": 1, "psb_periods": "3f", "ip_filtering": 1,
            "cycle_thresholds": "3fff", "topa_multiple_entries": 1, "topa_output": 1,
        },
    },
}
DDR = {
    "cpumask": 0, "identifier": "i.MX8MM",
    "format": {"event": "config:0-7", "axi_id": "config1:0-15", "axi_mask": "config1:16-31"},
    "events": {"cycles": "event=0x00", "read-cycles": "event=0x2a", "write-cycles": "event=0x2b"},
}
TOPDOWN_EVENTS = {"slots": "event=0x00,umask=0x4"} | {
    f"topdown-{name}": f"event=0x00,umask={0x80 + number:#x}"
    for number, name in enumerate(["retiring", "bad-spec", "fe-bound", "be-bound"])
}
IMC = {
    "cpumask": 0, "format": {"event": "config:0-7,32-35", "umask": "config:8-15"},
    "events": {
        "cas_count_read": "event=0x04,umask=0x0f", "cas_count_read.unit": "MiB",
        "cas_count_read.scale": "6.103515625e-5", "open": "event=0x05,umask=?",
    },
}
AMD_CORE = {
    "type": 4, "caps": {"max_precise": 0},
    "format": {"event": "config:0-7,32-35", "umask": "config:8-15", "edge": "config:18",
               "inv": "config:23", "cmask": "config:24-31"},
    "events": {"cpu-cycles": "event=0x76", "instructions": "event=0xc0"},
}
IBS_OP = {"type": 11, "format": {"cnt_ctl": "config:19", "l3missonly": "config:16"},
          "caps": {"zen4_ibs_extensions": 1}}
ARM_CORE = {
    "format": {"event": "config:0-15", "long": "config1:0"}, "caps": {"slots": "0x00000000"},
    "events": {"cpu_cycles": "event=0x0011", "inst_retired": "event=0x0008",
               "br_retired": "event=0x0021", "br_mis_pred": "event=0x0010"},
}
APPLE_CORE = {
    "format": {"event": "config:0-7"},
    "events": {"cycles": "event=0x0002", "instructions": "event=0x008c"},
}
MACHINES = {
    "amd": {
        "cpu": AMD_CORE, "ibs_op": IBS_OP,
        "ibs_fetch": {"type": 10, "format": {"rand_en": "config:57"}},
    },
    "big.little": {
        "armv8_cortex_a53": ARM_CORE | {"type": 8, "cpus": 0},
        "armv8_cortex_a72": ARM_CORE | {"type": 9, "cpus": 1},
    },
    "apple": {
        "apple_icestorm_pmu": APPLE_CORE | {"type": 8, "cpus": 0},
        "apple_firestorm_pmu": APPLE_CORE | {"type": 9, "cpus": 1},
    },
    "icx": {
        "cpu": {"type": 4, "events": CORE_EVENTS | TOPDOWN_EVENTS, "format": BIG_CORE_FORMAT},
        "uncore_imc_1": IMC | {"type": 31},
        "uncore_imc_10": IMC | {"type": 40, "cpumask": 1},
        "uncore_imc_free_running_0": IMC | {"type": 50},
    },
    "skx": TRACE_PMUS | {
        "cpu": {
            "type": 4, "events": CORE_EVENTS, "format": BIG_CORE_FORMAT | {"any": "config:21"},
            "caps": {"branches": 32, "max_precise": 3, "pmu_name": "skylake"},
        },
    },
    "hybrid": TRACE_PMUS | {
        "cpu_core": {"type": 4, "cpus": 0, "format": BIG_CORE_FORMAT, "events": CORE_EVENTS,
                     "caps": HYBRID_CAPS},
        "cpu_atom": {"type": 110, "cpus": 1, "format": CORE_FORMAT, "events": CORE_EVENTS,
                     "caps": HYBRID_CAPS},
    },
    "imx8": {
        "imx8_ddr0": DDR | {"type": 120},
        "imx8_ddr1": DDR | {"type": 121},
        "imx8_ddr2": DDR | {"type": 122, "identifier": "i.MX8MQ"},  # must not match i.MX8MM tables
    },
}
ALWAYS = {"software": {"type": 1}, "tracepoint": {"type": 2}, "breakpoint": {"type": 5}}
CPUS = {"online": "0-1", "possible": "0-1", "present": "0-1", "smt": {"active": 0}} | {
    f"cpu{n}": {"topology": {
        "core_id": n, "die_id": 0, "physical_package_id": 0, "core_siblings_list": "0-1",
        "package_cpus_list": "0-1", "die_cpus_list": "0-1", "thread_siblings_list": n,
        "core_cpus_list": n,
    }}
    for n in (0, 1)
}


def real_vendor() -> str:
    """Of this x86 CPU, which perf asks for some choices in spite of PERF_CPUID."""
    return Path("/proc/cpuinfo").read_text().partition("vendor_id")[2].split()[1]


def write(path: Path, value: object) -> None:
    if isinstance(value, dict):
        path.mkdir(parents=True, exist_ok=True)
        for name, child in value.items():
            write(path / name, child)
    else:
        path.write_text(f"{value}\n")


def make(root, machine, pmus=None):
    """Writes a machine's tree, with more PMUs or other ones. Returns the variables that name it."""
    pmus = ALWAYS | MACHINES.get(machine, {}) | (pmus or {})
    write(root, {"devices": pmus | {"system": {"cpu": CPUS}}, "bus/event_source/devices": {}})
    for pmu in pmus:
        (root / "bus/event_source/devices" / pmu).symlink_to(f"../../../devices/{pmu}")
    return {"SYSFS_PATH": root, "PERF_CPUID": CPU_IDS.get(machine, "Unknown-1-1-1")}


def stand_in(build, monkeypatch):
    """Variables with which a tree's events open: see workloads/pmu.c."""
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
    return {"LD_PRELOAD": build(WORKLOADS / "pmu.c", "-shared", "-fPIC", name="pmu.so")}
