/* Copies the records of a recording to a writer, whose header stands for those that describe it. */
#pragma once

#include "format/io/reader.h"
#include "format/io/writer.h"

struct copy {
	struct reader *reader;
	struct writer *writer;
	bool is_pipe;
	size_t names_size; /* how much of the input's names the output has */
	bool is_settled; /* the records that the writer's own header replaces are over */
};

/* Passes on a record, unless the output's header stands for it. */
MUST_USE struct error *copy_add(struct copy *copy, const struct record *record);

/* Reads and passes on, in their stored order, all the records that `keeps` accepts, if given. */
MUST_USE struct error *copy_all(struct copy *copy,
				bool (*keeps)(void *context, const struct record *record),
				void *context);
