/* Prints what a recording holds, without following its tasks: shared by report and script. */
#pragma once

#include "format/reader.h"

/* --header, and with `full` -I. It reads no records. */
MUST_USE struct error *inspect_header(struct reader *reader, bool full);

/* These two read every record. -D shows each in its stored order, and then what --stats does. */
MUST_USE struct error *inspect_dump(struct reader *reader);
MUST_USE struct error *inspect_stats(struct reader *reader);
