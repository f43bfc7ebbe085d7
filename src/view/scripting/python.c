#include "view/scripting/python.h"

#include "analysis/report/source_cache.h"
#include "format/tracepoint/signatures.h"
#include "view/scripting/interpreter.h"
#include "view/scripting/messages.h"
#include "view/scripting/sample_view.h"

#define SOURCE_LINE_LIMIT 4096

struct python {
	const struct python_options *options;
	struct interpreter interpreter;
	struct messages messages;
	char *itrace_letters;
	struct source_cache sources;
	struct signatures *signatures;
};

/* Most questions are about a place: "MODULE OFFSET LENGTH". */
struct code_place {
	struct module *module;
	uint64_t offset, length;
};

static uint64_t number_take(struct text *rest)
{
	struct text word;
	uint64_t number;

	return text_word(rest, &word) && text_number(word, 10, &number) ? number : UINT64_MAX;
}

static struct code_place place_take(const struct python *python, struct text rest)
{
	struct code_place place = { messages_module(&python->messages, number_take(&rest)) };

	place.offset = number_take(&rest);
	place.length = number_take(&rest);
	return place;
}

static void instruction_answer(struct python *python, struct text rest, struct buffer *out)
{
	struct code_place place = place_take(python, rest);
	struct code code = instruction_bytes(place.module, place.offset, place.length);

	pickle_bytes(out, code.bytes, code.size);
}

static void source_answer(struct python *python, struct text rest, struct buffer *out)
{
	struct code_place place = place_take(python, rest);
	struct source_position position = position_find(place.module, place.offset);
	struct text line = { 0 };

	if (position.file) {
		struct rights rights = module_source_rights(place.module);

		line = source_text_line(
			source_cache_get(&python->sources, &rights, position.file, NULL, 0),
			position.line);
		line.length = MIN_OF(line.length, SOURCE_LINE_LIMIT);
	}
	pickle_open(out);
	pickle_string(out, position.file);
	pickle_unsigned(out, position.file ? position.line : 0);
	if (line.data)
		pickle_text(out, line);
	else
		pickle_none(out);
	pickle_close(out);
}

static void syscall_answer(struct python *python, struct text rest, struct buffer *out)
{
	if (!python->signatures)
		python->signatures =
			signatures_new(header_feature_text(python->messages.header, FEATURE_ARCH));
	const struct constant_set *all = python->signatures->syscalls[python->signatures->is_32bit];
	const struct constant *call = all ? constant_of_value(all, number_take(&rest)) : NULL;

	pickle_string(out, call ? call->name : NULL);
}

static void itrace_answer(struct python *python, struct text rest, struct buffer *out)
{
	pickle_signed(out, python->itrace_letters != NULL);
	python->itrace_letters = python->itrace_letters ?: text_copy(rest);
}

static void config_answer(struct python *python, struct text rest, struct buffer *out)
{
	pickle_string(out, python->options->variable_find(python->options->config, rest));
}

static void question_answer(void *context, struct text question, struct buffer *out)
{
	static const struct {
		const char *word;
		void (*answer)(struct python *python, struct text rest, struct buffer *out);
	} kinds[] = {
		{ "instruction", instruction_answer }, { "source", source_answer },
		{ "syscall", syscall_answer },         { "itrace", itrace_answer },
		{ "config", config_answer },
	};
	struct text word = { 0 };

	text_split(&question, ' ', &word);
	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		if (text_is(word, kinds[i].word)) {
			kinds[i].answer(context, question, out);
			return;
		}
	}
	pickle_none(out);
}

struct error *python_start(const struct python_options *options, const struct header *header,
			   struct python **out)
{
	struct python *python = *out = NEW(struct python);

	python->options = options;
	python->interpreter = (struct interpreter){ .answer = question_answer, .context = python };
	python->messages = (struct messages){ .header = header,
					      .warnings = options->warnings,
					      .inlines = options->inlines,
					      .max_stack = options->max_stack };
	messages_prepare(&python->messages);
	TRY(interpreter_start(&python->interpreter, options->words, options->shares_input));
	interpreter_wait(&python->interpreter);
	return NULL;
}

bool python_is_running(const struct python *python)
{
	return !python->interpreter.has_gone;
}

const char *python_itrace_letters(const struct python *python)
{
	return python->itrace_letters;
}

static void sample_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	messages_add_sample(&((struct python *)self)->messages, worker, context, sample);
}

static void record_take(void *self, struct worker *worker, const struct sample_context *context,
			const struct sample *sample)
{
	(void)self;
	messages_add_record(worker, context, sample);
}

static struct error *running_check(bool is_running)
{
	return is_running ? NULL : error_new("the script has ended");
}

static struct error *batch_emit(void *self, struct buffer *out)
{
	return running_check(interpreter_send(&((struct python *)self)->interpreter, out));
}

/* While perch waits for its source, it could not answer the script's questions. */
static struct error *script_await(void *self)
{
	return running_check(interpreter_wait(&((struct python *)self)->interpreter));
}

/* The script is much the slower half, so one worker keeps it busy. */
struct sink python_sink(struct python *python)
{
	return (struct sink){ .context = python,
			      .needs = SINK_ONE_WORKER | SINK_DATA_MAPS,
			      .take_sample = sample_take,
			      .take_record = record_take,
			      .wants_stack = sink_wants_every_stack,
			      .emit = batch_emit,
			      .pause = script_await };
}

int python_finish(struct python *python, bool is_whole)
{
	AUTO_BUFFER struct buffer out = { 0 };

	if (is_whole) {
		message_open(&out, "end");
		pickle_close(&out);
		interpreter_send(&python->interpreter, &out);
	}
	int status = interpreter_finish(&python->interpreter);

	messages_free(&python->messages);
	source_cache_free(&python->sources);
	if (python->signatures)
		signatures_free(python->signatures);
	free(python->itrace_letters);
	free(python);
	return status;
}
