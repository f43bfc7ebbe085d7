#include "format/io/features.h"

#include "format/event_names.h"
#include "format/tracepoint/tracing_data.h"

/* What perf stores as the name of a group that has none. */
#define ANONYMOUS_GROUP "{anon_group}"

void event_attr_decode(struct cursor *in, size_t size, struct event_attr *attr)
{
	if (!size && in->left >= 8)
		size = load_u32(in->at + offsetof(struct event_attr, size));
	/* The oldest files leave it 0. */
	struct cursor stored = cursor_part(in, size ?: PERF_ATTR_SIZE_VER0);

	*attr = (struct event_attr){ 0 };
	if (stored.left)
		memcpy(attr, stored.at, MIN_OF(stored.left, sizeof(*attr)));
}

void event_attr_encode(const struct event_attr *attr, uint32_t size, struct buffer *out)
{
	struct event_attr sized = *attr;

	sized.size = size;
	buffer_add(out, &sized, size);
}

uint32_t header_attr_size(const struct header *header)
{
	uint32_t size = PERF_ATTR_SIZE_VER0;

	vector_each(event, &header->events)
		size = MAX_OF(size, event_attr_least_size(&(*event)->attr));
	return size;
}

static void name_offer(struct header *header, struct event *event, struct text name)
{
	if (event && !event->name && name.length)
		header_name_event(
			header, event,
			(struct text){ name.data, MIN_OF(name.length, EVENT_NAME_LIMIT) });
}

static void descriptions_decode(struct header *header, struct cursor *in)
{
	uint32_t count = cursor_u32(in), attr_size = cursor_u32(in);

	for (uint32_t i = 0; i < count && !in->overrun; i++) {
		cursor_bytes(in, attr_size);
		uint32_t id_count = cursor_u32(in);
		struct text name = feature_text_decode(in);
		const uint8_t *ids = cursor_array(in, id_count, 8);
		struct event *event =
			ids && id_count ? map_get(&header->events_by_id, load_u64(ids)) : NULL;

		if (!event && count == header->events.count)
			event = header->events.items[i];
		/* These stand in for the attribute's own, if those are damaged. */
		for (size_t k = 0; event && ids && k < id_count; k++)
			error_free(header_add_id(header, event, load_u64(ids + 8 * k)));
		name_offer(header, event, name);
	}
}

static void groups_decode(struct header *header, struct cursor *in)
{
	size_t next = 0;

	for (uint32_t count = cursor_u32(in); count && !in->overrun; count--) {
		struct text name = feature_text_decode(in);
		size_t first = cursor_u32(in), members = cursor_u32(in);

		if (in->overrun || first < next || !members ||
		    first + members > header->events.count) {
			cursor_fail(in);
			return;
		}
		struct event *leader = header->events.items[first];

		if (!text_is(name, ANONYMOUS_GROUP))
			leader->group_name = strings_intern(&header->strings, name);
		for (next = first; next < first + members; next++)
			header_group_event(header, header->events.items[next], first);
	}
}

static bool build_id_apply(struct header *header, const struct record *record)
{
	struct build_id_record entry;

	if (!build_id_record_decode(record, &entry))
		return false;
	header_add_build_id(header, &entry);
	return true;
}

static void build_ids_decode(struct header *header, struct cursor *in)
{
	for (struct record record; in->left;)
		if (!record_next(in, &record) || !build_id_apply(header, &record))
			cursor_fail(in);
}

/* Pairs of strings. One lists the events in their order, a line each: "name,type,config". */
static void simpleperf_names_decode(struct header *header, struct cursor *in)
{
	while (in->left) {
		struct text key = cursor_text(in), lines = cursor_text(in), line, name;

		if (!text_is(key, "event_type_info"))
			continue;
		for (size_t i = 0; i < header->events.count && text_line(&lines, &line); i++)
			if (text_split(&line, ',', &name))
				name_offer(header, header->events.items[i], name);
	}
}

static void tracepoint_names_decode(struct header *header, struct cursor *in)
{
	struct tracing_data data;

	if (!tracing_data_decode(header, &data))
		cursor_fail(in);
	vector_each(event, &header->events) {
		const struct tracepoint_format *format = tracing_data_find(&data, *event);

		if (!format || (*event)->name)
			continue;
		AUTO_FREE char *name = string_format(
			"%.*s:%.*s", (int)MIN_OF(format->system.length, EVENT_NAME_LIMIT),
			format->system.data, (int)MIN_OF(format->name.length, EVENT_NAME_LIMIT),
			format->name.data);

		name_offer(header, *event, text_of(name));
	}
	tracing_data_free(&data);
}

static void name_from_attr(struct header *header, struct event *event)
{
	AUTO_BUFFER struct buffer name = { 0 };

	event_attr_format_name(&event->attr, &name);
	name_offer(header, event, buffer_text(&name));
}

static bool feature_is_known(unsigned feature)
{
	return (feature >= FEATURE_TRACING_DATA && feature <= FEATURE_CLN_SIZE) ||
	       (feature >= FEATURE_SIMPLEPERF_FIRST && feature <= FEATURE_SIMPLEPERF_LAST) ||
	       (feature >= FEATURE_PERCH_NAMES && feature <= FEATURE_PERCH_ADDRESS_MASK);
}

static void unknown_features_warn(const struct header *header, struct warnings *warnings)
{
	AUTO_BUFFER struct buffer numbers = { 0 };
	unsigned count = 0;

	for (unsigned feature = 0; feature < FEATURE_LIMIT; feature++)
		if (header->features[feature].present && !feature_is_known(feature))
			buffer_format(&numbers, "%s%u", count++ ? ", " : "", feature);
	if (count)
		warnings_add(warnings, "skipped %u unknown header feature%s (%s)", count,
			     count == 1 ? "" : "s", buffer_string(&numbers));
}

void features_decode(struct header *header, struct warnings *warnings)
{
	/* The first name that an event is offered stays. */
	static const struct {
		unsigned feature;
		const char *contents;
		void (*decode)(struct header *header, struct cursor *in);
	} decoders[] = {
		{ FEATURE_EVENT_DESC, "event names", descriptions_decode },
		{ FEATURE_SIMPLEPERF_META_INFO, "simpleperf notes", simpleperf_names_decode },
		{ FEATURE_TRACING_DATA, "tracepoint formats", tracepoint_names_decode },
		{ FEATURE_GROUP_DESC, "event groups", groups_decode },
		{ FEATURE_BUILD_ID, "build-ids", build_ids_decode },
	};

	for (size_t i = 0; i < COUNT_OF(decoders); i++) {
		struct cursor in = header_feature(header, decoders[i].feature);

		if (in.overrun)
			continue;
		decoders[i].decode(header, &in);
		if (in.overrun)
			warnings_add(warnings, "the header's %s are damaged; some may be missing",
				     decoders[i].contents);
	}
	vector_each(event, &header->events)
		name_from_attr(header, *event);
	unknown_features_warn(header, warnings);
}

static void descriptions_encode(const struct header *header, struct buffer *out)
{
	uint32_t attr_size = header_attr_size(header);

	buffer_add_u32(out, (uint32_t)header->events.count);
	buffer_add_u32(out, attr_size);
	vector_each(slot, &header->events) {
		const struct event *event = *slot;

		event_attr_encode(&event->attr, attr_size, out);
		buffer_add_u32(out, (uint32_t)event->ids.count);
		feature_text_encode(out, text_of(event->name));
		buffer_add(out, event->ids.items, 8 * event->ids.count);
	}
}

size_t event_group_size(const struct header *header, const struct event *leader)
{
	size_t end = leader->index;

	while (end < header->events.count && header->events.items[end]->leader == leader)
		end++;
	return end - leader->index;
}

static void groups_encode(struct header *header)
{
	struct buffer *out = header_set_feature(header, FEATURE_GROUP_DESC);
	uint32_t count = 0;

	buffer_add_u32(out, 0);
	vector_each(slot, &header->events) {
		const struct event *event = *slot;
		size_t members = event_group_size(header, event);

		if (members < 2)
			continue;
		feature_text_encode(out, text_of(event->group_name ?: ANONYMOUS_GROUP));
		buffer_add_u32(out, event->index);
		buffer_add_u32(out, (uint32_t)members);
		count++;
	}
	memcpy(out->data, &count, sizeof(count));
	header->features[FEATURE_GROUP_DESC].present = count;
}

void features_encode(struct header *header)
{
	struct buffer *build_ids = header_set_feature(header, FEATURE_BUILD_ID);

	vector_each(entry, &header->build_ids.entries)
		build_id_record_encode(entry->pointer, build_ids);
	header->features[FEATURE_BUILD_ID].present = build_ids->length;
	vector_each(event, &header->events)
		if (!(*event)->name)
			name_from_attr(header, *event);
	descriptions_encode(header, header_set_feature(header, FEATURE_EVENT_DESC));
	groups_encode(header);
}

static struct error *attr_apply(struct header *header, struct cursor *in, bool settled)
{
	struct event_attr attr;
	struct event *event;

	event_attr_decode(in, 0, &attr);
	TRY(cursor_error(in, "ATTR record"));
	TRY(header_add_event(header, &attr, &event));
	if (settled)
		name_from_attr(header, event);
	while (in->left >= 8)
		TRY(header_add_id(header, event, cursor_u64(in)));
	return NULL;
}

/* Only the newest events are searched, to stay linear: files this old have few. */
static void event_type_apply(struct header *header, struct cursor *in)
{
	uint64_t config = cursor_u64(in);
	size_t count = header->events.count;

	for (size_t i = count - MIN_OF(count, KIB); i < count; i++) {
		struct event *event = header->events.items[i];

		if (!event->name && event->attr.config == config) {
			name_offer(header, event, cursor_padded_text(in, in->left));
			return;
		}
	}
}

static void update_apply(struct header *header, struct cursor *in)
{
	uint64_t kind = cursor_u64(in), id = cursor_u64(in);
	struct event *event = map_get(&header->events_by_id, id);

	if (kind == EVENT_UPDATE_NAME)
		name_offer(header, event, cursor_padded_text(in, in->left));
}

static void feature_apply(struct header *header, uint64_t feature, struct cursor *in, bool settled)
{
	/* A pipe's features end with an empty one, numbered past the last that its writer knew. */
	bool is_marker = !in->left && feature != FEATURE_BRANCH_STACK && feature != FEATURE_STAT;

	if (feature < FEATURE_LIMIT && !is_marker &&
	    !(settled && header->features[feature].present))
		buffer_add(header_set_feature(header, (enum feature)feature), in->at, in->left);
}

/* perf puts the formats after the record, and simpleperf inside it, after their size. */
static void formats_apply(struct header *header, const struct record *record, bool settled)
{
	size_t own_size = load_u16(record->bytes + 6);
	struct cursor in = record_body(record);

	cursor_bytes(&in, own_size < record->size ? own_size - RECORD_HEADER_SIZE : 4);
	feature_apply(header, FEATURE_TRACING_DATA, &in, settled);
}

/* simpleperf opens its events again for a CPU that comes online. */
static struct error *ids_apply(struct header *header, struct cursor *in)
{
	for (uint64_t count = cursor_u64(in); count && in->left >= 16; count--) {
		uint64_t index = cursor_u64(in), id = cursor_u64(in);

		if (index < header->events.count)
			TRY(header_add_id(header, header->events.items[index], id));
	}
	return NULL;
}

struct error *features_apply_record(struct header *header, const struct record *record,
				    bool settled)
{
	struct cursor in = record_body(record);

	switch (record->type) {
	case RECORD_ATTR:
		return attr_apply(header, &in, settled);
	case RECORD_EVENT_TYPE:
		event_type_apply(header, &in);
		break;
	case RECORD_EVENT_UPDATE:
		update_apply(header, &in);
		break;
	case RECORD_FEATURE:
		feature_apply(header, cursor_u64(&in), &in, settled);
		break;
	case RECORD_TRACING_DATA:
	case RECORD_SIMPLEPERF_TRACING_DATA:
		formats_apply(header, record, settled);
		break;
	case RECORD_SIMPLEPERF_EVENT_ID:
		return ids_apply(header, &in);
	case RECORD_AUXTRACE_INFO:
		header->features[FEATURE_AUXTRACE].present |= !settled;
		break;
	case RECORD_BUILD_ID:
		build_id_apply(header, record);
		break;
	default:
		break;
	}
	return NULL;
}
