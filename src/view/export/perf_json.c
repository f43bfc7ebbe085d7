#include "view/export/perf_json.h"

#include "analysis/profile/locations.h"
#include "base/json_writer.h"
#include "base/os/file.h"

static struct error *text_emit(struct perf_json *json, struct text text)
{
	json->size += text.length;
	return file_write(json->fd, json->name, text.data, text.length);
}

static void headers_add(struct json_writer *out, const struct header *header,
			struct reader_layout layout)
{
	static const struct {
		const char *key;
		enum feature feature;
	} texts[] = { { "hostname", FEATURE_HOSTNAME }, { "os-release", FEATURE_OSRELEASE },
		      { "arch", FEATURE_ARCH },         { "cpu-desc", FEATURE_CPUDESC },
		      { "cpuid", FEATURE_CPUID },       { "perf-version", FEATURE_VERSION } };
	struct cursor in = header_feature(header, FEATURE_NRCPUS);
	time_t modified = layout.modified ?: time(NULL);
	struct tm parts = { 0 };
	char date[64];

	gmtime_r(&modified, &parts);
	json_add_number(out, "header-version", 1);
	json_add_text(out, "captured-on",
		      (struct text){ date, strftime(date, sizeof(date), "%FT%TZ", &parts) });
	json_add_number(out, "data-offset", layout.data_offset);
	json_add_number(out, "data-size", layout.data_size);
	json_add_number(out, "feat-offset", layout.data_offset + layout.data_size);
	for (size_t i = 0; i < COUNT_OF(texts); i++)
		json_add_text(out, texts[i].key, header_feature_text(header, texts[i].feature));
	json_add_number(out, "nrcpus-avail", cursor_u32(&in));
	json_add_number(out, "nrcpus-online", cursor_u32(&in));
	in = header_feature(header, FEATURE_CLOCK_DATA);
	if (cursor_u32(&in)) { /* its version */
		json_add_number(out, "clockid", cursor_u32(&in));
		json_add_number(out, "real-time", cursor_u64(&in));
		json_add_number(out, "clock-time", cursor_u64(&in));
	}
	in = header_feature(header, FEATURE_CMDLINE);
	json_open(out, "cmdline", '[');
	for (uint32_t left = cursor_u32(&in); left && in.left; left--)
		json_add_text(out, NULL, feature_text_decode(&in));
	json_close(out, "]");
}

struct error *perf_json_begin(struct perf_json *json, struct reader *reader,
			      struct warnings *warnings)
{
	AUTO_BUFFER struct buffer text = { 0 };
	struct json_writer out = { .out = &text, .colon = ": " };

	json->tracing = tracing_new(reader_header(reader), warnings);
	json_open(&out, NULL, '{');
	json_add_number(&out, "linux-perf-json-version", 1);
	json_break_line(&out);
	json_open(&out, "headers", '{');
	headers_add(&out, reader_header(reader), reader_layout(reader));
	json_close(&out, "}");
	json_break_line(&out);
	json_open(&out, "samples", '[');
	return text_emit(json, buffer_text(&text));
}

static void frame_add(struct json_writer *out, struct frame *frame, uint64_t address)
{
	json_open(out, NULL, '{');
	json_add_format(out, "ip", "\"0x%lx\"", address);
	if (frame_symbol(frame)) {
		json_add_string(out, "symbol", frame_function(frame));
		json_add_string(out, "dso", frame->module->name);
	}
	struct source_chain chain = frame_place(frame);

	if (chain.count && chain.positions[chain.count - 1].file) {
		json_add_string(out, "file", chain.positions[chain.count - 1].file);
		json_add_number(out, "line", chain.positions[chain.count - 1].line);
	}
	json_close(out, "}");
}

/* Each value is a string. A field cannot take the place of one of the sample's own members. */
static void field_add(struct json_writer *out, const struct tracing_field *field,
		      const struct sample *sample)
{
	struct text name = text_of(field->name), bytes = tracing_field_bytes(field, sample);
	uint64_t number = tracing_field_number(field, sample);

	json_add_key(out, name,
		     text_has_word("timestamp pid tid cpu comm callchain", name) ? "_" : "");
	if (field->is_string) {
		json_add_text(out, NULL, bytes);
	} else if (field->is_array || field->is_dynamic || field->size > sizeof(number)) {
		buffer_add_string(json_begin_value(out, NULL), "\"ARRAY[");
		for (size_t i = 0; i < bytes.length; i++)
			buffer_format(out->out, "%s%02x", i ? ", " : "", (uint8_t)bytes.data[i]);
		buffer_add_string(out->out, "]\"");
	} else if (strchr(field->type, '*')) {
		json_add_format(out, NULL, "\"0x%lx\"", number);
	} else {
		json_add_format(out, NULL, field->is_signed ? "\"%ld\"" : "\"%lu\"", number);
	}
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	struct perf_json *json = self;
	const struct stack *stack = worker_stack_uncounted(worker, context, sample);
	const struct tracing_layout *layout =
		json->tracing ? tracing_layout(json->tracing, context->event) : NULL;
	struct json_writer out = { .out = worker->out, .colon = ": ", .needs_comma = true };

	json->samples++;
	json_break_line(&out);
	json_open(&out, NULL, '{');
	json_add_number(&out, "timestamp", sample->time + json->time_offset);
	json_add_signed(&out, "pid", (int32_t)sample->pid);
	json_add_signed(&out, "tid", (int32_t)sample->tid);
	if (sample->cpu != SAMPLE_UNKNOWN)
		json_add_number(&out, "cpu", sample->cpu);
	json_add_string(&out, "comm", context->task.comm);
	json_open(&out, "callchain", '[');
	for (size_t i = 0; i < MIN_OF(stack->count, json->max_stack); i++)
		if (!frame_is_marker(stack->entries[i].frame))
			frame_add(&out, stack->entries[i].frame, stack->entries[i].address);
	if (!stack->count)
		frame_add(&out, worker_leaf(worker, context, sample), sample->ip);
	json_close(&out, "]");
	for (size_t i = 0; layout && sample->raw && i < layout->fields.count; i++)
		field_add(&out, &layout->fields.items[i], sample);
	json_close(&out, "}");
}

/* A worker cannot know which sample is the first, so each starts with a comma. */
static struct error *samples_emit(void *self, struct buffer *out)
{
	struct perf_json *json = self;
	struct text text = text_after(buffer_text(out), !json->has_samples);

	json->has_samples |= out->length > 0;
	return text_emit(json, text);
}

struct sink perf_json_sink(struct perf_json *json)
{
	return (struct sink){ .context = json,
			      .needs = SINK_KERNEL_NAMES,
			      .take_sample = sample_take,
			      .wants_stack = sink_wants_every_stack,
			      .emit = samples_emit };
}

struct error *perf_json_end(struct perf_json *json)
{
	return text_emit(json, text_of("\n]}\n"));
}

void perf_json_free(struct perf_json *json)
{
	if (json->tracing)
		tracing_free(json->tracing);
}
