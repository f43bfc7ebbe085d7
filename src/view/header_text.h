/* What `report --header` shows of a recording, in perf's layout. All of it is printable. */
#pragma once

#include "format/io/reader.h"

/* Without `full`, the long features are only named. */
void header_format(const struct header *header, struct reader_layout layout, bool full,
		   struct buffer *out);

/* Adds "NAME{first,second}" for a group, and the name of an event that is in none. */
void group_format(const struct header *header, const struct event *leader, struct buffer *out);
