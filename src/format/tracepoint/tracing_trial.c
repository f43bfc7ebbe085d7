#include "format/tracepoint/tracing_trial.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define FORMAT_SIZE_LIMIT (128 * KIB)
/* Of processor time. Real formats take a thousandth of it. */
#define TRIAL_MICROSECONDS 400000
/* After this many crashes, the remaining formats are not tried. */
#define CRASH_LIMIT 3
#define NO_BOUND UINT64_MAX

/* The library reads every field as unsigned, so a probe's "NAME=%d" would show -2 as 65534. */
static void signs_mend(struct buffer *text, struct text format)
{
	for (struct text line, type, name; text_line(&format, &line);) {
		if (!text_word(&line, &type) || !text_has_word("field:s8 field:s16", type) ||
		    !text_split(&line, ';', &name))
			continue;
		AUTO_FREE char *use = string_format("%.*s=%%d", TEXT_ARGS(name));
		const char *found = strstr(buffer_string(text), use);
		AUTO_FREE char *rest = found ? string_copy(found + strlen(use) - 1) : NULL;

		if (!rest)
			continue;
		text->length = (size_t)(found - text->data) + strlen(use) - 1;
		buffer_format(text, "%s%s", text_ends(type, "8") ? "hh" : "h", rest);
	}
}

struct tep_event *format_parse(struct tep_handle *parser, const struct tracepoint_format *format,
			       enum format_use use)
{
	static const char key[] = "\nprint fmt:";
	AUTO_BUFFER struct buffer text = { 0 };
	struct tep_event *event = NULL;

	if (format->contents.length > FORMAT_SIZE_LIMIT)
		return NULL;
	buffer_add_text(&text, format->contents);
	signs_mend(&text, format->contents);
	const char *print = strstr(buffer_string(&text), key);

	if (print && use == FORMAT_FIELDS) {
		text.length = (size_t)(print - text.data);
		buffer_format(&text, "%s \"\"\n", key);
	}
	/* Never the system "ftrace": some of its events take their format from the sample. */
	if (tep_parse_format(parser, &event, buffer_string(&text), text.length, "events"))
		return NULL;
	return event;
}

/* With two bytes for its place, the library's length for a field can wrap around. */
static bool place_is_safe(const struct tep_format_field *field)
{
	return field && field->size == 4;
}

static bool fields_are_safe(const struct tep_format_field *field)
{
	for (; field; field = field->next)
		if (field->offset < 0 || field->size < 0 ||
		    (size_t)field->offset + (size_t)field->size > RECORD_SIZE_LIMIT ||
		    (field->flags & TEP_FIELD_IS_DYNAMIC && !place_is_safe(field)))
			return false;
	return true;
}

/* Widths decide how much is printed, so they must be small, and not come from the sample. */
static bool widths_are_safe(const char *format)
{
	while (format && (format = strchr(format, '%'))) {
		size_t length = strspn(++format, "0123456789.*#+- hlLzZ"), digits = 0;

		for (; length; length--, format++) {
			digits += isdigit((unsigned char)*format) != 0;
			if (digits > 4 || (*format == '*' && format[-1] != '.'))
				return false;
		}
		if (format[-1] == '*' && *format != 's')
			return false;
		format += *format == '%';
	}
	return true;
}

// NOLINTBEGIN(misc-no-recursion): in the child, which may overflow its stack

/* The largest value that an argument can have. */
static uint64_t argument_bound(struct tep_event *event, const struct tep_print_arg *argument)
{
	const struct tep_format_field *field;

	switch (argument->type) {
	case TEP_PRINT_ATOM:
		return strtoull(argument->atom.atom, NULL, 0);
	case TEP_PRINT_DYNAMIC_ARRAY_LEN:
		return UINT16_MAX;
	case TEP_PRINT_FIELD:
		field = tep_find_any_field(event, argument->field.name);
		return field && field->size <= 2 ? UINT16_MAX : NO_BOUND;
	case TEP_PRINT_OP:
		return strcmp(argument->op.op, "/") ? NO_BOUND :
						      argument_bound(event, argument->op.left);
	default:
		return NO_BOUND;
	}
}

static bool argument_is_safe(struct tep_event *event, const struct tep_print_arg *argument);

static bool count_is_safe(struct tep_event *event, const struct tep_print_arg *count,
			  uint64_t limit)
{
	return argument_is_safe(event, count) && argument_bound(event, count) <= limit;
}

static bool operation_is_safe(struct tep_event *event, const struct tep_print_arg_op *operation)
{
	const struct tep_print_arg *right = operation->right;

	if (!argument_is_safe(event, operation->left) || !argument_is_safe(event, right))
		return false;
	switch (operation->op[0]) {
	case '/':
	case '%':
		return right->type == TEP_PRINT_ATOM && argument_bound(event, right);
	case '[':
		return argument_bound(event, right) <= UINT16_MAX;
	case '?':
		return right->type == TEP_PRINT_OP && right->op.op[0] == ':';
	default:
		return true;
	}
}

/* Bytes must come from the sample: the library would take any other value for their address. */
static bool bytes_are_safe(struct tep_event *event, const struct tep_print_arg *bytes)
{
	return argument_is_safe(event, bytes) &&
	       (bytes->type == TEP_PRINT_FIELD || bytes->type == TEP_PRINT_DYNAMIC_ARRAY);
}

static bool symbols_are_safe(const struct tep_print_flag_sym *symbol)
{
	for (; symbol; symbol = symbol->next)
		if (!symbol->value || !symbol->str)
			return false;
	return true;
}

static bool argument_is_safe(struct tep_event *event, const struct tep_print_arg *argument)
{
	if (!argument)
		return false;
	switch (argument->type) {
	case TEP_PRINT_NULL:
		return true;
	case TEP_PRINT_ATOM:
		return argument->atom.atom;
	case TEP_PRINT_FIELD:
		return tep_find_any_field(event, argument->field.name);
	case TEP_PRINT_STRING:
		return place_is_safe(tep_find_any_field(event, argument->string.string));
	case TEP_PRINT_BITMASK:
	case TEP_PRINT_CPUMASK:
		return place_is_safe(tep_find_any_field(event, argument->bitmask.bitmask));
	case TEP_PRINT_DYNAMIC_ARRAY:
	case TEP_PRINT_DYNAMIC_ARRAY_LEN:
		return place_is_safe(argument->dynarray.field);
	case TEP_PRINT_FLAGS:
		return argument_is_safe(event, argument->flags.field) &&
		       symbols_are_safe(argument->flags.flags);
	case TEP_PRINT_SYMBOL:
		return argument_is_safe(event, argument->symbol.field) &&
		       symbols_are_safe(argument->symbol.symbols);
	case TEP_PRINT_HEX:
	case TEP_PRINT_HEX_STR:
		return bytes_are_safe(event, argument->hex.field) &&
		       count_is_safe(event, argument->hex.size, UINT16_MAX);
	case TEP_PRINT_INT_ARRAY:
		return bytes_are_safe(event, argument->int_array.field) &&
		       count_is_safe(event, argument->int_array.count, UINT16_MAX) &&
		       count_is_safe(event, argument->int_array.el_size, 8);
	case TEP_PRINT_TYPE:
		return argument->typecast.type && argument->typecast.type[0] &&
		       argument_is_safe(event, argument->typecast.item);
	case TEP_PRINT_OP:
		return operation_is_safe(event, &argument->op);
	default:
		return false;
	}
}

// NOLINTEND(misc-no-recursion)

static bool event_is_safe(struct tep_event *event)
{
	if (!event || event->flags & TEP_EVENT_FL_FAILED ||
	    !fields_are_safe(event->format.common_fields) || !fields_are_safe(event->format.fields))
		return false;
	for (struct tep_print_arg *next = event->print_fmt.args; next; next = next->next)
		if (!argument_is_safe(event, next))
			return false;
	return widths_are_safe(event->print_fmt.format);
}

/* Answers with a byte for each format. It never returns, and never writes anything else. */
static void child_run(struct tep_handle *parser, const struct format_trial *trials, size_t count,
		      int answers)
{
	static const int fatal[] = { SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGPROF };
	const struct itimerval allowance = { .it_value.tv_usec = TRIAL_MICROSECONDS };
	sigset_t none;

	prctl(PR_SET_DUMPABLE, 0);
	close(STDOUT_FILENO);
	close(STDERR_FILENO);
	for (size_t i = 0; i < COUNT_OF(fatal); i++)
		(void)signal(fatal[i], SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	for (size_t i = 0; i < count; i++) {
		setitimer(ITIMER_PROF, &allowance, NULL);
		for (enum format_use use = FORMAT_FIELDS; use <= FORMAT_WHOLE; use++) {
			uint8_t is_safe =
				event_is_safe(format_parse(parser, trials[i].format, use));

			if (write(answers, &is_safe, 1) != 1)
				_exit(1);
		}
	}
	_exit(0);
}

/* Returns how many formats the child came through. */
static size_t child_try(struct tep_handle *parser, struct format_trial *trials, size_t count)
{
	size_t answers = 0;
	uint8_t is_safe;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return 0;
	pid_t child = fork();

	if (!child)
		child_run(parser, trials, count, ends[1]);
	close(ends[1]);
	for (; answers < 2 * count && TEMP_FAILURE_RETRY(read(ends[0], &is_safe, 1)) == 1;
	     answers++)
		if (is_safe)
			trials[answers / 2].use = answers % 2 ? FORMAT_WHOLE : FORMAT_FIELDS;
	close(ends[0]);
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return answers / 2;
}

void formats_try(struct tep_handle *parser, struct format_trial *trials, size_t count)
{
	for (size_t done = 0, crashes = 0; done < count && crashes < CRASH_LIMIT; crashes++)
		done += child_try(parser, trials + done, count - done) + 1;
}
