/* Records as text, in perf's layout. All of it is printable. */
#pragma once

#include "format/sample.h"

/*
 * In a template, "%" takes the next field: a size in bytes and then d (signed), u, x, X (with "0x")
 * or _ (not shown); or s for a string, and t for one after its size, as in a header's features.
 */
void template_format(const char *template, struct cursor *in, struct buffer *out);

/*
 * Adds "PERF_RECORD_COMM: ls:12/12" and the like, with its new line, for any record that is no
 * sample. A few kinds take several lines.
 */
void record_format_line(const struct record *record, struct buffer *out);

/* Adds all that `report -D` shows of a record at `position`: its bytes, and then its fields. */
void record_format_dump(const struct header *header, const struct record *record, uint64_t position,
			struct buffer *out);
