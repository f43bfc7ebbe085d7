/*
 * perch's own header features, carried among the records, where a pipe or a killed recorder's file
 * has them too. perf stops at a record or a feature that it does not know, but skips the obsolete
 * EVENT_TYPE records, so they travel in those. docs/internals/file-format.md has the layout.
 */
#pragma once

#include "format/header.h"

#define ATTACHMENT_MAGIC "PERCHATT"

static inline bool record_is_attachment(const struct record *record)
{
	return record->type == RECORD_EVENT_TYPE && record->size >= RECORD_HEADER_SIZE + 8 &&
	       !memcmp(record->bytes + RECORD_HEADER_SIZE, ATTACHMENT_MAGIC, 8);
}

/*
 * Adds as many records as `contents` need. Names without any contents say that those of the
 * samples that follow will come late.
 */
void attachment_encode(enum feature feature, struct text contents, struct buffer *out);

/*
 * Gathers the parts of an attachment in `parts`. Once it is whole, names are added to those of the
 * header, and any other feature replaces the header's. True if it says that names will be late.
 */
bool attachment_apply(struct header *header, struct buffer *parts, const struct record *record);
