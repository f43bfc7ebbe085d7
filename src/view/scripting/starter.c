#include "view/scripting/starter.h"

#include <ctype.h>

#include "format/tracepoint/tracing.h"

/* Python's keywords, and the names that a handler needs for itself. */
#define RESERVED                                                                                   \
	"False None True and as assert async await break class continue def del elif else except " \
	"finally for from global if import in is lambda nonlocal not or pass raise return try "    \
	"while with yield event_name context perf_sample_dict show_tracepoint flag_str symbol_str"

static const char opening[] =
	"# Handlers for the events of a recording. Run them with: perch script -s THIS_FILE\n"
	"\n"
	"import os\n"
	"import sys\n"
	"\n"
	"sys.path.append(os.environ['PERF_EXEC_PATH'] +\n"
	"                '/scripts/python/Perf-Trace-Util/lib/Perf/Trace')\n"
	"\n"
	"from perf_trace_context import *\n"
	"from Core import *\n"
	"\n\n"
	"def trace_begin():\n"
	"    print('in trace_begin')\n"
	"\n\n"
	"def trace_end():\n"
	"    print('in trace_end')\n";

static const char sample_handler[] = "\n\n"
				     "def process_event(param_dict):\n"
				     "    print('param_dict:', param_dict)\n";

static const char closing[] =
	"\n\n"
	"def trace_unhandled(event_name, context, event_fields_dict, perf_sample_dict):\n"
	"    print(pairs(event_fields_dict, ' '))\n"
	"    show_sample(perf_sample_dict)\n"
	"\n\n"
	"def pairs(values, separator):\n"
	"    return separator.join(f'{key}={values[key]}' for key in sorted(values))\n"
	"\n\n"
	"def show_sample(perf_sample_dict):\n"
	"    print('Sample: {' + pairs(perf_sample_dict['sample'], ', ') + '}')\n"
	"\n\n"
	"def show_tracepoint(name, cpu, secs, nsecs, pid, comm, callchain, perf_sample_dict, "
	"fields):\n"
	"    print(f'{name:20} {cpu:5} {secs:05}.{nsecs:09} {pid:8} {comm:20}',\n"
	"          ', '.join(f'{key}={value}' for key, value in fields))\n"
	"    show_sample(perf_sample_dict)\n"
	"    for frame in callchain:\n"
	"        words = [f\"\\t[{frame['ip']:x}]\"]\n"
	"        if 'sym' in frame:\n"
	"            words += [f\"{frame['sym']['name']}+{frame['sym_off']:#x}\"]\n"
	"            words += [f\"({frame['dso']})\"] if 'dso' in frame else []\n"
	"            words += [frame['sym_srcline']] if 'sym_srcline' in frame else []\n"
	"        print(*words)\n"
	"    print()\n";

/* Names come from the recording, and only one that is a plain word may become code. */
static bool is_identifier(const char *name)
{
	for (const char *at = name; *at; at++)
		if (!isalnum((unsigned char)*at) && *at != '_')
			return false;
	return *name && !isdigit((unsigned char)*name);
}

static void argument_add(const struct tracing_layout *layout, const struct tracing_field *field,
			 struct buffer *out)
{
	bool is_taken = text_has_word(RESERVED, text_of(field->name)) ||
			text_starts(text_of(field->name), "common_") ||
			tracing_field_find(layout, field->name) != field;

	buffer_add_string(out, field->name);
	if (is_taken)
		buffer_format(out, "_%td", field - layout->fields.items);
}

/* "flag_str" or "symbol_str" if the print format has names for the field's values, or NULL. */
static const char *namer_of(const tracing_names *names, const struct tracing_field *field)
{
	vector_each(name, names)
		if (!strcmp(name->field, field->name))
			return name->separator ? "flag_str" : "symbol_str";
	return NULL;
}

static void handler_add(const struct tracing *tracing, const struct event *event, const char *name,
			struct buffer *out)
{
	const struct tracing_layout *layout = tracing_layout(tracing, event);
	AUTO_VECTOR tracing_names names = { 0 };

	tracing_list_names(tracing, event, &names);
	buffer_format(out,
		      "\n\ndef %s(\n"
		      "        event_name, context, common_cpu, common_secs, common_nsecs,\n"
		      "        common_pid, common_comm, common_callchain,\n        ",
		      name);
	vector_each(field, &layout->fields) {
		argument_add(layout, field, out);
		buffer_add_string(out, ", ");
	}
	buffer_add_string(out,
			  "perf_sample_dict):\n"
			  "    show_tracepoint(event_name, common_cpu, common_secs, common_nsecs,\n"
			  "                    common_pid, common_comm, common_callchain, "
			  "perf_sample_dict, [\n");
	vector_each(field, &layout->fields) {
		const char *namer = namer_of(&names, field);

		buffer_format(out, "        ('%s', ", field->name);
		if (namer)
			buffer_format(out, "%s(event_name, '%s', ", namer, field->name);
		argument_add(layout, field, out);
		buffer_add_string(out, namer ? ")),\n" : "),\n");
	}
	buffer_add_string(out, "    ])\n");
}

void starter_format(const struct header *header, struct warnings *warnings, struct buffer *out)
{
	struct tracing *tracing = tracing_new(header, warnings);
	struct strings handlers = { 0 };
	bool has_others = false;

	buffer_add_string(out, opening);
	vector_each(event, &header->events) {
		const struct tracing_layout *layout = tracing_layout(tracing, *event);

		has_others |= !layout && (*event)->attr.type != PERF_TYPE_TRACEPOINT &&
			      !attr_is_dummy(&(*event)->attr);
		if (!layout)
			continue;
		AUTO_FREE char *name = string_format("%s__%s", layout->system, layout->name);
		bool is_plain = is_identifier(name);

		vector_each(field, &layout->fields)
			is_plain &= is_identifier(field->name);
		if (!is_plain || strings_find(&handlers, text_of(name)) != INDEX_NONE)
			continue;
		strings_add(&handlers, text_of(name));
		handler_add(tracing, *event, name, out);
	}
	if (has_others)
		buffer_add_string(out, sample_handler);
	buffer_add_string(out, closing);
	strings_free(&handlers);
	tracing_free(tracing);
}
