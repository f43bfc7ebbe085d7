/* speedscope's own format: a "sampled" profile for each thread. */
#include "config.h"
#include "view/export/export.h"

static void thread_add(struct export *export, const struct export_thread *thread)
{
	struct json_writer *json = &export->json;
	AUTO_FREE char *name = string_format("%s %d", thread->key->comm, (int)thread->key->tid);

	json_break_line(json);
	json_open(json, NULL, '{');
	json_add_string(json, "type", "sampled");
	json_add_string(json, "name",
			export->profile->options.key_parts & KEY_TID ? name : thread->key->comm);
	json_add_string(json, "unit", export->is_time ? "nanoseconds" : "none");
	json_add_number(json, "startValue", 0);
	json_add_number(json, "endValue", thread->weight);
	json_open(json, "samples", '[');
	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		export_stack(export, sample);
		json_open(json, NULL, '[');
		vector_each(location, &export->stack)
			json_add_number(json, NULL, export_function(export, *location));
		json_close(json, "]");
		export_flush(export);
	}
	json_close(json, "]");
	json_open(json, "weights", '[');
	for (const struct moment *sample = thread->first; sample < thread->end; sample++) {
		json_add_number(json, NULL, export_weight(export, sample->weight));
		export_flush(export);
	}
	json_close(json, "]}");
}

void speedscope_format(struct export *export)
{
	struct json_writer *json = &export->json;
	size_t heaviest = 0;

	export_sort(export);
	json_open(json, NULL, '{');
	json_add_string(json, "$schema", "https://www.speedscope.app/file-format-schema.json");
	json_add_string(json, "exporter", "perch@" PERCH_VERSION);
	json_add_string(json, "name", export->options->title);
	losses_format_json(export->options->quality, json);
	json_open(json, "profiles", '[');
	for (size_t i = 0; i < export->threads.count; i++) {
		thread_add(export, &export->threads.items[i]);
		if (export->threads.items[i].weight > export->threads.items[heaviest].weight)
			heaviest = i;
	}
	json_close(json, "]");
	json_break_line(json);
	json_add_number(json, "activeProfileIndex", heaviest);
	json_open(json, "shared", '{');
	json_open(json, "frames", '[');
	vector_each(function, &export->functions) {
		json_break_line(json);
		json_open(json, NULL, '{');
		json_add_string(json, "name", function->name);
		if (function->origin)
			json_add_string(json, "file", function->origin);
		json_close(json, "}");
		export_flush(export);
	}
	json_close(json, "]}}\n");
}
