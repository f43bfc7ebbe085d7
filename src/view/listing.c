#include "view/listing.h"

#include "base/json_writer.h"

#define NAME_COLUMN 53
#define LINE_WIDTH 80
#define REMARK_INDENT 7

static const char *const kind_names[] = {
	[NAME_HARDWARE] = "Hardware event", [NAME_SOFTWARE] = "Software event",
	[NAME_TOOL] = "Tool event",         [NAME_CACHE] = "Hardware cache event",
	[NAME_PMU] = "Kernel PMU event",    [NAME_TRACEPOINT] = "Tracepoint event",
};

/* Each pair is a key and its value. Those without a value are left out. */
static void object_add(struct listing *listing, const char *const (*pairs)[2], size_t count)
{
	struct json_writer json = { .out = &listing->out,
				    .colon = ": ",
				    .needs_comma = listing->count };

	if (!listing->count++)
		json_open(&json, NULL, '[');
	json_break_line(&json);
	json_open(&json, NULL, '{');
	for (size_t i = 0; i < count; i++) {
		AUTO_BUFFER struct buffer words = { 0 };
		struct text rest = text_of(pairs[i][1] ?: ""), word;

		while (text_word(&rest, &word))
			buffer_format(&words, "%s%.*s", words.length ? " " : "", TEXT_ARGS(word));
		if (!words.length)
			continue;
		json_break_line(&json);
		buffer_add_char(json.out, '\t');
		json_add_text(&json, pairs[i][0], buffer_text(&words));
	}
	json_close(&json, "\n}");
}

static void heading_add(struct listing *listing, const char *topic)
{
	struct buffer *out = &listing->out;

	if (listing->is_raw || !string_compare(topic, listing->topic))
		return;
	listing->topic = topic;
	buffer_add_string(out, out->length ? "\n" : "");
	if (topic)
		buffer_format_printable(out, "%s:\n", topic);
}

/* A name, with a tag in a column of its own. */
static void entry_add(struct listing *listing, const char *name, const char *synonym,
		      const char *tag)
{
	struct buffer *out = &listing->out;
	size_t start = out->length;

	listing->count++;
	if (listing->is_raw) {
		buffer_format_printable(out, "%s %s%s", name, synonym ?: "", synonym ? " " : "");
		return;
	}
	buffer_format_printable(out, "  %s%s%s", name, synonym ? " OR " : "", synonym ?: "");
	if (tag) {
		buffer_pad(out, start, 1 - NAME_COLUMN);
		buffer_format_printable(out, " [%s]", tag);
	}
	buffer_add_char(out, '\n');
}

/* Wraps a remark, which may be NULL, below its entry. */
static void remark_add(struct listing *listing, const char *open, const char *remark,
		       const char *close)
{
	struct buffer *out = &listing->out;
	struct text rest = text_of(remark && !listing->is_raw ? remark : ""), word;
	size_t line = out->length, words = 0;

	for (; text_word(&rest, &word); words++) {
		if (words && out->length - line + 1 + word.length >= LINE_WIDTH) {
			buffer_add_char(out, '\n');
			line = out->length;
		}
		buffer_pad(out, line, -REMARK_INDENT);
		buffer_add_string(out, words ? " " : open);
		buffer_add_printable(out, word);
	}
	if (words)
		buffer_format(out, "%s\n", close);
}

static void description_add(struct listing *listing, const char *brief, const char *full)
{
	if (listing->has_descriptions || listing->has_long_descriptions)
		remark_add(listing, "[",
			   (listing->has_long_descriptions && full) || !brief ? full : brief, "]");
}

static char *scale_format(double scale, const char *unit)
{
	bool has_unit = unit && *unit;

	return has_unit || (scale != 0 && scale != 1) ?
		       string_format("%.10g%s", scale != 0 ? scale : 1, has_unit ? unit : "") :
		       NULL;
}

void listing_add_event(struct listing *listing, const struct event_name *name, const char *pmu_name)
{
	const struct alias *alias = &name->alias;
	AUTO_FREE char *long_name =
		pmu_name && !alias->topic ? string_format("%s/%s/", pmu_name, alias->name) : NULL;
	AUTO_FREE char *encoding =
		pmu_name ? string_format("%s/%s/", pmu_name, alias->terms) :
		name->kind == NAME_TOOL ?
			   NULL :
			   string_format("type=%u,config=%#lx", name->type, name->config);
	AUTO_FREE char *scale = scale_format(alias->scale, alias->unit);
	bool is_only_long = long_name && listing->is_as_perf && !name->pmu->is_core;
	const char *shown = is_only_long ? long_name : alias->name;
	const char *synonym = is_only_long ? NULL : long_name ?: name->synonym;
	const char *const pairs[][2] = {
		{ "Unit", pmu_name },
		{ "Topic", alias->topic },
		{ "EventName", shown },
		{ "EventAlias", synonym },
		{ "ScaleUnit", scale },
		{ "EventType", kind_names[name->kind] },
		{ "Deprecated", alias->is_deprecated ? "1" : NULL },
		{ "BriefDescription", alias->description },
		{ "PublicDescription", alias->long_description },
		{ "Encoding", encoding },
	};

	if (listing->is_json) {
		object_add(listing, pairs, COUNT_OF(pairs));
		return;
	}
	heading_add(listing, alias->topic);
	entry_add(listing, shown, synonym, alias->topic ? pmu_name : kind_names[name->kind]);
	description_add(listing, alias->description, alias->long_description);
	if (listing->has_details)
		remark_add(listing, " ", encoding, "");
}

void listing_add_metric(struct listing *listing, const struct metric *metric, const char *heading)
{
	AUTO_FREE char *scale = scale_format(metric->scale, metric->unit);
	const char *const pairs[][2] = {
		{ "MetricGroup", metric->groups },
		{ "MetricName", metric->name },
		{ "Unit", metric->scope.unit },
		{ "MetricExpr", metric->formula },
		{ "MetricThreshold", metric->threshold_formula },
		{ "ScaleUnit", scale },
		{ "BriefDescription", metric->description },
		{ "PublicDescription", metric->long_description },
	};

	if (listing->is_json) {
		object_add(listing, pairs, COUNT_OF(pairs));
		return;
	}
	heading_add(listing, heading);
	entry_add(listing, metric->name, NULL, metric->scope.unit);
	description_add(listing, metric->description, metric->long_description);
	if (listing->has_details) {
		remark_add(listing, "[", metric->formula, "]");
		remark_add(listing, "[", metric->threshold_formula, "]");
	}
}

void listing_add_group(struct listing *listing, const char *name, const char *description)
{
	const char *const pairs[][2] = { { "MetricGroup", name },
					 { "BriefDescription", description } };

	if (listing->is_json) {
		object_add(listing, pairs, COUNT_OF(pairs));
		return;
	}
	heading_add(listing, "Metric Groups");
	entry_add(listing, name, NULL, NULL);
	description_add(listing, description, NULL);
}

void listing_finish(struct listing *listing)
{
	if (listing->is_json)
		buffer_add_string(&listing->out, listing->count ? "\n]\n" : "[]\n");
	else if (listing->is_raw)
		buffer_add_char(&listing->out, '\n');
}
