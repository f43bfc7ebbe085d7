/* Translates libpfm4's names of events into the event language. */
#include "format/event_names.h"
#include "pmu/events/event_parser.h"
#include "pmu/events/vendor.h"

static struct error *pfm_name_translate(struct event_list *list, struct text name,
					struct buffer *out)
{
	struct catalog *catalog = event_list_catalog(list);
	AUTO_FREE char *spelling = text_copy(name);
	const struct pmu *owner = NULL;
	struct event_attr attr;

	TRY(vendor_encode(catalog_any_vendor(catalog), spelling, &attr));
	vector_each(pmu, &catalog_pmus(catalog)->all) {
		/* libpfm4 calls the core's events raw, whatever the type of their PMU. */
		if (pmu_read(pmu)->type == attr.type ||
		    (!owner && pmu->is_core && attr.type == PERF_TYPE_RAW))
			owner = pmu;
	}
	if (generic_event_format(attr.type, attr.config, out))
		buffer_add_char(out, '/');
	else if (owner)
		buffer_format(out, "%s/config=%#lx,config1=%#lx,", owner->name, attr.config,
			      attr.config1);
	else
		return error_new("this machine has no PMU for %s; see 'perch list'", spelling);
	buffer_format(out, "name='%s'/%s", spelling,
		      attr.exclude_kernel == attr.exclude_user ? "" :
		      attr.exclude_kernel                      ? "u" :
								 "k");
	return NULL;
}

struct error *event_list_parse_pfm(struct event_list *list, const char *text)
{
	AUTO_BUFFER struct buffer events = { 0 };

	while (*text) {
		size_t length = strcspn(text, "{},");
		struct text name = text_trim((struct text){ text, length });

		if (name.length)
			TRY(pfm_name_translate(list, name, &events));
		text += length;
		if (*text)
			buffer_add_char(&events, *text++);
	}
	return event_list_parse(list, buffer_string(&events));
}
