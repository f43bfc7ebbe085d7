/* What every decoder needs: the trace's bytes, the code that ran, and records for what it finds. */
#include "base/os/file.h"
#include "format/branch.h"
#include "replay/auxtrace/itrace_private.h"

#define WINDOW_SIZE (64 * KIB)
#define SPAN_LIMIT UINT8_MAX
/* Calls that never return, as across a switch of stacks, must not pile up. */
#define RETURNS_LIMIT 65536
#define RETURNS_SEARCHED 1024
#define VIEWS_SEARCHED 64

bool lane_read(struct lane *lane)
{
	struct buffer *window = &lane->window;
	struct piece *piece = lane->pieces.items + lane->next_piece;

	if (lane->next_piece == lane->pieces.count || piece->joint || lane->failure)
		return false;
	size_t size = MIN_OF(piece->size, WINDOW_SIZE);

	window->length -= lane->used;
	if (window->length)
		memmove(window->data, window->data + lane->used, window->length);
	lane->used = 0;
	lane->window_offset = piece->offset - window->length;
	lane->reference = piece->reference;
	lane->failure = file_read_at(lane->itrace->fd, reader_name(lane->itrace->input.reader),
				     piece->position, buffer_room(window, size), size);
	window->length += lane->failure ? 0 : size;
	piece->position += size;
	piece->offset += size;
	piece->size -= size;
	lane->next_piece += !piece->size;
	return true;
}

void lane_cross_gap(struct lane *lane)
{
	lane->window.length = lane->used = 0;
	lane->is_done = lane->next_piece == lane->pieces.count || lane->failure;
	if (lane->is_done)
		return;
	struct piece *piece = &lane->pieces.items[lane->next_piece];

	if (piece->joint == JOINT_LOSS)
		lane_error(lane, TRACE_ERROR_LOST, 0);
	piece->joint = JOINT_SEAMLESS;
	lane_forget(lane, false);
}

/* How many of the changes have happened by `time`. */
static size_t history_count(const struct history *history, uint64_t time)
{
	size_t low = 0, high = history ? history->changes.count : 0;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (history->changes.items[middle].time <= time)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static const struct view *view_choose(struct lane *lane, uint32_t pid)
{
	const struct history *history = map_get(&lane->itrace->spaces, pid);

	if (!history)
		return NULL;
	size_t count = history_count(history, lane->time);

	if (count < history->changes.count)
		lane->valid_until = MIN_OF(lane->valid_until, history->changes.items[count].time);
	return count ? history->changes.items[count - 1].view : NULL;
}

static void trail_clear(struct trail *trail, bool only_kernel)
{
	if (!trail)
		return;
	while (trail->returns.count && (!only_kernel || *vector_last(&trail->returns) >> 63))
		trail->returns.count--;
	trail->branch_total = 0;
}

void lane_forget(struct lane *lane, bool only_kernel)
{
	trail_clear(lane->trail, only_kernel);
}

void lane_locate(struct lane *lane)
{
	const struct itrace *itrace = lane->itrace;
	const struct history *turns = map_get(&itrace->turns, lane->cpu);

	lane->valid_until = UINT64_MAX;
	for (; turns && lane->next_turn < turns->changes.count; lane->next_turn++) {
		const struct change *turn = &turns->changes.items[lane->next_turn];

		if (turn->time > lane->time) {
			lane->valid_until = turn->time;
			break;
		}
		lane->pid = turn->pid;
		lane->tid = turn->tid;
		if (turn->has_moved)
			trail_clear(map_get(&lane->trails, turn->tid), false);
	}
	lane->views[0] = view_choose(lane, lane->pid);
	lane->views[1] = view_choose(lane, KERNEL_PID);
	struct map_entry *entry = map_insert(&lane->trails, lane->tid);

	if (!entry->pointer)
		entry->pointer =
			memory_new(1, sizeof(struct trail) +
					      itrace->options.branch_count * sizeof(struct branch));
	lane->trail = entry->pointer;
}

struct frame *lane_frame(struct lane *lane, uint64_t address)
{
	const struct view *view = lane->views[address >> 63];

	return view ? frames_find(&lane->cache->frames, view, address_mode(address), address) :
		      frames_get(&lane->cache->frames, NULL, address, address_mode(address));
}

/* A trace's clock may lag. Code that runs has been mapped, so it is at least as late as that. */
static bool mapping_await(struct lane *lane, uint64_t address)
{
	const struct history *history = map_get(&lane->itrace->spaces, lane->pid);
	const struct history *turns = map_get(&lane->itrace->turns, lane->cpu);
	size_t first = history_count(history, lane->time);

	for (size_t i = first;
	     history && i < MIN_OF(history->changes.count, first + VIEWS_SEARCHED); i++) {
		const struct change *change = &history->changes.items[i];

		if (history_count(turns, change->time) > lane->next_turn)
			break;
		if (view_find(change->view, false, address)) {
			lane->time = change->time;
			lane_locate(lane);
			return true;
		}
	}
	return false;
}

static struct span *span_new(struct arena *arena, struct code code, bool is_32_bits)
{
	static const uint16_t flags[] = {
		[FLOW_JUMP] = STEP_BRANCH,
		[FLOW_CONDITIONAL] = STEP_BRANCH | STEP_CONDITIONAL,
		[FLOW_CALL] = STEP_BRANCH | STEP_CALL,
		[FLOW_RETURN] = STEP_BRANCH | STEP_RETURN,
		[FLOW_SYSCALL] = STEP_BRANCH | STEP_CALL | STEP_SYSTEM,
		[FLOW_SYSRET] = STEP_BRANCH | STEP_RETURN | STEP_SYSTEM,
		[FLOW_INTERRUPT] = STEP_BRANCH | STEP_CALL | STEP_INTERRUPT,
		[FLOW_INTERRUPT_RETURN] = STEP_BRANCH | STEP_RETURN | STEP_INTERRUPT,
		[FLOW_VM_ENTRY] = STEP_BRANCH | STEP_CALL | STEP_VM_ENTRY,
	};
	struct span head = { .is_32_bits = is_32_bits };
	uint8_t lengths[SPAN_LIMIT];
	struct instruction instruction;

	code.set = is_32_bits ? INSTRUCTIONS_X86_32 : code.set;
	while (!head.flags && head.count < SPAN_LIMIT &&
	       instruction_decode(code_after(code, head.size), head.size, &instruction)) {
		head.size += lengths[head.count++] = instruction.length;
		head.flags = flags[instruction.flow];
		head.is_direct = instruction.is_direct;
		head.jump = (int64_t)instruction.target;
	}
	if (!head.count)
		return NULL;
	/* Addresses of 32 bits wrap. */
	head.jump = code.set == INSTRUCTIONS_X86_32 ? (int32_t)head.jump : head.jump;
	struct span *span = arena_allocate(arena, sizeof(*span) + head.count);

	*span = head;
	memcpy(span->lengths, lengths, head.count);
	return span;
}

struct span *lane_span(struct lane *lane, uint64_t address, bool is_32_bits)
{
	struct frame *frame = lane_frame(lane, address);
	struct span *span = frame->memo;

	if (LIKELY(span && span->is_32_bits == is_32_bits))
		return span;
	if (!frame->module && !(address >> 63) && mapping_await(lane, address))
		frame = lane_frame(lane, address);
	if (!frame->module)
		return NULL;
	frame->memo = span_new(&lane->cache->spans, module_code(frame->module, frame->offset),
			       is_32_bits);
	return frame->memo;
}

void trail_follow(struct lane *lane, uint64_t from, uint64_t to, struct trace_step step)
{
	unsigned room = lane->itrace->options.branch_count;
	struct trail *trail = lane->trail;
	size_t count = trail->returns.count;

	if (room) {
		struct branch branch = { from, to,
					 .in_transaction = !!(step.flags & STEP_IN_TRANSACTION),
					 .aborted = !!(step.flags & STEP_ABORT) };

		memcpy(trail->branches[trail->branch_total++ % room], &branch, sizeof(branch));
	}
	/* A call of the next instruction only asks for its address. */
	if (step.flags & STEP_CALL && to && to != from + step.length) {
		trail->returns.count %= RETURNS_LIMIT;
		vector_push(&trail->returns, from + step.length);
	} else if (step.flags & (STEP_RETURN | STEP_BEGIN)) {
		for (size_t i = count; i && count - i < RETURNS_SEARCHED; i--) {
			if (trail->returns.items[i - 1] == to) {
				trail->returns.count = i - 1;
				break;
			}
		}
	}
}

static void chain_add(struct lane *lane, uint64_t ip)
{
	const struct trail *trail = lane->trail;
	struct buffer *out = &lane->out;
	size_t start = out->length, limit = lane->itrace->options.chain_size;
	uint64_t context = 0, words = 0;

	buffer_add_u64(out, 0);
	for (size_t i = 0; i <= trail->returns.count && i < limit; i++, words++) {
		uint64_t address = i ? trail->returns.items[trail->returns.count - i] : ip;
		uint64_t wanted = address >> 63 ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;

		if (context != wanted) {
			buffer_add_u64(out, context = wanted);
			words++;
		}
		buffer_add_u64(out, address);
	}
	memcpy(out->data + start, &words, sizeof(words));
}

static void branches_add(struct lane *lane)
{
	const struct trail *trail = lane->trail;
	uint64_t room = lane->itrace->options.branch_count;
	uint64_t count = MIN_OF(trail->branch_total, room);

	buffer_add_u64(&lane->out, count);
	for (uint64_t i = 1; i <= count; i++)
		buffer_add(&lane->out, trail->branches[(trail->branch_total - i) % room],
			   sizeof(struct branch));
}

void lane_sample(struct lane *lane, enum synthesized kind, uint64_t ip, uint64_t address,
		 uint64_t period, struct trace_step step, struct text raw)
{
	const struct event *event = lane->itrace->events[kind];
	struct buffer *out = &lane->out;

	if (!event)
		return;
	uint64_t type = event->attr.sample_type, words[9], *word = words + 1;
	size_t start = out->length;

	*word++ = event->ids.items[0];
	*word++ = ip;
	*word++ = lane->pid | (uint64_t)lane->tid << 32;
	if (type & PERF_SAMPLE_TIME)
		*word++ = lane->time;
	*word++ = address;
	if (type & PERF_SAMPLE_CPU)
		*word++ = lane->cpu;
	*word++ = period;
	memcpy(buffer_room(out, sizeof(words)), words, sizeof(words));
	out->length += 8 * (size_t)(word - words);
	if (type & PERF_SAMPLE_CALLCHAIN)
		chain_add(lane, ip);
	if (type & PERF_SAMPLE_RAW) {
		buffer_add_u32(out, (uint32_t)raw.length);
		buffer_add_text(out, raw);
	}
	if (type & PERF_SAMPLE_BRANCH_STACK)
		branches_add(lane);
	step.depth = (uint32_t)lane->trail->returns.count;
	buffer_add(out, &step, sizeof(step));
	struct perf_event_header header = {
		PERF_RECORD_SAMPLE,
		(uint16_t)(address_mode(ip) |
			   misc_of_synthesized(lane->itrace->source.header, event)),
		(uint16_t)(out->length - start),
	};

	memcpy(out->data + start, &header, sizeof(header));
}

void lane_error(struct lane *lane, enum trace_error_code code, uint64_t ip)
{
	const struct itrace_options *options = &lane->itrace->options;
	struct trace_error error = { .code = code,
				     .cpu = lane->cpu,
				     .pid = lane->pid,
				     .tid = lane->tid,
				     .ip = ip,
				     .time = lane->time };
	const struct frame *frame = code == TRACE_ERROR_NO_CODE ? lane_frame(lane, ip) : NULL;
	struct module *module = frame ? frame->module : NULL;

	lane->errors[code]++;
	/* A module that is missing is told of once. */
	if (module && !module_code(module, frame->offset).size) {
		struct map_entry *entry = map_insert(&lane->missing, module->id);

		if (entry->pointer)
			return;
		entry->pointer = module;
		error.module = module->id + UINT64_C(1);
	}
	if (options->errors && !(code == TRACE_ERROR_OVERFLOW && options->hides_overflows) &&
	    !(code == TRACE_ERROR_LOST && options->hides_losses))
		trace_error_encode(error, &lane->out);
}
