#include "format/io/layout.h"

#include <byteswap.h>

#include "base/os/file.h"
#include "format/io/features.h"
#include "format/io/swap.h"

#define ATTR_SIZE_LIMIT 4096
#define EVENT_TYPE_SIZE 72
/* No file has this much before its records, or in its features. */
#define DESCRIPTION_SIZE_LIMIT (1024 * MIB)

struct layout {
	struct stream *stream;
	struct header *header;
	struct file_header fields;
	uint64_t file_size;
	/* Sections could overlap, and so claim far more memory than the file has bytes. */
	uint64_t unclaimed;
};

struct error *layout_identify(struct stream *stream, const uint8_t *start, size_t size,
			      bool *is_pipe_format)
{
	static const char magics[][8] = { "PERFILE2", "2ELIFREP", "PERFFILE", "ELIFFREP" };
	bool known = false;

	if (!size)
		return error_new("%s is empty; make a recording with 'perch record'", stream->name);
	for (size_t i = 0; i < COUNT_OF(magics); i++)
		known |= !memcmp(start, magics[i], MIN_OF(size, sizeof(magics[i])));
	if (!known)
		return error_new("%s is not a perf.data recording; name one, or make one "
				 "with 'perch record'",
				 stream->name);
	if (size < PIPE_HEADER_SIZE)
		return error_new("%s is cut short inside its header; record again", stream->name);
	uint64_t header_size = load_u64(start + 8);

	/* The oldest magic number reads the same in both byte orders, but a small size does not. */
	stream->is_swapped = start[0] != 'P' || (start[7] == 'E' && header_size > UINT32_MAX);
	stream->header->was_big_endian = stream->is_swapped;
	*is_pipe_format =
		(stream->is_swapped ? bswap_64(header_size) : header_size) == PIPE_HEADER_SIZE;
	return NULL;
}

static uint64_t word_decode(const struct layout *layout, struct cursor *in)
{
	uint64_t word = cursor_u64(in);

	return layout->stream->is_swapped ? bswap_64(word) : word;
}

static struct file_section section_decode(const struct layout *layout, struct cursor *in)
{
	uint64_t offset = word_decode(layout, in);

	return (struct file_section){ offset, word_decode(layout, in) };
}

static bool section_fits(const struct layout *layout, struct file_section section)
{
	return !section.size ||
	       (section.offset <= layout->file_size &&
		section.size <= MIN_OF(layout->file_size - section.offset, layout->unclaimed));
}

/* Reads into `out`, and gives a cursor on it that has overrun if the section is out of bounds. */
static struct error *section_read(struct layout *layout, struct file_section section,
				  struct buffer *out, struct cursor *in)
{
	*in = (struct cursor){ .overrun = true };
	out->length = 0;
	if (!section_fits(layout, section))
		return NULL;
	layout->unclaimed -= section.size;
	TRY(file_read_at(layout->stream->fd, layout->stream->name, section.offset,
			 buffer_room(out, section.size), section.size));
	out->length = section.size;
	*in = cursor_of(out->data, out->length);
	return NULL;
}

static struct error *layout_refuse(const struct layout *layout, const char *cause)
{
	return error_new("%s cannot be read: %s; copy or record it again", layout->stream->name,
			 cause);
}

static struct error *fields_read(struct layout *layout)
{
	struct file_header *fields = &layout->fields;
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in;

	TRY(section_read(layout,
			 (struct file_section){ 0, MIN_OF(sizeof(*fields), layout->file_size) },
			 &bytes, &in));
	cursor_bytes(&in, sizeof(fields->magic));
	fields->size = word_decode(layout, &in);
	fields->attr_size = word_decode(layout, &in);
	fields->attrs = section_decode(layout, &in);
	fields->data = section_decode(layout, &in);
	fields->event_types = section_decode(layout, &in);
	if (fields->size == offsetof(struct file_header, features) && !in.overrun)
		return NULL;
	for (size_t i = 0; i < COUNT_OF(fields->features); i++)
		fields->features[i] = word_decode(layout, &in);
	if (in.overrun)
		return layout_refuse(layout, "it is cut short inside its header");
	/* A 32-bit machine stores the bitmap in halves. Every recorder sets some low bits. */
	if (layout->stream->is_swapped && !(fields->features[0] >> FEATURE_HOSTNAME & 1) &&
	    fields->features[0] >> 32 > (uint32_t)fields->features[0])
		for (size_t i = 0; i < COUNT_OF(fields->features); i++)
			fields->features[i] = fields->features[i] << 32 | fields->features[i] >> 32;
	return NULL;
}

static struct error *event_read(struct layout *layout, uint8_t *entry)
{
	size_t attr_size = layout->fields.attr_size - sizeof(struct file_section);
	struct cursor in = cursor_of(entry, layout->fields.attr_size), ids;
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct event_attr attr;
	struct event *event;

	if (layout->stream->is_swapped)
		swap_attr(entry, attr_size);
	event_attr_decode(&in, attr_size, &attr);
	TRY(header_add_event(layout->header, &attr, &event));
	TRY(section_read(layout, section_decode(layout, &in), &bytes, &ids));
	while (ids.left >= sizeof(uint64_t))
		TRY(header_add_id(layout->header, event, word_decode(layout, &ids)));
	return NULL;
}

static struct error *events_read(struct layout *layout)
{
	uint64_t size = layout->fields.attr_size;
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in;

	if (size < PERF_ATTR_SIZE_VER0 + sizeof(struct file_section) || size > ATTR_SIZE_LIMIT)
		return layout_refuse(layout, "its header gives an impossible size for events");
	TRY(section_read(layout, layout->fields.attrs, &bytes, &in));
	/* A recording of the scheduler's counters has no events. */
	if (!layout->fields.attrs.size && layout->fields.features[0] >> FEATURE_CPU_DOMAIN_INFO & 1)
		return NULL;
	if (in.left < size)
		return layout_refuse(layout, "its list of events is missing or cut short");
	for (size_t at = 0; at + size <= bytes.length; at += size)
		TRY(error_prefix(event_read(layout, (uint8_t *)bytes.data + at), "%s",
				 layout->stream->name));
	return NULL;
}

static struct error *records_apply(struct layout *layout, struct cursor in)
{
	for (struct record record; record_next(&in, &record);)
		TRY(features_apply_record(layout->header, &record, false));
	return NULL;
}

/* Old files name their events in a section whose entries are the bodies of EVENT_TYPE records. */
static struct error *event_types_read(struct layout *layout)
{
	AUTO_BUFFER struct buffer bytes = { 0 };
	AUTO_BUFFER struct buffer records = { 0 };
	struct cursor in;

	TRY(section_read(layout, layout->fields.event_types, &bytes, &in));
	while (in.left >= EVENT_TYPE_SIZE) {
		size_t start = record_begin(&records, RECORD_EVENT_TYPE, 0);

		buffer_add_u64(&records, word_decode(layout, &in));
		buffer_add(&records, cursor_bytes(&in, EVENT_TYPE_SIZE - 8), EVENT_TYPE_SIZE - 8);
		record_end(&records, start);
	}
	return records_apply(layout, cursor_of(records.data, records.length));
}

/* Finds the preamble that perch writes before the data. Its size is 0 if there is none. */
static struct error *preamble_find(struct layout *layout, struct file_section *preamble,
				   bool *found)
{
	struct file_section footer = { layout->fields.data.offset - 16, 16 };
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in;

	TRY(section_read(layout, footer, &bytes, &in));
	uint64_t size = cursor_u64(&in);

	*found = !layout->stream->is_swapped && text_is(cursor_padded_text(&in, 8), PREAMBLE_MAGIC);
	*preamble = (struct file_section){ footer.offset - size, *found ? size : 0 };
	return NULL;
}

static struct error *features_read(struct layout *layout)
{
	const struct file_header *fields = &layout->fields;
	struct file_section entry = { fields->data.offset + fields->data.size,
				      sizeof(struct file_section) };
	AUTO_BUFFER struct buffer bytes = { 0 };

	for (unsigned feature = 0; feature < FEATURE_LIMIT; feature++) {
		struct cursor in;

		if (!(fields->features[feature / 64] >> feature % 64 & 1))
			continue;
		TRY(section_read(layout, entry, &bytes, &in));
		entry.offset += entry.size;
		struct file_section section = section_decode(layout, &in);

		if (in.overrun || !section_fits(layout, section)) {
			layout->stream->losses.features++;
			continue;
		}
		struct buffer *contents = header_set_feature(layout->header, feature);

		TRY(section_read(layout, section, contents, &in));
		if (layout->stream->is_swapped)
			swap_feature(layout->header, feature, (uint8_t *)contents->data,
				     contents->length);
	}
	return NULL;
}

/* The table of features lies where the header says that the records end, unless that is wrong. */
static struct error *table_check(struct layout *layout, bool *is_there)
{
	const struct file_header *fields = &layout->fields;
	uint64_t start = fields->data.offset + fields->data.size;
	uint64_t size =
		sizeof(struct file_section) * (size_t)__builtin_popcountll(fields->features[0]);
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct cursor in;
	int votes = 0;

	TRY(section_read(layout, (struct file_section){ start, size }, &bytes, &in));
	while (in.left) {
		struct file_section section = section_decode(layout, &in);

		if (section.offset - start >= DESCRIPTION_SIZE_LIMIT ||
		    section.size >= DESCRIPTION_SIZE_LIMIT)
			votes--;
		else if (section.size)
			votes++;
	}
	*is_there = votes >= 0;
	return NULL;
}

/* Says how far the records go, and reads the features that follow them if the file has any. */
static struct error *data_measure(struct layout *layout, bool has_preamble)
{
	const struct file_header *fields = &layout->fields;
	struct stream *stream = layout->stream;
	bool has_features = fields->features[0], is_sound;

	TRY(table_check(layout, &is_sound));
	is_sound &= fields->data.offset < layout->file_size + DESCRIPTION_SIZE_LIMIT;
	is_sound |= !fields->data.size;
	stream->offset = MIN_OF(fields->data.offset, layout->file_size);
	/* A preamble confirms the offset. Otherwise, records usually follow the attributes. */
	if (!is_sound && !has_preamble)
		stream->offset = MIN_OF(stream->offset, fields->attrs.offset + fields->attrs.size);
	stream->size = layout->file_size - stream->offset;
	if (!is_sound) {
		stream->unfinished = "has lost the place of its header features, which are missing";
	} else if (has_preamble ? !has_features : !fields->data.size) {
		stream->unfinished =
			"was not finished by its recorder, so the last moments and the "
			"closing header features are missing";
	} else if (fields->data.size > stream->size) {
		stream->is_cut = true;
		stream->unfinished = "is cut short, so its later records and the closing header "
				     "features are missing";
	} else {
		stream->size = fields->data.size;
		TRY(features_read(layout));
	}
	return NULL;
}

struct error *layout_read(struct stream *stream, uint64_t file_size)
{
	struct layout layout = { stream, stream->header, .file_size = file_size, 2 * file_size };
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct file_section preamble;
	bool has_preamble;
	struct cursor in;

	TRY(fields_read(&layout));
	TRY(events_read(&layout));
	TRY(event_types_read(&layout));
	TRY(preamble_find(&layout, &preamble, &has_preamble));
	TRY(section_read(&layout, preamble, &bytes, &in));
	TRY(records_apply(&layout, in));
	return data_measure(&layout, has_preamble);
}
