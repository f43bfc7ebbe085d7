#include "format/attachment.h"

#define PART_SIZE (60 * KIB)
/* Newer versions of perf complain of a smaller EVENT_TYPE record. */
#define RECORD_SIZE_LEAST ((size_t)80)

void attachment_encode(enum feature feature, struct text contents, struct buffer *out)
{
	for (size_t offset = 0; !offset || offset < contents.length; offset += PART_SIZE) {
		size_t start = record_begin(out, RECORD_EVENT_TYPE, 0);
		size_t size = MIN_OF(contents.length - offset, PART_SIZE);

		buffer_add_string(out, ATTACHMENT_MAGIC);
		buffer_add_u32(out, feature);
		buffer_add_u32(out, (uint32_t)contents.length);
		buffer_add_u32(out, (uint32_t)offset);
		buffer_add_u32(out, (uint32_t)size);
		buffer_add(out, contents.data + offset, size);
		size = out->length - start;
		buffer_fill(out, 0, MAX_OF(align_up(size, 8), RECORD_SIZE_LEAST) - size);
		record_end(out, start);
	}
}

bool attachment_apply(struct header *header, struct buffer *parts, const struct record *record)
{
	struct cursor in = record_body(record);

	cursor_bytes(&in, strlen(ATTACHMENT_MAGIC));
	uint32_t feature = cursor_u32(&in), total = cursor_u32(&in), offset = cursor_u32(&in);
	struct cursor part = cursor_part(&in, cursor_u32(&in));

	if (!offset)
		parts->length = 0;
	if (in.overrun || offset != parts->length || feature < FEATURE_PERCH_NAMES ||
	    feature >= FEATURE_LIMIT)
		return false;
	buffer_add(parts, part.at, part.left);
	if (parts->length != total || !total)
		return !total && feature == FEATURE_PERCH_NAMES;
	if (feature != FEATURE_PERCH_NAMES || !header->features[feature].present)
		header_set_feature(header, (enum feature)feature);
	buffer_add_text(&header->features[feature].contents, buffer_text(parts));
	parts->length = 0;
	return false;
}
