/* The values of the flags that shape a table. */
#include "view/report/report.h"

#define WIDTH_LIMIT 4096

struct error *report_limit_parse(struct report_options *options, const char *value)
{
	char *end;
	double percent = strtod(value, &end);

	if (end == value || *end || !(percent >= 0 && percent <= 100))
		return error_new("'%s' is not a number from 0 to 100", value);
	options->graph.threshold = options->least_percent = percent;
	return NULL;
}

struct error *report_percentage_parse(struct report_options *options, const char *value)
{
	options->is_relative = !strcmp(value, "relative");
	if (!options->is_relative && strcmp(value, "absolute") != 0)
		return error_new("'%s' is neither relative nor absolute", value);
	return NULL;
}

struct error *report_widths_parse(struct report_options *options, const char *value)
{
	size_t count = 0;

	memset(options->widths, 0, sizeof(options->widths));
	for (struct text rest = text_of(value), word; text_split(&rest, ',', &word); count++) {
		uint64_t width;

		if (!text_number(text_trim(word), 10, &width) || width > WIDTH_LIMIT)
			return error_new("'%.*s' is not a width from 0 to %d", TEXT_ARGS(word),
					 WIDTH_LIMIT);
		if (count < SORT_KEY_LIMIT)
			options->widths[count] = width;
	}
	return NULL;
}

struct error *report_separator_check(const struct report_options *options)
{
	if (options->separator && (!*options->separator || *options->separator == '.'))
		return error_new("-t: a separator cannot be empty or start with a dot");
	return NULL;
}
