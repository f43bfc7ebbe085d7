/*
 * Intel PT, after the chapter on it in Intel's Software Developer's Manual. libipt reads the
 * packets. Its own decoders of the flow are not used: they are fast only on files that they open by
 * name, and where code is missing they give up until the next PSB.
 */
#include "config.h"
#include "replay/auxtrace/code_walk.h"
#include "replay/auxtrace/intel_pt/pt_clock.h"

#if HAVE_LIBIPT

#include <intel-pt.h>

#include "base/os/library.h"

#define PSB "\2\202\2\202\2\202\2\202\2\202\2\202\2\202\2\202"
#define PSB_SIZE (sizeof(PSB) - 1)
/* Enough to see a whole packet, and a PSB that starts inside it. */
#define LOOKAHEAD (3 * PSB_SIZE)
#define MHZ_PER_RATIO 100

#define EACH_FUNCTION(X)                                                                           \
	X(pt_pkt_alloc_decoder) X(pt_pkt_free_decoder) X(pt_pkt_sync_set) X(pt_pkt_next)

/* What all queues share. */
struct pt_trace {
	struct libipt {
		EACH_FUNCTION(LIBRARY_MEMBER)
	} libipt;
	struct trace_info info;
};

struct pt {
	struct walk walk;
	struct pt_clock clock;
	unsigned mtc_shift;
	bool is_synchronised;
	bool is_following; /* tracing is on, and `walk.ip` is where it has come to */
	bool has_last_ip;
	uint64_t last_ip; /* from which the packets' addresses are compressed */
	/* What MODE packets have announced for the next address. */
	bool next_is_32_bits;
	uint16_t next_flags;
	/* Of a TNT packet that waits at an indirect branch, whose TIP was deferred. */
	uint64_t bits;
	unsigned bit_count;
	enum {
		FUP_INTERRUPTS,
		FUP_ABORTS,
		FUP_INFORMS
	} next_fup;
	unsigned interruption; /* the flags of the step whose source a FUP has given, or 0 */
	bool in_psb;
	uint64_t psb_ip, psb_offset;
	uint64_t shown_ratio;
};

static void flow_stop(struct pt *pt)
{
	pt->is_following = false;
	pt->bit_count = pt->interruption = 0;
	pt->next_fup = FUP_INTERRUPTS;
}

/* Notes a failure, if `code` is one, and chooses where to go on. */
static void flow_check(struct pt *pt, enum trace_error_code code)
{
	struct walk *walk = &pt->walk;

	if (LIKELY(!code))
		return;
	walk_stamp(walk);
	queue_error(walk->queue, code, pt->is_following ? walk->ip : 0);
	flow_stop(pt);
	walk_forget(walk,
		    walk->ip >> 63 && code != TRACE_ERROR_PACKET && code != TRACE_ERROR_OVERFLOW);
	walk->flags = pt->next_flags = 0;
	/* The kernel patches itself. Any other mismatch means damage, so trust nothing. */
	if (code == TRACE_ERROR_PACKET || (code == TRACE_ERROR_MISMATCH && !(walk->ip >> 63)))
		pt->is_synchronised = pt->in_psb = false;
	/* As in perf, only a whole address leads out of code that cannot be followed. */
	pt->has_last_ip = code == TRACE_ERROR_OVERFLOW || code == TRACE_ERROR_MISMATCH ||
			  code == TRACE_ERROR_CALLER;
}

static void flow_begin(struct pt *pt, uint64_t ip)
{
	flow_stop(pt);
	pt->is_following = true;
	pt->walk.is_32_bits = pt->next_is_32_bits;
	walk_resume(&pt->walk, ip);
	walk_jump(&pt->walk, 0, ip, STEP_BRANCH | STEP_BEGIN);
}

/* 0 if the packet has none, or if it cannot be known. */
static uint64_t address_take(struct pt *pt, const struct pt_packet_ip *packet)
{
	static const uint64_t kept[8] = { [pt_ipc_update_16] = UINT64_MAX << 16,
					  [pt_ipc_update_32] = UINT64_MAX << 32,
					  [pt_ipc_update_48] = UINT64_MAX << 48 };

	if (packet->ipc == pt_ipc_suppressed || (kept[packet->ipc] && !pt->has_last_ip))
		return 0;
	pt->has_last_ip = true;
	return pt->last_ip = packet->ipc == pt_ipc_sext_48 ?
				     (uint64_t)((int64_t)(packet->ip << 16) >> 16) :
				     (pt->last_ip & kept[packet->ipc]) | packet->ip;
}

static inline void bits_take(struct pt *pt, uint64_t bits, unsigned count)
{
	if (!pt->is_following)
		return;
	if (UNLIKELY(pt->bit_count || pt->interruption)) {
		flow_check(pt, TRACE_ERROR_MISMATCH);
		return;
	}
	pt->bits = bits;
	pt->bit_count = count;
	flow_check(pt, walk_bits(&pt->walk, bits, &pt->bit_count));
}

static void target_take(struct pt *pt, uint64_t ip)
{
	struct walk *walk = &pt->walk;

	if (!pt->is_following) {
		if (ip)
			flow_begin(pt, ip);
		return;
	}
	if (pt->interruption)
		walk_jump(walk, walk->ip, ip, pt->interruption);
	else
		flow_check(pt, walk_branch(walk, ip, 0));
	pt->interruption = 0;
	walk->is_32_bits = pt->next_is_32_bits;
	if (pt->bit_count)
		flow_check(pt, walk_bits(walk, pt->bits, &pt->bit_count));
}

static void end_take(struct pt *pt, uint64_t ip)
{
	if (pt->interruption)
		walk_jump(&pt->walk, pt->walk.ip, ip, STEP_BRANCH | STEP_ASYNCHRONOUS | STEP_END);
	else if (pt->is_following)
		flow_check(pt, walk_branch(&pt->walk, ip, STEP_END));
	flow_stop(pt);
	pt->walk.resumed = UINT64_MAX;
}

static void source_take(struct pt *pt, uint64_t ip)
{
	struct walk *walk = &pt->walk;
	unsigned flags = pt->next_fup == FUP_ABORTS     ? STEP_BRANCH | STEP_ABORT :
			 pt->next_fup == FUP_INTERRUPTS ? STEP_INTERRUPTED :
							  0;

	pt->next_fup = FUP_INTERRUPTS;
	if (pt->in_psb) {
		pt->psb_ip = ip;
	} else if (ip && pt->is_following) {
		pt->interruption = flags;
		flow_check(pt, walk_to(walk, ip));
	} else if (ip) {
		flow_begin(pt, ip);
		pt->interruption = queue_span(walk->queue, ip, walk->is_32_bits) ? flags : 0;
	}
}

static void mode_take(struct pt *pt, const struct pt_packet_mode *mode)
{
	if (mode->leaf == pt_mol_exec) {
		pt->next_is_32_bits = !mode->bits.exec.csl;
		return;
	}
	pt->next_flags = mode->bits.tsx.intx ? STEP_IN_TRANSACTION : 0;
	if (!pt->in_psb)
		pt->next_fup = mode->bits.tsx.abrt ? FUP_ABORTS : FUP_INFORMS;
}

/* The fields are perf's, after 4 bytes that align them. */
static void ratio_show(struct pt *pt)
{
	struct aux_queue *queue = pt->walk.queue;
	uint32_t ratio = (uint32_t)pt->clock.core_ratio;
	uint32_t fields[] = { ratio | (uint32_t)pt->walk.info->base_ratio << 16,
			      ratio * MHZ_PER_RATIO * 1000, 0 };

	if (pt->shown_ratio == ratio || pt->in_psb)
		return;
	pt->shown_ratio = ratio;
	queue_sample(queue, SYNTHESIZE_CBR, pt->is_following ? pt->walk.ip : 0, 0, 1,
		     (struct trace_step){ 0 }, (struct text){ (char *)fields, sizeof(fields) });
}

static void psb_end(struct pt *pt)
{
	struct walk *walk = &pt->walk;
	uint32_t fields[] = { 0, (uint32_t)pt->psb_offset, (uint32_t)(pt->psb_offset >> 32) };

	if (pt->is_following && pt->psb_ip)
		flow_check(pt, pt->bit_count ? TRACE_ERROR_MISMATCH : walk_to(walk, pt->psb_ip));
	/* As in perf, a PSB that ends a search has no `ip`. */
	uint64_t ip = pt->is_following || !pt->shown_ratio ? pt->psb_ip : 0;

	walk_tell_time(walk, pt->clock.tsc);
	if (!pt->is_following || !pt->psb_ip) {
		flow_stop(pt);
		walk_resume(walk, pt->psb_ip);
	}
	walk_stamp(walk);
	walk->flags = pt->next_flags;
	walk->is_32_bits = pt->next_is_32_bits;
	pt->is_following = pt->psb_ip;
	pt->is_synchronised = pt->has_last_ip = true;
	pt->in_psb = walk->has_missed_calls = false;
	queue_sample(walk->queue, SYNTHESIZE_PSB, ip, pt->psb_ip - ip, 1, (struct trace_step){ 0 },
		     (struct text){ (char *)fields, sizeof(fields) });
	ratio_show(pt);
}

static void timing_take(struct pt *pt, const struct pt_packet *packet)
{
	const struct aux_queue *queue = pt->walk.queue;
	const struct trace_info *info = pt->walk.info;

	if (!queue->itrace->trace.is_timed)
		return;
	if (packet->type == ppt_tsc)
		clock_take_tsc(&pt->clock, packet->payload.tsc.tsc, queue->reference);
	else if (packet->type == ppt_tma)
		clock_take_tma(&pt->clock, info, pt->mtc_shift, packet->payload.tma.ctc,
			       packet->payload.tma.fc);
	else if (packet->type == ppt_mtc)
		clock_take_mtc(&pt->clock, info, pt->mtc_shift, packet->payload.mtc.ctc);
	else
		clock_take_cycles(&pt->clock, info, packet->payload.cyc.value);
	/* What ran before a PSB is followed only at its end. */
	if (!pt->in_psb)
		walk_tell_time(&pt->walk, pt->clock.tsc);
}

static void packet_take(struct pt *pt, const struct pt_packet *packet)
{
	struct aux_queue *queue = pt->walk.queue;

	switch (packet->type) {
	case ppt_tnt_8:
	case ppt_tnt_64:
		bits_take(pt, packet->payload.tnt.payload, packet->payload.tnt.bit_size);
		break;
	case ppt_tip:
		target_take(pt, address_take(pt, &packet->payload.ip));
		break;
	case ppt_tip_pge:
		flow_stop(pt);
		pt->walk.flags = pt->next_flags;
		target_take(pt, address_take(pt, &packet->payload.ip));
		break;
	case ppt_tip_pgd:
		end_take(pt, address_take(pt, &packet->payload.ip));
		break;
	case ppt_fup:
		source_take(pt, address_take(pt, &packet->payload.ip));
		pt->walk.flags = pt->in_psb ? pt->walk.flags : pt->next_flags;
		break;
	case ppt_mode:
		mode_take(pt, &packet->payload.mode);
		break;
	case ppt_ptw:
	case ppt_exstop:
		if (packet->type == ppt_ptw ? packet->payload.ptw.ip : packet->payload.exstop.ip)
			pt->next_fup = FUP_INFORMS;
		break;
	case ppt_psb:
		pt->in_psb = pt->has_last_ip = true;
		pt->last_ip = pt->psb_ip = 0;
		pt->psb_offset = queue->window_offset + queue->used - PSB_SIZE;
		break;
	case ppt_psbend:
		if (pt->in_psb)
			psb_end(pt);
		break;
	case ppt_ovf:
		flow_check(pt, TRACE_ERROR_OVERFLOW);
		pt->in_psb = false;
		pt->last_ip = 0;
		pt->next_fup = FUP_INFORMS;
		break;
	case ppt_cbr:
		clock_set(&pt->clock, 0);
		pt->clock.core_ratio = packet->payload.cbr.ratio;
		ratio_show(pt);
		break;
	case ppt_tsc:
	case ppt_tma:
	case ppt_mtc:
	case ppt_cyc:
		timing_take(pt, packet);
		break;
	default:
		break;
	}
}

/* Where the window's next PSB starts, or its end. A packet before it may end in the same bytes. */
static size_t psb_find(const struct buffer *window, size_t from)
{
	const char *end = window->data + window->length;
	const char *found = memmem(window->data + from, window->length - from, PSB, PSB_SIZE);

	for (int i = 0; found && i < 4 && end - found >= (int)PSB_SIZE + 2 &&
			!memcmp(found + PSB_SIZE, PSB, 2);
	     i++)
		found += 2;
	return (size_t)((found ?: end) - window->data);
}

/* Takes the packets that start before `stop`. None may reach into a PSB, so damage ends there. */
static void packets_take(struct pt *pt, const struct libipt *libipt,
			 struct pt_packet_decoder *decoder, size_t stop)
{
	struct aux_queue *queue = pt->walk.queue;
	size_t psb = psb_find(&queue->window, queue->used);
	struct pt_packet packet;

	while (queue->used < stop && queue_has_room(queue)) {
		uint8_t first = (uint8_t)queue->window.data[queue->used];

		if (UNLIKELY(queue->used == psb)) {
			pt->is_synchronised = true;
			psb = psb_find(&queue->window, psb + PSB_SIZE);
		} else if (UNLIKELY(!pt->is_synchronised)) {
			queue->used = MIN_OF(psb, stop);
			continue;
		}
		/* Most packets are one byte: padding, or bits below a leading 1. */
		if (LIKELY(!(first & 1) && first != 2)) {
			queue->used++;
			if (first)
				bits_take(pt, first >> 1, 30 - (unsigned)__builtin_clz(first));
			continue;
		}
		libipt->pt_pkt_sync_set(decoder, queue->used);
		int size = libipt->pt_pkt_next(decoder, &packet, sizeof(packet));

		if (size > 0 && queue->used + (size_t)size <= psb) {
			queue->used += (size_t)size;
			packet_take(pt, &packet);
		} else if (size == -pte_eos && psb == queue->window.length) {
			queue->used = psb;
		} else {
			flow_check(pt, TRACE_ERROR_PACKET);
		}
	}
}

static struct pt *pt_new(struct aux_queue *queue, const struct trace_info *info)
{
	uint64_t bits = info->mtc_period_bits, config = queue->itrace->trace.event->attr.config;
	struct pt *pt = NEW(struct pt);

	pt->walk = (struct walk){ .queue = queue, .info = info };
	pt->mtc_shift = bits ? (config & bits) >> __builtin_ctzll(bits) & 15 : 0;
	walk_start(&pt->walk);
	return pt;
}

static void pt_decode(const void *state, struct aux_queue *queue)
{
	const struct pt_trace *shared = state;
	const struct libipt *libipt = &shared->libipt;
	struct pt *pt = queue->state ?: (queue->state = pt_new(queue, &shared->info));
	struct buffer *window = &queue->window;

	pt->walk.span = NULL;
	while (!queue->is_done && queue_has_room(queue)) {
		bool is_short = window->length - queue->used <= LOOKAHEAD;

		if (is_short && queue_read(queue))
			continue;
		if (queue->used == window->length) {
			queue_cross_gap(queue);
			flow_stop(pt);
			walk_forget(&pt->walk, false);
			pt->is_synchronised = pt->in_psb = false;
			continue;
		}
		struct pt_config config = { sizeof(config), (uint8_t *)window->data,
					    (uint8_t *)window->data + window->length };
		struct pt_packet_decoder *decoder =
			memory_check(libipt->pt_pkt_alloc_decoder(&config));

		packets_take(pt, libipt, decoder, window->length - (is_short ? 0 : LOOKAHEAD));
		libipt->pt_pkt_free_decoder(decoder);
	}
}

static struct error *libipt_load(struct libipt *libipt)
{
	return error_advise(library_load("libipt.so.2", EACH_FUNCTION(LIBRARY_NAME), libipt),
			    "Intel PT is decoded with it, so install libipt2");
}

static struct error *pt_check(void)
{
	return libipt_load(&(struct libipt){ 0 });
}

static struct error *pt_open(const struct record *record, const struct header *header,
			     struct itrace_options *options, struct aux_trace *trace)
{
	struct pt_trace *shared = trace->state = NEW(struct pt_trace);
	const struct trace_info *info = &shared->info;

	(void)options;
	shared->info = trace_info_decode(record);
	trace->event = aux_event_of_pmu(header, info->pmu_type);
	trace->is_timed = info->has_time_zero && info->time_shift < 64 &&
			  trace->event->attr.config & info->tsc_bit;
	trace->is_snapshot = info->is_snapshot;
	trace->is_per_cpu = info->is_per_cpu;
	return libipt_load(&shared->libipt);
}

const struct aux_decoder intel_pt_decoder = {
	.type = TRACE_INTEL_PT,
	.offers = { [0 ... SYNTHESIZE_PSB] = true },
	.check = pt_check,
	.open = pt_open,
	.decode = pt_decode,
	.free_queue = free,
	.close = free,
};

#else

static struct error *pt_check(void)
{
	return error_new("this perch was built without the feature libipt, so it cannot decode "
			 "Intel PT");
}

const struct aux_decoder intel_pt_decoder = { .type = TRACE_INTEL_PT, .check = pt_check };

#endif
