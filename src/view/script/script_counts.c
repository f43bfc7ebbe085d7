#include "view/script/script_counts.h"

#include "analysis/stat/stat_reader.h"
#include "view/spool.h"

struct error *script_print_counts(struct reader *reader, struct warnings *warnings)
{
	AUTO_STAT_READER struct stat_reader counts = { .reader = reader, .warnings = warnings };
	AUTO_BUFFER struct buffer out = { 0 };

	TRY(stat_reader_start(&counts));
	buffer_format(&out, "%3s %8s %15s %15s %15s %15s EVENT\n", "CPU", "THREAD", "VAL", "ENA",
		      "RUN", "TIME");
	while (counts.has_round) {
		vector_each(each, &counts.readings) {
			buffer_format(&out, "%3d %8d %15lu %15lu %15lu %15lu ", each->cpu,
				      each->tid, each->value.count, each->value.enabled,
				      each->value.running, counts.time);
			buffer_add_printable(&out, text_of(each->event->name));
			buffer_add_char(&out, '\n');
		}
		TRY(spool_print(&out));
		TRY(stat_reader_next(&counts));
	}
	return NULL;
}
