"""Made recordings of the kernel's allocators, KVM, lockdep, power states and system calls."""

import random

from perfdata import CONTEXT_KERNEL, KERNEL, Feature, Field
from scheduling import KERNEL_START, Tracepoints

POINTER = [("unsigned long", "call_site", "Q"), ("const void *", "ptr", "Q")]
SLAB = [*POINTER, ("size_t", "bytes_req", "Q"), ("size_t", "bytes_alloc", "Q"),
        ("int", "node", "i")]
PAGE = [("unsigned long", "pfn", "Q"), ("unsigned int", "order", "I")]
GFP = (
    "GFP_TRANSHUGE GFP_TRANSHUGE_LIGHT GFP_HIGHUSER_MOVABLE GFP_HIGHUSER GFP_USER "
    "GFP_KERNEL_ACCOUNT GFP_KERNEL GFP_NOFS GFP_ATOMIC GFP_NOIO GFP_NOWAIT GFP_DMA __GFP_HIGHMEM "
    "GFP_DMA32 __GFP_HIGH __GFP_IO __GFP_FS __GFP_NOWARN __GFP_RETRY_MAYFAIL __GFP_NOFAIL "
    "__GFP_NORETRY __GFP_COMP __GFP_ZERO __GFP_NOMEMALLOC __GFP_MEMALLOC __GFP_HARDWALL "
    "__GFP_THISNODE __GFP_RECLAIMABLE __GFP_MOVABLE __GFP_ACCOUNT __GFP_RECLAIM"
).split()
ALLOCATING = "_text __alloc_pages alloc_pages_mpol pipe_write vfs_write end".split()


def names(table):
    return ", ".join(f'{{ {number}, "{name}" }}' for number, name in table.items())


def allocator(release="6.12.0"):
    flags = names({1 << bit: name for bit, name in enumerate(GFP)})
    data = Tracepoints(
        "kmem",
        {"kmalloc": SLAB, "kmem_cache_alloc": SLAB, "kfree": POINTER, "mm_page_free": PAGE,
         "mm_page_alloc": [*PAGE, ("int", "migratetype", "i"),
                           ("unsigned long", "gfp_flags", "Q")]},
        Field.CALLCHAIN,
        {"mm_page_alloc": f'"gfp_flags=%s", __print_flags(REC->gfp_flags, "|", {flags})'},
    )
    data.features[Feature.OSRELEASE] = data.string(release)
    data.features[Feature.NRCPUS] = data.pack("II", 2, 2)
    data.mmap(-1, KERNEL_START, 1 << 20, "[kernel.kallsyms]_text", KERNEL_START, KERNEL)
    return data


def allocations(seed=1):
    """Each address is allocated and freed in turn. The kernel numbers its types as perf does."""
    chance, data, held = random.Random(seed), allocator("4.1.0"), {}
    chain = [CONTEXT_KERNEL, *(KERNEL_START + 0x100 * depth + 8 for depth in range(1, 5))]
    for step in range(1, 600):
        sample = dict(pid=5, cpu=chance.randrange(2), time=step * 10**7, chain=chain)
        address = chance.randrange(1, 40) * 64
        size, site = chance.randrange(1, 500), KERNEL_START + 16 * chance.randrange(9)
        is_held = held[address] = not held.get(address)
        if address % 128 and is_held:
            data.fire(chance.choice(["kmalloc", "kmem_cache_alloc"]), site, address, size,
                      1 << size.bit_length(), -1, **sample)
        elif address % 128:
            data.fire("kfree", site, address, **sample)
        elif is_held:
            flags = 1 << chance.randrange(len(GFP)) | 1 << 22
            data.fire("mm_page_alloc", address, address % 3, chance.randrange(3), flags, **sample)
        else:
            data.fire("mm_page_free", address, address % 3, **sample)
    data.fire("mm_page_free", 1, 2, pid=5, time=7 * 10**9)
    data.fire("mm_page_alloc", 2**64 - 1, 9, 0, 1, pid=5, time=8 * 10**9)
    return data


EXITS = {1: "EXTERNAL_INTERRUPT", 12: "HLT", 30: "IO_INSTRUCTION", 31: "MSR_READ", 32: "MSR_WRITE",
         49: "EPT_MISCONFIG"}


def guest_exits(seed=1):
    """Two guests of two CPUs each, on Intel."""
    number = "unsigned int"
    data = Tracepoints(
        "kvm",
        {"kvm_entry": [(number, "vcpu_id", "I")],
         "kvm_exit": [(number, "exit_reason", "I"), (number, "isa", "I")],
         "kvm_mmio": [("u32", "type", "I"), ("u32", "len", "I"), ("u64", "gpa", "Q")],
         "kvm_pio": [(number, "rw", "I"), (number, "port", "I")],
         "kvm_msr": [(number, "write", "I"), ("u32", "ecx", "I")]},
        texts={"kvm_exit":
               f'"reason %s rip 0", __print_symbolic(REC->exit_reason, {names(EXITS)})'},
    )
    data.features[Feature.CPUID] = data.string("GenuineIntel,6,85,4")
    data.features[Feature.NRCPUS] = data.pack("II", 1, 1)
    chance, now = random.Random(seed), 10**9
    for _ in range(300):
        pid, vcpu, writes = chance.choice([10, 20]), chance.randrange(2), chance.randrange(2)
        reason, place = chance.choice(list(EXITS)), chance.choice([0x70, 0x3F8, 0x6E0])
        access = {30: [("kvm_pio", writes, place)], 31: [("kvm_msr", 0, place)],
                  32: [("kvm_msr", 1, place)],
                  49: [("kvm_mmio", kind, 4, place << 20) for kind in ([2] if writes else [0, 1])]}
        for event in [("kvm_exit", reason, 1), *access.get(reason, []), ("kvm_entry", vcpu)]:
            now += chance.randrange(1000, 90_000)
            data.fire(*event, pid=pid, tid=pid + 1 + vcpu, time=now)
    return data


def acquisitions(*more):
    """What lockdep tells, 100 ns apart. The flags are 1 for a try, and 2 for a reader."""
    lock = [("void *", "lockdep_addr", "Q"), ("char", "name[48]", "48s")]
    data = Tracepoints("lock", {"lock_acquire": [*lock, ("unsigned int", "flags", "I")],
                                "lock_acquired": lock, "lock_contended": lock,
                                "lock_release": lock})
    data.features[Feature.NRCPUS] = data.pack("II", 1, 1)
    data.comm(5, "writer")
    now, plain, waits = 100, "acquire acquired release", "acquire contended acquired release"
    for tid, address, name, flags, steps in [
        (5, 0xA0, "&mm->mmap_lock", 0, f"{waits} {plain} {waits} {plain} {plain}"),
        (5, 0xB0, "&mm->mmap_lock", 0, f"{plain} {waits} {plain}"),
        (6, 0xC0, "rcu_read_lock", 2, "acquire acquire release release"),
        (6, 0xD0, "a_class_with_a_very_long_name", 1, "acquire release"),
        *more,
    ]:
        for step in steps.split():
            now += 100
            data.fire(f"lock_{step}", address, name, *[flags] * (step == "acquire"), pid=tid,
                      time=now)
    return data


def power_states():
    """CPU 1 idles for 2 and 5 ms. CPU 0 runs at 800 MHz for 3 ms, and then at 2400 for 7."""
    state = [("u32", "state", "I"), ("u32", "cpu_id", "I")]
    data = Tracepoints("power", {"cpu_idle": state, "cpu_frequency": state})
    data.features[Feature.NRCPUS] = data.pack("II", 4, 4)
    data.features[Feature.CPU_TOPOLOGY] = data.counted(["0-3"]) + data.counted(["0,2", "1,3"])
    for time, name, value, cpu in [
        (0, "frequency", 800_000, 0), (1, "idle", 1, 1), (3, "idle", 2**32 - 1, 1),
        (3, "frequency", 2_400_000, 0), (5, "idle", 3, 1), (10, "idle", 2**32 - 1, 1),
    ]:
        data.fire(f"cpu_{name}", value, cpu, pid=0, time=10**9 + time * 10**6)
    return data


def transfers():
    """Calls of 10 us. The first two are 500 ns apart, and the others a millisecond or more."""
    layouts = {}
    for call in "read", "write", "fsync":
        layouts |= {f"sys_enter_{call}": [("unsigned int", "fd", "Q")],
                    f"sys_exit_{call}": [("long", "ret", "q")]}
    data = Tracepoints("syscalls", layouts)
    data.comm(5, "a<b>&c")
    for time, call, fd, result in [(0, "read", 3, 100), (10_500, "read", 3, 50),
                                   (2 * 10**6, "read", 3, -11), (3 * 10**6, "write", 4, 150),
                                   (6 * 10**6, "fsync", 4, 0)]:
        data.fire(f"sys_enter_{call}", fd, pid=5, time=10**9 + time)
        data.fire(f"sys_exit_{call}", result, pid=5, time=10**9 + time + 10_000)
    return data
