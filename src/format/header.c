#include "format/header.h"

#include "format/batching.h"
#include "format/wall.h"

#define FEATURE_TEXT_ALIGNMENT 64

/* The offset of the first of `wanted` among `fields` of 8 bytes each, or 0. */
static uint8_t field_offset(uint64_t sample_type, const uint64_t *fields, uint64_t wanted)
{
	uint8_t offset = 8;

	for (; *fields; fields++) {
		if (sample_type & *fields & wanted)
			return offset;
		offset += sample_type & *fields ? 8 : 0;
	}
	return 0;
}

static void event_measure(struct event *event)
{
	static const uint64_t from_start[] = {
		PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP,   PERF_SAMPLE_TID,
		PERF_SAMPLE_TIME,       PERF_SAMPLE_ADDR, PERF_SAMPLE_ID,
		PERF_SAMPLE_STREAM_ID,  PERF_SAMPLE_CPU,  0
	};
	static const uint64_t from_end[] = { PERF_SAMPLE_IDENTIFIER,
					     PERF_SAMPLE_CPU,
					     PERF_SAMPLE_STREAM_ID,
					     PERF_SAMPLE_ID,
					     PERF_SAMPLE_TIME,
					     PERF_SAMPLE_TID,
					     0 };
	const uint64_t any_id = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID;
	uint64_t type = event->attr.sample_type;

	event->tid_offset = field_offset(type, from_start, PERF_SAMPLE_TID);
	event->time_offset = field_offset(type, from_start, PERF_SAMPLE_TIME);
	event->id_offset = field_offset(type, from_start, any_id);
	event->cpu_offset = field_offset(type, from_start, PERF_SAMPLE_CPU);
	if (event->tid_offset && event->time_offset && event->cpu_offset &&
	    (type & (PERF_SAMPLE_RAW | PERF_SAMPLE_READ)) == PERF_SAMPLE_RAW)
		event->peek_offset = event->cpu_offset + (type & PERF_SAMPLE_PERIOD ? 16 : 8);
	if (!event->attr.sample_id_all)
		return;
	event->trailer_time_offset = field_offset(type, from_end, PERF_SAMPLE_TIME);
	event->trailer_id_offset = field_offset(type, from_end, any_id);
	for (const uint64_t *field = from_end; *field; field++)
		event->trailer_size += type & *field ? 8 : 0;
}

struct error *header_add_event(struct header *header, const struct event_attr *attr,
			       struct event **event)
{
	if (header->events.count == EVENT_LIMIT)
		return error_new("there are more events than the limit of %d", EVENT_LIMIT);
	*event = NEW(struct event);
	(*event)->attr = *attr;
	(*event)->index = (uint32_t)header->events.count;
	event_measure(*event);
	uint8_t offset = (*event)->trailer_time_offset ? (*event)->time_offset : 0;

	header->time_offset = !header->events.count || header->time_offset == offset ? offset : 0;
	header->has_late_samples |= batching_is_possible(attr, NULL);
	vector_push(&header->events, *event);
	header_group_event(header, *event, (*event)->index);
	return NULL;
}

void header_remove_times(struct header *header)
{
	vector_each(event, &header->events) {
		(*event)->attr.sample_type &= ~(uint64_t)PERF_SAMPLE_TIME;
		(*event)->peek_offset = (*event)->trailer_size = 0;
		event_measure(*event);
	}
	header->time_offset = 0;
}

struct error *header_add_id(struct header *header, struct event *event, uint64_t id)
{
	if (header->events_by_id.entries.count == EVENT_ID_LIMIT)
		return error_new("there are more event ids than the limit of %zu", EVENT_ID_LIMIT);
	struct map_entry *entry = map_insert(&header->events_by_id, id);

	if (!entry->pointer) {
		entry->pointer = event;
		header->slots[id % COUNT_OF(header->slots)] = (struct id_slot){ id, event };
		vector_push(&event->ids, id);
	}
	return NULL;
}

void header_name_event(struct header *header, struct event *event, struct text name)
{
	event->name = strings_intern(&header->strings, name);
	event->has_raw_waits = event_is_off_cpu(event) &&
			       (event->attr.sample_type &
				(PERF_SAMPLE_RAW | PERF_SAMPLE_STACK_USER)) == PERF_SAMPLE_RAW;
}

struct text event_bare_name(const struct event *event)
{
	struct text name = text_of(event->name ?: "[unknown]");
	size_t end = name.length;

	while (end && strchr("ukhGHIpPSDWeb", name.data[end - 1]))
		end--;
	if (end && name.data[end - 1] == '/')
		name.length = end;
	/* A tracepoint's first colon is part of its name. */
	else if (end && name.data[end - 1] == ':' &&
		 (event->attr.type != PERF_TYPE_TRACEPOINT || memchr(name.data, ':', end - 1)))
		name.length = end - 1;
	return name;
}

void header_group_event(struct header *header, struct event *event, size_t leader)
{
	event->leader = header->events.items[leader];
	if (event->attr.branch_sample_type & BRANCH_SAMPLE_COUNTERS)
		header->events.items[leader]->has_branch_counters = true;
}

bool header_holds_counts(const struct header *header)
{
	bool only_counts = header->events.count;

	vector_each(event, &header->events)
		only_counts &= !(*event)->attr.sample_period && (*event)->attr.read_format &&
			       !((*event)->attr.sample_type & ~(uint64_t)PERF_SAMPLE_IDENTIFIER);
	return only_counts || header->features[FEATURE_STAT].present;
}

void header_free(struct header *header)
{
	vector_each(event, &header->events) {
		vector_free(&(*event)->ids);
		free(*event);
	}
	vector_free(&header->events);
	map_free(&header->events_by_id);
	for (size_t i = 0; i < FEATURE_LIMIT; i++)
		buffer_free(&header->features[i].contents);
	map_free(&header->build_ids);
	strings_free(&header->strings);
}

struct buffer *header_set_feature(struct header *header, enum feature feature)
{
	header->features[feature].present = true;
	header->features[feature].contents.length = 0;
	return &header->features[feature].contents;
}

struct cursor header_feature(const struct header *header, enum feature feature)
{
	const struct feature_section *section = &header->features[feature];

	return (struct cursor){ (const uint8_t *)section->contents.data, section->contents.length,
				!section->present };
}

struct cursor header_cpu_places(const struct header *header)
{
	struct cursor in = header_feature(header, FEATURE_CPU_TOPOLOGY);
	struct cursor cpus = header_feature(header, FEATURE_NRCPUS);

	/* The lists of sibling cores and threads come first. */
	feature_texts_skip(&in);
	feature_texts_skip(&in);
	return cursor_part(&in, 8 * (size_t)cursor_u32(&cpus));
}

uint32_t cpu_places_socket(struct cursor places, uint32_t cpu)
{
	return cpu < places.left / 8 ? load_u32(places.at + 8 * (size_t)cpu + 4) : UINT32_MAX;
}

bool header_has_flag(const struct header *header, const char *flag)
{
	struct cursor in = header_feature(header, FEATURE_CMDLINE);

	for (uint32_t left = cursor_u32(&in); left && !in.overrun; left--) {
		struct text word = feature_text_decode(&in);

		if (text_is(word, flag) || text_is(word, "--"))
			return text_is(word, flag);
	}
	return false;
}

struct text header_feature_text(const struct header *header, enum feature feature)
{
	struct cursor in = header_feature(header, feature);

	return feature_text_decode(&in);
}

struct text feature_text_decode(struct cursor *in)
{
	return cursor_padded_text(in, cursor_u32(in));
}

void feature_texts_skip(struct cursor *in)
{
	for (uint32_t left = cursor_u32(in); left && !in->overrun; left--)
		feature_text_decode(in);
}

void feature_text_encode(struct buffer *out, struct text text)
{
	size_t size = align_up(text.length + 1, FEATURE_TEXT_ALIGNMENT);

	buffer_add_u32(out, (uint32_t)size);
	buffer_add_text(out, text);
	buffer_fill(out, 0, size - text.length);
}

void header_add_build_id(struct header *header, const struct build_id_record *entry)
{
	uint32_t path = strings_add(&header->strings, entry->path);
	struct map_entry *slot = map_insert(&header->build_ids, path);

	if (slot->pointer)
		return;
	struct build_id_record *copy = arena_copy(&header->strings.arena, entry, sizeof(*entry));

	copy->path = header->strings.texts.items[path];
	slot->pointer = copy;
	if (!header->kernel_image && copy->mode == PERF_RECORD_MISC_KERNEL &&
	    copy->path.data[0] != '[' && !strstr(copy->path.data, ".ko"))
		header->kernel_image = copy;
}

void header_replace_build_id(struct header *header, const struct build_id_record *entry)
{
	header_add_build_id(header, entry);
	struct build_id_record *listed =
		map_get(&header->build_ids, strings_find(&header->strings, entry->path));

	listed->build_id = entry->build_id;
}

const struct build_id *header_build_id(const struct header *header, struct text path)
{
	const struct build_id_record *entry =
		map_get(&header->build_ids, strings_find(&header->strings, path));

	return entry ? &entry->build_id : NULL;
}

const char *header_listed_path(const struct header *header, struct text path)
{
	const struct build_id_record *entry =
		map_get(&header->build_ids, strings_find(&header->strings, path));

	return entry ? entry->path.data : NULL;
}

struct error *header_clock_reference(const struct header *header, struct clock_reference *reference)
{
	struct cursor in = header_feature(header, FEATURE_CLOCK_DATA);

	cursor_bytes(&in, 8); /* the version and the clock */
	reference->time_of_day = cursor_u64(&in);
	reference->time = cursor_u64(&in);
	return in.overrun ? error_new("the recording does not say at what time of day its samples "
				      "were taken; record with -k monotonic") :
			    NULL;
}
