#include "format/tracepoint/payload.h"

static struct error *payload_bind(struct payload *payload, const struct tracing_layout *layout,
				  const struct payload_use *use)
{
	const struct tracing_field **field = payload->fields;

	for (struct text rest = text_of(use->fields), word; text_word(&rest, &word);) {
		bool is_optional = text_starts(word, "?");
		AUTO_FREE char *name = text_copy(text_after(word, is_optional));

		*field = tracing_field_find(layout, name);
		if (!*field++ && !is_optional)
			return error_new("the recording's %s has no field %s", use->event, name);
	}
	return NULL;
}

struct error *payloads_bind(struct payloads *payloads, const struct header *header,
			    const struct payload_use *uses)
{
	payloads->tracing = tracing_new(header, NULL);
	payloads->count = header->events.count;
	payloads->items = memory_new(payloads->count, sizeof(struct payload));
	for (size_t i = 0; i < payloads->count; i++) {
		const struct tracing_layout *layout =
			tracing_layout(payloads->tracing, header->events.items[i]);
		AUTO_FREE char *name =
			layout ? string_format("%s:%s", layout->system, layout->name) : NULL;

		payloads->items[i].use = -1;
		for (int use = 0; name && uses[use].event; use++) {
			if (strcmp(name, uses[use].event) != 0)
				continue;
			TRY(payload_bind(&payloads->items[i], layout, &uses[use]));
			payloads->items[i].use = use;
			payloads->items[i].is_big_endian =
				layout->fields.count && layout->fields.items->is_big_endian;
			payloads->present |= 1U << use;
		}
	}
	return NULL;
}

char *payload_text_between(struct payloads *payloads, const struct event *event,
			   const struct sample *sample, const char *label, const char *end)
{
	AUTO_BUFFER struct buffer text = { 0 };

	tracing_format(payloads->tracing, event, sample, NULL, NULL, &text);
	const char *found = strstr(buffer_string(&text), label);
	const char *start = found ? found + strlen(label) : "", *stop = strstr(start, end);
	struct text value = { start, stop ? (size_t)(stop - start) : strlen(start) };

	return value.length ? text_copy(value) : NULL;
}

void payloads_free(struct payloads *payloads)
{
	tracing_free(payloads->tracing);
	free(payloads->items);
}
