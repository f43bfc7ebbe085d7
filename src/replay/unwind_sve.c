/*
 * Software events cannot sample VG, and a thread may choose its own. But there are few lengths, and
 * the frame pointer shows which is the true one: with that, the rules lead to its frame record.
 */
#include "replay/walk.h"

#define GRANULES_LEAST 2
#define GRANULES_MOST 32

/* Whether the caller's registers are those in the record to which `fp` points. */
static bool record_gives(const struct walk *walk, uint64_t fp, const struct cfi_frame *caller)
{
	const struct arch *arch = walk->arch;
	uint64_t saved, link;

	return caller->known >> arch->frame_pointer & 1 && walk_read(walk, fp, &saved) &&
	       walk_read(walk, fp + arch->word_size, &link) &&
	       saved == caller->registers[arch->frame_pointer] &&
	       (link & arch->address_mask) == caller->pc;
}

static bool caller_fits(const struct walk *walk, struct cfi_frame caller)
{
	const struct arch *arch = walk->arch;
	const uint64_t *registers = walk->state.registers;
	uint64_t fp = registers[arch->frame_pointer];
	struct cfi_row row;
	bool is_inferred;

	if (caller.registers[arch->frame_pointer] != fp)
		return record_gives(walk, fp, &caller);
	/* A function without a record of its own has called nothing, so the record is its caller's.
	 */
	return walk->is_exact && register_is_known(walk, arch->return_address) &&
	       caller.pc == (registers[arch->return_address] & arch->address_mask) &&
	       frame_row(walk_find(walk, caller.pc - 1), false, &row, &is_inferred) &&
	       cfi_step(&row, arch, &walk->copy, &caller) == CFI_STEPPED &&
	       record_gives(walk, fp, &caller);
}

/* The least comes first, since one that is too large can reach the records of other callers. */
enum step vectors_step(struct walk *walk, const struct cfi_row *row)
{
	if (!register_is_known(walk, walk->arch->frame_pointer))
		return STEP_STUCK;
	for (uint8_t granules = GRANULES_LEAST; granules <= GRANULES_MOST; granules += 2) {
		struct cfi_frame caller = walk->state;

		caller.vector_granules = granules;
		if (cfi_step(row, walk->arch, &walk->copy, &caller) == CFI_STEPPED &&
		    caller_fits(walk, caller)) {
			/* A caller that counts from its frame pointer fits any length. */
			caller.vector_granules = 0;
			walk->state = caller;
			return STEP_TAKEN;
		}
	}
	return STEP_STUCK;
}
