/* KVM's exits as a table, in the layout of perf kvm stat report. */
#pragma once

#include "analysis/events/kvm_exits.h"

/* By the name that --event gives it. */
MUST_USE struct error *kvm_subject_parse(const char *name, enum kvm_subject *subject);
MUST_USE struct error *kvm_sort_check(const char *key);
/* Sorts the rows. `pids` is for the title, and may be NULL. */
void kvm_exits_format(struct kvm_exits *exits, const char *key, const char *pids,
		      struct buffer *out);
