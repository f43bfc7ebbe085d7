#include "analysis/events/kvm_exits.h"

/* The first four are numbered as their subjects. */
enum {
	USE_ENTRY = KVM_SUBJECT_COUNT
};

/* x86 has an exit's reason and the vendor's number; arm64 has the kind of exit and its class. */
static const struct payload_use uses[] = {
	[KVM_EXITS] = { "kvm:kvm_exit", "?exit_reason ?isa ?ret ?esr_ec" },
	[KVM_MMIO] = { "kvm:kvm_mmio", "gpa type" },
	[KVM_PORTS] = { "kvm:kvm_pio", "port rw" },
	[KVM_MSRS] = { "kvm:kvm_msr", "ecx write" },
	[USE_ENTRY] = { "kvm:kvm_entry", "?vcpu_id" },
	{ 0 },
};

/* The `type` of kvm_mmio. */
enum {
	MMIO_READ_UNSATISFIED,
	MMIO_READ,
	MMIO_WRITE
};

struct vcpu {
	uint64_t number;
	uint64_t start; /* of what is being handled, or 0 */
	uint32_t row; /* of that, or INDEX_NONE while it is not known */
};

/* The recorded kernel's own text names the reason: "reason HLT rip", or "TRAP: ... (WFx)". */
static char *exit_name(struct kvm_exits *exits, const struct payload *payload,
		       const struct event *event, const struct sample *sample)
{
	if (payload->fields[0])
		return payload_text_between(&exits->payloads, event, sample, "reason ", " rip ") ?:
			       string_format("%#lx", payload_number(payload, 0, sample));
	char *name = payload_text_between(&exits->payloads, event, sample, "", ":");

	if (name && !strcmp(name, "TRAP")) {
		free(name);
		name = payload_text_between(&exits->payloads, event, sample, "(", ")");
	}
	return name ?: string_copy("UNKNOWN");
}

static char *access_name(enum kvm_subject subject, uint64_t place, uint64_t kind)
{
	if (subject == KVM_PORTS)
		return string_format("%#lx:%s", place, kind ? "POUT" : "PIN");
	return string_format("%#lx:%s", place,
			     (subject == KVM_MMIO ? kind == MMIO_WRITE : kind != 0) ? "W" : "R");
}

/* For a sample of the subject's own tracepoint. */
static uint32_t row_find(struct kvm_exits *exits, const struct payload *payload,
			 const struct event *event, const struct sample *sample)
{
	uint64_t key[4];

	for (size_t i = 0; i < COUNT_OF(key); i++)
		key[i] = payload_number(payload, i, sample);
	uint32_t number = strings_add(&exits->keys, (struct text){ (char *)key, sizeof(key) });

	if (number < exits->key_rows.count)
		return exits->key_rows.items[number];
	AUTO_FREE char *name = exits->subject == KVM_EXITS ?
				       exit_name(exits, payload, event, sample) :
				       access_name(exits->subject, key[0], key[1]);
	uint32_t row = strings_add(&exits->names, text_of(name));

	if (row == exits->rows.count)
		vector_push(&exits->rows, (struct kvm_row){ exits->names.texts.items[row].data });
	vector_push(&exits->key_rows, row);
	return row;
}

static void handling_end(struct kvm_exits *exits, struct vcpu *vcpu, uint64_t time)
{
	if (vcpu->start && vcpu->start <= time && vcpu->row != INDEX_NONE &&
	    (exits->vcpu == KVM_EVERY_VCPU || exits->vcpu == vcpu->number)) {
		struct kvm_row *row = &exits->rows.items[vcpu->row];
		uint64_t span = time - vcpu->start;

		time_sum_add(&row->times, span);
		running_stats_add(&row->spread, (double)span);
	}
	vcpu->start = 0;
	vcpu->row = INDEX_NONE;
}

/*
 * Handling lasts from the subject's tracepoint to the next entry. A read of a device's memory is
 * told of only once it has its value, so that lasts from the exit to the tracepoint.
 */
static void sample_follow(void *self, struct worker *worker, const struct sample_context *context,
			  const struct sample *sample)
{
	struct kvm_exits *exits = self;
	const struct payload *payload = payload_of(&exits->payloads, context->event);

	(void)worker;
	if (!payload)
		return;
	uint32_t tid = payload_root_tid(payload, sample);
	struct vcpu *vcpu = map_get(&exits->threads, tid);
	bool is_mmio = exits->subject == KVM_MMIO;

	if (payload->use == USE_ENTRY) {
		if (!vcpu)
			map_insert(&exits->threads, tid)->pointer = vcpu = NEW(struct vcpu);
		handling_end(exits, vcpu, sample->time);
		vcpu->number = payload_number(payload, 0, sample);
	} else if (vcpu && is_mmio && payload->use == KVM_EXITS) {
		vcpu->start = sample->time;
		vcpu->row = INDEX_NONE;
	} else if (vcpu && payload->use == (int)exits->subject) {
		uint64_t type = is_mmio ? payload_number(payload, 1, sample) : MMIO_WRITE;

		if (type == MMIO_READ_UNSATISFIED)
			return;
		vcpu->row = row_find(exits, payload, context->event, sample);
		if (type == MMIO_READ)
			handling_end(exits, vcpu, sample->time);
		else
			vcpu->start = sample->time;
	}
}

struct sink kvm_exits_sink(struct kvm_exits *exits)
{
	return (struct sink){ .context = exits,
			      .needs = SINK_ONE_WORKER,
			      .take_sample = sample_follow,
			      .is_inline = true };
}

struct error *kvm_exits_open(struct kvm_exits *exits, const struct header *header)
{
	const struct payloads *payloads = &exits->payloads;

	TRY(payloads_bind(&exits->payloads, header, uses));
	for (const int *use = (const int[]){ (int)exits->subject, USE_ENTRY, -1 }; *use >= 0; use++)
		if (!(payloads->present >> *use & 1))
			return error_new("the recording has no %s; make one with 'perch kvm stat "
					 "record'",
					 uses[*use].event);
	for (size_t i = 0; i < payloads->count && exits->vcpu != KVM_EVERY_VCPU; i++)
		if (payloads->items[i].use == USE_ENTRY && !payloads->items[i].fields[0])
			return error_new(
				"--vcpu: the recorded kernel does not number virtual CPUs");
	return NULL;
}

void kvm_exits_free(struct kvm_exits *exits)
{
	map_free_pointers(&exits->threads);
	vector_free(&exits->rows);
	vector_free(&exits->key_rows);
	strings_free(&exits->names);
	strings_free(&exits->keys);
	payloads_free(&exits->payloads);
}
