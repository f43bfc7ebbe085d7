/* speedscope's own format: a "sampled" profile for each thread. */
#include "config.h"
#include "view/export.h"

static void thread_add(struct export *export, const struct export_thread *thread)
{
	struct buffer *out = &export->out;
	AUTO_FREE char *name =
		string_format("%s %d", thread->origin->comm, (int)thread->origin->tid);

	export_add_text(export, "\n{\"type\":\"sampled\",\"name\":",
			export->profile->options.origin_parts & ORIGIN_TID ? name :
									     thread->origin->comm);
	export_add_text(export, ",\"unit\":", export->is_time ? "nanoseconds" : "none");
	export_add_number(export, ",\"startValue\":0,\"endValue\":", thread->weight);
	buffer_add_string(out, ",\"samples\":[");
	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		export_stack(export, sample);
		buffer_add_string(out, sample == thread->first ? "" : ",");
		vector_each(place, &export->stack)
			export_add_number(export, place == export->stack.items ? "[" : ",",
					  export_function(export, *place));
		buffer_add_char(out, ']');
	}
	for (const struct moment *sample = thread->first; sample < thread->end; sample++)
		export_add_number(export, sample == thread->first ? "],\"weights\":[" : ",",
				  export_weight(export, sample->weight));
	buffer_add_string(out, "]}");
}

void speedscope_format(struct export *export)
{
	struct buffer *out = &export->out;
	size_t heaviest = 0;

	export_sort(export);
	export_add_text(export,
			"{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
			"\"exporter\":\"perch@" PERCH_VERSION "\",\"name\":",
			export->options->title);
	buffer_add_char(out, ',');
	losses_format_json(export->options->quality, out);
	buffer_add_string(out, ",\"profiles\":[");
	for (size_t i = 0; i < export->threads.count; i++) {
		buffer_add_string(out, i ? "," : "");
		thread_add(export, &export->threads.items[i]);
		if (export->threads.items[i].weight > export->threads.items[heaviest].weight)
			heaviest = i;
	}
	export_add_number(export, "],\n\"activeProfileIndex\":", heaviest);
	buffer_add_string(out, ",\"shared\":{\"frames\":[");
	vector_each(function, &export->functions) {
		buffer_add_string(out, function == export->functions.items ? "" : ",");
		export_add_text(export, "\n{\"name\":", function->name);
		if (function->module)
			export_add_text(export, ",\"file\":", function->module->name);
		buffer_add_char(out, '}');
	}
	buffer_add_string(out, "]}}\n");
}
