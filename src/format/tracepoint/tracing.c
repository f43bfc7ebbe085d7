#include "format/tracepoint/tracing.h"

#include "base/os/lock.h"
#include "format/tracepoint/tracing_trial.h"

/* libtraceevent keeps the state of its parser in globals. Printing needs only the handle. */
static pthread_mutex_t parser_lock = PTHREAD_MUTEX_INITIALIZER;

struct tracing {
	struct tep_handle *parser;
	struct map events; /* from a tracepoint's id to its struct tep_event, or to NULL */
	struct map layouts; /* from the same to its struct tracing_layout */
	struct arena arena;
	struct trace_seq text;
	uint8_t *room; /* zeros, between samples */
	bool is_raw;
	tracing_namer *namer;
	void *namer_context;
} DESIGNATED;

static char *function_resolve(void *context, unsigned long long *address, char **module)
{
	const struct tracing *tracing = context;
	uint64_t start = *address;
	const char *name =
		tracing->namer ? tracing->namer(tracing->namer_context, *address, &start) : NULL;

	*address = start;
	*module = NULL;
	return (char *)name;
}

/* Lines such as `0xffffffff8200 : "Start context switch"`. */
static void kernel_strings_register(struct tep_handle *parser, struct text rest)
{
	for (struct text line, word; text_line(&rest, &line);) {
		uint64_t address;

		if (!text_split(&line, ':', &word) || !text_number(text_trim(word), 16, &address))
			continue;
		AUTO_FREE char *string = text_copy(text_trim(line));

		if (strlen(string) >= 4) /* the library looks that far back from the end */
			tep_register_print_string(parser, string, address);
	}
}

static void layout_add(struct tracing *tracing, const struct tracepoint_format *format,
		       const struct tep_event *event)
{
	struct tracing_layout *layout = ARENA_NEW(&tracing->arena, struct tracing_layout);

	layout->system = arena_string(&tracing->arena, format->system);
	layout->name = arena_string(&tracing->arena, format->name);
	for (const struct tep_format_field *field = event->format.fields; field;
	     field = field->next)
		vector_push(&layout->fields,
			    (struct tracing_field){ field->name, field->type,
						    (uint32_t)field->offset, (uint32_t)field->size,
						    field->flags & TEP_FIELD_IS_SIGNED,
						    field->flags & TEP_FIELD_IS_ARRAY,
						    field->flags & TEP_FIELD_IS_STRING,
						    field->flags & TEP_FIELD_IS_DYNAMIC,
						    field->flags & TEP_FIELD_IS_RELATIVE,
						    tep_is_file_bigendian(tracing->parser) });
	map_insert(&tracing->layouts, format->id)->pointer = layout;
}

static void formats_load(struct tracing *tracing, const struct header *header,
			 const struct tracing_data *data, struct warnings *warnings)
{
	AUTO_VECTOR VECTOR(struct format_trial) trials = { 0 };

	vector_each(event, &header->events) {
		const struct tracepoint_format *format = tracing_data_find(data, *event);

		if (format && !map_find(&tracing->events, format->id)) {
			map_insert(&tracing->events, format->id);
			vector_push(&trials, (struct format_trial){ format });
		}
	}
	AUTO_LOCK(&parser_lock);
	tep_set_loglevel(TEP_LOG_NONE);
	formats_try(tracing->parser, trials.items, trials.count);
	vector_each(trial, &trials) {
		if (trial->use == FORMAT_UNUSABLE) {
			warnings_add(warnings,
				     "the format of tracepoint %.*s is damaged, so its fields are "
				     "not shown",
				     TEXT_ARGS(trial->format->name));
			continue;
		}
		struct tep_event *event = format_parse(tracing->parser, trial->format, trial->use);

		if (event && trial->use == FORMAT_FIELDS)
			event->flags |= TEP_EVENT_FL_PRINTRAW;
		map_insert(&tracing->events, trial->format->id)->pointer = event;
		if (event)
			layout_add(tracing, trial->format, event);
	}
}

struct tracing *tracing_new(const struct header *header, struct warnings *warnings)
{
	struct tracing *tracing = NULL;
	struct tracing_data data;

	tracing_data_decode(header, &data); /* features_decode() tells of damage */
	if (data.formats.count) {
		tracing = NEW(struct tracing);
		tracing->parser = memory_check(tep_alloc());
		tracing->room = memory_new(TRACING_SAMPLE_ROOM, 1);
		trace_seq_init(&tracing->text);
		tep_set_file_bigendian(tracing->parser,
				       data.is_big_endian ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
		tep_set_long_size(tracing->parser, data.long_size);
		tep_set_flag(tracing->parser, TEP_NSEC_OUTPUT);
		tep_set_function_resolver(tracing->parser, function_resolve, tracing);
		kernel_strings_register(tracing->parser, data.kernel_strings);
		formats_load(tracing, header, &data, warnings);
	}
	tracing_data_free(&data);
	return tracing;
}

void tracing_free(struct tracing *tracing)
{
	if (!tracing)
		return;
	tep_free(tracing->parser);
	trace_seq_destroy(&tracing->text);
	map_free(&tracing->events);
	vector_each(entry, &tracing->layouts.entries)
		vector_free(&((struct tracing_layout *)entry->pointer)->fields);
	map_free(&tracing->layouts);
	arena_free(&tracing->arena);
	free(tracing->room);
	free(tracing);
}

static struct tep_event *format_find(const struct tracing *tracing, const struct event *event)
{
	if (!tracing || event->attr.type != PERF_TYPE_TRACEPOINT)
		return NULL;
	return map_get(&tracing->events, event->attr.config);
}

/* The library takes a field of size 0 to reach to the sample's end, even if that lies before it. */
static int size_extend(int size, const struct tep_format_field *field)
{
	for (; field; field = field->next)
		if (!field->size)
			size = MAX_OF(size, field->offset);
	return size;
}

void tracing_show_raw(struct tracing *tracing)
{
	tracing->is_raw = true;
}

void tracing_format(struct tracing *tracing, const struct event *event, const struct sample *sample,
		    tracing_namer *namer, void *context, struct buffer *out)
{
	struct tep_event *format = format_find(tracing, event);

	if (!format || !sample->raw_size)
		return;
	size_t size = MIN_OF(sample->raw_size, RECORD_SIZE_LIMIT);
	struct tep_record record = { .data = memcpy(tracing->room, sample->raw, size),
				     .size = (int)size };
	bool has_text = !tracing->is_raw && !(format->flags & TEP_EVENT_FL_PRINTRAW) &&
			tep_find_event_by_record(tracing->parser, &record) == format;

	record.size = size_extend(record.size, format->format.common_fields);
	record.size = size_extend(record.size, format->format.fields);
	tracing->namer = namer;
	tracing->namer_context = context;
	trace_seq_reset(&tracing->text);
	if (has_text)
		tep_print_event(tracing->parser, &tracing->text, &record, "%s", TEP_PRINT_INFO);
	else
		tep_print_fields(&tracing->text, record.data, record.size, format);
	memset(tracing->room, 0, size);
	struct text text = { tracing->text.buffer, tracing->text.len };

	/* Each field comes after a space, and some formats end their line themselves. */
	text = text_after(text, !has_text);
	text.length -= text_ends(text, "\n");
	buffer_add_printable(out, text);
}

bool tracing_format_field_names(const struct tracing *tracing, const struct event *event,
				struct buffer *out)
{
	const struct tep_event *format = format_find(tracing, event);

	if (!format)
		return false;
	for (const struct tep_format_field *field = format->format.fields; field;
	     field = field->next) {
		buffer_add_printable(out, text_of(field->name));
		buffer_add_string(out, field->next ? "," : "");
	}
	return true;
}

// NOLINTBEGIN(misc-no-recursion): the format's trial has gone as deep

/* The first field that an expression uses, or NULL. */
static const char *argument_field(const struct tep_print_arg *argument)
{
	if (argument->type == TEP_PRINT_OP)
		return argument_field(argument->op.left) ?: argument_field(argument->op.right);
	if (argument->type == TEP_PRINT_TYPE)
		return argument_field(argument->typecast.item);
	return argument->type == TEP_PRINT_FIELD ? argument->field.name : NULL;
}

static void names_add(const struct tep_print_arg *argument, tracing_names *out)
{
	bool is_flags = argument->type == TEP_PRINT_FLAGS;

	if (argument->type == TEP_PRINT_OP) {
		names_add(argument->op.left, out);
		names_add(argument->op.right, out);
	} else if (argument->type == TEP_PRINT_TYPE) {
		names_add(argument->typecast.item, out);
	}
	if (!is_flags && argument->type != TEP_PRINT_SYMBOL)
		return;
	const char *field =
		argument_field(is_flags ? argument->flags.field : argument->symbol.field);

	for (const struct tep_print_flag_sym *each = is_flags ? argument->flags.flags :
								argument->symbol.symbols;
	     field && each; each = each->next) {
		char *end;
		uint64_t value = strtoull(each->value, &end, 0);

		if (!*end)
			vector_push(out,
				    (struct tracing_name){
					    field, each->str,
					    is_flags ? argument->flags.delim ?: "" : NULL, value });
	}
}

// NOLINTEND(misc-no-recursion)

void tracing_list_names(const struct tracing *tracing, const struct event *event,
			tracing_names *out)
{
	const struct tep_event *format = format_find(tracing, event);

	for (const struct tep_print_arg *next = format ? format->print_fmt.args : NULL; next;
	     next = next->next)
		names_add(next, out);
}

const struct tracing_layout *tracing_layout(const struct tracing *tracing,
					    const struct event *event)
{
	return format_find(tracing, event) ? map_get(&tracing->layouts, event->attr.config) : NULL;
}

const struct tracing_field *tracing_field_find(const struct tracing_layout *layout,
					       const char *name)
{
	for (size_t i = 0; layout && i < layout->fields.count; i++)
		if (!strcmp(layout->fields.items[i].name, name))
			return &layout->fields.items[i];
	return NULL;
}
