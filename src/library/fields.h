/*
 * The fields of tracepoints, for libperch. The commands leave the formats to libtraceevent, which
 * must first try them in a child process. The library may start none, and reads the lines that
 * declare fields by itself.
 */
#pragma once

#include <perch.h>

#include "format/sample.h"

/* Zeroed, it is empty. */
struct field_reader {
	struct map formats; /* by event */
	struct arena names;
	struct arena values; /* free it when the samples that were filled are gone */
};

/* Sets the `fields` of a sample, if its event is a tracepoint with a format. */
void fields_read(struct field_reader *reader, const struct header *header,
		 const struct event *event, const struct sample *sample, struct perch_sample *out);
void field_reader_free(struct field_reader *reader);
