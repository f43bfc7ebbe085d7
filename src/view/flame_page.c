/* The page carries its profile as deflated JSON in base64, so no name meets the HTML parser. */
#include <libdeflate.h>

#include "analysis/noise.h"
#include "analysis/timeline.h"
#include "view/flame.h"
#include "view/flame_page.h"

#define COMPRESSION_LEVEL 6

/* Every value ends in a comma. This takes the last one back, and closes a list or an object. */
static void json_close(struct buffer *out, const char *ending)
{
	out->length -= out->data[out->length - 1] == ',';
	buffer_add_string(out, ending);
}

static void json_text(struct buffer *out, const char *key, struct text text)
{
	buffer_add_string(out, key);
	buffer_add_json(out, text);
	buffer_add_char(out, ',');
}

static void json_number(struct buffer *out, uint64_t number)
{
	buffer_add_decimal(out, number, 0, 0);
	buffer_add_char(out, ',');
}

/* A list with `value` for each `item` of a vector. Columns deflate far better than rows. */
#define COLUMN_ADD(out, key, item, vector, value)                                                  \
	do {                                                                                       \
		buffer_add_string(out, "\"" key "\":[");                                           \
		vector_each(item, vector)                                                          \
			json_number(out, value);                                                   \
		json_close(out, "],");                                                             \
	} while (0)

static void event_add(const struct event *event, const char *name, uint64_t samples,
		      uint64_t covered, struct buffer *out)
{
	json_text(out, "{\"name\":", text_of(name ?: UNKNOWN_NAME));
	buffer_format(out, "\"isTime\":%d,\"isWall\":%d,\"samples\":%lu,\"covered\":%lu},",
		      event_counts_time(event), event_is_wall(event), samples, covered);
}

/* Where an event is merged from several kinds of core, its part on each follows all the events. */
static int origin_part(const struct profile *profile, const struct origin *origin)
{
	if (!(profile->options.origin_parts & ORIGIN_CORE) ||
	    groups_count_cores(profile->options.groups, profile->header, origin->event) < 2)
		return -1;
	return (int)(profile->events.count + origin->core);
}

static void events_add(const struct profile *profile, struct buffer *out)
{
	const struct header *header = profile->header;
	const struct node *nodes = profile->nodes.items;
	AUTO_VECTOR VECTOR(uint64_t) part_samples = { 0 };

	for (uint32_t i = 0; i < profile->events.count; i++) {
		AUTO_FREE char *name = groups_event_name(profile->options.groups, header, i);

		event_add(header->events.items[i], name, profile->events.items[i].passed.samples,
			  profile->events.items[i].covered.period, out);
	}
	for (uint32_t top = nodes->first_child; top; top = nodes[top].next_sibling) {
		const struct origin *origin = &profile->origins.items[nodes[top].label];

		if (origin_part(profile, origin) < 0)
			continue;
		vector_extend(&part_samples, (size_t)origin->core + 1);
		part_samples.items[origin->core] += nodes[top].weight.samples;
	}
	for (uint32_t i = 0; i < part_samples.count; i++) {
		uint32_t merged = groups_slot(profile->options.groups, i).counted;
		uint64_t samples = part_samples.items[i];

		event_add(header->events.items[i], header->events.items[i]->name, samples,
			  samples ? profile->events.items[merged].covered.period : 0, out);
	}
}

static void caption_add(const struct flame_caption *caption, struct buffer *out)
{
	struct text rest = caption->quality, line;

	json_text(out, "\"title\":", text_of(caption->title));
	buffer_add_string(out, "\"quality\":[");
	while (text_line(&rest, &line))
		json_text(out, "", line);
	json_close(out, "],\"events\":[");
	events_add(caption->profile, out);
	json_close(out, "],");
	buffer_format(out, "\"isDated\":%d,", caption->profile->timeline->tick != 0);
	buffer_format(out, "\"event\":%u,\"oldScale\":%.17g,\"changeColours\":[", caption->event,
		      caption->old_scale);
	for (size_t i = 0; i < COUNT_OF(flame_change_colours); i++)
		json_text(out, "", text_of(flame_change_colours[i]));
	json_close(out, "],");
}

static void names_add(const struct flame *flame, const struct profile *profile, struct buffer *out)
{
	buffer_add_string(out, "\"kinds\":[");
	for (size_t kind = 0; kind < FLAME_KIND_COUNT; kind++) {
		json_text(out, "{\"name\":", text_of(flame_styles[kind].name));
		buffer_add_string(out, "\"colours\":[");
		for (size_t shade = 0; shade < FLAME_SHADES; shade++)
			json_text(out, "", text_of(flame_styles[kind].colours[shade]));
		json_close(out, "]},");
	}
	json_close(out, "],\"functions\":[");
	vector_each(function, &flame->functions) {
		json_text(out, "{\"name\":", text_of(function->name));
		json_text(out, "\"module\":", text_of(function->module));
		buffer_format(out, "\"kind\":%d,\"shade\":%u},", function->kind, function->shade);
	}
	json_close(out, "],\"origins\":[");
	vector_each(origin, &flame->origins) {
		json_text(out, "{\"comm\":", text_of(origin->comm));
		json_text(out, "\"state\":", text_of(state_name(origin->state)));
		buffer_format(out, "\"event\":%u,\"part\":%d,\"tid\":%d,\"timedPeriod\":%.17g},",
			      origin->event, origin_part(profile, origin), (int)origin->tid,
			      noise_timed_period(profile->header, origin));
	}
	json_close(out, "],");
}

/* How many calls return between the node before and this one. */
static uint64_t node_returns(const struct flame *flame, const struct flame_node *node)
{
	uint64_t returns = 0;

	for (ptrdiff_t at = node - flame->nodes.items - 1; at > node->parent; returns++)
		at = flame->nodes.items[at].parent;
	return returns;
}

/* See `Data` in flame/profile.js. */
static void profile_add(const struct flame *flame, const struct flame_caption *caption,
			struct buffer *out)
{
	buffer_format(out, "{\"start\":\"%lu\",\"sliceLength\":%lu,\"sliceCount\":%u,",
		      flame->start, flame->slice_length, flame->slice_count);
	caption_add(caption, out);
	names_add(flame, caption->profile, out);
	COLUMN_ADD(out, "nodeReturns", node, &flame->nodes, node_returns(flame, node));
	COLUMN_ADD(out, "nodeFunctions", node, &flame->nodes, node->function);
	COLUMN_ADD(out, "cellSteps", cell, &flame->cells,
		   cell->node - (cell > flame->cells.items ? cell[-1].node : 0));
	COLUMN_ADD(out, "cellOrigins", cell, &flame->cells, cell->origin);
	COLUMN_ADD(out, "cellOwns", cell, &flame->cells, cell->own);
	COLUMN_ADD(out, "cellSlices", cell, &flame->cells, (uint64_t)(cell->slice - SLICE_NONE));
	COLUMN_ADD(out, "cellSamples", cell, &flame->cells, cell->weight.samples);
	COLUMN_ADD(out, "cellPeriods", cell, &flame->cells, cell->weight.period);
	json_close(out, "}");
}

/* Without padding, which browsers do not need. */
static void base64_add(const uint8_t *bytes, size_t size, struct buffer *out)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

	for (size_t bit = 0; bit < 8 * size; bit += 6) {
		unsigned pair = bytes[bit / 8] << 8 | (bit / 8 + 1 < size ? bytes[bit / 8 + 1] : 0);

		buffer_add_char(out, digits[pair >> (10 - bit % 8) & 63]);
	}
}

void flame_page_format(const struct flame *flame, const struct flame_caption *caption,
		       struct buffer *out)
{
	struct libdeflate_compressor *compressor =
		memory_check(libdeflate_alloc_compressor(COMPRESSION_LEVEL));
	AUTO_BUFFER struct buffer json = { 0 };

	profile_add(flame, caption, &json);
	size_t room = libdeflate_zlib_compress_bound(compressor, json.length);
	AUTO_FREE uint8_t *packed = memory_resize(NULL, room, 1);

	buffer_add_string(out, PAGE_BEFORE_PROFILE);
	base64_add(packed,
		   libdeflate_zlib_compress(compressor, json.data, json.length, packed, room), out);
	buffer_add_string(out, PAGE_AFTER_PROFILE);
	libdeflate_free_compressor(compressor);
}
