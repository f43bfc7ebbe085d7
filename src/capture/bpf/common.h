/*
 * What each BPF program starts with. A program declares by hand the few members of the kernel's
 * types that it reads, as KERNEL_TYPE, and libbpf finds their places in the running kernel.
 */
#pragma once

/* clang-format off */
#include <linux/bpf.h>
#include <stdbool.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>
/* clang-format on */

#define KERNEL_TYPE __attribute__((preserve_access_index))

/* The kernel lends its tracing helpers only to programs that may be used under the GPL too. */
char licence[] SEC("license") = "Dual MIT/GPL";
