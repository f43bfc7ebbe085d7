/* How long KVM took to handle its guests' exits and accesses to devices, from its tracepoints. */
#pragma once

#include "analysis/events/time_sum.h"
#include "analysis/stat/running_stats.h"
#include "format/tracepoint/payload.h"
#include "replay/replay.h"

enum kvm_subject {
	KVM_EXITS, /* from leaving the guest to entering it again */
	KVM_MMIO,
	KVM_PORTS,
	KVM_MSRS,
	KVM_SUBJECT_COUNT
};

#define KVM_EVERY_VCPU UINT64_MAX

struct kvm_row {
	const char *name; /* printable */
	struct time_sum times;
	struct running_stats spread;
};

/* Start with the first two fields set. */
struct kvm_exits {
	enum kvm_subject subject;
	uint64_t vcpu;

	VECTOR(struct kvm_row) rows; /* some may have no count */

	struct payloads payloads;
	struct strings names; /* numbered as the rows */
	struct strings keys; /* the fields that give a name, numbered as `key_rows` */
	VECTOR(uint32_t) key_rows;
	struct map threads; /* those that run a virtual CPU, by payload_root_tid() */
} DESIGNATED;

/* Free it even if this fails. */
MUST_USE struct error *kvm_exits_open(struct kvm_exits *exits, const struct header *header);
void kvm_exits_free(struct kvm_exits *exits);
struct sink kvm_exits_sink(struct kvm_exits *exits);
